"""Matrix products: `matmul` and `linear`."""

from __future__ import annotations

from typing import Any

import tilewright as tw
from tilewright.ops._arguments import Library, Operand, Shape, memoised, op
from tilewright.ops._views import (
    as_array,
    broadcast,
    check_shape,
    common_shape,
    expand,
    move_last,
    named,
    ordered,
    ordered_like,
    positional,
)
from tilewright.ops._weights import PackedLinear, QuantizedLinear

_KERNELS = Library("matmul")


@op("input", "other")
def matmul(input: Any, other: Any, *, out: Any = None, backend: str | None = None) -> Any:
    """The matrix product, as `np.matmul`, of floats or of integers, which wrap.

    The last two axes of each operand are a matrix, and the axes before them broadcast. A 1-D operand is a vector, and
    its axis is not in the result.

    Tensors are multiplied by position, whatever their names. The result is row-major. It is a Tensor where the
    operands give each of its axes a different name, and otherwise an array.

    Args:
        input: `[..., M, K]` or `[K]`.
        other: `[..., K, N]` or `[K]`, of the same element type.
    """
    shape = _product_shape(input.shape, other.shape)
    names = _product_names(input, other, len(shape))
    if out is not None:
        out = ordered(out, names)
        check_shape(out, shape, "out")
    result = _multiply(positional(input, "a"), positional(other, "b"), shape, positional(out, "out"), backend)
    return named(result, names)


def _multiply(a: Operand, b: Operand, shape: Shape, out: Operand | None, backend: str | None) -> Any:
    """Picks the kernel for `matmul`."""
    if b.ndim == 1:
        return _KERNELS._matvec(a, b, out=out, backend=backend)
    if a.ndim == b.ndim == 2:
        return _KERNELS.matmul(a, b, out=out, backend=backend)
    if b.ndim == 2:  # the batch is just more rows
        return _linear(a, b.transpose(), None, None, None, out, backend)
    if a.ndim == 1:
        return _KERNELS._matvec(move_last(b, b.ndim - 2), a, out=out, backend=backend)
    if a.shape[:-2] != b.shape[:-2]:
        a = positional(broadcast(a, shape[:-2] + a.shape[-2:], "input"), "a")
        b = positional(broadcast(b, shape[:-2] + b.shape[-2:], "other"), "b")
    return _KERNELS.matmul(a, b, out=out, backend=backend)


@memoised
def _product_shape(a: Shape, b: Shape) -> Shape:
    shapes = f"the shapes are {a} and {b}"
    if not a or not b:
        raise tw.ShapeError(f"matmul needs at least one axis in each operand, and {shapes}", notes=["ops.mul scales"])
    rows = b[-2] if len(b) > 1 else b[0]
    if a[-1] != rows:
        raise tw.ShapeError(
            f"matmul needs one size for K, and got {a[-1]} in input and {rows} in other",
            notes=[f"it takes input [..., M, K] and other [..., K, N], and {shapes}"],
        )
    batch = common_shape(a[:-2], b[:-2])
    if batch is None:
        raise tw.ShapeError(f"matmul cannot broadcast the batch {a[:-2]} with {b[:-2]}: {shapes}")
    columns = b[-1:] if len(b) > 1 else ()
    return (*batch, *a[-2:-1], *columns)


def _product_names(a: Operand, b: Operand, rank: int) -> tuple[str, ...]:
    """The names of the product's axes, or none if it is to be an array."""
    left, right = (one.axes if isinstance(one, tw.Tensor) else ("",) * one.ndim for one in (a, b))
    batch = max(left[:-2], right[:-2], key=lambda axes: (len(axes), all(axes)))
    columns = right[-1:] if len(right) > 1 else ()
    names = (*batch, *left[-2:-1], *columns)
    return names if all(names) and len(set(names)) == rank else ()


@op("input", "weight", "bias", "residual", packed=PackedLinear)
def linear(
    input: Any,
    weight: Any,
    bias: Any = None,
    *,
    residual: Any = None,
    activation: Any = None,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """`activation(input @ weight.T + bias + residual)`, in one pass over the result.

    Tensors are taken by position. The result is row-major, with the axis names of `input`.

    Args:
        input: `[..., in_features]`.
        weight: `[out_features, in_features]`, the result of `prepack_linear` or `quantize_linear`, or
            `[in_features]` for a result without the last axis.
        bias: `[out_features]`, or any shape that broadcasts to the result.
        residual: broadcasts to the result.
        activation: a `fn` from a tile module, an elementwise op such as `ops.relu`, or a builtin's name.
    """
    shape = _linear_shape(input.shape, weight.shape)
    packed = weight if isinstance(weight, PackedLinear) else None
    weight = positional(weight, "weight") if packed is None else packed.tensor
    if residual is not None:
        residual = positional(broadcast(ordered_like(residual, input), shape, "residual"), "residual")
    if out is not None:
        out = positional(ordered_like(out, input), "out")
        check_shape(out, shape, "out")
    if bias is not None:
        if bias.ndim <= 1:
            bias = positional(broadcast(bias, weight.shape[:-1] or (1,), "bias"), "bias")
        elif residual is None:  # a bias that varies along the rows is a residual by another name
            bias, residual = None, positional(broadcast(bias, shape, "bias"), "residual")
        else:
            raise tw.ShapeError(f"beside a residual, bias must have one axis, and got the shape {bias.shape}")
    if packed is not None:
        options = (activation or "identity", *([packed.group] if isinstance(packed, QuantizedLinear) else []))
        result = _KERNELS.linear(positional(input, "input"), weight, bias, residual, *options, out=out, backend=backend)
    elif weight.ndim == 2:
        result = _linear(positional(input, "input"), weight, bias, residual, activation, out, backend)
    else:
        residual, column = (one if one is None else expand(one, len(shape)) for one in (residual, out))
        result = _linear(positional(input, "input"), expand(weight, 0), bias, residual, activation, column, backend)
        result = result.squeeze(-1)
    if out is not None:
        return out
    return tw.tensor(result, input.axes[: len(shape)]) if isinstance(input, tw.Tensor) else as_array(result)


def _linear(x: Any, weight: Any, bias: Any, residual: Any, activation: Any, out: Any, backend: str | None) -> Any:
    """For `linear` on a plain weight, and for `matmul` with a matrix on the right."""
    activation = "identity" if activation is None else activation
    return _KERNELS._linear(x, weight, bias, residual, activation, out=out, backend=backend)


@memoised
def _linear_shape(x: Shape, weight: Shape) -> Shape:
    note = f"it takes input [..., in_features] and weight [out_features, in_features]; the shapes are {x} and {weight}"
    if not x or len(weight) not in (1, 2):
        raise tw.ShapeError("linear needs an input with at least one axis, and a weight with one or two", notes=[note])
    if x[-1] != weight[-1]:
        notes = [note]
        if x[-1] == weight[0]:
            notes.append("a weight of shape [in_features, out_features] is passed as weight.T")
        message = f"linear needs one size for in_features, and got {x[-1]} in input and {weight[-1]} in weight"
        raise tw.ShapeError(message, notes=notes)
    return (*x[:-1], *weight[:-1])
