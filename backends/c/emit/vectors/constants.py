"""C literals, and the numbers and parts of names that templates use."""

from __future__ import annotations

import math

import numpy as np

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors.vec import Vec
from tilewright.dsl.types import DType

X86_SIZES = {8: "b", 16: "w", 32: "d", 64: "q"}  # the letters that end its integer instructions

_LN2_HIGH = (0x2C5C8 / 2**18, 0xB17217F7 / 2**32)  # so short that its product with any exponent is exact

# Each is (for 32 bits, for 64 bits). Integers are spelled as plain C integers, and floats in the template's type.
_NAMED: dict[str, tuple[int, int] | tuple[float, float]] = {
    "MANTISSA": (23, 52),
    "BIAS": (127, 1023),
    "NEON_TYPE": (41, 42),  # how clang's Arm builtins are told the type of a float vector
    "INF": (math.inf, math.inf),
    "NAN": (math.nan, math.nan),
    "LEAST_NORMAL": (2.0**-126, 2.0**-1022),
    "WHOLE": (2.0**23, 2.0**52),  # floats from here up are integers
    "ROUNDER": (1.5 * 2**23, 1.5 * 2**52),  # adding it leaves the nearest integer in the low bits
    "NEGLIGIBLE": (2.0**-30, 2.0**-60),
    "LN2": (math.log(2), math.log(2)),
    "LN2_HIGH": _LN2_HIGH,
    "LN2_LOW": (1.4286068203094173e-06, 1.9082149292705877e-10),
    "LOG2E": (1 / math.log(2), 1 / math.log(2)),
    "LOG10E": (1 / math.log(10), 1 / math.log(10)),
    "LOG10_2_HIGH": (0x4D10 / 2**16, 0x4D104D427D / 2**40),  # as short as LN2_HIGH
    "LOG10_2_LOW": (4.605038981195214e-06, 8.241712586023572e-13),
    "PI": (math.pi, math.pi),
    "SQRT_HALF": (math.sqrt(0.5), math.sqrt(0.5)),
    "TWO_OVER_PI": (2 / math.pi, 2 / math.pi),
    "EXP_UNDERFLOW": (104.6, 745.8),  # exp(-x) rounds to 0
    "EXP_NORMAL": (86.9, 708.0),  # up to here, exp(-x) is well above the subnormals
    "EXP_OVERFLOW": (89.0, 710.0),
    "ERFC_UNDERFLOW": (10.5, 27.5),  # exp(-x^2) rounds to 0
    "SATURATED": (20.0, 40.0),  # exp(-x) vanishes beside 1
}


def literal(value: bool | int | float, dtype: DType) -> c.Expr:
    """An exact C constant of a value type."""
    if dtype is DType.bool:
        return c.expression(1 if value else 0)
    if dtype.is_float:
        return _float(value, dtype)
    return _integer(int(value), dtype)


def named_constant(name: str, vec: Vec) -> c.Expr:
    """What `$NAME` stands for. None is negative, so none needs parentheses."""
    if name == "LANES":
        return c.expression(vec.lanes)
    if name == "BYTES":
        return c.expression(vec.value.size)
    dtype = vec.value.dtype
    if name == "BITS":
        return c.expression(dtype.bits)
    if name == "SIGN":
        return c.Token(f"{1 << dtype.bits - 1:#x}u")
    narrow, wide = _NAMED[name]
    value = wide if dtype.bits == 64 else narrow
    return literal(value, dtype) if isinstance(value, float) else c.expression(value)


def name_part(name: str, vec: Vec, op: str) -> str:
    """What `${name}` stands for, in the name of a builtin."""
    wide = vec.dtype.bits == 64
    parts = {
        "op": op,
        "bits": str(vec.size * 8),
        "x86_type": "pd" if wide else "ps",
        "x86_integer": X86_SIZES[vec.dtype.bits],
        "x86_mode": "qi" if vec.dtype.bits == 8 else "hi",
        "x86_width": "256" if vec.size == 32 else "",
        "mode": f"v{vec.lanes}df" if wide else f"v{vec.lanes}sf",
    }
    return parts[name]


def _integer(value: int, dtype: DType) -> c.Expr:
    if dtype.kind == "i" and value == dtype.limits[0]:
        return c.Token(f"INT{dtype.bits}_MIN")
    if value < 0:
        return -_integer(-value, dtype)
    if dtype.bits == 64:
        return c.call("UINT64_C" if dtype.kind == "u" else "INT64_C", value)
    return c.Token(f"{value}u" if dtype is DType.u32 else str(value))


def _float(value: float, dtype: DType) -> c.Expr:
    if math.copysign(1, value) < 0:
        return -_float(math.copysign(value, 1), dtype)
    suffix = "f" if dtype is DType.f32 else ""
    with np.errstate(over="ignore"):
        rounded = np.float32(value) if suffix else np.float64(value)
    if math.isnan(rounded):
        return c.call(f"__builtin_nan{suffix}", c.Token('""'))
    if math.isinf(rounded):
        return c.call(f"__builtin_inf{suffix}")
    # Not `str`, which obeys the user's print options.
    if rounded == 0 or 1e-4 <= float(rounded) < 1e9:
        return c.Token(np.format_float_positional(rounded, trim="0") + suffix)
    return c.Token(np.format_float_scientific(rounded, trim="0") + suffix)
