"""Turns each load whose lanes are unevenly spaced into a gather, whose offsets and bounds are computed in vectors."""

from __future__ import annotations

from tilewright.backends.c.analyses.access import Access, lane_pattern
from tilewright.backends.c.graph.addresses import offset_of
from tilewright.backends.c.graph.algebra import (
    Rewrite,
    all_of,
    apply,
    compare,
    constant,
    gather,
    resize,
    truth,
    value_of,
)
from tilewright.backends.c.graph.loops import Assign, Store
from tilewright.backends.c.graph.memory import Load, Shuffled
from tilewright.backends.c.graph.statements import Declare, Graph
from tilewright.backends.c.graph.traversal import with_loops
from tilewright.backends.c.graph.values import ONE, Lane, Value
from tilewright.dsl.types import DType


def form_gathers(graph: Graph) -> None:
    def rule(value: Value) -> Value | None:
        if not value.lane or not value.reads:
            return value
        if isinstance(value, Load):
            shuffled = _shuffled(value, value.lane)
            return shuffled or _gathered(value, value.lane, rewrite, graph.target.vector_bytes) or value
        return None

    rewrite = Rewrite(rule)
    for s, _ in with_loops(graph.body):
        if isinstance(s, Store):
            s.writes = [write.rewritten(rewrite)._replace(indices=write.indices) for write in s.writes]
        elif isinstance(s, Assign | Declare) and s.value:
            s.value = rewrite(s.value)


def _shuffled(load: Load, lane: Lane) -> Value | None:
    """Where the lanes' offsets are a pattern of small constants, as those of `x[k // 2]` are."""
    offset = offset_of(load.memory, load.indices)
    if load.guards or lane.count or offset.slope(lane) is not None or not (picks := lane_pattern(offset, lane)):
        return None
    return Shuffled(load, offset - offset.part([lane]) + min(picks), tuple(pick - min(picks) for pick in picks))


def _gathered(load: Load, lane: Lane, rewrite: Rewrite, vector_bytes: int) -> Value | None:
    offset = offset_of(load.memory, load.indices)
    stride, guards = offset.slope(lane), [guard for guard in load.guards if value_of(guard).lane]
    is_one_run = stride == ONE and all(guard.bounded and guard.slope(lane) in (ONE, -ONE) for guard in guards)
    if (stride is not None and not guards) or is_one_run or not load.memory.root.has_i32_offsets:
        return None
    # Wherever an element exists, its offset fits. So the low bits of the offset are all that is needed.
    is_inside = rewrite(all_of(compare("ge", guard, 0) for guard in load.guards))
    is_look_up = Access.of(load).is_short_table(lane.lanes) and lane.lanes <= vector_bytes
    offsets = resize(rewrite(value_of(offset)), DType.u8 if is_look_up else DType.i32)
    elements = gather(load, offsets, truth(True) if is_look_up else is_inside)
    if elements.lane is None:  # all lanes are at one offset, and their bounds have folded
        return None
    if is_look_up:
        return apply("where", is_inside, elements, rewrite(load.fallback)) if load.fallback else elements
    if is_inside is truth(True) or load.fallback is None or load.fallback is constant(0, load.dtype):
        return elements
    return apply("where", is_inside, elements, rewrite(load.fallback))
