"""Makes IR without source text, working out each expression's type and axes."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.dsl.diagnostics import Span
from tilewright.dsl.ir import nodes as ir
from tilewright.dsl.primitives import BOOL_RESULT_OPS
from tilewright.dsl.types import DType


class Builder:
    """Makes expressions that stand at one span. It promotes and folds nothing: that is the checker's work.

    Statements have no fields to work out, so their own constructors make them.
    """

    def __init__(self, span: Span) -> None:
        self.span = span

    def const(self, value: ir.Number, dtype: DType = DType.i64) -> ir.Const:
        return ir.Const(dtype, (), self.span, value)

    def read(self, var: ir.Var) -> ir.Read:
        return ir.Read(var.dtype, var.axes, self.span, var)

    def coord(self, axis: ir.Axis) -> ir.Coord:
        return ir.Coord(DType.i64, (axis,), self.span, axis)

    def bound(self, axis: ir.Axis, side: ir.Side) -> ir.Bound:
        return ir.Bound(DType.i64, (), self.span, axis, side)

    def limits(self, size: ir.Expr | ir.Axis) -> tuple[ir.Expr, ir.Expr]:
        """The first index of a dimension, and the one past its last."""
        if isinstance(size, ir.Axis):
            return self.bound(size, "start"), self.bound(size, "stop")
        return self.const(0), size

    def apply(self, op: str, *args: ir.Expr) -> ir.Apply:
        dtype = DType.bool if op in BOOL_RESULT_OPS else args[-1].dtype
        return ir.Apply(dtype, _axes(args), self.span, op, args)

    def cast(self, value: ir.Expr, to: DType) -> ir.Cast:
        return ir.Cast(to.compute, value.axes, self.span, value, to)

    def bitcast(self, value: ir.Expr, to: DType) -> ir.Bitcast:
        return ir.Bitcast(to.compute, value.axes, self.span, value, value.dtype, to)

    def detach(self, value: ir.Expr) -> ir.Detach:
        return ir.Detach(value.dtype, value.axes, self.span, value)

    def load(self, tensor: ir.Tensor, indices: Sequence[ir.Expr], fallback: ir.Expr | None = None) -> ir.Load:
        axes = _axes([*indices, fallback] if fallback else indices)
        return ir.Load(tensor.dtype.compute, axes, self.span, tensor, tuple(indices), fallback)

    def reduce(self, op: ir.Reduction, value: ir.Expr, over: ir.Axes) -> ir.Reduce:
        dtype = DType.i64 if op in ("argmax", "argmin") else value.dtype
        return ir.Reduce(dtype, _axes([value], over), self.span, op, value, over)

    def scan(self, op: ir.Running, value: ir.Expr, over: ir.Axis, reverse: bool = False) -> ir.Scan:
        return ir.Scan(value.dtype, value.axes, self.span, op, value, over, reverse)

    def argsort(self, value: ir.Expr, over: ir.Axis, descending: bool = False) -> ir.ArgSort:
        return ir.ArgSort(DType.i64, value.axes, self.span, value, over, descending)

    def dot(self, left: ir.Expr, right: ir.Expr, over: ir.Axes) -> ir.Dot:
        return ir.Dot(left.dtype, _axes([left, right], over), self.span, left, right, over)


def _axes(operands: Sequence[ir.Expr], reduced: ir.Axes = ()) -> ir.Axes:
    return tuple(axis for axis in ir.union(*(operand.axes for operand in operands)) if axis not in reduced)
