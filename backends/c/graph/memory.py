"""Tensors and tile buffers, and the one formula for an element's offset."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tilewright.backends.c.graph.algebra import blocks_in, integer, load
from tilewright.backends.c.graph.prove import estimate
from tilewright.backends.c.graph.values import ONE, ZERO, Axis, Load, Poly, Symbol, product
from tilewright.dsl.ir import Number
from tilewright.dsl.types import Digit, DType, Layout


class Strand(NamedTuple):
    """As in `backends.geometry`, with symbols for numbers."""

    extent: Poly
    strides: tuple[Poly, ...]
    blocks: tuple[int, ...] = ()

    def offset(self, coordinate: Poly) -> Poly:
        total = ZERO
        for block, stride in zip(reversed(self.blocks), reversed(self.strides)):
            total += integer("mod", coordinate, block) * stride
            coordinate = integer("floordiv", coordinate, block)
        return total + coordinate * self.strides[0]


class Dim(NamedTuple):
    origin: Poly  # the first coordinate
    extent: Poly
    strands: tuple[Strand, ...] = ()
    most: int | None = None


Kind = Literal["input", "mut", "output", "scratch", "table", "buffer", "address"]


class Memory:
    """A "buffer" holds a tile for the compiler, and has no strides until its contiguous axis is chosen.

    An "address" is another memory seen as one run of elements, which is how loop nests are emitted.
    """

    def __init__(self, name: str, dtype: DType, kind: Kind, dims: Sequence[Dim], root: Memory | None = None) -> None:
        self.name = name
        self.dtype = dtype
        self.kind = kind
        self.dims = tuple(dims)
        self.root: Memory = root.root if root else self  # owns the elements
        self.axes: tuple[Axis, ...] = ()  # a buffer's
        self.values: tuple[Number, ...] = ()  # a table's
        self.size = ZERO  # in elements, for what the kernel allocates
        self.most: int | None = None  # a bound on `size`
        self.definitions: list[tuple[Symbol, Poly]] = []  # strides to compute where it is allocated
        self.private = kind == "buffer"  # no other thread touches it
        self._flat: Memory | None = None

    @staticmethod
    def over(name: str, dtype: DType, axes: Sequence[Axis]) -> Memory:
        buffer = Memory(name or "tile", dtype, "buffer", [Dim(a.start, a.extent, (), a.most) for a in axes])
        buffer.axes = tuple(axes)
        return buffer

    @property
    def own_indices(self) -> tuple[Poly, ...]:
        return tuple(map(Poly.of, self.axes))

    def whole(self, version: int = 0) -> Load:
        return load(self, self.own_indices, version=version)

    @property
    def flat(self) -> Memory:
        if self._flat is None:
            self._flat = Memory(self.name, self.dtype, "address", [Dim(ZERO, ZERO, (Strand(ZERO, (ONE,)),))], self)
        return self._flat

    @property
    def has_slack(self) -> bool:
        """Whether a vector that starts at an element may be read whole."""
        return self.root.kind in ("buffer", "scratch")

    def offset(self, indices: Sequence[Poly]) -> Poly:
        total = ZERO
        for index, dim in zip(indices, self.dims, strict=True):
            coordinate = index - dim.origin
            for strand in dim.strands[:0:-1]:
                total += strand.offset(integer("mod", coordinate, strand.extent))
                coordinate = integer("floordiv", coordinate, strand.extent)
            if dim.strands:
                total += dim.strands[0].offset(coordinate)
        return total

    def guards(self, indices: Sequence[Poly]) -> list[Poly]:
        """Two polynomials for each dimension, all nonnegative exactly when the element exists."""
        return [side for i, d in zip(indices, self.dims) for side in (i - d.origin, d.extent - 1 - (i - d.origin))]

    def arrange(self, layout: Layout, vector_elements: int = 0) -> None:
        """Gives the dimensions strides. With `vector_elements`, rows are whole vectors and planes avoid each other."""
        strides: dict[Digit, Poly] = {}
        stride: Poly = ONE
        most: int | None = 1
        line = 64 // self.dtype.size
        for digit in reversed(layout.order):
            dim = self.dims[digit.axis]
            if stride.constant is None and stride.atom is None:
                stride = self._named(stride)
            strides[digit] = stride if dim.extent.constant != 1 or digit.modulus else ZERO
            if digit.modulus:
                count, limit = Poly.of(digit.modulus), digit.modulus
            else:
                count = blocks_in(dim.extent, digit.divisor)
                bound = dim.most if count.constant is None else dim.extent.constant
                limit = -1 if bound is None else -(-bound // digit.divisor)
            if vector_elements and digit == layout.order[-1] and not digit.modulus:
                # A bounded row gets a constant stride, which saves the loops a register.
                count = Poly.of(limit) if 0 <= limit <= 256 else count
                count = blocks_in(count, vector_elements) * vector_elements
                limit = limit if limit < 0 else -(-limit // vector_elements) * vector_elements
            stride *= count
            most = None if most is None or limit < 0 else most * limit
            if vector_elements and not layout.is_blocked and digit != layout.order[0] and count != ONE:
                # Strides that are multiples of 1024 bytes would crowd into a few sets of the cache.
                crowded = ONE - integer("minimum", integer("mod", stride, 16 * line), 1)
                stride += crowded * line
                most = most and most + (line if crowded != ZERO else 0)
        self.size, self.most = stride, most
        self.dims = tuple(
            dim._replace(strands=(Strand(dim.extent, tuple(strides[d] for d in layout.digits(i)), layout.blocks(i)),))
            for i, dim in enumerate(self.dims)
        )

    def _named(self, stride: Poly) -> Poly:
        if len(stride.terms) == 1 and all(isinstance(atom, Symbol) for atom in stride.atoms):
            return stride  # a plain product shows which dimensions merge
        symbol = Symbol.size(f"{self.name}_stride", ZERO)
        symbol.hint = estimate(stride)
        self.definitions.append((symbol, stride))
        return Poly.of(symbol)


def plain_layout(order: Sequence[int]) -> Layout:
    return Layout(tuple(f"d{i}" for i in range(len(order))), tuple(Digit(axis) for axis in order))


def joined(strands: Sequence[Strand]) -> tuple[Strand, ...]:
    """The same elements in as few strands as the strides allow."""
    result: list[Strand] = []
    for strand in strands:
        if strand.extent == ONE:
            continue
        last = result[-1] if result else None
        if last and not last.blocks and not strand.blocks and last.strides[0] == strand.strides[0] * strand.extent:
            result[-1] = Strand(last.extent * strand.extent, strand.strides)
        else:
            result.append(strand)
    return tuple(result)


def digit_counts(strand: Strand) -> list[Poly]:
    return [blocks_in(strand.extent, math.prod(strand.blocks)), *map(Poly.of, strand.blocks)]


def element_count(axes: Sequence[Axis]) -> Poly:
    return product(axis.extent for axis in axes)
