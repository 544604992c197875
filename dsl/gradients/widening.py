"""A kernel with every float in f64, where finite differences are accurate enough to judge a gradient."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tilewright.dsl import ir
from tilewright.dsl.types import DType


def in_f64(kernel: ir.Kernel) -> ir.Kernel:
    twins: dict[ir.Var | ir.Tensor, ir.Var | ir.Tensor] = {}

    def widened(part: Any) -> Any:
        if type(part) is tuple:
            return tuple(map(widened, part))
        if isinstance(part, DType):
            return DType.f64 if part.is_float else part
        if isinstance(part, ir.Var | ir.Tensor):
            if part not in twins:
                twins[part] = twin = replace(part, dtype=widened(part.dtype))
                if isinstance(part, ir.Tensor):  # a shape may name its own tensor, so the twin comes first
                    object.__setattr__(twin, "shape", widened(part.shape))
            return twins[part]
        if isinstance(part, ir.Bitcast):
            bits = replace(part, value=widened(part.value))
            return ir.Builder(part.span).cast(bits, DType.f64) if part.dtype.is_float else bits
        if isinstance(part, ir.Expr | ir.Stmt | ir.Range | ir.Tiles | ir.Kernel):
            return type(part)(**{name: widened(field) for name, field in vars(part).items()})
        return part

    result: ir.Kernel = widened(kernel)
    return result


def narrowest_float(kernel: ir.Kernel) -> DType:
    """Among its tensors and its arithmetic."""
    types = {tensor.dtype for tensor in kernel.tensors}
    for node in ir.walk(kernel.body):
        if isinstance(node, ir.Expr):
            types.add(node.to if isinstance(node, ir.Cast) else node.dtype)
        elif isinstance(node, ir.Alloc):
            types.add(node.tensor.dtype)
    return next((one for one in (DType.bf16, DType.f16, DType.f32) if one in types), DType.f64)
