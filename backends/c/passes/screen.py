"""Tests loaded indices in vectors first, so that the scalar search for the one that is out of bounds is rarely run."""

from __future__ import annotations

from tilewright.backends.c.graph.algebra import any_of, apply, compare
from tilewright.backends.c.graph.statements import Block, Check, Declare, Graph, If, Nest, Write
from tilewright.backends.c.graph.traversal import replace_each
from tilewright.backends.c.graph.values import Poly, Reduce, Symbol, Value, likely_points
from tilewright.dsl.types import DType

_LEAST_INDICES = 16  # fewer would not fill a vector


def screen_checks(graph: Graph) -> None:
    replace_each(Check, graph.body, _screened)


def _is_negative(guard: Poly) -> Value:
    """As a comparison of the index with its bound, which leaves no arithmetic for the vectors."""
    moving = guard.part(guard.axes)
    if all(factor > 0 for factor in moving.terms.values()):
        return compare("lt", moving, moving - guard)
    return compare("gt", -moving, guard - moving)


def _screened(check: Check) -> Block:
    fault = any_of(map(_is_negative, check.guards))
    if check.condition:
        fault = apply("and", fault, check.condition)
    is_linear = all(guard.slope(axis) is not None for guard in check.guards for axis in guard.axes)
    if is_linear or len({guard.axes for guard in check.guards}) > 1 or likely_points(fault.axes) < _LEAST_INDICES:
        return [check]
    found = Symbol("out_of_bounds", DType.bool)
    search = If(check.span, found, [check])
    search.is_rare = True
    test = Nest(check.span, (), [Write(found, (), Reduce("any", (fault,), fault.axes))])
    return [Declare(check.span, found), test, search]
