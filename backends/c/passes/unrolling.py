"""The order of a nest's loops, and how many copies of its body each step holds."""

from __future__ import annotations

import math
from collections.abc import Collection

from tilewright.backends.c.graph.statements import Nest
from tilewright.backends.c.graph.values import ONE, ZERO, Axis, Load, Reduce, walk
from tilewright.backends.c.passes.access import Access, accesses, loop_order
from tilewright.backends.c.passes.costs import LONG_LATENCY, operation_cost
from tilewright.backends.c.passes.windows import padded_windows
from tilewright.backends.c.variant import MOST_TAPS, TINY

_MOST_OPERATIONS = 400  # in all copies of a body; more would only slow the C compiler


class Unrolling:
    """`unrolled` axes have no loop. A step along an axis in `together` takes that many elements, or vectors."""

    def __init__(self, nest: Nest, bound: Collection[object] = (), vectors: int = 1) -> None:
        self.nest = nest
        core, vector = nest.core, nest.vector
        over = core.over if core else ()
        self.accesses = accesses(nest)
        axes = loop_order([axis for axis in nest.all_axes if axis not in bound], self.accesses)
        if vector in over:
            axes.sort(key=lambda axis: axis is vector)
        # Neighbouring results read the same elements through neighbouring taps, if both are unrolled.
        lines = (i for access in self.accesses for i in access.indices if not any(a.reads and a.axes for a in i.atoms))
        indices = [index.axes for index in lines if vector not in index.axes]
        self.taps = {a: tap for group in indices for tap in group if tap in over for a in group if a not in over}
        slider = next((axis for axis in axes[::-1] if axis in self.taps and axis.hint >= 4), None)
        few = any(axis.fixed and axis.fixed <= TINY for axis in axes if axis not in over and axis is not vector)
        tap = self.taps[slider] if slider and vector not in over and not few else None
        axes.sort(key=lambda axis: axis is tap)
        self.size = self.operations = 1 + sum(bool(value.axes) for value in nest.values())
        self.unrolled: set[Axis] = set()
        for axis in axes[::-1]:
            innermost = axis in over and self.unrolled.isdisjoint(over)
            most = MOST_TAPS if innermost else TINY
            if axis is not vector and axis.fixed and axis.fixed <= most and self.has_room(axis.fixed):
                self.unrolled.add(axis)
                self.operations *= axis.fixed
        self.outer = sorted((axis for axis in axes if axis not in over), key=lambda axis: axis in self.unrolled)
        self.reduced = [axis for axis in axes if axis in over]
        self.together: dict[Axis, int] = {vector: vectors} if vector else {}
        self.rolled = [axis for axis in self.outer if axis not in self.unrolled and axis is not vector]
        self.chains = 1  # independent partial results along a reduced vector axis
        self.heavy = any(operation_cost(value) >= LONG_LATENCY for value in nest.values())
        if core:
            self._share_accumulators(core)
        elif vector and not bound and vector.hint >= 8 * nest.lanes and self.outer[-1] is vector and self.size <= 16:
            plain = all(access.plain and access.stride(vector, nest.lanes) in (ZERO, ONE) for access in self.accesses)
            self.together[vector] = 1 if not plain else 4 if self.size <= 8 else 2 if self.heavy else 1
        if len(self.together) < 2 and self.rolled:
            self.together[self.rolled[-1]] = 1  # it may be split for its edges

    def has_room(self, copies: int) -> bool:
        return self.operations * copies <= _MOST_OPERATIONS

    def _share_accumulators(self, core: Reduce) -> None:
        """Several results at once hide the latency of a reduction, and share the loads that they have in common."""
        vector, lanes = self.nest.vector, self.nest.lanes
        results = math.prod(axis.fixed or 1 for axis in self.outer if axis in self.unrolled)
        loads = [Access.of(v) for v in walk(core.args) if isinstance(v, Load) and (not vector or vector in v.axes)]
        sharing = [a for a in self.rolled if a.hint >= 4 and (not vector or any(a not in load.axes for load in loads))]
        sharing = [axis for axis in self.rolled if axis in self.taps and axis.hint >= 4] or sharing
        sharing = sharing if results == 1 and self.has_room(4) else []
        if sharing:
            edged = any(not access.plain for access in self.accesses) and not padded_windows(self.nest)
            long = core.op == "dot" and vector not in core.over and not self.unrolled.issuperset(self.reduced)
            self.together[sharing[-1]] = results = 8 if long and not edged else 4
        if vector is None:
            return
        if vector in core.over:  # this sets the order of additions, so it must not depend on a tile's size
            wanted = 2 if results > 1 or self.size > 12 else 4
            self.chains = min(wanted, 2 if self.heavy else 4, math.ceil((vector.most or 4 * lanes) / lanes))
        elif results > 4 or sharing or self.unrolled.issuperset(self.reduced) or not self.has_room(4):
            wanted = 1
        else:
            wanted = min((8 if core.op == "dot" or self.size <= 7 else 4) // results, vector.hint // lanes)
        self.together[vector] = max(1, min(wanted, math.ceil((vector.most or 8 * lanes) / lanes)))
