"""Proposes that a compute-bound nest prefetch for the other nests of its loop, which would wait for memory."""

from __future__ import annotations

from tilewright.backends.c.analyses.streams import vector_nests
from tilewright.backends.c.graph.statements import Graph, Loop, Nest
from tilewright.backends.c.graph.traversal import every
from tilewright.backends.c.schedule.decisions import Prefetching
from tilewright.backends.c.schedule.sites import sites
from tilewright.backends.c.schedule.value import Draft

_COMPUTE_BOUND = 6  # cycles for each vector; from here on, the load ports have time to spare


def propose_prefetches(graph: Graph, draft: Draft) -> None:
    named = sites(Nest, graph)
    for loop in every(Loop, graph.body):
        nests = vector_nests(loop)
        if loop.ranges and len(nests) > 1:
            busiest = max(nests, key=lambda nest: (len(nest.all_axes), nest.cycles))
            if not busiest.rows:
                draft.choose(named[busiest], Prefetching(busiest.cycles * busiest.lanes >= _COMPUTE_BOUND))
