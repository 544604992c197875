"""Places where the debugger can stop. Each keeps the names that are in scope, to check what is typed at the prompt."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

from tilewright.dsl import ir, syntax
from tilewright.dsl.check import memory, numbers
from tilewright.dsl.check.context import Context, within_limits
from tilewright.dsl.check.values import Binding, Meaning, TensorRef, Value, constant, mismatch
from tilewright.dsl.definitions import Definition
from tilewright.dsl.diagnostics import Source, Span, TileTypeError
from tilewright.dsl.signature import Machine
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType


def before(cx: Context, statement: Node) -> None:
    """Marks a statement as a place to step to."""
    if statement.kind == "effect":
        expression = statement.expression
        if expression.kind == "STRING" or (expression.kind == "call" and expression.callee.name == "breakpoint"):
            return
    if not cx.frame.is_builtin:
        mark(cx, cx.span(statement), is_written=False)


def mark(cx: Context, span: Span, is_written: bool) -> None:
    if not cx.is_stepping:
        cx.emit(ir.Breakpoint(span))
        return
    visible = {name: binding for scope in cx.frame.scopes for name, binding in scope.items()}
    translate = partial(_translate, type(cx), cx.frame.definition, cx.machine, visible)
    cx.emit(ir.Breakpoint(span, is_written, tuple(visible), translate))


def _translate(
    checker: type[Context], owner: Definition, machine: Machine | None, visible: dict[str, Binding], text: str
) -> ir.Block:
    # The grammar has no rule to start from for an expression, so the text becomes the body of a fn.
    [function] = syntax.parse(Source("<prompt>", f"fn prompt():\n {text}\n"))
    statement = function.body.first
    if statement.kind != "effect":
        raise TileTypeError("this is not an expression", statement.span)
    cx = checker(owner, machine)
    cx.frame.scopes = [dict(visible)]
    cx.axis_levels = defaultdict(int)  # every axis in sight outlives the expression
    with within_limits():
        meaning = cx.evaluate(statement.expression)
        parts = meaning if isinstance(meaning, list) else [meaning]
        items = [_shown(cx, part, statement.expression) for part in parts if part is not None]
    return (*cx.prologue, *cx.block, ir.Print(statement.span, tuple(items)))


def _shown(cx: Context, meaning: Meaning, node: Node) -> str | ir.Expr:
    span = node.span
    if isinstance(meaning, DType | str):
        return str(meaning)
    if isinstance(meaning, TensorRef):
        indices = [size if size.axis else _whole(cx, size, span) for size in meaning.sizes]
        return memory.load(cx, meaning, indices, span).expr
    if not isinstance(meaning, Value):
        raise mismatch(node.text, meaning, "a value to show", span)
    return numbers.convert(cx, meaning, meaning.dtype).expr


def _whole(cx: Context, size: Value, span: Span) -> Value:
    """An axis without a name, over one dimension."""
    axis = ir.Axis("")
    cx.emit(ir.DefineAxis(span, axis, constant(0, DType.i64, span).expr, size.expr))
    return Value(ir.Builder(span).coord(axis), axis=axis)
