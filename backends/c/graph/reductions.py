"""What each reduction starts from, and how it takes in one more value."""

from __future__ import annotations

import math

from tilewright.dsl.ir import Number
from tilewright.dsl.types import DType

COMBINE = {"sum": "add", "dot": "add", "cumsum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
COMBINE |= {"any": "or", "all": "and"}


def identity(op: str, dtype: DType) -> Number:
    if op in ("max", "min") and dtype is not DType.bool:
        return ((-math.inf, math.inf) if dtype.is_float else dtype.limits)[op == "min"]
    return -0.0 if op == "cumsum" and dtype.is_float else int(op in ("prod", "all", "min"))
