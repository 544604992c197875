"""Loads, stores, and the races that can be seen at load."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.dsl import ir
from tilewright.dsl.check import names, numbers, parts
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import TensorRef, Value, axes_text, constant, count, derived, describe, literal
from tilewright.dsl.diagnostics import Label, RaceError, ShapeError, Span, TileTypeError
from tilewright.dsl.primitives import BINARY_OPERATORS
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType

_READ_ONLY = {
    "input": "declare it `mut {0}: ...` to change it in place, or store into an output",
    "lent": "a fn only reads tensors: return the value, and store it in the kernel",
    "table": "a table is a constant; use `scratch` for memory that changes",
    "copy": "the result of relayout cannot be changed; declare `scratch t: ... in LAYOUT` and store into that",
    "chosen": "in one arm of an `if` it is read-only or has a second name; declare it `scratch` before that `if`",
}
_EXTREMES = {"max": ("maximum", "or"), "min": ("minimum", "and")}  # of `atomic`: its op on numbers, and on bools


def written_indices(node: Node) -> list[Node]:
    written = node.indices.children
    return written[0].children if len(written) == 1 and written[0].kind == "tuple" else written


def refuse_none(cx: Context, written: Sequence[Node]) -> None:
    for index in written:
        if index.kind == "NONE":
            note = "tiles broadcast by axis, so a[i] * b[j] already has both axes"
            raise TileTypeError("None is not an index: there is no need to add axes", cx.span(index), notes=[note])


def wrong_count(cx: Context, ref: TensorRef, node: Node) -> ShapeError:
    given = count(len(written_indices(node)), "index", "indices")
    message = f"{ref.name} has {count(len(ref.sizes), 'dimension')}, and got {given}"
    note = "give every index in one pair of brackets; for a whole dimension, use an axis: c = axis(C)"
    return ShapeError(message, cx.span(node), notes=[note])


def indices(cx: Context, ref: TensorRef, node: Node, excused: bool) -> list[Value]:
    """The indices in `x[...]`. `excused` lifts the rule that a bare axis matches its dimension's size name."""
    written = written_indices(node)
    refuse_none(cx, written)
    if len(written) != len(ref.sizes):
        raise wrong_count(cx, ref, node)
    values = []
    for index, size in zip(written, ref.sizes):
        value = cx.value(index)
        if not value.dtype.is_integer:
            note = "`/` gives a float; divide with `//`, or cast with i64(v)"
            if value.dtype is DType.bool:
                note = "there are no masks: use where(mask, a, b), or `y[i] = v if mask`"
            raise TileTypeError(f"an index is an integer, and this is {describe(value)}", value.span, notes=[note])
        if not excused:
            _check_size_names(cx, ref, value, size, index)
        values.append(numbers.convert(cx, value, DType.i64))
    return values


def _check_size_names(cx: Context, ref: TensorRef, index: Value, size: Value, node: Node) -> None:
    own, other = index.size_name, size.size_name
    if not (index.axis and own and other and size.formula) or own == other:
        return
    kernel = next(frame for frame in reversed(cx.frames) if frame.definition.node.kind == "kernel")
    if any({own, other} <= together for together in names.required_together(kernel.definition.node)):
        return
    shape = ", ".join(dimension.size_name or "_" for dimension in ref.sizes)
    raise ShapeError(
        f"{node.text} runs over {own}, but this dimension of {ref.name} has size {other}",
        index.span,
        notes=[
            f"{ref.name} has shape [{shape}]; are the indices in the right order?",
            f"if this is meant, relate the sizes: require {own} <= {other}",
        ],
    )


def load(cx: Context, ref: TensorRef, at: Sequence[Value], span: Span, fallback: Value | None = None) -> Value:
    if ref.tensor.role == "table" and (element := _table_element(ref, at, span)) and not fallback:
        return element
    tensor, weak = ref.tensor, ref.weak
    if fallback:
        element = Value(ir.Builder(span).const(0, ref.dtype.compute), weak=weak, exact=weak)
        dtype, weak = numbers.common_type([element, fallback], span)
        if ref.weak:
            tensor = parts.typed(cx, ref, dtype, span).tensor
        elif dtype is not element.dtype:
            return _load_or_wider(cx, ref, at, span, fallback)
        fallback = numbers.convert(cx, fallback, dtype)
    operands = [*at, fallback] if fallback else at
    value = derived(ir.Builder(span).load(tensor, [index.expr for index in at], fallback and fallback.expr), operands)
    # Each iteration has its own scratch, which may hold anything.
    private = (v for region in cx.regions[: ref.root.level] for v in region.variables)
    loaded = cx.roundings.load(ref.root.tensor, fallback)
    depends = value.depends.union(private, ref.depends)
    return value._replace(weak=weak, exact=weak, loads=True, depends=depends, precision=loaded)


def _table_element(ref: TensorRef, at: Sequence[Value], span: Span) -> Value | None:
    offset = 0
    for index, size in zip(at, ref.sizes):
        if index.constant is None or size.constant is None or not 0 <= index.constant < size.constant:
            return None
        offset = offset * int(size.constant) + int(index.constant)
    return literal(ref.tensor.values[offset], span) if ref.weak else None


def _load_or_wider(cx: Context, ref: TensorRef, at: Sequence[Value], span: Span, fallback: Value) -> Value:
    """`x[i] else v`, where v has a wider type than x."""
    at = [numbers.share(cx, index) for index in at]
    inside = constant(True, DType.bool, span)
    for index, size in zip(at, ref.sizes):
        start, stop = (bound(size, "start"), bound(size, "stop")) if size.axis else (literal(0, span), size)
        for test in (numbers.apply(cx, "ge", [index, start], span), numbers.apply(cx, "lt", [index, stop], span)):
            inside = numbers.apply(cx, "and", [inside, test], span)
    return numbers.where(cx, inside, load(cx, ref, at, span, _zero(ref.dtype, span)), fallback, span)


def _zero(dtype: DType, span: Span) -> Value:
    return literal(False if dtype is DType.bool else 0, span)


def bound(axis: Value, side: str) -> Value:
    assert axis.axis
    expr = ir.Builder(axis.span).bound(axis.axis, "start" if side == "start" else "stop")
    return Value(expr, depends=axis.depends)


def check_writable(ref: TensorRef, span: Span) -> None:
    if not ref.writable:
        whole = ref.within[0].base if ref.within and ref.root.role == "input" else ref
        raise TileTypeError(f"{ref.name} is read-only", span, notes=[_READ_ONLY[ref.role].format(whole.name)])


class Destination:
    """The left-hand side of a store."""

    def __init__(
        self,
        cx: Context,
        target: Node,
        ref: TensorRef,
        at: list[Value],
        condition: Node | None = None,
        atomic: bool = False,
    ) -> None:
        self.cx = cx
        self.span = cx.span(target)
        self.text = target.text
        self.ref = ref
        self.indices = at
        self.axes = ir.union(*(index.axes for index in self.indices))
        self.condition = numbers.boolean(cx.value(condition), "a store's condition") if condition else None
        if self.condition:
            self._check_axes(self.condition, "the condition")
        elif not atomic:
            check_race(cx, ref, at, self.span)
        cx.unobserved.intersection_update(self.axes)

    def store(self, value: Value, span: Span, atomic: str | None = None) -> None:
        self._check_axes(value, "the value")
        dtype = self.ref.dtype
        value = numbers.stored(self.cx, value, dtype.compute if atomic else dtype, self.ref.name)
        self.cx.roundings.store(self.ref.root.tensor, self.ref.name, value, self.span)
        condition = self.condition.expr if self.condition and not self.condition.constant else None
        at = tuple(index.expr for index in self.indices)
        self.cx.emit(ir.Store(span, self.ref.tensor, at, value.expr, condition, atomic))

    def update(self, symbol: str, value: Value, span: Span) -> None:
        cx = self.cx
        self._check_axes(value, "the value")
        self.indices = [numbers.share(cx, index) if index.loads else index for index in self.indices]
        at, fallback = list(self.indices), None
        if self.condition and at:
            # An element that is not stored is not read either: it may be outside, or another iteration's.
            self.condition = numbers.share(cx, self.condition)
            first, outside = self.ref.sizes[0], literal(-1, span)
            outside = bound(first, "stop") if first.axis else outside
            at[0] = numbers.where(cx, self.condition, at[0], outside, span)
            fallback = _zero(self.ref.dtype, span)
        old = load(cx, self.ref, at, self.span, fallback)
        self.store(numbers.apply(cx, BINARY_OPERATORS[symbol], [old, value], span), span)

    def accumulate(self, symbol: str, value: Value, span: Span) -> None:
        dtype = self.ref.dtype
        if symbol in _EXTREMES:
            self._keep_extreme(symbol, value, span)
            return
        allowed = list(_EXTREMES)
        if dtype is not DType.bool:
            allowed += ["+", "-", "*"]
        if not dtype.is_float:
            allowed += ["&", "|", "^"]
        if symbol not in allowed:
            note = f"on {dtype} it takes {' '.join(f'{op}=' for op in allowed)}, whose order does not matter"
            raise TileTypeError(f"`atomic` cannot use `{symbol}=` here", span, notes=[note])
        if symbol == "-":
            typed = numbers.stored(self.cx, value, dtype.compute, self.ref.name)
            symbol, value = "+", numbers.apply(self.cx, "neg", [typed], value.span)
        self.store(value, span, BINARY_OPERATORS[symbol])

    def _keep_extreme(self, symbol: str, value: Value, span: Span) -> None:
        dtype = self.ref.dtype
        of_numbers, of_bools = _EXTREMES[symbol]
        if dtype.is_integer:  # a narrow one wraps before it is compared, or the order would matter
            value = numbers.convert(self.cx, numbers.stored(self.cx, value, dtype, self.ref.name), dtype)
        self.store(value, span, of_bools if dtype is DType.bool else of_numbers)

    def _check_axes(self, value: Value, what: str) -> None:
        if extra := [axis for axis in value.axes if axis not in self.axes]:
            raise leftover_axes(what, value, extra, self.text, self.axes, self.span)


def check_race(cx: Context, ref: TensorRef, at: Sequence[Value], span: Span) -> None:
    """Refuses a plain store at these indices that every iteration of a `parallel` would make."""
    depends = ref.depends.union(*(index.depends for index in at))
    for region in reversed(cx.regions[ref.root.level :]):
        if region.kind in ("if", "while") or region.has_break or region.has_continue:
            return
        for variable in region.variables:
            if variable not in depends and variable not in region.depends:
                raise _race(ref, variable.name, span)
        # A loop whose bounds vary may be empty in all iterations but one.
        depends |= region.depends


def _race(ref: TensorRef, name: str, span: Span) -> RaceError:
    fixes = f"loop over {name} with `for`, or accumulate with `atomic`"
    if ref.is_scalar:
        return RaceError(f"every iteration of `parallel {name}` stores to {ref.name}", span, notes=[fixes])
    message = f"every iteration of `parallel {name}` stores to the same elements of {ref.name}"
    labels = [Label(span, f"these indices do not depend on {name}")]
    return RaceError(message, span, labels, [f"index it by {name}, {fixes}"])


def leftover_axes(what: str, value: Value, extra: list[ir.Axis], target: str, axes: ir.Axes, span: Span) -> ShapeError:
    listed = axes_text(extra)
    note = f"reduce over it, as in sum(v, {listed}), or give {target} that axis too"
    if any(axis.name == other.name for axis in extra for other in axes):
        note = "these are two axes with one name: every axis() and tiles() makes a new one"
    labels = [Label(span, f"axes: {axes_text(axes) or 'none'}"), Label(value.span, f"axes: {axes_text(value.axes)}")]
    if not value.span.is_on_line_of(span):
        labels.pop()
    noun = "axis" if len(extra) == 1 else "axes"
    return ShapeError(f"{what} has the {noun} {listed}, which {target} lacks", span, labels, [note])
