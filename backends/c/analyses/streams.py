"""Loads that can be fetched ahead of their use."""

from __future__ import annotations

import math

from tilewright.backends.c.analyses.access import Access, accesses
from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.addresses import offset_of, unit_coordinates
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.statements import Loop, Nest
from tilewright.backends.c.graph.traversal import declared_in
from tilewright.backends.c.graph.values import Axis, Poly, Value, merged, varying


def vector_nests(loop: Loop) -> list[Nest]:
    return [statement for statement in loop.body if isinstance(statement, Nest) and statement.vector]


def neighbours_streams(loop: Loop, host: Nest) -> list[Load]:
    """What one nest can fetch for the others: the next iteration's for earlier nests, and this one's for later ones."""
    assert host.vector is not None
    nests = vector_nests(loop)
    innermost = next((r for r in loop.ranges[::-1] if r.repeats), loop.ranges[-1])
    variable = innermost.variable
    next_iteration = algebra.substitution({variable: algebra.value_of(innermost.step + variable)})
    not_yet_declared = declared_in(loop.body[loop.body.index(host) :])
    found, seen = [], set()
    for position, nest in enumerate(nests):
        is_earlier = position < nests.index(host)
        for access in accesses(nest):
            is_new = (access.memory, access.indices) not in seen
            seen.add((access.memory, access.indices))
            if nest is host or not is_new or (is_earlier and access.is_store):
                continue
            if set(access.axes) != set(host.all_axes) or variable not in access.offset.leaves:
                continue
            if access.memory.private or access.offset.reads or not access.is_contiguous(host.vector):
                continue
            indices = next_iteration.polys(access.indices) if is_earlier else access.indices
            units = unit_coordinates([axis for index in access.indices for axis in index.axes])
            indices = algebra.substitution(units).polys(indices)
            if not_yet_declared.isdisjoint([access.memory.root, *offset_of(access.memory, indices).leaves]):
                found.append(algebra.load(access.memory, indices))
    return found


def rows_ahead(source: Value, vector: Axis, row: Axis, rows: int) -> list[Load]:
    """The load of a later row, if the source is a tensor whose rows are contiguous and evenly spaced."""
    if not rows or not isinstance(source, Load) or source.memory.private or source.fallback:
        return []
    access = Access.of(source)
    if not access.is_contiguous(vector) or access.is_uneven(row):
        return []
    return [ahead(access, row, rows)]


def picked_rows(nest: Nest) -> list[Load]:
    """The loads of whole vectors from rows that loaded indices pick, which no hardware can foresee."""
    found = []
    for load in nest.loads if nest.vector and not nest.rows else ():
        access = Access.of(load)
        is_row = nest.vector is not None and access.plain and access.is_contiguous(nest.vector)
        if is_row and not load.memory.private and _picking_axes(load, nest):
            found.append(load)
    return found


def later_row(load: Load, nest: Nest, rows: int) -> Load:
    """One that is picked about so many later. It stays within the nest, so its own index can be loaded."""
    *outer, axis = _picking_axes(load, nest)
    if outer and axis.longest < math.inf:
        axis, rows = outer[-1], math.ceil(rows / axis.hint)
    later = algebra.value_of(algebra.integer("minimum", Poly.of(axis) + rows, axis.stop - 1))
    return algebra.load(load.memory, algebra.substitution({axis: later}).polys(load.indices))


def _picking_axes(load: Load, nest: Nest) -> list[Axis]:
    """Outermost first."""
    axes = varying(merged(*(atom.axes for atom in load.index_atoms if atom.reads)))
    return sorted((axis for axis in axes if axis.bounded), key=lambda axis: axis not in nest.axes)


def ahead(access: Access, row: Axis, rows: int) -> Load:
    later = algebra.substitution({row: algebra.value_of(Poly.of(row) + rows)})
    return algebra.load(access.memory, later.polys(access.indices))
