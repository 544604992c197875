"""Operations across axes. A tile is an array with a dimension for each of its axes, in their order."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from tilewright.backends import numbers
from tilewright.backends.numbers import Value
from tilewright.dsl import ir

Runs = Mapping[ir.Axis, range]  # the coordinates that each axis has at the moment

_UNTHREADED_PRODUCTS = 2**18


def shape_of(axes: ir.Axes, runs: Runs) -> tuple[int, ...]:
    return check_size(tuple([runs[axis].stop - runs[axis].start for axis in axes]))


def check_size(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Where no memory could hold a tile, NumPy raises other errors than MemoryError."""
    if math.prod([size or 1 for size in shape]) >= 2**59:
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


def reduce(node: ir.Reduce, value: Value, runs: Runs) -> Value:
    dims = tuple(node.value.axes.index(axis) for axis in node.over)
    dtype = numbers.STORAGE[node.dtype]
    match node.op:
        case "sum":  # NumPy sums pairwise along one axis only, so f32 would drift along the others
            return np.add.reduce(value, dims, np.float64 if node.dtype.is_float else dtype).astype(dtype)
        case "prod":
            return np.multiply.reduce(value, dims, dtype)
        case "any":
            return np.logical_or.reduce(value, dims)
        case "all":
            return np.logical_and.reduce(value, dims)
        case "max" | "min":
            low, high = (-np.inf, np.inf) if node.dtype.is_float else (0, 1) if dtype.kind == "b" else node.dtype.limits
            return value.max(dims, initial=low) if node.op == "max" else value.min(dims, initial=high)
    coordinates = runs[node.over[0]]
    if not coordinates:
        return np.full(shape_of(node.axes, runs), -1, dtype)
    return (value.argmax(dims[0]) if node.op == "argmax" else value.argmin(dims[0])) + np.int64(coordinates.start)


def dot(node: ir.Dot, left: Value, right: Value, runs: Runs) -> Value:
    batch = tuple(axis for axis in node.axes if axis in node.left.axes and axis in node.right.axes)
    rows = tuple(axis for axis in node.axes if axis not in node.right.axes)
    columns = tuple(axis for axis in node.axes if axis not in node.left.axes)

    def matrices(value: Value, own: ir.Axes, *groups: ir.Axes) -> Value:
        axes = ir.union(own, node.over)
        ordered = spread(value, own, axes, runs).transpose([axes.index(axis) for group in groups for axis in group])
        stack = ordered.reshape([math.prod(shape_of(group, runs)) for group in groups])
        # NumPy would sum a broadcast or reversed operand one term at a time, which is slow and rounds badly.
        awkward = any(stride <= 0 and size > 1 for stride, size in zip(stack.strides[1:], stack.shape[1:]))
        return stack.copy() if awkward else stack

    product = _matmul(
        matrices(left, node.left.axes, batch, rows, node.over),
        matrices(right, node.right.axes, batch, node.over, columns),
    )
    axes = batch + rows + columns
    return product.reshape(shape_of(axes, runs)).transpose([axes.index(axis) for axis in node.axes])


def _matmul(left: Value, right: Value) -> Value:
    """OpenBLAS starts threads for all but small products, and on a busy machine each then waits a millisecond for
    them. So a tile's product is given to it as a stack of thin ones, where that keeps each small enough."""
    count, rows, depth = left.shape
    thin = math.gcd(rows, 16)
    if thin >= 8 and thin * depth * right.shape[-1] <= _UNTHREADED_PRODUCTS:
        return np.matmul(left.reshape(count, rows // thin, thin, depth), right[:, None])
    return np.matmul(left, right)
