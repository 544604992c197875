"""Makes one call of many launches, whose tensors lie at fixed distances from a few addresses: see `sequence.c`."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.backends.c.machine import current_target
from tilewright.backends.c.program import Program
from tilewright.backends.c.runtime.bridge import CompiledRunner
from tilewright.backends.c.runtime.launcher import launch, runtime_source
from tilewright.dsl.types import DType


class Launch(NamedTuple):
    runner: CompiledRunner
    tensors: Sequence[tuple[int, int]]  # the position of a base among the addresses, and the bytes from there
    scalars: Sequence[Any]  # an `int` or a `float`, as each is declared


class _Failures:
    """Those of all the launches. The upper half of a site is the launch's number."""

    def __init__(self, runners: Sequence[CompiledRunner]) -> None:
        self._runners = runners  # which also keeps their code loaded

    def __getitem__(self, site: int) -> Any:
        number, own = divmod(site, 1 << 32)
        return self._runners[number].entry.program.failures[own]


def as_one_call(launches: Sequence[Launch], address_count: int, most_threads: int) -> Callable[[Sequence[int]], None]:
    """A function of the addresses. The kernels must not print."""
    words: list[int] = []
    for runner, tensors, scalars in launches:
        words += [runner.entry.address, len(tensors), len(runner.geometry), len(scalars)]
        words += [number for tensor in tensors for number in tensor]
        words += [*runner.geometry, *map(_bits, scalars)]
    table = [np.array([*words, 0], np.int64)]
    failures: Any = _Failures([one.runner for one in launches])
    program = Program(runtime_source("sequence.c"), failures, ())
    run = launch(program, current_target(), [most_threads], len(table), [DType.i64] * address_count)
    return lambda addresses: run(table, addresses)


def _bits(scalar: Any) -> int:
    if isinstance(scalar, float):
        return int(struct.unpack("=q", struct.pack("=d", scalar))[0])
    return int(scalar)
