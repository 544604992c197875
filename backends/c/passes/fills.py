"""Drops the zeroing of an output or a scratch tensor whose every element is written before it is read."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewright.backends.c.graph.algebra import conjuncts, integer, margins
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.prove import equal, nonnegative
from tilewright.backends.c.graph.statements import (
    Block,
    Break,
    Graph,
    Loop,
    Nest,
    Range,
    Statement,
    Write,
    statements,
)
from tilewright.backends.c.graph.values import ONE, ZERO, Apply, Axis, Load, Path, Poly, Value


class _Store(NamedTuple):
    write: Write
    axes: tuple[Axis, ...]
    ranges: tuple[Range, ...]  # those around it that started after the fill
    path: Path


def drop_fills(graph: Graph) -> None:
    filled = {statement: memory for memory, statement in graph.fills.items()}

    def visit(block: Block, path: Path) -> None:
        for i, statement in enumerate(block):
            if (memory := filled.get(statement)) and _overwritten(graph, memory, block, path, i + 1):
                block[i] = Statement(statement.span)  # keeps the paths of the others
            for arm, inner in enumerate(statement.blocks):
                visit(inner, (*path, i, arm))

    visit(graph.body, ())


def _overwritten(graph: Graph, memory: Memory, block: Block, path: Path, first: int) -> bool:
    stores: list[_Store] = []
    for i in range(first, len(block)):
        writes = (w for s, _ in statements([block[i]]) if isinstance(s, Nest) for w in s.writes)
        own = [w for w in writes if isinstance(w.target, Memory) and w.target.root is memory]
        if any(write.atomic for write in own):
            return False
        if not own:
            continue
        stores += _certain_stores(block[i], (*path, i), (), memory)
        if _covers(stores, graph.facts):
            early = (load for load in graph.loads.get(memory, ()) if load.born[: len(path) + 1] <= (*path, i))
            return all(any(_feeds(store, load) for store in stores) for load in early)
    return False


def _feeds(store: _Store, load: Load) -> bool:
    """Whether a load can only see what this store has just written."""
    write = store.write
    same = write.target is load.memory and write.indices == load.indices and write.condition is None
    return same and store.path < load.born and store.path[:-1] == load.born[: len(store.path) - 1]


def _certain_stores(statement: Statement, path: Path, ranges: tuple[Range, ...], memory: Memory) -> Iterator[_Store]:
    if isinstance(statement, Nest):
        for write in statement.writes:
            if isinstance(write.target, Memory) and write.target.root is memory:
                yield _Store(write, statement.axes, ranges, path)
    elif isinstance(statement, Loop) and statement.ranges:
        inner = [s for s, _ in statements([statement])]
        nested = set(inner[1:])
        if not any(isinstance(s, Break) and s.loop not in nested for s in inner):
            for i, child in enumerate(statement.body):
                yield from _certain_stores(child, (*path, 0, i), ranges + tuple(statement.ranges), memory)


def _covers(stores: Sequence[_Store], facts: list[Poly]) -> bool:
    """Stores that differ only by constant offsets count as one, with further variables that run over the offsets."""
    families: dict[object, list[tuple[Poly, ...]]] = {}
    for store in stores:
        write = store.write
        assert isinstance(write.target, Memory)
        inside = write.target.guards(write.indices)
        needs = [margins(part) for part in conjuncts(write.condition)] if write.condition else []
        if not all(need and all(nonnegative(margin, inside) for margin in need) for need in needs):
            continue
        varying = [*store.axes, *(r.counter for r in store.ranges), *(r.axis for r in store.ranges if r.axis)]
        moving = tuple(index.part(varying) for index in write.indices)
        family = families.setdefault((write.target, moving, store.axes, store.ranges), [])
        family.append(tuple(index - part for index, part in zip(write.indices, moving)))
        if _family_covers(write.target, moving, family, store, facts):
            return True
    return False


def _family_covers(
    memory: Memory, moving: tuple[Poly, ...], offsets: list[tuple[Poly, ...]], store: _Store, facts: list[Poly]
) -> bool:
    columns = [list(dict.fromkeys(column)) for column in zip(*offsets)]
    if len(set(offsets)) != math.prod(map(len, columns)):
        return False
    unused = list(store.ranges)
    local = {leaf for r in store.ranges for leaf in (r.counter, *(r.axis.stop.atoms if r.axis else ()))}
    sweeps: dict[Value, tuple[Poly, Poly]] = {}
    seen: set[Value] = set()
    for dim, part, column in zip(memory.dims, moving, columns):
        first = column[0]
        gap = column[1] - first if len(column) > 1 else ZERO
        if column != [first + gap * i for i in range(len(column))]:
            return False
        digits = [(gap, Poly.of(len(column)))] if gap != ZERO else []
        for atom in part.atoms:
            variable = atom.args[0] if isinstance(atom, Apply) and atom.op in ("floordiv", "mod") else atom
            slope = part.slope(atom)
            if variable in local or variable in store.axes:
                sweep = sweeps.get(variable) or _sweep(variable, unused)
                if sweep is None or slope is None or atom in seen or any(other is variable for other in seen):
                    return False
                sweeps[variable] = start, stop = sweep
                if isinstance(atom, Apply):
                    divisor = Poly.of(atom.args[1])
                    others = [o for o in seen if variable in o.leaves and o.args != atom.args]
                    if start != ZERO or others or not local.isdisjoint(divisor.leaves):
                        return False
                    rounds = (divisor.atom and stop.slope(divisor.atom)) or integer("floordiv", stop, divisor)
                    if rounds * divisor != stop or (atom.op == "mod" and not _has_quotient(atom, moving)):
                        return False
                    stop = rounds if atom.op == "floordiv" else divisor
                elif any(variable in other.leaves for other in seen):
                    return False
                seen.add(atom)
                first += slope * start
                digits.append((slope, stop - start))
            elif atom.axes or not local.isdisjoint(atom.leaves):
                return False
        if any(_varies(poly, store) for poly in (first, *(slope for slope, _ in digits))):
            return False
        span = ONE
        while digits:
            fitting = [digit for digit in digits if equal(digit[0], span, facts)]
            if not fitting:
                return False
            digits.remove(fitting[0])
            span *= fitting[0][1]
        if not (nonnegative(dim.origin - first, facts) and nonnegative(first + span - dim.origin - dim.extent, facts)):
            return False
    idle = [axis.extent for axis in store.axes if axis not in sweeps]
    idle += [r.stop - r.start if r.axis or r.step == ONE else ZERO for r in unused]
    return all(nonnegative(extent - 1, facts) for extent in idle)


def _varies(poly: Poly, store: _Store) -> bool:
    """Whether it may differ from one iteration of a store's loops to the next."""
    return bool(store.ranges) and any(leaf.born >= store.ranges[0].counter.born for leaf in poly.leaves)


def _has_quotient(remainder: Apply, moving: tuple[Poly, ...]) -> bool:
    atoms = (atom for part in moving for atom in part.atoms)
    return any(isinstance(a, Apply) and a.op == "floordiv" and a.args == remainder.args for a in atoms)


def _sweep(variable: Value, ranges: list[Range]) -> tuple[Poly, Poly] | None:
    """The coordinates that a variable takes over all iterations. Takes the ranges that move it out of `ranges`."""
    if not isinstance(variable, Axis):
        for r in ranges:
            if r.counter is variable and r.axis is None and r.step == ONE:
                ranges.remove(r)
                return _widen(r.start, r.stop, ranges)
        return None
    return _widen(variable.start, variable.stop, ranges)


def _widen(start: Poly, stop: Poly, ranges: list[Range]) -> tuple[Poly, Poly] | None:
    for r in ranges[::-1]:
        if r.axis and (r.axis.start, r.axis.stop) == (start, stop):
            ranges.remove(r)
            start, stop = r.start, r.stop
    return start, stop
