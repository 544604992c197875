"""Which of a CPU's dot units give a dot's exact result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tilewright.backends.c.analyses.windows import boxed, operand_name
from tilewright.backends.c.analyses.words import Words
from tilewright.backends.c.graph.algebra import constant
from tilewright.backends.c.graph.intervals import interval
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Nest, Write
from tilewright.backends.c.graph.values import Accumulation, Axis, Poly, Reduce, Value, varying
from tilewright.backends.c.machine import DotUnit, Target
from tilewright.dsl.primitives import Interval
from tilewright.dsl.types import DType

_HALF_A_BYTE = 128


class Fit(NamedTuple):
    unit: DotUnit
    shift: int  # is added to the vector operand; so many times the other's sum is then taken from the result

    def words(self, axis: Axis, number: Poly) -> tuple[Words, Words]:
        return Words.of_both(self.unit, axis, number, self.shift)


def integer_fits(target: Target, broadcast: Interval, vector: Interval) -> Iterator[Fit]:
    for unit in target.dot_units:
        if unit.vector.is_float or not _within(broadcast, unit.broadcast_range or unit.broadcast.limits):
            continue
        if _within(vector, unit.vector_range or unit.vector.limits):
            yield Fit(unit, 0)
        elif unit.vector.bits == 8 and not unit.vector_range:
            shift = _HALF_A_BYTE if unit.vector is DType.u8 else -_HALF_A_BYTE
            if _within((vector[0] + shift, vector[1] + shift), unit.vector.limits):
                yield Fit(unit, shift)


def _within(values: Interval, allowed: Interval) -> bool:
    return allowed[0] <= values[0] and values[1] <= allowed[1]


def product_fits(core: Accumulation, broadcast: Value, vector: Value, target: Target) -> list[Fit]:
    """For a microkernel, whose operands are loads."""
    if not all(isinstance(load, Load) and not (load.fallback and load.fallback.axes) for load in (broadcast, vector)):
        return []
    if core.dtype is DType.i32:
        has_all = set(varying(core.over)) <= set(broadcast.axes)
        return [fit for fit in integer_fits(target, interval(broadcast), interval(vector)) if has_all or not fit.shift]
    if core.dtype is not DType.f32 or not _is_bf16(vector):
        return []
    takes = (DType.f32, DType.bf16) if _is_bf16(broadcast) else (DType.f32,)
    return [Fit(unit, 0) for unit in target.dot_units if unit.broadcast in takes]


def _is_bf16(load: Value) -> bool:
    assert isinstance(load, Load)
    return load.memory.dtype is DType.bf16 and load.fallback in (None, constant(0, load.dtype))


def packable_axes(core: Accumulation, broadcast: Value, vector: Value) -> list[Axis]:
    """The reduced axes along which both operands can be put in words. One that slides a window cannot."""
    assert isinstance(broadcast, Load)
    unboxed = boxed(broadcast)[0].axes
    sliding = {axis for index in boxed(broadcast)[1].values() for axis in index.axes}
    return [a for a in varying(core.over) if a.bounded and a in unboxed and a in vector.axes and a not in sliding]


def broadcast_sums(nest: Nest, broadcast: Value) -> Nest:
    """Fills a buffer with what a shift of the other operand adds to the results, for each 1 of that shift."""
    assert nest.core is not None
    total = Reduce("sum", (broadcast,), tuple(axis for axis in nest.core.over if axis in broadcast.axes))
    buffer = Memory.over(f"{operand_name(broadcast)}_sums", total.dtype, total.axes)
    return Nest(nest.span, total.axes, [Write.into(buffer, total)])
