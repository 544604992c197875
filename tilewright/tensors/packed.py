"""Prepacked weights as arguments of kernels."""

from __future__ import annotations

from typing import Any

from tilewright.tensors.tensor import Tensor


class Unnamed(Tensor):
    """Stored like a Tensor, and passed like an array: it binds by position, and gives no names to results."""

    __slots__ = ()


def unpacked(value: Any) -> Any:
    """The elements of an object that has `__tile_tensor__`. Any other is left as it is."""
    held = getattr(value, "__tile_tensor__", None)
    return value if held is None else Unnamed(held._data, held._shape, held._axes, held._order, held._layout)
