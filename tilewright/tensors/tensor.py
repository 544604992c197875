"""Arrays with named axes, which may be stored in blocks."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from tilewright.backends.geometry import Array, Strand, digit_counts
from tilewright.backends.symbols import Symbol, as_int
from tilewright.dsl.diagnostics import LayoutError, ShapeError, TileTypeError
from tilewright.dsl.types import Digit
from tilewright.tensors import layouts, operands, orders, pool, torch_tensors
from tilewright.tensors.layouts import Layout
from tilewright.tensors.orders import Order
from tilewright.tensors.stand_ins import StandIn, remembered

_copy_into: Callable[[Tensor, Tensor, str | None], None]  # see `use_copier`


class Tensor:
    """Memory with named axes and a layout. Make one with `tw.tensor`; `np.asarray` gives its logical elements.

    Wherever a method takes an axis, that is a name or a position.
    """

    # `_data` has a dimension for each digit, axis by axis and most significant first, so a view of the tensor is a
    # view of `_data`. `_order` numbers the axes as `_axes` does. `_layout` is set where the user named one.
    __slots__ = ("_axes", "_data", "_layout", "_order", "_shape")

    def __init__(
        self, data: Array, shape: tuple[int, ...], axes: tuple[str, ...], order: Order, layout: Layout | None = None
    ) -> None:
        self._data = data
        self._shape = shape
        self._axes = axes
        self._order = order
        self._layout = layout

    @property
    def shape(self) -> tuple[int, ...]:
        """The logical sizes, in the order of `axes`."""
        return self._shape

    @property
    def axes(self) -> tuple[str, ...]:
        return self._axes

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._data.dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def layout(self) -> Layout:
        """The order of the axes and their blocks in memory. A view may have gaps besides."""
        return self._layout or layouts.layout_of(self._axes, self._order)

    @property
    def storage(self) -> Array:
        """A view of the memory, with a dimension for each entry of the layout's order. Padding may hold anything."""
        places = orders.digits_by_axis(self._order)
        return self._data.transpose([places.index(at) for at in range(len(places))])

    def to(self, layout: Layout, *, backend: str | None = None) -> Tensor:
        """The same elements, shape and axes in another layout: a copy, unless they are stored so already."""
        if not isinstance(layout, Layout):
            raise TileTypeError(
                f".to() takes a layout, and got {layout!r}",
                notes=["such as tw.NHWC, or mod.Panels[64] for a layout with a parameter"],
            )
        if layout.is_positional and self.ndim == 2:
            order = layout.order
        elif sorted(layout.axes) == sorted(self._axes):
            order = layout.order_for(self._axes)
        else:
            raise LayoutError(
                f"{layout} is a layout of the axes ({', '.join(layout.axes)}), "
                f"and this tensor has ({', '.join(self._axes)})",
                notes=["tw.tensor(t, names) gives a tensor's axes other names"],
            )
        if orders.is_dense(strands_of(self), order):
            return Tensor(self._data, self._shape, self._axes, order, layout)
        result = allocate(self.dtype.newbyteorder("="), self._shape, self._axes, order, layout)
        _copy_into(result, self, backend)
        return result

    def transpose(self, *axes: int | str | Sequence[int | str]) -> Tensor:
        """A view with the axes listed in another order, by default reversed. Nothing moves in memory."""
        listed: Any = axes[0] if len(axes) == 1 and isinstance(axes[0], tuple | list) else axes
        if len(axes) == 1 and isinstance(axes[0], str) and axes[0] not in self._axes:
            listed = _split_names(axes[0])
        chosen = tuple(map(self._position, listed) if axes else reversed(range(self.ndim)))
        if not len(chosen) == len(set(chosen)) == self.ndim:
            raise ShapeError(f"transpose needs each of the axes {self._axes} once, and got {tuple(listed)}")
        dims, shape, names, order = _transposed(self._shape, self._axes, self._order, chosen)
        layout = None if self._layout is None or self._layout.is_positional else self._layout
        return Tensor(self._data.transpose(dims), shape, names, order, layout)

    def expand_dims(self, axis: int, name: str | None = None) -> Tensor:
        """A view with a new axis of size 1 at this position. It is called `_0`, `_1`... unless `name` is given."""
        at = _integer(axis, "the position of a new axis")
        if not -self.ndim - 1 <= at <= self.ndim:
            raise ShapeError(f"a tensor with {self.ndim} axes has no place {at} for a new one")
        at %= self.ndim + 1
        order = list(orders.renumber(self._order, [old if old < at else old + 1 for old in range(self.ndim)]))
        # In memory, the new axis comes just inside the one before it.
        place = next((place + 1 for place, digit in enumerate(order) if digit.axis == at - 1), 0)
        order.insert(place, Digit(at))
        return Tensor(
            np.expand_dims(self._data, sum(map(len, _data_dims(self._order)[:at]))),
            (*self._shape[:at], 1, *self._shape[at:]),
            axis_names((*self._axes[:at], name or self._unused_names(1)[0], *self._axes[at:]), self.ndim + 1),
            tuple(order),
        )

    def squeeze(self, axis: int | str | Sequence[int | str] | None = None) -> Tensor:
        """A view without the given axes of size 1, by default all of them."""
        if axis is None:
            dropped = {at for at, size in enumerate(self._shape) if size == 1}
        else:
            listed: Any = axis if isinstance(axis, tuple | list) else [axis]
            dropped = {self._position(one) for one in listed}
        for at in dropped:
            if self._shape[at] != 1:
                raise ShapeError(f"cannot squeeze the axis {self._axes[at]}, whose size is {self._shape[at]}")
        kept = [at for at in range(self.ndim) if at not in dropped]
        index: Any = [
            0 if at in dropped else slice(None) for at, dims in enumerate(_data_dims(self._order)) for _ in dims
        ]
        return Tensor(
            self._data[(*index, ...)],
            tuple(self._shape[at] for at in kept),
            tuple(self._axes[at] for at in kept),
            tuple(digit._replace(axis=kept.index(digit.axis)) for digit in self._order if digit.axis in kept),
        )

    def broadcast_to(self, shape: Sequence[int]) -> Tensor:
        """A read-only view of this shape, by NumPy's rule. New leading axes are named as `expand_dims` names them."""
        shape = as_sizes(shape)
        added = len(shape) - self.ndim
        if added < 0 or any(old not in (1, new) for old, new in zip(self._shape, shape[added:])):
            raise ShapeError(f"cannot broadcast the shape {self._shape} to {shape}")
        if added:
            return self.expand_dims(0).broadcast_to(shape)
        grown = {at for at in range(self.ndim) if shape[at] != self._shape[at]}
        # An axis that grows has one element in memory, so it needs no blocks.
        index: Any = [
            0 if at in grown and dim != dims[0] else slice(None)
            for at, dims in enumerate(_data_dims(self._order))
            for dim in dims
        ]
        order = tuple(
            Digit(digit.axis) if digit.axis in grown else digit
            for digit in self._order
            if digit.axis not in grown or digit.modulus is None
        )
        data = np.broadcast_to(self._data[(*index, ...)], _data_shape(shape, order))
        return Tensor(data, shape, self._axes, order, self._layout if order == self._order else None)

    def split(self, axis: int | str, sizes: Sequence[int], names: str | Sequence[str] | None = None) -> Tensor:
        """A view with one axis cut into several, the most significant first.

        The last keeps the axis's name unless `names` are given. It also keeps the blocks, so it must hold whole ones.
        """
        at, sizes = self._position(axis), as_sizes(sizes)
        if not sizes or math.prod(sizes) != self._shape[at]:
            raise ShapeError(f"cannot split the axis {self._axes[at]}, of size {self._shape[at]}, into {sizes}")
        added = len(sizes) - 1
        block = math.prod(orders.blocks_of(self._order)[at])
        if sizes[-1] % block and sizes[-1] != self._shape[at]:
            raise LayoutError(
                f"cannot split the axis {self._axes[at]} into {sizes}: {self.layout} stores it in blocks of {block}",
                notes=["convert with .to(...) first"],
            )
        new = (*self._unused_names(added), self._axes[at]) if names is None else axis_names(names, len(sizes))
        order: list[Digit] = []
        for digit in orders.renumber(self._order, [old if old < at else old + added for old in range(self.ndim)]):
            if digit.axis == at + added and digit.modulus is None:
                order += orders.plain_order(range(at, at + added))
            order.append(digit)
        shape = (*self._shape[:at], *sizes, *self._shape[at + 1 :])
        axes = axis_names((*self._axes[:at], *new, *self._axes[at + 1 :]), len(shape))
        return Tensor(self._data.reshape(_data_shape(shape, tuple(order))), shape, axes, tuple(order))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._data.ndim == self.ndim:
            view = self._data.view()
            return view if dtype is None and not copy else np.array(view, dtype=dtype, copy=copy)
        if copy is False:
            raise ValueError(f"a tensor in {self.layout} cannot become an array without a copy")
        padded = self._data.reshape(_padded_shape(self))
        return np.array(padded[tuple(map(slice, self._shape))], dtype=dtype, order="C")

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (np.asarray(self), self._axes, self._order, self._layout)

    def __sizeof__(self) -> int:
        """Counts the memory, padding included. Dask goes by `sys.getsizeof` when it moves data or spills it."""
        counts = [size for size, stride in zip(self._data.shape, self._data.strides) if stride or not size]
        return super().__sizeof__() + math.prod(counts) * self._data.itemsize

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={size}" for name, size in zip(self._axes, self._shape))
        element = operands.element_type(self.dtype, "the tensor")
        return f"<Tensor {element}[{sizes}] in {self.layout}, shape {self._shape}>"

    def _repr_html_(self) -> str:
        from tilewright.tensors import picture

        return picture.as_html(Layout(self._axes, self._order, self.layout.name), self._shape, repr(self))

    def _position(self, axis: int | str) -> int:
        if isinstance(axis, str):
            if axis not in self._axes:
                raise LayoutError(f"this tensor has no axis {axis!r}: its axes are ({', '.join(self._axes)})")
            return self._axes.index(axis)
        at, rank = _integer(axis, "an axis"), len(self._shape)
        if not -rank <= at < rank:
            raise ShapeError(f"a tensor with {rank} axes has no axis {at}")
        return at % rank

    def _unused_names(self, count: int) -> list[str]:
        return [name for number in range(self.ndim + count) if (name := f"_{number}") not in self._axes][:count]


def tensor(array: Any, axes: str | Sequence[str]) -> Tensor:
    """Names an array's axes, without a copy: `"nhwc"`, `"batch time"` or a list of names. Renames a Tensor's."""
    if isinstance(array, Tensor):
        return Tensor(array._data, array._shape, axis_names(axes, array.ndim), array._order)
    data = operands.as_array(array, "the first argument of tw.tensor").view()
    operands.element_type(data.dtype, "the array")
    names = axis_names(axes, data.ndim)
    if torch_tensors.is_torch(array):
        torch_tensors.pin(array)
    return Tensor(data, data.shape, names, orders.order_of_strides(data.shape, data.strides, names))


@overload
def empty_like(like: Tensor, dtype: Any = None, shape: Sequence[int] | None = None) -> Tensor: ...
@overload
def empty_like(like: Array, dtype: Any = None, shape: Sequence[int] | None = None) -> Array: ...
def empty_like(like: Tensor | Array, dtype: Any = None, shape: Sequence[int] | None = None) -> Tensor | Array:
    """A new, unfilled Tensor or array with the layout and axes of `like`, and by default its type and shape."""
    if not isinstance(like, Tensor):
        like = operands.as_array(like, "the argument of tw.empty_like")
    sizes = like.shape if shape is None else as_sizes(shape)
    if len(sizes) != like.ndim:
        raise ShapeError(f"empty_like keeps the layout, so it needs {like.ndim} sizes, and got {sizes}")
    element = operands.as_dtype(like.dtype if dtype is None else dtype)
    if isinstance(like, Tensor):
        return Tensor(_empty(element, sizes, like._order, like._data), sizes, like._axes, like._order, like._layout)
    return _empty(element, sizes, orders.order_of_strides(like.shape, like.strides), like)


# The rest serves the other modules of this package.


def use_copier(copy_into: Callable[[Tensor, Tensor, str | None], None]) -> None:
    """Supplies the `copy_into(target, source, backend)` behind `Tensor.to`. It is a kernel: see `calls/copying.py`."""
    global _copy_into
    _copy_into = copy_into


def data_of(value: Tensor | Array) -> Array:
    return value._data if isinstance(value, Tensor) else value


def with_data(like: Tensor, data: Array) -> Tensor:
    return Tensor(data, like._shape, like._axes, like._order, like._layout)


def allocate(
    dtype: np.dtype[Any], shape: tuple[int, ...], axes: tuple[str, ...], order: Order, layout: Layout | None = None
) -> Tensor:
    return Tensor(_empty(dtype, shape, order), shape, axes, order, layout)


def strands_of(value: Tensor | Array) -> tuple[Strand, ...]:
    """Each axis's strides in elements. A stride that is no whole number of them counts as 0, and fits no layout."""
    data = data_of(value)
    blocks = orders.blocks_of(value._order) if isinstance(value, Tensor) else ((),) * data.ndim
    steps = iter([0 if stride % data.itemsize else stride // data.itemsize for stride in data.strides])
    return tuple(
        Strand(size, tuple(itertools.islice(steps, len(own) + 1)), own) for size, own in zip(value.shape, blocks)
    )


def fill(target: Tensor, values: Array) -> None:
    """Writes an array of the tensor's logical shape into it."""
    padded_shape = _padded_shape(target)
    if padded_shape != values.shape:
        padded = np.zeros(padded_shape, values.dtype)
        padded[tuple(map(slice, values.shape))] = values
        values = padded
    target._data[...] = values.reshape(target._data.shape)


def _restore(values: Array, axes: tuple[str, ...], order: Order, layout: Layout | None) -> Tensor:
    result = allocate(values.dtype, values.shape, axes, order, layout)
    fill(result, values)
    return result


def _empty(dtype: np.dtype[Any], shape: tuple[int, ...], order: Order, like: Array | None = None) -> Array:
    stored, digits = _storage(shape, order, dtype.itemsize)
    data: Array = like.memory.trace.empty(stored, dtype) if isinstance(like, StandIn) else pool.empty(stored, dtype)
    return data.transpose(digits) if digits else data


@remembered
def _storage(shape: tuple[int, ...], order: Order, itemsize: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The row-major shape to allocate, and the transposition, if any, that lists its digits axis by axis."""
    stored = orders.storage_shape(order, shape)
    pool.check_size(stored, itemsize)
    digits = orders.digits_by_axis(order)
    return stored, () if list(digits) == sorted(digits) else digits


@remembered
def _transposed(
    shape: tuple[int, ...], axes: tuple[str, ...], order: Order, chosen: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[int, ...], tuple[str, ...], Order]:
    """The transposition of the data, and the view's shape, axes and order."""
    return (
        tuple(dim for axis in chosen for dim in _data_dims(order)[axis]),
        tuple(shape[axis] for axis in chosen),
        tuple(axes[axis] for axis in chosen),
        orders.renumber(order, [chosen.index(axis) for axis in range(len(shape))]),
    )


@remembered
def _data_dims(order: Order) -> tuple[range, ...]:
    stops = list(itertools.accumulate(map(len, orders.digit_places(order))))
    return tuple(map(range, [0, *stops], stops))


def _data_shape(shape: Sequence[int], order: Order) -> list[int]:
    return [count for size, blocks in zip(shape, orders.blocks_of(order)) for count in digit_counts(size, blocks)]


def _padded_shape(value: Tensor) -> tuple[int, ...]:
    return tuple(map(math.prod, map(digit_counts, value._shape, orders.blocks_of(value._order))))


def _integer(value: Any, what: str) -> int:
    try:
        number: int = as_int(value) if isinstance(value, Symbol) else operator.index(value)
        return number
    except TypeError:
        raise TileTypeError(f"{what} must be an integer, and got {value!r}") from None


def as_sizes(shape: Any) -> tuple[int, ...]:
    sizes = tuple([_integer(size, "a size") for size in (shape if np.iterable(shape) else [shape])])
    if any(size < 0 for size in sizes):
        raise ShapeError(f"sizes cannot be negative, and got {sizes}")
    return sizes


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split()) if " " in text or "," in text else tuple(text)


@remembered
def axis_names(axes: str | Sequence[str], rank: int) -> tuple[str, ...]:
    names = None
    if isinstance(axes, str):
        names = _split_names(axes)
    elif np.iterable(axes):
        names = tuple(axes)
    if names is None or not all(isinstance(name, str) and name for name in names):
        raise TileTypeError(f'axes are named by a string such as "nhwc", or a list of strings, and got {axes!r}')
    if len(names) != rank:
        raise ShapeError(f"{rank} axes need {rank} names, and got {len(names)}: ({', '.join(names)})")
    if len(set(names)) != rank:
        raise LayoutError(f"each axis needs a name of its own, and got ({', '.join(names)})")
    return names
