"""Arithmetic at compile time. Each function gives None where the work is better left to run time."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tilewright.dsl.ir import Number
from tilewright.dsl.primitives import APPLY_OPS
from tilewright.dsl.types import DType


def fold_integers(op: str, operands: Sequence[Number]) -> Number | None:
    """Exact, for integers and bools."""
    result: Number | None = APPLY_OPS[op].fold(*operands)
    return result


def fold_floats(op: str, operands: Sequence[Number]) -> Number | None:
    with np.errstate(all="ignore"):
        result = APPLY_OPS[op].fold(*map(np.float64, operands))
    if result is None:
        return None
    return bool(result) if isinstance(result, np.bool_) else float(result)


def fold_cast(number: Number, source: DType, to: DType) -> Number | None:
    if source.is_float:
        if source is not DType.f64:  # an f32 constant is not rounded until it is used
            return None
        if not to.is_integer:
            return number if to.bits >= 32 else None
        low, high = to.limits
        return 0 if math.isnan(number) else int(min(max(number, low), high))
    if to.is_integer:
        low, high = to.limits
        return (int(number) - low) % (high - low + 1) + low
    # An integer that f64 cannot hold would be rounded twice.
    return float(number) if to.bits >= 32 and abs(number) <= 2**53 else None
