"""Expressions: one function for each kind of node."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tilewright.dsl import ir
from tilewright.dsl.check import builtins, calls, constants, functions, memory, names, numbers, slices, views
from tilewright.dsl.check.context import Context, Region
from tilewright.dsl.check.values import (
    LayoutValue,
    Meaning,
    TensorRef,
    Undecided,
    Value,
    count,
    derived,
    describe,
    literal,
    mismatch,
)
from tilewright.dsl.definitions import FunctionDef, KernelDef, LayoutDef
from tilewright.dsl.diagnostics import Span, TileTypeError
from tilewright.dsl.primitives import BINARY_OPERATORS, PRIMITIVES, Primitive
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType

_ATTRIBUTE_ADVICE = {
    "shape size ndim numel": "a tensor has .shape; its sizes also have names in the signature, as in x: f32[N, C]",
    "T transpose permute": "tiles combine by axis, so swap the indices: x[j, i]",
    "astype to float": "a cast is a call of the type: f32(v)",
    "dtype": "name the type in the signature: kernel name[T: float](x: T[N])",
    "stride strides": "kernels index logically, so strides never show",
    "mean": "divide a sum by the size: sum(v, c) / C",
}


def _through(first: Span, last: Span) -> Span:
    return first._replace(end_line=last.end_line, end_column=last.end_column)


def _partial_span(cx: Context, node: Node, operand: Node) -> Span:
    """The stretch of a chain of operators that ends with this operand."""
    return cx.span(node) if operand is node.children[-1] else _through(cx.span(node), operand.span)


def _binary(cx: Context, node: Node) -> Value:
    value = cx.value(node.first)
    for symbol, operand in node.links:
        operands = [value, cx.value(operand)]
        value = numbers.apply(cx, BINARY_OPERATORS[symbol], operands, _partial_span(cx, node, operand))
    return value


def _unary(cx: Context, node: Node) -> Value:
    symbol, value, span = node.operator.value, cx.value(node.operand), cx.span(node)
    if symbol == "+":
        return numbers.convert(cx, value, DType.i32) if value.dtype is DType.bool else value
    if symbol == "not":
        numbers.boolean(value, "`not`")
    return numbers.apply(cx, "neg" if symbol == "-" else "not", [value], span)


def _short_circuit(cx: Context, op: str, left: Value, evaluate_right: Callable[[], Value], span: Span) -> Value:
    if left.axes:
        return numbers.apply(cx, op, [left, evaluate_right()], span)
    if (decided := cx.decide(left)) is not None:
        return evaluate_right() if decided == (op == "and") else literal(decided, span)
    with cx.collect() as steps, cx.region(Region("if", left)):
        right = evaluate_right()
    if not steps and not right.loads:
        return numbers.apply(cx, op, [left, right], span)
    functions.check_axes_outlive(cx, right, span)
    left = numbers.share(cx, left)
    result = ir.Var("", DType.bool, right.axes)
    evaluated = (*steps, ir.Assign(span, result, right.expr))
    skipped = (ir.Assign(span, result, literal(op == "or", span).expr),)
    if op == "and":
        cx.emit(ir.If(span, left.expr, evaluated, skipped))
    else:
        cx.emit(ir.If(span, left.expr, skipped, evaluated))
    formula = None
    if left.formula and right.formula:
        formula = ir.Builder(span).apply(op, left.formula, right.formula)
    value = derived(ir.Builder(span).read(result), [left, right], formula if cx.is_early(formula) else None)
    return value._replace(loads=False, depth=1)


def _logical(cx: Context, node: Node) -> Value:
    op = "and" if node.kind == "conjunction" else "or"

    def test(operand: Node) -> Value:
        return numbers.boolean(cx.value(operand), f"`{op}`")

    first, *others = node
    value = test(first)
    for operand in others:
        value = _short_circuit(cx, op, value, partial(test, operand), _partial_span(cx, node, operand))
    return value


def _comparison(cx: Context, node: Node) -> Value:
    """`a < b < c` is `a < b and b < c`, with b evaluated once."""
    span, links = cx.span(node), node.links

    def chain(left: Meaning, left_node: Node, position: int) -> Value:
        symbol, right_node = links[position]
        right, is_last = cx.evaluate(right_node), position == len(links) - 1
        if isinstance(right, Value) and not is_last and (right.loads or not right.formula):
            right = numbers.share(cx, right)
        if isinstance(left, Value) and isinstance(right, Value):
            test = numbers.apply(cx, BINARY_OPERATORS[symbol], [left, right], span)
        else:
            test = _compare_static(cx, symbol, _Side(left, left_node), _Side(right, right_node), span)
        if is_last:
            return test
        cx.step(node)
        try:
            return _short_circuit(cx, "and", test, lambda: chain(right, right_node, position + 1), span)
        finally:
            cx.nesting -= 1

    return chain(cx.evaluate(node.first), node.first, 0)


class _Side(NamedTuple):
    meaning: Meaning
    node: Node


def _compare_static(cx: Context, symbol: str, left: _Side, right: _Side, span: Span) -> Value:
    """`T == f32` and `L == NHWC`."""
    a, b = (
        constants.instantiate(cx, meaning, [], span) if isinstance(meaning, LayoutDef) else meaning
        for meaning, _ in (left, right)
    )
    if symbol in ("==", "!="):
        if isinstance(a, DType) and isinstance(b, DType):
            return literal((a is b) == (symbol == "=="), span)
        if isinstance(a, LayoutValue) and isinstance(b, LayoutValue):
            if a.layout and b.layout:
                same = a.layout.order == b.layout.order
            else:
                same = len(a.axes) == len(b.axes) and cx.guess((left.node.text, right.node.text), (True, False))
            return literal(same == (symbol == "=="), span)
        if left.node.kind == "NONE" or right.node.kind == "NONE":
            raise TileTypeError(f"`{symbol}` does not test for None", span, notes=["write `is None` or `is not None`"])
    for meaning, node in (left, right):
        if isinstance(meaning, TensorRef) or meaning is None:
            cx.as_value(meaning, node)
    raise TileTypeError(f"`{symbol}` cannot compare {describe(a)} with {describe(b)}", span)


def _is_none(cx: Context, node: Node) -> Value:
    is_none = cx.evaluate(node.operand) is None
    return literal(not is_none if node.negated else is_none, cx.span(node))


def _index(cx: Context, node: Node) -> Meaning:
    base, span = cx.evaluate(node.base), cx.span(node)
    if isinstance(base, TensorRef) and slices.is_part(base, node):
        return slices.part(cx, base, node)
    if isinstance(base, TensorRef):
        return memory.load(cx, base, memory.indices(cx, base, node, excused=False), span)
    if isinstance(base, LayoutDef):
        return constants.layout_arguments(cx, base, node)
    if isinstance(base, list) and len(node.indices.children) == 1:
        position = constants.number(cx, node.indices.first, "an index into a tuple")
        if position is None:
            raise Undecided
        if type(position) is not int or not -len(base) <= position < len(base):
            raise TileTypeError(f"this tuple has {count(len(base), 'item')}", span, notes=["unpack it: a, b = ..."])
        return base[position]
    notes = []
    if isinstance(base, Value):
        notes.append("a tile already has its axes, and combines with others by axis; to look up in it, use `scratch`")
    elif isinstance(base, KernelDef):
        notes.append("a kernel's types and layouts come from its arguments, and it needs no grid")
    elif base is None and node.base.name:
        notes.append(f"use it under `if {node.base.name} is not None:`")
    raise mismatch(node.base.text, base, "a tensor to index", cx.span(node.base), *notes)


def _fallback(cx: Context, node: Node) -> Value:
    load, span = node.load, cx.span(node)
    if load.kind != "index":
        raise TileTypeError("`else` takes one load on its left", span, notes=["write `x[i] else 0`"])
    ref = cx.tensor(load.base)
    return memory.load(cx, ref, memory.indices(cx, ref, load, excused=True), span, cx.value(node.default))


def _name(cx: Context, node: Node) -> Meaning:
    meaning = names.lookup(cx, node.name, cx.span(node))
    if isinstance(meaning, TensorRef) and meaning.is_scalar:
        return memory.load(cx, meaning, [], cx.span(node))
    return meaning


def _misplaced_slice(cx: Context, node: Node) -> Meaning:
    notes = ["a slice names a part of a tensor, to pass or to assign; to compute, use an axis: c = axis(start, stop)"]
    raise TileTypeError("a slice cannot stand here", cx.span(node), notes=notes)


def _attribute(cx: Context, node: Node) -> Meaning:
    base, name, span = cx.evaluate(node.base), node.identifier.name, cx.span(node)
    if isinstance(base, TensorRef) and name == "shape":
        views.refuse_axes(base, span)
        return [size.at(span) for size in base.sizes]
    if isinstance(base, Value) and base.axis and name in ("start", "stop"):
        cx.unobserved.discard(base.axis)
        return memory.bound(base.at(span), name)
    notes = [advice for habits, advice in _ATTRIBUTE_ADVICE.items() if name in habits.split()]
    if name in PRIMITIVES:
        notes = [f"builtins are functions: {PRIMITIVES[name].usage}"]
    elif isinstance(base, Value) and base.axis and not notes:
        notes = [f"an axis has .start and .stop; its length is {node.base.text}.stop - {node.base.text}.start"]
    message = f"`{node.base.text}` is {describe(base)}, and has no .{name}"
    raise TileTypeError(message, span, notes=notes or ["an axis has .start and .stop, and a tensor has .shape"])


def call(cx: Context, node: Node, name: str = "", targets: list[TensorRef | None] | None = None) -> Meaning:
    """`name` is what the result is about to be called, and `targets` the tensors that it is about to fill."""
    callee, arguments, span = cx.evaluate(node.callee), node.arguments.children, cx.span(node)
    if isinstance(callee, Primitive):
        if callee.name == "axis" and name:
            builtins.check_arguments(callee, arguments, span)
            return builtins.axis(cx, arguments, span, name)
        return builtins.call(cx, callee, arguments, span)
    if isinstance(callee, DType):
        if len(arguments) != 1 or arguments[0].kind == "keyword":
            raise TileTypeError(f"a cast takes one value: {node.callee.text}(v)", span)
        return numbers.cast(cx, cx.value(arguments[0]), callee, span)
    if isinstance(callee, FunctionDef):
        return functions.inline(cx, callee, arguments, span)
    if isinstance(callee, KernelDef):
        return calls.inline(cx, callee, arguments, span, targets or [])
    notes = []
    if isinstance(callee, TensorRef | LayoutDef):
        notes.append(f"use square brackets: {node.callee.text}[...]")
    elif node.callee.name in PRIMITIVES:
        notes.append(f"your own {node.callee.name} hides the builtin; give it another name")
    raise mismatch(node.callee.text, callee, "something to call", cx.span(node.callee), *notes)


def _calls_builtin(cx: Context, call: Node) -> bool:
    name = call.callee.name
    return name in names.BUILTINS and name not in cx.frame.definition.module.definitions and not cx.frame.find(name)


def effect(cx: Context, node: Node) -> None:
    """An expression on a line of its own."""
    expression = node.expression
    meaning = cx.evaluate(expression)
    if expression.kind == "STRING":
        return
    if expression.kind == "call" and not isinstance(meaning, Value):
        return
    if expression.kind == "call" and not _calls_builtin(cx, expression):
        functions.held(cx, meaning)  # its loads are still checked against their bounds
        return
    note = "`==` compares; assign with `=`" if expression.kind == "comparison" else "assign it to a name, or store it"
    kind = describe(meaning) if isinstance(meaning, Value | TensorRef) else "a value"
    raise TileTypeError(f"this computes {kind} and does nothing with it", cx.span(node), notes=[note])


RULES: dict[str, Callable[[Context, Node], Meaning]] = {
    "NAME": _name,
    "NUMBER": lambda cx, node: literal(node.value, cx.span(node)),
    "TRUE": lambda cx, node: literal(True, cx.span(node)),
    "FALSE": lambda cx, node: literal(False, cx.span(node)),
    "NONE": lambda cx, node: None,
    "STRING": lambda cx, node: str(node.value),
    "tuple": lambda cx, node: [cx.evaluate(item) for item in node],
    "table": constants.table,
    "test": _logical,
    "conjunction": _logical,
    "comparison": _comparison,
    "is_none": _is_none,
    "unary": _unary,
    "index": _index,
    "slice": _misplaced_slice,
    "fallback": _fallback,
    "attribute": _attribute,
    "call": call,
    **dict.fromkeys(("bit_or", "bit_xor", "bit_and", "shift", "sum", "product", "power"), _binary),
}
