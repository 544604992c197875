"""A kernel's signature in PyTorch's terms: the schema of its operator, and calls with that operator's arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tilewright.backends.symbols import Untraceable
from tilewright.calls import scalars
from tilewright.calls.arguments import python_name
from tilewright.calls.kernel import Kernel
from tilewright.calls.plan import as_returned, as_tuple
from tilewright.dsl.diagnostics import TileTypeError, did_you_mean
from tilewright.dsl.signature import Parameter
from tilewright.dsl.types import DType
from tilewright.tensors import foreign
from tilewright.torch import shapes
from tilewright.torch.operators import is_castable

_TYPES_OF_BOUNDS = {"float": "float", "integer": "SymInt", "number": "Scalar"}
_AUTOCAST_TYPES: dict[object, torch.dtype] = {
    DType.f32: torch.float32,
    DType.f16: torch.float16,
    DType.bf16: torch.bfloat16,
}


class Interface:
    """A kernel with some parameters fixed. The others, `parameters`, are those of the operator."""

    def __init__(self, kernel: Kernel, fixed: Mapping[str, Any]) -> None:
        self.kernel = kernel
        self.signature = signature = kernel._signature
        by_name = {python_name(one): one for one in signature.parameters}
        for name, value in fixed.items():
            if name not in by_name:
                notes = [*did_you_mean(name, [*by_name, "backward"]), signature.text]
                raise TileTypeError(f"{signature.name} has no parameter {name}", notes=notes)
            if by_name[name].kind == "tensor" and value is not None:
                raise TileTypeError(f"{name} is a tensor, so it cannot be fixed", notes=["pass it to the op"])
            if by_name[name].kind == "fn" and value is not None:
                scalars.as_function(value, by_name[name])
            elif isinstance(value, torch.Tensor):
                raise tensor_for_number(name)
        self.fixed_by_python_name = dict(fixed)
        self.fixed = {by_name[name].name: value for name, value in fixed.items()}
        self.parameters = [one for one in signature.parameters if one.name not in self.fixed]
        self.defaults = {one.name: one.default for one in signature.parameters} | self.fixed

    def schema(self) -> str:
        # The language lets a required parameter follow one with a default, and PyTorch does not.
        last_required = max((at for at, one in enumerate(self.parameters) if one.required), default=-1)
        entries = []
        for at, one in enumerate(self.parameters):
            entry = f"{self.schema_type(one)} {python_name(one)}"
            if at > last_required:
                entry += f"={one.default if _has_literal_default(one) else None}"
            entries.append(entry)
        returns = ", ".join("Tensor" for _ in self.signature.outputs)
        if len(self.signature.outputs) != 1:
            returns = f"({returns})"
        return f"({', '.join(entries)}) -> {returns}"

    def schema_type(self, parameter: Parameter) -> str:
        """Where a schema cannot spell the default, None stands for it."""
        if parameter.kind == "fn":
            return "str?"
        takes_none = parameter.optional or not (parameter.required or _has_literal_default(parameter))
        return f"{self._value_type(parameter)}?" if takes_none else self._value_type(parameter)

    def _value_type(self, parameter: Parameter) -> str:
        dtype = parameter.dtype
        if parameter.mutable:
            return f"Tensor(a{self.parameters.index(parameter)}!)"
        if parameter.kind == "tensor":
            return "Tensor"
        if not isinstance(dtype, DType):
            return _TYPES_OF_BOUNDS[dict(self.signature.type_variables)[dtype or ""]]
        if dtype.is_integer:
            return "int" if parameter.kind == "const" else "SymInt"
        return "float" if dtype.is_float else "bool"

    def arguments(self, given: Sequence[Any]) -> dict[str, Any]:
        """A value for each of the kernel's parameters. PyTorch leaves out those at the end that have their defaults."""
        pairs = zip(self.parameters, given)
        return self.defaults | {one.name: value for one, value in pairs if value is not None or one.optional}

    def run(self, *given: Any) -> Any:
        arguments = self.arguments(given)
        tensors = {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}

        def call(*arrays: Any) -> Any:
            arguments.update(zip(tensors, arrays))
            return self.kernel(*arguments.values())

        returned = foreign.call_converted(call, tensors, as_torch=True)
        for output, result in zip(self.signature.outputs, as_tuple(returned)):
            if result is None:
                message = f"{output.gradient_of} is absent or holds no floats, and an op cannot return None for it"
                raise TileTypeError(message, output.span, notes=["leave it out with tw.grad(kernel, wrt=...)"])
            if not isinstance(result, torch.Tensor):
                raise shapes.blocked_output(output)
        return returned

    def trace(self, trace: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """`run` on stand-ins, for the arguments of a call that the schema has accepted."""
        given = dict(zip(map(python_name, self.parameters), args)) | dict(kwargs)
        if any(isinstance(value, np.generic) for value in given.values()):  # the schema would change its type
            raise Untraceable
        arguments = self.arguments([given.get(python_name(one), one.default) for one in self.parameters])
        return self.kernel._bind_and_call(trace, list(arguments.values()), {})

    def allocate(self, *given: Any) -> Any:
        return as_returned(shapes.empty_outputs(self.kernel, list(self.arguments(given).values())))

    def cast(self, given: Sequence[Any]) -> list[Any]:
        """Mends the mixed types that autocast leaves: each tensor gets the type that its parameter asks for."""
        pairs = [(one, value) for one, value in zip(self.parameters, given) if is_castable(value)]
        types = dict(_AUTOCAST_TYPES)
        for one, value in pairs:
            if isinstance(one.dtype, str):  # a type variable stands for the widest type among its tensors
                types[one.dtype] = torch.promote_types(types.get(one.dtype, value.dtype), value.dtype)
        for one, value in pairs:
            if one.mutable:  # a converted copy would take the change, so the others follow this one
                types[one.dtype] = value.dtype
        pairs = [(one, value) for one, value in pairs if one.dtype in types and not one.mutable]
        cast = {one.name: value.to(types[one.dtype]) for one, value in pairs}
        return [cast.get(one.name, value) for one, value in zip(self.parameters, given)]


def tensor_for_number(name: str) -> TileTypeError:
    return TileTypeError(
        f"{name} must be a number, and got a tensor",
        notes=[f"pass {name}.item(); for a gradient or a trace to follow it, declare it as a tensor with no axes: T[]"],
    )


def _has_literal_default(parameter: Parameter) -> bool:
    default = parameter.default
    return isinstance(default, int | float) and abs(default) < 2**63
