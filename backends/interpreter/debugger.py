"""`breakpoint()`: pdb, shown a frame that stands at the `.tile` line and holds the kernel's variables."""

from __future__ import annotations

import bdb
import linecache
import pdb
import sys
from types import FrameType
from typing import Any

import numpy as np

from tilewright.backends import numbers, reports
from tilewright.backends.interpreter import pieces
from tilewright.backends.interpreter.evaluator import Evaluator
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Span


class Shown(np.ndarray[Any, np.dtype[Any]]):
    """An array that prints with its axes. What is computed from it prints as any array does."""

    text = ""

    def __repr__(self) -> str:
        return self.text or repr(np.asarray(self))

    def __str__(self) -> str:
        return self.text or str(np.asarray(self))


class _Prompt(pdb.Pdb):
    """The machine does the stepping, so a command that resumes only notes how far to go."""

    depth_limit: float = -1  # stop at the next line that is inlined no deeper than this
    depth = 0

    def set_step(self) -> None:
        self.depth_limit = float("inf")

    def set_next(self, frame: FrameType) -> None:
        self.depth_limit = self.depth

    def set_until(self, frame: FrameType, lineno: int | None = None) -> None:
        self.depth_limit = self.depth

    def set_return(self, frame: FrameType) -> None:
        self.depth_limit = self.depth - 1

    def set_continue(self) -> None:
        self.depth_limit = -1

    def set_quit(self) -> None:
        self.quitting = True

    def open(self) -> None:
        frame = sys._getframe(1)
        self.reset()
        self.botframe = frame
        self.interaction(frame, None)
        if self.quitting:
            raise bdb.BdbQuit


class Debugger:
    def __init__(self, kernel_name: str, state: Evaluator) -> None:
        self.kernel_name = kernel_name
        self.state = state
        self.prompt = _Prompt(nosigint=True)
        self.names: dict[str, ir.Var | ir.Axis | ir.Tensor] = {}
        self.line: tuple[str, int] | None = None
        self.on_line: set[ir.Stmt] = set()  # a line may be several statements: meeting one again is a new visit

    def at_breakpoint(self, statement: ir.Breakpoint) -> None:
        self.names = dict(statement.names)
        self.stop(statement.span)

    def before(self, statement: ir.Stmt) -> None:
        span = statement.span
        depth = _depth(span)
        wanted = depth <= self.prompt.depth_limit or self.prompt.get_breaks(span.source.name, span.line)
        if depth > self.prompt.depth and not wanted:
            return
        if (span.source.name, span.line) != self.line or statement in self.on_line:
            self.line, self.on_line = (span.source.name, span.line), set()
            if wanted and not isinstance(statement, ir.Breakpoint):
                self.stop(span)
        self.on_line.add(statement)

    def after(self, statement: ir.Stmt) -> None:
        if _depth(statement.span) <= self.prompt.depth:
            if isinstance(statement, ir.Assign | ir.Size):
                self.names[statement.var.name] = statement.var
            elif isinstance(statement, ir.DefineAxis):
                self.names[statement.axis.name] = statement.axis
            elif isinstance(statement, ir.Alloc | ir.View):
                self.names[statement.tensor.name] = statement.tensor

    def in_loop(self, loop: ir.Loop) -> None:
        if _depth(loop.span) <= self.prompt.depth:
            for one in loop.ranges:
                named = one.var if isinstance(one, ir.Range) else one.axis
                self.names[named.name] = named

    def stop(self, span: Span) -> None:
        file, text = span.source
        self.line = file, span.line
        self.prompt.depth = _depth(span)
        # With no time stamp, linecache keeps the text even if there is no such file or it has changed.
        linecache.cache[file] = (len(text), None, [line + "\n" for line in text.splitlines()], file)
        code = compile("\n" * (span.line - 1) + "__stop__()", file, "exec").replace(co_name=self.kernel_name)
        variables = {name: value for name, named in self.names.items() if name for value in self.show(named)}
        exec(code, {"__stop__": self.prompt.open, "np": np}, variables)

    def show(self, named: ir.Var | ir.Axis | ir.Tensor) -> list[Any]:
        """What the user sees of a name: nothing, if it has no value yet."""
        state = self.state
        if isinstance(named, ir.Axis):
            return [state.runs[named]] if named in state.runs else []
        if isinstance(named, ir.Var):
            if named not in state.values:
                return []
            value = pieces.whole(state.values[named])
            if not named.axes:
                return [value.item() if not named.dtype.is_float else float(str(value))]
            axes = [f"{axis.name} = {state.runs[axis].start}:{state.runs[axis].stop}" for axis in named.axes]
        elif named in state.memories or named.role == "table":
            memory = state.memory(named)
            value = numbers.from_storage(memory.read(memory.everything), named.dtype)
            axes = [f"{at}:{at + size}" if at else str(size) for at, size in zip(memory.starts, memory.shape)]
        else:
            return []
        shown = np.asarray(value).view(Shown)
        shown.flags.writeable = False
        shown.text = reports.format_tile(named.dtype.name, axes, np.asarray(value))
        return [shown]


def _depth(span: Span) -> int:
    return 0 if span.caller is None else 1 + _depth(span.caller)
