"""Matrix products and attention, on the library's kernels."""

from __future__ import annotations

from typing import Any

import torch

from tilewright import ops
from tilewright.torch.compiler import sizes
from tilewright.torch.compiler.freezing import Layer
from tilewright.torch.compiler.indices import Axis, Division
from tilewright.torch.compiler.steps import Call, Packed
from tilewright.torch.compiler.table.entries import Operation, Unsupported, aten, entry, strides_of
from tilewright.torch.compiler.values import Load, Value, apply, cast, computed_type, number


def _split(dim: int, operands: list[Value]) -> list[Value]:
    """Splits a dimension of all the operands for as long as that turns a reshape of one back into a view."""
    for operand in operands:
        if not isinstance(operand.formula, Load):
            continue
        size = operand.shape[dim]
        for atom in operand.formula.offset.children:
            if isinstance(atom, Division) and atom.index.atom is Axis(dim, size):
                outer = sizes.divide(size, atom.divisor)
                if outer is not None:
                    cut = [
                        one.reshape((*one.shape[:dim], outer, atom.divisor, *one.shape[dim + 1 :])) for one in operands
                    ]
                    return _split(dim, _split(dim + 1, cut))
    return operands


def linear(
    op: Operation, x: Value, weight: Value, bias: Value | None, result: Value, frozen: Layer | None, prepack: Any
) -> None:
    """Fills the result. `prepack` takes the tensor that is frozen, in the shape that the graph has it."""
    operands: dict[str, Value | Packed] = {"input": op.builder.strided(x)}
    if frozen is None:
        operands["weight"] = op.builder.strided(weight)
    else:
        operands["weight"] = frozen.packed(prepack)
        bias = frozen.bias() or bias
    if bias is not None:
        operands["bias"] = op.builder.strided(bias)
    op.builder.steps.append(Call(ops.linear, operands, [result], channels=result.rank - 1))


def _linear(op: Operation, x: Value, matrix: Value, bias: Value | None = None) -> Value:
    """The node's arguments are `(x, matrix)`, or `(bias, x, matrix)`."""
    if op.dtype is torch.bool:
        raise Unsupported
    x, result = _split(0, [x, op.builder.buffer(op.shape, op.dtype).value])
    weight_at, bias_at = (1, None) if bias is None else (2, 0)
    frozen = op.frozen.layer(op.node, weight_at, bias_at, filters=-1, channels=-1)
    linear(op, x, matrix.permute([1, 0]), bias, result, frozen, _prepack)
    return result.reshape(op.shape)


def _matmul(op: Operation, a: Value, b: Value, result: Value) -> None:
    operands: dict[str, Value | Packed] = {"input": op.builder.strided(a), "other": op.builder.strided(b)}
    op.builder.steps.append(Call(ops.matmul, operands, [result]))


def _prepack(matrices: Any) -> Any:
    """Takes one matrix, or a batch in which all are the same."""
    return ops.prepack_linear((matrices[0] if matrices.ndim == 3 else matrices).T)


@entry(aten.mm.default)
def _product(op: Operation, a: Value, b: Value) -> Value:
    return _linear(op, a, b)


@entry(aten.addmm.default)
def _product_and_sum(op: Operation, addend: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    if alpha == beta == 1 and addend.shape == op.shape[1:]:
        return _linear(op, a, b, addend)
    product = op.builder.buffer(op.shape, op.dtype).value
    _matmul(op, a, b, product)
    formula = apply("{0} * {1}", product.formula, number(alpha, computed_type(op.dtype)))
    if beta != 0:  # or else not even a NaN of the addend counts
        term = op.broadcast(addend, op.shape).formula
        formula = apply("{0} + {1} * {2}", formula, term, number(beta, computed_type(op.dtype)))
    return op.result(cast(formula, op.dtype))


@entry(aten.bmm.default)
def _batched_product(op: Operation, a: Value, b: Value) -> Value:
    if op.dtype is torch.bool:
        raise Unsupported
    example: Any = op.node.args[1].meta["val"]  # type: ignore[union-attr]
    if 0 not in b.shape and (b.shape[0] == 1 or strides_of(example)[0] == 0):  # one matrix for the whole batch
        return _linear(op, a, b.sliced(0, 0, 1).reshape(b.shape[1:]))
    a, b, result = _split(0, [a, b, op.builder.buffer(op.shape, op.dtype).value])
    _matmul(op, a, b, result)
    return result.reshape(op.shape)


def _in_rows(op: Operation, x: Value) -> Value:
    """In memory, with the last dimension contiguous."""
    last = Axis(x.rank - 1, x.shape[-1])
    if isinstance(x.formula, Load) and x.is_strided and x.formula.offset.factor_of(last) in (0, 1):
        return x
    order = [dim for dim in op.builder.order_of(x) if dim != x.rank - 1]
    return op.builder.stored(x, [*order, x.rank - 1])


@entry(aten._scaled_dot_product_flash_attention_for_cpu.default)
def _attention(
    op: Operation, query: Value, key: Value, value: Value, dropout: float, causal: bool, mask: Value | None, scale: Any
) -> list[Value | None]:
    """For inference. The second result, which a gradient needs, comes from a decomposition."""
    if dropout or op.uses(1):
        raise Unsupported
    batch, heads, length, _ = op.shape
    result = op.builder.buffer(op.shape, op.dtype, [0, 2, 1, 3]).value  # the heads are mostly joined next
    given = {"out": result, "query": query, "key": key, "value": value}
    if mask is not None:
        given["attn_mask"] = op.builder.shared(mask).expand((batch, heads, length, key.shape[2]))
    if key.shape[1] == value.shape[1] == heads:  # heads that were repeated need no copy
        given = dict(zip(given, _split(1, list(given.values()))))
    out = given.pop("out")
    operands: dict[str, Value | Packed] = {name: _in_rows(op, one) for name, one in given.items()}
    options = {"is_causal": causal, "scale": scale, "enable_gqa": key.shape[1] != heads}
    op.builder.steps.append(Call(ops.scaled_dot_product_attention, operands, [out], options))
    return [result, None]
