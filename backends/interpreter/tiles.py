"""Operations on tiles. A tile is an array with a dimension for each of its axes, in their order."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tilewright.backends import numbers
from tilewright.backends.numbers import Value
from tilewright.dsl import ir
from tilewright.dsl.types import DType

Runs = Mapping[ir.Axis, range]  # the coordinates that each axis has at the moment

_UNTHREADED_PRODUCTS = 2**18  # OpenBLAS's threshold
_THIN_ROWS = (16, 8)  # of a thin product; fewer leave too little to reuse
_UNCOUNTABLE = 2**59  # elements, whose bytes come near the greatest i64

# Floats are added in f64, and in runs of at most this many terms, so that even an f64 sum is off by less than 1e-12.
_RUN_OF_TERMS = 4096

_COMBINE = {
    "sum": np.add,
    "prod": np.multiply,
    "any": np.logical_or,
    "all": np.logical_and,
    "max": np.maximum,
    "min": np.minimum,
}


class Partial(NamedTuple):
    """A reduction over a part of its axes."""

    value: Value  # a sum of floats is not rounded yet
    place: Value = None  # for argmax and argmin, the coordinate of `value`


def shape_of(axes: ir.Axes, runs: Runs) -> tuple[int, ...]:
    """Raises MemoryError for a shape that NumPy cannot count, where it would raise other errors."""
    shape = tuple([runs[axis].stop - runs[axis].start for axis in axes])
    if math.prod([size or 1 for size in shape]) >= _UNCOUNTABLE:
        raise MemoryError(f"cannot allocate a tile of shape {shape}")
    return shape


def align(value: Value, own: ir.Axes, axes: ir.Axes) -> Value:
    """Adds dimensions of size 1, so that NumPy broadcasts the value over `axes`."""
    if not own or len(own) == len(axes):
        return value
    return value[tuple([slice(None) if axis in own else None for axis in axes])]


def expand(value: Value, shape: tuple[int, ...]) -> Value:
    """`np.broadcast_to`, which is slow even when it has nothing to do."""
    return value if value.shape == shape else np.broadcast_to(value, shape)


def spread(value: Value, own: ir.Axes, axes: ir.Axes, runs: Runs) -> Value:
    return value if len(own) == len(axes) else np.broadcast_to(align(value, own, axes), shape_of(axes, runs))


def compute(expr: ir.Expr, runs: Runs, *args: Value) -> Value:
    """The value of an operation, given those of its operands."""
    match expr:
        case ir.Apply(axes=()):
            return numbers.ELEMENTWISE[expr.op](*args)
        case ir.Apply():
            aligned = [align(value, arg.axes, expr.axes) for value, arg in zip(args, expr.args)]
            return numbers.ELEMENTWISE[expr.op](*aligned)
        case ir.Coord():
            return np.arange(len(runs[expr.axis]), dtype=np.int64) + runs[expr.axis].start
        case ir.Cast():
            return numbers.cast(args[0], expr.to)
        case ir.Bitcast():
            return numbers.bitcast(args[0], expr.source, expr.to)
        case ir.ArgSort():
            return _argsort(expr, args[0]) + runs[expr.over].start
        case ir.Scan():
            return scan_part(expr, args[0], None)[0]
    assert isinstance(expr, ir.Reduce | ir.Dot)
    return finish(expr, reduce_part(expr, runs, *args))


def reduce_part(node: ir.Reduce | ir.Dot, runs: Runs, *args: Value) -> Partial:
    if isinstance(node, ir.Dot):
        return Partial(_dot(node, args[0], args[1], runs))
    [value] = args
    dims = tuple(node.value.axes.index(axis) for axis in node.over)
    match node.op:
        case "sum":
            return Partial(_sum(value, dims, node.dtype))
        case "prod" | "any" | "all":
            return Partial(_COMBINE[node.op].reduce(value, dims, value.dtype))
        case "max" | "min":
            low, high = (-np.inf, np.inf) if node.dtype.is_float else node.dtype.limits
            return Partial(_COMBINE[node.op].reduce(value, dims, initial=low if node.op == "max" else high))
    coordinates = runs[node.over[0]]
    if not coordinates:
        return Partial(None, np.full(shape_of(node.axes, runs), -1, np.int64))
    first = np.int64(coordinates.start)
    if node.op == "argmax":
        return Partial(value.max(dims), first + value.argmax(dims[0]))
    return Partial(value.min(dims), first + value.argmin(dims[0]))


def merge(node: ir.Reduce | ir.Dot, earlier: Partial, later: Partial) -> Partial:
    op = node.op if isinstance(node, ir.Reduce) else "sum"
    if op in _COMBINE:
        return Partial(_COMBINE[op](earlier.value, later.value))
    both = np.stack([earlier.value, later.value])
    winner = both.argmax(0) if op == "argmax" else both.argmin(0)
    return Partial(np.where(winner, later.value, earlier.value), np.where(winner, later.place, earlier.place))


def finish(node: ir.Reduce | ir.Dot, total: Partial) -> Value:
    if total.place is not None:
        return total.place
    return total.value.astype(numbers.STORAGE[node.dtype], copy=False)


def scan_part(node: ir.Scan, value: Value, before: Value) -> tuple[Value, Value]:
    """A scan that goes on from the unrounded total `before`, if there is one. Also gives the next such total."""
    result = np.empty(value.shape, value.dtype)
    terms, totals = (np.moveaxis(array, node.axes.index(node.over), 0) for array in (value, result))
    if node.reverse:
        terms, totals = terms[::-1], totals[::-1]
    combine = _COMBINE[node.op]
    for start in range(0, len(terms), _RUN_OF_TERMS):
        run = terms[start : start + _RUN_OF_TERMS].astype(_accumulator(node.dtype) if node.op == "sum" else value.dtype)
        if before is not None and node.op != "sum":  # in order, so that a product overflows only where it must
            run[0] = combine(before, run[0])
        combine.accumulate(run, 0, run.dtype, out=run)
        if before is not None and node.op == "sum":
            run += before
        totals[start : start + _RUN_OF_TERMS] = run
        before = run[-1].copy()
    return result, before


def _argsort(node: ir.ArgSort, value: Value) -> Value:
    if node.descending:  # NaN stays NaN, and so last
        value = -value if node.value.dtype.is_float else ~value
    return np.argsort(value, node.axes.index(node.over), kind="stable").astype(np.int64, copy=False)


def _accumulator(dtype: DType) -> np.dtype[np.generic]:
    return numbers.STORAGE[DType.f64 if dtype.is_float else dtype]


def _sum(value: Value, dims: tuple[int, ...], dtype: DType) -> Value:
    terms = math.prod([value.shape[dim] for dim in dims])
    if dtype is not DType.f64 or terms <= _RUN_OF_TERMS:
        return np.add.reduce(value, dims, _accumulator(dtype))
    # NumPy sums pairwise, but only along the axis that is fastest in memory.
    moved = np.ascontiguousarray(np.moveaxis(value, dims, range(-len(dims), 0)))
    return moved.reshape(*moved.shape[: -len(dims)], terms).sum(-1)


def _dot(node: ir.Dot, left: Value, right: Value, runs: Runs) -> Value:
    batch = tuple(axis for axis in node.axes if axis in node.left.axes and axis in node.right.axes)
    rows = tuple(axis for axis in node.axes if axis not in node.right.axes)
    columns = tuple(axis for axis in node.axes if axis not in node.left.axes)

    def matrices(value: Value, own: ir.Axes, *groups: ir.Axes) -> Value:
        axes = ir.union(own, node.over)
        ordered = spread(value, own, axes, runs).transpose([axes.index(axis) for group in groups for axis in group])
        stack = ordered.reshape([math.prod(shape_of(group, runs)) for group in groups])
        # NumPy would not hand a broadcast or reversed operand to BLAS.
        awkward = any(stride <= 0 and size > 1 for stride, size in zip(stack.strides[1:], stack.shape[1:]))
        return stack.astype(_accumulator(node.dtype), copy=awkward)

    left = matrices(left, node.left.axes, batch, rows, node.over)
    right = matrices(right, node.right.axes, batch, node.over, columns)
    product = _matmul(left[:, :, :_RUN_OF_TERMS], right[:, :_RUN_OF_TERMS])
    for start in range(_RUN_OF_TERMS, left.shape[2], _RUN_OF_TERMS):
        run = slice(start, start + _RUN_OF_TERMS)
        product += _matmul(left[:, :, run], right[:, run])
    axes = batch + rows + columns
    return product.reshape(shape_of(axes, runs)).transpose([axes.index(axis) for axis in node.axes])


def _matmul(left: Value, right: Value) -> Value:
    """OpenBLAS starts threads for all but small products, and on a busy machine each then waits a millisecond for
    them. So a tile's product is given to it as a stack of thin ones, where that keeps each small enough."""
    count, rows, depth = left.shape
    thin = next((size for size in _THIN_ROWS if rows % size == 0), None)
    if thin and thin * depth * right.shape[-1] <= _UNTHREADED_PRODUCTS:
        stacked = np.matmul(left.reshape(count, rows // thin, thin, depth), right[:, None])
        return stacked.reshape(count, rows, right.shape[-1])
    return np.matmul(left, right)
