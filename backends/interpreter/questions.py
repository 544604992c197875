"""What is typed at the debugger's prompt. Each part that is a tile expression is one, and the rest is Python."""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from tilewright.backends import reports
from tilewright.backends.interpreter import pieces
from tilewright.backends.interpreter.evaluator import Evaluator
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import ParseError, TileError, TileTypeError

_OWN_NAMES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)  # these may hide the kernel's
_OPERATIONS = (ast.Call, ast.Subscript, ast.Attribute, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare)


class Shown(np.ndarray[Any, np.dtype[Any]]):
    """An array that prints with its axes. What is computed from it prints as any array does."""

    text = ""

    def __repr__(self) -> str:
        return self.text or repr(np.asarray(self))

    def __str__(self) -> str:
        return self.text or str(np.asarray(self))


class Questions:
    """For one stop. Errors of shape and of bounds are raised, since Python would give such a line another meaning."""

    def __init__(self, place: ir.Breakpoint, run: Callable[[ir.Block], Evaluator]) -> None:
        self._run = run
        self._place = place
        self._answers: list[Any] = []
        self._refusal = ""
        self.globals: dict[str, Any] = {"np": np, "__answers__": self._answers}

    def variables(self) -> dict[str, Any]:
        found = {}
        for name in self._place.names:
            with suppress(TileError):  # it is a function, say, or only one arm of an `if` has set it
                found[name] = self._evaluate(name)
        return found

    def as_python(self, text: str) -> str:
        """The line, with the values of its tile expressions in their place."""
        try:
            tree = ast.parse(text.strip())
        except SyntaxError:  # as for `x[i] else 0`
            return self._answer(text) or text
        if text.strip().isidentifier() and text.strip() not in self._place.names:
            return self._answer(text) or text  # perhaps a constant
        return ast.unparse(self._replace_parts(tree))

    def take_refusal(self) -> str:
        """Why the last line was not a tile expression as a whole."""
        refusal, self._refusal = self._refusal, ""
        return refusal

    def _replace_parts(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._replace_parts(item) for item in node]
        if not isinstance(node, ast.AST) or isinstance(node, _OWN_NAMES):
            return node
        is_read = not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        if isinstance(node, _OPERATIONS) and is_read and (answer := self._answer(ast.unparse(node))):
            return ast.parse(answer, mode="eval").body
        for name, field in ast.iter_fields(node):
            setattr(node, name, self._replace_parts(field))
        return node

    def _answer(self, text: str) -> str | None:
        """Python for the value of a tile expression, if this is one."""
        try:
            self._answers.append(self._evaluate(text))
        except TileTypeError as error:
            self._refusal = self._refusal or "\nnote: ".join([error.message, *error.notes])
            return None
        except ParseError:
            return None
        return f"__answers__[{len(self._answers) - 1}]"

    def _evaluate(self, text: str) -> Any:
        assert self._place.translate
        *steps, results = self._place.translate(text.strip())
        assert isinstance(results, ir.Print)
        state = self._run(tuple(steps))
        values = [item if isinstance(item, str) else _shown(state, item) for item in results.items]
        if len(values) == 1:
            return values[0]
        return tuple(values) or None


def _shown(state: Evaluator, expr: ir.Expr) -> Any:
    if isinstance(expr, ir.Coord):
        return state.runs[expr.axis]
    value = np.asarray(pieces.whole(state.evaluate(expr)))
    if not expr.axes:
        return float(str(value)) if expr.dtype.is_float else value.item()
    runs = [(axis.name, state.runs[axis]) for axis in expr.axes]
    axes = [f"{name} = {run.start}:{run.stop}" if name else str(len(run)) for name, run in runs]
    shown = value.view(Shown)
    shown.flags.writeable = False
    shown.text = reports.format_tile(expr.dtype.name, axes, value)
    return shown
