"""An integer dot as instructions of a dot unit inside ordinary loops, where no microkernel would serve it.

The dot over one group of quantised weights is written out as a chain, so that it stays in registers inside the sum over
the groups. A long dot of a few rows becomes a sum over its words, and so does one row by pairs of bf16.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tilewright.backends.c.analyses.access import Access
from tilewright.backends.c.analyses.units import Fit, integer_fits
from tilewright.backends.c.analyses.words import Words, word_axis
from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.algebra import apply, constant, convert, substitution, value_of
from tilewright.backends.c.graph.intervals import holds, interval
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.statements import Graph
from tilewright.backends.c.graph.traversal import writes_in
from tilewright.backends.c.graph.values import (
    ONE,
    ZERO,
    Apply,
    Axis,
    Constant,
    Poly,
    Reduce,
    Value,
    likely_points,
    without,
)
from tilewright.dsl.primitives import Interval
from tilewright.dsl.types import DType


class Chain(NamedTuple):
    core: Reduce
    fit: Fit
    broadcast: Value
    vector: Value
    offset: int  # that the dot adds to each element of `vector`

    @property
    def axis(self) -> Axis:
        return self.core.over[0]

    def words(self, number: Poly) -> list[Value]:
        """In the order in which the unit takes them. There are none if an operand's are not whole in memory."""
        sides = zip(self.fit.words(self.axis, number), (self.broadcast, self.vector))
        found = [lifted for words, operand in sides if (lifted := words.lifted(operand))]
        if len(found) < 2:
            return []
        return found[::-1] if self.fit.unit.swapped else found

    def written_out(self, total: Value) -> Value:
        """`total` plus the dot."""
        assert self.axis.fixed
        total = self._with_offset(total)
        for number in range(self.axis.fixed // self.fit.unit.steps):
            total = apply(self.fit.unit.op, *self.words(Poly.of(number)), total)
        return total

    def over_words(self) -> Value:
        counted = word_axis(self.axis, self.fit.unit.steps)
        term = apply(self.fit.unit.op, *self.words(Poly.of(counted)), constant(0, DType.i32))
        return self._with_offset(Reduce("sum", (term,), (counted,)))

    def _with_offset(self, total: Value) -> Value:
        if self.offset == self.fit.shift:
            return total
        sums = Reduce("sum", (self.broadcast,), self.core.over)
        return apply("add", total, apply("mul", sums, constant(self.offset - self.fit.shift, DType.i32)))


def chains(core: Value, graph: Graph) -> Iterator[Chain]:
    """Best first."""
    if not (isinstance(core, Reduce) and core.op == "dot" and core.dtype is DType.i32 and len(core.over) == 1):
        return
    if not all(core.over[0] in arg.axes and len(arg.axes) > 1 for arg in core.args):
        return  # a word with no axis could not be loaded where the source has it
    broadcast, vector = sorted(core.args, key=lambda arg: (not _is_scratch(arg), likely_points(arg.axes)))
    vector, offset = _without_offset(vector)
    fits = integer_fits(graph.target, _range(broadcast, graph), interval(vector))
    for fit in sorted(fits, key=lambda fit: (-fit.unit.speed, fit.shift != offset)):
        chain = Chain(core, fit, broadcast, vector, offset)
        if not fit.unit.is_matrix and chain.words(Poly.of(word_axis(chain.axis, fit.unit.steps))):
            yield chain


def _is_scratch(value: Value) -> bool:
    return isinstance(value, Load) and value.memory.root.kind == "scratch"


def _without_offset(value: Value) -> tuple[Value, int]:
    if isinstance(value, Apply) and value.op in ("add", "sub") and isinstance(number := value.args[1], Constant):
        return value.args[0], int(number.value) if value.op == "add" else -int(number.value)
    return value, 0


def _range(value: Value, graph: Graph) -> Interval:
    """Scratch holds only zeros and what the kernel stores in it."""
    if not isinstance(value, Load) or not _is_scratch(value) or value.fallback:
        return interval(value)
    writes = [write for write in writes_in(graph.body) if write.root is value.memory.root]
    stored = [(0, 0), *(interval(write.value) for write in writes)]
    if any(write.atomic for write in writes) or not holds(value.memory.dtype, *stored):
        return interval(value)
    return min(low for low, _ in stored), max(high for _, high in stored)


def over_pairs(core: Value, lanes: int) -> Value | None:
    """A dot with bf16 that lies in pairs across the results, as a sum over the pairs: each is loaded once."""
    if not (isinstance(core, Reduce) and core.op == "dot" and core.dtype is DType.f32 and len(core.over) == 1):
        return None
    [axis] = core.over
    counted = word_axis(axis, 2)
    for other, vector in (core.args, core.args[::-1]):
        is_bf16 = isinstance(vector, Load) and vector.memory.dtype is DType.bf16
        pairs = Words(axis, Poly.of(counted), DType.bf16, 2).lifted(vector) if is_bf16 else None
        if not isinstance(pairs, Load) or not isinstance(other, Load) or axis not in other.axes:
            continue
        if any(Access.of(pairs).stride(column, lanes) == ONE for column in without(vector.axes, other.axes)):
            halves = apply("shl", pairs, constant(16, DType.i32)), apply("and", pairs, constant(-65536, DType.i32))
            low, high = (convert(half, DType.f32, DType.i32) for half in halves)
            first, second = (
                substitution({axis: value_of(axis.start + Poly.of(counted) * 2 + i)})(other) for i in (0, 1)
            )
            return Reduce("sum", (apply("muladd", second, high, apply("mul", first, low)),), (counted,))
    return None


def as_one_load(value: Value) -> Value | None:
    """`b[i] | b[i + 1] << 8 | b[i + 2] << 16 | b[i + 3] << 24`, as when a scale lies among quantised weights."""
    parts: dict[int, Value] = {}
    rest = value
    while value.dtype is DType.i32 and isinstance(rest, Apply) and rest.op == "or":
        rest, last = rest.args
        if not (isinstance(last, Apply) and last.op == "shl" and isinstance(count := last.args[1], Constant)):
            return None
        if parts.setdefault(int(count.value), last.args[0]) is not last.args[0]:
            return None
    first = _unsigned_byte(rest)
    if first is None or sorted(parts) != [8, 16, 24] or not first.axes:
        return None
    byte = Axis("byte", ZERO, Poly.of(4), 4)
    for d in range(len(first.indices)):

        def moved(step: Poly | int, d: int = d, load: Load = first) -> Load:
            indices = (*load.indices[:d], load.indices[d] + step, *load.indices[d + 1 :])
            return algebra.load(load.memory, indices, anchors=load.anchors, place=load.place)

        later = {count // 8: _unsigned_byte(part) for count, part in parts.items()}
        if all(load and _is_same(load, moved(step)) for step, load in later.items()):
            return Words(byte, ZERO, DType.u8, 4).lifted(moved(Poly.of(byte)))
    return None


def _is_same(a: Load, b: Load) -> bool:
    """For memory that does not change."""
    return (a.memory, a.indices) == (b.memory, b.indices)


def _unsigned_byte(value: Value) -> Load | None:
    is_masked = isinstance(value, Apply) and value.op == "and" and value.args[1] is constant(255, DType.i32)
    load = value.args[0] if is_masked else value
    if not isinstance(load, Load) or load.guards or load.memory.root.kind != "input":
        return None
    return load if load.memory.dtype is DType.u8 or (is_masked and load.memory.dtype is DType.i8) else None
