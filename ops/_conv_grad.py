"""The gradients of `conv2d` and `conv_transpose2d`. Each of the two is the other's gradient with respect to input."""

from __future__ import annotations

from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops import _winograd
from tilewright.ops._arguments import Library, Operand, Shape, memoised, op, per_axis
from tilewright.ops._conv import ConvPlan, choose_kernel, conv2d, run
from tilewright.ops._conv_transpose import TransposedPlan, choose_transposed_kernel, run_transposed
from tilewright.ops._layouts import Frame
from tilewright.ops._views import as_array, positional
from tilewright.ops._windows import (
    Options,
    Windows,
    check_channels,
    filters,
    parse_options,
    parse_shape,
    place,
    place_transposed,
)

_KERNELS = Library("conv_grad")


def _forward(x: Shape, weight: Shape, dy: Shape, given: Any) -> tuple[Options, Windows]:
    """The options and windows of the `conv2d` whose result has the gradient `dy`."""
    options = parse_options(2, *given)
    check_channels(x[1], "the input", weight, options.groups)
    windows = place(options, x[2:], weight[2:], 2)
    _check_gradient(dy, (x[0], weight[0], *windows.counts), "conv2d")
    return options, windows


def _forward_transposed(x: Shape, weight: Shape, dy: Shape, given: Any, extra: Any) -> tuple[Options, Windows]:
    """The same for `conv_transpose2d`, where `dy` shows what `output_padding` was."""
    options = parse_options(2, *given)
    check_channels(x[1], "the input", weight, options.groups, transposed=True)
    if extra is None:
        most = tuple(max(pair) - 1 for pair in zip(options.stride, options.dilation))
        _, largest = place_transposed(options, x[2:], weight[2:], most, 2)
        needed = (size - (top - more) for size, top, more in zip(dy[2:], largest, most))
        extra = tuple(min(max(amount, 0), more) for amount, more in zip(needed, most))
    windows, sizes = place_transposed(options, x[2:], weight[2:], per_axis(extra, 2, "output_padding", 0), 2)
    _check_gradient(dy, (x[0], weight[1] * options.groups, *sizes), "conv_transpose2d")
    return options, windows


def _check_gradient(dy: Shape, result: Shape, name: str) -> None:
    if dy != result:
        raise tw.ShapeError(f"dy has the sizes {dy} along (n, c, h, w), and with these options {name} gives {result}")


@memoised
def _plan_input(x: Shape, weight: Shape, dy: Shape, *given: Any) -> tuple[Options, Windows, TransposedPlan]:
    options, windows = _forward(x, weight, dy, given)
    return options, windows, choose_transposed_kernel(x, weight, options.groups, windows)


@memoised
def _plan_weight(x: Shape, weight: Shape, dy: Shape, *given: Any) -> ConvPlan:
    options, windows = _forward(x, weight, dy, given)
    return choose_kernel(x, weight, options.groups, windows)


@memoised
def _plan_transposed(x: Shape, weight: Shape, dy: Shape, extra: Any, *given: Any) -> ConvPlan:
    options, windows = _forward_transposed(x, weight, dy, given, extra)
    return choose_kernel(dy, weight, options.groups, windows)


def _weight_sizes(weight_shape: Any, channels: str, out: Operand | None) -> Shape:
    shape, axes = parse_shape(weight_shape, "weight_shape"), (*channels, "h", "w")
    if len(shape) != 4:
        raise tw.ShapeError(f"weight_shape must have sizes for ({', '.join(axes)}), and got {shape}")
    if out is not None and out.shape != shape:
        raise tw.ShapeError(f"out must have the shape {shape}, and got {out.shape}")
    return shape if out is None else filters(out, 2, channels, "out").shape


def _run_weight(
    plan: ConvPlan, shape: Shape, wide: Operand, narrow: Operand, channels: str, out: Any, backend: str | None
) -> Any:
    """The derived gradient of the convolution from `wide` to `narrow`, which does not read the weight."""
    destination = None if out is None else filters(out, 2, channels, "out")
    if isinstance(destination, tw.Tensor):
        destination = tw.tensor(destination, "oihw")
    weight = np.broadcast_to(np.zeros((), wide.dtype), shape)
    gradient = tw.grad(plan.kernel, "weight")
    result = gradient(wide, weight, None, None, "identity", *plan.options, narrow, out=destination, backend=backend)
    return tw.tensor(result, channels + "hw") if tw.Tensor in (type(wide), type(narrow)) else result


def _as_convolution(
    options: Options, windows: Windows, dy: Operand, weight: Operand, out: Any, backend: str | None
) -> Operand | None:
    """At stride 1 the input's gradient is a convolution by the flipped weight, which Winograd's algorithm can do."""
    padding = tuple(tuple(2 * gap - side for side in pair) for gap, pair in zip(windows.dilation, windows.padding))
    if not _winograd.suits(dy.dtype, weight.shape, options) or min(min(padding[0]), min(padding[1])) < 0:
        return None
    flipped, non_finite = _KERNELS._flipped(positional(weight, "weight"), backend=backend)
    if np.asarray(non_finite):  # the padding's zeros would spread it
        return None
    result: Operand = conv2d(dy, as_array(flipped), None, 1, padding, windows.dilation, out=out, backend=backend)
    return result


@op("weight", "dy")
def conv2d_grad_input(
    input_shape: Any,
    weight: Any,
    dy: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The gradient of the input of `conv2d`, in the layout and axes of `dy`. The options are those of that call.

    It uses Winograd's algorithm for the filters that `conv2d` uses it for.

    Args:
        input_shape: the input's sizes, in the order in which `dy` lists its axes.
        dy: the gradient of the result.
    """
    if isinstance(dy, np.ndarray):
        np.asarray(dy)  # the weight's values pick the kernel, so no recording can succeed: this ends an attempt early
    frame, weight = Frame(dy, 2, "dy"), filters(weight, 2)
    shape = frame.kernels_shape(parse_shape(input_shape, "input_shape"), "input_shape")
    options, windows, plan = _plan_input(shape, weight.shape, frame.image.shape, stride, padding, dilation, groups)
    result = _as_convolution(options, windows, dy, weight, out, backend)
    return run_transposed(plan, frame, weight, None, out, backend) if result is None else result


@op("x", "dy")
def conv2d_grad_weight(
    x: Any,
    weight_shape: Any,
    dy: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The gradient of the weight of `conv2d`. The options are those of that call.

    The result is row-major `[o, i, h, w]`, and a Tensor if `x` or `dy` is. For another layout, pass
    `out=tw.empty_like(weight)`.

    Args:
        x: the input.
        weight_shape: the sizes `(o, i, h, w)`; or with `out=`, its shape.
        dy: the gradient of the result.
    """
    frame = Frame(x, 2, "x")
    dy, shape = frame.view(dy, "dy"), _weight_sizes(weight_shape, "oi", out)
    plan = _plan_weight(frame.image.shape, shape, dy.shape, stride, padding, dilation, groups)
    return _run_weight(plan, shape, frame.image, dy, "oi", out, backend)


@op("weight", "dy")
def conv_transpose2d_grad_input(
    input_shape: Any,
    weight: Any,
    dy: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    output_padding: Any = None,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The gradient of the input of `conv_transpose2d`, in the layout and axes of `dy`. The options are that call's.

    Args:
        input_shape: the input's sizes, in the order in which `dy` lists its axes.
        dy: the gradient of the result.
        output_padding: follows from the shape of `dy`, and is checked against it if given.
    """
    frame, weight = Frame(dy, 2, "dy"), filters(weight, 2, "io")
    shape = frame.kernels_shape(parse_shape(input_shape, "input_shape"), "input_shape")
    given = (output_padding, stride, padding, dilation, groups)
    plan = _plan_transposed(shape, weight.shape, frame.image.shape, *given)
    return run(plan, frame, weight, None, None, None, out, backend)


@op("x", "dy")
def conv_transpose2d_grad_weight(
    x: Any,
    weight_shape: Any,
    dy: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    output_padding: Any = None,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The gradient of the weight of `conv_transpose2d`. The options are those of that call.

    The result is row-major `[i, o, h, w]`, and a Tensor if `x` or `dy` is. For another layout, pass
    `out=tw.empty_like(weight)`.

    Args:
        x: the input.
        weight_shape: the sizes `(i, o, h, w)`; or with `out=`, its shape.
        dy: the gradient of the result.
        output_padding: follows from the shape of `dy`, and is checked against it if given.
    """
    frame = Frame(x, 2, "x")
    dy, shape = frame.view(dy, "dy"), _weight_sizes(weight_shape, "io", out)
    given = (output_padding, stride, padding, dilation, groups)
    plan = _plan_transposed(frame.image.shape, shape, dy.shape, *given)
    return _run_weight(plan, shape, dy, frame.image, "io", out, backend)
