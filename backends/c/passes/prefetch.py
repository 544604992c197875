"""Gives nests the prefetches that the schedule asks for."""

from __future__ import annotations

from tilewright.backends.c.analyses.streams import later_row, neighbours_streams, picked_rows, vector_nests
from tilewright.backends.c.graph.statements import Graph, Loop, Nest
from tilewright.backends.c.graph.traversal import every
from tilewright.backends.c.schedule.decisions import Prefetching, RowsAhead
from tilewright.backends.c.schedule.sites import decided
from tilewright.backends.c.schedule.value import Schedule


def add_prefetches(graph: Graph, schedule: Schedule) -> None:
    for nest, ahead in decided(Nest, RowsAhead, graph, schedule).items():
        nest.prefetches += [later_row(load, nest, ahead.rows) for load in picked_rows(nest) if ahead.rows]
    decisions = decided(Nest, Prefetching, graph, schedule)
    for loop in every(Loop, graph.body):
        for nest in vector_nests(loop):
            if nest in decisions and decisions[nest].for_neighbours:
                nest.prefetches += neighbours_streams(loop, nest)
