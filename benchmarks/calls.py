"""Small calls, whose time goes to the call itself, beside PyTorch's."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import from_numpy as T

import tilewright as tw
from benchmarks.operands import rand
from benchmarks.timing import Call, Contest, race
from tilewright import ops


class _Op(NamedTuple):
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    shapes: Sequence[Sequence[int]]
    options: Sequence[Any] = ()


_OPS = {
    "add 8x64": _Op(ops.add, torch.add, [(8, 64), (8, 64)]),
    "softmax 1x1000": _Op(ops.softmax, torch.softmax, [(1, 1000)], [-1]),
    "layer_norm 1x768": _Op(ops.layer_norm, F.layer_norm, [(1, 768)], [(768,)]),
    "matmul 32^3": _Op(ops.matmul, torch.matmul, [(32, 32), (32, 32)]),
    "linear 1x256x256": _Op(ops.linear, F.linear, [(1, 256), (256, 256), (256,)]),
    "conv 8>8 @8": _Op(ops.conv2d, F.conv2d, [(1, 8, 8, 8), (8, 8, 3, 3)], [None, 1, 1]),
    "attention 9x1x64": _Op(
        ops.scaled_dot_product_attention,
        F.scaled_dot_product_attention,
        [(1, 9, 1, 64), (1, 9, 64, 64), (1, 9, 64, 64)],
    ),
}

_SEEDED = """
kernel seeded(x: f32[N], seed: int) -> (y: f32[N]):
    parallel i in tiles(N):
        y[i] = x[i] + (seed > 0)
"""
_LENGTHS = range(20, 620)  # more of them than a kernel keeps plans


def _same_each_time(op: _Op, convert: Callable[..., Any]) -> Contest:
    arrays = [rand(*shape) for shape in op.shapes]
    peer = partial(op.theirs, *map(T, arrays), *op.options)
    return Contest(partial(op.ours, *map(convert, arrays), *op.options), {"torch": peer})


def _new_integer() -> Contest:
    kernel, x, seeds = tw.compile(_SEEDED).seeded, rand(256), itertools.count(1)
    return Contest(lambda: kernel(x, next(seeds)), {"torch": partial(torch.add, T(x), 1)})


def _new_length() -> Contest:
    """Attention over a growing cache, as in decoding. Its keys are all equal, so every length gives one result."""
    query, cache = T(rand(1, 9, 1, 64)), T(rand(1, 3, 1, 64).repeat(_LENGTHS.stop, 2))

    def decoding(attention: Callable[..., Any]) -> Call:
        views = itertools.cycle([cache[:, :, :length] for length in _LENGTHS])

        def step() -> Any:
            past = next(views)
            return attention(query, past, past, enable_gqa=True)

        return step

    return Contest(decoding(ops.scaled_dot_product_attention), {"torch": decoding(F.scaled_dot_product_attention)})


ROWS = {
    **{f"{name}, on arrays": race(_same_each_time, op, np.asarray) for name, op in _OPS.items()},
    **{f"{name}, on tensors": race(_same_each_time, op, T) for name, op in _OPS.items()},
    "a new integer each time": race(_new_integer),
    "a new length each time": race(_new_length),
}
