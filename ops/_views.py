"""Views that fit an op's operands to a kernel, and its result to the caller. They take arrays and Tensors alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arguments import Operand, Shape, numbered


def positional(value: Any, name: str) -> Any:
    """A Tensor with axis names that no other operand has, so that a kernel binds it by position. Others pass."""
    if isinstance(value, tw.Tensor):
        return tw.tensor(value, numbered(name, value.ndim))
    return value


def expand(value: Operand, at: int) -> Operand:
    """With a new axis of size 1, at a position that is not negative."""
    return value.expand_dims(at) if isinstance(value, tw.Tensor) else value[(*[slice(None)] * at, None, ...)]


def move_last(value: Operand, at: int) -> Operand:
    return value.transpose((*range(at), *range(at + 1, value.ndim), at))


def ordered(value: Operand, names: tuple[str, ...]) -> Operand:
    """A Tensor that has just these axis names, with them in this order. Others pass."""
    if isinstance(value, tw.Tensor) and value.axes != names and sorted(value.axes) == sorted(names):
        return value.transpose(names)
    return value


def ordered_like(value: Operand, like: Operand) -> Operand:
    return ordered(value, like.axes) if isinstance(like, tw.Tensor) else value


def broadcast(value: Operand, shape: Shape, name: str) -> Operand:
    if value.shape == shape:
        return value
    if value.ndim > len(shape) or any(old not in (1, new) for old, new in zip(value.shape[::-1], shape[::-1])):
        raise tw.ShapeError(f"{name} has the shape {value.shape}, which does not broadcast to {shape}")
    return value.broadcast_to(shape) if isinstance(value, tw.Tensor) else np.broadcast_to(value, shape)


def check_shape(value: Operand, shape: Shape, name: str) -> None:
    if value.shape != shape:
        raise tw.ShapeError(f"{name} must have the shape {shape}, and got {value.shape}")


def by_name(value: Operand, axes: Sequence[str], name: str) -> Operand:
    """A Tensor with its axes in this order, which must be their names. An array has them in this order already."""
    if not isinstance(value, tw.Tensor) or value.axes == tuple(axes):
        return value
    if sorted(value.axes) != sorted(axes):
        raise tw.LayoutError(
            f"{name} needs the axes ({', '.join(axes)}), in any order, and got ({', '.join(value.axes)})",
            notes=["tw.tensor(array, names) names the axes as they stand in the array; it also renames a Tensor's"],
        )
    return value.transpose(tuple(axes))


def spatial_axes(value: Operand, rank: int, others: str) -> tuple[str, ...]:
    """(d, h, w), (h, w) or (w). A Tensor may give a lone spatial axis any name that is not in `others`."""
    if rank == 1 and isinstance(value, tw.Tensor):
        own = tuple(axis for axis in value.axes if axis not in tuple(others))
        if len(own) == 1:
            return own
    return tuple("dhw"[-rank:])


class Frame:
    """How the caller lists the axes of an image with `rank` spatial axes, and the views to and from a kernel's way.

    Kernels see (n, c, h, w) or (n, c, d, h, w): an unbatched image gains `n`, and one with a single spatial axis `h`.
    """

    __slots__ = ("added", "axes", "image", "kernel_axes", "listed")

    def __init__(self, image: Operand, rank: int, name: str = "input") -> None:
        self.axes = ("n", "c", *spatial_axes(image, rank, "nc"))
        if image.ndim not in (rank + 1, rank + 2):
            raise tw.ShapeError(
                f"{name} must have the axes ({', '.join(self.axes)}), or ({', '.join(self.axes[1:])}) without a batch, "
                f"and got the shape {image.shape}"
            )
        unbatched = image.ndim == rank + 1
        self.axes = self.axes[unbatched:]
        self.added = (0,) * unbatched + (2,) * (rank == 1)
        self.kernel_axes = "ncdhw" if rank == 3 else "nchw"
        self.listed = image.axes if isinstance(image, tw.Tensor) else None
        self.image = self.view(image, name)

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
            return tw.tensor(value, self.kernel_axes)
        return value

    def operand(self, value: Operand, shape: Shape, name: str) -> Operand:
        """The kernel's view of a tensor that broadcasts to the result, whose shape is `shape` to the kernel."""
        if value.ndim < len(self.axes):
            if isinstance(value, tw.Tensor):
                for axis in self.axes:
                    value = value if axis in value.axes else value.expand_dims(0, axis)
            else:
                value = value[(*[None] * (len(self.axes) - value.ndim), ...)]
        return broadcast(self.view(value, name), shape, name)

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
            array = np.asarray(value) if isinstance(value, tw.Tensor) else value
            return array.squeeze(self.added) if self.added else array
        if self.added or not isinstance(value, tw.Tensor):
            value = tw.tensor(value.squeeze(self.added), self.axes)
        return by_name(value, self.listed, "the result")
