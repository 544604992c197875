"""Scaled dot-product attention."""

from __future__ import annotations

from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arguments import Library, Operand, Shape, flag, memoised, op
from tilewright.ops._dropout import probability, seed_of, seeded
from tilewright.ops._layouts import keep_layout
from tilewright.ops._views import broadcast, common_shape, ordered_like, positional, with_rank

_KERNELS = Library("attention")
_F32_ZERO, _F64_ZERO = np.float32(0), np.float64(0)
_FEW_QUERIES = 4  # up to here, streaming the keys for each query beats a register tile that is mostly empty


@seeded("dropout_p")
@op("query", "key", "value", "attn_mask")
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    seed: int | None = None,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """`softmax(scale * query @ key.T + attn_mask) @ value`, with an online softmax that never stores all the scores.

    The leading axes broadcast. Tensors are taken by position, except that one with the axis names of `query` is
    ordered like it. The result has the layout and axes of `query`. A query that may see no key gives zeros.

    Args:
        query: `[..., L, D]`.
        key: `[..., S, D]`.
        value: `[..., S, E]`.
        attn_mask: broadcasts to `[..., L, S]`. Booleans say which keys take part; floats are added to the scores.
        dropout_p: the weights after the softmax, of shape `[..., L, S]`, go through `dropout` with this `p`.
        is_causal: query `i` sees the keys up to `i`, counting both from the first. It combines with `attn_mask`.
        scale: by default `1 / sqrt(D)`.
        enable_gqa: lets `key` and `value` have fewer heads, on the third axis from the end. Each then serves a run of
            consecutive query heads.
        seed: for that, as in `dropout`.
    """
    dropout = (dropout_p if probability(dropout_p, "dropout_p") > 0 else None, seed_of(seed))
    is_causal, enable_gqa = flag(is_causal, "is_causal"), flag(enable_gqa, "enable_gqa")
    key, value = ordered_like(key, query), ordered_like(value, query)
    shape, wanted = shapes_of(query.shape, key.shape, value.shape, enable_gqa)
    operands = [query, key, value]
    if len(shape) == 2 or wanted != (query.shape, key.shape, value.shape) or tw.Tensor in map(type, operands):
        operands = [_fitted(one, fit, name) for one, fit, name in zip(operands, wanted, ("q", "k", "v"))]
    mask = bias = None
    if attn_mask is not None:
        if attn_mask.dtype.kind in "iu":
            raise tw.TileTypeError(f"attn_mask must hold booleans or floats, and got {attn_mask.dtype}")
        fitted = _fitted(attn_mask, (*shape[:-1], key.shape[-2]), "attn_mask")
        mask, bias = (fitted, None) if attn_mask.dtype == np.bool_ else (None, fitted)

    options: tuple[Any, ...]
    if shape[-2] <= _FEW_QUERIES and not is_causal:
        zero = _F64_ZERO if query.dtype.itemsize == 8 else _F32_ZERO
        kernel, options = _KERNELS._few_queries, (mask, bias, scale, zero, *dropout)
    else:
        kernel, options = _KERNELS.scaled_dot_product_attention, (mask, bias, is_causal, scale, *dropout)
    like = with_rank(query, len(shape))
    return keep_layout(kernel, operands, options, out, backend, like=like, shape=shape, rank=3)


def _fitted(value: Operand, shape: Shape, name: str) -> Any:
    """Broadcast to this shape, with an axis for heads, to be bound by position."""
    return positional(with_rank(broadcast(value, shape, name), 3), name)


def _divides(part: int, whole: int) -> bool:
    return whole == 0 if part == 0 else whole % part == 0


@memoised
def shapes_of(query: Shape, key: Shape, value: Shape, gqa: bool) -> tuple[Shape, tuple[Shape, ...]]:
    """The result's shape, and the shapes to which query, key and value are broadcast."""
    given = (query, key, value)
    note = f"it takes query [..., L, D], key [..., S, D] and value [..., S, E], and got {query}, {key} and {value}"
    own = 3 if gqa else 2  # how many last axes do not broadcast
    if min(map(len, given)) < own:
        raise tw.ShapeError(f"attention needs at least {own} axes{' with enable_gqa' if gqa else ''}", notes=[note])
    if query[-1] != key[-1]:
        raise tw.ShapeError(f"query and key need one size for D, and got {query[-1]} and {key[-1]}", notes=[note])
    if key[-2] != value[-2]:
        raise tw.ShapeError(f"key and value need one size for S, and got {key[-2]} and {value[-2]}", notes=[note])
    if gqa and not all(_divides(one[-3], query[-3]) for one in (key, value)):
        raise tw.ShapeError("with enable_gqa, the heads of key and of value must divide those of query", notes=[note])
    leading = common_shape(*(one[:-own] for one in given))
    if leading is None:
        hint = [] if gqa else ["for fewer heads in key and value, pass enable_gqa=True"]
        raise tw.ShapeError("the leading axes of query, key and value do not broadcast", notes=[note, *hint])
    return (*leading, *query[-own:-1], value[-1]), tuple((*leading, *one[-own:]) for one in given)
