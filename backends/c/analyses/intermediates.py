"""Buffers that may be far larger than any tensor, as a table of all distances is, and the ways to cut them up."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.statements import Allocate, Block, Check, Declare, Nest, Statement
from tilewright.backends.c.graph.traversal import loads_in, writes_in, written
from tilewright.backends.c.graph.values import Axis, Poly, Scan, Value
from tilewright.backends.c.variant import SHORT


class Group(NamedTuple):
    """Neighbouring nests that can take an axis a piece at a time, and then need only a piece of `buffers`."""

    first: int  # the positions in the block that it spans
    last: int
    nests: list[Nest]
    buffers: list[Memory]
    others: list[Statement]  # in that span, and free to go before it


def long_axes(buffer: Memory) -> list[Axis]:
    return [axis for axis in buffer.axes if axis.is_unbounded or min(axis.longest, axis.hint) > SHORT]


def huge_buffers(block: Block) -> list[Memory]:
    """Those of a block that are outer products of long axes, which no tensor has all of, made to be reduced."""
    candidates = [s.memory for s in block if isinstance(s, Allocate) and _is_open_ended(s.memory)]
    if not candidates:
        return []
    users = _users(block)
    products: list[Memory] = []
    for buffer in candidates:
        nests = [s for s in users[buffer] if isinstance(s, Nest)]
        is_written_once = sum(write.root is buffer for write in writes_in(users[buffer])) == 1
        if is_written_once and len(nests) == len(users[buffer]) and not _has_twin(buffer, nests, candidates):
            products.append(buffer)
    # One is reduced directly, or is the source of one that is.
    huge: list[Memory] = []
    for buffer in reversed(products):
        nests = [s for s in users[buffer] if isinstance(s, Nest)]
        reduced = {axis for nest in nests if (core := nest.core) for axis in core.over if axis.is_unbounded}
        if reduced.intersection(buffer.axes) or written(list(nests)).intersection(huge):
            huge.insert(0, buffer)
    return huge


def _is_open_ended(memory: Memory) -> bool:
    return len(long_axes(memory)) > 1 and any(axis.is_unbounded for axis in memory.axes)


def _has_twin(buffer: Memory, nests: list[Nest], candidates: list[Memory]) -> bool:
    """Whether these nests touch a tensor that is at least as large."""
    wanted = set(long_axes(buffer))
    places = [(load.memory, load.indices) for nest in nests for load in nest.loads]
    places += [(write.root, write.indices) for nest in nests for write in nest.writes if write.root]
    for memory, indices in places:
        moving = [index for index in indices if wanted.intersection(index.axes)]
        has_all = wanted.issubset(axis for index in indices for axis in index.axes)
        if memory not in candidates and has_all and len(moving) >= len(wanted):
            return True
    return False


def _users(block: Block) -> dict[Memory, Block]:
    users: dict[Memory, Block] = {}
    for statement in block:
        if isinstance(statement, Allocate):
            users[statement.memory] = []
        for memory in written([statement]) | set(loads_in([statement])):
            users.setdefault(memory, []).append(statement)
    return users


def group_along(block: Block, buffer: Memory, axis: Axis, huge: Collection[Memory]) -> Group | None:
    """The group that would shrink a buffer along an axis, if cutting that axis changes no result."""
    users = _users(block)
    # After one cut, the block is that loop's body, and a buffer from outside it must stay whole.
    own = [s.memory for s in block if isinstance(s, Allocate) and s.memory in huge]
    buffers = [buffer]
    for known in buffers:  # grows as it goes
        sharing = (other for other in own if axis in other.axes and set(users[other]) & set(users[known]))
        buffers += [other for other in sharing if other not in buffers]
    needed = {statement for memory in buffers for statement in users[memory]}
    allocations = [s for s in block if isinstance(s, Allocate) and s.memory in buffers]
    group = Group(block.index(allocations[0]), max(map(block.index, needed)), [], buffers, [])

    inputs: set[Memory | Value] = set()
    results: set[Memory | Value] = set()
    in_pieces: set[Memory] = set()  # results of which each piece is ready as soon as its turn has come
    for statement in block[group.first : group.last + 1]:
        if statement in allocations:
            continue
        if not isinstance(statement, Nest | Check | Allocate | Declare):
            return None
        reads, writes = _reads(statement), _writes(statement)
        overwrites = not writes.isdisjoint(inputs | results)
        if statement not in needed and reads.isdisjoint(results) and not overwrites:
            group.others.append(statement)
            continue
        if not isinstance(statement, Nest) or overwrites or not _can_cut(statement, axis):
            return None
        is_whole = (load.indices == load.memory.own_indices for load in statement.loads if load.memory in in_pieces)
        if not (reads & results) <= in_pieces or not all(is_whole):
            return None
        group.nests.append(statement)
        inputs |= reads
        results |= writes
        for write in statement.kept + (statement.writes if axis in statement.axes else []):
            if write.root and axis in write.root.axes and write.indices == write.root.own_indices:
                in_pieces.add(write.root)
    return group


def _can_cut(nest: Nest, axis: Axis) -> bool:
    core = nest.core
    if core and axis in core.over:
        return axis.bounded and not isinstance(core, Scan) and axis not in nest.axes
    return axis.bounded and axis in nest.axes


def _reads(statement: Nest | Check | Allocate | Declare) -> set[Memory | Value]:
    polys: list[Poly] = []
    found: set[Memory | Value] = set()
    if isinstance(statement, Allocate):
        polys += [poly for dim in statement.memory.dims for poly in (dim.origin, dim.extent)]
    elif isinstance(statement, Nest | Check):
        found.update(loads_in([statement]), (value for value in statement.values() if not value.args))
        axes = statement.all_axes if isinstance(statement, Nest) else statement.axes
        polys += [poly for axis in (*axes, *statement.axes) for poly in (axis.start, axis.stop)]
    return found.union(*(poly.leaves for poly in polys))


def _writes(statement: Statement) -> set[Memory | Value]:
    return {write.root or write.target for write in writes_in([statement])}
