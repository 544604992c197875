"""Differentiable ops. Each direction is a PyTorch operator that calls `tilewright.ops`, so all of them compile."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.library import CustomOpDef  # type: ignore[attr-defined]

from tilewright import ops
from tilewright.calls.module import load
from tilewright.dsl.diagnostics import ShapeError
from tilewright.ops._arguments import axis_of, per_axis
from tilewright.ops._windows import Options, parse_options, place, place_transposed
from tilewright.torch.registration import custom_op

Gradients = tuple[Tensor | None, ...]


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """As `ops.conv2d`. The result is channels-last if `input` or `weight` is."""
    result: Tensor = _conv(input, weight, bias, *_flat_options(stride, padding, dilation, groups), None)
    return result


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    """As `ops.conv_transpose2d`. The result is channels-last if `input` or `weight` is."""
    extra = per_axis(output_padding, 2, "output_padding", 0)
    result: Tensor = _conv(input, weight, bias, *_flat_options(stride, padding, dilation, groups), extra)
    return result


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, as `ops.linear`."""
    result: Tensor = _linear(input, weight, bias)
    return result


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product, with vectors and broadcast batches as in `torch.matmul`."""
    result: Tensor = _matmul(input, other)
    return result


def softmax(input: Tensor, dim: int | None = None, *, axis: int | None = None, dtype: Any = None) -> Tensor:
    """As `ops.softmax`, by default along the last axis."""
    result: Tensor = _softmax(input if dtype is None else input.to(dtype), _axis(input, axis, dim), False)
    return result


def log_softmax(input: Tensor, dim: int | None = None, *, axis: int | None = None, dtype: Any = None) -> Tensor:
    """As `ops.log_softmax`, by default along the last axis."""
    result: Tensor = _softmax(input if dtype is None else input.to(dtype), _axis(input, axis, dim), True)
    return result


def _operator(schema: str, allocate: Callable[..., Tensor]) -> Callable[[Callable[..., Tensor]], CustomOpDef]:
    """`allocate` takes the same arguments as the function, and gives an unfilled tensor like its result."""

    def define(function: Callable[..., Tensor]) -> CustomOpDef:
        name = f"tilewright::{function.__name__.lstrip('_')}"
        op: CustomOpDef = torch.library.custom_op(name, function, mutates_args=(), schema=f"({schema}) -> Tensor")
        op.register_fake(allocate)
        return op

    return define


def _save_inputs(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    """Keeps the two factors of a product, the shape of its bias, and its options."""
    ctx.save_for_backward(*inputs[:2])
    ctx.bias_shape = inputs[2].shape if len(inputs) > 2 and inputs[2] is not None else None
    ctx.options = inputs[3:]


# Broadcasts

_column_sums = custom_op(
    load(Path(__file__).with_name("sums.tile"), lazy=True).column_sums,
    backward=lambda x, dy: dy.expand(x.shape),
)


def _sum_to(gradient: Tensor, shape: Sequence[int]) -> Tensor:
    """Sums over the axes along which a tensor of this shape was broadcast."""
    padded = [1] * (gradient.ndim - len(shape)) + list(shape)
    summed = [axis for axis, size in enumerate(padded) if size != gradient.shape[axis]]
    if summed:
        moved = gradient.permute(*summed, *(axis for axis in range(gradient.ndim) if axis not in summed))
        gradient = _column_sums(moved.reshape(*moved.shape[: len(summed)], math.prod(shape)))
    return gradient.reshape(shape)


# Convolutions. `extra` is the output padding of a transposed one, and None for the other kind.

_OPTIONS = "int[] stride, int[] padding, int[] dilation, int groups, int[]? extra"


def _flat_options(stride: Any, padding: Any, dilation: Any, groups: Any) -> tuple[Any, ...]:
    """In types that a schema has. No padding at all stands for "same"."""
    if isinstance(padding, list | tuple):
        padding = tuple(tuple(entry) if isinstance(entry, list) else entry for entry in padding)
    options = parse_options(2, stride, padding, dilation, groups)
    sides = [] if isinstance(options.padding, str) else [side for pair in options.padding for side in pair]
    return options.stride, sides, options.dilation, options.groups


def _options(stride: Any, sides: Any, dilation: Any, groups: int, _extra: object) -> Options:
    padding = ((sides[0], sides[1]), (sides[2], sides[3])) if sides else "same"
    return Options(tuple(stride), padding, tuple(dilation), groups)


def _keywords(*flat: Any) -> dict[str, Any]:
    return _options(*flat)._asdict() | ({} if flat[-1] is None else {"output_padding": tuple(flat[-1])})


def _empty_image(x: Tensor, weight: Tensor, _bias: object, *flat: Any) -> Tensor:
    if x.ndim not in (3, 4) or weight.ndim != 4:
        shapes = f"the shapes are {tuple(x.shape)} and {tuple(weight.shape)}"
        raise ShapeError(f"a 2-D convolution needs an input with 3 or 4 axes and a weight with 4, and {shapes}")
    options, sizes, taps = _options(*flat), tuple(x.shape[-2:]), tuple(weight.shape[2:])
    if flat[-1] is None:
        shape = (weight.shape[0], *place(options, sizes, taps, 2).counts)
    else:
        shape = (weight.shape[1] * options.groups, *place_transposed(options, sizes, taps, tuple(flat[-1]), 2)[1])
    return torch.empty((*x.shape[:-3], *shape), dtype=x.dtype, device=x.device, memory_format=_format(x, weight))


def _format(x: Tensor, weight: Tensor) -> torch.memory_format:
    channels_last = x.ndim == 4 and any(0 < one.stride(1) < one.stride(2) for one in (x, weight))
    return torch.channels_last if channels_last else torch.contiguous_format


@_operator(f"Tensor x, Tensor weight, Tensor? bias, {_OPTIONS}", _empty_image)
def _conv(x: Tensor, weight: Tensor, bias: Tensor | None, *flat: Any) -> Tensor:
    op: Any = ops.conv2d if flat[-1] is None else ops.conv_transpose2d
    result: Tensor = op(x, weight, bias, **_keywords(*flat), out=_empty_image(x, weight, bias, *flat))
    return result


@_operator(f"Tensor x, Tensor weight, Tensor dy, {_OPTIONS}", lambda x, *_: torch.empty_like(x))
def _conv_grad_input(x: Tensor, weight: Tensor, dy: Tensor, *flat: Any) -> Tensor:
    op: Any = ops.conv2d_grad_input if flat[-1] is None else ops.conv_transpose2d_grad_input
    result: Tensor = op(tuple(x.shape), weight, dy, **_keywords(*flat), out=torch.empty_like(x))
    return result


@_operator(f"Tensor x, Tensor weight, Tensor dy, {_OPTIONS}", lambda x, weight, *_: torch.empty_like(weight))
def _conv_grad_weight(x: Tensor, weight: Tensor, dy: Tensor, *flat: Any) -> Tensor:
    op: Any = ops.conv2d_grad_weight if flat[-1] is None else ops.conv_transpose2d_grad_weight
    result: Tensor = op(x, tuple(weight.shape), dy, **_keywords(*flat), out=torch.empty_like(weight))
    return result


def _conv_backward(ctx: Any, dy: Tensor) -> Gradients:
    (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
    dy = dy.contiguous(memory_format=_format(x, weight))  # or the kernels would be built anew for each kind of strides
    return (
        _conv_grad_input(x, weight, dy, *ctx.options) if needs[0] else None,
        _conv_grad_weight(x, weight, dy, *ctx.options) if needs[1] else None,
        _column_sums(dy.movedim(-3, -1)) if needs[2] else None,
        *[None] * len(ctx.options),
    )


_conv.register_autograd(_conv_backward, setup_context=_save_inputs)


# Matrix products


def _empty_product(a: Tensor, b: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # type: ignore[no-untyped-call]
    return a.new_empty((*batch, *a.shape[-2:-1], *b.shape[-1:] * (b.ndim > 1)))


@_operator("Tensor a, Tensor b", _empty_product)
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    result: Tensor = ops.matmul(a, b).contiguous()
    return result


@_operator("Tensor x, Tensor weight, Tensor? bias", lambda x, w, _: x.new_empty((*x.shape[:-1], *w.shape[:-1])))
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = ops.linear(x, weight, bias).contiguous()
    return result


def _rows(value: Tensor) -> Tensor:
    return value.reshape(math.prod(value.shape[:-1]), value.shape[-1])


def _matmul_backward(ctx: Any, dy: Tensor) -> Gradients:
    (a, b), needs = ctx.saved_tensors, ctx.needs_input_grad
    right, dy = (b, dy) if b.ndim > 1 else (b.unsqueeze(-1), dy.unsqueeze(-1))
    left, dy = (a, dy) if a.ndim > 1 else (a.unsqueeze(0), dy.unsqueeze(-2))
    da = _sum_to(_matmul(dy, right.mT), left.shape).reshape(a.shape) if needs[0] else None
    if right.ndim == 2:  # the product itself can sum over the batch
        left, dy = _rows(left), _rows(dy)
    return da, _sum_to(_matmul(left.mT, dy), right.shape).reshape(b.shape) if needs[1] else None


def _linear_backward(ctx: Any, dy: Tensor) -> Gradients:
    (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
    matrix, rows = (weight, dy) if weight.ndim == 2 else (weight.unsqueeze(0), dy.unsqueeze(-1))
    return (
        _matmul(rows, matrix) if needs[0] else None,
        _matmul(_rows(rows).mT, _rows(x)).reshape(weight.shape) if needs[1] else None,
        _sum_to(dy, ctx.bias_shape) if needs[2] else None,
    )


_matmul.register_autograd(_matmul_backward, setup_context=_save_inputs)
_linear.register_autograd(_linear_backward, setup_context=_save_inputs)


# Softmax


def _axis(x: Any, axis: int | None, dim: int | None) -> int:
    return axis_of(x, axis, dim)


@_operator("Tensor x, int axis, bool log", lambda x, *_: torch.empty_like(x))
def _softmax(x: Tensor, axis: int, log: bool) -> Tensor:
    result: Tensor = (ops.log_softmax if log else ops.softmax)(x, axis, out=torch.empty_like(x))
    return result


@_operator("Tensor y, Tensor dy, int axis, bool log", lambda y, *_: torch.empty_like(y))
def _softmax_grad(y: Tensor, dy: Tensor, axis: int, log: bool) -> Tensor:
    result: Tensor = (ops.log_softmax_grad if log else ops.softmax_grad)(y, dy, axis, out=torch.empty_like(y))
    return result


def _save_output(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(output)
    ctx.options = inputs[1:]


def _softmax_backward(ctx: Any, dy: Tensor) -> Gradients:
    return _softmax_grad(*ctx.saved_tensors, dy, *ctx.options), None, None


_softmax.register_autograd(_softmax_backward, setup_context=_save_output)
