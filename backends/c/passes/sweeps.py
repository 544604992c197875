"""Reduces down the columns of a wide tensor a few rows at a time, into a buffer of partial results."""

from __future__ import annotations

from tilewright.backends.c.graph.addresses import arrange_buffer
from tilewright.backends.c.graph.algebra import compare, substitution, value_of
from tilewright.backends.c.graph.loops import Assign
from tilewright.backends.c.graph.pieces import PartialResults, cut
from tilewright.backends.c.graph.statements import Block, Declare, Graph, If, Loop, Nest
from tilewright.backends.c.graph.traversal import replace_each
from tilewright.backends.c.graph.values import ZERO, Poly, Symbol
from tilewright.backends.c.schedule.decisions import Sweep
from tilewright.backends.c.schedule.sites import axis_names, decided
from tilewright.backends.c.schedule.value import Schedule


def sweep_rows(graph: Graph, schedule: Schedule) -> None:
    sweeps = {nest: sweep for nest, sweep in decided(Nest, Sweep, graph, schedule).items() if sweep.axes}
    replace_each(Nest, graph.body, lambda nest: _swept(nest, sweeps[nest], graph) if nest in sweeps else [nest])


def _swept(nest: Nest, sweep: Sweep, graph: Graph) -> Block:
    span, results = nest.span, PartialResults(nest)
    for buffer in results.buffers:
        arrange_buffer(buffer, nest.vector, graph.vector_elements)
    axes = axis_names(nest.all_axes).find_each(sweep.axes)
    sizes = [*[1] * (len(axes) - 1), sweep.rows]
    cuts = {axis: cut(axis, Poly.of(size), size) for axis, size in zip(axes, sizes)}
    body: Block = [results.step(substitution({axis: piece for axis, (_, piece) in cuts.items()}))]
    start = results.start()
    if carry := results.carry():
        rows = Symbol.cursor("rows_added")
        start.append(Declare(span, rows))
        is_due = compare("ge", Poly.of(rows), sweep.rows_per_carry)
        body.append(Assign(span, rows, value_of(Poly.of(rows) + sweep.rows)))
        body.append(If(span, is_due, [*carry, Assign(span, rows, value_of(ZERO))]))
    return [*start, Loop(span, [r for r, _ in cuts.values()], body), results.finish()]
