"""Gives each stored value a buffer and a nest that fills it. All others stay fused into the nests that use them."""

from __future__ import annotations

from tilewright.backends.c.analyses.placement import Host, Placement
from tilewright.backends.c.graph.addresses import whole
from tilewright.backends.c.graph.algebra import Rewrite
from tilewright.backends.c.graph.statements import Allocate, Block, Graph, Nest, Nothing, Several, Write
from tilewright.backends.c.graph.values import Place, Value
from tilewright.backends.c.schedule.decisions import Stored
from tilewright.backends.c.schedule.value import Schedule


def fuse(graph: Graph, schedule: Schedule) -> None:
    placement = Placement(graph, lambda candidate: schedule.find(Stored, candidate.site) == Stored(True))
    _rebuild(graph.body, (), placement)


def _rebuild(block: Block, path: Place, placement: Placement) -> None:
    result: Block = []
    for index, statement in enumerate(block):
        for host in sorted(placement.added.get((*path, index), []), key=lambda host: host.order):
            result += _finished(host, placement)
        for arm, inner in enumerate(statement.blocks):
            _rebuild(inner, (*path, index, arm), placement)
        if statement in placement.hosts:
            result += _finished(placement.hosts[statement], placement)
        elif isinstance(statement, Several):
            result += statement.body
        elif not isinstance(statement, Nothing):
            result.append(statement)
    block[:] = result


def _finished(host: Host, placement: Placement) -> Block:
    statement, buffers = host.statement, placement.buffers
    if isinstance(statement, Nest):
        targets = {write.target for write in statement.writes}
        statement.kept = [Write.into(buffers[value], value) for value in host.stores if buffers[value] not in targets]

    def from_buffer(value: Value) -> Value | None:
        is_computed_here = value in host.stores or value in host.reloads
        return whole(buffers[value]) if value in buffers and not is_computed_here else None

    statement.rewrite(Rewrite(from_buffer))
    return [*(Allocate(host.span, buffers[value]) for value in host.stores), statement]
