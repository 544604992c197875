"""Scans and sorts: the builtins that keep the axis along which they work.

A `scan` with a `combine` becomes a loop over scratch, and `sort` a look-up by `argsort`, so that neither needs a node.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tilewright.dsl import ir
from tilewright.dsl.check import functions, memory, numbers, reductions, views
from tilewright.dsl.check.context import Context, Region
from tilewright.dsl.check.values import Meaning, TensorRef, Value, count, derived, describe, literal, mismatch
from tilewright.dsl.definitions import FunctionDef
from tilewright.dsl.diagnostics import Span, TileTypeError
from tilewright.dsl.primitives import APPLY_OPS, Primitive
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType


def _option(cx: Context, arguments: Sequence[Node]) -> bool:
    """The one keyword argument that each of these builtins may have."""
    last = arguments[-1]
    if last.kind != "keyword":
        return False
    name = last.identifier.name
    decided = cx.decide(numbers.boolean(cx.value(last.source), f"`{name}=`"))
    if decided is None:
        note = "write True or False, or pass a `const bool` parameter"
        raise TileTypeError(f"`{name}=` must be known at compile time", cx.span(last.source), notes=[note])
    return decided


def _running(op: ir.Running, cx: Context, arguments: Sequence[Node], span: Span) -> Value:
    value, weak = reductions.summand(cx, cx.value(arguments[0]))
    [over] = reductions.axes_of(cx, f"cum{op}", [value], arguments[1:2])
    is_bool, selects = value.dtype is DType.bool, op in ("max", "min")
    if is_bool:
        value = numbers.convert(cx, value, DType.i32 if selects else DType.i64)
    expr = ir.Builder(span).scan(op, value.expr, over, _option(cx, arguments))
    result = reductions.reduced(expr, [value], weak)
    return numbers.cast(cx, result, DType.bool, span) if is_bool and selects else result


# Sorting


def _order(cx: Context, name: str, value: Value, arguments: Sequence[Node], span: Span) -> tuple[Value, ir.Axis]:
    [over] = reductions.axes_of(cx, name, [value], arguments[1:2])
    key = numbers.convert(cx, value, DType.i32) if value.dtype is DType.bool else value
    return derived(ir.Builder(span).argsort(key.expr, over, _option(cx, arguments)), [key]), over


def _argsort(cx: Context, arguments: Sequence[Node], span: Span) -> Value:
    return _order(cx, "argsort", numbers.settle(cx, cx.value(arguments[0])), arguments, span)[0]


def _sort(cx: Context, arguments: Sequence[Node], span: Span) -> Value:
    value = numbers.share(cx, numbers.settle(cx, cx.value(arguments[0])))
    order, over = _order(cx, "sort", value, arguments, span)
    held = _Held(cx, "unsorted", value, over, span)
    return held.load(order)._replace(precision=value.precision)


class _Held:
    """A tile in scratch, where it can be indexed along one axis. The scratch has all the axes, so it shows no tile."""

    def __init__(self, cx: Context, name: str, value: Value, over: ir.Axis, span: Span) -> None:
        self.cx, self.over, self.span = cx, over, span
        self.build = ir.Builder(span)
        axes = [*(axis for axis in value.axes if axis is not over), over]
        *self.others, self.along = (Value(self.build.coord(axis), depends=value.depends, axis=axis) for axis in axes)
        self.ref: TensorRef = views.allocate(cx, name, value.dtype, [*self.others, self.along], None, span)
        self.store(self.along, value)

    def store(self, index: Value, value: Value) -> None:
        at = tuple(one.expr for one in (*self.others, index))
        self.cx.emit(ir.Store(self.span, self.ref.tensor, at, value.expr))

    def load(self, index: Value) -> Value:
        """Outside the axis it gives 0, so it needs no check."""
        zero = numbers.cast(self.cx, literal(0, self.span), self.ref.dtype, self.span)
        return memory.load(self.cx, self.ref, [*self.others, index], self.span, zero)

    def load_inside(self, index: Value) -> Value:
        return memory.load(self.cx, self.ref, [*self.others, index], self.span)


# A scan by any function


class _Combine:
    """The function that a `scan` is given."""

    def __init__(self, cx: Context, node: Node, width: int, is_tuple: bool) -> None:
        self.cx, self.name, self.span, self.width, self.is_tuple = cx, node.text, cx.span(node), width, is_tuple
        self.function = function = cx.evaluate(node)
        if isinstance(function, FunctionDef):
            formals = function.node.formals.children
            fits = sum(not formal.default for formal in formals) <= 2 * width <= len(formals)
        elif isinstance(function, Primitive):
            fits = function.name in APPLY_OPS and width == 1 and function.accepts(2)
        else:
            raise mismatch(node.text, function, "a fn that combines two steps of a scan", self.span)
        if not fits:
            note = "it takes the earlier values and then the later ones, as in combine(a1, b1, a2, b2)"
            message = f"to scan {count(width, 'value')}, {self.name} must take {2 * width} arguments"
            raise TileTypeError(message, self.span, notes=[note])

    def __call__(self, earlier: Sequence[Value], later: Sequence[Value]) -> list[Value]:
        result: Meaning
        if isinstance(self.function, Primitive):
            result = numbers.apply(self.cx, self.function.name, [*earlier, *later], self.span)
        else:
            assert isinstance(self.function, FunctionDef)
            result = functions.inline_on(self.cx, self.function, [*earlier, *later], self.span)
        items = result if isinstance(result, list) else [result]
        values = [item for item in items if isinstance(item, Value)]
        if len(values) != self.width or len(items) != self.width:
            wanted = f"a tuple of {self.width} scalars or tiles" if self.is_tuple else "a scalar or a tile"
            raise TileTypeError(f"{self.name} must return {wanted}, and gives {describe(result)}", self.span)
        return values


def _scan(cx: Context, arguments: Sequence[Node], span: Span) -> Meaning:
    given = functions.held(cx, cx.evaluate(arguments[0]))
    items = given if isinstance(given, list) else [given]
    values = [cx.as_value(item, arguments[0]) for item in items]
    [over] = reductions.axes_of(cx, "scan", values, arguments[1:2])
    combine = _Combine(cx, arguments[2], len(values), isinstance(given, list))
    depends = frozenset().union(*(value.depends for value in values))
    states = _states(cx, values, over, combine, span)

    held = []
    for value, state in zip(values, states):
        var = ir.Var("", state.dtype, ir.union(state.axes, [over]))
        cx.emit(ir.Assign(span, var, numbers.convert(cx, value, state.dtype).expr))
        held.append(_Held(cx, "scanned", Value(ir.Builder(span).read(var), depends=depends), over, span))
    _scan_in_place(cx, held, states, combine, _option(cx, arguments), span)
    results: list[Meaning] = [one.load_inside(one.along) for one in held]
    return results if isinstance(given, list) else results[0]


def _states(cx: Context, values: Sequence[Value], over: ir.Axis, combine: _Combine, span: Span) -> list[ir.Var]:
    """A variable for each value so far, wide enough in type and axes for all that `combine` makes of it."""
    typed = [value.dtype for value in values if not value.weak]
    states = []
    for value in values:
        dtype = numbers.settle(cx, value).dtype
        if value.weak and dtype.is_float and DType.f64 in typed:  # a literal takes the type that it meets
            dtype = DType.f64
        states.append(ir.Var("so_far", dtype, tuple(axis for axis in value.axes if axis is not over)))
    while True:
        with cx.collect(), cx.region(Region("for")):
            reads = [Value(ir.Builder(span).read(state)) for state in states]
            results = combine(reads, reads)
        wider = [_widened(cx, state, result, combine) for state, result in zip(states, results)]
        if wider == states:
            return states
        states = wider


def _widened(cx: Context, state: ir.Var, result: Value, combine: _Combine) -> ir.Var:
    functions.check_axes_outlive(cx, result, combine.span)
    dtype: DType | None = state.dtype
    if not numbers.widens(result, state.dtype):
        dtype = numbers.wider(state.dtype, numbers.settle(cx, result).dtype)
    if dtype is None:
        raise TileTypeError(f"{combine.name} turns {state.dtype} into {result.dtype}", combine.span)
    axes = ir.union(state.axes, result.axes)
    return state if (dtype, axes) == (state.dtype, state.axes) else ir.Var(state.name, dtype, axes)


def _scan_in_place(
    cx: Context, held: Sequence[_Held], states: Sequence[ir.Var], combine: _Combine, reverse: bool, span: Span
) -> None:
    build, over = ir.Builder(span), held[0].over

    def bound(side: ir.Side, offset: int) -> ir.Expr:
        return build.apply("add", build.bound(over, side), build.const(offset))

    position = ir.Var(over.name, DType.i64)
    if reverse:
        first, steps = bound("stop", -1), ir.Range(position, bound("stop", -2), bound("start", -1), build.const(-1))
    else:
        first, steps = bound("start", 0), ir.Range(position, bound("start", 1), bound("stop", 0), build.const(1))
    for one, state in zip(held, states):
        cx.emit(ir.Assign(span, state, one.load(Value(first)).expr))

    here, depends = Value(build.read(position)), held[0].along.depends
    with cx.collect() as body, cx.region(Region("for")):
        so_far = [cx.snapshot(Value(build.read(state), depends=depends)) for state in states]
        results = combine(so_far, [cx.snapshot(one.load_inside(here)) for one in held])
        for state, result in zip(states, results):
            cx.emit(ir.Assign(span, state, numbers.convert(cx, result, state.dtype).expr))
        for one, state in zip(held, states):
            one.store(here, Value(build.read(state)))
    cx.emit(ir.Loop(span, (steps,), tuple(body), parallel=False))


RULES: dict[str, Callable[[Context, Sequence[Node], Span], Meaning]] = {
    "cumsum": partial(_running, "sum"),
    "cumprod": partial(_running, "prod"),
    "cummax": partial(_running, "max"),
    "cummin": partial(_running, "min"),
    "scan": _scan,
    "sort": _sort,
    "argsort": _argsort,
}
