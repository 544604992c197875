"""The untuned kernels of kernels.tile, each beside what its author would otherwise have used."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numba
import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import from_numpy as T

import tilewright as tw
from benchmarks.everyday import halide_pipelines, numba_loops, torch_formulas
from benchmarks.operands import RANDOM, Array, in_torch, rand
from benchmarks.timing import Contest, Row, race
from tilewright import ops

KERNELS = tw.load(Path(__file__).with_name("kernels.tile"))
FRAME = (1080, 1920)
ROWS: dict[str, Row] = {}

cv2.setNumThreads(tw.get_num_threads())
numba.set_num_threads(min(tw.get_num_threads(), numba.config.NUMBA_NUM_THREADS))
os.environ["HL_NUM_THREADS"] = str(tw.get_num_threads())
warnings.filterwarnings("ignore", "Sparse CSR")


def _row(make: Callable[[], Contest]) -> Callable[[], Contest]:
    ROWS[make.__name__] = race(make)
    return make


def _pixels(*shape: int) -> NDArray[np.uint8]:
    return RANDOM.integers(0, 256, shape, np.uint8)


def _against_numba(name: str, *args: Any) -> Contest:
    return Contest(partial(getattr(KERNELS, name), *args), {"numba": partial(getattr(numba_loops, name), *args)})


def _against_torch(name: str, *arrays: NDArray[Any]) -> Contest:
    return Contest(partial(getattr(KERNELS, name), *arrays), in_torch(getattr(torch_formulas, name), *arrays))


# Images of bytes


@_row
def histogram() -> Contest:
    x = _pixels(*FRAME)
    peers = {
        "numpy": lambda: np.bincount(x.ravel()),
        "opencv": lambda: cv2.calcHist([x], [0], None, [256], [0, 256]).ravel(),
    }
    return Contest(partial(KERNELS.histogram, x), peers)


@_row
def median3() -> Contest:
    x = _pixels(*FRAME)
    return Contest(partial(KERNELS.median3, x), {"opencv": partial(cv2.medianBlur, x, 3)})


@_row
def gaussian_rgb() -> Contest:
    x = _pixels(*FRAME, 3)
    peer = partial(cv2.GaussianBlur, x, (5, 5), 0, borderType=cv2.BORDER_REPLICATE)
    return Contest(partial(KERNELS.gaussian_rgb, x), {"opencv": peer})


@_row
def grey() -> Contest:
    x = _pixels(*FRAME, 3)
    return Contest(partial(KERNELS.grey, x), {"opencv": partial(cv2.cvtColor, x, cv2.COLOR_RGB2GRAY)})


@_row
def normalise() -> Contest:
    return _against_torch("normalise", _pixels(*FRAME, 3), rand(3), rand(3))


@_row
def lookup() -> Contest:
    x, table = _pixels(*FRAME, 3), _pixels(256)
    return Contest(partial(KERNELS.lookup, x, table), {"opencv": partial(cv2.LUT, x, table)})


# Stencils and copies


@_row
def harris() -> Contest:
    x = rand(FRAME[0] + 4, FRAME[1] + 4)
    return _against_torch("harris", x).joined_by("halide", halide_pipelines.harris(x))


@_row
def heat3d() -> Contest:
    return _against_torch("heat3d", rand(162, 162, 162))


@_row
def fir() -> Contest:
    x, taps = rand(1_000_000), rand(101)
    return _against_numba("fir", x, taps).joined_by("torch", lambda: F.conv1d(T(x)[None], T(taps)[None, None])[0])


@_row
def transpose() -> Contest:
    x = rand(2048, 2048)
    return _against_torch("transpose", x).joined_by("opencv", partial(cv2.transpose, x))


# Element by element


@_row
def mandelbrot() -> Contest:
    re, im = np.linspace(-2, 1, 768, dtype=np.float32), np.linspace(-1, 1, 512, dtype=np.float32)
    return _against_numba("mandelbrot", re, im, 100)


@_row
def black_scholes() -> Contest:
    return _against_torch("black_scholes", *(RANDOM.uniform(1, 9, 500_000) for _ in range(3)))


@_row
def gamma() -> Contest:
    x = np.abs(rand(1 << 20))
    peers = {
        "numpy": lambda: x ** np.float32(2.2),
        "torch": partial(torch.pow, T(x), 2.2),
        "opencv": lambda: cv2.pow(x, 2.2).ravel(),
    }
    return Contest(partial(KERNELS.gamma, x, 2.2), peers)


@_row
def adam() -> Contest:
    size = 1 << 21
    state = rand(size), rand(size), rand(size), np.abs(rand(size)) + 1

    # Each contender updates a copy of its own. The moment is compared, since one step hardly moves the parameters.
    def step(update: Callable[..., None], p: Array, g: Array, m: Array, v: Array) -> Array:
        update(p, g, m, v)
        return m

    peer = partial(step, numba_loops.adam, *map(np.copy, state))
    return Contest(partial(step, KERNELS.adam, *state), {"numba": peer})


# All pairs


@_row
def nbody() -> Contest:
    return _against_numba("nbody", rand(4096, 3), np.abs(rand(4096)))


@_row
def manhattan() -> Contest:
    ours, peers, *_ = _against_torch("manhattan", rand(1000, 128), rand(1000, 128))
    return Contest(ours, {"torch.compile": peers["torch.compile"]})  # eager PyTorch would store all the differences


@_row
def min_plus() -> Contest:
    return _against_numba("min_plus", rand(512, 512), rand(512, 512))


@_row
def iou() -> Contest:
    def boxes() -> Array:
        corners = rand(1500, 2)
        return np.hstack([corners, corners + np.abs(rand(1500, 2)) + 0.1])

    return _against_torch("iou", boxes(), boxes())


@_row
def hamming() -> Contest:
    return _against_numba("hamming", _pixels(1000, 32).view(np.uint64), _pixels(2000, 32).view(np.uint64))


# Products


@_row
def int8_matmul() -> Contest:
    a, b = _pixels(512, 1024).view(np.int8), _pixels(1024, 1024).view(np.int8)
    peer = partial(np.matmul, a.astype(np.float32), b.astype(np.float32))
    return Contest(partial(KERNELS.int8_matmul, a, b), {"numpy f32": peer})


@_row
def half_matvec() -> Contest:
    w, x = rand(4096, 4096).astype(np.float16), rand(4096)
    return Contest(partial(KERNELS.half_matvec, w, x), {"numpy f32": partial(np.matmul, w.astype(np.float32), x)})


@_row
def soft_mask() -> Contest:
    """Attention under a mask of -100, as Swin's. That makes subnormal weights, which some CPUs multiply slowly."""
    mask = np.float32(np.arange(512) % 2 * -100)[None]
    args = *rand(3, 1, 8, 512, 64), mask
    peer = partial(F.scaled_dot_product_attention, *map(T, args))
    return Contest(partial(ops.scaled_dot_product_attention, *args), {"torch": peer})


# Reductions


@_row
def total() -> Contest:
    x = np.abs(rand(1 << 22))
    return Contest(lambda: KERNELS.total(x)[0], {"torch": T(x).sum, "numpy": x.sum})


@_row
def column_stats() -> Contest:
    return _against_torch("column_stats", rand(100_000, 32))


@_row
def row_argmax() -> Contest:
    x = rand(64, 50257)
    return Contest(partial(KERNELS.row_argmax, x), {"numpy": partial(x.argmax, 1), "torch": partial(T(x).argmax, 1)})


# Scans and recurrences


@_row
def running_sum() -> Contest:
    x = rand(512, 4096)
    return Contest(partial(KERNELS.running_sum, x), {"torch": partial(torch.cumsum, T(x), 1)})


@_row
def integral() -> Contest:
    x = _pixels(*FRAME)
    return Contest(partial(KERNELS.integral, x), {"opencv": lambda: cv2.integral(x)[1:, 1:]})


@_row
def ema() -> Contest:
    return _against_numba("ema", rand(256, 8192), np.float32(0.1))


@_row
def edit_distance() -> Contest:
    return _against_numba("edit_distance", _pixels(2048, 100) & 3, _pixels(2048, 100) & 3)


# Gathers and scatters


@_row
def embedding_bag() -> Contest:
    table, ids = rand(200_000, 64), RANDOM.integers(0, 200_000, (2048, 40))
    peer = partial(F.embedding_bag, T(ids), T(table), mode="sum")
    return Contest(partial(KERNELS.embedding_bag, table, ids), {"torch": peer})


@_row
def warp() -> Contest:
    x, rotation = rand(3, 512, 512), torch.tensor([[[0.9, 0.3, 0.1], [-0.3, 0.9, 0]]])
    grid = F.affine_grid(rotation, [1, *x.shape], align_corners=True)
    peers = {"torch": lambda: F.grid_sample(T(x)[None], grid, align_corners=True)[0]}
    return Contest(partial(KERNELS.warp, x, grid[0].numpy()), peers)


@_row
def remap() -> Contest:
    i, j = np.indices(FRAME, np.float32)
    return _against_numba("remap", rand(*FRAME), 0.98 * j + 0.1 * i, 0.98 * i - 0.1 * j)


@_row
def scatter_sum() -> Contest:
    x, target = rand(100_000, 64), RANDOM.integers(0, 10_000, 100_000)
    index = T(target)[:, None].expand(-1, 64)
    peers = {
        "torch index_add": lambda: torch.zeros(10_000, 64).index_add_(0, T(target), T(x)),
        "torch scatter": lambda: torch.zeros(10_000, 64).scatter_add_(0, index, T(x)),
    }
    return Contest(partial(KERNELS.scatter_sum, x, target, 10_000), peers)


@_row
def sparse_dense() -> Contest:
    matrix = scipy.sparse.random_array((20_000, 20_000), density=1e-3, format="csr", dtype=np.float32, rng=RANDOM)
    parts, x = (matrix.indptr, matrix.indices, matrix.data), rand(20_000, 64)
    sparse = torch.sparse_csr_tensor(*map(T, parts), matrix.shape, check_invariants=True)
    peers = {"scipy": lambda: matrix @ x, "torch": lambda: sparse @ T(x)}
    return Contest(partial(KERNELS.sparse_dense, *parts, x), peers)
