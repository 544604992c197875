"""What the plan for a call depends on. Plans serve the calls that C cannot repeat, such as the interpreter's."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tilewright.calls import scalars, settings
from tilewright.dsl.signature import Parameter, Signature
from tilewright.tensors.stand_ins import StandIn
from tilewright.tensors.tensor import Tensor


def plan_key(signature: Signature, arguments: Sequence[Any], out: Any, backend: Any) -> Hashable:
    """It cannot be hashed while the call is traced."""
    return backend, _describe(out), *[read() for read in settings.READERS], *map(_key, signature.parameters, arguments)


def with_floats(key: Hashable, arguments: Sequence[Any]) -> Hashable:
    """The key for a kernel whose sizes depend on a float."""
    return key, *(repr(float(value)) for value in arguments if scalars.is_float(value))


def _key(parameter: Parameter, value: Any) -> object:
    if parameter.kind == "tensor":
        return _describe(value)
    if parameter.kind == "fn":
        return getattr(value, "__tile_fn__", value)
    if scalars.is_float(value):
        return type(value) if parameter.kind == "scalar" else repr(float(value))  # -0.0 == 0.0, and NaN != NaN
    return type(value), value  # the type is there because 1 == 1.0 == True


def _describe(value: Any) -> object:
    """No plan is ever filed under the type of any object but None."""
    if type(value) is np.ndarray:
        return value.dtype, value.shape, value.strides, value.flags.aligned
    if isinstance(value, Tensor):
        layout_name = value._layout and value._layout.name
        return type(value), _describe(value._data), value._shape, value._axes, value._order, layout_name
    if isinstance(value, tuple | list):
        return tuple, *map(_describe, value)
    return value if isinstance(value, StandIn) else type(value)
