"""Finds races, by noting for each element which iterations of each running `parallel` have touched it."""

from __future__ import annotations

import bisect
import math
import mmap
import sys
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tilewright.backends import reports
from tilewright.backends.geometry import Array
from tilewright.backends.interpreter import tiles
from tilewright.backends.interpreter.memory import Memory, Selection, Slices
from tilewright.backends.numbers import Value
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Label, RaceError, Span

Kind: TypeAlias = Literal["reads", "writes", "accumulates into"]
Loops: TypeAlias = Sequence[tuple[str, reports.Place]]

_CONFLICTS: dict[Kind, tuple[Kind, ...]] = {
    "reads": ("writes", "accumulates into"),
    "writes": ("writes", "reads", "accumulates into"),
    "accumulates into": ("writes", "reads"),
}
_ADVICE = "iterations of a parallel run in any order: use `atomic` to accumulate, or a `for` to keep the order"

# A stamp is an iteration's number and, in its low bits, an access's.
_SITE_BITS = 20
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE, which Python names only from 3.13
_HUGE = 2**27  # stamps, which take 1 GB: beyond that, Linux may refuse to reserve the memory
_NEVER = np.iinfo(np.int64).max


def _zeros(size: int) -> Array:
    """For a huge tensor, only the pages that get a stamp take memory."""
    if size < _HUGE or sys.platform != "linux":
        return np.zeros(size, np.int64)
    try:
        return np.frombuffer(mmap.mmap(-1, 8 * size, flags=mmap.MAP_PRIVATE | _NO_RESERVE), np.int64)
    except (OSError, OverflowError):
        raise MemoryError(f"no room to look for races among {size} elements") from None


class Access(NamedTuple):
    kind: Kind
    span: Span


class Numbered(NamedTuple):
    """One pass through a loop's body, or one store, with a number for each element of some axes, in row-major order.

    For a loop those are the axes whose size was left open, since each of their elements counts as an iteration.
    """

    first: int
    loops: Loops
    runs: dict[ir.Axis, range]

    def numbers(self, axes: ir.Axes, piece: tiles.Runs) -> tuple[Value, Value]:
        """For each element of a piece of an access over `axes`, the least and the greatest number that it has."""
        least: Value = np.int64(0)
        others = 0
        for axis, run in self.runs.items():
            least, others = least * len(run), others * len(run)
            if axis in axes:
                positions = np.arange(piece[axis].start - run.start, piece[axis].stop - run.start)
                least = least + tiles.align(positions, (axis,), axes)
            else:
                others += len(run) - 1
        return least + self.first, least + (self.first + others)

    def describe(self, number: int) -> list[tuple[str, reports.Place]]:
        position = np.unravel_index(number - self.first, [len(run) for run in self.runs.values()])
        return [(axis.name, run[at]) for (axis, run), at in zip(self.runs.items(), position)]


class Repeat(NamedTuple):
    """An element that one store names twice, and the coordinates at which it does."""

    element: str
    first: Loops
    second: Loops


class _Parallel:
    """One run of a `parallel` statement."""

    def __init__(self, kinds: dict[ir.Tensor, set[Kind]], first: int) -> None:
        self.kinds = kinds  # how the body touches each tensor that its iterations share
        self.first = first  # lower numbers are left over from earlier runs
        self.iterations: list[Numbered] = []
        self.in_body = False  # else the bounds of a range are being evaluated, which no iteration does

    def describe(self, number: int) -> str:
        iteration = self.iterations[bisect.bisect(self.iterations, number, key=lambda one: one.first) - 1]
        return reports.format_loops(list(dict([*iteration.loops, *iteration.describe(number)]).items()))


class Races:
    def __init__(self, runs: tiles.Runs) -> None:
        self.runs = runs
        self.active: list[_Parallel] = []
        self.next_number = 1
        self.sites: dict[Access, int] = {}
        self.shared: dict[ir.Loop, dict[ir.Tensor, set[Kind]]] = {}
        # By depth of nesting, tensor and kind of access: the least and the greatest stamp on each element.
        self.stamps: dict[tuple[int, ir.Tensor, Kind], tuple[Array, Array]] = {}
        self.writers: dict[ir.Tensor, Array] = {}  # for each element, the number of the last to be stored in it

    def number(self, loops: Loops, axes: Sequence[ir.Axis]) -> Numbered:
        numbered = Numbered(self.next_number, loops, {axis: self.runs[axis] for axis in axes})
        self.next_number += math.prod([run.stop - run.start for run in numbered.runs.values()])
        return numbered

    def enter(self, loop: ir.Loop, roots: Mapping[ir.Tensor, ir.Tensor]) -> None:
        if loop not in self.shared:
            self.shared[loop] = _shared_accesses(loop, roots)
        self.active.append(_Parallel(self.shared[loop], self.next_number))

    def begin_iteration(self, loops: Loops, picked: Sequence[ir.Axis]) -> None:
        if self.active[-1].kinds:
            self.active[-1].in_body = True
            self.active[-1].iterations.append(self.number(loops, picked))

    def end_iteration(self) -> None:
        self.active[-1].in_body = False

    def leave(self) -> None:
        self.active.pop()

    def touch(
        self, access: Access, memory: Memory, selection: Selection, axes: ir.Axes, piece: tiles.Runs, mask: Value = None
    ) -> None:
        """Notes an access to the elements where `mask` holds. Raises RaceError if another iteration's is in its way."""

        def listed(value: Value) -> Value:
            full = tiles.expand(value, selection.shape)
            return full.ravel() if mask is None else full[np.broadcast_to(mask, selection.shape)]

        for depth, parallel in enumerate(self.active):
            kinds = parallel.kinds.get(memory.root, set())
            rivals = [kind for kind in _CONFLICTS[access.kind] if kind in kinds]
            if not parallel.in_body or not rivals or 0 in selection.shape:
                continue
            site = self.sites.setdefault(access, len(self.sites))
            ranks = listed(memory.ranks(selection))
            mine = [listed(number << _SITE_BITS | site) for number in parallel.iterations[-1].numbers(axes, piece)]
            floor = parallel.first << _SITE_BITS

            # Noting the access first lets the comparison below find races within one tile too.
            least, greatest = self._stamps(depth, memory, access.kind)
            least[ranks[greatest[ranks] < floor]] = _NEVER
            np.minimum.at(least, ranks, mine[0])
            np.maximum.at(greatest, ranks, mine[1])

            for kind in rivals:
                theirs = [stamps[ranks] for stamps in self._stamps(depth, memory, kind)]
                for own, other in ((mine[0], theirs[1]), (mine[1], theirs[0])):
                    clash = (theirs[1] >= floor) & (own >> _SITE_BITS != other >> _SITE_BITS)
                    if clash.any():
                        at = clash.argmax()
                        raise self._race(parallel, memory, int(ranks[at]), int(own[at]), int(other[at]))

    def _stamps(self, depth: int, memory: Memory, kind: Kind) -> tuple[Array, Array]:
        key, size = (depth, memory.root, kind), math.prod(memory.root_dims[1])
        if key not in self.stamps or self.stamps[key][0].size < size:
            self.stamps[key] = _zeros(size), _zeros(size)
        return self.stamps[key]

    def _race(self, parallel: _Parallel, memory: Memory, rank: int, own: int, other: int) -> RaceError:
        accesses = list(self.sites)
        (mine, my_loops), (theirs, their_loops) = (
            (accesses[stamp % (1 << _SITE_BITS)], parallel.describe(stamp >> _SITE_BITS)) for stamp in (own, other)
        )
        element = memory.name_element(rank)
        return RaceError(
            f"a race on {element}: iteration {my_loops} {mine.kind} it on line {mine.span.line}, "
            f"and iteration {their_loops} {theirs.kind} it on line {theirs.span.line}",
            mine.span,
            [] if theirs.span == mine.span else [Label(theirs.span, f"{their_loops} {theirs.kind} it here")],
            [_ADVICE],
        )

    def find_repeat(
        self, elements: Numbered, memory: Memory, selection: Selection, piece: tiles.Runs, mask: Value
    ) -> Repeat | None:
        """Notes a piece of a store, and looks for an element that this piece or an earlier one has named already."""
        if isinstance(selection, Slices) and selection.is_one_to_one:
            return None
        size = math.prod(memory.root_dims[1])
        if memory.root not in self.writers or self.writers[memory.root].size < size:
            self.writers[memory.root] = _zeros(size)
        writers = self.writers[memory.root]

        stored = np.broadcast_to(True if mask is None else mask, selection.shape)
        ranks = memory.ranks(selection)[stored]
        numbers = tiles.expand(elements.numbers(tuple(elements.runs), piece)[0], selection.shape)[stored]
        earlier = writers[ranks]
        writers[ranks] = numbers
        repeated = (earlier >= elements.first) | (writers[ranks] != numbers)
        if not repeated.any():
            return None
        rank = ranks[repeated].min()
        rivals = np.union1d(earlier[ranks == rank], numbers[ranks == rank])
        first, second = rivals[rivals >= elements.first][:2]
        return Repeat(memory.name_element(int(rank)), elements.describe(first), elements.describe(second))


def repeat_error(store: ir.Store, repeat: Repeat, loops: Loops) -> RaceError:
    first, second = reports.format_loops(repeat.first), reports.format_loops(repeat.second)
    message = f"a race on {repeat.element}: the store on line {store.span.line} writes it for {first} and for {second}"
    if loops:
        message += f", in iteration {reports.format_loops(loops)}"
    return RaceError(message, store.span, notes=["a plain store must not repeat an index: use `atomic` to accumulate"])


def _shared_accesses(loop: ir.Loop, roots: Mapping[ir.Tensor, ir.Tensor]) -> dict[ir.Tensor, set[Kind]]:
    """How a loop's body touches each tensor from outside it, where that could be a race."""
    private = set()
    kinds: dict[ir.Tensor, set[Kind]] = {}
    for node in ir.walk(loop.body):
        touched: list[tuple[ir.Tensor, Kind]] = []
        match node:
            case ir.Alloc():
                private.add(node.tensor)
            case ir.Load():
                touched = [(node.tensor, "reads")]
            case ir.Store():
                touched = [(node.tensor, "accumulates into" if node.atomic else "writes")]
            case ir.Copy():
                touched = [(node.source, "reads"), (node.tensor, "writes")]
        for tensor, kind in touched:
            kinds.setdefault(roots.get(tensor, tensor), set()).add(kind)
    return {root: own for root, own in kinds.items() if root not in private and ("writes" in own or len(own) > 1)}
