"""Drops what no result depends on: most of each forward pass, and the tapes that nothing reads."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tilewright.dsl import ir
from tilewright.dsl.diagnostics import AssertError
from tilewright.dsl.gradients.queries import Roots, evaluated
from tilewright.dsl.gradients.terms import Name


def without_dead_code(block: ir.Block, results: Iterable[ir.Var | ir.Tensor]) -> ir.Block:
    return _Liveness(block).block(block, set(results))


class _Liveness:
    """Each method takes the set of what is live after a piece of code, and makes it what is live before."""

    def __init__(self, block: ir.Block) -> None:
        self.roots = Roots(block)

    def block(self, block: ir.Block, live: set[Name]) -> ir.Block:
        kept: list[ir.Stmt] = []
        for statement in reversed(block):
            if isinstance(statement, ir.Require) and statement.error is not AssertError and not kept:
                continue  # such a check only guards what follows it
            survivor = self.statement(statement, live)
            if survivor is not None:
                self.use(survivor, live)
                kept.append(survivor)
        return tuple(reversed(kept))

    def statement(self, statement: ir.Stmt, live: set[Name]) -> ir.Stmt | None:
        match statement:
            case ir.Assign() | ir.Size():
                return _if_live(statement, statement.var, live)
            case ir.DefineAxis():
                return _if_live(statement, statement.axis, live)
            case ir.Alloc() | ir.View():
                return _if_live(statement, statement.tensor, live)
            case ir.Store():
                return statement if self.roots[statement.tensor] in live else None
            case ir.If():
                other = set(live)
                then, otherwise = self.block(statement.then, live), self.block(statement.otherwise, other)
                live |= other
                return replace(statement, then=then, otherwise=otherwise) if then or otherwise else None
            case ir.Loop() | ir.Forever():
                return self.loop(statement, live)
            case ir.Custom():
                if live.isdisjoint(map(self.roots.holder, statement.outputs)):
                    return None
                live.update(one for one in statement.outputs if isinstance(one, ir.Var))
                for inner in ir.statements(statement.rule):
                    self.use(inner, live)
        return statement

    def loop(self, loop: ir.Loop | ir.Forever, live: set[Name]) -> ir.Stmt | None:
        if not any(self._has_effect(inner, live) for inner in ir.statements(loop.body)):
            return None
        while True:
            before = set(live)
            body = self.block(loop.body, before)
            is_settled = before <= live or (isinstance(loop, ir.Loop) and loop.parallel)
            live |= before
            if is_settled:
                return replace(loop, body=body)

    def _has_effect(self, statement: ir.Stmt, live: set[Name]) -> bool:
        match statement:
            case ir.Assign():
                return statement.var in live
            case ir.Store():
                return self.roots[statement.tensor] in live
        return isinstance(statement, ir.Require) and statement.error is AssertError

    def use(self, statement: ir.Stmt, live: set[Name]) -> None:
        tensors: list[ir.Tensor] = []
        for expr in evaluated(statement):
            live.update(expr.axes)
            if isinstance(expr, ir.Read):
                live.add(expr.var)
            elif isinstance(expr, ir.Bound):
                live.add(expr.axis)
            elif isinstance(expr, ir.Load):
                tensors.append(expr.tensor)
        match statement:
            case ir.Assign():
                live.update(statement.var.axes)
            case ir.Store():
                live.add(statement.tensor)
            case ir.View():
                live.add(statement.source)
            case ir.Alloc():
                live.update(size for size in statement.tensor.shape if isinstance(size, ir.Axis))
            case ir.Custom():
                tensors += [one for one in (*statement.inputs, *statement.outputs) if isinstance(one, ir.Tensor)]
        live.update(tensors, (self.roots[tensor] for tensor in tensors))


def _if_live(statement: ir.Stmt, defined: Name, live: set[Name]) -> ir.Stmt | None:
    if defined not in live:
        return None
    live.remove(defined)
    return statement
