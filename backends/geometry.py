"""Where a tensor's elements lie in memory: all that a backend is told about an argument before it runs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tilewright.dsl.diagnostics import LayoutError
from tilewright.dsl.ir import Number, View
from tilewright.dsl.types import DType

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


class Strand(NamedTuple):
    """One axis of an array. A coordinate is split into digits by `blocks`, and each digit has a stride."""

    extent: int
    strides: tuple[int, ...]  # in elements, most significant digit first; one more than `blocks`
    blocks: tuple[int, ...] = ()  # as `Layout.blocks`; memory exists for the whole of the last block


# A dimension is one strand or, for a `*B` group, any number of them in logical order.
Dim: TypeAlias = tuple[Strand, ...]
Geometry: TypeAlias = tuple[Dim, ...]

# What a backend's `prepare(kernel, geometries, sizes)` returns. It takes one array for each of `kernel.tensors`, whose
# data pointer is the element at coordinate zero, and a value for each of `kernel.scalars`. Outputs arrive unfilled.
Runner: TypeAlias = Callable[[Sequence[Array], Sequence[Number]], None]


@functools.cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype is DType.bf16:
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(f"{dtype.kind}{dtype.size}")


def extent(dim: Dim) -> int:
    return math.prod(strand.extent for strand in dim)


def digit_counts(size: int, blocks: tuple[int, ...]) -> tuple[int, ...]:
    """How many values each digit of an axis has in memory, padding included."""
    return (-(-size // math.prod(blocks)), *blocks)


def row_major(shape: Sequence[int], stride: int = 1) -> Geometry:
    """Dimensions that follow one another, the last with the given stride."""
    return tuple((Strand(size, (stride * math.prod(shape[dim + 1 :]),)),) for dim, size in enumerate(shape))


def even_stride(strands: Sequence[Strand]) -> int | None:
    """The distance between neighbours when the strands are read as one axis, or None if that varies."""
    if any(strand.extent == 0 for strand in strands):
        return 1
    step: int | None = None
    covered = 1
    for strand in reversed(strands):
        weight = 1
        for stride, count in zip(reversed(strand.strides), (*reversed(strand.blocks), strand.extent)):
            if weight < strand.extent and count > 1:
                step = stride if step is None else step
                if stride != step * covered * weight:
                    return None
            weight *= count
        covered *= strand.extent
    return 1 if step is None else step


def view_geometry(view: View, source: Geometry, shape: Sequence[int]) -> Geometry:
    """The geometry of `view.tensor`, which has this shape. Raises LayoutError if the source's strides give no view."""
    if 0 in shape:
        return row_major(shape)
    dims: list[Dim] = []
    first = 0
    for taken, given in view.groups:
        strands = tuple(strand for dim in source[first : first + taken] for strand in dim)
        first += taken
        if given == 1 and (taken == 1 or not view.strict):
            dims.append(strands)
            continue
        stride = even_stride(strands)
        if stride is None:
            raise LayoutError(
                f"cannot view {view.source.name}, of shape {tuple(map(extent, source))}, as {tuple(shape)}: "
                "the axes to be reshaped are not evenly spaced in memory",
                view.span,
                notes=["copy it first: relayout(...) in the kernel, or np.ascontiguousarray(...) at the call"],
            )
        dims += row_major(shape[len(dims) : len(dims) + given], stride)
    return tuple(dims)
