"""A tensor of the graph is a formula for its element at any index. It gets memory only where that is needed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch

from tilewright.torch.compiler import indices, sizes
from tilewright.torch.compiler.indices import Axis, Index
from tilewright.torch.compiler.nodes import Node, rewriter
from tilewright.torch.compiler.sizes import Shape, Size

ELEMENT_TYPES = {
    torch.bool: "bool",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}


@dataclass(eq=False)
class Buffer:
    """Memory for a tensor. A piece of a concatenation lies inside its `home`, `offset` elements from the start."""

    shape: Shape
    dtype: torch.dtype
    strides: Shape
    role: Literal["temporary", "input", "output", "constant"] = "temporary"
    home: Buffer | None = None
    offset: Size = 0

    @property
    def root(self) -> Buffer:
        return self.home or self

    @property
    def element(self) -> Load:
        """The one at the axes of its own shape."""
        return Load(self, tuple(indices.identity(self.shape)))

    @property
    def value(self) -> Value:
        return Value(self.shape, self.dtype, self.element)


@dataclass(frozen=True, eq=False)
class Load(Node):
    buffer: Buffer
    index: tuple[Index, ...]

    @property
    def children(self) -> tuple[Index, ...]:
        return self.index

    def rebuilt(self, children: list[Any]) -> Load:
        return Load(self.buffer, tuple(children))

    @property
    def offset(self) -> Index:
        return indices.weighted(self.index, self.buffer.strides)

    @property
    def is_strided(self) -> bool:
        return all(isinstance(atom, Axis) for atom in self.offset.children)


@dataclass(frozen=True, eq=False)
class Apply(Node):
    """`form` is tile source with a field for each operand. An `Index` as an operand is an `i64`."""

    form: str
    operands: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operands

    def rebuilt(self, children: list[Any]) -> Apply:
        return Apply(self.form, tuple(children))


class Reduce(Apply):
    """Its form also has the field `axes`, for the reduced axes of the nest that it stands in."""

    def rebuilt(self, children: list[Any]) -> Reduce:
        return Reduce(self.form, tuple(children))


@dataclass(frozen=True, eq=False)
class Parameter(Node):
    """A float or a bool that follows from the symbols."""

    number: Size


def apply(form: str, *operands: Node) -> Apply:
    return Apply(form, operands)


def computed_type(dtype: torch.dtype) -> torch.dtype:
    """The type in which arithmetic on floats of this type is done."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def cast(node: Node, dtype: torch.dtype) -> Node:
    form = f"{ELEMENT_TYPES[dtype]}({{0}})"
    return node if isinstance(node, Apply) and node.form == form else apply(form, node)


def rounded(node: Node, dtype: torch.dtype) -> Node:
    """The result of arithmetic, which is done in at least 32 bits, as a narrower type would hold it."""
    return cast(node, dtype) if dtype.itemsize < 4 else node


def convert(node: Node, source: torch.dtype, target: torch.dtype) -> Node:
    if target in (source, computed_type(source)):
        return node
    if source.is_floating_point and target in (torch.int8, torch.uint8, torch.int16):
        node = cast(node, torch.int64)  # PyTorch then wraps, where a direct cast would saturate
    return cast(node, target)


def number(value: Any, dtype: torch.dtype) -> Node:
    """A Python number or a symbolic one, converted to a type."""
    if sizes.is_symbolic(value):
        return cast(Index.of(value) if value.is_integer else Parameter(value), dtype)
    if dtype is torch.bool:
        return apply(str(bool(value)))
    if dtype.is_floating_point or not math.isfinite(value):
        return apply(f"{ELEMENT_TYPES[dtype]}({float(value)!r})")
    return apply(f"{ELEMENT_TYPES[dtype]}({int(value)})")


def where_within(index: Index, extent: Size, inside: Node, outside: Node) -> Node:
    low, high = index.bounds
    if not sizes.at_most(0, low):
        inside = apply("where({0} >= 0, {1}, {2})", index, inside, outside)
    if not sizes.at_most(high + 1, extent):
        inside = apply("where({0} < {1}, {2}, {3})", index, Index.of(extent), inside, outside)
    return inside


class Value(NamedTuple):
    """`formula` gives the element at `indices.identity(shape)`."""

    shape: Shape
    dtype: torch.dtype
    formula: Node

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_strided(self) -> bool:
        """Whether it is a view of memory, as kernels of the library need."""
        return isinstance(self.formula, Load) and self.formula.is_strided and self.formula.buffer.dtype == self.dtype

    @property
    def load(self) -> Load:
        """The formula of a value that is known to be in memory."""
        assert isinstance(self.formula, Load)
        return self.formula

    def at(self, index: Sequence[Index]) -> Node:
        moved = {Axis(dim, size): one for dim, (size, one) in enumerate(zip(self.shape, index, strict=True))}
        moved = {axis: one for axis, one in moved.items() if one.atom is not axis and axis.extent != 1}
        result: Node = rewriter(moved.get)(self.formula) if moved else self.formula
        return result

    def viewed(self, shape: Sequence[Size], index: Sequence[Index]) -> Value:
        """The value of this shape whose elements are those at `index`, which is in terms of the new axes."""
        return Value(tuple(shape), self.dtype, self.at(index))

    def to(self, dtype: torch.dtype) -> Value:
        return Value(self.shape, dtype, convert(self.formula, self.dtype, dtype))

    def permute(self, dims: Sequence[int]) -> Value:
        shape = tuple(self.shape[dim] for dim in dims)
        new = dict(zip((dim % self.rank for dim in dims), indices.identity(shape)))
        return self.viewed(shape, [new[dim] for dim in range(self.rank)])

    def expand(self, shape: Shape) -> Value:
        new = indices.identity(shape)[len(shape) - self.rank :]
        return self.viewed(shape, new)

    def reshape(self, shape: Sequence[Size]) -> Value:
        """The dimensions at either end that keep their sizes stay out of the arithmetic."""
        shape = tuple(shape)
        new = indices.identity(shape)
        common = min(self.rank, len(shape))
        first = next((dim for dim in range(common) if self.shape[dim] != shape[dim]), common)
        last = next((dim for dim in range(common - first) if self.shape[~dim] != shape[~dim]), common - first)
        middle = slice(first, len(shape) - last)
        position = indices.flatten(new[middle], shape[middle])
        old = indices.unflatten(position, self.shape[first : self.rank - last])
        return self.viewed(shape, [*new[:first], *old, *new[middle.stop :]])

    def sliced(self, dim: int, start: Size, length: Size, step: Size = 1) -> Value:
        shape = (*self.shape[:dim], length, *self.shape[dim + 1 :])
        index = indices.identity(shape)
        index[dim] = index[dim] * step + start
        return self.viewed(shape, index)

    def flip(self, dims: Sequence[int]) -> Value:
        index = indices.identity(self.shape)
        for dim in dims:
            index[dim] = index[dim] * -1 + (self.shape[dim] - 1)
        return self.viewed(self.shape, index)
