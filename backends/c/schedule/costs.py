"""Estimates, in cycles, of operations and of a whole nest under each choice of vector axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from tilewright.backends.c.analyses.access import SHUFFLED_STRIDES, Access, accesses
from tilewright.backends.c.analyses.lanes import lane_bytes, possible_lanes, register_lanes
from tilewright.backends.c.analyses.products import is_in_panels, operands, possible_rows
from tilewright.backends.c.graph.addresses import is_dense_along
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.prove import estimate
from tilewright.backends.c.graph.statements import Nest, Transpose
from tilewright.backends.c.graph.values import (
    LARGE,
    ONE,
    ZERO,
    Accumulation,
    Apply,
    Axis,
    Constant,
    Convert,
    Poly,
    Scan,
    Sort,
    Sum,
    Value,
    likely_points,
    varying,
    walk,
    without,
)
from tilewright.backends.c.machine import UNIT_OPS, Target
from tilewright.backends.c.schedule.units import best_unit
from tilewright.backends.c.variant import SHORT, TINY
from tilewright.dsl.primitives import APPLY_OPS, CHEAP
from tilewright.dsl.types import DType

# The operations that only the compiler makes.
_COSTS_AS = {"exp_nonpositive": "exp", "muladd": "fma", **dict.fromkeys(UNIT_OPS, "fma")}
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
_TABLE_BYTE = 0.1  # for each byte of a table that is shuffled
_SCAN_STEP = 1.0  # a shuffle and an addition, which double how far a scan has got in a vector
# And for one lane.
_STRIDED_LANE = 0.8
_SORTED_KEY = 6.0  # in a row of a few thousand
_GATHERED_LANE = 1.5  # its offset is computed too

# How much slower than its peak the microkernel runs.
_ONE_VECTOR_WIDE = 1.5  # each broadcast feeds only one multiply-add
_SEVERAL_COLUMN_AXES = 1.25  # one of them is likely to be short, and to leave lanes empty
_FEW_ROWS = 1.2  # too few sums to hide their latency

_DEEP_PRODUCT = 0.25  # of what starts and ends a sum: a few rows mostly meet sums far longer than the usual guess
_CROWDING = 1.1  # a value in n registers costs n to this power, since others are then likely to spill

_LEAST_DEPTH = 5  # points of the reduced axes that repay the call of a microkernel
_UNROLLED_DEPTH = 8  # ordinary loops unroll up to this many fixed ones
_UNROLLED_ROWS = 4  # and this many fixed rows
UNROLLED_ROWS_OF_PANELS = 2  # for an operand in panels, the microkernel's prefetching pays sooner
NARROWEST_TRANSPOSE = 5  # elements on either side; fewer fill too little of its square

Layouts = Mapping[Memory, Axis]  # the contiguous axis of each buffer that has no strides yet


def operation_cost(value: Value) -> float:
    """Of the operation alone, without its operands."""
    if not value.axes:
        return 0
    if isinstance(value, Apply) and value.op in ("floordiv", "mod") and _is_power_of_two(value.args[1]):
        return CHEAP
    if isinstance(value, Apply):
        return APPLY_OPS[_COSTS_AS.get(value.op, value.op)].cost
    return CHEAP if isinstance(value, Convert | Load | Accumulation | Sum) else 0


def _is_power_of_two(value: Value) -> bool:
    if not isinstance(value, Constant) or not value.dtype.is_integer:
        return False
    return value.value > 0 and int(value.value).bit_count() == 1


def statement_cycles(statement: Nest | Transpose, target: Target) -> float:
    """For each of its points, once the vector axes are chosen."""
    if isinstance(statement, Transpose):
        return _TRANSPOSE / statement.lanes
    if statement.cycles:
        return statement.cycles
    costs = NestCosts(statement, target)  # it has no axes, or a later pass has made it
    return max(costs.per_point(costs.best({})), _ACCESS * len(costs.accesses) / statement.lanes)


def few_rows(core: Accumulation | None, vector: Axis | None) -> tuple[Axis, ...]:
    """If vectors run along the long sum of a product in which one operand has only a few rows, the axes of those."""
    if core is None or vector is None or vector not in core.over:
        return ()
    operands = core.args if core.op == "dot" else _unit_operands(core.args[0])
    sides = [varying(without(a.axes, b.axes)) for a, b in zip(operands, operands[::-1])]
    rows = min(sides, key=_points, default=())
    return rows if _points(rows) <= SHORT and (core.op != "dot" or vector.hint >= LARGE) else ()


def _unit_operands(term: Value) -> tuple[Value, ...]:
    return term.args[:2] if isinstance(term, Apply) and term.op in UNIT_OPS else ()


def has_chains(nest: Nest) -> bool:
    return any(isinstance(value, Apply) and value.op in UNIT_OPS for value in nest.values())


def has_long_latency(nest: Nest) -> bool:
    """Arithmetic on coordinates does not count: the interior of a loop is rid of it."""
    return any(operation_cost(value) >= _LONG_LATENCY and not value.bounded for value in nest.values())


def worthwhile_transpose(access: Access, vector: Axis, lanes: int) -> tuple[Axis, ...]:
    """As `Access.transposable`, if the run is long enough to pay."""
    run = access.transposable(vector, lanes)
    return run if likely_points(run) >= NARROWEST_TRANSPOSE else ()


class Option(NamedTuple):
    cycles: float
    vector: Axis | None
    lanes: int
    rows: tuple[Axis, ...] = ()
    folded: Axis | None = None


class _Shape(NamedTuple):
    """A way to fill vectors."""

    vector: Axis
    lanes: int
    rows: tuple[Axis, ...] = ()
    folded: Axis | None = None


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
        self._has_chains = has_chains(nest)
        self._best: dict[tuple[Axis, ...], Option] = {}
        self._lane_bytes: dict[tuple[Axis, int], dict[Value, int]] = {}
        self._shapes = [shape for vector in self._candidates() for shape in self._shapes_along(vector)]

    def best(self, layouts: Layouts) -> Option:
        key = tuple(layouts[buffer] for buffer in self.buffers)
        if key not in self._best:
            self._best[key] = min(self.options(layouts), key=lambda option: option.cycles)
        return self._best[key]

    def options(self, layouts: Layouts) -> list[Option]:
        shapes = (shape for shape in self._shapes if not shape.folded or self._can_fold(shape, layouts))
        found = [Option(self._cycles(shape, layouts), *shape) for shape in shapes]
        return [*found, Option(self._loop_cycles(None, layouts), None, 1)]

    def per_point(self, option: Option) -> float:
        return option.cycles / _points(self.axes)

    def _candidates(self) -> list[Axis]:
        if updates := [write for write in self.nest.writes if write.atomic]:  # the lanes must be different elements
            is_private = not self.nest.is_contended and all(
                write.condition is None or not write.condition.axes for write in updates
            )
            return [a for a in self.axes[::-1] if is_private and all(Access.of(w).is_contiguous(a) for w in updates)]
        if isinstance(self.core, Sort):
            return []  # it is a call, which has vectors of its own
        # In a vector, floats would add in a tree, and a running sum of positive terms could then fall.
        is_exact = self.core is not None and (self.core.dtype.is_integer or self.core.op in ("max", "min"))
        in_order = self.core.over if isinstance(self.core, Scan) and not is_exact else ()
        return [axis for axis in self.axes[::-1] if axis not in in_order]

    def _shapes_along(self, vector: Axis) -> list[_Shape]:
        if rows := self._rows(vector):
            return [_Shape(vector, register_lanes(self.nest, vector, self.target), rows)]
        shapes = [_Shape(vector, lanes) for lanes in possible_lanes(self.nest, vector, self.target)]
        if any(write.atomic for write in self.nest.writes):
            return shapes
        if self.nest.kept or vector not in self.result_axes or isinstance(self.core, Scan) or vector.fixed:
            return shapes
        short = [axis for axis in self.result_axes if axis.fixed and axis.fixed <= TINY]
        return shapes + [shape._replace(folded=axis) for shape in shapes for axis in short]

    def _can_fold(self, shape: _Shape, layouts: Layouts) -> bool:
        return all(self._is_one_run(access, shape, layouts) for access in self.accesses if access.is_store)

    def _is_one_run(self, access: Access, shape: _Shape, layouts: Layouts) -> bool:
        """Whether the vector axis and the folded one together walk through adjacent elements."""
        vector, lanes, _, folded = shape
        assert folded is not None
        memory = access.memory
        if memory.is_arranged:
            return access.is_contiguous(folded) and access.stride(vector, lanes) == folded.extent
        indices = dict(zip(memory.axes, access.indices))
        outer = [axis for axis in varying(memory.axes) if axis is not folded]
        is_innermost = layouts[memory] is folded and indices[folded] == Poly.of(folded)
        return is_innermost and bool(outer) and indices[outer[-1]].constant_slope(vector) == 1

    def _rows(self, vector: Axis) -> tuple[Axis, ...]:
        """The axes of a register tile's rows, if the core is a dot that is worth one."""
        rows = possible_rows(self.nest, vector)
        if self.core is None or not rows:
            return ()
        depth = _points(self.core.over)
        if depth < _LEAST_DEPTH or (depth <= _UNROLLED_DEPTH and all(a.fixed is not None for a in self.core.over)):
            return ()
        in_panels = is_in_panels(operands(self.nest, vector)[0], vector)
        few = UNROLLED_ROWS_OF_PANELS if in_panels else _UNROLLED_ROWS
        return () if all(axis.fixed for axis in rows) and _points(rows) <= few else rows

    def _cycles(self, shape: _Shape, layouts: Layouts) -> float:
        return self._product_cycles(shape, layouts) if shape.rows else self._loop_cycles(shape, layouts)

    def _registers(self, shape: _Shape | None) -> Callable[[Value], float]:
        """How many each value takes."""
        if shape is None:
            return lambda value: 1
        key, size = (shape.vector, shape.lanes), self.target.vector_bytes
        if key not in self._lane_bytes:
            self._lane_bytes[key] = lane_bytes(self.nest, shape.vector, 8 * size // shape.lanes)
        widths = self._lane_bytes[key]
        usual = max(widths.values(), default=1)  # for what goes into the indices of a gather
        return lambda value: max(1, widths.get(value, usual * (shape.vector in value.axes)) * shape.lanes / size)

    def _loop_cycles(self, shape: _Shape | None, layouts: Layouts) -> float:
        vector, lanes = shape[:2] if shape else (None, 1)
        registers = self._registers(shape)
        ends = _DEEP_PRODUCT if few_rows(self.core, vector) else 1
        cycles = ends * _LOOP * _points(axis for axis in self.axes if axis is not vector) if vector else 0.0
        for value, cost in self.operations:
            is_arithmetic = not shape or not isinstance(value, Sum | Convert) or value in self._lane_bytes[shape[:2]]
            count = _vectors(self._loops_around(value, vector), vector, lanes)
            if shape and shape.folded and vector in value.axes and shape.folded not in value.axes:
                # Unrolled channels would compute it once between them. Folded, all but the first compute it again.
                count *= 2 - 1 / _points([shape.folded])
            cycles += cost * count * (registers(value) ** _CROWDING if is_arithmetic else 1)
        cycles += sum(self._access_cycles(access, shape, layouts) for access in self.accesses)
        if isinstance(self.core, Sort):
            cycles += _SORTED_KEY * _points(self.axes)
        elif isinstance(self.core, Scan) and vector in self.core.over:
            cycles += _SCAN_STEP * math.log2(lanes) * registers(self.core) * _vectors(self.axes, vector, lanes)
        elif self.core and vector in self.core.over:
            cycles += ends * _FOLD * _points(self.result_axes)
        elif self.core and not self.result_axes:
            cycles += _DEPENDENT_ADD * _vectors(self.axes, vector, lanes)
        return cycles

    def _loops_around(self, value: Value, vector: Axis | None) -> tuple[Axis, ...]:
        if value is self.core:
            return self.axes
        if vector not in value.axes:  # it is computed outside the vector loop
            return value.axes
        if self._has_chains or few_rows(self.core, vector):  # a step's rows share the unpacking
            return value.axes
        return self.result_axes if set(value.axes) <= set(self.nest.axes) else self.axes

    def _access_cycles(self, access: Access, shape: _Shape | None, layouts: Layouts) -> float:
        if shape is None or shape.vector not in access.axes:
            return _points(access.axes) * _ACCESS
        dtype = access.memory.dtype
        lane_size = dtype.compute.size if dtype.is_float else dtype.size
        registers = max(1, lane_size * shape.lanes / self.target.vector_bytes)
        count = _vectors(access.axes, shape.vector, shape.lanes)
        if not shape.folded:
            return count * self._vector_access_cycles(access, shape.vector, shape.lanes, registers, layouts)
        if self._is_one_run(access, shape, layouts):
            return count * registers * _ACCESS
        if picks := access.pattern(shape.vector, shape.lanes, shape.folded):
            return _vectors({*access.axes, shape.folded}, shape.vector, shape.lanes) * registers * _shuffles(picks)
        return _points({*access.axes, shape.folded}) * _GATHERED_LANE

    def _vector_access_cycles(
        self, access: Access, vector: Axis, lanes: int, registers: float, layouts: Layouts
    ) -> float:
        # A transpose works on lanes of 32 bits or more.
        squares = max(registers, lanes / self.target.lanes(DType.f32))
        if not access.memory.is_arranged:
            contiguous = layouts[access.memory]
            along_rows = access.indices[access.memory.axes.index(contiguous)].axes
            if not along_rows:  # the nest has one element of each row, and so nothing to transpose
                return lanes * _STRIDED_LANE
            if vector not in along_rows:
                return _TRANSPOSE * squares
            return _MASKED_STORE if is_dense_along(access.memory, contiguous) else _ACCESS * registers
        stride = access.stride(vector, lanes)
        if stride in (ONE, ZERO) or access.contiguous_lanes(vector, lanes):
            if vector.hint >= lanes or access.memory.has_slack:
                return _ACCESS * registers
            return _MASKED_STORE if access.is_store else _MASKED_LOAD
        if stride is not None and stride.constant in SHUFFLED_STRIDES:
            return (1 + abs(stride.constant or 0)) * registers  # a shuffle for each vector that it spans
        if run := worthwhile_transpose(access, vector, lanes):
            unused = max(1, lanes / squares / _points(run))
            return (_TRANSPOSED_STORE if access.is_store else _TRANSPOSE) * unused * squares
        if picks := access.pattern(vector, lanes):
            return _shuffles(picks) * registers
        if not access.is_store and access.is_short_table(lanes):
            return _TABLE_BYTE * estimate(access.memory.root.dims[0].extent)
        return min(lanes, vector.hint) * (_GATHERED_LANE if stride is None else _STRIDED_LANE)

    def _product_cycles(self, shape: _Shape, layouts: Layouts) -> float:
        assert self.core is not None
        vector, lanes, rows, _ = shape
        width = self.target.lanes(self.core.dtype)
        operand, other = operands(self.nest, vector)
        cycles = CHEAP * _vectors(self.axes, vector, width)
        if choice := best_unit(self.nest, vector, rows, self.target):
            cycles /= choice.speed
        if vector.hint <= width:
            cycles *= _ONE_VECTOR_WIDE
        if any(axis is not vector and axis in self.result_axes and axis not in other.axes for axis in operand.axes):
            cycles *= _SEVERAL_COLUMN_AXES
        if _points(rows) <= _UNROLLED_ROWS:
            cycles *= _FEW_ROWS
        cycles += sum(self._access_cycles(a, shape, layouts) for a in self.accesses if vector in a.axes)
        inside = set(walk(self.core.args))
        cycles += sum(cost * _points(value.axes) / width for value, cost in self.operations if value in inside)
        epilogue = sum(cost for value, cost in self.operations if value is not self.core and value not in inside)
        return cycles + epilogue * _vectors(self.result_axes, vector, lanes)


def _shuffles(picks: list[int]) -> float:
    """A load, and a shuffle for each vector that the lanes' elements span."""
    return 1 + math.ceil((max(picks) - min(picks) + 1) / len(picks))


def _points(axes: Iterable[Axis]) -> float:
    return math.prod(max(axis.hint, 1) for axis in axes)


def _vectors(axes: Iterable[Axis], vector: Axis | None, lanes: int) -> float:
    return math.prod(math.ceil(max(axis.hint, 1) / (lanes if axis is vector else 1)) for axis in axes)
