"""How the elements that a load or a store touches lie in memory, along each axis."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tilewright.backends.c.graph.algebra import substitution, value_of
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.prove import estimate
from tilewright.backends.c.graph.statements import Nest
from tilewright.backends.c.graph.values import ONE, ZERO, Apply, Axis, Lane, Load, Poly, Symbol, Value, merged, walk

CLAMPS = ("minimum", "maximum", "abs")
SHUFFLED_STRIDES = (-1, 2, 3, 4)


class Access:
    def __init__(self, memory: Memory, indices: Sequence[Poly], plain: bool, is_store: bool) -> None:
        self.memory = memory
        self.indices = tuple(indices)
        self.plain = plain  # it has no fallback, condition or atomic
        self.is_store = is_store
        self.axes = tuple(axis for axis in merged(*(index.axes for index in indices)) if axis.fixed != 1)
        self.offset = memory.offset(indices)
        self._strides: dict[tuple[Axis, int], Poly | None] = {}

    @staticmethod
    def of(load: Load) -> Access:
        return Access(load.memory, load.indices, load.fallback is None, False)

    @property
    def arranged(self) -> bool:
        return self.memory.kind != "buffer" or all(dim.strands for dim in self.memory.dims)

    def stride(self, axis: Axis, lanes: int) -> Poly | None:
        """The step between the lanes of a vector along `axis`, away from clamped edges; None if it is uneven."""
        if (axis, lanes) not in self._strides:
            offset = self.offset
            if picks := clamps([value_of(offset)], axis):
                offset = offset.map(substitution({atom: inner for atom, (inner, _) in picks.items()}))
            stride = offset.slope(axis)
            if stride is None:
                lane, position = Lane(lanes), Symbol("position")
                position.multiple = lanes
                stride = offset.map(substitution({axis: value_of(axis.start + position + lane)})).slope(lane)
            self._strides[axis, lanes] = stride
        return self._strides[axis, lanes]

    def run_lanes(self, axis: Axis, lanes: int) -> int:
        """The most lanes, up to `lanes`, that are contiguous along `axis`; 0 if fewer than four are."""
        while self.stride(axis, lanes) != ONE:
            lanes //= 2
            if lanes < 4 or self.stride(axis, lanes * 2) is not None:
                return 0
        return lanes

    def run(self, lanes: int) -> tuple[Axis, ...]:
        """Axes, outermost first, that together walk through adjacent elements."""
        inner = next((axis for axis in self.axes if self.run_lanes(axis, lanes)), None)
        if inner is None:
            return ()
        axes, span = [inner], inner.extent
        while self.offset.slope(inner) == ONE and span != ZERO:
            outer = next((a for a in self.axes if a not in axes and self.offset.slope(a) == span), None)
            if outer is None:
                break
            axes.insert(0, outer)
            span *= outer.extent
        return tuple(axes)

    def separable(self, *groups: Iterable[Axis]) -> bool:
        """Whether the offset is a sum of one part for each group of axes, and the rest."""
        return all(all(a in group or a.fixed == 1 for a in self.offset.part(group).axes) for group in map(set, groups))

    def transposable(self, axis: Axis, lanes: int) -> tuple[Axis, ...]:
        """The run through which a shuffle transpose can serve vectors along `axis`; empty if there is none."""
        run = self.run(lanes) if self.plain else ()
        run = run[run.index(axis) + 1 :] if axis in run else run
        run = run[-1:] if self.is_store else run
        long_enough = math.prod(a.hint for a in run) > 4
        clamped = any(clamps([value_of(self.offset)], a) for a in run)
        return run if long_enough and not clamped and self.separable(run, [axis]) else ()

    def is_local(self, axes: Iterable[Axis]) -> bool:
        """Whether some steps along these axes are short. Ones that each land on a new page defeat the prefetcher."""
        return self.memory.private or any(min(self.paces(axis), default=0) <= 64 for axis in axes)

    def paces(self, leaf: Value) -> list[int]:
        """The likely sizes of the steps in memory as `leaf` grows: one for each digit that it moves."""
        return [
            estimate(Poly({tuple(atom for atom in monomial if leaf not in atom.leaves): factor}))
            for monomial, factor in self.offset.part([leaf]).terms.items()
        ]

    def pace(self, leaf: Value) -> int:
        return max(self.paces(leaf), default=0)


def accesses(nest: Nest) -> list[Access]:
    stores = [
        Access(write.target, write.indices, write.is_plain, True)
        for write in nest.writes + nest.kept
        if isinstance(write.target, Memory)
    ]
    return stores + [Access.of(load) for load in nest.loads]


def clamps(values: Iterable[Value], axis: Axis) -> dict[Value, tuple[Value, Poly]]:
    """Each minimum, maximum or abs of a line along `axis`, with the line and a margin within which the two agree."""
    found: dict[Value, tuple[Value, Poly]] = {}
    moving = walk(values, lambda value: value.args if axis in value.axes and not isinstance(value, Load) else ())
    for value in sorted(moving, key=lambda value: value.serial):
        if isinstance(value, Apply) and value.op in CLAMPS and value.tame and axis in value.axes:
            inner = substitution({atom: line for atom, (line, _) in found.items()})
            sides = [(value.args[0], value_of(ZERO))] if value.op == "abs" else [value.args, value.args[::-1]]
            for line, limit in sides:
                line = inner(line)
                if not limit.axes and (slope := Poly.of(line).slope(axis)) is not None and slope.constant:
                    margin = Poly.of(line) - limit
                    found[value] = line, -margin if value.op == "minimum" else margin
    return found


def loop_order(axes: Sequence[Axis], touched: Sequence[Access]) -> list[Axis]:
    """Outermost first, so that the largest tensors are walked in their own order."""
    ranked = sorted(touched, key=lambda access: (-len(access.axes), access.memory.kind == "buffer"))

    def pace(axis: Axis) -> int:
        return next((step for access in ranked if (step := access.pace(axis))), 0)

    return sorted(axes, key=lambda axis: -pace(axis))
