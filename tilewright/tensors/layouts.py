"""Layouts as Python values, and the arithmetic between a storage order and strides."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

from tilewright.backends.geometry import Strand, digit_counts
from tilewright.dsl import types
from tilewright.dsl.layouts import BUILTIN_LAYOUTS, format_order
from tilewright.dsl.types import Digit

Order: TypeAlias = tuple[Digit, ...]


class Layout(types.Layout):
    """Named logical axes and the order in which they are stored.

    Two layouts are equal if they store axes of the same names in the same way, however they list them.
    """

    @property
    def is_positional(self) -> bool:
        """Whether this is RowMajor or ColMajor, which fit two axes of any names."""
        return self.axes == ("r", "c") and not self.is_blocked

    def order_for(self, axes: Sequence[str]) -> Order:
        """The storage order, with this layout's axes numbered as they stand in `axes`."""
        return renumber(self.order, [axes.index(name) for name in self.axes])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Layout):
            return NotImplemented
        if self.is_positional or other.is_positional:
            return self.order == other.order
        return sorted(self.axes) == sorted(other.axes) and self.order == other.order_for(self.axes)

    def __hash__(self) -> int:
        return hash(tuple(digit[1:] for digit in self.order))

    def __str__(self) -> str:
        return self.name or format_order(self)

    def __repr__(self) -> str:
        return f"{self.name or 'layout'}({', '.join(self.axes)}) = {format_order(self)}"

    def _repr_html_(self) -> str:
        from tilewright.tensors import picture

        return picture.as_html(self, picture.sample_shape(self))


def public(layout: types.Layout) -> Layout:
    return Layout(layout.axes, layout.order, layout.name)


BUILTIN = {name: public(layout) for name, layout in BUILTIN_LAYOUTS.items()}


@functools.lru_cache(maxsize=1024)
def layout_of(axes: tuple[str, ...], order: Order) -> Layout:
    """A layout with this storage order: a built-in one where the names and the order are its."""
    layout = Layout(axes, order)
    for known in BUILTIN.values():
        if known == layout and (known.axes == axes or not known.is_positional):
            return known
    return layout


def plain_order(axes: Sequence[int]) -> Order:
    return tuple(map(Digit, axes))


def renumber(order: Order, numbers: Sequence[int]) -> Order:
    return tuple(Digit(numbers[digit.axis], digit.divisor, digit.modulus) for digit in order)


@functools.lru_cache(maxsize=1024)
def digit_places(order: Order) -> tuple[tuple[int, ...], ...]:
    """For each axis, where its digits stand in the order, most significant first."""
    ranked = sorted(range(len(order)), key=lambda at: (order[at].modulus is not None, -order[at].divisor))
    rank = len({digit.axis for digit in order})
    return tuple(tuple(at for at in ranked if order[at].axis == axis) for axis in range(rank))


@functools.lru_cache(maxsize=1024)
def blocks_of(order: Order) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(order[at].modulus or 1 for at in places[1:]) for places in digit_places(order))


def storage_shape(order: Order, shape: Sequence[int]) -> tuple[int, ...]:
    """How many values each entry of the order takes, padding included."""
    blocks = blocks_of(order)
    return tuple(digit.modulus or digit_counts(shape[digit.axis], blocks[digit.axis])[0] for digit in order)


def dense_strands(order: Order, shape: Sequence[int]) -> tuple[Strand, ...]:
    counts = [max(count, 1) for count in storage_shape(order, shape)]
    return tuple(
        Strand(size, tuple(math.prod(counts[at + 1 :]) for at in places), blocks)
        for size, places, blocks in zip(shape, digit_places(order), blocks_of(order))
    )


def is_dense(strands: Sequence[Strand], order: Order) -> bool:
    """Whether these are the order's own strides, size-1 axes aside."""
    if tuple(strand.blocks for strand in strands) != blocks_of(order):
        return False
    shape = [strand.extent for strand in strands]
    return 0 in shape or all(
        count == 1 or stride == wanted
        for strand, dense in zip(strands, dense_strands(order, shape))
        for count, stride, wanted in zip(digit_counts(strand.extent, strand.blocks), strand.strides, dense.strides)
    )


def follows(strands: Sequence[Strand], order: Order) -> bool:
    """Whether absolute strides fall along the order. Size-1 and broadcast axes may stand anywhere."""
    if tuple(strand.blocks for strand in strands) != blocks_of(order):
        return False
    if any(strand.extent == 0 for strand in strands):
        return True
    steps = {
        at: abs(stride)
        for strand, places in zip(strands, digit_places(order))
        for at, count, stride in zip(places, digit_counts(strand.extent, strand.blocks), strand.strides)
        if count > 1 and stride != 0
    }
    return [steps[at] for at in sorted(steps)] == sorted(steps.values(), reverse=True)


@functools.lru_cache(maxsize=1024)
def order_of_strides(shape: tuple[int, ...], strides: tuple[int, ...], axes: tuple[str, ...] = ()) -> Order:
    """An array's axes by falling absolute stride. Ties go to row-major, then to a built-in layout of these axes."""
    strands = [Strand(size, (stride,)) for size, stride in zip(shape, strides)]
    numbers = range(len(shape))
    known = [layout.order_for(axes) for layout in BUILTIN.values() if sorted(layout.axes) == sorted(axes)]
    for order in (plain_order(numbers), *known):
        if follows(strands, order):
            return order
    ranked = sorted((axis for axis in numbers if shape[axis] > 1 and strides[axis]), key=lambda a: -abs(strides[a]))
    for free in [axis for axis in numbers if axis not in ranked]:
        ranked.insert(next((at for at, axis in enumerate(ranked) if axis > free), len(ranked)), free)
    return plain_order(ranked)
