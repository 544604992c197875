"""The shapes of convolutions' results. Sizes are only compared and computed with, so they may be symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tilewright as tw
from tilewright.ops._arguments import Shape, frozen, per_axis
from tilewright.ops._windows import check_channels, parse_options, place, place_transposed


def conv2d_shape(
    input_shape: Sequence[int],
    weight_shape: Sequence[int],
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Shape:
    """The shape that `conv2d` gives for arrays of these shapes, or the error that it raises."""
    x, weight = _checked_ranks(input_shape, weight_shape, "o, i")
    options = parse_options(2, *frozen((stride, padding, dilation, groups)))
    check_channels(x[-3], "input", weight, options.groups)
    return (*x[:-3], weight[0], *place(options, x[-2:], weight[2:], 2).counts)


def conv_transpose2d_shape(
    input_shape: Sequence[int],
    weight_shape: Sequence[int],
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Shape:
    """The shape that `conv_transpose2d` gives for arrays of these shapes, or the error that it raises."""
    x, weight = _checked_ranks(input_shape, weight_shape, "i, o")
    options = parse_options(2, *frozen((stride, padding, dilation, groups)))
    check_channels(x[-3], "input", weight, options.groups, transposed=True)
    extra = per_axis(frozen(output_padding), 2, "output_padding", 0)
    _, sizes = place_transposed(options, x[-2:], weight[2:], extra, 2)
    return (*x[:-3], weight[1] * options.groups, *sizes)


def _checked_ranks(input_shape: Sequence[int], weight_shape: Sequence[int], channels: str) -> tuple[Shape, Shape]:
    x, weight = tuple(input_shape), tuple(weight_shape)
    if len(x) not in (3, 4):
        raise tw.ShapeError(
            f"input must have the axes (n, c, h, w), or (c, h, w) without a batch, and got the shape {x}"
        )
    if len(weight) != 4:
        raise tw.ShapeError(f"weight must have the axes ({channels}, h, w), and got the shape {weight}")
    return x, weight
