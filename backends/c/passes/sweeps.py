"""Reduces down the columns of a wide tensor a few rows at a time, so that memory is read along its rows."""

from __future__ import annotations

import sys

from tilewright.backends.c.graph.algebra import Rewrite, apply, constant, substitution
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.reductions import COMBINE, identity
from tilewright.backends.c.graph.statements import Allocate, Block, Graph, Loop, Nest, Range, Write, blocks
from tilewright.backends.c.graph.values import ONE, Axis, Load, Poly, Reduce, Symbol, walk
from tilewright.backends.c.passes.access import Access, loop_order
from tilewright.backends.c.passes.vectorise import arrange
from tilewright.backends.c.passes.windows import padded_windows

_ROWS = 8  # no more streams than a set of L1 has ways, since the rows may all fall in one set


def sweep_rows(graph: Graph) -> None:
    for block in blocks(graph.body):
        block[:] = [new for old in block for new in (_swept(old, graph) if isinstance(old, Nest) else [old])]


def _row_axes(nest: Nest, core: Reduce, vector: Axis) -> list[Axis]:
    """The reduced axes, outermost first, if each step along them skips over a long row."""
    reduced = [axis for axis in core.over if axis.fixed != 1]
    if nest.rows or core.op == "cumsum" or vector in reduced or not all(axis.tame for axis in reduced):
        return []
    loads = [Access.of(load) for load in walk(core.args) if isinstance(load, Load) and not load.memory.private]
    reduced = loop_order(reduced, loads)
    if not reduced or min(reduced[-1].hint, vector.hint) <= 128 or padded_windows(nest):
        return []
    wide = (load for load in loads if load.offset.slope(vector) == ONE and load.offset.slope(reduced[-1]) is not None)
    return reduced if any(load.pace(reduced[-1]) > 128 for load in wide) else []


def _tiles(whole: Axis, size: int) -> Range:
    start = Symbol(f"{whole.name}_start", low=whole.start, high=whole.stop - 1)
    stop = Symbol(f"{whole.name}_stop", low=Poly.of(start) + 1, high=whole.stop)
    start.born = stop.born = (sys.maxsize,)  # after the start of every loop around them
    return Range(
        start, whole.start, whole.stop, Poly.of(size), Axis(whole.name, Poly.of(start), Poly.of(stop), size, size)
    )


def _swept(nest: Nest, graph: Graph) -> Block:
    core, vector, span = nest.core, nest.vector, nest.span
    rows = _row_axes(nest, core, vector) if core and vector else []
    if core is None or not rows:
        return [nest]
    totals = Memory.over(core.name or core.op, core.dtype, nest.axes)
    arrange(totals, vector, graph)
    ranges = {axis: _tiles(axis, _ROWS if axis is rows[-1] else 1) for axis in rows}
    pieces = {axis: r.axis or axis for axis, r in ranges.items()}
    here = substitution({whole: piece for whole, piece in pieces.items()})
    part = Reduce(core.op, tuple(map(here, core.args)), tuple(pieces.get(axis, axis) for axis in core.over))

    def like(writes: list[Write], cost: float) -> Nest:
        new = Nest(span, nest.axes, writes)
        new.vector, new.lanes, new.cost = vector, nest.lanes, cost
        return new

    clear = like([Write(totals, totals.own_indices, constant(identity(core.op, core.dtype), core.dtype))], 0)
    add = like([Write(totals, totals.own_indices, apply(COMBINE[core.op], totals.whole(), part))], nest.cost)
    add.kept = [write.rewritten(here) for write in nest.kept]
    result = Rewrite(lambda value: totals.whole() if value is core else None)
    loop = Loop(span, list(ranges.values()), [add])
    return [Allocate(span, totals), clear, loop, like([write.rewritten(result) for write in nest.writes], 0)]
