"""The few instructions that vector extensions cannot spell, as compiler builtins with portable fallbacks."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.backends.c.emit.vectors.unit import Vec

HAS_FMA = "defined(__FMA__) || defined(__AVX512F__) || defined(__ARM_FEATURE_FMA) || defined(__FP_FAST_FMAF)"


class Builtin(NamedTuple):
    """In `call`, `{p}` is ps or pd, `{w}` the width in x86 names, `{m}` gcc's Arm mode and `{n}` clang's Arm type."""

    sizes: tuple[int, ...]  # of the float vector, in bytes
    macro: str
    call: str


# Where gcc and clang differ there is a row for each. A last argument of 4 means the current rounding mode.
_BUILTINS = {
    "fma": (
        Builtin((16, 32), "__FMA__", "ia32_vfmadd{p}{w}(a, b, c)"),
        Builtin((64,), "__AVX512F__", "ia32_vfmadd{p}512_mask(a, b, c, -1, 4)"),
        Builtin((8, 16), "__aarch64__", "aarch64_fma{m}(a, b, c)"),
        Builtin((16,), "__aarch64__", "neon_vfmaq_v(({bytes})c, ({bytes})a, ({bytes})b, {n})"),
    ),
    "sqrt": (
        Builtin((16,), "__SSE2__", "ia32_sqrt{p}(a)"),
        Builtin((32,), "__AVX__", "ia32_sqrt{p}256(a)"),
        Builtin((64,), "__AVX512F__", "ia32_sqrt{p}512_mask(a, a, -1, 4)"),
        Builtin((64,), "__AVX512F__", "ia32_sqrt{p}512(a, 4)"),
        Builtin((8, 16), "__aarch64__", "aarch64_sqrt{m}(a)"),
    ),
    "round": (
        Builtin((16,), "__SSE4_1__", "ia32_round{p}(a, {mode})"),
        Builtin((32,), "__AVX__", "ia32_round{p}256(a, {mode})"),
        Builtin((64,), "__AVX512F__", "ia32_rndscale{p}_mask(a, {mode}, a, -1, 4)"),
        Builtin((8, 16), "__aarch64__", "aarch64_{op}{m}(a)"),
    ),
    # y * 2^n, but 0 where x <= low. Comparison 6 is "not less or equal".
    "scale": (
        Builtin(
            (64,),
            "__AVX512F__",
            "ia32_scalef{p}512_mask(y, n, ({floats}){{0}}, __builtin_ia32_cmp{p}512_mask(x, low, 6, -1, 4), 4)",
        ),
    ),
    # gcc does not fold a load into the insertion unless it is spelled so.
    "join": (Builtin((32,), "__AVX__", "ia32_vinsertf128_{p}256(__builtin_ia32_{p}256_{p}(a), b, 1)"),),
    # These give b if either is NaN.
    "x86_extreme": (
        Builtin((16,), "__SSE2__", "ia32_{op}{p}(a, b)"),
        Builtin((32,), "__AVX__", "ia32_{op}{p}256(a, b)"),
        Builtin((64,), "__AVX512F__", "ia32_{op}{p}512_mask(a, b, a, -1, 4)"),
        Builtin((64,), "__AVX512F__", "ia32_{op}{p}512(a, b, 4)"),
    ),
    # These give NaN if either is NaN.
    "arm_extreme": (
        Builtin((8, 16), "__aarch64__", "aarch64_f{op}_nan{m}(a, b)"),
        Builtin((16,), "__aarch64__", "neon_v{op}q_v(({bytes})a, ({bytes})b, {n})"),
    ),
    "load": (
        Builtin((64,), "__AVX512DQ__", "ia32_loadu{p}512_mask((const void *)p, ({floats}){{0}}, {bits})"),
        Builtin((16, 32), "__AVX512VL__", "ia32_loadu{p}{bit_width}_mask((const void *)p, ({floats}){{0}}, {bits})"),
        Builtin((16, 32), "__AVX__", "ia32_maskload{p}{w}((const void *)p, {mask})"),
    ),
    "store": (
        Builtin((64,), "__AVX512DQ__", "ia32_storeu{p}512_mask((void *)p, ({floats})v, {bits})"),
        Builtin((16, 32), "__AVX512VL__", "ia32_storeu{p}{bit_width}_mask((void *)p, ({floats})v, {bits})"),
    ),
    "slow_store": (Builtin((16, 32), "__AVX__", "ia32_maskstore{p}{w}((void *)p, {mask}, ({floats})v)"),),
    "sign_bits": (
        Builtin((64,), "__AVX512DQ__", "ia32_cvt{d}2mask512({mask})"),
        Builtin((16,), "__SSE2__", "ia32_movmsk{p}(({floats})a)"),
        Builtin((32,), "__AVX__", "ia32_movmsk{p}256(({floats})a)"),
    ),
    "from_f16": (
        Builtin((16, 32), "__F16C__", "ia32_vcvtph2ps{w}({halves})"),
        Builtin((64,), "__AVX512F__", "ia32_vcvtph2ps512_mask({halves}, ({floats}){{0}}, -1, 4)"),
    ),
    "to_f16": (
        Builtin((16, 32), "__F16C__", "ia32_vcvtps2ph{w}(a, 0)"),
        Builtin((64,), "__AVX512F__", "ia32_vcvtps2ph512_mask(a, 0, ({halves}){{0}}, -1)"),
    ),
}

Choice = tuple[str, str]  # a preprocessor condition, and the statement to use if it holds


def choices(name: str, vec: Vec, statement: str = "return ($V)@;", **fields: str) -> list[Choice]:
    """The builtins for `vec`, best first, each as the `@` of `statement`. Narrow types have none."""
    if vec.lanes == 1 or vec.dtype.bits < 32:
        return []
    wide = vec.dtype.bits == 64
    fields |= {
        "p": "pd" if wide else "ps",
        "d": "q" if wide else "d",
        "w": "256" if vec.size == 32 else "",
        "bit_width": str(vec.size * 8),
        "m": f"v{vec.lanes}{'df' if wide else 'sf'}",
        "n": "42" if wide else "41",
        "floats": f"$V.f{vec.dtype.bits}",
        "bytes": _anonymous("signed char", 16),
    }
    if "mask" in fields:
        # The builtins want `long long`, which is not int64_t everywhere.
        fields["mask"] = f"({_anonymous('long long', vec.size) if wide else '$I'})({fields['mask']})"
    found = []
    for sizes, macro, call in _BUILTINS[name]:
        if vec.size in sizes:
            text = "__builtin_" + call.format(**fields)
            available = has_builtin(text.partition("(")[0])
            found.append((f"defined({macro}) && {available}", statement.replace("@", text)))
    return found


def has_builtin(name: str) -> str:
    """A preprocessor condition. Of the builtins here, gcc 9 is trusted with x86's, where gcc's rows come first."""
    in_gcc_9 = name.startswith("__builtin_ia32_")
    return f"TW_HAS_BUILTIN({name}, {int(in_gcc_9)})"


def guarded(options: list[Choice], *fallback: str) -> list[str]:
    """Lines that compile to the first option available."""
    if not options:
        return list(fallback)
    lines = []
    for index, (condition, statement) in enumerate(options):
        lines += [f"#{'elif' if index else 'if'} {condition}", statement]
    return [*lines, "#else", *fallback, "#endif"]


def _anonymous(scalar: str, size: int) -> str:
    return f"{scalar} __attribute__((vector_size({size})))"
