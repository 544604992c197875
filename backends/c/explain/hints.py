"""Rewrites of the source that would make a nest faster."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tilewright.backends.c.analyses.access import SHUFFLED_STRIDES, Access, accesses
from tilewright.backends.c.explain.costs import Sizes
from tilewright.backends.c.graph.statements import Loop, Nest, Range
from tilewright.backends.c.graph.values import ONE, ZERO
from tilewright.backends.c.variant import MIDDLE, SHORT
from tilewright.dsl.diagnostics import Span


def hints(nest: Nest, sizes: Sizes) -> Iterator[tuple[Span, str]]:
    loops = sizes.loops[nest]
    tensors = [access for access in accesses(nest) if access.memory.kind not in ("buffer", "table")]
    is_half_empty = nest.vector is not None and 2 * sizes.filled_lanes(nest) <= nest.lanes
    slow = tensors if nest.vector is None or is_half_empty else [a for a in tensors if _is_strided(a, nest)]
    for access in slow:
        if found := _range_along(access, loops, sizes):
            loop, name = found[0], found[1].counter.name
            yield (
                loop.span,
                f"write `tiles` for `range`, so that vectors can run along {name}, as {access.memory.name} does",
            )
        elif nest.vector and _is_strided(access, nest):
            yield (
                nest.span,
                f"keep {access.memory.name} in a layout whose innermost dimension is that of {nest.vector.name}",
            )
    if nest.vector and is_half_empty:
        r = sizes.range_of(nest.vector)
        if r and not r.picked and sizes.of(r.stop - r.start) > sizes.of(r.step):
            yield nest.span, f"leave the size of {nest.vector.name}'s tiles open, or make it a multiple of {nest.lanes}"
    is_serial = bool(loops) and not any(loop.threaded or loop.parallel for loop in loops)
    if is_serial and math.prod(sizes.of(r.stop - r.start) for r in loops[0].ranges) > MIDDLE:
        yield loops[0].span, "one thread runs this; write `parallel` for `for` if its iterations are independent"


def _is_strided(access: Access, nest: Nest) -> bool:
    if nest.vector is None or nest.rows:
        return False
    stride = access.stride(nest.vector, nest.lanes)
    return stride is not None and stride not in (ZERO, ONE) and stride.constant not in SHUFFLED_STRIDES


def _range_along(access: Access, loops: tuple[Loop, ...], sizes: Sizes) -> tuple[Loop, Range] | None:
    """A parallel `range` whose steps go through adjacent elements."""
    for loop in (loop for loop in loops if loop.parallel):
        for r in loop.ranges:
            if r.axis is None and access.offset.slope(r.counter) == ONE and sizes.of(r.stop - r.start) > SHORT:
                return loop, r
    return None
