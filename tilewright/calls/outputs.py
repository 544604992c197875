"""The shape, layout and axis names of a call's results."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilewright.backends import sizes
from tilewright.backends.geometry import Array, Geometry, numpy_dtype
from tilewright.calls import matching
from tilewright.calls.binding import Binding
from tilewright.dsl import ir, types
from tilewright.dsl.diagnostics import LayoutError, ShapeError
from tilewright.dsl.signature import Parameter
from tilewright.dsl.types import Digit
from tilewright.tensors import layouts, orders, pool
from tilewright.tensors.layouts import Layout
from tilewright.tensors.orders import Order
from tilewright.tensors.tensor import Tensor


class Output:
    """One output of a planned call. Its axes are numbered as declared, with a `*B` group spelt out."""

    def __init__(self, binding: Binding, parameter: Parameter, tensor: ir.Tensor) -> None:
        self.parameter = parameter
        self.dtype = numpy_dtype(tensor.dtype)
        dims = [
            binding.groups.get(dim.name or "", (size,)) if dim.is_group else (size,)
            for dim, size in zip(parameter.dims, sizes.shape_of(tensor, binding.sizes))
        ]
        # A gradient is stored and named like its argument. It is None if that is absent, or holds no floats.
        like = next((one for one in binding.inputs if one.parameter.name == parameter.gradient_of), None)
        self.is_none = bool(parameter.gradient_of) and (like is None or not tensor.dtype.is_float)
        if self.is_none:
            like, dims = None, [(0,)] * len(dims)
        self.shape = tuple(size for dim in dims for size in dim)
        slices = matching.dim_slices(parameter, len(self.shape))
        if like:
            order: Order | None = like.order_of_axes
        else:
            order = _spell_out(tensor.layout.order if tensor.layout else orders.plain_order(range(len(dims))), slices)
        if order is None:
            message = f"{parameter.name} is stored in blocks along a `*` group, so that must be one axis"
            raise LayoutError(f"{message}, and the shape would be {self.shape}", parameter.span)
        self.stored = orders.storage_shape(order, self.shape)
        pool.check_size(self.stored, self.dtype.itemsize)
        strands = orders.dense_strands(order, self.shape)
        self.geometry: Geometry = tuple(strands[part] for part in slices)

        named_inputs = binding.named_inputs
        if like:
            self.names = tuple(name for dim in like.names or () for name in dim)
            named_inputs = [axes for one, axes in zip(_named(binding.inputs), named_inputs) if one is like]
        else:
            self.names = _names(binding, parameter, dims, blocked=len(order) > len(self.shape))
        # The caller sees the declared axes in this order.
        self.listing = _listing(self.names, named_inputs) if self.names else list(range(len(self.shape)))
        self.seen_shape = tuple(self.shape[axis] for axis in self.listing)
        self.seen_names = tuple(self.names[axis] for axis in self.listing) if self.names else ()
        self._seen_places = [self.listing.index(axis) for axis in range(len(self.shape))]  # of each declared axis
        self.seen_order = orders.renumber(order, self._seen_places)
        self.digits = orders.digits_by_axis(self.seen_order)
        self.is_row_major_array = not self.names and self.digits == tuple(range(len(self.digits)))
        self.layout = self._named_layout(tensor.layout)

    def _named_layout(self, declared: types.Layout | None) -> Layout | None:
        """The layout that the result is said to be in, if the declared one has a name and describes its axes."""
        if declared is None or not declared.name or declared.axes != self.names:
            return None
        layout = layouts.public(declared)
        if layout.is_positional and self.seen_names != self.names:  # transposed, it would be the other one
            return None
        return layout

    def present(self, storage: Array) -> Tensor | Array | None:
        """What the caller gets, given the memory that the kernel filled."""
        if self.is_none:
            return None
        if self.is_row_major_array:
            return storage
        data = storage.transpose(self.digits)
        return Tensor(data, self.seen_shape, self.seen_names, self.seen_order, self.layout) if self.names else data

    def arrange(self, out: Tensor | Array) -> Tensor | Array:
        """`out=` with its axes in the declared order. Unless names say otherwise, it is ordered like the result."""
        arranged = matching.arrange(self.parameter, out)
        if isinstance(out, Tensor) and self.names and sorted(out.axes) == sorted(self.names):
            arranged = out.transpose(self.names)
        elif not matching.binds_by_name(self.parameter, out) and out.ndim == len(self.shape):
            arranged = out.transpose(self._seen_places)
        if arranged.shape != self.shape:
            axes = f", with the axes ({', '.join(self.seen_names)})" if self.names else ""
            message = f"out has the shape {out.shape}, and {self.parameter.name} has {self.seen_shape}{axes}"
            raise ShapeError(message, self.parameter.span)
        return arranged

    def declared(self, result: Tensor | Array) -> Array:
        """A result's elements, with the axes in the declared order."""
        return np.asarray(result).transpose(self._seen_places)


def _named(inputs: Sequence[matching.Match]) -> list[matching.Match]:
    return [one for one in inputs if one.names is not None]


def _spell_out(order: Order, slices: Sequence[slice]) -> Order | None:
    """The order with each group's axes in its place, or None if such a group is blocked."""
    digits: list[Digit] = []
    for digit in order:
        axes = range(slices[digit.axis].start, slices[digit.axis].stop)
        if len(axes) != 1 and digit != Digit(digit.axis):
            return None
        digits += [digit._replace(axis=axis) for axis in axes]
    return tuple(digits)


def _names(binding: Binding, parameter: Parameter, dims: Sequence[Sequence[int]], blocked: bool) -> tuple[str, ...]:
    """The output's axis names, or none if it is to be an array."""
    if not binding.named_inputs and not blocked:
        return ()
    by_size: dict[str | None, tuple[str, ...]] = {}
    for one in binding.inputs:
        for dim, own in zip(one.parameter.dims, one.names or ()):
            if dim.name:
                by_size.setdefault(dim.name, own)
    from_layout = matching.layout_axes(parameter)
    names: list[str] = []
    for at, (dim, shape) in enumerate(zip(parameter.dims, dims)):
        if from_layout and len(shape) == 1:
            names.append(from_layout[at])
        elif len(by_size.get(dim.name, ())) == len(shape):
            names += by_size.get(dim.name, ())
        elif blocked:
            names += [f"_{axis}" for axis in range(len(shape))]
        else:
            return ()
    if len(set(names)) == len(names):
        return tuple(names)
    if blocked:  # no array can hold it, so it needs names of some kind
        return tuple(f"_{axis}" for axis in range(len(names)))
    return ()


def _listing(names: tuple[str, ...], inputs: Sequence[tuple[str, ...]]) -> list[int]:
    """Orders the axes like the first input that has just these names, or else all of them."""
    like = [axes for axes in inputs if set(axes) == set(names)] or [axes for axes in inputs if set(axes) > set(names)]
    return [names.index(name) for name in (like[0] if like else names) if name in names]
