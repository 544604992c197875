"""How contenders are checked and timed."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

Call = Callable[[], Any]

LAP_SECONDS = 0.06
TOLERANCE = 1e-4  # of the largest expected element


class Result(NamedTuple):
    """Times are in seconds. A ratio above 1 means that Tilewright is faster."""

    ours: float
    peer: str
    theirs: float
    ratio: float


# One row of the table: takes the number of rounds, and measures.
Row = Callable[[int], Result]


class Contest(NamedTuple):
    """Calls that compute the same result."""

    ours: Call
    peers: Mapping[str, Call]


def race(make: Callable[..., Contest], *args: Any, **options: Any) -> Row:
    """The row for a contest, whose operands are made only if it runs."""

    def row(rounds: int) -> Result:
        contest = make(*args, **options)
        check(contest)
        return against_fastest(contest, rounds)

    return row


def check(contest: Contest) -> None:
    result = _as_array(contest.ours())
    for name, peer in contest.peers.items():
        expected = _as_array(peer())
        np.testing.assert_allclose(result, expected, rtol=0, atol=TOLERANCE * np.abs(expected).max(), err_msg=name)


def against_fastest(contest: Contest, rounds: int) -> Result:
    """Contenders take turns, so that a change in the machine's load reaches them all."""
    calls = {"ours": contest.ours, **contest.peers}
    laps = [{name: seconds_per_call(call) for name, call in calls.items()} for _ in range(rounds)]
    typical = {name: statistics.median(lap[name] for lap in laps) for name in calls}
    fastest = min(contest.peers, key=typical.__getitem__)
    ratio = statistics.median(lap[fastest] / lap["ours"] for lap in laps)
    return Result(typical["ours"], fastest, typical[fastest], ratio)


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
    return np.asarray(result.to_dense() if getattr(result, "is_mkldnn", False) else result)
