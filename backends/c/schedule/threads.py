"""Proposes threads for large statements outside `parallel`, and for long reductions that have few results."""

from __future__ import annotations

import math

from tilewright.backends.c.analyses.access import accesses, memory_order
from tilewright.backends.c.analyses.threads import only_nest, single_threaded, tileable_axes, whole_statement_axes
from tilewright.backends.c.graph.memory import CACHE_LINE
from tilewright.backends.c.graph.prove import estimate
from tilewright.backends.c.graph.reductions import is_float_sum
from tilewright.backends.c.graph.statements import Graph, Loop, Nest
from tilewright.backends.c.graph.traversal import every
from tilewright.backends.c.graph.values import Axis, Reduce, Value, likely_points, merged, varying
from tilewright.backends.c.schedule.decisions import DeepParts, Parts, PrivateCopies, Spread, StatementTiles, Threaded
from tilewright.backends.c.schedule.formulas import ExtentOf, Formula, at_least, quotient, share, times
from tilewright.backends.c.schedule.sites import axis_names, sites
from tilewright.backends.c.schedule.value import Draft
from tilewright.backends.c.variant import LONG, MIDDLE, SHORT
from tilewright.dsl.types import DType

_POINTS_PER_PART = 1 << 13  # a few microseconds, beside which starting a part and combining its result are nothing
_MOST_PARTS = 64  # enough for many threads, and few enough that one thread combines them at once
_PART_GRANULE = 64  # elements, so that a part starts with a whole vector
_ELEMENTS_PER_DEEP_PART = 1 << 16  # of a matrix; a smaller one stays in the cache however it is read
_DEPTH_PER_ROW = 128  # the partial results are then under a hundredth of the matrix
_FEW_TILES = 2  # a loop with no more than this would leave most threads of a machine idle
_LINE = CACHE_LINE // DType.f32.size  # elements that one thread should have of a row

# A copy is cleared and merged, which costs about what a few updates of each element do.
_COPIES = PrivateCopies(most=16, points_per_element=4, least_points=1 << 14, most_bytes=256 << 20)


def propose_statement_tiles(graph: Graph, draft: Draft) -> None:
    named = sites(Nest, graph)
    for nest, axes in whole_statement_axes(graph).items():
        points = max(likely_points(merged(nest.axes, value.axes)) for value in nest.values())
        chosen = axes if points > LONG and likely_points(axes) > MIDDLE else []
        draft.choose(named[nest], StatementTiles(axis_names(nest.axes).of_each(chosen)), usual=StatementTiles(()))


def propose_threaded(graph: Graph, draft: Draft) -> None:
    for loop, site in sites(Loop, graph).items():
        if loop.threaded and not loop.zeroes and loop.independent_if is None:
            nests = [statement for statement in loop.body if isinstance(statement, Nest)]
            has_long = any(_long_axis(nest, LONG * _FEW_TILES) and _tiles(loop, nest) <= _FEW_TILES for nest in nests)
            sums_floats = any(is_float_sum(nest.core) for nest in nests)
            draft.choose(site, Threaded(not has_long), sums_floats, usual=Threaded(True))


def _tiles(loop: Loop, nest: Nest) -> float:
    """How many the loop is likely to have, if none splits a cache line or the register tile of a product."""
    is_dot = nest.core is not None and nest.core.op == "dot" and len(varying(nest.axes)) > 1
    count = 1.0
    for r in loop.ranges:
        is_along_rows = r.axis is not None and any(
            access.is_contiguous(r.axis)
            for access in accesses(nest)
            if not access.is_store and not access.memory.private
        )
        step = r.step.constant or 1
        if r.picked and (is_dot or is_along_rows):
            step = _LINE
        count *= math.ceil(estimate(r.stop - r.start) / abs(step))
    return count


def _long_axis(nest: Nest, points: int) -> Axis | None:
    """The reduced axis to cut, if the reduction has more than so many points."""
    core = nest.core
    if not isinstance(core, Reduce) or likely_points(core.over) <= points:
        return None
    axes = [axis for axis in memory_order(core.over, accesses(nest)) if axis.bounded and axis.hint > MIDDLE]
    return next((axis for axis in axes if axis not in nest.axes), None)


def propose_threads(graph: Graph, draft: Draft) -> None:
    for loop, site in sites(Loop, graph).items():
        is_free = loop.threaded and loop.independent_if is None and not loop.in_order
        if is_free and (nest := only_nest(loop)) and (deep := _deep_parts(loop, nest)):
            draft.choose(site, deep, is_float_sum(nest.core))
    named = sites(Nest, graph)
    for nest in single_threaded(graph):
        names, axes = axis_names(nest.all_axes), tileable_axes(nest)
        if likely_points(nest.all_axes) <= LONG or any(write.atomic for write in nest.writes):
            continue
        if likely_points(axes) > MIDDLE:
            draft.choose(named[nest], Spread(names.of_each(axes)))
        elif axis := _long_axis(nest, LONG):
            assert nest.core is not None
            others: list[Value] = [other for other in varying(nest.core.over) if other is not axis]
            granule = 1 if others else _PART_GRANULE
            least = share(_POINTS_PER_PART, times(ExtentOf(names.of(a)) for a in others if isinstance(a, Axis)))
            size = at_least(least, quotient(ExtentOf(names.of(axis)), _MOST_PARTS))
            parts = Parts(names.of(axis), _in_granules(size, granule))
            draft.choose(named[nest], parts, is_float_sum(nest.core))


def _deep_parts(loop: Loop, nest: Nest) -> DeepParts | None:
    """If a few rows of results reduce down a matrix. Threads that shared only its columns would each read slivers."""
    axis, results = _long_axis(nest, MIDDLE), varying(nest.axes)
    if axis is None or any(r.repeats and not r.axis for r in loop.ranges):
        return None
    for matrix in accesses(nest):
        columns = next((column for column in results if matrix.is_contiguous(column)), None)
        if columns is None or matrix.memory.private or matrix.is_uneven(axis) or matrix.likely_stride(axis) <= MIDDLE:
            continue
        rows = [row for row in results if row is not columns]
        lengths = {r.axis: estimate(r.stop - r.start) for r in loop.ranges}
        few = MIDDLE if axis.hint > LONG else SHORT
        if math.prod(lengths.get(row, row.hint) for row in rows) <= few and lengths.get(columns, 0) <= LONG:
            names = axis_names(nest.all_axes)
            enough = share(_ELEMENTS_PER_DEEP_PART, ExtentOf(names.of(columns)))
            repaid = times([_DEPTH_PER_ROW, *(ExtentOf(names.of(row)) for row in rows)])
            size = at_least(at_least(enough, repaid), quotient(ExtentOf(names.of(axis)), _MOST_PARTS))
            return DeepParts(names.of(axis), _in_granules(size, _PART_GRANULE))
    return None


def _in_granules(size: Formula, granule: int) -> Formula:
    return times([at_least(quotient(size, granule), 1), granule])


def propose_private_copies(graph: Graph, draft: Draft) -> None:
    for loop, site in sites(Loop, graph).items():
        updates = [write for nest in every(Nest, loop.body) for write in nest.writes if write.atomic]
        if loop.threaded and updates:
            draft.choose(site, _COPIES, any(write.value.dtype.is_float for write in updates))
