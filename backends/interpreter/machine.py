"""Statements."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tilewright.backends import numbers, reports
from tilewright.backends.geometry import view_geometry
from tilewright.backends.interpreter import tiles
from tilewright.backends.interpreter.evaluator import Evaluator
from tilewright.backends.interpreter.memory import Memory, Picks, Selection
from tilewright.backends.interpreter.races import Access
from tilewright.backends.numbers import Value
from tilewright.dsl import ir

if TYPE_CHECKING:
    from tilewright.backends.interpreter.debugger import Debugger

# For these, wrapping to a narrow type after each step gives the same as wrapping once.
_WRAPPING = ("add", "sub", "mul", "and", "or", "xor")


class _Break(Exception):
    pass


class Machine(Evaluator):
    """Runs one call. A `parallel` runs in order, with `races` watching that the order cannot matter."""

    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__()
        self.kernel = kernel
        self.open_sizes: dict[ir.Loop, int] = {}
        self.debugger: Debugger | None = None

    def bind(self, tensor: ir.Tensor, memory: Memory) -> None:
        self.memories[tensor] = memory
        if tensor.role == "output":
            memory.write(memory.everything, 0)

    def run(self, block: ir.Block) -> None:
        for statement in block:
            if self.debugger:
                self.debugger.before(statement)
            self.execute(statement)
            if self.debugger:
                self.debugger.after(statement)

    def execute(self, statement: ir.Stmt) -> None:
        match statement:
            case ir.Assign(var=var, value=value):
                self.values[var] = tiles.spread(self.evaluate(value), value.axes, var.axes, self.runs)
            case ir.Store():
                self.store(statement)
            case ir.DefineAxis():
                start = self.integer(statement.start)
                self.runs[statement.axis] = range(start, max(start, self.integer(statement.stop)))
            case ir.If():
                self.run(statement.then if self.evaluate(statement.condition) else statement.otherwise)
            case ir.Loop():
                self.loop(statement)
            case ir.Forever():
                try:
                    while True:
                        self.run(statement.body)
                except _Break:
                    pass
            case ir.Break():
                raise _Break
            case ir.Size():
                for check in ir.size_checks(statement):
                    self.execute(check)
                self.values[statement.var] = self.evaluate(statement.value)
            case ir.Alloc(tensor=tensor):
                self.bind(tensor, Memory.zeros(tensor, *self.measure(tensor)))
            case ir.View(tensor=tensor):
                source, (shape, starts) = self.memory(statement.source), self.measure(tensor)
                geometry = view_geometry(statement, source.geometry, shape)
                self.memories[tensor] = source.view(geometry, starts)
            case ir.Copy():
                self.copy(statement)
            case ir.Require():
                if not self.evaluate(statement.condition).all():
                    raise statement.failure(self.evaluate(operand)[()] for operand in statement.operands)
            case ir.Print():
                values = [np.asarray(self.evaluate(item)) for item in statement.items if isinstance(item, ir.Expr)]
                print(reports.format_print(statement, values))
            case ir.Breakpoint():
                if os.environ.get("PYTHONBREAKPOINT") != "0":
                    from tilewright.backends.interpreter.debugger import Debugger

                    self.debugger = self.debugger or Debugger(self)
                    self.debugger.at_breakpoint(statement)

    def measure(self, tensor: ir.Tensor) -> tuple[list[int], list[int]]:
        """A tensor's shape, and the first coordinate of each dimension."""
        runs = [self.runs[size] if isinstance(size, ir.Axis) else range(self.integer(size)) for size in tensor.shape]
        return [max(run.stop - run.start, 0) for run in runs], [run.start for run in runs]

    def loop(self, loop: ir.Loop) -> None:
        depth = len(self.ranges)
        picked = [one.axis for one in loop.ranges if isinstance(one, ir.Tiles) and one.size is None]
        if loop not in self.open_sizes:
            self.open_sizes[loop] = _open_size(loop, picked)
        iterations = self.iterate(loop.ranges, self.open_sizes[loop])
        if loop.parallel:
            self.races.enter(loop, self.memories)
        try:
            for _ in iterations:
                if loop.parallel:
                    self.races.begin_iteration(self.loops(), picked)
                if self.debugger:
                    self.debugger.in_loop(loop)
                self.run(loop.body)
                if loop.parallel:
                    self.races.end_iteration()
        except _Break:
            del self.ranges[depth:]
        if loop.parallel:
            self.races.leave()

    def iterate(self, ranges: Sequence[ir.Range | ir.Tiles], open_size: int) -> Iterator[None]:
        """Sets the loop variables to each of their combinations in turn."""
        if not ranges:
            yield
            return
        outer = ranges[0]
        start, stop = self.integer(outer.start), self.integer(outer.stop)
        stride = outer.step if isinstance(outer, ir.Range) else outer.size
        step = open_size if stride is None else self.integer(stride)
        self.ranges.append(outer)
        for first in range(start, stop, step) if step else ():
            if isinstance(outer, ir.Range):
                self.values[outer.var] = numbers.scalar(first, outer.var.dtype)
            else:
                self.runs[outer.axis] = range(first, min(first + step, stop))
            yield from self.iterate(ranges[1:], open_size)
        self.ranges.pop()

    def store(self, store: ir.Store) -> None:
        memory = self.memory(store.tensor)
        axes = ir.union(*(index.axes for index in store.indices))
        value = self.aligned(store.value, axes)
        mask = None if store.condition is None else self.aligned(store.condition, axes)
        selection, inside = self.select(store, axes)
        if inside is not None:
            outside = ~inside if mask is None else ~inside & mask
            if outside.any():
                raise self.out_of_bounds(store, selection, outside)
        if 0 in selection.shape:
            return
        access = Access("accumulates into" if store.atomic else "writes", store.span)
        self.races.touch(access, memory, selection, axes, mask)
        if not store.atomic:
            self.races.check_repeats(store, memory, selection, axes, mask, self.loops)
        if mask is not None:
            chosen = np.broadcast_to(mask, selection.shape)
            if not chosen.any():
                return
            value, *indices = (np.broadcast_to(one, selection.shape)[chosen] for one in (value, *selection.indices))
            selection = Picks(value.shape, indices)
        self.write(store, memory, selection, value)

    def write(self, store: ir.Store, memory: Memory, selection: Selection, value: Value) -> None:
        dtype = store.tensor.dtype
        if store.atomic is None:
            memory.write(selection, numbers.to_storage(value, dtype))
            return
        places, value = (np.broadcast_to(one, selection.shape).ravel() for one in (memory.places(selection), value))
        combine = numbers.ELEMENTWISE[store.atomic]
        if isinstance(combine, np.ufunc) and (
            dtype is dtype.compute or (dtype.is_integer and store.atomic in _WRAPPING)
        ):
            combine.at(memory.elements, places, numbers.to_storage(value, dtype))
            return
        for turn in _turns(places):
            old = numbers.from_storage(memory.elements[places[turn]], dtype)
            memory.elements[places[turn]] = numbers.to_storage(combine(old, value[turn]), dtype)

    def copy(self, copy: ir.Copy) -> None:
        source, target = self.memory(copy.source), self.memory(copy.tensor)
        self.races.touch(Access("reads", copy.span), source, source.everything, ())
        self.races.touch(Access("writes", copy.span), target, target.everything, ())
        target.write(target.everything, source.read(source.everything))


def _turns(places: Value) -> list[Value]:
    """Groups positions so that no group holds a place twice: first occurrences, then second ones, and so on."""
    order = np.argsort(places, kind="stable")
    occurrence = np.arange(places.size) - np.searchsorted(places[order], places[order])
    return np.split(order[np.argsort(occurrence, kind="stable")], np.cumsum(np.bincount(occurrence))[:-1])


def _open_size(loop: ir.Loop, picked: Sequence[ir.Axis]) -> int:
    """A tile size where the program leaves it open: large enough to amortise NumPy's calls, small enough for memory."""
    if not picked:
        return 1
    if all(set(node.axes) <= set(picked) for node in ir.walk(loop.body) if isinstance(node, ir.Expr)):
        return {1: 16384, 2: 256, 3: 64}.get(len(picked), 32)
    return {1: 64, 2: 64, 3: 32}.get(len(picked), 16)
