"""Proposes prefetches: of rows that indices pick, and by a compute-bound nest for the other nests of its loop."""

from __future__ import annotations

from tilewright.backends.c.analyses.streams import picked_rows, vector_nests
from tilewright.backends.c.graph.prove import estimate
from tilewright.backends.c.graph.statements import Graph, Loop, Nest
from tilewright.backends.c.graph.traversal import every
from tilewright.backends.c.schedule.decisions import Prefetching, RowsAhead
from tilewright.backends.c.schedule.sites import sites
from tilewright.backends.c.schedule.value import Draft
from tilewright.backends.c.variant import LONG

_ROWS_AHEAD = 16  # of a table that is too large for the cache; about as many misses as a core can have under way
_COMPUTE_BOUND = 6  # cycles for each vector; from here on, the load ports have time to spare


def propose_prefetches(graph: Graph, draft: Draft) -> None:
    named = sites(Nest, graph)
    for nest, site in named.items():
        if any(estimate(dim.extent) > LONG for load in picked_rows(nest) for dim in load.memory.dims):
            draft.choose(site, RowsAhead(_ROWS_AHEAD))
    for loop in every(Loop, graph.body):
        nests = vector_nests(loop)
        if loop.ranges and len(nests) > 1:
            busiest = max(nests, key=lambda nest: (len(nest.all_axes), nest.cycles))
            if not busiest.rows:
                draft.choose(named[busiest], Prefetching(busiest.cycles * busiest.lanes >= _COMPUTE_BOUND))
