"""What each reduction starts from, how it takes in one more value, and how a long sum keeps its accuracy."""

from __future__ import annotations

import math

from tilewright.backends.c.graph.algebra import apply, constant
from tilewright.backends.c.graph.values import Accumulation, Constant, Scan, Value
from tilewright.dsl.types import DType

COMBINE = {"sum": "add", "dot": "add", "prod": "mul", "max": "maximum", "min": "minimum", "any": "or", "all": "and"}


def identity(core: Accumulation, dtype: DType) -> Constant:
    """As the type of the accumulator, which may be narrower than the result's."""
    if core.op in ("max", "min") and dtype is not DType.bool:
        least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
        return constant(least if core.op == "max" else greatest, dtype)
    if core.op in ("prod", "all", "min"):
        return constant(1, dtype)
    if isinstance(core, Scan) and dtype.is_float:
        return constant(-0.0, dtype)  # the one number that leaves a first element of -0.0 as it is
    return constant(0, dtype)


def is_float_sum(core: Accumulation | None) -> bool:
    return core is not None and core.op in ("sum", "dot") and core.dtype.is_float


def carry(total: Value, part: Value) -> tuple[Value, Value]:
    """The rounded sum of two floats, and exactly what the rounding lost (Knuth's two-sum).

    A long sum adds a short run of terms into `part`, carries that into `total`, and starts the next run from what was
    lost. Its error is then that of one run, however many there are.
    """
    rounded = apply("add", total, part)
    part_taken = apply("sub", rounded, total)
    total_taken = apply("sub", rounded, part_taken)
    lost = apply("add", apply("sub", total, total_taken), apply("sub", part, part_taken))
    # Beside an infinity the differences are NaN, and would spoil it.
    is_finite = apply("lt", apply("abs", lost), constant(math.inf, total.dtype))
    return rounded, apply("where", is_finite, lost, constant(0, total.dtype))
