"""Reductions and `dot`: the builtins that drop the axes that they name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.dsl import ir
from tilewright.dsl.check import numbers
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import Value, axes_text, derived, mismatch
from tilewright.dsl.diagnostics import ShapeError, Span
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType


def axes_of(cx: Context, name: str, values: Sequence[Value], arguments: Sequence[Node]) -> ir.Axes:
    """The axes that a reduction names, which the values must have."""
    present = ir.union(*(value.axes for value in values))
    over: list[ir.Axis] = []
    for argument in arguments:
        meaning, span = cx.evaluate(argument), cx.span(argument)
        if not isinstance(meaning, Value) or not meaning.axis:
            note = f"axes go by name, not by position: this value has {axes_text(present) or 'none'}"
            if name in ("max", "min") and not (isinstance(meaning, Value) and meaning.weak and present):
                note = f"{name} reduces over an axis; to compare two values, write {name}imum(a, b)"
            elif name in ("max", "min"):
                note += f"; to compare two values, write {name}imum(a, b)"
            raise mismatch(argument.text, meaning, f"an axis for {name} to run over", span, note)
        if meaning.axis in over:
            raise ShapeError(f"{name} names the axis {argument.text} twice", span)
        if meaning.axis not in present:
            note = f"its axes are {axes_text(present)}" if present else "it is a scalar"
            if any(other.name == meaning.axis.name for other in present):
                note = "it has another axis of that name: every axis() and tiles() makes a new one"
            raise ShapeError(f"{name} runs over {argument.text}, but the value lacks that axis", span, notes=[note])
        over.append(meaning.axis)
    cx.unobserved.difference_update(over)
    return ir.union(over)


def reduced(expr: ir.Expr, operands: Sequence[Value], weak: bool = False) -> Value:
    return derived(expr, operands)._replace(weak=weak, exact=weak)


def summand(cx: Context, value: Value) -> tuple[Value, bool]:
    """A value to reduce, and whether the result is still made only of constants."""
    if value.weak and value.exact:
        return numbers.convert(cx, value, value.dtype), True
    return numbers.settle(cx, value), False


def reduce(cx: Context, name: Any, arguments: Sequence[Node], span: Span) -> Value:
    value, weak = summand(cx, cx.value(arguments[0]))
    over = axes_of(cx, name, [value], arguments[1:])
    if name in ("any", "all"):
        numbers.boolean(value, name)
    elif value.dtype is DType.bool and name in ("max", "min"):
        name = "any" if name == "max" else "all"
    elif value.dtype is DType.bool:
        value = numbers.convert(cx, value, DType.i64 if name in ("sum", "prod") else DType.i32)
    expr = ir.Builder(span).reduce(name, value.expr, over)
    return reduced(expr, [value], weak and name in ("sum", "prod"))


def dot(cx: Context, arguments: Sequence[Node], span: Span) -> Value:
    operands = [cx.value(argument) for argument in arguments[:2]]
    over = axes_of(cx, "dot", operands, arguments[2:])
    dtype, weak = numbers.common_type(operands, span)
    dtype = DType.i32 if dtype is DType.bool else dtype
    left, right = (numbers.convert(cx, operand, dtype) for operand in operands)
    return reduced(ir.Builder(span).dot(left.expr, right.expr, over), [left, right], weak)
