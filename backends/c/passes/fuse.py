"""Decides which tile values get a buffer and a nest of their own. All others are computed where they are used."""

from __future__ import annotations

import bisect
import math
from typing import NamedTuple

from tilewright.backends.c.graph.algebra import Rewrite, substitution
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.prove import multiple, nonnegative
from tilewright.backends.c.graph.statements import Allocate, Block, Check, Graph, Loop, Nest, Statement, Write
from tilewright.backends.c.graph.values import (
    Apply,
    Axis,
    Convert,
    Leaf,
    Load,
    Path,
    Poly,
    Reduce,
    Sum,
    Value,
    by_serial,
    merged,
    walk,
)
from tilewright.backends.c.passes.costs import operation_cost
from tilewright.dsl.diagnostics import Span

_CHEAP = 3.5  # computing a value again that costs no more than this is better than storing it
_DEEPEST = 40
_LAST = math.inf


class _Host:
    """Where values are computed: a nest or a check, perhaps one that is yet to be made."""

    def __init__(self, path: Path, order: float, span: Span, nest: Nest | None) -> None:
        self.path = path
        self.order = order  # among those at one path
        self.span = span
        self.nest = nest
        self.writes = nest.writes if nest else []
        self.core: Reduce | None = None
        self.own: list[Value] = []  # stored values that it computes itself


class _Site(NamedTuple):
    host: _Host
    axes: tuple[Axis, ...]  # of the loops around it
    role: str  # "result", "core", "operand" (of a dot that reuses it) or "index"


def fuse(graph: Graph) -> None:
    _Fusion(graph).run()


class _Fusion:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.at: dict[Path, Statement] = {}
        self.writes: dict[Memory, list[Path]] = {}
        self.sites: dict[Value, dict[_Site, int]] = {}  # with the depth of the operations above it
        self.hosts: dict[Statement, _Host] = {}
        self.added: dict[Path, list[_Host]] = {}
        self.buffers: dict[Value, Memory] = {}

    def run(self) -> None:
        self.survey(self.graph.body, ())
        values = sorted((value for value in walk(self.sites) if value.axes or value.args), key=by_serial)
        costs: dict[Value, float] = {}
        for value in values:
            # An operand with fewer axes is computed far less often, or is stored for its own sake.
            inputs = (
                0 if isinstance(value, Reduce) else sum(costs.get(a, 0) for a in value.args if a.axes == value.axes)
            )
            costs[value] = min(100, inputs + (1 if isinstance(value, Reduce) else operation_cost(value)))
        for value in reversed(values):
            if value in self.sites:
                self.decide(value, costs[value])
        self.rebuild(self.graph.body, ())

    def survey(self, block: Block, path: Path) -> None:
        _merge_stores(block, path, self.graph)
        for i, statement in enumerate(block):
            here = (*path, i)
            self.at[here] = statement
            if isinstance(statement, Nest):
                self.hosts[statement] = host = _Host(here, _LAST, statement.span, statement)
                for write in statement.writes:
                    if isinstance(write.target, Memory):
                        self.writes.setdefault(write.target.root, []).append(here)
                    for value in write.index_atoms:
                        self.use(value, _Site(host, statement.axes, "index"), 0)
                    if write.condition:  # it may excuse an index, so it must be what the check saw
                        self.use(write.condition, _Site(host, statement.axes, "condition"), 0)
                    self.use(write.value, _Site(host, statement.axes, "result"), 0)
            elif isinstance(statement, Check):
                self.hosts[statement] = host = _Host(here, _LAST, statement.span, None)
                for value in statement.operands():
                    self.use(value, _Site(host, statement.axes, "index"), 0)
            for arm, inner in enumerate(statement.blocks):
                self.survey(inner, (*here, arm))

    def use(self, value: Value, site: _Site, depth: int) -> None:
        sites = self.sites.setdefault(value, {})
        sites[site] = max(depth, sites.get(site, 0))

    def decide(self, value: Value, cost: float) -> None:
        """Users are decided first, so `value` has all of its sites."""
        sites = self.sites[value]
        if value.axes and not isinstance(value, Leaf) and self.must_store(value, sites, cost):
            sites = {self.store(value, list(sites)): 0}
        for site, depth in sites.items():
            if isinstance(value, Reduce):
                site.host.core = value
                axes = merged(site.axes, value.over)
                for arg in value.args:
                    reused = value.op == "dot" and any(a.fixed != 1 and a not in arg.axes for a in value.axes)
                    self.use(arg, _Site(site.host, axes, "operand" if reused else "core"), depth + 1)
                continue
            inner = site._replace(role="core") if site.role == "operand" else site
            for arg in value.args:
                indexes = isinstance(value, Load) and arg is not value.fallback
                self.use(arg, site._replace(role="index") if indexes else inner, depth + 1)

    def must_store(self, value: Value, sites: dict[_Site, int], cost: float) -> bool:
        first = next(iter(sites))
        if isinstance(value, Load) and any(self.spoilt(value, site) for site in sites):
            return True
        if isinstance(value, Reduce):
            host = first.host
            alone = len(sites) == 1 and first.role == "result" and host.core is None and value.op != "cumsum"
            plain = not any(write.atomic or _is_wider(write.value, value) for write in host.writes)
            return not (alone and plain and _varying(first.axes) == _varying(value.axes) and self.near(value, host))
        if max(sites.values()) > _DEEPEST:
            return True
        if _is_coordinate_arithmetic(value):
            return False
        if isinstance(value, Load):
            scattered = all(any(index.slope(axis) is None for index in value.indices) for axis in value.axes)
            return scattered and any(site.role == "core" and _is_broadcast(value, site) for site in sites)
        if any(site.role == "operand" for site in sites):
            return True
        narrows = isinstance(value, Convert) and _is_wider(value.args[0], value)
        if narrows and any(_is_broadcast(value, site) for site in sites):
            return True
        if any(site.role == "index" and site.host.nest and site.axes != value.axes for site in sites):
            return True  # a table of indices, which a gather can use as it stands
        repeated = len({site.host for site in sites}) > 1 or not self.near(value, first.host)
        return cost > _CHEAP and (repeated or any(_is_broadcast(value, site) for site in sites))

    def near(self, value: Value, host: _Host) -> bool:
        """Whether no loop lies between the place where a value can first be computed and its use."""
        return self.outside_loops(host.path, value.born) == host.path

    def outside_loops(self, path: Path, born: Path) -> Path:
        for length in range(1, len(path), 2):
            if isinstance(self.at[path[:length]], Loop) and born[: length + 1] != path[: length + 1]:
                return path[:length]
        return path

    def spoilt(self, load: Load, site: _Site) -> bool:
        """Whether a load might see other contents at `site` than where it stands in the source."""
        memory, host = load.memory.root, site.host
        writes = self.writes.get(memory, [])
        if site.role in ("index", "condition") and writes and not memory.private:
            return True  # another thread could change it between its check and its use
        end = self.outside_loops(host.path, load.born)
        end = end if end == host.path else (*end, 2)
        if bisect.bisect_left(writes, load.born) < bisect.bisect_left(writes, end):
            return True
        own = [write for write in host.writes if isinstance(write.target, Memory) and write.target.root is memory]
        in_place = site.role in ("result", "condition") and not any(write.atomic for write in own)
        return not all(in_place and w.target is load.memory and w.indices == load.indices for w in own)

    def store(self, value: Value, sites: list[_Site]) -> _Site:
        buffer = self.buffers[value] = Memory.over(value.name or getattr(value, "op", ""), value.dtype, value.axes)
        earliest = min(sites, key=lambda site: (site.host.path, site.host.order))
        path = earliest.host.path
        for site in sites:
            while site.host.path[: len(path) - 1] != path[:-1]:
                path = path[:-2]
        path = self.outside_loops(path, value.born)
        host = earliest.host
        if isinstance(value, Load):
            path = value.born
        elif (
            not isinstance(value, Reduce)
            and (host.path, earliest.role, earliest.axes) == (path, "core", value.axes)
            and all(site == earliest or site.host is not host for site in sites)
            and self.sites[value][earliest] < _DEEPEST
        ):
            host.own.append(value)  # the reduction that needs it first stores it on the way
            return earliest
        new = _Host(path, value.serial, self.graph.spans.get(value, host.span), None)
        new.own.append(value)
        new.nest = Nest(new.span, value.axes, [Write(buffer, buffer.own_indices, value)])
        self.added.setdefault(path, []).append(new)
        return _Site(new, value.axes, "result")

    def rebuild(self, block: Block, path: Path) -> None:
        result: Block = []
        for i, statement in enumerate(block):
            for host in sorted(self.added.get((*path, i), []), key=lambda host: host.order):
                assert host.nest is not None
                result += self.finished(host, host.nest)
            if isinstance(statement, Nest | Check):
                result += self.finished(self.hosts[statement], statement)
            elif type(statement) is not Statement:
                result.append(statement)
            for arm, inner in enumerate(statement.blocks):
                self.rebuild(inner, (*path, i, arm))
        block[:] = result

    def finished(self, host: _Host, statement: Nest | Check) -> Block:
        if isinstance(statement, Nest):
            stored = {write.target for write in statement.writes}
            buffers = [(value, self.buffers[value]) for value in host.own]
            statement.kept = [Write(b, b.own_indices, value) for value, b in buffers if b not in stored]
        statement.rewrite(
            Rewrite(lambda v: self.buffers[v].whole() if v in self.buffers and v not in host.own else None)
        )
        return [*(Allocate(host.span, self.buffers[value]) for value in host.own), statement]


def _varying(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    return tuple(axis for axis in axes if axis.fixed != 1)


def _is_wider(value: Value, other: Value) -> bool:
    """Whether the first would halve the lanes of a nest that holds both."""
    return value.dtype.size > max(4, other.dtype.size)


def _is_broadcast(value: Value, site: _Site) -> bool:
    return _varying(site.axes) != _varying(value.axes)


def _is_coordinate_arithmetic(value: Value) -> bool:
    """Such values stay in sight, because addresses and edges are derived from them."""
    if isinstance(value, Sum):
        return True
    parts = (part for part in walk([value], lambda v: v.args if v.axes else ()) if part.axes)
    return value.depth < 8 and all(isinstance(part, Axis | Sum | Apply) for part in parts)


def _merge_stores(block: Block, path: Path, graph: Graph) -> None:
    """Moves each store into the nest of the next, where no element can tell, so that they share their work."""
    previous = -1
    for i, later in enumerate(block):
        if isinstance(later, Check):
            continue
        earlier = block[previous] if previous >= 0 else None
        if isinstance(earlier, Nest) and isinstance(later, Nest) and later.axes and _can_merge(earlier, later):
            targets = (write.target.root for write in earlier.writes if isinstance(write.target, Memory))
            loads = (load for target in targets for load in graph.loads.get(target, ()))
            if not any((*path, previous) < load.born <= (*path, i) for load in loads):
                later.writes[:0] = earlier.writes
                block[previous] = Statement(earlier.span)
        previous = i


def _can_merge(earlier: Nest, later: Nest) -> bool:
    writes = earlier.writes + later.writes
    if earlier.axes != later.axes or len(writes) > 64 or any(write.atomic for write in writes):
        return False
    targets = {write.target.root for write in writes if isinstance(write.target, Memory)}
    if any(load.memory.root in targets for load in earlier.loads + later.loads):
        return False
    return all(_disjoint(a, b, earlier.axes) for a in earlier.writes for b in later.writes)


def _disjoint(a: Write, b: Write, axes: tuple[Axis, ...]) -> bool:
    assert isinstance(a.target, Memory) and isinstance(b.target, Memory)
    if a.target is not b.target:
        return a.target.root is not b.target.root
    elsewhere = substitution({axis: Axis(axis.name, axis.start, axis.stop, axis.hint) for axis in axes})
    for first, second in zip(a.indices, b.indices):
        if not (first.tame and second.tame):
            continue
        gap, period = (second - first).constant, multiple(first.part(axes))
        if gap and (not period or gap % period):
            return True
        distance: Poly = second.map(elsewhere) - first
        if nonnegative(distance - 1) or nonnegative(-distance - 1):
            return True
    return False
