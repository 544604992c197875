"""Rewrites `k // c` and `k % c` as two variables, the digits of `k`, since bounds alone cannot relate them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tilewright.backends.c.graph.algebra import Rewrite, integer, value_of
from tilewright.backends.c.graph.prove import nonnegative
from tilewright.backends.c.graph.values import ZERO, Apply, Leaf, Poly, Symbol, Value, walk
from tilewright.dsl.types import DType

_MOST_SPLITS = 8
_MOST_SHIFT = 40  # bits; a larger power of two is no size


def split_digits(
    polys: tuple[Poly, ...], is_invariant: Callable[[Value], bool], steps: Mapping[Value, Poly], facts: Sequence[Poly]
) -> tuple[tuple[Poly, ...], dict[Value, tuple[Value, ...]]]:
    """The polynomials in terms of digits, and the digits of each variable that was split.

    A variable in `steps` is a multiple of its step, so it may have no remainder.
    """
    digits: dict[Value, tuple[Value, ...]] = {}
    for _ in range(_MOST_SPLITS):
        new = {digit for pair in digits.values() for digit in pair}
        divisors: dict[Leaf, list[Poly]] = {}
        for value in walk(map(value_of, polys)):
            if division := _as_division(value):
                _, number, divisor = division
                is_variable = number in new or not is_invariant(number)
                is_fixed = is_invariant(value_of(divisor)) and new.isdisjoint(divisor.leaves)
                if is_variable and is_fixed and divisor.bounded and nonnegative(divisor - 1, facts):
                    divisors.setdefault(number, []).append(divisor)
        if not divisors:
            break
        number, found = next(iter(divisors.items()))
        radix = next((d for d in found if all(_exact_quotient(other, d) for other in found)), found[0])
        quotient, remainder = map(Poly.of, _digits(number, radix))
        if number in steps and _exact_quotient(steps[number], radix):
            remainder = ZERO
        digits[number] = quotient.atoms + remainder.atoms
        polys = _in_digits(number, radix, quotient, remainder).polys(polys)
    return polys, digits


def _as_division(value: Value) -> tuple[str, Leaf, Poly] | None:
    """The operation, the dividend and the divisor. A shift or a mask counts as one."""
    if not isinstance(value, Apply) or value.dtype is not DType.i64 or len(value.args) != 2:
        return None
    number, operand = value.args[0], Poly.of(value.args[1])
    if not isinstance(number, Leaf) or not number.bounded:
        return None
    if value.op in ("floordiv", "mod"):
        return value.op, number, operand
    constant = operand.constant or 0
    if value.op == "shr" and 0 < constant <= _MOST_SHIFT:
        return "floordiv", number, Poly.of(2**constant)
    if value.op == "and" and constant > 0 and constant & (constant + 1) == 0:
        return "mod", number, Poly.of(constant + 1)
    return None


def _exact_quotient(a: Poly, b: Poly) -> Poly | None:
    quotient = Poly.of(1) if a == b else integer("floordiv", a, b)
    return quotient if quotient * b == a else None


def _digits(number: Leaf, radix: Poly) -> tuple[Symbol, Symbol]:
    low = ZERO if nonnegative(Poly.of(number)) else None
    high = number.high and integer("floordiv", number.high, radix)
    quotient = Symbol(f"{number.name}_high", low=low, high=high)
    quotient.bits, quotient.is_size = number.bits, True
    remainder = Symbol(f"{number.name}_low", low=ZERO, high=radix - 1)
    remainder.is_size = True
    return quotient, remainder


def _in_digits(number: Leaf, radix: Poly, quotient: Poly, remainder: Poly) -> Rewrite:
    def rule(value: Value) -> Value | None:
        if value is number:
            return value_of(radix * quotient + remainder)
        division = _as_division(value)
        if division is None or division[1] is not number:
            return None
        op, _, divisor = division
        factor = _exact_quotient(divisor, radix)
        if factor is None or not nonnegative(factor - 1):
            return None
        higher = integer(op, quotient, factor)
        return value_of(higher if op == "floordiv" else higher * radix + remainder)

    return Rewrite(rule)
