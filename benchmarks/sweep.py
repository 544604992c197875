"""Many more shapes than the main table has, to find cliffs."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.timing import Row, race
from benchmarks.workloads import attention, conv, conv_ready, layer_norm, linear_ready, matmul, softmax

SQUARE = [(size,) * 3 for size in (31, 64, 127, 128, 129, 333, 511, 512, 513, 1023)]
SKINNY = [(rows, 1024, 1024) for rows in (1, 2, 4, 7, 16, 33)]
NARROW = [(1024, 1024, 1), (1024, 1024, 8), (4096, 16, 4096), (4096, 64, 64), (64, 4096, 64), (10000, 3, 3)]
# Channels in, image size, channels out.
IMAGES = [(3, 224, 32), (8, 112, 8), (16, 112, 16), (24, 57, 40), (32, 64, 32), (67, 29, 93), (128, 32, 128)]
IMAGES += [(256, 14, 256), (512, 13, 512), (1024, 7, 1024)]
SOFTMAX_ROWS = [(1, 1000), (1, 50257), (1, 1 << 20), (100000, 3), (20000, 10), (8192, 17), (4096, 64), (999, 999)]


def _products() -> Iterator[tuple[str, Row]]:
    for m, k, n in SQUARE + SKINNY + NARROW:
        yield f"matmul {m}x{k}x{n}", race(matmul, m, k, n)
    for m, k, n in [(1, 768, 50257), (1, 768, 768), (4, 3072, 768), (32, 1000, 1000), (197, 768, 2304)]:
        yield f"ready linear {m}x{k}x{n}", race(linear_ready, m, k, n)


def _convolutions() -> Iterator[tuple[str, Row]]:
    filters = [(image, taps, 1, 1) for image in IMAGES for taps in (1, 3)]
    filters += [(image, taps, 1, 1) for image in [(3, 128, 16), (32, 28, 64), (96, 27, 256)] for taps in (5, 7)]
    filters += [(image, taps, 2, 1) for image in [(64, 56, 128), (512, 14, 1024)] for taps in (1, 3)]
    filters += [((128, 28, 128), 3, 1, groups) for groups in (2, 4, 8, 32, 64, 128)]
    filters += [((96, 28, 96), taps, stride, 96) for taps, stride in [(3, 2), (5, 1), (7, 1)]]
    for (c, size, o), taps, stride, groups in filters:
        name = f"{taps}x{taps}/{stride} {c}>{o} @{size}" + f" in {groups} groups" * (groups > 1)
        for prefix, make in (("ready", conv_ready), ("nchw", conv)):
            yield f"{prefix} {name}", race(make, 1, c, size, o, taps, stride=stride, padding=taps // 2, groups=groups)


def _rows() -> Iterator[tuple[str, Row]]:
    for rows, width in SOFTMAX_ROWS:
        yield f"softmax {rows}x{width}", race(softmax, rows, width)
    for shape, axis in [((1024, 1024), 0), ((8, 1000, 49), 1), ((4, 3, 224, 224), 1)]:
        yield f"softmax {'x'.join(map(str, shape))} axis {axis}", race(softmax, *shape, axis=axis)
    for rows, width in [(1, 4096), (197, 384), (3136, 96), (333, 1001)]:
        yield f"layer_norm {rows}x{width}", race(layer_norm, rows, width)
    for heads, queries, keys, width in [(12, 197, 197, 64), (8, 77, 77, 40), (8, 1024, 77, 80), (32, 1, 2048, 128)]:
        yield f"attention {heads}x{queries}x{keys}x{width}", race(attention, heads, queries, keys, width)


ROWS = dict([*_products(), *_convolutions(), *_rows()])
