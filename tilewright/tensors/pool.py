"""Memory for outputs. Large buffers are aligned and recycled, because fresh pages cost more than many kernels do."""

from __future__ import annotations

import math
import os
import sys
import threading
from typing import Any

import numpy as np

from tilewright.backends.geometry import Array
from tilewright.dsl.diagnostics import ShapeError

ALIGNMENT = 64
SMALL_BYTES = 4 << 10


class Pool:
    """The buffers of recent outputs, the latest last. One is free when no array refers to it any more.

    Nobody waits for the lock: a finaliser or a signal handler may call a kernel while its own thread holds it.
    """

    def __init__(self, max_bytes: int = 256 << 20, max_buffers: int = 64) -> None:
        self.max_bytes = max_bytes
        self.max_buffers = max_buffers
        self.clear()

    def clear(self) -> None:
        self.lock = threading.Lock()
        self.buffers: list[tuple[int, Array, int]] = []  # each with its size, and the offset that aligns it
        self.held_bytes = 0

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        step = 1 << max(size.bit_length() - 4, 0)  # eight classes to a doubling, so that near sizes share buffers
        size = -(-size // step) * step + ALIGNMENT
        if size > self.max_bytes or not self.lock.acquire(blocking=False):
            return np.ndarray(shape, dtype, *_new(size)[1:])
        try:
            buffers = self.buffers
            for at in range(len(buffers) - 1, -1, -1):
                if buffers[at][0] == size and sys.getrefcount(buffers[at][1]) == _UNUSED:
                    entry = buffers.pop(at)
                    break
            else:
                entry = _new(size)
                self.held_bytes += size
                while self.held_bytes > self.max_bytes or len(buffers) >= self.max_buffers:
                    self.held_bytes -= buffers.pop(0)[0]
            buffers.append(entry)
            return np.ndarray(shape, dtype, entry[1], entry[2])  # it, and all views of it, have the buffer as base
        finally:
            self.lock.release()


def _new(size: int) -> tuple[int, Array, int]:
    buffer = np.empty(size, np.uint8)
    return size, buffer, -buffer.ctypes.data % ALIGNMENT


def _references_to_an_unused_buffer() -> int:
    buffers = [_new(1)]
    return sys.getrefcount(buffers[0][1])


_UNUSED = _references_to_an_unused_buffer()
POOL = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.clear)


def check_size(shape: tuple[int, ...], itemsize: int) -> None:
    # NumPy refuses such a shape even if another of its sizes is zero.
    if math.prod(size or 1 for size in shape) * itemsize >= 2**62:
        raise ShapeError(f"the size in bytes of a tensor of shape {shape} overflows")


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An unfilled row-major array."""
    return (np.empty if math.prod(shape) * dtype.itemsize < SMALL_BYTES else POOL.empty)(shape, dtype)
