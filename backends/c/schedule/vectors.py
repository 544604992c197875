"""Proposes each nest's vector axis and each buffer's contiguous axis, together, by estimated cycles."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.prove import estimate
from tilewright.backends.c.graph.reductions import is_float_sum
from tilewright.backends.c.graph.statements import Allocate, Graph, Loop, Nest
from tilewright.backends.c.graph.traversal import with_loops
from tilewright.backends.c.graph.values import Axis, varying
from tilewright.backends.c.schedule.costs import Layouts, NestCosts, Option
from tilewright.backends.c.schedule.decisions import Contiguous, Vectorised
from tilewright.backends.c.schedule.sites import axis_names, sites
from tilewright.backends.c.schedule.value import Draft

_MOST_STARTS = 8  # of the search for one group's layouts
_WORTH_TRYING = 3  # times the best estimate; the model is seldom further off


class _Weighted(NamedTuple):
    costs: NestCosts
    trips: float  # how often the nest runs


def propose_vectors(graph: Graph, draft: Draft) -> None:
    nests = [
        _Weighted(NestCosts(statement, graph.target), _trips(loops))
        for statement, loops in with_loops(graph.body)
        if isinstance(statement, Nest)
    ]
    layouts: dict[Memory, Axis] = {}
    for group in _connected(nests):
        layouts |= _best_layouts(group)
    for allocation, site in sites(Allocate, graph).items():
        if (buffer := allocation.memory) in layouts:
            names = axis_names(buffer.axes)
            others = map(Contiguous, names.of_each(varying(buffer.axes)))
            chosen = draft.choose(site, Contiguous(names.of(layouts[buffer])), others=others)
            layouts[buffer] = names.find_optional(chosen.axis) or layouts[buffer]
    named = sites(Nest, graph)
    for costs, _ in nests:
        if costs.axes:
            proposal = _decision(costs, costs.best(layouts))
            draft.choose(named[costs.nest], proposal, is_float_sum(costs.core), others=_runners_up(costs, layouts))


def _decision(costs: NestCosts, option: Option) -> Vectorised:
    names, cycles = axis_names(costs.axes), float(f"{costs.per_point(option):.3g}")
    vector, folded = names.of_optional(option.vector), names.of_optional(option.folded)
    return Vectorised(vector, option.lanes, names.of_each(option.rows), folded, cycles)


def _runners_up(costs: NestCosts, layouts: Layouts) -> Iterator[Vectorised]:
    for option in costs.options(layouts):
        if option.cycles <= _WORTH_TRYING * costs.best(layouts).cycles:
            yield _decision(costs, option)


def _trips(loops: tuple[Loop, ...]) -> float:
    trips = 1.0
    for r in (r for loop in loops for r in loop.ranges):
        step = max(r.axis.hint, 1) if r.axis else 1
        trips *= max(1, estimate(r.stop - r.start) / step)
    return trips


def _connected(nests: list[_Weighted]) -> list[list[_Weighted]]:
    """Groups of nests that share buffers."""
    groups: dict[Memory, list[_Weighted]] = {}
    for nest in nests:
        touched = list({id(groups[b]): groups[b] for b in nest.costs.buffers if b in groups}.values())
        touched.sort(key=len)
        group = touched.pop() if touched else []  # the others move into the largest
        for member in (nest, *(member for other in touched for member in other)):
            group.append(member)
            groups.update(dict.fromkeys(member.costs.buffers, group))
    return list({id(group): group for group in groups.values()}.values())


def _best_layouts(group: list[_Weighted]) -> dict[Memory, Axis]:
    """Starts from each axis as the contiguous one of every buffer, and then improves one buffer at a time."""
    users: dict[Memory, list[_Weighted]] = {}
    for nest in group:
        for buffer in nest.costs.buffers:
            users.setdefault(buffer, []).append(nest)
    options = {buffer: varying(buffer.axes) or buffer.axes for buffer in users}

    def cycles(nests: list[_Weighted], layouts: Layouts) -> float:
        return math.fsum(costs.best(layouts).cycles * trips for costs, trips in nests)

    results = []
    for start in list(dict.fromkeys(axis for axes in options.values() for axis in axes[::-1]))[:_MOST_STARTS]:
        layouts = {buffer: start if start in axes else axes[-1] for buffer, axes in options.items()}
        for buffer, axes in options.items():
            scores = {}
            for axis in (layouts[buffer], *axes):
                layouts[buffer] = axis
                scores[axis] = cycles(users[buffer], layouts)
            layouts[buffer] = min(scores, key=scores.__getitem__)
        results.append(layouts)
    return min(results, key=lambda layouts: cycles(group, layouts))
