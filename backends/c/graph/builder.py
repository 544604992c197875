"""Writes the statements of `loops.py` one after the other, with `with` for whatever has a body."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from tilewright.backends.c.graph.addresses import at_point, unit_coordinates
from tilewright.backends.c.graph.algebra import load, truth, value_of
from tilewright.backends.c.graph.loops import Assign, Fence, For, Store
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.statements import Allocate, Block, Declare, If, Statement, Write
from tilewright.backends.c.graph.values import ONE, ZERO, Axis, Poly, Symbol, Value, most_points, point_count, varying
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.types import DType

Coordinates = dict[Value, Value]  # of axes


class Builder:
    def __init__(self, span: Span) -> None:
        self.span = span
        self.block: Block = []

    def add(self, *statements: Statement) -> None:
        self.block += statements

    @contextmanager
    def inside(self, body: Block) -> Iterator[None]:
        outer, self.block = self.block, body
        yield
        self.block = outer

    @contextmanager
    def fence(self) -> Iterator[None]:
        self.add(fence := Fence(self.span, []))
        with self.inside(fence.body):
            yield

    @contextmanager
    def when(self, condition: Value, rare: bool = False) -> Iterator[None]:
        if condition is truth(True):
            yield
            return
        branch = If(self.span, condition, [])
        branch.is_rare = rare
        if condition is not truth(False):
            self.add(branch)
        with self.inside(branch.then):
            yield

    @contextmanager
    def loop(self, counter: Symbol, start: Poly | None, stop: Poly, step: Poly = ONE, width: int = 1) -> Iterator[None]:
        self.add(loop := For(self.span, counter, start, stop, [], step, width))
        with self.inside(loop.body):
            yield

    @contextmanager
    def counting(self, name: str, count: Poly, step: int = 1) -> Iterator[Poly]:
        """A loop from zero. It gives its counter."""
        counter = Symbol.size(name, ZERO)
        counter.multiple = step
        with self.loop(counter, ZERO, count, Poly.of(step)):
            yield Poly.of(counter)

    @contextmanager
    def each_point(self, axes: Sequence[Axis], outer: Mapping[Value, Value]) -> Iterator[Coordinates]:
        """A loop for each axis. It gives their coordinates, and those of `outer`."""
        coordinates = {**outer, **unit_coordinates(axes)}
        with ExitStack() as stack:
            for axis in varying(axes):
                position = stack.enter_context(self.counting(axis.name, axis.extent))
                coordinates[axis] = value_of(axis.start + position)
            yield coordinates

    def declare(self, symbol: Symbol, value: Poly | Value | int) -> Symbol:
        self.add(Declare(self.span, symbol, _as_value(value)))
        return symbol

    def number(self, name: str, value: Poly | Value) -> Poly:
        """A name for a size or a position, as it is now."""
        return Poly.of(self.declare(Symbol.size(name), value))

    def flag(self, name: str, condition: Value) -> Value:
        if condition in (truth(True), truth(False)):
            return condition
        return self.declare(Symbol(name, DType.bool), condition)

    def assign(self, symbol: Symbol, value: Poly | Value | int) -> None:
        self.add(Assign(self.span, symbol, _as_value(value)))

    def store(self, memory: Memory, offset: Poly, value: Poly | Value) -> None:
        self.add(Store(self.span, [Write(memory, (offset,), _as_value(value))]))

    def allocate(self, name: str, dtype: DType, size: Poly, most: float, factors: Sequence[Poly] = ()) -> Memory:
        """A run of elements. `most` is a bound on `size`, or else the product of `factors` is about as large."""
        memory = Memory.run(name, dtype)
        memory.size, memory.factors = size, tuple(factors)
        memory.most = most if isinstance(most, int) else None
        self.add(Allocate(self.span, memory))
        return memory

    def tabulate(
        self, axes: Sequence[Axis], columns: Mapping[str, Poly], outer: Mapping[Value, Value], spare: int = 0
    ) -> dict[str, Memory]:
        """For each column, a table of its values over the flattened axes. The last is repeated `spare` more times."""
        size, most, extents = point_count(axes) + spare, most_points(axes) + spare, [axis.extent for axis in axes]
        tables = {name: self.allocate(name, DType.i64, size, most, extents) for name in columns}
        filled = self.declare(Symbol.cursor("filled"), 0)
        end = Poly.of(filled)
        with self.fence(), self.each_point(axes, outer) as coordinates:
            for name, poly in columns.items():
                self.store(tables[name], end, at_point(poly, coordinates))
            self.assign(filled, end + 1)
        if spare:
            with self.counting("spare", Poly.of(spare)) as extra:
                for table in tables.values():
                    self.store(table, end + extra, load(table, (end - 1,)))
        return tables


def _as_value(value: Poly | Value | int) -> Value:
    return value if isinstance(value, Value) else value_of(Poly.of(value))
