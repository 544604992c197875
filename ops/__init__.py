"""Ops for arrays and Tensors in any layout, with the names, arguments and results of `torch.nn.functional`.

Each is thin Python that checks options and picks a kernel from the `.tile` files beside it. All take `out=`, a
destination of the result's shape and type in any layout, and `backend=`.
"""

from tilewright.ops._attention import scaled_dot_product_attention
from tilewright.ops._conv import conv1d, conv2d, conv3d, prepack_conv2d
from tilewright.ops._conv_grad import (
    conv2d_grad_input,
    conv2d_grad_weight,
    conv_transpose2d_grad_input,
    conv_transpose2d_grad_weight,
)
from tilewright.ops._conv_shapes import conv2d_shape, conv_transpose2d_shape
from tilewright.ops._conv_transpose import conv_transpose1d, conv_transpose2d
from tilewright.ops._dropout import dropout
from tilewright.ops._elementwise import add, gelu, leaky_relu, mul, relu, sigmoid, silu, tanh
from tilewright.ops._lookup import embedding
from tilewright.ops._loss import cross_entropy
from tilewright.ops._matmul import linear, matmul
from tilewright.ops._norms import batch_norm, group_norm, layer_norm, rms_norm
from tilewright.ops._padding import pad
from tilewright.ops._pooling import adaptive_avg_pool2d, avg_pool2d, max_pool2d
from tilewright.ops._resize import interpolate
from tilewright.ops._softmax import log_softmax, log_softmax_grad, softmax, softmax_grad
from tilewright.ops._sorting import cumsum, sort, topk
from tilewright.ops._weights import prepack_linear, quantize_linear

__all__ = [
    "adaptive_avg_pool2d",
    "add",
    "avg_pool2d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv2d_grad_input",
    "conv2d_grad_weight",
    "conv2d_shape",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose2d_grad_input",
    "conv_transpose2d_grad_weight",
    "conv_transpose2d_shape",
    "cross_entropy",
    "cumsum",
    "dropout",
    "embedding",
    "gelu",
    "group_norm",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "log_softmax_grad",
    "matmul",
    "max_pool2d",
    "mul",
    "pad",
    "prepack_conv2d",
    "prepack_linear",
    "quantize_linear",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "softmax_grad",
    "sort",
    "tanh",
    "topk",
]
