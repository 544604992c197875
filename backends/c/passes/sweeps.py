"""Reduces down the columns of a wide tensor a few rows at a time, so that memory is read along its rows."""

from __future__ import annotations

import sys

from tilewright.backends.c.graph.algebra import Rewrite, apply, constant, substitution
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.reductions import COMBINE, identity
from tilewright.backends.c.graph.statements import Allocate, Block, Graph, Loop, Nest, Range, Write, blocks
from tilewright.backends.c.graph.values import ONE, Axis, Load, Poly, Reduce, Symbol, walk
from tilewright.backends.c.passes.access import Access
from tilewright.backends.c.passes.vectorise import arrange

_ROWS = 8  # no more streams than a set of L1 has ways, since the rows may all fall in one set


def sweep_rows(graph: Graph) -> None:
    for block in blocks(graph.body):
        block[:] = [new for old in block for new in (_swept(old, graph) if isinstance(old, Nest) else [old])]


def _row_axis(nest: Nest, core: Reduce, vector: Axis) -> Axis | None:
    reduced = [axis for axis in core.over if axis.fixed != 1]
    if nest.rows or core.op == "cumsum" or len(reduced) != 1 or vector in reduced:
        return None
    [row] = reduced
    if min(row.hint, vector.hint) <= 128 or not row.tame:
        return None
    loads = (Access.of(load) for load in walk(core.args) if isinstance(load, Load) and not load.memory.private)
    far = any(a.offset.slope(vector) == ONE and a.offset.slope(row) is not None and a.pace(row) > 128 for a in loads)
    return row if far else None


def _swept(nest: Nest, graph: Graph) -> Block:
    core, vector, span = nest.core, nest.vector, nest.span
    row = _row_axis(nest, core, vector) if core and vector else None
    if core is None or row is None:
        return [nest]
    totals = Memory.over(core.name or core.op, core.dtype, nest.axes)
    arrange(totals, vector, graph)
    start = Symbol(f"{row.name}_start", low=row.start, high=row.stop - 1)
    stop = Symbol(f"{row.name}_stop", low=Poly.of(start) + 1, high=row.stop)
    start.born = stop.born = (sys.maxsize,)  # after the start of every loop around them
    rows = Axis(row.name, Poly.of(start), Poly.of(stop), _ROWS, _ROWS)
    here = substitution({row: rows})
    part = Reduce(core.op, tuple(map(here, core.args)), tuple(rows if axis is row else axis for axis in core.over))

    def like(writes: list[Write], cost: float) -> Nest:
        new = Nest(span, nest.axes, writes)
        new.vector, new.lanes, new.cost = vector, nest.lanes, cost
        return new

    clear = like([Write(totals, totals.own_indices, constant(identity(core.op, core.dtype), core.dtype))], 0)
    add = like([Write(totals, totals.own_indices, apply(COMBINE[core.op], totals.whole(), part))], nest.cost)
    add.kept = [write.rewritten(here) for write in nest.kept]
    result = Rewrite(lambda value: totals.whole() if value is core else None)
    loop = Loop(span, [Range(start, row.start, row.stop, Poly.of(_ROWS), rows)], [add])
    return [Allocate(span, totals), clear, loop, like([write.rewritten(result) for write in nest.writes], 0)]
