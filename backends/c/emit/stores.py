"""Stores of scalars and vectors, whose indices are already offsets."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.function import Function
from tilewright.backends.c.emit.vectors import Vectors
from tilewright.backends.c.graph.algebra import all_of, conjuncts, truth, value_of
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Write
from tilewright.backends.c.graph.values import ONE, Lane, Value, walk

_INTERLEAVED_STRIDES = (2, 3, 4)  # as `Vectors.store_interleaved` takes
_MOST_PENDING = 8  # stores whose operands can all wait in registers


def store_all(code: Function, writes: Sequence[Write], lane: Lane | None) -> None:
    lanes = lane.lanes if lane else 1
    writes = [w._replace(condition=None) if w.condition is truth(True) else w for w in writes]
    _compute_before_overwriting(code, writes)
    if 1 < len(writes) <= _MOST_PENDING and not any(write.condition for write in writes):
        _compute_together(code, writes)
    done: set[int] = set()
    for i, write in enumerate(writes):
        if i in done or write.condition is truth(False):
            continue
        value = code.vector(write.value, lanes)
        if not isinstance(write.target, Memory):
            code.assign(code.value(write.target), value)
        elif lane and (group := _interleaved(write, writes, lane)):
            done.update(group)
            pointer = code.address(write.target, write.indices[0] - write.indices[0].part([lane]))
            values = [code.vector(writes[member].value, lanes) for member in group]
            code.do(_vectors_for(code, write).store_interleaved(pointer, values, write.target.dtype, lanes))
        else:
            _store(code, write, write.target, value, lane)


def _compute_before_overwriting(code: Function, writes: Sequence[Write]) -> None:
    """Every write sees memory as it was before the first."""
    targets = {write.root for write in writes}
    results = [value for write in writes for value in write.results]
    if len(targets) > 1 and any(isinstance(value, Load) and value.memory.root in targets for value in walk(results)):
        for result in results:
            code.value(result)


def _compute_together(code: Function, writes: Sequence[Write]) -> None:
    """The C compiler moves no load above a store, so stores between the values would keep it from overlapping them."""
    for write in writes:
        for value in (write.value, *(atom for atom in write.index_atoms if atom.reads and not atom.lane)):
            code.value(value)


def _vectors_for(code: Function, write: Write) -> Vectors:
    return code.vectors.narrow if write.value.dtype.bits < 32 else code.vectors


def _interleaved(first: Write, writes: Sequence[Write], lane: Lane) -> list[int]:
    """The positions of the stores that fill the gaps between the lanes of `first`, itself included."""
    stride = first.indices[0].constant_slope(lane)
    if lane.count or first.condition or stride not in _INTERLEAVED_STRIDES:
        return []
    alike = (first.target, first.value.dtype, None)
    plain = {w.indices[0]: i for i, w in enumerate(writes) if (w.target, w.value.dtype, w.condition) == alike}
    offsets = [first.indices[0] + i for i in range(stride or 0)]
    return [plain[offset] for offset in offsets] if all(offset in plain for offset in offsets) else []


def _store(code: Function, write: Write, memory: Memory, value: c.Expr, lane: Lane | None) -> None:
    parts = conjuncts(write.condition) if write.condition else []
    for_all = all_of(part for part in parts if not part.lane)
    loads_late = any(atom.mutable and atom.reads for atom in write.index_atoms)  # and so only under the condition
    if not lane and for_all.reads and not loads_late and not _is_contended(code, write):
        code.do(_scalar_store(code, write, memory, value, _place_or_spare(code, write, memory, for_all)))
        return
    with nullcontext() if for_all is truth(True) else code.when(code.value(for_all)):
        if lane:
            code.do(_vector_store(code, write, memory, value, all_of(part for part in parts if part.lane), lane))
        else:
            code.do(_scalar_store(code, write, memory, value, code.address(memory, write.indices[0])))


def _is_contended(code: Function, write: Write) -> bool:
    return bool(write.atomic and code.task and write.root and not write.root.private)


def _place_or_spare(code: Function, write: Write, memory: Memory, wanted: Value) -> c.Expr:
    """A branch on data is often mispredicted, so an unwanted store goes to a spare element instead."""
    element, start, offset = code.vectors.element(memory.dtype), code.address(memory), code.poly(write.indices[0])
    spare = c.unary("&", code.declare(element, "spare", 0, mutable=True))
    place = code.vectors.place_or_spare(code.value(wanted), start, offset, spare, memory.dtype)
    return code.declare(f"{element} *", "place", place)


def _scalar_store(code: Function, write: Write, memory: Memory, value: c.Expr, pointer: c.Expr) -> c.Expr:
    vectors, dtype = code.vectors, memory.dtype
    if write.atomic and _is_contended(code, write):
        return vectors.atomic(write.atomic, pointer, value, dtype)
    if write.atomic:
        value = vectors.apply(write.atomic, dtype.compute, 1, [vectors.load(pointer, dtype, 1), value])
    return vectors.store(pointer, value, dtype, 1)


def _vector_store(code: Function, write: Write, memory: Memory, value: c.Expr, wanted: Value, lane: Lane) -> c.Expr:
    vectors, dtype, lanes, [offset] = _vectors_for(code, write), memory.dtype, lane.lanes, write.indices
    moving, stride = offset.part([lane]), offset.slope(lane)
    pointer, count = code.address(memory, offset - moving), code.count(lane)
    if write.atomic:  # no other thread has these elements
        old = vectors.load(pointer, dtype, lanes, count)
        value = vectors.apply(write.atomic, dtype, lanes, [old, value])
    if wanted is truth(True) and stride == ONE:
        return vectors.store(pointer, value, dtype, lanes, None if memory.is_padded else count)
    if wanted is truth(True) and stride is not None:
        return vectors.store_strided(pointer, stride.constant or code.poly(stride), value, dtype, lanes, count)
    mask = code.mask(wanted, lane)
    if stride == ONE and mask is not None:
        return vectors.store_masked(pointer, value, mask, dtype, lanes)
    return vectors.scatter(pointer, code.by_lanes(value_of(moving), lane), value, dtype, lanes, mask)
