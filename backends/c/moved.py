"""Carries a tuned schedule over to a kernel whose lines have moved.

A schedule names its sites by line. But the compiler makes its choices in an order that no comment can change.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from tilewright.backends.c.machine import Target
from tilewright.backends.c.pipeline import compile_kernel
from tilewright.backends.c.schedule.value import D, Draft, Entry, Schedule
from tilewright.backends.c.variant import Variant
from tilewright.dsl import ir


def with_turns(draft: Draft) -> tuple[Schedule, tuple[int, ...]]:
    """The given decisions that an exploring draft took, and for each how many choices it had made before."""
    entries = enumerate(choice.entry for choice in draft.choices)
    taken = {turn: entry for turn, entry in entries if draft.given.find(type(entry.decision), entry.site)}
    return Schedule(tuple(taken.values())), tuple(taken)


@lru_cache(maxsize=512)
def moved_schedule(
    kernel: ir.Kernel, variant: Variant, target: Target, schedule: Schedule, turns: tuple[int, ...]
) -> Schedule:
    draft = _InTurn(dict(zip(turns, schedule.entries)))
    compile_kernel(kernel, variant, target, draft)
    return draft.given


class _InTurn(Draft):
    """Gives each entry to whichever site is asked about at its turn."""

    def __init__(self, by_turn: dict[int, Entry]) -> None:
        super().__init__(explores=True)
        self._by_turn = by_turn

    def choose(
        self, site: str, proposal: D, sums_floats: bool = False, usual: D | None = None, others: Iterable[D] = ()
    ) -> D:
        if entry := self._by_turn.get(len(self.choices)):
            self.given = Schedule((*self.given.entries, entry._replace(site=site)))
        return super().choose(site, proposal, sums_floats, usual, others)
