"""Gives each part of a threaded loop its own copy of what it updates with `atomic`, and merges the copies afterwards.

The parts depend on the sizes alone, so the result has the same bits at any number of threads. The first part updates
the tensor itself, so a loop with few updates copies nothing.
"""

from __future__ import annotations

import math

from tilewright.backends.c.analyses.work import Work
from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.algebra import apply, blocks_in, choose, compare, constant, integer, value_of
from tilewright.backends.c.graph.loops import Address, Alias
from tilewright.backends.c.graph.memory import CACHE_LINE, Dim, Memory, Strand
from tilewright.backends.c.graph.pieces import cut
from tilewright.backends.c.graph.prove import estimate, nonnegative
from tilewright.backends.c.graph.statements import Allocate, Block, Declare, Graph, If, Loop, Nest, Range, Write
from tilewright.backends.c.graph.traversal import declared_in, every, loads_in, replace_each, with_loops, writes_in
from tilewright.backends.c.graph.values import ONE, ZERO, Axis, Poly, Symbol, Value, product
from tilewright.backends.c.schedule.decisions import PrivateCopies
from tilewright.backends.c.schedule.sites import decided
from tilewright.backends.c.schedule.value import Schedule
from tilewright.dsl.types import DType


def privatise_atomics(graph: Graph, schedule: Schedule) -> None:
    decisions = decided(Loop, PrivateCopies, graph, schedule)
    replace_each(Loop, graph.body, lambda loop: _with_copies(loop, decisions[loop]) if loop in decisions else [loop])
    for nest, loops in with_loops(graph.body):
        if isinstance(nest, Nest):
            shared = (write.root for write in nest.writes if write.atomic and write.root and not write.root.private)
            nest.is_contended = any(shared) and any(loop.threaded for loop in loops)


def _with_copies(loop: Loop, decision: PrivateCopies) -> Block:
    targets = _copyable(loop)
    rising = [r for r in loop.ranges if r.stop.bounded and r.start.bounded and (r.picked or (r.step.constant or 0) > 0)]
    if not targets or not rising or not decision.most or loop.independent_if is not None:
        return [loop]
    span, r = loop.span, max(rising, key=lambda r: estimate(r.stop - r.start))
    unit = 1 if r.picked else r.step.constant or 1
    whole = Axis(r.variable.name, r.start, r.stop, estimate(r.stop - r.start))
    steps = integer("maximum", blocks_in(whole.extent, unit), 1)
    size, parts, part = (Symbol.size(name, least) for name, least in (("steps", ONE), ("parts", ONE), ("part", ZERO)))
    size.hint = whole.hint
    before: Block = [Declare(span, size, value_of(blocks_in(steps, _wanted_parts(loop, list(targets), decision))))]
    before.append(Declare(span, parts, value_of(blocks_in(steps, Poly.of(size)))))
    pieces, piece = cut(whole, Poly.of(size) * unit, whole.hint)
    body: Block = [Declare(span, part, value_of(integer("floordiv", piece.start - whole.start, pieces.step)))]
    after: Block = []
    for target, op in targets.items():
        copies = _PrivateCopies(loop, target, op, Poly.of(parts))
        before.append(Allocate(span, copies.all))
        body += copies.start(Poly.of(part))
        after.append(copies.merge())
    r.start, r.stop, loop.threaded = piece.start, piece.stop, False
    if r.picked:
        r.counter.multiple = 1
    outer = Loop(span, [pieces], [*body, loop], threaded=True)
    names = ", ".join(target.name for target in targets)
    outer.notes.append(
        f"each of up to {decision.most} parts updates its own copy of {names}, and needs no atomic instruction"
    )
    return [*before, outer, *after]


def _copyable(loop: Loop) -> dict[Memory, str]:
    """The dense tensors that the loop does nothing to but update, each with the operation that merges its copies."""
    declared, loaded = declared_in([loop]), loads_in(loop.body)
    uses: dict[Memory, set[tuple[Memory | Symbol, str | None]]] = {}
    for write in writes_in(loop.body):
        if write.root and write.root not in declared and write.root not in loaded:
            uses.setdefault(write.root, set()).add((write.target, "add" if write.atomic == "sub" else write.atomic))
    found = {}
    for (target, op), *others in uses.values():
        if op is None or others or not isinstance(target, Memory):
            continue
        if (span := _span(target)) and declared.isdisjoint(span.leaves):
            found[target] = op
    return found


def _span(memory: Memory) -> Poly | None:
    """The elements from its first to its last, if all of those are its own."""
    strands = [strand for dim in memory.dims for strand in dim.strands]
    if memory.root.kind == "scratch":
        return memory.root.size
    if any(strand.blocks or not nonnegative(strand.strides[0]) for strand in strands):
        return None
    count = product(strand.extent for strand in strands)
    last = sum(((strand.extent - 1) * strand.strides[0] for strand in strands), ZERO)
    return count if last + 1 == count else None


def _wanted_parts(loop: Loop, targets: list[Memory], decision: PrivateCopies) -> Poly:
    """A power of two, so that the usual numbers of threads get equal shares."""
    work = Work(loop)
    updating = (nest for nest in work.nests if nest.all_axes or any(write.atomic for write in nest.writes))
    points = sum((product(work.factors(nest)) for nest in updating), ZERO)
    elements = sum((_span(target) or ZERO for target in targets), ZERO)
    size = sum(((_span(target) or ZERO) * target.dtype.size for target in targets), ONE)
    repaid = integer("floordiv", points, elements * decision.points_per_element + decision.least_points)
    affordable = integer("minimum", repaid, integer("floordiv", Poly.of(decision.most_bytes), size) + 2)
    parts = ONE
    for power in range(1, decision.most.bit_length()):
        parts = choose(compare("ge", affordable, 2**power), 2**power, parts)
    return parts


class _PrivateCopies:
    def __init__(self, loop: Loop, target: Memory, op: str, parts: Poly) -> None:
        self.loop, self.target, self.op, self.parts = loop, target, op, parts
        self.span = _span(target) or ZERO
        line = CACHE_LINE // target.dtype.size
        self.pitch = blocks_in(self.span, line) * line  # no two parts share a cache line
        self.all = Memory.run(f"{target.name}_copies", target.dtype, "scratch")
        self.all.size, self.all.factors = (parts - 1) * self.pitch, (parts - 1, self.pitch)

    def start(self, part: Poly) -> Block:
        """Moves the loop's updates to the copy of this part, and clears that."""
        span, target = self.loop.span, self.target
        own = Memory(f"{target.name}_own", target.dtype, "mut", target.dims)
        own.private, own.fits_i32 = True, target.root.fits_i32
        for nest in every(Nest, self.loop.body):
            nest.writes = [write._replace(target=own) if write.target is target else write for write in nest.writes]
        is_copy, element = compare("gt", part, 0), self.element()
        clear = Write(self.flat(own), (Poly.of(element),), _identity(self.op, target.dtype))
        place = Alias(span, own, Address(self.all, (part - 1) * self.pitch), (is_copy, Address(target)))
        return [place, If(span, is_copy, [Nest(span, (element,), [clear])])]

    def merge(self) -> Loop:
        span, element, flat = self.loop.span, self.element(), self.flat(self.target)
        copy = Symbol.size("copy", ZERO)
        at = (Poly.of(element),)
        total = apply(self.op, algebra.load(flat, at), algebra.load(self.all, (self.pitch * copy + element,)))
        return Loop(span, [Range(copy, ZERO, self.parts - 1, ONE)], [Nest(span, (element,), [Write(flat, at, total)])])

    def element(self) -> Axis:
        return Axis("element", ZERO, self.span, estimate(self.span))

    def flat(self, memory: Memory) -> Memory:
        return Memory(
            memory.name, memory.dtype, memory.kind, [Dim(ZERO, self.span, (Strand(self.span, (ONE,)),))], memory
        )


def _identity(op: str, stored: DType) -> Value:
    dtype = stored.compute
    if dtype is DType.bool:
        return constant(op in ("and", "mul", "minimum"), dtype)
    least, greatest = (-math.inf, math.inf) if dtype.is_float else stored.limits
    all_ones = -1 if dtype.kind == "i" else greatest
    return constant({"add": -0.0, "mul": 1, "and": all_ones, "maximum": least, "minimum": greatest}.get(op, 0), dtype)
