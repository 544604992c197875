"""Operators that only move elements: views, which change a value's index, and those that join values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tilewright.torch.compiler import indices, sizes
from tilewright.torch.compiler.indices import Index
from tilewright.torch.compiler.nodes import Node
from tilewright.torch.compiler.sizes import Size
from tilewright.torch.compiler.table.entries import (
    Operation,
    Unsupported,
    aten,
    dims_of,
    entry,
    fills_its_storage,
    prims,
    shape_of,
    strides_of,
)
from tilewright.torch.compiler.values import ELEMENT_TYPES, Value, apply, number, where_within


@entry(aten.view.default, aten.alias.default, aten.detach.default, aten.lift_fresh.default, aten.unsqueeze.default)
@entry(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, prims.view_of, prims.split_dim, prims.collapse_view)
def _reshape(op: Operation, x: Value, *_: Any) -> Value:
    return x.reshape(op.shape)


@entry(aten.view.dtype)
def _reinterpret(op: Operation, x: Value, dtype: torch.dtype) -> Value:
    if dtype.itemsize != x.dtype.itemsize or torch.bool in (dtype, x.dtype):
        raise Unsupported
    bits = op.builder.strided(x).formula if dtype.is_floating_point != x.dtype.is_floating_point else x.formula
    return op.result(apply(f"bitcast({ELEMENT_TYPES[x.dtype]}({{0}}), {ELEMENT_TYPES[dtype]})", bits))


@entry(aten.as_strided.default)
def _restride(op: Operation, x: Value, shape: Any, strides: Sequence[Size], start: Size | None) -> Value:
    """It counts in the memory that eager PyTorch would have, so it must stay among the elements of a dense `x`."""
    source = op.node.all_input_nodes[0]
    own = strides_of(source.meta["val"])
    order = sorted(range(x.rank), key=lambda dim: -op.builder.hint(own[dim]))
    is_dense = sizes.same_strides(x.shape, own, sizes.dense_strides(x.shape, order))
    if start is not None and not fills_its_storage(source):
        raise Unsupported
    position = indices.weighted(indices.identity(op.shape), strides, start or 0)
    if not is_dense or not position.is_within(sizes.product(x.shape)):
        raise Unsupported
    stored = x.permute(order)
    if sizes.product(op.shape) != sizes.product(x.shape):
        stored = op.builder.shared(stored)
    return stored.viewed(op.shape, indices.unflatten(position, stored.shape))


@entry(aten.permute.default)
def _permute(op: Operation, x: Value, dims: Sequence[int]) -> Value:
    return x.permute(dims)


@entry(aten.expand.default)
def _expand(op: Operation, x: Value, *_: Any) -> Value:
    return op.broadcast(x, op.shape)


@entry(prims.broadcast_in_dim)
def _broadcast_in_dim(op: Operation, x: Value, shape: Any, dims: Sequence[int]) -> Value:
    own = dict(zip(dims, x.shape))
    return op.broadcast(x.reshape([own.get(dim, 1) for dim in range(len(shape))]), op.shape)


def _from_start(position: Size, size: Size) -> Size:
    """A negative position counts from the end."""
    if sizes.at_most(0, position):
        return position
    if sizes.at_most(position, -1):
        return sizes.normal(position + size)
    return position - size * sizes.maximum(sizes.minimum(position, 0), -1)


def _slice_start(start: Size | None, size: Size) -> Size:
    return sizes.minimum(sizes.maximum(_from_start(start or 0, size), 0), size)


@entry(aten.slice.Tensor)
def _slice(op: Operation, x: Value, dim: int, start: Size, stop: Size, step: Size) -> Value:
    return x.sliced(dim % x.rank, _slice_start(start, x.shape[dim]), op.shape[dim], step)


@entry(aten.select.int)
def _select(op: Operation, x: Value, dim: int, position: Size) -> Value:
    index = indices.identity(op.shape)
    index.insert(dim % x.rank, Index.of(_from_start(position, x.shape[dim])))
    return x.viewed(op.shape, index)


@entry(aten.split_with_sizes.default)
def _split(op: Operation, x: Value, lengths: Any, dim: int) -> list[Value]:
    pieces, start = [], 0
    for example in op.examples:
        pieces.append(x.sliced(dim % x.rank, start, shape_of(example)[dim]))
        start = sizes.normal(start + pieces[-1].shape[dim])
    return pieces


@entry(aten.diagonal.default)
def _diagonal(op: Operation, x: Value, offset: Size, rows: int, columns: int) -> Value:
    *others, along = indices.identity(op.shape)
    fixed = {rows % x.rank: along + sizes.maximum(-offset, 0), columns % x.rank: along + sizes.maximum(offset, 0)}
    return x.viewed(op.shape, [fixed[dim] if dim in fixed else others.pop(0) for dim in range(x.rank)])


@entry(aten.unfold.default)
def _unfold(op: Operation, x: Value, dim: int, size: Size, step: Size) -> Value:
    *index, within = indices.identity(op.shape)
    if x.rank:
        index[dim] = index[dim] * step + within
    return op.builder.shared(x).viewed(op.shape, index)


@entry(aten.flip.default, prims.rev)
def _flip(op: Operation, x: Value, dims: Sequence[int]) -> Value:
    return x.flip(dims_of(dims, x.rank)) if dims else x


@entry(aten.repeat.default)
def _repeat(op: Operation, x: Value, _: Any) -> Value:
    index = indices.identity(op.shape)[len(op.shape) - x.rank :]
    return op.builder.shared(x).viewed(op.shape, list(map(indices.remainder, index, x.shape)))


def overlay(op: Operation, piece: Value, index: Sequence[Index], background: Node) -> Node:
    """The piece's element at this index, or the background where that is outside the piece."""
    if 0 in piece.shape:
        return background
    formula = op.builder.guardable(piece).at(list(map(indices.guarded, index, piece.shape)))
    for one, size in zip(index, piece.shape):
        if not one.is_within(size):
            formula = where_within(one, size, formula, background)
    return formula


@entry(aten.constant_pad_nd.default)
def _pad(op: Operation, x: Value, padding: Sequence[Size], fill: Any) -> Value:
    index = indices.identity(op.shape)
    for dim, before in enumerate(padding[::2]):
        index[~dim] -= before
    return op.result(overlay(op, x, index, number(fill, op.dtype)))


@entry(aten.slice_scatter.default)
def _replace_slice(op: Operation, x: Value, piece: Value, dim: int, start: Size, stop: Size, step: Size) -> Value:
    index = indices.identity(op.shape)
    distance = index[dim] - _slice_start(start, x.shape[dim])
    index[dim] = indices.quotient(distance, step)
    formula = overlay(op, piece.to(op.dtype), index, x.formula)
    if step != 1:
        formula = apply("where({0} == 0, {1}, {2})", indices.remainder(distance, step), formula, x.formula)
    return op.result(formula)


@entry(aten.select_scatter.default)
def _replace_position(op: Operation, x: Value, piece: Value, dim: int, position: Size) -> Value:
    index = indices.identity(op.shape)
    along = index.pop(dim % x.rank)
    chosen = op.builder.shared(piece.to(op.dtype)).at(index)
    wanted = Index.of(_from_start(position, x.shape[dim]))
    return op.result(apply("where({0} == {1}, {2}, {3})", along, wanted, chosen, x.formula))


@entry(aten.diagonal_scatter.default)
def _replace_diagonal(op: Operation, x: Value, piece: Value, offset: Size, rows: int, columns: int) -> Value:
    index = indices.identity(op.shape)
    row, column = index[rows], index[columns]
    others = [one for dim, one in enumerate(index) if dim not in (rows % x.rank, columns % x.rank)]
    chosen = overlay(op, piece.to(op.dtype), [*others, row - sizes.maximum(-offset, 0)], x.formula)
    return op.result(apply("where({0} == {1}, {2}, {3})", row + offset, column, chosen, x.formula))


@entry(aten.cat.default)
def _concatenate(op: Operation, pieces: Sequence[Value], dim: int) -> Value:
    """As a formula. Most concatenations are not lowered by this entry, but get memory that their pieces share."""
    formula: Node = number(0, op.dtype)
    start = op.shape[dim]
    pieces = [piece for piece in pieces if 0 not in piece.shape]
    for piece in reversed(pieces):
        start = sizes.normal(start - piece.shape[dim])
        index = indices.identity(op.shape)
        distance = index[dim] - start
        index[dim] = indices.guarded(distance, piece.shape[dim])
        own = op.builder.guardable(piece.to(op.dtype)).at(index)
        if piece is pieces[-1] and sizes.normal(start + piece.shape[dim]) == op.shape[dim]:
            formula = own
        else:
            formula = apply("where({0} < {1}, {2}, {3})", distance, Index.of(piece.shape[dim]), own, formula)
    return op.result(formula)
