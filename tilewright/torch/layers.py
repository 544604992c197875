"""Differentiable norms, attention, lookups and losses. Each is as its namesake in `ops`, whose checks it shares."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import tilewright as tw
from tilewright.ops import _attention, _loss, _norms
from tilewright.ops._arguments import flag, integer
from tilewright.ops._dropout import probability
from tilewright.torch.library import (
    broadcast,
    drawn_seed,
    in_autocast_type,
    in_format_of,
    kept_whole,
    kernel_op,
    shape_of,
)


def _flat(value: Tensor | None, shape: Sequence[int], name: str) -> Tensor | None:
    if value is not None and shape_of(value) != tuple(shape):
        raise tw.ShapeError(f"{name} must have the shape {tuple(shape)}, and got {shape_of(value)}")
    return None if value is None else value.flatten()


def _over_last_axes(name: str, x: Tensor, normalized_shape: Any, parameters: dict[str, Any], eps: float) -> Tensor:
    sizes = tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else normalized_shape
    trailing = _norms.trailing_shape(shape_of(x), sizes)
    flat = (_flat(value, trailing, own) for own, value in parameters.items())
    result: Tensor = kernel_op("norms", name)(x.flatten(-len(trailing)), *flat, eps)
    return result.reshape(x.shape)


@kept_whole
def layer_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    return _over_last_axes("layer_norm", input, normalized_shape, {"weight": weight, "bias": bias}, eps)


@kept_whole
def rms_norm(input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps if eps is None else eps
    return _over_last_axes("rms_norm", input, normalized_shape, {"weight": weight}, eps)


def _by_channel(x: Tensor, **tensors: Tensor | None) -> list[Tensor | None]:
    if x.ndim < 2:
        raise tw.ShapeError(f"input must have the axes (n, c, ...), and got the shape {shape_of(x)}")
    return [_flat(value, x.shape[1:2], name) for name, value in tensors.items()]


@kept_whole
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    affine = _by_channel(input, weight=weight, bias=bias)
    return in_format_of(
        kernel_op("norms", "group_norm")(input, integer(num_groups, "num_groups", 1), *affine, eps), input
    )


@kept_whole
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """With `training`, the gradient flows through the batch's statistics too, and the running ones change in place."""
    if shape_of(input) == (0,):  # PyTorch takes this for an empty batch
        return input.clone()
    statistics = _by_channel(input, running_mean=running_mean, running_var=running_var)
    training = flag(training, "training")
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise tw.TileTypeError("batch_norm needs both running_mean and running_var, or neither with training=True")
    affine = _by_channel(input, weight=weight, bias=bias)
    if training:
        count = math.prod((input.shape[0], *input.shape[2:]))
        if count == 1:
            message = f"training=True needs more than one value in each channel, and the shape is {shape_of(input)}"
            raise tw.ShapeError(message)
        statistics = kernel_op("norms", "_batch_statistics")(input)
        if count:
            for old, new, correction in zip((running_mean, running_var), statistics, (1.0, count / (count - 1))):
                if old is not None and new is not None:
                    kernel_op("norms", "_blend")(old.detach(), new.detach(), momentum, correction)
    return in_format_of(kernel_op("norms", "batch_norm")(input, *statistics, *affine, eps), input)


@kept_whole
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    seed: int | None = None,
) -> Tensor:
    """Neither direction stores the scores. Without a `seed`, dropout draws one from PyTorch's generator."""
    if type(attn_mask).__name__ == "CausalBias":  # a mask in name only
        attn_mask = attn_mask._materialize(query.device)  # type: ignore[union-attr]
    if torch.is_autocast_enabled("cpu"):
        query, key, value = in_autocast_type([query, key, value])
    enable_gqa = flag(enable_gqa, "enable_gqa")
    shape, wanted = _attention.shapes_of(shape_of(query), shape_of(key), shape_of(value), enable_gqa)
    # The heads that share no key or value join the batch. Threads then add to different parts of those gradients.
    groups = wanted[1][-3] if len(shape) > 2 and wanted[1][-3] == wanted[2][-3] and wanted[1][-3] else 1

    def fitted(tensor: Tensor, sizes: Sequence[int], name: str) -> Tensor:
        whole = broadcast(tensor, (1, *sizes) if len(sizes) == 2 else sizes, name)
        return whole.unflatten(-3, (groups, whole.shape[-3] // groups))  # type: ignore[no-any-return, no-untyped-call]

    operands: list[Any] = list(map(fitted, (query, key, value), wanted, ("query", "key", "value")))
    mask = None if attn_mask is None else fitted(attn_mask, (*shape[:-1], key.shape[-2]), "attn_mask")
    operands += [mask, None] if mask is None or mask.dtype is torch.bool else [None, mask]
    operands += [flag(is_causal, "is_causal"), scale]
    if probability(dropout_p, "dropout_p") > 0:
        result: Tensor = kernel_op("", "seeded_attention")(*operands, dropout_p, drawn_seed(seed))
    else:
        result = kernel_op("attention", "scaled_dot_product_attention")(*operands)
    return result.reshape(shape)


@kept_whole
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The gradient is dense, whatever `sparse` is."""
    if weight.ndim != 2:
        raise tw.ShapeError(f"weight must be [ids, features], and got the shape {shape_of(weight)}")
    count = weight.shape[0]
    if padding_idx is not None and not -count <= integer(padding_idx, "padding_idx") < count:
        raise tw.ShapeError(f"padding_idx must name one of the {count} rows of weight, and got {padding_idx}")
    if max_norm is not None:
        kernel_op("lookup", "_limit_norms")(input, weight.detach(), max_norm, norm_type)
    if not weight.is_floating_point():
        result: Tensor = kernel_op("lookup", "embedding")(input, weight)
    else:
        padding = None if padding_idx is None else padding_idx % count
        result = kernel_op("", "embedding")(input, weight, padding, flag(scale_grad_by_freq, "scale_grad_by_freq"))
    return result


@kept_whole
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    reduction = _loss.checked_reduction(reduction, size_average, reduce, label_smoothing)
    if input.ndim == 0:
        raise tw.ShapeError("input needs an axis for the classes, and got the shape ()")
    if torch.is_autocast_enabled("cpu") and input.dtype is not torch.float64:
        input = input.float()
    at, ignored = min(1, input.ndim - 1), integer(ignore_index, "ignore_index")
    logits, is_soft = input.movedim(at, -1), target.is_floating_point()
    weight = _flat(weight, logits.shape[-1:], "weight")
    if is_soft:
        if ignored >= 0:
            raise tw.TileTypeError("ignore_index needs class numbers as the target, and got probabilities")
        _flat(target, input.shape, "a target of probabilities")
        losses = kernel_op("loss", "_against_probabilities")(logits, target.movedim(at, -1), weight, label_smoothing)
    else:
        target = target.squeeze(0) if input.ndim == 1 and target.ndim == 1 else target
        _flat(target, logits.shape[:-1], "a target of class numbers")
        losses = kernel_op("loss", "cross_entropy")(logits, target, weight, ignored, label_smoothing or None)

    result: Tensor = losses
    if reduction == "mean" and not is_soft:
        result = kernel_op("loss", "_weighted_mean")(losses, target, weight, ignored)
    elif reduction != "none":
        result = kernel_op("loss", "_total")(losses, losses.numel() if reduction == "mean" else 1)
    return result
