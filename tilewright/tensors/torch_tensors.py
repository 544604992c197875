"""Which of PyTorch's tensors a plain kernel or op may read, and what PyTorch must know of a write.

PyTorch sees nothing of a plain call. So wherever it would have to, for a gradient, a tangent or a trace, the call is
refused. This module never imports PyTorch itself.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from tilewright.backends.c.runtime import openmp
from tilewright.backends.geometry import Array, numpy_dtype
from tilewright.backends.symbols import Untraceable
from tilewright.dsl.diagnostics import TileTypeError
from tilewright.dsl.types import DType
from tilewright.tensors import torch_memory

_ELEMENT_TYPES = {
    "bool": DType.bool,
    **{f"int{bits}": DType[f"i{bits}"] for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": DType[f"u{bits}"] for bits in (8, 16, 32, 64)},
    **{f"float{bits}": DType[f"f{bits}"] for bits in (16, 32, 64)},
    "bfloat16": DType.bf16,
}
_known_types: dict[Any, np.dtype[Any]] = {}  # by PyTorch's dtype

_USE_AN_OP = "use the ops of tilewright.torch, or its custom_op(kernel)"


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def torch_element_type(dtype: Any, what: str) -> np.dtype[Any]:
    if dtype not in _known_types:
        name = str(dtype).removeprefix("torch.")
        if name not in _ELEMENT_TYPES:
            notes = [f"the element types are {' '.join(_ELEMENT_TYPES)}; convert with .to(...)"]
            raise TileTypeError(f"{what} has elements of type {dtype}, which kernels cannot use", notes=notes)
        _known_types[dtype] = numpy_dtype(_ELEMENT_TYPES[name])
    return _known_types[dtype]


def from_torch(value: Any, what: str) -> Array:
    """The tensor's values, for the length of one call: over its memory, or in a read-only copy if it is lazy."""
    torch = sys.modules["torch"]
    if _is_tracing(torch):
        message = f"PyTorch is tracing, and would take the result of this call on {what} for a constant"
        raise TileTypeError(message, notes=[_USE_AN_OP])
    stored = value if _holds_its_values(torch, value) else _computed(torch, value, what)
    dtype = torch_element_type(stored.dtype, what)
    if value.requires_grad and torch.is_grad_enabled():
        raise TileTypeError(
            f"{what} needs a gradient, which a kernel call does not record",
            notes=[
                "pass .detach(), or call under torch.no_grad()",
                "for gradients, use the ops of tilewright.torch, or its custom_op(kernel, backward)",
            ],
        )
    if torch.autograd.forward_ad._current_level >= 0:
        refuse_tangent(value, what)
    if not stored.data_ptr() and stored.numel():
        raise TileTypeError(f"{what} has no memory: its storage was freed")
    openmp.borrow()
    array = torch_memory.view(stored, dtype)
    if stored is not value:
        array.flags.writeable = False  # a store to the copy would be lost
    return array


def refuse_tangent(tensor: Any, what: str) -> None:
    if sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise TileTypeError(
            f"{what} has a tangent, and kernels have no forward-mode derivative",
            notes=["use reverse mode, or pass .detach() if the tangent is not to flow through this call"],
        )


def _is_tracing(torch: Any) -> bool:
    if torch._C._is_tracing():  # torch.jit.trace
        return True
    # Every other tracer is a mode. Modes are rare, and counting them is quicker than asking which they are.
    if not torch._C._len_torch_dispatch_stack() and not torch._C._is_torch_function_mode_enabled():
        return False
    kinds = torch._C._TorchDispatchModeKey
    if torch._ops._get_dispatch_mode_pre_dispatch(kinds.PROXY) is not None:
        return True
    return any(torch._C._get_dispatch_mode(kind) is not None for kind in (kinds.PROXY, kinds.FAKE, kinds.FUNCTIONAL))


def _holds_its_values(torch: Any, tensor: Any) -> bool:
    """Whether the tensor's memory, read by its strides, is what it means.

    Whatever changes that meaning, such as a device, sparsity, a lazy sign or a wrapper, adds a dispatch key.
    """
    if torch._C._dispatch_keys(tensor).raw_repr() & ~_ordinary_keys():
        return False
    return type(tensor) is torch.Tensor or not _is_causal_mask(tensor)


@cache
def _ordinary_keys() -> int:
    torch_c = sys.modules["torch"]._C
    keys = torch_c.DispatchKeySet(torch_c.DispatchKey.CPU)
    for name in ("AutogradCPU", "ADInplaceOrView", "AutocastCPU"):
        keys = keys.add(getattr(torch_c.DispatchKey, name))
    bits: int = keys.raw_repr()
    return bits


def _is_causal_mask(tensor: Any) -> bool:
    """Such a mask is a tensor in name only: its memory is never filled, and its shape is not the mask's."""
    masks = sys.modules.get("torch.nn.attention.bias")
    return masks is not None and isinstance(tensor, masks.CausalBias)


def _computed(torch: Any, tensor: Any, what: str) -> Any:
    """An ordinary tensor with the values of a lazy one. All other kinds are refused."""
    if _is_causal_mask(tensor):
        return tensor._materialize(torch.device("cpu"))
    if not tensor.is_cpu:
        raise TileTypeError(f"{what} is on the device {tensor.device}", notes=["kernels run on the CPU: pass .cpu()"])
    if tensor.is_nested:
        raise TileTypeError(f"{what} is a nested tensor", notes=["pass .to_padded_tensor(0), or each of .unbind()"])
    if tensor.layout is not torch.strided:
        raise TileTypeError(f"{what} has the layout {tensor.layout}", notes=["pass .to_dense()"])
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise TileTypeError(f"{what} comes from a transform of torch.func, such as vmap or jvp", notes=[_USE_AN_OP])
    torch_element_type(tensor.dtype, what)  # names the cause for a quantised or conjugated tensor
    if tensor.is_neg() or tensor._is_zerotensor():
        copy = tensor.detach().clone()
        if _holds_its_values(torch, copy):
            return copy
    raise TileTypeError(
        f"{what} is a {type(tensor).__name__} that does not hold its values in memory",
        notes=[f"pass an ordinary tensor; where PyTorch traces the call, {_USE_AN_OP}"],
    )


def pin(tensor: Any) -> None:
    """Forbids resizing the tensor, which would free the memory under an array that outlives the call."""
    torch = sys.modules["torch"]
    if _holds_its_values(torch, tensor):
        plain = tensor.detach()
        (plain.view(torch.int16) if plain.dtype is torch.bfloat16 else plain).numpy()


def note_write(array: Array) -> None:
    """If the memory is a torch tensor's, tells autograd, so that it refuses a gradient that needed the old values."""
    if "torch" in sys.modules and is_torch(owner := torch_memory.owner_of(array)):
        note_change(owner)


def note_change(tensor: Any) -> None:
    sys.modules["torch"].autograd.graph.increment_version(tensor)


def ordinary_types() -> tuple[type, ...]:
    """The classes whose tensors a recorded call may take. There are none until PyTorch has been imported."""
    parameter = getattr(sys.modules.get("torch.nn"), "Parameter", None)
    return () if parameter is None else (sys.modules["torch"].Tensor, parameter)


def replay_conditions(tensors: Sequence[Any]) -> tuple[Callable[..., bool], list[tuple[Callable[[], object], object]]]:
    """When other tensors pass `from_torch` as these have, and are read in place too.

    Gives a test that takes the tensors, and functions with what each must return. The test is that of `torch.compile`:
    for the same class, element type and `requires_grad`, and the same dispatch keys, with those that the thread adds
    while it traces or transforms.
    """
    torch = sys.modules["torch"]
    conditions: list[tuple[Callable[[], object], object]] = [
        (torch._C._len_torch_dispatch_stack, 0),
        (torch._C._is_torch_function_mode_enabled, False),
        (partial(vars(torch.autograd.forward_ad).get, "_current_level"), -1),
    ]
    if any(tensor.requires_grad for tensor in tensors):
        conditions.append((torch.is_grad_enabled, False))
    is_ordinary = all(type(tensor) in ordinary_types() and _holds_its_values(torch, tensor) for tensor in tensors)
    is_usual = all(read() is usual for read, usual in conditions) and not torch._C._are_functorch_transforms_active()
    if not is_ordinary or not is_usual:
        raise Untraceable
    free = [[None] * tensor.ndim for tensor in tensors]
    guards = torch._C._dynamo.guards.TensorGuards(*tensors, dynamic_dims_sizes=free, dynamic_dims_strides=free)
    return guards.check, conditions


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
