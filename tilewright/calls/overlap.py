"""Which arguments share memory, and which of them may."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilewright.backends.geometry import Array
from tilewright.dsl.diagnostics import LayoutError, Span
from tilewright.dsl.signature import Parameter

# The exact question is NP-complete. Slices and transposes need far less work than this.
_MAX_WORK = 1 << 22


def out_name(output: Parameter, count: int) -> str:
    """What errors call the destination of one of `count` outputs."""
    return "out" if count == 1 else f"out ({output.name})"


def overlaps(one: Array, other: Array) -> bool:
    if not np.may_share_memory(one, other):
        return False
    try:
        return bool(np.shares_memory(one, other, max_work=_MAX_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(array: Array) -> bool:
    # The usual case: each stride steps over all that the smaller ones reach.
    steps = sorted((abs(stride), size) for stride, size in zip(array.strides, array.shape) if size > 1)
    reach = array.itemsize
    for stride, size in steps:
        if stride < reach:
            break
        reach += stride * (size - 1)
    else:
        return False
    # Two elements that differ first along some axis lie as far apart as its first slice and a later one do.
    return array.size > 0 and any(
        overlaps(array[(0,) * axis + (slice(0, 1),)], array[(0,) * axis + (slice(1, None),)])
        for axis in range(array.ndim)
    )


def check_destination(name: str, span: Span, array: Array) -> None:
    """The part of the rules that follows from the strides alone."""
    if overlaps_itself(array):
        raise LayoutError(
            f"{name} overlaps itself, so it cannot be written: its shape is {array.shape} and strides {array.strides}",
            span,
            notes=["a broadcast view has one element in many places: pass a copy"],
        )


def check_sharing(inputs: Sequence[tuple[Parameter, Array]], outputs: Sequence[tuple[Parameter, Array]]) -> None:
    """The part that depends on the arrays themselves."""
    reads = [(one.name, one.span, array) for one, array in inputs if not one.mutable]
    muts = [(one.name, one.span, array) for one, array in inputs if one.mutable]
    outs = [(out_name(one, len(outputs)), one.span, array) for one, array in outputs]
    written = [*muts, *outs]
    for at, (name, span, array) in enumerate(written):
        if not array.flags.writeable:
            raise LayoutError(f"{name} is read-only, and the kernel writes it", span, notes=["pass a copy"])
        for other_name, _, other in (*written[at + 1 :], *(reads if at < len(muts) else ())):
            if overlaps(array, other):
                raise LayoutError(
                    f"{name} overlaps {other_name} in memory, and the kernel writes it",
                    span,
                    notes=["pass a copy of one of them; only out= may overlap an argument, and only a read-only one"],
                )
