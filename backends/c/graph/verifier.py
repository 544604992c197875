"""The invariants of a graph, so that a broken pass is caught where it breaks."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.backends.c.graph import statements as st
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.values import Load, Reduce, Symbol, Value, walk

_UNFUSED = ("graph", "fills")
_UNARRANGED = (*_UNFUSED, "fuse")


def verify(graph: st.Graph, stage: str) -> None:
    """Raises AssertionError unless the graph is what the pass named `stage` must leave."""
    _Verifier(stage).block(graph.body, {*graph.tensors, *graph.tables, *graph.geometry, *graph.scalars})


class _Verifier:
    def __init__(self, stage: str) -> None:
        self.stage = stage

    def expect(self, holds: object, what: str, statement: st.Statement) -> None:
        if not holds:
            raise AssertionError(f"after {self.stage}, line {statement.span.line}: {what}")

    def block(self, block: st.Block, outer: set[Memory | Value]) -> None:
        live = set(outer)
        for s in block:
            match s:
                case st.Declare():
                    live.add(s.symbol)
                case st.Allocate():
                    live.add(s.memory)
                case st.Nest():
                    self.nest(s, live)
                case st.Transpose():
                    self.uses(s, [s.write.value], live)
                    self.expect({s.across, *s.along} <= set(s.axes), "a transpose runs along a foreign axis", s)
                case st.Product():
                    inner = live | {staged.buffer for staged in s.staged} | (s.chunk.start + s.chunk.stop).leaves
                    for staged in s.staged:
                        self.block(staged.steps, inner)
                    self.uses(s, [s.broadcast, s.vector], inner)
                    self.expect(not s.broadcast.guards and not s.vector.guards, "a microkernel cannot test edges", s)
                    self.nest(s.nest, live)
                case st.Check():
                    self.uses(s, s.operands(), live)
                case st.Require() | st.If():
                    self.uses(s, [s.condition], live)
                    self.expect(not s.condition.axes, "a condition is a tile", s)
            ranges = s.ranges if isinstance(s, st.Loop) else []
            counters = {leaf for r in ranges for leaf in (r.counter, *(r.axis.stop.atoms if r.axis else ()))}
            for nested in s.blocks:
                self.block(nested, live | counters)

    def nest(self, nest: st.Nest, live: set[Memory | Value]) -> None:
        for write in nest.writes:
            target = write.target
            self.expect((target.root if isinstance(target, Memory) else target) in live, "a target is unknown", nest)
            self.expect(write.value.dtype is target.dtype.compute, f"{target.name} gets a {write.value.dtype}", nest)
            axes = {axis for value in write.results + write.index_atoms for axis in value.axes if axis.fixed != 1}
            self.expect(axes <= set(nest.axes), "a write has an axis that its nest lacks", nest)
        self.uses(nest, nest.values(), live)
        if self.stage not in _UNFUSED:
            self.expect(sum(isinstance(value, Reduce) for value in nest.values()) <= 1, "two reductions", nest)
        self.expect(nest.vector is None or nest.vector in nest.all_axes, "the vector axis is foreign", nest)

    def uses(self, statement: st.Statement, values: Iterable[Value], live: set[Memory | Value]) -> None:
        for value in walk(values):
            if isinstance(value, Symbol):
                self.expect(value in live, f"{value.name} is used outside its scope", statement)
            elif isinstance(value, Load):
                self.expect(value.memory.root in live, f"{value.memory.name} is used outside its scope", statement)
                if self.stage not in _UNARRANGED and value.memory.kind == "buffer":
                    self.expect(all(dim.strands for dim in value.memory.dims), "a buffer has no strides", statement)
