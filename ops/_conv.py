"""Convolutions in one, two and three dimensions."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw
from tilewright.ops import _winograd
from tilewright.ops._arguments import Library, Shape, choice, frozen, memoised, op
from tilewright.ops._layouts import Frame
from tilewright.ops._types import is_float
from tilewright.ops._views import by_name, check_shape
from tilewright.ops._weights import PackedWeight
from tilewright.ops._windows import (
    Options,
    Windows,
    check_channels,
    check_groups,
    filters,
    group_arguments,
    parse_options,
    place,
)

_KERNELS = Library("conv")
_ALGORITHMS = ("auto", "direct")
_SHORT_ROW = 16  # results; a shorter row fills too little of the vectors that run along it
_MOST_SUBSAMPLED = 1 << 18  # elements of scratch, which is to stay in cache
_FEW_FILTERS = 4  # in a group; with no more, vectors run across the groups


@dataclass(frozen=True, eq=False, repr=False)
class PackedConv2d(PackedWeight):
    """What `prepack_conv2d` returns: `tensor` is a copy of the weight, laid out for these options.

    `transformed` is what Winograd's algorithm needs of it, where some images would use that, and otherwise empty.
    """

    transformed: tuple[Any, ...]
    options: Options
    algorithm: str

    def check(self, options: Options, algorithm: str) -> None:
        if options != self.options or algorithm != self.algorithm:
            pairs = zip((*Options._fields, "algorithm"), (*self.options, self.algorithm), (*options, algorithm))
            name, packed, given = next(pair for pair in pairs if pair[1] != pair[2])
            raise tw.TileTypeError(
                f"weight was packed for {name}={packed!r}, and conv2d got {name}={given!r}",
                notes=["give prepack_conv2d and conv2d the same options"],
            )

    def __sizeof__(self) -> int:
        return super().__sizeof__() + sum(map(sys.getsizeof, self.transformed))

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options._asdict().items())
        return f"<weight for conv2d({options}, algorithm={self.algorithm!r}): {self.tensor!r}>"


class ConvPlan(NamedTuple):
    kernel: tw.Kernel
    options: Shape  # the kernel's last arguments
    shape: Shape  # of the result
    planar: ConvPlan | None = None  # a faster one for a row-major image and result


def choose_kernel(x: Shape, weight: Shape, groups: int, windows: Windows) -> ConvPlan:
    """Picks the kernel for every direct forward convolution."""
    shape = (x[0], weight[0], *windows.counts)
    options = (*windows.counts, *windows.before, windows.is_padded, *windows.steps)
    if len(x) == 5:
        return ConvPlan(_KERNELS._volume, (*options, *group_arguments(groups)), shape)
    if groups == 1 or x[1] == 0:  # without channels, groups make no difference
        return ConvPlan(_KERNELS._dense, options, shape, _choose_planar_kernel(x, weight, shape, windows))
    if weight[1] == 1:
        return ConvPlan(_KERNELS._depthwise, options, shape)
    return ConvPlan(_KERNELS._grouped, options, shape)


def _choose_planar_kernel(x: Shape, weight: Shape, shape: Shape, windows: Windows) -> ConvPlan | None:
    if weight[2:] != (1, 1) or any(pair != (0, 0) for pair in windows.padding):
        return None
    if windows.stride == (1, 1):
        return ConvPlan(_KERNELS._pointwise, (), shape)
    kept = math.prod((*x[:2], *shape[2:]))
    if shape[3] < _SHORT_ROW and kept <= _MOST_SUBSAMPLED and windows.stride == windows.known_stride:
        return ConvPlan(_KERNELS._subsampled, windows.stride, shape)
    return None


def run(
    plan: ConvPlan,
    frame: Frame,
    weight: Any,
    bias: Any,
    residual: Any,
    activation: Any,
    out: Any,
    backend: Any,
    is_packed: bool = False,
) -> Any:
    """Takes `weight` and `residual` as kernels see them."""
    x = frame.image
    if weight.dtype != x.dtype and is_float(x.dtype):
        _check_narrower(weight.dtype, x.dtype, is_packed)
    if x.ndim == 5:
        return frame.run(plan.kernel, (weight, bias, *plan.options), plan.shape, out, backend)
    if plan.planar and out is None and isinstance(x, np.ndarray) and x.flags.c_contiguous:
        plan = plan.planar
    activation = "identity" if activation is None else activation
    return frame.run(plan.kernel, (weight, bias, residual, activation, *plan.options), plan.shape, out, backend)


def _check_narrower(weight: np.dtype[Any], image: np.dtype[Any], is_packed: bool) -> None:
    if not (is_packed and image == np.float32 and is_float(weight) and weight.itemsize == 2):
        notes = [f"nothing is converted silently: pass weight.astype(np.{image.name})"]
        given, other = (dtype.name.replace("float", "f") for dtype in (image, weight))
        message = f"a convolution needs one element type, and got {given} in input and {other} in weight"
        raise tw.TileTypeError(message, notes=notes)


@memoised
def plan_call(
    rank: int, x: Shape, weight: Shape, stride: Any, padding: Any, dilation: Any, groups: Any, algorithm: Any
) -> tuple[Options, Windows, ConvPlan]:
    options = parse_options(rank, stride, padding, dilation, groups)
    check_channels(x[1], "input", weight, options.groups)
    windows = place(options, x[2:], weight[2:], rank)
    choice(algorithm, "algorithm", _ALGORITHMS)
    return options, windows, choose_kernel(x, weight, options.groups, windows)


def _convolve(
    rank: int, input: Any, weight: Any, bias: Any, given: Any, residual: Any, activation: Any, out: Any, backend: Any
) -> Any:
    """`given` is the stride, padding, dilation, groups and algorithm."""
    frame = Frame(input, rank)
    x, algorithm = frame.image, given[-1]
    packed = weight if type(weight) is PackedConv2d else None
    if packed is not None and packed.tensor.ndim == 5:
        notes = ["pass the stack to a kernel of your own, and call conv2d(x, w[l]) there"]
        raise tw.ShapeError(f"conv2d takes one weight, and got a stack of the shape {packed.shape}", notes=notes)
    weight = filters(weight, rank) if packed is None else packed.tensor
    options, windows, plan = plan_call(rank, x.shape, weight.shape, *given)
    if packed is not None:
        packed.check(options, algorithm)
    if bias is not None:
        check_shape(bias, plan.shape[1:2], "bias")
    if residual is not None:
        residual = frame.operand(residual, plan.shape, "residual")
    if algorithm == "auto" and all(_winograd.suits(one.dtype, weight.shape, options) for one in (x, weight)):
        cut = _winograd.arguments(x.shape, weight.shape[0], windows, packed is not None, tw.get_num_threads())
        if cut is not None:
            transformed = packed.transformed if packed else _winograd.KERNELS._transform(weight, backend=backend)
            plan = ConvPlan(_winograd.KERNELS._convolve, (*transformed, *cut), plan.shape)
    return run(plan, frame, weight, bias, residual, activation, out, backend, packed is not None)


@op("input", "weight", "bias", "residual", packed=PackedConv2d)
def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    algorithm: str = "auto",
    residual: Any = None,
    activation: Any = None,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """`activation(convolution + bias + residual)` over images. The result has the layout and axes of `input`.

    Winograd's F(4x4, 3x3) needs a quarter of the multiplications. It serves 3x3 filters at stride 1, in any type but
    `f64`, with one group and at least 16 channels each way, unless the image is too small to repay it. On normal random
    data its error is a few times 1e-6 of the largest result. It mixes the pixels of each 6x6 patch, so a patch is
    computed directly if it holds a NaN, an infinity, or a pixel far larger than one of its windows, or if a few weights
    dwarf the rest. Such a value thus reaches only the results whose windows hold it, and a window of zeros gives
    exactly zero.

    Args:
        input: `[n, c, h, w]` or `[c, h, w]`. A Tensor has axes of these names, in any order.
        weight: `[o, i, h, w]`, where `i` is `c // groups`, or the result of `prepack_conv2d`. A Tensor has axes of
            these names, in any order.
        bias: `[o]`.
        stride: an integer, or one for each axis.
        padding: an integer, one for each axis, `((top, bottom), (left, right))`, `"valid"` for none, or `"same"` for
            a result of `ceil(size / stride)`, with an odd element of padding after the image.
        dilation: the distance between taps: an integer, or one for each axis.
        groups: how many independent convolutions share out the channels. With `c` of them, it is depthwise.
        algorithm: `"direct"` sums the products as they stand. `"auto"` uses Winograd's algorithm where it is faster.
        residual: broadcasts to the result.
        activation: a `fn` from a tile module, an elementwise op such as `ops.relu`, or a builtin's name.
    """
    given = (stride, padding, dilation, groups, algorithm)
    return _convolve(2, input, weight, bias, given, residual, activation, out, backend)


@op("input", "weight", "bias")
def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """A convolution over sequences, with the options of `conv2d`. The result has the layout and axes of `input`.

    Args:
        input: `[n, c, w]` or `[c, w]`. A Tensor has these axes in any order, and may give `w` another name.
        weight: `[o, i, w]`, likewise.
        padding: uneven padding is `((left, right),)`.
    """
    return _convolve(1, input, weight, bias, (stride, padding, dilation, groups, "direct"), None, None, out, backend)


@op("input", "weight", "bias")
def conv3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    out: Any = None,
    backend: str | None = None,
) -> Any:
    """A convolution over volumes, with the options of `conv2d`. The result has the layout and axes of `input`.

    Args:
        input: `[n, c, d, h, w]` or `[c, d, h, w]`. A Tensor has axes of these names, in any order.
        weight: `[o, i, d, h, w]`, likewise.
        padding: uneven padding is `((front, back), (top, bottom), (left, right))`.
    """
    return _convolve(3, input, weight, bias, (stride, padding, dilation, groups, "direct"), None, None, out, backend)


@op("weight")
def prepack_conv2d(
    weight: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    algorithm: str = "auto",
    *,
    backend: str | None = None,
) -> PackedConv2d:
    """A copy of a weight in the layout that `conv2d` reads fastest on this CPU, to pass in its place.

    `conv2d` must be given the same options. Later changes to `weight` do not reach the copy. It pickles, and gives
    right results on any CPU. It keeps its element type, and in `float16` or `bfloat16` it serves `float32` images too.
    Where `"auto"` may use Winograd's algorithm it holds that form as well, which has four `float32` for each weight.

    Args:
        weight: `[o, i, h, w]`, or a stack `[l, o, i, h, w]`. A stack is an argument for a kernel of your own, which
            passes one layer on: `conv2d(x, w[l])`. That kernel sums directly, so a stack holds no other form.
    """
    options = parse_options(2, *frozen((stride, padding, dilation, groups)))
    choice(algorithm, "algorithm", _ALGORITHMS)
    is_stack = weight.ndim == 5
    if is_stack:
        weight = tw.tensor(by_name(weight, tuple("loihw"), "weight"), "loihw")
    else:
        weight = tw.tensor(filters(weight, 2), "oihw")
    outputs, inputs = weight.shape[-4:-2]
    check_groups(outputs, options.groups, "output")
    narrow_groups = options.groups > 1 and (inputs == 1 or outputs <= _FEW_FILTERS * options.groups)
    if is_stack:
        pack = _KERNELS._pack_stack_across if narrow_groups else _KERNELS._pack_stack
        return PackedConv2d(pack(weight, backend=backend), (), options, algorithm)
    pack = _KERNELS._pack_across if narrow_groups else _KERNELS._pack
    both = algorithm == "auto" and _winograd.suits(weight.dtype, weight.shape, options)
    transformed = _winograd.KERNELS._transform(weight, backend=backend) if both else ()
    return PackedConv2d(pack(weight, backend=backend), transformed, options, algorithm)
