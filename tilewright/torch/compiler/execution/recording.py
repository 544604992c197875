"""Finds which kernels a task launches, by running its Python on stand-ins. That also builds them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tilewright.backends.c.runtime.bridge import CompiledRunner
from tilewright.backends.c.runtime.sequence import Launch
from tilewright.backends.geometry import Array, Runner
from tilewright.backends.symbols import Untraceable
from tilewright.calls import parts
from tilewright.tensors.stand_ins import Memory, StandIn, row_major_strides
from tilewright.torch.compiler.execution.memory import aligned

SCRATCH = -1  # in a recorded launch, the base of the memory that the task allocates for itself


class ArraySpec(NamedTuple):
    """All of an array but its address. The strides are in bytes."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class SizedTask(NamedTuple):
    """A task at the sizes of one call. A tensor is an `ArraySpec`, or a packed weight."""

    function: Callable[..., Any]
    operands: Mapping[str, Any]
    results: Sequence[ArraySpec]
    options: Mapping[str, Any]

    @property
    def key(self) -> Hashable:
        specs = tuple(one if type(one) is ArraySpec else _specs_in(one) for one in self.operands.values())
        return self.function, tuple(self.operands), specs, tuple(self.results), tuple(self.options.items())

    def make(self, array: Callable[[Any], Any]) -> None:
        """`array` gives each array of the operands, and then of the results."""
        operands = {name: with_arrays(one, array) for name, one in self.operands.items()}
        results = tuple(map(array, self.results))
        out: dict[str, Any] = {}
        if len(results) == 1:
            out["out"] = results[0]
        elif results:
            out["out"] = results
        self.function(**operands, **self.options, **out)


class Recording(NamedTuple):
    """The base of a launch's tensor is its position among the call's arrays, or SCRATCH."""

    launches: list[Launch]
    scratch_bytes: int


def arrays_in(packed: Any) -> Iterator[Array]:
    if type(packed) is np.ndarray:
        yield packed
    else:
        for piece in (parts.split(packed) or ())[1:]:
            yield from arrays_in(piece)


def with_arrays(value: Any, array: Callable[[Any], Any]) -> Any:
    """Replaces each array or `ArraySpec` in an operand."""
    if type(value) in (ArraySpec, np.ndarray):
        return array(value)
    pieces = parts.split(value)
    return value if pieces is None else parts.join(value, [with_arrays(piece, array) for piece in pieces[1:]])


def _specs_in(packed: Any) -> Hashable:
    return tuple(ArraySpec(array.dtype, array.shape, array.strides) for array in arrays_in(packed))


class _Trace:
    """What a kernel that is called on stand-ins reports to, as to the `Trace` of `calls/tracing.py`."""

    def __init__(self) -> None:
        self.launches: list[Launch] = []
        self.scratch_bytes = 0
        self._places: dict[Memory, tuple[int, int]] = {}

    def stand_in(self, like: ArraySpec | Array) -> Any:
        return self._array(like.dtype, like.shape, like.strides, (len(self._places), 0))

    def _array(self, dtype: np.dtype[Any], shape: Sequence[int], strides: Sequence[int], place: tuple[int, int]) -> Any:
        array = StandIn(Memory(self), dtype, shape, strides)
        self._places[array.memory] = place
        return array

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        array = self._array(dtype, shape, row_major_strides(shape, dtype.itemsize), (SCRATCH, self.scratch_bytes))
        self.scratch_bytes += aligned(math.prod(shape) * dtype.itemsize)
        return array

    def launch(self, runner: Runner, written: Sequence[bool], arrays: Sequence[Any], scalars: Sequence[Any]) -> None:
        if not isinstance(runner, CompiledRunner) or not all(isinstance(array, StandIn) for array in arrays):
            raise Untraceable
        self.launches.append(Launch(runner, [self._places[array.memory] for array in arrays], scalars))

    def copy(self, target: StandIn, source: StandIn) -> NoReturn:
        raise Untraceable


def record(call: SizedTask) -> Recording | None:
    """None if the task needs real arrays: it is on the interpreter, has an empty tensor, or looks at elements."""
    trace = _Trace()
    try:
        call.make(trace.stand_in)
    except Untraceable:
        return None
    return Recording(trace.launches, trace.scratch_bytes)
