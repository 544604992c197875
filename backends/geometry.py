"""Where a tensor's elements lie in memory: all that a backend is told about an argument before it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tilewright.dsl.ir import Number

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


class Strand(NamedTuple):
    """One axis of an array. A coordinate is split into digits by `blocks`, and each digit has a stride."""

    extent: int
    strides: tuple[int, ...]  # in elements, most significant digit first; one more than `blocks`
    blocks: tuple[int, ...] = ()  # as `Layout.blocks`; memory exists for the whole of the last block


# A dimension is one strand or, for a `*B` group, any number of them in logical order.
Dim: TypeAlias = tuple[Strand, ...]
Geometry: TypeAlias = tuple[Dim, ...]

# What a backend's `prepare(kernel, geometries, sizes)` returns. It takes one array for each of `kernel.tensors`, whose
# data pointer is the element at coordinate zero, and a value for each of `kernel.scalars`. Outputs arrive unfilled.
Runner: TypeAlias = Callable[[Sequence[Array], Sequence[Number]], None]
