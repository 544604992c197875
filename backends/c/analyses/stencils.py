"""Values that a nest computes at several neighbouring points, and could compute once, on a tile with a margin."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tilewright.backends.c.analyses.changes import Changes
from tilewright.backends.c.analyses.taps import lines
from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.algebra import Rewrite, choose, compare, convert, integer, substitution, value_of
from tilewright.backends.c.graph.intervals import buffer_for
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.prove import estimate, nonnegative
from tilewright.backends.c.graph.statements import Allocate, Block, Nest, Write
from tilewright.backends.c.graph.values import (
    ZERO,
    Accumulation,
    Apply,
    Axis,
    Place,
    Poly,
    Scan,
    Value,
    by_serial,
    merged,
    varying,
    walk,
)

_Shift = tuple[Poly, ...]  # along each of the nest's axes: a constant, and perhaps plus or minus a tap

_MOST_VALUES = 4000  # in a nest; each is rewritten once for each shift
_ANYWHERE = Poly.of(2**62)  # too large for any proof to use


class Family(NamedTuple):
    """Values that are all one value, shifted."""

    unshifted: Value  # over the stencil's free axes, and without clamps at the ends of tensors
    sample: Value  # the same over the nest's axes, for its shape and its cost
    members: dict[Value, _Shift]
    least: _Shift  # over all members and taps


class Box(NamedTuple):
    """The outermost families that need the same margins."""

    name: str
    margins: tuple[Poly, ...]  # how much longer than each of the nest's axes it is
    families: list[Family]

    @property
    def shifts(self) -> int:
        return math.prod(estimate(margin + 1) for margin in self.margins)


class Stencil:
    """A nest at a place, out of which boxes are taken one after the other."""

    def __init__(self, nest: Nest, place: Place, changes: Changes) -> None:
        self.nest = Nest(nest.span, nest.axes, list(nest.writes))
        self.place = place
        self.changes = changes
        self.axes = tuple(axis for axis in varying(nest.axes) if axis.bounded and axis.fixed is None)
        self.before: Block = []
        # Nothing is known of their coordinates. A box reaches past the nest, so the nest's bounds must fold nothing.
        self.free = {axis: Axis(axis.name, -_ANYWHERE, _ANYWHERE, axis.hint) for axis in self.axes}
        self.clamped: set[tuple[Memory, int]] = set()  # the dimensions whose clamps were taken off

    @property
    def next_place(self) -> Place:
        return (*self.place, 0, len(self.before))

    def boxes(self) -> dict[str, Box]:
        roots = [value for write in self.nest.writes for value in write.results]
        by_margins: dict[tuple[Poly, ...], dict[Value, Family]] = {}
        on_nest = substitution({free: axis for axis, free in self.free.items()})
        for unshifted, members in self._shifted_values(roots).items():
            spans = [_span(column) for column in zip(*members.values())]
            least, margins = (tuple(span[i] for span in spans if span) for i in (0, 1))
            if all(spans) and any(margin != ZERO for margin in margins):
                family = Family(unshifted, on_nest(unshifted), members, least)
                by_margins.setdefault(margins, {}).update(dict.fromkeys(members, family))
        boxes = {}
        for margins, families in by_margins.items():
            chosen = {families[value].unshifted: families[value] for value in _outermost(roots, families)}
            sides = (f"{a.name}+{m.constant or 'taps'}" for a, m in zip(self.axes, margins) if m != ZERO)
            name = " ".join(sides)
            boxes[name] = Box(name, margins, list(chosen.values()))
        return boxes

    def _shifted_values(self, roots: list[Value]) -> dict[Value, dict[Value, _Shift]]:
        values = sorted(walk(roots, lambda value: () if isinstance(value, Load) else value.args), key=by_serial)
        first_loads: dict[Value, Load | None] = {}  # None for a value that must stay where it is
        reduced: dict[Value, set[Axis]] = {}  # inside each value; a box cannot stand in for such a tap
        for value in values if len(values) <= _MOST_VALUES else ():
            own = value.over if isinstance(value, Accumulation) else ()
            reduced[value] = set(own).union(*(reduced.get(arg, ()) for arg in value.args))
            loads = [first_loads[arg] for arg in value.args if arg in first_loads]
            if isinstance(value, Load) and value.axes:
                first_loads[value] = value if self._can_move(value) else None
            elif loads:
                runs_along_nest = isinstance(value, Scan) or not set(own).isdisjoint(self.axes)
                moving = [load for load in loads if load and set(load.axes) & set(self.axes)]
                first_loads[value] = None if runs_along_nest or None in loads else (moving or loads)[0]
        shifts = {
            value: self._shift(value, load)
            for value, load in first_loads.items()
            if load and reduced[value].isdisjoint(value.axes)
        }
        if len(set(shifts.values()) - {(ZERO,) * len(self.axes)}) < 2 and not any(map(_taps, shifts.values())):
            return {}
        rewrites = {}
        for shift in dict.fromkeys(shifts.values()):
            back = {axis: -side + self.free[axis] for axis, side in zip(self.axes, shift)}
            rewrites[shift] = self._moved(back, _taps(shift), self._unclamped)
        found: dict[Value, dict[Value, _Shift]] = {}
        for value, shift in shifts.items():
            unshifted = rewrites[shift](value)
            if set(unshifted.axes) <= {*self.nest.axes, *self.free.values()}:
                found.setdefault(unshifted, {})[value] = shift
        return found

    def _can_move(self, load: Load) -> bool:
        """An index of one axis takes the same values in a box as in the nest, and so has been checked."""
        is_safe = all(len(set(index.axes) & set(self.axes)) <= 1 and not _is_loaded(index) for index in load.indices)
        is_written = any(write.root is load.memory.root for write in self.nest.writes)
        has_plain_else = not (load.fallback and load.fallback.reads and load.fallback.axes)
        return is_safe and has_plain_else and not is_written and self.changes.is_same_at(load, self.place)

    def _shift(self, value: Value, load: Load) -> _Shift:
        found = []
        taps = [axis for axis in value.axes if axis not in self.nest.axes and axis.bounded]
        for axis in self.axes:
            line = next((line for line in lines(load) if line.constant_slope(axis) == 1), ZERO)
            steps = [Poly.of(tap) * slope for tap in taps if (slope := line.constant_slope(tap)) in (1, -1) and slope]
            found.append(sum(steps[:1], Poly.of(line.terms.get((), 0))))
        return tuple(found)

    def _unclamped(self, memory: Memory, d: int, index: Poly) -> Poly:
        """Some neighbours of a point have lost clamps that could not matter to them, so all are compared without."""
        dim = memory.dims[d]
        ends = {"maximum": dim.origin, "minimum": dim.origin + dim.extent - 1}
        while isinstance(clamp := index.atom, Apply) and clamp.op in ends:
            inner = [side for side in map(Poly.of, clamp.args) if side != ends[clamp.op]]
            if len(inner) != 1:
                break
            self.clamped.add((memory, d))
            [index] = inner
        return index

    def _clamped_again(self, memory: Memory, d: int, index: Poly) -> Poly:
        """This leaves an index that had no clamp as it is, since that one was checked."""
        dim = memory.dims[d]
        if (memory, d) not in self.clamped:
            return index
        return integer("minimum", integer("maximum", index, dim.origin), dim.origin + dim.extent - 1)

    def _moved(
        self, coordinates: Mapping[Axis, Poly], gone: Sequence[Axis], at_ends: Callable[[Memory, int, Poly], Poly]
    ) -> Rewrite:
        """Gives the axes other coordinates, and makes every load at the next place."""
        replacements: dict[Value, Value] = {axis: value_of(poly) for axis, poly in coordinates.items()}

        def rule(value: Value) -> Value | None:
            if not isinstance(value, Load):
                return replacements.get(value) if value.axes else value
            if not value.axes:
                return value
            anchors = tuple(leaf for anchor in value.anchors for leaf in rewrite(anchor).leaves if leaf not in gone)
            indices, guards = rewrite.polys(value.indices), rewrite.polys(value.guards)
            if not guards:
                indices = tuple(at_ends(value.memory, d, index) for d, index in enumerate(indices))
            fallback = value.fallback and rewrite(value.fallback)
            return algebra.load(value.memory, indices, guards, fallback, anchors, self.next_place)

        rewrite = Rewrite(rule)
        return rewrite

    def share(self, box: Box) -> None:
        """Computes the families of a box before the nest, which then loads them."""
        span, taps = self.nest.span, merged(*(_taps(shift) for f in box.families for shift in f.members.values()))
        wider = {axis: self._widened(axis, margin, taps) for axis, margin in zip(self.axes, box.margins)}
        producers: dict[tuple[Axis, ...], Nest] = {}
        buffers = []
        for family in box.families:
            on_box = {self.free[axis]: least + wider[axis] for axis, least in zip(self.axes, family.least)}
            value = self._moved(on_box, (), self._clamped_again)(family.unshifted)
            axes = [wider.get(axis, axis) for axis in family.sample.axes]
            buffers.append(buffer := buffer_for(value, next(iter(family.members)).name or "shared", axes))
            nest = producers.setdefault(merged(axes), Nest(span, merged(axes), []))
            nest.writes.append(Write.into(buffer, convert(value, buffer.dtype.compute)))
        self.before += [*(Allocate(span, buffer) for buffer in buffers), *producers.values()]

        loads: dict[Value, Value] = {}
        for family, buffer in zip(box.families, buffers):
            for member, shift in family.members.items():
                at = {axis: side - least + axis for axis, side, least in zip(self.axes, shift, family.least)}
                indices = tuple(at.get(axis, Poly.of(axis)) for axis in family.sample.axes)
                loads[member] = convert(algebra.load(buffer, indices, place=self.next_place), member.dtype)
        self.nest.rewrite(Rewrite(loads.get))

    def _widened(self, axis: Axis, margin: Poly, taps: Sequence[Axis]) -> Axis:
        if margin == ZERO:
            return axis
        extent = axis.extent + margin
        for other in (axis, *taps):  # no index is checked where one of them is empty
            if not other.picked and not nonnegative(other.extent - 1):
                extent = choose(compare("gt", other.extent, 0), extent, 0)
        most = None if axis.most is None or margin.constant is None else axis.most + margin.constant
        box = Axis(f"{axis.name}_box", axis.start, axis.start + extent, axis.hint, most)
        box.high, box.picked, box.widens, box.place = axis.stop + margin - 1, axis.picked, axis, self.next_place
        return box


def _outermost(roots: list[Value], among: Mapping[Value, Family]) -> list[Value]:
    return [value for value in walk(roots, lambda value: () if value in among else value.args) if value in among]


def _is_loaded(index: Poly) -> bool:
    return any(atom.reads and atom.axes for atom in index.atoms)


def _taps(shift: _Shift) -> tuple[Axis, ...]:
    return merged(*(side.axes for side in shift))


def _span(shifts: Sequence[Poly]) -> tuple[Poly, Poly] | None:
    """The least of some shifts along one axis, and how far the greatest is from it; None if they leave a gap."""
    constants = sorted({shift.terms.get((), 0) for shift in shifts})
    moving = {shift - shift.terms.get((), 0) for shift in shifts}
    if len(moving) > 1 or constants[-1] - constants[0] >= len(constants):
        return None
    [step] = moving
    least, margin = Poly.of(constants[0]), Poly.of(len(constants) - 1)
    for tap in step.axes:
        least += tap.start if step.constant_slope(tap) == 1 else -tap.stop + 1
        margin += tap.extent - 1
    return least, margin
