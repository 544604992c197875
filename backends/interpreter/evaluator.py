"""Expressions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tilewright.backends import numbers, reports
from tilewright.backends.interpreter import indexing, pieces, tiles
from tilewright.backends.interpreter.memory import Line, Memory, Picks, Selection
from tilewright.backends.interpreter.pieces import Operand, Recipe, Tile
from tilewright.backends.interpreter.races import Access, Races
from tilewright.backends.interpreter.tiles import Runs
from tilewright.backends.numbers import Value
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import BoundsError
from tilewright.dsl.limits import SORTED_ELEMENTS

# A large result of a reduction over more elements than this is kept: computing it again would cost too much.
_SHORT_REDUCTION = 2**14


class Evaluator:
    """The state of one call. Values are never changed in place, so they may be shared."""

    def __init__(self) -> None:
        self.values: dict[ir.Var, Tile] = {}
        self.runs: dict[ir.Axis, range] = {}
        self.memories: dict[ir.Tensor, Memory] = {}
        self.ranges: list[ir.Range | ir.Tiles] = []  # those that are running, outermost first
        self.races = Races(self.runs)

    def evaluate(self, expr: ir.Expr) -> Tile:
        match expr:
            case ir.Read(var=var):
                self.values[var] = pieces.cheapest_form(self.values[var])
                return self.values[var]
            case ir.Const():
                return numbers.scalar(expr.value, expr.dtype)
            case ir.Apply():
                return self.operate(expr, [self.operand(arg) for arg in expr.args])
            case ir.Load():
                return self.load(expr)
            case ir.Coord():
                return self.operate(expr, [])
            case ir.Bound():
                return np.int64(getattr(self.runs[expr.axis], expr.side))
            case ir.Dot():
                return self.operate(expr, [self.operand(expr.left), self.operand(expr.right)])
            case ir.Cast() | ir.Bitcast() | ir.Reduce() | ir.Scan() | ir.ArgSort():
                return self.operate(expr, [self.operand(expr.value)])
        raise AssertionError(f"{type(expr).__name__} cannot stand in a kernel's body")

    def operand(self, expr: ir.Expr | None) -> Operand:
        return Operand((), None) if expr is None else Operand(expr.axes, self.evaluate(expr))

    def integer(self, expr: ir.Expr) -> int:
        return int(self.evaluate(expr))

    def operate(self, expr: ir.Expr, operands: Sequence[Operand]) -> Tile:
        """Computes a small operation at once, and a large reduction in pieces. Any other becomes a recipe."""
        reduced = expr.over if isinstance(expr, ir.Reduce | ir.Dot) else ()
        if isinstance(expr, ir.ArgSort) and len(self.runs[expr.over]) > SORTED_ELEMENTS:
            raise reports.too_long_to_sort(len(self.runs[expr.over]), expr.span)
        if not pieces.is_large(expr.axes + reduced, self.runs):
            return tiles.compute(expr, self.runs, *[pieces.whole(one.tile) for one in operands])
        if isinstance(expr, ir.Reduce | ir.Dot):
            is_long = math.prod(tiles.shape_of(reduced, self.runs)) > _SHORT_REDUCTION
            if is_long or not pieces.is_large(expr.axes, self.runs):
                return pieces.reduce(expr, self.runs, operands)
        if isinstance(expr, ir.Scan) and not expr.reverse:
            return pieces.scan(expr, self.runs, operands[0])
        compute = functools.partial(tiles.compute, expr)
        if isinstance(expr, ir.Scan | ir.ArgSort):  # each piece has whole rows
            return pieces.whole(Recipe(expr.axes, expr.dtype, self.runs, compute, operands, (expr.over,)))
        return Recipe(expr.axes, expr.dtype, self.runs, compute, operands, reduced)

    def broadcast(self, expr: ir.Expr, axes: ir.Axes) -> Tile:
        tile = self.evaluate(expr)
        if len(axes) == len(expr.axes):
            return tile

        def spread(runs: Runs, value: Value) -> Value:
            return tiles.spread(value, expr.axes, axes, runs)

        if pieces.is_large(axes, self.runs):
            return Recipe(axes, expr.dtype, self.runs, spread, [Operand(expr.axes, tile)])
        return spread(self.runs, pieces.whole(tile))

    def loops(self) -> list[tuple[str, reports.Place]]:
        """The loop variables and their values."""
        named: list[tuple[str, reports.Place]] = []
        for one in self.ranges:
            if isinstance(one, ir.Range):
                named.append((one.var.name, int(self.values[one.var])))
            else:
                named.append((one.axis.name, (self.runs[one.axis].start, self.runs[one.axis].stop)))
        return [(name, place) for name, place in named if name]

    def memory(self, tensor: ir.Tensor) -> Memory:
        if tensor not in self.memories:
            shape = [self.integer(size) for size in tensor.shape if isinstance(size, ir.Expr)]
            table = self.memories[tensor] = Memory.zeros(tensor, shape, [0] * len(shape))
            exact = np.array(tensor.values, np.float64 if tensor.dtype.is_float else table.elements.dtype)
            table.elements[:] = numbers.to_storage(exact, tensor.dtype)
        return self.memories[tensor]

    def load(self, load: ir.Load) -> Tile:
        memory = self.memory(load.tensor)
        indices, fallback = self.indices(load, load.axes), self.operand(load.fallback)
        if pieces.is_large(load.axes, self.runs):
            return self.large_load(load, memory, indices, fallback)
        selection, inside = self.check_load(load, self.runs, [pieces.whole(one.tile) for one in indices])
        value = indexing.read(load, memory, selection, inside, pieces.whole(fallback.tile))
        return value.copy() if memory.is_writable else value  # a load is a snapshot

    def large_load(self, load: ir.Load, memory: Memory, indices: list[Operand], fallback: Operand) -> Tile:
        """Finds errors now, and reads later."""
        if load.fallback is None or memory.is_writable:
            for piece in pieces.split(load.axes, (), self.runs, indices):
                self.check_load(load, piece.runs, piece.values)

        def recipe(source: Memory, held_bytes: int = 0) -> Recipe:
            def read(runs: Runs, fallback: Value, *indices: Value) -> Value:
                return indexing.read(load, source, *indexing.select(load, source, load.axes, runs, indices), fallback)

            return Recipe(load.axes, load.dtype, self.runs, read, [fallback, *indices], held_bytes=held_bytes)

        if not memory.is_writable:
            return recipe(memory)
        # The snapshot is a copy of the tile or of the tensor, whichever is smaller.
        if math.prod(tiles.shape_of(load.axes, self.runs)) * load.dtype.size <= memory.elements.nbytes:
            return pieces.whole(recipe(memory))
        return recipe(memory.beside(memory.elements.copy()), memory.elements.nbytes)

    def check_load(self, load: ir.Load, runs: Runs, indices: Sequence[Value]) -> tuple[Selection, Value]:
        """As `indexing.select`, but raises the load's bounds errors and races."""
        memory = self.memory(load.tensor)
        selection, inside = indexing.select(load, memory, load.axes, runs, indices)
        if inside is not None and load.fallback is None:
            raise self.out_of_bounds(load, selection, ~inside)
        if memory.is_writable:
            self.races.touch(Access("reads", load.span), memory, selection, load.axes, runs, inside)
        return selection, inside

    def indices(self, access: ir.Load | ir.Store, axes: ir.Axes) -> list[Operand]:
        """Each index of an access as a `Line` if it is written as one, and otherwise as a tile."""
        indices = [
            Operand((), self.line(index, axes)) if indexing.is_line(index) else self.operand(index)
            for index in access.indices
        ]
        # An axis with a wild bound, say from corrupt data, has too many coordinates to search for the first outside.
        excuse = access.fallback if isinstance(access, ir.Load) else access.condition
        if excuse is None and pieces.is_large(axes, self.runs):
            memory = self.memory(access.tensor)
            slices = indexing.as_slices(memory, axes, self.runs, [one.tile for one in indices])
            corner = slices and slices.corner_outside(memory.shape)
            if corner and all(abs(index) < 2**63 for index in corner):
                raise self.out_of_bounds(access, Picks((), corner), True)
        return indices

    def line(self, index: ir.Expr, axes: ir.Axes) -> Line:
        """Counted from coordinate 0 of each axis, in exact arithmetic, which agrees with wrapping inside a tensor."""
        if not index.axes:
            return Line(self.integer(index), (0,) * len(axes))
        if isinstance(index, ir.Coord):
            return Line(0, tuple([int(axis is index.axis) for axis in axes]))
        assert isinstance(index, ir.Apply)
        left, right = (self.line(arg, axes) for arg in index.args)
        if index.op == "mul":
            steps = tuple(a * right.first + b * left.first for a, b in zip(left.steps, right.steps))
            return Line(left.first * right.first, steps)
        sign = 1 if index.op == "add" else -1
        return Line(left.first + sign * right.first, tuple(a + sign * b for a, b in zip(left.steps, right.steps)))

    def out_of_bounds(self, access: ir.Load | ir.Store, selection: Selection, outside: Value) -> BoundsError:
        memory = self.memory(access.tensor)
        at = np.unravel_index(np.broadcast_to(outside, selection.shape).argmax(), selection.shape)
        index = [int(np.broadcast_to(i + s, selection.shape)[at]) for i, s in zip(selection.indices, memory.starts)]
        shape: list[reports.Place] = [
            (start, start + size) if isinstance(declared, ir.Axis) else size
            for declared, start, size in zip(access.tensor.shape, memory.starts, memory.shape)
        ]
        return reports.bounds_error(access.tensor.name, index, shape, self.loops(), access.span)
