"""PyTorch's tensors as the arguments and results of plain kernels and ops. This never imports PyTorch itself."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.backends.c.runtime import openmp
from tilewright.backends.geometry import Array, numpy_dtype
from tilewright.dsl.diagnostics import TileTypeError
from tilewright.dsl.types import DType

_KINDS = {"i": "int", "u": "uint", "f": "float"}
_TORCH_TYPES = {
    "bool" if dtype is DType.bool else "b" * (dtype is DType.bf16) + f"{_KINDS[dtype.kind]}{dtype.bits}": dtype
    for dtype in DType
}


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def torch_element_type(dtype: Any, what: str) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    if name not in _TORCH_TYPES:
        notes = [f"the element types are {' '.join(_TORCH_TYPES)}; convert with .to(...)"]
        raise TileTypeError(f"{what} has elements of type {dtype}, which kernels cannot use", notes=notes)
    return numpy_dtype(_TORCH_TYPES[name])


def from_torch(value: Any, what: str) -> Array:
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
