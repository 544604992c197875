"""Dropout, and the seeds of ops that draw random numbers."""

from __future__ import annotations

import functools
import inspect
import numbers
import random
from collections.abc import Callable
from typing import Any, cast

import numpy as np

import tilewright as tw
from tilewright.ops._arguments import F, Library, flag, integer, op
from tilewright.ops._elementwise import target_of
from tilewright.ops._layouts import keep_layout

_KERNELS = Library("dropout")


def seeded(rate: str) -> Callable[[F], F]:
    """Gives an op a new `seed` at each call that has none, unless its parameter of this name is 0.

    It stands outside `op`, whose body must depend on its arguments alone.
    """

    def decorate(function: F) -> F:
        parameters = inspect.signature(function).parameters
        first, position, default = next(iter(parameters)), list(parameters).index(rate), parameters[rate].default

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            given = args[position] if position < len(args) else kwargs.get(rate, default)
            if kwargs.get("seed") is None and not (isinstance(given, float | int) and given == 0):
                _prevent_replay(args[0] if args else kwargs.get(first))
                kwargs["seed"] = random.getrandbits(63)
            return function(*args, **kwargs)

        return cast(F, call)

    return decorate


def _prevent_replay(operand: Any) -> None:
    """A caller under `tw.replayed` would repeat one seed for ever. Asking for elements stops it from being recorded."""
    if isinstance(operand, tw.Tensor):
        np.asarray(tw.empty_like(operand, None, (1,) * operand.ndim))  # its own elements might need a copy
    elif isinstance(operand, np.ndarray):
        np.asarray(operand)


def probability(value: Any, name: str) -> Any:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= cast(float, value) <= 1:
        raise tw.TileTypeError(f"{name} must be a number between 0 and 1, and got {value!r:.80}")
    return value


def seed_of(value: Any) -> int:
    seed = 0 if value is None else integer(value, "seed")
    if not 0 <= seed < 2**64:
        raise tw.TileTypeError(f"seed must be at least 0 and less than 2 ** 64, and got {seed}")
    return seed


@seeded("p")
@op("input")
def dropout(
    input: Any,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    seed: int | None = None,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """Zeroes each element with probability `p`, and scales the others by `1 / (1 - p)`.

    The element at position `i` in logical order is kept where `rand(seed, i) >= p`. So one seed gives one result, in
    any layout, on either backend and at any thread count.

    Args:
        training: if false, the result is a copy of `input`.
        seed: from 0 to `2 ** 64 - 1`. By default each call takes a new one from Python's `random`, which `random.seed`
            makes repeatable.
    """
    p = probability(p, "p")
    options = (p if flag(training, "training") else 0.0, seed_of(seed))
    return keep_layout(_KERNELS.dropout, (input,), options, target_of(input, inplace, out), backend)
