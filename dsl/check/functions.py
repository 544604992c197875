"""Inlines a `fn`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.dsl import ir
from tilewright.dsl.check import gradients, numbers, precision
from tilewright.dsl.check.context import Context, Frame, Region, Return
from tilewright.dsl.check.values import Meaning, TensorRef, Value, constant, count, describe, literal
from tilewright.dsl.definitions import FunctionDef
from tilewright.dsl.diagnostics import ShapeError, Span, TileTypeError, did_you_mean
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType


@dataclass(frozen=True, eq=False)
class _Placeholder(ir.Stmt):
    """Stands for a `return` until all have been seen, since only then is the result's type known."""

    number: int  # in `Frame.returns`
    in_loop: bool


def match_arguments(
    callee: str, parameters: dict[str, bool], arguments: Sequence[Node], span: Span, usage: str
) -> dict[str, Node]:
    """Pairs arguments with parameters, as Python does. `parameters` tells which have defaults."""

    def refuse(message: str, *notes: str) -> TileTypeError:
        return TileTypeError(message, span, notes=[*notes, f"it is declared as {usage}"])

    matched: dict[str, Node] = {}
    order = list(parameters)
    named = False
    for position, argument in enumerate(arguments):
        if argument.kind == "keyword":
            name, argument, named = argument.identifier.name, argument.source, True
            if name not in parameters:
                raise refuse(f"{callee} has no parameter {name}", *did_you_mean(name, parameters))
        elif named:
            raise refuse("an argument without a name cannot follow one with a name")
        elif position >= len(order):
            raise refuse(f"{callee} takes {count(len(order), 'argument')}, and got {len(arguments)}")
        else:
            name = order[position]
        if name in matched:
            raise refuse(f"{callee} got two values for {name}")
        matched[name] = argument
    if missing := [name for name, has_default in parameters.items() if not has_default and name not in matched]:
        raise refuse(f"{callee} needs a value for {', '.join(missing)}")
    return matched


def match_formals(function: FunctionDef, arguments: Sequence[Node], span: Span) -> dict[str, Node]:
    formals = function.node.formals
    usage = f"fn {function.name}({', '.join(formal.text for formal in formals)})"
    has_default = {formal.identifier.name: bool(formal.default) for formal in formals}
    return match_arguments(function.name, has_default, arguments, span, usage)


def held(cx: Context, meaning: Meaning, name: str = "") -> Meaning:
    """A meaning that can be bound to a name, and used any number of times."""
    if isinstance(meaning, list):
        return [held(cx, item) for item in meaning]
    return numbers.share(cx, meaning, name) if isinstance(meaning, Value) else meaning


def inline(cx: Context, function: FunctionDef, arguments: Sequence[Node], span: Span) -> Meaning:
    given = {name: held(cx, cx.evaluate(node), name) for name, node in match_formals(function, arguments, span).items()}
    return _inline(cx, function, given, span)


def inline_on(cx: Context, function: FunctionDef, values: Sequence[Meaning], span: Span) -> Meaning:
    """For a builtin that calls a fn. The values are its first arguments, and the others have defaults."""
    names = [formal.identifier.name for formal in function.node.formals]
    return _inline(cx, function, {name: held(cx, value, name) for name, value in zip(names, values)}, span)


def _inline(cx: Context, function: FunctionDef, given: dict[str, Meaning], span: Span) -> Meaning:
    with cx.inside(function, span) as frame:
        for formal in function.node.formals:
            name = formal.identifier.name
            if name not in given:
                given[name] = held(cx, cx.evaluate(formal.default), name)
            cx.learn(formal.identifier, given[name])
        for parameter, meaning in given.items():
            cx.bind(parameter, meaning.alias(parameter, "lent") if isinstance(meaning, TensorRef) else meaning)
        with cx.collect() as body:
            cx.run(function.body)
        if not cx.stopped and any(one.result is not None for one in frame.returns):
            message = f"{function.name} can reach its end without returning a value"
            raise TileTypeError(message, cx.span(function.node.identifier), notes=["end it with a `return`"])
        result = _finish(cx, frame, body, span)
        result = gradients.with_rule(cx, function, given, result, _inline)
    # A load keeps its own place, for the sake of bounds errors.
    return result.at(span) if isinstance(result, Value) and not isinstance(result.expr, ir.Load) else result


def leave(cx: Context, node: Node) -> None:
    """`return`"""
    frame, span = cx.frame, cx.span(node)
    if not isinstance(frame.definition, FunctionDef):
        note = "store the result into an output: with `-> (y: f32[N])`, write y[i] = v"
        raise TileTypeError("a kernel does not return", span, notes=[note])
    result = cx.evaluate(node.result) if node.result else None
    regions = cx.regions[frame.level :]
    cx.emit(_Placeholder(span, len(frame.returns), in_loop=any(region.kind != "if" for region in regions)))
    frame.returns.append(Return(span, result, _all_entered(cx, regions, span)))
    cx.stopped = True


def _all_entered(cx: Context, regions: Sequence[Region], span: Span) -> Value | None:
    """The test under which these regions are entered, if that is known before the kernel's body runs."""
    entered = constant(True, DType.bool, span)
    for region in regions:
        if not region.condition or not cx.is_early(region.condition.formula):
            return None
        entered = numbers.apply(cx, "and", [entered, formula_of(region.condition)], span)
    return entered


def formula_of(value: Value) -> Value:
    assert value.formula
    return value._replace(expr=value.formula, depth=1)


def choose(cx: Context, test: Value, left: Value, right: Value, span: Span) -> Value:
    """The formula for the outcome of an `if`."""
    test = formula_of(test)
    arms = [_guard_divisors(left, test.expr, True, span), _guard_divisors(right, test.expr, False, span)]
    return numbers.where(cx, test, arms[0], arms[1], span)


def _guard_divisors(arm: Value, test: ir.Expr, taken_if: bool, span: Span) -> Value:
    """In a size, a zero divisor only counts in the arm that is taken. In the other, this makes each divisor 1."""
    build = ir.Builder(span)

    def guard(node: ir.Expr | ir.Stmt) -> ir.Expr | ir.Stmt:
        if not (isinstance(node, ir.Apply) and node.op in ("floordiv", "mod") and node.dtype.is_integer):
            return node
        dividend, divisor = node.args
        if isinstance(divisor, ir.Const) and divisor.value:
            return node
        one = build.const(1, node.dtype)
        choices = (divisor, one) if taken_if else (one, divisor)
        return replace(node, args=(dividend, build.apply("where", test, *choices)))

    expr = ir.rewrite(formula_of(arm).expr, guard)
    return arm._replace(expr=expr, formula=expr, depth=1, weight=sum(1 for _ in ir.expressions(expr)))


def check_axes_outlive(cx: Context, value: Value, span: Span) -> None:
    for axis in value.axes:
        if cx.axis_levels[axis] > cx.level:
            message = f"this value has the axis {axis.name}, which ends with the block that made it"
            raise ShapeError(message, span, notes=["make the axis further out, or reduce over it"])


def _finish(cx: Context, frame: Frame, body: list[ir.Stmt], span: Span) -> Meaning:
    """Emits a fn's body, and gives its result."""
    returns = frame.returns
    if not returns:
        cx.block += body
        return None
    if len(returns) == 1 and isinstance(body[-1], _Placeholder):
        cx.block += body[:-1]
        return returns[0].result
    # The body becomes a loop that runs once, so that each `return` can be a `break`.
    steps: list[list[ir.Stmt]] = [[] for _ in returns]
    result = _join(cx, [one.result for one in returns], frame, steps, span)
    done = ir.Var("", DType.bool)
    cx.emit(ir.Assign(span, done, literal(False, span).expr))
    block = _with_breaks(tuple(body), steps, done)
    if not isinstance(block[-1], ir.Break):
        block += (ir.Break(span),)
    cx.emit(ir.Forever(span, block))
    return result


def _join(cx: Context, results: list[Meaning], frame: Frame, steps: list[list[ir.Stmt]], span: Span) -> Meaning:
    """One result for several `return`s. Adds to each one's `steps` what sets it."""
    values = [result for result in results if isinstance(result, Value)]
    tuples = [result for result in results if isinstance(result, list)]
    if all(result is None for result in results):
        return None
    if len(tuples) == len(results) and len({len(items) for items in tuples}) == 1:
        return [_join(cx, list(items), frame, steps, span) for items in zip(*tuples)]
    if len(values) < len(results):
        kinds = " and ".join(dict.fromkeys(map(describe, results)))
        note = "under a run-time `if` or a loop, every `return` gives scalars or tiles, and as many as the others"
        raise TileTypeError(f"{frame.definition.name} returns {kinds}", span, notes=[note])
    dtype, weak = numbers.common_type(values, span)
    var = ir.Var("", dtype, ir.union(*(value.axes for value in values)))
    joined = Value(ir.Builder(span).read(var), weak=weak, depends=cx.parallel_variables)
    check_axes_outlive(cx, joined, span)
    cx.emit(ir.Assign(span, var, numbers.cast(cx, literal(0, span), dtype, span).expr))
    values = [numbers.convert(cx, value, dtype) for value in values]
    joined = joined._replace(precision=precision.after_choice(values, span))
    for own_steps, one, value in zip(steps, frame.returns, values):
        own_steps.append(ir.Assign(one.span, var, value.expr))

    tests = [one.taken for one in frame.returns if one.taken]
    if len(tests) < len(values) or not cx.is_early(*(value.formula for value in values + tests)):
        return joined
    choice = formula_of(values[-1])
    for test, value in reversed(list(zip(tests, values[:-1]))):
        if not choice.formula:
            return joined
        choice = choose(cx, test, value, choice, span)
    return joined._replace(formula=choice.formula, weight=choice.weight)


def _with_breaks(block: ir.Block, steps: list[list[ir.Stmt]], done: ir.Var) -> ir.Block:
    """Turns each placeholder into its steps and a `break`. In a loop, `done` passes the break outwards."""

    def sets_done(statement: ir.Stmt) -> bool:
        return isinstance(statement, ir.Assign) and statement.var is done

    def change(node: ir.Expr | ir.Stmt) -> ir.Expr | ir.Stmt | ir.Block:
        span = node.span
        if isinstance(node, _Placeholder):
            flag = [ir.Assign(span, done, literal(True, span).expr)] if node.in_loop else []
            return (*steps[node.number], *flag, ir.Break(span))
        if isinstance(node, ir.Loop | ir.Forever) and any(map(sets_done, ir.statements(node.body))):
            return node, ir.If(span, ir.Builder(span).read(done), (ir.Break(span),), ())
        return node

    return ir.rewrite(block, change)
