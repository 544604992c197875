"""Tests loaded indices in vectors first, so that the scalar search for the one that is out of bounds is rarely run."""

from __future__ import annotations

from tilewright.backends.c.graph.algebra import any_of, apply, compare
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.statements import Block, Check, Declare, Graph, If, Nest, Statement, Write
from tilewright.backends.c.graph.traversal import blocks, loads_in
from tilewright.backends.c.graph.values import Axis, Poly, Reduce, Symbol, Value, likely_points
from tilewright.dsl.types import DType

_LEAST_INDICES = 16  # fewer would not fill a vector


def screen_checks(graph: Graph) -> None:
    for block in list(blocks(graph.body)):
        runs: list[Block] = []
        for statement in block:
            if runs and _can_join(runs[-1][0], statement):
                runs[-1].append(statement)
            else:
                runs.append([statement])
        block[:] = [statement for run in runs for statement in (_screened(run) if _screened_axes(run[0]) else run)]


def _can_join(first: Statement, check: Statement) -> bool:
    """Only if it loads nothing more, since a further load might be one that the first check guards."""
    axes = _screened_axes(check)
    return bool(axes) and axes == _screened_axes(first) and _loads(check) <= _loads(first)


def _loads(check: Statement) -> set[Load]:
    return {load for loads in loads_in([check]).values() for load in loads}


def _is_negative(guard: Poly) -> Value:
    """As a comparison of the index with its bound, which leaves no arithmetic for the vectors."""
    moving = guard.part(guard.axes)
    if all(factor > 0 for factor in moving.terms.values()):
        return compare("lt", moving, moving - guard)
    return compare("gt", -moving, guard - moving)


def _fault(check: Check) -> Value:
    fault = any_of(map(_is_negative, check.guards))
    return apply("and", fault, check.condition) if check.condition else fault


def _screened_axes(statement: Statement) -> tuple[Axis, ...]:
    """Those of its indices, if it is a check that vectors would speed up."""
    if not isinstance(statement, Check):
        return ()
    guards, axes = statement.guards, _fault(statement).axes
    is_linear = all(guard.slope(axis) is not None for guard in guards for axis in guard.axes)
    is_worthwhile = len({guard.axes for guard in guards}) == 1 and likely_points(axes) >= _LEAST_INDICES
    return axes if is_worthwhile and not is_linear else ()


def _screened(checks: Block) -> Block:
    """Neighbouring checks share one test, in which the work on their indices is done once."""
    span, fault = checks[0].span, any_of(_fault(check) for check in checks if isinstance(check, Check))
    found = Symbol("out_of_bounds", DType.bool)
    search = If(span, found, checks)
    search.is_rare = True
    return [Declare(span, found), Nest(span, (), [Write(found, (), Reduce("any", (fault,), fault.axes))]), search]
