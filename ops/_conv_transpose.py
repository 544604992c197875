"""Transposed convolutions."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.ops._arguments import Library, Operand, Shape, memoised, op, per_axis
from tilewright.ops._layouts import Frame
from tilewright.ops._views import check_shape, positional
from tilewright.ops._windows import Windows, check_channels, filters, group_arguments, parse_options, place_transposed

_KERNELS = Library("conv_transpose")


class TransposedPlan(NamedTuple):
    kernel: tw.Kernel
    options: Shape  # the kernel's last arguments
    non_finite_options: Shape  # those of the kernel for weights that are not all finite
    shape: Shape  # of the result


def choose_transposed_kernel(shape: Shape, weight: Shape, groups: int, windows: Windows) -> TransposedPlan:
    """Picks the kernel for every transposed convolution, given the shape of its result."""
    place = (*shape[2:], *windows.before)
    non_finite = (*place, *windows.stride, *windows.dilation, groups)
    if groups > 1 and weight[1] == 1 and weight[0]:
        return TransposedPlan(_KERNELS._transposed_depthwise, (*place, *windows.steps, groups), non_finite, shape)
    return TransposedPlan(_KERNELS._transposed, (*place, *windows.steps, *group_arguments(groups)), non_finite, shape)


def run_transposed(plan: TransposedPlan, frame: Frame, weight: Operand, bias: Any, out: Any, backend: Any) -> Any:
    """Takes the weight with its input channels first."""
    kernel, options = plan.kernel, plan.options
    if np.asarray(_KERNELS._count_non_finite(positional(weight, "weight"), backend=backend)):
        kernel, options = _KERNELS._transposed_non_finite, plan.non_finite_options
    return frame.run(kernel, (weight, bias, *options), plan.shape, out, backend)


@memoised
def _plan(
    rank: int, x: Shape, weight: Shape, stride: Any, padding: Any, extra: Any, groups: Any, dilation: Any
) -> TransposedPlan:
    options = parse_options(rank, stride, padding, dilation, groups)
    check_channels(x[1], "input", weight, options.groups, transposed=True)
    extra = per_axis(extra, rank, "output_padding", 0)
    if rank == 1:
        extra = (0, *extra)
    windows, sizes = place_transposed(options, x[2:], weight[2:], extra, rank)
    return choose_transposed_kernel((x[0], weight[1] * options.groups, *sizes), weight, options.groups, windows)


def _transpose(rank: int, input: Operand, weight: Operand, bias: Any, given: Any, out: Any, backend: Any) -> Any:
    frame, weight = Frame(input, rank), filters(weight, rank, "io")
    plan = _plan(rank, frame.image.shape, weight.shape, *given)
    if bias is not None:
        check_shape(bias, plan.shape[1:2], "bias")
    return run_transposed(plan, frame, weight, bias, out, backend)


@op("input", "weight", "bias")
def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """A transposed convolution over images. The result has the layout and axes of `input`.

    Each input element adds a copy of the filter, scaled by it, to the result, `stride` apart from its neighbours'.

    Args:
        input: `[n, c, h, w]` or `[c, h, w]`. A Tensor has axes of these names, in any order.
        weight: `[i, o, h, w]`, where `i` is `c` and `o` the output channels of one group. A Tensor has axes of these
            names, in any order.
        bias: `[groups * o]`.
        stride: an integer, or one for each axis.
        padding: what is cropped from the result, in the forms that `conv2d` takes. `"same"` leaves `size * stride`.
        output_padding: added after the result along each axis; less than `stride` or `dilation`.
        groups: how many independent convolutions share out the channels.
        dilation: the distance between taps: an integer, or one for each axis.
    """
    return _transpose(2, input, weight, bias, (stride, padding, output_padding, groups, dilation), out, backend)


@op("input", "weight", "bias")
def conv_transpose1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """A transposed convolution over sequences, with the options of `conv_transpose2d`.

    Args:
        input: `[n, c, w]` or `[c, w]`. A Tensor has these axes in any order, and may give `w` another name.
        weight: `[i, o, w]`, likewise.
        padding: uneven padding is `((left, right),)`.
    """
    return _transpose(1, input, weight, bias, (stride, padding, output_padding, groups, dilation), out, backend)
