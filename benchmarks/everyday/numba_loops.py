"""The everyday kernels as a user of Numba would write them."""

from __future__ import annotations

import numba
import numpy as np
from numba import prange
from numpy import float32 as f32
from numpy import uint64 as u64

_jit = numba.njit(parallel=True, fastmath=True, error_model="numpy", cache=True)


@_jit
def nbody(positions, mass):
    acceleration, p = np.empty_like(positions), np.ascontiguousarray(positions.T)
    for i in prange(len(positions)):
        ax = ay = az = f32(0)
        for j in range(len(positions)):
            dx, dy, dz = p[0, j] - p[0, i], p[1, j] - p[1, i], p[2, j] - p[2, i]
            inverse = f32(1) / np.sqrt(dx * dx + dy * dy + dz * dz + f32(0.01))
            pull = mass[j] * inverse * inverse * inverse
            ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
        acceleration[i, 0], acceleration[i, 1], acceleration[i, 2] = ax, ay, az
    return acceleration


@numba.njit(parallel=True, cache=True)  # with fastmath, points near the boundary would get other counts
def mandelbrot(re, im, limit):
    count = np.empty((len(im), len(re)), np.int32)
    for h in prange(len(im)):
        for w in range(len(re)):
            a, b, n = f32(0), f32(0), 0
            while n < limit and a * a + b * b <= 4:
                a, b, n = a * a - b * b + re[w], f32(2) * a * b + im[h], n + 1
            count[h, w] = n
    return count


@_jit
def min_plus(a, b):
    y = np.full((len(a), b.shape[1]), f32(1e30))  # fastmath allows no infinity
    for i in prange(len(a)):
        for k in range(len(b)):
            v = a[i, k]
            for j in range(b.shape[1]):
                y[i, j] = min(y[i, j], v + b[k, j])
    return y


@_jit
def fir(x, taps):
    y = np.empty(len(x) - len(taps) + 1, np.float32)
    for i in prange(len(y)):
        total = f32(0)
        for k in range(len(taps)):
            total += x[i + k] * taps[k]
        y[i] = total
    return y


@_jit
def edit_distance(a, b):
    y = np.empty(len(a), np.int32)
    for p in prange(len(a)):
        row = np.arange(b.shape[1] + 1)
        for i in range(a.shape[1]):
            corner, row[0] = row[0], i + 1
            for j in range(b.shape[1]):
                corner, row[j + 1] = row[j + 1], min(min(row[j + 1], row[j]) + 1, corner + (a[p, i] != b[p, j]))
        y[p] = row[-1]
    return y


@_jit
def adam(p, g, m, v):
    for i in prange(len(p)):
        m[i] = f32(0.9) * m[i] + f32(0.1) * g[i]
        v[i] = f32(0.999) * v[i] + f32(0.001) * g[i] * g[i]
        p[i] -= f32(1e-9) * m[i] / (np.sqrt(v[i]) + f32(1e-8))


@_jit
def hamming(a, b):
    y = np.empty((len(a), len(b)), np.int32)
    for i in prange(len(a)):
        for j in range(len(b)):
            total = u64(0)
            for d in range(4):
                v = a[i, d] ^ b[j, d]
                v = v - ((v >> u64(1)) & u64(0x5555555555555555))
                v = (v & u64(0x3333333333333333)) + ((v >> u64(2)) & u64(0x3333333333333333))
                total += (((v + (v >> u64(4))) & u64(0x0F0F0F0F0F0F0F0F)) * u64(0x0101010101010101)) >> u64(56)
            y[i, j] = total
    return y


@_jit
def ema(x, alpha):
    y = np.empty_like(x)
    for b in prange(len(x)):
        state = x[b, 0]
        for t in range(x.shape[1]):
            state += alpha * (x[b, t] - state)
            y[b, t] = state
    return y


@numba.njit(inline="always")
def _pixel_or_zero(x, i, j):
    return x[i, j] if 0 <= i < x.shape[0] and 0 <= j < x.shape[1] else f32(0)


@_jit
def remap(x, across, down):
    y = np.empty_like(x)
    for p in prange(x.shape[0]):
        for q in range(x.shape[1]):
            j, i = int(np.floor(across[p, q])), int(np.floor(down[p, q]))
            s, t = across[p, q] - f32(j), down[p, q] - f32(i)
            top = _pixel_or_zero(x, i, j) * (f32(1) - s) + _pixel_or_zero(x, i, j + 1) * s
            bottom = _pixel_or_zero(x, i + 1, j) * (f32(1) - s) + _pixel_or_zero(x, i + 1, j + 1) * s
            y[p, q] = top * (f32(1) - t) + bottom * t
    return y
