"""Drops the zeroing of an output or a scratch tensor whose every element is written before it is read."""

from __future__ import annotations

from tilewright.backends.c.analyses.coverage import is_overwritten
from tilewright.backends.c.graph.statements import Graph, Loop, Nothing
from tilewright.backends.c.graph.traversal import loads_in, with_places


def drop_fills(graph: Graph) -> None:
    loads = loads_in(graph.body)
    for loop, place, block in list(with_places(graph.body)):
        memory = loop.zeroes if isinstance(loop, Loop) else None
        if memory and is_overwritten(memory, block, place, loads.get(memory, []), graph.facts.of_sizes):
            block[place[-1]] = Nothing(loop.span)
