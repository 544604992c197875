"""Sorting, running sums and dropout, along the last axis."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.operands import RANDOM, Array, rand
from benchmarks.timing import Contest, race
from tilewright import ops

_DROPPED = 0.1


def _with_values(x: Array, indices: Any) -> Any:
    """Every contender finds both values and indices. Ties leave the indices open, so only the values are compared."""
    return np.take_along_axis(x, indices, -1)


def _numpy_topk(x: Array, k: int) -> Any:
    best = np.argpartition(x, -k)[:, -k:]
    return _with_values(x, np.take_along_axis(best, np.argsort(-_with_values(x, best)), -1))


def _topk(rows: int, columns: int, k: int) -> Contest:
    x = rand(rows, columns)
    tensor = torch.from_numpy(x)
    return Contest(lambda: ops.topk(x, k)[0], {"numpy": partial(_numpy_topk, x, k), "torch": lambda: tensor.topk(k)[0]})


def _sort(rows: int, columns: int) -> Contest:
    x = rand(rows, columns)
    tensor = torch.from_numpy(x)
    peers = {"numpy": lambda: _with_values(x, np.argsort(x)), "torch": lambda: tensor.sort()[0]}
    return Contest(lambda: ops.sort(x)[0], peers)


def _cumsum(rows: int, columns: int) -> Contest:
    x = rand(rows, columns)
    peers = {"numpy": partial(np.cumsum, x, -1), "torch": partial(torch.from_numpy(x).cumsum, -1)}
    return Contest(partial(ops.cumsum, x, -1), peers)


def _numpy_dropout(x: Array) -> Any:
    y = RANDOM.random(x.shape, np.float32)
    np.multiply(x, y >= _DROPPED, out=y)
    y *= 1 / (1 - _DROPPED)
    return y


def _dropout(size: int) -> Contest:
    x = rand(size)
    ours = partial(ops.dropout, x, _DROPPED, seed=1)
    peers = {"numpy": partial(_numpy_dropout, x), "torch": partial(F.dropout, torch.from_numpy(x), _DROPPED)}
    kept = ours() != 0
    np.testing.assert_allclose(kept.mean(), 1 - _DROPPED, rtol=0.01)
    return Contest(ours, peers, references={"the kept elements, scaled": lambda: x * kept / (1 - _DROPPED)})


ROWS = {
    "top 50 of 8x49152": race(_topk, 8, 49152, 50),
    "sort 256x4096": race(_sort, 256, 4096),
    "cumsum 512x4096": race(_cumsum, 512, 4096),
    "dropout 2M": race(_dropout, 2**21),
}
