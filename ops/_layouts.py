"""How an op's result gets the layout and axes of its input, and is an array or a Tensor as that is.

`keep_layout` runs a kernel that takes its tensors by position. `Frame.run` runs one that takes an image `in L`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arguments import Operand, Shape, memoised
from tilewright.ops._views import (
    as_array,
    broadcast,
    by_name,
    check_shape,
    expand,
    ordered_like,
    positional,
    spatial_axes,
    with_rank,
)


def keep_layout(
    kernel: tw.Kernel,
    tensors: Sequence[Operand],
    options: Sequence[Any],
    out: Operand | None,
    backend: str | None,
    *,
    like: Operand | None = None,
    shape: Shape | None = None,
    dtype: Any = None,
    order: Shape | None = None,
    rank: int = 0,
) -> Operand:
    """`kernel(*tensors, *options)`, in `out` or else in a new tensor with the layout and axes of the first one.

    Args:
        like: gives the layout and axes instead.
        shape: that of the result, if it is another.
        dtype: that of the result, if the kernel cannot tell it from its arguments.
        order: the axes of `tensors` and of the result, in the order in which the kernel takes them.
        rank: the kernel needs this many axes, and gets leading ones of size 1 where there are fewer.
    """
    if like is None:
        like = tensors[0]
    is_plain = out is None and dtype is None and isinstance(tensors[0], np.ndarray)
    if is_plain and isinstance(like, np.ndarray) and like.ndim >= rank:
        # A kernel's own output is row-major, and costs less than a destination does.
        if order is None and like.flags.c_contiguous:
            return as_array(kernel(*tensors, *options, backend=backend))
        if order is not None and like.transpose(order).flags.c_contiguous:
            views = [one.transpose(order) for one in tensors]
            return as_array(kernel(*views, *options, backend=backend)).transpose(_inverse(order))
    result = destination(like, out, shape, dtype)
    views = [kernels_view(one, f"x{at}", order, rank) for at, one in enumerate(tensors)]
    kernel(*views, *options, out=kernels_view(result, "out", order, rank), backend=backend)
    return result


def destination(like: Operand, out: Operand | None, shape: Shape | None = None, dtype: Any = None) -> Operand:
    """`out`, checked and with its axes ordered as in `like`, or else a new tensor in the layout of `like`."""
    if out is None:
        return tw.empty_like(like, dtype, shape)
    out = ordered_like(out, like)
    check_shape(out, like.shape if shape is None else shape, "out")
    wanted = like.dtype if dtype is None else dtype
    if out.dtype.type is not wanted.type and out.dtype.name != wanted.name:
        raise tw.TileTypeError(f"out must have elements of type {wanted.name}, and got {out.dtype.name}")
    return out


def kernels_view(value: Operand, name: str, order: Shape | None, rank: int) -> Any:
    if order is not None:
        value = value.transpose(order)
    return positional(with_rank(value, rank), name)


@memoised
def _inverse(order: Shape) -> Shape:
    return tuple(map(order.index, range(len(order))))


class Frame:
    """How the caller lists the axes of an image with `rank` spatial axes, and the views to and from a kernel's way.

    Kernels see (n, c, h, w) or (n, c, d, h, w): an unbatched image gains `n`, and one with a single spatial axis `h`.
    """

    __slots__ = ("added", "axes", "image", "listed")

    def __init__(self, image: Operand, rank: int, name: str = "input") -> None:
        self.axes: tuple[str, ...]  # those that the caller has, in the kernel's order
        self.added: Shape  # where the kernel has an axis that the caller lacks
        self.listed: tuple[str, ...] | None  # a Tensor's axes
        self.image: Operand  # as the kernel sees it
        self.axes = ("n", "c", *spatial_axes(image, rank, "nc"))
        if image.ndim not in (rank + 1, rank + 2):
            raise tw.ShapeError(
                f"{name} must have the axes ({', '.join(self.axes)}), or ({', '.join(self.axes[1:])}) without a batch, "
                f"and got the shape {image.shape}"
            )
        unbatched = image.ndim == rank + 1
        if unbatched:
            self.axes = self.axes[1:]
        self.added = (0,) if unbatched else ()
        if rank == 1:
            self.added += (2,)
        self.listed = image.axes if isinstance(image, tw.Tensor) else None
        self.image = self.view(image, name)

    def run(
        self, kernel: tw.Kernel, arguments: Sequence[Any], shape: Shape, out: Operand | None, backend: str | None
    ) -> Operand:
        """`kernel(image, *arguments)`, whose result has this shape to the kernel."""
        if out is None:
            return self.result(kernel(self.image, *arguments, backend=backend))
        kernel(self.image, *arguments, out=self.destination(out, shape), backend=backend)
        return out

    def view(self, value: Operand, name: str) -> Operand:
        """The kernel's view of a tensor like the image. An array lists its axes as the image does."""
        if value.ndim != len(self.axes):
            axes = ", ".join(self.listed or self.axes)
            raise tw.ShapeError(f"{name} must have the axes ({axes}), and got the shape {value.shape}")
        if isinstance(value, tw.Tensor):
            value = by_name(value, self.axes, name)
        elif self.listed:
            value = value.transpose([self.listed.index(axis) for axis in self.axes])
        for at in self.added:
            value = expand(value, at)
        if isinstance(value, tw.Tensor) and self.added:
            return tw.tensor(value, "ncdhw" if value.ndim == 5 else "nchw")
        return value

    def operand(self, value: Operand, shape: Shape, name: str) -> Operand:
        """The kernel's view of a tensor that broadcasts to the result, whose shape is `shape` to the kernel."""
        if isinstance(value, tw.Tensor) and value.ndim < len(self.axes):
            for axis in self.axes:
                if axis not in value.axes:
                    value = value.expand_dims(0, axis)
        return broadcast(self.view(with_rank(value, len(self.axes)), name), shape, name)

    def destination(self, out: Operand | None, shape: Shape) -> Operand | None:
        """The kernel's view of `out=`, if there is one."""
        if out is None:
            return None
        view = self.view(out, "out")
        if view.shape != shape:
            raise tw.ShapeError(f"out must have the shape {self.callers_shape(shape)}, and got {out.shape}")
        return view

    def callers_shape(self, shape: Shape) -> Shape:
        sizes = dict(zip(self.axes, (size for at, size in enumerate(shape) if at not in self.added)))
        return tuple(sizes[axis] for axis in self.listed or self.axes)

    def kernels_shape(self, shape: Shape, name: str) -> Shape:
        if len(shape) != len(self.axes):
            raise tw.ShapeError(f"{name} must have sizes for ({', '.join(self.listed or self.axes)}), and got {shape}")
        sizes = [shape[(self.listed or self.axes).index(axis)] for axis in self.axes]
        for at in self.added:
            sizes.insert(at, 1)
        return tuple(sizes)

    def result(self, value: Operand) -> Operand:
        """A kernel's result with the caller's axes: a Tensor if the image is one, and else an array."""
        if self.listed is None:
            array = as_array(value)
            return array.squeeze(self.added) if self.added else array
        if self.added or not isinstance(value, tw.Tensor):
            value = tw.tensor(value.squeeze(self.added), self.axes)
        return by_name(value, self.listed, "the result")
