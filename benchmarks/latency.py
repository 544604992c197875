"""What a user waits for besides the arithmetic: a new process, and a tiny call."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

import tilewright as tw
from benchmarks.operands import PROGRAMS
from benchmarks.results import Result, median_round

SOURCE = PROGRAMS / "rows.tile"
OURS = f"""
import tilewright as tw
softmax = tw.load({str(SOURCE)!r}).softmax
"""
NUMBA = """
import numba
@numba.njit(parallel=True, cache=True)
def softmax(x):
    y = np.empty_like(x)
    for r in numba.prange(len(x)):
        e = np.exp(x[r] - x[r].max())
        y[r] = e / e.sum()
    return y
"""
CALLS = 5000


def _cold_and_warm(definition: str) -> dict[str, float]:
    """Seconds for a whole process that computes one softmax: with an empty cache, then with a full one."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "first_call.py")
        use = "assert np.allclose(softmax(np.ones((300, 200), 'f')), 0.005)"
        script.write_text(f"import numpy as np\n{definition}\n{use}\n")
        environment = os.environ | {"TILEWRIGHT_CACHE_DIR": f"{folder}/cache", "NUMBA_CACHE_DIR": f"{folder}/cache"}
        seconds = {}
        for state in ("cold", "warm"):
            start = time.perf_counter()
            subprocess.run([sys.executable, script], env=environment, check=True)
            seconds[state] = time.perf_counter() - start
        return seconds


@cache
def _starts(rounds: int) -> list[tuple[dict[str, float], dict[str, float]]]:
    return [(_cold_and_warm(OURS), _cold_and_warm(NUMBA)) for _ in range(rounds)]


def _start(state: str, rounds: int) -> Result:
    return median_round(Result(ours[state], "numba", theirs[state]) for ours, theirs in _starts(rounds))


def _tiny_call(rounds: int) -> Result:
    array, softmax = np.ones((2, 8), np.float32), tw.load(SOURCE).softmax
    tensor = torch.from_numpy(array)
    softmax(array)
    calls = (lambda: softmax(array), lambda: torch.softmax(tensor, -1))
    ours, theirs = (min(timeit.repeat(call, number=CALLS, repeat=rounds)) / CALLS for call in calls)
    return Result(ours, "torch", theirs)


ROWS = {"cold start": partial(_start, "cold"), "warm start": partial(_start, "warm"), "tiny call": _tiny_call}
