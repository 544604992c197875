"""C literals, and the constants that templates name."""

from __future__ import annotations

import math

import numpy as np

from tilewright.dsl.types import DType

_LN2_HIGH = (0x2C5C8 / 2**18, 0xB17217F7 / 2**32)  # so short that its product with any exponent is exact

# Each is (for 32 bits, for 64 bits). Integers are spelled as plain C integers, and floats in the template's type.
_NAMED: dict[str, tuple[int, int] | tuple[float, float]] = {
    "BITS": (32, 64),
    "MANTISSA": (23, 52),
    "BIAS": (127, 1023),
    "SIGN": (1 << 31, 1 << 63),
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
    "SQRT_HALF": (math.sqrt(0.5), math.sqrt(0.5)),
    "TWO_OVER_PI": (2 / math.pi, 2 / math.pi),
    "EXP_LOW": (-104.6, -745.8),  # rounds to the exponent -(BIAS + MANTISSA + 1), where results are 0
    "EXP_HIGH": (89.0, 710.0),
    "SATURATED": (20.0, 40.0),  # exp(-x) vanishes beside 1
}


def literal(value: bool | int | float, dtype: DType) -> str:
    """An exact C literal of a value type, safe beside any operator."""
    if dtype is DType.bool:
        return "1" if value else "0"
    text = _float(value, dtype) if dtype.is_float else _integer(int(value), dtype)
    return f"({text})" if text.startswith("-") else text


def named_constant(name: str, dtype: DType) -> str:
    value = _NAMED[name][dtype.bits == 64]
    if isinstance(value, float):
        return literal(value, dtype)
    return f"{value:#x}u" if name == "SIGN" else str(value)


def _integer(value: int, dtype: DType) -> str:
    if dtype.kind == "i" and value == dtype.limits[0]:
        return f"INT{dtype.bits}_MIN"
    if dtype.bits == 32:
        return f"{value}u" if dtype.kind == "u" else str(value)
    return f"{'-' if value < 0 else ''}{'U' if dtype.kind == 'u' else ''}INT64_C({abs(value)})"


def _float(value: float, dtype: DType) -> str:
    suffix = "f" if dtype is DType.f32 else ""
    with np.errstate(over="ignore"):
        rounded = np.float32(value) if suffix else np.float64(value)
    if math.isfinite(rounded):
        # Not `str`, which obeys the user's print options.
        plain = rounded == 0 or 1e-4 <= abs(float(rounded)) < 1e9
        return (np.format_float_positional if plain else np.format_float_scientific)(rounded, trim="0") + suffix
    sign = "-" if math.copysign(1, rounded) < 0 else ""
    return f'{sign}__builtin_nan{suffix}("")' if math.isnan(rounded) else f"{sign}__builtin_inf{suffix}()"
