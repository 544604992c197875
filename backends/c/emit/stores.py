"""Stores of scalars and vectors, whose indices are already offsets."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

from tilewright.backends.c.emit.values import Values
from tilewright.backends.c.graph.algebra import apply, conjuncts, truth, value_of
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.statements import Write
from tilewright.backends.c.graph.values import ONE, Lane, Value


def store_all(code: Values, writes: Sequence[Write], lane: Lane | None) -> None:
    lanes = lane.lanes if lane else 1
    writes = [w._replace(condition=None) if w.condition is truth(True) else w for w in writes]
    done: set[int] = set()
    for i, write in enumerate(writes):
        if i in done or write.condition is truth(False):
            continue
        value = code.vector(write.value, lanes)
        if not isinstance(write.target, Memory):
            code.line(f"{code.text(write.target)} = {value};")
        elif lane and (group := _interleaved(write, writes, lane)):
            done.update(group)
            pointer = code.address(write.target, write.indices[0] - write.indices[0].part([lane]))
            values = [code.vector(writes[member].value, lanes) for member in group]
            code.line(code.vectors.store_interleaved(pointer, values, write.target.dtype, lanes) + ";")
        else:
            _store(code, write, write.target, value, lane)


def _interleaved(first: Write, writes: Sequence[Write], lane: Lane) -> list[int]:
    """The positions of the stores that fill the gaps between the lanes of `first`, itself included."""
    stride = first.indices[0].slope(lane)
    if lane.count or stride is None or stride.constant not in (2, 3, 4):
        return []
    plain = {w.indices[0]: i for i, w in enumerate(writes) if w.target is first.target and not w.condition}
    group = [plain.get(first.indices[0] + i, -1) for i in range(stride.constant or 0)]
    return [] if first.condition or -1 in group else group


def _store(code: Values, write: Write, memory: Memory, value: str, lane: Lane | None) -> None:
    vectors, dtype, [offset] = code.vectors, memory.dtype, write.indices
    whole: Value = truth(True)
    each: Value = truth(True)
    for part in conjuncts(write.condition) if write.condition else ():
        whole, each = (whole, apply("and", each, part)) if part.lane else (apply("and", whole, part), each)
    with nullcontext() if whole is truth(True) else code.block(f"if ({code.text(whole)})"):
        if lane is None:
            pointer = code.address(memory, offset)
            if write.atomic and code.threaded and not memory.root.private:
                code.line(vectors.atomic(write.atomic, pointer, value, dtype) + ";")
                return
            if write.atomic:
                value = vectors.apply(write.atomic, dtype.compute, 1, [vectors.load(pointer, dtype, 1), value])
            code.line(vectors.store(pointer, value, dtype, 1) + ";")
            return
        moving, stride = offset.part([lane]), offset.slope(lane)
        pointer, lanes, count = code.address(memory, offset - moving), lane.lanes, code.count(lane)
        if stride == ONE and each is truth(True):
            text = vectors.store(pointer, value, dtype, lanes, None if memory.root.kind == "buffer" else count)
        elif stride == ONE:
            text = vectors.store_masked(pointer, value, code.mask(each, lane) or "", dtype, lanes)
        elif stride is not None and each is truth(True):
            text = vectors.store_strided(pointer, stride.constant or code.poly(stride), value, dtype, lanes, count)
        else:
            offsets = code.by_lanes(value_of(moving), lane)
            text = vectors.scatter(pointer, offsets, value, dtype, lanes, code.mask(each, lane))
        code.line(text + ";")
