"""Memory for outputs. Large buffers are aligned and recycled, because fresh pages cost more than many kernels do."""

from __future__ import annotations

import math
import os
import threading
from typing import Any

import numpy as np

from tilewright.backends.geometry import Array
from tilewright.dsl.diagnostics import ShapeError

ALIGNMENT = 64
SMALL_BYTES = 32 << 10


class Pool:
    """Buffers that no array uses any more, the most recently freed last.

    Nobody waits for the lock: a buffer may be freed by the garbage collector while its own thread holds it.
    """

    def __init__(self, max_bytes: int = 256 << 20, max_buffers: int = 64) -> None:
        self.max_bytes = max_bytes
        self.max_buffers = max_buffers
        self.clear()

    def clear(self) -> None:
        self.lock = threading.Lock()
        self.free: list[tuple[Array, int]] = []  # with the first aligned address in each
        self.held_bytes = 0

    def take(self, size: int) -> tuple[Array, int]:
        step = 1 << max(size.bit_length() - 4, 0)  # eight classes to a doubling, so that near sizes share buffers
        size = -(-size // step) * step + ALIGNMENT
        if self.lock.acquire(blocking=False):
            try:
                for at in reversed(range(len(self.free))):
                    if self.free[at][0].size == size:
                        self.held_bytes -= size
                        return self.free.pop(at)
            finally:
                self.lock.release()
        buffer = np.empty(size, np.uint8)
        return buffer, -(-buffer.ctypes.data // ALIGNMENT) * ALIGNMENT

    def give(self, entry: tuple[Array, int]) -> None:
        if entry[0].size <= self.max_bytes and self.lock.acquire(blocking=False):
            try:
                self.free.append(entry)
                self.held_bytes += entry[0].size
                while self.held_bytes > self.max_bytes or len(self.free) > self.max_buffers:
                    self.held_bytes -= self.free.pop(0)[0].size
            finally:
                self.lock.release()


class _Lease:
    """The base of an output and so of all its views. When the last of them dies, the buffer goes back."""

    __slots__ = ("__array_interface__", "entry", "pool")

    def __init__(self, pool: Pool, entry: tuple[Array, int], size: int) -> None:
        self.pool = pool
        self.entry = entry
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (entry[1], False)}

    def __del__(self) -> None:
        self.pool.give(self.entry)


POOL = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.clear)


def check_size(shape: tuple[int, ...], itemsize: int) -> None:
    # NumPy refuses such a shape even if another of its sizes is zero.
    if math.prod(size or 1 for size in shape) * itemsize >= 2**62:
        raise ShapeError(f"the size in bytes of a tensor of shape {shape} overflows")


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An unfilled row-major array."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALL_BYTES:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, np.asarray(_Lease(POOL, POOL.take(size), size)))
