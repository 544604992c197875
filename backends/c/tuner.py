"""Climbs from the proposed schedule to faster neighbours, by building and timing them."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from random import Random
from typing import NamedTuple, Protocol

from tilewright.backends.c import winners
from tilewright.backends.c.pipeline import compile_kernel
from tilewright.backends.c.program import Program
from tilewright.backends.c.runtime.launcher import build_ahead, launch
from tilewright.backends.c.runtime.threads import get_num_threads
from tilewright.backends.c.schedule.neighbours import neighbours
from tilewright.backends.c.schedule.value import Draft, Schedule
from tilewright.backends.c.variant import classify
from tilewright.backends.geometry import Runner
from tilewright.dsl.diagnostics import TileTypeError

_LEAST_GAIN = 1.03  # a smaller one is as likely to be noise
_ROUNDS = (3, 9)  # of timing two in turns; only a candidate that leads after the first few gets the others
_MOST_AT_ONCE = 8  # builds; a larger batch would mostly be neighbours of a schedule that has been overtaken


class Bench(Protocol):
    """Runs one call on data of its own."""

    def seconds(self, runner: Runner) -> float: ...

    def expect(self, runner: Runner) -> None:
        """Takes this runner's results for the right ones."""

    def agrees(self, runner: Runner) -> bool: ...


class Outcome(NamedTuple):
    before: float  # seconds for a call
    after: float
    tried: int
    rejected: int  # for their results
    changes: tuple[str, ...]


class _Candidate(NamedTuple):
    exact: bool
    draft: Draft
    program: Program
    geometry: list[int]


class Search:
    def __init__(self, call: winners.Call, bench: Bench, same_bits: bool) -> None:
        self.call, self.bench, self.same_bits = call, bench, same_bits
        self.start = self.best = self._compile(False, Schedule())
        if self.start.program.prints:
            raise TileTypeError(f"`{call.kernel.name}` prints, which would be most of what is timed: take that out")
        self.start_runner = self.best_runner = self._launch(self.start)
        bench.expect(self.start_runner)
        self.seen = {self.start.program.source}
        self.tried = self.rejected = 0
        self.random = Random(0)
        self.waiting = self._neighbours(self.start)

    def run(self, seconds: float, report: Callable[[float, int], None]) -> Outcome:
        """`report` is told which part of the time has passed, and how many candidates have been tried."""
        began = time.monotonic()
        deadline = began + seconds
        self._defend_earlier_winner()
        while self.waiting and time.monotonic() < deadline:
            batch = self._next_batch(deadline)
            build_ahead([candidate.program for candidate in batch], self.call.target)
            for candidate in batch:
                self._try(candidate)
            report(min((time.monotonic() - began) / seconds, 1), self.tried)
        return self._finish()

    def _defend_earlier_winner(self) -> None:
        build = winners.build_for(self.call)
        if build.schedule is not None:
            is_exact = build.variant != classify(*self.call[:3])[0]
            self._try(self._compile(is_exact, build.schedule))

    def _compile(self, exact: bool, schedule: Schedule) -> _Candidate:
        kernel, geometries, sizes, target = self.call
        variant, geometry = classify(kernel, geometries, sizes, exact)
        draft = Draft(schedule, explores=True)
        return _Candidate(exact, draft, compile_kernel(kernel, variant, target, draft), geometry)

    def _launch(self, candidate: _Candidate) -> Runner:
        kernel = self.call.kernel
        scalar_types = [scalar.dtype for scalar in kernel.scalars]
        return launch(candidate.program, self.call.target, candidate.geometry, len(kernel.tensors), scalar_types)

    def _neighbours(self, candidate: _Candidate) -> list[tuple[bool, Schedule]]:
        """The last is tried first. Exact sizes change the most, so that is where they go."""
        found = [(candidate.exact, schedule) for schedule in neighbours(candidate.draft)]
        if self.same_bits:
            found = [one for one in found if not _reorders(one[1], candidate.draft.schedule)]
        self.random.shuffle(found)
        return [*found, (True, Schedule())] if candidate is self.start else found

    def _next_batch(self, deadline: float) -> list[_Candidate]:
        batch: list[_Candidate] = []
        while self.waiting and len(batch) < min(get_num_threads(), _MOST_AT_ONCE) and time.monotonic() < deadline:
            candidate = self._compile(*self.waiting.pop())
            adds_alike = candidate.draft.schedule.sum_orders == self.start.draft.schedule.sum_orders
            if candidate.program.source not in self.seen and (adds_alike or not self.same_bits):
                self.seen.add(candidate.program.source)
                batch.append(candidate)
        return batch

    def _try(self, candidate: _Candidate) -> None:
        runner = self._launch(candidate)
        self.tried += 1
        if not self.bench.agrees(runner):
            self.rejected += 1
            return
        for rounds in _ROUNDS:
            old, new = self._in_turns(self.best_runner, runner, rounds)
            if old < _LEAST_GAIN * new:
                return
        self.best, self.best_runner, self.waiting = candidate, runner, self._neighbours(candidate)

    def _in_turns(self, first: Runner, second: Runner, rounds: int) -> tuple[float, float]:
        """A machine's speed drifts, so only times that are taken side by side can be compared."""
        laps = [(self.bench.seconds(first), self.bench.seconds(second)) for _ in range(rounds)]
        return statistics.median(lap[0] for lap in laps), statistics.median(lap[1] for lap in laps)

    def _finish(self) -> Outcome:
        before, after = self._in_turns(self.start_runner, self.best_runner, _ROUNDS[-1])
        if self.best is self.start or before < _LEAST_GAIN * after:
            self.best, after = self.start, before
        winners.keep(self.call, self.best.exact, self.best.draft)
        changes = list(map(str, self.best.draft.given.entries))
        if self.best.exact:
            changes.insert(0, "exact sizes")
        return Outcome(before, after, self.tried, self.rejected, tuple(changes))


def _reorders(neighbour: Schedule, whole: Schedule) -> bool:
    """Whether its own change is to the order of a sum, which is known without compiling it."""
    change = neighbour.entries[-1]
    old = whole.find(type(change.decision), change.site)
    return any(getattr(change.decision, name) != getattr(old, name, None) for name in change.sum_order)
