"""What an exported kernel assumes of its tensors: each is dense in one layout, and has any sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.backends.c.export.interface import Request
from tilewright.backends.c.variant import Extent, StrandForm, Stride, Variant
from tilewright.backends.geometry import Geometry, Strand, digit_counts, extent, view_geometry
from tilewright.dsl import ir
from tilewright.dsl.types import Digit, Layout

# Stands for a size that is not known: a prime that no block is likely to hold, to a power that views can share out.
_FACTOR = 1009
_ANY_SIZE = _FACTOR**32


def dense_variant(request: Request) -> Variant:
    """Its run-time geometry is the shapes of all the tensors, one after the other."""
    tensors = []
    extent_count = 0
    for layout in request.layouts:
        strides = _dense_strides(layout)
        dims = []
        for axis in range(len(layout.axes)):
            own_strides = tuple(strides[digit] for digit in layout.digits(axis))
            dims.append((StrandForm(extent_count, own_strides, layout.blocks(axis)),))
            extent_count += 1
        tensors.append(tuple(dims))
    unknown: Extent = "long"
    return Variant((unknown,) * extent_count, tuple(tensors), tuple(request.sizes.items()))


def _dense_strides(layout: Layout) -> dict[Digit, Stride]:
    """Each digit steps over the whole of the next one in storage, and the last steps by one element."""
    strides = [Stride("after", place) for place in _places(layout)[1:]]
    return dict(zip(layout.order, [*strides, Stride("constant", 1)]))


def check_reshapes(request: Request) -> None:
    """Raises LayoutError if the layouts allow a `reshape` of an argument only at some sizes, or at none."""
    known = {
        tensor: _geometry(layout, [_fixed(request, size) or _ANY_SIZE for size in tensor.shape])
        for tensor, layout in zip(request.kernel.tensors, request.layouts)
    }
    for view in ir.statements(request.kernel.body):
        if isinstance(view, ir.View) and view.source in known and not view.starts:
            old, new = iter(known[view.source]), iter(view.tensor.shape)
            shape: list[int] = []
            for taken, made in view.groups:
                total = math.prod(extent(next(old)) for _ in range(taken))
                shape += _share(total, [_fixed(request, next(new)) for _ in range(made)])
            known[view.tensor] = view_geometry(view, known[view.source], shape)


def _fixed(request: Request, size: ir.Expr | ir.Axis) -> int | None:
    if isinstance(size, ir.Const):
        return int(size.value)
    return request.sizes.get(size.var) if isinstance(size, ir.Read) else None


def _share(total: int, sizes: Sequence[int | None]) -> list[int]:
    """Fills in the sizes that are not known, so that the product is `total` where that can be."""
    shape = [size or _FACTOR for size in sizes]
    if None in sizes and total % math.prod(shape) == 0:
        shape[sizes.index(None)] *= total // math.prod(shape)
    return shape


def _places(layout: Layout) -> list[int]:
    """For each entry of the storage order, its position when the digits are listed axis by axis."""
    listed = [digit for axis in range(len(layout.axes)) for digit in layout.digits(axis)]
    return [listed.index(digit) for digit in layout.order]


def _geometry(layout: Layout, shape: Sequence[int]) -> Geometry:
    counts = [count for axis, size in enumerate(shape) for count in digit_counts(size, layout.blocks(axis))]
    stored = [counts[place] for place in _places(layout)]
    strides = {digit: math.prod(stored[at + 1 :]) for at, digit in enumerate(layout.order)}
    return tuple(
        (Strand(size, tuple(strides[digit] for digit in layout.digits(axis)), layout.blocks(axis)),)
        for axis, size in enumerate(shape)
    )
