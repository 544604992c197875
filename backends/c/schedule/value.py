"""The schedule: a frozen list of decisions, each for a named site in the kernel."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeVar, cast


@dataclass(frozen=True)
class Decision:
    """Plain data: numbers, and the names of axes and loads. So it means the same in every process."""

    SUM_ORDER: ClassVar[tuple[str, ...]] = ()  # the fields that set the order in which a sum adds


D = TypeVar("D", bound=Decision)


class Entry(NamedTuple):
    site: str
    decision: Decision
    sums_floats: bool = False  # so that the order of additions shows in the result's last bits

    @property
    def sum_order(self) -> tuple[str, ...]:
        """The fields that cannot change without changing the result's bits."""
        return self.decision.SUM_ORDER if self.sums_floats else ()

    def __str__(self) -> str:
        names = [field.name for field in fields(self.decision)]
        shown = (f"{name}{'*' * (name in self.sum_order)}={_show(getattr(self.decision, name))}" for name in names)
        return f"{self.site}: {type(self.decision).__name__}({', '.join(shown)})"


@dataclass(frozen=True)
class Schedule:
    """Given to the compiler, it may hold only some decisions, or none: the heuristics propose the rest."""

    entries: tuple[Entry, ...] = ()

    def find(self, kind: type[D], site: str) -> D | None:
        return cast(D | None, self._by_site.get((kind, site)))

    @cached_property
    def _by_site(self) -> dict[tuple[type[Decision], str], Decision]:
        return {(type(entry.decision), entry.site): entry.decision for entry in self.entries}

    @property
    def sum_orders(self) -> list[tuple[object, ...]]:
        """Two whole schedules that agree in this add their floats in the same order."""
        return [
            (entry.site, *(getattr(entry.decision, name) for name in entry.sum_order))
            for entry in self.entries
            if entry.sum_order
        ]

    def __str__(self) -> str:
        return "\n".join(["# * marks a choice that sets the order of a sum", *map(str, self.entries)]) + "\n"


class Choice(NamedTuple):
    entry: Entry
    others: tuple[Decision, ...]  # that would be right here too, as only the graph could tell


class Draft:
    """A schedule while it is being proposed. If it `explores`, it keeps every choice for the tuner."""

    def __init__(self, given: Schedule | None = None, explores: bool = False) -> None:
        self.given = given or Schedule()
        self.explores = explores
        self.choices: list[Choice] = []
        self._entries: list[Entry] = []

    def choose(
        self, site: str, proposal: D, sums_floats: bool = False, usual: D | None = None, others: Iterable[D] = ()
    ) -> D:
        """The decision that was given for a site, or else the proposal. The `usual` one is left out of the list."""
        decision = self.given.find(type(proposal), site) or proposal
        entry = Entry(site, decision, sums_floats)
        if not decision == proposal == usual:
            self._entries.append(entry)
        if self.explores:
            self.choices.append(Choice(entry, tuple(others)))
        return decision

    @property
    def schedule(self) -> Schedule:
        return Schedule(tuple(self._entries))


def _show(item: object) -> str:
    return f"[{', '.join(map(_show, item))}]" if type(item) is tuple else str(item)
