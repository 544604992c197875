"""Temporary buffers share one block of memory, the arena, which is kept from call to call."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from tilewright.backends.geometry import Array
from tilewright.tensors import torch_memory
from tilewright.tensors.pool import ALIGNMENT
from tilewright.tensors.torch_tensors import torch_element_type
from tilewright.torch.compiler.steps import Task, View
from tilewright.torch.compiler.values import Buffer

_LEAST_POOLED_BYTES = 256 << 10  # `malloc` keeps the pages of smaller ones


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def lifetimes(tasks: Sequence[Task]) -> dict[Buffer, tuple[int, int]]:
    """The first and the last task that touches each temporary buffer, in the order of the first."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for at, task in enumerate(tasks):
        for root in [one.buffer.root for one in task.tensors if isinstance(one, View)]:
            if root.role == "temporary":
                spans[root] = spans.get(root, (at,))[0], at
    return spans


def place(spans: dict[Buffer, tuple[int, int]], size_of: Callable[[Buffer], int]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the bytes that all need. The lowest gap is the likeliest to be in the cache."""
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []  # the start, the end and the last task of each, by start
    total = 0
    for buffer, (first, last) in spans.items():
        live = [block for block in live if block[2] >= first]
        size, offset = aligned(size_of(buffer)), 0
        for start, end, _ in live:
            if start - offset >= size:
                break
            offset = end
        bisect.insort(live, (offset, offset + size, last))
        offsets[buffer], total = offset, max(total, offset + size)
    return offsets, total


class Arena:
    def __init__(self, size: int) -> None:
        self.size = size
        self._memory = np.empty(size + ALIGNMENT, np.uint8)
        self.address = aligned(self._memory.ctypes.data)


_idle: list[Arena] = []  # for all graphs; there are as many as calls have run at once


def take_arena(size: int) -> Arena:
    try:
        arena = _idle.pop()
    except IndexError:
        return Arena(size)
    # A quarter more, so that a sequence that grows by a token does not get new pages for each.
    return arena if arena.size >= size else Arena(size + size // 4)


give_back = _idle.append


def allocator(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Callable[[], Any]:
    """For a result. A large one reuses the memory of one that has been freed, since fresh pages cost more than many
    kernels do."""
    size = extent(shape, strides) * dtype.itemsize
    if size < _LEAST_POOLED_BYTES:
        return partial(torch._C._dynamo.guards._empty_strided_cpu, shape, strides, dtype)  # type: ignore[attr-defined]
    steps = tuple(stride * dtype.itemsize for stride in strides)
    function, *arguments = torch_memory.allocation(shape, torch_element_type(dtype, "a result"), steps, size)
    return partial(function, *arguments)


def extent(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """The elements from a tensor's first to its last."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))


def array_at(address: int, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    if 0 in shape:
        return np.empty(shape, dtype)
    described = {"data": (address, False), "typestr": f"|V{dtype.itemsize}", "shape": shape, "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__={**described, "version": 3})).view(dtype)
