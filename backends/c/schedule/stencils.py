"""Proposes which short reductions are written out, and which values of a stencil its points share."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.backends.c.analyses.changes import Changes
from tilewright.backends.c.analyses.stencils import Box, Stencil
from tilewright.backends.c.analyses.taps import partner, separated
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.statements import Graph, Nest
from tilewright.backends.c.graph.traversal import with_places
from tilewright.backends.c.graph.values import Accumulation, Reduce, Value, likely_points, merged, walk, without
from tilewright.backends.c.schedule.costs import operation_cost
from tilewright.backends.c.schedule.decisions import Sharing, Taps
from tilewright.backends.c.schedule.sites import sites
from tilewright.backends.c.schedule.value import Draft
from tilewright.backends.c.variant import MOST_TAPS, TINY

_MOST_WRITTEN_OUT = 1200  # operations; more would slow the C compiler

# Cycles for one vector.
_SHIFTED_LOAD = 1.0  # it straddles two cache lines
_STORE = 1.5
_COSTLY = 3.0  # more than storing a value and loading it again
_OWN_LOOP = 3.0  # and the margin that is computed twice


def propose_taps(graph: Graph, draft: Draft) -> None:
    for nest, site in sites(Nest, graph).items():
        cores = [value for value in nest.values() if isinstance(value, Reduce) and value.axes]
        if cores:
            separates = any(separated(core) for core in cores)
            is_crowded = len(cores) > 1 or separates  # a nest has room for one reduction; the others would be stored
            is_crowded = is_crowded and not _keeps_costly_terms(nest, cores)
            longest = max(_longest_to_write_out(core, is_crowded) for core in cores)
            proposal = Taps(separates, longest if _size_written_out(cores, longest) <= _MOST_WRITTEN_OUT else 0)
            draft.choose(site, proposal, any(core.dtype.is_float for core in cores), usual=Taps(False, 0))


def _keeps_costly_terms(nest: Nest, cores: list[Reduce]) -> bool:
    """Whether the nest also uses the terms of a reduction, as a softmax does. Written out, they are computed twice."""
    results = (value for write in nest.writes for value in write.results)
    outside = set(walk(results, lambda value: () if isinstance(value, Accumulation) else value.args))
    return any(
        value in outside and operation_cost(value) > _COSTLY and not set(value.axes).isdisjoint(core.over)
        for core in cores
        for value in walk(core.args)
    )


def _longest_to_write_out(core: Reduce, is_crowded: bool) -> int:
    tables = (value for value in walk(core.args) if isinstance(value, Load) and value.memory.values)
    has_table = any(set(table.axes) <= set(core.over) for table in tables)
    loads = [value for value in walk(core.args) if isinstance(value, Load)]
    slides = all(any(partner(load, tap, core.axes) for load in loads) for tap in core.over)
    longest = max(axis.fixed or MOST_TAPS + 1 for axis in core.over)
    if slides and (is_crowded or has_table) and longest <= MOST_TAPS:
        return longest
    return longest if is_crowded and likely_points(core.over) <= TINY and longest <= TINY else 0


def _size_written_out(cores: list[Reduce], longest: int) -> int:
    taps = merged(*(core.over for core in cores if all(0 < (axis.fixed or 0) <= longest for axis in core.over)))
    return sum(likely_points(set(value.axes) & set(taps)) for value in walk(cores) if value.axes)


def propose_sharing(graph: Graph, draft: Draft) -> None:
    named, changes = sites(Nest, graph), Changes(graph)
    for nest, place, _ in with_places(graph.body):
        if isinstance(nest, Nest) and nest.axes:
            stencil, chosen = Stencil(nest, place, changes), []
            # The values that have the most neighbours come first, since the others are computed from them.
            while worthwhile := [box for box in stencil.boxes().values() if _gain(box, nest) > 0]:
                box = max(worthwhile, key=lambda box: box.shifts)
                stencil.share(box)
                chosen.append(box.name)
            draft.choose(named[nest], Sharing(tuple(chosen)), usual=Sharing(()))


def _gain(box: Box, nest: Nest) -> float:
    members = [member for family in box.families for member in family.members]
    stored = [family.sample for family in box.families]
    reads = sum(likely_points(without(member.axes, nest.axes)) for member in members)
    saved = _cycles(members, nest) - _cycles(stored, nest)
    return saved - reads * _SHIFTED_LOAD - len(stored) * _STORE - _OWN_LOOP


def _cycles(roots: Iterable[Value], nest: Nest) -> float:
    """For each of the nest's points."""
    total = 0.0
    for value in walk(roots, lambda value: () if isinstance(value, Load) else value.args):
        if set(value.axes) & set(nest.axes):
            axes = merged(value.axes, value.over if isinstance(value, Accumulation) else ())
            cost = _SHIFTED_LOAD if isinstance(value, Load) else operation_cost(value)
            total += cost * likely_points(without(axes, nest.axes))
    return total
