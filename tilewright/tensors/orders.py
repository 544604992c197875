"""The arithmetic between a storage order and strides.

An order lists digits from the outermost in memory to the innermost. A digit is a whole axis, or one part of a blocked
axis: `[n, c // 8, h, w, c % 8]` has five digits and four axes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

from tilewright.backends.geometry import Strand, digit_counts
from tilewright.dsl.layouts import BUILTIN_LAYOUTS
from tilewright.dsl.types import Digit
from tilewright.tensors.stand_ins import remembered

Order: TypeAlias = tuple[Digit, ...]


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
def digits_by_axis(order: Order) -> tuple[int, ...]:
    """The transposition of an array in storage order that lists its digits axis by axis, as a Tensor's data does."""
    return tuple(at for places in digit_places(order) for at in places)


@functools.lru_cache(maxsize=1024)
def blocks_of(order: Order) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(order[at].modulus or 1 for at in places[1:]) for places in digit_places(order))


def storage_shape(order: Order, shape: Sequence[int]) -> tuple[int, ...]:
    """How many values each entry of the order takes, padding included."""
    blocks = blocks_of(order)
    return tuple(digit.modulus or digit_counts(shape[digit.axis], blocks[digit.axis])[0] for digit in order)


def dense_strands(order: Order, shape: Sequence[int]) -> tuple[Strand, ...]:
    counts = [count or 1 for count in storage_shape(order, shape)]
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


@remembered
def order_of_strides(shape: tuple[int, ...], strides: tuple[int, ...], axes: tuple[str, ...] = ()) -> Order:
    """An array's axes by falling absolute stride. Ties go to row-major, then to a built-in layout of these axes."""
    strands = [Strand(size, (stride,)) for size, stride in zip(shape, strides)]
    numbers = range(len(shape))
    known = [
        renumber(layout.order, [axes.index(name) for name in layout.axes])
        for layout in BUILTIN_LAYOUTS.values()
        if sorted(layout.axes) == sorted(axes)
    ]
    for order in (plain_order(numbers), *known):
        if follows(strands, order):
            return order
    ranked = sorted((axis for axis in numbers if shape[axis] > 1 and strides[axis]), key=lambda a: -abs(strides[a]))
    for free in [axis for axis in numbers if axis not in ranked]:
        ranked.insert(next((at for at, axis in enumerate(ranked) if axis > free), len(ranked)), free)
    return plain_order(ranked)
