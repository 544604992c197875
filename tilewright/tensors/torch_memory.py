"""Arrays over the memory of PyTorch's tensors, and tensors over the memory of results.

`Tensor.numpy()` and `torch.from_numpy` both leave a tensor that can never be resized, so calls share memory in other
ways: an argument is read through its address, a large result is computed in memory that PyTorch allocated, and a small
one is copied.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.backends.geometry import Array
from tilewright.tensors import pool

_COPIED_BYTES = 64 << 10  # a smaller result is copied sooner than a storage is found and attached


class _Memory(ctypes.Array[ctypes.c_char]):
    """The bytes from an address onwards, as the `base` of an array, whose shape and strides select those it needs."""

    _type_ = ctypes.c_char
    _length_ = sys.maxsize // 2
    base: Any  # the tensor or storage that owns them


def _array(owner: Any, shape: tuple[int, ...], strides: Sequence[int] | None, dtype: np.dtype[Any]) -> Array:
    memory: Any = _Memory.from_address(owner.data_ptr())
    memory.base = owner
    return np.ndarray(shape, dtype, memory, 0, strides)


def view(tensor: Any, dtype: np.dtype[Any]) -> Array:
    """An array over a dense CPU tensor. It must not be used once the tensor has been resized."""
    size = dtype.itemsize
    return _array(tensor, tensor.shape, [stride * size for stride in tensor.stride()], dtype)


def owner_of(array: Array) -> Any:
    """The object whose memory the array shows: a torch tensor or storage, or anything else."""
    owner: Any = array
    while (base := getattr(owner, "base", None)) is not None:
        owner = base
    return owner


class StorageBuffer:
    """A buffer of the pool that is a PyTorch storage, and becomes that of the result."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.storage = sys.modules["torch"].UntypedStorage(size)
        self.references_when_free = self._references()

    @staticmethod
    def size_for(size: int) -> int:
        return size  # not rounded, since `torch.save` writes all of a storage

    def _references(self) -> tuple[int, int]:
        """From Python, and from PyTorch's tensors."""
        return sys.getrefcount(self.storage), sys.modules["torch"]._C._storage_Use_Count(self.storage._cdata)

    def is_free(self) -> bool:
        if self._references() != self.references_when_free:
            return False
        # The last result may have been resized, given to NumPy, or shared with another process.
        return self.storage.nbytes() == self.size and self.storage.resizable() and not self.storage.is_shared()

    def lend(self, shape: tuple[int, ...], dtype: np.dtype[Any], size: int, strides: pool.Strides = None) -> Array:
        return _array(self.storage, shape, strides, dtype)


class StoragePool(pool.Pool):
    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any], size: int, strides: pool.Strides = None) -> Array:
        if size < _COPIED_BYTES:
            return pool.POOL.take(shape, dtype, size, strides)
        return super().take(shape, dtype, size, strides)


POOL = StoragePool(buffer_type=StorageBuffer)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.clear)


def to_tensor(array: Array) -> Any:
    """A result as a tensor that can be resized. It is copied unless it lies in a storage, as all large ones do."""
    torch = sys.modules["torch"]
    if array.dtype.kind == "V":  # bfloat16, which `from_numpy` does not take
        return to_tensor(array.view(np.int16)).view(torch.bfloat16)
    tensor, storage = torch.from_numpy(array), owner_of(array)
    # Inside `torch.func`, even a new tensor is a wrapper, which takes no storage.
    if type(storage) is not torch.UntypedStorage or torch._C._are_functorch_transforms_active():
        return tensor.clone()
    offset = (tensor.data_ptr() - storage.data_ptr()) // array.itemsize
    return tensor.set_(storage, offset, tensor.shape, tensor.stride())


def allocation(shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...], size: int) -> tuple[Any, ...]:
    """As `pool.allocation`, for a tensor. No mode or transform of PyTorch's may be active."""
    if size >= _COPIED_BYTES:
        return _take, shape, dtype, size, strides
    torch = sys.modules["torch"]
    steps = tuple(stride // dtype.itemsize for stride in strides)
    # Inductor's code allocates with this, in half the time of `torch.empty_strided`.
    return torch._C._dynamo.guards._empty_strided_cpu, shape, steps, getattr(torch, dtype.name)


def _take(shape: tuple[int, ...], dtype: np.dtype[Any], size: int, strides: tuple[int, ...]) -> Any:
    return to_tensor(POOL.take(shape, dtype, size, strides))
