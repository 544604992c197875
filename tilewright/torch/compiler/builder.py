"""Gives values memory: chooses its layout, and adds the steps that fill it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import torch

from tilewright.torch.compiler import indices, sizes
from tilewright.torch.compiler.indices import Axis, Index, Indirect
from tilewright.torch.compiler.nodes import Node
from tilewright.torch.compiler.sizes import Shape, Size, Symbols
from tilewright.torch.compiler.steps import Nest, Step, Store
from tilewright.torch.compiler.values import Apply, Buffer, Load, Reduce, Value, cast, rounded

_MOST_FREE_OPERATIONS = 6  # on coordinates alone, that cost less to repeat than their result does to load
_IMAGE_RANK = 4


class Builder:
    """`hints` are the symbols' values in the first call. They steer choices that affect only speed."""

    def __init__(self, hints: Symbols) -> None:
        self.steps: list[Step] = []
        self._hints = hints
        self._stored: dict[Hashable, Value] = {}  # so that what several layers compute alike is computed once

    def hint(self, size: Size) -> int:
        return int(sizes.evaluate(size, self._hints))

    def strides_along(self, load: Load) -> dict[Axis, int]:
        return self.strides_of(load.offset)

    def strides_of(self, offset: Index) -> dict[Axis, int]:
        """About how far each axis moves an offset."""
        strides: dict[Axis, int] = {}
        for atom, factor in offset.terms:
            stride = abs(self.hint(factor))
            for axis in atom.find(Axis):
                strides[axis] = min(stride, strides.get(axis, stride))
        return strides

    def leading_strides(self, formula: Node) -> dict[Axis, int]:
        """Those of the load that covers the most.

        Of equal ones, an image with its channels last wins, and then a layout that we chose over one that was given.
        """

        def weight(load: Load) -> tuple[int, bool, bool]:
            covered = self.hint(indices.count(self.strides_along(load)))
            is_channels_last = len(load.index) >= _IMAGE_RANK and self.hint(load.buffer.strides[-1]) != 1
            return covered, is_channels_last, load.buffer.role != "input"

        loads = formula.find(Load)
        return self.strides_along(max(loads, key=weight)) if loads else {}

    def order_of(self, value: Value) -> list[int]:
        """The dimensions from the outermost, as the value's operands have them in memory."""
        strides = self.leading_strides(value.formula)
        moving = {dim: strides[axis] for dim, size in enumerate(value.shape) if (axis := Axis(dim, size)) in strides}
        ordered = iter(sorted(moving, key=lambda dim: -moving[dim]))
        return [next(ordered) if dim in moving else dim for dim in range(value.rank)]

    def buffer(self, shape: Shape, dtype: torch.dtype, order: Sequence[int] | None = None) -> Buffer:
        return Buffer(shape, dtype, sizes.dense_strides(shape, order))

    def fill(self, buffer: Buffer, value: Value) -> Value:
        self.steps.append(Nest(indices.axes_of(buffer.shape), [Store(buffer.element, value.formula)]))
        return buffer.value

    def copy(self, value: Value, order: Sequence[int] | None = None) -> Value:
        """The value in a buffer of its own."""
        return self.fill(self.buffer(value.shape, value.dtype, order or self.order_of(value)), value)

    def stored(self, value: Value, order: Sequence[int] | None = None) -> Value:
        """The value in memory. What is only broadcast stays so."""
        key = value, order and tuple(order)
        if key not in self._stored:
            used = value.formula.find(Axis)
            shape = tuple(size if Axis(dim, size) in used else 1 for dim, size in enumerate(value.shape))
            self._stored[key] = self.copy(value._replace(shape=shape), order).expand(value.shape)
        return self._stored[key]

    def strided(self, value: Value) -> Value:
        return value if value.is_strided else self.stored(value)

    def shared(self, value: Value) -> Value:
        """The value in a form that is cheap to read several times."""
        if isinstance(value.formula, Load) and not value.formula.find(Indirect):
            return value
        if not value.formula.find(Load) and len(value.formula.find(Apply)) <= _MOST_FREE_OPERATIONS:
            return value
        for narrow in (torch.float16, torch.bfloat16):
            if cast(value.formula, narrow) is value.formula:  # it was rounded, and then widened
                return self.stored(value._replace(dtype=narrow)).to(value.dtype)
        return self.stored(value)

    def guardable(self, value: Value) -> Value:
        """The value in a form that cannot fail outside its shape, where its result is thrown away."""
        has_check = any(node.form.startswith("nonzero(") for node in value.formula.find(Apply))
        return self.stored(value) if has_check or value.formula.find(Indirect) else value

    def reduce(
        self, form: str, value: Value, dims: Sequence[int], dtype: torch.dtype, is_ordered: bool = False
    ) -> Value:
        """The result keeps the dimensions, with a size of 1."""
        key = form, value, tuple(dims), dtype
        if key not in self._stored:
            shape = tuple(1 if dim in dims else size for dim, size in enumerate(value.shape))
            result = self.buffer(shape, dtype, self.order_of(value))
            self._stored[key] = self.along(form, value, dims, result, is_ordered)
        return self._stored[key]

    def along(self, form: str, value: Value, dims: Sequence[int], result: Buffer, is_ordered: bool) -> Value:
        """Fills the buffer with a reduction or a scan along the dimensions."""
        axes = indices.axes_of(value.shape)
        reduced = tuple(axis for axis in axes if axis.number in dims)
        formula = rounded(Reduce(form, (value.formula,)), result.dtype)  # a fused reader takes it, and loads nothing
        self.steps.append(Nest(axes, [Store(result.element, formula)], reduced, is_ordered))
        return result.value
