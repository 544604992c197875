"""Moves each store into the nest of the next, where no element can tell, so that they share their work."""

from __future__ import annotations

from tilewright.backends.c.graph.algebra import substitution
from tilewright.backends.c.graph.prove import multiple, nonnegative
from tilewright.backends.c.graph.statements import Block, Check, Graph, Nest, Nothing, Write
from tilewright.backends.c.graph.traversal import loads_in, with_places
from tilewright.backends.c.graph.values import Axis, Place

_MOST_WRITES = 64  # in one nest; each is compared with all the others


def merge_stores(graph: Graph) -> None:
    loads = loads_in(graph.body)
    latest: dict[Place, int] = {}  # in each block, the position of the last statement that does something
    for later, place, block in list(with_places(graph.body)):
        if isinstance(later, Check | Nothing):
            continue
        path, previous = place[:-1], latest.get(place[:-1])
        latest[path] = place[-1]
        earlier = None if previous is None else block[previous]
        if previous is None or not (isinstance(earlier, Nest) and isinstance(later, Nest)):
            continue
        between = (load for write in earlier.writes if write.root for load in loads.get(write.root, ()))
        if _can_merge(earlier, later) and not any((*path, previous) < load.place <= place for load in between):
            _merge(block, previous, earlier, later)


def _merge(block: Block, position: int, earlier: Nest, later: Nest) -> None:
    later.writes[:0] = earlier.writes
    block[position] = Nothing(earlier.span)


def _can_merge(earlier: Nest, later: Nest) -> bool:
    writes = earlier.writes + later.writes
    if not later.axes or earlier.axes != later.axes or len(writes) > _MOST_WRITES or any(w.atomic for w in writes):
        return False
    targets = {write.root for write in writes}
    if any(load.memory.root in targets for load in earlier.loads + later.loads):
        return False
    return all(_are_apart(a, b, earlier.axes) for a in earlier.writes for b in later.writes)


def _are_apart(a: Write, b: Write, axes: tuple[Axis, ...]) -> bool:
    if a.target is not b.target:
        return a.root is not b.root
    elsewhere = substitution({axis: Axis(axis.name, axis.start, axis.stop, axis.hint) for axis in axes})
    for first, second in zip(a.indices, b.indices):
        if not (first.bounded and second.bounded):
            continue
        gap, period = (second - first).constant, multiple(first.part(axes))
        if gap and (not period or gap % period):
            return True
        distance = second.map(elsewhere) - first
        if nonnegative(distance - 1) or nonnegative(-distance - 1):
            return True
    return False
