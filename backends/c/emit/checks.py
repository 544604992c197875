"""The bounds checks that could not be proved away."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

from tilewright.backends.c.emit.nest import addressed
from tilewright.backends.c.emit.tables import at, scalar_loops
from tilewright.backends.c.emit.values import Values
from tilewright.backends.c.graph.algebra import substitution, value_of
from tilewright.backends.c.graph.statements import Check, Failure
from tilewright.backends.c.graph.values import Axis, Poly, Value, merged


def fail(code: Values, failure: Failure, values: Sequence[str]) -> None:
    code.failures.append(failure)
    numbers = f"(int64_t[]){{{', '.join(values)}}}" if values else "0"
    code.line(f"tw_fail(worker, {len(code.failures) - 1}, {len(values)}, {numbers});")
    code.line(code.leave)


def emit_check(code: Values, check: Check) -> None:
    """An index that is linear in its axes is tested at its ends. Others, and failures, are searched in full."""
    assert check.failure is not None
    groups: dict[tuple[Axis, ...], list[Poly]] = {}
    for guard in check.guards:
        groups.setdefault(guard.axes, []).append(guard)
    present = " && ".join(f"{code.poly(axis.extent)} > 0" for axis in check.axes if not axis.fixed)
    starts: dict[Value, Value] = {axis: value_of(axis.start) for axis in check.axes}
    with code.block(f"if ({present})" if present else None), code.fenced():
        for axes, guards in groups.items():
            ends = [_least(code, guard, starts) for guard in guards] if axes else [None]
            searched = merged(axes, check.condition.axes if check.condition else ())
            doubt = nullcontext() if None in ends else code.block(f"if ({' || '.join(f'{end} < 0' for end in ends)})")
            with doubt, scalar_loops(code, searched, starts) as bound:
                test = f"!({code.all_hold([at(guard, bound) for guard in guards])})"
                if check.condition:
                    test += f" && {code.text(substitution(bound)(addressed()(check.condition)))}"
                with code.block(f"if (__builtin_expect({test}, 0))"):
                    values = [code.poly(at(poly, bound)) for poly in check.indices + check.context]
                    fail(code, check.failure, values[:64])


def _least(code: Values, guard: Poly, starts: dict[Value, Value]) -> str | None:
    slopes = {axis: guard.slope(axis) for axis in guard.axes}
    if any(slope is None or slope.axes for slope in slopes.values()):
        return None
    least, steps = at(guard, starts), []
    for axis, slope in slopes.items():
        assert slope is not None
        if guard.tame and slope.constant is not None:
            least += (axis.extent - 1) * min(slope.constant, 0)
        else:
            steps.append(f", {code.poly(slope)}, {code.poly(axis.extent)})")
    return "tw_reach(" * len(steps) + code.poly(least) + "".join(steps)
