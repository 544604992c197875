"""What the microkernel can do with the operands and the result of a dot."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.c.analyses.access import Access, has_clamp
from tilewright.backends.c.graph.addresses import even_stride
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Loop, Nest, Product
from tilewright.backends.c.graph.traversal import written
from tilewright.backends.c.graph.values import ONE, Apply, Axis, Symbol, Value, by_serial, varying, walk
from tilewright.dsl.types import DType

MOST_KEYS = 16  # as TW_MOST_KEYS in emit/support.h


def operands(nest: Nest, vector: Axis) -> tuple[Value, Value]:
    """The one that is read in vectors, and the one that is broadcast."""
    assert nest.core is not None
    left, right = nest.core.args
    return (left, right) if vector in left.axes else (right, left)


def possible_rows(nest: Nest, vector: Axis) -> tuple[Axis, ...]:
    """The axes of a register tile's rows, if the core is a dot that can have one."""
    core = nest.core
    if not core or core.op != "dot" or nest.kept or vector not in nest.axes or not varying(core.over):
        return ()
    holders = [arg for arg in core.args if vector in arg.axes]
    if len(holders) != 1:
        return ()
    return tuple(axis for axis in varying(nest.axes) if axis not in holders[0].axes)


def is_in_panels(operand: Value, vector: Axis) -> bool:
    return isinstance(operand, Load) and Access.of(operand).is_uneven(vector)


def can_read_vectors(operand: Value, vector: Axis, reduced: Sequence[Axis], panel: int) -> bool:
    """Whether whole panels can be read where the operand lies."""
    if not isinstance(operand, Load) or operand.fallback:
        return False
    access = Access.of(operand)
    if access.stride(vector, panel) != ONE or not access.separable(reduced, [vector]):
        return False
    return not any(atom.reads or vector in atom.axes for atom in access.offset.atoms if has_clamp(atom))


def can_broadcast(operand: Value, rows: Sequence[Axis], reduced: Sequence[Axis]) -> bool:
    """Whether scalars can be read where the operand lies."""
    if not isinstance(operand, Load) or operand.fallback or operand.memory.dtype is not operand.dtype:
        return False
    return Access.of(operand).separable(rows, reduced)


def is_even_run(product: Product, run: Sequence[Axis]) -> bool:
    """Whether both operands move by one stride along these reduced axes."""
    accesses = Access.of(product.broadcast), Access.of(product.vector)
    return all(even_stride(access.offset, run) is not None and access.separable(run) for access in accesses)


def can_store_directly(nest: Nest, panel: int) -> bool:
    """Whether the nest is only `=` or `+=` of its dot, into whole panels."""
    core, vector, write = nest.core, nest.vector, nest.writes[0]
    assert core is not None and vector is not None
    if len(nest.writes) > 1 or write.condition or write.atomic or not isinstance(write.target, Memory):
        return False
    store = Access.of(write)
    if write.target.dtype is not core.dtype or store.stride(vector, panel) != ONE:
        return False
    if not store.separable(nest.rows, [vector]) or any(atom.reads or has_clamp(atom) for atom in store.offset.atoms):
        return False
    value = write.value
    if isinstance(value, Apply) and value.op == "add" and core in value.args:
        old = value.args[1] if value.args[0] is core else value.args[0]
        return isinstance(old, Load) and write.updates(old) and not old.guards
    return value is core


def reuse_keys(operand: Value, axes: Sequence[Axis], loops: Sequence[Loop]) -> tuple[Symbol, ...] | None:
    """The scalars that decide what a packed copy holds, if a later iteration of the same thread can use it again."""
    threaded = next((i for i, loop in enumerate(loops) if loop.threaded), None)
    if threaded is None:
        return None
    loads = [value for value in walk([operand]) if isinstance(value, Load)]
    sources = {load.memory.root for load in loads}
    if any(memory.private for memory in sources) or sources & written(loops[threaded].body):
        return None
    leaves = operand.leaves.union(*(axis.start.leaves | axis.stop.leaves for axis in axes))
    views = (load for load in loads if load.memory is not load.memory.root)  # their strides may change as the loop runs
    leaves = leaves.union(*(Access.of(load).offset.leaves for load in views))
    keys = tuple(sorted((leaf for leaf in leaves if isinstance(leaf, Symbol)), key=by_serial))
    if len(keys) > MOST_KEYS or any(key.dtype is not DType.i64 for key in keys):
        return None
    comes_again = any(r.repeats and r.counter not in keys for loop in loops[threaded:] for r in loop.ranges)
    return keys if comes_again else None
