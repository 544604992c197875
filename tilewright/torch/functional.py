"""Convolutions, products and softmax. Each direction is a PyTorch operator that calls `tilewright.ops`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

import tilewright as tw
from tilewright import ops
from tilewright.ops._weights import PackedLinear
from tilewright.torch import shortcut
from tilewright.torch.library import column_sums, in_autocast_type, kernel_op, sum_to
from tilewright.torch.operators import Operator
from tilewright.torch.packed import packed_linear
from tilewright.torch.shortcut import with_shortcut

Gradients = tuple[Tensor | None, ...]


@with_shortcut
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


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """As `ops.conv1d`."""
    options = _of_one_row(stride, 1), _of_one_row(padding, 0), _of_one_row(dilation, 1)
    return conv2d(*_as_images(input, weight), bias, *options, groups).squeeze(-2)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    """As `ops.conv_transpose1d`."""
    options = _of_one_row(stride, 1), _of_one_row(padding, 0), _of_one_row(output_padding, 0)
    return conv_transpose2d(*_as_images(input, weight), bias, *options, groups, _of_one_row(dilation, 1)).squeeze(-2)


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
    extra = _integers(output_padding, "output_padding")
    result: Tensor = _conv(input, weight, bias, *_flat_options(stride, padding, dilation, groups), extra)
    return result


@with_shortcut
def linear(input: Tensor, weight: Tensor | PackedLinear, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, as `ops.linear`. A packed or quantised weight is a constant."""
    if isinstance(weight, PackedLinear):
        return cast(Tensor, packed_linear(input, weight, bias))
    result: Tensor = _linear(input, weight, bias)
    return result


@with_shortcut
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product, with vectors and broadcast batches as in `torch.matmul`."""
    result: Tensor = _matmul(input, other)
    return result


@with_shortcut
def softmax(input: Tensor, dim: int | None = None, *, axis: int | None = None, dtype: Any = None) -> Tensor:
    """As `ops.softmax`, by default along the last axis."""
    result: Tensor = _softmax(input if dtype is None else input.to(dtype), _axis(axis, dim), False)
    return result


@with_shortcut
def log_softmax(input: Tensor, dim: int | None = None, *, axis: int | None = None, dtype: Any = None) -> Tensor:
    """As `ops.log_softmax`, by default along the last axis."""
    result: Tensor = _softmax(input if dtype is None else input.to(dtype), _axis(axis, dim), True)
    return result


def _as_images(input: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    if input.ndim not in (2, 3) or weight.ndim != 3:
        shapes = f"{tuple(input.shape)} and {tuple(weight.shape)}"
        raise tw.ShapeError(f"a 1-D convolution needs 2 or 3 axes in input and 3 in weight, and got {shapes}")
    return input.unsqueeze(-2), weight.unsqueeze(-2)


def _of_one_row(option: Any, neutral: int) -> Any:
    """An option of a 1-D convolution, as that of a 2-D one."""
    if isinstance(option, str):
        return option
    if isinstance(option, tuple | list) and len(option) != 1:
        raise tw.ShapeError(f"an option of a 1-D convolution has one entry, and got {option!r:.80}")
    return neutral, option[0] if isinstance(option, tuple | list) else option


def _operator(parameters: str, allocate: Callable[..., Tensor]) -> Callable[[Callable[..., Tensor]], Operator]:
    """`allocate` takes the same arguments as the function, and gives an unfilled tensor like its result."""
    return lambda run: Operator(run.__name__.lstrip("_"), f"({parameters}) -> Tensor", run, allocate)


def _integer(value: Any, name: str) -> int:
    """A tensor is no option, since a tracer would take its value for a constant."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer | torch.SymInt):
        raise tw.TileTypeError(f"{name} must be an integer, and got {value!r:.80}")
    number = operator.index(value)
    if abs(number) >= 2**63:
        raise tw.ShapeError(f"{name} must fit in 64 bits, and got {number}")
    return number


def _integers(value: Any, name: str) -> list[int]:
    return [_integer(one, name) for one in (value if isinstance(value, tuple | list) else [value])]


def _save_inputs(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    """Keeps the two factors of a product, the shape of its bias, and its options."""
    ctx.save_for_backward(*inputs[:2])
    ctx.bias_shape = inputs[2].shape if len(inputs) > 2 and inputs[2] is not None else None
    ctx.options = inputs[3:]


# Convolutions. `extra` is the output padding of a transposed one, and None for the other kind.

_OPTIONS = "int[] stride, int[] sides, str named_padding, int[] dilation, int groups, int[]? extra"


def _flat_options(stride: Any, padding: Any, dilation: Any, groups: Any) -> tuple[Any, ...]:
    """In types that a schema has. Padding is a name such as "same", or the sides before and after each axis."""
    sides, named_padding = ([], padding) if isinstance(padding, str) else (_sides(padding), "")
    return (
        _integers(stride, "stride"),
        sides,
        named_padding,
        _integers(dilation, "dilation"),
        _integer(groups, "groups"),
    )


def _sides(padding: Any) -> list[int]:
    sides = []
    for entry in padding if isinstance(padding, tuple | list) else [padding]:
        pair = entry if isinstance(entry, tuple | list) else (entry, entry)
        if len(pair) != 2:
            raise tw.ShapeError(f"an axis is padded by an integer or a pair (before, after), and got {entry!r:.80}")
        sides += _integers(pair, "padding")
    return sides


def _keywords(stride: Any, sides: Any, named_padding: str, dilation: Any, groups: int, extra: Any) -> dict[str, Any]:
    """The options as `ops` takes them. It checks their values."""
    padding = named_padding or tuple(zip(sides[::2], sides[1::2]))
    keywords = {"stride": tuple(stride), "padding": padding, "dilation": tuple(dilation), "groups": groups}
    if extra is not None:
        keywords["output_padding"] = tuple(extra)
    return keywords


def _empty_image(x: Tensor, weight: Tensor, _bias: object, *flat: Any) -> Tensor:
    shape_of: Any = ops.conv2d_shape if flat[-1] is None else ops.conv_transpose2d_shape
    shape = shape_of(tuple(x.shape), tuple(weight.shape), **_keywords(*flat))
    result: Tensor = shortcut.empty(x, shape, _format(x, weight))
    return result


def _format(x: Tensor, weight: Tensor) -> torch.memory_format:
    channels_last = x.ndim == 4 and any(0 < steps[1] < steps[2] for steps in map(shortcut.strides, (x, weight)))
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
        column_sums(dy.movedim(-3, -1)) if needs[2] else None,
        *[None] * len(ctx.options),
    )


def _save_factors(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[3:]


def _conv_grad_input_backward(ctx: Any, ddx: Tensor) -> Gradients:
    """A convolution is linear in each factor, so its second derivatives are the same three operators."""
    (_, weight, dy), needs = ctx.saved_tensors, ctx.needs_input_grad
    dweight = _conv_grad_weight(ddx, weight, dy, *ctx.options) if needs[1] else None
    return None, dweight, _conv(ddx, weight, None, *ctx.options) if needs[2] else None, *[None] * len(ctx.options)


def _conv_grad_weight_backward(ctx: Any, ddweight: Tensor) -> Gradients:
    (x, _, dy), needs = ctx.saved_tensors, ctx.needs_input_grad
    dx = _conv_grad_input(x, ddweight, dy, *ctx.options) if needs[0] else None
    return dx, None, _conv(x, ddweight, None, *ctx.options) if needs[2] else None, *[None] * len(ctx.options)


_conv.register_autograd(_conv_backward, setup_context=_save_inputs)
_conv_grad_input.register_autograd(_conv_grad_input_backward, setup_context=_save_factors)
_conv_grad_weight.register_autograd(_conv_grad_weight_backward, setup_context=_save_factors)
_conv.cast_under_autocast(in_autocast_type)


# Matrix products


def _empty_product(a: Tensor, b: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # type: ignore[no-untyped-call]
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return a.new_empty((*batch, *a.shape[-2:-1], *columns))


@_operator("Tensor a, Tensor b", _empty_product)
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    result: Tensor = ops.matmul(a, b)
    return result


@_operator("Tensor x, Tensor weight, Tensor? bias", lambda x, w, _: x.new_empty((*x.shape[:-1], *w.shape[:-1])))
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = ops.linear(x, weight, bias)
    return result


def _rows(value: Tensor) -> Tensor:
    return value.reshape(math.prod(value.shape[:-1]), value.shape[-1])


def _matmul_backward(ctx: Any, dy: Tensor) -> Gradients:
    (a, b), needs = ctx.saved_tensors, ctx.needs_input_grad
    left, right = a, b
    if b.ndim == 1:  # a vector is a matrix of one column here, and of one row on the left
        right, dy = b.unsqueeze(-1), dy.unsqueeze(-1)
    if a.ndim == 1:
        left, dy = a.unsqueeze(0), dy.unsqueeze(-2)
    da = sum_to(_matmul(dy, right.mT), left.shape).reshape(a.shape) if needs[0] else None
    if right.ndim == 2:  # the product itself can sum over the batch
        left, dy = _rows(left), _rows(dy)
    db = sum_to(_matmul(left.mT, dy), right.shape).reshape(b.shape) if needs[1] else None
    return da, db


def _linear_backward(ctx: Any, dy: Tensor) -> Gradients:
    (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
    matrix, rows = (weight, dy) if weight.ndim == 2 else (weight.unsqueeze(0), dy.unsqueeze(-1))
    return (
        _matmul(rows, matrix) if needs[0] else None,
        _matmul(_rows(rows).mT, _rows(x)).reshape(weight.shape) if needs[1] else None,
        sum_to(dy, ctx.bias_shape) if needs[2] else None,
    )


_matmul.register_autograd(_matmul_backward, setup_context=_save_inputs)
_linear.register_autograd(_linear_backward, setup_context=_save_inputs)
_matmul.cast_under_autocast(in_autocast_type)
_linear.cast_under_autocast(in_autocast_type)


# Softmax


def _axis(axis: int | None, dim: int | None) -> int:
    if axis is not None and dim is not None:
        raise tw.TileTypeError(f"axis and dim are two names for one option, and got both: {axis!r} and {dim!r}")
    if axis is not None:
        return _integer(axis, "axis")
    return -1 if dim is None else _integer(dim, "dim")


@_operator("Tensor x, int axis, bool log", lambda x, *_: torch.empty_like(x))
def _softmax(x: Tensor, axis: int, log: bool) -> Tensor:
    result: Tensor = (ops.log_softmax if log else ops.softmax)(x, axis, out=shortcut.empty_like(x))
    return result


@_operator("Tensor y, Tensor dy, int axis, bool log", lambda y, *_: torch.empty_like(y))
def _softmax_grad(y: Tensor, dy: Tensor, axis: int, log: bool) -> Tensor:
    result: Tensor = (ops.log_softmax_grad if log else ops.softmax_grad)(y, dy, axis, out=torch.empty_like(y))
    return result


def _save_output(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(output)
    ctx.options = inputs[1:]


def _softmax_backward(ctx: Any, dy: Tensor) -> Gradients:
    (y,), (axis, log) = ctx.saved_tensors, ctx.options
    if not torch.is_grad_enabled():
        return _softmax_grad(y, dy, axis, log), None, None
    # For a second derivative: the same kernel, as an op that has a gradient itself.
    rows = (torch.atleast_1d(one).movedim(axis, -1) for one in (y, dy))  # type: ignore[no-untyped-call]
    dx = kernel_op("softmax", "log_softmax_grad" if log else "softmax_grad")(*rows)
    return dx.movedim(-1, axis).reshape(y.shape), None, None


_softmax.register_autograd(_softmax_backward, setup_context=_save_output)
