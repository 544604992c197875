"""Which copies, loads and stores can go through a shuffle transpose."""

from __future__ import annotations

from tilewright.backends.c.analyses.access import SHUFFLED_STRIDES, Access, clamps
from tilewright.backends.c.graph.addresses import arrange_buffer, whole
from tilewright.backends.c.graph.algebra import value_of
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Graph, Nest, Transpose, Write
from tilewright.backends.c.graph.values import Axis, walk
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.types import DType


def as_transpose(span: Span, axes: tuple[Axis, ...], write: Write, graph: Graph) -> Transpose | None:
    """The write as a shuffle transpose, if it is a plain copy whose two sides are contiguous along different axes."""
    load, target = write.value, write.target
    if not isinstance(load, Load) or not isinstance(target, Memory) or not write.is_plain:
        return None
    source, store = Access.of(load), Access.of(write)
    lanes = graph.target.lanes(load.dtype)
    run = store.run(lanes)
    if not run or load.memory.root is target.root or store.offset.reads:
        return None
    across = run[-1]
    if source.contiguous_lanes(across, lanes) or not is_far_apart(source, across, lanes):
        return None
    if clamps([value_of(store.offset)], across):  # it is contiguous only away from the edges
        return None
    along = source.transposable(across, lanes)
    if not along or not store.separable(along, [across]):
        return None
    lanes = min(store.contiguous_lanes(across, lanes), source.contiguous_lanes(along[-1], lanes))
    return Transpose(span, axes, write, across, along, lanes)


def is_far_apart(access: Access, axis: Axis, lanes: int) -> bool:
    """Whether a vector along an axis would be put together a lane at a time."""
    stride = access.stride(axis, lanes)
    return stride is None or stride.constant not in (0, 1, *SHUFFLED_STRIDES)


def stageable_loads(nest: Nest) -> list[Load]:
    """Those that a buffer can stand in for: all but the indices of other loads, and the operands of a microkernel."""
    excluded = set(walk(atom for load in nest.loads for atom in load.index_atoms))
    if nest.rows and nest.core:
        excluded.update(walk(nest.core.args))
    return [load for load in nest.loads if load not in excluded]


def vector_buffer(name: str, dtype: DType, axes: tuple[Axis, ...], nest: Nest, graph: Graph) -> Memory:
    """A buffer that is contiguous along the nest's vector axis."""
    buffer = Memory.over(f"{name}_tile", dtype, axes)
    arrange_buffer(buffer, nest.vector, graph.vector_elements)
    return buffer


def staging_buffer(load: Load, nest: Nest, graph: Graph) -> Memory:
    """For a load. Narrow integers stay narrow if the nest has more lanes than a register of 32-bit ones."""
    is_narrow = load.dtype is DType.i32 and not load.fallback and nest.lanes > graph.target.lanes(DType.i32)
    return vector_buffer(load.memory.name, load.memory.dtype if is_narrow else load.dtype, load.axes, nest, graph)


def transpose_in(load: Load, nest: Nest, graph: Graph) -> Transpose | None:
    """The transpose that would fill a buffer for a load."""
    return as_transpose(nest.span, load.axes, Write.into(staging_buffer(load, nest, graph), load), graph)


def transpose_out(write: Write, nest: Nest, graph: Graph) -> Transpose | None:
    """The transpose that would do a store from a buffer."""
    buffer = vector_buffer(write.target.name, write.value.dtype, nest.axes, nest, graph)
    return as_transpose(nest.span, nest.axes, write._replace(value=whole(buffer)), graph)
