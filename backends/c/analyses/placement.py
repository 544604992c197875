"""Where each tile value is computed, given which ones get a buffer. All others are computed where they are used."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from tilewright.backends.c.graph.intervals import buffer_for, interval
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Check, Graph, Loop, Nest, Statement, Write
from tilewright.backends.c.graph.traversal import distinct_names, with_places
from tilewright.backends.c.graph.values import (
    Accumulation,
    Apply,
    Axis,
    Convert,
    Leaf,
    Place,
    Reduce,
    Value,
    by_serial,
    merged,
    varying,
    walk,
)
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.types import DType

_DEEPEST = 40  # operations between two buffers; it bounds the compiler's recursion

# "result" and "condition" belong to a write. "core" is inside a reduction, and "operand" is one that a dot reuses.
Role = Literal["result", "condition", "index", "core", "operand"]


class Host:
    """Where values are computed: a nest or a check, perhaps one that is yet to be made."""

    def __init__(self, place: Place, order: float, span: Span, statement: Nest | Check) -> None:
        self.place = place
        self.order = order  # among those at one place
        self.span = span
        self.statement = statement
        self.writes = statement.writes if isinstance(statement, Nest) else []
        self.core: Accumulation | None = None
        self.stores: list[Value] = []  # values with a buffer that it computes
        self.reloads: list[Value] = []  # loads with a buffer that it makes again, to update them in place


class Use(NamedTuple):
    host: Host
    axes: tuple[Axis, ...]  # of the loops around it
    role: Role


class Candidate(NamedTuple):
    """A value that may be stored or not."""

    site: str
    value: Value
    uses: list[Use]
    in_later_loop: bool  # its first use is in a loop that starts after it could be computed


class Placement:
    def __init__(self, graph: Graph, should_store: Callable[[Candidate], bool]) -> None:
        self.should_store = should_store
        self.hosts: dict[Statement, Host] = {}
        self.added: dict[Place, list[Host]] = {}  # by the statement that they go before
        self.buffers: dict[Value, Memory] = {}
        self._multiplies_bf16 = any(unit.broadcast is DType.bf16 for unit in graph.target.dot_units)
        self._loops: set[Place] = set()
        self._writes: dict[Memory, list[Place]] = {}
        self._uses: dict[Value, dict[Use, int]] = {}  # each with the depth of the operations above it
        for statement, place, _ in with_places(graph.body):
            self._note_statement(statement, place)
        values = sorted(walk(self._uses), key=by_serial)
        tiles = (value for value in values if value.axes and not isinstance(value, Leaf))
        self._sites = distinct_names((value, _site(value)) for value in tiles)
        for value in reversed(values):  # users come first, so each value has all of its uses
            if value in self._uses:
                self._place(value)

    def _note_statement(self, statement: Statement, place: Place) -> None:
        if isinstance(statement, Loop):
            self._loops.add(place)
        if not isinstance(statement, Nest | Check):
            return
        self.hosts[statement] = host = Host(place, math.inf, statement.span, statement)
        if isinstance(statement, Check):
            for value in statement.operands():
                self._use(value, Use(host, statement.axes, "index"), 0)
        for write in host.writes:
            if write.root:
                self._writes.setdefault(write.root, []).append(place)
            for value in write.index_atoms:
                self._use(value, Use(host, statement.axes, "index"), 0)
            if write.condition:
                self._use(write.condition, Use(host, statement.axes, "condition"), 0)
            self._use(write.value, Use(host, statement.axes, "result"), 0)

    def _use(self, value: Value, use: Use, depth: int) -> None:
        uses = self._uses.setdefault(value, {})
        uses[use] = max(depth, uses.get(use, 0))

    def _place(self, value: Value) -> None:
        uses = self._uses[value]
        if value in self._sites and (self._must_store(value, uses) or self.should_store(self._candidate(value))):
            uses = {self._store(value, uses): 0} | self._updates(value, uses)
        for use, depth in uses.items():
            if isinstance(value, Accumulation):
                use.host.core = value
            for arg in value.args:
                self._use(arg, _operand_use(value, arg, use), depth + 1)

    def _candidate(self, value: Value) -> Candidate:
        uses = list(self._uses[value])
        first = uses[0].host.place
        return Candidate(self._sites[value], value, uses, self._outside_loops(first, value.place) != first)

    def _must_store(self, value: Value, uses: dict[Use, int]) -> bool:
        if isinstance(value, Load) and any(self._is_clobbered(value, use) for use in uses):
            return True
        if not isinstance(value, Accumulation):
            return max(uses.values()) > _DEEPEST
        # A nest has room for one reduction, whose result it takes once for each of its own points.
        use = next(iter(uses))
        fits = len(uses) == 1 and use.role == "result" and use.host.core is None
        fits = fits and (isinstance(value, Reduce) or all(write.root and write.is_plain for write in use.host.writes))
        return not fits or varying(use.axes) != varying(value.axes) or any(write.atomic for write in use.host.writes)

    def _is_clobbered(self, load: Load, use: Use) -> bool:
        """Whether a load might see other contents where it is used than where it stands in the source."""
        memory, host = load.memory.root, use.host
        writes = self._writes.get(memory, [])
        if use.role in ("index", "condition") and writes and not memory.private:
            return True  # in an unchecked loop, another thread could change it between its check and its use
        end = self._outside_loops(host.place, load.place)
        if end != host.place:
            end = (*end, 2)  # past the body of that loop
        if bisect.bisect_left(writes, load.place) < bisect.bisect_left(writes, end):
            return True
        own = [write for write in host.writes if write.root is memory]
        in_place = use.role in ("result", "condition") and all(w.updates(load) and not w.atomic for w in own)
        return bool(own) and not in_place

    def _updates(self, value: Value, uses: dict[Use, int]) -> dict[Use, int]:
        """The uses of a stored load in `y[i] += v`. They read memory again, so that repeated indices accumulate."""
        if not isinstance(value, Load):
            return {}
        blocked = {use.host for use in uses if self._is_clobbered(value, use)}
        hosts = {use.host for use in uses if any(write.updates(value) for write in use.host.writes)} - blocked
        hosts = {host for host in hosts if value not in host.stores}
        for host in hosts:
            host.reloads.append(value)
        return {use: depth for use, depth in uses.items() if use.host in hosts}

    def _outside_loops(self, place: Place, earliest: Place) -> Place:
        """`place`, moved out of every loop that starts after `earliest`."""
        for length in range(1, len(place), 2):
            if place[:length] in self._loops and earliest[: length + 1] != place[: length + 1]:
                return place[:length]
        return place

    def _buffer(self, value: Value, is_operand: bool) -> Memory:
        if value.dtype is DType.i32 and not is_operand:
            return buffer_for(value, _name(value), value.axes)
        # A microkernel broadcasts only whole words. A dot unit makes them from narrow numbers, if it can tell them.
        is_bf16 = isinstance(value, Convert) and value.to is DType.bf16 and is_operand and self._multiplies_bf16
        buffer = Memory.over(_name(value), DType.bf16 if is_bf16 else value.dtype, value.axes)
        buffer.contents = interval(value) if value.dtype is DType.i32 else None
        return buffer

    def _store(self, value: Value, uses: dict[Use, int]) -> Use:
        buffer = self._buffer(value, any(use.role == "operand" for use in uses))
        self.buffers[value] = buffer
        first = min(uses, key=lambda use: (use.host.place, use.host.order))
        place = first.host.place
        for use in uses:  # out to the block that holds them all
            while use.host.place[: len(place) - 1] != place[:-1]:
                place = place[:-2]
        place = value.place if isinstance(value, Load) else self._outside_loops(place, value.place)
        if (
            not isinstance(value, Load | Accumulation)
            and (first.host.place, first.role, first.axes) == (place, "core", value.axes)
            and all(use == first or use.host is not first.host for use in uses)
            and uses[first] < _DEEPEST
        ):
            first.host.stores.append(value)  # the reduction that needs it first stores it on the way
            return first
        span = value.span or first.host.span
        host = Host(place, value.serial, span, Nest(span, value.axes, [Write.into(buffer, value)]))
        host.stores.append(value)
        self.added.setdefault(place, []).append(host)
        return Use(host, value.axes, "result")


def _operand_use(value: Value, arg: Value, use: Use) -> Use:
    if isinstance(value, Accumulation):
        is_reused = value.op == "dot" and any(axis not in arg.axes for axis in varying(value.axes))
        return Use(use.host, merged(use.axes, value.over), "operand" if is_reused else "core")
    if isinstance(value, Load) and arg is not value.fallback:
        return use._replace(role="index")
    if use.role == "operand":
        return use._replace(role="core")
    return use


def _name(value: Value) -> str:
    if value.name:
        return value.name
    return value.op if isinstance(value, Apply | Accumulation) else "tile"


def _site(value: Value) -> str:
    return f"line {value.span.line} {_name(value)}" if value.span else _name(value)
