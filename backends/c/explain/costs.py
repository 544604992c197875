"""The cost model's estimates, at the sizes of one call."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilewright.backends.c.analyses.work import Work
from tilewright.backends.c.graph.algebra import Rewrite, constant
from tilewright.backends.c.graph.prove import estimate
from tilewright.backends.c.graph.statements import Graph, Loop, Nest, Product, Range, Transpose
from tilewright.backends.c.graph.traversal import every, with_loops
from tilewright.backends.c.graph.values import Axis, Poly, Symbol, Value, varying
from tilewright.backends.c.runtime.threads import get_num_threads
from tilewright.backends.c.schedule.costs import operation_cost, statement_cycles
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.ir import Number
from tilewright.dsl.primitives import CHEAP


class Sizes:
    """The numbers of a call, and the loops that each statement is in."""

    def __init__(self, graph: Graph, geometry: Sequence[int], scalars: Mapping[Symbol, Number | None]) -> None:
        self._known: dict[Value, Number | None] = {**dict(zip(graph.geometry, geometry)), **dict(scalars.items())}
        self._rewrite = Rewrite(self._rule)
        self._ranges = {r.axis: r for loop in every(Loop, graph.body) for r in loop.ranges if r.axis}
        self.loops: dict[Nest | Transpose, tuple[Loop, ...]] = {}
        for statement, loops in with_loops(graph.body):
            if isinstance(statement, Nest | Transpose | Product):
                self.loops[statement.nest if isinstance(statement, Product) else statement] = loops

    def _rule(self, value: Value) -> Value | None:
        if (number := self._known.get(value)) is not None:
            return constant(number, value.dtype)
        if isinstance(value, Symbol) and value.definition and not value.definition.reads:
            return self._rewrite(value.definition)
        return None

    def of(self, poly: Poly) -> int:
        return estimate(poly.map(self._rewrite))

    def range_of(self, axis: Axis) -> Range | None:
        return self._ranges.get(axis.widens or axis)

    def extent(self, axis: Axis) -> int:
        """Of a tile, the longest that it can be."""
        r = self.range_of(axis)
        if r is None:
            return self.of(axis.extent)
        whole = self.of(r.stop - r.start)
        return whole if r.picked else min(whole, self.of(r.step))

    def filled_lanes(self, nest: Nest) -> float:
        """In the mean, along its vector axis."""
        assert nest.vector is not None
        extent = max(self.extent(nest.vector), 1)
        return extent / math.ceil(extent / nest.lanes)


class Shares(NamedTuple):
    of_nests: dict[Nest, float]
    of_lines: list[tuple[Span, float]]


def shares_of_time(graph: Graph, sizes: Sizes) -> Shares:
    times = {statement: _time(statement, graph, sizes) for statement in sizes.loops}
    total = sum(times.values()) or 1
    spans: dict[tuple[str, int], Span] = {}
    by_line: dict[tuple[str, int], float] = defaultdict(float)
    for statement, time in times.items():
        parts = _parts(statement)
        whole = sum(weight for _, weight in parts)
        for span, weight in parts:
            spans[span.source.name, span.line] = span
            by_line[span.source.name, span.line] += time / total * weight / whole
    of_nests = {nest: time / total for nest, time in times.items() if isinstance(nest, Nest)}
    return Shares(of_nests, [(spans[line], share) for line, share in by_line.items()])


def _time(statement: Nest | Transpose, graph: Graph, sizes: Sizes) -> float:
    loops, cycles = sizes.loops[statement], statement_cycles(statement, graph.target)
    axes = statement.all_axes if isinstance(statement, Nest) else varying(statement.axes)
    if isinstance(statement, Nest) and statement.vector:  # the model took its guess of the extent for the true one
        guess = max(statement.vector.hint, 1)
        cycles *= guess / math.ceil(guess / statement.lanes) / sizes.filled_lanes(statement)
    factors = Work(loops[0]).points(axes, loops) if loops else [axis.extent for axis in axes]
    threads = get_num_threads() if any(loop.threaded for loop in loops) else 1
    return cycles * math.prod(map(sizes.of, factors)) / threads


def _parts(statement: Nest | Transpose) -> list[tuple[Span, float]]:
    """The lines whose arithmetic it does, each with a weight."""
    if isinstance(statement, Transpose):
        return [(statement.span, 1)]
    core, parts = statement.core, [(statement.span, CHEAP)]
    for value in statement.values():
        axes = varying(statement.all_axes if value is core else value.axes)
        parts.append((value.span or statement.span, operation_cost(value) * math.prod(axis.hint for axis in axes)))
    return parts
