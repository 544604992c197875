"""Kernels as PyTorch operators, and differentiable ops that run on Tilewright's kernels in both directions."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note('tilewright.torch needs PyTorch: pip install ".[torch]" in a clone of Tilewright')
    raise

from tilewright.torch.compiler.reports import report
from tilewright.torch.functional import conv2d, conv_transpose2d, linear, log_softmax, matmul, softmax
from tilewright.torch.registration import custom_op

__all__ = ["conv2d", "conv_transpose2d", "custom_op", "linear", "log_softmax", "matmul", "report", "softmax"]
