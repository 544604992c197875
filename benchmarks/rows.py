"""The shapes at which ops and users' kernels are timed."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from benchmarks.timing import race
from benchmarks.workloads import (
    attention,
    conv,
    conv_grad_weight,
    conv_ready,
    conv_transpose,
    layer_norm,
    linear_ready,
    matmul,
    softmax,
    user,
)


def blur(x: torch.Tensor) -> torch.Tensor:
    x = F.pad(x[None], (1, 1, 1, 1), mode="replicate")[0]
    x = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
    return (x[:-2] + x[1:-1] + x[2:]) / 9


MATMUL = {
    "256^3": race(matmul, 256, 256, 256),
    "1024^3": race(matmul, 1024, 1024, 1024),
    "2048^3": race(matmul, 2048, 2048, 2048),
    "1000x999x1001": race(matmul, 1000, 999, 1001),
    "12 of 128x64x128": race(matmul, 128, 64, 128, (12,)),
    "8x25088x512": race(matmul, 8, 25088, 512),
    "ready linear 128x768x3072": race(linear_ready, 128, 768, 3072),
    "ready linear 1x4096x4096": race(linear_ready, 1, 4096, 4096),
}

CONV = {
    "ready 7x7/2 3>64 @224": race(conv_ready, 1, 3, 224, 64, 7, stride=2, padding=3),
    "ready 3x3 64>64 @56": race(conv_ready, 1, 64, 56, 64, 3, padding=1),
    "ready 3x3 128>128 @28 n8": race(conv_ready, 8, 128, 28, 128, 3, padding=1),
    "ready 3x3/2 128>256 @28": race(conv_ready, 1, 128, 28, 256, 3, stride=2, padding=1),
    "ready 3x3 512>512 @7": race(conv_ready, 1, 512, 7, 512, 3, padding=1),
    "ready 1x1 256>64 @56": race(conv_ready, 1, 256, 56, 64, 1),
    "ready 3x3 dilation 6 256 @33": race(conv_ready, 1, 256, 33, 256, 3, padding=6, dilation=6),
    "ready depthwise 144 @56": race(conv_ready, 1, 144, 56, 144, 3, padding=1, groups=144),
    "ready 3x3 3>2 @300": race(conv_ready, 1, 3, 300, 2, 3),
    "nchw 3x3 64>64 @56": race(conv, 1, 64, 56, 64, 3, padding=1),
    "transposed 4x4/2 128>64 @32": race(conv_transpose, 1, 128, 32, 64, 4, stride=2, padding=1),
    "nchw weight grad 64 @28 n8": race(conv_grad_weight, 8, 64, 28, 64, 3),
}

SOFTMAX = {
    "1024x1024": race(softmax, 1024, 1024),
    "64x50257": race(softmax, 64, 50257),
    "12x128x128": race(softmax, 12, 128, 128),
    "1x298x298x2": race(softmax, 1, 298, 298, 2),
    "1x21x128x128 axis 1": race(softmax, 1, 21, 128, 128, axis=1),
}

FUSED = {
    "layer_norm 1024x768": race(layer_norm, 1024, 768),
    "attention 12x512x64": race(attention, 12, 512, 512, 64),
    "causal attention 12x1024x64": race(attention, 12, 1024, 1024, 64, causal=True),
    "one query, 12x4096x64 cache": race(attention, 12, 1, 4096, 64),
}

USER = {
    "matmul.tile 1024^3": race(user, "matmul.tile", "matmul", [(1024, 1024)] * 2, torch.matmul),
    "conv.tile nchw 64 @56": race(
        user, "conv.tile", "conv2d", [(1, 64, 56, 56), (64, 64, 3, 3)], lambda x, w: F.conv2d(x, w, padding=1), pad=1
    ),
    "attention.tile 12x512x64": race(
        user, "attention.tile", "attention", [(1, 12, 512, 64)] * 3, lambda *qkv: F.scaled_dot_product_attention(*qkv)
    ),
    "rows.tile softmax 1024x1024": race(user, "rows.tile", "softmax", [(1024, 1024)], lambda x: x.softmax(-1)),
    "rows.tile rms_norm 1024x768": race(
        user, "rows.tile", "rms_norm", [(1024, 768), (768,)], lambda x, gain: F.rms_norm(x, (768,), gain, 1e-6)
    ),
    "rows.tile swiglu 256x4096": race(
        user, "rows.tile", "swiglu", [(256, 4096)], lambda x: F.silu(x[:, :2048]) * x[:, 2048:]
    ),
    "indexing.tile blur 1080x1920": race(user, "indexing.tile", "blur", [(1080, 1920)], blur),
}
