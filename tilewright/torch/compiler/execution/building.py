"""Builds kernels side by side."""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from time import monotonic
from typing import TypeVar

from tilewright.backends.c.runtime.threads import available_cpus

K = TypeVar("K")
V = TypeVar("V")
R = TypeVar("R")

_PATIENCE_SECONDS = 1.0  # before a terminal is shown the progress
_THREADS_PER_CPU = 3  # layers share kernels, so most threads wait for what another is building


def side_by_side(function: Callable[[V], R], items: Mapping[K, V], what: str) -> dict[K, R]:
    """Calls the function on several threads, so that one generates C while the others wait for their C compilers."""
    start, is_shown = monotonic(), False
    pool = ThreadPoolExecutor(_THREADS_PER_CPU * available_cpus())
    try:
        jobs = {pool.submit(contextvars.copy_context().run, function, item): key for key, item in items.items()}
        for done, job in enumerate(as_completed(jobs), 1):
            job.result()
            if monotonic() - start > _PATIENCE_SECONDS and sys.stderr and sys.stderr.isatty():
                print(f"\rtilewright: {done} of {len(jobs)} {what} are ready", end="", file=sys.stderr, flush=True)
                is_shown = True
        return {key: job.result() for job, key in jobs.items()}
    finally:
        pool.shutdown(cancel_futures=True)
        if is_shown:
            print(file=sys.stderr)
