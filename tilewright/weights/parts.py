"""The arrays and Tensors that weights are made of, each as a stored array and a description."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from tilewright.backends.geometry import Array
from tilewright.dsl.layouts import prove
from tilewright.dsl.types import Digit
from tilewright.tensors import layouts, operands
from tilewright.tensors.layouts import Layout
from tilewright.tensors.storage import from_storage
from tilewright.tensors.tensor import Tensor, allocate, axis_names, fill
from tilewright.weights.container import Item

Part: TypeAlias = Tensor | Array


def item(value: Part, name: str) -> Item:
    dtype = operands.element_type(value.dtype, name)
    if not isinstance(value, Tensor):
        return Item(dtype, value.shape, lambda: value)
    if value.storage.size == value.size:
        return Item(dtype, value.storage.shape, lambda: value.storage)
    # Padding may hold what the process had in that memory before.
    return Item(dtype, value.storage.shape, lambda: copied(value, _own_layout(value)).storage)


def describe(value: Part) -> dict[str, Any]:
    """An array is stored as it is, and needs no description."""
    if not isinstance(value, Tensor):
        return {}
    layout = _own_layout(value)
    order = [(layout.axes[axis], divisor, modulus) for axis, divisor, modulus in layout.order]
    return {"shape": value.shape, "layout": {"name": layout.name, "axes": layout.axes, "order": order}}


def restore(description: Any, array: Array) -> Part:
    if "layout" not in description:
        return array
    written, shape = description["layout"], description["shape"]
    axes = axis_names(tuple(written["axes"]), len(shape))
    order = tuple(Digit(axes.index(axis), divisor, modulus) for axis, divisor, modulus in written["order"])
    numbers = [number for digit in order for number in digit[1:] if number is not None]
    if not all(type(number) is int and number > 0 for number in numbers):
        raise ValueError(f"no layout has the order {written['order']}")
    layout = layouts.public(prove(Layout(axes, order, str(written["name"]))))
    built_in = layouts.layout_of(axes, layout.order)
    return from_storage(array, built_in if built_in.name else layout, shape, axes)


def copied(value: Tensor, layout: Layout) -> Tensor:
    """With zeros for padding. NumPy does it, so that saving and loading need no compiler."""
    result = allocate(value.dtype.newbyteorder("="), value.shape, value.axes, layout.order_for(value.axes), layout)
    fill(result, np.asarray(value))
    return result


def _own_layout(value: Tensor) -> Layout:
    """With the Tensor's own names, in its own order."""
    return Layout(value.axes, value._order, value.layout.name)
