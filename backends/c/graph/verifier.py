"""The invariants of a graph, so that a broken pass is caught where it breaks."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tilewright.backends.c.graph import loops
from tilewright.backends.c.graph import statements as st
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.values import Accumulation, Axis, Symbol, Value, varying, walk

_Live = set[Memory | Value]


def verify(graph: st.Graph, done: Collection[str]) -> None:
    """Raises AssertionError unless the graph is what the passes in `done` must leave."""
    _Verifier(done).block(graph.body, {*graph.tensors, *graph.geometry, *graph.scalars})


class _Verifier:
    def __init__(self, done: Collection[str]) -> None:
        self.done = done

    def expect(self, holds: object, what: str, statement: st.Statement) -> None:
        if not holds:
            raise AssertionError(f"after {list(self.done)[-1]}, line {statement.span.line}: {what}")

    def block(self, block: st.Block, live: _Live) -> None:
        """Adds what the block declares to `live`."""
        for s in block:
            self.tile_statement(s, live)
            self.loop_statement(s, live)
            if isinstance(s, st.Product):
                continue
            counters: _Live = set()
            if isinstance(s, st.Loop):
                counters.update(leaf for r in s.ranges for leaf in (*r.symbols, *r.step.atoms))
            elif isinstance(s, loops.For):
                counters.add(s.counter)
            has_no_scope = isinstance(s, loops.Fence | loops.Copies)
            for inner in s.blocks:
                self.block(inner, live if has_no_scope else live | counters)

    def tile_statement(self, s: st.Statement, live: _Live) -> None:
        match s:
            case st.Declare():
                self.uses(s, [s.value] if s.value else [], live)
                live.add(s.symbol)
            case st.Allocate() | loops.FindPanel() | loops.Alias():
                live.update([s.memory, *(symbol for symbol, _ in s.memory.definitions)])
            case st.Nest():
                self.nest(s, live)
            case st.Transpose():
                self.uses(s, [s.write.value], live)
                self.expect({s.across, *s.along} <= set(s.axes), "a transpose runs along a foreign axis", s)
            case st.Product():
                self.product(s, live)
            case st.Check():
                self.uses(s, s.operands(), live)
            case st.If():
                self.uses(s, [s.condition], live)
                self.expect(not s.condition.axes, "a condition is a tile", s)

    def loop_statement(self, s: st.Statement, live: _Live) -> None:
        match s:
            case loops.FindPanel():
                live.add(s.found)
            case loops.Assign():
                self.uses(s, [s.symbol, s.value], live)
                self.expect(s.symbol.mutable, f"{s.symbol.name} is no variable", s)
            case loops.Store():
                self.writes(s, s.writes, live)

    def product(self, s: st.Product, live: _Live) -> None:
        inner = set(live)
        for staged in s.staged:
            inner.update([staged.buffer, *(symbol for symbol, _ in staged.buffer.definitions)])
        if s.chunks:
            inner |= s.chunks.piece.extent.leaves
        for staged in s.staged:
            self.block(staged.steps, inner)
        self.uses(s, [s.broadcast, s.vector], inner)
        self.expect(not s.broadcast.guards and not s.vector.guards, "a microkernel cannot test edges", s)
        self.nest(s.nest, live)

    def nest(self, nest: st.Nest, live: _Live) -> None:
        self.writes(nest, nest.writes + nest.kept, live)
        for write in nest.writes:
            axes = (axis for value in write.results + write.index_atoms for axis in value.axes)
            self.expect(set(varying(axes)) <= set(nest.axes), "a write has an axis that its nest lacks", nest)
        if "fuse" in self.done:
            self.expect(sum(isinstance(value, Accumulation) for value in nest.values()) <= 1, "two reductions", nest)
        self.expect(nest.is_epilogue or nest.vector in (None, *nest.all_axes), "the vector axis is foreign", nest)

    def writes(self, s: st.Statement, writes: list[st.Write], live: _Live) -> None:
        for write in writes:
            target = write.target
            self.expect((write.root or target) in live, f"{target.name} is unknown", s)
            fits = write.value.dtype in (target.dtype, target.dtype.compute)
            self.expect(fits, f"{target.name} gets a {write.value.dtype}", s)
        self.uses(s, (value for write in writes for value in write.results + write.index_atoms), live)

    def uses(self, s: st.Statement, values: Iterable[Value], live: _Live) -> None:
        for value in walk(values):
            if isinstance(value, Symbol):
                self.expect(value in live, f"{value.name} is used outside its scope", s)
            elif isinstance(value, Axis):
                self.expect("unroll" not in self.done, f"no loop binds {value.name}", s)
            elif isinstance(value, Load):
                memory = value.memory
                self.expect(memory.root in live or memory.root.kind == "table", f"{memory.name} is out of scope", s)
                self.expect(memory.is_arranged or "vectorise" not in self.done, f"{memory.name} has no strides", s)
