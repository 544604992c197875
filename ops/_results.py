"""Where an op's result goes, and copies between types and layouts."""

from __future__ import annotations

from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arguments import Library, Operand, Shape
from tilewright.ops._views import check_shape, ordered_like, positional

_KERNELS = Library("precision")

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.type.__name__ == "bfloat16"


def is_row_major_array(value: Any) -> bool:
    """Whether a kernel's own output would be of this kind and layout."""
    return type(value) is np.ndarray and value.flags.c_contiguous


def computed_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which arithmetic on this float type is done."""
    return F64 if dtype.itemsize == 8 else F32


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


def copy(source: Operand, target: Operand, backend: str | None) -> Operand:
    """Fills `target`, by position, and returns it."""
    _KERNELS._convert(positional(source, "x"), out=positional(target, "x"), backend=backend)
    return target


def converted(value: Operand, dtype: np.dtype[Any], backend: str | None) -> Operand:
    return value if value.dtype == dtype else copy(value, tw.empty_like(value, dtype), backend)


def as_numbers(value: Operand) -> Operand:
    """Booleans as 0 and 1, for a kernel that takes numbers. Other types pass."""
    if value.dtype != np.bool_:
        return value
    numbers = np.asarray(value).view(np.uint8)
    return tw.tensor(numbers, value.axes) if isinstance(value, tw.Tensor) else numbers
