"""Branches and loops, and what they do to the names around them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.dsl import ir, limits
from tilewright.dsl.check import assignments, builtins, carried, functions, memory, names, numbers, precision, sizes
from tilewright.dsl.check.context import Context, Region
from tilewright.dsl.check.values import (
    Binding,
    Meaning,
    TensorRef,
    Unusable,
    Value,
    Variable,
    constant,
    describe,
    literal,
    read,
    type_text,
    unchanging,
)
from tilewright.dsl.definitions import FunctionDef
from tilewright.dsl.diagnostics import ShapeError, Span, TileError, TileTypeError
from tilewright.dsl.primitives import Primitive
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType

DEFAULT_TILE = 64
_UNSET = Unusable("unset")


def _test(cx: Context, node: Node, keyword: str) -> Value:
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


def _prepare_names(cx: Context, node: Node, forget: bool) -> None:
    """Before a region: what it assigns becomes a variable, and with `forget` one of which nothing is known."""
    for name, source in names.assignments(node):
        binding = cx.frame.find(name)
        if not binding or binding.fixed:
            continue
        meaning = binding.meaning
        makes_axis = source is not None and source.kind == "call" and source[0].name == "axis"
        if isinstance(meaning, Value) and not (meaning.axis and makes_axis):
            meaning = assignments.start_variable(cx, name, meaning, meaning.span, cx.span(node))
        if forget and isinstance(meaning, Variable):
            forget_value(cx, name, meaning)
        elif forget and isinstance(meaning, TensorRef):
            carried.round_loop(cx, name, meaning, source, cx.span(node))


def forget_value(cx: Context, name: str, variable: Variable) -> None:
    unknown = precision.unknown_in_loop(variable.var, variable.value.precision)
    value = Value(read(variable.var, variable.first), depends=cx.parallel_variables, precision=unknown)
    cx.frame.scopes[-1][name] = Binding(variable._replace(value=value, literal=None), variable.level)


# Branches


class _Arm(NamedTuple):
    block: list[ir.Stmt]
    names: dict[str, Binding]
    goes_on: bool  # it does not end in `break` or `return`


def branch(cx: Context, node: Node, first: int = 0) -> None:
    """The tests and blocks of an `if` alternate, and its last child is the `else`."""
    while first < len(node.children) - 1:
        condition = _test(cx, node[first], "elif" if first else "if")
        decided = cx.decide(condition)
        if decided is None:
            _run_time_branch(cx, node, first, condition)
            return
        if decided:
            cx.run(node[first + 1])
            return
        first += 2
    cx.run(node[-1])


def _run_time_branch(cx: Context, node: Node, first: int, condition: Value) -> None:
    span = cx.span(node[first]) if first else cx.span(node)
    _prepare_names(cx, node, forget=False)
    with cx.collect() as block, cx.region(Region("if", condition)) as bound:
        cx.run(node[first + 1])
        then = _Arm(block, bound, not cx.stopped)
    opposite = numbers.apply(cx, "not", [functions.formula_of(condition)], span) if condition.formula else condition
    region = Region("if", opposite)
    region.siblings = then.names
    with cx.collect() as block, cx.region(region) as bound:
        cx.step(node[first])
        try:
            branch(cx, node, first + 2)
        finally:
            cx.nesting -= 1
        otherwise = _Arm(block, bound, not cx.stopped)

    live = [arm for arm in (then, otherwise) if arm.goes_on]
    changed = {name: _meanings(cx, name, live) for arm in live for name in arm.names}
    merged = {}
    for name, meanings in changed.items():
        tensors = [meaning for meaning in meanings if isinstance(meaning, TensorRef)]
        if len(tensors) == len(live) and carried.is_used_after(cx, name, node):
            merged[name] = Binding(_merge_tensors(cx, name, tensors, live, span), cx.level)
    with cx.collect() as after:
        merged |= {name: _merge(cx, name, live, condition, span) for name in changed if name not in merged}
    cx.emit(ir.If(span, condition.expr, tuple(then.block), tuple(otherwise.block)))
    cx.block += after
    cx.frame.scopes[-1].update(merged)
    cx.stopped = not live


def _meanings(cx: Context, name: str, arms: Sequence[_Arm]) -> list[Meaning | Variable | Unusable]:
    outer = cx.frame.find(name)
    return [binding.meaning if (binding := arm.names.get(name, outer)) else _UNSET for arm in arms]


def _merge_tensors(
    cx: Context, name: str, tensors: list[TensorRef], arms: Sequence[_Arm], span: Span
) -> TensorRef | Unusable:
    """Adds to the arms, and emits what must come before them."""
    if problem := carried.obstacle(cx, tensors, span):
        note = "declare it as `scratch` before the `if`; assigning it then makes a copy"
        # Shapes that differ in a trial may agree once the `const` values are known.
        return Unusable() if cx.unknowns else Unusable(f"{name} {problem} of the `if` on line {span.line}", note)
    merged = carried.out_of_arms(cx, name, tensors, [arm.names for arm in arms], span)
    for arm, own in zip(arms, tensors):
        arm.block.append(ir.Copy(span, merged.tensor, own.tensor))
    return merged


def _merge(cx: Context, name: str, arms: Sequence[_Arm], condition: Value, span: Span) -> Binding:
    """What a name means after an `if`. May add to the arms, and emit what must follow them."""

    def unusable(problem: str, note: str) -> Binding:
        return Binding(Unusable(f"{name} {problem} of the `if` on line {span.line}", note), cx.level)

    meanings = _meanings(cx, name, arms)
    if any(meaning == Unusable() for meaning in meanings if isinstance(meaning, Unusable)):
        return Binding(Unusable(), cx.level)
    if any(meaning == _UNSET for meaning in meanings if isinstance(meaning, Unusable)):
        return unusable("is not set in every arm", "set it before the `if`, or in an `else` too")
    if spoilt := [meaning for meaning in meanings if isinstance(meaning, Unusable)]:
        return Binding(spoilt[0], cx.level)
    variables = [meaning for meaning in meanings if isinstance(meaning, Variable)]
    axes = [meaning for meaning in meanings if isinstance(meaning, Value) and meaning.axis]
    if len(axes) == len(arms):
        return Binding(_merge_axes(cx, name, axes, arms, condition, span), cx.level)
    if len(variables) + len(axes) < len(arms):
        return unusable("is not one kind of value in every arm", "declare it before the `if`")

    values = [
        m.literal or m.value if isinstance(m, Variable) else m for m in meanings if isinstance(m, Variable | Value)
    ]
    if len(variables) == len(arms) and len({variable.var for variable in variables}) == 1:
        var, values = variables[0].var, [variable.value for variable in variables]
    else:
        try:
            dtype, weak = numbers.common_type(values, span)
            dtype = DType.f32 if weak and dtype.is_float else dtype
            values = [numbers.convert(cx, value, dtype) for value in values]
        except TileError:
            types = " and ".join(type_text(value.dtype, value.axes) for value in values)
            return unusable(f"is {types} in the arms", "give it one type, with a cast")
        var = ir.Var(name, dtype, ir.union(*(value.axes for value in values)))
    if any(cx.axis_levels[axis] > cx.level for axis in var.axes):
        return unusable("has an axis that ends with its arm", "make the axis before the `if`")
    if not variables or var is not variables[0].var:
        for arm, value in zip(arms, values):
            arm.block.append(ir.Assign(span, var, value.expr))

    value = Value(read(var, span), depends=condition.depends.union(*(value.depends for value in values)))
    value = value._replace(precision=precision.after_choice(values, span))
    if len(arms) == 2 and cx.is_early(condition.formula, *(value.formula for value in values)):
        choice = functions.choose(cx, condition, values[0], values[1], span)
        value = value._replace(formula=choice.formula, weight=choice.weight, exact=choice.exact)
    level = min([cx.level, *(variable.level for variable in variables)])
    return Binding(Variable(var, value, level, variables[0].first if variables else span), level)


def _merge_axes(cx: Context, name: str, axes: list[Value], arms: Sequence[_Arm], condition: Value, span: Span) -> Value:
    if all(axis.axis is axes[0].axis for axis in axes) and cx.axis_levels[axes[0].axes[0]] <= cx.level:
        return axes[0]
    bounds = []
    for side in ("start", "stop"):
        var = ir.Var("", DType.i64)
        for arm, axis in zip(arms, axes):
            cx.unobserved.discard(axis.axes[0])
            arm.block.append(ir.Assign(span, var, memory.bound(axis, side).expr))
        bounds.append(Value(read(var, span), depends=condition.depends.union(*(axis.depends for axis in axes))))
    return builtins.define_axis(cx, name, bounds[0], bounds[1], span)


# Loops


def loop_while(cx: Context, node: Node) -> None:
    span = cx.span(node)
    _prepare_names(cx, node, forget=True)
    with cx.collect() as body, cx.region(Region("while")):
        condition = _test(cx, node[0], "while")
        if not condition.constant:
            cx.emit(ir.If(span, numbers.apply(cx, "not", [condition], span).expr, (ir.Break(span),), ()))
        cx.run(node[1])
        endless = bool(condition.constant) and not cx.regions[-1].has_break
    cx.emit(ir.Forever(span, tuple(body)))
    cx.stopped = endless and isinstance(cx.frame.definition, FunctionDef) and cx.level == cx.frame.level


def leave_loop(cx: Context, node: Node) -> None:
    span = cx.span(node)
    loop = next((region for region in reversed(cx.regions[cx.frame.level :]) if region.kind != "if"), None)
    if not loop:
        raise TileTypeError("`break` is outside any loop", span)
    if loop.kind == "parallel":
        note = "its iterations are independent; put the rest of the body under an `if`, or use `for`"
        raise TileTypeError("`break` cannot leave a `parallel`", span, notes=[note])
    if loop.broken:
        cx.emit(ir.Assign(span, loop.broken, literal(True, span).expr))
    loop.has_break = True
    cx.emit(ir.Break(span))
    cx.stopped = True


def loop(cx: Context, node: Node) -> None:
    span, is_parallel = cx.span(node), node.kind == "parallel"
    if is_parallel and isinstance(cx.frame.definition, FunctionDef):
        raise TileTypeError("a fn cannot hold a `parallel`", span, notes=["use `for`, or make it a kernel"])
    if len(node[-2].children) > limits.RANK:
        raise TileTypeError(f"this loop has more ranges than the limit of {limits.RANK}", span)
    _prepare_names(cx, node, forget=not is_parallel)
    region = Region("parallel" if is_parallel else "for")
    region.unchecked = is_parallel and (bool(node[0]) or any(outer.unchecked for outer in cx.regions))
    # A later range whose bounds take statements to compute starts a loop of its own.
    nests: list[tuple[list[ir.Stmt], list[ir.Range | ir.Tiles]]] = []
    with cx.region(region) as bound:
        for target, source in node[-2]:
            if target.name in bound:
                raise TileTypeError(f"this loop has two variables called {target.name}", cx.span(target))
            with cx.collect() as steps:
                header, value = _range(cx, target.name, source, region, is_first=not nests)
            if steps or not nests:
                nests.append((steps, []))
            nests[-1][1].append(header)
            region.depends |= value.depends
            if is_parallel and not _runs_at_most_once(header):
                region.variables.append(header.axis if isinstance(header, ir.Tiles) else header.var)
                value = value._replace(depends=value.depends | {region.variables[-1]})
            cx.bind(target.name, value)
        if len(nests) > 1 and not is_parallel:
            region.broken = ir.Var("", DType.bool)
        with cx.collect() as body:
            cx.run(node[-1])

    for position, (steps, headers) in reversed(list(enumerate(nests))):
        ranges = tuple(_with_size(cx, header, span) for header in headers)
        body = [*steps, ir.Loop(span, ranges, tuple(body), is_parallel, region.unchecked)]
        if region.broken and region.has_break and position:
            body.append(ir.If(span, read(region.broken, span), (ir.Break(span),), ()))
    if region.broken and region.has_break:
        cx.emit(ir.Assign(span, region.broken, literal(False, span).expr))
    cx.block += body


def _runs_at_most_once(header: ir.Range | ir.Tiles) -> bool:
    """Such a range cannot race with itself."""
    step = header.step if isinstance(header, ir.Range) else header.size
    known = [int(bound.value) for bound in (header.start, header.stop, step) if isinstance(bound, ir.Const)]
    return len(known) == 2 + bool(step) and not range(*known)[1:]


def _with_size(cx: Context, header: ir.Range | ir.Tiles, span: Span) -> ir.Range | ir.Tiles:
    if isinstance(header, ir.Range) or header.size:
        return header
    if header.axis in cx.unobserved:
        cx.unobserved.remove(header.axis)
        return header
    return replace(header, size=ir.Const(DType.i64, (), span, DEFAULT_TILE))


def _range(cx: Context, name: str, node: Node, region: Region, is_first: bool) -> tuple[ir.Range | ir.Tiles, Value]:
    span = cx.span(node)
    callee = cx.evaluate(node[0]) if node.kind == "call" else None
    if not isinstance(callee, Primitive) or callee.name not in ("range", "tiles"):
        note = f"write `{name} in range(N)` for scalars, or `{name} in tiles(N)` for axes; an axis needs no loop"
        raise TileTypeError(f"a loop runs over range(...) or tiles(...), not `{node.text}`", span, notes=[note])
    arguments = node[1].children
    builtins.check_arguments(callee, arguments, span)
    if callee.name == "tiles":
        start, stop, size = _tile_bounds(cx, arguments, span)
        bounds = [start, stop, size] if size else [start, stop]
        value = builtins.new_axis(cx, name, span, *bounds)._replace(size_name=stop.size_name)
        if not size and region.kind == "parallel":
            cx.unobserved.add(value.axes[0])
        exprs = _simplest(cx, bounds, is_first)
        return ir.Tiles(value.axes[0], exprs[0], exprs[1], exprs[2] if size else None), value
    bounds = [numbers.integer_scalar(cx, cx.value(argument), "a range's bound") for argument in arguments]
    if len(bounds) == 1:
        bounds.insert(0, constant(0, DType.i64, span))
    if len(bounds) == 2:
        bounds.append(constant(1, DType.i64, span))
    if bounds[2].constant == 0:
        raise ShapeError("a range's step cannot be 0", bounds[2].span)
    var = ir.Var(name, DType.i64)
    value = unchanging(var, span)._replace(depends=frozenset().union(*(bound.depends for bound in bounds)))
    return ir.Range(var, *_simplest(cx, bounds, is_first)), value


def _simplest(cx: Context, bounds: Sequence[Value], is_first: bool) -> list[ir.Expr]:
    """Formulas need no statements before them, so that a loop's ranges can stay together."""
    formulas = [bound.formula for bound in bounds if bound.formula]
    needless = cx.block and all(isinstance(step, ir.Assign) and _is_pure(step.value) for step in cx.block)
    if needless and not is_first and len(formulas) == len(bounds) and cx.is_early(*formulas):
        cx.block.clear()
        return formulas
    return [bound.expr for bound in bounds]


def _is_pure(expr: ir.Expr) -> bool:
    if isinstance(expr, ir.Apply):
        return all(_is_pure(operand) for operand in expr.args)
    return _is_pure(expr.value) if isinstance(expr, ir.Cast) else isinstance(expr, ir.Const | ir.Read)


def _tile_bounds(cx: Context, arguments: Sequence[Node], span: Span) -> tuple[Value, Value, Value | None]:
    extent = arguments[0]
    callee = cx.evaluate(extent[0]) if extent.kind == "call" else None
    if isinstance(callee, Primitive) and callee.name == "axis":
        builtins.check_arguments(callee, extent[1].children, cx.span(extent))
        start, stop = builtins.axis_bounds(cx, extent[1].children, span)
        stop = stop if start.constant == 0 else stop._replace(size_name=None)
    elif (whole := cx.value(extent)).axis:
        cx.unobserved.discard(whole.axes[0])
        start, stop = memory.bound(whole, "start"), memory.bound(whole, "stop")._replace(size_name=whole.size_name)
    else:
        start, stop = constant(0, DType.i64, span), numbers.integer_scalar(cx, whole, "the extent of tiles")
    if len(arguments) == 1:
        return start, stop, None

    size = numbers.integer_scalar(cx, cx.value(arguments[1]), "a tile's size")
    one = constant(1, DType.i64, span)
    if size.constant is None:
        start, stop, size = (bound if bound.formula else numbers.share(cx, bound) for bound in (start, stop, size))
    holds = numbers.apply(cx, "ge", [size, one], span)
    if size.constant is None:
        # A size such as cdiv(N, 4) is 0 just when there is nothing to cut.
        holds = numbers.apply(cx, "or", [holds, numbers.apply(cx, "le", [stop, start], span)], span)
    sizes.require(cx, holds, size.span, ["a tile's size must be positive, and this is ", size])
    return start, stop, numbers.apply(cx, "maximum", [size, one], span)
