"""Proposes how to cut a buffer that could outgrow the memory, such as the distances between two sets of points."""

from __future__ import annotations

from tilewright.backends.c.analyses.intermediates import Group, group_along, huge_buffers, long_axes
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.reductions import is_float_sum
from tilewright.backends.c.graph.statements import Allocate, Graph
from tilewright.backends.c.graph.traversal import blocks
from tilewright.backends.c.graph.values import Axis
from tilewright.backends.c.schedule.decisions import Cut, Pieces
from tilewright.backends.c.schedule.formulas import ExtentOf, at_least, quotient, times
from tilewright.backends.c.schedule.sites import axis_names, sites
from tilewright.backends.c.schedule.value import Draft

MOST_BUFFERED = 1 << 20  # elements; usual sizes fit, and it is little beside the inputs that do not
# A reduced axis is cut at a constant size, so that a sum's order does not depend on the size of any tile.
_REDUCED_PIECE = 1024  # with a product's 48 to 384 rows, the buffer is about the size of L2
_FURTHER_PIECE = 256
_LEAST_PIECE = 8  # enough rows for a register tile, or lanes for a vector


def propose_pieces(graph: Graph, draft: Draft) -> None:
    named = {allocation.memory: site for allocation, site in sites(Allocate, graph).items()}
    for block in blocks(graph.body):
        huge = huge_buffers(block)
        done: set[Memory] = set()
        for buffer in (buffer for buffer in huge if buffer not in done):
            axes = [axis for axis in long_axes(buffer) if not axis.picked]
            groups = {axis: group for axis in axes if (group := group_along(block, buffer, axis, huge))}
            cuts = _cuts(buffer, groups)
            sums_floats = any(is_float_sum(nest.core) for group in groups.values() for nest in group.nests)
            draft.choose(named[buffer], Pieces(cuts), sums_floats, usual=Pieces(()))
            done.update(other for group in groups.values() for other in group.buffers)


def _cuts(buffer: Memory, groups: dict[Axis, Group]) -> tuple[Cut, ...]:
    names = axis_names(buffer.axes)
    unbounded = [axis for axis in groups if axis.is_unbounded]
    reduced = [axis for axis in unbounded if any(axis not in nest.axes for nest in groups[axis].nests)]
    if reduced:
        others = (Cut(names.of(axis), _FURTHER_PIECE) for axis in unbounded if axis is not reduced[-1])
        return (*others, Cut(names.of(reduced[-1]), _REDUCED_PIECE))
    # The reduced axes must stay whole, as they must for an argmax, so there is room for only a few of the others.
    cuts = []
    for axis in groups:
        rest = times(ExtentOf(names.of(other)) for other in buffer.axes if other is not axis and not other.picked)
        cuts.append(Cut(names.of(axis), at_least(quotient(MOST_BUFFERED, rest), _LEAST_PIECE)))
    return tuple(cuts)
