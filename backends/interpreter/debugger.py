"""pdb for kernels. It is shown a frame that stands at the `.tile` line and holds the kernel's variables."""

from __future__ import annotations

import bdb
import linecache
import math
import os
import pdb
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from tilewright.backends.interpreter.evaluator import Evaluator
from tilewright.backends.interpreter.questions import Questions
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Span, TileError


class _Prompt(pdb.Pdb):
    """The machine does the stepping, so a command that resumes only notes how far to go."""

    questions: Questions
    depth_limit: float = -1  # stop at the next line that is inlined no deeper than this
    depth = 0

    def set_step(self) -> None:
        self.depth_limit = math.inf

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

    def lookupmodule(self, filename: str) -> str | None:
        """From Python 3.13, pdb takes any name that does not end in `.py` for a module's."""
        if filename.endswith(".tile") and os.path.exists(filename):
            return filename
        return super().lookupmodule(filename)

    def do_p(self, arg: str) -> None:
        self._answer(arg, super().do_p)

    def do_pp(self, arg: str) -> None:
        self._answer(arg, super().do_pp)

    def default(self, line: str) -> None:
        self._answer(line.removeprefix("!"), super().default)

    def precmd(self, line: str) -> str:
        """`where(...)` is the builtin, and not the command."""
        return super().precmd(f"!{line}" if line.startswith("where(") else line)

    def _answer(self, text: str, as_python: Callable[[str], object]) -> None:
        try:
            python = self.questions.as_python(text)
        except TileError as error:
            self.error(str(error))
        else:
            as_python(python)

    def error(self, msg: str) -> None:
        """Where neither language takes a line, both say why."""
        if refusal := self.questions.take_refusal():
            super().error(f"as a tile expression: {refusal}")
        super().error(msg)

    def postcmd(self, stop: bool, line: str) -> bool:
        self.questions.take_refusal()
        return super().postcmd(stop, line)

    def open(self, always: bool) -> None:
        frame = sys._getframe(1)
        if not always and not self.break_here(frame):  # which applies conditions, `ignore` and `tbreak`
            return
        self.reset()
        self.botframe = frame
        self.interaction(frame, None)
        if self.quitting:
            raise bdb.BdbQuit


class Debugger:
    """A new prompt starts with the breakpoints that any other has set, such as those of plain pdb."""

    def __init__(self, kernel_name: str, run_aside: Callable[[ir.Block], Evaluator]) -> None:
        self.kernel_name = kernel_name
        self.run_aside = run_aside
        # A pdb that is running has read .pdbrc already.
        self.prompt = _Prompt(nosigint=True, readrc=sys.gettrace() is None)

    def visit(self, place: ir.Breakpoint) -> None:
        span = place.span
        always = _depth(span) <= self.prompt.depth_limit
        always |= place.is_written and os.environ.get("PYTHONBREAKPOINT") != "0"
        if always or self.prompt.get_breaks(span.source.name, span.line):
            self._stop(place, always)

    def _stop(self, place: ir.Breakpoint, always: bool) -> None:
        span = place.span
        file, text = span.source
        self.prompt.depth = _depth(span)
        self.prompt.questions = questions = Questions(place, self.run_aside)
        # With no time stamp, linecache keeps the text even if there is no such file or it has changed.
        linecache.cache[file] = (len(text), None, [line + "\n" for line in text.splitlines()], file)
        code = compile("\n" * (span.line - 1) + f"__stop__({always})", file, "exec")
        names: dict[str, Any] = questions.globals
        names["__stop__"] = self.prompt.open
        # A pdb that is running would stop in this frame too.
        trace = sys.gettrace()
        sys.settrace(None)
        try:
            exec(code.replace(co_name=self.kernel_name), names, questions.variables())
        finally:
            sys.settrace(trace)


def _depth(span: Span) -> int:
    return 0 if span.caller is None else 1 + _depth(span.caller)
