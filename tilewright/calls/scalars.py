"""Arguments that are not tensors: numbers, constants and functions."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from tilewright.backends import numbers
from tilewright.backends.symbols import Untraceable, as_float, as_int
from tilewright.dsl.definitions import FunctionDef
from tilewright.dsl.diagnostics import TileTypeError, did_you_mean
from tilewright.dsl.ir import Number
from tilewright.dsl.primitives import PRIMITIVES
from tilewright.dsl.signature import Parameter
from tilewright.dsl.types import DType
from tilewright.tensors import operands
from tilewright.tensors.stand_ins import StandIn
from tilewright.tensors.tensor import Tensor

_WANTED = {"b": "True or False", "f": "a number", "i": "an integer", "u": "an integer"}  # by DType.kind


def is_float(value: object) -> bool:
    return isinstance(value, float | np.floating) or (isinstance(value, np.generic) and value.dtype.name == "bfloat16")


def unwrapped(value: Any, parameter: Parameter) -> Any:
    """The number in a 0-d array or tensor. Any other value is left as it is."""
    if isinstance(value, int | float | np.generic) or getattr(value, "ndim", None) != 0 or parameter.kind == "fn":
        return value
    if isinstance(value, StandIn):  # a recording cannot read elements
        raise Untraceable
    if getattr(value, "requires_grad", False):
        notes = [f"pass {parameter.name}.item(); for a gradient to follow it, declare it as a tensor: T[]"]
        raise TileTypeError(f"{parameter.name} is a scalar, and got a tensor that requires grad", notes=notes)
    array = np.asarray(value) if isinstance(value, Tensor) else operands.as_array(value, parameter.name)
    return array[()]


def natural_type(value: object, bound: str) -> DType:
    """The type that a scalar gives to a type variable which no tensor fixes: as for a literal, or a NumPy scalar's."""
    if isinstance(value, np.generic):
        return operands.element_type(value.dtype, "a scalar")
    return DType.f32 if bound == "float" or (bound == "number" and is_float(value)) else DType.i64


def usual_type(bound: str) -> DType:
    """The type to suggest, or to make up, for the tensors of a type variable."""
    return DType.i64 if bound == "integer" else DType.f32


def as_number(value: Any, dtype: DType, parameter: Parameter) -> Number:
    """A scalar or `const` argument as a Python number. f32 is left for the backend to round."""
    is_bool = isinstance(value, bool | np.bool_)
    is_integer = isinstance(value, int | np.integer) and not is_bool
    if dtype is DType.bool and is_bool:
        return bool(value)
    if dtype.is_integer and is_integer:
        low, high = dtype.limits
        if not low <= as_int(value) <= high:
            raise TileTypeError(
                f"{parameter.name} = {_brief(value)} does not fit in {dtype}, which holds {low} to {high}",
                parameter.span,
            )
        integer: int = as_int(value)
        return integer
    if dtype.is_float and (is_integer or is_float(value)):
        try:
            number: float = as_float(value)
        except OverflowError:
            raise TileTypeError(f"{parameter.name} is too large for {dtype}", parameter.span) from None
        if dtype is dtype.compute:
            return number
        with np.errstate(all="ignore"):
            return float(numbers.cast(np.float64(float(number)), dtype))
    holds_one_number = isinstance(value, np.ndarray) and value.size == 1
    notes = [".item() gives the number in an array of one element"] if holds_one_number else []
    message = f"{parameter.name} must be {_WANTED[dtype.kind]}, and got {_brief(value)}"
    raise TileTypeError(message, parameter.span, notes=notes)


def as_function(value: Any, parameter: Parameter) -> Hashable:
    """A `fn` argument as the checker takes it."""
    function = value
    for _ in range(2):  # an op's `__tile_fn__` is a module's fn, whose own is the definition
        function = getattr(function, "__tile_fn__", function)
    if isinstance(function, FunctionDef) or (
        isinstance(function, str) and function in (*PRIMITIVES, *DType.__members__)
    ):
        return function
    if isinstance(function, str):
        message = f"{parameter.name} must be a fn, and there is no builtin called {function!r}"
        notes = did_you_mean(function, PRIMITIVES)
    else:
        message = f"{parameter.name} must be a fn of the tile language, and got {_brief(value)}"
        notes = ["Python code cannot be compiled into a kernel"] if callable(value) else []
    notes.append("pass a module's fn (mod.silu), an elementwise op (ops.relu) or a builtin's name (\"tanh\")")
    raise TileTypeError(message, parameter.span, notes=notes)


def _brief(value: object) -> str:
    if getattr(value, "ndim", 0) or isinstance(value, np.ndarray):
        return f"an array of shape {tuple(getattr(value, 'shape', ()))}"
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
