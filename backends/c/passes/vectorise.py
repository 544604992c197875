"""Gives each nest its vector axis, and each buffer its strides."""

from __future__ import annotations

from tilewright.backends.c.graph.addresses import arrange_buffer
from tilewright.backends.c.graph.statements import Allocate, Graph, Nest
from tilewright.backends.c.schedule.decisions import Contiguous, Vectorised
from tilewright.backends.c.schedule.sites import axis_names, decided, sites
from tilewright.backends.c.schedule.value import Schedule


def vectorise(graph: Graph, schedule: Schedule) -> None:
    for nest, decision in decided(Nest, Vectorised, graph, schedule).items():
        names = axis_names(nest.all_axes)
        nest.vector, nest.lanes = names.find_optional(decision.axis), decision.lanes
        nest.rows, nest.cycles = names.find_each(decision.rows), decision.cycles
        nest.folded = names.find_optional(decision.folded)
        graph.vector_elements = max(graph.vector_elements, nest.lanes)
    for allocation, site in sites(Allocate, graph).items():
        buffer = allocation.memory
        if buffer.kind == "buffer" and not (buffer.dims and buffer.is_arranged):
            layout = schedule.find(Contiguous, site)
            contiguous = axis_names(buffer.axes).find_optional(layout.axis) if layout else None
            arrange_buffer(buffer, contiguous, graph.vector_elements)
