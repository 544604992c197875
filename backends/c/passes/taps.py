"""Splits a separable window into one reduction for each dimension, and writes short reductions out."""

from __future__ import annotations

from tilewright.backends.c.analyses.changes import Changes
from tilewright.backends.c.analyses.taps import can_write_out, separated, written_out
from tilewright.backends.c.graph.algebra import Rewrite, in_place_of
from tilewright.backends.c.graph.statements import Graph, Nest
from tilewright.backends.c.graph.traversal import rewrite_values
from tilewright.backends.c.graph.values import Reduce, Value
from tilewright.backends.c.schedule.decisions import Taps
from tilewright.backends.c.schedule.sites import decided
from tilewright.backends.c.schedule.value import Schedule


def reshape_taps(graph: Graph, schedule: Schedule) -> None:
    changes = Changes(graph)
    decisions = {
        core: decision
        for nest, decision in decided(Nest, Taps, graph, schedule).items()
        for core in nest.values()
        if isinstance(core, Reduce) and core.axes
    }

    def reshaped(core: Value, decision: Taps) -> Value:
        if not isinstance(core, Reduce):
            return core
        if decision.separated and (parts := separated(core)):
            inner = Rewrite(lambda v: reshaped(inner.inside(v), decision) if v.serial > core.serial else v)
            return inner(parts)
        is_short = all((axis.fixed or 0) <= decision.longest for axis in core.over)
        return written_out(core) if is_short and can_write_out(core, changes) else core

    def rule(value: Value) -> Value | None:
        return in_place_of(value, reshaped(rewrite.inside(value), decisions[value])) if value in decisions else None

    rewrite = Rewrite(rule)
    if decisions:
        rewrite_values(graph.body, rewrite)
