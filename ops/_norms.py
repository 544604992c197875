"""Layer, RMS, group and batch normalisation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arguments import Library, Operand, Shape, flag, integer, memoised, op
from tilewright.ops._layouts import destination, keep_layout
from tilewright.ops._types import computed_type, copy
from tilewright.ops._views import as_array, check_shape, positional

_KERNELS = Library("norms")


@op("input", "weight", "bias")
def layer_norm(
    input: Any,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """`(input - mean) / sqrt(variance + eps) * weight + bias` over the last axes, accurate also for a large mean.

    A Tensor's last axes are those of its `.shape`. The result has the layout and axes of `input`.

    Args:
        normalized_shape: the sizes of those axes.
        weight: of that shape, as is `bias`. The two share a float type, which need not be that of `input`.
    """
    trailing = trailing_shape(input.shape, normalized_shape)
    parameters = (_flat(weight, trailing, "weight"), _flat(bias, trailing, "bias"), eps)
    return _over_last_axes(_KERNELS.layer_norm, input, len(trailing), parameters, out, backend)


@op("input", "weight")
def rms_norm(
    input: Any,
    normalized_shape: Any,
    weight: Any = None,
    eps: float | None = None,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """`input / sqrt(mean(input ** 2) + eps) * weight` over the last axes, which are given as for `layer_norm`.

    Args:
        eps: by default the machine epsilon of `float32`, or of `float64` for such an input.
    """
    trailing = trailing_shape(input.shape, normalized_shape)
    eps = float(np.finfo(computed_type(input.dtype)).eps) if eps is None else eps
    parameters = (_flat(weight, trailing, "weight"), eps)
    return _over_last_axes(_KERNELS.rms_norm, input, len(trailing), parameters, out, backend)


def _has_channels_inside(x: Operand, at: int) -> bool:
    if isinstance(x, tw.Tensor):
        return x.layout in (tw.NHWC, tw.nChw8c, tw.nChw16c)
    return x.ndim > 2 and x.shape[at] > 1 and x.strides[at] == x.itemsize


@op("input", "weight", "bias")
def group_norm(
    input: Any,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """Normalises each group of channels of each sample. The result has the layout and axes of `input`.

    Args:
        input: `[n, c, ...]`. A Tensor that has axes called `n` and `c` may list them anywhere.
        num_groups: divides the number of channels.
        weight: `[c]`, as is `bias`. The two share a float type, which need not be that of `input`.
    """
    order = _channels_second(input)
    channels, groups = input.shape[order[1]], integer(num_groups, "num_groups", 1)
    if channels % groups:
        raise tw.ShapeError(f"num_groups must divide the {channels} channels of input, and got {groups}")
    parameters = (groups, _flat(weight, (channels,), "weight"), _flat(bias, (channels,), "bias"), eps)
    kernel = _KERNELS._group_norm_across if _has_channels_inside(input, order[1]) else _KERNELS.group_norm
    return keep_layout(kernel, (input,), parameters, out, backend, order=order)


@op("input", "running_mean", "running_var", "weight", "bias", optional=("running_mean", "running_var"))
def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """Normalises each channel by its running statistics. The result has the layout and axes of `input`.

    Args:
        input: `[n, c, ...]`. A Tensor that has axes called `n` and `c` may list them anywhere.
        running_mean: `[c]`, as are `running_var`, `weight` and `bias`. They may be `float32` beside a 16-bit input.
        training: uses the statistics of `input` instead, and moves the running ones, which may then be `None`, towards
            them by `momentum`, in place.
    """
    if input.shape == (0,):  # PyTorch takes this for an empty batch
        return destination(input, out)
    order = _channels_second(input)
    channels = input.shape[order[1] : order[1] + 1]
    running = (_flat(running_mean, channels, "running_mean"), _flat(running_var, channels, "running_var"))
    training = flag(training, "training")
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise tw.TileTypeError("batch_norm needs both running_mean and running_var, or neither with training=True")
    parameters = (_flat(weight, channels, "weight"), _flat(bias, channels, "bias"), eps)
    if not training:
        return keep_layout(_KERNELS.batch_norm, (input,), (*running, *parameters), out, backend, order=order)

    count = input.size // (channels[0] or 1)
    if count == 1:
        raise tw.ShapeError(f"training=True needs more than one value in each channel, and the shape is {input.shape}")
    statistics = _KERNELS._batch_statistics(positional(input.transpose(order), "x"), backend=backend)
    result = keep_layout(_KERNELS.batch_norm, (input,), (*statistics, *parameters), out, backend, order=order)
    if running_mean is not None and count:
        for old, new, correction in zip(running, statistics, (1.0, count / (count - 1))):
            _KERNELS._blend(old, new, momentum, correction, backend=backend)
    return result


@memoised
def trailing_shape(shape: Shape, normalized_shape: Any) -> Shape:
    given = normalized_shape if isinstance(normalized_shape, tuple) else (normalized_shape,)
    sizes = tuple(integer(size, "normalized_shape") for size in given)
    if not sizes or shape[-len(sizes) :] != sizes:
        raise tw.ShapeError(f"normalized_shape must be one or more of the last sizes of {shape}, and got {sizes}")
    return sizes


def _flat(value: Operand | None, shape: Shape, name: str) -> Any:
    """An optional parameter of this shape, with one axis."""
    if value is None:
        return None
    check_shape(value, shape, name)
    return positional(value, name) if len(shape) == 1 else as_array(value).reshape(-1)


def _over_last_axes(
    kernel: tw.Kernel, x: Operand, count: int, parameters: tuple[Any, ...], out: Any, backend: str | None
) -> Any:
    if count == 1:
        return keep_layout(kernel, (x,), parameters, out, backend)
    # A kernel has one group of axes, so these must become one axis: by a copy, unless they lie in order.
    rows = as_array(x).reshape(*x.shape[:-count], math.prod(x.shape[-count:]))
    normalised = as_array(kernel(rows, *parameters, backend=backend)).reshape(x.shape)
    if out is None and isinstance(x, np.ndarray) and x.flags.c_contiguous:
        return normalised
    return copy(normalised, x.dtype, x, out, backend)


def _channels_second(x: Operand) -> Shape:
    """The order of the axes that puts the batch first and the channels second."""
    if x.ndim < 2:
        raise tw.ShapeError(f"input must have the axes (n, c, ...), and got the shape {x.shape}")
    if not isinstance(x, tw.Tensor) or not {"n", "c"} <= set(x.axes):
        return tuple(range(x.ndim))
    first = (x.axes.index("n"), x.axes.index("c"))
    return (*first, *(axis for axis in range(x.ndim) if axis not in first))
