"""Pools. Those of images go to the library. The others, positions and gradients are formulas over the taps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from tilewright import ops
from tilewright.torch.compiler import indices, sizes
from tilewright.torch.compiler.indices import Index
from tilewright.torch.compiler.nodes import Node
from tilewright.torch.compiler.sizes import Shape
from tilewright.torch.compiler.steps import Call
from tilewright.torch.compiler.table.entries import Operation, Unsupported, aten, constants, entry
from tilewright.torch.compiler.table.reductions import reduce
from tilewright.torch.compiler.table.views import overlay
from tilewright.torch.compiler.values import Value, apply, computed_type, number, where_within

_MOST_TERMS = 64  # in a formula that has one for each tap of a window, or for each window over an element


class _Windows(NamedTuple):
    taps: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    @property
    def rank(self) -> int:
        return len(self.taps)

    def under(self, result: Sequence[Index], tap: Sequence[Index]) -> list[Index]:
        """The element of the input that a tap of a result's window lies on."""
        moved = zip(result[-self.rank :], tap, self.stride, self.padding, self.dilation)
        return [*result[: -self.rank], *(at * step + own * gap - pad for at, own, step, pad, gap in moved)]

    def over(self, element: Sequence[Index]) -> Iterator[list[Index]]:
        """The results whose windows may reach an element of the input."""
        reaches = [gap * (count - 1) // step + 1 for count, step, gap in zip(self.taps, self.stride, self.dilation)]
        last = [
            indices.quotient(at + pad, step) for at, pad, step in zip(element[-self.rank :], self.padding, self.stride)
        ]
        for back in itertools.product(*map(range, reaches)):
            yield [*element[: -self.rank], *(at - count for at, count in zip(last, back))]


def _windows(op: Operation, taps: Any, stride: Any, padding: Any, dilation: Any = (1,)) -> _Windows:
    rank = 3 if "3d" in str(op.node.target) else 2
    return _Windows(*(constants(one, rank) for one in (taps, stride or taps, padding, dilation)))


def _in_library(op: Operation, function: Any, x: Value, **options: Any) -> Value:
    x = op.builder.strided(x)
    result = op.builder.buffer(op.shape, op.dtype, op.builder.order_of(x)).value
    op.builder.steps.append(Call(function, {"input": x}, [result], options))
    return result


def _patches(op: Operation, x: Value, windows: _Windows, outside: Any) -> Value:
    """For each result, its window as one last dimension."""
    shape = (*op.shape, math.prod(windows.taps))
    *result, tap = indices.identity(shape)
    index = windows.under(result, indices.unflatten(tap, windows.taps))
    return Value(shape, x.dtype, overlay(op, op.builder.shared(x), index, number(outside, x.dtype)))


@entry(aten.max_pool2d_with_indices.default, aten.max_pool3d_with_indices.default)
def _max_pool(op: Operation, x: Value, *given: Any) -> list[Value | None]:
    *options, ceil_mode = given
    windows = _windows(op, *options)
    if windows.rank == 2 and not op.uses(1):
        named = dict(zip(("kernel_size", "stride", "padding", "dilation"), windows))
        return [_in_library(op, ops.max_pool2d, x, **named, ceil_mode=ceil_mode), None]
    if math.prod(windows.taps) > _MOST_TERMS:
        raise Unsupported
    x = op.builder.shared(x)
    lowest = -math.inf if x.dtype.is_floating_point else torch.iinfo(x.dtype).min
    best, position = number(lowest, x.dtype), number(-1, torch.int64)
    # As in PyTorch, the first of equal elements wins, and the last NaN.
    for tap in itertools.product(*map(range, windows.taps)):
        index = windows.under(indices.identity(op.shape), list(map(Index.of, tap)))
        element = overlay(op, x, index, number(lowest, x.dtype))
        wins = apply("{0} > {1} or {0} != {0}", element, best)
        is_inside = overlay(op, Value(x.shape, torch.bool, apply("True")), index, apply("False"))
        takes = apply("{0} or ({1} and {2} < 0)", wins, is_inside, position)
        own = indices.flatten(index[-windows.rank :], x.shape[-windows.rank :])
        best = apply("where({0}, {1}, {2})", wins, element, best)
        position = apply("where({0}, {1}, {2})", takes, own, position)
    order = op.builder.order_of(x)
    return [op.builder.copy(op.result(best), order), op.builder.copy(Value(op.shape, torch.int64, position), order)]


def _sum_over_windows(op: Operation, windows: _Windows, term: Any) -> Value:
    results = list(itertools.islice(windows.over(indices.identity(op.shape)), _MOST_TERMS + 1))
    if len(results) > _MOST_TERMS:
        raise Unsupported
    total, *others = map(term, results)
    for other in others:
        total = apply("{0} + {1}", total, other)
    return Value(op.shape, computed_type(op.dtype), total).to(op.dtype)


@entry(aten.max_pool2d_with_indices_backward.default, aten.max_pool3d_with_indices_backward.default)
def _max_pool_gradient(op: Operation, dy: Value, x: Value, *given: Any) -> Value:
    *options, _, positions = given
    windows, dy, positions = _windows(op, *options), op.builder.shared(dy), op.builder.shared(positions)
    own = indices.flatten(indices.identity(op.shape)[-windows.rank :], op.shape[-windows.rank :])
    zero = number(0, op.dtype)

    def term(result: list[Index]) -> Node:
        chosen = overlay(op, positions, result, number(-1, torch.int64))
        gradient = dy.at(list(map(indices.guarded, result, dy.shape)))
        return apply("where({0} == {1}, {2}, {3})", chosen, own, gradient, zero)

    return _sum_over_windows(op, windows, term)


def _averaged(total: Value, image: Shape, windows: _Windows, counts_padding: bool, divisor: int | None) -> Value:
    """What hangs over the padding is never counted."""
    count: Node = Index.of(divisor or 1)
    if not divisor:
        ends = zip(indices.identity(total.shape)[-windows.rank :], image[-windows.rank :], *windows[:3])
        for at, size, taps, step, pad in ends:
            margin, start = pad if counts_padding else 0, at * step - pad
            limits = start + taps, Index.of(size + margin), start, Index.of(-margin)
            count = apply("{0} * (minimum({1}, {2}) - maximum({3}, {4}))", count, *limits)
    dtype = computed_type(total.dtype)
    return Value(total.shape, dtype, apply("{0} / {1}", total.formula, Value((), torch.int64, count).to(dtype).formula))


@entry(aten.avg_pool2d.default, aten.avg_pool3d.default)
def _average_pool(op: Operation, x: Value, *given: Any) -> Value:
    *options, ceil_mode, counts_padding, divisor = given
    windows = _windows(op, *options)
    if not x.dtype.is_floating_point:
        raise Unsupported
    if windows.rank == 2:
        named = dict(zip(("kernel_size", "stride", "padding"), windows))
        more = {"ceil_mode": ceil_mode, "count_include_pad": counts_padding, "divisor_override": divisor}
        return _in_library(op, ops.avg_pool2d, x, **named, **more)
    total = reduce(op, "sum", _patches(op, x, windows, 0), [len(op.shape)]).reshape(op.shape)
    return _averaged(total, x.shape, windows, counts_padding, divisor).to(op.dtype)


@entry(aten.avg_pool2d_backward.default, aten.avg_pool3d_backward.default)
def _average_pool_gradient(op: Operation, dy: Value, x: Value, *given: Any) -> Value:
    *options, _, counts_padding, divisor = given
    windows = _windows(op, *options)
    shares = op.builder.shared(_averaged(dy, x.shape, windows, counts_padding, divisor))
    zero, element = number(0, shares.dtype), indices.identity(op.shape)

    def term(result: list[Index]) -> Node:
        first = windows.under(result, [indices.ZERO] * windows.rank)
        share = overlay(op, shares, result, zero)
        for at, start, count in zip(element[-windows.rank :], first[-windows.rank :], windows.taps):
            share = where_within(at - start, count, share, zero)
        return share

    return _sum_over_windows(op, windows, term)


@entry(aten._adaptive_avg_pool2d.default)
def _adaptive_pool(op: Operation, x: Value, _: Any) -> Value:
    return _in_library(op, ops.adaptive_avg_pool2d, x, output_size=op.shape[-2:])


@entry(aten._adaptive_avg_pool2d_backward.default)
def _adaptive_pool_gradient(op: Operation, dy: Value, x: Value) -> Value:
    """One dimension after the other, as a sum over all the results along it."""
    gradient = dy.to(computed_type(dy.dtype))
    for dim in (x.rank - 2, x.rank - 1):
        size, count = x.shape[dim], dy.shape[dim]
        shape = (*gradient.shape[:dim], size, *gradient.shape[dim + 1 :], count)
        *index, result = indices.identity(shape)
        element, index[dim] = index[dim], result
        start = indices.quotient(result * size, count)
        stop = indices.quotient(result * size + sizes.normal(size + count - 1), count)
        length = Value((), torch.int64, stop - start).to(gradient.dtype).formula
        share = apply("{0} / {1}", op.builder.shared(gradient).at(index), length)
        term = apply("where({0} <= {1} < {2}, {3}, 0)", start, element, stop, share)
        gradient = reduce(op, "sum", Value(shape, gradient.dtype, term), [x.rank]).reshape(shape[:-1])
    return gradient.to(op.dtype)
