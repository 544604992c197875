"""Proposes which tile values are stored in a buffer, and which are computed again where they are used."""

from __future__ import annotations

from typing import TypeGuard

from tilewright.backends.c.analyses.access import Access
from tilewright.backends.c.analyses.placement import Candidate, Placement, Use
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.statements import Check, Graph, Nest, Write
from tilewright.backends.c.graph.traversal import every
from tilewright.backends.c.graph.values import (
    Accumulation,
    Apply,
    Axis,
    Convert,
    Sum,
    Value,
    by_serial,
    likely_points,
    varying,
    walk,
    without,
)
from tilewright.backends.c.schedule.costs import operation_cost
from tilewright.backends.c.schedule.decisions import Stored
from tilewright.backends.c.schedule.value import Draft
from tilewright.backends.c.variant import SHORT, TINY
from tilewright.dsl.types import DType

_WORTH_STORING = 3.5  # cycles; about what a store, a load and a loop of its own cost for each vector
_WORTH_VECTORS = 2.0  # cycles for each element that scalar code would take
_CHEAP_UNPACKING = 8  # cycles; shifts, masks and a scale
_MOST_UNROLLED = 400  # cycles, counting shared operands at each use; a costlier value's loop may not be unrolled
_DEEPEST_COORDINATE = 8  # operations; a longer chain on coordinates is no index that an analysis could use


def propose_stores(graph: Graph, draft: Draft) -> None:
    statements: list[Nest | Check] = [*every(Nest, graph.body), *every(Check, graph.body)]
    roots = [value for statement in statements for value in statement.values()]
    costs: dict[Value, float] = {}
    indirections: dict[Value, int] = {}  # the longest chain of loads that each give the next one's index
    for value in sorted(set(roots), key=by_serial):
        if isinstance(value, Accumulation):
            costs[value], indirections[value] = 1, 0  # it has a buffer, or a nest to itself
            continue
        # An operand with fewer axes is computed far less often, or is stored for its own sake.
        costs[value] = operation_cost(value) + sum(costs[arg] for arg in value.args if arg.axes == value.axes)
        indirections[value] = isinstance(value, Load) + max((indirections[arg] for arg in value.args), default=0)

    def should_store(candidate: Candidate) -> bool:
        proposal = _is_better_stored(candidate, costs[candidate.value], indirections[candidate.value])
        is_close = proposal or (costs[candidate.value] > _WORTH_VECTORS and _is_repeated(candidate))
        others = [Stored(True), Stored(False)] if is_close and not _is_coordinate_arithmetic(candidate.value) else []
        return draft.choose(candidate.site, Stored(proposal), usual=Stored(False), others=others).stored

    Placement(graph, should_store)


def _is_better_stored(candidate: Candidate, cost: float, indirections: int) -> bool:
    value, uses = candidate.value, candidate.uses
    if isinstance(value, Accumulation):
        # In vectors along the reduced axis, what follows is scalar and so narrows nothing.
        is_along_rows = all(Access.of(v).is_contiguous(value.over[-1]) for v in walk(value.args) if _moves(v, value))
        is_narrowed = not is_along_rows and any(_is_wider(write.value, value) for write in uses[0].host.writes)
        return candidate.in_later_loop or is_narrowed
    if _is_coordinate_arithmetic(value):
        return False  # addresses and edges are derived from it, so it stays in sight
    if isinstance(value, Convert) and value.to is DType.i64 and _is_computed_i32(value.args[0]):
        return False  # its operand can be stored instead, in half the bytes
    is_index = any(use.role == "index" for use in uses)
    if is_index and indirections > 1:
        return True  # each lane of each later load would follow the whole chain again
    if isinstance(value, Load):
        scattered = all(any(index.slope(axis) is None for index in value.indices) for axis in value.axes)
        return scattered and any(use.role == "core" and _is_broadcast(value, use) for use in uses)
    if len(uses) == 1 and cost <= _MOST_UNROLLED and _is_shared_by_unrolling(value, uses[0], cost):
        return False
    if any(use.role == "operand" for use in uses):
        return True
    if cost > _WORTH_VECTORS and any(_is_scalar_scatter(use.host.writes, use.axes) for use in uses):
        return True  # it keeps its vectors
    if any(use.role == "index" and use.host.writes and use.axes != value.axes for use in uses):
        return True  # a table of indices, which a gather can use as it stands
    return _is_repeated(candidate) and cost > _WORTH_STORING


def _is_computed_i32(value: Value) -> bool:
    return value.dtype is DType.i32 and not isinstance(value, Load) and not _is_coordinate_arithmetic(value)


def _is_shared_by_unrolling(value: Value, use: Use, cost: float) -> bool:
    """Whether a reduction repeats it only for a few results, such as a point's coordinates, which share their loops."""
    core, extra = use.host.core, without(use.axes, value.axes)
    if core is None or use.role not in ("core", "operand") or not set(extra).isdisjoint(core.over):
        return False
    if use.role == "operand" and cost <= _CHEAP_UNPACKING and 1 < likely_points(extra) <= SHORT:
        return True  # a buffer of the whole operand would not stay in the cache until so few rows had used it
    return all(axis.fixed for axis in extra) and 1 < likely_points(extra) <= TINY


def _is_repeated(candidate: Candidate) -> bool:
    """Whether it would be computed more than once without a buffer."""
    is_broadcast = any(_is_broadcast(candidate.value, use) for use in candidate.uses)
    return len({use.host for use in candidate.uses}) > 1 or candidate.in_later_loop or is_broadcast


def _is_scalar_scatter(writes: list[Write], axes: tuple[Axis, ...]) -> bool:
    return any(write.atomic and not any(map(Access.of(write).is_contiguous, axes)) for write in writes)


def _moves(value: Value, core: Accumulation) -> TypeGuard[Load]:
    return isinstance(value, Load) and core.over[-1] in value.axes


def _is_wider(value: Value, other: Value) -> bool:
    """Whether the first would halve the lanes of a nest that holds both."""
    return value.dtype.size > max(DType.f32.size, other.dtype.size)


def _is_broadcast(value: Value, use: Use) -> bool:
    return varying(use.axes) != varying(value.axes)


def _is_coordinate_arithmetic(value: Value) -> bool:
    if isinstance(value, Sum):
        return True
    if value.depth >= _DEEPEST_COORDINATE:
        return False
    parts = (part for part in walk([value], lambda v: v.args if v.axes else ()) if part.axes)
    return all(isinstance(part, Axis | Sum | Apply) for part in parts)
