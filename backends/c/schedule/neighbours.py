"""The schedules that differ from one in a single decision. Each of them gives a right result."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilewright.backends.c.schedule import decisions as d
from tilewright.backends.c.schedule.formulas import at_least, quotient, times
from tilewright.backends.c.schedule.value import Choice, Decision, Draft, Entry, Schedule

_STEPS = (2, 4)  # a size is tried this many times larger and smaller


def neighbours(draft: Draft) -> list[Schedule]:
    """Of a finished draft that explores. Each holds what to give to the compiler, and ends with its own change."""
    found = []
    given = [choice.entry for choice in draft.choices if draft.given.find(*_key(choice.entry))]
    earlier: set[Entry] = set()
    for choice in draft.choices:
        entry = choice.entry
        # A later kind of decision may not fit the graph that the change leads to, so it is proposed afresh.
        kept = [one for one in given if one != entry and (one in earlier or _key(one)[0] is _key(entry)[0])]
        found += [Schedule((*kept, entry._replace(decision=other))) for other in _others(choice)]
        earlier.add(entry)
    return found


def _key(entry: Entry) -> tuple[type[Decision], str]:
    return type(entry.decision), entry.site


def _others(choice: Choice) -> list[Decision]:
    decision = choice.entry.decision
    return [other for other in dict.fromkeys([*choice.others, *_near(decision)]) if other != decision]


def _near(decision: Decision) -> Iterator[Decision]:
    """Those that are right wherever the decision is."""
    match decision:
        case d.StatementTiles() | d.Spread():
            yield replace(decision, axes=decision.axes[:-1])
        case d.Taps():
            yield from (replace(decision, separated=False), replace(decision, longest=0))
        case d.Sharing():
            yield d.Sharing(decision.boxes[:-1])
        case d.Threaded():
            yield d.Threaded(not decision.wanted)
        case d.PrivateCopies():
            yield from (replace(decision, most=most) for most in _scaled(decision.most))
        case d.Blocked():
            yield from map(d.Blocked, [0, *_scaled(decision.steps)])
        case d.Sweep(axes=axes) if axes:
            yield replace(decision, axes=())
        case d.Tiles():
            yield from _near_tiles(decision)
        case d.Prefetching():
            yield d.Prefetching(not decision.for_neighbours)
        case d.RowsAhead():
            yield from map(d.RowsAhead, [0, *_scaled(decision.rows)])
        case d.Operands():
            yield replace(decision, lookahead=False)
            yield from (replace(decision, prefetch_rows=rows) for rows in (0, 2 * decision.prefetch_rows))
        case d.Staging():
            yield d.Staging()
        case d.RegisterTile():
            yield replace(decision, direct=False)
            yield replace(decision, unrolls_epilogue=not decision.unrolls_epilogue)
        case d.Interleaving():
            yield d.Interleaving(not decision.wanted)


def _scaled(number: int) -> list[int]:
    return [scaled for step in _STEPS for scaled in (number * step, number // step) if scaled > 1]


def _near_tiles(tiles: d.Tiles) -> Iterator[d.Tiles]:
    for at, size in enumerate(tiles.sizes):
        for step in _STEPS:
            for most in (times([size.most, step]), at_least(quotient(size.most, step), 1)):
                yield replace(tiles, sizes=(*tiles.sizes[:at], size._replace(most=most), *tiles.sizes[at + 1 :]))
    for at in range(1, len(tiles.order)):
        order = list(tiles.order)
        order[at - 1], order[at] = order[at], order[at - 1]
        yield replace(tiles, order=tuple(order))
    for cycles in (tiles.cycles_per_thread * _STEPS[-1], tiles.cycles_per_thread // _STEPS[-1]):
        yield replace(tiles, cycles_per_thread=max(cycles, 1))
