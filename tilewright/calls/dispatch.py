"""The hot path of a call: a function, generated for each kernel, that binds arguments and looks up their plan."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tilewright.calls import scalars, settings
from tilewright.calls.arguments import default_of
from tilewright.calls.plan import Call
from tilewright.dsl.signature import Parameter, Signature
from tilewright.dsl.types import DType
from tilewright.tensors.tensor import Tensor

# Every name but the kernel's own starts with `_tw_`, so that no parameter hides one.
_SOURCE = """\
def call({parameters}*, out=None, backend=None):
    _tw_key = (backend, _tw_scope(), {keys}out is None or _tw_describe(out))
    try:
        _tw_call = _tw_plans[_tw_key]
    except _tw_not_found:
        pass
    else:
        return _tw_call(({tensors}), ({numbers}), out)
    return _tw_plan(_tw_key, ({arguments}), out, backend)
"""


def describe(value: Any) -> object:
    """All that a plan depends on in a tensor argument. No plan is ever filed under any other object's type."""
    if type(value) is np.ndarray:
        return value.dtype, value.shape, value.strides, value.flags.aligned
    if isinstance(value, Tensor):
        data = value._data
        name = value._layout and value._layout.name
        return data.dtype, value._shape, data.strides, data.flags.aligned, value._axes, value._order, name
    return (tuple, *map(describe, value)) if type(value) is tuple else type(value)


def _key(parameter: Parameter, name: str) -> str:
    """Python source for what a plan depends on in one argument. An integer may set a size, so its value counts."""
    if parameter.kind == "tensor":
        inline = f"({name}.dtype, {name}.shape, {name}.strides, {name}.flags.aligned)"
        return f"{inline} if _tw_type({name}) is _tw_array else _tw_describe({name})"
    if parameter.kind == "fn":
        return f"_tw_getattr({name}, '__tile_fn__', {name})"
    if isinstance(parameter.dtype, DType):  # the type is there because 1 == 1.0 == True
        return f"_tw_type({name})" if parameter.dtype.is_float else f"_tw_type({name}), {name}"
    return f"_tw_type({name}), _tw_is_float({name}) or {name}"


def _is_python_name(name: str) -> bool:
    return (
        name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and not name.startswith(("_tw_", "__"))
    )


def generate(signature: Signature, plans: dict[Hashable, Call], plan: Callable[..., Any]) -> Callable[..., Any]:
    """`plan(key, arguments, out, backend)` is called where `plans` has no entry for the key."""
    parameters = signature.parameters
    names = [one.name if _is_python_name(one.name) else f"_tw_{at}" for at, one in enumerate(parameters)]

    def listed(*kinds: str) -> str:
        return "".join(f"{name}, " for name, one in zip(names, parameters) if not kinds or one.kind in kinds)

    keys = [*(f"_tw_environment({name!r})" for name in settings.RAW_NAMES), *map(_key, parameters, names)]
    text = _SOURCE.format(
        parameters=listed(),
        keys="".join(f"{key}, " for key in keys),
        tensors=listed("tensor"),
        numbers=listed("scalar"),
        arguments=listed(),
    )
    namespace: dict[str, Any] = {
        "_tw_scope": settings.SCOPE.get,
        "_tw_environment": settings.read_raw_environment,
        "_tw_describe": describe,
        "_tw_is_float": scalars.is_float,
        "_tw_array": np.ndarray,
        "_tw_type": type,
        "_tw_getattr": getattr,
        "_tw_not_found": (KeyError, TypeError),
        "_tw_plans": plans,
        "_tw_plan": plan,
    }
    exec(compile(text, f"<call of {signature.name}>", "exec"), namespace)
    call: Callable[..., Any] = namespace["call"]
    call.__defaults__ = tuple(map(default_of, parameters))
    return call
