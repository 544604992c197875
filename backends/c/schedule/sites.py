"""The names by which a schedule speaks of a graph. A heuristic and its pass see the same graph, so theirs agree."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Generic, TypeVar

from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.statements import Allocate, Graph, Loop, Nest, Product, Range, Statement
from tilewright.backends.c.graph.traversal import distinct_names, with_loops
from tilewright.backends.c.graph.values import Accumulation, Axis, Value, merged
from tilewright.backends.c.schedule.value import D, Schedule

_S = TypeVar("_S", bound=Statement)
_T = TypeVar("_T")


def sites(kind: type[_S], graph: Graph) -> dict[_S, str]:
    """Each statement of a kind, in program order, with a name such as `line 5`. A product's nest counts as a nest."""
    found: list[Statement] = []
    for statement, _ in with_loops(graph.body):
        found += [statement, statement.nest] if isinstance(statement, Product) else [statement]
    return distinct_names((s, _site(s)) for s in found if isinstance(s, kind))


def decided(kind: type[_S], decision: type[D], graph: Graph, schedule: Schedule) -> dict[_S, D]:
    """The statements of a kind for which the schedule has a decision."""
    return {s: found for s, site in sites(kind, graph).items() if (found := schedule.find(decision, site))}


def _site(statement: Statement) -> str:
    line = f"line {statement.span.line}"
    return f"{line} {statement.memory.name}" if isinstance(statement, Allocate) else line


class Names(Generic[_T]):
    """Distinct names for the parts of one statement."""

    def __init__(self, named: Iterable[tuple[_T, str]]) -> None:
        self._names = distinct_names(named)
        self._things = {name: thing for thing, name in self._names.items()}

    def of(self, thing: _T) -> str:
        return self._names[thing]

    def of_optional(self, thing: _T | None) -> str | None:
        return None if thing is None else self._names[thing]

    def of_each(self, things: Iterable[_T]) -> tuple[str, ...]:
        return tuple(self._names[thing] for thing in things)

    def find(self, name: str) -> _T:
        return self._things[name]

    def find_optional(self, name: str | None) -> _T | None:
        return None if name is None else self._things[name]

    def find_each(self, names: Iterable[str]) -> tuple[_T, ...]:
        return tuple(self._things[name] for name in names)


def axis_names(*groups: Iterable[Axis]) -> Names[Axis]:
    return Names((axis, axis.name) for axis in merged(*groups))


def load_names(nest: Nest) -> Names[Load]:
    return Names((load, load.memory.name) for load in nest.loads)


def core_names(nest: Nest) -> Names[Value]:
    """Before `fuse`, when a nest may have several."""
    return Names((value, value.op) for value in nest.values() if isinstance(value, Accumulation))


def write_names(nest: Nest) -> Names[int]:
    """Of the positions in `nest.writes`."""
    return Names((position, write.target.name) for position, write in enumerate(nest.writes))


def range_names(loop: Loop) -> Names[Range]:
    return Names((r, r.variable.name) for r in loop.ranges)
