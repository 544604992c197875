"""Conversion between layouts: an ordinary kernel, written for the tensor's rank and element size."""

from __future__ import annotations

from functools import cache

import numpy as np

from tilewright.calls import module
from tilewright.calls.kernel import Kernel
from tilewright.tensors.tensor import Tensor, use_copier

# By size in bytes. A 16-bit float would be widened and rounded again, which is slower and changes a NaN's bits.
_CARRIERS = {1: ("u8", "u1"), 2: ("u16", "u2"), 4: ("f32", "f4"), 8: ("f64", "f8")}


@cache
def _copier(rank: int, element: str) -> Kernel:
    dims = range(rank)
    shape, index = (", ".join(f"{letter}{dim}" for dim in dims) for letter in "Di")
    kernel: Kernel = module.compile(
        f"kernel to(x: {element}[{shape}]) -> (y: {element}[{shape}]):\n"
        f"    parallel {', '.join(f'i{dim} in tiles(D{dim})' for dim in dims)}:\n"
        f"        y[{index}] = x[{index}]\n",
        "<Tensor.to>",
    ).to
    return kernel


def copy_into(target: Tensor, source: Tensor, backend: str | None) -> None:
    """Both have the same shape, with at least one axis."""
    element, code = _CARRIERS[source.dtype.itemsize]
    axes = tuple(f"d{dim}" for dim in range(source.ndim))

    def carried(one: Tensor) -> Tensor:
        dtype = np.dtype(code) if one.dtype.isnative else np.dtype(code).newbyteorder()
        return Tensor(one._data.view(dtype), one.shape, axes, one._order)

    _copier(source.ndim, element)(carried(source), out=carried(target), backend=backend)


use_copier(copy_into)
