"""Proposes the order of a nest's loops, and how each is unrolled and partitioned."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator

from tilewright.backends.c.analyses.access import Access, accesses, is_repeatable, memory_order
from tilewright.backends.c.analyses.lanes import lane_bytes, needs_mask
from tilewright.backends.c.analyses.widths import accumulator_type, run_type
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.reductions import is_float_sum
from tilewright.backends.c.graph.statements import Graph, Nest
from tilewright.backends.c.graph.traversal import with_loops
from tilewright.backends.c.graph.values import ONE, ZERO, Accumulation, Axis, Scan, likely_points, walk
from tilewright.backends.c.machine import Target
from tilewright.backends.c.schedule.costs import few_rows, has_chains, has_long_latency
from tilewright.backends.c.schedule.decisions import AxisLoop, Interleaving, Loops
from tilewright.backends.c.schedule.operands import padded_windows
from tilewright.backends.c.schedule.sites import axis_names, sites
from tilewright.backends.c.schedule.value import Draft
from tilewright.backends.c.variant import MIDDLE, MOST_TAPS, TINY

_MOST_OPERATIONS = 400  # in all copies of a body; more would only slow the C compiler
_LONG_LOOP = 8  # vectors; a shorter loop gains nothing from unrolling

# Sizes of a body, in operations on tiles.
_TINY_BODY = 8  # the loop's own instructions would be a good part of the work
_SMALL_BODY = 16  # two copies still fit in the registers
_TINY_TERM = 7  # of a reduction that has registers for eight results
_SMALL_TERM = 12  # and for four chains

# Independent accumulators hide the latency of an addition: four cycles, on each of two ports.
_MOST_ACCUMULATORS = 8
_USUAL_ACCUMULATORS = 4  # the loads and arithmetic of the terms take the other cycles
_FEW_ACCUMULATORS = 2
_TAIL_RESULTS = 3  # after steps of eight, so that at most two results go alone

# Rounding in a run of f32 then stays near 1e-6, a run of bytes fits in 16 bits, and a carry adds a few percent of work.
TERMS_PER_CARRY = 128
_POINTS_PER_POLL = 1 << 16  # well under a millisecond of work


def propose_loops(graph: Graph, draft: Draft) -> None:
    named = sites(Nest, graph)
    for nest, loops in with_loops(graph.body):
        if isinstance(nest, Nest) and nest.all_axes:
            planner, in_a_loop = _Planner(nest, graph.target), bool(loops)
            others = (other.loops(in_a_loop) for other in planner.with_other_factors())
            draft.choose(named[nest], planner.loops(in_a_loop), is_float_sum(nest.core), others=others)
    vector_nests = (nest for nest in named if nest.vector and not nest.is_epilogue)
    draft.choose("kernel", Interleaving(any(map(has_long_latency, vector_nests))))


def unroll_factors(nest: Nest, target: Target) -> dict[Axis, int]:
    """How many elements or vectors a step along each axis is going to take."""
    return _Planner(nest, target).factors


class _Planner:
    def __init__(self, nest: Nest, target: Target) -> None:
        self.nest = nest
        self.core, self.vector = nest.core, nest.vector
        self.over = self.core.over if self.core else ()
        self.accesses = accesses(nest)
        self.size = 1 + sum(bool(value.axes) for value in nest.values())
        self.taps = self._taps()
        order = self._order()
        self.unrolled = self._unrolled(order)
        self.results = sorted((axis for axis in order if axis not in self.over), key=lambda axis: axis in self.unrolled)
        self.reduced = [axis for axis in order if axis in self.over]
        if nest.folded:  # it is the first loop inside the vector axis
            self.results.remove(nest.folded)
            self.results.insert(self.results.index(nest.vector or nest.folded) + 1, nest.folded)
        self.rolled = [axis for axis in self.results if axis not in self.unrolled and axis is not self.vector]

        self.least_bits = 8 * target.vector_bytes // nest.lanes
        self.registers = 1  # that its widest value takes
        if self.vector:
            widest = max(lane_bytes(nest, self.vector, self.least_bits).values(), default=1)
            self.registers = max(1, widest * nest.lanes // target.vector_bytes)
        self.spare_registers = target.registers // (2 * self.registers)  # for sums; the operands take the others
        self.factors: dict[Axis, int] = {}  # these axes are partitioned too
        self.chains = 1
        if self.core:
            self._share_accumulators(self.core)
        elif self.vector:
            self.factors[self.vector] = self._vectors_per_step(self.vector)
        elif self.rolled and self.size <= _TINY_BODY and self.rolled[-1].hint > MIDDLE:
            self.factors[self.rolled[-1]] = _MOST_ACCUMULATORS
        if len(self.factors) < 2 and self.rolled:
            self.factors.setdefault(self.rolled[-1], 1)

    def loops(self, in_a_loop: bool) -> Loops:
        names = axis_names(self.nest.all_axes)
        carry = self._carry_run()
        runs = carry or self._poll_run(in_a_loop)

        def loop(axis: Axis) -> AxisLoop:
            if axis in self.unrolled:
                return AxisLoop(names.of(axis), unrolled=True)
            factor, partitioned = self.factors.get(axis, 1), axis in self.factors
            tail, scalar_edges = self._tail_factor(axis), axis is self.vector and self._has_gathered_edges(axis)
            return AxisLoop(names.of(axis), False, factor, tail, partitioned, scalar_edges, runs.get(axis, 0))

        return Loops(tuple(map(loop, self.results)), tuple(map(loop, self.reduced)), self.chains, bool(carry))

    def with_other_factors(self) -> Iterator[_Planner]:
        for axis in self.factors:
            if self.nest.is_epilogue or (axis in self.over and isinstance(self.core, Scan)):
                continue
            for factor in (1, _FEW_ACCUMULATORS, _USUAL_ACCUMULATORS, _MOST_ACCUMULATORS):
                other = copy.copy(self)
                other.factors = self.factors | {axis: factor}
                other.chains = factor if axis in self.over else self.chains
                if self._has_room(self.unrolled, math.prod(other.factors.values())):
                    yield other

    # The order, and the loops that disappear

    def _taps(self) -> dict[Axis, Axis]:
        """For each result axis that shares an index with a reduced one, as `p` does in `x[p + r]`, that one."""
        taps: dict[Axis, Axis] = {}
        for index in (index for access in self.accesses for index in access.indices):
            if self.vector not in index.axes and not any(atom.reads and atom.axes for atom in index.atoms):
                reduced = [axis for axis in index.axes if axis in self.over]
                taps |= {axis: reduced[-1] for axis in index.axes if reduced and axis not in self.over}
        return taps

    def _order(self) -> list[Axis]:
        order = memory_order(self.nest.all_axes, self.accesses)
        if self.vector in self.over:
            rows = few_rows(self.core, self.vector)  # inside, so that the large operand is read once
            return sorted(order, key=lambda axis: (axis is self.vector, axis in rows))
        # Neighbouring results read the same elements through neighbouring taps, if that loop is innermost and unrolled.
        sliding = [axis for axis in order if axis in self.taps and axis.hint >= _USUAL_ACCUMULATORS]
        results = (axis for axis in order if axis not in self.over and axis is not self.vector)
        if sliding and not any(axis.fixed and axis.fixed <= TINY for axis in results):
            order.sort(key=lambda axis: axis is self.taps[sliding[-1]])
        return order

    def _unrolled(self, order: list[Axis]) -> set[Axis]:
        unrolled = {self.nest.folded} if self.nest.folded else set()
        for axis in reversed(order):
            is_innermost_tap = axis in self.over and unrolled.isdisjoint(self.over)
            longest = MOST_TAPS if is_innermost_tap else TINY
            copies = axis.fixed or 0
            if axis is not self.vector and 0 < copies <= longest and self._has_room(unrolled, copies):
                unrolled.add(axis)
        return unrolled

    def _has_room(self, unrolled: set[Axis], copies: int) -> bool:
        return self.size * likely_points(unrolled) * copies <= _MOST_OPERATIONS

    def _has_gathered_edges(self, vector: Axis) -> bool:
        """Whether the vectors at its ends would be put together a lane at a time, and can be cut anywhere."""
        if vector in self.over or vector.hint < 2 * self.nest.lanes or not is_repeatable(self.nest):
            return False
        if not all(access.is_even_inside(vector) for access in self.accesses):
            return False
        return bool(self.nest.folded) or any(access.is_uneven(vector) for access in self.accesses)

    # Unroll and jam

    def _vectors_per_step(self, vector: Axis) -> int:
        """For a nest with no reduction."""
        lanes = self.nest.lanes
        if self.nest.is_epilogue:
            return max(1, (vector.fixed or 0) // lanes)
        is_long_and_innermost = vector.hint >= _LONG_LOOP * lanes and self.results[-1] is vector
        is_plain = all(access.plain and access.stride(vector, lanes) in (ZERO, ONE) for access in self.accesses)
        if not is_long_and_innermost or not is_plain or self.registers > 1:
            return 1
        if self.size <= _TINY_BODY:
            return _USUAL_ACCUMULATORS
        if self.size <= _SMALL_BODY and has_long_latency(self.nest):
            return _FEW_ACCUMULATORS
        return 1

    def _share_accumulators(self, core: Accumulation) -> None:
        """Several results at once hide the latency of a reduction, and share the loads that they have in common."""
        vector = self.vector
        results = likely_points(axis for axis in self.results if axis in self.unrolled)
        jammed = self._axis_to_jam(core) if results == 1 else None
        if jammed:
            results = self.factors[jammed] = self._jam_factor(core)
        if few_rows(core, vector) and (columns := self._other_side(jammed)):
            factor = min(_USUAL_ACCUMULATORS, self.spare_registers // results)
            if not self._has_room(self.unrolled, self.factors.get(jammed or columns, 1) * factor):
                factor //= 2
            if factor > 1 and results > 1:
                self.factors[columns] = factor
                results *= factor
        if vector is None:
            return

        most_vectors = math.ceil(vector.most / self.nest.lanes) if vector.most else _MOST_ACCUMULATORS
        if vector not in self.over:
            wanted = 1 if jammed else self._vectors_of_results(core, vector, results)
        elif isinstance(core, Scan):
            wanted = 1
        else:
            wanted = self._vectors_of_terms(results)
            registers_allow = _FEW_ACCUMULATORS if has_long_latency(self.nest) else _USUAL_ACCUMULATORS
            self.chains = min(wanted, registers_allow, most_vectors)
        self.factors[vector] = max(1, min(wanted, most_vectors))

    def _vectors_of_terms(self, results: int) -> int:
        """For a step along a reduced vector axis. It sets the order of additions, so no tile's size may change it."""
        if results >= _MOST_ACCUMULATORS:
            return 1
        accumulators = _FEW_ACCUMULATORS if results > 1 or self.size > _SMALL_TERM else _USUAL_ACCUMULATORS
        return max(1, accumulators // self.registers)

    def _vectors_of_results(self, core: Accumulation, vector: Axis, results: int) -> int:
        """For a step along a vector axis that is not reduced."""
        if results > _USUAL_ACCUMULATORS or not self._has_rolled_reduction() or not self._can_jam():
            return 1
        if has_chains(self.nest):
            return 1  # chains overlap by themselves, and one panel is one stream through memory
        accumulators = _MOST_ACCUMULATORS if core.op == "dot" or self.size <= _TINY_TERM else _USUAL_ACCUMULATORS
        return min(accumulators // (results * self.registers), vector.hint // self.nest.lanes)

    def _axis_to_jam(self, core: Accumulation) -> Axis | None:
        """The innermost result axis along which neighbours read the same vectors."""
        if not self._can_jam():
            return None
        candidates = [axis for axis in self.rolled[::-1] if axis.hint >= _USUAL_ACCUMULATORS]
        loads = [Access.of(v) for v in walk(core.args) if isinstance(v, Load) and self.vector in v.axes]
        sliding = [axis for axis in candidates if axis in self.taps]
        sharing = [a for a in candidates if self.vector is None or any(a not in load.axes for load in loads)]
        return next(iter(sliding + sharing), None)

    def _other_side(self, jammed: Axis | None) -> Axis | None:
        """Where a step takes several rows of a product, an axis along which it can take several columns too."""
        rows = few_rows(self.core, self.vector)
        columns = [axis for axis in self.rolled if axis not in rows and axis.hint >= _USUAL_ACCUMULATORS]
        return columns[-1] if columns and jammed not in columns and self._can_jam() else None

    def _jam_factor(self, core: Accumulation) -> int:
        tests_edges = any(not access.plain for access in self.accesses) and not padded_windows(self.nest)
        if core.op == "dot" and self.vector not in self.over and self._has_rolled_reduction() and not tests_edges:
            return _MOST_ACCUMULATORS
        return _USUAL_ACCUMULATORS

    def _can_jam(self) -> bool:
        return self._has_room(self.unrolled, _USUAL_ACCUMULATORS)

    def _has_rolled_reduction(self) -> bool:
        return not self.unrolled.issuperset(self.reduced)

    def _tail_factor(self, axis: Axis) -> int:
        """What is left after the unrolled steps should neither wait on one sum nor go through masked stores."""
        factor = self.factors.get(axis, 1)
        if factor == _MOST_ACCUMULATORS:
            return _USUAL_ACCUMULATORS if axis is self.vector else _TAIL_RESULTS  # rows tend to be powers of two
        if factor == _USUAL_ACCUMULATORS and axis is self.vector and needs_mask(self.nest) and not self.reduced:
            return 1
        return 0

    # Long loops

    def _carry_run(self) -> dict[Axis, int]:
        """If the core is a sum that may be long: its innermost loop, and the positions between two carries."""
        rolled = [axis for axis in self.reduced if axis not in self.unrolled]
        terms_per_position = likely_points(axis for axis in self.reduced if axis in self.unrolled)
        if len(rolled) == 1 and self._has_narrow_runs():
            lanes = self.nest.lanes if self.vector in self.over else 1
            return {rolled[0]: self._whole_steps(rolled[0], TERMS_PER_CARRY * lanes // terms_per_position)}
        if not is_float_sum(self.core) or not rolled:
            return {}
        accumulators = self.nest.lanes * self.chains if self.vector in self.over else 1
        if math.prod(axis.longest for axis in self.reduced) <= 2 * TERMS_PER_CARRY * accumulators:
            return {}
        return {rolled[-1]: self._whole_steps(rolled[-1], TERMS_PER_CARRY * accumulators // terms_per_position)}

    def _has_narrow_runs(self) -> bool:
        """Whether the core is an integer sum, of which a run fits in narrower lanes than the whole."""
        if self.core is None or self.vector is None:
            return False
        run, whole = run_type(self.core, TERMS_PER_CARRY, self.least_bits), accumulator_type(self.core, self.least_bits)
        return run is not whole

    def _poll_run(self, in_a_loop: bool) -> dict[Axis, int]:
        """If the nest may run for long: its innermost unbounded loop, and the positions between two polls."""
        order = self.results + self.reduced
        unbounded = [axis for axis in order if axis.is_unbounded]
        if not unbounded or (in_a_loop and any(_spans(access, unbounded) for access in self.accesses)):
            return {}  # the loop around it polls, and one pass over a part of a tensor is soon over
        inside = likely_points(order[order.index(unbounded[-1]) + 1 :])
        return {unbounded[-1]: self._whole_steps(unbounded[-1], _POINTS_PER_POLL // max(inside, 1))}

    def _whole_steps(self, axis: Axis, positions: int) -> int:
        step = self.factors.get(axis, 1) * (self.nest.lanes if axis is self.vector else 1)
        return max(positions // step, 1) * step


def _spans(access: Access, axes: list[Axis]) -> bool:
    """Whether each combination of these axes is an element of its own."""
    moving = [index for index in access.indices if any(axis in index.axes for axis in axes)]
    has_each = all(access.likely_stride(axis) and not access.offset.part([axis]).reads for axis in axes)
    return access.plain and has_each and len(moving) >= len(axes)
