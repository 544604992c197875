"""`detach`, and hand-written gradients. They leave no trace in IR that is not to be differentiated."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias

from tilewright.dsl import ir
from tilewright.dsl.check import numbers, sizes, views
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import Meaning, TensorRef, Value, count, describe, mismatch
from tilewright.dsl.definitions import FunctionDef, KernelDef, Routine
from tilewright.dsl.diagnostics import ShapeError, Span, TileTypeError, did_you_mean
from tilewright.dsl.signature import GRADIENT_PREFIXES
from tilewright.dsl.syntax import Node

_Inline: TypeAlias = Callable[[Context, FunctionDef, dict[str, Meaning], Span], Meaning]
_CallRule: TypeAlias = Callable[[KernelDef, dict[str, Meaning], Node], Meaning]


def _detach(cx: Context, arguments: Sequence[Node], span: Span) -> Value:
    value = cx.value(arguments[0])
    if not cx.gradient_order or not value.dtype.is_float or value.weak or value.formula:
        return value
    return value._replace(expr=ir.Builder(span).detach(value.expr), depth=value.depth + 1)


def _gradient(cx: Context, arguments: Sequence[Node], span: Span) -> None:
    routine = cx.frame.definition
    if not isinstance(routine, Routine) or _rule_name(routine) is not arguments[0]:
        raise TileTypeError("gradient(...) stands on the first line of a fn or a kernel, after any docstring", span)
    rule = cx.evaluate(arguments[0])
    if isinstance(routine, KernelDef) and not isinstance(rule, KernelDef):
        raise mismatch(arguments[0].text, rule, "a kernel, as the gradient of a kernel", cx.span(arguments[0]))
    if isinstance(routine, FunctionDef) and not isinstance(rule, FunctionDef):
        raise mismatch(arguments[0].text, rule, "a fn, as the gradient of a fn", cx.span(arguments[0]))


RULES: dict[str, Callable[[Context, Sequence[Node], Span], Meaning]] = {"detach": _detach, "gradient": _gradient}


def _rule_name(routine: Routine) -> Node | None:
    """The argument of the `gradient(...)` with which a body starts."""
    for statement in routine.body:
        if statement.kind != "effect":
            break
        call = statement.expression
        if call.kind == "call" and call.callee.name == "gradient" and "gradient" not in routine.module.definitions:
            return next(iter(call.arguments), None)
        if call.kind != "STRING":
            break
    return None


@contextmanager
def _rule_body(cx: Context) -> Iterator[list[ir.Stmt]]:
    """A rule is differentiated once less than its owner, so it may call that owner."""
    cx.gradient_order -= 1
    cx.stopped = False  # by the owner's `return`
    try:
        with cx.collect() as body:
            yield body
    finally:
        cx.gradient_order += 1


def _floats(meaning: Meaning) -> list[Value | TensorRef]:
    """The parts of an argument that may have a gradient."""
    if isinstance(meaning, list):
        return [part for item in meaning for part in _floats(item)]
    if isinstance(meaning, Value | TensorRef) and meaning.dtype.is_float and not meaning.weak:
        return [meaning]
    return []


def _node(part: Value | TensorRef) -> ir.Expr | ir.Tensor:
    return part.expr if isinstance(part, Value) else part.tensor


# A fn


def with_rule(
    cx: Context, function: FunctionDef, given: dict[str, Meaning], result: Meaning, inline: _Inline
) -> Meaning:
    """The result of a fn that has just been inlined, tied to its hand-written gradient if it has one."""
    name = _rule_name(function) if cx.gradient_order else None
    rule = cx.evaluate(name) if name else None
    items = result if isinstance(result, list) else [result]
    floats = [item for item in items if isinstance(item, Value) and item.dtype.is_float]
    arguments = [given[formal.identifier.name] for formal in function.node.formals]
    if not name or not isinstance(rule, FunctionDef) or not floats or not _floats(arguments):
        return result
    span = cx.span(name)
    if any(isinstance(argument, TensorRef) and argument.writable for argument in arguments):
        message = f"{function.name} has a hand-written gradient, so it cannot take a tensor that may change"
        raise TileTypeError(message, span, notes=["pass it the loaded elements"])

    results = [numbers.settle(cx, value) for value in floats]
    outputs = [ir.Var("", value.dtype, value.axes) for value in results]
    seeds = [ir.Var("", value.dtype, value.axes) for value in results]
    build = ir.Builder(span)
    taken = [*arguments, *(Value(build.read(seed), depends=value.depends) for seed, value in zip(seeds, results))]
    formals = [formal.identifier.name for formal in rule.node.formals]
    usage = f"it takes the parameters of {function.name}, and then the gradient of each float result"
    if len(formals) != len(taken):
        raise TileTypeError(f"{rule.name} must take {count(len(taken), 'argument')}", span, notes=[usage])
    with _rule_body(cx) as body:
        returned = inline(cx, rule, dict(zip(formals, taken)), span)
        pairs = _paired(cx, rule, arguments, returned if isinstance(returned, list) else [returned], span)
    inputs, gradients = zip(*pairs)
    values = tuple(value.expr for value in results)
    cx.emit(ir.Custom(span, rule.name, inputs, values, tuple(outputs), tuple(seeds), tuple(body), gradients))

    tied = [
        value._replace(expr=build.read(var), formula=None, loads=False, depth=1) for value, var in zip(results, outputs)
    ]
    items = [tied.pop(0) if isinstance(item, Value) and item.dtype.is_float else item for item in items]
    return items if isinstance(result, list) else items[0]


def _paired(
    cx: Context, rule: FunctionDef, arguments: Sequence[Meaning], returned: Sequence[Meaning], span: Span
) -> list[tuple[ir.Expr | ir.Tensor, ir.Expr | None]]:
    """Each float among the arguments, with its gradient."""
    advice = "it returns a gradient or None for each parameter, in order"
    if len(returned) > len(arguments):
        message = f"{rule.name} returns {len(returned)} gradients for {count(len(arguments), 'parameter')}"
        raise TileTypeError(message, span, notes=[advice])
    pairs: list[tuple[ir.Expr | ir.Tensor, ir.Expr | None]] = []
    for at, argument in enumerate(arguments):
        if at >= len(returned) or not isinstance(argument, Value) or not _floats(argument):
            pairs += [(_node(part), None) for part in _floats(argument)]
        elif (gradient := returned[at]) is None:
            pairs.append((argument.expr, ir.Builder(span).const(0.0, argument.dtype)))
        elif isinstance(gradient, Value):
            pairs.append((argument.expr, cx.snapshot(numbers.convert(cx, gradient, argument.dtype)).expr))
        else:
            raise TileTypeError(f"{rule.name} returns {describe(gradient)}", span, notes=[advice])
    return pairs


# A kernel


def run_with_rule(cx: Context, kernel: KernelDef, call: _CallRule) -> None:
    """Checks a kernel's body, and ties its outputs to its hand-written gradient if it has one."""
    name = _rule_name(kernel) if cx.gradient_order else None
    rule = cx.evaluate(name) if name else None
    if not name or not isinstance(rule, KernelDef):
        cx.run(kernel.body)
        return
    span, signature, scope = cx.span(name), cx.signature_of(kernel), cx.frame.scopes[0]
    if changed := [one for one in signature.parameters if one.mutable]:
        message = f"{kernel.name} changes {changed[0].name} in place, so it cannot have a hand-written gradient"
        raise TileTypeError(message, span, notes=["return the new values as an output"])

    def bound(own: str) -> Meaning:
        meaning: Meaning = scope[own].meaning  # type: ignore[assignment]
        return meaning

    # The rule runs later, and must find the arguments and the results as they are now.
    arguments = {one.name: bound(one.name) for one in signature.parameters}
    known = {own: _kept(cx, meaning, span) for own, meaning in arguments.items()}
    outputs = {one.name: ref for one in signature.outputs if isinstance(ref := bound(one.name), TensorRef)}
    results = {own: _like(cx, ref, span) for own, ref in outputs.items()}
    for own, result in results.items():
        cx.bind(own, result, "an output")
    cx.run(kernel.body)

    tied = {own: _like(cx, ref, span) for own, ref in outputs.items()}
    seeds = {own: replace(ref.tensor, name=f"d{own}", role="input") for own, ref in tied.items()}
    for own, ref in tied.items():
        seed = TensorRef(seeds[own], ref.sizes, ref.layout, cx.level)
        known = {prefix + own: seed for prefix in GRADIENT_PREFIXES} | known | {own: ref}
    with _rule_body(cx) as body:
        returned = call(rule, _rule_arguments(cx, kernel, rule, known, span), name)
        found = _by_parameter(cx, rule, arguments, returned if isinstance(returned, list) else [returned], span)
    pairs = [(_node(part), found.get(own)) for own, meaning in arguments.items() for part in _floats(meaning)]
    inputs, gradients = tuple(one for one, _ in pairs), tuple(one for _, one in pairs)
    sources, targets = (tuple(ref.tensor for ref in refs.values()) for refs in (results, tied))
    cx.emit(ir.Custom(span, rule.name, inputs, sources, targets, tuple(seeds.values()), tuple(body), gradients))
    for own, ref in outputs.items():
        ref.root.touched = True
        cx.emit(ir.Copy(span, ref.tensor, tied[own].tensor))


def _like(cx: Context, output: TensorRef, span: Span) -> TensorRef:
    ref = views.allocate(cx, output.name, output.dtype, output.sizes, output.layout, span).alias(output.name, "output")
    ref.is_scalar = output.is_scalar
    return ref


def _kept(cx: Context, meaning: Meaning, span: Span) -> Meaning:
    if isinstance(meaning, TensorRef) and meaning.root.tensor.role not in ("input", "table"):
        return views.duplicate(cx, meaning, span)
    return meaning


def _rule_arguments(
    cx: Context, kernel: KernelDef, rule: KernelDef, known: dict[str, Meaning], span: Span
) -> dict[str, Meaning]:
    parameters = cx.signature_of(rule).parameters
    for one in parameters:
        if one.required and one.name not in known:
            notes = [*did_you_mean(one.name, known), f"parameters are matched by name: it may take {', '.join(known)}"]
            raise TileTypeError(f"{rule.name} takes {one.name}, which {kernel.name} cannot supply", span, notes=notes)
    taken = {one.name for one in parameters}
    for output in cx.signature_of(kernel).outputs:
        is_float = bool(_floats(known[output.name]))
        if is_float and taken.isdisjoint(prefix + output.name for prefix in GRADIENT_PREFIXES):
            message = f"{rule.name} does not take the gradient of the output {output.name}"
            raise TileTypeError(message, span, notes=[f"give it a parameter d{output.name}"])
    return {one.name: known[one.name] for one in parameters if one.name in known}


def _by_parameter(
    cx: Context, rule: KernelDef, arguments: dict[str, Meaning], returned: Sequence[Meaning], span: Span
) -> dict[str, ir.Expr | ir.Tensor]:
    targets = {prefix + own: own for own in arguments for prefix in GRADIENT_PREFIXES}
    found: dict[str, ir.Expr | ir.Tensor] = {}
    for output, gradient in zip(cx.signature_of(rule).outputs, returned):
        if output.name not in targets:
            raise TileTypeError(f"{rule.name} returns {output.name}, which names no parameter's gradient", span)
        own = targets[output.name]
        argument = arguments[own]
        if isinstance(argument, Value) and isinstance(gradient, Value):
            found[own] = numbers.convert(cx, gradient, argument.dtype).expr
        elif isinstance(argument, TensorRef):
            message = f"{output.name} must have the shape of {own}"
            if not isinstance(gradient, TensorRef) or len(gradient.sizes) != len(argument.sizes):
                raise ShapeError(message, output.span)
            for mine, wanted in zip(gradient.sizes, argument.sizes):
                sizes.require(
                    cx, sizes.equal(cx, mine, wanted, span), span, [message, ", and has ", mine, " for ", wanted]
                )
            found[own] = gradient.tensor
    return found
