"""Makes a scratch tensor contiguous along the dimension that its tiles run along."""

from __future__ import annotations

from tilewright.backends.c.graph.addresses import arrange, plain_layout
from tilewright.backends.c.graph.statements import Allocate, Graph
from tilewright.backends.c.schedule.decisions import ScratchLayout
from tilewright.backends.c.schedule.sites import decided
from tilewright.backends.c.schedule.value import Schedule


def arrange_scratch(graph: Graph, schedule: Schedule) -> None:
    for allocation, layout in decided(Allocate, ScratchLayout, graph, schedule).items():
        memory = allocation.memory
        order = sorted(range(len(memory.dims)), key=lambda dim: dim == layout.contiguous)
        memory.definitions = []
        arrange(memory, plain_layout(order), graph.vector_elements)
