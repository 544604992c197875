"""Computes and checks sizes, in the prologue wherever that is possible."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from tilewright.dsl import ir
from tilewright.dsl.check.algebra import variables
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.numbers import apply, convert, settle
from tilewright.dsl.check.values import Value, constant, unchanging
from tilewright.dsl.diagnostics import ShapeError, Span, TileError
from tilewright.dsl.ir.sizes import allowed_in_size
from tilewright.dsl.primitives import SYMBOLS
from tilewright.dsl.types import DType

Message: TypeAlias = Sequence[str | Value]


def pinned(cx: Context, value: Value) -> Value:
    """A scalar whose `expr` is its formula, so that it has the same value wherever it is used."""
    if value.formula is None:
        value = cx.snapshot(value)
        return value._replace(formula=value.expr, weight=1)
    return value._replace(expr=value.formula, loads=False)


def define_size(
    cx: Context, name: str, value: Value, span: Span, subject: str, hoist: bool = True, checked: bool = False
) -> Value:
    """Evaluates an i64 scalar as a size: exactly, once, and never negative. The result is a leaf."""
    value = pinned(cx, value)
    expr = value.expr
    if not checked and not cx.algebra.never_negative(expr):
        holds = apply(cx, "ge", [value, constant(0, DType.i64, span)], span)
        require(cx, holds, span, [f"{subject} is ", value, ", and a size cannot be negative"], hoist=hoist)
    if isinstance(expr, ir.Const) or (isinstance(expr, ir.Read) and expr.var in cx.algebra.sizes):
        return Value(expr, expr, exact=True, depends=value.depends)
    var = ir.Var(name, DType.i64)
    early = hoist and cx.can_hoist(expr)
    block = cx.prologue if early else cx.block
    block.append(ir.Size(span, var, _exact_part(cx, expr, block)))
    if early:
        cx.early.add(var)
    cx.algebra.define(var, expr)
    cx.algebra.sizes.add(var)
    return unchanging(var, span)._replace(exact=True, depends=value.depends)


def _exact_part(cx: Context, expr: ir.Expr, block: list[ir.Stmt]) -> ir.Expr:
    """Moves what a `Size` cannot compute, such as a shift or a float, into temporaries."""
    if allowed_in_size(expr):
        if isinstance(expr, ir.Apply):
            return replace(expr, args=tuple(_exact_part(cx, operand, block) for operand in expr.args))
        if isinstance(expr, ir.Cast):
            return replace(expr, value=_exact_part(cx, expr.value, block))
        return expr
    var = ir.Var("", expr.dtype)
    block.append(ir.Assign(expr.span, var, expr))
    return ir.Builder(expr.span).read(var)


def require(
    cx: Context,
    condition: Value,
    span: Span,
    message: Message,
    labels: Sequence[tuple[Span, Message]] = (),
    notes: Sequence[str] = (),
    hoist: bool = True,
    error: type[TileError] = ShapeError,
) -> None:
    """An error unless `condition` holds: now if that is certain, else as early as it can be known."""
    if condition.constant:
        return

    def typed(text: Message) -> list[str | Value]:
        return [piece if isinstance(piece, str) else settle(cx, piece) for piece in text]

    texts = [typed(message), *(typed(text) for _, text in labels)]
    shown = [piece for text in texts for piece in text if isinstance(piece, Value)]
    early = hoist and cx.can_hoist(condition.formula, *(value.formula for value in shown))

    def expr(value: Value) -> ir.Expr:
        return value.formula if early and value.formula else value.expr

    first, *rest = (tuple(piece if isinstance(piece, str) else expr(piece) for piece in text) for text in texts)
    places = [place for place, _ in labels]
    check = ir.Require(span, expr(condition), error, first, tuple(zip(places, rest)), tuple(notes))
    if condition.constant is not None and cx.can_hoist():
        raise check.failure(_size_text(cx, value.formula or value.expr) for value in shown)
    if not early:
        cx.emit(check)
        return
    # A kernel's own `require` explains more than the output size that fails for the same reason, so it goes first.
    position = len(cx.prologue)
    used = {var for operand in (check.condition, *check.operands) for var in variables(operand)}
    while position and (before := cx.prologue[position - 1]) in cx.output_checks:
        if isinstance(before, ir.Size | ir.Assign) and before.var in used:
            break
        position -= 1
    cx.prologue.insert(position, check)


def equal(cx: Context, left: Value, right: Value, span: Span) -> Value:
    """`left == right` for sizes, as a constant where algebra can tell."""
    if left.formula and right.formula and (gap := cx.algebra.difference(left.formula, right.formula)) is not None:
        return constant(gap == 0, DType.bool, span)
    return apply(cx, "eq", [left, right], span)


def product(cx: Context, sizes: Sequence[Value], span: Span, name: str = "") -> Value:
    total = constant(1, DType.i64, span)
    for size in sizes:
        total = apply(cx, "mul", [total, convert(cx, size, DType.i64)], span)
    return define_size(cx, name, total, span, "the number of elements")


def _size_text(cx: Context, formula: ir.Expr, is_operand: bool = False) -> str:
    """A formula much as the user wrote it, for an error that is found before it has a value."""
    if isinstance(formula, ir.Read) and not formula.var.name and not is_operand:
        formula = cx.algebra.formulas.get(formula.var, formula)
    match formula:
        case ir.Const():
            return str(formula.value)
        case ir.Read() if formula.var.name:
            return formula.var.name
        case ir.Cast():
            return _size_text(cx, formula.value, True)
        case ir.Apply(op=op, args=args):
            texts = [_size_text(cx, operand, True) for operand in args]
            if op not in SYMBOLS:
                return f"{op}({', '.join(texts)})"
            text = f" {SYMBOLS[op]} ".join(texts)
            return f"({text})" if is_operand else text
    return "..."
