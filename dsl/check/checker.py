"""Walks a body: dispatches on the kind of each node, and in a trial goes on after an error."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.dsl import ir, limits
from tilewright.dsl.check import (
    assignments,
    branches,
    control,
    expressions,
    functions,
    loops,
    names,
    numbers,
    signatures,
    sizes,
    stops,
)
from tilewright.dsl.check.context import Context, Refused, within_limits
from tilewright.dsl.check.values import Binding, Meaning, TensorRef, Undecided, Unusable, Value, Variable, describe
from tilewright.dsl.definitions import KernelDef
from tilewright.dsl.diagnostics import AssertError, TileError, TileTypeError
from tilewright.dsl.signature import Signature
from tilewright.dsl.syntax import Node


class Checker(Context):
    def evaluate(self, node: Node) -> Meaning:
        self.step(node)
        try:
            meaning = expressions.RULES[node.kind](self, node)
        finally:
            self.nesting -= 1
        self.learn(node, meaning)
        return meaning

    def signature_of(self, kernel: KernelDef) -> Signature:
        return signature_of(kernel)

    def run(self, block: Node) -> None:
        recovers = self.is_trial and isinstance(self.frame.definition, KernelDef)
        for statement in block:
            if self.stopped or len(self.errors) >= limits.REPORTED_ERRORS:
                return
            self.step(statement)
            if self.is_stepping:
                stops.before(self, statement)
            try:
                _RULES[statement.kind](self, statement)
            except (TileError, Undecided) as error:
                if not recovers:
                    raise
                if isinstance(error, TileError):
                    self.errors.append(error)
                self._skip(statement)
            finally:
                self.nesting -= 1

    def _skip(self, statement: Node) -> None:
        """Whatever the statement would have set is unknown, so that no error follows from the first."""
        for name, _ in names.assignments(statement):
            binding = self.frame.find(name)
            if binding and isinstance(binding.meaning, Variable):
                control.forget_value(self, name, binding.meaning)
            elif not binding or not binding.fixed:
                self.frame.scopes[-1][name] = Binding(Unusable(), self.level)


def signature_of(kernel: KernelDef) -> Signature:
    """It is the same for every use of the kernel, so a checker of its own reads it, once."""
    if kernel.known_signature is None:
        with within_limits():
            kernel.known_signature = signatures.read(Checker(kernel, guesses={}), kernel)
    return kernel.known_signature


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


def _require(cx: Context, node: Node) -> None:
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


def _assert(cx: Context, node: Node) -> None:
    condition = numbers.boolean(cx.value(node.condition), "`assert`")
    text = node.message.value if node.message else f"assertion failed: {node.condition.text}"
    pieces = [text, *_shown_values(cx, node.condition)]
    message = tuple(piece if isinstance(piece, str) else piece.expr for piece in pieces)
    if not condition.constant:
        cx.emit(ir.Require(cx.span(node), condition.expr, AssertError, message))


def _calls_builtin(cx: Context, call: Node) -> bool:
    name = call.callee.name
    return name in names.BUILTINS and name not in cx.frame.definition.module.definitions and not cx.frame.find(name)


def _effect(cx: Context, node: Node) -> None:
    """An expression on a line of its own."""
    expression = node.expression
    meaning = cx.evaluate(expression)
    if expression.kind == "STRING":
        return
    if expression.kind == "call" and not isinstance(meaning, Value):
        return
    if expression.kind == "call" and not _calls_builtin(cx, expression):
        functions.held(cx, meaning)  # its loads are still checked against their bounds
        return
    note = "`==` compares; assign with `=`" if expression.kind == "comparison" else "assign it to a name, or store it"
    kind = describe(meaning) if isinstance(meaning, Value | TensorRef) else "a value"
    raise TileTypeError(f"this computes {kind} and does nothing with it", cx.span(node), notes=[note])


_RULES: dict[str, Callable[[Context, Node], None]] = {
    "assign": assignments.assign,
    "update": assignments.update,
    "atomic": assignments.update,
    "declare": assignments.declare,
    "scratch": assignments.scratch,
    "if": branches.branch,
    "while": loops.loop_while,
    "for": loops.loop,
    "parallel": loops.loop,
    "break": loops.leave_loop,
    "continue": loops.skip_rest,
    "return": functions.leave,
    "require": _require,
    "assert": _assert,
    "effect": _effect,
    "pass": lambda cx, node: None,
}
