"""How many points the nests of a loop have, as far as that is known when the loop starts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilewright.backends.c.graph.algebra import blocks_in
from tilewright.backends.c.graph.prove import estimate
from tilewright.backends.c.graph.statements import Loop, Nest
from tilewright.backends.c.graph.traversal import declared_in, with_loops
from tilewright.backends.c.graph.values import LARGE, Axis, Poly, merged

_LIKELY_TILE = 64  # where the size is not a constant; the language's default


def _without_margins(axes: Iterable[Axis]) -> list[Axis]:
    return [axis.widens or axis for axis in axes]


class Work:
    def __init__(self, loop: Loop) -> None:
        self.declared = declared_in([loop])
        self.nests = {s: loops for s, loops in with_loops(loop.body, (loop,)) if isinstance(s, Nest)}
        self.axes = merged(
            *(_without_margins(nest.all_axes) for nest in self.nests), *(nest.all_axes for nest in self.nests)
        )

    def extent(self, axis: Axis) -> Poly:
        return self.beforehand(axis.extent, axis.hint)

    def beforehand(self, poly: Poly, hint: int | None = None) -> Poly:
        """`poly` if it can be computed before the loop starts, else an estimate."""
        if self.declared.isdisjoint(poly.leaves) and not poly.axes and not poly.reads:
            return poly
        return Poly.of(hint or estimate(poly))

    def factors(self, nest: Nest) -> list[Poly]:
        """Numbers whose product is how many points the nest has over the whole loop."""
        return self.points(nest.all_axes, self.nests[nest])

    def points(self, of_axes: Iterable[Axis], loops: Sequence[Loop]) -> list[Poly]:
        axes = _without_margins(of_axes)
        factors = [Poly.of(LARGE) for loop in loops if not loop.ranges]
        wholes: dict[tuple[Poly, Poly], Poly] = {}  # by the bounds of a tile that is cut again, what it is a tile of
        ranges = [r for loop in loops for r in loop.ranges]
        for r in ranges:
            extent = wholes.get((r.start, r.stop)) or self.beforehand(r.stop - r.start)
            if r.axis and r.axis not in axes and any((s.start, s.stop) == (r.axis.start, r.axis.stop) for s in ranges):
                wholes[r.axis.start, r.axis.stop] = extent
                continue
            if r.axis in axes:
                axes.remove(r.axis)
            elif r.axis:
                extent = blocks_in(extent, r.step.constant or _LIKELY_TILE)
            factors.append(extent)
        return factors + [self.extent(axis) for axis in axes]
