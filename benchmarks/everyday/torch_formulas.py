"""The everyday kernels as a user of PyTorch would write them."""

from __future__ import annotations

import math

import torch
from torch import Tensor


def _normal(v: Tensor) -> Tensor:
    return 0.5 * (1 + torch.erf(v * math.sqrt(0.5)))


def black_scholes(spot: Tensor, strike: Tensor, years: Tensor) -> Tensor:
    spread = 0.3 * years.sqrt()
    d = ((spot / strike).log() + 0.065 * years) / spread
    return spot * _normal(d) - strike * (-0.02 * years).exp() * _normal(d - spread)


def _box(v: Tensor) -> Tensor:
    rows = v[:-2] + v[1:-1] + v[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]


def harris(x: Tensor) -> Tensor:
    down, across = x[:-2] + 2 * x[1:-1] + x[2:], x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    gx, gy = down[:, 2:] - down[:, :-2], across[2:] - across[:-2]
    a, b, c = _box(gx * gx), _box(gx * gy), _box(gy * gy)
    return a * c - b * b - 0.04 * (a + c) ** 2


def normalise(x: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    return ((x - mean) * scale).permute(2, 0, 1).contiguous()


def manhattan(a: Tensor, b: Tensor) -> Tensor:
    return (a[:, None] - b).abs().sum(-1)


def heat3d(u: Tensor) -> Tensor:
    m = slice(1, -1)
    around = u[:-2, m, m] + u[2:, m, m] + u[m, :-2, m] + u[m, 2:, m] + u[m, m, :-2] + u[m, m, 2:]
    return 0.25 * u[m, m, m] + 0.125 * around


def transpose(x: Tensor) -> Tensor:
    return x.T.contiguous()


def column_stats(x: Tensor) -> Tensor:
    return ((x - x.mean(0)) ** 2).mean(0)


def _area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def iou(a: Tensor, b: Tensor) -> Tensor:
    a = a[:, None]
    w = (torch.minimum(a[..., 2], b[:, 2]) - torch.maximum(a[..., 0], b[:, 0])).clamp(min=0)
    h = (torch.minimum(a[..., 3], b[:, 3]) - torch.maximum(a[..., 1], b[:, 1])).clamp(min=0)
    return w * h / (_area(a) + _area(b) - w * h)
