"""The one place where other people's objects become NumPy arrays, and results go back."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any, cast

import numpy as np

from tilewright.backends.geometry import Array, numpy_dtype
from tilewright.dsl.diagnostics import TileTypeError
from tilewright.dsl.types import DType
from tilewright.tensors import torch_tensors
from tilewright.tensors.stand_ins import StandIn

_ELEMENT_TYPES = {(dtype.kind, dtype.size): dtype for dtype in DType if dtype is not DType.bf16}
_DLPACK_CPU = 1


def element_type(dtype: np.dtype[Any], what: str) -> DType:
    if (found := _element_type(dtype)) is not None:
        return found
    raise TileTypeError(
        f"{what} has elements of type {dtype}, which kernels cannot use",
        notes=[f"the element types are {' '.join(known.name for known in DType)}; convert with .astype(...)"],
    )


@lru_cache(maxsize=64)
def _element_type(dtype: np.dtype[Any]) -> DType | None:
    if dtype.type.__module__ == "numpy":
        return _ELEMENT_TYPES.get((dtype.kind, dtype.itemsize))
    return DType.bf16 if dtype.name == "bfloat16" else None


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """A NumPy dtype from anything that NumPy takes, or from the language's name for it."""
    if isinstance(dtype, str) and dtype in DType.__members__:
        return numpy_dtype(DType[dtype])
    try:
        result: np.dtype[Any] = np.dtype(dtype)
    except TypeError:
        raise TileTypeError(f"{dtype!r} is not an element type") from None
    return numpy_dtype(element_type(result, "the tensor"))


def as_array(value: Any, what: str) -> Array:
    """A plain array over the same memory."""
    if isinstance(value, StandIn):
        return cast(Array, value)
    if isinstance(value, np.ndarray):
        if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):
            raise TileTypeError(f"{what} is a masked array", notes=["kernels cannot see a mask: pass .filled(value)"])
        return np.asarray(value)
    if isinstance(value, np.generic):
        array = np.asarray(value)
        array.flags.writeable = False  # a copy, so a store to it would be lost
        return array
    if torch_tensors.is_torch(value):
        return torch_tensors.from_torch(value, what)
    if hasattr(value, "__dlpack__"):
        if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] != _DLPACK_CPU:
            raise TileTypeError(f"{what} is not in the CPU's memory", notes=["copy it to the CPU first"])
        from tilewright.tensors import dlpack

        try:
            return dlpack.as_array(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise TileTypeError(f"{what} cannot be read through DLPack: {error}") from None
    given = "None" if value is None else f"a Python {type(value).__name__}"
    fix = ["make one with np.asarray(values, dtype=np.float32), or the element type that you need"]
    raise TileTypeError(f"{what} must be an array or a tw.Tensor, and got {given}", notes=[] if value is None else fix)


def is_native(array: Array) -> bool:
    """Whether a backend can use the array where it lies."""
    return (
        array.dtype.isnative
        and array.flags.aligned
        and all(stride % (array.itemsize or 1) == 0 or size <= 1 for size, stride in zip(array.shape, array.strides))
    )


def native_copy(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("="), order="K")
