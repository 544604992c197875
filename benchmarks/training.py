"""Forward and backward through kernels that nobody wrote a gradient for, against PyTorch's autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import tilewright as tw
import tilewright.torch as twt
from benchmarks import ROOT
from benchmarks.operands import PROGRAMS, RANDOM, rand
from benchmarks.rows import blur
from benchmarks.timing import Call, Contest, race

_EVERYDAY = ROOT / "benchmarks" / "everyday" / "kernels.tile"
_TOLERANCE = 2e-4  # of the largest element; the sums over a batch are long


def _step(
    ours: Callable[..., Any], formula: Callable[..., Any], arrays: Sequence[Any], compiles: bool = True
) -> Contest:
    tensors = [torch.from_numpy(array).requires_grad_(array.dtype.kind == "f") for array in arrays]
    leaves = [tensor for tensor in tensors if tensor.requires_grad]
    dy = torch.randn_like(formula(*tensors))

    @torch.enable_grad()
    def gradients(function: Callable[..., Any]) -> Sequence[torch.Tensor]:
        return torch.autograd.grad(function(*tensors), leaves, dy)

    def first_gradient(function: Callable[..., Any]) -> Call:
        return lambda: gradients(function)[0]

    for found, expected in zip(gradients(ours), gradients(formula), strict=True):
        torch.testing.assert_close(found, expected, rtol=0, atol=_TOLERANCE * float(expected.abs().max()))
    peers = {"torch": first_gradient(formula)}
    if compiles:
        peers["torch.compile"] = first_gradient(torch.compile(formula, dynamic=False))
    return Contest(first_gradient(ours), peers)


def _derived(
    file: Any, kernel: str, shapes: Sequence[Sequence[int]], formula: Callable[..., Any], **fixed: Any
) -> Contest:
    op = twt.custom_op(getattr(tw.load(PROGRAMS / file, lazy=True), kernel), **fixed)
    return _step(op, formula, [rand(*shape) for shape in shapes])


def _conv(stride: int) -> Contest:
    formula = partial(F.conv2d, stride=stride, padding=1)
    return _derived("conv.tile", "conv2d", [(8, 64, 28, 28), (64, 64, 3, 3)], formula, stride=stride, pad=1)


def _embedding_bag() -> Contest:
    op = twt.custom_op(tw.load(_EVERYDAY, lazy=True).embedding_bag)
    arrays = rand(20_000, 64), RANDOM.integers(0, 20_000, (2048, 40))
    return _step(op, lambda table, ids: F.embedding_bag(ids, table, mode="sum"), arrays)


def _three_convs() -> Contest:
    def network(library: Any, x: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
        for weight in weights:
            x = torch.tanh(library.conv2d(x, weight, padding=1))
        return x

    arrays = [rand(16, 32, 32, 32), *(rand(32, 32, 3, 3) / 20 for _ in range(3))]
    return _step(partial(network, twt), partial(network, F), arrays, compiles=False)


def _causal_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


ROWS = {
    "matmul 512x768x1024": race(_derived, "matmul.tile", "matmul", [(512, 768), (768, 1024)], torch.matmul),
    "conv 64 @28 n8": race(_conv, 1),
    "conv 64 @28 n8, stride 2": race(_conv, 2),
    "causal attention 8x512x64": race(
        _derived, "attention.tile", "attention", [(1, 8, 512, 64)] * 3, _causal_attention, causal=True
    ),
    "softmax 1024x1024": race(_derived, "rows.tile", "softmax", [(1024, 1024)], lambda x: x.softmax(-1)),
    "rms_norm 2048x768": race(
        _derived, "rows.tile", "rms_norm", [(2048, 768), (768,)], lambda x, gain: F.rms_norm(x, (768,), gain, 1e-6)
    ),
    "swiglu 512x4096": race(
        _derived, "rows.tile", "swiglu", [(512, 4096)], lambda x: F.silu(x[:, :2048]) * x[:, 2048:]
    ),
    "blur 1080x1920": race(_derived, "indexing.tile", "blur", [(1080, 1920)], blur),
    "manhattan 500x128": race(_derived, _EVERYDAY, "manhattan", [(500, 128)] * 2, lambda a, b: torch.cdist(a, b, p=1)),
    "embedding_bag 2048x40": race(_embedding_bag),
    "library: three convs": race(_three_convs),
}
