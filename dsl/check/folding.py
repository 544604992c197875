"""Arithmetic at compile time. Each function gives None where the work is better left to run time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.dsl import limits
from tilewright.dsl.ir import Number
from tilewright.dsl.types import DType

_PYTHON_NAMES = {"and": "and_", "or": "or_", "not": "invert", "shl": "lshift", "shr": "rshift", "div": "truediv"}
_FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda v: 1 / np.sqrt(v),
    "sigmoid": lambda v: 1 / (1 + np.exp(-v)),
    "erf": math.erf,
    "round": np.rint,
}


def fold_integers(op: str, operands: Sequence[Any]) -> Number | None:
    """Exact, for integers and bools. A zero divisor is left, since it is an error in a size and 0 elsewhere."""
    last = operands[-1]
    if op == "not" and isinstance(last, bool):
        return not last
    if (op in ("floordiv", "mod") and last == 0) or (op in ("pow", "shl", "shr") and last < 0):
        return None
    if op in ("pow", "shl") and last > limits.INTEGER_BITS:
        return None
    function = {"minimum": min, "maximum": max}.get(op) or getattr(operator, _PYTHON_NAMES.get(op, op))
    result: int = function(*operands)
    return result


def fold_floats(op: str, operands: Sequence[Number]) -> Number | None:
    if op == "fma":
        return None
    function = _FLOAT_FUNCTIONS.get(op) or getattr(operator, _PYTHON_NAMES.get(op, op), None) or getattr(np, op)
    with np.errstate(all="ignore"):
        result = function(*map(np.float64, operands))
    return bool(result) if isinstance(result, np.bool_) else float(result)


def fold_cast(number: Number, source: DType, to: DType) -> Number | None:
    if source.is_float:
        if source is not DType.f64 or not to.is_integer:
            return number if source is DType.f64 and to.bits >= 32 else None
        low, high = to.limits
        return 0 if math.isnan(number) else int(min(max(number, low), high))
    if to.is_integer:
        low, high = to.limits
        return (int(number) - low) % (high - low + 1) + low
    # An integer that f64 cannot hold would be rounded twice.
    return float(number) if to.bits >= 32 and abs(number) <= 2**53 else None
