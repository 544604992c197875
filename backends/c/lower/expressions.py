"""Turns IR expressions into lazy values. Scalar loads and reductions are computed where they stand."""

from __future__ import annotations

from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.addresses import arrange, offset_of, plain_layout
from tilewright.backends.c.graph.algebra import apply, constant, convert, value_of
from tilewright.backends.c.graph.intervals import holds, poly_interval
from tilewright.backends.c.graph.masks import masked, unmasked
from tilewright.backends.c.graph.memory import Dim, Memory
from tilewright.backends.c.graph.values import ZERO, Accumulation, Axis, Poly, Reduce, ReversedScan, Scan, Symbol, Value
from tilewright.backends.c.lower.context import Context
from tilewright.backends.c.lower.failures import check_bounds
from tilewright.backends.c.lower.sorting import argsort
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.types import DType

_DEEPEST = 24  # a longer chain of scalar operations is cut by a variable, to bound recursion


def lower_poly(cx: Context, expression: ir.Expr) -> Poly:
    return Poly.of(lower_value(cx, expression))


def lower_value(cx: Context, expression: ir.Expr) -> Value:
    value = _value(cx, expression)
    value.span = value.span or expression.span
    if not value.axes and value.depth > _DEEPEST:
        return cx.define(expression.span, Symbol(value.name or "value", value.dtype), value)
    return value


def _value(cx: Context, e: ir.Expr) -> Value:
    match e:
        case ir.Const():
            return constant(e.value, e.dtype)
        case ir.Read():
            return _read_cell(cx, e) if e.var in cx.cells else cx.names[e.var]
        case ir.Coord():
            return value_of(cx.source_axes[e.axis].coordinate)
        case ir.Bound():
            return value_of(getattr(cx.source_axes[e.axis], e.side))
        case ir.Extent():
            return value_of(cx.arguments.extent(e.tensor, e.dim))
        case ir.Apply():
            return apply(e.op, *[lower_value(cx, arg) for arg in e.args])
        case ir.Cast():
            return convert(lower_value(cx, e.value), e.to)
        case ir.Bitcast():
            return convert(lower_value(cx, e.value), e.to, e.source)
        case ir.Load():
            return _load(cx, e)
        case ir.Reduce(op="argmax" | "argmin"):
            return _position_of_extreme(cx, e)
        case ir.Reduce():
            return accumulate(cx, e.span, Reduce(e.op, (lower_value(cx, e.value),), cx.axes(e.over)))
        case ir.Scan():
            kind = ReversedScan if e.reverse else Scan
            return accumulate(cx, e.span, kind(e.op, (lower_value(cx, e.value),), cx.axes([e.over])))
        case ir.ArgSort():
            [over] = cx.axes([e.over])
            return argsort(cx, e.span, lower_value(cx, e.value), cx.axes(e.axes), over, e.descending)
        case ir.Dot():
            operands = lower_value(cx, e.left), lower_value(cx, e.right)
            return accumulate(cx, e.span, Reduce("dot", operands, cx.axes(e.over)))
    raise AssertionError(e)


def accumulate(cx: Context, span: Span, value: Accumulation) -> Value:
    key = type(value), value.op, value.args, value.over
    if key not in cx.known:
        cx.known[key] = value if value.axes else cx.define(span, Symbol(value.op, value.dtype), value)
    return cx.known[key]


def _position_of_extreme(cx: Context, e: ir.Reduce) -> Value:
    """The first coordinate at which the extreme stands: two reductions, both of which vectorise."""
    value, over = lower_value(cx, e.value), cx.axes(e.over)
    if value.dtype is DType.bool:
        value = convert(value, DType.i32)
    extreme = accumulate(cx, e.span, Reduce(e.op.removeprefix("arg"), (value,), over))
    found = apply("eq", value, extreme)
    if value.dtype.is_float:
        found = apply("or", found, apply("isnan", value))
    coordinate = cx.source_axes[e.over[0]].coordinate
    dtype = DType.i32 if holds(DType.i32, poly_interval(coordinate), poly_interval(coordinate + 1)) else DType.i64
    nowhere = constant(dtype.limits[1], dtype)
    positions = apply("where", found, convert(value_of(coordinate), dtype), nowhere)
    first = accumulate(cx, e.span, Reduce("min", (positions,), over))
    return convert(apply("where", apply("eq", first, nowhere), constant(-1, dtype), first), DType.i64)


def _read_cell(cx: Context, e: ir.Read) -> Value:
    cell = cx.cells[e.var]
    key = cell, cx.versions.get(cell)
    if key not in cx.known:
        if isinstance(cell, Symbol):
            cx.known[key] = cx.define(e.span, Symbol(f"{cell.name}_now", cell.dtype), cell)
        else:
            cx.known[key] = algebra.load(cell, cell.own_indices, place=cx.here)
    return cx.known[key]


def _load(cx: Context, e: ir.Load) -> Value:
    memory = memory_of(cx, e.tensor)
    indices = tuple(lower_poly(cx, index) for index in e.indices)
    fallback = lower_value(cx, e.fallback) if e.fallback else None
    if e.tensor.role == "table" and all(g.constant is not None and g.constant >= 0 for g in memory.guards(indices)):
        return constant(memory.values[offset_of(memory, indices).constant or 0], memory.dtype.compute)
    return load(cx, e.span, memory, indices, cx.axes(ir.union(*(index.axes for index in e.indices))), fallback)


def load(
    cx: Context, span: Span, memory: Memory, indices: tuple[Poly, ...], axes: tuple[Axis, ...], fallback: Value | None
) -> Value:
    key = memory, indices, axes, fallback, cx.versions.get(memory.root)
    if key not in cx.known:
        if fallback is None:
            check_bounds(cx, span, memory, indices, axes, None)
        cx.known[key] = _element(cx, span, memory, indices, axes, fallback)
    return cx.known[key]


def _element(
    cx: Context, span: Span, memory: Memory, indices: tuple[Poly, ...], axes: tuple[Axis, ...], fallback: Value | None
) -> Value:
    if part := cx.parts.get(memory):
        mask = None
        if fallback and part.source.dims:
            indices, mask = unmasked(memory, indices)
        in_source = part.in_source(indices)
        if mask:  # it moves to the source's indices, where a store can still tell the load for its own update
            in_source = masked(part.source, in_source, mask)
        value = _element(cx, span, part.source, in_source, axes, fallback)
        return apply("where", part.contains(indices), value, fallback) if fallback else value
    guards = tuple(memory.guards(indices)) if fallback else ()
    value = algebra.load(memory, indices, guards, fallback, axes, cx.here)
    return value if value.axes else cx.define(span, Symbol(memory.name, value.dtype), value)


def memory_of(cx: Context, tensor: ir.Tensor) -> Memory:
    if tensor.role == "table" and tensor not in cx.memories:
        dims = [Dim(ZERO, lower_poly(cx, size)) for size in tensor.shape if isinstance(size, ir.Expr)]
        table = cx.memories[tensor] = Memory(tensor.name, tensor.dtype, "table", dims)
        arrange(table, plain_layout(range(len(dims))))
        table.values = tensor.values
    return cx.memories[tensor]
