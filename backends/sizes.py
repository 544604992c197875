"""Finds and checks the sizes of a call, before any backend runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tilewright.backends import numbers
from tilewright.backends.geometry import Geometry, extent, view_geometry
from tilewright.backends.numbers import Value
from tilewright.dsl import ir


class _Scalars:
    """Evaluates scalar expressions, each node once. Raises KeyError for a value that is not known before the run."""

    def __init__(self, values: Mapping[ir.Var, ir.Number], shapes: Mapping[ir.Tensor, Sequence[int]]) -> None:
        self.values = dict(values)
        self.shapes = shapes
        self.known: dict[ir.Expr, Value] = {}

    def evaluate(self, expr: ir.Expr) -> Value:
        if expr not in self.known:
            self.known[expr] = self._compute(expr)
        return self.known[expr]

    def _compute(self, expr: ir.Expr) -> Value:
        match expr:
            case ir.Read():
                return numbers.scalar(self.values[expr.var], expr.dtype)
            case ir.Const():
                return numbers.scalar(expr.value, expr.dtype)
            case ir.Extent():
                return np.int64(self.shapes[expr.tensor][expr.dim])
            case ir.Apply():
                return numbers.ELEMENTWISE[expr.op](*map(self.evaluate, expr.args))
            case ir.Cast():
                return numbers.cast(self.evaluate(expr.value), expr.to)
            case ir.Bitcast():
                return numbers.bitcast(self.evaluate(expr.value), expr.source, expr.to)
        raise KeyError(expr)


def solve(
    kernel: ir.Kernel, shapes: Mapping[ir.Tensor, Sequence[int]], scalars: Mapping[ir.Var, ir.Number]
) -> dict[ir.Var, ir.Number]:
    """Runs the prologue, given the shapes of the tensor parameters. Returns `scalars` and all that it sets."""
    state = _Scalars(scalars, shapes)
    with np.errstate(all="ignore"):
        for statement in ir.checked_prologue(kernel):
            if isinstance(statement, ir.Size | ir.Assign):
                state.values[statement.var] = state.evaluate(statement.value).item()
            else:
                assert isinstance(statement, ir.Require)
                if not state.evaluate(statement.condition):
                    raise statement.failure(state.evaluate(operand)[()] for operand in statement.operands)
    return state.values


def shape_of(tensor: ir.Tensor, sizes: Mapping[ir.Var, ir.Number]) -> tuple[int, ...]:
    """Raises KeyError if the shape is not known before the run."""
    state = _Scalars(sizes, {})
    with np.errstate(all="ignore"):
        return tuple(int(state.evaluate(size)) for size in tensor.shape)  # type: ignore[arg-type]


def prologue_reads_floats(kernel: ir.Kernel) -> bool:
    """Whether the sizes or their checks depend on a float parameter."""
    floats = {var for var in kernel.scalars if var.dtype.is_float}
    if not floats:
        return False
    deciding = (one.condition if isinstance(one, ir.Require) else one for one in kernel.prologue)
    return any(isinstance(expr, ir.Read) and expr.var in floats for one in deciding for expr in ir.expressions(one))


def check_views(
    views: Sequence[ir.View], geometries: Mapping[ir.Tensor, Geometry], sizes: Mapping[ir.Var, ir.Number]
) -> None:
    """Raises LayoutError if the strides of one of these tensors do not allow a `reshape` of it."""
    known = dict(geometries)
    for view in views:
        if view.source in known:
            try:
                shape = shape_of(view.tensor, sizes)
            except KeyError:
                # Only the source's strides decide whether there is a view, so any sizes will do.
                empty = any(extent(dim) == 0 for dim in known[view.source])
                view_geometry(view, known[view.source], [0 if empty else 1] * len(view.tensor.shape))
            else:
                known[view.tensor] = view_geometry(view, known[view.source], shape)
