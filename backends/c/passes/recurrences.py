"""Takes a `for` in blocks of steps, with a buffer for the block of each tensor that it walks along."""

from __future__ import annotations

from tilewright.backends.c.analyses.recurrences import Walk, walks
from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.algebra import Rewrite, integer
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.pieces import cut
from tilewright.backends.c.graph.statements import Allocate, Block, Graph, Loop, Nest, Write
from tilewright.backends.c.graph.traversal import every, replace_each
from tilewright.backends.c.graph.values import ZERO, Axis, Poly, Value, merged
from tilewright.backends.c.schedule.decisions import Blocked
from tilewright.backends.c.schedule.sites import decided
from tilewright.backends.c.schedule.value import Schedule


def block_recurrences(graph: Graph, schedule: Schedule) -> None:
    steps = {loop: decision.steps for loop, decision in decided(Loop, Blocked, graph, schedule).items()}
    replace_each(Loop, graph.body, lambda loop: [_in_blocks(loop, steps[loop]) if steps.get(loop) else loop])


def _in_blocks(loop: Loop, steps: int) -> Loop:
    found, [r] = walks(loop), loop.ranges
    direction = r.step.constant or 1
    count = integer("maximum", (r.stop - r.start) * direction, 0)
    blocks, block = cut(Axis(r.counter.name, ZERO, count, steps), Poly.of(steps), steps)
    r.start, r.stop = r.start + block.start * direction, r.start + block.stop * direction
    first = r.start if direction > 0 else r.stop + 1  # the least value of the counter in a block
    before: Block = []
    after: Block = []
    for walk in found:
        start = walk.indices[walk.dim] - r.counter + first
        span = Axis(r.counter.name, start, start + block.extent + walk.reach, steps, steps + walk.reach)
        buffer = Memory.over(f"{walk.memory.name}_block", walk.memory.dtype, (span, *walk.axes))
        before.append(Allocate(loop.span, buffer))
        if walk.is_loaded:
            source = algebra.load(walk.memory, _indices(walk, span))
            before.append(Nest(loop.span, merged(buffer.axes), [Write.into(buffer, source)]))
        if walk.stored_at is not None:
            stored = Axis(span.name, start + walk.stored_at, start + walk.stored_at + block.extent, steps, steps)
            results = algebra.load(buffer, (Poly.of(stored), *buffer.own_indices[1:]))
            after.append(
                Nest(loop.span, merged((stored, *walk.axes)), [Write(walk.memory, _indices(walk, stored), results)])
            )
        _redirect(loop, walk, buffer)
    outer = Loop(loop.span, [blocks], [*before, loop, *after])
    outer.notes.append(f"takes {steps} steps at a time, so that vectors can run across the rows")
    return outer


def _indices(walk: Walk, steps: Axis) -> tuple[Poly, ...]:
    return tuple(Poly.of(steps) if dim == walk.dim else index for dim, index in enumerate(walk.indices))


def _redirect(loop: Loop, walk: Walk, buffer: Memory) -> None:
    def in_buffer(indices: tuple[Poly, ...]) -> tuple[Poly, ...]:
        return (indices[walk.dim], *buffer.own_indices[1:])

    def rule(value: Value) -> Value | None:
        if isinstance(value, Load) and value.memory is walk.memory:
            return rewrite.reload(value, buffer, in_buffer(value.indices), ())
        return None

    rewrite = Rewrite(rule)
    for nest in every(Nest, loop.body):
        nest.rewrite(rewrite)
        nest.writes = [
            Write(buffer, in_buffer(w.indices), w.value) if w.target is walk.memory else w for w in nest.writes
        ]
