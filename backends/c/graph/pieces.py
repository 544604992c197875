"""Cuts an axis into pieces that a loop takes in turn, and keeps a reduction's result from one piece to the next."""

from __future__ import annotations

import math

from tilewright.backends.c.graph.addresses import whole
from tilewright.backends.c.graph.algebra import Rewrite, apply
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.prove import multiple
from tilewright.backends.c.graph.reductions import COMBINE, carry, identity, is_float_sum
from tilewright.backends.c.graph.statements import Allocate, Block, Nest, Range, Write
from tilewright.backends.c.graph.values import ONE, Axis, Place, Poly, Reduce, Symbol, Value

ANY_ALIGNMENT = 1024  # until a picked tile has its size, its start may be aligned as any pass would like


def cut(axis: Axis, size: Poly, hint: int) -> tuple[Range, Axis]:
    """The range that cuts an axis, and the axis of one piece."""
    start = Symbol(f"{axis.name}_start", low=axis.start, high=axis.stop - 1)
    stop = Symbol(f"{axis.name}_stop", low=Poly.of(start) + 1, high=axis.stop)
    start.is_size = stop.is_size = axis.bounded
    start.multiple = math.gcd(multiple(axis.start), multiple(size))
    stop.hint = start.hint + hint
    piece = Axis(axis.name, Poly.of(start), Poly.of(stop), hint, size.constant)
    return Range(start, axis.start, axis.stop, size, piece), piece


def picked_tiles(axis: Axis, place: Place) -> Range:
    """The range that cuts an axis into tiles whose size is yet to be picked."""
    tiles, tile = cut(axis, Poly.of(Symbol.size(f"{axis.name}_size", ONE)), axis.hint)
    tiles.counter.multiple = math.gcd(multiple(axis.start), ANY_ALIGNMENT)
    tile.picked, tile.most = True, axis.most
    for leaf in (tile, *tiles.symbols):
        leaf.place = place
    return tiles


class PartialResults:
    """Splits a nest with a reduction in four: `start`, then `step` and `carry` for each piece, and `finish`."""

    def __init__(self, nest: Nest) -> None:
        core = nest.core
        assert isinstance(core, Reduce)
        self.nest, self.core = nest, core
        self.partial = Memory.over(core.name or core.op, core.dtype, nest.axes)
        self.totals = Memory.over(f"{self.partial.name}_total", core.dtype, nest.axes) if is_float_sum(core) else None
        self.buffers = [self.partial, self.totals] if self.totals else [self.partial]

    def start(self) -> Block:
        clear = self.nest.sibling([Write.into(buffer, identity(self.core, buffer.dtype)) for buffer in self.buffers])
        return [*(Allocate(self.nest.span, buffer) for buffer in self.buffers), clear]

    def step(self, to_pieces: Rewrite) -> Nest:
        combined = apply(COMBINE[self.core.op], whole(self.partial), to_pieces(self.core))
        step = self.nest.sibling([Write.into(self.partial, combined)])
        step.kept = [write.rewritten(to_pieces) for write in self.nest.kept]
        step.cycles = self.nest.cycles
        return step

    def carry(self) -> Block:
        if self.totals is None:
            return []
        total, lost = carry(whole(self.totals), whole(self.partial))
        return [self.nest.sibling([Write.into(self.totals, total), Write.into(self.partial, lost)])]

    def finish(self) -> Nest:
        result: Value = whole(self.partial)
        if self.totals:
            result = apply("add", whole(self.totals), result)
        rewrite = Rewrite(lambda value: result if value is self.core else None)
        return self.nest.sibling([write.rewritten(rewrite) for write in self.nest.writes])
