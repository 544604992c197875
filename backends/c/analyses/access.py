"""How the elements that a load or a store touches lie in memory, along each axis."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilewright.backends.c.graph.addresses import offset_of
from tilewright.backends.c.graph.algebra import integer, substitution, value_of
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.prove import estimate
from tilewright.backends.c.graph.statements import Nest, Write
from tilewright.backends.c.graph.values import (
    ONE,
    ZERO,
    Apply,
    Axis,
    Lane,
    Poly,
    Symbol,
    Value,
    by_serial,
    merged,
    varying,
    walk,
)
from tilewright.backends.c.variant import MIDDLE
from tilewright.dsl.types import DType

_CLAMPS = ("minimum", "maximum", "abs")
SHUFFLED_STRIDES = (-1, 2, 3, 4)  # whole vectors are loaded and shuffled
_WIDEST_PATTERN = 4  # vectors that a pattern may span, at a load and a shuffle for each
_TABLE_LENGTHS = range(16, 257, 16)  # a shuffle picks from 16 bytes, and a key is one byte
_LEAST_TABLE_LANES = 32  # each 16 bytes take four instructions, which fewer lanes would not repay
_FEWEST_LANES = 4  # no target has a narrower vector of 32-bit lanes


class Access:
    def __init__(self, memory: Memory, indices: Sequence[Poly], plain: bool, is_store: bool) -> None:
        self.memory = memory
        self.indices = tuple(indices)
        self.plain = plain  # it has no fallback, condition or atomic
        self.is_store = is_store
        self.axes = varying(merged(*(index.axes for index in indices)))
        self.offset = offset_of(memory, indices)
        self._strides: dict[tuple[Axis, int], Poly | None] = {}

    @staticmethod
    def of(access: Load | Write) -> Access:
        if isinstance(access, Load):
            return Access(access.memory, access.indices, access.fallback is None, False)
        assert isinstance(access.target, Memory)
        return Access(access.target, access.indices, access.is_plain, True)

    def stride(self, axis: Axis, lanes: int) -> Poly | None:
        """The step between the lanes of a vector along `axis`, away from clamped edges; None if it is uneven."""
        if (axis, lanes) not in self._strides:
            offset = self._inside(axis)
            stride = offset.slope(axis)
            if stride is None:  # an aligned vector may still lie within one block
                lane, position = Lane(lanes), Symbol("position")
                position.multiple = lanes
                stride = offset.map(substitution({axis: value_of(axis.start + position + lane)})).slope(lane)
            self._strides[axis, lanes] = stride
        return self._strides[axis, lanes]

    def is_contiguous(self, axis: Axis) -> bool:
        """Whether all of the axis walks through adjacent elements."""
        return self.offset.slope(axis) == ONE

    def is_uneven(self, axis: Axis) -> bool:
        """Whether steps along the axis differ, as they do through the blocks of a layout."""
        return self.offset.slope(axis) is None

    def is_even_inside(self, axis: Axis) -> bool:
        """Whether they are the same everywhere but at clamped or periodic edges."""
        return self._inside(axis).slope(axis) is not None

    def pattern(self, axis: Axis, lanes: int, folded: Axis | None = None) -> list[int] | None:
        """The few neighbours that every aligned vector picks, if it does, as one of `x[k // 2]` does.

        With a `folded` axis, the lanes count through that first, as through the channels of each pixel.
        """
        lane, position = Lane(lanes), Symbol.size("position")
        position.multiple = lanes
        steps = Poly.of(lane)
        coordinates: dict[Value, Value] = {}
        if folded:
            steps, rest = (integer(op, steps, folded.fixed or 1) for op in ("floordiv", "mod"))
            coordinates[folded] = value_of(folded.start + rest)
        offset = self.offset.map(substitution({axis: value_of(axis.start + position + steps), **coordinates}))
        return lane_pattern(offset, lane) if self.plain and not self.is_store else None

    def is_short_table(self, lanes: int) -> bool:
        """Whether it is of so few adjacent bytes that shuffling all of them is quicker than a load for each lane."""
        table = self.memory.root
        if table.dtype not in (DType.u8, DType.i8) or table.kind == "buffer" or self.memory not in (table, table.flat):
            return False
        is_one_run = [strand.strides for dim in table.dims for strand in dim.strands] == [(ONE,)]
        return is_one_run and table.dims[0].extent.constant in _TABLE_LENGTHS and lanes >= _LEAST_TABLE_LANES

    def _inside(self, axis: Axis) -> Poly:
        found = clamps([value_of(self.offset)], axis)
        return self.offset.map(substitution({atom: clamp.line for atom, clamp in found.items()}))

    def contiguous_lanes(self, axis: Axis, lanes: int) -> int:
        """The most lanes, up to `lanes`, that are contiguous along `axis`; 0 if too few are for a vector."""
        while (stride := self.stride(axis, lanes)) != ONE:
            lanes //= 2
            if stride is not None or lanes < _FEWEST_LANES:
                return 0
        return lanes

    def run(self, lanes: int) -> tuple[Axis, ...]:
        """Axes, outermost first, that together walk through adjacent elements."""
        inner = next((axis for axis in self.axes if self.contiguous_lanes(axis, lanes)), None)
        if inner is None:
            return ()
        axes, span = [inner], inner.extent
        while self.is_contiguous(inner) and span != ZERO:
            outer = next((a for a in self.axes if a not in axes and self.offset.slope(a) == span), None)
            if outer is None:
                break
            axes.insert(0, outer)
            span *= outer.extent
        return tuple(axes)

    def separable(self, *groups: Iterable[Axis]) -> bool:
        """Whether the offset is a sum of one part for each group of axes, and the rest."""
        return all(set(varying(self.offset.part(group).axes)) <= group for group in map(set, groups))

    def transposable(self, axis: Axis, lanes: int) -> tuple[Axis, ...]:
        """The run through which a shuffle transpose can serve vectors along `axis`; empty if there is none."""
        if not self.plain:
            return ()
        run = self.run(lanes)
        if axis in run:
            run = run[run.index(axis) + 1 :]
        if self.is_store:
            run = run[-1:]
        is_clamped = any(clamps([value_of(self.offset)], along) for along in run)
        return run if not is_clamped and self.separable(run, [axis]) else ()

    def likely_strides(self, leaf: Value) -> list[int]:
        """Estimates of the steps in memory as `leaf` grows: one for each digit that it moves."""
        return [
            estimate(Poly({tuple(atom for atom in monomial if leaf not in atom.leaves): factor}))
            for monomial, factor in self.offset.part([leaf]).terms.items()
        ]

    def likely_stride(self, leaf: Value) -> int:
        return max(self.likely_strides(leaf), default=0)


def lane_pattern(offset: Poly, lane: Lane) -> list[int] | None:
    """What each lane adds to an offset, if those are constants that lie so close that shuffles can pick them."""
    moving = offset.part([lane])
    if moving.leaves != {lane} or moving.reads:
        return None
    found = (moving.map(substitution({lane: value_of(Poly.of(i))})).constant for i in range(lane.lanes))
    picks = [pick for pick in found if pick is not None]
    return picks if len(picks) == lane.lanes and max(picks) - min(picks) < _WIDEST_PATTERN * lane.lanes else None


def accesses(nest: Nest) -> list[Access]:
    """Its stores to memory, and then its loads."""
    stores = [write for write in nest.writes + nest.kept if write.root]
    return [*map(Access.of, stores), *map(Access.of, nest.loads)]


def is_repeatable(nest: Nest) -> bool:
    """Whether doing some of its points a second time changes nothing."""
    targets = {write.root for write in nest.writes + nest.kept}
    return all(not write.atomic for write in nest.writes) and all(
        load.memory.root not in targets for load in nest.loads
    )


def memory_order(axes: Sequence[Axis], touched: Sequence[Access]) -> list[Axis]:
    """Outermost first, so that the largest tensors are walked in their own order."""
    ranked = sorted(touched, key=lambda access: (-len(access.axes), access.memory.kind == "buffer"))

    def stride(axis: Axis) -> int:
        return next((step for access in ranked if (step := access.likely_stride(axis))), 0)

    return sorted(axes, key=lambda axis: -stride(axis))


class Clamp(NamedTuple):
    """A minimum, maximum, abs or remainder equals `line` wherever its `margins` are nonnegative."""

    line: Value
    margins: tuple[Poly, ...]


def clamps(values: Iterable[Value], axis: Axis, near: Poly | None = None) -> dict[Value, Clamp]:
    """Each of those whose operand grows evenly along `axis`. A remainder is taken in its period `near` a coordinate."""
    found: dict[Value, Clamp] = {}
    moving = walk(values, lambda value: value.args if axis in value.axes and not isinstance(value, Load) else ())
    for value in sorted(moving, key=by_serial):
        if not (isinstance(value, Apply) and value.bounded and axis in value.axes):
            continue
        unclamped = substitution({atom: clamp.line for atom, clamp in found.items()})
        if value.op in _CLAMPS:
            sides = [(value.args[0], value_of(ZERO))] if value.op == "abs" else [value.args, value.args[::-1]]
            for side, limit in sides:
                line = unclamped(side)
                if not limit.axes and Poly.of(line).constant_slope(axis):
                    margin = Poly.of(line) - limit
                    found[value] = Clamp(line, (*_inner(side, found), -margin if value.op == "minimum" else margin))
        elif _is_periodic(value, axis):
            index, period = map(Poly.of, value.args)
            # Neighbours take the same period, so that one interior serves them all.
            others = index.part(other for other in index.axes if other is not axis) + index.terms.get((), 0)
            shared = (index - others).map(substitution({axis: value_of(axis.start if near is None else near)}))
            inside = index - integer("floordiv", shared, period) * period
            found[value] = Clamp(value_of(inside), (inside, period - 1 - inside))
    return found


def _inner(value: Value, found: dict[Value, Clamp]) -> list[Poly]:
    return [margin for part in walk([value]) if part in found for margin in found[part].margins]


def _is_periodic(value: Apply, axis: Axis) -> bool:
    """A constant period is more likely to be a block than the length of a row."""
    if value.op != "mod" or value.args[1].axes or value.reads:
        return False
    index, period = map(Poly.of, value.args)
    return period.constant is None and index.constant_slope(axis) == 1 and estimate(period) > MIDDLE


def has_clamp(atom: Value) -> bool:
    return any(isinstance(part, Apply) and part.op in _CLAMPS and part.axes for part in walk([atom]))
