"""Large tiles. None is computed at once: it is held as a recipe, and whatever uses it takes it piece by piece.

That keeps memory modest, and returns to Python often enough for Ctrl-C to be seen.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tilewright.backends import numbers
from tilewright.backends.interpreter import tiles
from tilewright.backends.interpreter.tiles import Runs
from tilewright.backends.numbers import Value
from tilewright.dsl import ir
from tilewright.dsl.types import DType

MOST_ELEMENTS = 2**20  # in a piece: 8 MB of f64, and some milliseconds for each operation
_MOST_PRODUCTS = 2**27  # in a piece of a dot: a fraction of a second even for integers, which have no BLAS

# A recipe gives way to its tile once it weighs more than the tile's bytes. Besides the arrays that it holds, it weighs:
_STEP_WEIGHT = 2**14  # for each step, which ends the growth of a tile that a long loop updates
_REPEAT_WEIGHT = 2**20  # for each repeat of a step, so that time does not grow with the square of the source
_FREE_PASSES = 3  # that are no repeats: a softmax takes as many

Tile: TypeAlias = Any  # a `Value` or a `Recipe`
Window: TypeAlias = Mapping[ir.Axis, slice]  # the part of each axis that a piece covers; one that is missing is whole

_WHOLE = slice(None)
_serials = itertools.count()


class Operand(NamedTuple):
    axes: ir.Axes  # without any, `tile` may be any object, and each piece gets it as it is
    tile: Tile


class Piece(NamedTuple):
    window: Window
    runs: Runs
    values: list[Value]  # one for each operand


class Recipe:
    """A tile whose pieces are `function(runs, *values)`, from the same pieces of its operands.

    Operands never change, so it does not matter when that runs, or how often.
    """

    def __init__(
        self,
        axes: ir.Axes,
        dtype: DType,
        runs: Runs,
        function: Callable[..., Value],
        operands: Sequence[Operand] = (),
        reduced: ir.Axes = (),
        held_bytes: int = 0,
    ) -> None:
        self.axes = axes
        self.dtype = dtype
        self.shape = tiles.shape_of(axes, runs)
        self.runs = {axis: runs[axis] for axis in axes + reduced}
        self.function = function
        self.operands = operands
        self.reduced = reduced  # the function needs the whole of these axes
        arrays = [one.tile for one in operands if isinstance(one.tile, np.ndarray)]
        self.held_bytes = held_bytes + sum(array.nbytes for array in arrays)
        self.passes = 0  # how often it has been computed
        self.serial = next(_serials)

    @property
    def weight(self) -> int:
        return self.held_bytes + _STEP_WEIGHT + _REPEAT_WEIGHT * max(self.passes - _FREE_PASSES, 0)


def is_large(axes: ir.Axes, runs: Runs) -> bool:
    count = 1
    for axis in axes:
        count *= runs[axis].stop - runs[axis].start
    return count > MOST_ELEMENTS


def whole(tile: Tile) -> Value:
    if not isinstance(tile, Recipe):
        return tile
    array = np.empty(tile.shape, numbers.STORAGE[tile.dtype])
    for piece in split(tile.axes, (), tile.runs, [Operand(tile.axes, tile)]):
        array[_slices(tile.axes, piece.window)] = piece.values[0]
    return array


def cheapest_form(tile: Tile) -> Tile:
    """A recipe, unless it has come to cost more than the tile that it stands for."""
    if not isinstance(tile, Recipe):
        return tile
    weight = sum(step.weight for step in _steps([tile]))
    return whole(tile) if weight > math.prod(tile.shape) * tile.dtype.size else tile


def reduce(node: ir.Reduce | ir.Dot, runs: Runs, operands: Sequence[Operand]) -> Value:
    result = np.empty(tiles.shape_of(node.axes, runs), numbers.STORAGE[node.dtype])
    every_piece = split(node.axes, node.over, runs, operands)
    for place, group in itertools.groupby(every_piece, lambda piece: _slices(node.axes, piece.window)):
        partials = (tiles.reduce_part(node, piece.runs, *piece.values) for piece in group)
        result[place] = tiles.finish(node, functools.reduce(functools.partial(tiles.merge, node), partials))
    return result[()]


def scan(node: ir.Scan, runs: Runs, operand: Operand) -> Recipe:
    """Relies on `split`, which comes to a piece only after the one before it along each axis."""
    end = runs[node.over].stop
    totals: dict[tuple[tuple[range, ...], int], Value] = {}  # by the other axes' runs, and the next coordinate

    def function(piece: Runs, value: Value) -> Value:
        others, run = tuple(piece[axis] for axis in node.axes if axis is not node.over), piece[node.over]
        result, total = tiles.scan_part(node, value, totals.get((others, run.start)))
        if run.stop < end:
            totals[others, run.stop] = total
        return result

    return Recipe(node.axes, node.dtype, runs, function, [operand])


def split(kept: ir.Axes, reduced: ir.Axes, runs: Runs, operands: Sequence[Operand]) -> Iterator[Piece]:
    """Cuts an operation over these axes into pieces. Those that differ only in `reduced` come one after another."""
    if not is_large(kept + reduced, runs):
        yield Piece({}, runs, [whole(one.tile) for one in operands])
        return
    runs = {axis: runs[axis] for axis in kept + reduced}
    steps = _steps([one.tile for one in operands])
    for step in steps:
        step.passes += 1
    lengths = _piece_lengths(kept, reduced, runs, operands, steps)
    last_user: dict[Recipe, Recipe | None] = {used: step for step in steps for used in _recipes(step.operands)}
    last_user |= dict.fromkeys(_recipes(operands))

    for window in _windows(lengths, runs):
        computed: dict[Recipe, Value] = {}
        for step in steps:
            computed[step] = step.function(_narrowed(step.runs, window), *_cut(step.operands, window, computed))
            for used in _recipes(step.operands):
                if last_user[used] is step:
                    del computed[used]
        yield Piece(window, _narrowed(runs, window), _cut(operands, window, computed))


def _recipes(operands: Sequence[Operand]) -> set[Recipe]:
    return {one.tile for one in operands if isinstance(one.tile, Recipe)}


def _steps(wanted: Sequence[Tile]) -> list[Recipe]:
    """The recipes that these tiles need, each once and after its operands."""
    found = {tile for tile in wanted if isinstance(tile, Recipe)}
    pending = list(found)
    while pending:
        new = _recipes(pending.pop().operands) - found
        found |= new
        pending += new
    return sorted(found, key=lambda step: step.serial)


def _piece_lengths(
    kept: ir.Axes, reduced: ir.Axes, runs: Runs, operands: Sequence[Operand], steps: Sequence[Recipe]
) -> dict[ir.Axis, int]:
    """The length of a piece along each axis that may be cut. Halves the longest until every operation fits."""
    uncut = {axis for step in steps for axis in step.reduced}
    lengths = {axis: len(run) for axis, run in runs.items() if axis not in uncut}

    def fit(axes: ir.Axes, own: Runs, limit: int) -> None:
        while math.prod(lengths.get(axis, len(own[axis])) for axis in axes) > limit:
            longest = max(axes, key=lambda axis: lengths.get(axis, 1))
            if lengths.get(longest, 1) == 1:
                return
            lengths[longest] = (lengths[longest] + 1) // 2

    tiles.shape_of(kept + reduced, runs)  # refuses a size that cannot be counted
    operations = [(kept, reduced, runs, operands), *((one.axes, one.reduced, one.runs, one.operands) for one in steps)]
    for result, over, own, inputs in operations:
        fit(result, own, MOST_ELEMENTS)
        for operand in inputs:
            fit(ir.union(operand.axes, over), own, MOST_ELEMENTS)
        fit(ir.union(result, over), own, _MOST_PRODUCTS)
    return lengths


def _windows(lengths: Mapping[ir.Axis, int], runs: Runs) -> Iterator[Window]:
    """In row-major order. Unlike `itertools.product`, it makes no list of each axis's parts."""
    if not lengths:
        yield {}
        return
    *outer, (axis, length) = lengths.items()
    for window in _windows(dict(outer), runs):
        for start in range(0, len(runs[axis]), length):
            yield {**window, axis: slice(start, start + length)}


def _slices(axes: ir.Axes, window: Window) -> tuple[slice, ...]:
    return tuple(window.get(axis, _WHOLE) for axis in axes)


def _narrowed(runs: Runs, window: Window) -> Runs:
    return {axis: run[window.get(axis, _WHOLE)] for axis, run in runs.items()}


def _cut(operands: Sequence[Operand], window: Window, computed: Mapping[Recipe, Value]) -> list[Value]:
    values = []
    for axes, tile in operands:
        if isinstance(tile, Recipe):
            values.append(computed[tile])
        elif axes:
            values.append(tile[_slices(axes, window)])
        else:
            values.append(tile)
    return values
