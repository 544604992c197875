"""Lines up the axes of two steps that touch one buffer."""

from __future__ import annotations

from tilewright.torch.compiler import indices, sizes
from tilewright.torch.compiler.builder import Builder
from tilewright.torch.compiler.indices import Axis, Index
from tilewright.torch.compiler.values import Load


def solve(load: Load, known: Load) -> dict[Axis, Index] | None:
    """The values of a load's axes at which it reads the known element. None unless it reads each element once."""
    found: dict[Axis, Index] = {}
    shape, start = load.buffer.shape, 0
    for stop in range(1, len(shape) + 1):
        dims = slice(start, stop)  # several, where a reshape has merged them
        axes = indices.as_digits(indices.flatten(load.index[dims], shape[dims]), sizes.product(shape[dims]))
        if axes is None:
            continue
        if any(axis in found for axis in axes):
            return None
        position = indices.flatten(known.index[dims], shape[dims])
        found.update(zip(axes, indices.unflatten(position, tuple(axis.extent for axis in axes))))
        start = stop
    return found if start == len(shape) else None


def innermost(load: Load, builder: Builder) -> Axis | None:
    strides = builder.strides_along(load)
    return min(strides, key=strides.__getitem__, default=None)
