"""A kernel's parameters as Python sees them: which argument goes to which, and what `help()` shows."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.backends.geometry import numpy_dtype
from tilewright.calls import scalars
from tilewright.dsl.diagnostics import TileTypeError, did_you_mean
from tilewright.dsl.signature import Parameter, Signature
from tilewright.dsl.types import DType
from tilewright.tensors.packed import unpacked

OPTIONS = ("out", "backend")  # which every call takes, by keyword


class _Missing:
    def __repr__(self) -> str:
        return "<missing>"


MISSING: Any = _Missing()  # stands for a required argument that was left out


class CallError(TileTypeError, TypeError):
    """Arguments are missing, or there are too many. Python's own functions raise TypeError for that."""


def default_of(parameter: Parameter) -> Any:
    return MISSING if parameter.required else parameter.default


def python_name(parameter: Parameter) -> str:
    return f"{parameter.name}_" if keyword.iskeyword(parameter.name) else parameter.name


def by_name(signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that were given."""
    names = [one.name for one in signature.parameters]
    if len(args) > len(names):
        count = "1 argument" if len(names) == 1 else f"{len(names)} arguments"
        hint = ["outputs are returned, or written to out="] if signature.outputs else []
        raise _error(signature, f"takes {count}, and got {len(args)}", hint)
    spellings = {python_name(one): one.name for one in signature.parameters} | {name: name for name in names}
    keywords = *OPTIONS, *dict(signature.type_variables)
    values = dict(zip(names, args))
    for given, value in kwargs.items():
        if given not in spellings:
            raise _error(signature, f"has no parameter {given}", did_you_mean(given, [*names, *keywords]))
        if spellings[given] in values:
            raise _error(signature, f"got two values for {spellings[given]}")
        values[spellings[given]] = value
    return values


def in_order(signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """A value for each parameter: what was given, or else its default or MISSING."""
    if not kwargs and len(args) <= len(signature.parameters):
        return [*args, *map(default_of, signature.parameters[len(args) :])]
    values = by_name(signature, args, kwargs)
    return [values.get(one.name, default_of(one)) for one in signature.parameters]


def as_taken(signature: Signature, values: Sequence[Any]) -> list[Any]:
    """Each prepacked weight as a tensor, and each 0-d array that is given for a scalar as a number.

    The gradient of a scalar output is a tensor with no axes, and may be given as a number.
    """
    pairs = zip(signature.parameters, values)
    taken = [unpacked(value) if one.kind == "tensor" else scalars.unwrapped(value, one) for one, value in pairs]
    for at, one in enumerate(signature.parameters):
        if one.gradient_of and not one.dims and type(taken[at]) in (int, float):
            taken[at] = np.array(taken[at], _element_type(one, signature, taken))
    return taken


def _element_type(parameter: Parameter, signature: Signature, values: Sequence[Any]) -> Any:
    if isinstance(parameter.dtype, DType):
        return numpy_dtype(parameter.dtype)
    alike = (value for one, value in zip(signature.parameters, values) if one.dtype == parameter.dtype)
    return next((value.dtype for value in alike if isinstance(getattr(value, "dtype", None), np.dtype)), np.float32)


def check_complete(signature: Signature, values: Sequence[Any]) -> None:
    if missing := [one.name for one, value in zip(signature.parameters, values) if value is MISSING]:
        raise _error(signature, f"needs a value for {' and '.join(missing)}")


def destinations(signature: Signature, out: Any) -> list[Any]:
    """What `out=` gives for each output: a tensor, or None."""
    if out is None:
        return [None] * len(signature.outputs)
    outs = list(out) if isinstance(out, tuple | list) else [out]
    if len(outs) == len(signature.outputs):
        return outs
    if not signature.outputs:
        raise _error(signature, "has no outputs, so it takes no out=")
    if len(signature.outputs) == 1:
        raise _error(signature, "needs one array as out=")
    raise _error(signature, f"needs a tuple of arrays for ({', '.join(one.name for one in signature.outputs)}) as out=")


def _error(signature: Signature, complaint: str, notes: Sequence[str] = ()) -> CallError:
    return CallError(f"{signature.name} {complaint}", notes=[*notes, signature.text])


def python_signature(signature: Signature) -> inspect.Signature:
    make = inspect.Parameter
    parameters = [
        make(
            python_name(one),
            make.POSITIONAL_OR_KEYWORD,
            default=make.empty if one.required else getattr(one.default, "name", one.default),
            annotation=_Text(one.text),
        )
        for one in signature.parameters
    ]
    parameters += [make(name, make.KEYWORD_ONLY, default=None) for name in OPTIONS]
    outputs = ", ".join(f"{one.name}: {one.text}" for one in signature.outputs)
    returns = _Text(f"({outputs})") if outputs else None
    # Unlike Python, the language lets a required parameter follow one with a default.
    return inspect.Signature(parameters, return_annotation=returns, __validate_parameters__=False)


class _Text(str):
    """Prints without quotes in a signature."""

    def __repr__(self) -> str:
        return str(self)
