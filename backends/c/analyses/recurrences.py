"""Tensors that a `for` walks along their contiguous dimension, for a whole tile of rows at each step."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.backends.c.analyses.access import Access
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Break, Check, Fail, Loop, Nest, Statement, Write
from tilewright.backends.c.graph.traversal import declared_in, every, loads_in, written
from tilewright.backends.c.graph.values import ONE, Axis, Poly

_FURTHEST = 8  # steps between the accesses to one tensor, as a filter's delays are


class Walk(NamedTuple):
    """All of a loop's accesses to one tensor. They differ only by constants along one dimension."""

    memory: Memory
    dim: int
    indices: tuple[Poly, ...]  # of the hindmost
    reach: int  # how far the foremost is ahead of that
    axes: tuple[Axis, ...]
    is_loaded: bool
    stored_at: int | None  # how far the store is ahead


def walks(loop: Loop) -> list[Walk]:
    """Those whose elements can be loaded some steps early, and stored some steps late."""
    may_stop = any(isinstance(statement, Break | Fail) for statement in every(Statement, loop.body))
    if loop.parallel or len(loop.ranges) != 1 or may_stop:
        return []
    [r] = loop.ranges
    if r.axis or r.step.constant not in (1, -1) or not r.counter.bounded:
        return []
    nests = [statement for statement in loop.body if isinstance(statement, Nest)]
    others = [statement for statement in loop.body if statement not in nests]
    excluded = {*written(others), *loads_in(others), *(check.memory.root for check in every(Check, others))}
    touches: dict[Memory, list[Load | Write]] = {}
    for nest in nests:
        excluded.update(write.root for write in nest.kept if write.root)
        own: list[Load | Write] = [*nest.loads, *(write for write in nest.writes if write.root)]
        for touch in own:
            touches.setdefault(Access.of(touch).memory.root, []).append(touch)
    found = (_walk(loop, found) for root, found in touches.items() if root not in excluded and root.is_arranged)
    return [walk for walk in found if walk]


def _walk(loop: Loop, touches: list[Load | Write]) -> Walk | None:
    counter, found = loop.ranges[0].counter, [Access.of(touch) for touch in touches]
    first = found[0]
    dims = [dim for dim, index in enumerate(first.indices) if counter in index.leaves]
    if len(dims) != 1 or first.offset.slope(counter) != ONE or not first.axes:
        return None
    [dim] = dims
    fixed = [index - counter if d == dim else index for d, index in enumerate(first.indices)]
    changing = declared_in([loop])
    leaves = frozenset().union(first.offset.leaves, *(axis.extent.leaves | axis.start.leaves for axis in first.axes))
    if fixed[dim].axes or not changing.isdisjoint(leaves - {counter}) or first.memory.root in changing:
        return None
    bounds = [bound for axis in first.axes for bound in (axis.start, axis.stop)]
    if any(counter in poly.leaves for poly in fixed + bounds):
        return None
    if any(index.axes and not isinstance(index.atom, Axis) for index in fixed) or first.offset.reads:
        return None
    steps: dict[Access, int] = {}
    for touch, access in zip(touches, found):
        gaps = [(own - other).constant for own, other in zip(access.indices, first.indices)]
        step = gaps.pop(dim) if access.memory is first.memory else None
        if step is None or any(gap != 0 for gap in gaps) or not access.plain or getattr(touch, "condition", None):
            return None
        steps[access] = step
    least, stores = min(steps.values()), {step for access, step in steps.items() if access.is_store}
    if max(steps.values()) - least > _FURTHEST or len(stores) > 1:
        return None
    indices = tuple(index + least if d == dim else index for d, index in enumerate(first.indices))
    is_loaded, stored_at = not all(access.is_store for access in found), min(stores) - least if stores else None
    axes = tuple(dict.fromkeys(axis for index in indices for axis in index.axes))
    return Walk(first.memory, dim, indices, max(steps.values()) - least, axes, is_loaded, stored_at)
