"""Differentiable pools, padding, resizing and `conv3d`. Each is as its namesake in `ops`, whose checks it shares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import tilewright as tw
from tilewright.ops import _conv, _padding, _pooling, _resize
from tilewright.ops._arguments import Library, flag, integer
from tilewright.torch.library import along_last_axis, in_autocast_type, in_format_of, kept_whole, kernel_op, shape_of


def _batched(x: Tensor, rank: int, function: Callable[[Tensor], Tensor]) -> Tensor:
    """For a function of a batch of images with so many spatial axes."""
    if x.ndim not in (rank + 1, rank + 2):
        axes = ", ".join("dhw"[-rank:])
        raise tw.ShapeError(f"input must have the axes (n, c, {axes}) or (c, {axes}), and got the shape {shape_of(x)}")
    return function(x) if x.ndim == rank + 2 else function(x[None])[0]


@kept_whole
def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    if torch.is_autocast_enabled("cpu"):
        input, weight, bias = in_autocast_type([input, weight, bias])
    if weight.ndim != 5:
        raise tw.ShapeError(f"weight must have the axes (o, i, d, h, w), and got the shape {shape_of(weight)}")

    def convolve(x: Tensor) -> Any:
        _, _, plan = _conv.plan_call(3, shape_of(x), shape_of(weight), stride, padding, dilation, groups, "direct")
        return kernel_op("conv", "_volume")(x, weight, bias, *plan.options)

    return _batched(input, 3, convolve)


@kept_whole
def max_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """Equal elements of a window share its gradient, where PyTorch gives it all to the first."""
    if flag(return_indices, "return_indices"):
        raise tw.TileTypeError("max_pool2d does not support return_indices=True")
    ceil_mode = flag(ceil_mode, "ceil_mode")

    def pool(x: Tensor) -> Any:
        found = _pooling.windows_of(shape_of(x), kernel_size, stride, padding, dilation, ceil_mode)
        options = (*found.taps, *found.stride, *found.padding, *found.dilation, ceil_mode)
        return kernel_op("pooling", "max_pool2d")(x, *map(_constant, options))

    return _batched(input, 2, pool)


@kept_whole
def avg_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    divisor = None if divisor_override is None else integer(divisor_override, "divisor_override")
    if divisor == 0:
        raise tw.ShapeError("divisor_override must not be 0")
    ceil_mode = flag(ceil_mode, "ceil_mode")

    def pool(x: Tensor) -> Any:
        found = _pooling.windows_of(shape_of(x), kernel_size, stride, padding, 1, ceil_mode)
        options = (*found.taps, *found.stride, *found.padding, ceil_mode, flag(count_include_pad, "count_include_pad"))
        return kernel_op("pooling", "avg_pool2d")(x, *map(_constant, options), divisor)

    return _batched(input, 2, pool)


def _constant(option: Any) -> Any:
    """A `const` argument. Where it follows from a traced size, the trace then holds for that size."""
    return option if isinstance(option, bool) else int(option)


@kept_whole
def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    def pool(x: Tensor) -> Any:
        return kernel_op("pooling", "adaptive_avg_pool2d")(x, *_pooling.adaptive_size(shape_of(x), output_size))

    return _batched(input, 2, pool)


@kept_whole
def pad(input: Tensor, pad: Any, mode: str = "constant", value: float | None = None) -> Tensor:
    _padding.check_filling(mode, value)
    passes = _padding.passes_of(shape_of(input), pad, mode)
    x = input.to(torch.uint8) if input.dtype is torch.bool else input
    filling = float(value or 0) if x.is_floating_point() else int(value or 0)
    for number, (amounts, _) in enumerate(passes):  # the kernel pads two axes
        done = list(range(x.ndim - 2 * number, x.ndim))
        moved = x.movedim(done, list(range(len(done))))
        options = (*amounts, getattr(Library("padding"), mode.upper()), filling)
        padded = kernel_op("padding", "pad")(moved if moved.ndim > 1 else moved[None], *options)
        x = (padded if moved.ndim > 1 else padded[0]).movedim(list(range(len(done))), done)
    return in_format_of(x.to(input.dtype), input) if passes else input.clone()


@kept_whole
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    antialias = flag(antialias, "antialias")
    _resize.check_mode(mode, shape_of(input), align_corners is not None, antialias)
    if not input.is_floating_point() and not mode.startswith("nearest"):
        raise tw.TileTypeError(f"mode={mode!r} needs floats, and input holds {input.dtype}")
    size = tuple(size) if isinstance(size, torch.Size) else size
    options = (size, scale_factor, mode, flag(recompute_scale_factor, "recompute_scale_factor"), antialias)
    sizes, steps = _resize.sampling(shape_of(input)[2:], *options)
    corners = flag(align_corners, "align_corners")
    if input.ndim == 4 and mode in ("nearest", "bilinear") and not antialias and input.is_floating_point():
        result: Tensor = kernel_op("resize", "interpolate")(input, *sizes, mode == "bilinear", corners, *steps)
        return result

    x = input
    between = input.dtype if mode.startswith("nearest") else torch.promote_types(input.dtype, torch.float32)
    for axis, count, step in zip(reversed(range(x.ndim)), reversed(sizes), reversed(steps)):
        if not antialias or count != x.shape[axis]:  # as in PyTorch, an axis that keeps its size is not filtered
            name, arguments = _resize.axis_kernel(mode, antialias, count, corners, step)
            op = kernel_op("resize", name, T=between)
            x = along_last_axis(lambda rows: op(rows, *arguments), x, axis)  # noqa: B023 (it is called at once)
    return input.clone() if x is input else in_format_of(x.to(input.dtype).contiguous(), input)
