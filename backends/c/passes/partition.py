"""Writes each nest as loops, and partitions them into an interior and its edges.

The interior takes whole vectors, several at a time, and tests no edge. The edges take one step at a time, with masks.
Both add in the same order, so a result depends neither on where tiles are cut nor on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from tilewright.backends.c.analyses.edges import Body, interior, runs_through
from tilewright.backends.c.analyses.lanes import needs_mask
from tilewright.backends.c.analyses.widths import accumulator_type, run_type
from tilewright.backends.c.graph.algebra import all_of, compare, integer, substitution, value_of
from tilewright.backends.c.graph.builder import Builder, Coordinates
from tilewright.backends.c.graph.intervals import poly_interval
from tilewright.backends.c.graph.loops import Accumulate, Carry, Copies, Poll, Prefetch, Reduction, Store
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.statements import Block, Graph, Nest
from tilewright.backends.c.graph.traversal import replace_each
from tilewright.backends.c.graph.values import ONE, ZERO, Axis, Lane, Poly, Scan, Symbol, merged
from tilewright.backends.c.machine import Target
from tilewright.backends.c.schedule.decisions import AxisLoop, Interleaving, Loops
from tilewright.backends.c.schedule.sites import axis_names, decided
from tilewright.backends.c.schedule.value import Schedule

_STEEPEST = 2**20  # a margin that changes faster could wrap within a step

# Each margin that a loop can settle, with its least values over the copies of the body and the loops inside.
_Edges: TypeAlias = dict[Poly, list[Poly]]
# Writes what is inside a loop, given the coordinates of each copy of the body so far.
_Inside: TypeAlias = Callable[[list[Coordinates], Body], None]


def partition(graph: Graph, schedule: Schedule) -> None:
    graph.interleaved = schedule.find(Interleaving, "kernel") == Interleaving(True)
    plans = decided(Nest, Loops, graph, schedule)
    replace_each(Nest, graph.body, lambda nest: _NestLoops(nest, plans.get(nest, Loops(())), graph.target).write())


class _NestLoops:
    def __init__(self, nest: Nest, plan: Loops, target: Target) -> None:
        self.least_bits = 8 * target.vector_bytes // nest.lanes
        self.nest, self.plan, self.vector = nest, plan, nest.vector
        self.b = Builder(nest.span)
        names = axis_names(nest.all_axes)
        self.loops: dict[Axis, AxisLoop] = {names.find(loop.axis): loop for loop in plan.results + plan.reduced}
        self.order = list(self.loops)
        self.results, self.reduced = self.order[: len(plan.results)], self.order[len(plan.results) :]
        self.masked = needs_mask(nest)
        self.pending = Symbol.cursor("pending")  # positions since the last carry or poll

    def write(self) -> Block:
        core = self.nest.core
        units = [axis for axis in merged(self.nest.axes, core.over if core else ()) if axis.fixed == 1]
        with self.b.fence():
            if any(loop.run for loop in self.loops.values()) and not self.plan.carries:
                self.b.declare(self.pending, 0)
            self.nested(units + self.results, [{}], Body.of(self.nest), self.result)
        return self.b.block

    # What is inside the loops

    def result(self, copies: list[Coordinates], body: Body) -> None:
        b, core = self.b, body.core
        if core is None:
            self.prefetch(body)
            b.add(Store(b.span, body.writes, body.lane))
            return
        reduction = Reduction(b.span, core, [], [] if isinstance(core, Scan) else body.writes, body.lane)
        reduction.chains = self.plan.chains
        if self.vector in self.reduced:
            reduction.across = Lane(self.nest.lanes)
        if body.lane or reduction.across:
            reduction.dtype = accumulator_type(core, self.least_bits)
        if self.plan.carries:
            reduction.total = reduction.dtype
            if (body.lane or reduction.across) and (terms := self.terms_per_run()):
                reduction.dtype = run_type(core, terms, self.least_bits)
        b.add(reduction)
        with b.inside(reduction.body):
            if self.plan.carries:  # where a sum carries must not depend on the results before it
                b.declare(self.pending, 0)
            self.nested(self.reduced, copies, body, self.term)
        if self.plan.carries and any(axis.is_unbounded for axis in self.results):
            b.add(Poll(b.span))  # a sum that is shorter than a run has not polled

    def terms_per_run(self) -> int | None:
        """The most that a lane takes between two carries, which is all that keeps a narrow sum from overflowing.

        It is known only for a single loop: each result starts a new run, and each run but the last ends in a carry.
        """
        rolled = [axis for axis in self.reduced if not self.loops[axis].unrolled]
        if len(rolled) != 1:
            return None
        steps = math.ceil(self.loops[rolled[0]].run / (self.nest.lanes if rolled[0] is self.vector else 1))
        return steps * math.prod(axis.fixed or 0 for axis in self.reduced if axis not in rolled)

    def term(self, copies: list[Coordinates], body: Body) -> None:
        core = body.core
        assert core is not None
        self.prefetch(body)
        step = Accumulate(self.b.span, core, body.kept, body.writes if isinstance(core, Scan) else [], body.lane)
        step.along_lanes = isinstance(core, Scan) and self.vector in self.reduced
        self.b.add(step)

    def prefetch(self, body: Body) -> None:
        if body.lane and not body.lane.count:
            self.b.add(*(Prefetch(self.b.span, load) for load in body.prefetches if isinstance(load, Load)))

    # The loops

    def nested(self, axes: Sequence[Axis], copies: list[Coordinates], body: Body, innermost: _Inside) -> None:
        if not axes:
            innermost(copies, body)
            return
        axis = axes[0]
        loop = self.loops.get(axis, AxisLoop(axis.name, unrolled=True))
        lanes = self.nest.lanes if axis is self.vector else 1

        def step(position: Poly, count: int, body: Body) -> None:
            lane = body.lane if axis is self.vector else None
            if lane and self.nest.folded and not lane.count and self.is_one_run(body, axis, self.nest.folded):
                self.folded_step(axes, axis.start + position, count, copies, body, innermost)
                return
            first = axis.start + position + (lane or 0)
            statement = Copies(self.b.span, axis, first, count, lanes, [])
            statement.chained = axis is self.vector and axis in self.reduced
            self.b.add(statement)
            more = [copy | {axis: value_of(first + i * lanes)} for copy in copies for i in range(count)]
            with self.b.inside(statement.body):
                self.nested(axes[1:], more, body, innermost)

        if loop.unrolled:
            step(ZERO, axis.fixed or 0, body)
            return
        segment = Symbol.size(f"{axis.name}_segment", ZERO)  # where the loop last looked for an interior
        clamps = body.clamps(axis, axis.start + segment) if axis is self.vector else {}
        edges = self.edges(axis, body.margins(clamps), copies) if loop.partitioned else {}
        with self.runs(axis, loop) as (start, stop):
            if axis is not self.vector and not edges and loop.factor == 1:
                position = Symbol.size(axis.name, ZERO)
                position.promised = 0, poly_interval(axis.extent)[1]
                with self.b.loop(position, start, stop):
                    step(Poly.of(position), 1, body)
                return
            parts = _Parts(self.b, axis, lanes, axis is self.vector, self.masked, stop, step)
            self.b.declare(parts.cursor, start)
            if edges or loop.scalar_edges:
                inside, factor = body.in_interior(edges, axis, clamps), self.factor_with_edges(axis, edges)
                parts.with_edges(body, inside, edges, segment, factor, loop.scalar_edges)
            else:
                parts.without_edges(body, loop)

    def is_one_run(self, body: Body, vector: Axis, folded: Axis) -> bool:
        return all(runs_through(offset, vector, folded) for write in body.writes for offset in write.indices)

    def folded_step(
        self, axes: Sequence[Axis], first: Poly, count: int, copies: list[Coordinates], body: Body, innermost: _Inside
    ) -> None:
        """Takes whole vectors through the first two axes at once, as through the pixels of a row and their channels."""
        vector, folded, *others = axes
        assert body.lane and folded.fixed
        b, lanes, vectors = self.b, body.lane.lanes, count * folded.fixed
        run = Axis(f"{vector.name}_{folded.name}", ZERO, Poly.of(vectors * lanes), 0)
        inner = Copies(b.span, run, Poly.of(body.lane), vectors, lanes, [])
        b.add(Copies(b.span, vector, first, 1, 0, [inner]))
        points = [{vector: value_of(first), run: value_of(inner.first + i * lanes)} for i in range(vectors)]
        more = [copy | point for copy in copies for point in points]
        with b.inside(inner.body):
            self.nested(others, more, body.merged(vector, folded, run), innermost)

    @contextmanager
    def runs(self, axis: Axis, loop: AxisLoop) -> Iterator[tuple[Poly, Poly]]:
        """Cuts a loop that may be long into runs, and gives the positions at which one starts and stops."""
        b = self.b
        if not loop.run:
            yield ZERO, axis.extent
            return
        if axis.longest <= loop.run:
            yield ZERO, axis.extent
            self.after_run(axis.extent, loop.run)
            return
        with b.counting("run", axis.extent, loop.run) as start:
            length = b.number("length", integer("minimum", axis.extent - start, loop.run))
            yield start, start + length
            self.after_run(length, loop.run)

    def after_run(self, length: Poly, due: int) -> None:
        b, pending = self.b, Poly.of(self.pending)
        b.assign(self.pending, pending + length)
        with b.when(compare("ge", pending, due), rare=True):
            b.assign(self.pending, 0)
            if self.plan.carries:
                b.add(Carry(b.span))
            b.add(Poll(b.span))

    def factor_with_edges(self, axis: Axis, edges: _Edges) -> int:
        others = (other for margin in edges for other in margin.axes if other is not axis and other in self.loops)
        if axis in self.reduced and any(self.loops[other].factor > 1 for other in others):
            return 1  # the interior moves with the results that share a step, so it must add as the edges do
        return self.loops[axis].factor

    def edges(self, axis: Axis, margins: list[Poly], copies: list[Coordinates]) -> _Edges:
        if not axis.bounded:
            return {}
        position = self.order.index(axis)
        outside, inside = self.order[:position], self.order[position + 1 :]
        edges: _Edges = {}
        for margin in margins:
            later = [other for other in margin.axes if other in inside]
            if any(self.settles_its_own(other) for other in later):
                continue
            if axis not in margin.axes and any(self.loops[other].partitioned for other in outside):
                continue  # an outer loop has found that it fails, or this would not see it
            slopes = {other: margin.constant_slope(other) for other in (axis, *later)}
            if any(slope is None or abs(slope) > _STEEPEST for slope in slopes.values()):
                continue
            worst: Coordinates = {a: value_of(a.start if (slopes[a] or 0) > 0 else a.stop - 1) for a in later}
            least = [margin.map(substitution({**copy, **worst})) for copy in copies]
            if not any(atom.lane or atom.reads for poly in least for atom in poly.atoms):
                edges[margin] = list(dict.fromkeys(least))
        return edges

    def settles_its_own(self, axis: Axis) -> bool:
        """Whether the margins that move with this axis are left to its loop, and not taken at their worst."""
        return self.loops[axis].partitioned or (axis in self.results and not self.loops[axis].unrolled)


class _Parts:
    """The loops that take turns along one axis. They share a cursor."""

    def __init__(
        self,
        b: Builder,
        axis: Axis,
        lanes: int,
        is_vector: bool,
        masked: bool,
        stop: Poly,
        write_step: Callable[[Poly, int, Body], None],
    ) -> None:
        self.b, self.axis, self.lanes, self.stop, self.write_step = b, axis, lanes, stop, write_step
        self.is_vector = is_vector
        self.masked = masked and is_vector
        self.cursor = Symbol.cursor(axis.name)

    def without_edges(self, body: Body, loop: AxisLoop) -> None:
        axis, width = self.axis, loop.factor * self.lanes
        has_main = (loop.factor > 1 or self.masked) and (axis.most is None or axis.most >= width)
        if has_main:
            self.whole_steps(body, loop.factor, self.stop, width)
        if loop.tail_factor:
            self.whole_steps(body, loop.tail_factor, self.stop, math.gcd(width, loop.tail_factor * self.lanes))
        if not has_main or axis.fixed is None or axis.fixed % width:
            with self.b.loop(self.cursor, None, self.stop, Poly.of(self.lanes)):
                self.step(body, 1, self.lanes, self.masked)

    def with_edges(self, body: Body, inside: Body, edges: _Edges, segment: Symbol, factor: int, scalar: bool) -> None:
        """Each turn takes the interior if it has come to it, and then one step of an edge."""
        b, cursor, lanes = self.b, Poly.of(self.cursor), self.lanes
        low, high = interior(self.axis, [margin for least in edges.values() for margin in least])
        if self.stop != self.axis.extent:
            high = integer("minimum", high, self.stop)
        with b.loop(self.cursor, None, self.stop, ONE if scalar else Poly.of(lanes)):
            if any(segment in margin.leaves for margin in edges):
                b.declare(segment, self.cursor)
            if scalar:
                self.overlapping_steps(inside, low, high)
            else:
                with b.when(compare("ge", cursor, low)):
                    self.whole_steps(inside, factor, high, lanes)
            with b.when(compare("lt", cursor, self.stop)):
                if scalar:
                    self.write_step(Poly.of(self.position(cursor, 1)), 1, body)
                else:
                    self.step(body, 1, lanes, self.masked)

    def overlapping_steps(self, body: Body, low: Poly, high: Poly) -> None:
        """The last vector goes back over some elements, so as to end with the interior."""
        b, cursor, lanes = self.b, Poly.of(self.cursor), self.lanes
        with b.when(all_of([compare("ge", cursor, low), compare("le", cursor + lanes, high)])):
            with b.loop(self.cursor, None, high, Poly.of(lanes)):
                position = self.position(integer("minimum", cursor, high - lanes), 1)
                self.write_step(Poly.of(position), 1, body._replace(lane=Lane(lanes)))
            b.assign(self.cursor, high)

    def position(self, value: Poly, alignment: int) -> Symbol:
        position = self.b.declare(Symbol.size(self.axis.name, ZERO), value)
        position.multiple, position.promised = alignment, (0, poly_interval(self.axis.extent)[1])
        return position

    def whole_steps(self, body: Body, factor: int, stop: Poly, alignment: int) -> None:
        width = factor * self.lanes
        with self.b.loop(self.cursor, None, stop, ONE * width, width):
            self.step(body, factor, alignment, masked=False)

    def step(self, body: Body, count: int, alignment: int, masked: bool) -> None:
        position = self.position(Poly.of(self.cursor), alignment)
        if self.is_vector:
            real = None
            if masked:
                real = self.b.declare(Symbol.size("count"), integer("minimum", self.axis.extent - position, self.lanes))
            body = body._replace(lane=Lane(self.lanes, real))
        self.write_step(Poly.of(position), count, body)
