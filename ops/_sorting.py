"""Sorting, the largest few, and running sums."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.ops._arguments import Axis, Library, Operand, Shape, axis_of, flag, integer, op
from tilewright.ops._layouts import destination, keep_layout, kernels_view
from tilewright.ops._types import as_booleans, as_numbers, is_float, named_type
from tilewright.ops._views import with_last

_KERNELS = Library("sorting")
_I64 = np.dtype(np.int64)


class Sorted(NamedTuple):
    values: Any
    indices: Any


def sort(
    input: Any,
    dim: Axis = None,
    descending: bool = False,
    *,
    stable: bool = True,
    axis: Axis = None,
    out: Any = None,
    backend: str | None = None,
) -> Sorted:
    """The elements in order along one axis, and their `int64` positions, as `values` and `indices`.

    Equal elements keep their order. As in PyTorch, NaN is greater than any number. Both results have the layout and
    axes of `input`.

    Args:
        dim: a position, or a Tensor's name for it; by default the last. `axis` is another name for this.
        stable: has no effect, since the sort is always stable.
        out: a pair of destinations.
    """
    return Sorted(*_ranked(input, None, axis, dim, flag(descending, "descending"), *_pair(out), backend=backend))


def topk(
    input: Any,
    k: int,
    dim: Axis = None,
    largest: bool = True,
    sorted: bool = True,
    *,
    axis: Axis = None,
    out: Any = None,
    backend: str | None = None,
) -> Sorted:
    """The first `k` along one axis of what `sort` gives, as `values` and `indices`.

    Args:
        dim: a position, or a Tensor's name for it; by default the last. `axis` is another name for this.
        largest: if false, gives the smallest.
        sorted: has no effect, since the results are always in order.
        out: a pair of destinations.
    """
    k, largest = integer(k, "k", 0), flag(largest, "largest")
    return Sorted(*_ranked(input, k, axis, dim, largest, *_pair(out), backend=backend))


@op("input")
def cumsum(
    input: Any, dim: Axis = None, *, axis: Axis = None, dtype: Any = None, out: Any = None, backend: str | None = None
) -> Any:
    """The running sum along one axis. The result has the layout and axes of `input`.

    Args:
        dim: a position, or a Tensor's name for it; by default the last. `axis` is another name for this.
        dtype: the type to convert `input` to first. By default floats keep theirs, and all others become `int64`.
    """
    if dtype is not None:
        dtype = named_type(dtype)
    elif out is not None:
        dtype = out.dtype
    else:
        dtype = input.dtype if is_float(input.dtype) else _I64
    order = with_last(axis_of(input, axis, dim), input.ndim)
    return keep_layout(
        _KERNELS.cumsum_rows, (as_numbers(input),), (), out, backend, like=input, dtype=dtype, order=order, rank=1
    )


def _pair(out: Any) -> tuple[Any, Any]:
    if out is None:
        return None, None
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise tw.TileTypeError("out must be a pair of destinations, for the values and for the indices")
    return out[0], out[1]


@op("input", "values", "indices", optional=("values", "indices"))
def _ranked(
    input: Operand,
    k: int | None,
    axis: Axis,
    dim: Axis,
    descending: bool,
    values: Operand | None,
    indices: Operand | None,
    *,
    out: None = None,
    backend: str | None,
) -> tuple[Operand, Operand]:
    """The first `k` in order, or all."""
    at = axis_of(input, axis, dim)
    shape: Shape = input.shape
    if k is not None and k > (shape[at] if shape else 1):
        raise tw.ShapeError(f"k is {k}, but axis {at} of the shape {shape} has fewer elements")
    if k is not None and shape:
        shape = (*shape[:at], k, *shape[at + 1 :])
    results = destination(input, values, shape), destination(input, indices, shape, _I64)
    order = with_last(at, input.ndim)
    is_boolean = input.dtype == np.bool_  # kernels are generic over numbers only
    numbers = tw.empty_like(input, np.uint8, shape) if is_boolean else results[0]
    x, *views = (kernels_view(one, f"x{i}", order, 1) for i, one in enumerate((as_numbers(input), numbers, results[1])))
    if k is None or not shape:
        _KERNELS.sort_rows(x, descending, out=tuple(views), backend=backend)
    else:
        _KERNELS.topk(x, k, descending, out=tuple(views), backend=backend)
    if is_boolean:
        as_booleans(numbers, input, results[0], backend)
    return results if values is None or indices is None else (values, indices)
