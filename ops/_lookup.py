"""Rows of a table, by number."""

from __future__ import annotations

from typing import Any

import tilewright as tw
from tilewright.ops._arguments import Library, integer, op
from tilewright.ops._views import check_shape, named, ordered, positional

_KERNELS = Library("lookup")


@op("input", "weight")
def embedding(
    input: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """The row of `weight` for each id. An id outside the table, a negative one too, is a `BoundsError`.

    The result is row-major. It is a Tensor where the operands give each of its axes a different name.

    Args:
        input: integers, in any shape.
        weight: `[ids, features]`.
        padding_idx: affects only gradients, as do `scale_grad_by_freq` and `sparse`, so it changes nothing here.
        max_norm: first shrinks the rows that are looked up to at most this `norm_type`-norm, in place in `weight`.
    """
    if weight.ndim != 2:
        raise tw.ShapeError(f"weight must be [ids, features], and got the shape {weight.shape}")
    if input.dtype.kind not in "iu":
        raise tw.TileTypeError(f"input must hold integers, and got {input.dtype}")
    count = weight.shape[0]
    if padding_idx is not None and not -count <= integer(padding_idx, "padding_idx") < count:
        raise tw.ShapeError(f"padding_idx must name one of the {count} rows of weight, and got {padding_idx}")
    both_named = isinstance(input, tw.Tensor) and isinstance(weight, tw.Tensor) and weight.axes[1] not in input.axes
    names = (*input.axes, weight.axes[1]) if both_named else ()
    if out is not None:
        out = ordered(out, names)
        check_shape(out, (*input.shape, weight.shape[1]), "out")

    ids, table = positional(input, "input"), positional(weight, "weight")
    if max_norm is not None:
        _KERNELS._limit_norms(ids, table, max_norm, norm_type, backend=backend)
    result = _KERNELS.embedding(ids, table, out=positional(out, "out"), backend=backend)
    return named(result, names)
