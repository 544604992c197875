"""Takes apart the arguments that `replay.c` cannot read by itself, and puts them together again."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tilewright.backends.symbols import FloatSymbol, Symbol
from tilewright.tensors.tensor import Tensor


def split(value: Any) -> tuple[Any, ...] | None:
    """A token, which goes into the call's kind, followed by the parts. None if such an argument cannot be recorded."""
    kind = type(value)
    if kind is Tensor:
        layout = value._layout
        return (value._axes, value._order, layout, layout and layout.name), value._data, value._shape
    if hasattr(kind, "__dataclass_fields__"):
        return (kind, *vars(value).values()) if _is_plain_dataclass(value) else None
    if issubclass(kind, tuple):
        return kind, *value
    if issubclass(kind, np.integer | np.floating | np.bool_) and value.itemsize <= 8:
        return kind, value.item()
    if issubclass(kind, np.ndarray):
        return kind, np.asarray(value)
    function = getattr(value, "__dict__", {}).get("__tile_fn__")
    if function is not None and isinstance(function, Hashable):
        return ((kind, function),)
    if issubclass(kind, type | np.dtype) or kind is getattr(sys.modules.get("torch"), "dtype", None):
        return ((kind, value),)
    return None


def _is_plain_dataclass(value: Any) -> bool:
    return hasattr(value, "__dict__") and vars(value).keys() == value.__dataclass_fields__.keys()


def join(value: Any, parts: Sequence[Any]) -> Any:
    """Like `value`, with other parts."""
    kind: Any = type(value)
    if kind is Tensor:
        return Tensor(parts[0], parts[1], value._axes, value._order, value._layout)
    if hasattr(kind, "__dataclass_fields__"):
        copy = object.__new__(kind)
        vars(copy).update(zip(vars(value), parts))
        return copy
    if issubclass(kind, tuple):
        return kind(*parts) if hasattr(kind, "_fields") else tuple(parts)
    if issubclass(kind, np.ndarray):
        return parts[0]
    if parts and isinstance(number := parts[0], Symbol | FloatSymbol):
        return type(number)(number.formula, kind)
    return value
