"""Rough costs in cycles for one vector, which steer the schedule."""

from __future__ import annotations

from tilewright.backends.c.graph.values import Apply, Convert, Load, Reduce, Sum, Value

LONG_LATENCY = 8  # an operation that costs this much is a long chain of dependent instructions
_HEAVY = {"div": 4, "sqrt": 5, "rsqrt": 8, "floordiv": 8, "mod": 8, "pow": 60, "sin": 16, "cos": 16}
_HEAVY |= dict.fromkeys(("exp", "exp_nonpositive", "exp2", "expm1"), 8)
_HEAVY |= dict.fromkeys(("log", "log2", "log1p", "tanh", "erf", "sigmoid"), 12)


def operation_cost(value: Value) -> float:
    """Of the operation alone, without its operands."""
    if not value.axes:
        return 0
    if isinstance(value, Apply):
        return _HEAVY.get(value.op, 0.5)
    return 0.5 if isinstance(value, Convert | Load | Reduce | Sum) else 0
