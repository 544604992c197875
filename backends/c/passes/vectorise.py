"""Chooses each nest's vector axis and each buffer's contiguous axis, together, by estimated cycles."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tilewright.backends.c.graph.algebra import COMPARISONS, is_narrowed_line
from tilewright.backends.c.graph.memory import Memory, plain_layout
from tilewright.backends.c.graph.prove import estimate
from tilewright.backends.c.graph.statements import Allocate, Graph, Loop, Nest, statements
from tilewright.backends.c.graph.values import ONE, ZERO, Apply, Axis, Load, Poly, Value, walk
from tilewright.backends.c.passes.access import SHUFFLED_STRIDES, Access, accesses
from tilewright.backends.c.passes.costs import operation_cost
from tilewright.dsl.types import DType

_TRANSPOSE = 4.0  # cycles for each vector that goes through a shuffle transpose and its buffer
_FOLD = 8.0  # to combine the lanes of an accumulator
_LOOP = 3.0  # to start an innermost loop

Layouts = Mapping[Memory, Axis]


class Choice(NamedTuple):
    cycles: float
    vector: Axis | None
    lanes: int
    rows: tuple[Axis, ...] = ()


def vectorise(graph: Graph) -> None:
    models = [
        (Model(statement, graph), _trips(statement, loops))
        for statement, loops in statements(graph.body)
        if isinstance(statement, Nest)
    ]
    layouts: dict[Memory, Axis] = {}
    for group in _connected(models):
        layouts |= _best_layouts(group)
    for model, _ in models:
        model.commit(model.best(layouts))
    for statement, _ in statements(graph.body):
        if isinstance(statement, Allocate) and not all(dim.strands for dim in statement.memory.dims):
            arrange(statement.memory, layouts.get(statement.memory), graph)


def arrange(buffer: Memory, contiguous: Axis | None, graph: Graph) -> None:
    order = sorted(range(len(buffer.axes)), key=lambda i: (buffer.axes[i] is contiguous, buffer.axes[i].fixed != 1))
    buffer.arrange(plain_layout(order), graph.vector_elements)


def _trips(nest: Nest, loops: tuple[Loop, ...]) -> float:
    ranges = [r for loop in loops for r in loop.ranges]
    return math.prod(max(1, estimate(r.stop - r.start) / (r.axis.hint or 1 if r.axis else 1)) for r in ranges)


Weighted = list[tuple["Model", float]]


def _connected(models: Weighted) -> list[Weighted]:
    """Groups of nests that share buffers."""
    groups: dict[Memory, Weighted] = {}
    for entry in models:
        joined = list({id(groups[b]): groups[b] for b in entry[0].buffers if b in groups}.values())
        joined.sort(key=len)
        group = joined.pop() if joined else []
        for member in (entry, *(member for other in joined for member in other)):
            group.append(member)
            groups.update(dict.fromkeys(member[0].buffers, group))
    return list({id(group): group for group in groups.values()}.values())


def _best_layouts(group: Weighted) -> dict[Memory, Axis]:
    """Starts from each axis as everybody's favourite, and then lets one buffer at a time change its mind."""
    users: dict[Memory, Weighted] = {}
    for entry in group:
        for buffer in entry[0].buffers:
            users.setdefault(buffer, []).append(entry)
    options = {buffer: [axis for axis in buffer.axes if axis.fixed != 1] or buffer.axes for buffer in users}

    def cycles(members: Weighted, layouts: Layouts) -> float:
        return sum(model.best(layouts).cycles * trips for model, trips in members)

    candidates = []
    for favourite in list(dict.fromkeys(axis for axes in options.values() for axis in axes[::-1]))[:8]:
        layouts = {buffer: favourite if favourite in axes else axes[-1] for buffer, axes in options.items()}
        for buffer, axes in options.items():
            scores = {}
            for axis in (layouts[buffer], *axes):
                layouts[buffer] = axis
                scores[axis] = cycles(users[buffer], layouts)
            layouts[buffer] = min(scores, key=scores.__getitem__)
        candidates.append(layouts)
    return min(candidates, key=lambda layouts: cycles(group, layouts))


def _points(axes: Iterable[Axis]) -> float:
    return math.prod(max(axis.hint, 1) for axis in axes)


def _vectors(axes: Iterable[Axis], vector: Axis | None, lanes: int) -> float:
    return math.prod(math.ceil(max(axis.hint, 1) / (lanes if axis is vector else 1)) for axis in axes)


class Model:
    """The cost of one nest under each choice of vector axis."""

    def __init__(self, nest: Nest, graph: Graph) -> None:
        self.nest = nest
        self.target = graph.target
        self.core = nest.core
        self.axes = nest.all_axes
        self.outer = tuple(axis for axis in nest.axes if axis.fixed != 1)
        self.accesses = accesses(nest)
        self.buffers = list(dict.fromkeys(a.memory for a in self.accesses if not a.arranged))
        self.operations = [(v, operation_cost(v)) for v in nest.values() if v.axes and not isinstance(v, Load)]
        self._best: dict[tuple[Axis, ...], Choice] = {}
        self._lanes: dict[Axis, int] = {}

    def commit(self, choice: Choice) -> None:
        nest = self.nest
        nest.vector, nest.lanes, nest.rows = choice.vector, choice.lanes, choice.rows
        nest.cost = choice.cycles / _points(self.axes)
        if choice.vector is None and self.axes:
            nest.why_scalar = (
                "an atomic store takes one element at a time"
                if any(write.atomic for write in nest.writes)
                else "a scan runs in order, and there is no other axis"
                if not self.candidates()
                else "its axes are too short, or its elements too scattered, for vectors to pay"
            )

    def candidates(self) -> list[Axis]:
        if any(write.atomic for write in self.nest.writes):
            return []
        scanned = self.core.over if self.core and self.core.op == "cumsum" else ()
        return [axis for axis in self.axes[::-1] if axis not in scanned]

    def best(self, layouts: Layouts) -> Choice:
        key = tuple(layouts[buffer] for buffer in self.buffers)
        if key not in self._best:
            choices = [self.choice(axis, layouts) for axis in (*self.candidates(), None)]
            self._best[key] = min(choices, key=lambda choice: choice.cycles)
        return self._best[key]

    def lanes(self, axis: Axis) -> int:
        if axis not in self._lanes:
            results = [value for write in self.nest.kept for value in write.results]
            if self.core and axis in self.core.over:  # what follows the reduction is scalar
                results.append(self.core)
            else:
                results += [value for write in self.nest.writes for value in write.results]
            values = walk(results, lambda value: _vector_operands(value, axis))
            sizes = [value.dtype.size for value in values if axis in value.leaves or value in results]
            sizes += [self.core.dtype.size] if self.core else []
            lanes = self.target.vector_bytes // max(4, *sizes)
            if not self.rows(axis):  # a block shorter than a vector sets the width
                runs = [access.run_lanes(axis, lanes) for access in self.accesses if access.arranged]
                lanes = min(filter(None, runs), default=lanes)
            self._lanes[axis] = lanes
        return self._lanes[axis]

    def rows(self, vector: Axis) -> tuple[Axis, ...]:
        """The axes of a register tile's rows, if the core is a dot that is worth one."""
        core = self.core
        if not core or core.op != "dot" or self.nest.kept or vector not in self.outer or _points(core.over) < 5:
            return ()
        holders = [arg for arg in core.args if vector in arg.axes]
        if len(holders) != 1:
            return ()
        rows = tuple(axis for axis in self.outer if axis not in holders[0].axes)
        unrolled = all(axis.fixed is not None for axis in core.over) and _points(core.over) <= 8
        # Loops unroll a few rows themselves. Only for an operand in panels does the microkernel's prefetching pay.
        in_panels = isinstance(holders[0], Load) and Access.of(holders[0]).offset.slope(vector) is None
        few = all(axis.fixed for axis in rows) and _points(rows) <= (2 if in_panels else 4)
        return () if few or unrolled else rows

    def choice(self, vector: Axis | None, layouts: Layouts) -> Choice:
        lanes = self.lanes(vector) if vector else 1
        if vector and (rows := self.rows(vector)):
            return Choice(self.product_cycles(vector, rows, lanes, layouts), vector, lanes, rows)
        cycles = _LOOP * _points(axis for axis in self.axes if axis is not vector) if vector else 0.0
        for value, cost in self.operations:
            reduced = value is self.core or not set(value.axes) <= set(self.nest.axes)
            around = self.axes if reduced else self.outer
            varies = value is self.core or vector in value.axes  # else it is computed outside the vector loop
            cycles += cost * _vectors(around if varies else value.axes, vector, lanes)
        for access in self.accesses:
            cycles += self.access_cycles(access, vector, lanes, layouts)
        if self.core and vector in self.core.over:
            cycles += _FOLD * _points(self.outer)
        elif self.core:
            cycles += 0.5 * _vectors(self.axes, vector, lanes) * (4 if not self.outer else 0)  # one chain of additions
        return Choice(cycles, vector, lanes)

    def access_cycles(self, access: Access, vector: Axis | None, lanes: int, layouts: Layouts) -> float:
        count = _vectors(access.axes, vector, lanes)
        if vector is None or vector not in access.axes:
            return 0.6 * count
        if not access.arranged:
            return count * (0.6 if layouts[access.memory] is vector else _TRANSPOSE)
        stride = access.stride(vector, lanes)
        if stride in (ONE, ZERO) or access.run_lanes(vector, lanes):
            return count * (0.6 if vector.hint >= lanes or access.memory.has_slack else 3 if access.is_store else 1)
        if stride is not None and stride.constant in SHUFFLED_STRIDES:
            return count * (1 + abs(stride.constant or 0))
        if run := access.transposable(vector, lanes):
            return count * _TRANSPOSE * (1.5 if access.is_store else 1) * max(1, lanes / _points(run))
        return count * min(lanes, vector.hint) * (0.8 if stride is not None else 1.5)

    def product_cycles(self, vector: Axis, rows: tuple[Axis, ...], lanes: int, layouts: Layouts) -> float:
        assert self.core is not None
        width = self.target.vector_bytes // self.core.dtype.size
        cycles = 0.5 * _vectors(self.axes, vector, width) * (1.5 if vector.hint <= width else 1)
        [operand] = [arg for arg in self.core.args if vector in arg.axes]
        [other] = [arg for arg in self.core.args if arg is not operand]
        if any(axis is not vector and axis in self.outer and axis not in other.axes for axis in operand.axes):
            cycles *= 1.25  # one of several free axes is likely to be short, and to leave lanes empty
        if self.core.op == "dot" and _points(rows) <= 4:
            cycles *= 1.2
        for access in self.accesses:
            if vector in access.axes:
                cycles += self.access_cycles(access, vector, lanes, layouts)
        return cycles + sum(
            cost * _vectors(self.outer, vector, lanes) for value, cost in self.operations if value is not self.core
        )


def _vector_operands(value: Value, axis: Axis) -> tuple[Value, ...]:
    """Those that are computed as vectors. Indices are not, nor are the sides of a comparison of coordinates."""
    if isinstance(value, Load):
        return (value.fallback,) if value.fallback else ()
    if is_narrowed_line(value, axis):
        return ()
    compares = isinstance(value, Apply) and value.op in COMPARISONS and value.args[0].dtype is DType.i64
    if compares and all(Poly.of(arg).slope(axis) is not None for arg in value.args):
        return ()
    return value.args
