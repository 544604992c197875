"""Turns each `continue` in a loop's body into what the IR has: an `else` for the rest of the body, or a `break`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.types import DType

_MOST_NESTED = 8  # each `continue` nests the rest of the body one level deeper, and passes recurse on that


@dataclass(frozen=True, eq=False)
class Continue(ir.Stmt):
    """Stands in a body until all of it has been checked."""


def resolved(body: ir.Block, span: Span) -> ir.Block:
    """The loops inside `body` have been resolved already."""
    nested = _nested(body) if _count(body) <= _MOST_NESTED else None
    return _run_once(body, span) if nested is None else nested


def _count(block: ir.Block) -> int:
    return sum(isinstance(statement, Continue) for statement in ir.statements(block))


def _nested(block: ir.Block) -> ir.Block | None:
    """Moves what follows an `if` into its one arm that goes on. None if both may, and one has a `continue`."""
    for at, statement in enumerate(block):
        if isinstance(statement, Continue):
            return block[:at]
        if isinstance(statement, ir.If) and _count((statement,)):
            then, otherwise, rest = statement.then, statement.otherwise, block[at + 1 :]
            if rest and _goes_on(then) and _goes_on(otherwise):
                return None
            first, second = (_nested(arm + rest if _goes_on(arm) else arm) for arm in (then, otherwise))
            if first is None or second is None:
                return None
            return (*block[:at], replace(statement, then=first, otherwise=second))
    return block


def _goes_on(block: ir.Block) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ir.If):
        return _goes_on(last.then) or _goes_on(last.otherwise)
    return not isinstance(last, Continue | ir.Break)


def _run_once(body: ir.Block, span: Span) -> ir.Block:
    """The body as a loop of one pass, which `continue` leaves. A flag passes each real `break` outwards."""
    build, broken = ir.Builder(span), ir.Var("", DType.bool)
    breaks: list[ir.Stmt] = []

    def leaving(block: ir.Block) -> ir.Block:
        changed: list[ir.Stmt] = []
        for statement in block:
            if isinstance(statement, ir.Break):
                breaks.append(statement)
                changed += [ir.Assign(statement.span, broken, build.const(True, DType.bool)), statement]
            elif isinstance(statement, Continue):
                changed.append(ir.Break(statement.span))
            elif isinstance(statement, ir.If):
                changed.append(replace(statement, then=leaving(statement.then), otherwise=leaving(statement.otherwise)))
            else:
                changed.append(statement)
        return tuple(changed)

    once = ir.Forever(span, leaving((*body, Continue(span)) if _goes_on(body) else body))
    if not breaks:
        return (once,)
    unset = ir.Assign(span, broken, build.const(False, DType.bool))
    return unset, once, ir.If(span, build.read(broken), (ir.Break(span),), ())
