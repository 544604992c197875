"""Padding and cropping."""

from __future__ import annotations

from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arguments import Library, Shape, choice, integer, memoised, op, refuse_axes
from tilewright.ops._layouts import keep_layout
from tilewright.ops._types import as_booleans, copy, is_float
from tilewright.ops._views import as_array

_KERNELS = Library("padding")
_MODES = ("constant", "reflect", "replicate", "circular")


@op("input")
def pad(
    input: Any,
    pad: Any,
    mode: str = "constant",
    value: float | None = None,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """Pads the last axes of a tensor of any type. The result has the layout and axes of `input`.

    Args:
        pad: how much goes before and after the last axis of `input.shape`, then the axis before it, and so on. A
            negative amount crops.
        mode: `"constant"`; `"reflect"`, by less than the axis's size; `"replicate"`; or `"circular"`, by at most that.
        value: the constant, by default 0.
    """
    check_filling(mode, value)
    passes = passes_of(input.shape, pad, mode)
    if input.dtype == np.bool_:  # kernels are generic over numbers only
        padded = _pad(as_array(input).view(np.uint8), passes, mode, int(bool(value)), None, backend)
        return as_booleans(padded, input, out, backend)
    value = 0.0 if value is None else value
    if isinstance(value, float) and not is_float(input.dtype) and np.isfinite(value):
        value = int(value)
    return _pad(input, passes, mode, value, out, backend)


def _pad(x: Any, passes: tuple[tuple[Shape, Shape], ...], mode: str, value: float, out: Any, backend: Any) -> Any:
    """The kernel pads two axes, so more take several passes."""
    options = (getattr(_KERNELS, mode.upper()), value)
    if not passes:
        return copy(x, x.dtype, x, out, backend)
    for number, (amounts, shape) in enumerate(passes):
        left = x.ndim - 2 * number  # the axes that are still to be padded
        order = (*range(left, x.ndim), *range(left)) if number else None
        target = out if number == len(passes) - 1 else None
        x = keep_layout(_KERNELS.pad, (x,), (*amounts, *options), target, backend, shape=shape, order=order, rank=2)
    return x


def check_filling(mode: str, value: float | None) -> None:
    choice(mode, "mode", _MODES)
    refuse_axes(value, "value")
    if mode != "constant" and value:
        raise tw.TileTypeError(f"value is for mode='constant', and got mode={mode!r}")


@memoised
def passes_of(shape: Shape, pad: Any, mode: str) -> tuple[tuple[Shape, Shape], ...]:
    """For each pair of axes from the last, its four amounts and the shape that they lead to."""
    if not isinstance(pad, tuple) or len(pad) % 2 or len(pad) > 2 * len(shape):
        raise tw.ShapeError(f"pad must list two amounts for each of the last axes of {shape}, and got {pad!r:.80}")
    amounts = [integer(one, "pad", -(2**31)) for one in pad]
    pairs = list(zip(amounts[::2], amounts[1::2]))
    sizes, passes = list(shape), []
    for first in range(0, len(pairs), 2):
        for number, (before, after) in enumerate(pairs[first : first + 2], first):
            _check_amounts(before, after, shape[-1 - number], mode)
            sizes[-1 - number] += before + after
        second = pairs[first + 1] if first + 1 < len(pairs) else (0, 0)
        passes.append(((*pairs[first], *second), tuple(sizes)))
    return tuple(passes)


def _check_amounts(before: int, after: int, size: int, mode: str) -> None:
    given = f"pad gives ({before}, {after}) for an axis of size {size}"
    if before + size + after < 0:
        raise tw.ShapeError(f"{given}, which crops more than there is")
    kept = size + min(before, 0) + min(after, 0)
    if mode == "reflect":
        most = size - 1
    elif mode == "circular":
        most = kept
    elif mode == "replicate" and size == 0:
        most = 0
    else:
        return
    if max(before, after) > max(most, 0):
        raise tw.ShapeError(f"{given}, and mode={mode!r} can add at most {max(most, 0)} on each side")
