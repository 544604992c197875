"""Expressions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tilewright.backends import numbers, reports
from tilewright.backends.interpreter import tiles
from tilewright.backends.interpreter.memory import Line, Memory, Picks, Selection, Slices
from tilewright.backends.interpreter.races import Access, Races
from tilewright.backends.numbers import Value
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import BoundsError

_LARGE_TILE = 2**24


class Evaluator:
    """The state of one call. Values are never changed in place, so they may be shared."""

    def __init__(self) -> None:
        self.values: dict[ir.Var, Value] = {}
        self.runs: dict[ir.Axis, range] = {}
        self.memories: dict[ir.Tensor, Memory] = {}
        self.ranges: list[ir.Range | ir.Tiles] = []  # those that are running, outermost first
        self.races = Races(self.runs)

    def evaluate(self, expr: ir.Expr) -> Value:
        match expr:
            case ir.Read():
                return self.values[expr.var]
            case ir.Const():
                return numbers.scalar(expr.value, expr.dtype)
            case ir.Apply():
                return self.compute(expr, *[self.aligned(arg, expr.axes) for arg in expr.args])
            case ir.Load():
                return self.load(expr)
            case ir.Coord():
                return np.arange(*tiles.shape_of(expr.axes, self.runs)) + self.runs[expr.axis].start
            case ir.Bound():
                return np.int64(getattr(self.runs[expr.axis], expr.side))
            case ir.Dot():
                return self.compute(expr, self.evaluate(expr.left), self.evaluate(expr.right))
            case ir.Cast() | ir.Bitcast() | ir.Reduce() | ir.Scan():
                return self.compute(expr, self.evaluate(expr.value))
        raise AssertionError(f"{type(expr).__name__} cannot stand in a kernel's body")

    def compute(self, expr: ir.Expr, *args: Value) -> Value:
        match expr:
            case ir.Apply():
                return numbers.ELEMENTWISE[expr.op](*args)
            case ir.Cast():
                return numbers.cast(args[0], expr.to)
            case ir.Bitcast():
                return numbers.bitcast(args[0], expr.source, expr.to)
            case ir.Reduce():
                return tiles.reduce(expr, args[0], self.runs)
            case ir.Scan():
                return np.cumsum(args[0], expr.value.axes.index(expr.over), args[0].dtype)
        assert isinstance(expr, ir.Dot)
        return tiles.dot(expr, args[0], args[1], self.runs)

    def aligned(self, expr: ir.Expr, axes: ir.Axes) -> Value:
        return tiles.align(self.evaluate(expr), expr.axes, axes)

    def integer(self, expr: ir.Expr) -> int:
        return int(self.evaluate(expr))

    def loops(self) -> list[tuple[str, reports.Place]]:
        """The loop variables and their values."""
        named: list[tuple[str, reports.Place]] = [
            (one.var.name, int(self.values[one.var]))
            if isinstance(one, ir.Range)
            else (one.axis.name, (self.runs[one.axis].start, self.runs[one.axis].stop))
            for one in self.ranges
        ]
        return [(name, place) for name, place in named if name]

    def memory(self, tensor: ir.Tensor) -> Memory:
        if tensor not in self.memories:
            shape = [self.integer(size) for size in tensor.shape if isinstance(size, ir.Expr)]
            table = self.memories[tensor] = Memory.zeros(tensor, shape, [0] * len(shape))
            exact = np.array(tensor.values, np.float64 if tensor.dtype.is_float else table.elements.dtype)
            table.elements[:] = numbers.to_storage(exact, tensor.dtype)
        return self.memories[tensor]

    def load(self, load: ir.Load) -> Value:
        memory = self.memory(load.tensor)
        selection, inside = self.select(load, load.axes)
        fallback: Value = None if load.fallback is None else self.aligned(load.fallback, load.axes)
        if inside is not None and fallback is None:
            raise self.out_of_bounds(load, selection, ~inside)
        if inside is not None:
            selection = Picks(selection.shape, [np.clip(i, 0, n - 1) for i, n in zip(selection.indices, memory.shape)])
            if not inside.any():
                return np.broadcast_to(fallback, selection.shape)
        stored = memory.read(selection)
        if memory.root.role not in ("input", "table"):
            self.races.touch(Access("reads", load.span), memory, selection, load.axes, inside)
            stored = stored.copy()  # a load is a snapshot
        value = numbers.from_storage(stored, load.tensor.dtype)
        return value if inside is None else np.where(inside, value, fallback)

    def select(self, access: ir.Load | ir.Store, axes: ir.Axes) -> tuple[Selection, Any]:
        """The elements that an access names and, unless all of them are inside the tensor, a mask of those that are."""
        memory = self.memory(access.tensor)
        shape = tuple([self.runs[axis].stop - self.runs[axis].start for axis in axes])
        lines = [line for index in access.indices if (line := self.line(index, axes))]
        if len(lines) == len(access.indices):
            slices = Slices(shape, [Line(line.first - start, line.steps) for line, start in zip(lines, memory.starts)])
            corner = slices.corner_outside(memory.shape)
            if corner is None:
                return slices, None
            # An axis with a wild bound, say from corrupt data, has too many coordinates to list.
            excused = access.fallback if isinstance(access, ir.Load) else access.condition
            if not excused and math.prod(shape) > _LARGE_TILE and all(abs(index) < 2**63 for index in corner):
                raise self.out_of_bounds(access, Picks((), corner), True)

        tiles.check_size(shape)
        indices = [self.aligned(index, axes) - start for index, start in zip(access.indices, memory.starts)]
        inside: Value = np.True_
        for index, size in zip(indices, memory.shape):
            valid = (index >= 0) & (index < size)
            if not valid.all():
                inside = inside & valid
        return Picks(shape, indices), None if 0 in shape or inside.all() else inside

    def line(self, index: ir.Expr, axes: ir.Axes) -> Line | None:
        """An index as a line, if it is written as one. Exact arithmetic agrees with wrapping inside a tensor."""
        if not index.axes:
            return Line(self.integer(index), (0,) * len(axes))
        if isinstance(index, ir.Coord):
            return Line(self.runs[index.axis].start, tuple([int(axis is index.axis) for axis in axes]))
        if not isinstance(index, ir.Apply) or index.op not in ("add", "sub", "mul"):
            return None
        left, right = (self.line(arg, axes) for arg in index.args)
        if left is None or right is None:
            return None
        if index.op != "mul":
            sign = 1 if index.op == "add" else -1
            return Line(left.first + sign * right.first, tuple(a + sign * b for a, b in zip(left.steps, right.steps)))
        if any(left.steps) and any(right.steps):
            return None
        steps = tuple(a * right.first + b * left.first for a, b in zip(left.steps, right.steps))
        return Line(left.first * right.first, steps)

    def out_of_bounds(self, access: ir.Load | ir.Store, selection: Selection, outside: Value) -> BoundsError:
        memory = self.memory(access.tensor)
        at = np.unravel_index(np.broadcast_to(outside, selection.shape).argmax(), selection.shape)
        index = [int(np.broadcast_to(i + s, selection.shape)[at]) for i, s in zip(selection.indices, memory.starts)]
        shape: list[reports.Place] = [
            (start, start + size) if isinstance(declared, ir.Axis) else size
            for declared, start, size in zip(access.tensor.shape, memory.starts, memory.shape)
        ]
        return reports.bounds_error(access.tensor.name, index, shape, self.loops(), access.span)
