"""How many lanes a nest can have along an axis, and whether its last vector needs a mask."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.backends.c.analyses.access import Access, accesses
from tilewright.backends.c.graph.algebra import COMPARISONS, is_narrowed_line
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.statements import Nest
from tilewright.backends.c.graph.values import Apply, Axis, Poly, Value, walk
from tilewright.backends.c.machine import Target
from tilewright.dsl.types import DType


def register_lanes(nest: Nest, axis: Axis, target: Target) -> int:
    """The lanes of the widest type that the nest computes in vectors."""
    core = nest.core
    results = [value for write in nest.kept for value in write.results]
    if core and axis in core.over:  # what follows the reduction is scalar
        results.append(core)
    else:
        results += [value for write in nest.writes for value in write.results]
    values = walk(results, lambda value: _vector_operands(value, axis))
    return min(target.lanes(value.dtype) for value in values if axis in value.leaves or value in (*results, core))


def within_blocks(lanes: int, axis: Axis, touched: Iterable[Access]) -> int:
    """Fewer lanes, if a layout's block is shorter than a vector."""
    runs = [access.contiguous_lanes(axis, lanes) for access in touched if access.memory.is_arranged]
    return min(filter(None, runs), default=lanes)


def needs_mask(nest: Nest) -> bool:
    """Buffers are padded to whole vectors, so a nest that touches nothing else may run past the last element."""
    vector, core = nest.vector, nest.core
    if vector is None or (vector.fixed is not None and vector.fixed % nest.lanes == 0):
        return False
    if core and vector in core.over:
        return True
    for access in accesses(nest):
        is_padded = access.memory.kind == "buffer" if access.is_store else access.memory.has_slack
        moves = access.is_store or vector in access.axes
        if moves and not (is_padded and access.plain and access.is_contiguous(vector)):
            return True
    return False


def _vector_operands(value: Value, axis: Axis) -> tuple[Value, ...]:
    """Those that are computed as vectors. Indices are not, nor are the sides of a comparison of coordinates."""
    if isinstance(value, Load):
        return (value.fallback,) if value.fallback else ()
    if is_narrowed_line(value, axis):
        return ()
    compares = isinstance(value, Apply) and value.op in COMPARISONS and value.args[0].dtype is DType.i64
    if compares and all(Poly.of(arg).slope(axis) is not None for arg in value.args):
        return ()
    return value.args
