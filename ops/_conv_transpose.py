"""Transposed convolutions."""

from __future__ import annotations

from typing import Any

from tilewright.ops._arguments import Library, Operand, Shape, memoised, op, per_axis
from tilewright.ops._conv import Plan
from tilewright.ops._views import Frame, check_shape
from tilewright.ops._windows import Windows, check_channels, filters, parse_options, place_transposed

_KERNELS = Library("conv_transpose")


def choose_transposed_kernel(shape: Shape, weight: Shape, groups: int, windows: Windows) -> Plan:
    """Picks the kernel for every transposed convolution, given the shape of its result."""
    constants = (*shape[2:], *windows.stride, *windows.dilation, *(before for before, _ in windows.padding))
    if groups > 1 and weight[1] == 1 and weight[0]:
        return Plan(_KERNELS._transposed_depthwise, (*constants, weight[0] // groups), shape)
    return Plan(_KERNELS._transposed, (*constants, groups), shape)


def run_transposed(plan: Plan, frame: Frame, weight: Operand, bias: Any, out: Any, backend: str | None) -> Any:
    """Takes the weight with its input channels first."""
    destination = frame.destination(out, plan.shape)
    result = plan.kernel(frame.image, weight, bias, *plan.constants, out=destination, backend=backend)
    return frame.result(result) if out is None else out


@memoised
def _plan(
    rank: int, x: Shape, weight: Shape, stride: Any, padding: Any, extra: Any, groups: Any, dilation: Any
) -> Plan:
    options = parse_options(rank, stride, padding, dilation, groups)
    check_channels(x[1], "input", weight, options.groups, transposed=True)
    extra = (0,) * (rank == 1) + per_axis(extra, rank, "output_padding", 0)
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
