"""How contenders are checked and timed."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from benchmarks.results import Result, median_round

Call = Callable[[], Any]

LAP_SECONDS = 0.06
TOLERANCE = 1e-4  # of the largest expected element


# One row of the table: takes the number of rounds, and measures.
Row = Callable[[int], Result]


class Contest(NamedTuple):
    """Calls that compute the same result."""

    ours: Call
    peers: Mapping[str, Call]
    references: Mapping[str, Call] | None = None  # to check against, where the peers draw other random numbers
    tolerance: float = TOLERANCE

    def joined_by(self, name: str, peer: Call) -> Contest:
        return self._replace(peers={**self.peers, name: peer})


def race(make: Callable[..., Contest], *args: Any, **options: Any) -> Row:
    """The row for a contest, whose operands are made only if it runs."""

    def row(rounds: int) -> Result:
        contest = make(*args, **options)
        check(contest)
        return against_fastest(contest, rounds)

    return row


def check(contest: Contest) -> None:
    result = _as_array(contest.ours())
    for name, peer in (contest.references or contest.peers).items():
        expected = _as_array(peer())
        largest = np.abs(expected[np.isfinite(expected)]).max()
        np.testing.assert_allclose(result, expected, rtol=0, atol=contest.tolerance * largest, err_msg=name)


def against_fastest(contest: Contest, rounds: int) -> Result:
    """Contenders take turns, so that a change in the machine's load reaches them all."""
    calls = {"ours": contest.ours, **contest.peers}
    laps = [{name: seconds_per_call(call) for name, call in calls.items()} for _ in range(rounds)]
    fastest = min(contest.peers, key=lambda name: statistics.median(lap[name] for lap in laps))
    return median_round(Result(lap["ours"], fastest, lap[fastest]) for lap in laps)


def seconds_per_call(call: Call) -> float:
    time.sleep(LAP_SECONDS)  # the previous contender's threads are still spinning
    call()
    times: list[float] = []
    stop = time.perf_counter() + LAP_SECONDS
    while len(times) < 3 or time.perf_counter() < stop:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _as_array(result: Any) -> Any:
    if getattr(result, "is_mkldnn", False):
        result = result.to_dense()
    if str(getattr(result, "dtype", None)) == "torch.bfloat16":  # which NumPy cannot read
        result = result.float()
    return np.asarray(result)
