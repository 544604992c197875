"""Reasons about quotients and remainders, which bounds alone cannot relate: `k // c` and `k % c` are digits of `k`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tilewright.backends.c.graph.algebra import Rewrite, integer, value_of
from tilewright.backends.c.graph.prove import multiple, nonnegative
from tilewright.backends.c.graph.values import ZERO, Apply, Leaf, Poly, Symbol, Value, walk

_MOST_SPLITS = 8


class _Division(NamedTuple):
    op: str
    dividend: Value
    divisor: Poly


def split_digits(
    polys: tuple[Poly, ...], is_invariant: Callable[[Value], bool], steps: Mapping[Value, Poly], facts: Sequence[Poly]
) -> tuple[tuple[Poly, ...], dict[Value, tuple[Value, ...]]]:
    """The polynomials in terms of digits, and the digits of each variable that was split.

    A variable in `steps` is a multiple of its step, so it may have no remainder.
    """
    digits: dict[Value, tuple[Value, ...]] = {}

    def moves(value: Value) -> bool:
        return not is_invariant(value) or any(not value.leaves.isdisjoint(pair) for pair in digits.values())

    for _ in range(_MOST_SPLITS):
        divisions = [
            division
            for value in walk(map(value_of, polys))
            if (division := _as_division(value))
            and not moves(value_of(division.divisor))
            and nonnegative(division.divisor - 1, facts)
        ]
        found = next(((d.dividend, variable) for d in divisions if (variable := _variable_of(d, moves))), None)
        if found is None:
            break
        number, variable = found
        divisors = [division.divisor for division in divisions if division.dividend is number]
        radix = next((d for d in divisors if all(_exact_quotient(other, d) for other in divisors)), divisors[0])
        quotient, remainder = map(Poly.of, _digits(number, variable, radix))
        if number in steps and _exact_quotient(steps[number], radix):
            remainder = ZERO
        digits[variable] = quotient.atoms + remainder.atoms
        polys = _in_digits(number, variable, radix, quotient, remainder).polys(polys)
    return polys, digits


def _as_division(value: Value) -> _Division | None:
    if isinstance(value, Apply) and value.op in ("floordiv", "mod") and value.bounded:
        return _Division(value.op, value.args[0], Poly.of(value.args[1]))
    return None


def _variable_of(division: _Division, moves: Callable[[Value], bool]) -> Leaf | None:
    """The `k` of `k % c`, `k // c` or `(k + 1) // c`. A rotation, `(k + s) % N`, is easier to judge as it stands."""
    dividend = Poly.of(division.dividend)
    moving = [atom for atom in dividend.atoms if moves(atom)]
    if len(moving) != 1 or not isinstance(moving[0], Leaf) or dividend.constant_slope(moving[0]) != 1:
        return None
    return moving[0] if division.op == "floordiv" or dividend.atom else None


def _exact_quotient(a: Poly, b: Poly) -> Poly | None:
    quotient = Poly.of(1) if a == b else integer("floordiv", a, b)
    return quotient if quotient * b == a else None


def _digits(number: Value, variable: Leaf, radix: Poly) -> tuple[Symbol, Symbol]:
    low = ZERO if nonnegative(Poly.of(number)) else None
    high = variable.high and integer("floordiv", variable.high + number - variable, radix)
    quotient = Symbol(f"{variable.name}_high", low=low, high=high)
    quotient.bits, quotient.is_size = Poly.of(number).bits, True
    remainder = Symbol(f"{variable.name}_low", low=ZERO, high=radix - 1)
    remainder.is_size = True
    return quotient, remainder


def _in_digits(number: Value, variable: Leaf, radix: Poly, quotient: Poly, remainder: Poly) -> Rewrite:
    def rule(value: Value) -> Value | None:
        if value is variable:
            return value_of(radix * quotient + remainder - number + variable)
        division = _as_division(value)
        if division is None or division.dividend is not number:
            return None
        factor = _exact_quotient(division.divisor, radix)
        if factor is None or not nonnegative(factor - 1):
            return None
        higher = integer(division.op, quotient, factor)
        return value_of(higher if division.op == "floordiv" else higher * radix + remainder)

    return Rewrite(rule)


def never_all_zero(polys: Sequence[Poly]) -> bool:
    """The GCD test, after eliminating what can be. It finds that a red square is never a black one.

    Each product of atoms counts as an unknown of its own, and `a % 2` is `a` less twice an unknown.
    """
    is_exact = all(poly.bounded for poly in polys)
    left = [poly.map(_without_remainder) for poly in polys]
    while left:
        for poly in left:
            constant = poly.terms.get((), 0)
            period = multiple(poly - constant)
            if not is_exact:
                period = math.gcd(period, 2**64)
            if constant and (period == 0 or constant % period):
                return True
        units = ((poly, atoms) for poly in left for atoms, factor in poly.terms.items() if atoms and abs(factor) == 1)
        pivot, atoms = next(units, (None, ()))
        if pivot is None:
            break
        left.remove(pivot)
        left = [poly - pivot * (poly.terms.get(atoms, 0) * pivot.terms[atoms]) for poly in left]
        is_exact &= all(poly.bounded for poly in left)
    return False


def _without_remainder(atom: Value) -> Value:
    division = _as_division(atom)
    if division is None or division.op != "mod" or not division.divisor.constant:
        return atom
    dividend = Poly.of(division.dividend)
    return value_of(dividend - division.divisor * integer("floordiv", dividend, division.divisor))
