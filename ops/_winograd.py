"""When a 3x3 convolution should use Winograd's algorithm, and how its work is cut up."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from tilewright.ops._arguments import Library, Shape, memoised
from tilewright.ops._types import is_float
from tilewright.ops._windows import Options, Windows

KERNELS = Library("winograd")

# With fewer channels, or more dilation, the transforms cost more than the products save.
_LEAST_CHANNELS = 16
_MOST_DILATION = 16

# Transformed filters are four times as large, and with few tiles making or reading them is most of the work.
_LEAST_TILES = 16
_LEAST_TILES_PREPACKED = 4

# Tiles that hang over the edges waste products. Winograd pays while it needs at most this share of the direct ones.
_MOST_PRODUCTS = 0.6

_TILE = 4  # results along each side of a tile
# Transformed filters of more bytes than this go through memory, which costs about what so many products of each do.
_CACHED_BYTES = 16 << 20
_TRIP_PRODUCTS = 1500

_PLANES = 36  # the values in a transformed patch

# The transformed patches of one iteration should stay in cache, but few tiles reuse each filter too little.
_SCRATCH_BYTES = 1 << 20
_ITERATION_LEAST_TILES = 12
_ITERATION_MOST_TILES = 56

_FILTER_STEP = 64  # threads share the filters in multiples of this, which is plenty of work for one transformed patch

# Estimates of an iteration's cycles, which count only beside each other.
_PRODUCT_CYCLES = 2.25  # for a tile, a channel and a filter
_PATCH_CYCLES = 10  # for a tile and a channel
_RESULT_CYCLES = 7  # for a tile and a filter
_FILTER_READ_TILES = 2  # reading the filters costs as much as this many more tiles


class _Cut(NamedTuple):
    """What one iteration takes: `rows` by `columns` times the dilation in tiles, and some of the filters."""

    rows: int
    columns: int
    filters: int


def suits(dtype: Any, weight: Shape, options: Options) -> bool:
    """Whether it can pay for this filter, on a large enough image."""
    if weight[2:] != (3, 3) or options.groups != 1 or options.stride != (1, 1):
        return False
    return bool(
        is_float(dtype)
        and dtype.itemsize <= 4
        and min(weight[:2]) >= _LEAST_CHANNELS
        and max(options.dilation) <= _MOST_DILATION
    )


def _cdiv(count: int, size: int) -> int:
    return -(-count // size)


@memoised
def arguments(x: Shape, filters: int, windows: Windows, prepacked: bool, threads: int) -> Shape | None:
    """The kernel's last arguments, or None if direct convolution should be faster."""
    (batch, channels), (dh, dw), (height, width) = x[:2], windows.dilation, windows.counts
    down, across = batch * _cdiv(height, _TILE * dh) * dh, _cdiv(width, _TILE * dw)
    tiles = down * across * dw
    if tiles < (_LEAST_TILES_PREPACKED if prepacked else _LEAST_TILES):
        return None
    products, direct_products = _PLANES * tiles, 3 * 3 * batch * height * width
    if products > _MOST_PRODUCTS * direct_products:
        return None
    is_cached = _PLANES * channels * filters * np.float32().itemsize <= _CACHED_BYTES
    if not prepacked and not is_cached and products + _TRIP_PRODUCTS > direct_products:
        return None
    cut = _fastest_cut(channels, filters, down, across, dw, threads)
    return (*windows.counts, *windows.before, *windows.dilation, *windows.known_dilation, *cut)


def _fastest_cut(channels: int, filters: int, down: int, across: int, dilation: int, threads: int) -> _Cut:
    """Cuts `down` by `across * dilation` tiles. The cut affects only speed, so it may depend on the threads."""
    fitting = _SCRATCH_BYTES // (_PLANES * channels * np.float32().itemsize)
    most_tiles = max(_ITERATION_LEAST_TILES, dilation, min(_ITERATION_MOST_TILES, fitting))

    def cycles(cut: _Cut) -> float:
        tiles, own = cut.rows * cut.columns * dilation, min(filters, cut.filters)
        products = (tiles + _FILTER_READ_TILES) * _PRODUCT_CYCLES * channels * own
        transforms = tiles * (_PATCH_CYCLES * channels + _RESULT_CYCLES * own)
        iterations = _cdiv(down, cut.rows) * _cdiv(across, cut.columns) * _cdiv(filters, own)
        return (products + transforms) * _cdiv(iterations, threads)

    fewest_pieces = _cdiv(across, most_tiles // dilation)  # of a row of tiles; one or two more may share out better
    rows = range(1, min(down, most_tiles) + 1)
    columns = sorted({_cdiv(across, fewest_pieces + more) for more in range(3)})
    shares = sorted({_FILTER_STEP * _cdiv(filters, _FILTER_STEP * parts) for parts in range(1, threads + 1)})
    cuts = itertools.starmap(_Cut, itertools.product(rows, columns, shares))
    return min((cut for cut in cuts if cut.rows * cut.columns * dilation <= most_tiles), key=cycles)
