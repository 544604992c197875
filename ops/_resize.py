"""Resampling of sequences, images and volumes."""

from __future__ import annotations

import math
import sys
from typing import Any

import tilewright as tw
from tilewright.ops._arguments import Library, Operand, Shape, as_float, choice, flag, integer, memoised, op
from tilewright.ops._layouts import Frame, keep_layout
from tilewright.ops._types import computed_type, copy, is_float
from tilewright.ops._views import with_last

_KERNELS = Library("resize")

# Each mode's filter in resize.tile, and the number of axes that it is for if it is not for any.
_MODES = {
    "nearest": ("_NEAREST", None),
    "nearest-exact": ("_NEAREST_EXACT", None),
    "linear": ("_LINEAR", 1),
    "bilinear": ("_LINEAR", 2),
    "trilinear": ("_LINEAR", 3),
    "bicubic": ("_CUBIC", 2),
    "area": ("", None),
}
_SMALL_RESULT = 128  # height plus width, up to which PyTorch takes another path for "nearest"

Steps = tuple[float | None, ...]


@op("input")
def interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """Resizes the axes after the channels. The result has the layout and axes of `input`.

    Args:
        input: `[n, c, w]`, `[n, c, h, w]` or `[n, c, d, h, w]`. A Tensor has axes of these names, in any order.
        size: the new size: an integer, or one for each axis.
        scale_factor: instead of `size`, a number or one for each axis. Sizes are rounded down.
        mode: `"nearest"` or `"nearest-exact"`, which take integers too; `"linear"`, `"bilinear"` or `"trilinear"`, by
            the number of axes; `"bicubic"`; or `"area"`.
        align_corners: for the linear and cubic modes, lines up the centres of the corner elements, not their edges.
        recompute_scale_factor: samples by the ratio of the rounded sizes, and not by `scale_factor`.
        antialias: for `"bilinear"` and `"bicubic"`, widens the filter when shrinking.
    """
    rank = input.ndim - 2
    antialias = flag(antialias, "antialias")
    check_mode(mode, input.shape, align_corners is not None, antialias)
    if not is_float(input.dtype) and not mode.startswith("nearest"):
        raise tw.TileTypeError(f"mode={mode!r} needs floats, and input holds {input.dtype}")
    frame = Frame(input, rank)
    x, corners = frame.image, flag(align_corners, "align_corners")
    recompute = flag(recompute_scale_factor, "recompute_scale_factor")
    sizes, steps = sampling(x.shape[-rank:], size, scale_factor, mode, recompute, antialias)
    shape = (*x.shape[:-rank], *sizes)
    if rank == 2 and mode in ("nearest", "bilinear") and not antialias and is_float(x.dtype):
        return frame.run(_KERNELS.interpolate, (*sizes, mode == "bilinear", corners, *steps), shape, out, backend)
    resized = _axis_by_axis(x, sizes, steps, mode, corners, antialias, frame.destination(out, shape), backend)
    return frame.result(resized) if out is None else out


def _axis_by_axis(
    x: Operand, sizes: Shape, steps: Steps, mode: str, corners: bool, antialias: bool, out: Any, backend: str | None
) -> Operand:
    """Every filter here is separable. Between the passes, values keep the precision of the arithmetic."""
    final = x.dtype
    between = final if mode.startswith("nearest") else computed_type(final)
    passes = list(zip(reversed(range(x.ndim)), reversed(sizes), reversed(steps)))
    if antialias:  # as in PyTorch, an axis that keeps its size is not filtered
        passes = [(axis, count, step) for axis, count, step in passes if count != x.shape[axis]]
    if not passes:
        return copy(x, final, x, out, backend)
    for axis, count, step in passes:
        name, options = axis_kernel(mode, antialias, count, corners, step)
        target, dtype = (out, final) if axis == passes[-1][0] else (None, between)
        shape, order = (*x.shape[:axis], count, *x.shape[axis + 1 :]), with_last(axis, x.ndim)
        x = keep_layout(getattr(_KERNELS, name), (x,), options, target, backend, shape=shape, dtype=dtype, order=order)
    return x


def axis_kernel(
    mode: str, antialias: bool, count: int, corners: bool, step: float | None
) -> tuple[str, tuple[Any, ...]]:
    """The name of the kernel that resizes one axis, and its options."""
    if mode == "area":
        return "_area_along_axis", (count,)
    name = "_antialiased_along_axis" if antialias else "_along_axis"
    return name, (count, getattr(_KERNELS, _MODES[mode][0]), corners, step)


def sampling(
    old: Shape, size: Any, scale_factor: Any, mode: str, recompute: bool, antialias: bool
) -> tuple[Shape, Steps]:
    sizes, steps = _sizes(old, size, scale_factor, recompute)
    if steps[0] is not None:
        exact = _exact_ratios(mode, antialias, sizes)
        steps = tuple(None if new / before in exact else step for before, new, step in zip(old, sizes, steps))
    return sizes, steps


def _exact_ratios(mode: str, antialias: bool, sizes: Shape) -> Shape:
    """The ratios of new size to old at which PyTorch, given a row-major input, sets scale_factor aside."""
    if mode == "nearest" and len(sizes) == 2 and sum(sizes) <= _SMALL_RESULT:
        return (1, 2)
    return (1,) if antialias or mode.endswith("linear") else ()


def check_mode(mode: str, shape: Shape, has_align_corners: bool, antialias: bool) -> None:
    rank = _MODES[choice(mode, "mode", tuple(_MODES))][1]
    if len(shape) - 2 not in ((rank,) if rank else (1, 2, 3)):
        wanted = rank + 2 if rank else "3, 4 or 5"
        raise tw.ShapeError(f"mode={mode!r} needs an input with {wanted} axes, and got the shape {shape}")
    if has_align_corners and not rank:
        raise tw.TileTypeError(f"align_corners is for the linear and cubic modes, and got mode={mode!r}")
    if antialias and rank != 2:
        raise tw.TileTypeError(f"antialias is for mode='bilinear' and 'bicubic', and got mode={mode!r}")


@memoised
def _sizes(old: Shape, size: Any, scale_factor: Any, recompute: bool) -> tuple[Shape, Steps]:
    """The new sizes, and each axis's step where it is not just the ratio of its sizes."""
    if (size is None) == (scale_factor is None):
        raise tw.TileTypeError("interpolate needs one of size and scale_factor")
    if size is not None and recompute:
        raise tw.TileTypeError("recompute_scale_factor needs scale_factor, and got size")
    name, given = ("scale_factor", scale_factor) if size is None else ("size", size)
    values = given if isinstance(given, tuple) else (given,) * len(old)
    if len(values) != len(old):
        raise tw.ShapeError(f"{name} must be one number, or one for each axis of {old}, and got {given!r:.80}")
    if 0 in old:
        raise tw.ShapeError(f"interpolate needs at least one element on each axis, and got {old}")
    steps: Steps = (None,) * len(old)
    if size is None:
        if not all(0 < as_float(one) < math.inf for one in values):
            raise tw.ShapeError(f"scale_factor must be positive and finite, and got {given!r:.80}")
        steps = steps if recompute else tuple(1 / float(one) for one in values)
        values = tuple(math.floor(min(count * float(one), sys.float_info.max)) for count, one in zip(old, values))
        name = "the size that scale_factor gives"
    return tuple(integer(one, name, 1) for one in values), steps
