"""Each kind of weight as options and parts. A kind's meaning on disk never changes: a new meaning is a new kind."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilewright import ops
from tilewright.ops import _winograd
from tilewright.ops._arguments import frozen
from tilewright.ops._conv import PackedConv2d
from tilewright.ops._weights import PackedLinear, QuantizedLinear
from tilewright.ops._windows import parse_options
from tilewright.tensors import operands
from tilewright.tensors.layouts import Layout
from tilewright.tensors.tensor import Tensor
from tilewright.weights.parts import Part, copied

MAIN = "values"  # the part that is stored under the weight's own name


def take_apart(weight: Any, name: str) -> tuple[str, dict[str, Any], dict[str, Part]]:
    """The kind, the options and the parts."""
    if isinstance(weight, QuantizedLinear):
        return "quantized linear", {"in_features": weight.in_features, "group": weight.group}, {MAIN: weight.tensor}
    if isinstance(weight, PackedLinear):
        return "linear", {}, {MAIN: weight.tensor}
    if isinstance(weight, PackedConv2d):
        options = {**weight.options._asdict(), "algorithm": weight.algorithm}
        if weight.transformed:
            options["transform"] = _transform_identity()
        return "conv2d", options, {MAIN: weight.tensor, **dict(zip(("transformed", "gains"), weight.transformed))}
    if isinstance(weight, Tensor):
        return "tensor", {}, {MAIN: weight}
    return "array", {}, {MAIN: operands.as_array(weight, f"the weight {name!r}")}


def put_together(kind: str, options: Mapping[str, Any], parts: Mapping[str, Any]) -> Any:
    values = parts[MAIN]
    if kind in ("array", "tensor"):
        return values
    if kind == "linear":
        return PackedLinear(_in_layout(values, _linear_layout(values.dtype, values.ndim)))
    if kind == "quantized linear":  # it is stored alike for every CPU
        return QuantizedLinear(values, int(options["in_features"]), int(options["group"]))
    if kind == "conv2d":
        return _conv2d(options, parts)
    raise ValueError(f"it has a weight of the unknown kind {kind!r}")


def _conv2d(saved: Mapping[str, Any], parts: Mapping[str, Any]) -> PackedConv2d:
    options = parse_options(2, *(frozen(saved[name]) for name in ("stride", "padding", "dilation", "groups")))
    weight = parts[MAIN]
    if weight.layout.is_blocked:  # or else it is stored alike for every CPU
        weight = _in_layout(weight, _conv2d_layout(weight.dtype, weight.ndim))
    transformed: tuple[Any, ...] = ()
    if saved.get("transform") == _transform_identity():
        transformed = _in_layout(parts["transformed"], _transformed_layout()), parts["gains"]
    elif "transform" in saved:  # by another release, whose algorithm may differ
        transformed = _winograd.KERNELS._transform(weight, backend="numpy")
    return PackedConv2d(weight, transformed, options, saved["algorithm"])


def _transform_identity() -> str:
    identity: str = _winograd.KERNELS._transform._template.identity
    return identity


def _in_layout(value: Tensor, layout: Layout) -> Tensor:
    """Axes go by position, since their names are private to a release."""
    if value._order == layout.order and value.axes == layout.axes:
        return value
    renamed = Tensor(value._data, value.shape, layout.axes, value._order)
    return renamed if value._order == layout.order else copied(renamed, layout)


# What suits this CPU is whatever the ops make of a weight of one element.


def _linear_layout(dtype: Any, rank: int) -> Layout:
    return ops.prepack_linear(np.zeros((1,) * rank, dtype), backend="numpy").tensor.layout


def _conv2d_layout(dtype: Any, rank: int) -> Layout:
    return ops.prepack_conv2d(np.zeros((1,) * rank, dtype), backend="numpy").tensor.layout


def _transformed_layout() -> Layout:
    layout: Layout = _winograd.KERNELS._transform(np.zeros((1, 1, 3, 3), np.float32), backend="numpy")[0].layout
    return layout
