"""Loop nests over explicit vectors.

A loop may be split in two. Its fast part takes whole vectors, several at a time, wherever no edge is near; its general
part takes one step at a time, with masks. Both give the same bits, so results do not depend on where tiles are cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tilewright.backends.c.emit.stores import store_all
from tilewright.backends.c.emit.values import Values
from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.algebra import Rewrite, conjuncts, integer, margins, substitution, truth, value_of
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.reductions import COMBINE, identity
from tilewright.backends.c.graph.statements import Nest, Write
from tilewright.backends.c.graph.values import LARGE, ONE, ZERO, Axis, Lane, Load, Poly, Reduce, Symbol, Value, walk
from tilewright.backends.c.passes.access import clamps
from tilewright.backends.c.passes.unrolling import Unrolling
from tilewright.backends.c.variant import SHORT

_RUN = 128  # steps of a sum between carries


class Point(NamedTuple):
    """One copy of the body."""

    bindings: Mapping[Value, Value]
    result: int = 0  # which accumulators it feeds
    chain: int = 0  # and which of them


class Body(NamedTuple):
    writes: list[Write]
    kept: list[Write]
    prefetches: list[Value]
    lane: Lane | None = None

    def rewritten(self, rewrite: Rewrite) -> Body:
        writes, kept = ([write.rewritten(rewrite) for write in part] for part in (self.writes, self.kept))
        return Body(writes, kept, [rewrite(load) for load in self.prefetches], self.lane)

    @property
    def values(self) -> list[Value]:
        return list(walk(value for write in self.writes + self.kept for value in write.results + write.index_atoms))

    @property
    def core(self) -> Reduce | None:
        return next((value for value in self.values if isinstance(value, Reduce)), None)


Inner = Callable[[list[Point], Body], None]


def addressed() -> Rewrite:
    """Turns indices into offsets. That is done before axes become loops, while their bounds are still known."""

    def rule(value: Value) -> Value | None:
        if isinstance(value, Load) and value.memory.kind != "address":
            return rewrite.reload(value, value.memory.flat, (value.memory.offset(value.indices),), value.guards)
        return None

    rewrite = Rewrite(rule)
    return rewrite


def emit_nest(code: Values, nest: Nest, bindings: Mapping[Value, Value] | None = None, together: int = 1) -> None:
    """`bindings` gives the axes that outer loops have fixed. `together` vectors are taken in each step."""
    with code.fenced():
        NestEmitter(code, nest, dict(bindings or {}), together).run()


class NestEmitter:
    def __init__(self, code: Values, nest: Nest, bindings: dict[Value, Value], together: int) -> None:
        self.code = code
        self.nest = nest
        self.vector = nest.vector
        over = core.over if (core := nest.core) else ()
        self.bindings = bindings | {axis: value_of(axis.start) for axis in (*nest.axes, *over) if axis.fixed == 1}
        plan = Unrolling(nest, bindings, together)
        self.accesses, self.outer, self.reduced = plan.accesses, plan.outer, plan.reduced
        self.unrolled, self.together = plan.unrolled, plan.together
        self.chains = plan.chains
        self.carries: list[list[Symbol]] = []

    def run(self) -> None:
        nest = self.nest
        writes, kept = ([_addressed(write) for write in part] for part in (nest.writes, nest.kept))
        body = Body(writes, kept, list(nest.prefetches)).rewritten(addressed())
        self.loops(self.outer, [Point(self.bindings)], body, self.finish)

    def loops(self, axes: Sequence[Axis], points: list[Point], body: Body, inner: Inner) -> None:
        if not axes:
            inner(points, body)
            return
        axis, code = axes[0], self.code

        def proceed(position: Poly, copies: int, step: int, body: Body) -> None:
            coordinate = axis.start + position + (body.lane if axis is self.vector and body.lane else 0)
            chained = axis is self.vector and axis in self.reduced
            copied = [
                Point(
                    {**p.bindings, axis: value_of(coordinate + i * step)},
                    p.result,
                    i % self.chains if chained else p.chain,
                )
                for p in points
                for i in range(copies)
            ]
            self.loops(axes[1:], copied, body, inner)

        if axis in self.unrolled:
            proceed(ZERO, axis.fixed or 0, 1, body)
            return
        edges = self.edges(axis, body, points) if axis in self.together else {}
        if axis is not self.vector and not edges and self.together.get(axis, 1) == 1:
            with code.counting(axis.name, code.poly(axis.extent)) as position:
                proceed(Poly.of(position), 1, 1, body)
        else:
            self.split(axis, body, edges, proceed)
            if axis is self.vector and len(self.reduced) > 1:
                self.carry()

    def carry(self) -> None:
        """Empties the running sums into their totals. A long sum made of short runs rounds far less."""
        for total, *chains in self.carries:
            names = [self.code.text(chain) for chain in chains]
            self.code.line(f"{self.code.text(total)} += {' + '.join(names)};")
            self.code.line(f"{' = '.join(names)} = (__typeof__({names[0]})){{0}};")

    def split(
        self, axis: Axis, body: Body, edges: dict[Poly, list[Poly]], proceed: Callable[[Poly, int, int, Body], None]
    ) -> None:
        code = self.code
        lanes = self.nest.lanes if axis is self.vector else 1
        copies, extent = self.together[axis], code.operand(axis.extent)
        if axis in self.reduced and any(self.together.get(a, 1) > 1 for m in edges for a in m.axes if a is not axis):
            copies = 1  # the fast part moves with the results that share a step, so it must add as the general one does
        step = copies * lanes
        name = code.declare("int64_t", axis.name, "0", mutable=True)

        def part(fast: bool, masked: bool, copies: int = copies) -> None:
            position = Symbol.size(axis.name, ZERO)
            position.multiple = lanes if edges or not fast else math.gcd(step, copies * lanes)
            code.bind(position, name)
            here = _assuming(body, set(edges), axis) if fast and edges else body
            if axis is self.vector:
                count = code.number("count", f"tw_least({lanes}, {extent} - {name})") if masked else None
                here = here._replace(lane=Lane(lanes, count))
            proceed(Poly.of(position), copies if fast else 1, lanes, here)

        def end_run(taken: int) -> None:
            if axis is self.vector and self.carries:
                run = 1 << (_RUN * step).bit_length() - 1
                with code.block(f"if (({name} & {run - 1}) >= {run - taken})"):
                    self.carry()

        masked = axis is self.vector and self.needs_mask() and (axis.fixed is None or axis.fixed % lanes != 0)
        if not edges:
            has_fast = (copies > 1 or masked) and (axis.most is None or axis.most >= step)
            if has_fast:
                with code.block(f"for (; {name} + {step} <= {extent}; {name} += {step})"):
                    part(True, False)
                    end_run(step)
            # What is left should neither wait on the latency of one sum, nor go through masked stores.
            if fewer := 3 if copies == 8 else int(copies == 4 and masked and not self.reduced):
                with code.block(f"for (; {name} + {fewer * lanes} <= {extent}; {name} += {fewer * lanes})"):
                    part(True, False, fewer)
            if not has_fast or axis.fixed is None or axis.fixed % step:
                with code.block(f"for (; {name} < {extent}; {name} += {lanes})"):
                    part(False, masked)
            return
        low, high = (code.operand(bound) for bound in _interior(axis, [m for ms in edges.values() for m in ms]))
        with code.block(f"for (; {name} < {extent}; {name} += {lanes})"):
            with code.block(f"if ({name} >= {low})"):
                with code.block(f"for (; {name} + {step} <= {high}; {name} += {step})"):
                    part(True, False)
                    end_run(step)
                code.line(f"if ({name} >= {extent}) break;")
            part(False, masked)
            end_run(lanes)

    def needs_mask(self) -> bool:
        """Buffers are padded to whole vectors, so a nest that touches nothing else may run past the last element."""
        vector = self.vector
        assert vector is not None
        if vector in self.reduced:
            return True
        for access in self.accesses:
            whole = access.memory.kind == "buffer" if access.is_store else access.memory.has_slack
            moving = access.is_store or vector in access.axes
            if moving and not (whole and access.plain and access.offset.slope(vector) == ONE):
                return True
        return False

    def edges(self, axis: Axis, body: Body, points: list[Point]) -> dict[Poly, list[Poly]]:
        """The margins that this loop can settle, each with its least values over the copies and loops inside."""
        order = self.outer + self.reduced
        inside = order[order.index(axis) + 1 :]
        found: list[Poly] = []
        values = body.values
        for value in values:
            if isinstance(value, Load):
                found += value.guards
        for write in body.writes:
            found += [m for part in (conjuncts(write.condition) if write.condition else ()) for m in margins(part)]
        if axis is self.vector:
            offsets = [value_of(index) for value in values if isinstance(value, Load) for index in value.indices]
            found += [margin for _, margin in clamps(offsets, axis).values()]
        edges: dict[Poly, list[Poly]] = {}
        for margin in found if axis.tame else ():
            later = [a for a in margin.axes if a in inside]
            if any(a in self.together or (a in self.outer and a not in self.unrolled) for a in later):
                continue
            if axis not in margin.axes and any(a in self.together for a in order[: order.index(axis)]):
                continue  # an outer loop has found that it fails, or this would not see it
            slopes = [margin.slope(a) for a in (axis, *later)]
            if any(slope is None or slope.constant is None or abs(slope.constant) > 2**20 for slope in slopes):
                continue
            worst: dict[Value, Value] = {
                a: value_of(a.start if ((s and s.constant) or 0) > 0 else a.stop - 1) for a, s in zip(later, slopes[1:])
            }
            least = [margin.map(substitution({**point.bindings, **worst})) for point in points]
            if not any(atom.lane or atom.reads for poly in least for atom in poly.atoms):
                edges[margin] = list(dict.fromkeys(least))
        return edges

    def finish(self, points: list[Point], body: Body) -> None:
        code, core = self.code, body.core
        if core is None:
            self.prefetch(points, body)
            store_all(code, [w.rewritten(substitution(p.bindings)) for p in points for w in body.writes], body.lane)
            return
        across = self.vector in self.reduced
        lanes = self.nest.lanes
        start = algebra.constant(identity(core.op, core.dtype), core.dtype)
        long = math.prod(axis.most or (LARGE**2 if axis.hint > SHORT else SHORT) for axis in self.reduced) > LARGE * 16
        carried = across and long and core.op in ("sum", "dot") and core.dtype.is_float
        accumulators = [
            [Symbol(core.name or core.op, core.dtype) for _ in range(self.chains + carried)] for _ in points
        ]
        self.carries = [row[::-1] for row in accumulators] if carried else []
        for accumulator in (a for row in accumulators for a in row):
            accumulator.lane = Lane(lanes) if across else body.lane
            code.define(accumulator, code.vector(start, lanes), mutable=True)

        def results(point: Point, body: Body, value: Value) -> list[Write]:
            core = body.core
            rewrite = Rewrite(lambda v: value if v is core else point.bindings.get(v))
            return [write.rewritten(rewrite) for write in body.writes]

        def accumulate(points: list[Point], body: Body) -> None:
            core = body.core
            assert core is not None
            self.prefetch(points, body)
            each = len(points) // len(accumulators)
            # All results take one step before any takes the next, so that a shared load is not kept for long.
            for point in (point for step in range(each) for point in points[step::each]):
                here = substitution(point.bindings)
                accumulator = accumulators[point.result][point.chain]
                name, terms = code.text(accumulator), [code.vector(here(arg), lanes) for arg in core.args]
                store_all(code, [write.rewritten(here) for write in body.kept], body.lane)
                op, args = ("muladd", [*terms, name]) if core.op == "dot" else (COMBINE[core.op], [name, *terms])
                updated = code.vectors.apply(op, core.dtype, lanes, args)
                if across and body.lane and (mask := code.mask(truth(True), body.lane)):
                    updated = code.vectors.apply("where", core.dtype, lanes, [mask, updated, name])
                code.line(f"{name} = {updated};")
                if core.op == "cumsum":
                    store_all(code, results(point, body, accumulator), body.lane)

        self.loops(self.reduced, [point._replace(result=i) for i, point in enumerate(points)], body, accumulate)
        self.carries = []
        if core.op != "cumsum":
            totals = [self.total(core, row) if across else row[0] for row in accumulators]
            store_all(code, [w for point, total in zip(points, totals) for w in results(point, body, total)], body.lane)

    def total(self, core: Reduce, chains: list[Symbol]) -> Symbol:
        code, op, lanes = self.code, COMBINE[core.op], self.nest.lanes
        parts = [code.text(chain) for chain in chains]
        while len(parts) > 1:
            parts.append(code.vectors.apply(op, core.dtype, lanes, [parts.pop(0), parts.pop(0)]))
        total = Symbol(core.name or core.op, core.dtype)
        code.define(total, code.vectors.fold(op, parts[0], core.dtype, lanes))
        return total

    def prefetch(self, points: list[Point], body: Body) -> None:
        lane = body.lane
        if lane is None or lane.count:
            return
        for load in body.prefetches:
            per_line = max(1, 64 // (lane.lanes * load.dtype.size))
            for point in points[::per_line]:
                here = substitution({**point.bindings})(load)
                assert isinstance(here, Load)
                address = self.code.address(here.memory, here.indices[0].map(substitution({lane: value_of(ZERO)})))
                self.code.line(f"__builtin_prefetch({address});")


def _addressed(write: Write) -> Write:
    if isinstance(write.target, Memory):
        return write._replace(target=write.target.flat, indices=(write.target.offset(write.indices),))
    return write


def _interior(axis: Axis, least: Sequence[Poly]) -> tuple[Poly, Poly]:
    """The positions along an axis, counted from its start, between which all margins are nonnegative."""
    low, high = ZERO, axis.extent
    for margin in least:
        slope = (margin.slope(axis) or ZERO).constant or 0
        first = margin.map(substitution({axis: value_of(axis.start)}))
        if slope > 0:
            low = integer("maximum", low, -integer("floordiv", first, slope))
        elif slope < 0:
            high = integer("minimum", high, integer("floordiv", first, -slope) + 1)
        else:
            high = Poly.of(algebra.apply("where", algebra.compare("ge", first, 0), value_of(high), value_of(ZERO)))
    return low, high


def _assuming(body: Body, settled: set[Poly], axis: Axis) -> Body:
    """The body where the margins in `settled` are nonnegative. Its loads stay inside the loop that knows so."""
    offsets = [value_of(index) for value in body.values if isinstance(value, Load) for index in value.indices]
    lines = {atom: line for atom, (line, margin) in clamps(offsets, axis).items() if margin in settled}

    def rule(value: Value) -> Value | None:
        if value in lines:
            return rewrite(lines[value])
        if isinstance(value, Load) and not settled.isdisjoint(value.guards):
            guards = rewrite.polys(tuple(guard for guard in value.guards if guard not in settled))
            fallback, anchors = value.fallback and rewrite(value.fallback), (*value.anchors, *value.axes, axis)
            return algebra.load(value.memory, rewrite.polys(value.indices), guards, fallback, anchors, value.version)
        needs = margins(value)
        return truth(True) if needs and settled.issuperset(needs) else None

    rewrite = Rewrite(rule)
    return body.rewritten(rewrite)
