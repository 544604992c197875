"""What every operator of Tilewright adds to one of `torch.library`: refusals in place of lost gradients, and autocast.

Both are kernels in PyTorch's dispatcher, so they also hold where a traced or exported graph calls the operator.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.library import CustomOpDef  # type: ignore[attr-defined]

from tilewright.dsl.diagnostics import TileTypeError
from tilewright.tensors.stand_ins import StandIn
from tilewright.tensors.torch_tensors import refuse_tangent

_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)


class Operator(CustomOpDef):
    """The operator `tilewright::name`. `allocate` takes the arguments of `run`, and gives unfilled results."""

    def __init__(self, name: str, schema: str, run: Callable[..., Any], allocate: Callable[..., Any]) -> None:
        super().__init__("tilewright", name, schema, run)
        self.register_kernel(None, run)
        self.register_fake(allocate)
        self._run = run
        arguments = self._opoverload._schema.arguments
        self._argument_names = [one.name for one in arguments]
        self._changed = [at for at, one in enumerate(arguments) if one.is_write]
        self._record = torch.library.get_kernel(self._opoverload, "AutogradCPU")
        self._lib.impl(name, self._check_and_record, "AutogradCPU", with_keyset=True)  # type: ignore[no-untyped-call]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is StandIn:  # see shortcut.py
            return self._run(*args)
        return self._opoverload(*args, **kwargs)

    def _check_and_record(self, keys: Any, *args: Any) -> Any:
        """Left alone, PyTorch drops a custom operator's tangents, and the gradients of what it changes in place."""
        if forward_ad._current_level >= 0:
            for name, value in zip(self._argument_names, args):
                if isinstance(value, torch.Tensor):
                    refuse_tangent(value, name)
        if self._changed and torch.is_grad_enabled():
            self._refuse_unrecorded_change(args)
        return self._record.call_boxed(keys, *args)

    def _refuse_unrecorded_change(self, args: Sequence[Any]) -> None:
        tensors = {at: value for at, value in enumerate(args) if isinstance(value, torch.Tensor)}
        changed = [at for at in self._changed if at in tensors and tensors[at].is_floating_point()]
        differentiated = [at for at, value in tensors.items() if value.requires_grad]
        if changed and differentiated:
            needy, target = self._argument_names[differentiated[0]], self._argument_names[changed[0]]
            raise TileTypeError(
                f"{needy} needs a gradient, and autograd cannot record that the op changes {target} in place",
                notes=[f"pass {needy}.detach(), call under torch.no_grad(), or return the new values as an output"],
            )

    def cast_under_autocast(self, cast: Callable[[Sequence[Any]], Sequence[Any]]) -> None:
        """`cast` takes the arguments of a call under `torch.autocast`, and gives those to use."""

        def call(*args: Any) -> Any:
            with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
                return self._opoverload(*cast(args))

        self._lib.impl(self._name, call, "AutocastCPU")  # type: ignore[no-untyped-call]

    def register_autocast(self, device_type: str, cast_inputs: torch.dtype) -> Any:
        with warnings.catch_warnings():  # that this replaces the rule of `cast_under_autocast`, as it is meant to
            warnings.filterwarnings("ignore", "Warning only once for all operators")
            return super().register_autocast(device_type, cast_inputs)


def is_castable(value: Any) -> bool:
    """Whether autocast may change this argument's type. As in PyTorch's own ops, it leaves `float64` alone."""
    return isinstance(value, torch.Tensor) and value.dtype in (torch.float32, torch.float16, torch.bfloat16)
