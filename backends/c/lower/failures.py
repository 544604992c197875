"""The statements that may stop a call, each with the way from its numbers back to an error."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence

from tilewright.backends.c.graph.algebra import apply, compare, convert, truth, value_of
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.statements import Check, Fail, If
from tilewright.backends.c.graph.values import ZERO, Axis, Poly, Value
from tilewright.backends.c.lower.context import Context
from tilewright.backends.c.program import MOST_REPORTED, Failure
from tilewright.backends.reports import Place, bounds_error, too_long_to_sort
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import ShapeError, Span, TileError
from tilewright.dsl.limits import SORTED_ELEMENTS
from tilewright.dsl.types import DType


def check_bounds(
    cx: Context, span: Span, memory: Memory, indices: tuple[Poly, ...], axes: tuple[Axis, ...], condition: Value | None
) -> None:
    rank, name = len(indices), memory.name
    # The index and the two ends of each dimension come first, and then as many loop variables as there is room for.
    loops = cx.loop_variables[: max(0, MOST_REPORTED - 3 * rank) // 2]
    loop_widths = [(label, len(polys)) for label, polys in loops]
    starts_at_zero = [dim.origin == ZERO for dim in memory.dims]

    def failure(values: Sequence[int]) -> TileError:
        rest = itertools.chain(values[rank:], itertools.repeat(0))
        spans = [(next(rest), next(rest)) for _ in range(rank)]
        sizes: list[Place] = [pair[1] if plain else pair for pair, plain in zip(spans, starts_at_zero)]
        variables: list[tuple[str, Place]] = [
            (label, next(rest) if width == 1 else (next(rest), next(rest))) for label, width in loop_widths
        ]
        return bounds_error(name, values[:rank], sizes, variables, span)

    check = Check(span, memory, axes, indices, failure)
    check.condition = condition
    shape = [side for dim in memory.dims for side in (dim.origin, dim.origin + dim.extent)]
    check.context = (*shape, *(poly for _, polys in loops for poly in polys))
    cx.add(check)


def check_countable(cx: Context, span: Span, start: Poly, stop: Poly) -> None:
    if start == ZERO or (start.bounded and stop.bounded):
        return

    def failure(values: Sequence[int]) -> ShapeError:
        return ShapeError(f"the range from {values[0]} to {values[1]} is too long to count", span)

    wraps = apply("sub_overflows", value_of(stop), value_of(start))
    _fail_if(cx, span, apply("and", wraps, compare("gt", stop, start)), failure, [value_of(start), value_of(stop)])


def check_sortable(cx: Context, span: Span, count: Poly) -> None:
    is_too_long = compare("gt", count, SORTED_ELEMENTS)
    _fail_if(cx, span, is_too_long, lambda values: too_long_to_sort(values[0], span), [value_of(count)])


def check_requirement(cx: Context, statement: ir.Require, holds: Value, operands: Sequence[Value]) -> None:
    dtypes = [operand.dtype for operand in statement.operands]

    def failure(numbers: Sequence[int]) -> TileError:
        return statement.failure(map(_from_i64, itertools.chain(numbers, itertools.repeat(0)), dtypes))

    _fail_if(cx, statement.span, apply("not", holds), failure, [_as_i64(operand) for operand in operands])


def _fail_if(cx: Context, span: Span, fault: Value, failure: Failure, values: list[Value]) -> None:
    if fault is not truth(False):
        branch = If(span, fault, [Fail(span, failure, values)])
        branch.is_rare = True
        cx.add(branch)


def _as_i64(value: Value) -> Value:
    if value.dtype.is_float:
        return convert(convert(value, DType.f64), DType.i64, DType.f64)
    return convert(value, DType.i64)


def _from_i64(number: int, dtype: DType) -> object:
    if dtype.is_float:
        return struct.unpack("d", struct.pack("q", number))[0]
    if dtype is DType.bool:
        return bool(number)
    if dtype is DType.u64:
        return number % 2**64
    return number
