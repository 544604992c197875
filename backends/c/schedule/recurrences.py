"""Proposes to take a `for` along the contiguous dimension in transposed blocks, with vectors across the rows."""

from __future__ import annotations

from tilewright.backends.c.analyses.recurrences import walks
from tilewright.backends.c.graph.prove import estimate
from tilewright.backends.c.graph.statements import Graph, Loop
from tilewright.backends.c.schedule.costs import NARROWEST_TRANSPOSE
from tilewright.backends.c.schedule.decisions import Blocked
from tilewright.backends.c.schedule.sites import sites
from tilewright.backends.c.schedule.value import Draft

_STEPS = 64  # a few cache lines of each row, and a block of a tile's rows still fits in L1


def propose_blocks(graph: Graph, draft: Draft) -> None:
    for loop, site in sites(Loop, graph).items():
        if found := walks(loop):
            rows = min(max(axis.hint for axis in walk.axes) for walk in found)
            steps = estimate(loop.ranges[0].stop - loop.ranges[0].start)
            draft.choose(site, Blocked(_STEPS if min(rows, steps) >= NARROWEST_TRANSPOSE else 0))
