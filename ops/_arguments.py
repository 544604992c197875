"""What all ops share: their tile source, tensors from other libraries, and options."""

from __future__ import annotations

import functools
import math
import operator
import os
import sys
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

import tilewright as tw

Array: TypeAlias = NDArray[Any]
Operand: TypeAlias = Array | tw.Tensor
Shape: TypeAlias = tuple[int, ...]
Axis: TypeAlias = int | str | None
F = TypeVar("F", bound=Callable[..., Any])

_LARGEST_OPTION = 2**31 - 1
_REMEMBERED_CALLS = 1024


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


class _TensorParameter(NamedTuple):
    name: str
    position: int  # past all others if it is taken by keyword only
    types: tuple[type, ...]  # that the op's body takes as they are


def op(
    *tensors: str, packed: type | None = None, optional: tuple[str, ...] = (), numbers: bool = False
) -> Callable[[F], F]:
    """Decorates an op whose parameters of these names, and `out`, are tensors.

    Its body sees only arrays and Tensors there, None where that is the default or the name is in `optional`, for
    `weight` the type `packed`, and Python's numbers if it takes `numbers`. The caller gets back `out` itself if there
    is one, and a torch tensor for an array if any argument was one. The body follows the rules of `tw.replayed`.
    """

    def decorate(function: F) -> F:
        parameters = [_tensor_parameter(function, name, packed, optional) for name in (*tensors, "out")]

        def is_foreign(parameter: _TensorParameter, value: Any) -> bool:
            if numbers and parameter.name != "out" and isinstance(value, int | float):
                return False
            return value.__class__ not in parameter.types

        def run(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
            result = function(*args, **kwargs)
            out = kwargs.get("out")
            return result if out is None else out

        @functools.wraps(function)
        def call(*positional: Any, **kwargs: Any) -> Any:
            args, given = list(positional), _given(parameters, positional, kwargs)
            foreign = [one for one in parameters if one.name in given and is_foreign(one, given[one.name])]
            if not foreign:
                return run(args, kwargs)
            if kwargs.get("out") is not None and parameters[-1] not in foreign:
                foreign.append(parameters[-1])  # so that it comes back as itself

            def substitute(*arrays: Operand) -> Any:
                for parameter, array in zip(foreign, arrays):
                    if parameter.position < len(args):
                        args[parameter.position] = array
                    else:
                        kwargs[parameter.name] = array
                return run(args, kwargs)

            return tw.call_on_arrays(substitute, {one.name: given[one.name] for one in foreign})

        def add_callers_names(error: tw.TileError, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
            """An error from a kernel speaks in the kernel's names."""
            if error.span:
                given = _given(parameters, args, kwargs)
                typed = [f"{name}: {_type_of(one)}" for name, one in given.items() if hasattr(one, "dtype")]
                error.notes += (f"ops.{function.__name__} runs this kernel, and was given {', '.join(typed)}",)

        return cast(F, tw.replayed(call, add_callers_names))

    return decorate


def _tensor_parameter(function: Any, name: str, packed: type | None, optional: tuple[str, ...]) -> _TensorParameter:
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    required = positional[: len(positional) - len(function.__defaults__ or ())]
    types: list[type] = [np.ndarray, tw.Tensor]
    if name == "weight" and packed is not None:
        types += [packed, *packed.__subclasses__()]
    if name in optional or name not in required:
        types.append(type(None))
    return _TensorParameter(name, positional.index(name) if name in positional else sys.maxsize, tuple(types))


def _given(parameters: list[_TensorParameter], args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The tensors that a call passes, by name."""
    given = {}
    for name, position, _ in parameters:
        if position < len(args):
            given[name] = args[position]
        elif name in kwargs:
            given[name] = kwargs[name]
    return given


def _type_of(tensor: Any) -> str:
    element = getattr(tensor.dtype, "name", str(tensor.dtype).removeprefix("torch."))
    return f"{element}{list(tensor.shape)}"


@functools.cache
def numbered(name: str, rank: int) -> tuple[str, ...]:
    return tuple(f"{name}_{axis}" for axis in range(rank))


def memoised(function: F) -> F:
    """Remembers what a function of shapes and options returns. It takes positional arguments, and lists as tuples.

    A parameter of type `Any` is an option that the function checks, so there `(2.0, 2.0)` must not pass for `(2, 2)`.
    """
    remember = functools.lru_cache(maxsize=_REMEMBERED_CALLS, typed=True)
    options = [at for at, kind in enumerate(function.__annotations__.values()) if kind == "Any"]
    with_types = remember(lambda _, *args: function(*args))

    def by_inner_types(*args: Any) -> Any:
        return with_types(tuple([_types_in(one) for one in args[options[0] :] if isinstance(one, tuple)]), *args)

    cached: Any = by_inner_types if options else remember(function)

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


def _types_in(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple([_types_in(one) if isinstance(one, tuple) else type(one) for one in values])


def frozen(value: Any) -> Any:
    """An option with tuples in the place of its lists and arrays."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return tuple(map(frozen, value)) if isinstance(value, list) or type(value) is tuple else value


def integer(value: Any, name: str, least: int | None = None) -> int:
    """An integer option. Where it has a least value it has a greatest too, so that no index made of it overflows."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or getattr(value, "ndim", 0) > 0:
        raise tw.TileTypeError(f"{name} must be an integer, and got {value!r:.80}")
    try:
        number = value if isinstance(value, int) else operator.index(value)
    except TypeError:
        raise tw.TileTypeError(f"{name} must be an integer, and got {value!r:.80}") from None
    if least is not None and number < least:
        raise tw.ShapeError(f"{name} must be at least {least}, and got {number}")
    if least is not None and number > _LARGEST_OPTION:
        raise tw.ShapeError(f"{name} must be at most {_LARGEST_OPTION}, and got {number}")
    return number


def flag(value: Any, name: str) -> bool:
    """A boolean option. A number or None counts as it does in Python, but a string or a sequence is a mistake."""
    if value is True or value is False:
        return value
    if not hasattr(value, "__bool__") or getattr(value, "ndim", 0) > 0:
        raise tw.TileTypeError(f"{name} must be True or False, and got {value!r:.80}")
    return bool(value)


def as_float(value: Any) -> float:
    """An option as a float, to test its range. What is no number becomes NaN, which lies in none."""
    if not isinstance(value, Real):
        return math.nan
    try:
        return float(value)
    except OverflowError:
        return math.nan


def refuse_axes(value: Any, name: str) -> None:
    """For a number that Python tests before a kernel checks its type."""
    if getattr(value, "ndim", 0) > 0:
        raise tw.TileTypeError(f"{name} must be a number, and got {value!r:.80}")


def per_axis(value: Any, count: int, name: str, least: int | None = None) -> Shape:
    """An option that is one integer, or one for each of `count` axes."""
    values = value if isinstance(value, tuple | list) else (value,)
    if len(values) not in (1, count):
        each = f", or one for each of {count} axes" if count > 1 else ""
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
    if axis is None:
        axis = default
    at = int(integer(axis, "axis"))
    rank = value.ndim or 1
    if not -rank <= at < rank:
        raise tw.ShapeError(f"there is no axis {at} in the shape {value.shape}")
    return at % rank
