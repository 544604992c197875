"""Orders each parallel loop's ranges, and gives it the formulas for its tile sizes and its number of threads."""

from __future__ import annotations

import math

from tilewright.backends.c.analyses.work import Work
from tilewright.backends.c.graph.prove import multiple
from tilewright.backends.c.graph.statements import Graph, Loop, Pick
from tilewright.backends.c.graph.values import Poly
from tilewright.backends.c.schedule.decisions import Tiles
from tilewright.backends.c.schedule.formulas import ExtentOf, LengthOf, SizeOf, evaluate
from tilewright.backends.c.schedule.sites import axis_names, decided, range_names
from tilewright.backends.c.schedule.value import Schedule


def size_tiles(graph: Graph, schedule: Schedule) -> None:
    for loop, tiles in decided(Loop, Tiles, graph, schedule).items():
        _size(loop, tiles)


def _size(loop: Loop, tiles: Tiles) -> None:
    work, ranges = Work(loop), range_names(loop)
    axes = axis_names(work.axes)
    loop.work = [(_roughly(nest.cycles) / tiles.cycles_per_thread, work.factors(nest)) for nest in work.nests]

    def look_up(term: ExtentOf | SizeOf) -> Poly:
        if isinstance(term, ExtentOf):
            return work.extent(axes.find(term.axis))
        r = ranges.find(term.range)
        return r.stop - r.start if isinstance(term, LengthOf) else r.step

    for rank, size in enumerate(tiles.sizes):
        r = ranges.find(size.range)
        assert r.axis is not None
        r.pick = Pick(rank, evaluate(size.most, look_up), size.least, size.multiple, size.shrink_rank)
        if r.pick.most.constant:
            r.axis.hint = min(r.axis.hint, max(r.pick.most.constant, size.multiple))
        if loop.independent_if is None:
            r.counter.multiple = math.gcd(multiple(r.start), size.multiple)
    if not loop.in_order:
        loop.ranges = list(ranges.find_each(tiles.order))


def _roughly(cycles: float) -> float:
    """The nearest power of two. Variants whose loops are the same then have the same C, and share one build."""
    return 2.0 ** round(math.log2(cycles)) if cycles else 0.0
