"""Proposes a buffer for each load and store whose elements are far apart along its nest's vector axis."""

from __future__ import annotations

from tilewright.backends.c.analyses.access import Access
from tilewright.backends.c.analyses.transposes import (
    as_transpose,
    is_far_apart,
    stageable_loads,
    transpose_in,
    transpose_out,
)
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.statements import Graph, Nest, Transpose
from tilewright.backends.c.graph.values import ONE, ZERO, Axis, likely_points, without
from tilewright.backends.c.schedule.costs import NARROWEST_TRANSPOSE, worthwhile_transpose
from tilewright.backends.c.schedule.decisions import Staging
from tilewright.backends.c.schedule.sites import load_names, sites, write_names
from tilewright.backends.c.schedule.value import Draft

_REPEATS = 8  # uses of a scattered vector that repay putting it together once, in a buffer


def propose_staging(graph: Graph, draft: Draft) -> None:
    for nest, site in sites(Nest, graph).items():
        if nest.vector and not nest.folded:  # a buffer along the vector axis would tear the folded channels apart
            draft.choose(site, _staging(nest, nest.vector, graph), usual=Staging())


def _staging(nest: Nest, vector: Axis, graph: Graph) -> Staging:
    if len(nest.writes) == 1 and _pays(as_transpose(nest.span, nest.axes, nest.writes[0], graph)):
        return Staging(is_transpose=True)

    def needs_transpose(access: Access) -> bool:
        return is_far_apart(access, vector, nest.lanes) and bool(worthwhile_transpose(access, vector, nest.lanes))

    transposed, gathered = [], []
    for load in stageable_loads(nest):
        if needs_transpose(Access.of(load)) and _pays(transpose_in(load, nest, graph)):
            transposed.append(load)
        elif _is_reassembled(load, vector, nest):
            gathered.append(load)
    stores = [
        position
        for position, write in enumerate(nest.writes)
        if write.root and needs_transpose(Access.of(write)) and _pays(transpose_out(write, nest, graph))
    ]
    loads = load_names(nest)
    return Staging(False, loads.of_each(transposed), loads.of_each(gathered), write_names(nest).of_each(stores))


def _pays(copy: Transpose | None) -> bool:
    return copy is not None and min(copy.across.hint, likely_points(copy.along)) >= NARROWEST_TRANSPOSE


def _is_reassembled(load: Load, vector: Axis, nest: Nest) -> bool:
    """Whether the nest would put the same vectors together from scattered elements again and again."""
    if vector not in load.axes or load.fallback or likely_points(without(nest.axes, load.axes)) < _REPEATS:
        return False
    return Access.of(load).stride(vector, nest.lanes) not in (ZERO, ONE)
