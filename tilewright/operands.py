"""The one place where other people's objects become NumPy arrays, and results go back."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.backends.c.runtime import openmp
from tilewright.backends.geometry import Array, numpy_dtype
from tilewright.dsl.diagnostics import TileTypeError
from tilewright.dsl.types import DType

_ELEMENT_TYPES = {(dtype.kind, dtype.size): dtype for dtype in DType if dtype is not DType.bf16}
_KINDS = {"i": "int", "u": "uint", "f": "float"}
_TORCH_TYPES = {
    "bool" if dtype is DType.bool else "b" * (dtype is DType.bf16) + f"{_KINDS[dtype.kind]}{dtype.bits}": dtype
    for dtype in DType
}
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


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def torch_element_type(dtype: Any, what: str) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    if name not in _TORCH_TYPES:
        notes = [f"the element types are {' '.join(_TORCH_TYPES)}; convert with .to(...)"]
        raise TileTypeError(f"{what} has elements of type {dtype}, which kernels cannot use", notes=notes)
    return numpy_dtype(_TORCH_TYPES[name])


def as_array(value: Any, what: str) -> Array:
    """A plain array over the same memory."""
    if isinstance(value, np.ndarray):
        if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):
            raise TileTypeError(f"{what} is a masked array", notes=["kernels cannot see a mask: pass .filled(value)"])
        return np.asarray(value)
    if isinstance(value, np.generic):
        array = np.asarray(value)
        array.flags.writeable = False  # a copy, so a store to it would be lost
        return array
    if is_torch(value):
        return _from_torch(value, what)
    if hasattr(value, "__dlpack__"):
        if value.__dlpack_device__()[0] != _DLPACK_CPU:
            raise TileTypeError(f"{what} is not in the CPU's memory", notes=["copy it to the CPU first"])
        from tilewright import dlpack

        try:
            return dlpack.as_array(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise TileTypeError(f"{what} cannot be read through DLPack: {error}") from None
    given = "None" if value is None else f"a Python {type(value).__name__}"
    fix = ["make one with np.asarray(values, dtype=np.float32), or the element type that you need"]
    raise TileTypeError(f"{what} must be an array or a tw.Tensor, and got {given}", notes=[] if value is None else fix)


def _from_torch(value: Any, what: str) -> Array:
    torch = sys.modules["torch"]
    if not value.is_cpu:
        raise TileTypeError(f"{what} is on the device {value.device}", notes=["kernels run on the CPU: pass .cpu()"])
    if value.requires_grad:
        if torch.is_grad_enabled():
            raise TileTypeError(
                f"{what} needs a gradient, which a kernel call does not record",
                notes=[
                    "pass .detach(), or call under torch.no_grad()",
                    "for gradients, use the ops of tilewright.torch, or its custom_op(kernel, backward)",
                ],
            )
        value = value.detach()
    try:
        if value.dtype is torch.bfloat16:  # which NumPy cannot take as it is
            array: Array = value.view(torch.int16).numpy().view(numpy_dtype(DType.bf16))
        else:
            array = value.numpy()
    except (RuntimeError, TypeError) as error:
        torch_element_type(value.dtype, what)
        traced = ["where PyTorch traces the call, use tilewright.torch.custom_op(kernel)"]
        notes = traced if type(value) is not torch.Tensor or "storage" in str(error) else []
        raise TileTypeError(f"{what} cannot be read as an array: {error}", notes=notes) from None
    openmp.borrow()
    return array


def to_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.itemsize == 2 and array.dtype.name == "bfloat16":  # `name` takes microseconds
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Hides a function from `torch.compile`, which would put tensors of its own in the place of the arrays."""
    hidden: list[Callable[..., Any]] = []

    def call(*args: Any) -> Any:
        if "torch._dynamo" not in sys.modules:
            return function(*args)
        if not hidden:
            hidden.append(sys.modules["torch"].compiler.disable(function))
        return hidden[0](*args)

    return call


def note_write(value: object) -> None:
    """Tells autograd that a tensor has changed, so that it refuses a gradient that needed the old values."""
    if is_torch(value):
        sys.modules["torch"].autograd.graph.increment_version(value)


def is_native(array: Array) -> bool:
    """Whether a backend can use the array where it lies."""
    return (
        array.dtype.isnative
        and array.flags.aligned
        and all(stride % (array.itemsize or 1) == 0 for size, stride in zip(array.shape, array.strides) if size > 1)
    )


def native_copy(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("="), order="K")
