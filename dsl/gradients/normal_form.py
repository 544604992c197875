"""Brings a kernel into the small language that `reverse.py` differentiates.

- A loop has one range, whose bounds hold while it runs, and every tile has a size.
- A `break` stands only in an *exit*: `if done: break`, as the last statement of a loop.
- A variable that outlives an `if` is set before it.
- Each load, reduction and operation on floats is an assignment of its own. Integer arithmetic stays nested.
- A part of a tensor is reached through that tensor, but by a load with an `else`.
- Nothing is copied whole, and nothing is printed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tilewright.dsl import ir
from tilewright.dsl.gradients.queries import assigned, reads, structure
from tilewright.dsl.gradients.rewriting import replace_statements, with_blocks, with_operands
from tilewright.dsl.gradients.terms import Terms, Update
from tilewright.dsl.types import DType


def normalise(block: ir.Block) -> ir.Block:
    block = replace_statements(block, _simpler)
    block = _declare_before_branches(block, set(), Counter(reads(block)))
    return _through_parts(flatten(block))


def exit_of(loop: ir.Loop | ir.Forever) -> ir.If | None:
    last = loop.body[-1] if loop.body else None
    return last if isinstance(last, ir.If) and last.then and isinstance(last.then[-1], ir.Break) else None


def _simpler(statement: ir.Stmt) -> Sequence[ir.Stmt] | None:
    match statement:
        case ir.Print() | ir.Breakpoint():
            return ()
        case ir.Copy():
            return [Terms(statement.span).copy(statement.tensor, statement.source)]
        case ir.Store(atomic=None) if statement.tensor.dtype.is_float:
            return [_as_update(statement)]
        case ir.Loop() | ir.Forever():
            return _simple_loop(statement)
        case ir.Custom() if statement.results:
            marker = replace(statement, results=(), rule=replace_statements(statement.rule, _simpler))
            terms = Terms(statement.span)
            return [*(_detached(terms, *pair) for pair in zip(statement.outputs, statement.results)), marker]
    return None


def _detached(terms: Terms, output: ir.Var | ir.Tensor, result: ir.Expr | ir.Tensor) -> ir.Stmt:
    """Sets an output that has a hand-written gradient, so that only the rule gives it one."""
    if isinstance(output, ir.Var):
        assert isinstance(result, ir.Expr)
        return ir.Assign(terms.span, output, terms.detach(result))
    assert isinstance(result, ir.Tensor)
    return terms.each_element(output, lambda at: ir.Store(terms.span, output, at, terms.detach(terms.load(result, at))))


def _as_update(store: ir.Store) -> ir.Store:
    value = store.value
    if isinstance(value, ir.Apply) and value.op in ("add", "sub") and _is_old_value(value.args[0], store):
        term = value.args[1] if value.op == "add" else Terms(value.span).apply("neg", value.args[1])
        return Update(store.span, store.tensor, store.indices, term, store.condition, "add")
    return store


def _is_old_value(expr: ir.Expr, store: ir.Store) -> bool:
    if not isinstance(expr, ir.Load) or expr.tensor is not store.tensor:
        return False
    if structure(expr.indices) == structure(store.indices):
        return True
    # Under a condition, the checker sends the first index outside the tensor.
    match expr.indices:
        case (ir.Apply(op="where", args=(condition, first, _)), *rest):
            return structure((condition, first, *rest)) == structure((store.condition, *store.indices))
    return False


def _through_parts(block: ir.Block) -> ir.Block:
    """Accesses to different parts of one tensor can then be compared."""
    parts = {view.tensor: view for view in ir.statements(block) if isinstance(view, ir.View) and view.starts}

    def change(node: ir.Expr | ir.Stmt) -> ir.Expr | ir.Stmt:
        if not (isinstance(node, ir.Store) or (isinstance(node, ir.Load) and node.fallback is None)):
            return node
        while view := parts.get(node.tensor):
            terms, own = Terms(node.span), iter(node.indices)
            indices = [
                terms.add(start, next(own)) if kept else start for start, (_, kept) in zip(view.starts, view.groups)
            ]
            node = replace(node, tensor=view.source, indices=tuple(indices))
        return node

    return ir.rewrite(block, change) if parts else block


# Loops


def _simple_loop(loop: ir.Loop | ir.Forever) -> ir.Block:
    terms = Terms(loop.span)
    body = replace_statements(loop.body, _simpler)
    before: ir.Block = ()
    leave: ir.Block = ()
    if any(map(_may_break, body)):
        done, runs_once = ir.Var("done", DType.bool), _always_breaks(body)
        before = (ir.Assign(loop.span, done, terms.number(False, DType.bool)),)
        body = _without_breaks(body, done)
        if isinstance(loop, ir.Forever) and runs_once:  # the body of a fn with several `return`s
            return before + body
        leave = (ir.If(loop.span, terms.read(done), (ir.Break(loop.span),), ()),)
    if isinstance(loop, ir.Forever):
        return (*before, replace(loop, body=body + leave))
    for header in reversed(loop.ranges):
        if isinstance(header, ir.Tiles) and header.size is None:
            header = replace(header, size=terms.open_size())
        body = (replace(loop, ranges=(header,), body=body + leave),)
    return before + body


def _may_break(statement: ir.Stmt) -> bool:
    if isinstance(statement, ir.If):
        return any(map(_may_break, statement.then + statement.otherwise))
    return isinstance(statement, ir.Break)


def _always_breaks(block: ir.Block) -> bool:
    for statement in block:
        if isinstance(statement, ir.Break):
            return True
        if isinstance(statement, ir.If) and _always_breaks(statement.then) and _always_breaks(statement.otherwise):
            return True
    return False


def _without_breaks(block: ir.Block, done: ir.Var) -> ir.Block:
    """A `break` sets the flag, and what it would skip moves under an `if`."""
    at = next((at for at, statement in enumerate(block) if _may_break(statement)), None)
    if at is None:
        return block
    first, rest, terms = block[at], block[at + 1 :], Terms(block[at].span)
    if not isinstance(first, ir.If):
        return (*block[:at], ir.Assign(first.span, done, terms.number(True, DType.bool)))
    if _always_breaks(first.then):
        first, rest = replace(first, otherwise=first.otherwise + rest), ()
    result = (*block[:at], with_blocks(first, lambda arm: _without_breaks(arm, done)))
    if rest:
        result += (ir.If(first.span, terms.apply("not", terms.read(done)), _without_breaks(rest, done), ()),)
    return result


def _declare_before_branches(block: ir.Block, known: set[ir.Var], all_reads: Counter[ir.Var]) -> ir.Block:
    result: list[ir.Stmt] = []
    known = set(known)
    for statement in block:
        if isinstance(statement, ir.If):
            own_reads = Counter(reads([statement]))
            for var in assigned([statement]):
                if var not in known and all_reads[var] > own_reads[var]:
                    result.append(ir.Assign(statement.span, var, Terms(statement.span).number(0, var.dtype)))
                    known.add(var)
        elif isinstance(statement, ir.Assign):
            known.add(statement.var)
        result.append(with_blocks(statement, lambda inner: _declare_before_branches(inner, known, all_reads)))
    return tuple(result)


# Expressions


def flatten(block: ir.Block) -> ir.Block:
    changing = {var for var, count in Counter(assigned(block)).items() if count > 1}
    return _Flattener(changing).block(block)


class _Flattener:
    def __init__(self, changing: set[ir.Var]) -> None:
        self.changing = changing
        self.code: list[ir.Stmt] = []

    def block(self, block: ir.Block) -> ir.Block:
        outer, self.code = self.code, []
        for statement in block:
            flat = self.statement(statement)
            self.code.append(flat)
        result, self.code = tuple(self.code), outer
        return result

    def statement(self, statement: ir.Stmt) -> ir.Stmt:
        if isinstance(statement, ir.Assign) and statement.value.axes == statement.var.axes:
            return replace(statement, value=self.operation(statement.value))
        if isinstance(statement, ir.Custom):  # its gradients are read after its rule
            return with_blocks(statement, self.block)
        operand = self.lasting if isinstance(statement, ir.Loop | ir.DefineAxis | ir.View) else self.operand
        return with_blocks(with_operands(statement, operand), self.block)

    def operation(self, expr: ir.Expr) -> ir.Expr:
        match expr:
            case ir.Reduce(op="sum", value=ir.Apply(op="mul", args=(left, right))) if expr.dtype.is_float:
                expr = ir.Builder(expr.span).dot(left, right, expr.over)
        return with_operands(expr, self.operand)

    def operand(self, expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Const | ir.Read | ir.Coord | ir.Bound):
            return expr
        flat = self.operation(expr)
        if isinstance(expr, ir.Apply | ir.Cast) and not expr.dtype.is_float:
            return flat
        return self.named(flat)

    def lasting(self, expr: ir.Expr) -> ir.Expr:
        """An operand that gives the same value when it is evaluated again, later."""
        flat = self.operand(expr)
        may_change = any(isinstance(part, ir.Read) and part.var in self.changing for part in ir.expressions(flat))
        return self.named(flat) if may_change else flat

    def named(self, expr: ir.Expr) -> ir.Expr:
        var = ir.Var("", expr.dtype, expr.axes)
        self.code.append(ir.Assign(expr.span, var, expr))
        return ir.Builder(expr.span).read(var)
