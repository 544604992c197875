"""`if`, and what each name means after it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.dsl import ir
from tilewright.dsl.check import builtins, carried, functions, memory, numbers, precision
from tilewright.dsl.check.context import Context, Region
from tilewright.dsl.check.control import condition_of, prepare_names
from tilewright.dsl.check.values import Binding, Meaning, TensorRef, Unusable, Value, Variable, type_text
from tilewright.dsl.diagnostics import Span, TileError
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType

_UNSET = Unusable("unset")


class _Arm(NamedTuple):
    block: list[ir.Stmt]
    names: dict[str, Binding]
    goes_on: bool  # it does not end in `break` or `return`


def branch(cx: Context, node: Node, first: int = 0) -> None:
    """Checks an `if` from its arm number `first` on. Of arms whose tests are decided, only the one taken counts."""
    for number, (test, block) in enumerate(node.arms[first:], first):
        condition = condition_of(cx, test, "elif" if number else "if")
        decided = cx.decide(condition)
        if decided is None:
            _run_time_branch(cx, node, number, condition)
            return
        if decided:
            cx.run(block)
            return
    cx.run(node.otherwise)


def _run_time_branch(cx: Context, node: Node, number: int, condition: Value) -> None:
    test, body = node.arms[number]
    span = cx.span(test if number else node)
    prepare_names(cx, node, forget=False)
    with cx.collect() as block, cx.region(Region("if", condition)) as bound:
        cx.run(body)
        then = _Arm(block, bound, not cx.stopped)
    opposite = condition  # without a formula, only what it depends on is of use, and that is the same
    if condition.formula:
        opposite = numbers.apply(cx, "not", [functions.formula_of(condition)], span)
    region = Region("if", opposite)
    region.siblings = then.names
    with cx.collect() as block, cx.region(region) as bound:
        cx.step(test)
        try:
            branch(cx, node, number + 1)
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
    problems = [meaning for meaning in meanings if isinstance(meaning, Unusable)]
    if Unusable() in problems:
        return Binding(Unusable(), cx.level)
    if _UNSET in problems:
        return unusable("is not set in every arm", "set it before the `if`, or in an `else` too")
    if problems:
        return Binding(problems[0], cx.level)
    variables = [meaning for meaning in meanings if isinstance(meaning, Variable)]
    axes = [meaning for meaning in meanings if isinstance(meaning, Value) and meaning.axis]
    if len(axes) == len(arms):
        return Binding(_merge_axes(cx, name, axes, arms, condition, span), cx.level)
    if len(variables) + len(axes) < len(arms):
        return unusable("is not one kind of value in every arm", "declare it before the `if`")

    if len(variables) == len(arms) and len({variable.var for variable in variables}) == 1:
        var, values = variables[0].var, [variable.value for variable in variables]
    else:
        values = [_untyped(meaning) for meaning in meanings if isinstance(meaning, Variable | Value)]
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

    value = Value(ir.Builder(span).read(var), depends=condition.depends.union(*(value.depends for value in values)))
    value = value._replace(precision=precision.after_choice(values, span))
    if len(arms) == 2 and cx.is_early(condition.formula, *(value.formula for value in values)):
        choice = functions.choose(cx, condition, values[0], values[1], span)
        value = value._replace(formula=choice.formula, weight=choice.weight, exact=choice.exact)
    level = min([cx.level, *(variable.level for variable in variables)])
    return Binding(Variable(var, value, level, variables[0].first if variables else span), level)


def _untyped(meaning: Variable | Value) -> Value:
    """An arm's value. One that is a literal is still free to take the type of the other arm's."""
    if isinstance(meaning, Variable):
        return meaning.literal or meaning.value
    return meaning


def _merge_axes(cx: Context, name: str, axes: list[Value], arms: Sequence[_Arm], condition: Value, span: Span) -> Value:
    if all(axis.axis is axes[0].axis for axis in axes) and cx.axis_levels[axes[0].axes[0]] <= cx.level:
        return axes[0]
    bounds = []
    for side in ("start", "stop"):
        var = ir.Var("", DType.i64)
        for arm, axis in zip(arms, axes):
            cx.unobserved.discard(axis.axes[0])
            arm.block.append(ir.Assign(span, var, memory.bound(axis, side).expr))
        depends = condition.depends.union(*(axis.depends for axis in axes))
        bounds.append(Value(ir.Builder(span).read(var), depends=depends))
    return builtins.define_axis(cx, name, bounds[0], bounds[1], span)
