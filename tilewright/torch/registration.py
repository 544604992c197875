"""A kernel as an operator of `torch.library`."""

from __future__ import annotations

import hashlib
import inspect
import itertools
import keyword
import marshal
import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.library import CustomOpDef  # type: ignore[attr-defined]

from tilewright.calls import scalars
from tilewright.calls.kernel import Kernel
from tilewright.dsl.diagnostics import TileTypeError, did_you_mean
from tilewright.dsl.signature import Parameter, Signature
from tilewright.dsl.types import DType
from tilewright.tensors import torch_memory
from tilewright.tensors.tensor import Tensor
from tilewright.torch import shapes

_GRADIENT_PREFIXES = ("d", "grad_")
_taken_names: set[str] = set()


def custom_op(kernel: Kernel, /, backward: Callable[..., Any] | None = None, **fixed: Any) -> CustomOpDef:
    """Registers a kernel with PyTorch, and returns the op, which autograd and `torch.compile` understand.

    Args:
        backward: a kernel or a Python function. Its parameters are matched by name: it may take any of the kernel's
            parameters and outputs, and the gradient of an output `y` as `dy` or `grad_y`. A kernel names its outputs
            likewise, `dx` or `grad_x`. A function returns a gradient, or None, for each tensor parameter in order.
        fixed: values for parameters that the op is not to have. A module's `fn` can be passed only here.
    """
    if not isinstance(kernel, Kernel):
        message = f"custom_op takes a kernel, and got {kernel!r:.80}"
        raise TileTypeError(message, notes=['such as tw.load("my_ops.tile").rms_norm'])
    operator = _Operator(kernel, fixed)
    gradients = None if backward is None else _Gradients(operator, backward)
    op: CustomOpDef = torch.library.custom_op(
        f"tilewright::{_unique_name(kernel, backward, fixed)}",
        operator.run,
        mutates_args=[_python_name(one) for one in operator.parameters if one.mutable],
        schema=operator.schema(),
    )
    op.register_fake(operator.run_fake)
    if gradients is not None:
        op.register_autograd(gradients.backward, setup_context=gradients.save)
    op.__doc__ = kernel.__doc__
    return op


class _Operator:
    def __init__(self, kernel: Kernel, fixed: Mapping[str, Any]) -> None:
        self.kernel = kernel
        self.signature = signature = kernel._signature
        by_name = {_python_name(one): one for one in signature.parameters}
        for name, value in fixed.items():
            if name not in by_name:
                notes = [*did_you_mean(name, [*by_name, "backward"]), signature.text]
                raise TileTypeError(f"{signature.name} has no parameter {name}", notes=notes)
            if by_name[name].kind == "tensor" and value is not None:
                raise TileTypeError(f"{name} is a tensor, so it cannot be fixed", notes=["pass it to the op"])
            if by_name[name].kind == "fn" and value is not None:
                scalars.as_function(value, by_name[name])
        self.fixed = {by_name[name].name: value for name, value in fixed.items()}
        self.parameters = [one for one in signature.parameters if one.name not in self.fixed]
        self.defaults = {one.name: one.default for one in signature.parameters} | self.fixed

    def schema(self) -> str:
        # The language lets a required parameter follow one with a default, and PyTorch does not.
        last_required = max((at for at, one in enumerate(self.parameters) if one.required), default=-1)
        entries = []
        for at, one in enumerate(self.parameters):
            kind = f"Tensor(a{at}!)" if one.mutable else _schema_type(one, self.signature)
            literal = type(one.default) in (bool, int, float) and abs(one.default) < 2**63  # type: ignore[arg-type]
            nullable = one.optional or not (one.required or literal)
            default = f"={one.default if literal else None}" * (at > last_required)
            entries.append(f"{kind}{'?' * nullable} {_python_name(one)}{default}")
        returns = ", ".join(["Tensor"] * len(self.signature.outputs))
        return f"({', '.join(entries)}) -> {returns if len(self.signature.outputs) == 1 else f'({returns})'}"

    def arguments(self, given: Sequence[Any]) -> dict[str, Any]:
        """A value for each of the kernel's parameters. PyTorch leaves out those at the end that have their defaults."""
        pairs = zip(self.parameters, given)
        return self.defaults | {one.name: value for one, value in pairs if value is not None or one.optional}

    def run(self, *given: Any) -> Any:
        returned = self.kernel(*self.arguments(given).values())
        if isinstance(returned, torch.Tensor):
            return returned
        results = list(returned) if isinstance(returned, tuple) else [returned] * (returned is not None)
        for output, result in zip(self.signature.outputs, results):
            if isinstance(result, Tensor):
                raise shapes.blocked_output(output)
        return _returned([torch_memory.to_tensor(one) if isinstance(one, np.ndarray) else one for one in results])

    def run_fake(self, *given: Any) -> Any:
        return _returned(shapes.empty_outputs(self.kernel, list(self.arguments(given).values())))


def _returned(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


def _python_name(parameter: Parameter) -> str:
    return parameter.name + "_" * keyword.iskeyword(parameter.name)


def _schema_type(parameter: Parameter, signature: Signature) -> str:
    dtype = parameter.dtype
    if parameter.kind in ("tensor", "fn"):
        return "Tensor" if parameter.kind == "tensor" else "str"
    if not isinstance(dtype, DType):
        return {"float": "float", "integer": "SymInt", "number": "Scalar"}[dict(signature.type_variables)[dtype or ""]]
    if dtype.is_integer:
        return "int" if parameter.kind == "const" else "SymInt"
    return "float" if dtype.is_float else "bool"


def _unique_name(kernel: Kernel, backward: object, fixed: Mapping[str, Any]) -> str:
    """PyTorch's caches on disk know an op by its name alone, so the name changes with the code."""
    digest = hashlib.sha256(pickle.dumps((kernel, sorted(fixed.items()))))
    if isinstance(backward, Kernel):
        digest.update(pickle.dumps(backward))
    elif code := getattr(backward, "__code__", None):
        digest.update(marshal.dumps(code, 2))  # later versions of the format depend on reference counts
    stem = f"{re.sub(r'[^A-Za-z0-9_]', '_', kernel.__name__)}_{digest.hexdigest()[:8]}"
    names = itertools.chain([stem], (f"{stem}_{count}" for count in itertools.count(2)))
    name = next(name for name in names if name not in _taken_names)
    _taken_names.add(name)
    return name


class _Gradients:
    """Connects the parameters and results of `backward` with those of the op, by name."""

    def __init__(self, operator: _Operator, backward: Callable[..., Any]) -> None:
        self.operator = operator
        signature = operator.signature
        if changed := [one for one in signature.parameters if one.mutable]:
            message = f"{signature.name} changes {changed[0].name} in place, so PyTorch takes no backward for it"
            raise TileTypeError(message, changed[0].span, notes=["return the new values as an output"])
        tensors = [one for one in operator.parameters if one.kind == "tensor"]
        self.values = {_python_name(one): one.name for one in (*signature.parameters, *signature.outputs)}
        self.gradients = _gradient_names(signature.outputs)
        self.function: Callable[..., Any] = backward
        self.targets = [one.name for one in tensors]
        self.laid_out: set[str] = set()
        if isinstance(backward, Kernel):
            own = backward._signature
            self.wanted = self._match({_python_name(one): one.required for one in own.parameters})
            self.targets = [self._target(one, _gradient_names(tensors)) for one in own.outputs]
            self.laid_out = {one.name for one in own.parameters if one.fixed_layout or one.layout_variable}
            shared = {name: operator.fixed[own] for name, own in self.values.items() if own in operator.fixed}
            shared = {name: value for name, value in shared.items() if name in self.wanted}
            self.function = custom_op(backward, **shared)
            self.wanted = [name for name in self.wanted if name not in shared]
        elif callable(backward):
            parameters = inspect.signature(backward).parameters.values()
            named = [one for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
            self.wanted = self._match({one.name: one.default is one.empty for one in named})
        else:
            raise TileTypeError(f"backward must be a kernel or a function, and got {backward!r:.80}")

    def _match(self, required: Mapping[str, bool]) -> list[str]:
        known = [*self.values, *self.gradients]
        for name in required:
            if required[name] and name not in known:
                message = f"backward takes {name}, which {self.operator.signature.name} cannot supply"
                notes = [*did_you_mean(name, known), f"parameters are matched by name: it may take {', '.join(known)}"]
                raise TileTypeError(message, notes=notes)
        return [name for name in required if name in known]

    def _target(self, output: Parameter, names: Mapping[str, str]) -> str:
        if output.name not in names:
            message = f"backward returns {output.name}, which names no gradient of {self.operator.signature.name}"
            raise TileTypeError(message, output.span, notes=[f"it may return {', '.join(names)}"])
        return names[output.name]

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        results = output if isinstance(output, tuple) else (output,)
        values = self.operator.arguments(inputs)
        values |= {one.name: value for one, value in zip(self.operator.parameters, inputs) if one.kind == "fn"}
        values |= {one.name: result for one, result in zip(self.operator.signature.outputs, results)}
        kept = {name: values[self.values[name]] for name in self.wanted if name in self.values}
        ctx.tensor_names = [name for name, value in kept.items() if isinstance(value, torch.Tensor)]
        ctx.save_for_backward(*(kept.pop(name) for name in ctx.tensor_names))
        ctx.others = kept
        ctx.strides = {one.name: values[one.name].stride() for one in self.operator.signature.outputs}

    def backward(self, ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        given = ctx.others | dict(zip(ctx.tensor_names, ctx.saved_tensors))
        by_output = {one.name: gradient for one, gradient in zip(self.operator.signature.outputs, gradients)}
        for name in self.wanted:
            if name not in self.values:
                gradient, strides = by_output[self.gradients[name]], ctx.strides[self.gradients[name]]
                # Autograd hands over any strides, and the caller has no way to choose them.
                if name in self.laid_out and gradient.stride() != strides:
                    gradient = gradient.new_empty_strided(gradient.shape, strides).copy_(gradient)
                given[name] = gradient
        returned = self.function(**given)
        results = returned if isinstance(returned, tuple | list) else [returned]
        if len(results) > len(self.targets):
            raise TileTypeError(
                f"backward returned {len(results)} gradients for the tensors ({', '.join(self.targets)})",
                notes=["it returns one, or None, for each tensor parameter, and none for the other parameters"],
            )
        found = dict(zip(self.targets, results))
        needs = zip(self.operator.parameters, ctx.needs_input_grad)
        return tuple(found.get(one.name) if needed else None for one, needed in needs)


def _gradient_names(tensors: Sequence[Parameter]) -> dict[str, str]:
    return {prefix + one.name: one.name for one in tensors for prefix in _GRADIENT_PREFIXES}
