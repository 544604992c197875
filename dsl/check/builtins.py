"""Calls of builtins. Most follow a common rule; a "special" one has a function of its own here."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.dsl import ir
from tilewright.dsl.check import constants, gradients, memory, numbers, prelude, reductions, scans, sizes, stops, views
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import (
    LayoutValue,
    Meaning,
    TensorRef,
    Value,
    constant,
    count,
    derived,
    describe,
    literal,
    mismatch,
)
from tilewright.dsl.diagnostics import ShapeError, Span, TileTypeError
from tilewright.dsl.layouts import layout_name
from tilewright.dsl.primitives import Primitive
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType

_REDUCE_ADVICE = "name the axis to reduce over: c = axis(C), then {0}(x[r, c], c)"


def check_arguments(primitive: Primitive, arguments: Sequence[Node], span: Span) -> None:
    name = primitive.name
    notes = [f"write {primitive.usage}"]
    if primitive.rule == "reduce":
        notes = [_REDUCE_ADVICE.format(name)]
    elif name == "dot":
        notes = ["name the axis to sum over: dot(a[i, k], b[k, j], k)"]
    if arguments and arguments[-1].kind == "keyword" and arguments[-1].identifier.name == primitive.option:
        arguments = arguments[:-1]
    if any(argument.kind == "keyword" for argument in arguments):
        but = f" but a last `{primitive.option}=`" if primitive.option else ""
        raise TileTypeError(f"{name} takes no keyword arguments{but}", span, notes=notes)
    if not primitive.accepts(len(arguments)):
        raise TileTypeError(f"{primitive.usage} cannot take {count(len(arguments), 'argument')}", span, notes=notes)


def call(cx: Context, primitive: Primitive, arguments: Sequence[Node], span: Span) -> Meaning:
    check_arguments(primitive, arguments, span)
    if primitive.rule == "special":
        return SPECIAL_RULES[primitive.name](cx, arguments, span)
    if primitive.rule == "reduce":
        return reductions.reduce(cx, primitive.name, arguments, span)
    operands = [cx.value(argument) for argument in arguments]
    if primitive.rule == "rounding" and not operands[0].dtype.is_float:
        return operands[0]
    if primitive.in_prelude:
        return prelude.call(cx, primitive, operands, span)
    return numbers.apply(cx, primitive.name, operands, span)


def new_axis(cx: Context, name: str, span: Span, *bounds: Value) -> Value:
    axis = ir.Axis(name)
    cx.axis_levels[axis] = cx.level
    depends = frozenset().union(*(bound.depends for bound in bounds))
    return Value(ir.Builder(span).coord(axis), depends=depends, axis=axis)


def define_axis(cx: Context, name: str, start: Value, stop: Value, span: Span) -> Value:
    value = new_axis(cx, name, span, start, stop)
    cx.emit(ir.DefineAxis(span, value.axes[0], start.expr, stop.expr))
    return value._replace(size_name=stop.size_name if start.constant == 0 else None)


def axis_bounds(cx: Context, arguments: Sequence[Node], span: Span) -> tuple[Value, Value]:
    bounds = [numbers.integer_scalar(cx, cx.value(argument), "an axis's bound") for argument in arguments]
    if len(bounds) == 1:
        bounds.insert(0, constant(0, DType.i64, span))
    start, stop = bounds
    return start, stop


def axis(cx: Context, arguments: Sequence[Node], span: Span, name: str = "axis") -> Value:
    return define_axis(cx, name, *axis_bounds(cx, arguments, span), span)


def _where(cx: Context, arguments: Sequence[Node], span: Span) -> Value:
    condition, left, right = (cx.value(argument) for argument in arguments)
    return numbers.where(cx, numbers.boolean(condition, "where"), left, right, span)


def _clamp(cx: Context, arguments: Sequence[Node], span: Span) -> Value:
    operands = [cx.value(argument) for argument in arguments]
    dtype, weak = numbers.common_type(operands, span)
    value, low, high = operands if weak else (numbers.convert(cx, operand, dtype) for operand in operands)
    return numbers.apply(cx, "minimum", [numbers.apply(cx, "maximum", [value, low], span), high], span)


def _fma(cx: Context, arguments: Sequence[Node], span: Span) -> Value:
    operands = [cx.value(argument) for argument in arguments]
    if any(operand.dtype.is_float for operand in operands):
        return numbers.apply(cx, "fma", operands, span)
    dtype, weak = numbers.common_type(operands, span)
    a, b, c = operands if weak else (numbers.convert(cx, operand, dtype) for operand in operands)
    return numbers.apply(cx, "add", [numbers.apply(cx, "mul", [a, b], span), c], span)


def _cdiv(cx: Context, arguments: Sequence[Node], span: Span) -> Value:
    def apply(op: str, *operands: Value) -> Value:
        return numbers.apply(cx, op, operands, span)

    a, b = (cx.value(argument) for argument in arguments)
    if a.dtype.is_float or b.dtype.is_float:
        raise TileTypeError("cdiv divides integers, not floats", span, notes=["for floats, write ceil(a / b)"])
    if a.exact and numbers.common_type([a, b], span)[0] is DType.i64:
        return apply("neg", apply("floordiv", apply("neg", a), b))
    # Negating would be wrong for unsigned types, and for the least value of a signed one.
    a, b = (operand if operand.formula else numbers.share(cx, operand) for operand in (a, b))
    inexact = apply("ne", apply("mod", a, b), literal(0, span))
    quotient = apply("floordiv", a, b)
    return apply("add", quotient, numbers.where(cx, inexact, literal(1, span), literal(0, span), span))


def element_type(cx: Context, node: Node) -> DType:
    meaning = cx.evaluate(node)
    if not isinstance(meaning, DType):
        raise mismatch(node.text, meaning, "an element type", cx.span(node))
    return meaning


def _bitcast(cx: Context, arguments: Sequence[Node], span: Span) -> Value:
    value, to = cx.value(arguments[0]), element_type(cx, arguments[1])
    source = _type_of_bits(value, to.bits)
    if source.bits != to.bits or DType.bool in (source, to):
        message = f"bitcast needs two number types of one width, and got {source} and {to}"
        raise TileTypeError(message, span, notes=["cast first, as in bitcast(f16(v), u16) or bitcast(u32(v), f32)"])
    value = numbers.stored(cx, value, source, "this bitcast")
    return derived(ir.Bitcast(to.compute, value.axes, span, value.expr, source, to), [value])


def _type_of_bits(value: Value, width: int) -> DType:
    """The type whose bits a bitcast to this width takes from a value."""
    if value.weak and value.dtype.is_float:
        return DType.f64 if width == 64 else DType.f32
    if value.weak:
        return DType[f"i{width}"] if (value.constant or 0) < 0 else DType[f"u{width}"]
    if value.dtype.bits == width:
        return value.dtype
    # A narrow value is held in 32 bits, but its load or cast tells what it was.
    source = value.dtype
    if isinstance(value.expr, ir.Load):
        source = value.expr.tensor.dtype
    elif isinstance(value.expr, ir.Cast):
        source = value.expr.to
    if source is DType.i32 and width < 32:
        return DType[f"u{width}"]
    return source


def _lanes(cx: Context, arguments: Sequence[Node], span: Span) -> Value:
    dtype = element_type(cx, arguments[0]).compute
    if cx.machine is None:
        return cx.unknown(f"lanes({dtype})", DType.i64, span)
    return literal(cx.machine.vector_bytes // dtype.size, span)


def _panel_width(cx: Context, arguments: Sequence[Node], span: Span) -> Value:
    dtype = element_type(cx, arguments[0])
    if cx.machine is None:
        return cx.unknown(f"panel_width({dtype})", DType.i64, span)
    return literal(cx.machine.panel_width(dtype), span)


def _only_in_loops(name: str) -> Callable[[Context, Sequence[Node], Span], Meaning]:
    def refuse(cx: Context, arguments: Sequence[Node], span: Span) -> Meaning:
        note = f"write `for i in {name}(N):`; for a whole range as one axis, write i = axis(N)"
        raise TileTypeError(f"{name}(...) only stands in the header of a `for` or a `parallel`", span, notes=[note])

    return refuse


def _relayout(cx: Context, arguments: Sequence[Node], span: Span) -> TensorRef:
    return views.relayout(cx, cx.tensor(arguments[0]), constants.as_layout(cx, arguments[1]), span)


def _reshape(cx: Context, arguments: Sequence[Node], span: Span) -> TensorRef:
    source = cx.tensor(arguments[0])
    written = arguments[1].children if len(arguments) == 2 and arguments[1].kind == "tuple" else arguments[1:]
    shape = []
    for argument, meaning in _each_size(cx, written):
        size = numbers.integer_scalar(cx, cx.as_value(meaning, argument), "a size")
        if size.constant == -1:
            raise ShapeError("reshape does not infer a size from -1", size.span, notes=["write it out: C * H * W"])
        checked = sizes.define_size(cx, "", size, size.span, f"`{argument.text}`")
        shape.append(checked._replace(size_name=size.size_name))
    return views.reshape(cx, source, shape, span)


def _each_size(cx: Context, written: Sequence[Node]) -> list[tuple[Node, Meaning]]:
    """One argument may stand for all of them, as `x.shape` does."""
    given = [(argument, cx.evaluate(argument)) for argument in written]
    if len(given) == 1 and isinstance(items := given[0][1], list):
        return [(written[0], item) for item in items]
    return given


def _print(cx: Context, arguments: Sequence[Node], span: Span) -> None:
    items: list[str | ir.Expr] = []
    for argument in arguments:
        meaning = cx.evaluate(argument)
        if isinstance(meaning, TensorRef):
            zero = constant(0, DType.i64, span)
            at = [
                size if size.axis else define_axis(cx, size.size_name or f"d{n}", zero, size, span)
                for n, size in enumerate(meaning.sizes)
            ]
            meaning = memory.load(cx, meaning, at, span)
        if isinstance(meaning, Value):
            items.append(numbers.convert(cx, meaning, meaning.dtype).expr)
        elif isinstance(meaning, LayoutValue) and meaning.layout:
            items.append(layout_name(meaning.layout))
        else:
            items.append(str(meaning) if isinstance(meaning, str | DType) else describe(meaning))
    # What is printed shows where the tiles end, so both backends must cut them alike.
    cx.unobserved.clear()
    cx.emit(ir.Print(span, tuple(items)))


SPECIAL_RULES: dict[str, Callable[[Context, Sequence[Node], Span], Meaning]] = {
    "where": _where,
    "clamp": _clamp,
    "fma": _fma,
    "cdiv": _cdiv,
    "identity": lambda cx, arguments, span: cx.evaluate(arguments[0]),
    "bitcast": _bitcast,
    "dot": reductions.dot,
    **scans.RULES,
    **gradients.RULES,
    "lanes": _lanes,
    "panel_width": _panel_width,
    "axis": axis,
    "tiles": _only_in_loops("tiles"),
    "range": _only_in_loops("range"),
    "relayout": _relayout,
    "reshape": _reshape,
    "print": _print,
    "breakpoint": lambda cx, arguments, span: stops.mark(cx, span, is_written=True),
}
