"""Inlines a `fn`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilewright.dsl import ir
from tilewright.dsl.check import numbers, precision
from tilewright.dsl.check.algebra import subexpressions
from tilewright.dsl.check.context import Context, Frame
from tilewright.dsl.check.values import Meaning, TensorRef, Value, constant, count, describe, literal, read
from tilewright.dsl.definitions import FunctionDef
from tilewright.dsl.diagnostics import ShapeError, Span, TileTypeError, did_you_mean
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType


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
            name, argument, named = argument[0].name, argument[1], True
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
    formals = function.node[1]
    usage = f"fn {function.name}({', '.join(formal.text for formal in formals)})"
    return match_arguments(
        function.name, {name.name: bool(default) for name, default in formals}, arguments, span, usage
    )


def held(cx: Context, meaning: Meaning, name: str = "") -> Meaning:
    """A meaning that can be bound to a name, and used any number of times."""
    if isinstance(meaning, list):
        return [held(cx, item) for item in meaning]
    return numbers.share(cx, meaning, name) if isinstance(meaning, Value) else meaning


def inline(cx: Context, function: FunctionDef, arguments: Sequence[Node], span: Span) -> Meaning:
    given = {name: held(cx, cx.evaluate(node), name) for name, node in match_formals(function, arguments, span).items()}
    with cx.inside(function, span) as frame:
        for name, default in function.node[1]:
            if name.name not in given:
                given[name.name] = held(cx, cx.evaluate(default), name.name)
        for parameter, meaning in given.items():
            cx.bind(parameter, meaning.alias(parameter, "lent") if isinstance(meaning, TensorRef) else meaning)
        with cx.collect() as body:
            cx.run(function.body)
        results = [result for result, _ in frame.returns.values()]
        if not cx.stopped and any(result is not None for result in results):
            message = f"{function.name} can reach its end without returning a value"
            raise TileTypeError(message, cx.span(function.node[0]), notes=["end it with a `return`"])
        result = _finish(cx, frame, body, span)
    # A load keeps its own place, for the sake of bounds errors.
    return result.at(span) if isinstance(result, Value) and not isinstance(result.expr, ir.Load) else result


def leave(cx: Context, node: Node) -> None:
    """`return`. It leaves a placeholder, since the result's type is not known until every `return` has been seen."""
    frame, span = cx.frame, cx.span(node)
    if not isinstance(frame.definition, FunctionDef):
        note = "store the result into an output: with `-> (y: f32[N])`, write y[i] = v"
        raise TileTypeError("a kernel does not return", span, notes=[note])
    result = cx.evaluate(node[0]) if node[0] else None
    taken: Value | None = constant(True, DType.bool, span)
    for region in cx.regions[frame.level :]:
        test = region.condition
        early = taken and test and cx.is_early(test.formula)
        taken = numbers.apply(cx, "and", [taken, formula_of(test)], span) if early and taken and test else None
    placeholder = ir.Break(span)
    frame.returns[placeholder] = result, taken
    cx.emit(placeholder)
    cx.stopped = True


def formula_of(value: Value) -> Value:
    assert value.formula
    return value._replace(expr=value.formula, depth=1)


def choose(cx: Context, test: Value, left: Value, right: Value, span: Span) -> Value:
    """The formula for the outcome of an `if`. In a size, a zero divisor only counts in the arm that is taken."""

    def guarded(expr: ir.Expr, taken: bool) -> ir.Expr:
        if not isinstance(expr, ir.Apply):
            return expr
        operands = [guarded(operand, taken) for operand in expr.args]
        if expr.op in ("floordiv", "mod") and expr.dtype.is_integer:
            arms = (operands[1], ir.Const(expr.dtype, (), span, 1))[:: 1 if taken else -1]
            if not isinstance(operands[1], ir.Const) or not operands[1].value:
                operands[1] = ir.Apply(expr.dtype, (), span, "where", (formula_of(test).expr, *arms))
        return replace(expr, args=tuple(operands))

    arms = []
    for arm, taken in ((left, True), (right, False)):
        expr = guarded(formula_of(arm).expr, taken)
        arms.append(arm._replace(expr=expr, formula=expr, depth=1, weight=sum(1 for _ in subexpressions(expr))))
    return numbers.where(cx, formula_of(test), arms[0], arms[1], span)


def check_axes_outlive(cx: Context, value: Value, span: Span) -> None:
    for axis in value.axes:
        if cx.axis_levels[axis] > cx.level:
            message = f"this value has the axis {axis.name}, which ends with the block that made it"
            raise ShapeError(message, span, notes=["make the axis further out, or reduce over it"])


def _finish(cx: Context, frame: Frame, body: list[ir.Stmt], span: Span) -> Meaning:
    returns = frame.returns
    if not returns or (len(returns) == 1 and body[-1] in returns):
        cx.block += body[: len(body) - len(returns)]
        return next((result for result, _ in returns.values()), None)
    steps: dict[ir.Stmt, list[ir.Stmt]] = {placeholder: [] for placeholder in returns}
    result = _join(cx, [result for result, _ in returns.values()], frame, steps, span)
    done = ir.Var("", DType.bool)
    cx.emit(ir.Assign(span, done, literal(False, span).expr))
    block, _ = _expand(body, steps, done, False)
    cx.emit(ir.Forever(span, block if block and isinstance(block[-1], ir.Break) else (*block, ir.Break(span))))
    return result


def _join(
    cx: Context, results: list[Meaning], frame: Frame, steps: dict[ir.Stmt, list[ir.Stmt]], span: Span
) -> Meaning:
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
    joined = Value(read(var, span), weak=weak, depends=cx.parallel_variables)
    check_axes_outlive(cx, joined, span)
    cx.emit(ir.Assign(span, var, numbers.cast(cx, literal(0, span), dtype, span).expr))
    values = [numbers.convert(cx, value, dtype) for value in values]
    joined = joined._replace(precision=precision.after_choice(values, span))
    for placeholder, value in zip(steps, values):
        steps[placeholder].append(ir.Assign(placeholder.span, var, value.expr))

    tests = [taken for _, taken in frame.returns.values() if taken]
    if len(tests) < len(values) or not cx.is_early(*(value.formula for value in values + tests)):
        return joined
    choice = formula_of(values[-1])
    for test, value in zip(tests[-2::-1], values[-2::-1]):
        if not choice.formula:
            return joined
        choice = choose(cx, test, value, choice, span)
    return joined._replace(formula=choice.formula, weight=choice.weight)


def _expand(
    block: Sequence[ir.Stmt], steps: dict[ir.Stmt, list[ir.Stmt]], done: ir.Var, in_loop: bool
) -> tuple[ir.Block, bool]:
    """Turns placeholders into breaks, which pass outwards through loops. Also tells whether there were any."""
    expanded: list[ir.Stmt] = []
    returns = False
    for statement in block:
        span = statement.span
        if statement in steps:
            flag = [ir.Assign(span, done, literal(True, span).expr)] * in_loop
            expanded += [*steps[statement], *flag, statement]
            returns = True
        elif isinstance(statement, ir.If):
            then, first = _expand(statement.then, steps, done, in_loop)
            otherwise, second = _expand(statement.otherwise, steps, done, in_loop)
            expanded.append(ir.If(span, statement.condition, then, otherwise))
            returns |= first or second
        elif isinstance(statement, ir.Loop | ir.Forever):
            body, inside = _expand(statement.body, steps, done, True)
            expanded += [
                replace(statement, body=body),
                *[ir.If(span, read(done, span), (ir.Break(span),), ())] * inside,
            ]
            returns |= inside
        else:
            expanded.append(statement)
    return tuple(expanded), returns
