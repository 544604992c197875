"""The C function that is being written, and what the whole translation unit has collected so far."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.code import Scope
from tilewright.backends.c.emit.values import Values
from tilewright.backends.c.graph.values import Value
from tilewright.backends.c.machine import Target
from tilewright.dsl.types import DType

WORKER = c.Token("worker")
_TILE_CONFIGURATION_BYTES = 64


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
        self._earlier_tiles: c.Token | None = None  # a matrix unit's configuration, while ours is in its place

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
        if self._earlier_tiles is None:
            self.leave_if(c.call("tw_stopped", WORKER))
        else:
            self.leave_if(self._tiles("stopped_with_tiles", WORKER, self._earlier_tiles))

    def take_tiles(self) -> None:
        self._earlier_tiles = self.array("uint8_t", "earlier_tiles", _TILE_CONFIGURATION_BYTES)
        self.do(self._tiles("take_tiles", self._earlier_tiles))

    def return_tiles(self) -> None:
        assert self._earlier_tiles is not None
        self.do(self._tiles("return_tiles", self._earlier_tiles))
        self._earlier_tiles = None

    def _tiles(self, name: str, *arguments: c.Operand) -> c.Expr:
        return self.vectors.unit(name, DType.i32, self.vectors.target.lanes(DType.i32), *arguments)
