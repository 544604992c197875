"""Estimates, in cycles, of operations and of a whole nest under each choice of vector axis."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tilewright.backends.c.analyses.access import SHUFFLED_STRIDES, Access, accesses
from tilewright.backends.c.analyses.lanes import register_lanes, within_blocks
from tilewright.backends.c.analyses.products import is_in_panels, operands, possible_rows
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Nest
from tilewright.backends.c.graph.values import (
    ONE,
    ZERO,
    Accumulation,
    Apply,
    Axis,
    Convert,
    Scan,
    Sum,
    Value,
    likely_points,
    varying,
)
from tilewright.backends.c.machine import Target
from tilewright.dsl.primitives import APPLY_OPS, CHEAP

_LONG_LATENCY = 8  # an operation that costs this much is a long chain of dependent instructions

# Cycles for one vector, or for one scalar in scalar code.
_ACCESS = 0.6  # a core does about two loads in a cycle
_MASKED_LOAD = 1.0
_MASKED_STORE = 3.0  # it is done in pieces
_TRANSPOSE = 4.0  # through a shuffle transpose and its buffer
_TRANSPOSED_STORE = 6.0  # its scattered rows must be fetched too
_FOLD = 8.0  # to combine the lanes of an accumulator
_LOOP = 3.0  # to start an innermost loop
_DEPENDENT_ADD = 2.0  # where a single result leaves nothing to do while an addition finishes
# And for one lane.
_STRIDED_LANE = 0.8
_GATHERED_LANE = 1.5  # its offset is computed too

# How much slower than its peak the microkernel runs.
_ONE_VECTOR_WIDE = 1.5  # each broadcast feeds only one multiply-add
_SEVERAL_COLUMN_AXES = 1.25  # one of them is likely to be short, and to leave lanes empty
_FEW_ROWS = 1.2  # too few sums to hide their latency

_LEAST_DEPTH = 5  # points of the reduced axes that repay the call of a microkernel
_UNROLLED_DEPTH = 8  # ordinary loops unroll up to this many fixed ones
_UNROLLED_ROWS = 4  # and this many fixed rows
_UNROLLED_ROWS_OF_PANELS = 2  # for an operand in panels, the microkernel's prefetching pays sooner
NARROWEST_TRANSPOSE = 5  # elements on either side; fewer fill too little of its square

Layouts = Mapping[Memory, Axis]  # the contiguous axis of each buffer that has no strides yet


def operation_cost(value: Value) -> float:
    """Of the operation alone, without its operands."""
    if not value.axes:
        return 0
    if isinstance(value, Apply):
        return APPLY_OPS["exp" if value.op == "exp_nonpositive" else value.op].cost
    return CHEAP if isinstance(value, Convert | Load | Accumulation | Sum) else 0


def has_long_latency(nest: Nest) -> bool:
    return any(operation_cost(value) >= _LONG_LATENCY for value in nest.values())


def worthwhile_transpose(access: Access, vector: Axis, lanes: int) -> tuple[Axis, ...]:
    """As `Access.transposable`, if the run is long enough to pay."""
    run = access.transposable(vector, lanes)
    return run if likely_points(run) >= NARROWEST_TRANSPOSE else ()


class Option(NamedTuple):
    cycles: float
    vector: Axis | None
    lanes: int
    rows: tuple[Axis, ...] = ()


class NestCosts:
    def __init__(self, nest: Nest, target: Target) -> None:
        self.nest = nest
        self.target = target
        self.core = nest.core
        self.axes = nest.all_axes
        self.result_axes = varying(nest.axes)
        self.accesses = accesses(nest)
        self.buffers = list(dict.fromkeys(a.memory for a in self.accesses if not a.memory.is_arranged))
        self.operations = [(v, operation_cost(v)) for v in nest.values() if v.axes and not isinstance(v, Load)]
        self._best: dict[tuple[Axis, ...], Option] = {}
        self._shapes: dict[Axis, tuple[int, tuple[Axis, ...]]] = {}

    def best(self, layouts: Layouts) -> Option:
        key = tuple(layouts[buffer] for buffer in self.buffers)
        if key not in self._best:
            options = [self._option(axis, layouts) for axis in (*self._candidates(), None)]
            self._best[key] = min(options, key=lambda option: option.cycles)
        return self._best[key]

    def per_point(self, option: Option) -> float:
        return option.cycles / _points(self.axes)

    def _candidates(self) -> list[Axis]:
        if any(write.atomic for write in self.nest.writes):
            return []
        in_order = self.core.over if isinstance(self.core, Scan) else ()
        return [axis for axis in self.axes[::-1] if axis not in in_order]

    def _lanes_and_rows(self, vector: Axis) -> tuple[int, tuple[Axis, ...]]:
        if vector not in self._shapes:
            lanes, rows = register_lanes(self.nest, vector, self.target), self._rows(vector)
            self._shapes[vector] = lanes if rows else within_blocks(lanes, vector, self.accesses), rows
        return self._shapes[vector]

    def _rows(self, vector: Axis) -> tuple[Axis, ...]:
        """The axes of a register tile's rows, if the core is a dot that is worth one."""
        rows = possible_rows(self.nest, vector)
        if self.core is None or not rows:
            return ()
        depth = _points(self.core.over)
        if depth < _LEAST_DEPTH or (depth <= _UNROLLED_DEPTH and all(a.fixed is not None for a in self.core.over)):
            return ()
        in_panels = is_in_panels(operands(self.nest, vector)[0], vector)
        few = _UNROLLED_ROWS_OF_PANELS if in_panels else _UNROLLED_ROWS
        return () if all(axis.fixed for axis in rows) and _points(rows) <= few else rows

    def _option(self, vector: Axis | None, layouts: Layouts) -> Option:
        if vector is None:
            return Option(self._loop_cycles(None, 1, layouts), None, 1)
        lanes, rows = self._lanes_and_rows(vector)
        if rows:
            return Option(self._product_cycles(vector, rows, lanes, layouts), vector, lanes, rows)
        return Option(self._loop_cycles(vector, lanes, layouts), vector, lanes)

    def _loop_cycles(self, vector: Axis | None, lanes: int, layouts: Layouts) -> float:
        cycles = _LOOP * _points(axis for axis in self.axes if axis is not vector) if vector else 0.0
        for value, cost in self.operations:
            cycles += cost * _vectors(self._loops_around(value, vector), vector, lanes)
        cycles += sum(self._access_cycles(access, vector, lanes, layouts) for access in self.accesses)
        if self.core and vector in self.core.over:
            cycles += _FOLD * _points(self.result_axes)
        elif self.core and not self.result_axes:
            cycles += _DEPENDENT_ADD * _vectors(self.axes, vector, lanes)
        return cycles

    def _loops_around(self, value: Value, vector: Axis | None) -> tuple[Axis, ...]:
        if value is self.core:
            return self.axes
        if vector not in value.axes:  # it is computed outside the vector loop
            return value.axes
        return self.result_axes if set(value.axes) <= set(self.nest.axes) else self.axes

    def _access_cycles(self, access: Access, vector: Axis | None, lanes: int, layouts: Layouts) -> float:
        count = _vectors(access.axes, vector, lanes)
        if vector is None or vector not in access.axes:
            return count * _ACCESS
        return count * self._vector_access_cycles(access, vector, lanes, layouts)

    def _vector_access_cycles(self, access: Access, vector: Axis, lanes: int, layouts: Layouts) -> float:
        if not access.memory.is_arranged:
            return _ACCESS if layouts[access.memory] is vector else _TRANSPOSE
        stride = access.stride(vector, lanes)
        if stride in (ONE, ZERO) or access.contiguous_lanes(vector, lanes):
            if vector.hint >= lanes or access.memory.has_slack:
                return _ACCESS
            return _MASKED_STORE if access.is_store else _MASKED_LOAD
        if stride is not None and stride.constant in SHUFFLED_STRIDES:
            return 1 + abs(stride.constant or 0)  # a shuffle for each vector that it spans
        if run := worthwhile_transpose(access, vector, lanes):
            return (_TRANSPOSED_STORE if access.is_store else _TRANSPOSE) * max(1, lanes / _points(run))
        return min(lanes, vector.hint) * (_GATHERED_LANE if stride is None else _STRIDED_LANE)

    def _product_cycles(self, vector: Axis, rows: tuple[Axis, ...], lanes: int, layouts: Layouts) -> float:
        assert self.core is not None
        width = self.target.lanes(self.core.dtype)
        operand, other = operands(self.nest, vector)
        cycles = CHEAP * _vectors(self.axes, vector, width)
        if vector.hint <= width:
            cycles *= _ONE_VECTOR_WIDE
        if any(axis is not vector and axis in self.result_axes and axis not in other.axes for axis in operand.axes):
            cycles *= _SEVERAL_COLUMN_AXES
        if _points(rows) <= _UNROLLED_ROWS:
            cycles *= _FEW_ROWS
        cycles += sum(self._access_cycles(a, vector, lanes, layouts) for a in self.accesses if vector in a.axes)
        epilogue = sum(cost for value, cost in self.operations if value is not self.core)
        return cycles + epilogue * _vectors(self.result_axes, vector, lanes)


def _points(axes: Iterable[Axis]) -> float:
    return math.prod(max(axis.hint, 1) for axis in axes)


def _vectors(axes: Iterable[Axis], vector: Axis | None, lanes: int) -> float:
    return math.prod(math.ceil(max(axis.hint, 1) / (lanes if axis is vector else 1)) for axis in axes)
