"""Products of bf16, 8-bit and 4-bit numbers. The same product in f32 is a peer too, since it is sometimes faster."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from ml_dtypes import bfloat16
from numpy.typing import NDArray
from torch import from_numpy as T

import tilewright as tw
from benchmarks.operands import RANDOM, Array, channels_last, onnx_op, rand
from benchmarks.timing import Call, Contest, race
from tilewright import ops

KERNELS = tw.load(Path(__file__).with_name("narrow.tile"))
_GROUP = 32
_BF16_TOLERANCE = 2e-2  # a few roundings to 8 significant bits
_INT8_INPUTS = 4  # the `accuracy_level` at which MatMulNBits quantises its input, as ops.linear does


def _exact(ours: Call, peers: dict[str, Call], in_f64: Call) -> Contest:
    return Contest(ours, peers, references={"f64": in_f64}, tolerance=0)


def _unsigned_product(m: int, k: int, n: int) -> Contest:
    """Not u8 by i8, in which ONNX Runtime saturates on AVX2."""
    a, b = (RANDOM.integers(0, 256, shape, np.uint8) for shape in [(m, k), (k, n)])
    peers: dict[str, Call] = {
        "onnxruntime": onnx_op("MatMulInteger", [a], [b]),
        "numpy f32": partial(np.matmul, a.astype(np.float32), b.astype(np.float32)),
    }
    return _exact(partial(KERNELS.integers, a, b), peers, partial(np.matmul, a, b, dtype=np.float64))


def _signed_product(m: int, k: int, n: int) -> Contest:
    a, b = (T(RANDOM.integers(-128, 128, shape, np.int8)).clone() for shape in [(m, k), (k, n)])
    peers: dict[str, Call] = {"torch f32": partial(torch.matmul, a.float(), b.float())}
    if torch.cpu._is_vnni_supported():  # or else PyTorch's integer product is a plain loop
        peers["torch"] = partial(torch._int_mm, a, b)
    return _exact(partial(KERNELS.integers, a, b), peers, lambda: a.double() @ b.double())


def _integer_conv(size: int, channels: int) -> Contest:
    x = RANDOM.integers(0, 256, (1, size, size, channels), np.uint8)
    w = RANDOM.integers(-128, 128, (3, 3, channels, channels), np.int8)

    def in_torch(dtype: torch.dtype) -> Call:
        image, filters = T(x).permute(0, 3, 1, 2).to(dtype), T(channels_last(w.transpose(3, 2, 0, 1))).to(dtype)
        return lambda: F.conv2d(image, filters, padding=1).permute(0, 2, 3, 1)

    return _exact(partial(KERNELS.conv, x, w), {"torch f32": in_torch(torch.float32)}, in_torch(torch.float64))


class _OnGrid(NamedTuple):
    """A matrix that quantising leaves as it is, so that all contenders agree."""

    bits: int
    values: Array
    stored: NDArray[np.uint8]  # as MatMulNBits takes it: by row and group, unsigned, and two to a byte in 4 bits
    scales: Array

    def in_onnx(self, x: Array, **attributes: Any) -> Call:
        n, k = self.values.shape
        attributes |= {"K": k, "N": n, "bits": self.bits, "block_size": _GROUP}
        return onnx_op("MatMulNBits", [x], [self.stored, self.scales.ravel()], domain="com.microsoft", **attributes)


def _on_grid(rows: int, columns: int, bits: int) -> _OnGrid:
    least = -8 if bits == 4 else -127
    steps = RANDOM.integers(least + 1, -least, (rows, columns // _GROUP, _GROUP), np.int16)
    steps[..., 0] = least  # a group's extreme sets its scale
    scales = np.exp2(RANDOM.integers(-8, -5, steps.shape[:2]), dtype=np.float32)
    stored = (steps + 2 ** (bits - 1)).astype(np.uint8)
    if bits == 4:
        stored = stored[..., ::2] | stored[..., 1::2] << 4
    return _OnGrid(bits, (steps * scales[..., None]).reshape(rows, columns), stored, scales)


def _nibbles(m: int, k: int, n: int) -> Contest:
    x, w = _on_grid(m, k, 8).values, _on_grid(n, k, 4)
    ours = partial(KERNELS.nibbles, x, w.stored.reshape(n, -1), w.scales)
    return Contest(ours, {"onnxruntime": w.in_onnx(x), "numpy f32": lambda: x @ w.values.T})


def _quantised_linear(m: int, k: int, n: int, bits: int) -> Contest:
    x, w = _on_grid(m, k, 8).values, _on_grid(n, k, bits)
    peers = {"onnxruntime": w.in_onnx(x, accuracy_level=_INT8_INPUTS), "numpy f32": lambda: x @ w.values.T}
    return Contest(partial(ops.linear, x, ops.quantize_linear(w.values, bits)), peers)


def _bf16_weights(m: int, k: int, n: int) -> Contest:
    x, w = rand(m, k), rand(n, k).astype(bfloat16)
    peer = onnx_op("Gemm", [x], [w.astype(np.float32)], transB=1)
    return Contest(partial(ops.linear, x, ops.prepack_linear(w)), {"onnxruntime f32": peer})


def _bf16(
    ours: Callable[..., Any], theirs: Callable[..., Any], *shapes: tuple[int, ...], prepack: Any = None
) -> Contest:
    return _in_bf16(ours, theirs, [rand(*shape) for shape in shapes], prepack)


def _in_bf16(ours: Callable[..., Any], theirs: Callable[..., Any], arrays: list[Array], prepack: Any) -> Contest:
    """PyTorch allocates the operands, because its AMX code needs them aligned."""
    tensors = [T(array).bfloat16() for array in arrays]
    peers: dict[str, Call] = {"torch f32": partial(theirs, *(tensor.float() for tensor in tensors))}
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        peers["torch"] = partial(theirs, *tensors)
    weight = prepack(tensors[-1]) if prepack else tensors[-1]
    return Contest(partial(ours, *tensors[:-1], weight), peers, tolerance=_BF16_TOLERANCE)


def _bf16_conv(n: int, size: int, channels: int) -> Contest:
    x, w = rand(n, channels, size, size), rand(channels, channels, 3, 3)
    ours, theirs, prepack = (partial(op, padding=1) for op in (ops.conv2d, F.conv2d, ops.prepack_conv2d))
    return _in_bf16(ours, theirs, [channels_last(x), channels_last(w)], prepack)


ROWS = {
    "bf16 user matmul 1024^3": race(_bf16, KERNELS.floats, torch.matmul, (1024, 1024), (1024, 1024)),
    "bf16 ready linear 128x768x3072": race(
        _bf16, ops.linear, F.linear, (128, 768), (3072, 768), prepack=ops.prepack_linear
    ),
    "bf16 linear 5x4096x4096": race(_bf16, ops.linear, F.linear, (5, 4096), (4096, 4096)),
    "bf16 ready 3x3 128>128 @28 n8": race(_bf16_conv, 8, 28, 128),
    "bf16 attention 12x512x64": race(
        _bf16, ops.scaled_dot_product_attention, F.scaled_dot_product_attention, *[(1, 12, 512, 64)] * 3
    ),
    "bf16 weights 1x4096x4096": race(_bf16_weights, 1, 4096, 4096),
    "user u8 512x1024x1024": race(_unsigned_product, 512, 1024, 1024),
    "user i8 1024^3": race(_signed_product, 1024, 1024, 1024),
    "user u8 by i8 3x3 conv 128 @28": race(_integer_conv, 28, 128),
    "user 4-bit 1x4096x4096": race(_nibbles, 1, 4096, 4096),
    "user 4-bit 128x1024x1024": race(_nibbles, 128, 1024, 1024),
    **{
        f"{bits}-bit linear {m}x{k}x{n}": race(_quantised_linear, m, k, n, bits)
        for bits in (4, 8)
        for m, k, n in [(1, 4096, 4096), (8, 2048, 2048), (256, 1024, 4096)]
    },
}
