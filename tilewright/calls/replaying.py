"""Decides which calls to record, and keeps the recordings. C repeats them: see `backends/c/runtime/replay.py`.

The first call of a kind only leaves its numbers here. The next one that no recording fits is traced, with a symbol for
each number that has ever changed. So steady sizes cost one comparison each, and a length that grows is traced once.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast

from tilewright.backends.symbols import Untraceable
from tilewright.calls import parts, settings
from tilewright.dsl.diagnostics import TileError
from tilewright.tensors import torch_tensors

if TYPE_CHECKING:
    from tilewright.backends.c.runtime.replay import Recording

F = TypeVar("F", bound=Callable[..., Any])
OnError = Callable[[TileError, tuple[Any, ...], dict[str, Any]], None]

# Bounds on what one function remembers, far above what a model's layers need.
MAX_KINDS = 256
MAX_RECORDINGS = 64  # of one kind

# A trace costs as much as many calls. So where this many have not settled a kind, only one miss in so many is traced.
_EAGER_TRACES = 64
_MISSES_PER_TRACE = 256

# What Python raises where a stand-in lacks an operation, or a check where it refuses one.
_TRACE_FAILURES = (Untraceable, TileError, TypeError, AttributeError, ValueError)


def replayed(function: F, on_error: OnError | None = None) -> F:
    """Makes a Python function that picks and calls kernels as quick as a kernel: C repeats its kernel calls.

    The function is run again now and then, on stand-ins that have the types, shapes and strides of the arrays but no
    elements. So it must depend on its arguments alone, have no effects but those of its kernels, and test types with
    `isinstance`. Calls in which it reads elements, or computes with NumPy, simply run it.

    Args:
        on_error: is given each `TileError`, the call's `args` and its `kwargs`, and may add notes to the error.
    """
    recorder = Recorder(function, lambda trace, args, kwargs: function(*args, **kwargs))
    return cast(F, functools.wraps(function)(recorder.entry(on_error)))


class _Runtime:
    """The two functions of replay.c, which do nothing until a kernel has been launched."""

    def __init__(self) -> None:
        self.replay: Callable[..., Any] = lambda recordings, args, kwargs: NotImplemented
        self._describe: Callable[..., tuple[Hashable, bytes]] | None = None
        self._knows_torch = False

    def describe(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Hashable, bytes]:
        """The kind of a call, or None, and its inputs."""
        launcher = sys.modules.get("tilewright.backends.c.runtime.launcher")
        runtime = getattr(launcher, "loaded_runtime", lambda: None)()  # another thread may be importing it
        if runtime is None:
            return None, b""
        if self._describe is None:
            self.replay, self._describe = runtime.start_replay(settings.READERS, parts.split)
        if not self._knows_torch and (kinds := torch_tensors.ordinary_types()):
            self._knows_torch = True
            for kind in kinds:
                runtime.add_tensor_type(kind)
        return self._describe(args, kwargs)


_RUNTIME = _Runtime()
_RECORDERS: weakref.WeakSet[Recorder] = weakref.WeakSet()


class _History:
    """The calls of one kind that no recording has fitted."""

    def __init__(self, inputs: bytes) -> None:
        self.first = memoryview(inputs).cast("q")
        self.varying: set[int] = set()
        self.misses = 0


class Recorder:
    """`traced(trace, args, kwargs)` does on stand-ins what `function(*args, **kwargs)` does."""

    def __init__(self, function: Callable[..., Any], traced: Callable[..., Any]) -> None:
        self._function = function
        self._traced = traced
        self._recordings: dict[Hashable, tuple[Recording, ...]] = {}  # by kind; C tries the last first
        self._histories: dict[Hashable, _History] = {}
        _RECORDERS.add(self)

    def entry(self, on_error: OnError | None = None) -> Callable[..., Any]:
        """The function for callers. It is a closure since that is the quickest kind to call."""
        recordings, runtime, modules = self._recordings, _RUNTIME, sys.modules
        call_and_record = torch_tensors.untraced(self._call_and_record)

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                if "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling():
                    return call_unseen(args, kwargs)
                result = runtime.replay(recordings, args, kwargs)
                return call_and_record(args, kwargs) if result is NotImplemented else result
            except TileError as error:
                if on_error is not None:
                    on_error(error, args, kwargs)
                raise

        call_unseen = torch_tensors.untraced(self._replay_or_call)
        return call

    def _replay_or_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = _RUNTIME.replay(self._recordings, args, kwargs)
        return self._call_and_record(args, kwargs) if result is NotImplemented else result

    def _call_and_record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self._function(*args, **kwargs)  # first, so that every error comes from real arguments
        kind, inputs = _RUNTIME.describe(args, kwargs)
        if kind is None:
            return result
        history = self._histories.get(kind)
        if history is None:
            self._make_room()
            self._histories[kind] = _History(inputs)
            return result
        history.misses += 1
        if history.misses <= _EAGER_TRACES or history.misses % _MISSES_PER_TRACE == 0:
            numbers = memoryview(inputs).cast("q")
            history.varying |= {at for at, (old, new) in enumerate(zip(history.first, numbers)) if old != new}
            recording = self._trace(args, kwargs, numbers, history.varying) or self._trace(args, kwargs, numbers, ())
            if recording is not None and kind in self._histories:
                self._recordings[kind] = (*self._recordings.get(kind, ()), recording)[-MAX_RECORDINGS:]
        return result

    def _trace(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], inputs: Sequence[int], varying: Collection[int]
    ) -> Recording | None:
        from tilewright.calls.tracing import Trace

        with suppress(*_TRACE_FAILURES):
            if settings.choose_backend(kwargs.get("backend")) != "c":
                return None
            trace = Trace(inputs, varying)
            stand_ins = trace.stand_in(args), {name: trace.stand_in(value) for name, value in kwargs.items()}
            return trace.finish(self._traced(trace, *stand_ins))
        return None

    def _make_room(self) -> None:
        with suppress(KeyError, RuntimeError):  # another thread may be doing the same
            while len(self._histories) >= MAX_KINDS:
                oldest = next(iter(self._histories))
                self._recordings.pop(oldest, None)
                del self._histories[oldest]


def forget_all() -> None:
    """For when a kernel is to be planned differently from now on: any function's recordings may hold its old code."""
    for recorder in list(_RECORDERS):
        recorder._recordings.clear()
        recorder._histories.clear()
