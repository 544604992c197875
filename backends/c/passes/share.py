"""Computes the values that the neighbouring points of a stencil share once, on the tile and its margin."""

from __future__ import annotations

from tilewright.backends.c.analyses.changes import Changes
from tilewright.backends.c.analyses.stencils import Stencil
from tilewright.backends.c.graph.statements import Graph, Nest, Several
from tilewright.backends.c.graph.traversal import with_places
from tilewright.backends.c.schedule.decisions import Sharing
from tilewright.backends.c.schedule.sites import decided
from tilewright.backends.c.schedule.value import Schedule


def share_neighbours(graph: Graph, schedule: Schedule) -> None:
    decisions, changes = decided(Nest, Sharing, graph, schedule), Changes(graph)
    for nest, place, block in list(with_places(graph.body)):
        if isinstance(nest, Nest) and nest in decisions and decisions[nest].boxes:
            stencil = Stencil(nest, place, changes)
            for name in decisions[nest].boxes:
                stencil.share(stencil.boxes()[name])
            block[place[-1]] = Several(nest.span, [*stencil.before, stencil.nest])
