"""Joins neighbouring nests over the same points, so that a value goes straight from its store to its loads."""

from __future__ import annotations

from tilewright.backends.c.graph.algebra import Rewrite, convert
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Allocate, Block, Graph, Nest, Print
from tilewright.backends.c.graph.traversal import blocks, every, loads_in, replace_each, written
from tilewright.backends.c.graph.values import Value

_MOST_VALUES = 120  # in a joined nest; with more, they would spill


def join_nests(graph: Graph) -> None:
    for block in blocks(graph.body):
        result: Block = []
        for statement in block:
            position = len(result)
            while position and isinstance(result[position - 1], Allocate):
                position -= 1
            earlier = result[position - 1] if position else None
            if isinstance(earlier, Nest) and isinstance(statement, Nest) and _can_join(earlier, statement):
                _join(earlier, statement)
                del result[position - 1]
            result.append(statement)
        block[:] = result
    _drop_unread_buffers(graph)


def _can_join(earlier: Nest, later: Nest) -> bool:
    """They must share some memory. Whatever one of them writes, both must touch at each point's own element."""
    if not earlier.axes or earlier.axes != later.axes or earlier.core or later.core:
        return False
    writes, loads = earlier.writes + later.writes, earlier.loads + later.loads
    if any(write.atomic or write.condition or any(index.reads for index in write.indices) for write in writes):
        return False
    touched = [written([nest]) | set(loads_in([nest])) for nest in (earlier, later)]
    if touched[0].isdisjoint(touched[1]) or len({*earlier.values(), *later.values()}) > _MOST_VALUES:
        return False
    for write in (write for write in writes if write.root in touched[0] & touched[1]):
        others = (other for other in writes if other.root is write.root)
        if any((other.target, other.indices) != (write.target, write.indices) for other in others):
            return False
        if any(load.guards or not write.updates(load) for load in loads if load.memory.root is write.root):
            return False
    return True


def _join(earlier: Nest, later: Nest) -> None:
    stored = {write.target: write for write in earlier.writes}

    def forwarded(value: Value) -> Value | None:
        if isinstance(value, Load) and value.memory in stored:
            return convert(stored[value.memory].value, value.memory.dtype)
        return None

    later.rewrite(Rewrite(forwarded))
    replaced = {write.target for write in later.writes}
    later.writes[:0] = [write for write in earlier.writes if write.target not in replaced]


def _drop_unread_buffers(graph: Graph) -> None:
    read = {*loads_in(graph.body), *(buffer for s in every(Print, graph.body) for buffer in s.buffers)}

    def is_unread(memory: Memory | None) -> bool:
        return memory is not None and memory.kind == "buffer" and memory not in read

    for nest in every(Nest, graph.body):
        nest.writes, nest.kept = (
            [write for write in part if not is_unread(write.root)] for part in (nest.writes, nest.kept)
        )
    replace_each(Nest, graph.body, lambda nest: [nest] if nest.writes or nest.kept else [])
    replace_each(Allocate, graph.body, lambda allocation: [] if is_unread(allocation.memory) else [allocation])
