"""Layouts as Python values."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tilewright.dsl import types
from tilewright.dsl.layouts import BUILTIN_LAYOUTS, format_order
from tilewright.tensors.orders import Order, renumber


class Layout(types.Layout):
    """Named logical axes and the order in which they are stored.

    Two layouts are equal if they store axes of the same names in the same way, however they list them.
    """

    @property
    def is_positional(self) -> bool:
        """Whether this is RowMajor or ColMajor, which fit two axes of any names."""
        return self.axes == ("r", "c") and not self.is_blocked

    def order_for(self, axes: Sequence[str]) -> Order:
        """The storage order, with this layout's axes numbered as they stand in `axes`."""
        return renumber(self.order, [axes.index(name) for name in self.axes])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Layout):
            return NotImplemented
        if self.is_positional or other.is_positional:
            return self.order == other.order
        return sorted(self.axes) == sorted(other.axes) and self.order == other.order_for(self.axes)

    def __hash__(self) -> int:
        return hash(tuple(digit[1:] for digit in self.order))

    def __str__(self) -> str:
        return self.name or format_order(self)

    def __repr__(self) -> str:
        return f"{self.name or 'layout'}({', '.join(self.axes)}) = {format_order(self)}"

    def _repr_html_(self) -> str:
        from tilewright.tensors import picture

        return picture.as_html(self, picture.sample_shape(self))


def public(layout: types.Layout) -> Layout:
    return Layout(layout.axes, layout.order, layout.name)


BUILTIN = {name: public(layout) for name, layout in BUILTIN_LAYOUTS.items()}


@functools.lru_cache(maxsize=1024)
def layout_of(axes: tuple[str, ...], order: Order) -> Layout:
    """A layout with this storage order: a built-in one where the names and the order are its."""
    layout = Layout(axes, order)
    for known in BUILTIN.values():
        if known == layout and (known.axes == axes or not known.is_positional):
            return known
    return layout
