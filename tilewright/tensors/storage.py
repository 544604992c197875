"""A Tensor over memory that is in its layout already."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tilewright.dsl.diagnostics import LayoutError, ShapeError, TileTypeError
from tilewright.dsl.layouts import format_order
from tilewright.tensors import operands, orders, torch_tensors
from tilewright.tensors.layouts import Layout
from tilewright.tensors.tensor import Tensor, as_sizes, axis_names, strands_of


def from_storage(array: Any, layout: Layout, shape: Sequence[int], axes: str | Sequence[str] | None = None) -> Tensor:
    """A Tensor whose `storage` is this array, without a copy. The padding may hold anything.

    Args:
        array: has a dimension for each entry of the layout's order, or is flat.
        shape: the logical sizes.
        axes: the order in which `shape` and the Tensor list the layout's axes, if not in the layout's own.
    """
    if not isinstance(layout, Layout):
        raise TileTypeError(f"from_storage takes a layout, such as tw.nChw16c, and got {layout!r:.80}")
    data = operands.as_array(array, "the first argument of tw.from_storage").view()
    operands.element_type(data.dtype, "the array")
    sizes = as_sizes(shape)
    if len(sizes) != len(layout.axes):
        raise ShapeError(f"{layout} needs a size for each of ({', '.join(layout.axes)}), and got the shape {sizes}")
    names = layout.axes if axes is None else axis_names(axes, len(sizes))
    order = _order_for(layout, names)

    stored = orders.storage_shape(order, sizes)
    if data.ndim == 1 and data.size == math.prod(stored):
        data = data.reshape(stored)
    if data.shape != stored:
        listed = ", ".join(f"{name}={size}" for name, size in zip(names, sizes))
        raise ShapeError(
            f"{layout} stores ({listed}) as an array of shape {stored}, and got one of shape {data.shape}",
            notes=[f"its order is {format_order(layout)}", "if the shape lists the axes in another order, pass axes="],
        )
    result = Tensor(data.transpose(orders.digits_by_axis(order)), sizes, names, order, layout)
    if not orders.follows(strands_of(result), order):
        raise LayoutError(
            f"the array's memory is not in the order of its dimensions: its strides are {data.strides}",
            notes=["np.ascontiguousarray gives a copy that is"],
        )
    if torch_tensors.is_torch(array):
        torch_tensors.pin(array)
    return result


def _order_for(layout: Layout, names: tuple[str, ...]) -> orders.Order:
    if layout.is_positional:
        return layout.order
    if sorted(names) != sorted(layout.axes):
        raise LayoutError(f"{layout} is a layout of the axes ({', '.join(layout.axes)}), and got ({', '.join(names)})")
    return layout.order_for(names)
