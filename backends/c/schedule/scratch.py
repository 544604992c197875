"""Proposes the contiguous dimension of each scratch tensor that has no layout."""

from __future__ import annotations

from collections import Counter

from tilewright.backends.c.analyses.access import accesses
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.statements import Allocate, Graph, Nest
from tilewright.backends.c.graph.traversal import with_loops
from tilewright.backends.c.schedule.decisions import ScratchLayout
from tilewright.backends.c.schedule.sites import sites
from tilewright.backends.c.schedule.value import Draft
from tilewright.backends.c.variant import TINY


def propose_scratch(graph: Graph, draft: Draft) -> None:
    free = {s.memory: site for s, site in sites(Allocate, graph).items() if s.memory.may_be_rearranged}
    uses: dict[Memory, Counter[int]] = {memory: Counter() for memory in free}
    for nest, loops in with_loops(graph.body) if free else ():
        if isinstance(nest, Nest) and not any(loop.zeroes for loop in loops):
            for access in (access for access in accesses(nest) if access.memory in free):
                long = (d for d, index in enumerate(access.indices) if any(axis.hint > TINY for axis in index.axes))
                uses[access.memory].update(dict.fromkeys(long, 2 ** len(loops)))  # an inner loop counts for more
    for memory, site in free.items():
        last, counts = len(memory.dims) - 1, uses[memory]
        best = max(range(last, -1, -1), key=counts.__getitem__, default=last)
        draft.choose(site, ScratchLayout(best if counts[best] > 2 * counts[last] else last), usual=ScratchLayout(last))
