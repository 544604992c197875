"""What differs between CPUs."""

from __future__ import annotations

from typing import NamedTuple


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


_AVX2 = ("-mavx2", "-mfma", "-mf16c", "-mbmi2", "-mtune=generic")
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
