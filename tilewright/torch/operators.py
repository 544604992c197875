"""What every operator of Tilewright adds to one of `torch.library`: `torch.func`, autocast, and refusals in place of
lost gradients.

The last two are kernels in PyTorch's dispatcher, so they also hold where a traced graph calls the operator.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.library import CustomOpDef  # type: ignore[attr-defined]

from tilewright.dsl.diagnostics import TileTypeError
from tilewright.tensors.stand_ins import StandIn
from tilewright.tensors.torch_tensors import refuse_tangent

_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)
_operators: dict[str, Operator] = {}  # those with gradients, by name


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
        self._defaults = {one.name: one.default_value for one in arguments if one.has_default_value()}
        self._function: type[torch.autograd.Function] | None = None
        if self._opoverload._schema.returns and not self._changed:
            self.register_vmap(self._item_by_item)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is StandIn:  # see shortcut.py
            return self._run(*args)
        if torch._C._are_functorch_transforms_active():
            return _call_transformed(self._name, *self._in_order(args, kwargs))
        return self._opoverload(*args, **kwargs)

    def _in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        names = self._argument_names[len(args) :]
        values = {**self._defaults, **kwargs}
        if any(name not in names for name in kwargs) or any(name not in values for name in names):
            self._opoverload(*args, **kwargs)  # for PyTorch's own error
        return [*args, *(values[name] for name in names)]

    def register_autograd(
        self, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
    ) -> None:
        """`torch.func.grad` refuses the formula of a custom operator, and takes the same one from a `Function`."""
        super().register_autograd(backward, setup_context=setup_context)
        methods: dict[str, Callable[..., Any]] = {
            "forward": lambda *args: self._opoverload(*args),
            "setup_context": setup_context or (lambda ctx, inputs, output: None),
            "backward": backward,
            "jvp": _refuse_forward_mode,
        }
        members = {name: staticmethod(method) for name, method in methods.items()}
        self._function = type(self._name, (torch.autograd.Function,), members | {"generate_vmap_rule": True})
        _operators[self._name] = self

    def _item_by_item(self, info: Any, dims: Sequence[Any], *args: Any) -> tuple[Any, Any]:
        """The rule for `vmap`. An empty batch runs one item of zeros, for the shapes of the results."""

        def item(value: Any, dim: Any, at: int) -> Any:
            if isinstance(dim, list):
                return [item(*pair, at) for pair in zip(value, dim)]
            if dim is None:
                return value
            return value.select(dim, at) if info.batch_size else value.sum(dim, dtype=value.dtype)

        results = [self(*(item(*pair, at) for pair in zip(args, dims))) for at in range(info.batch_size or 1)]
        if isinstance(results[0], torch.Tensor):
            return torch.stack(results)[: info.batch_size], 0
        stacks = type(results[0])(torch.stack(column)[: info.batch_size] for column in zip(*results))
        return stacks, 0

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


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_transformed(name: str, *args: Any) -> Any:
    """A call under `torch.func`. The compiler cannot look at the transforms, so it keeps this call whole."""
    levels = {level.key() for level in torch._C._functorch.get_interpreter_stack() or ()}
    operator = _operators.get(name)
    if operator and operator._function and torch._C._functorch.TransformType.Grad in levels:
        return operator._function.apply(*args)  # type: ignore[no-untyped-call]
    return getattr(torch.ops.tilewright, name).default(*args)


def _refuse_forward_mode(ctx: Any, *tangents: Any) -> None:
    note = "for a Hessian, use torch.func.jacrev twice"
    raise TileTypeError("an argument has a tangent, and Tilewright has no forward mode", notes=[note])


def is_castable(value: Any) -> bool:
    """Whether autocast may change this argument's type. As in PyTorch's own ops, it leaves `float64` alone."""
    return isinstance(value, torch.Tensor) and value.dtype in (torch.float32, torch.float16, torch.bfloat16)
