"""A kernel as an operator of `torch.library`: its name, and how it is called, copied and pickled."""

from __future__ import annotations

import functools
import hashlib
import itertools
import pickle
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.library import CustomOpDef  # type: ignore[attr-defined]

from tilewright.calls import scalars
from tilewright.calls.arguments import python_name
from tilewright.calls.identity import identity_of
from tilewright.calls.kernel import Kernel
from tilewright.dsl.definitions import FunctionDef
from tilewright.dsl.diagnostics import TileTypeError
from tilewright.torch import shortcut
from tilewright.torch.derived import Derived, has_gradient
from tilewright.torch.gradients import Gradients
from tilewright.torch.interface import Interface, tensor_for_number
from tilewright.torch.operators import Operator

Backward = Callable[..., Any] | None

_DIGEST_DIGITS = 16  # 64 bits: the names of all code that ever shared one of PyTorch's caches must differ
_registered: dict[str, KernelOp] = {}


def custom_op(kernel: Kernel, /, backward: Backward = None, **fixed: Any) -> CustomOpDef:
    """Registers a kernel with PyTorch, and returns the op, which autograd and `torch.compile` understand.

    Args:
        backward: a kernel or a Python function, to use in the place of `tw.grad(kernel)`. Its parameters are matched
            by name: it may take any of the kernel's parameters and outputs, and the gradient of an output `y` as `dy`
            or `grad_y`. A kernel names its outputs likewise, `dx` or `grad_x`. A function returns a gradient, or
            None, for each tensor parameter in order.
        fixed: type variables, and values for parameters that the op is not to have. A module's `fn` can be passed
            only here.
    """
    if not isinstance(kernel, Kernel):
        message = f"custom_op takes a kernel, and got {kernel!r:.80}"
        raise TileTypeError(message, notes=['such as tw.load("my_ops.tile").rms_norm'])
    return KernelOp(kernel._typed(fixed), backward, fixed)


class KernelOp(Operator):
    def __init__(self, kernel: Kernel, backward: Backward, fixed: Mapping[str, Any]) -> None:
        interface = Interface(kernel, fixed)
        gradients = None if backward is None else Gradients(interface, backward)
        name = self._claim_name(_stem(interface, gradients))
        super().__init__(name, interface.schema(), interface.run, interface.allocate)
        self.cast_under_autocast(interface.cast)
        if gradients is not None:
            gradients.register(name, _derive)
            super().register_autograd(gradients.backward, setup_context=gradients.save)
        else:
            _derive(self, interface)
        self._kernel, self._backward, self._fixed = kernel, backward, fixed
        self._numbers = [(at, python_name(one)) for at, one in enumerate(interface.parameters) if one.kind != "tensor"]
        self._call: Callable[..., Any] = self._opoverload
        self._eager = shortcut.recorded(self._dispatch, interface.trace)
        self.__doc__ = kernel.__doc__

    def _claim_name(self, stem: str) -> str:
        """A second op of one stem is numbered, since PyTorch would let it replace the first."""
        names = itertools.chain([stem], (f"{stem}_{count}" for count in itertools.count(2)))
        return next(name for name in names if _registered.setdefault(name, self) is self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._dispatch(*args, **kwargs) if is_compiling() else self._eager(*args, **kwargs)

    def _dispatch(self, /, *args: Any, **kwargs: Any) -> Any:
        # PyTorch would take the number out of a tensor, where neither autograd nor a tracer can follow it.
        for at, name in self._numbers:
            if isinstance(args[at] if at < len(args) else kwargs.get(name), torch.Tensor):
                raise tensor_for_number(name)
        if torch._C._are_functorch_transforms_active():
            return super().__call__(*args, **kwargs)
        return self._call(*args, **kwargs)

    def register_kernel(self, device_types: Any, fn: Callable[..., Any] | None = None, /) -> Any:
        self._eager = self._dispatch  # only the dispatcher knows which function is to run now
        return super().register_kernel(device_types, fn)

    def register_autograd(
        self, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
    ) -> None:
        """This formula is traced, and is no part of the name, so no graph with it may come from PyTorch's cache."""
        super().register_autograd(backward, setup_context=setup_context)
        self._backward = _backward_not_saved

        def call_uncached(*args: Any, **kwargs: Any) -> Any:
            return self._opoverload(*args, **kwargs)

        # AOTAutograd does not cache a graph that calls a function which it does not know.
        self._call = torch.compiler.allow_in_graph(call_uncached)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: object) -> KernelOp:
        return self  # as for any function

    def __reduce__(self) -> tuple[Any, ...]:
        backward = self._backward
        try:
            pickle.dumps(backward)
        except (pickle.PicklingError, AttributeError, TypeError):  # a lambda or a local function
            backward = _backward_not_saved
        return _restore, (self._name, self._kernel, backward, tuple(self._fixed.items()))


def _derive(operator: Operator, interface: Interface) -> None:
    """Gives the operator of a kernel the gradient that `tw.grad` derives, if it can have one."""
    if has_gradient(interface.signature):
        derived = Derived(
            interface, operator._name, lambda kernel: KernelOp(kernel, None, interface.fixed_by_python_name)
        )
        Operator.register_autograd(operator, derived.backward, setup_context=derived.save)


def _stem(interface: Interface, gradients: Gradients | None) -> str:
    """Caches and exported programs know an op by its name alone, so it changes with the code and with nothing else."""
    fixed = []
    for one in interface.signature.parameters:
        if one.name in interface.fixed:
            value = interface.fixed[one.name]
            if one.kind == "fn" and value is not None:
                value = scalars.as_function(value, one)
            fixed.append((one.name, identity_of(value) if isinstance(value, FunctionDef) else value))
    code = (interface.kernel._template.identity, fixed, gradients and gradients.identity())
    digest = hashlib.sha256(ascii(code).encode()).hexdigest()[:_DIGEST_DIGITS]
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', interface.kernel.__name__)}_{digest}"


def _restore(name: str, kernel: Kernel, backward: Backward, fixed: tuple[tuple[str, Any], ...]) -> KernelOp:
    """The op of that name, if this process has it, and otherwise a new one."""
    op = _registered.get(name)
    # The name says all about a kernel's code, but not which Python function it is.
    if op is not None and (isinstance(backward, Kernel) or backward in (None, _backward_not_saved, op._backward)):
        return op
    return _register_once(kernel, backward, fixed)


@functools.cache  # a worker is sent the same op with every task
def _register_once(kernel: Kernel, backward: Backward, fixed: tuple[tuple[str, Any], ...]) -> KernelOp:
    return KernelOp(kernel, backward, dict(fixed))


def _backward_not_saved() -> None:
    raise TileTypeError(
        "this op was loaded without its backward, which could not be pickled",
        notes=["make the op with custom_op before loading, or let backward be a kernel or a module's own function"],
    )
