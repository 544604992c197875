"""Which of PyTorch's decompositions are used, and the few of our own."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._prims_common import suggest_memory_format

from tilewright.torch.compiler.table import TABLE
from tilewright.torch.compiler.table.entries import aten, is_random

# Besides those that lead to PyTorch's core set of operators.
_FURTHER = """
    _adaptive_avg_pool2d _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional _log_softmax
    _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training _softmax
    adaptive_max_pool2d adaptive_max_pool3d addmv arange as_strided_copy batch_norm_backward bucketize dist elu
    gelu grid_sampler_2d hardtanh leaky_relu linalg_vector_norm narrow_copy native_batch_norm
    native_group_norm native_layer_norm permute_copy tril_indices triu_indices unbind_copy upsample_bicubic2d
    upsample_bilinear2d upsample_nearest2d upsample_trilinear3d view_copy
"""

# The decompositions of these round integers otherwise than eager PyTorch does.
_INEXACT = ("aten.linspace", "aten.logspace")

F: Any = torch.nn.functional

_ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu.default
_PADDING_MASK = 1  # the `mask_type` of one that has a row for each sequence


@cache
def decompositions(for_gradients: bool) -> dict[Any, Callable[..., Any]]:
    table = {**core_aten_decompositions(), **get_decompositions([getattr(aten, name) for name in _FURTHER.split()])}
    kept = {operator: one for operator, one in table.items() if operator not in TABLE and not is_random(operator)}
    kept |= {operator: _for_floats(one) for operator, one in kept.items() if str(operator).startswith(_INEXACT)}
    kept[aten.native_dropout.default] = _dropout
    kept[aten.roll.default] = _roll
    kept[aten.convolution.default] = _upsampling_convolution
    kept[aten._native_multi_head_attention.default] = _multi_head_attention
    kept[aten._transformer_encoder_layer_fwd.default] = _encoder_layer
    if for_gradients:
        kept[_ATTENTION] = _attention
        kept[aten._scaled_dot_product_flash_attention_for_cpu_backward.default] = _attention_gradients
    return kept


def _for_floats(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    def decompose(*args: Any, **kwargs: Any) -> Any:
        dtype = kwargs.get("dtype") or torch.get_default_dtype()
        return decomposition(*args, **kwargs) if dtype.is_floating_point else NotImplemented

    return decompose


def _dropout(x: Any, rate: float, train: bool | None) -> Any:
    """The mask does not depend on `x`, so drawing it does not interrupt a run."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    # Eager PyTorch draws in the order of `x`'s memory, and this operator in that of its dimensions.
    like = torch.empty_like(x, dtype=torch.bool)
    order = like.dim_order()
    mask = aten.bernoulli.p(like.permute(order), 1 - rate).permute([order.index(dim) for dim in range(x.ndim)])
    return x * mask * (0 if rate == 1 else 1 / (1 - rate)), mask


def _roll(x: Any, shifts: list[int], dims: list[int] | None = None) -> Any:
    """By concatenation, as in eager PyTorch, whose strides that gives."""
    if not x.numel() or not x.ndim:
        return x.clone()
    if not dims:
        return _roll(x.contiguous().flatten(), shifts, [0]).view(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        start = (x.shape[dim] - shift) % x.shape[dim]
        x = torch.cat([x.narrow(dim, start, x.shape[dim] - start), x.narrow(dim, 0, start)], dim)
    return x


def _upsampling_convolution(x: Any, weight: Any, bias: Any, stride: Any, *options: Any) -> Any:
    """A transposed convolution whose filters do not overlap is a 1x1 convolution with an output for each tap."""
    padding, dilation, transposed, extra, groups = options
    if not transposed or x.ndim != 4 or list(weight.shape[2:]) != list(stride) or not weight.numel():
        return NotImplemented
    if groups != 1 or any(padding) or any(extra) or any(gap != 1 for gap in dilation):
        return NotImplemented
    channels, filters, rows, columns = weight.shape
    taps = weight.permute(2, 3, 1, 0).reshape(-1, channels, 1, 1)
    y = F.conv2d(x, taps, None if bias is None else bias.repeat(rows * columns)).unflatten(1, (rows, columns, filters))
    y = y.permute(0, 3, 4, 1, 5, 2).flatten(4).flatten(2, 3)
    is_last = torch.channels_last in (suggest_memory_format(x), suggest_memory_format(weight))
    return y.clone(memory_format=torch.channels_last if is_last else torch.contiguous_format)


def _scores(query: Any, key: Any, causal: bool, mask: Any, scale: float) -> Any:
    scores = query @ key.mT * scale
    if mask is not None:
        scores = scores + mask
    if causal:
        is_later = torch.arange(key.shape[-2]) > torch.arange(query.shape[-2])[:, None]
        scores = scores.masked_fill(is_later, -math.inf)
    return scores


def _widened(query: Any, *others: Any) -> list[Any]:
    """In the type of the arithmetic, and with a head for each of the query's."""
    repeated = [
        one.repeat_interleave(query.shape[1] // one.shape[1], 1) if one.shape[1] != query.shape[1] else one
        for one in others
    ]
    return [one.to(torch.promote_types(query.dtype, torch.float32)) for one in (query, *repeated)]


def _like_heads(tensor: Any, dtype: torch.dtype) -> Any:
    """With the strides that PyTorch's kernel gives, in which the heads are inside the positions."""
    return tensor.to(dtype).transpose(1, 2).contiguous().transpose(1, 2)


def _attention(
    query: Any,
    key: Any,
    value: Any,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    q, k, v = _widened(query, key, value)
    scores = _scores(q, k, causal, attn_mask, 1 / torch.sym_sqrt(q.shape[-1]) if scale is None else scale)
    peak = scores.amax(-1, keepdim=True)
    is_blind = peak == -math.inf  # a query that may see no key gives zeros
    shifted = scores - peak.masked_fill(is_blind, 0)
    total = shifted.exp().sum(-1, keepdim=True).masked_fill(is_blind, 1)
    log_total = (total.log() + peak.masked_fill(is_blind, 0)).squeeze(-1)
    result = shifted.exp() / total @ v
    return aten.copy(torch.empty_like(query), result), _like_heads(log_total, log_total.dtype)


def _attention_gradients(
    dy: Any,
    query: Any,
    key: Any,
    value: Any,
    y: Any,
    log_total: Any,
    dropout: float,
    causal: bool,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    q, k, v, dy, y = _widened(query, key, value, dy, y)
    scale = 1 / torch.sym_sqrt(q.shape[-1]) if scale is None else scale
    weights = (_scores(q, k, causal, attn_mask, scale) - log_total[..., None]).exp()
    dscores = weights * (dy @ v.mT - (dy * y).sum(-1, keepdim=True)) * scale
    gradients = dscores @ k, dscores.mT @ q, weights.mT @ dy
    summed = [one.unflatten(1, (like.shape[1], -1)).sum(2) for one, like in zip(gradients, (query, key, value))]
    return tuple(_like_heads(one, query.dtype) for one in summed)


def _multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    averages: bool = True,
    mask_type: int | None = None,
) -> Any:
    """What `nn.MultiheadAttention` calls in inference. Here, a query that may see no key gives NaN."""
    parts = zip((query, key, value), weight.chunk(3), bias.chunk(3))
    q, k, v = (F.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    hidden = offsets = None
    if mask is not None:
        hidden = mask.bool()[:, None, None] if mask_type == _PADDING_MASK else mask.bool()
        offsets = torch.zeros_like(hidden, dtype=q.dtype).masked_fill(hidden, -math.inf)
    if need_weights:
        weights = _scores(q, k, False, offsets, 1 / torch.sym_sqrt(q.shape[-1])).softmax(-1)
        result = weights @ v
        weights = weights.mean(1) if averages else weights
    else:
        result, weights = _ATTENTION(q, k, v, attn_mask=offsets)[0], query.new_empty(0)
        if hidden is not None:
            result = result.masked_fill(hidden.all(-1, keepdim=True), math.nan)
    return F.linear(result.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(x: Any, width: int, heads: int, *given: Any) -> Any:
    """What `nn.TransformerEncoderLayer` calls in inference."""
    attention, (uses_gelu, norm_first, eps), layers = given[:4], given[4:7], given[7:15]
    options: dict[str, Any] = {"need_weights": False, **dict(zip(("mask", "mask_type"), given[15:]))}

    def attend(y: Any) -> Any:
        return _multi_head_attention(y, y, y, width, heads, *attention, **options)[0]

    def feed_forward(y: Any) -> Any:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(y, *layers[4:6])), *layers[6:8])

    for block, norm in ((attend, layers[0:2]), (feed_forward, layers[2:4])):
        if norm_first:
            x = x + block(F.layer_norm(x, (width,), *norm, eps))
        else:
            x = F.layer_norm(x + block(x), (width,), *norm, eps)
    return x
