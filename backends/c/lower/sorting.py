"""Lowers `argsort` to a sort of keys, each of which holds 32 bits of a value and then its position.

No two keys are equal, so any sort of them is stable. They are the bits of normal f64 numbers, because every CPU has a
minimum and a maximum for those, and few have them for 64-bit integers.
"""

from __future__ import annotations

from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.addresses import arrange, plain_layout
from tilewright.backends.c.graph.algebra import apply, constant, convert, value_of
from tilewright.backends.c.graph.loops import SORTED_VECTORS
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.statements import Allocate, Write
from tilewright.backends.c.graph.values import Axis, Poly, Sort, Value, without
from tilewright.backends.c.lower.context import Context
from tilewright.backends.c.lower.failures import check_sortable
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.limits import SORTED_ELEMENTS
from tilewright.dsl.types import DType

_POSITION_BITS = (SORTED_ELEMENTS - 1).bit_length()
_LEAST_NORMAL = 1 << 52  # the bits of that f64; with 62 more, a key is still finite


def argsort(cx: Context, span: Span, value: Value, axes: tuple[Axis, ...], over: Axis, descending: bool) -> Value:
    check_sortable(cx, span, over.extent)
    rows = _Rows(cx, span, axes, over)
    rank = _rank(value, descending)
    if rank.dtype is DType.u32:
        return value_of(over.start + rows.order(rank))
    # As a radix sort does: by the low half, and then, stably, by the high half.
    high = rows.hold("high_halves", convert(apply("shr", rank, constant(32, DType.u64)), DType.u32))
    by_low = rows.hold("by_low_half", convert(rows.order(convert(rank, DType.u32)), DType.i32))
    by_high = rows.order(rows.at(high, rows.whole(by_low)))
    return value_of(over.start + convert(rows.at(by_low, by_high), DType.i64))


def _rank(value: Value, descending: bool) -> Value:
    """An unsigned integer of the same width that is in the order of the sort. Both zeros have the same."""
    dtype = value.dtype
    signed, unsigned = DType[f"i{dtype.bits}"], DType[f"u{dtype.bits}"]
    sign = constant(1 << (dtype.bits - 1), unsigned)
    rank = value
    if dtype.is_float:
        magnitude = convert(apply("abs", value), signed, dtype)
        rank = apply("where", apply("lt", value, constant(0, dtype)), apply("neg", magnitude), magnitude)
    if dtype.kind != "u":
        rank = apply("xor", convert(rank, unsigned), sign)
    if descending:
        rank = apply("not", rank)
    if dtype.is_float:
        rank = apply("where", apply("isnan", value), constant(unsigned.limits[1], unsigned), rank)
    return rank


class _Rows:
    """Buffers whose elements are adjacent along the sorted axis."""

    def __init__(self, cx: Context, span: Span, axes: tuple[Axis, ...], over: Axis) -> None:
        self.cx, self.span, self.axes, self.over = cx, span, axes, over

    def hold(self, name: str, value: Value) -> Memory:
        buffer = Memory.over(name, value.dtype, (*without(self.axes, [self.over]), self.over))
        arrange(buffer, plain_layout(range(len(self.axes))), SORTED_VECTORS * self.cx.graph.target.lanes(DType.f64))
        self.cx.add(Allocate(self.span, buffer))
        self.cx.write(self.span, self.axes, Write.into(buffer, value))
        return buffer

    def whole(self, buffer: Memory) -> Value:
        return algebra.load(buffer, buffer.own_indices, place=self.cx.here)

    def at(self, buffer: Memory, position: Value) -> Value:
        index = self.over.start + convert(position, DType.i64)
        return algebra.load(buffer, (*buffer.own_indices[:-1], index), place=self.cx.here)

    def order(self, rank: Value) -> Value:
        """The positions that sort these u32."""
        position = Poly.of(self.over) - self.over.start
        key = Poly.of(convert(rank, DType.i64)) * (1 << _POSITION_BITS) + position + _LEAST_NORMAL
        keys = self.hold("keys", convert(value_of(key), DType.f64, DType.i64))
        in_order = self.hold("sorted_keys", Sort("sort", (self.whole(keys),), (self.over,)))
        bits = convert(self.whole(in_order), DType.i64, DType.f64)
        return convert(apply("and", convert(bits, DType.i32), constant(SORTED_ELEMENTS - 1, DType.i32)), DType.i64)
