"""`linear` with a packed or quantised weight, which is no tensor to PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

import tilewright as tw
from tilewright import ops
from tilewright.ops._views import positional
from tilewright.ops._weights import PackedLinear, QuantizedLinear
from tilewright.torch.library import OWN_KERNELS, sum_to
from tilewright.torch.operators import is_castable


class _PackedLinear(torch.autograd.Function):
    @staticmethod
    def forward(x: Tensor, weight: PackedLinear, bias: Tensor | None) -> Any:
        return ops.linear(x, weight, bias)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        ctx.weight, ctx.bias_shape = inputs[1], None if inputs[2] is None else inputs[2].shape

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        needs, dx = ctx.needs_input_grad, None
        if needs[0]:
            dx = torch.empty((*dy.shape[:-1], ctx.weight.shape[-1]), dtype=dy.dtype)
            OWN_KERNELS.times_packed(dy, positional(ctx.weight.tensor, "weight"), out=dx)
        return dx, None, sum_to(dy, ctx.bias_shape) if needs[2] else None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def packed_linear(x: Tensor, weight: PackedLinear, bias: Tensor | None) -> Tensor:
    """Autocast leaves the weight as it is, so the other operands come to it: `float32` suits all but `float64`."""
    if isinstance(weight, QuantizedLinear) and x.requires_grad and torch.is_grad_enabled():
        notes = ["pass input.detach(), call under torch.no_grad(), or use ops.prepack_linear"]
        raise tw.TileTypeError("input needs a gradient, and a quantised linear rounds it, so it has none", notes=notes)
    if torch.is_autocast_enabled("cpu") and weight.dtype != np.float64:
        x, bias = (one.float() if one is not None and is_castable(one) else one for one in (x, bias))  # type: ignore[assignment]
    result: Tensor = _PackedLinear.apply(x, weight, bias)  # type: ignore[no-untyped-call]
    return result
