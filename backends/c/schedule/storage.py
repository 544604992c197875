"""Proposes which buffers are arrays on the stack."""

from __future__ import annotations

from collections import Counter

from tilewright.backends.c.graph.memory import CACHE_LINE
from tilewright.backends.c.graph.statements import Allocate, Graph, Loop
from tilewright.backends.c.graph.traversal import with_loops
from tilewright.backends.c.schedule.decisions import Storage
from tilewright.backends.c.schedule.sites import sites
from tilewright.backends.c.schedule.value import Draft

# Bytes. The caller's thread may have a small stack.
_STACK_BUFFER = 4 << 10
_STACK_FRAME = 48 << 10


def propose_storage(graph: Graph, draft: Draft) -> None:
    named = sites(Allocate, graph)
    used: Counter[Loop | None] = Counter()  # by function: the task of a threaded loop, or the entry point
    for statement, loops in with_loops(graph.body):
        if isinstance(statement, Allocate) and statement.memory.most is not None:
            function = next((loop for loop in loops if loop.threaded), None)
            size = statement.memory.most * statement.memory.dtype.size
            fits = size <= _STACK_BUFFER and used[function] + size <= _STACK_FRAME
            if draft.choose(named[statement], Storage(fits)).on_stack:
                used[function] += size + CACHE_LINE
