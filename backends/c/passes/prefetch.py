"""Lets a nest that is busy with arithmetic fetch what the other nests of its loop would wait for."""

from __future__ import annotations

from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.algebra import substitution, value_of
from tilewright.backends.c.graph.statements import Allocate, Declare, Graph, Loop, Nest, statements
from tilewright.backends.c.graph.values import ONE, Axis, Poly
from tilewright.backends.c.passes.access import Access, accesses

_BUSY = 6  # cycles for each vector


def add_prefetches(graph: Graph) -> None:
    for loop, _ in statements(graph.body):
        if isinstance(loop, Loop) and loop.ranges:
            nests = [statement for statement in loop.body if isinstance(statement, Nest) and statement.vector]
            busy = max(nests, key=lambda nest: (len(nest.all_axes), nest.cost), default=None)
            if busy and not busy.rows and busy.cost * busy.lanes >= _BUSY:
                _prefetch(loop, nests, busy)


def _prefetch(loop: Loop, nests: list[Nest], busy: Nest) -> None:
    """What earlier nests read is fetched for the next iteration, and what later ones touch, for this one."""
    assert busy.vector is not None
    moving = next((r for r in loop.ranges[::-1] if r.stop - r.start != ONE), loop.ranges[-1])
    variable = moving.axis or moving.counter
    ahead = substitution({variable: value_of(Poly.of(variable) + moving.step)})
    rest = loop.body[loop.body.index(busy) :]
    unborn = {s.symbol if isinstance(s, Declare) else s.memory for s in rest if isinstance(s, Declare | Allocate)}
    seen = set()
    for nest in nests:
        for access in accesses(nest):
            place = access.memory, access.indices
            streams = not access.memory.private and set(access.axes) == set(busy.all_axes) and place not in seen
            seen.add(place)
            direct = not any(atom.reads for atom in access.offset.atoms) and variable in access.offset.leaves
            if nest is not busy and streams and direct and access.offset.slope(busy.vector) == ONE:
                earlier = nests.index(nest) < nests.index(busy)
                units = substitution({axis: value_of(axis.start) for axis in _unit_axes(access)})
                indices = units.polys(ahead.polys(access.indices) if earlier else access.indices)
                known = unborn.isdisjoint([access.memory.root, *access.memory.offset(indices).leaves])
                if known and not (earlier and access.is_store):
                    busy.prefetches.append(algebra.load(access.memory, indices))


def _unit_axes(access: Access) -> list[Axis]:
    return [axis for index in access.indices for axis in index.axes if axis.fixed == 1]
