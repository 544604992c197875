"""Kernels as PyTorch operators, and differentiable ops that run on Tilewright's kernels in both directions."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note('tilewright.torch needs PyTorch: pip install ".[torch]" in a clone of Tilewright')
    raise

from tilewright.torch.compiler.reports import report
from tilewright.torch.elementwise import (
    add,
    cumsum,
    dropout,
    gelu,
    leaky_relu,
    mul,
    relu,
    sigmoid,
    silu,
    sort,
    tanh,
    topk,
)
from tilewright.torch.functional import (
    conv1d,
    conv2d,
    conv_transpose1d,
    conv_transpose2d,
    linear,
    log_softmax,
    matmul,
    softmax,
)
from tilewright.torch.images import adaptive_avg_pool2d, avg_pool2d, conv3d, interpolate, max_pool2d, pad
from tilewright.torch.layers import (
    batch_norm,
    cross_entropy,
    embedding,
    group_norm,
    layer_norm,
    rms_norm,
    scaled_dot_product_attention,
)
from tilewright.torch.registration import custom_op

__all__ = [
    "adaptive_avg_pool2d",
    "add",
    "avg_pool2d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cross_entropy",
    "cumsum",
    "custom_op",
    "dropout",
    "embedding",
    "gelu",
    "group_norm",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "matmul",
    "max_pool2d",
    "mul",
    "pad",
    "relu",
    "report",
    "rms_norm",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "sort",
    "tanh",
    "topk",
]
