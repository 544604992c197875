"""The C function that is being written, and what the whole translation unit has collected so far."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.code import Scope
from tilewright.backends.c.emit.values import Values
from tilewright.backends.c.graph.values import Value
from tilewright.backends.c.machine import Target

WORKER = c.Token("worker")


class Task(NamedTuple):
    """The function that each thread of a parallel loop runs."""

    scope: Scope
    iteration: Scope
    counters: frozenset[Value]


class Function(Values):
    def __init__(self, target: Target, line_directives: bool) -> None:
        super().__init__(target, line_directives)
        self.task: Task | None = None  # None in the entry point
        self.tasks: list[str] = []  # the definitions of the finished ones
        self._slots = 0

    def new_slot(self, count: int = 1) -> int:
        """The first of `count` numbers for buffers of a worker."""
        self._slots += count
        return self._slots - count

    @property
    def leave(self) -> str:
        """The statement that gives up, once the call has stopped."""
        return "return;" if self.task else "return 1;"

    def leave_if(self, condition: c.Expr) -> None:
        self.line(f"if ({c.show(condition)}) {self.leave}")

    def poll(self) -> None:
        self.leave_if(c.call("tw_stopped", WORKER))
