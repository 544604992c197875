"""Writes a value from inside a `parallel` as one formula, which can be computed in another loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilewright.dsl import ir
from tilewright.dsl.gradients.indices import Indices
from tilewright.dsl.gradients.queries import allocated, assigned, loads, mentions, variable_of
from tilewright.dsl.gradients.rewriting import with_operands
from tilewright.dsl.gradients.terms import Terms, equals

_LONGEST_CHEAP = 80  # nodes; a longer formula is kept in memory, and not computed again
_LONGEST = 600  # nodes in any formula, since writing out shared values can double it at each step


class NoFormula(Exception):
    """The value, or the loop that needs it, has a form that cannot be moved."""


class Formulas:
    """A formula holds the loop's coordinates, variables from outside it, and loads that the loop does not change.

    A *costly* value, such as the result of a reduction, is *kept* in scratch instead, and the formula loads it.
    """

    def __init__(self, loop: ir.Loop, indices: Indices) -> None:
        self.loop, self.indices = loop, indices
        self.variables = set(assigned([loop]))
        self.unknowns = indices.unknowns_in([loop])
        self._changed = indices.roots.written([loop]) | allocated([loop])
        self._lengths: dict[ir.Var, int | None] = {}  # None for a costly one
        for statement in ir.statements((loop,)):
            if isinstance(statement, ir.Assign | ir.Size):
                value = self._definition(statement.var)
                self._lengths[statement.var] = self._length(value) if value else None
        self._scratch: dict[ir.Var, ir.Load] = {}
        self._budget = 0

    def _definition(self, var: ir.Var) -> ir.Expr | None:
        found = self.indices.definitions.get(var) if var in self.variables else None
        return found.value if found and found.value.axes == var.axes else None

    def _is_pointwise(self, expr: ir.Expr) -> bool:
        if isinstance(expr, ir.Load):
            return self._changed.isdisjoint([expr.tensor, self.indices.roots[expr.tensor]])
        if isinstance(expr, ir.Bound):
            return expr.axis not in self.unknowns or isinstance(self.indices.ranges[expr.axis], ir.DefineAxis)
        return not isinstance(expr, ir.Reduce | ir.Dot | ir.Scan | ir.ArgSort)

    def _length(self, root: ir.Expr) -> int | None:
        total = 0
        for expr in ir.expressions(root):
            length: int | None = 1
            if isinstance(expr, ir.Read) and expr.var in self.variables:
                length = self._lengths.get(expr.var)
            if length is None or not self._is_pointwise(expr):
                return None
            total += length
        return total if total <= _LONGEST_CHEAP else None

    def is_cheap(self, expr: ir.Expr) -> bool:
        return self._length(expr) is not None

    def of(self, expr: ir.Expr) -> ir.Expr:
        self._budget = _LONGEST
        return self._formula(expr)

    def _formula(self, expr: ir.Expr) -> ir.Expr:
        self._budget -= 1
        if self._budget < 0 or not self._is_pointwise(expr):
            raise NoFormula
        if isinstance(expr, ir.Read) and expr.var in self.variables:
            if not self.is_cheap(expr) and (kept := self._kept(expr)):
                return kept
            if (value := self._definition(expr.var)) is None:
                raise NoFormula
            return self._formula(value)
        if isinstance(expr, ir.Bound) and isinstance(own := self.indices.ranges[expr.axis], ir.DefineAxis):
            if expr.side == "start":
                return self._formula(own.start)
            return self._formula(Terms(expr.span).op("maximum", own.start, own.stop))
        return with_operands(expr, self._formula)

    def fixed(self, expr: ir.Expr) -> ir.Expr:
        """The formula of a scalar that is the same throughout the loop."""
        formula = self.of(expr)
        if not self.unknowns.isdisjoint(self.indices.poly(formula).depends) or mentions(formula, self.unknowns):
            raise NoFormula
        return formula

    def limits(self, unknown: ir.Var | ir.Axis) -> tuple[ir.Expr, ir.Expr]:
        """The start and the stop of an axis or a loop variable, over all tiles."""
        own = self.indices.ranges[unknown]
        is_outer_tile = isinstance(own, ir.Tiles) and unknown not in self.unknowns
        if is_outer_tile or (isinstance(own, ir.Range) and not equals(own.step, 1)):
            raise NoFormula
        return self.fixed(own.start), self.fixed(own.stop)

    def of_sum(self, expr: ir.Expr, tiles: set[ir.Axis]) -> ir.Expr:
        """A formula that gives, with these axes whole, the sum of the value over all of their tiles."""
        value = (self._definition(expr.var) if isinstance(expr, ir.Read) else None) or expr
        match value:
            case ir.Read() if value is not expr:
                return self.of_sum(value, tiles)
            case ir.Reduce(op="sum"):
                rest = tiles.difference(value.over)
                return with_operands(value, lambda operand: self.of_sum(operand, rest) if rest else self.of(operand))
            case ir.Dot() if tiles.issubset(value.over):
                return with_operands(value, self.of)
            case ir.Apply(op="add" | "sub" | "neg") | ir.Cast() if tiles:
                return with_operands(value, lambda operand: self.of_sum(operand, tiles))
            case ir.Apply(op="mul", args=(left, right)) if tiles:
                try:
                    return replace(value, args=(self.of_sum(left, tiles), self.of(right)))
                except NoFormula:
                    return replace(value, args=(self.of(left), self.of_sum(right, tiles)))
        if tiles:
            raise NoFormula
        return self.of(expr)

    # Kept values

    def _kept(self, read: ir.Read) -> ir.Load | None:
        """Only what has one element for each iteration, or no more than something that the loop loads."""
        var, terms = read.var, Terms(read.span)
        if var not in self._scratch and self.indices.definitions.get(var) in self.loop.body:
            own = [variable_of(header) for header in self.loop.ranges]
            others = [axis for axis in var.axes if axis not in own]
            is_bounded = not others or any(load.axes == var.axes for load in loads([self.loop]))
            if is_bounded and all(one in var.axes for one in own if isinstance(one, ir.Axis)):
                limits = [self.limits(one) for one in (*own, *others)]
                shape = tuple(terms.op("maximum", terms.sub(stop, start), 0) for start, stop in limits)
                at = [terms.sub(terms.position(one), start) for one, (start, _) in zip((*own, *others), limits)]
                self._scratch[var] = terms.load(ir.Tensor(var.name or "kept", var.dtype, shape, "scratch"), at)
        return self._scratch.get(var)

    def keeping(self, users: Sequence[ir.Stmt], body: ir.Block) -> list[ir.Stmt]:
        """The loop with this body, and with stores that keep what the statements after it load."""
        used = {load.tensor for load in loads(users)}
        kept = {var: load for var, load in self._scratch.items() if load.tensor in used}
        stores = [ir.Store(one.span, one.tensor, one.indices, Terms(one.span).read(var)) for var, one in kept.items()]
        return [*(ir.Alloc(one.span, one.tensor) for one in stores), replace(self.loop, body=(*body, *stores))]
