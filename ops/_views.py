"""Views that fit an op's operands to a kernel. They take arrays and Tensors alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arguments import Array, Operand, Shape, numbered


def as_array(value: Operand) -> Array:
    """As `np.asarray`, which would end the recording of a call."""
    return value.__array__() if isinstance(value, tw.Tensor) else value


def positional(value: Any, name: str) -> Any:
    """A Tensor with axis names that no other operand has, so that a kernel binds it by position. Others pass."""
    if isinstance(value, tw.Tensor):
        return tw.tensor(value, numbered(name, value.ndim))
    return value


def expand(value: Operand, at: int) -> Operand:
    """With a new axis of size 1, at a position that is not negative."""
    return value.expand_dims(at) if isinstance(value, tw.Tensor) else value[(*[slice(None)] * at, None, ...)]


def move_last(value: Operand, at: int) -> Operand:
    order = with_last(at, value.ndim)
    return value if order is None else value.transpose(order)


def with_last(axis: int, rank: int) -> Shape | None:
    """The order of axes that puts this one last, or None if it is last already."""
    return None if axis >= rank - 1 else (*range(axis), *range(axis + 1, rank), axis)


def with_rank(value: Operand, rank: int) -> Operand:
    """With leading axes of size 1, if it has fewer axes than this."""
    while value.ndim < rank:
        value = expand(value, 0)
    return value


def ordered(value: Operand, names: tuple[str, ...]) -> Operand:
    """A Tensor that has just these axis names, with them in this order. Others pass."""
    if isinstance(value, tw.Tensor) and value.axes != names and sorted(value.axes) == sorted(names):
        return value.transpose(names)
    return value


def ordered_like(value: Operand, like: Operand) -> Operand:
    return ordered(value, like.axes) if isinstance(like, tw.Tensor) else value


def named(result: Operand, names: tuple[str, ...]) -> Operand:
    """A Tensor with these axis names, or an array if there are none."""
    return tw.tensor(result, names) if names else as_array(result)


def broadcast(value: Operand, shape: Shape, name: str) -> Operand:
    if value.shape == shape:
        return value
    if value.ndim > len(shape) or any(old not in (1, new) for old, new in zip(value.shape[::-1], shape[::-1])):
        raise tw.ShapeError(f"{name} has the shape {value.shape}, which does not broadcast to {shape}")
    return value.broadcast_to(shape) if isinstance(value, tw.Tensor) else np.broadcast_to(value, shape)


def common_shape(*shapes: Shape) -> Shape | None:
    """The shape to which these broadcast, if there is one. NumPy's function would tie a recording to their sizes."""
    common = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(common) - len(shape)):
            if common[axis] == 1:
                common[axis] = size
            elif size not in (common[axis], 1):
                return None
    return tuple(common)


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
