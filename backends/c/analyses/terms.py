"""The sizes of a product in three bf16 terms: its blocks, and those by which a call chooses it."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.c.graph.statements import Loop, Nest
from tilewright.backends.c.graph.values import ONE, Poly

BLOCK_STEPS = 32  # that are split and multiplied at a time, as in emit/vectors/terms.h


def whole_sides(nest: Nest, loops: Sequence[Loop]) -> list[Poly]:
    """The rows, the columns and the steps of a product, over all the tiles that threads share.

    The choice shows in the last bits, so it must not depend on the threads. Gives no sizes if these would.
    """
    assert nest.core is not None and nest.vector is not None
    shared = {r.axis: r for loop in loops if loop.threaded for r in loop.ranges if r.picked and r.axis}
    tile_bounds = {symbol for r in shared.values() for symbol in r.symbols}
    sides = []
    for axes in (nest.rows, (nest.vector,), nest.core.over):
        side = ONE
        for axis in axes:
            side *= shared[axis].stop - shared[axis].start if axis in shared else axis.extent
        if side.reads or not tile_bounds.isdisjoint(side.leaves):
            return []
        sides.append(side)
    return sides
