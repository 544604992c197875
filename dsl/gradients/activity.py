"""Finds which values have a gradient, and refuses those that need one and have none."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from tilewright.dsl import ir
from tilewright.dsl.diagnostics import TileTypeError
from tilewright.dsl.gradients.queries import Roots
from tilewright.dsl.primitives import APPLY_OPS

Holder: TypeAlias = ir.Var | ir.Tensor  # a tensor here is one that owns its elements


class Activity:
    """A value is *varied* if it depends on an input, *useful* if a result depends on it, and *active* if both.

    The order of statements is ignored, which can only make more of them active.
    """

    def __init__(self, block: ir.Block, inputs: Iterable[ir.Tensor], results: Iterable[ir.Tensor]) -> None:
        self.block = block
        self.roots = Roots(block)
        sources: dict[Holder, list[Holder]] = {}
        chosen: list[Holder] = []
        for statement in ir.statements(block):
            for target, own in self._flows(statement):
                sources.setdefault(target, []).extend(own)
                if _chooses(statement):
                    chosen += own
        users: dict[Holder, list[Holder]] = {}
        for target, own in sources.items():
            for source in own:
                users.setdefault(source, []).append(target)
        self.varied = _reachable(inputs, users)
        self.useful = _reachable(results, sources)
        self.in_an_arm = _reachable(chosen, sources)  # what a `where` or a store's condition may discard

    def is_active(self, name: ir.Var | ir.Tensor) -> bool:
        return self.roots.holder(name) in self.varied and self.roots.holder(name) in self.useful

    def _flows(self, statement: ir.Stmt) -> Iterator[tuple[Holder, list[Holder]]]:
        match statement:
            case ir.Assign():
                yield statement.var, list(self._sources(statement.value))
            case ir.Store():
                yield self.roots[statement.tensor], list(self._sources(statement.value))
            case ir.Custom():
                sources = [source for one in statement.inputs for source in self._sources(one)]
                yield from ((self.roots.holder(output), sources) for output in statement.outputs)

    def _sources(self, part: ir.Expr | ir.Tensor) -> Iterator[Holder]:
        if not part.dtype.is_float or isinstance(part, ir.Detach):
            return
        if isinstance(part, ir.Tensor):
            yield self.roots[part]
            return
        if isinstance(part, ir.Apply) and APPLY_OPS[part.op].slopes == ("0",) * len(part.args):
            return
        if isinstance(part, ir.Read):
            yield part.var
        elif isinstance(part, ir.Load):
            yield self.roots[part.tensor]
        for operand in ir.operands(part):
            yield from self._sources(operand)

    def refuse_what_has_no_gradient(self) -> None:
        self._refuse_bit_tricks()
        for statement in ir.statements(self.block):
            if isinstance(statement, ir.Custom) and any(map(self.is_active, statement.outputs)):
                for one, gradient in zip(statement.inputs, statement.gradients):
                    if gradient is None and not self.varied.isdisjoint(self._sources(one)):
                        raise _left_out(statement, one)

    def _refuse_bit_tricks(self) -> None:
        """A varied float's bits may decide a test or an index, but not come back as a number."""
        bits: dict[Holder, ir.Bitcast] = {}

        def origin(expr: ir.Expr) -> ir.Bitcast | None:
            if isinstance(expr, ir.Bitcast) and not self.varied.isdisjoint(self._sources(expr.value)):
                return expr if expr.source is not expr.to else None
            if isinstance(expr, ir.Read | ir.Load):
                return bits.get(expr.var if isinstance(expr, ir.Read) else self.roots[expr.tensor])
            numbers = (origin(operand) for operand in ir.operands(expr) if operand.dtype.is_integer)
            return next(filter(None, numbers), None)

        settled = False
        while not settled:
            settled = True
            for statement in ir.statements(self.block):
                if not isinstance(statement, ir.Assign | ir.Store) or not (found := origin(statement.value)):
                    continue
                target = statement.var if isinstance(statement, ir.Assign) else self.roots[statement.tensor]
                if target.dtype.is_integer and target not in bits:
                    bits[target], settled = found, False
                elif target.dtype.is_float and target in self.useful:
                    raise _no_gradient(found)


def _left_out(custom: ir.Custom, argument: ir.Expr | ir.Tensor) -> TileTypeError:
    named = argument.var if isinstance(argument, ir.Read) else argument
    name = getattr(named, "name", "") or "an argument"
    note = f"a kernel gives it as an output d{name}; a fn returns one for each parameter, and takes no such tensor"
    return TileTypeError(f"{name} needs a gradient, and {custom.name} gives none for it", custom.span, notes=[note])


def _no_gradient(bitcast: ir.Bitcast) -> TileTypeError:
    return TileTypeError(
        "bitcast has no gradient, and a result depends on these bits",
        bitcast.span,
        notes=["write bitcast(detach(v), ...) to treat them as a constant, or give the fn a rule with gradient(...)"],
    )


def _chooses(statement: ir.Stmt) -> bool:
    if isinstance(statement, ir.Store):
        return statement.condition is not None
    return isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Apply) and statement.value.op == "where"


def _reachable(starts: Iterable[Holder], edges: Mapping[Holder, list[Holder]]) -> set[Holder]:
    pending = list(starts)
    found = set(pending)
    while pending:
        for other in edges.get(pending.pop(), ()):
            if other not in found:
                found.add(other)
                pending.append(other)
    return found
