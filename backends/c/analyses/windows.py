"""Loads whose index slides along several axes at once, such as `x[2 * p + r - 1]`, and copies of operands."""

from __future__ import annotations

import math

from tilewright.backends.c.analyses.access import Access, memory_order
from tilewright.backends.c.analyses.words import Words
from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Nest, Write
from tilewright.backends.c.graph.values import Axis, Poly, Value, varying, walk
from tilewright.dsl.diagnostics import Span

_WIDEST_STEP = 64  # beyond this stride or dilation, most of a bounding box would go unread


class Window:
    """The copy of a value into a buffer. An index that slides is copied once, as its bounding box."""

    def __init__(self, span: Span, value: Value, words: Words | None = None) -> None:
        name = operand_name(value)
        self.boxes: dict[Axis, Poly] = {}  # for each new axis, the index that it stands for
        if isinstance(value, Load) and not (value.fallback and value.fallback.axes):
            value, self.boxes = boxed(value)
        if words:
            assert isinstance(value, Load)
            value = words.pack(value)
        self.source = value
        self.axes = memory_order(value.axes, [Access.of(load) for load in walk([value]) if isinstance(load, Load)])
        self.buffer = Memory.over(f"{name}_window", value.dtype, self.axes)
        self.copy = Nest(span, value.axes, [Write.into(self.buffer, value)])

    def index(self, axis: Axis) -> Poly:
        """What reads one of the buffer's axes."""
        return self.boxes.get(axis, Poly.of(axis))


def operand_name(value: Value) -> str:
    return value.memory.name if isinstance(value, Load) else value.name or "operand"


def boxed(load: Load) -> tuple[Load, dict[Axis, Poly]]:
    """The load of each element that `load` may touch, once; and for each new axis, the index that it stands for."""
    boxes = [_bounding_axis(index) for index in load.indices]
    indices = tuple(Poly.of(box) if box else index for box, index in zip(boxes, load.indices))
    sides = zip(load.memory.guards(load.indices), load.memory.guards(indices))
    guards = tuple(new for old, new in sides if old in load.guards)
    reads = {box: index for box, index in zip(boxes, load.indices) if box}
    return algebra.load(load.memory, indices, guards, load.fallback, load.anchors, load.place), reads


def sliding_loads(nest: Nest) -> list[Load]:
    """The loads of a reduction that slide along a reduced axis, and give one number for all elements outside."""
    core = nest.core
    if core is None:
        return []
    padded = (v for v in walk(core.args) if isinstance(v, Load) and v.fallback and not v.fallback.axes)
    return [load for load in padded if any(set(index.axes) & set(core.over) for index in boxed(load)[1].values())]


def _bounding_axis(index: Poly) -> Axis | None:
    steps = {axis: index.constant_slope(axis) or 0 for axis in index.axes}
    moving = varying(steps)
    if len(moving) < 2 or not index.bounded or not all(0 < abs(step) <= _WIDEST_STEP for step in steps.values()):
        return None
    low = high = index - index.part(steps)
    for axis, step in steps.items():
        first, last = axis.start * step, (axis.stop - 1) * step
        if step > 0:
            low, high = low + first, high + last
        else:
            low, high = low + last, high + first
    extent = high + 1 - low
    for axis in steps:  # if one of them is empty, so is the box
        extent = algebra.choose(algebra.compare("gt", axis.extent, 0), extent, 0)
    hint = 1 + sum(abs(step) * (axis.hint - 1) for axis, step in steps.items())
    most = 1 + sum(abs(step) * ((axis.most or math.inf) - 1) for axis, step in steps.items())
    name = min(axis.name for axis in moving)  # not the first, which changes when one of them is cut into chunks
    box = Axis(f"{name}_box", low, low + extent, hint, None if most == math.inf else int(most))
    box.picked = not any(axis.is_unbounded for axis in steps)
    return box
