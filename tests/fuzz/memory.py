"""Puts an argument in memory, in its layout and at its exact size, so that a stray access shows."""

import ctypes
import math
import mmap
import weakref

import numpy as np
from fuzz import sanitizers
from fuzz.cases import DTYPES

import tilewright as tw
from tilewright.dsl.types import Digit

GARBAGE = 0xFF  # in gaps, padding and fresh outputs: a NaN in every float type

_process = ctypes.CDLL(None, use_errno=True)
_process.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded(size, at_end):
    """Bytes that touch an inaccessible page at one end. AddressSanitizer, if it is loaded, watches the other end.

    The page is needed under the sanitizer too, which does not see masked loads and gathers.
    """
    page = mmap.PAGESIZE
    inner = -(-max(size, 1) // page) * page
    mapping = mmap.mmap(-1, inner + 2 * page, flags=mmap.MAP_PRIVATE)
    room = np.frombuffer(mapping, np.uint8)
    address = room.ctypes.data
    for offset in (0, page + inner):
        if _process.mprotect(address + offset, page, 0):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    start = page + (inner - size) * at_end
    if sanitizers.LOADED:
        sanitizers.poison(address + page, start - page)
        sanitizers.poison(address + start + size, page + inner - start - size)
        weakref.finalize(mapping, sanitizers.unpoison, address + page, inner)
    return room[start : start + size]


class Placed:
    """An argument in memory. `digits` has a dimension for each digit, axis by axis, the most significant first."""

    def __init__(self, argument, shape, values, at_end):
        """An output has no values."""
        self.argument, self.shape = argument, shape
        dtype, rank = DTYPES[argument.dtype], len(shape)
        self.order = order = argument.order or tuple((axis, 1, None) for axis in range(rank))
        counts = [modulus or -(-shape[axis] // divisor) for axis, divisor, modulus in order]
        strides, span = [], dtype.itemsize
        for count, step in reversed(list(zip(counts, argument.steps or [1] * len(order)))):
            strides.insert(0, span * step)
            span *= max(1, count * abs(step))
        reaches = [(count - 1) * stride for count, stride in zip(counts, strides)] if all(counts) else []
        self.bytes = guarded(sum(map(abs, reaches)) + dtype.itemsize, at_end)
        self.bytes[:] = 1 if dtype.kind == "b" else GARBAGE
        stored = np.ndarray(counts, dtype, self.bytes, -sum(min(reach, 0) for reach in reaches), strides)
        self.digits = stored.transpose(sorted(range(len(order)), key=lambda at: (order[at][0], -order[at][1])))
        self.padded = [math.prod(n for n, d in zip(counts, order) if d[0] == axis) for axis in range(rank)]
        if values is not None:
            self._fill(values)
        self.bytes_before = self.bytes.copy()
        self.digits_before = None if argument.role == "in" else self.digits.copy()

    def _fill(self, values):
        if list(self.shape) != self.padded:
            padded = self.digits.copy().reshape(self.padded)
            padded[tuple(map(slice, self.shape))] = values
            values = padded
        self.digits[...] = values.reshape(self.digits.shape)

    def value(self):
        """What to pass: an array if it can be one, but for a kernel's outputs, which bind by name."""
        if self.digits.ndim == len(self.shape) and (self.argument.is_input or self.argument.axes):
            return self.digits
        names = tuple(self.argument.axes or self._size_names())
        return tw.Tensor(self.digits, self.shape, names, tuple(Digit(*digit) for digit in self.order))

    def _size_names(self):
        """An output takes its axes' names from inputs of the same sizes, so all are named after their sizes."""
        group = len(self.shape) - len(self.argument.shape) + 1
        sizes = [dim for dim in self.argument.shape for _ in range(group if dim[0] == "*" else 1)]
        return [f"{size}_{sizes[:at].count(size)}" for at, size in enumerate(sizes)]

    def elements(self):
        return np.array(self.digits.reshape(self.padded)[tuple(map(slice, self.shape))])

    def strayed(self):
        """Whether anything has changed that the kernel may not write. Undoes the kernel's own writes."""
        if self.digits_before is not None:
            self.digits[...] = self.digits_before
        return not np.array_equal(self.bytes, self.bytes_before)
