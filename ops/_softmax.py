"""Softmax, its logarithm and their gradients."""

from __future__ import annotations

from typing import Any

import tilewright as tw
from tilewright.ops._arguments import Axis, Library, Operand, axis_of, op
from tilewright.ops._layouts import keep_layout
from tilewright.ops._types import converted, named_type
from tilewright.ops._views import check_shape, ordered_like, positional, with_last

_KERNELS = Library("softmax")


@op("input")
def softmax(
    input: Any, axis: Axis = None, *, dim: Axis = None, dtype: Any = None, out: Any = None, backend: str | None = None
) -> Any:
    """`exp(input) / sum(exp(input))` along one axis, without overflow. The result has the layout and axes of `input`.

    A row that holds NaN or `inf`, or only `-inf`, gives NaN.

    Args:
        axis: a position, or a Tensor's name for it; by default the last. `dim` is another name for this.
        dtype: a float type to convert `input` to first.
    """
    x = input if dtype is None else converted(input, named_type(dtype), backend)
    return _along(_KERNELS.softmax, axis_of(x, axis, dim), (x,), out, backend)


@op("input")
def log_softmax(
    input: Any, axis: Axis = None, *, dim: Axis = None, dtype: Any = None, out: Any = None, backend: str | None = None
) -> Any:
    """`input - log(sum(exp(input)))` along one axis, accurate where `softmax` would underflow to 0.

    The result has the layout and axes of `input`.

    Args:
        axis: a position, or a Tensor's name for it; by default the last. `dim` is another name for this.
        dtype: a float type to convert `input` to first.
    """
    x = input if dtype is None else converted(input, named_type(dtype), backend)
    return _along(_KERNELS.log_softmax, axis_of(x, axis, dim), (x,), out, backend)


@op("y", "dy")
def softmax_grad(
    y: Any, dy: Any, axis: Axis = None, *, dim: Axis = None, out: Any = None, backend: str | None = None
) -> Any:
    """The gradient of the input of `softmax`, in the layout and axes of `y`.

    Args:
        y: what `softmax` returned.
        dy: the gradient of `y`.
        axis: as given to `softmax`. `dim` is another name for this.
    """
    return _along(_KERNELS.softmax_grad, axis_of(y, axis, dim), (y, _gradient_of(y, dy)), out, backend)


@op("y", "dy")
def log_softmax_grad(
    y: Any, dy: Any, axis: Axis = None, *, dim: Axis = None, out: Any = None, backend: str | None = None
) -> Any:
    """The gradient of the input of `log_softmax`, in the layout and axes of `y`.

    Args:
        y: what `log_softmax` returned.
        dy: the gradient of `y`.
        axis: as given to `log_softmax`. `dim` is another name for this.
    """
    return _along(_KERNELS.log_softmax_grad, axis_of(y, axis, dim), (y, _gradient_of(y, dy)), out, backend)


def _along(kernel: tw.Kernel, at: int, inputs: tuple[Operand, ...], out: Operand | None, backend: str | None) -> Any:
    """Runs a kernel over the last axis along the axis `at` instead."""
    return keep_layout(kernel, inputs, (), out, backend, order=with_last(at, inputs[0].ndim), rank=1)


def _gradient_of(y: Operand, dy: Operand) -> Any:
    dy = ordered_like(dy, y)
    check_shape(dy, y.shape, "dy")
    return positional(dy, "dy")
