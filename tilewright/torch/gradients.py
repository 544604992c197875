"""Connects the `backward` of `custom_op` with autograd.

PyTorch's compiler keeps traced backward graphs on disk, and finds them by the names of the forward operators. No name
can stand for all that a Python function depends on, so such a function is never traced. The graph holds an *opaque
operator* instead, which calls the function when the graph runs.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from tilewright.calls.arguments import python_name
from tilewright.calls.kernel import Kernel
from tilewright.calls.plan import as_tuple
from tilewright.dsl.diagnostics import TileTypeError, did_you_mean
from tilewright.dsl.signature import GRADIENT_PREFIXES, Parameter
from tilewright.torch.interface import Interface
from tilewright.torch.operators import Operator

Tensors = Sequence[Tensor | None]


class Form(NamedTuple):
    """All of a tensor but its values."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype

    def empty(self, beside: Tensor) -> Tensor:
        return beside.new_empty_strided(self.shape, self.strides, dtype=self.dtype)


class Gradients:
    """Matches the parameters and results of `backward` with those of the forward kernel, by name."""

    def __init__(self, forward: Interface, backward: Callable[..., Any]) -> None:
        signature = forward.signature
        if changed := [one for one in signature.parameters if one.mutable]:
            message = f"{signature.name} changes {changed[0].name} in place, so PyTorch takes no backward for it"
            raise TileTypeError(message, changed[0].span, notes=["return the new values as an output"])
        self.forward = forward
        self.function = backward
        self.inputs = [one for one in forward.parameters if one.kind == "tensor"]
        self.numbers = [one for one in forward.parameters if one.kind != "tensor"]
        self.outputs = [one.name for one in signature.outputs]

        # What `backward` takes: each of its parameters' names, with the forward kernel's name for the value or output.
        values = {python_name(one): one.name for one in (*signature.parameters, *signature.outputs)}
        gradients = _gradient_names(signature.outputs)
        taken = self._match(_parameters(backward), [*values, *gradients])
        self.values = {name: values[name] for name in taken if name in values}
        self.gradients = {name: gradients[name] for name in taken if name not in values}

        self.kernel: Interface | None = None
        self.targets = [one.name for one in self.inputs]  # the tensor that each result is the gradient of
        if isinstance(backward, Kernel):
            self._connect_kernel(backward)

    def _match(self, required: Mapping[str, bool], known: Sequence[str]) -> list[str]:
        for name in required:
            if required[name] and name not in known:
                message = f"backward takes {name}, which {self.forward.signature.name} cannot supply"
                notes = [*did_you_mean(name, known), f"parameters are matched by name: it may take {', '.join(known)}"]
                raise TileTypeError(message, notes=notes)
        return [name for name in required if name in known]

    def _connect_kernel(self, backward: Kernel) -> None:
        forward, targets = self.forward, _gradient_names(self.inputs)
        for output in backward._signature.outputs:
            if output.name not in targets:
                message = f"backward returns {output.name}, which names no gradient of {forward.signature.name}"
                raise TileTypeError(message, output.span, notes=[f"it may return {', '.join(targets)}"])
        self.targets = [targets[one.name] for one in backward._signature.outputs]
        fixed = {name: forward.fixed[own] for name, own in self.values.items() if own in forward.fixed}
        self.kernel = Interface(backward, fixed)
        self.values = {name: own for name, own in self.values.items() if name not in fixed}
        for one in self.numbers:
            if one.kind == "fn" and python_name(one) in self.values:  # None stands for the forward kernel's default
                self.kernel.defaults[one.name] = one.default

    def identity(self) -> object:
        """All of `backward` that a traced graph depends on."""
        if self.kernel is not None:
            return self.kernel.kernel._template.identity
        return getattr(self.function, "__name__", ""), sorted([*self.values, *self.gradients])

    def register(self, name: str, derive: Callable[[Operator, Interface], None]) -> None:
        """Defines the operators that the backward pass of the operator `name` uses. `derive` gives one a gradient."""
        if (kernel := self.kernel) is not None:
            self.function = Operator(f"{name}_backward", kernel.schema(), kernel.run, kernel.allocate)
            derive(self.function, kernel)
        numbers = "".join(f", {self.forward.schema_type(one)} number{at}" for at, one in enumerate(self.numbers))
        self.opaque = Operator(
            f"{name}_opaque_backward",
            f"(Tensor?[] saved, Tensor?[] gradients, Tensor?[] like{numbers}) -> Tensor[]",
            self._run_opaque,
            lambda saved, gradients, like, *numbers: [torch.empty_like(one) for one in like if one is not None],
        )

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        given = list(zip(self.forward.parameters, inputs))
        tensors = {one.name: value for one, value in given if one.kind == "tensor"}
        tensors.update(zip(self.outputs, as_tuple(output)))
        ctx.save_for_backward(*(value if name in self.values.values() else None for name, value in tensors.items()))
        ctx.numbers = [value for one, value in given if one.kind != "tensor"]
        ctx.forms = {name: Form(one.shape, one.stride(), one.dtype) for name, one in tensors.items() if one is not None}
        ctx.set_materialize_grads(False)  # so that an output which the loss does not use has the gradient None

    def backward(self, ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        needs = {one.name: needed for one, needed in zip(self.forward.parameters, ctx.needs_input_grad)}
        needed = [name for name in needs if needs[name]]
        some = next((one for one in given if one is not None), None)
        if some is None:
            return (None,) * len(needs)
        gradients = [self._prepared(name, one, ctx.forms[name], some) for name, one in zip(self.outputs, given)]

        # A fake tensor has no values, for a Python function to read or for the check of an ignored gradient.
        if (self.kernel is None or self._ignored(gradients)) and (some.is_meta or is_fake(some)):
            like = [ctx.forms[one.name].empty(some) if one.name in needed else None for one in self.inputs]
            found = self.opaque(list(ctx.saved_tensors), gradients, like, *ctx.numbers)
        else:
            found = self._compute(ctx.saved_tensors, gradients, ctx.numbers, needed)
        by_name = dict(zip(needed, found))
        return tuple(by_name.get(name) for name in needs)

    def _prepared(self, output: str, gradient: Tensor | None, form: Form, beside: Tensor) -> Tensor | None:
        """An output's gradient as `backward` needs it. Autograd hands over any strides, and shares its tensors."""
        takers = [name for name, own in self.gradients.items() if own == output]
        if gradient is None:
            return form.empty(beside).zero_() if takers else None
        for one in self.kernel.parameters if self.kernel else ():
            misplaced = (one.fixed_layout or one.layout_variable) and gradient.stride() != form.strides
            if one.name in takers and (misplaced or one.mutable):
                return form.empty(gradient).copy_(gradient)
        return gradient

    def _ignored(self, gradients: Tensors) -> dict[str, Tensor]:
        taken = self.gradients.values()
        return {name: one for name, one in zip(self.outputs, gradients) if one is not None and name not in taken}

    def _compute(self, saved: Tensors, gradients: Tensors, numbers: Sequence[Any], needed: Collection[str]) -> Tensors:
        """Calls `backward`, and gives the gradient of each tensor in `needed`."""
        values = self.forward.defaults | dict(zip([*(one.name for one in self.inputs), *self.outputs], saved))
        for one, number in zip(self.numbers, numbers):
            if number is not None or one.optional or one.kind == "fn":
                values[one.name] = number
        by_output = dict(zip(self.outputs, gradients))
        arguments = {name: values[own] for name, own in self.values.items()}
        arguments |= {name: by_output[own] for name, own in self.gradients.items()}
        results = as_tuple(self.function(**arguments))

        for name, gradient in self._ignored(gradients).items():
            if gradient.requires_grad or gradient.any():  # a compiled graph passes zeros for an unused output
                raise TileTypeError(
                    f"the output {name} has a gradient, which backward does not take",
                    notes=[f"give backward a parameter d{name}, or use {name}.detach()"],
                )
        return self._select(results, needed)

    def _select(self, results: Sequence[Any], needed: Collection[str]) -> Tensors:
        rule = "it returns a tensor or None for each tensor parameter, in order, and nothing for the other parameters"
        if len(results) > len(self.targets) and self.kernel is None:
            message = f"backward returned {len(results)} gradients for the tensors ({', '.join(self.targets)})"
            raise TileTypeError(message, notes=[rule])
        found = dict(zip(self.targets, results))
        for name in needed:
            if name not in found:
                fix = rule if self.kernel is None else f"give it an output d{name}"
                message = f"{name} needs a gradient, and backward returns none for it"
                raise TileTypeError(message, notes=[fix, f"or pass {name}.detach() to the op"])
            if not isinstance(found[name], Tensor | None):
                raise TileTypeError(f"backward returned a {type(found[name]).__name__} for {name}", notes=[rule])
        return [found[name] for name in needed]

    def _run_opaque(self, saved: Tensors, gradients: Tensors, like: Tensors, *numbers: Any) -> list[Tensor]:
        """The graph counts on new tensors, in the forms of `like`, so each gradient is copied into one."""
        results = {one.name: torch.empty_like(form) for one, form in zip(self.inputs, like) if form is not None}
        with _autograd_restored():
            found = self._compute(saved, gradients, numbers, results)
        for result, gradient in zip(results.values(), found):
            if gradient is None:
                result.zero_()
            else:
                result.copy_(gradient.to_dense().sum_to_size(result.shape))  # autograd undoes a broadcast too
        return list(results.values())


@contextmanager
def _autograd_restored() -> Iterator[None]:
    """PyTorch turns autograd off inside an operator, and a `backward` may use it to differentiate a formula."""
    keys = torch._C.DispatchKey
    with ExitStack() as stack:
        for key in (keys.AutogradFunctionality, keys.AutogradOther, keys.ADInplaceOrView):
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        yield


def _parameters(backward: object) -> dict[str, bool]:
    """The names of its parameters, and whether each is required."""
    if isinstance(backward, Kernel):
        return {python_name(one): one.required for one in backward._signature.parameters}
    if not callable(backward):
        raise TileTypeError(f"backward must be a kernel or a function, and got {backward!r:.80}")
    parameters = inspect.signature(backward).parameters.values()
    named = [one for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
    return {one.name: one.default is one.empty for one in named}


def _gradient_names(tensors: Sequence[Parameter]) -> dict[str, str]:
    return {prefix + one.name: one.name for one in tensors for prefix in GRADIENT_PREFIXES}
