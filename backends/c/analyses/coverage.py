"""Whether every element of a memory is written before it is read."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewright.backends.c.graph.algebra import conjuncts, integer, margins
from tilewright.backends.c.graph.memory import Dim, Load, Memory
from tilewright.backends.c.graph.prove import equal, nonnegative
from tilewright.backends.c.graph.statements import Block, Break, Loop, Nest, Range, Statement, Write
from tilewright.backends.c.graph.traversal import every, writes_in
from tilewright.backends.c.graph.values import ONE, ZERO, Apply, Axis, Place, Poly, Value


class _Store(NamedTuple):
    """A store that is sure to run in each iteration of `ranges`."""

    write: Write
    axes: tuple[Axis, ...]
    ranges: tuple[Range, ...]  # those around it that start after the place in question
    place: Place


def is_overwritten(memory: Memory, block: Block, after: Place, loads: Sequence[Load], facts: list[Poly]) -> bool:
    """Whether nothing sees what the memory holds at a place in `block`. `loads` are all of the memory's."""
    stores: list[_Store] = []
    for index in range(after[-1] + 1, len(block)):
        place = (*after[:-1], index)
        writes = [write for write in writes_in([block[index]]) if write.root is memory]
        if any(write.atomic for write in writes):
            return False
        if not writes:
            continue
        stores += _certain_stores(block[index], place, (), memory)
        if _cover(stores, facts):
            early = (load for load in loads if load.place[: len(place)] <= place)
            return all(any(_feeds(store, load) for store in stores) for load in early)
    return False


def _feeds(store: _Store, load: Load) -> bool:
    """Whether a load can only see what this store has just written."""
    follows = store.place < load.place and store.place[:-1] == load.place[: len(store.place) - 1]
    return follows and store.write.updates(load) and store.write.condition is None


def _certain_stores(statement: Statement, place: Place, ranges: tuple[Range, ...], memory: Memory) -> Iterator[_Store]:
    if isinstance(statement, Nest):
        for write in statement.writes:
            if write.root is memory:
                yield _Store(write, statement.axes, ranges, place)
    elif isinstance(statement, Loop) and statement.ranges:
        inner_loops = every(Loop, statement.body)
        if all(leave.loop in inner_loops for leave in every(Break, statement.body)):
            for index, child in enumerate(statement.body):
                yield from _certain_stores(child, (*place, 0, index), ranges + tuple(statement.ranges), memory)


def _cover(stores: Sequence[_Store], facts: list[Poly]) -> bool:
    """Stores that differ only by fixed offsets count as one, with further variables that run over the offsets."""
    families: dict[object, list[tuple[Poly, ...]]] = {}
    for store in stores:
        write = store.write
        assert isinstance(write.target, Memory)
        if not _skips_nothing(write, write.target):
            continue
        variables = [*store.axes, *(r.counter for r in store.ranges), *(r.axis for r in store.ranges if r.axis)]
        moving = tuple(index.part(variables) for index in write.indices)
        offsets = families.setdefault((write.target, moving, store.axes, store.ranges), [])
        offsets.append(tuple(index - part for index, part in zip(write.indices, moving)))
        if _Family(store, moving, facts).covers(write.target, offsets):
            return True
    return False


def _skips_nothing(write: Write, memory: Memory) -> bool:
    """Whether its condition holds for every element that exists."""
    inside = memory.guards(write.indices)
    needs = [margins(part) for part in conjuncts(write.condition)] if write.condition else []
    return all(need and all(nonnegative(margin, inside) for margin in need) for need in needs)


class _Digit(NamedTuple):
    """A variable that adds `stride` times each of `start`, `start + 1` and so on, `radix` in all, to an index."""

    stride: Poly
    start: Poly
    radix: Poly


class _Family:
    """An index covers its dimension if its variables are the digits of a mixed-radix number that spans it."""

    def __init__(self, store: _Store, moving: tuple[Poly, ...], facts: list[Poly]) -> None:
        self.store = store
        self.moving = moving
        self.facts = facts
        self.local = {symbol for r in store.ranges for symbol in r.symbols}
        self.unused = list(store.ranges)
        self.spans: dict[Value, tuple[Poly, Poly]] = {}  # the start and the stop of each variable, over all iterations
        self.seen: set[Value] = set()  # the atoms that are digits already

    def covers(self, memory: Memory, offsets: list[tuple[Poly, ...]]) -> bool:
        columns = [list(dict.fromkeys(column)) for column in zip(*offsets)]
        if len(set(offsets)) != math.prod(map(len, columns)):  # every combination must occur
            return False
        if not all(self.covers_dimension(*parts) for parts in zip(memory.dims, self.moving, columns)):
            return False
        # Whatever moves no index must still run.
        idle = [axis.extent for axis in self.store.axes if axis not in self.spans]
        idle += [r.stop - r.start if r.axis or r.step == ONE else ZERO for r in self.unused]
        return all(nonnegative(extent - 1, self.facts) for extent in idle)

    def covers_dimension(self, dim: Dim, part: Poly, offsets: list[Poly]) -> bool:
        digits = []
        if len(offsets) > 1:
            gap = offsets[1] - offsets[0]
            if offsets != [offsets[0] + gap * i for i in range(len(offsets))]:
                return False
            digits.append(_Digit(gap, ZERO, Poly.of(len(offsets))))
        for atom in part.atoms:
            if atom.axes or not self.local.isdisjoint(atom.leaves):
                digit = self.digit(atom, part.slope(atom))
                if digit is None:
                    return False
                digits.append(digit)
        first = sum((digit.stride * digit.start for digit in digits), offsets[0])
        if any(map(self.varies, [first, *(digit.stride for digit in digits)])):
            return False
        span = self.span(digits)
        if span is None:
            return False
        reaches_start = nonnegative(dim.origin - first, self.facts)
        return reaches_start and nonnegative(first + span - dim.origin - dim.extent, self.facts)

    def span(self, digits: list[_Digit]) -> Poly | None:
        """How many adjacent indices the digits make, if they leave no gap."""
        # Two negative counts make no index at all, though their product is positive.
        if sum(not nonnegative(digit.radix, self.facts) for digit in digits) > 1:
            return None
        span, left = ONE, list(digits)
        while left:
            fitting = next((digit for digit in left if equal(digit.stride, span, self.facts)), None)
            if fitting is None:
                return None
            left.remove(fitting)
            span *= fitting.radix
        return span

    def digit(self, atom: Value, stride: Poly | None) -> _Digit | None:
        """A variable itself, or its quotient or remainder."""
        is_division = isinstance(atom, Apply) and atom.op in ("floordiv", "mod")
        variable = atom.args[0] if is_division else atom
        if stride is None or atom in self.seen or (variable not in self.local and variable not in self.store.axes):
            return None
        # A variable may be a digit once, or be split once into a quotient and a remainder.
        if any(variable in other.leaves and not (is_division and other.args == atom.args) for other in self.seen):
            return None
        if variable not in self.spans and (found := self.span_of(variable)):
            self.spans[variable] = found
        if variable not in self.spans:
            return None
        self.seen.add(atom)
        start, stop = self.spans[variable]
        if not is_division:
            return _Digit(stride, start, stop - start)
        assert isinstance(atom, Apply)
        divisor = Poly.of(atom.args[1])
        quotients = (divisor.atom and stop.slope(divisor.atom)) or integer("floordiv", stop, divisor)
        if start != ZERO or quotients * divisor != stop or not self.local.isdisjoint(divisor.leaves):
            return None
        if not nonnegative(divisor, self.facts):
            return None
        if atom.op == "floordiv":
            return _Digit(stride, ZERO, quotients)
        atoms = (other for part in self.moving for other in part.atoms)
        has_quotient = any(isinstance(a, Apply) and a.op == "floordiv" and a.args == atom.args for a in atoms)
        return _Digit(stride, ZERO, divisor) if has_quotient else None

    def span_of(self, variable: Value) -> tuple[Poly, Poly] | None:
        """Takes the ranges that move the variable out of `unused`."""
        if isinstance(variable, Axis):
            start, stop = variable.start, variable.stop
        else:
            own = next((r for r in self.unused if r.counter is variable and r.axis is None), None)
            if own is None or own.step not in (ONE, -ONE):
                return None
            self.unused.remove(own)
            start, stop = (own.start, own.stop) if own.step == ONE else (own.stop + 1, own.start + 1)
        for r in self.unused[::-1]:
            if r.axis and (r.axis.start, r.axis.stop) == (start, stop):
                self.unused.remove(r)
                start, stop = r.start, r.stop
        return start, stop

    def varies(self, poly: Poly) -> bool:
        """Whether it may differ from one iteration of the store's loops to the next."""
        ranges = self.store.ranges
        return bool(ranges) and any(leaf.place >= ranges[0].counter.place for leaf in poly.leaves)
