"""Connects `tw.grad` with autograd, for an operator that was given no `backward`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from tilewright.calls.gradient import grad
from tilewright.calls.kernel import Kernel
from tilewright.calls.plan import as_tuple
from tilewright.dsl.gradients.signature import may_be_float
from tilewright.dsl.signature import Signature
from tilewright.torch import shortcut
from tilewright.torch.interface import Interface
from tilewright.torch.operators import Operator


def has_gradient(signature: Signature) -> bool:
    """PyTorch allows none to an operator that changes an argument."""
    has_floats = (
        any(may_be_float(signature, one) for one in group) for group in (signature.parameters, signature.outputs)
    )
    return all(has_floats) and not any(one.mutable for one in signature.parameters)


class Derived:
    """Only the arguments are saved: the gradient computes again what it needs of the rest.

    A cached graph may name the backward operator before any call has been made, so one that exists from the start
    serves every choice of gradients. It has no gradient itself. Where one is needed, `make_op` gives an op that has.
    """

    def __init__(self, forward: Interface, name: str, make_op: Callable[[Kernel], Operator]) -> None:
        self.forward = forward
        self.make_op = make_op
        self.seeded = [may_be_float(forward.signature, one) for one in forward.signature.outputs]
        self.interfaces: dict[tuple[bool, ...], Interface] = {}
        self.recorded: dict[tuple[bool, ...], Callable[..., Any]] = {}
        self.ops: dict[Kernel, Operator] = {}
        entries = [f"{forward.schema_type(one)} argument{at}" for at, one in enumerate(forward.parameters)]
        entries += [f"Tensor? seed{at}" for at in range(sum(self.seeded))]
        self.operator = Operator(
            f"{name}_gradients",
            f"(bool[] needed, {', '.join(entries)}) -> Tensor[]",
            lambda needed, *given: list(as_tuple(self.interface(needed).run(*given))),
            lambda needed, *given: list(as_tuple(self.interface(needed).allocate(*given))),
        )

    def interface(self, needed: Sequence[bool]) -> Interface:
        key = tuple(needed)
        if key not in self.interfaces:
            names = [one.name for one, is_needed in zip(self.forward.parameters, key) if is_needed]
            self.interfaces[key] = Interface(grad(self.forward.kernel, names), self.forward.fixed_by_python_name)
        return self.interfaces[key]

    def first_order(self, needed: Sequence[bool]) -> Callable[..., Any]:
        """The operator for these gradients, by way of a recording wherever PyTorch need not see the call."""
        key, dispatch = tuple(needed), partial(self.operator, list(needed))
        if is_compiling():
            return dispatch
        if key not in self.recorded:
            self.recorded[key] = shortcut.recorded(dispatch, self.interface(key).trace)
        return self.recorded[key]

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*(one if isinstance(one, Tensor) else None for one in inputs))
        ctx.numbers = [None if isinstance(one, Tensor) else one for one in inputs]
        ctx.set_materialize_grads(False)  # so that an output which the loss does not use costs nothing

    def backward(self, ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        needed = list(ctx.needs_input_grad)
        seeds = [one if one is None or one.is_floating_point() else None for one, has in zip(given, self.seeded) if has]
        if all(seed is None for seed in seeds) or not any(needed):
            return (None,) * len(needed)
        arguments = [number if tensor is None else tensor for tensor, number in zip(ctx.saved_tensors, ctx.numbers)]
        if torch.is_grad_enabled() or torch._C._are_functorch_transforms_active():
            kernel = self.interface(needed).kernel
            if kernel not in self.ops:
                self.ops[kernel] = self.make_op(kernel)
            found = iter(as_tuple(self.ops[kernel](*arguments, *seeds)))
        else:
            found = iter(as_tuple(self.first_order(needed)(*arguments, *seeds)))
        return tuple(next(found) if is_needed else None for is_needed in needed)
