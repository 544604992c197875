"""How many lanes a nest can have along an axis, and whether its last vector needs a mask."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.backends.c.analyses.access import Access, accesses
from tilewright.backends.c.analyses.widths import Widths, accumulator_type
from tilewright.backends.c.graph.memory import SLACK_BYTES, Load
from tilewright.backends.c.graph.statements import Nest
from tilewright.backends.c.graph.values import Accumulation, Axis, Reduce, Value
from tilewright.backends.c.machine import Target
from tilewright.dsl.types import DType

_MOST_REGISTERS = 4  # for one value; with more, hardly any other value would fit


def lane_bytes(nest: Nest, axis: Axis, least_bits: int) -> dict[Value, int]:
    """The width of the lanes of each value that the nest computes in vectors, if none is narrower than `least_bits`."""
    core = nest.core
    folds = isinstance(core, Reduce) and axis in core.over
    writes = nest.kept if folds else nest.kept + nest.writes  # what follows a fold is scalar
    demands = [(write.value, write.target.dtype.bits) for write in writes]
    demands += [(write.condition, 1) for write in writes if write.condition]
    demands += [(core, core.dtype.bits)] if core else []
    widths = Widths(demands, lambda value: value is core or axis in value.leaves, least_bits)
    found = {}
    for value in widths.demands:
        dtype = value.dtype
        if value in widths.steps:
            dtype = widths.steps[value].dtype
        elif isinstance(value, Accumulation):
            dtype = accumulator_type(value, least_bits)
        elif isinstance(value, Load) and dtype.is_integer:
            dtype = value.memory.dtype
        elif isinstance(value, Axis):
            continue  # it is made in whatever type its user wants
        elif dtype is DType.bool and value.args and not widths.compares_coordinates(value):
            dtype = value.args[-1].dtype
        found[value] = max(dtype.size, least_bits // 8)
    stored = (write for write in writes if write.value not in found)  # a scalar that is spread over the lanes
    return found | {w.value: max(_held(w.target.dtype).size, least_bits // 8) for w in stored}


def _held(dtype: DType) -> DType:
    return dtype.compute if dtype.is_float else dtype


def register_lanes(nest: Nest, axis: Axis, target: Target) -> int:
    """The lanes with which no value takes more than one register, and none has fewer than 32 bits."""
    return target.vector_bytes // max(lane_bytes(nest, axis, 32).values(), default=4)


def possible_lanes(nest: Nest, axis: Axis, target: Target) -> list[int]:
    """From `register_lanes` up to those with which the narrowest value fills a register."""
    touched = accesses(nest)
    options = [within_blocks(register_lanes(nest, axis, target), axis, touched)]
    while (lanes := 2 * options[-1]) <= target.vector_bytes and within_blocks(lanes, axis, touched) == lanes:
        least_bytes = target.vector_bytes // lanes
        widths = lane_bytes(nest, axis, 8 * least_bytes)
        # A mask is as wide as what it compares, so it gives no reason for more lanes.
        sizes = [size for value, size in widths.items() if value.dtype is not DType.bool or isinstance(value, Load)]
        spans = [lanes * access.memory.dtype.size for access in touched if axis in access.axes]
        if (
            least_bytes not in sizes
            or max(sizes) > _MOST_REGISTERS * least_bytes
            or max(spans, default=0) > SLACK_BYTES
        ):
            break
        options.append(lanes)
    return options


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
        is_padded = access.memory.is_padded if access.is_store else access.memory.has_slack
        moves = access.is_store or vector in access.axes
        if moves and not (is_padded and access.plain and access.is_contiguous(vector)):
            return True
    return False
