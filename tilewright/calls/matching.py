"""Matches the axes of one array or Tensor with the dimensions of one parameter."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.backends.geometry import Array, Geometry, Strand, even_stride
from tilewright.dsl import types
from tilewright.dsl.diagnostics import LayoutError, ShapeError
from tilewright.dsl.signature import Parameter
from tilewright.tensors import layouts, orders
from tilewright.tensors.orders import Order
from tilewright.tensors.packed import Unnamed
from tilewright.tensors.tensor import Tensor, strands_of


class Match(NamedTuple):
    """An argument, with its axes in the parameter's order."""

    parameter: Parameter
    geometry: Geometry
    names: tuple[tuple[str, ...], ...] | None  # a Tensor's axis names, for each dimension
    stored: Order | None  # a Tensor's storage order, if each dimension is one axis
    layout_name: str = ""  # of `stored`

    @property
    def merged(self) -> list[Strand] | None:
        """One strand for each dimension, unless a `*B` group is not evenly strided."""
        strands = []
        for dim in self.geometry:
            if len(dim) == 1:
                strands.append(dim[0])
            elif (stride := even_stride(dim)) is not None:
                strands.append(Strand(math.prod(one.extent for one in dim), (stride,)))
            else:
                return None
        return strands

    @property
    def order(self) -> Order:
        """The storage order that describes the argument best."""
        if self.stored is not None:
            return self.stored
        strands = self.merged
        if strands is None or any(strand.blocks for strand in strands):
            return orders.plain_order(range(len(self.geometry)))
        shape, strides = tuple(one.extent for one in strands), tuple(one.strides[0] for one in strands)
        return orders.order_of_strides(shape, strides, self.parameter.layout_axes or ())

    @property
    def order_of_axes(self) -> Order:
        """As `order`, with each axis of a `*B` group on its own."""
        if all(len(dim) == 1 for dim in self.geometry):
            return self.order
        strands = [strand for dim in self.geometry for strand in dim]
        if not any(strand.blocks for strand in strands):
            return orders.order_of_strides(
                tuple(one.extent for one in strands), tuple(one.strides[0] for one in strands)
            )
        digits = [
            (abs(stride), types.Digit(axis, math.prod(strand.blocks[at:]), (None, *strand.blocks)[at]))
            for axis, strand in enumerate(strands)
            for at, stride in enumerate(strand.strides)
        ]
        return tuple(digit for _, digit in sorted(digits, key=lambda pair: -pair[0]))

    def is_dense(self, order: Order) -> bool:
        strands = self.merged
        return strands is not None and orders.is_dense(strands, order)

    def follows(self, order: Order) -> bool:
        strands = self.merged
        return order == self.order or (strands is not None and orders.follows(strands, order))

    def layout(self) -> types.Layout:
        """`order` as the checker takes a layout."""
        axes = self.parameter.layout_axes or tuple(f"d{dim}" for dim in range(len(self.geometry)))
        return types.Layout(axes, self.order, layouts.layout_of(axes, self.order).name or self.layout_name)

    def describe(self) -> str:
        layout = layouts.public(self.layout())
        if self.is_dense(layout.order):
            return repr(layout)
        strides = tuple(stride for dim in self.geometry for strand in dim for stride in strand.strides)
        return f"a view of {layout!r} with the strides {strides}, in elements"


def layout_axes(parameter: Parameter) -> tuple[str, ...] | None:
    """The axis names that a parameter's layout binds by."""
    positional = parameter.layout_axes == ("r", "c") and re.search(r"\b(RowMajor|ColMajor)\b", parameter.text)
    return None if positional else parameter.layout_axes


def binds_by_name(parameter: Parameter, value: Tensor | Array) -> bool:
    if not isinstance(value, Tensor) or isinstance(value, Unnamed):
        return False
    capitals = {name.upper() for name in value.axes}
    sizes = [dim.name or "" for dim in parameter.dims]
    return layout_axes(parameter) is not None or (len(capitals) == value.ndim and sorted(sizes) == sorted(capitals))


def arrange(parameter: Parameter, value: Tensor | Array) -> Tensor | Array:
    """The argument with its axes in the parameter's order."""
    if not isinstance(value, Tensor) or not binds_by_name(parameter, value):
        return value
    wanted = layout_axes(parameter)
    if wanted is None:
        by_capitals = {name.upper(): name for name in value.axes}
        wanted = tuple(by_capitals[dim.name or ""] for dim in parameter.dims)
    elif sorted(wanted) != sorted(value.axes):
        raise LayoutError(
            f"{parameter.name} needs the axes ({', '.join(wanted)}), in any order, and got ({', '.join(value.axes)})",
            parameter.span,
            notes=["tw.tensor(array, names) names the axes as they stand in the array; it also renames a Tensor's"],
        )
    return value if wanted == value.axes else value.transpose(wanted)


def dim_slices(parameter: Parameter, rank: int) -> list[slice]:
    """Which of `rank` axes each of the parameter's dimensions takes."""
    slices, first = [], 0
    for dim in parameter.dims:
        count = rank - len(parameter.dims) + 1 if dim.is_group else 1
        slices.append(slice(first, first + count))
        first += count
    return slices


def match(parameter: Parameter, arranged: Tensor | Array) -> Match:
    grouped = any(dim.is_group for dim in parameter.dims)
    least = len(parameter.dims) - 1 if grouped else len(parameter.dims)
    if arranged.ndim < least or (arranged.ndim > least and not grouped):
        wanted = f"at least {_count_axes(least)}" if grouped else _count_axes(least)
        raise ShapeError(
            f"{parameter.name}: {parameter.text} needs {wanted}, "
            f"and got {arranged.ndim}: the shape is {arranged.shape}",
            parameter.span,
        )
    slices, strands = dim_slices(parameter, arranged.ndim), strands_of(arranged)
    geometry = tuple(strands[part] for part in slices)
    if not isinstance(arranged, Tensor):
        return Match(parameter, geometry, None, None)
    stored = arranged._order if arranged.ndim == len(parameter.dims) else None
    name = arranged.layout.name if stored and arranged.axes == parameter.layout_axes else ""
    names = None if isinstance(arranged, Unnamed) else tuple(arranged.axes[part] for part in slices)
    return Match(parameter, geometry, names, stored, name)


def check_layout(given: Match, wanted: types.Layout) -> None:
    if given.is_dense(wanted.order):
        return
    layout, name = layouts.public(wanted), given.parameter.name
    value = f"tw.{layout}" if layout.name in layouts.BUILTIN else f"mod.{layout}"
    named = name if given.names is not None else f"tw.tensor({name}, {_spell(layout.axes)})"
    raise LayoutError(
        f"{name} must be in {layout!r}, and got {given.describe()}",
        given.parameter.span,
        notes=[
            f"nothing is converted silently: pass {named}.to({value}), or use relayout({name}, {layout}) in a kernel"
        ],
    )


def _spell(axes: Sequence[str]) -> str:
    return f'"{"".join(axes)}"' if all(len(name) == 1 for name in axes) else repr(list(axes))


def _count_axes(count: int) -> str:
    return "1 axis" if count == 1 else f"{count} axes"
