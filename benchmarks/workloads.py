"""Each op of the library with its peers.

Every contender allocates its result. In a "ready" workload each may choose its layout and pack its weights before the
clock starts; in the others all get the same plain arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import from_numpy as T
from torch.utils.mkldnn import to_mkldnn

import tilewright as tw
from benchmarks.operands import PROGRAMS, channels_last, in_torch, onnx_op, rand
from benchmarks.timing import Call, Contest
from tilewright import ops


def matmul(m: int, k: int, n: int, batch: tuple[int, ...] = ()) -> Contest:
    a, b = rand(*batch, m, k), rand(*batch, k, n)
    peers: dict[str, Call] = {
        "numpy": partial(np.matmul, a, b),
        "torch": partial(torch.matmul, T(a), T(b)),
        "onnxruntime": onnx_op("MatMul", [a, b]),
    }
    return Contest(partial(ops.matmul, a, b), peers)


def linear_ready(m: int, k: int, n: int) -> Contest:
    x, w, bias = rand(m, k), rand(n, k), rand(n)
    peers: dict[str, Call] = {
        "numpy": lambda: x @ w.T + bias,
        "torch": partial(F.linear, T(x), T(w), T(bias)),
        "onnxruntime": onnx_op("Gemm", [x], [w, bias], transB=1),
    }
    return Contest(partial(ops.linear, x, ops.prepack_linear(w), bias), peers)


def conv(n: int, c: int, size: int, o: int, taps: int, **options: Any) -> Contest:
    x, w = rand(n, c, size, size), rand(o, c // options.get("groups", 1), taps, taps)
    return Contest(partial(ops.conv2d, x, w, **options), {"torch": partial(F.conv2d, T(x), T(w), **options)})


def conv_ready(
    n: int, c: int, size: int, o: int, taps: int, stride: int = 1, padding: int = 0, dilation: int = 1, groups: int = 1
) -> Contest:
    x, w = rand(n, c, size, size), rand(o, c // groups, taps, taps)
    options: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    layer = torch.nn.Conv2d(c, o, taps, bias=False, **options).eval()
    layer.weight.copy_(T(w))
    attributes = {"strides": [stride] * 2, "pads": [padding] * 4, "dilations": [dilation] * 2, "group": groups}
    peers: dict[str, Call] = {
        "torch nhwc": partial(F.conv2d, T(channels_last(x)), T(channels_last(w)), **options),
        "onednn blocked": partial(to_mkldnn(layer), T(x).to_mkldnn()),
        "onnxruntime": onnx_op("Conv", [x], [w], **attributes),
    }
    return Contest(partial(ops.conv2d, channels_last(x), ops.prepack_conv2d(w, **options), **options), peers)


def conv_transpose(n: int, c: int, size: int, o: int, taps: int, **options: Any) -> Contest:
    x, w = channels_last(rand(n, c, size, size)), rand(c, o, taps, taps)
    peer = partial(F.conv_transpose2d, T(x), T(w), **options)
    return Contest(partial(ops.conv_transpose2d, x, w, **options), {"torch": peer})


def conv_grad_weight(n: int, c: int, size: int, o: int, taps: int) -> Contest:
    x, dy, shape = rand(n, c, size, size), rand(n, o, size, size), (o, c, taps, taps)
    peer = partial(torch.nn.grad.conv2d_weight, T(x), shape, T(dy), padding=taps // 2)
    return Contest(partial(ops.conv2d_grad_weight, x, shape, dy, padding=taps // 2), {"torch": peer})


def softmax(*shape: int, axis: int = -1) -> Contest:
    x = rand(*shape)
    peers: dict[str, Call] = {
        "torch": partial(torch.softmax, T(x), axis),
        "onnxruntime": onnx_op("Softmax", [x], axis=axis),
    }
    return Contest(partial(ops.softmax, x, axis=axis), peers)


def layer_norm(rows: int, width: int) -> Contest:
    x, gain, bias = rand(rows, width), rand(width), rand(width)
    peers: dict[str, Call] = {
        "torch": partial(F.layer_norm, T(x), (width,), T(gain), T(bias)),
        "onnxruntime": onnx_op("LayerNormalization", [x], [gain, bias]),
    }
    return Contest(partial(ops.layer_norm, x, (width,), gain, bias), peers)


def attention(heads: int, queries: int, keys: int, width: int, causal: bool = False) -> Contest:
    q, k, v = (rand(1, heads, length, width) for length in (queries, keys, keys))
    merged = [x.transpose(0, 2, 1, 3).reshape(1, -1, heads * width) for x in (q, k, v)]
    fused = onnx_op("MultiHeadAttention", merged, domain="com.microsoft", num_heads=heads, unidirectional=int(causal))
    peers: dict[str, Call] = {
        "torch": partial(F.scaled_dot_product_attention, T(q), T(k), T(v), is_causal=causal),
        "onnxruntime": lambda: fused().reshape(1, queries, heads, width).transpose(0, 2, 1, 3),
    }
    return Contest(partial(ops.scaled_dot_product_attention, q, k, v, is_causal=causal), peers)


def user(
    file: str, kernel: str, shapes: Sequence[Sequence[int]], formula: Callable[..., Any], **options: Any
) -> Contest:
    """A kernel as a user wrote it, untuned, against the same formula in PyTorch, eager and compiled."""
    arrays = [rand(*shape) for shape in shapes]
    return Contest(partial(getattr(tw.load(PROGRAMS / file), kernel), *arrays, **options), in_torch(formula, *arrays))
