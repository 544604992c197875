"""Our kernels and PyTorch's ops taking turns on the same cores, as they do within one model.

The peer is the same two calls, each timed back to back with itself. A ratio of 1 means that taking turns is free.
"""

from __future__ import annotations

from functools import partial

import torch

from benchmarks.results import Result, median_round
from benchmarks.timing import seconds_per_call
from tilewright import ops


def _turns(rows: int, as_array: bool, rounds: int) -> Result:
    x, weight = torch.randn(rows, 256), torch.randn(256, 256)
    theirs = partial(torch.nn.functional.linear, x, weight)
    ours = partial(ops.linear, x.numpy(), weight.numpy()) if as_array else partial(ops.linear, x, weight)
    torch.testing.assert_close(torch.as_tensor(ours()), theirs(), rtol=0, atol=1e-3)

    # A stall may strike only one turn in several, and the median of single turns would hide it.
    def seconds_per_turn(*calls: partial[object]) -> float:
        return seconds_per_call(lambda: [call() for _ in range(10) for call in calls]) / 10

    laps = [(seconds_per_turn(ours, theirs), seconds_per_turn(ours) + seconds_per_turn(theirs)) for _ in range(rounds)]
    return median_round(Result(together, "each on its own", apart) for together, apart in laps)


ROWS = {
    f"linear {rows}x256x256, on {'arrays' if as_array else 'tensors'}": partial(_turns, rows, as_array)
    for as_array in (False, True)
    for rows in (64, 512, 4096)
}
