"""The options and sizes of convolutions. Everything here is worked out once for each shape and set of options."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._arguments import Operand, Shape, integer, per_axis
from tilewright.ops._views import by_name, expand, spatial_axes

Padding = tuple[tuple[int, int], ...]

# Strides and dilations that real networks use get a build of their own, which is up to twice as fast. All others, such
# as those that follow from an image's size, share one.
_COMMON_STRIDES = frozenset((1, 2, 3, 4, 8, 16, 32))
_COMMON_DILATIONS = frozenset((1, 2, 3, 4, 6, 8, 12, 16, 18, 24, 36))


def known(value: int, common: Container[int]) -> int:
    """What a kernel is told of an option at compile time: its value if that is a common one, and otherwise 0."""
    return value if int(value) in common else 0


class Options(NamedTuple):
    """With an entry for each spatial axis that the kernel sees, so that a 1-D convolution has two."""

    stride: Shape
    padding: Padding | str  # the only string is "same"
    dilation: Shape
    groups: int


class Windows(NamedTuple):
    """Where a filter's windows lie on an image. A transposed convolution has those of the one that it transposes."""

    stride: Shape
    dilation: Shape
    padding: Padding
    counts: Shape

    @property
    def before(self) -> Shape:
        """The padding before each axis."""
        return tuple(before for before, _ in self.padding)

    @property
    def is_padded(self) -> bool:
        return any(side > 0 for pair in self.padding for side in pair)

    @property
    def known_stride(self) -> Shape:
        return tuple(known(step, _COMMON_STRIDES) for step in self.stride)

    @property
    def known_dilation(self) -> Shape:
        return tuple(known(gap, _COMMON_DILATIONS) for gap in self.dilation)

    @property
    def steps(self) -> Shape:
        """The strides and dilations as the kernels take them."""
        return (*self.stride, *self.dilation, *self.known_stride, *self.known_dilation)


def group_arguments(groups: int) -> Shape:
    """The number of groups as the kernels take it."""
    return groups, known(groups, (1,))


def parse_options(rank: int, stride: Any, padding: Any, dilation: Any, groups: Any) -> Options:
    strides = per_axis(stride, rank, "stride", 1)
    pairs = "same" if isinstance(padding, str) and padding == "same" else _parse_padding(padding, rank)
    options = Options(strides, pairs, per_axis(dilation, rank, "dilation", 1), integer(groups, "groups", 1))
    if rank > 1:
        return options
    if not isinstance(pairs, str):
        pairs = ((0, 0), *pairs)
    return Options((1, *options.stride), pairs, (1, *options.dilation), options.groups)


def _parse_padding(padding: Any, rank: int) -> Padding:
    forms = 'an integer, one for each axis, a pair (before, after) for each axis, "valid" or "same"'
    if isinstance(padding, str):
        if padding != "valid":
            raise tw.TileTypeError(f"padding must be {forms}, and got {padding!r:.80}")
        padding = 0
    entries = padding if isinstance(padding, tuple) else (padding,)
    pairs = [entry if isinstance(entry, tuple) else (entry, entry) for entry in entries]
    if len(pairs) not in (1, rank) or any(len(pair) != 2 for pair in pairs):
        example = f"uneven padding in {rank}-D looks like {((1, 2),) * rank}"
        raise tw.ShapeError(f"padding must be {forms}, and got {padding!r:.80}", notes=[example])
    checked = tuple((integer(before, "padding", 0), integer(after, "padding", 0)) for before, after in pairs)
    return checked * (rank // len(pairs))


def parse_shape(shape: Any, name: str) -> Shape:
    if not isinstance(shape, tuple | list):
        given = "a tensor: pass its .shape" if hasattr(shape, "shape") else f"{shape!r:.80}"
        raise tw.TileTypeError(f"{name} must be a tuple of sizes, and got {given}")
    return tuple(integer(size, f"each size in {name}", 0) for size in shape)


def filters(weight: Operand, rank: int, channels: str = "oi", name: str = "weight") -> Operand:
    """A weight as kernels see it. `channels` are the caller's names for its first two axes: "io" if transposed."""
    axes = (*channels, *spatial_axes(weight, rank, "oi"))
    if weight.ndim != rank + 2:
        raise tw.ShapeError(f"{name} must have the axes ({', '.join(axes)}), and got the shape {weight.shape}")
    weight = by_name(weight, axes, name)
    if rank == 1:
        weight = expand(weight, 2)
    if not isinstance(weight, tw.Tensor):
        return weight
    return tw.tensor(weight, "oidhw" if rank == 3 else "oihw")


def check_groups(count: int, groups: int, what: str) -> None:
    if count % groups:
        raise tw.ShapeError(f"weight has {count} {what} channels, which do not divide into groups={groups}")


def check_channels(channels: int, name: str, weight: Shape, groups: int, transposed: bool = False) -> None:
    """Checks the channels of what a convolution, or a transposed one, takes in."""
    check_groups(weight[0], groups, "input" if transposed else "output")
    wanted = weight[0] if transposed else weight[1] * groups
    if channels != wanted:
        form = (
            "[in_channels, out_channels // groups, ...]" if transposed else "[out_channels, in_channels // groups, ...]"
        )
        raise tw.ShapeError(
            f"{name} has {channels} channels, and weight with groups={groups} needs {wanted}",
            notes=[
                f"weight is {form}, and its first sizes are {weight[0]} and {weight[1]}",
                'an array\'s axes are (n, c, h, w) in whatever layout; name any others: tw.tensor(array, "nhwc")',
            ],
        )


def _reaches(taps: Shape, dilation: Shape) -> Shape:
    """How far the filter reaches along each axis."""
    if 0 in taps:
        raise tw.ShapeError("weight needs at least one tap along each axis, and has a size of 0")
    return tuple(step * (count - 1) + 1 for count, step in zip(taps, dilation))


def _same_padding(sizes: Shape, reaches: Shape, stride: Shape) -> Padding:
    """TensorFlow's rule: one window for each stride begun, and an odd element of padding goes after."""
    totals = [max((size - 1) // step * step + reach - size, 0) for size, reach, step in zip(sizes, reaches, stride)]
    return tuple((total // 2, total - total // 2) for total in totals)


def place(options: Options, sizes: Shape, taps: Shape, rank: int) -> Windows:
    """The windows of a convolution over an image of these spatial sizes."""
    reaches = _reaches(taps, options.dilation)
    padding = _same_padding(sizes, reaches, options.stride) if isinstance(options.padding, str) else options.padding
    padded = tuple(size + sum(pair) for size, pair in zip(sizes, padding))
    if any(size < reach for size, reach in zip(padded, reaches)):
        raise tw.ShapeError(
            f"the filter covers {reaches[-rank:]} with its dilation, "
            f"and the input only {padded[-rank:]} with its padding"
        )
    counts = tuple((size - reach) // step + 1 for size, reach, step in zip(padded, reaches, options.stride))
    return Windows(options.stride, options.dilation, padding, counts)


def place_transposed(options: Options, sizes: Shape, taps: Shape, extra: Shape, rank: int) -> tuple[Windows, Shape]:
    """The windows, one for each input element, of a transposed convolution; and the spatial sizes of its result."""
    stride, reaches = options.stride, _reaches(taps, options.dilation)
    if any(more >= max(step, gap) for more, step, gap in zip(extra, stride, options.dilation)):
        raise tw.ShapeError(
            f"output_padding must be smaller than stride or dilation, and got {extra[-rank:]} "
            f"with stride={stride[-rank:]} and dilation={options.dilation[-rank:]}"
        )
    full = [(size - 1) * step + reach for size, step, reach in zip(sizes, stride, reaches)]
    if isinstance(options.padding, str):
        kept = tuple(size * step for size, step in zip(sizes, stride))
        padding = _same_padding(kept, reaches, stride)
    else:
        padding = options.padding
        kept = tuple(size - sum(pair) for size, pair in zip(full, padding))
    result = tuple(size + more for size, more in zip(kept, extra))
    if min(*result, *sizes) < 1:
        raise tw.ShapeError(
            f"a transposed convolution needs positive sizes, and would take {sizes[-rank:]} to {result[-rank:]}"
        )
    # The padding after the result is whatever makes the last window end there, so it may be negative.
    exact = tuple((before, whole - before - size) for (before, _), whole, size in zip(padding, full, result))
    return Windows(stride, options.dilation, exact, sizes), result
