"""Puts buffers on the stack."""

from __future__ import annotations

from tilewright.backends.c.graph.statements import Allocate, Graph
from tilewright.backends.c.schedule.decisions import Storage
from tilewright.backends.c.schedule.sites import decided
from tilewright.backends.c.schedule.value import Schedule


def place_buffers(graph: Graph, schedule: Schedule) -> None:
    for allocation, storage in decided(Allocate, Storage, graph, schedule).items():
        allocation.on_stack = storage.on_stack
