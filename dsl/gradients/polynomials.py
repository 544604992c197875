"""Integer polynomials, in which indices are compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from tilewright.dsl import ir
from tilewright.dsl.gradients.terms import Terms


@dataclass(frozen=True, eq=False)
class Atom:
    """A coordinate, a loop variable, a size, or an expression that is not taken apart."""

    serial: int
    expr: ir.Expr
    depends: frozenset[Hashable]  # the axes, loop variables and `while` loops that it changes with
    unknown: ir.Var | ir.Axis | None = None  # the one of those that it is
    is_size: bool = False


Monomial: TypeAlias = tuple[Atom, ...]


class Poly:
    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        totals: Counter[Monomial] = Counter()
        for monomial, factor in terms:
            totals[tuple(sorted(monomial, key=lambda atom: atom.serial))] += factor
        self.terms = {monomial: factor for monomial, factor in totals.items() if factor}

    @staticmethod
    def of(value: Poly | Atom | int) -> Poly:
        if isinstance(value, Poly):
            return value
        return Poly([((value,), 1) if isinstance(value, Atom) else ((), value)])

    def __add__(self, other: Poly | int) -> Poly:
        return Poly([*self.terms.items(), *Poly.of(other).terms.items()])

    def __sub__(self, other: Poly | int) -> Poly:
        return self + Poly.of(other) * -1

    def __mul__(self, other: Poly | int) -> Poly:
        return Poly((a + b, m * n) for a, m in self.terms.items() for b, n in Poly.of(other).terms.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    @property
    def atoms(self) -> set[Atom]:
        return {atom for monomial in self.terms for atom in monomial}

    @property
    def depends(self) -> set[Hashable]:
        return {one for atom in self.atoms for one in atom.depends}

    @property
    def constant(self) -> int | None:
        return None if self.atoms else self.terms.get((), 0)

    @property
    def is_nonnegative(self) -> bool:
        return all(factor > 0 for factor in self.terms.values()) and all(atom.is_size for atom in self.atoms)

    def linear_in(self, unknowns: set[Hashable]) -> tuple[dict[ir.Var | ir.Axis, Poly], Poly] | None:
        """The coefficient of each unknown and the rest, none of which depends on an unknown."""
        slopes: dict[ir.Var | ir.Axis, Poly] = {}
        rest = Poly()
        for monomial, factor in self.terms.items():
            varying = [atom for atom in monomial if not unknowns.isdisjoint(atom.depends)]
            steady = Poly([(tuple(atom for atom in monomial if atom not in varying), factor)])
            if not varying:
                rest += steady
            elif len(varying) == 1 and (unknown := varying[0].unknown):
                slopes[unknown] = slopes.get(unknown, Poly()) + steady
            else:
                return None
        return slopes, rest

    def written(self, terms: Terms) -> ir.Expr:
        total: ir.Expr = terms.const(0)
        for monomial, factor in sorted(self.terms.items(), key=lambda term: (not term[0], term[1] < 0)):
            product = terms.mul(abs(factor), *(atom.expr for atom in monomial))
            total = terms.op("add" if factor > 0 else "sub", total, product)
        return total
