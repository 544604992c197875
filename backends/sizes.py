"""Finds and checks the sizes of a call, before any backend runs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.backends import numbers
from tilewright.backends.geometry import Geometry, extent, view_geometry
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Label, ShapeError, Span
from tilewright.dsl.types import DType

_LOW, _HIGH = DType.i64.limits

# Powers and shifts are capped where they are sure to overflow anyway.
_EXACT: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs", "lt", "le", "gt", "ge", "eq", "ne")},
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "minimum": min,
    "maximum": max,
    "pow": lambda a, b: a ** min(b, 128 + b % 2) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0,
    "shl": lambda a, b: a << min(b, 128) if b >= 0 else 0,
}


def exact_size(statement: ir.Size, other: Callable[[ir.Expr], Any]) -> int:
    """The value of a size. `other` evaluates the parts of it that are not i64 arithmetic."""
    name = f"the size {statement.var.name}" if statement.var.name else "this size"

    def value(expr: ir.Expr) -> Any:
        if not isinstance(expr, ir.Apply) or expr.args[-1].dtype is not DType.i64:
            return other(expr)
        args = [int(value(arg)) for arg in expr.args]
        if expr.op in ("floordiv", "mod") and args[1] == 0:
            span = _nearest(expr.span, statement.span)
            labels = [Label(span, ""), Label(expr.span, "the divisor is 0")] if span != expr.span else []
            raise ShapeError(f"{name} divides {args[0]} by zero", span, labels)
        result = _apply_exactly(expr, args)
        if not _LOW <= result <= _HIGH:
            raise ShapeError(f"{name} overflows: {result} does not fit in i64", _nearest(expr.span, statement.span))
        return result

    size = int(value(statement.value))
    if size < 0:
        raise ShapeError(f"{name} would be negative: {size}", statement.span)
    return size


def _nearest(inner: Span, outer: Span) -> Span:
    """Points at the faulty operation, unless it lies in a `fn`, far from the size that it computes."""
    return inner if inner.caller == outer.caller else outer


def _apply_exactly(expr: ir.Apply, args: Sequence[Any]) -> Any:
    if expr.op == "where":
        return args[1] if args[0] else args[2]
    return _EXACT[expr.op](*args) if expr.op in _EXACT else _apply(expr, args)


def _apply(expr: ir.Apply, args: Sequence[Any]) -> Any:
    return numbers.ELEMENTWISE[expr.op](*(_typed(value, arg.dtype) for value, arg in zip(args, expr.args))).item()


def _typed(value: Any, dtype: DType) -> numbers.Value:
    return numbers.scalar((value - _LOW) % 2**64 + _LOW if dtype is DType.i64 else value, dtype)


class _Scalars:
    """Evaluates scalar expressions to Python numbers."""

    def __init__(self, values: Mapping[ir.Var, ir.Number], shapes: Mapping[ir.Tensor, Sequence[int]]) -> None:
        self.values = dict(values)
        self.shapes = shapes

    def evaluate(self, expr: ir.Expr, exact: bool = False) -> Any:
        """With `exact`, i64 arithmetic does not wrap. Raises KeyError if the value is not known before the run."""
        match expr:
            case ir.Read():
                return self.values[expr.var]
            case ir.Const():
                return _typed(expr.value, expr.dtype).item()
            case ir.Extent():
                return self.shapes[expr.tensor][expr.dim]
            case ir.Apply():
                args = [self.evaluate(arg, exact) for arg in expr.args]
                return _apply_exactly(expr, args) if exact and expr.args[-1].dtype is DType.i64 else _apply(expr, args)
            case ir.Cast():
                return numbers.cast(_typed(self.evaluate(expr.value), expr.value.dtype), expr.to).item()
            case ir.Bitcast():
                value = _typed(self.evaluate(expr.value), expr.value.dtype)
                return numbers.bitcast(value, expr.source, expr.to).item()
        raise KeyError(expr)

    def shown(self, expr: ir.Expr) -> object:
        value = self.evaluate(expr, exact=True)
        return numbers.scalar(value, expr.dtype) if expr.dtype.is_float else value


def solve(
    kernel: ir.Kernel, shapes: Mapping[ir.Tensor, Sequence[int]], scalars: Mapping[ir.Var, ir.Number]
) -> dict[ir.Var, ir.Number]:
    """Runs the prologue, given the shapes of the tensor parameters. Returns `scalars` and all that it sets."""
    state = _Scalars(scalars, shapes)
    with np.errstate(all="ignore"):
        for statement in kernel.prologue:
            if isinstance(statement, ir.Size):
                state.values[statement.var] = exact_size(statement, state.evaluate)
            elif isinstance(statement, ir.Assign):
                state.values[statement.var] = state.evaluate(statement.value)
            else:
                assert isinstance(statement, ir.Require)
                # A check that passed by wrapping around would let a kernel believe in the wrong size.
                if not state.evaluate(statement.condition, exact=True):
                    raise statement.failure(map(state.shown, statement.operands))
    return state.values


def shape_of(tensor: ir.Tensor, sizes: Mapping[ir.Var, ir.Number]) -> tuple[int, ...]:
    """Raises KeyError if the shape is not known before the run."""
    state = _Scalars(sizes, {})
    with np.errstate(all="ignore"):
        return tuple(state.evaluate(size) for size in tensor.shape)  # type: ignore[arg-type]


def prologue_reads_floats(kernel: ir.Kernel) -> bool:
    """Whether the sizes or their checks depend on a float parameter."""
    floats = {var for var in kernel.scalars if var.dtype.is_float}

    def reads(node: object) -> bool:
        if isinstance(node, ir.Read):
            return node.var in floats
        if isinstance(node, ir.Require):
            return reads(node.condition)
        if isinstance(node, ir.Apply):
            return any(map(reads, node.args))
        return isinstance(node, ir.Size | ir.Assign | ir.Cast | ir.Bitcast) and reads(node.value)

    return bool(floats) and any(map(reads, kernel.prologue))


def statements(block: ir.Block) -> Iterator[ir.Stmt]:
    """All statements, nested ones too, in the order of the source."""
    for statement in block:
        yield statement
        if isinstance(statement, ir.Loop | ir.Forever):
            yield from statements(statement.body)
        elif isinstance(statement, ir.If):
            yield from statements(statement.then + statement.otherwise)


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
