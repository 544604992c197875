"""From the indices of a load or a store to the elements that they name. An index is a `Line` or a tile."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilewright.backends import numbers
from tilewright.backends.interpreter import tiles
from tilewright.backends.interpreter.memory import Line, Memory, Picks, Selection, Slices, coordinates
from tilewright.backends.interpreter.tiles import Runs
from tilewright.backends.numbers import Value
from tilewright.dsl import ir


def is_line(index: ir.Expr) -> bool:
    """Whether an index is written as a sum of scalars and of multiples of coordinates."""
    if not index.axes or isinstance(index, ir.Coord):
        return True
    if not isinstance(index, ir.Apply) or index.op not in ("add", "sub", "mul"):
        return False
    left, right = index.args
    if index.op == "mul" and left.axes and right.axes:
        return False
    return is_line(left) and is_line(right)


def as_slices(memory: Memory, axes: ir.Axes, runs: Runs, indices: Sequence[Value]) -> Slices | None:
    """The elements, inside the tensor or not, if every index is a line."""
    firsts = [runs[axis].start for axis in axes]
    lines = []
    for index, start in zip(indices, memory.starts):
        if not isinstance(index, Line):
            return None
        lines.append(Line(index.at(firsts) - start, index.steps))
    return Slices(tuple([runs[axis].stop - runs[axis].start for axis in axes]), lines)


def select(
    access: ir.Load | ir.Store, memory: Memory, axes: ir.Axes, runs: Runs, indices: Sequence[Value]
) -> tuple[Selection, Value]:
    """The elements that an access names, and a mask of those inside the tensor, or None if all are."""
    slices = as_slices(memory, axes, runs, indices)
    if slices and slices.corner_outside(memory.shape) is None:
        return slices, None

    shape = tiles.shape_of(axes, runs)
    firsts = [runs[axis].start for axis in axes]
    picked = []
    inside: Value = np.True_
    for index, expr, start, size in zip(indices, access.indices, memory.starts, memory.shape):
        if isinstance(index, Line):
            at = coordinates(Line(index.at(firsts), index.steps), shape) - start
        else:
            at = tiles.align(index, expr.axes, axes) - start
        valid = (at >= 0) & (at < size)
        if not valid.all():
            inside = inside & valid
        picked.append(at)
    return Picks(shape, picked), None if 0 in shape or inside.all() else inside


def read(load: ir.Load, memory: Memory, selection: Selection, inside: Value, fallback: Value) -> Value:
    """The value of a load, given what `select` found. It may be a view of the tensor."""
    if inside is None:
        return numbers.from_storage(memory.read(selection), load.tensor.dtype)
    assert load.fallback is not None
    fallback = tiles.align(fallback, load.fallback.axes, load.axes)
    if not inside.any():
        return np.broadcast_to(fallback, selection.shape)
    nearest = Picks(selection.shape, [np.clip(at, 0, size - 1) for at, size in zip(selection.indices, memory.shape)])
    return np.where(inside, numbers.from_storage(memory.read(nearest), load.tensor.dtype), fallback)
