"""Tells whether f32 holds a value exactly, as it does `0.5`, `2 * mask - 1` and `pixel / 256`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.dsl.ir import Number

_F32_WHOLE_NUMBERS = 2.0**24  # f32 holds every integer up to this
_F32_SMALLEST = 2.0**-149
_F32_OVERFLOW = 2.0**128


class Grid(NamedTuple):
    """Every finite element of a value is a multiple of `step`, a power of two, and at most `bound` in magnitude."""

    step: float
    bound: float


_ZERO = Grid(math.inf, 0.0)


def of_number(number: Number) -> Grid | None:
    if number == 0 or (isinstance(number, float) and not math.isfinite(number)):
        return _ZERO
    if abs(number) >= _F32_OVERFLOW:
        return None
    numerator, denominator = number.as_integer_ratio()
    lowest_bit = numerator & -numerator
    return Grid(lowest_bit / denominator, float(abs(number)))


def of_integers(bound: int) -> Grid:
    return Grid(1.0, float(bound))


def is_exact(grid: Grid | None) -> bool:
    if grid is None or grid.step < _F32_SMALLEST or grid.bound >= _F32_OVERFLOW:
        return False
    return grid.bound <= grid.step * _F32_WHOLE_NUMBERS


def after(op: str, operands: Sequence[Grid | None]) -> Grid | None:
    """The grid of an operation's result before it is rounded, if there is one. For `where`, give only the arms."""
    known = [grid for grid in operands if grid]
    if len(known) < len(operands):
        return None
    steps, bounds = zip(*known)
    if op in ("where", "minimum", "maximum", "min", "max", "neg", "abs"):
        return Grid(min(steps), max(bounds))
    if op in ("add", "sub"):
        return Grid(min(steps), sum(bounds))
    if op == "mul":
        return Grid(math.prod(steps), math.prod(bounds))
    if op == "div" and steps[1] == bounds[1]:  # by a power of two
        return Grid(steps[0] / steps[1], bounds[0] / steps[1])
    return None
