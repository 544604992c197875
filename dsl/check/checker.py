"""Walks a body: dispatches on the kind of each node, and in a trial goes on after an error."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.dsl import limits
from tilewright.dsl.check import (
    assertions,
    assignments,
    branches,
    control,
    expressions,
    functions,
    loops,
    names,
    signatures,
    stops,
)
from tilewright.dsl.check.context import Context, within_limits
from tilewright.dsl.check.values import Binding, Meaning, Undecided, Unusable, Variable
from tilewright.dsl.definitions import KernelDef
from tilewright.dsl.diagnostics import TileError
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
    "require": assertions.require,
    "assert": assertions.assertion,
    "effect": expressions.effect,
    "pass": lambda cx, node: None,
}
