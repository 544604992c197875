"""Loads whose index slides along several axes at once, such as `x[2 * p + r - 1]`."""

from __future__ import annotations

import math

from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.statements import Nest
from tilewright.backends.c.graph.values import ZERO, Axis, Load, Poly, walk

_WIDEST_STEP = 64  # beyond this stride or dilation, most of a bounding box would go unread
_MANY_TAPS = 16


def boxed(load: Load) -> tuple[Load, dict[Axis, Poly]]:
    """The load of each element that `load` may touch, once; and for each new axis, the index that it stands for."""
    boxes = [_bounding_axis(index) for index in load.indices]
    indices = tuple(Poly.of(box) if box else index for box, index in zip(boxes, load.indices))
    sides = zip(load.memory.guards(load.indices), load.memory.guards(indices))
    guards = tuple(new for old, new in sides if old in load.guards)
    reads = {box: index for box, index in zip(boxes, load.indices) if box}
    return algebra.load(load.memory, indices, guards, load.fallback, load.anchors, load.version), reads


def padded_windows(nest: Nest) -> list[Load]:
    """Loads of a reduction with so many taps that copying them with their padding is cheaper than testing each."""
    core = nest.core
    if not core or not nest.vector or nest.rows or math.prod(axis.hint for axis in core.over) < _MANY_TAPS:
        return []
    loads = (
        value for value in walk(core.args) if isinstance(value, Load) and value.fallback and not value.fallback.axes
    )
    return [load for load in loads if any(set(index.axes) & set(core.over) for index in boxed(load)[1].values())]


def _bounding_axis(index: Poly) -> Axis | None:
    slopes = {axis: index.slope(axis) for axis in index.axes}
    steps = {axis: slope.constant or 0 if slope else 0 for axis, slope in slopes.items()}
    moving = [axis for axis in steps if axis.fixed != 1]
    if len(moving) < 2 or not index.tame or not all(0 < abs(step) <= _WIDEST_STEP for step in steps.values()):
        return None
    low = high = index - index.part(steps)
    for axis, step in steps.items():
        ends = axis.start * step, (axis.stop - 1) * step
        low, high = low + ends[step < 0], high + ends[step > 0]
    most = 1 + sum(abs(step) * ((axis.most or math.inf) - 1) for axis, step in steps.items())
    extent = high + 1 - low
    for axis in steps:  # if one of them is empty, so is the box
        extent = Poly.of(
            algebra.apply("where", algebra.compare("gt", axis.extent, 0), *map(algebra.value_of, (extent, ZERO)))
        )
    stop = low + extent
    hint = 1 + sum(abs(step) * (axis.hint - 1) for axis, step in steps.items())
    return Axis(f"{moving[0].name}_box", low, stop, hint, None if most == math.inf else int(most))
