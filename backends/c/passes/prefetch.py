"""Adds prefetches for the other nests of a loop to a compute-bound one."""

from __future__ import annotations

from tilewright.backends.c.analyses.streams import neighbours_streams, vector_nests
from tilewright.backends.c.graph.statements import Graph, Loop, Nest
from tilewright.backends.c.graph.traversal import every
from tilewright.backends.c.schedule.decisions import Prefetching
from tilewright.backends.c.schedule.sites import decided
from tilewright.backends.c.schedule.value import Schedule


def add_prefetches(graph: Graph, schedule: Schedule) -> None:
    decisions = decided(Nest, Prefetching, graph, schedule)
    for loop in every(Loop, graph.body):
        for nest in vector_nests(loop):
            if nest in decisions and decisions[nest].for_neighbours:
                nest.prefetches += neighbours_streams(loop, nest)
