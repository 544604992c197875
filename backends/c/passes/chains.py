"""Turns integer dots into instructions of a dot unit, and four adjacent bytes into one load."""

from __future__ import annotations

from tilewright.backends.c.analyses.chains import Chain, as_one_load, chains, over_pairs
from tilewright.backends.c.graph.algebra import Rewrite, constant, in_place_of
from tilewright.backends.c.graph.statements import Graph, Nest
from tilewright.backends.c.graph.traversal import rewrite_values
from tilewright.backends.c.graph.values import Apply, Value
from tilewright.backends.c.schedule.decisions import Chains
from tilewright.backends.c.schedule.sites import core_names, decided
from tilewright.backends.c.schedule.value import Schedule


def form_chains(graph: Graph, schedule: Schedule) -> None:
    written_out: dict[Value, Chain] = {}
    over_words: dict[Value, Chain] = {}
    paired: dict[Value, Value | None] = {}
    for nest, decision in decided(Nest, Chains, graph, schedule).items():
        for core in core_names(nest).find_each(decision.over_pairs):
            paired[core] = over_pairs(core, graph.target.lanes(core.dtype))
        for names, found in ((decision.written_out, written_out), (decision.over_words, over_words)):
            for core in core_names(nest).find_each(names):
                found[core] = next(chains(core, graph))
                note = f"on the dot unit {found[core].fit.unit.name}, along {found[core].axis.name}"
                if note not in nest.notes:
                    nest.notes.append(note)

    def rule(value: Value) -> Value | None:
        if total := paired.get(value):
            return in_place_of(value, total)
        if value in over_words:
            return in_place_of(value, over_words[value].over_words())
        if value in written_out:
            return in_place_of(value, written_out[value].written_out(constant(0, value.dtype)))
        if isinstance(value, Apply) and value.op == "add":  # a chain adds to whatever it starts from
            for total, dot in (value.args, value.args[::-1]):
                if dot in written_out:
                    return in_place_of(value, written_out[dot].written_out(rewrite(total)))
        return as_one_load(value) if isinstance(value, Apply) and value.op == "or" else None

    rewrite = Rewrite(rule)
    rewrite_values(graph.body, rewrite)
