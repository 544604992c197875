"""The machine table. Detection, the compiler, `export` and the command line all read a CPU's facts from here."""

from __future__ import annotations

from tilewright.backends.c.machine.target import DotUnit, Feature, Target
from tilewright.dsl.types import DType

KB = 1 << 10
EVERY_TYPE = tuple(DType)

# Linux's name, NumPy's names, the compiler's macro, its flag, and its name in `__builtin_cpu_supports`.
AVX2 = (
    Feature("avx2", ("AVX2",), "__AVX2__", "-mavx2", "avx2"),
    Feature("fma", ("FMA3",), "__FMA__", "-mfma", "fma"),
    Feature("f16c", ("F16C",), "__F16C__", "-mf16c", None),
    Feature("bmi2", ("BMI2", "AVX2"), "__BMI2__", "-mbmi2", "bmi2"),  # older NumPy omits it; it came with AVX2
)
AVX512 = (
    Feature("avx512f", ("AVX512F",), "__AVX512F__", "-mavx512f", "avx512f"),
    Feature("avx512vl", ("AVX512VL",), "__AVX512VL__", "-mavx512vl", "avx512vl"),
    Feature("avx512bw", ("AVX512BW",), "__AVX512BW__", "-mavx512bw", "avx512bw"),
    Feature("avx512dq", ("AVX512DQ",), "__AVX512DQ__", "-mavx512dq", "avx512dq"),
)
NEON = (Feature("asimd", ("ASIMD",), "__ARM_NEON", None, None),)

# A microkernel whose loop straddles one more cache line than it needs is a few percent slower.
X86_TUNING = ("-mtune=generic", "-falign-loops=64")

# Best first: a process takes the first row that it can run. A register tile must leave free one register for each
# vector of the packed operand, and one for a broadcast.
TARGETS: tuple[Target, ...] = (
    Target(
        name="avx512",
        vector_bytes=64,
        registers=32,
        l2_bytes=1024 * KB,
        dot_units=(DotUnit(EVERY_TYPE, tile_rows=6, tile_vectors=4),),
        features=(*AVX2, *AVX512),
        tuning_flags=(*X86_TUNING, "-mprefer-vector-width=512"),
    ),
    Target(
        name="avx2",
        vector_bytes=32,
        registers=16,
        l2_bytes=512 * KB,
        dot_units=(DotUnit(EVERY_TYPE, tile_rows=6, tile_vectors=2),),
        features=AVX2,
        tuning_flags=X86_TUNING,
    ),
    Target(
        name="neon",
        vector_bytes=16,
        registers=32,
        l2_bytes=512 * KB,
        dot_units=(DotUnit(EVERY_TYPE, tile_rows=6, tile_vectors=4),),
        features=NEON,
    ),
    Target(
        name="generic",
        vector_bytes=16,
        registers=16,
        l2_bytes=256 * KB,
        dot_units=(DotUnit(EVERY_TYPE, tile_rows=4, tile_vectors=2),),
    ),
)


def all_targets() -> dict[str, Target]:
    """The rows by name, best first, and then the portable form of the best row of each vector width."""
    targets = {target.name: target for target in TARGETS}
    for target in TARGETS:
        portable = target.portable()
        targets.setdefault(portable.name, portable)
    return targets
