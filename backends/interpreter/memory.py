"""Tensors as the interpreter sees them, and the two ways to pick their elements."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilewright.backends import numbers, reports
from tilewright.backends.geometry import Array, Dim, Geometry, digit_counts, even_stride, extent, row_major
from tilewright.backends.interpreter import tiles
from tilewright.backends.numbers import Value
from tilewright.dsl import ir


class Line(NamedTuple):
    """An index that moves by a fixed step along each axis of an access."""

    first: int
    steps: tuple[int, ...]

    def at(self, position: Sequence[int]) -> int:
        return self.first + sum(map(operator.mul, self.steps, position))


class Slices(NamedTuple):
    """Elements whose indices are all lines: NumPy can see them through strides, without an array of indices."""

    shape: tuple[int, ...]
    lines: Sequence[Line]

    @property
    def indices(self) -> list[Value]:
        return [coordinates(line, self.shape) for line in self.lines]

    @property
    def is_one_to_one(self) -> bool:
        """Whether each axis has an index that moves with it alone, so that no element is named twice."""
        alone = {line.steps.index(sum(line.steps)) for line in self.lines if sum(map(bool, line.steps)) == 1}
        return len(alone) == len(self.shape)

    def corner_outside(self, sizes: Sequence[int]) -> list[int] | None:
        """The index of an element that lies outside a tensor of this shape, if any does."""
        if 0 in self.shape:
            return None
        for line, size in zip(self.lines, sizes):
            for sign in (-1, 1):
                corner = [count - 1 if step * sign > 0 else 0 for step, count in zip(line.steps, self.shape)]
                if not 0 <= line.at(corner) < size:
                    return [each.at(corner) for each in self.lines]
        return None


class Picks(NamedTuple):
    """Elements at any indices, each of which broadcasts to `shape`."""

    shape: tuple[int, ...]
    indices: Sequence[Value]


# Both lie wholly inside their tensor, and count from its first element.
Selection: TypeAlias = Slices | Picks


def coordinates(line: Line, shape: tuple[int, ...]) -> Value:
    """A line's values, which wrap around as i64 arithmetic does."""
    total: Value = _wrapped(line.first)
    for dim, (size, step) in enumerate(zip(shape, line.steps)):
        if step and size > 1:
            total = total + (np.arange(size) * _wrapped(step)).reshape(size, *[1] * (len(shape) - dim - 1))
    return total


def _wrapped(number: int) -> Value:
    return np.int64((number + 2**63) % 2**64 - 2**63)


def offsets(dim: Dim, coordinate: Value) -> Value:
    """How far the elements at these coordinates lie from the one at 0."""
    total: Value = np.int64(0)
    for strand in reversed(dim):
        coordinate, rest = divmod(coordinate, strand.extent)
        for stride, block in zip(reversed(strand.strides), reversed(strand.blocks)):
            rest, digit = divmod(rest, block)
            total = total + digit * stride
        total = total + rest * strand.strides[0]
    return total


class Memory:
    """A tensor or a view of one. `elements` runs from its lowest address to its highest, gaps included."""

    def __init__(self, root: ir.Tensor, elements: Array, origin: int, geometry: Geometry, starts: Sequence[int]):
        self.root = root  # the tensor that owns the elements
        self.elements = elements
        self.origin = origin
        self.geometry = geometry
        self.starts = tuple(starts)  # not 0 in scratch that is sized by an axis
        self.shape = tuple(map(extent, geometry))
        self.strides = [even_stride(dim) for dim in geometry]
        self.root_dims = self.starts, self.shape
        self.is_writable = root.role not in ("input", "table")

    @staticmethod
    def over(tensor: ir.Tensor, geometry: Geometry, array: Array) -> Memory:
        """An argument, in place."""
        storage = numbers.STORAGE[tensor.dtype]
        reaches = [
            (count - 1) * stride
            for strand in itertools.chain(*geometry)
            for count, stride in zip(digit_counts(strand.extent, strand.blocks), strand.strides)
        ]
        if array.size == 0:
            return Memory(tensor, np.empty(0, storage), 0, geometry, [0] * len(geometry))
        below = -sum(reach for reach in reaches if reach < 0)
        lowest = as_strided(array.view(storage), (2,), (-below * storage.itemsize,))[1:]
        elements = as_strided(lowest, (sum(map(abs, reaches)) + 1,), (storage.itemsize,))
        return Memory(tensor, elements, below, geometry, [0] * len(geometry))

    @staticmethod
    def zeros(tensor: ir.Tensor, shape: Sequence[int], starts: Sequence[int]) -> Memory:
        """Row-major whatever the tensor's layout, which no program can observe."""
        if math.prod(shape) * tensor.dtype.size >= 2**63:
            raise MemoryError(f"cannot allocate {tensor.name}, of shape {tuple(shape)}")
        return Memory(tensor, np.zeros(math.prod(shape), numbers.STORAGE[tensor.dtype]), 0, row_major(shape), starts)

    @property
    def everything(self) -> Slices:
        dims = range(len(self.shape))
        return Slices(self.shape, [Line(0, tuple(int(dim == other) for other in dims)) for dim in dims])

    def view(self, geometry: Geometry, starts: Sequence[int]) -> Memory:
        view = Memory(self.root, self.elements, self.origin, geometry, starts)
        view.root_dims = self.root_dims
        return view

    def beside(self, elements: Array) -> Memory:
        """The same geometry over other elements."""
        return Memory(self.root, elements, self.origin, self.geometry, self.starts)

    def read(self, selection: Selection) -> Value:
        """The elements as stored. The result may be a view."""
        if 0 in selection.shape:
            return np.empty(selection.shape, self.elements.dtype)
        window = self._window(selection)
        if window is not None:
            return window
        return np.broadcast_to(self.elements[self.places(selection)], selection.shape)

    def write(self, selection: Selection, stored: Value) -> None:
        if 0 in selection.shape:
            return
        window = self._window(selection)
        if window is not None:
            window[...] = stored
        else:
            self.elements[np.broadcast_to(self.places(selection), selection.shape)] = stored

    def places(self, selection: Selection) -> Value:
        """Where the elements lie in `elements`."""
        total: Value = np.int64(self.origin)
        for dim, stride, index in zip(self.geometry, self.strides, selection.indices):
            total = total + (offsets(dim, index) if stride is None else index * stride)
        return total

    def ranks(self, selection: Selection) -> Value:
        """The elements' numbers in logical order, which are the same through every view."""
        total: Value = np.int64(0)
        for size, index in zip(self.shape, selection.indices):
            total = total * size + index
        return tiles.expand(total, selection.shape)

    def name_element(self, rank: int) -> str:
        """In the root's coordinates, so that an element has one name through every view."""
        starts, shape = self.root_dims
        index = [int(at) + start for at, start in zip(np.unravel_index(rank, shape), starts)]
        return reports.format_element(self.root.name, index)

    def _window(self, selection: Selection) -> Array | None:
        if not isinstance(selection, Slices):
            return None
        first, steps, size = self.origin, [0] * len(selection.shape), self.elements.itemsize
        for line, stride in zip(selection.lines, self.strides):
            if stride is None:
                return None
            first += line.first * stride
            for dim, step in enumerate(line.steps):
                if selection.shape[dim] > 1:
                    steps[dim] += step * stride * size
        return np.ndarray(selection.shape, self.elements.dtype, self.elements, first * size, steps)
