"""The machine table. Detection, the compiler, `export` and the command line all read a CPU's facts from here."""

from __future__ import annotations

from tilewright.backends.c.machine.target import DotUnit, Feature, Target
from tilewright.dsl.types import DType

KB = 1 << 10
I8, U8, I16, BF16, F32 = DType.i8, DType.u8, DType.i16, DType.bf16, DType.f32

# Linux's name, NumPy's names, the compiler's macro, its flag, and where CPUID tells it.
AVX2 = (
    Feature("avx2", ("AVX2",), "__AVX2__", "-mavx2", (7, 0, 1, 5)),
    Feature("fma", ("FMA3",), "__FMA__", "-mfma", (1, 0, 2, 12)),
    Feature("f16c", ("F16C",), "__F16C__", "-mf16c", (1, 0, 2, 29)),
    Feature("bmi2", ("BMI2", "AVX2"), "__BMI2__", "-mbmi2", (7, 0, 1, 8)),  # older NumPy omits it; it came with AVX2
)
AVX512 = (
    Feature("avx512f", ("AVX512F",), "__AVX512F__", "-mavx512f", (7, 0, 1, 16)),
    Feature("avx512vl", ("AVX512VL",), "__AVX512VL__", "-mavx512vl", (7, 0, 1, 31)),
    Feature("avx512bw", ("AVX512BW",), "__AVX512BW__", "-mavx512bw", (7, 0, 1, 30)),
    Feature("avx512dq", ("AVX512DQ",), "__AVX512DQ__", "-mavx512dq", (7, 0, 1, 17)),
)
NEON = (Feature("asimd", ("ASIMD",), "__ARM_NEON", None),)


def _in_assembly(linux: str, name: str) -> Feature:
    """One that only our own assembly uses. Its flag defines a macro, since older compilers have no flag for it."""
    return Feature(linux, (name,), f"TW_{name}", f"-DTW_{name}")


AVX512_VNNI = _in_assembly("avx512_vnni", "AVX512VNNI")._replace(cpuid=(7, 0, 2, 11))
AVX512_BF16 = _in_assembly("avx512_bf16", "AVX512BF16")._replace(cpuid=(7, 1, 0, 5))
AVX_VNNI = _in_assembly("avx_vnni", "AVXVNNI")._replace(cpuid=(7, 1, 0, 4))
AMX = (
    _in_assembly("amx_tile", "AMXTILE")._replace(cpuid=(7, 0, 3, 24)),
    _in_assembly("amx_int8", "AMXINT8")._replace(cpuid=(7, 0, 3, 25)),
    _in_assembly("amx_bf16", "AMXBF16")._replace(cpuid=(7, 0, 3, 22)),
)
SSE4A = _in_assembly("sse4a", "SSE4A")._replace(cpuid=(0x80000001, 0, 2, 6))  # unused, but only AMD's CPUs have it
DOTPROD = _in_assembly("asimddp", "ASIMDDP")._replace(hwcap=(16, 20))
I8MM = _in_assembly("i8mm", "I8MM")._replace(hwcap=(26, 13))

# Plain FMA, on bf16 that is stored in pairs: a shift or a mask widens each half of a word.
WIDENING = DotUnit("dot_widened", F32, BF16, speed=1)
# vpmaddubsw saturates unless one operand has 7 bits. Moving a sign from one operand to the other fails at -128.
MULTIPLY_ADD = (
    DotUnit("dot_small", U8, I8, speed=1.9, vector_range=(-64, 64), tile_rows=4),
    DotUnit("dot_small", U8, I8, speed=1.9, broadcast_range=(0, 128), tile_rows=4),
    DotUnit("dot_small", I8, U8, speed=1.9, swapped=True, vector_range=(0, 128), tile_rows=4),
    DotUnit("dot_by_sign", I8, I8, speed=1.6, broadcast_range=(-127, 127), tile_rows=4),
    DotUnit("dot_halves", I16, I16, speed=1.5),
    WIDENING,
)
VNNI = (
    DotUnit("dot_mixed", U8, I8, speed=4),
    DotUnit("dot_mixed", I8, U8, speed=4, swapped=True),
    DotUnit("dot_halves", I16, I16, speed=2),
)
PAIRS = DotUnit("dot_pairs", BF16, BF16, speed=2, flushes=True)  # on Intel's CPUs it has half the speed of FMA
TILES = (
    DotUnit("tdpbusd", U8, I8, speed=16, tile_rows=16, is_matrix=True),
    DotUnit("tdpbsud", I8, U8, speed=16, tile_rows=16, is_matrix=True),
    DotUnit("tdpbssd", I8, I8, speed=16, tile_rows=16, is_matrix=True),
    DotUnit("tdpbuud", U8, U8, speed=16, tile_rows=16, is_matrix=True),
    DotUnit("tdpbf16ps", BF16, BF16, speed=8, tile_rows=16, is_matrix=True, flushes=True),
)
THREE_TERMS = DotUnit("three_terms", F32, F32, speed=1.5, tile_rows=32, is_matrix=True)
SDOT = (DotUnit("dot_signed", I8, I8, speed=4), DotUnit("dot_unsigned", U8, U8, speed=4))
USDOT = VNNI[:2]

# A microkernel whose loop straddles one more cache line than it needs is a few percent slower.
X86_TUNING = ("-mtune=generic", "-falign-loops=64")

# A register tile must leave free one register for each vector of the packed operand, and one for a broadcast.
_AVX512 = Target(
    name="avx512",
    vector_bytes=64,
    registers=32,
    l2_bytes=1024 * KB,
    tile_rows=6,
    tile_vectors=4,
    dot_units=MULTIPLY_ADD,
    features=(*AVX2, *AVX512),
    tuning_flags=(*X86_TUNING, "-mprefer-vector-width=512"),
)
_AVX2 = Target(
    name="avx2",
    vector_bytes=32,
    registers=16,
    l2_bytes=512 * KB,
    tile_rows=6,
    tile_vectors=2,
    dot_units=MULTIPLY_ADD,
    features=AVX2,
    tuning_flags=X86_TUNING,
)
_NEON = Target(
    name="neon",
    vector_bytes=16,
    registers=32,
    l2_bytes=512 * KB,
    tile_rows=6,
    tile_vectors=4,
    dot_units=(WIDENING,),
    features=NEON,
)


def _with(base: Target, name: str, features: tuple[Feature, ...], units: tuple[DotUnit, ...]) -> Target:
    return base._replace(name=name, features=(*base.features, *features), dot_units=(*units, WIDENING))


_AMX = _with(_AVX512, "avx512amx", (AVX512_VNNI, *AMX), (*TILES, *VNNI))

# Best first: a process takes the first row that it can run.
TARGETS: tuple[Target, ...] = (
    _AMX._replace(terms_unit=THREE_TERMS),
    _AMX._replace(name="avx512amxfma"),  # only by name: it leaves f32 to FMA
    _with(_AVX512, "avx512bf16", (AVX512_VNNI, AVX512_BF16, SSE4A), (*VNNI, PAIRS)),
    _with(_AVX512, "avx512vnni", (AVX512_VNNI,), VNNI),
    _AVX512,
    _with(_AVX2, "avx2vnni", (AVX_VNNI,), VNNI),
    _AVX2,
    _with(_NEON, "neoni8mm", (DOTPROD, I8MM), (*SDOT, *USDOT)),
    _with(_NEON, "neondot", (DOTPROD,), SDOT),
    _NEON,
    Target(
        name="generic",
        vector_bytes=16,
        registers=16,
        l2_bytes=256 * KB,
        tile_rows=4,
        tile_vectors=2,
        dot_units=(WIDENING,),
    ),
)

UNIT_OPS = frozenset(unit.op for target in TARGETS for unit in target.dot_units)


def all_targets() -> dict[str, Target]:
    """The rows by name, best first, and then the portable form of the best row of each vector width."""
    targets = {target.name: target for target in TARGETS}
    for portable in (target.portable() for target in TARGETS):
        targets.setdefault(portable.name, portable)
    return targets
