"""Makes and uses a huge buffer a piece at a time, in a loop around the nests that touch it."""

from __future__ import annotations

from functools import partial

from tilewright.backends.c.analyses.intermediates import Group, group_along, huge_buffers
from tilewright.backends.c.graph.addresses import replace_dim
from tilewright.backends.c.graph.algebra import substitution
from tilewright.backends.c.graph.memory import Dim
from tilewright.backends.c.graph.pieces import PartialResults, cut
from tilewright.backends.c.graph.statements import Allocate, Block, Graph, Loop
from tilewright.backends.c.graph.traversal import blocks
from tilewright.backends.c.graph.values import Axis, Poly, merged
from tilewright.backends.c.schedule.decisions import Pieces
from tilewright.backends.c.schedule.formulas import ExtentOf, SizeOf, evaluate
from tilewright.backends.c.schedule.sites import Names, axis_names, decided
from tilewright.backends.c.schedule.value import Schedule


def cut_into_pieces(graph: Graph, schedule: Schedule) -> None:
    decisions = decided(Allocate, Pieces, graph, schedule)
    for outermost in blocks(graph.body) if decisions else ():
        huge = huge_buffers(outermost)
        for allocation in [s for s in outermost if isinstance(s, Allocate) and s in decisions]:
            buffer, block = allocation.memory, outermost
            names = axis_names(buffer.axes)
            for name, formula in decisions[allocation].cuts:
                axis = names.find(name)
                if allocation in block and (group := group_along(block, buffer, axis, huge)):
                    block = _cut(block, group, axis, evaluate(formula, partial(_extent, names)))


def _extent(names: Names[Axis], term: ExtentOf | SizeOf) -> Poly:
    assert isinstance(term, ExtentOf)
    return names.find(term.axis).extent


def _cut(block: Block, group: Group, axis: Axis, size: Poly) -> Block:
    """Gives the body of the new loop."""
    pieces, piece = cut(axis, size, min(axis.hint, size.constant or axis.hint))
    to_piece = substitution({axis: piece})
    spanned = block[group.first : group.last + 1]
    before: Block = list(group.others)
    body: Block = [s for s in spanned if isinstance(s, Allocate) and s.memory in group.buffers]
    after: Block = []
    for buffer in group.buffers:
        replace_dim(buffer, axis, piece, Dim.along(piece))
    for nest in group.nests:
        if axis in nest.axes:
            nest.axes = merged(piece if other is axis else other for other in nest.axes)
            nest.rewrite(to_piece)
            body.append(nest)
        else:
            results = PartialResults(nest)
            before += results.start()
            body += [results.step(to_piece), *results.carry()]
            after.append(results.finish())
    block[group.first : group.last + 1] = [*before, Loop(group.nests[0].span, [pieces], body), *after]
    return body
