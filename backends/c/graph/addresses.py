"""Where elements lie: the one formula for an offset, and the strides of what the kernel allocates."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tilewright.backends.c.graph.algebra import Rewrite, blocks_in, integer, load, substitution, value_of
from tilewright.backends.c.graph.memory import CACHE_LINE, Dim, Load, Memory, Strand
from tilewright.backends.c.graph.prove import estimate, multiple
from tilewright.backends.c.graph.values import ONE, ZERO, Axis, Poly, Symbol, Value, varying
from tilewright.dsl.types import Digit, Layout

_LONGEST_CONSTANT_ROW = 256  # elements; padding a longer row to its bound could waste much of the cache
_LONGEST_DENSE_ROW = 4  # elements, as a pixel has channels
_CROWDING_STRIDE = 16  # cache lines; rows this far apart fall into a few sets of the cache


def offset_of(memory: Memory, indices: Sequence[Poly]) -> Poly:
    total = ZERO
    for index, dim in zip(indices, memory.dims, strict=True):
        total += strands_offset(dim.strands, index - dim.origin)
    return total


def strands_offset(strands: Sequence[Strand], coordinate: Poly) -> Poly:
    if not strands:
        return ZERO
    total = ZERO
    for strand in strands[:0:-1]:
        total += _strand_offset(strand, integer("mod", coordinate, strand.extent))
        coordinate = integer("floordiv", coordinate, strand.extent)
    return total + _strand_offset(strands[0], coordinate)


def _strand_offset(strand: Strand, coordinate: Poly) -> Poly:
    total = ZERO
    for block, stride in zip(reversed(strand.blocks), reversed(strand.strides)):
        total += integer("mod", coordinate, block) * stride
        coordinate = integer("floordiv", coordinate, block)
    return total + coordinate * strand.strides[0]


def whole(buffer: Memory) -> Load:
    """The tile that a buffer holds."""
    return load(buffer, buffer.own_indices)


def flattening() -> Rewrite:
    """Turns the indices of loads into offsets. Do that before axes become loops, while their bounds are known."""

    def rule(value: Value) -> Value | None:
        if isinstance(value, Load) and value.memory.kind != "flat":
            return rewrite.reload(value, value.memory.flat, (offset_of(value.memory, value.indices),), value.guards)
        return None

    rewrite = Rewrite(rule)
    return rewrite


def at_point(poly: Poly, coordinates: Mapping[Value, Value]) -> Poly:
    """A polynomial where some axes have these coordinates."""
    return poly.map(flattening()).map(substitution(coordinates))


def first_point(axes: Sequence[Axis]) -> dict[Value, Value]:
    return {axis: value_of(axis.start) for axis in axes}


def unit_coordinates(axes: Sequence[Axis]) -> dict[Value, Value]:
    """The coordinate of each axis that has only one."""
    return first_point([axis for axis in axes if axis.fixed == 1])


def distance(offset: Poly, axes: Sequence[Axis]) -> Poly:
    """The part of an offset that `axes` add to that of their first point. Pointers stay inside their memory by it."""
    part = offset.part(axes)
    # An index that is loaded stays whole: if an axis is empty, there is no first one to read.
    computed = Poly({atoms: factor for atoms, factor in part.terms.items() if not any(atom.reads for atom in atoms)})
    return part - computed.map(substitution(first_point(axes)))


def even_stride(offset: Poly, axes: Sequence[Axis]) -> Poly | None:
    """The one step by which an offset moves along the flattened axes, if there is one."""
    stride = span = offset.slope(axes[-1])
    for axis in axes[::-1]:
        if span is None or offset.slope(axis) != span:
            return None
        span *= axis.extent
    return stride


def plain_layout(order: Sequence[int]) -> Layout:
    return Layout(tuple(f"d{i}" for i in range(len(order))), tuple(Digit(axis) for axis in order))


def arrange_buffer(buffer: Memory, contiguous: Axis | None, vector_elements: int) -> None:
    order = sorted(range(len(buffer.axes)), key=lambda i: (buffer.axes[i] is contiguous, buffer.axes[i].fixed != 1))
    buffer.is_dense = is_dense_along(buffer, contiguous)
    arrange(buffer, plain_layout(order), 0 if buffer.is_dense else vector_elements)


def is_dense_along(buffer: Memory, contiguous: Axis | None) -> bool:
    """Whether rows along this axis are so short that padding would be most of the buffer."""
    return (
        contiguous is not None and 1 < (contiguous.fixed or 0) <= _LONGEST_DENSE_ROW and len(varying(buffer.axes)) > 1
    )


def arrange(memory: Memory, layout: Layout, vector_elements: int = 0) -> None:
    """Gives the dimensions strides. With `vector_elements`, rows are whole vectors and planes avoid each other."""
    memory.arrangement = layout, vector_elements
    strides: dict[Digit, Poly] = {}
    stride = ONE
    most: float = 1
    line = CACHE_LINE // memory.dtype.size
    for digit in reversed(layout.order):
        stride = _named(memory, stride)
        is_single = memory.dims[digit.axis].extent == ONE and not digit.modulus
        strides[digit] = ZERO if is_single else stride
        count, limit = _digit_count(memory, digit)
        if vector_elements and digit == layout.order[-1] and not digit.modulus:
            count, limit = _padded_row(count, limit, vector_elements)
        stride *= count
        most = math.inf if math.inf in (most, limit) else most * limit
        if vector_elements and not layout.is_blocked and digit != layout.order[0] and count != ONE:
            is_crowded = ONE - integer("minimum", integer("mod", stride, _CROWDING_STRIDE * line), 1)
            stride += is_crowded * line
            if most and is_crowded != ZERO:
                most += line
    memory.size = stride
    memory.most = None if most == math.inf else int(most)
    memory.factors = tuple(dim.extent + (math.prod(layout.blocks(i)) - 1) for i, dim in enumerate(memory.dims))
    memory.dims = tuple(
        dim._replace(strands=(Strand(dim.extent, tuple(strides[d] for d in layout.digits(i)), layout.blocks(i)),))
        for i, dim in enumerate(memory.dims)
    )


def replace_dim(buffer: Memory, old: Axis, new: Axis, dim: Dim) -> None:
    """A buffer that has strides keeps its layout, since a sort or a `print` depends on that."""
    buffer.dims = tuple(dim if axis is old else other for axis, other in zip(buffer.axes, buffer.dims))
    buffer.axes = tuple(new if axis is old else axis for axis in buffer.axes)
    if buffer.arrangement:
        buffer.definitions.clear()
        arrange(buffer, *buffer.arrangement)


def _digit_count(memory: Memory, digit: Digit) -> tuple[Poly, float]:
    """How many values a digit has, and a bound on that."""
    if digit.modulus:
        return Poly.of(digit.modulus), digit.modulus
    dim = memory.dims[digit.axis]
    count = blocks_in(dim.extent, digit.divisor)
    if count.constant is not None:
        return count, count.constant
    if dim.most is not None:
        return count, math.ceil(dim.most / digit.divisor)
    return count, math.inf


def _padded_row(count: Poly, limit: float, vector_elements: int) -> tuple[Poly, float]:
    if limit <= _LONGEST_CONSTANT_ROW:  # a constant stride saves the loops a register
        count = Poly.of(int(limit))
    if limit < math.inf:
        limit = math.ceil(limit / vector_elements) * vector_elements
    return blocks_in(count, vector_elements) * vector_elements, limit


def _named(memory: Memory, stride: Poly) -> Poly:
    """A stride as a variable. A plain product stays, since it shows which dimensions merge."""
    is_product = len(stride.terms) <= 1 and all(isinstance(atom, Symbol) for atom in stride.atoms)
    if is_product or stride.atom:
        return stride
    symbol = Symbol.size(f"{memory.name}_stride", ZERO)
    symbol.hint, symbol.multiple = estimate(stride), multiple(stride) or 1
    memory.definitions.append((symbol, stride))
    return Poly.of(symbol)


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
