"""Lets a conditional update read the elements that it leaves alone too, so that it needs no gather."""

from __future__ import annotations

from tilewright.backends.c.graph.algebra import Rewrite, load
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.prove import nonnegative
from tilewright.backends.c.graph.statements import Graph, Nest, Write
from tilewright.backends.c.graph.traversal import every
from tilewright.backends.c.graph.values import Value


def read_whole_vectors(graph: Graph) -> None:
    for nest in every(Nest, graph.body):
        nest.writes = [_unmasked(write) if write.condition else write for write in nest.writes]


def _unmasked(write: Write) -> Write:
    def rule(value: Value) -> Value | None:
        if not isinstance(value, Load):
            return None
        if not value.guards or not write.updates(value) or not all(index.bounded for index in write.indices):
            return value
        guards = tuple(guard for guard in value.memory.guards(write.indices) if not nonnegative(guard))
        return load(value.memory, write.indices, guards, value.fallback, value.axes, value.place)

    return write._replace(value=Rewrite(rule)(write.value))
