"""Max and average pools over images."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._arguments import Library, Shape, flag, integer, memoised, op, per_axis
from tilewright.ops._layouts import Frame
from tilewright.ops._types import computed_type
from tilewright.ops._windows import known

_KERNELS = Library("pooling")

# A small window gets a build of its own, which is up to three times as fast. Others share a few.
_SMALL_TAPS = 7
_SMALL_STEPS = range(1, 5)
_COLUMN_STEPS = (1, 2)  # at which even a large window gains from knowing them, as vectors then run along rows
_BLOCK_WIDTHS = (1, 2, 3, 4, 5, 6, 7, 8, 16)  # likewise; each row of such a window is a vector or two


class _Windows(NamedTuple):
    """Each field but the result's shape has an entry for each of the two axes."""

    taps: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    shape: Shape
    is_small: bool
    are_blocks: bool  # they lie side by side, and within the image

    @property
    def known_width(self) -> int:
        """That of a block, unless a row has only one, whose width then most likely follows the image's."""
        return known(self.taps[1], _BLOCK_WIDTHS) if self.shape[3] > 1 else 0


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
    if flag(return_indices, "return_indices"):
        raise tw.TileTypeError("max_pool2d does not support return_indices=True")
    frame = Frame(input, 2)
    ceil_mode = flag(ceil_mode, "ceil_mode")
    windows = windows_of(frame.image.shape, kernel_size, stride, padding, dilation, ceil_mode)
    options = (*windows.taps, *windows.stride, *windows.padding, *windows.dilation)
    if windows.is_small:
        return frame.run(_KERNELS.max_pool2d, (*options, ceil_mode), windows.shape, out, backend)
    if windows.are_blocks:
        return frame.run(_KERNELS._max_of_blocks, (*windows.taps, windows.known_width), windows.shape, out, backend)
    arguments = (*windows.shape[2:], *options, known(windows.stride[1], _COLUMN_STEPS))
    return frame.run(_KERNELS._max_of_any_window, arguments, windows.shape, out, backend)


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
    frame = Frame(input, 2)
    ceil_mode = flag(ceil_mode, "ceil_mode")
    windows = windows_of(frame.image.shape, kernel_size, stride, padding, 1, ceil_mode)
    divisor = None if divisor_override is None else integer(divisor_override, "divisor_override")
    if divisor == 0:
        raise tw.ShapeError("divisor_override must not be 0")
    options = (*windows.taps, *windows.stride, *windows.padding)
    counting = (flag(count_include_pad, "count_include_pad"), divisor)
    if windows.is_small:
        return frame.run(_KERNELS.avg_pool2d, (*options, ceil_mode, *counting), windows.shape, out, backend)
    if windows.are_blocks:
        block = (*windows.taps, divisor or math.prod(windows.taps), windows.known_width)
        return frame.run(_KERNELS._mean_of_blocks, block, windows.shape, out, backend)
    zero = computed_type(input.dtype).type(0)
    arguments = (*windows.shape[2:], *options, *counting, zero, known(windows.stride[1], _COLUMN_STEPS))
    return frame.run(_KERNELS._mean_of_any_window, arguments, windows.shape, out, backend)


@op("input")
def adaptive_avg_pool2d(input: Any, output_size: Any, *, out: Any = None, backend: str | None = None) -> Any:
    """The means of windows that cover the image evenly. The result has the layout and axes of `input`.

    Args:
        input: `[n, c, h, w]` or `[c, h, w]`. A Tensor has axes of these names, in any order.
        output_size: an integer, or one for each axis, where `None` keeps that axis's size.
    """
    frame = Frame(input, 2)
    sizes = adaptive_size(frame.image.shape, output_size)
    return frame.run(_KERNELS.adaptive_avg_pool2d, sizes, (*frame.image.shape[:2], *sizes), out, backend)


@memoised
def windows_of(shape: Shape, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> _Windows:
    taps = per_axis(kernel_size, 2, "kernel_size", 1)
    strides = taps if stride is None or (isinstance(stride, tuple) and not stride) else per_axis(stride, 2, "stride", 1)
    pads, dilations = per_axis(padding, 2, "padding", 0), per_axis(dilation, 2, "dilation", 1)
    if any(2 * pad > count for pad, count in zip(pads, taps)):
        raise tw.ShapeError(f"padding must be at most half of kernel_size, and got {pads} for {taps}")
    _check_not_empty(shape)
    counts = []
    for size, count, step, pad, gap in zip(shape[2:], taps, strides, pads, dilations):
        room = size + 2 * pad - gap * (count - 1) - 1
        if ceil_mode:  # a last window may hang over the end, if it starts before the padding there
            counts.append(1 + min(-(-room // step), (size + pad - 1) // step))
        else:
            counts.append(1 + room // step)
    if min(counts) < 1:
        raise tw.ShapeError(
            f"kernel_size {taps} with dilation {dilations} does not fit an image of {shape[2:]} with padding {pads}"
        )
    # A window as long as the image has most likely been derived from it, and so will change with it.
    spans_image = any(count == size > 1 for count, size in zip(taps, shape[2:]))
    is_small = max(taps) <= _SMALL_TAPS and all(step in _SMALL_STEPS for step in (*strides, *dilations))
    adjacent = all(step == size or count == 1 for step, size, count in zip(strides, taps, counts))
    fitting = [size // count for size, count in zip(shape[2:], taps)]
    are_blocks = adjacent and counts == fitting and pads == (0, 0) and dilations == (1, 1)
    return _Windows(taps, strides, pads, dilations, (*shape[:2], *counts), is_small and not spans_image, are_blocks)


@memoised
def adaptive_size(shape: Shape, output_size: Any) -> Shape:
    _check_not_empty(shape)
    if isinstance(output_size, tuple) and len(output_size) == 2:
        output_size = tuple(old if new is None else new for old, new in zip(shape[2:], output_size))
    return per_axis(output_size, 2, "output_size", 0)


def _check_not_empty(shape: Shape) -> None:
    if 0 in shape[2:]:
        raise tw.ShapeError(f"a pool needs an image with at least one element, and got one of {shape[2:]}")
