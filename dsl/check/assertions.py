"""`require` and `assert`."""

from __future__ import annotations

from tilewright.dsl import ir
from tilewright.dsl.check import names, numbers, sizes
from tilewright.dsl.check.context import Context, Refused
from tilewright.dsl.check.values import Value, Variable
from tilewright.dsl.definitions import KernelDef
from tilewright.dsl.diagnostics import AssertError, TileTypeError
from tilewright.dsl.syntax import Node


def _shown_values(cx: Context, condition: Node) -> list[str | Value]:
    """` (C = 7, groups = 2)`: the scalars that a condition names."""
    pieces: list[str | Value] = []
    for name in dict.fromkeys(node.name for node in names.used_names(condition)):
        binding = cx.frame.find(name)
        meaning = binding.meaning if binding else None
        value = meaning.value if isinstance(meaning, Variable) else meaning
        if isinstance(value, Value) and not value.axes and value.fits_i64:
            separator = ", " if pieces else " ("
            pieces += [f"{separator}{name} = ", numbers.settle(cx, value)]
    return [*pieces, ")"] if pieces else []


def require(cx: Context, node: Node) -> None:
    span, frame = cx.span(node), cx.frame
    instead = "for a condition on data, or inside a loop, use `assert`"
    if cx.level > frame.level:
        message = "`require` stands at the top level, or under a compile-time `if`"
        raise TileTypeError(message, span, notes=[instead])
    with cx.collect() as steps:
        condition = numbers.boolean(cx.value(node.condition), "`require`")
    must_be_early = isinstance(frame.definition, KernelDef) and not cx.regions
    if condition.axes or (must_be_early and not cx.is_early(condition.formula)):
        raise TileTypeError("`require` can only test sizes and parameters", condition.span, notes=[instead])
    if cx.is_trial and condition.constant is not None and not condition.constant and cx.can_hoist():
        raise Refused
    cx.block += steps
    text = node.message.value if node.message else f"{frame.definition.name} requires {node.condition.text}"
    sizes.require(cx, condition, span, [text, *_shown_values(cx, node.condition)])


def assertion(cx: Context, node: Node) -> None:
    condition = numbers.boolean(cx.value(node.condition), "`assert`")
    text = node.message.value if node.message else f"assertion failed: {node.condition.text}"
    pieces = [text, *_shown_values(cx, node.condition)]
    message = tuple(piece if isinstance(piece, str) else piece.expr for piece in pieces)
    if not condition.constant:
        cx.emit(ir.Require(cx.span(node), condition.expr, AssertError, message))
