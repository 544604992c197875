"""When a 3x3 convolution should use Winograd's algorithm, and how its work is cut up."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from tilewright.ops._arguments import Library, Shape, memoised
from tilewright.ops._windows import Options, Windows

KERNELS = Library("winograd")

_LEAST_CHANNELS = 16
_MOST_DILATION = 16
_SCRATCH_BYTES = 1 << 20  # for the transformed patches of one iteration, unless that leaves it very few tiles


def suits(dtype: Any, weight: Shape, options: Options) -> bool:
    """Whether it can pay for this filter, on a large enough image."""
    if weight[2:] != (3, 3) or options.groups != 1 or options.stride != (1, 1):
        return False
    return bool(dtype == np.float32 and min(weight[:2]) >= _LEAST_CHANNELS and max(options.dilation) <= _MOST_DILATION)


def _up(count: int, size: int) -> int:
    return -(-count // size)


@memoised
def arguments(x: Shape, filters: int, windows: Windows, prepacked: bool, threads: int) -> Shape | None:
    """The kernel's last arguments, or None if direct convolution should be faster."""
    (batch, channels), (dh, dw), (height, width) = x[:2], windows.dilation, windows.counts
    down, across = batch * _up(height, 4 * dh) * dh, _up(width, 4 * dw)
    tiles = down * across * dw
    # Transformed filters are four times as large, and with few tiles making or reading them is most of the work.
    if tiles < (4 if prepacked else 16) or 36 * tiles > 0.6 * 9 * batch * height * width:
        return None
    most = max(12, dw, min(56, _SCRATCH_BYTES // (36 * 4 * channels)))

    def cycles(cut: tuple[int, int, int]) -> float:
        rows, columns, panels = cut
        count, own = rows * columns * dw, min(filters, 64 * panels)
        iteration = (count + 2) * 2.25 * channels * own + count * (10 * channels + 7 * own)
        return iteration * _up(_up(down, rows) * _up(across, columns) * _up(filters, own), threads)

    widths = {_up(across, _up(across, most // dw) + more) for more in range(3)}
    shares = {_up(filters, 64 * parts) for parts in range(1, threads + 1)}
    cuts = itertools.product(range(1, min(down, most) + 1), sorted(widths), sorted(shares))
    best = min((cut for cut in cuts if cut[0] * cut[1] * dw <= most), key=cycles)
    return (*windows.constants[2:], *best)
