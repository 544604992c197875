"""The conv family on random layouts, shapes and options, against PyTorch in f64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from random_layouts import assert_same_kind, drawn, logical, named_like, pick
from torch_reference import FLOATS, assert_close

import tilewright as tw
from tilewright import ops

GROUPINGS = ["dense", "grouped", "depthwise", "multiplier", "pointwise"]


class Case:
    """`wide` and `narrow` are the channels of a convolution's input and result. Odd seeds draw larger sizes."""

    def __init__(self, seed, rank, dtype=None):
        self.rng = rng = np.random.default_rng([seed, rank])
        large, grouping = seed % 2, GROUPINGS[seed % 5]
        self.dtype = dtype or pick(rng, np.float32, *FLOATS)
        self.groups = 1 if grouping in ("dense", "pointwise") else self.between(2, 4 if grouping == "grouped" else 20)
        each = [self.between(1, 20 if large else 5) for _ in "io"]
        each = {"depthwise": [1, 1], "multiplier": [1, self.between(2, 4)]}.get(grouping, each)
        self.wide, self.narrow = (self.groups * count for count in each)
        self.taps, self.stride, self.dilation = (
            tuple(1 if grouping == "pointwise" else pick(rng, *values) for _ in range(rank))
            for values in ((1, 2, 3, 3, 5 if rank < 3 else 2), (1, 1, 2, 3, 4), (1, 1, 2, 3))
        )
        self.reaches = [gap * (count - 1) + 1 for count, gap in zip(self.taps, self.dilation)]
        uneven = tuple((self.between(0, 4), self.between(0, 4)) for _ in range(rank))
        self.padding = pick(rng, "same", "valid", 1, uneven, uneven) if grouping != "pointwise" else 0
        least = (200, 14, 4)[rank - 1] if large else 0
        self.sizes = tuple(reach + least + self.between(0, 6) for reach in self.reaches)
        self.batch = pick(rng, (), (1,), (2,), (3,))
        self.spatial = "dhw"[-rank:]
        self.axes = "n" * len(self.batch) + "c" + self.spatial
        self.weight = self.values(self.narrow, each[0], *self.taps)
        self.options = dict(stride=self.stride, padding=self.padding, dilation=self.dilation, groups=self.groups)

    def between(self, low, high):
        return int(self.rng.integers(low, high))

    def values(self, *shape):
        return self.rng.standard_normal(shape).astype(self.dtype)

    def pairs(self, sizes):
        """The padding of a convolution over these sizes."""
        if self.padding != "same":
            side = 0 if self.padding == "valid" else self.padding
            return side if isinstance(side, tuple) else [(side, side)] * len(sizes)
        needed = [(-(-n // s) - 1) * s + reach - n for n, s, reach in zip(sizes, self.stride, self.reaches)]
        return [(max(total, 0) // 2, (max(total, 0) + 1) // 2) for total in needed]

    def convolve(self, x, weight, bias=None):
        padded = F.pad(x, [side for pair in self.pairs(self.sizes)[::-1] for side in pair])
        return getattr(F, f"conv{len(self.sizes)}d")(padded, weight, bias, self.stride, 0, self.dilation, self.groups)

    def draw_transposed(self):
        """An input and an output_padding that give a result of positive size."""
        sizes = [-(-size // step) + 6 for size, step in zip(self.sizes, self.stride)]
        extra = tuple(self.between(0, max(pair)) for pair in zip(self.stride, self.dilation))
        return self.values(*self.batch, self.narrow, *sizes), extra

    def transpose(self, x, weight, extra):
        rank = len(extra)
        full = getattr(F, f"conv_transpose{rank}d")(x, weight, None, self.stride, 0, 0, self.groups, self.dilation)
        same = [size * step for size, step in zip(x.shape[-rank:], self.stride)]
        for axis, (before, after), size, more in zip(range(-rank, 0), self.pairs(same), same, extra):
            kept = size if self.padding == "same" else full.shape[axis] - before - after
            full = F.pad(full, [0, 0] * (-axis - 1) + [0, 16]).narrow(axis, before, kept + more)
        return full


def wide(array):
    return torch.tensor(array.astype(np.float64), requires_grad=True)


def check(case, result, like, expected):
    assert_same_kind(result, like)
    assert_close(logical(result, case.axes), expected.detach(), message=f"{case.options} {like!r:.200}")


@pytest.mark.parametrize("rank, seed", [(rank, seed) for rank in (1, 2, 3) for seed in range(10 if rank == 2 else 5)])
def test_convolution(backend, rank, seed):
    case = Case(seed, rank)
    x, bias = case.values(*case.batch, case.wide, *case.sizes), pick(case.rng, None, case.values(case.narrow))
    expected = case.convolve(wide(x), wide(case.weight), None if bias is None else wide(bias))
    image, weight = drawn(case.rng, x, case.axes), drawn(case.rng, case.weight, "oi" + case.spatial)
    check(case, getattr(ops, f"conv{rank}d")(image, weight, bias, **case.options), image, expected)


@pytest.mark.parametrize("seed", range(20, 25))
def test_packed_weights_with_an_epilogue_and_a_destination(backend, seed):
    case = Case(seed, 2)
    x, bias = case.values(*case.batch, case.wide, *case.sizes), case.values(case.narrow)
    plain = case.convolve(wide(x), wide(case.weight), wide(bias))
    residual, image = case.values(*plain.shape), drawn(case.rng, x, case.axes)
    packed = ops.prepack_conv2d(drawn(case.rng, case.weight, "oihw"), **case.options, backend="numpy")
    out, skip = (named_like(case.rng, one, case.axes, image) for one in (np.full_like(residual, np.nan), residual))
    assert ops.conv2d(image, packed, bias, **case.options, residual=skip, activation=ops.relu, out=out) is out
    out = tw.tensor(out, image.axes) if isinstance(image, tw.Tensor) and isinstance(out, np.ndarray) else out
    assert_close(logical(out, case.axes), (plain + wide(residual)).relu().detach())


@pytest.mark.parametrize("rank, seed", [(rank, seed) for rank in (1, 2) for seed in range(30, 30 + 5 * rank)])
def test_transposed_convolution(backend, rank, seed):
    case = Case(seed, rank)
    (x, extra), bias = case.draw_transposed(), case.values(case.wide)
    expected = case.transpose(wide(x), wide(case.weight), extra) + wide(bias).reshape(-1, *[1] * rank)
    image, weight = drawn(case.rng, x, case.axes), drawn(case.rng, case.weight, "io" + case.spatial)
    result = getattr(ops, f"conv_transpose{rank}d")(image, weight, bias, output_padding=extra, **case.options)
    check(case, result, image, expected)


@pytest.mark.parametrize("seed", range(50, 55))
@pytest.mark.parametrize("name, channels", [("conv2d", "oi"), ("conv_transpose2d", "io")])
def test_gradients(backend, name, channels, seed):
    case = Case(seed + 10 * (name != "conv2d"), 2, np.float64 if seed % 3 else np.float32)
    x, extra = (case.values(*case.batch, case.wide, *case.sizes), ()) if name == "conv2d" else case.draw_transposed()
    leaves = wide(x), wide(case.weight)
    y = case.convolve(*leaves) if name == "conv2d" else case.transpose(*leaves, extra)
    dy = case.values(*y.shape)
    dx, dweight = torch.autograd.grad(y, leaves, wide(dy))

    gradient, weight = drawn(case.rng, dy, case.axes), drawn(case.rng, case.weight, channels + "hw")
    shape = [x.shape[case.axes.index(axis)] for axis in getattr(gradient, "axes", case.axes)]
    check(case, getattr(ops, f"{name}_grad_input")(shape, weight, gradient, **case.options), gradient, dx)

    image, out = drawn(case.rng, x, case.axes), pick(case.rng, None, weight)
    shape, gradient = (case.weight if out is None else out).shape, named_like(case.rng, dy, case.axes, image)
    result = getattr(ops, f"{name}_grad_weight")(image, shape, gradient, **case.options, out=out)
    assert_close(logical(result, channels + "hw"), dweight)
