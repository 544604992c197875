"""Statements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tilewright.backends import numbers, reports
from tilewright.backends.geometry import view_geometry
from tilewright.backends.interpreter import indexing, pieces, races, tiles
from tilewright.backends.interpreter.evaluator import Evaluator
from tilewright.backends.interpreter.memory import Memory, Picks, Selection
from tilewright.backends.interpreter.parts import Part
from tilewright.backends.interpreter.pieces import Piece
from tilewright.backends.interpreter.races import Access, Numbered
from tilewright.backends.numbers import Value
from tilewright.dsl import ir

if TYPE_CHECKING:
    from tilewright.backends.interpreter.debugger import Debugger

# Tile sizes where the program leaves them open, by the number of open axes. They are large enough to amortise NumPy's
# calls. A body with other axes too has more work in each element, and gets smaller tiles.
_OPEN_SIZES_ALONE = {1: 16384, 2: 256, 3: 64, 4: 32}
_OPEN_SIZES_WITH_OTHERS = {1: 64, 2: 64, 3: 32, 4: 16}


class _Break(Exception):
    pass


class Machine(Evaluator):
    """Runs one call. A `parallel` runs in order, with `races` watching that the order cannot matter."""

    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__()
        self.kernel = kernel
        self.view_roots = ir.view_roots(kernel.body)
        self.open_sizes: dict[ir.Loop, int] = {}
        self.debugger: Debugger | None = None

    def bind(self, tensor: ir.Tensor, memory: Memory) -> None:
        self.memories[tensor] = memory
        if tensor.role == "output":
            memory.write(memory.everything, 0)

    def run(self, block: ir.Block) -> None:
        for statement in block:
            self.execute(statement)

    def run_aside(self, block: ir.Block) -> Machine:
        """Runs on a copy of this machine, where the block changes no variable and counts in no race."""
        other = Machine(self.kernel)
        other.values.update(self.values)
        other.runs.update(self.runs)
        other.memories.update(self.memories)
        other.run(block)
        return other

    def execute(self, statement: ir.Stmt) -> None:
        match statement:
            case ir.Assign(var=var, value=value):
                self.values[var] = self.broadcast(value, var.axes)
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
                    self.require(check)
                self.values[statement.var] = self.evaluate(statement.value)
            case ir.Alloc(tensor=tensor):
                self.bind(tensor, Memory.zeros(tensor, *self.measure(tensor)))
            case ir.View():
                self.memories[statement.tensor] = self.view(statement)
            case ir.Copy():
                self.copy(statement)
            case ir.Require():
                self.require(statement)
            case ir.Print():
                values = [np.asarray(pieces.whole(self.evaluate(item))) for item in ir.operands(statement)]
                print(reports.format_print(statement, values))
            case ir.Breakpoint() if statement.translate:
                from tilewright.backends.interpreter.debugger import Debugger

                self.debugger = self.debugger or Debugger(self.kernel.name, self.run_aside)
                self.debugger.visit(statement)

    def view(self, view: ir.View) -> Memory:
        source, (shape, starts) = self.memory(view.source), self.measure(view.tensor)
        if view.starts or isinstance(source, Part):
            corner = [self.integer(start) for start in view.starts] or [0] * len(source.shape)
            return Part(source, view.groups, corner, shape)
        return source.view(view_geometry(view, source.geometry, shape), starts)

    def require(self, statement: ir.Require) -> None:
        condition = self.operand(statement.condition)
        if not all(piece.values[0].all() for piece in pieces.split(condition.axes, (), self.runs, [condition])):
            raise statement.failure(self.evaluate(operand)[()] for operand in statement.operands)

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
            self.races.enter(loop, self.view_roots)
        try:
            for _ in iterations:
                if loop.parallel:
                    self.races.begin_iteration(self.loops(), picked)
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
        axes = ir.union(*(index.axes for index in store.indices))
        operands = [self.operand(store.value), self.operand(store.condition), *self.indices(store, axes)]
        elements = self.races.number([], axes)
        for piece in pieces.split(axes, (), self.runs, operands):
            self.store_piece(store, axes, piece, elements)

    def store_piece(self, store: ir.Store, axes: ir.Axes, piece: Piece, elements: Numbered) -> None:
        memory = self.memory(store.tensor)
        value, mask, *indices = piece.values
        value = tiles.align(value, store.value.axes, axes)
        if store.condition is not None:
            mask = tiles.align(mask, store.condition.axes, axes)
        selection, inside = indexing.select(store, memory, axes, piece.runs, indices)
        if inside is not None:
            outside = ~inside if mask is None else ~inside & mask
            if outside.any():
                raise self.out_of_bounds(store, selection, outside)
        if 0 in selection.shape:
            return
        access = Access("accumulates into" if store.atomic else "writes", store.span)
        self.races.touch(access, memory, selection, axes, piece.runs, mask)
        if not store.atomic and (repeat := self.races.find_repeat(elements, memory, selection, piece.runs, mask)):
            raise races.repeat_error(store, repeat, self.loops())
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
        # Narrow integers may as well wrap at each step. Narrow floats never come here: see `ir.widen_atomics`.
        combine.at(memory.elements, places, numbers.to_storage(value, dtype))  # type: ignore[attr-defined]

    def copy(self, copy: ir.Copy) -> None:
        source, target = self.memory(copy.source), self.memory(copy.tensor)
        self.races.touch(Access("reads", copy.span), source, source.everything, (), self.runs)
        self.races.touch(Access("writes", copy.span), target, target.everything, (), self.runs)
        target.write(target.everything, source.read(source.everything))


def _open_size(loop: ir.Loop, picked: Sequence[ir.Axis]) -> int:
    if not picked:
        return 1
    alone = all(set(node.axes) <= set(picked) for node in ir.walk(loop.body) if isinstance(node, ir.Expr))
    sizes = _OPEN_SIZES_ALONE if alone else _OPEN_SIZES_WITH_OTHERS
    return sizes[min(len(picked), max(sizes))]
