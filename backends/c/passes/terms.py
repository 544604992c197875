"""Gives a product a twin in three bf16 terms, for the calls that are large enough and may use the matrix unit."""

from __future__ import annotations

import copy

from tilewright.backends.c.analyses.terms import whole_sides
from tilewright.backends.c.graph.algebra import all_of, apply, compare
from tilewright.backends.c.graph.statements import Block, Graph, If, Nest
from tilewright.backends.c.graph.traversal import replace_each, with_loops
from tilewright.backends.c.schedule.decisions import Terms
from tilewright.backends.c.schedule.sites import decided
from tilewright.backends.c.schedule.value import Schedule


def offer_terms(graph: Graph, schedule: Schedule) -> None:
    decisions, around = decided(Nest, Terms, graph, schedule), dict(with_loops(graph.body))

    def replacement(nest: Nest) -> Block:
        if nest not in decisions:
            return [nest]
        twin = copy.copy(nest)
        twin.in_terms = True
        is_large = all_of(compare("ge", side, decisions[nest].least_side) for side in whole_sides(nest, around[nest]))
        return [If(nest.span, apply("terms_allowed", is_large), [twin], [nest])]

    replace_each(Nest, graph.body, replacement)
