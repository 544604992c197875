"""Memory for outputs. Large buffers are aligned and recycled, because fresh pages cost more than many kernels do."""

from __future__ import annotations

import functools
import math
import os
import sys
import threading
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from tilewright.backends.geometry import Array
from tilewright.dsl.diagnostics import ShapeError

Strides: TypeAlias = tuple[int, ...] | None  # of a dense array; None for row-major

ALIGNMENT = 64  # a cache line, and the widest vector
SMALL_BYTES = 4 << 10  # below a page, `np.empty` is quicker than a search of the pool
_SIZE_CLASS_BITS = 4  # sizes are rounded up to this many leading bits, so that near ones share buffers


class Buffer:
    """Memory that one output after another uses. It is the `base` of the output and of all its views."""

    __slots__ = ("memory", "references_when_free", "size", "start", "used")

    def __init__(self, size: int) -> None:
        self.size = size
        self.memory = np.empty(ALIGNMENT + size, np.uint8)
        self.start = -self.memory.ctypes.data % ALIGNMENT
        self.memory[: self.start] = 0
        self.used = self.memory.size - self.start  # the bytes from `start` that may hold data
        self.references_when_free = sys.getrefcount(self.memory)

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def size_for(size: int) -> int:
        step = 1 << max(size.bit_length() - _SIZE_CLASS_BITS, 0)
        return -(-size // step) * step

    def is_free(self) -> bool:
        return sys.getrefcount(self.memory) == self.references_when_free

    def lend(self, shape: tuple[int, ...], dtype: np.dtype[Any], size: int, strides: Strides = None) -> Array:
        """An array of `size` bytes that shows no trace of the last one, once it is filled."""
        if not self.memory.flags.writeable:  # the last user froze it
            self.memory.flags.writeable = True
        if size < self.used:
            np.ndarray(self.used - size, np.uint8, self.memory, self.start + size).fill(0)
        self.used = size
        return np.ndarray(shape, dtype, self.memory, self.start, strides)


class Pool:
    """The buffers of recent outputs, the latest last. One is free when no array refers to it any more.

    Nobody waits for the lock: a finaliser or a signal handler may call a kernel while its own thread holds it.
    """

    def __init__(self, max_bytes: int = 256 << 20, max_buffers: int = 64, buffer_type: Any = Buffer) -> None:
        """`buffer_type` has the methods of `Buffer`, for memory of some other kind."""
        self.buffer_type = buffer_type
        self.max_bytes = max_bytes
        self.max_buffers = max_buffers
        self.clear()

    def clear(self) -> None:
        self.lock = threading.Lock()
        self.buffers: list[Buffer] = []
        self.held_bytes = 0

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any], size: int, strides: Strides = None) -> Array:
        """An unfilled array, whose `size` in bytes the caller has worked out."""
        rounded = self.buffer_type.size_for(size)
        if rounded > self.max_bytes or not self.lock.acquire(False):
            buffer: Buffer = self.buffer_type(size)
            return buffer.lend(shape, dtype, size, strides)
        try:
            for buffer in reversed(self.buffers):
                if buffer.size == rounded and buffer.is_free():
                    self.buffers.remove(buffer)
                    break
            else:
                buffer = self._make_buffer(rounded)
            self.buffers.append(buffer)
            return buffer.lend(shape, dtype, size, strides)
        finally:
            self.lock.release()

    def _make_buffer(self, size: int) -> Buffer:
        buffer: Buffer = self.buffer_type(size)
        self.held_bytes += size
        while self.held_bytes > self.max_bytes or len(self.buffers) >= self.max_buffers:
            self.held_bytes -= self.buffers.pop(0).size
        return buffer


POOL = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.clear)
CURRENT = ContextVar("pool", default=POOL)  # a call on torch tensors takes its results from another pool


def check_size(shape: tuple[int, ...], itemsize: int) -> None:
    # NumPy refuses such a shape even if another of its sizes is zero.
    if math.prod(size or 1 for size in shape) * itemsize >= 2**62:
        raise ShapeError(f"the size in bytes of a tensor of shape {shape} overflows")


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An unfilled row-major array."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALL_BYTES:
        return np.empty(shape, dtype)
    return CURRENT.get().take(shape, dtype, size)


def allocation(shape: tuple[int, ...], dtype: np.dtype[Any], strides: Strides, size: int) -> tuple[Any, ...]:
    """The quickest function that makes an unfilled dense array, and its arguments."""
    if size >= SMALL_BYTES:
        return _take, shape, dtype, size, strides
    return (np.empty, shape, dtype) if strides is None else (np.ndarray, shape, dtype, None, 0, strides)


def _take(shape: tuple[int, ...], dtype: np.dtype[Any], size: int, strides: Strides) -> Array:
    return CURRENT.get().take(shape, dtype, size, strides)
