"""Proposes to reduce down the columns of a wide tensor a few rows at a time, so that memory is read along its rows."""

from __future__ import annotations

from tilewright.backends.c.analyses.access import Access, memory_order
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.reductions import is_float_sum
from tilewright.backends.c.graph.statements import Graph, Nest
from tilewright.backends.c.graph.values import Axis, Reduce, varying, walk
from tilewright.backends.c.schedule.decisions import Sweep
from tilewright.backends.c.schedule.loops import TERMS_PER_CARRY
from tilewright.backends.c.schedule.operands import FAR, padded_windows
from tilewright.backends.c.schedule.sites import axis_names, sites
from tilewright.backends.c.schedule.value import Draft

_ROWS = 8  # no more streams than a set of L1 has ways, since the rows may all fall in one set


def propose_sweeps(graph: Graph, draft: Draft) -> None:
    for nest, site in sites(Nest, graph).items():
        if isinstance(core := nest.core, Reduce) and nest.vector and not nest.rows:
            axes = axis_names(nest.all_axes).of_each(_row_axes(nest, core, nest.vector))
            none = Sweep((), _ROWS, _ROWS * TERMS_PER_CARRY)
            draft.choose(site, Sweep(axes, none.rows, none.rows_per_carry), is_float_sum(core), usual=none)


def _row_axes(nest: Nest, core: Reduce, vector: Axis) -> list[Axis]:
    """The reduced axes, outermost first, if each step along them skips over a long row."""
    loads = [Access.of(load) for load in walk(core.args) if isinstance(load, Load) and not load.memory.private]
    reduced = memory_order(varying(core.over), loads)
    if not reduced or vector in reduced or not all(axis.bounded for axis in reduced):
        return []
    row = reduced[-1]
    if min(row.hint, vector.hint) <= FAR or padded_windows(nest):
        return []
    wide = (load for load in loads if load.is_contiguous(vector) and not load.is_uneven(row))
    return reduced if any(load.likely_stride(row) > FAR for load in wide) else []
