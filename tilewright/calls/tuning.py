"""`tw.tune`: gives the C backend's tuner a call to time, on copies of what it writes."""

from __future__ import annotations

import math
import numbers
import sys
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tilewright.backends.c import winners
from tilewright.backends.c.targets import chosen_target
from tilewright.backends.c.tuner import Search
from tilewright.backends.geometry import Array, Runner
from tilewright.backends.reports import format_duration
from tilewright.calls.kernel import Kernel
from tilewright.calls.plan import Plan
from tilewright.dsl.diagnostics import TileError, TileTypeError
from tilewright.tensors import pool
from tilewright.tensors.tensor import data_of

_LAP_SECONDS = 0.002  # long beside the clock's cost, and beside waking the threads
_UNWRITTEN = 0x55  # each byte of an output before a checked run, so that an element which is left out shows
_ROUNDINGS = 64  # in units of the largest result's last place; sums in two orders differ by far less
_F32_EPSILON = float(np.finfo(np.float32).eps)
_BAR_WIDTH = 30


class Report(NamedTuple):
    """What tuning found. `changes` lists the decisions that differ from the compiler's own."""

    untuned_seconds: float
    tuned_seconds: float
    tried: int
    rejected: int  # candidates whose results differed
    changes: tuple[str, ...]

    @property
    def speedup(self) -> float:
        return self.untuned_seconds / self.tuned_seconds

    def __repr__(self) -> str:
        tried = f"{self.tried} candidates" + (f", {self.rejected} rejected for their results" if self.rejected else "")
        if not self.changes:
            return f"nothing beat the untuned {format_duration(self.untuned_seconds)} ({tried})"
        times = f"from {format_duration(self.untuned_seconds)} to {format_duration(self.tuned_seconds)}"
        return "\n  ".join([f"{self.speedup:.2f}x faster, {times} ({tried})", *self.changes])


def tune(kernel: Kernel, /, *args: Any, seconds: float = 10, same_bits: bool = True, **kwargs: Any) -> Report:
    """Searches for a faster way to compile this call, which later calls on this CPU then use. No argument changes.

    Args:
        seconds: how long to search. The builds that have started by then are finished.
        same_bits: if false, sums may be added in another order, which changes the last bits of results.
    """
    if not isinstance(kernel, Kernel):
        raise TileTypeError(f"tune takes a kernel and its arguments, and got {type(kernel).__name__} for the kernel")
    if not isinstance(seconds, numbers.Real) or not 0 < seconds < math.inf:
        raise TileTypeError(f"seconds must be a positive number, and got {seconds!r}")
    plan, arguments, outs = kernel._planned(args, kwargs, "c")
    call = winners.Call(plan.binding.kernel, plan.geometries, plan.binding.sizes, chosen_target())
    search = Search(call, _Bench(plan, arguments, outs, same_bits), same_bits)
    shows_bar = sys.stderr.isatty() or "ipykernel" in sys.modules
    try:
        outcome = search.run(seconds, _draw_bar if shows_bar else lambda *_: None)
    finally:
        if shows_bar:
            print(file=sys.stderr)
    kernel._forget_plans()
    return Report(*outcome)


def _draw_bar(done: float, tried: int) -> None:
    bar = "#" * round(done * _BAR_WIDTH)
    print(f"\rtuning [{bar:{_BAR_WIDTH}}] {tried} candidates", end="", file=sys.stderr, flush=True)


class _Bench:
    def __init__(self, plan: Plan, arguments: Sequence[Any], outs: Sequence[Any], same_bits: bool) -> None:
        inputs, self.scalars = plan.split(arguments)
        is_mut = [one.parameter.mutable for one in plan.binding.inputs]
        self.arrays = [_room_like(array) if mut else array for array, mut in zip(inputs, is_mut)]
        self.restored = [(copy, array) for copy, array, mut in zip(self.arrays, inputs, is_mut) if mut]
        self.outputs = [
            pool.empty(output.stored, output.dtype)
            if out is None or not plan.writes_in_place
            else _room_like(data_of(out))
            for output, out in zip(plan.outputs, outs)
        ]
        self.same_bits = same_bits
        self.expected: list[Array] = []

    def _time_one(self, runner: Runner) -> float:
        for copy, original in self.restored:
            copy[...] = original
        tensors, start = self.arrays + self.outputs, time.perf_counter()
        runner(tensors, self.scalars)
        return time.perf_counter() - start

    def seconds(self, runner: Runner) -> float:
        times, start = [self._time_one(runner)], time.perf_counter()
        while times[0] < _LAP_SECONDS and time.perf_counter() - start < _LAP_SECONDS:
            times.append(self._time_one(runner))
        return min(times)

    def _results(self, runner: Runner) -> list[Array]:
        for output in self.outputs:
            _bits(output)[...] = int.from_bytes(bytes([_UNWRITTEN]) * output.itemsize)
        self._time_one(runner)
        return [copy for copy, _ in self.restored] + self.outputs

    def expect(self, runner: Runner) -> None:
        self.expected = [result.copy() for result in self._results(runner)]
        self.same_bits = self.same_bits and self.agrees(runner)  # a shared `atomic` adds in any order anyway

    def agrees(self, runner: Runner) -> bool:
        try:
            results = self._results(runner)
        except (TileError, MemoryError):
            return False
        return all(map(_are_same if self.same_bits else _are_close, results, self.expected))


def _room_like(array: Array) -> Array:
    """New memory with the same shape and strides."""
    low, high = byte_bounds(array)
    first = array.__array_interface__["data"][0] - low
    return np.ndarray(array.shape, array.dtype, pool.empty((high - low,), np.dtype("u1")), first, array.strides)


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _are_same(actual: Array, expected: Array) -> bool:
    both_nan = (actual != actual) & (expected != expected)  # their payloads are left open
    return bool(np.all((_bits(actual) == _bits(expected)) | both_nan))


def _are_close(actual: Array, expected: Array) -> bool:
    if expected.dtype.kind in "biu":
        return _are_same(actual, expected)
    one = np.ones((), expected.dtype)
    epsilon = float(np.nextafter(one, one + one)) - 1
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    largest = np.abs(expected).max(initial=0, where=np.isfinite(expected))
    tolerance = max(_ROUNDINGS * min(epsilon, _F32_EPSILON), 2 * epsilon) * largest  # narrow floats add in f32
    return bool(np.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True))
