"""`f(x, U=np.float16)`: a kernel with some of its type variables given."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any, TypeAlias

from tilewright.calls.arguments import OPTIONS
from tilewright.calls.template import Template
from tilewright.dsl import ir
from tilewright.dsl.check.signatures import TYPE_CLASSES
from tilewright.dsl.diagnostics import TileTypeError
from tilewright.dsl.signature import Choice, Parameter, Signature
from tilewright.dsl.types import DType
from tilewright.tensors import operands

Types: TypeAlias = tuple[tuple[str, DType], ...]


def take_types(signature: Signature, kwargs: dict[str, Any]) -> Types:
    """Takes the type variables out of a call's keywords. None leaves one to the arguments."""
    keywords = kwargs.keys() - OPTIONS  # even if a type variable has the name of one
    given = [(name, kind, kwargs.pop(name)) for name, kind in signature.type_variables if name in keywords]
    return tuple((name, _as_type(signature, name, kind, value)) for name, kind, value in given if value is not None)


def _as_type(signature: Signature, name: str, kind: str, value: Any) -> DType:
    is_torch = isinstance(value, getattr(sys.modules.get("torch"), "dtype", ()))
    spelt = str(value).removeprefix("torch.").replace("bfloat16", "bf16") if is_torch else value
    try:
        dtype = operands.element_type(operands.as_dtype(spelt), name)
    except (TileTypeError, ValueError):
        message = f"{name} must be an element type, such as np.float16, and got {value!r:.80}"
        raise TileTypeError(message, signature.span) from None
    if dtype not in TYPE_CLASSES[kind]:
        raise TileTypeError(f"{signature.name}'s type {name}: {kind} cannot be {dtype}", signature.span)
    return dtype


class TypedTemplate:
    """A template whose signature has these types in the place of their variables."""

    def __init__(self, template: Template, types: Types) -> None:
        self._template = template
        self._types = types
        general, by_name = template.signature, dict(types)
        self.signature = general._replace(
            type_variables=tuple(pair for pair in general.type_variables if pair[0] not in by_name),
            parameters=tuple(_with_type(one, by_name) for one in general.parameters),
            outputs=tuple(_with_type(one, by_name) for one in general.outputs),
        )

    @property
    def identity(self) -> str:
        return "_".join([*(f"{name}_{dtype}" for name, dtype in self._types), self._template.identity])

    def specialise(self, choice: Choice) -> ir.Kernel:
        return self._template.specialise(choice._replace(types=(*choice.types, *self._types)))


def _with_type(parameter: Parameter, types: Mapping[str, DType]) -> Parameter:
    if isinstance(parameter.dtype, str) and parameter.dtype in types:
        return parameter._replace(dtype=types[parameter.dtype])
    return parameter
