"""Cross entropy."""

from __future__ import annotations

from typing import Any

import tilewright as tw
from tilewright.ops._arguments import Library, as_float, choice, flag, integer, op
from tilewright.ops._types import is_float
from tilewright.ops._views import as_array, check_shape, move_last, named, ordered, ordered_like, positional

_KERNELS = Library("loss")


@op("input", "target", "weight")
def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """`-log_softmax(input)` at the target class, or summed against target probabilities.

    Args:
        input: logits, `[n, c, ...]` or `[c]`. A Tensor that has an axis called `c` may list it anywhere.
        target: class numbers, in the shape of `input` without `c`; or probabilities, in the shape and type of `input`.
            A number that is neither a class nor `ignore_index` is a `BoundsError`.
        weight: `[c]`.
        ignore_index: a class number whose losses are 0, and do not count towards the mean.
        reduction: `"mean"` and `"sum"` give a 0-d array. `"none"` gives each loss, row-major, with the axis names of
            `input`. PyTorch's older `size_average` and `reduce` override it.
        label_smoothing: the share of the target, from 0 to 1, that is spread evenly over all classes.
    """
    reduction = checked_reduction(reduction, size_average, reduce, label_smoothing)
    if input.ndim == 0:
        raise tw.ShapeError("input needs an axis for the classes, and got the shape ()")
    at = input.axes.index("c") if isinstance(input, tw.Tensor) and "c" in input.axes else min(1, input.ndim - 1)
    logits = move_last(input, at)
    names = logits.axes[:-1] if isinstance(logits, tw.Tensor) else ()
    if weight is not None:
        check_shape(weight, logits.shape[-1:], "weight")
    if out is not None:
        out = ordered(out, names)
        check_shape(out, logits.shape[:-1] if reduction == "none" else (), "out")
    x, weight, out = positional(logits, "x"), positional(weight, "weight"), positional(out, "out")
    each = out if reduction == "none" else None

    ignored, soft = integer(ignore_index, "ignore_index"), is_float(target.dtype)
    if soft:
        if ignored >= 0:
            raise tw.TileTypeError("ignore_index needs class numbers as the target, and got probabilities")
        target = ordered_like(target, input)
        check_shape(target, input.shape, "a target of probabilities")
        target = positional(move_last(target, at), "x")
        losses = _KERNELS._against_probabilities(x, target, weight, label_smoothing, out=each, backend=backend)
    else:
        target = ordered(target, names)
        if input.ndim == 1 and target.shape == (1,):
            target = target.squeeze(0)
        check_shape(target, logits.shape[:-1], "a target of class numbers")
        target = positional(target, "x")
        losses = _KERNELS.cross_entropy(x, target, weight, ignored, label_smoothing or None, out=each, backend=backend)

    if reduction == "none":
        return named(losses, names)
    if reduction == "mean" and not soft:
        return as_array(_KERNELS._weighted_mean(losses, target, weight, ignored, out=out, backend=backend))
    return as_array(_KERNELS._total(losses, losses.size if reduction == "mean" else 1, out=out, backend=backend))


def checked_reduction(reduction: str, size_average: bool | None, reduce: bool | None, label_smoothing: float) -> str:
    if reduce is not None and not flag(reduce, "reduce"):
        reduction = "none"
    elif size_average is not None and not flag(size_average, "size_average"):
        reduction = "sum"
    elif size_average is not None or reduce is not None:
        reduction = "mean"
    choice(reduction, "reduction", ("mean", "sum", "none"))
    if not 0 <= as_float(label_smoothing) <= 1:
        raise tw.TileTypeError(f"label_smoothing must be a number from 0 to 1, and got {label_smoothing!r:.80}")
    return reduction
