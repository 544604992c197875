"""Detaches a maximum that only keeps `exp` in range, as in a softmax: the results are the same for any number there.

Its gradient is a sum that cancels, and would cost a search for ties. To prove that, follow what adding `t` to the
maximum does to each later value.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from tilewright.dsl import ir
from tilewright.dsl.gradients.queries import assigned, reads
from tilewright.dsl.gradients.rewriting import with_blocks
from tilewright.dsl.gradients.terms import Terms, equals


class _Change(NamedTuple):
    """A value `v` becomes `v + shift * t`, or `v * exp(rate * t)`. One of the two is zero."""

    shift: int = 0
    rate: int = 0


_NONE = _Change()


def detach_shifts(body: ir.Block) -> ir.Block:
    """The result is no longer in normal form."""
    counts = Counter(assigned(body))

    def visit(block: ir.Block) -> ir.Block:
        result = []
        for at, statement in enumerate(block):
            match statement:
                case ir.Assign(value=ir.Reduce(op="max" | "min")) if statement.var.dtype.is_float:
                    if _cancels(statement.var, block[at + 1 :], counts):
                        statement = replace(statement, value=Terms(statement.span).detach(statement.value))
            result.append(with_blocks(statement, visit))
        return tuple(result)

    return visit(body)


def _cancels(peak: ir.Var, later: ir.Block, counts: Counter[ir.Var]) -> bool:
    changes = {peak: _Change(shift=1)}
    for statement in later:
        if changes.keys().isdisjoint(reads([statement])):
            continue
        if not isinstance(statement, ir.Assign):
            return False
        change = _after(statement.value, changes, peak)
        if change is None:
            return False
        if change != _NONE:
            changes[statement.var] = change
    return all(counts[var] == 1 for var in changes)  # or a value could leave the block


def _after(value: ir.Expr, changes: dict[ir.Var, _Change], peak: ir.Var) -> _Change | None:
    """None if the value changes in some other way."""
    if isinstance(value, ir.Read):
        return changes.get(value.var, _NONE)
    operands = [_after(operand, changes, peak) for operand in ir.operands(value)]
    known = [operand for operand in operands if operand is not None]
    if len(known) < len(operands):
        return None
    if all(operand == _NONE for operand in known):
        return _NONE
    a, b = known[0], known[-1]
    are_shifts, are_rates = not (a.rate or b.rate), not (a.shift or b.shift)
    match value:
        case ir.Apply(op="add" | "sub") if are_shifts:
            return _Change(shift=a.shift + (b.shift if value.op == "add" else -b.shift))
        case ir.Apply(op="add" | "sub") if a == b:
            return a
        case ir.Apply(op="neg"):
            return a._replace(shift=-a.shift)
        case ir.Apply(op="mul" | "div") if are_rates:
            return _Change(rate=a.rate + (b.rate if value.op == "mul" else -b.rate))
        case ir.Apply(op="exp") if are_shifts:
            return _Change(rate=a.shift)
        case ir.Apply(op="log") if are_rates:
            return _Change(shift=a.rate)
        case ir.Apply(op="where") if a == _NONE and (
            known[1] == b or (equals(value.args[2], 0) and not known[1].shift)
        ):
            return known[1]
        case ir.Cast() if value.dtype.is_float:
            return a
        case ir.Dot() | ir.Reduce(op="sum") if are_rates and set(value.over).isdisjoint(peak.axes):
            return _Change(rate=sum(operand.rate for operand in known))
    return None
