"""Top-level constants and layouts. They are evaluated for each use, since they may depend on the machine."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from tilewright.dsl import ir, layouts, limits
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import (
    LayoutValue,
    Meaning,
    TensorRef,
    Undecided,
    Value,
    constant,
    count,
    literal,
    mismatch,
)
from tilewright.dsl.definitions import ConstantDef, LayoutDef
from tilewright.dsl.diagnostics import LayoutError, ShapeError, Span, TileTypeError, did_you_mean
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import Digit, DType, Layout


def evaluate(cx: Context, definition: ConstantDef) -> Meaning:
    if cx.machine in definition.values:
        cx.constants[definition] = definition.values[cx.machine]
    if definition in cx.constants:
        return cx.constants[definition]
    if any(frame.definition is definition for frame in cx.frames[1:]):
        raise TileTypeError(f"{definition.name} is defined in terms of itself", definition.span)
    # Earlier constants first, so that a long chain of them needs no deep recursion.
    for earlier in _earlier_constants(cx, definition):
        evaluate(cx, earlier)
    with cx.inside(definition, None), cx.collect():
        node = definition.node.source
        meaning = cx.evaluate(node)
        if isinstance(meaning, Value):
            meaning = _folded(cx, meaning, node)
        elif not isinstance(meaning, TensorRef):
            raise mismatch(node.text, meaning, "a number or a table", node.span, "a table is written [1, 2, 3]")
    cx.constants[definition] = meaning
    if not (isinstance(meaning, Value) and cx.is_unknown(meaning)):
        definition.values[cx.machine] = meaning
    return meaning


def _earlier_constants(cx: Context, definition: ConstantDef) -> list[ConstantDef]:
    found = {definition}
    pending = [definition]
    while pending:
        user = pending.pop()
        for node in user.node.source.walk():
            used = user.module.definitions.get(node.name)
            if not isinstance(used, ConstantDef) or used in found or used in cx.constants:
                continue
            if cx.machine not in used.values and used.module is user.module and used.span.line < user.span.line:
                found.add(used)
                pending.append(used)
    return sorted(found - {definition}, key=lambda used: used.span.line)


def _folded(cx: Context, value: Value, node: Node) -> Value:
    if value.constant is None and (value.formula is None or not cx.is_early(value.formula) or value.axes):
        raise TileTypeError(f"`{node.text}` is not a compile-time constant", cx.span(node))
    return value._replace(expr=value.formula or value.expr)


def number(cx: Context, node: Node, wanted: str) -> ir.Number | None:
    """A compile-time number, or None if only a call can tell which."""
    value = cx.value(node)
    if value.constant is None and not cx.is_unknown(value):
        note = "it may be made of literals, constants, `const` parameters and lanes(T)"
        raise TileTypeError(
            f"{wanted} must be known at compile time, and `{node.text}` is not", value.span, notes=[note]
        )
    return value.constant


def table(cx: Context, node: Node) -> TensorRef:
    span = cx.span(node)
    if not isinstance(cx.frame.definition, ConstantDef):
        note = "define it at the top level, `const TABLE = [1, 2, 3]`, and index it"
        raise TileTypeError("there are no lists; a table is a constant", span, notes=[note])
    shape, items = [], [node]
    while items and items[0].kind == "table":
        shape.append(len(items[0].items.children))
        for item in items:
            if item.kind != "table" or len(item.items.children) != shape[-1]:
                raise ShapeError(f"this row of the table should have {count(shape[-1], 'item')}", cx.span(item))
        items = [child for item in items for child in item.items]
    if len(shape) > limits.RANK:
        raise ShapeError(f"this table has more dimensions than the limit of {limits.RANK}", span)
    numbers = []
    for item in items:
        if item.kind == "table":
            raise ShapeError("this should be a number, like the table's first item", cx.span(item))
        found = item.value if item.kind == "NUMBER" else number(cx, item, "a table's item")
        if found is None:
            raise Undecided
        numbers.append(found)
    if any(isinstance(found, float) for found in numbers) or not numbers:
        if any(isinstance(found, int) and found.bit_length() >= sys.float_info.max_exp for found in numbers):
            raise TileTypeError("an item of this table does not fit in f64", span)
        dtype, numbers = DType.f64, [float(found) for found in numbers]
    elif all(isinstance(found, bool) for found in numbers):
        dtype = DType.bool
    else:
        dtype, numbers = DType.i64, [int(found) for found in numbers]
    sizes = [constant(size, DType.i64, span) for size in shape]
    tensor = ir.Tensor(cx.frame.definition.name, dtype, tuple(size.expr for size in sizes), "table", None, (*numbers,))
    plain = layouts.row_major(len(shape))
    ref = TensorRef(tensor, sizes, LayoutValue(plain, plain.axes), 0)
    ref.weak = dtype is not DType.bool
    return ref


def layout_arguments(cx: Context, definition: LayoutDef, node: Node) -> LayoutValue:
    """`Panels[64]`"""
    arguments = [number(cx, argument, "a layout's argument") for argument in node.indices]
    return instantiate(cx, definition, arguments, cx.span(node))


def as_layout(cx: Context, node: Node) -> LayoutValue:
    meaning = cx.evaluate(node)
    if isinstance(meaning, LayoutDef):
        return instantiate(cx, meaning, [], cx.span(node))
    if not isinstance(meaning, LayoutValue):
        raise mismatch(node.text, meaning, "a layout", cx.span(node), "name one, such as NHWC, without quotes")
    return meaning


def instantiate(cx: Context, definition: LayoutDef, arguments: Sequence[object], span: Span | None) -> LayoutValue:
    name, parameters, axes = definition.name, definition.parameters, definition.axes
    if len(arguments) != len(parameters):
        usage = f"{name}[{', '.join(parameters)}]" if parameters else name
        message = f"{name} takes {count(len(parameters), 'argument')}, and got {len(arguments)}"
        raise LayoutError(message, span, notes=[f"write {usage}"])
    if any(argument is None for argument in arguments):
        return LayoutValue(None, axes)
    with cx.inside(definition, span if parameters else None), cx.collect():
        distinct_axes([*definition.node.parameters, *definition.node.axes])
        for parameter, argument in zip(parameters, arguments):
            if type(argument) is not int or argument.bit_length() > 63:
                raise LayoutError(f"{name} needs a 64-bit integer for {parameter}, and got {argument!r}", span)
            cx.bind(parameter, literal(argument, definition.span))
        digits = [_digit(cx, entry, axes) for entry in definition.node.order]
        order = tuple(digit for digit in digits if digit)
        if len(order) < len(digits):
            return LayoutValue(None, axes)
        title = f"{name}[{', '.join(map(str, arguments))}]" if parameters else name
        return LayoutValue(layouts.prove(Layout(axes, order, title), cx.span(definition.node.identifier)), axes)


def distinct_axes(nodes: Sequence[Node]) -> tuple[str, ...]:
    names: list[str] = []
    for node in nodes:
        if not node.name or node.name in names or len(names) == limits.RANK:
            problem = "is listed twice" if node.name in names else "cannot be one of a layout's axes"
            raise LayoutError(f"`{node.text}` {problem}", node.span, notes=[f"give up to {limits.RANK} distinct names"])
        names.append(node.name)
    return tuple(names)


def _digit(cx: Context, node: Node, axes: tuple[str, ...]) -> Digit | None:
    """One entry of a storage order, or None if only a call can tell its block sizes."""
    if node.name in axes:
        return Digit(axes.index(node.name))
    if node.name:
        notes = did_you_mean(node.name, axes) or [f"its axes are {', '.join(axes)}"]
        raise LayoutError(f"{node.name} is not an axis of this layout", cx.span(node), notes=notes)
    if node.kind != "product" or any(symbol not in ("//", "%") for symbol, _ in node.links):
        note = "an entry is an axis, perhaps split by `//` and `%`: c, c // 16, c // 4 % 4, c % 4"
        raise LayoutError(f"`{node.text}` cannot stand in a storage order", cx.span(node), notes=[note])
    digit = _digit(cx, node.first, axes)
    for symbol, operand in node.links:
        if any(part.name in axes for part in operand.walk()):
            raise LayoutError("a block size is a constant, and cannot depend on an axis", cx.span(operand))
        size = number(cx, operand, "a block size")
        if size is None or digit is None:
            digit = None
        elif type(size) is not int or size < 1:
            raise LayoutError(f"a block size is a positive integer, and this is {size}", cx.span(operand))
        elif digit.modulus is not None and digit.modulus % size:
            raise LayoutError(f"a block of {digit.modulus} cannot be split into blocks of {size}", cx.span(node))
        elif symbol == "%":
            digit = digit._replace(modulus=size)
        else:
            digit = Digit(digit.axis, digit.divisor * size, digit.modulus and digit.modulus // size)
    return digit
