"""What is known of polynomials before the kernel runs: signs, divisors and likely sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.values import LARGE, ZERO, Apply, Axis, Convert, Leaf, Poly, Symbol, Value

_STEPS = 60  # a proof that takes more is given up, and the check stays
_MOST_FACTOR = 2**31  # larger coefficients could wrap as bounds are multiplied in
_MOST_DIVISOR = 2**16  # a proof about a quotient multiplies by its divisor


def nonnegative(poly: Poly, facts: Sequence[Poly] = ()) -> bool:
    """Whether `poly >= 0` for certain, given that each of `facts` is."""
    return _Proof(facts).nonnegative(poly)


def equal(a: Poly, b: Poly, facts: Sequence[Poly] = ()) -> bool:
    return a == b or (nonnegative(a - b, facts) and nonnegative(b - a, facts))


class _Proof:
    """Replaces the newest atom by its worst bound until a number is left."""

    def __init__(self, facts: Sequence[Poly]) -> None:
        self.facts = facts
        self.steps = _STEPS

    def nonnegative(self, poly: Poly) -> bool:
        if poly.constant is not None:
            return poly.constant >= 0
        self.steps -= 1
        if self.steps < 0 or any(abs(factor) >= _MOST_FACTOR for factor in poly.terms.values()):
            return False
        if any(_exceeds_by_a_constant(poly, fact) for fact in self.facts):
            return True
        atom = poly.atoms[-1]
        slope = poly.slope(atom)
        if slope is None:
            return False
        rising = self.nonnegative(slope)
        if not rising and not self.nonnegative(-slope):
            return False
        return self.holds_at_worst(atom, slope, poly - slope * atom, rising)

    def holds_at_worst(self, atom: Value, slope: Poly, rest: Poly, rising: bool) -> bool:
        """Whether `slope * atom + rest` is nonnegative at the atom's worst: its least value, if that is `rising`."""

        def holds_at(bound: Poly | None) -> bool:
            return bound is not None and bound.exact and self.nonnegative(slope * bound + rest)

        if isinstance(atom, Leaf):
            return (rising and atom.never_negative and holds_at(ZERO)) or holds_at(atom.low if rising else atom.high)
        if isinstance(atom, Convert) and atom.bounded:
            least, greatest = _stored_limits(atom.args[0])
            return holds_at(Poly.of(least if rising else greatest))
        if isinstance(atom, Apply) and atom.op == "where":
            return all(holds_at(Poly.of(arm)) for arm in atom.args[1:])
        if not isinstance(atom, Apply) or atom.op not in ("minimum", "maximum", "floordiv", "mod", "and"):
            return False
        a, b = (Poly.of(arg) for arg in atom.args)
        if atom.op in ("minimum", "maximum"):
            needed = any if rising == (atom.op == "maximum") else all
            return needed(holds_at(bound) for bound in (b, a))
        if not b.exact or not self.nonnegative(b):
            return False
        if atom.op == "and":
            return holds_at(ZERO if rising else b)
        if atom.op == "mod":
            return holds_at(ZERO) if rising else self.nonnegative(b - 1) and holds_at(b - 1)

        # The atom is `a // b`.
        if not a.exact:
            return False
        if rising and self.nonnegative(a) and holds_at(ZERO):
            return True
        if (divisor := b.constant) and divisor < _MOST_DIVISOR:
            worst_multiple = a - (divisor - 1) if rising else a
            return self.nonnegative(slope * worst_multiple + rest * divisor + (divisor - 1))
        return not rising and self.nonnegative(a) and holds_at(a)


def _exceeds_by_a_constant(poly: Poly, fact: Poly) -> bool:
    if len(fact.terms) > len(poly.terms) + 1:
        return False
    if any(poly.terms.get(monomial) != factor for monomial, factor in fact.terms.items() if monomial):
        return False
    excess = (poly - fact).constant
    return excess is not None and excess >= 0


def _stored_limits(value: Value) -> tuple[int, int]:
    """The least and the greatest that an integer or a bool can be, by its type in memory."""
    if isinstance(value, Load) and value.fallback is None:
        return value.memory.dtype.limits
    return value.dtype.limits


def multiple(poly: Poly) -> int:
    """A number that divides `poly`; 0 if `poly` is 0."""
    return math.gcd(*(f * math.prod(a.multiple for a in m if isinstance(a, Symbol)) for m, f in poly.terms.items()))


def estimate(poly: Poly) -> int:
    """The likely magnitude of a size or a stride. It steers the schedule, never a result."""
    if poly.constant is not None:
        return abs(poly.constant)
    unknown = sum(factor * math.prod(map(_estimate, monomial)) for monomial, factor in poly.terms.items() if monomial)
    if not unknown:  # a difference of two guesses says nothing
        return LARGE
    return max(abs(unknown + poly.terms.get((), 0)), 1)


def _estimate(atom: Value) -> int:
    if isinstance(atom, Symbol | Axis):
        return atom.hint
    if isinstance(atom, Apply) and atom.op in ("minimum", "maximum", "floordiv", "mod"):
        a, b = (estimate(Poly.of(arg)) for arg in atom.args)
        if atom.op == "floordiv":
            return max(1, a // max(b, 1)) if Poly.of(atom.args[1]).constant else a
        return max(a, b) if atom.op == "maximum" else min(a, b)
    if isinstance(atom, Apply) and atom.op == "where":
        return max(estimate(Poly.of(arm)) for arm in atom.args[1:])
    return LARGE
