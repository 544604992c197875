"""Large products against the time that their multiply-adds alone would take. The ratio is the share of the peak."""

from __future__ import annotations

import ctypes
import os
import platform
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import tilewright as tw
from benchmarks.operands import rand
from benchmarks.results import Result
from benchmarks.timing import seconds_per_call
from tilewright import ops

STEPS = 20_000_000


@cache
def _multiply_add() -> Callable[[int], float]:
    native = ["-march=native", "-mprefer-vector-width=512"] if platform.machine() == "x86_64" else ["-mcpu=native"]
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("fma_peak.c"), Path(folder, "fma_peak.so")
        flags = ["-O2", "-ffp-contract=fast", "-shared", "-fPIC", *native]
        subprocess.run([*shlex.split(os.environ.get("CC", "cc")), *flags, source, "-o", built], check=True)
        function = ctypes.CDLL(str(built)).multiply_add
    function.argtypes, function.restype = [ctypes.c_long], ctypes.c_double
    return function


def peak_flops() -> float:
    """Floating-point operations a second, on all our threads at once. ctypes releases the GIL."""
    threads, loop = tw.get_num_threads(), _multiply_add()
    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        return sum(pool.map(loop, [STEPS] * threads)) / (time.perf_counter() - start)


def _share(size: int, rounds: int) -> Result:
    product = partial(ops.matmul, rand(size, size), rand(size, size))
    laps = [(seconds_per_call(product), peak_flops()) for _ in range(rounds)]
    ours, peak = min(seconds for seconds, _ in laps), max(flops for _, flops in laps)
    ideal = 2 * size**3 / peak
    return Result(ours, f"FMA peak, {peak / 1e9:.0f} GFLOP/s", ideal)


ROWS = {f"matmul {size}^3": partial(_share, size) for size in (1024, 2048)}
