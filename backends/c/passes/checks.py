"""Writes the loops of the bounds checks that could not be proved away."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tilewright.backends.c.graph.addresses import at_point, first_point, flattening
from tilewright.backends.c.graph.algebra import all_of, any_of, apply, compare, integer, substitution, truth, value_of
from tilewright.backends.c.graph.builder import Builder, Coordinates
from tilewright.backends.c.graph.loops import Poll
from tilewright.backends.c.graph.statements import Block, Check, Fail, Graph
from tilewright.backends.c.graph.traversal import replace_each
from tilewright.backends.c.graph.values import ZERO, Axis, Poly, Symbol, Value, merged

_INDICES_PER_POLL = 1 << 16


def expand_checks(graph: Graph) -> None:
    replace_each(Check, graph.body, _loops)


def _loops(check: Check) -> Block:
    """An index that is linear in its axes is tested at its ends. Others, and failures, are searched in full."""
    b = Builder(check.span)
    groups: dict[tuple[Axis, ...], list[Poly]] = {}
    for guard in check.guards:
        groups.setdefault(guard.axes, []).append(guard)
    starts = first_point(check.axes)
    with b.when(all_of(compare("gt", axis.extent, 0) for axis in check.axes if not axis.fixed)), b.fence():
        for axes, guards in groups.items():
            searched = merged(axes, check.condition.axes if check.condition else ())
            doubt = any_of(_may_be_negative(guard, starts) for guard in guards) if axes else truth(True)
            with b.when(doubt), _each_point(b, searched, starts) as point:
                fault = any_of(compare("lt", at_point(guard, point), 0) for guard in guards)
                if check.condition:
                    fault = apply("and", fault, substitution(point)(flattening()(check.condition)))
                with b.when(fault, rare=True):
                    numbers = [value_of(at_point(poly, point)) for poly in check.indices + check.context]
                    b.add(Fail(check.span, check.failure, numbers))
    return b.block


def _may_be_negative(guard: Poly, starts: Coordinates) -> Value:
    slopes = {axis: guard.slope(axis) for axis in guard.axes}
    least = at_point(guard, starts)
    uncertain = []
    for axis, slope in slopes.items():
        if slope is None or slope.axes:
            return truth(True)
        if guard.bounded and slope.constant is not None:
            least += (axis.extent - 1) * min(slope.constant, 0)
        else:
            uncertain.append((slope, axis.extent))
    for slope, extent in uncertain:
        least = Poly.of(apply("least_on_line", *map(value_of, (least, slope, extent))))
    return compare("lt", least, 0)


@contextmanager
def _each_point(b: Builder, axes: Sequence[Axis], outer: Coordinates) -> Iterator[Coordinates]:
    """As `Builder.each_point`, with a look at the cancel flag now and then if there may be many points."""
    last = next((axis for axis in axes[::-1] if axis.is_unbounded), None)
    if last is None:
        with b.each_point(axes, outer) as point:
            yield point
        return
    position = Symbol.size(last.name, ZERO)
    before, after = axes[: axes.index(last)], axes[axes.index(last) + 1 :]
    with b.each_point(before, outer) as point, b.counting("run", last.extent, _INDICES_PER_POLL) as run:
        b.add(Poll(b.span))
        end = run + integer("minimum", last.extent - run, _INDICES_PER_POLL)
        with b.loop(position, run, end), b.each_point(after, point | {last: value_of(last.start + position)}) as inner:
            yield inner
