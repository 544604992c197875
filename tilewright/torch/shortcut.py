"""Eager calls that pass by PyTorch's dispatcher, which costs ten times as much as a small kernel.

Where no gradient, tangent, tracer, mode, autocast or profiler is about, the dispatcher only runs the kernels.
Such a call is recorded as a plain op's is, and the recording tests for all of these each time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch.compiler import is_compiling

from tilewright.backends.symbols import Untraceable
from tilewright.calls.replaying import Recorder
from tilewright.tensors.stand_ins import StandIn

F = TypeVar("F", bound=Callable[..., Any])


def recorded(function: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    """`traced(trace, args, kwargs)` does on stand-ins what `function` does through the dispatcher."""

    def checked(trace: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        trace.require_of_torch(torch._C._is_any_autocast_enabled, False)
        trace.require_of_torch(torch._C._autograd._profiler_enabled, False)
        return traced(trace, args, kwargs)

    return Recorder(function, checked).entry()


def with_shortcut(function: F) -> F:
    """Decorates a function that calls an `Operator`, whose own function can run on stand-ins."""
    eager = recorded(function, lambda trace, args, kwargs: function(*args, **kwargs))

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs) if is_compiling() else eager(*args, **kwargs)

    # `torch.compile` limits the graphs of each code object, so these functions must not share one.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return cast(F, functools.wraps(function)(call))


def empty_like(like: Any) -> Any:
    """`torch.empty_like`, also for a stand-in."""
    if not isinstance(like, StandIn):
        return torch.empty_like(like)
    if not like.c_contiguous:  # PyTorch has rules of its own for the order of the axes
        raise Untraceable
    return like.memory.trace.empty(like.shape, like.dtype)


def empty(like: Any, shape: tuple[int, ...], memory_format: torch.memory_format) -> Any:
    """An unfilled tensor or stand-in with the element type of `like`."""
    if not isinstance(like, StandIn):
        return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=memory_format)
    if memory_format is torch.contiguous_format:
        return like.memory.trace.empty(shape, like.dtype)
    n, c, h, w = shape
    return like.memory.trace.empty((n, h, w, c), like.dtype).transpose(0, 3, 1, 2)


def strides(tensor: Any) -> Sequence[int]:
    """In bytes or in elements, so only to compare with each other."""
    return tensor.strides if isinstance(tensor, StandIn) else cast(Sequence[int], tensor.stride())
