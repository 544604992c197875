"""Routes scattered loads and stores through buffers, by shuffle transposes and gathers."""

from __future__ import annotations

from tilewright.backends.c.analyses.transposes import as_transpose, staging_buffer, transpose_in, transpose_out
from tilewright.backends.c.graph.addresses import whole
from tilewright.backends.c.graph.algebra import substitution
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Allocate, Block, Graph, Nest, Product, Statement, Write
from tilewright.backends.c.graph.traversal import replace_each
from tilewright.backends.c.graph.values import Value
from tilewright.backends.c.schedule.decisions import Staging
from tilewright.backends.c.schedule.sites import decided, load_names, write_names
from tilewright.backends.c.schedule.value import Schedule


def stage(graph: Graph, schedule: Schedule) -> None:
    decisions = decided(Nest, Staging, graph, schedule)

    def replacement(statement: Statement) -> Block:
        nest = statement.nest if isinstance(statement, Product) else statement
        if not isinstance(nest, Nest) or nest not in decisions:
            return [statement]
        if decisions[nest].is_transpose:
            copy = as_transpose(nest.span, nest.axes, nest.writes[0], graph)
            assert copy is not None
            return [copy]
        loads = _stage_loads(nest, decisions[nest], graph)
        allocations, stores = _stage_stores(nest, decisions[nest], graph)
        return [*loads, *allocations, statement, *stores]

    replace_each(Statement, graph.body, replacement)


def _stage_loads(nest: Nest, staging: Staging, graph: Graph) -> Block:
    names = load_names(nest)
    before: Block = []
    moved: dict[Value, Value] = {}
    for load in names.find_each(staging.transposed_loads):
        copy = transpose_in(load, nest, graph)
        assert copy is not None and isinstance(copy.write.target, Memory)
        before += [Allocate(nest.span, copy.write.target), copy]
        moved[load] = whole(copy.write.target)
    for load in names.find_each(staging.gathered_loads):
        buffer = staging_buffer(load, nest, graph)
        gather = Nest(nest.span, load.axes, [Write.into(buffer, load)])
        gather.vector, gather.lanes = nest.vector, nest.lanes
        before += [Allocate(nest.span, buffer), gather]
        moved[load] = whole(buffer)
    nest.rewrite(substitution(moved))
    return before


def _stage_stores(nest: Nest, staging: Staging, graph: Graph) -> tuple[Block, Block]:
    allocations: Block = []
    copies: Block = []
    for position in write_names(nest).find_each(staging.transposed_stores):
        write = nest.writes[position]
        copy = transpose_out(write, nest, graph)
        assert copy is not None and isinstance(copy.write.value, Load)
        buffer = copy.write.value.memory
        allocations.append(Allocate(nest.span, buffer))
        copies.append(copy)
        nest.writes[position] = Write.into(buffer, write.value)
    return allocations, copies
