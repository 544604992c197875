"""Element types, and conversions between them."""

from __future__ import annotations

from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arguments import Library, Operand
from tilewright.ops._layouts import keep_layout
from tilewright.ops._views import as_array

_KERNELS = Library("precision")

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.type.__name__ == "bfloat16"


def computed_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which arithmetic on this float type is done."""
    return F64 if dtype.itemsize == 8 else F32


def copy(source: Operand, dtype: np.dtype[Any], like: Operand, out: Operand | None, backend: str | None) -> Operand:
    """The elements of `source` in this type, in `out` or else in the layout of `like`."""
    return keep_layout(_KERNELS._convert, (source,), (), out, backend, like=like, dtype=dtype)


def converted(value: Operand, dtype: np.dtype[Any], backend: str | None) -> Operand:
    return value if value.dtype == dtype else copy(value, dtype, value, None, backend)


def as_numbers(value: Operand) -> Operand:
    """Booleans as 0 and 1, for a kernel that takes numbers. Other types pass. It may be a copy."""
    if value.dtype != np.bool_:
        return value
    numbers = as_array(value).view(np.uint8)
    return tw.tensor(numbers, value.axes) if isinstance(value, tw.Tensor) else numbers


def as_booleans(numbers: Operand, like: Operand, out: Operand | None, backend: str | None) -> Operand:
    """The way back from `as_numbers`, in `out` or else in the layout of `like`."""
    return keep_layout(_KERNELS._as_booleans, (numbers,), (), out, backend, like=like, shape=numbers.shape)


def named_type(dtype: Any) -> np.dtype[Any]:
    """A `dtype=` option, which may be NumPy's, PyTorch's or a name."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.").replace("bfloat16", "bf16")
    found: np.dtype[Any] = tw.empty_like(np.empty(0), dtype).dtype  # empty_like knows every name for a type
    return found
