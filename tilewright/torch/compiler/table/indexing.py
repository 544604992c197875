"""Gathers and scatters. Their kernels check every index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tilewright.torch.compiler import indices
from tilewright.torch.compiler.indices import Axis, Index, Indirect
from tilewright.torch.compiler.nodes import Node
from tilewright.torch.compiler.sizes import Shape, Size
from tilewright.torch.compiler.steps import Nest, Store
from tilewright.torch.compiler.table.entries import Operation, Unsupported, aten, entry
from tilewright.torch.compiler.values import Load, Value, apply, cast, number

IN_PLACE = "tilewright_in_place"  # in the `meta` of an `index_put`: it may change the input that it is given

_UPDATES = {"sum": "{0} + {1}", "prod": "{0} * {1}", "amax": "maximum({0}, {1})", "amin": "minimum({0}, {1})"}


def _indirect(position: Node, extent: Size) -> Index:
    return Index.of(Indirect(position, extent))


def _gather(op: Operation, x: Value, index: Sequence[Index]) -> Value:
    """An index is checked only where it selects from memory, so a source that lacks such a dimension is copied."""
    picked = [Axis(dim, x.shape[dim]) for dim, one in enumerate(index) if isinstance(one.atom, Indirect)]
    if isinstance(x.formula, Load) and x.formula.is_strided and all(map(x.formula.offset.factor_of, picked)):
        return op.result(x.at(index))
    return op.result(Load(op.builder.copy(x).load.buffer, tuple(index)))


def _at_least_1d(x: Value) -> Value:
    return x if x.rank else x.reshape([1])


@entry(aten.embedding.default)
def _embedding(op: Operation, weight: Value, ids: Value, *_: Any) -> Value:
    *outer, feature = indices.identity(op.shape)
    return _gather(op, weight, [_indirect(op.builder.shared(ids).at(outer), weight.shape[0]), feature])


@entry(aten.index_select.default)
def _index_select(op: Operation, x: Value, dim: int, positions: Value) -> Value:
    x, index = _at_least_1d(x), indices.identity(op.shape or (1,))
    index[dim] = _indirect(_at_least_1d(positions).at([index[dim]]), x.shape[dim])
    return _gather(op, x, index)


def _along(x: Value, dim: int, positions: Value) -> list[Index]:
    """The index into `x` of `gather` and `scatter`."""
    index = indices.identity(positions.shape)
    index[dim] = _indirect(positions.formula, x.shape[dim])
    return index


@entry(aten.gather.default)
def _gather_along(op: Operation, x: Value, dim: int, positions: Value, _: bool) -> Value:
    if 0 in op.shape:
        return op.result(number(0, op.dtype))
    return _gather(op, _at_least_1d(x), _along(_at_least_1d(x), dim, _at_least_1d(positions)))


def _advanced(op: Operation, x: Value, selectors: Sequence[Value | None]) -> tuple[Shape, list[Index]]:
    """The shape of `x[selectors]`, and the index into `x`."""
    given = {dim: one for dim, one in enumerate(selectors) if one is not None}
    if any(one.dtype not in (torch.int32, torch.int64) for one in given.values()):
        raise Unsupported  # a mask's shape depends on its data
    rank = max(one.rank for one in given.values())
    padded = [(1,) * (rank - one.rank) + one.shape for one in given.values()]
    common = tuple(max(column, key=lambda size: (size != 1, op.builder.hint(size))) for column in zip(*padded))
    # The selectors' dimensions stand in their place if they are neighbours, and otherwise come first.
    first = min(given) if max(given) - min(given) < len(given) else 0
    others = [size for dim, size in enumerate(x.shape) if dim not in given]
    shape = (*others[:first], *common, *others[first:])
    new = indices.identity(shape)
    selecting, kept = new[first : first + rank], new[:first] + new[first + rank :]
    index = []
    for dim, size in enumerate(x.shape):
        if dim in given:
            position = op.broadcast(given[dim].to(torch.int64), common).at(selecting)
            index.append(_indirect(apply("where({0} < 0, {0} + {1}, {0})", position, Index.of(size)), size))
        else:
            index.append(kept.pop(0))
    return shape, index


@entry(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(op: Operation, x: Value, selectors: Sequence[Value | None]) -> Value:
    return _gather(op, x, _advanced(op, x, selectors)[1])


def _scatter(op: Operation, result: Value, index: Sequence[Index], source: Value, update: str | None) -> Value:
    """Changes `result`, which is a buffer that nothing has read."""
    target = Load(result.load.buffer, tuple(index))
    formula = source.formula
    if update is not None:
        formula = cast(apply(_UPDATES[update], _as_number(target, op), _as_number(formula, op)), op.dtype)
    op.builder.steps.append(Nest(indices.axes_of(source.shape), [Store(target, formula)], is_scatter=True))
    return result


def _as_number(formula: Node, op: Operation) -> Node:
    return cast(formula, torch.int32) if op.dtype is torch.bool else formula


@entry(aten.index_put.default, aten._unsafe_index_put.default)
def _index_put(op: Operation, x: Value, selectors: Sequence[Value | None], source: Value, accumulate: bool) -> Value:
    given = [(dim, one) for dim, one in enumerate(selectors) if one is not None]
    if len(given) == 1 and given[0][1].dtype is torch.bool and all(size == 1 for size in source.shape):
        dim, mask = given[0]
        mask = mask.reshape((*[1] * dim, *mask.shape, *[1] * (x.rank - dim - mask.rank)))
        new = op.broadcast(source.to(op.dtype).reshape([]), op.shape).formula
        if accumulate:
            new = cast(apply("{0} + {1}", _as_number(x.formula, op), _as_number(new, op)), op.dtype)
        return op.result(apply("where({0}, {1}, {2})", op.broadcast(mask, op.shape).formula, new, x.formula))
    shape, index = _advanced(op, x, selectors)
    source = source.to(op.dtype).reshape(source.shape[max(source.rank - len(shape), 0) :])
    result = x if op.node.meta.get(IN_PLACE) else op.builder.copy(x)
    return _scatter(op, result, index, op.broadcast(source, shape), "sum" if accumulate else None)


def _scatter_along(op: Operation, x: Value, dim: int, positions: Value, source: Any, *updates: str | None) -> Value:
    if 0 in positions.shape:
        return x
    x, positions = _at_least_1d(x), _at_least_1d(positions)
    if isinstance(source, Value):
        source = _at_least_1d(source).viewed(positions.shape, indices.identity(positions.shape))
    else:
        source = Value(positions.shape, op.dtype, number(source, op.dtype))
    result = op.builder.copy(x)
    for update in updates:
        _scatter(op, result, _along(x, dim, positions), source, update)
    return result.reshape(op.shape)


@entry(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
def _scatter_values(op: Operation, x: Value, dim: int, positions: Value, source: Any, how: str = "") -> Value:
    return _scatter_along(op, x, dim, positions, source, {"add": "sum", "multiply": "prod"}.get(how))


@entry(aten.scatter_add.default)
def _scatter_add(op: Operation, x: Value, dim: int, positions: Value, source: Value) -> Value:
    return _scatter_along(op, x, dim, positions, source, "sum")


@entry(aten.scatter_reduce.two)
def _scatter_reduce(op: Operation, x: Value, dim: int, positions: Value, source: Value, how: str, own: bool) -> Value:
    if how in _UPDATES and own:
        return _scatter_along(op, x, dim, positions, source, how)
    if how in ("amax", "amin"):  # any one of an element's new values does to start from
        return _scatter_along(op, x, dim, positions, source, None, how)
    if how == "mean":
        raise Unsupported
    start = _scatter_along(op, x, dim, positions, int(how == "prod"), None)
    return _scatter_along(op, start, dim, positions, source, how)
