"""The meaning of the elementwise primitives and of conversions, in NumPy.

A value is an array or a NumPy scalar. Callers silence NumPy's floating-point warnings.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tilewright.dsl.primitives import APPLY_OPS
from tilewright.dsl.types import DType

Value: TypeAlias = Any

# How elements lie in memory. bf16 is handled as its bits.
STORAGE = {dtype: np.dtype("u2" if dtype is DType.bf16 else f"{dtype.kind}{dtype.size}") for dtype in DType}


def scalar(number: bool | int | float, dtype: DType) -> Value:
    return STORAGE[dtype].type(number)


def from_storage(stored: Value, dtype: DType) -> Value:
    if dtype is DType.bf16:
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(STORAGE[dtype.compute], copy=False)


def to_storage(value: Value, dtype: DType) -> Value:
    """Rounds, wraps or saturates any value to an element type."""
    if dtype is DType.bf16:
        return _round_to_bf16(value)
    if dtype.is_integer and value.dtype.kind == "f":
        return _saturate(value, dtype)
    return value.astype(STORAGE[dtype], copy=False)


def cast(value: Value, to: DType) -> Value:
    return from_storage(to_storage(value, to), to)


def bitcast(value: Value, source: DType, to: DType) -> Value:
    bits = to_storage(value, source)
    return bits.view(np.uint8) != 0 if to is DType.bool else from_storage(bits.view(STORAGE[to]), to)


def _saturate(value: Value, dtype: DType) -> Value:
    low, high = dtype.limits
    wide = value.astype(np.float64)
    above = wide >= float(high + 1)  # unlike `high`, a power of two is exact
    inside = np.where(above | np.isnan(wide), 0.0, np.maximum(wide, float(low)))
    return np.where(above, scalar(high, dtype), inside.astype(STORAGE[dtype]))


def _round_to_odd(rounded: Value, error: Value) -> Value:
    """Given an exact `rounded + error`, its neighbour with an odd last bit. Rounding that again does no harm."""
    even = rounded.view(f"u{rounded.itemsize}") & 1 == 0
    toward = np.where(error > 0, np.inf, -np.inf).astype(rounded.dtype)
    return np.where(even & (error != 0) & np.isfinite(error), np.nextafter(rounded, toward), rounded)


def _round_to_bf16(value: Value) -> Value:
    if value.dtype.kind in "iu" and value.itemsize == 8:
        low = value & 0xFFFFFFFF
        value = _round_to_odd(*_two_sum((value - low).astype(np.float64), low.astype(np.float64)))
    if value.dtype != np.float32:
        wide = value.astype(np.float64)
        narrow = wide.astype(np.float32)
        value = _round_to_odd(narrow, wide - narrow)
    bits = value.view(np.uint32)
    nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(value), bits >> 16 | 0x40, nearest).astype(np.uint16)


def _two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded sum, and exactly what the rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _two_product(a: Value, b: Value) -> tuple[Value, Value]:
    def halves(value: Value) -> tuple[Value, Value]:
        scaled = value * (2.0**27 + 1)
        high = scaled - (scaled - value)
        return high, value - high

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


_FAR_APART = 200  # in exponents: the smaller term then lies well below the 106 bits of an exact product


def _fma(a: Value, b: Value, c: Value) -> Value:
    if a.dtype == np.float32:  # the product is exact in f64
        return _round_to_odd(*_two_sum(a.astype(np.float64) * b, c.astype(np.float64))).astype(np.float32)

    # Scale the product to near 1, where no step can overflow or underflow.
    (a_fraction, a_exponent), (b_fraction, b_exponent), (c_fraction, c_exponent) = map(np.frexp, (a, b, c))
    exponent = a_exponent + b_exponent
    gap = c_exponent - exponent
    product, product_error = _two_product(a_fraction, b_fraction)
    head, tail = _two_sum(np.ldexp(c_fraction, np.clip(gap, -_FAR_APART, _FAR_APART)), product)
    scaled, lost = _two_sum(head, _round_to_odd(*_two_sum(tail, product_error)))
    result = np.ldexp(scaled, exponent)

    # A subnormal result has been rounded twice, which goes wrong if the first rounding made a tie.
    moved = scaled - np.ldexp(result, -exponent)
    false_tie = (moved != 0) & (np.abs(moved) == np.ldexp(1.0, -1075 - exponent)) & (np.sign(lost) == np.sign(moved))
    result = np.where(false_tie & np.isfinite(result), np.nextafter(result, moved * np.inf), result)

    ordinary_product = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    swamped = ~np.isfinite(c) | ((gap > _FAR_APART) & (c != 0))
    return np.where(ordinary_product, np.where(swamped, c, result), a * b + c)


_ERF_STEPS = 16  # nodes in each unit of x
_ERF_LIMIT = 6  # from here on, erf is 1 in f64
_ERF_TERMS = 14  # of the series at each node


@functools.cache
def _erf_series() -> Value:
    """Taylor coefficients of erf at each multiple of 1/16: its derivatives are Hermite polynomials times a Gaussian."""
    nodes = np.arange(_ERF_STEPS * _ERF_LIMIT + 1) / _ERF_STEPS
    rows = [np.array([math.erf(node) for node in nodes])]
    before, derivative = np.zeros_like(nodes), 2 / math.sqrt(math.pi) * np.exp(-nodes * nodes)
    for term in range(1, _ERF_TERMS):
        rows.append(derivative / math.factorial(term))
        before, derivative = derivative, -2 * (nodes * derivative + (term - 1) * before)
    return rows


def _erf(x: Value) -> Value:
    size = np.minimum(np.abs(x), _ERF_LIMIT)
    node = (np.where(np.isnan(size), 0, size) * _ERF_STEPS).astype(np.intp)
    offset = size - node / _ERF_STEPS
    total = 0.0
    for row in reversed(_erf_series()):
        total = total * offset + row[node]
    return np.copysign(total, x)


def _sigmoid(x: Value) -> Value:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1.0) / (1 + small)


def _in_f64(function: Callable[..., Value]) -> Callable[..., Value]:
    """NumPy's own f32 functions vary with the CPU, by up to several ulp."""
    return lambda *args: function(*(arg.astype(np.float64, copy=False) for arg in args)).astype(args[0].dtype)


def _power(base: Value, exponent: Value) -> Value:
    if base.dtype.kind == "f":
        return _in_f64(np.float_power)(base, exponent)  # np.power takes 0.5 for a square root, which differs at -inf
    # A negative power of an integer is truncated: only those of 1 and -1 are not 0.
    negative = exponent < 0
    return np.where(negative & (np.abs(base) != 1), 0, np.power(base, np.where(negative, exponent & 1, exponent)))


def _overflows(exact: Callable[[int, int], int]) -> Callable[[Value, Value], Value]:
    return lambda a, b: np.bool_(exact(int(a), int(b)) != int(exact(a, b)))


ELEMENTWISE: dict[str, Callable[..., Value]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": _power,
    "neg": np.negative,
    "abs": np.abs,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "where": np.where,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "fma": _fma,
    "sqrt": np.sqrt,
    "rsqrt": _in_f64(lambda x: 1 / np.sqrt(x)),
    "exp": _in_f64(np.exp),
    "exp2": _in_f64(np.exp2),
    "expm1": _in_f64(np.expm1),
    "log": _in_f64(np.log),
    "log2": _in_f64(np.log2),
    "log10": _in_f64(np.log10),
    "log1p": _in_f64(np.log1p),
    "sin": _in_f64(np.sin),
    "cos": _in_f64(np.cos),
    "tan": _in_f64(np.tan),
    "atan2": _in_f64(np.arctan2),
    "tanh": _in_f64(np.tanh),
    "erf": _in_f64(_erf),
    "erfc": _in_f64(APPLY_OPS["erfc"].fold),
    "erfinv": _in_f64(APPLY_OPS["erfinv"].fold),
    "sigmoid": _in_f64(_sigmoid),
    "isnan": np.isnan,
    "count_ones": lambda v: np.bitwise_count(v).astype(v.dtype),
    "philox": lambda key, counter: APPLY_OPS["philox"].fold(key.astype(np.uint64), counter.astype(np.uint64)),
    "add_overflows": _overflows(operator.add),
    "sub_overflows": _overflows(operator.sub),
    "mul_overflows": _overflows(operator.mul),
}
