"""The edges in a nest's body: the tests of guarded loads and conditional stores, and clamped or periodic indices.

Each is given as a margin, a polynomial that is nonnegative in the interior, where the test can be left out.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tilewright.backends.c.analyses.access import Clamp, clamps
from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.addresses import flattening, offset_of
from tilewright.backends.c.graph.algebra import Rewrite, conjuncts, integer, margins, substitution, truth, value_of
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Nest, Write
from tilewright.backends.c.graph.values import ZERO, Accumulation, Axis, Lane, Poly, Value, walk


class Body(NamedTuple):
    """What a nest does at each point, with offsets for indices."""

    writes: list[Write]
    kept: list[Write]
    prefetches: list[Value]
    lane: Lane | None = None  # inside the loop over the vector axis

    @staticmethod
    def of(nest: Nest) -> Body:
        writes, kept = ([_flattened(write) for write in part] for part in (nest.writes, nest.kept))
        return Body(writes, kept, list(nest.prefetches)).rewritten(flattening())

    def rewritten(self, rewrite: Rewrite) -> Body:
        writes, kept = ([write.rewritten(rewrite) for write in part] for part in (self.writes, self.kept))
        return Body(writes, kept, [rewrite(load) for load in self.prefetches], self.lane)

    @property
    def values(self) -> list[Value]:
        return list(walk(value for write in self.writes + self.kept for value in write.results + write.index_atoms))

    @property
    def core(self) -> Accumulation | None:
        return next((value for value in self.values if isinstance(value, Accumulation)), None)

    def clamps(self, axis: Axis, near: Poly) -> dict[Value, Clamp]:
        loads = (value for value in self.values if isinstance(value, Load))
        return clamps([value_of(index) for load in loads for index in load.indices], axis, near)

    def margins(self, found: dict[Value, Clamp]) -> list[Poly]:
        """Those of its tests, and those of these clamps."""
        tests = [guard for value in self.values if isinstance(value, Load) for guard in value.guards]
        conditions = [part for write in self.writes if write.condition for part in conjuncts(write.condition)]
        tests += [margin for condition in conditions for margin in margins(condition)]
        return tests + [margin for clamp in found.values() for margin in clamp.margins]

    def in_interior(self, settled: Collection[Poly], axis: Axis, found: dict[Value, Clamp]) -> Body:
        """The body where these margins are nonnegative. Its loads stay inside the loop over `axis`, which knows so."""
        lines = {atom: clamp.line for atom, clamp in found.items() if all(side in settled for side in clamp.margins)}

        def rule(value: Value) -> Value | None:
            if value in lines:
                return rewrite(lines[value])
            if isinstance(value, Load) and any(guard in settled for guard in value.guards):
                guards = rewrite.polys(tuple(guard for guard in value.guards if guard not in settled))
                fallback, anchors = value.fallback and rewrite(value.fallback), (*value.anchors, *value.axes, axis)
                return algebra.load(value.memory, rewrite.polys(value.indices), guards, fallback, anchors, value.place)
            needs = margins(value)
            return truth(True) if needs and all(need in settled for need in needs) else None

        rewrite = Rewrite(rule)
        return self.rewritten(rewrite)

    def merged(self, outer: Axis, inner: Axis, run: Axis) -> Body:
        """The body where `run` counts through both axes, from `outer`'s coordinate and the start of `inner`."""
        length = inner.fixed or 1
        steps, rest = (integer(op, Poly.of(run), length) for op in ("floordiv", "mod"))
        apart: dict[Value, Value] = {outer: value_of(steps + outer), inner: value_of(rest + inner.start)}
        together = substitution({inner: value_of(inner.start + run)})

        def offsets(indices: tuple[Poly, ...]) -> tuple[Poly, ...]:
            return tuple(poly.map(together if runs_through(poly, outer, inner) else rewrite) for poly in indices)

        def rule(value: Value) -> Value | None:
            if isinstance(value, Load) and (outer in value.leaves or inner in value.leaves):
                fallback = value.fallback and rewrite(value.fallback)
                anchors = tuple(run if anchor is inner else anchor for anchor in value.anchors)
                guards = rewrite.polys(value.guards)
                return algebra.load(value.memory, offsets(value.indices), guards, fallback, anchors, value.place)
            return apart.get(value)

        rewrite = Rewrite(rule)
        writes = [write.rewritten(rewrite)._replace(indices=offsets(write.indices)) for write in self.writes]
        return Body(writes, [], [], self.lane)


def runs_through(offset: Poly, outer: Axis, inner: Axis) -> bool:
    """Whether the two axes together walk through adjacent elements."""
    return offset.constant_slope(inner) == 1 and offset.constant_slope(outer) == inner.fixed


def _flattened(write: Write) -> Write:
    if isinstance(write.target, Memory):
        return write._replace(target=write.target.flat, indices=(offset_of(write.target, write.indices),))
    return write


def interior(axis: Axis, least: Sequence[Poly]) -> tuple[Poly, Poly]:
    """The positions along an axis, counted from its start, between which all these margins are nonnegative."""
    low, high = ZERO, axis.extent
    for margin in least:
        slope = margin.constant_slope(axis) or 0
        first = margin.map(substitution({axis: value_of(axis.start)}))
        if slope > 0:
            low = integer("maximum", low, -integer("floordiv", first, slope))
        elif slope < 0:
            high = integer("minimum", high, integer("floordiv", first, -slope) + 1)
        else:
            high = algebra.choose(algebra.compare("ge", first, 0), high, 0)
    return low, high
