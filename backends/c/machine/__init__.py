"""What differs between CPUs."""

from __future__ import annotations

import os
from functools import cache
from typing import NamedTuple

from tilewright.dsl.diagnostics import BuildError
from tilewright.dsl.types import DType


class Target(NamedTuple):
    name: str
    vector_bytes: int
    registers: int
    tile_rows: int  # the register tile of a `dot`: rows by vectors
    tile_vectors: int
    l1_bytes: int
    l2_bytes: int
    flags: tuple[str, ...] = ()
    features: frozenset[str] = frozenset()  # what the CPU must have

    def lanes(self, dtype: DType) -> int:
        """How many values of this type one vector holds while computing: narrow types and masks take 4 bytes."""
        return self.vector_bytes // max(4, dtype.size)

    def panel_width(self, dtype: DType) -> int:
        """The width, in elements, of the panels into which a `dot` packs its operand: one row of the register tile."""
        return self.tile_vectors * self.lanes(dtype)


# A microkernel whose loop straddles one more cache line than it needs is a few percent slower.
_AVX2 = ("-mavx2", "-mfma", "-mf16c", "-mbmi2", "-mtune=generic", "-falign-loops=64")
_AVX512 = (*_AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mprefer-vector-width=512")
_AVX2_FEATURES = frozenset({"avx2", "fma", "f16c", "bmi2"})
_AVX512_FEATURES = _AVX2_FEATURES | {"avx512f", "avx512vl", "avx512bw", "avx512dq"}

# Best first.
TARGETS = (
    Target("avx512", 64, 32, 6, 4, 32 << 10, 1 << 20, _AVX512, _AVX512_FEATURES),
    Target("avx2", 32, 16, 6, 2, 32 << 10, 512 << 10, _AVX2, _AVX2_FEATURES),
    Target("neon", 16, 32, 6, 4, 64 << 10, 512 << 10, (), frozenset({"asimd"})),
    Target("generic", 16, 16, 4, 2, 32 << 10, 256 << 10),
)

# The same rows in plain C: slow, but they let any machine test every vector width.
PORTABLE_TARGETS = tuple(
    target._replace(name=f"portable{target.vector_bytes}", flags=(), features=frozenset())
    for target in TARGETS
    if target.features
)


def current_target() -> Target:
    """The target that TILEWRIGHT_TARGET names, or else the best one for this CPU."""
    return _choose(os.environ.get("TILEWRIGHT_TARGET"))


@cache
def _choose(name: str | None) -> Target:
    runnable = [target for target in TARGETS + PORTABLE_TARGETS if target.features <= cpu_features()]
    if not name:
        return runnable[0]
    choices = f"unset it, or use one of {', '.join(target.name for target in runnable)}"
    for target in TARGETS + PORTABLE_TARGETS:
        if target.name == name:
            if target in runnable:
                return target
            missing = ", ".join(sorted(target.features - cpu_features()))
            raise BuildError(f"TILEWRIGHT_TARGET is {name!r}, but this CPU lacks {missing}: {choices}")
    raise BuildError(f"TILEWRIGHT_TARGET is {name!r}, which is not a target: {choices}")


@cache
def cpu_features() -> frozenset[str]:
    """What this CPU can run, in Linux's names."""
    try:
        with open("/proc/cpuinfo", "rb") as lines:
            for line in lines:
                if line.startswith((b"flags", b"Features")):
                    return frozenset(line.partition(b":")[2].decode().split())
    except OSError:
        pass
    return _features_from_numpy()


def _features_from_numpy() -> frozenset[str]:
    import numpy as np

    table = getattr(np, "_core")._multiarray_umath.__cpu_features__  # noqa: B009 (NumPy's stubs leave it out)
    found = {name.lower() for name, present in table.items() if present}
    if {"avx2", "fma3"} <= found:
        found |= {"fma", "bmi2"}  # NumPy does not list BMI2, which came with AVX2
    return frozenset(found)
