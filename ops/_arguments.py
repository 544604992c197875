"""What all ops share: their tile source, tensors from other libraries, and options."""

from __future__ import annotations

import functools
import operator
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

import tilewright as tw

Array: TypeAlias = NDArray[Any]
Operand: TypeAlias = Array | tw.Tensor
Shape: TypeAlias = tuple[int, ...]
F = TypeVar("F", bound=Callable[..., Any])

_LARGEST_OPTION = 2**31 - 1


class Library:
    """The definitions in `NAME.tile` beside this file, which is loaded when one is first used."""

    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_Library__")):
            raise AttributeError(name)
        return vars(self).setdefault(name, getattr(_load(self.__name), name))


@functools.cache
def _load(name: str) -> tw.Module:
    return tw.load(os.path.join(os.path.dirname(__file__), f"{name}.tile"), lazy=True)


def op(*tensors: str, also: tuple[type, ...] = (), optional: tuple[str, ...] = ()) -> Callable[[F], F]:
    """Decorates an op whose parameters of these names, and `out`, are tensors.

    Its body sees only arrays and Tensors there, None where that is the default or the name is in `optional`, and for
    `weight` the types in `also`.
    The caller gets back `out` itself if there is one, and a torch tensor for an array if any argument was one.
    """

    def decorate(function: F) -> F:
        code = function.__code__
        positional = code.co_varnames[: code.co_argcount]
        required = positional[: len(positional) - len(function.__defaults__ or ())]
        places = [
            (
                positional.index(name) if name in positional else sys.maxsize,
                name,
                (
                    np.ndarray,
                    tw.Tensor,
                    *also * (name == "weight"),
                    *[type(None)] * (name not in required or name in optional),
                ),
            )
            for name in (*tensors, "out")
        ]

        def describe_call(error: tw.TileError, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
            """A kernel's error speaks in the kernel's names, so this adds the caller's."""
            given = ((name, args[at] if at < len(args) else kwargs.get(name)) for at, name, _ in places)
            typed = [f"{name}: {one.dtype.name}{list(one.shape)}" for name, one in given if one is not None]
            if error.span and not function.__name__.startswith("_"):
                error.notes += (f"ops.{function.__name__} runs this kernel, and was given {', '.join(typed)}",)

        def call_converted(args: list[Any], kwargs: dict[str, Any]) -> Any:
            """For a call with tensors of other libraries."""
            tensors, slots = {}, []
            for at, name, usual in places:
                holder, key = cast("tuple[Any, Any]", (args, at) if at < len(args) else (kwargs, name))
                if holder is kwargs and name not in kwargs:
                    continue
                if type(holder[key]) not in usual or (name == "out" and holder[key] is not None):
                    tensors[name] = holder[key]
                    slots.append((holder, key))

            def call_on(*arrays: Operand) -> Any:
                for (holder, key), array in zip(slots, arrays):
                    holder[key] = array
                try:
                    result = function(*args, **kwargs)
                except tw.TileError as error:
                    describe_call(error, args, kwargs)
                    raise
                return result if kwargs.get("out") is None else kwargs["out"]

            return tw.call_on_arrays(call_on, tensors)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            count = len(args)
            for at, name, usual in places:
                value = args[at] if at < count else kwargs.get(name)
                if type(value) not in usual:
                    return call_converted(list(args), kwargs)
            try:
                result = function(*args, **kwargs)
            except tw.TileError as error:
                describe_call(error, args, kwargs)
                raise
            return result if value is None else value  # the last place is that of `out`

        return cast(F, call)

    return decorate


@functools.cache
def numbered(name: str, rank: int) -> tuple[str, ...]:
    return tuple(f"{name}_{axis}" for axis in range(rank))


def memoised(function: F) -> F:
    """Remembers what a function of shapes and options returns. It takes positional arguments, and lists as tuples."""
    cached = functools.lru_cache(maxsize=1024, typed=True)(function)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        try:
            return cached(*args)
        except TypeError:
            key = frozen(args)
        try:
            hash(key)
        except TypeError:
            return function(*key)  # which says what is wrong with the option
        return cached(*key)

    return cast(F, call)


def frozen(value: Any) -> Any:
    """An option with tuples in the place of its lists and arrays."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def integer(value: Any, name: str, least: int | None = None) -> int:
    """An integer option. Where it has a least value it has a greatest too, so that no index made of it overflows."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or getattr(value, "ndim", 0) > 0:
        raise tw.TileTypeError(f"{name} must be an integer, and got {value!r:.80}")
    try:
        number = operator.index(value)
    except TypeError:
        raise tw.TileTypeError(f"{name} must be an integer, and got {value!r:.80}") from None
    if least is not None and number < least:
        raise tw.ShapeError(f"{name} must be at least {least}, and got {number}")
    if least is not None and number > _LARGEST_OPTION:
        raise tw.ShapeError(f"{name} must be at most {_LARGEST_OPTION}, and got {number}")
    return number


def per_axis(value: Any, count: int, name: str, least: int | None = None) -> Shape:
    """An option that is one integer, or one for each of `count` axes."""
    values = value if isinstance(value, tuple | list) else (value,)
    if len(values) not in (1, count):
        each = f", or one for each of {count} axes" * (count > 1)
        raise tw.ShapeError(f"{name} must be one integer{each}, and got {value!r:.80}")
    return tuple(integer(one, name, least) for one in values) * (count // len(values))


def choice(value: Any, name: str, allowed: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise tw.TileTypeError(f"{name} must be {' or '.join(map(repr, allowed))}, and got {value!r:.80}")
    return value


def axis_of(value: Operand, axis: Any, dim: Any = None, default: int = -1) -> int:
    """The position of the axis given as `axis=` or `dim=`, by number or by name. A 0-d tensor counts as having one."""
    if dim is not None:
        if axis is not None:
            raise tw.TileTypeError(f"axis and dim are two names for one option, and got both: {axis!r} and {dim!r}")
        axis = dim
    if isinstance(axis, str):
        if not isinstance(value, tw.Tensor):
            notes = ['tw.tensor(array, "nchw") names the axes of an array']
            raise tw.LayoutError(f"there is no axis {axis!r}: an array's axes have no names", notes=notes)
        if axis not in value.axes:
            raise tw.LayoutError(f"there is no axis {axis!r}: the axes are ({', '.join(value.axes)})")
        return value.axes.index(axis)
    at = default if axis is None else axis if type(axis) is int else integer(axis, "axis")
    rank = value.ndim or 1
    if not -rank <= at < rank:
        raise tw.ShapeError(f"there is no axis {at} in the shape {value.shape}")
    return at % rank
