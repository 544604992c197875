"""Finds and checks the sizes of a call, before any backend runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.backends import numbers
from tilewright.backends.geometry import Geometry, extent, view_geometry
from tilewright.backends.symbols import pinned
from tilewright.dsl import ir
from tilewright.dsl.primitives import APPLY_OPS, COMPARISONS
from tilewright.dsl.types import DType

# On integers, Python computes these as a kernel does, unless the result wraps around.
_EXACT_OPS = COMPARISONS | {"add", "sub", "mul", "neg", "abs", "floordiv", "mod", "minimum", "maximum"}
_EXACT_OPS |= {"add_overflows", "sub_overflows", "mul_overflows"}
_LOGICAL_OPS = frozenset({"and", "or", "xor", "not"})


class _Scalars:
    """Evaluates scalar expressions, each node once. Raises KeyError for a value that is not known before the run.

    Values are Python's numbers, or symbols. The usual arithmetic of sizes leaves a symbol free.
    """

    def __init__(self, values: Mapping[ir.Var, ir.Number], shapes: Mapping[ir.Tensor, Sequence[int]]) -> None:
        self.values = dict(values)
        self.shapes = shapes
        self.known: dict[ir.Expr, Any] = {}

    def evaluate(self, expr: ir.Expr) -> Any:
        if expr not in self.known:
            self.known[expr] = self._compute(expr)
        return self.known[expr]

    def typed(self, expr: ir.Expr) -> numbers.Value:
        """The value as a NumPy scalar of its type."""
        return numbers.scalar(pinned(self.evaluate(expr)), expr.dtype)

    def _compute(self, expr: ir.Expr) -> Any:
        match expr:
            case ir.Read():
                return self.values[expr.var]
            case ir.Const():
                return numbers.scalar(expr.value, expr.dtype).item()
            case ir.Extent():
                return self.shapes[expr.tensor][expr.dim]
            case ir.Apply():
                if (exact := self._exact(expr)) is not None:
                    return exact
                return numbers.ELEMENTWISE[expr.op](*map(self.typed, expr.args)).item()
            case ir.Cast():
                if expr.value.dtype.is_integer and _fits(value := self.evaluate(expr.value), expr.to):
                    return value
                return numbers.cast(self.typed(expr.value), expr.to).item()
            case ir.Bitcast():
                return numbers.bitcast(self.typed(expr.value), expr.source, expr.to).item()
        raise KeyError(expr)

    def _exact(self, expr: ir.Apply) -> Any:
        """The result by Python's own operators, or None if they would give another."""
        operands, dtype = [self.evaluate(one) for one in expr.args], expr.args[-1].dtype
        if expr.op == "where":
            return operands[1] if operands[0] else operands[2]
        if dtype is DType.bool and expr.op in _LOGICAL_OPS:
            return APPLY_OPS[expr.op].fold(*operands)
        if not dtype.is_integer or expr.op not in _EXACT_OPS:
            return None
        result = APPLY_OPS[expr.op].fold(*operands)
        return result if result is None or expr.dtype is DType.bool or _fits(result, expr.dtype) else None


def _fits(number: int, dtype: DType) -> bool:
    return dtype.is_integer and dtype.limits[0] <= number <= dtype.limits[1]


def solve(
    kernel: ir.Kernel, shapes: Mapping[ir.Tensor, Sequence[int]], scalars: Mapping[ir.Var, ir.Number]
) -> dict[ir.Var, ir.Number]:
    """Runs the prologue, given the shapes of the tensor parameters. Returns `scalars` and all that it sets."""
    state = _Scalars(scalars, shapes)
    with np.errstate(all="ignore"):
        for statement in ir.checked_prologue(kernel):
            if isinstance(statement, ir.Size | ir.Assign):
                state.values[statement.var] = state.evaluate(statement.value)
            else:
                assert isinstance(statement, ir.Require)
                if not state.evaluate(statement.condition):
                    raise statement.failure(state.typed(operand)[()] for operand in statement.operands)
    return state.values


def shape_of(tensor: ir.Tensor, sizes: Mapping[ir.Var, ir.Number]) -> tuple[int, ...]:
    """Raises KeyError if the shape is not known before the run."""
    state = _Scalars(sizes, {})
    with np.errstate(all="ignore"):
        return tuple(state.evaluate(size) for size in tensor.shape)  # type: ignore[arg-type]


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
        if view.source in known and not view.starts:
            try:
                shape = shape_of(view.tensor, sizes)
            except KeyError:
                # Only the source's strides decide whether there is a view, so any sizes will do.
                empty = any(extent(dim) == 0 for dim in known[view.source])
                view_geometry(view, known[view.source], [0 if empty else 1] * len(view.tensor.shape))
            else:
                known[view.tensor] = view_geometry(view, known[view.source], shape)
