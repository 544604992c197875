"""Max and average pools over images."""

from __future__ import annotations

from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arguments import Library, Operand, Shape, integer, memoised, op, per_axis
from tilewright.ops._views import Frame

_KERNELS = Library("pooling")


@op("input")
def max_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The greatest float or integer of each window; NaN wins. The result has the layout and axes of `input`.

    Args:
        input: `[n, c, h, w]` or `[c, h, w]`. A Tensor has axes of these names, in any order.
        kernel_size: an integer, or one for each axis, as are `stride`, `padding` and `dilation`.
        stride: by default `kernel_size`.
        padding: at most half of `kernel_size`.
        ceil_mode: keeps a last window that hangs over the end, unless it would start in the padding.
        return_indices: must be `False`.
    """
    if return_indices:
        raise tw.TileTypeError("max_pool2d does not support return_indices=True")
    frame, x = _image(input)
    options, shape = _windows(x.shape, kernel_size, stride, padding, dilation, bool(ceil_mode))
    return _run(_KERNELS.max_pool2d, frame, x, (*options, bool(ceil_mode)), shape, out, backend)


@op("input")
def avg_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The mean of each window, with the windows of `max_pool2d`. The result has the layout and axes of `input`.

    Args:
        count_include_pad: counts the padding as zeros. What hangs over it under `ceil_mode` is never counted.
        divisor_override: divides each window's sum by this, and not by its count.
    """
    frame, x = _image(input)
    windows, shape = _windows(x.shape, kernel_size, stride, padding, 1, bool(ceil_mode))
    divisor = None if divisor_override is None else integer(divisor_override, "divisor_override")
    if divisor == 0:
        raise tw.ShapeError("divisor_override must not be 0")
    options = (*windows[:6], bool(ceil_mode), bool(count_include_pad), divisor)
    return _run(_KERNELS.avg_pool2d, frame, x, options, shape, out, backend)


@op("input")
def adaptive_avg_pool2d(input: Any, output_size: Any, *, out: Any = None, backend: str | None = None) -> Any:
    """The means of windows that cover the image evenly. The result has the layout and axes of `input`.

    Args:
        input: `[n, c, h, w]` or `[c, h, w]`. A Tensor has axes of these names, in any order.
        output_size: an integer, or one for each axis, where `None` keeps that axis's size.
    """
    frame, x = _image(input)
    sizes = _output_size(x.shape, output_size)
    return _run(_KERNELS.adaptive_avg_pool2d, frame, x, sizes, (*x.shape[:2], *sizes), out, backend)


def _image(input: Operand) -> tuple[Frame | None, Operand]:
    """The input as (n, c, h, w), and its frame unless it is such an array already."""
    if type(input) is np.ndarray and input.ndim == 4:
        return None, input
    frame = Frame(input, 2)
    return frame, frame.image


def _run(
    kernel: tw.Kernel, frame: Frame | None, x: Operand, options: Any, shape: Shape, out: Any, backend: str | None
) -> Any:
    if frame is None and out is None:
        return kernel(x, *options, backend=backend)
    frame = frame or Frame(x, 2)
    result = kernel(x, *options, out=frame.destination(out, shape), backend=backend)
    return frame.result(result) if out is None else out


@memoised
def _windows(
    shape: Shape, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[Shape, Shape]:
    """The taps, strides, paddings and dilations in a row, and the result's shape."""
    taps = per_axis(kernel_size, 2, "kernel_size", 1)
    strides = taps if stride is None or (isinstance(stride, tuple) and not stride) else per_axis(stride, 2, "stride", 1)
    pads, dilations = per_axis(padding, 2, "padding", 0), per_axis(dilation, 2, "dilation", 1)
    if any(2 * pad > count for pad, count in zip(pads, taps)):
        raise tw.ShapeError(f"padding must be at most half of kernel_size, and got {pads} for {taps}")
    _check_not_empty(shape)
    counts = []
    for size, count, step, pad, gap in zip(shape[2:], taps, strides, pads, dilations):
        room = size + 2 * pad - gap * (count - 1) - 1
        counts.append(1 + (min(-(-room // step), (size + pad - 1) // step) if ceil_mode else room // step))
    if min(counts) < 1:
        raise tw.ShapeError(
            f"kernel_size {taps} with dilation {dilations} does not fit an image of {shape[2:]} with padding {pads}"
        )
    return (*taps, *strides, *pads, *dilations), (*shape[:2], *counts)


@memoised
def _output_size(shape: Shape, output_size: Any) -> Shape:
    _check_not_empty(shape)
    if isinstance(output_size, tuple) and len(output_size) == 2:
        output_size = tuple(old if new is None else new for old, new in zip(shape[2:], output_size))
    return per_axis(output_size, 2, "output_size", 0)


def _check_not_empty(shape: Shape) -> None:
    if 0 in shape[2:]:
        raise tw.ShapeError(f"a pool needs an image with at least one element, and got one of {shape[2:]}")
