"""Numbers that a schedule leaves to run time, such as a tile's size, in terms of the extents of axes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from tilewright.backends.c.graph.algebra import integer
from tilewright.backends.c.graph.values import Poly

_FOLD: dict[str, Callable[[int, int], int]] = {
    "mul": operator.mul,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "minimum": min,
    "maximum": max,
}


@dataclass(frozen=True)
class ExtentOf:
    axis: str

    def __str__(self) -> str:
        return f"extent({self.axis})"


@dataclass(frozen=True)
class SizeOf:
    """The size that is picked for the tiles of an earlier range of the same loop."""

    range: str

    def __str__(self) -> str:
        return f"size({self.range})"


@dataclass(frozen=True)
class LengthOf(SizeOf):
    """Of all that range's tiles together."""

    def __str__(self) -> str:
        return f"length({self.range})"


@dataclass(frozen=True)
class Operation:
    op: str
    a: Formula
    b: Formula

    def __str__(self) -> str:
        return f"{self.op}({self.a}, {self.b})"


Formula: TypeAlias = int | ExtentOf | SizeOf | Operation


def _operation(op: str, a: Formula, b: Formula) -> Formula:
    if isinstance(a, int) and isinstance(b, int):
        return _FOLD[op](a, b)
    return Operation(op, a, b)


def at_least(a: Formula, b: Formula) -> Formula:
    return _operation("maximum", a, b)


def at_most(a: Formula, b: Formula) -> Formula:
    return _operation("minimum", a, b)


def quotient(a: Formula, b: Formula) -> Formula:
    return a if b == 1 else _operation("floordiv", a, b)


def remainder(a: Formula, b: Formula) -> Formula:
    return _operation("mod", a, b)


def share(budget: Formula, taken: Formula) -> Formula:
    """What is left of a budget of elements for each of `taken`."""
    return at_least(quotient(budget, taken), 1)


def times(factors: Iterable[Formula]) -> Formula:
    others = [factor for factor in factors if factor != 1]
    return functools.reduce(lambda a, b: _operation("mul", a, b), others) if others else 1


def evaluate(formula: Formula, look_up: Callable[[ExtentOf | SizeOf], Poly]) -> Poly:
    if isinstance(formula, int):
        return Poly.of(formula)
    if isinstance(formula, Operation):
        return integer(formula.op, evaluate(formula.a, look_up), evaluate(formula.b, look_up))
    return look_up(formula)
