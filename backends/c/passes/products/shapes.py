"""Which microkernel takes the rows and columns that are left."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from tilewright.backends.c.graph.algebra import all_of, apply, choose, compare, truth
from tilewright.backends.c.graph.builder import Builder
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.values import ONE, Poly, Value, product
from tilewright.backends.c.schedule.decisions import RegisterTile


class Shape(NamedTuple):
    height: int
    width: int
    when: Value  # given that no earlier one was taken
    prefetching: bool


def widest(tile: RegisterTile, left: Poly, lanes: int, masked: bool) -> Poly:
    """The vectors of the widest microkernel that fits. Only one of a single vector can be masked."""
    width = ONE
    for wider in reversed(tile.widths[:-1]):
        needed = wider * lanes if masked else (wider - 1) * lanes + 1
        width = choose(compare("ge", left, needed), wider, width)
    return width


def shapes(tile: RegisterTile, width: Poly, left: Poly, prefetching: bool) -> list[Shape]:
    """Each microkernel, in the order in which they are tried. `left` rows are still to be done."""
    heights, widths = tile.heights, tile.widths
    found = []
    for narrower in widths[1:]:
        height = tile.narrow_height if narrower == 1 else heights[0]
        found.append(Shape(height, narrower, compare("eq", width, narrower), prefetching))
    for height, lower in pairwise(heights):
        when = compare("gt", left, lower)
        if height == heights[0] and lower > heights[-1]:
            # Two middling tiles beat a tall one and a flat one, which has too few sums to hide their latency.
            leaves_flat = all_of([compare("gt", left, height), compare("le", left, height + heights[-1])])
            when = all_of([when, apply("not", leaves_flat)])
        found.append(Shape(height, widths[0], when, prefetching))
    found.append(Shape(heights[-1], widths[0], truth(True), prefetching))
    return found


def with_twins(b: Builder, found: list[Shape], fetched: Memory, cached_bytes: int, full_height: int) -> list[Shape]:
    """Each tall one gets a twin that does not prefetch, for an operand that stays in the cache."""
    elements = product(dim.extent for dim in fetched.dims)
    cached = b.flag("cached", compare("le", elements, cached_bytes // fetched.dtype.size))
    twinned = []
    for shape in found:
        if shape.height >= full_height:
            twinned.append(shape._replace(when=all_of([cached, shape.when]), prefetching=False))
        twinned.append(shape)
    return twinned
