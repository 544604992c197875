"""Convolutions and their gradients, on the library's kernels. Their images have the channels innermost."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import tilewright as tw
from tilewright import ops
from tilewright.torch.compiler.builder import Builder
from tilewright.torch.compiler.freezing import Layer
from tilewright.torch.compiler.sizes import Shape
from tilewright.torch.compiler.steps import Call, Packed
from tilewright.torch.compiler.table.entries import Operation, Unsupported, aten, constants, entry
from tilewright.torch.compiler.table.products import linear
from tilewright.torch.compiler.table.reductions import reduce
from tilewright.torch.compiler.values import Value

_LEAST_INNER_CHANNELS = 8  # fewer fill too little of a vector, so vectors run along the rows
_FILTER_ORDER = [2, 3, 1, 0]  # a weight that is computed is stored with its filters innermost, as they are read
_TRANSPOSED_FILTER_ORDER = [2, 3, 0, 1]
# Winograd's algorithm computes tiles of 4x4 results, with filters that are four times as large. In a whole model those
# come from memory, so with fewer tiles it loses: 1.2 ms against 0.8 for ResNet-50's last 3x3 layers.
_TILE, _LEAST_TILES = 4, 8


class _Options(NamedTuple):
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int


def _options(x: Value, stride: Any, padding: Any, dilation: Any, groups: Any) -> _Options:
    """A sequence is an image of one row."""
    if not x.dtype.is_floating_point:
        raise Unsupported
    stride, padding, dilation = (constants(one, x.rank - 2) for one in (stride, padding, dilation))
    if x.rank == 3:
        stride, padding, dilation = (1, *stride), (0, *padding), (1, *dilation)
    return _Options(stride, padding, dilation, *constants([groups], 1))


def _with_rows(shape: Shape) -> Shape:
    return (*shape[:2], 1, shape[2]) if len(shape) == 3 else shape


def _order(builder: Builder, shape: Shape) -> list[int]:
    if builder.hint(shape[1]) < _LEAST_INNER_CHANNELS:
        return list(range(len(shape)))
    return [0, *range(2, len(shape)), 1]


def _image(builder: Builder, x: Value) -> Value:
    x = x.reshape(_with_rows(x.shape))
    order = _order(builder, x.shape)
    moving = [dim for dim in builder.order_of(x) if x.shape[dim] != 1]
    if x.is_strided and (order[-1] != 1 or moving[-1:] == [1]):
        return x
    return builder.stored(x, order)


def _filters(builder: Builder, weight: Value, transposed: bool) -> Value:
    weight = weight.reshape(_with_rows(weight.shape))
    if transposed and weight.shape[1] != 1:  # its kernel would pack the weight again for each tile
        return builder.stored(weight, _TRANSPOSED_FILTER_ORDER)
    if weight.is_strided:
        return weight
    return builder.stored(weight, _FILTER_ORDER if weight.rank == 4 else None)


def _call(op: Operation, function: Any, operands: dict[str, Any], options: dict[str, Any], shape: Shape) -> Value:
    wide = _with_rows(shape)
    result = op.builder.buffer(wide, op.node.all_input_nodes[0].meta["val"].dtype, _order(op.builder, wide)).value
    given = {name: one for name, one in operands.items() if one is not None}
    op.builder.steps.append(Call(function, given, [result], options, channels=1 if function is ops.conv2d else None))
    return result.reshape(shape)


@entry(aten.convolution.default)
def _convolution(
    op: Operation,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    extra: Any,
    groups: Any,
) -> Value:
    options = _options(x, stride, padding, dilation, groups)._asdict()
    if (transposed and x.rank == 5) or 0 in (*x.shape[1:], *weight.shape):
        raise Unsupported
    function: Any = ops.conv3d if x.rank == 5 else ops.conv2d
    if transposed:
        function, options["output_padding"] = ops.conv_transpose2d, (0, *constants(extra, x.rank - 2))[-2:]
    frozen = None
    if function is ops.conv2d:
        x, options["padding"] = _without_padding(op, x, options["padding"])
        frozen = op.frozen.layer(op.node, 1, 2, filters=0, channels=1)
    if function is ops.conv2d and _is_pointwise(op, x, weight, options):
        return _pointwise(op, x, weight, bias, frozen)
    if frozen is not None and _has_few_tiles(op):
        options["algorithm"] = "direct"
    filters: Value | Packed
    if frozen is None:
        filters = _filters(op.builder, weight, transposed)
    else:
        filters, bias = frozen.packed(_prepack, **options), frozen.bias() or bias
    operands = {"input": _image(op.builder, x), "weight": filters, "bias": bias and op.builder.strided(bias)}
    return _call(op, function, operands, options, op.shape)


def _is_pointwise(op: Operation, x: Value, weight: Value, options: dict[str, Any]) -> bool:
    is_plain = options["stride"] == (1, 1) and options["padding"] == (0, 0) and options["groups"] == 1
    channels = min(op.builder.hint(size) for size in weight.shape[:2])
    return is_plain and set(weight.shape[2:]) == {1} and channels >= _LEAST_INNER_CHANNELS


def _pointwise(op: Operation, x: Value, weight: Value, bias: Value | None, frozen: Layer | None) -> Value:
    """A 1x1 convolution is a product with a row for each pixel, so layers of all shapes share a few builds."""
    image, shape = _image(op.builder, x), _with_rows(op.shape)
    result = op.builder.buffer(shape, op.dtype, _order(op.builder, shape)).value
    rows = [0, 2, 3, 1]
    linear(
        op,
        image.permute(rows),
        weight.reshape(weight.shape[:2]),
        bias,
        result.permute(rows),
        frozen,
        _prepack_pointwise,
    )
    return result.reshape(op.shape)


def _prepack_pointwise(weight: Any) -> Any:
    return ops.prepack_linear(weight.flatten(1))


def _has_few_tiles(op: Operation) -> bool:
    batch, _, rows, columns = map(op.builder.hint, _with_rows(op.shape))
    return batch * math.ceil(rows / _TILE) * math.ceil(columns / _TILE) < _LEAST_TILES


def _without_padding(op: Operation, x: Value, padding: tuple[int, ...]) -> tuple[Value, Any]:
    """Takes over the zeros that were put around the image, as "same" and causal convolutions do."""
    source: Any = op.node.args[0]
    if source.target is aten._to_copy.default:  # from autocast
        source = source.args[0]
    if source.target is not aten.constant_pad_nd.default or source not in op.frozen.members:
        return x, padding
    given: Any = (*source.args, 0)
    image, margins, fill = given[:3]
    if fill != 0 or len(margins) > 2 * (x.rank - 2) or not all(isinstance(one, int) and one >= 0 for one in margins):
        return x, padding
    left, right, top, bottom = (*margins, 0, 0, 0, 0)[:4]
    rows, columns = padding
    return op.value_of(image).to(x.dtype), ((top + rows, bottom + rows), (left + columns, right + columns))


def _prepack(weight: Any, **options: Any) -> Any:
    weight = weight.reshape(_with_rows(weight.shape))
    if options["groups"] > 1 and weight.shape[1] > 1:  # panels would straddle the groups, at up to twice the time
        return tw.tensor(weight.clone(), "oihw").to(tw.HWIO)
    return ops.prepack_conv2d(weight, **options)


@entry(aten.convolution_backward.default)
def _gradients(
    op: Operation,
    dy: Value,
    x: Value,
    weight: Value,
    bias_shape: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    extra: Any,
    groups: Any,
    wanted: Sequence[bool],
) -> list[Value | None]:
    options = _options(x, stride, padding, dilation, groups)
    if x.rank == 5 or 0 in (*x.shape, *weight.shape):
        raise Unsupported
    dy = _image(op.builder, dy)
    dx = dweight = dbias = None
    if wanted[0]:
        dx = _input_gradient(op, dy, x.shape, weight.reshape(_with_rows(weight.shape)), options, transposed)
    if wanted[1]:
        function = ops.conv_transpose2d_grad_weight if transposed else ops.conv2d_grad_weight
        shape = _with_rows(weight.shape)
        result = op.builder.buffer(shape, weight.dtype).value
        operands: dict[str, Value | Packed] = {"x": _image(op.builder, x), "dy": dy}
        op.builder.steps.append(Call(function, operands, [result], {"weight_shape": shape, **options._asdict()}))
        dweight = result.reshape(weight.shape)
    if wanted[2]:
        dbias = reduce(op, "sum", dy, [0, 2, 3]).to(dy.dtype).reshape(dy.shape[1:2])
    return [dx, dweight, dbias]


def _input_gradient(
    op: Operation, dy: Value, shape: Shape, weight: Value, options: _Options, transposed: bool
) -> Value:
    """At stride 1 it is a convolution with the mirrored filters, which is the better tuned kernel."""
    taps = constants(weight.shape[2:], 2)
    margins = tuple(gap * (count - 1) - pad for gap, count, pad in zip(options.dilation, taps, options.padding))
    if transposed or options.stride != (1, 1) or min(margins) < 0:
        function = ops.conv_transpose2d_grad_input if transposed else ops.conv2d_grad_input
        operands = {"weight": _filters(op.builder, weight, not transposed), "dy": dy}
        return _call(op, function, operands, {"input_shape": _with_rows(shape), **options._asdict()}, shape)
    filters, channels = constants(weight.shape[:2], 2)
    members = filters // options.groups
    grouped = weight.flip([2, 3]).reshape((options.groups, members, channels, *taps))
    mirrored = grouped.permute([0, 2, 1, 3, 4]).reshape((options.groups * channels, members, *taps))
    operands = {"input": dy, "weight": op.builder.stored(mirrored, _FILTER_ORDER)}
    return _call(op, ops.conv2d, operands, options._replace(padding=margins)._asdict(), shape)
