"""Turns a gradient into ordinary IR that a person can read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tilewright.dsl import ir
from tilewright.dsl.gradients import tile_sizes
from tilewright.dsl.gradients.indices import Indices
from tilewright.dsl.gradients.queries import Roots, assigned, evaluated, reads
from tilewright.dsl.gradients.rewriting import Names, replace_statements, with_blocks
from tilewright.dsl.gradients.terms import Clipped, OpenSize, Terms, Update

_LONGEST_LINE = 14  # nodes in an expression that takes the place of a temporary


def without_markers(body: ir.Block) -> ir.Block:
    """For a kernel that is not to be differentiated again."""

    def change(node: ir.Expr | ir.Stmt) -> ir.Expr | ir.Stmt | ir.Block:
        if isinstance(node, ir.Detach):
            return node.value
        return () if isinstance(node, ir.Custom) else node

    return ir.rewrite(body, change)


def with_conditions(body: ir.Block) -> ir.Block:
    def change(store: ir.Stmt) -> Sequence[ir.Stmt] | None:
        if not isinstance(store, Clipped):
            return None
        inside = Terms(store.span).inside(store.tensor, store.indices)
        return [ir.Store(store.span, store.tensor, store.indices, store.value, inside, "add", store.alone)]

    return replace_statements(body, change)


def with_joined_loops(block: ir.Block) -> ir.Block:
    """A `parallel` that is all of another's body joins it."""
    joined = []
    for statement in (with_blocks(one, with_joined_loops) for one in block):
        match statement:
            case ir.Loop(parallel=True, body=(ir.Loop(parallel=True) as inner,)) if (
                inner.unchecked == statement.unchecked
            ):
                statement = replace(inner, ranges=statement.ranges + inner.ranges)
        joined.append(statement)
    return tuple(joined)


def finish(prologue: ir.Block, body: ir.Block) -> ir.Block:
    indices = Indices(prologue, body)

    def change(statement: ir.Stmt) -> Sequence[ir.Stmt] | None:
        if isinstance(statement, ir.Loop):
            ranges = tuple(tile_sizes.settled(statement, header) for header in statement.ranges)
            return [replace(statement, ranges=ranges, body=replace_statements(statement.body, change))]
        return [_plain(statement, indices)] if isinstance(statement, Update) else None

    def plain_size(node: ir.Expr | ir.Stmt) -> ir.Expr | ir.Stmt:
        return Terms(node.span).const(node.value) if isinstance(node, OpenSize) else node

    body = with_conditions(replace_statements(body, change))
    return ir.rewrite(_Inliner(body).block(body), plain_size)


def _plain(update: Update, indices: Indices) -> ir.Store:
    """The first addition to an element need not read the zero that is there."""
    if indices.may_overwrite(update) or not indices.names_each_once(update):
        return ir.as_plain_update(update)
    return ir.Store(update.span, update.tensor, update.indices, update.value, update.condition)


class _Inliner:
    """Puts a temporary that is read once in the place where it is read, and drops mere second names."""

    def __init__(self, body: ir.Block) -> None:
        self.roots = Roots(body)
        self.written = self.roots.written(body)
        self.sets, self.reads = Counter(assigned(body)), Counter(reads(body))
        self.names = Names()
        # A size and a shape hold only what is simple, and never changes.
        sized = (one for one in ir.statements(body) if isinstance(one, ir.Size | ir.Alloc | ir.View))
        self.kept = {expr.var for one in sized for expr in evaluated(one) if isinstance(expr, ir.Read)}

    def block(self, block: ir.Block) -> ir.Block:
        here = (expr for one in block if not isinstance(one, ir.Loop) for expr in ir.expressions(one))
        read_here = {expr.var for expr in here if isinstance(expr, ir.Read)}
        result = []
        for statement in map(self.names.node, block):
            if isinstance(statement, ir.Assign) and self.can_move(statement, statement.var in read_here):
                self.names[statement.var] = statement.value
            else:
                result.append(with_blocks(statement, self.block))
        return tuple(result)

    def can_move(self, assignment: ir.Assign, is_read_here: bool) -> bool:
        var, parts = assignment.var, list(ir.expressions(assignment.value))
        if self.sets[var] > 1 or var in self.kept or assignment.value.axes != var.axes:
            return False
        for part in parts:
            if isinstance(part, ir.Read) and self.sets[part.var] > 1:
                return False
            if isinstance(part, ir.Load) and self.roots[part.tensor] in self.written:
                return False
        if isinstance(assignment.value, ir.Read):
            return True
        return not var.name and self.reads[var] == 1 and is_read_here and len(parts) <= _LONGEST_LINE
