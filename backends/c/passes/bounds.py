"""Drops each test of an index that is proved to be in bounds: from checks, and from loads with an `else`."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.c.graph.algebra import Rewrite, consequences
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.prove import nonnegative
from tilewright.backends.c.graph.statements import Check, Graph, Nothing
from tilewright.backends.c.graph.traversal import rewrite_values, with_places
from tilewright.backends.c.graph.values import Axis, Poly, Value, merged


def prove_bounds(graph: Graph) -> None:
    def rule(value: Value) -> Value | None:
        if not isinstance(value, Load) or not value.guards:
            return None
        axes = merged(*(index.axes for index in value.indices), *(anchor.axes for anchor in value.anchors))
        if value.axes and not axes:
            return None  # without its fallback it would be a scalar load, which must stand where the source has it
        guards = _unproved(value.memory, value.indices, axes, graph.facts.at(value.place))
        return rewrite.reload(value, value.memory, value.indices, guards)

    rewrite = Rewrite(rule)
    rewrite_values(graph.body, rewrite)
    for check, place, block in list(with_places(graph.body)):
        if isinstance(check, Check):
            facts = graph.facts.at(place) + consequences(check.condition)
            check.guards = _unproved(check.memory, check.indices, check.axes, facts)
            if not check.guards:
                block[place[-1]] = Nothing(check.span)


def _unproved(memory: Memory, indices: Sequence[Poly], axes: Sequence[Axis], facts: list[Poly]) -> tuple[Poly, ...]:
    facts = facts + [axis.extent - 1 for axis in axes if axis.bounded]
    guards = memory.guards(indices)
    left: list[Poly] = []
    for index, sides in zip(indices, zip(guards[0::2], guards[1::2])):
        doubtful = [side for side in sides if not nonnegative(side, facts)]
        # An index that may wrap is safe only if both of its sides are proved.
        left += sides if doubtful and not index.bounded else doubtful
    return tuple(left)
