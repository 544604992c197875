"""Weights that are prepared once. Those for `linear` are packed, or quantised."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arguments import Library, Operand, Shape, integer, op
from tilewright.ops._views import positional

_PACKING, _QUANTIZING = Library("matmul"), Library("quantized")
_STORED_AS = {4: np.uint8, 8: np.int8}
_GROUP_STEP = 8  # a group of 4-bit weights then fills whole words of 32 bits


@dataclass(frozen=True, eq=False, repr=False)
class PackedWeight:
    """A copy of a weight, which a kernel takes as it takes `tensor`."""

    tensor: tw.Tensor

    @property
    def __tile_tensor__(self) -> tw.Tensor:
        return self.tensor

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.tensor.dtype

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + sys.getsizeof(self.tensor)


@dataclass(frozen=True, eq=False, repr=False)
class PackedLinear(PackedWeight):
    """What `prepack_linear` returns: `tensor` is a copy of the weight, in panels of output features."""

    def __repr__(self) -> str:
        return f"<weight for linear: {self.tensor!r}>"


@dataclass(frozen=True, eq=False, repr=False)
class QuantizedLinear(PackedLinear):
    """What `quantize_linear` returns: `tensor` has the bytes that `quantized.tile` describes."""

    in_features: int
    group: int

    @property
    def shape(self) -> Shape:
        return (*self.tensor.shape[:-1], self.in_features)

    @property
    def bits(self) -> int:
        return 4 if self.dtype == np.uint8 else 8

    def __repr__(self) -> str:
        return f"<weight for linear: {list(self.shape)} in {self.bits} bits, in groups of {self.group}>"


@op("weight")
def prepack_linear(weight: Any, *, backend: str | None = None) -> PackedLinear:
    """A copy of a weight in the layout that `linear` reads fastest on this CPU, to pass in its place.

    It keeps its element type. In `float16` or `bfloat16`, it serves `float32` inputs too. Later changes to `weight` do
    not reach the copy. It pickles, and gives right results on any CPU.

    Args:
        weight: `[out_features, in_features]`, or a stack `[layers, out_features, in_features]`. A stack is an argument
            for a kernel of your own, which passes one layer on: `linear(h, w[l])`.
    """
    pack = _PACKING._pack_stack if _is_stack(weight) else _PACKING._pack
    return PackedLinear(pack(positional(weight, "weight"), backend=backend))


@op("weight")
def quantize_linear(weight: Any, bits: int = 8, group: int = 32, *, backend: str | None = None) -> QuantizedLinear:
    """A weight in 8 or 4 bits, with a `float32` scale for each `group` input features, to pass to `linear`.

    The grid is symmetric. In 8 bits it runs from -127 to 127, and the scale is the group's largest magnitude over 127.
    In 4 bits it runs from -8 to 7, and the scale is the group's extreme, with its sign, over -8. `linear` puts its
    input on the 8-bit grid, in the same groups, and multiplies whole numbers.

    So a weight or an input moves by at most 1/254 of its group's largest magnitude in 8 bits, and a weight by 1/8 in 4.
    On normal random data, the result's root-mean-square error is 0.8% of its size in 8 bits, and 8.6% in 4. A group
    that holds an infinity or a NaN makes its results NaN.

    Args:
        weight: floats, `[out_features, in_features]`, or a stack as for `prepack_linear`.
        bits: 8 or 4.
        group: a multiple of 8. The last group of a row may be shorter. In tile code, give `linear` the same `group=`.
    """
    bits, group = int(integer(bits, "bits")), int(integer(group, "group", 1))
    if bits not in _STORED_AS:
        raise tw.TileTypeError(f"bits must be 8 or 4, and got {bits}")
    if group % _GROUP_STEP:
        raise tw.ShapeError(f"group must be a multiple of {_GROUP_STEP}, and got {group}")
    quantize = _QUANTIZING._quantize_stack if _is_stack(weight) else _QUANTIZING._quantize
    packed = quantize(positional(weight, "weight"), group, W=_STORED_AS[bits], backend=backend)
    return QuantizedLinear(packed, weight.shape[-1], group)


def _is_stack(weight: Operand) -> bool:
    if weight.ndim not in (2, 3):
        wanted = "[out_features, in_features], or a stack of such"
        raise tw.ShapeError(f"weight must be {wanted}, and got the shape {weight.shape}")
    return bool(weight.ndim == 3)
