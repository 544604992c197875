"""What branches and loops share: their tests, and what they do to the names around them."""

from __future__ import annotations

from tilewright.dsl import ir
from tilewright.dsl.check import assignments, carried, names, numbers, precision
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import Binding, TensorRef, Value, Variable, describe
from tilewright.dsl.diagnostics import TileTypeError
from tilewright.dsl.syntax import Node


def condition_of(cx: Context, node: Node, keyword: str) -> Value:
    """The test of an `if`, an `elif` or a `while`."""
    meaning = cx.evaluate(node)
    if node.name and (meaning is None or isinstance(meaning, TensorRef)):
        note = f"to see whether it was given, write `{keyword} {node.name} is not None:`"
        raise TileTypeError(
            f"`{keyword}` needs a bool, and {node.name} is {describe(meaning)}", cx.span(node), notes=[note]
        )
    value = cx.as_value(meaning, node)
    if value.axes:
        note = "choose element by element with where(condition, a, b), or reduce with any(v, axis) or all(v, axis)"
        raise TileTypeError(f"`{keyword}` needs a scalar, and this is {describe(value)}", value.span, notes=[note])
    return numbers.boolean(value, f"`{keyword}`")


def prepare_names(cx: Context, node: Node, forget: bool) -> None:
    """Before a region: what it assigns becomes a variable, and with `forget` one of which nothing is known."""
    for name, source in names.assignments(node):
        binding = cx.frame.find(name)
        if not binding or binding.fixed:
            continue
        meaning = binding.meaning
        makes_axis = names.called_name(source) == "axis"
        if isinstance(meaning, Value) and not (meaning.axis and makes_axis):
            meaning = assignments.start_variable(cx, name, meaning, meaning.span, cx.span(node))
        if forget and isinstance(meaning, Variable):
            forget_value(cx, name, meaning)
        elif forget and isinstance(meaning, TensorRef):
            carried.round_loop(cx, name, meaning, names.called_name(source), cx.span(node))


def forget_value(cx: Context, name: str, variable: Variable) -> None:
    """From here on, the variable may hold any value of its type."""
    unknown = precision.unknown_in_loop(variable.var, variable.value.precision)
    value = Value(ir.Builder(variable.first).read(variable.var), depends=cx.parallel_variables, precision=unknown)
    cx.frame.scopes[-1][name] = Binding(variable._replace(value=value, literal=None), variable.level)
