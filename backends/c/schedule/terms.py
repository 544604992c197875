"""Proposes which f32 products a matrix unit takes, with each number as three bf16 terms."""

from __future__ import annotations

from tilewright.backends.c.analyses.terms import whole_sides
from tilewright.backends.c.graph.statements import Graph, Nest
from tilewright.backends.c.graph.traversal import with_loops
from tilewright.backends.c.graph.values import likely_points, most_points, varying
from tilewright.backends.c.machine import Target
from tilewright.backends.c.schedule.decisions import Terms
from tilewright.backends.c.schedule.sites import sites
from tilewright.backends.c.schedule.units import best_unit
from tilewright.backends.c.schedule.value import Draft
from tilewright.backends.c.variant import MIDDLE
from tilewright.dsl.types import DType

# These are estimates from the unit's rate and the caches' sizes. None has been timed on AMX.
LEAST_SIDE = 128  # rows, columns and steps; with fewer, splitting the operands takes what the unit gains
# The terms of a tile's rows, for one chunk, and its partial sums should stay in L2.
CHUNK = 256
MOST_ROWS = 384
MOST_COLUMNS = 512


def propose_terms(graph: Graph, draft: Draft) -> None:
    named = sites(Nest, graph)
    for nest, loops in with_loops(graph.body):
        if isinstance(nest, Nest) and suits_terms(nest, graph.target) and whole_sides(nest, loops):
            draft.choose(named[nest], Terms(LEAST_SIDE), sums_floats=True)


def suits_terms(nest: Nest, target: Target) -> bool:
    """As far as is known before the call."""
    core, vector = nest.core, nest.vector
    if not (target.terms_unit and nest.rows and vector and core) or core.dtype is not DType.f32:
        return False
    sides = (nest.rows, (vector,), core.over)
    if len(varying(core.over)) != 1 or any(likely_points(s) <= MIDDLE or most_points(s) < LEAST_SIDE for s in sides):
        return False
    other = best_unit(nest, vector, nest.rows, target)
    return other is None or other.speed < target.terms_unit.speed
