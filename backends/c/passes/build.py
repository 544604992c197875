"""From the IR to a graph: statements in order, and tile values that no statement has computed yet."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.algebra import apply, compare, constant, integer, value_of
from tilewright.backends.c.graph.memory import Dim, Memory, Strand, joined, plain_layout
from tilewright.backends.c.graph.prove import estimate, multiple, nonnegative
from tilewright.backends.c.graph.statements import (
    Allocate,
    Block,
    Break,
    Declare,
    Graph,
    If,
    Loop,
    Print,
    Range,
    Require,
    Write,
)
from tilewright.backends.c.graph.values import ONE, ZERO, Axis, Constant, Leaf, Poly, Symbol, Value, product
from tilewright.backends.c.machine import Target
from tilewright.backends.c.passes.arguments import Arguments, size_symbol
from tilewright.backends.c.passes.expressions import Expressions, Extent, consequences
from tilewright.backends.c.passes.survey import Survey, expressions
from tilewright.backends.c.variant import MODEST_BITS, TINY, Variant
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import ShapeError, Span
from tilewright.dsl.types import DType

ANY_ALIGNMENT = 1024  # until a picked tile has its size, its start may be aligned as any pass would like


def build(kernel: ir.Kernel, variant: Variant, target: Target) -> Graph:
    graph = Graph(kernel.name, kernel.span, target)
    _Builder(kernel, variant, graph).run()
    return graph


class _Builder(Expressions):
    def __init__(self, kernel: ir.Kernel, variant: Variant, graph: Graph) -> None:
        super().__init__(graph, Arguments(kernel, variant, graph))
        self.kernel = kernel
        self.size_kinds = dict(variant.sizes)
        self.modest = variant.modest
        self.narrow = variant.narrow
        self.survey = Survey(kernel)
        self.factors: dict[Poly, tuple[Poly, ...]] = {}  # the strands' extents of each grouped dimension
        self.tiles: dict[Value, Axis] = {}  # by the symbol for its stop
        self.breakable: list[Loop] = []
        self.in_parallel = False
        self.named: set[Value] = set()

    def run(self) -> None:
        for var in self.kernel.scalars:
            self.names[var] = symbol = Symbol(var.name, var.dtype)
            symbol.bits = MODEST_BITS if var in self.modest else symbol.bits
            self.graph.scalars.append(symbol)
        self.statements(self.kernel.prologue)
        if self.narrow:
            self.narrow_sizes = list(dict.fromkeys(Poly.of(self.names[var]) for var in self.size_kinds))
        for tensor in self.kernel.tensors:
            shape = [self.poly(size) for size in tensor.shape if isinstance(size, ir.Expr)]
            self.adopt(tensor, self.arguments.memory(tensor, shape))
        for tensor in self.kernel.tensors:
            if tensor.role == "output":
                self.fill(self.kernel.span, self.memories[tensor])
        self.statements(self.kernel.body)

    def adopt(self, tensor: ir.Tensor, memory: Memory) -> None:
        self.memories[tensor] = memory
        for dim in memory.dims:
            extents = tuple(strand.extent for strand in dim.strands)
            if len(extents) > len(self.factors.get(dim.extent, (ONE,))) and product(extents) == dim.extent:
                self.factors[dim.extent] = extents

    @contextmanager
    def inside(self, block: Block, arm: int = 0) -> Iterator[None]:
        """Builds a block of the statement that was just added."""
        saved = self.block, self.path, self.facts, self.known, self.loop_variables, self.in_parallel
        self.path = (*self.path, len(self.block) - 1, arm)
        self.block, self.facts, self.known = block, list(self.facts), self.known.new_child()
        self.loop_variables = list(self.loop_variables)
        yield
        self.block, self.path, self.facts, self.known, self.loop_variables, self.in_parallel = saved

    def statements(self, block: ir.Block) -> None:
        for position, statement in enumerate(block):
            for var in self.survey.cells.get(statement, ()):
                self.declare(statement.span, var)
            if isinstance(statement, ir.Alloc):
                self.allocate(statement, block[position + 1 : position + 3])
            else:
                self.statement(statement)

    def declare(self, span: Span, var: ir.Var) -> None:
        if var.axes:
            self.cells[var] = buffer = Memory.over(var.name, var.dtype, self.axes(var.axes))
            self.add(Allocate(span, buffer))
        else:
            self.cells[var] = symbol = Symbol(var.name or "value", var.dtype)
            self.add(Declare(span, symbol))

    def statement(self, s: ir.Stmt) -> None:
        match s:
            case ir.Assign():
                self.assign(s)
            case ir.Size():
                self.size(s)
                if not self.path and isinstance(s.value, ir.Read) and s.value.var in self.kernel.scalars:
                    self.names[s.value.var] = self.names[s.var]  # more is known of a size than of a parameter
            case ir.DefineAxis():
                self.define_axis(s)
            case ir.Store():
                value, condition = self.value(s.value), self.value(s.condition) if s.condition else None
                memory, indices = self.memories[s.tensor], tuple(self.poly(index) for index in s.indices)
                axes = self.axes(ir.union(*(index.axes for index in s.indices)))
                if condition is not algebra.truth(False):
                    condition = None if condition is algebra.truth(True) else condition
                    self.check(s.span, memory, indices, axes, condition)
                    self.write(s.span, axes, Write(memory, indices, value, condition, s.atomic))
            case ir.View():
                self.view(s)
            case ir.Copy():
                target, source = self.memories[s.tensor], self.memories[s.source]
                if target is not source:
                    self.each_element(s.span, target, lambda i, axes: self.load(s.span, source, i, axes, None))
            case ir.Loop() | ir.Forever():
                self.loop(s)
            case ir.Break():
                self.add(Break(s.span, self.breakable[-1]))
            case ir.If():
                self.branch(s)
            case ir.Require():
                self.require(s)
            case ir.Print():
                self.add(Print(s, [self.printed(item) for item in s.items if isinstance(item, ir.Expr)]))
            case _:
                assert isinstance(s, ir.Breakpoint)

    def assign(self, s: ir.Assign) -> None:
        value = self.value(s.value)
        cell = self.cells.get(s.var)
        if isinstance(cell, Memory):
            self.write(s.span, cell.axes, Write(cell, cell.own_indices, value))
        elif cell is not None:
            self.write(s.span, (), Write(cell, (), value))
        else:
            self.names[s.var] = value
            if s.var.name and not isinstance(value, Constant) and (not value.name or value in self.definitions):
                self.rename(value, s.var.name)

    def rename(self, value: Value, name: str) -> None:
        if value not in self.named:
            self.named.add(value)
            value.name = name

    def size(self, s: ir.Size) -> None:
        kind = self.size_kinds.get(s.var, "long")
        if isinstance(kind, int):
            self.names[s.var] = constant(kind, DType.i64)
            return
        size = self.poly(s.value)
        fault = compare("lt", size, 0)
        for e in expressions(s.value):
            if isinstance(e, ir.Apply) and e.dtype is DType.i64:
                args = [self.value(arg) for arg in e.args]
                if e.op in ("add", "sub", "mul"):
                    fault = apply("or", fault, apply(f"{e.op}_overflows", *args))
                elif e.op in ("floordiv", "mod"):
                    fault = apply("or", fault, compare("eq", Poly.of(args[1]), 0))
        if fault is not algebra.truth(False):
            what = f"the size {s.var.name}" if s.var.name else "this size"

            def failure(values: Sequence[int]) -> ShapeError:
                return ShapeError(f"{what} is negative, overflows or divides by zero; it gave {values[0]}", s.span)

            self.add(Require(s.span, apply("not", fault), [value_of(size)], failure))
        if len(size.terms) <= 1 and all(isinstance(atom, Leaf) and atom.natural for atom in size.atoms):
            self.names[s.var] = value_of(size)
            if size.atom and s.var.name:
                self.rename(size.atom, s.var.name)
            return
        symbol = size_symbol(s.var.name or "size", kind)
        symbol.low = symbol.high = size
        symbol.multiple = multiple(size) or 1
        self.names[s.var] = self.define(s.span, symbol, value_of(size))
        self.named.add(symbol)

    def new_axis(self, name: str, start: Poly, stop: Poly) -> Axis:
        def longest(atom: Value) -> Value:
            tile = self.tiles.get(atom)
            limited = tile and tile.most is not None and (stop - start).slope(atom) == ONE
            return value_of(tile.start + (tile.most or 0)) if tile and limited else atom

        most = (stop - start).map(longest).constant
        axis = Axis(name, start, stop, max(estimate(stop - start), TINY), most and max(most, 0))
        axis.born = self.here
        return axis

    def strands(self, axis: ir.Axis, start: Poly, stop: Poly) -> tuple[Poly, ...]:
        whole = start == ZERO and axis not in self.survey.ordered_axes
        return self.factors.get(stop, ()) if whole else ()

    def define_axis(self, s: ir.DefineAxis) -> None:
        start, given = self.poly(s.start), self.poly(s.stop)
        if factors := self.strands(s.axis, start, given):
            axes = tuple(self.new_axis(s.axis.name, ZERO, factor) for factor in factors)
            self.extents[s.axis] = Extent(axes, _flatten([Poly.of(axis) for axis in axes], factors), start, given)
            return
        ordered = start.tame and given.tame and nonnegative(given - start, self.facts)
        stop = given if ordered else integer("maximum", start, given)
        axis = self.new_axis(s.axis.name, start, stop)
        axis.high = given - 1
        self.measurable(s.span, start, stop)
        self.extents[s.axis] = Extent((axis,), Poly.of(axis), start, stop)

    def measurable(self, span: Span, start: Poly, stop: Poly) -> None:
        if not (start.tame and stop.tame) and start != ZERO:

            def failure(values: Sequence[int]) -> ShapeError:
                return ShapeError(f"the range from {values[0]} to {values[1]} is too long to count", span)

            bounds = [value_of(start), value_of(stop)]
            fits = apply("not", apply("sub_overflows", bounds[1], bounds[0]))
            self.add(Require(span, apply("or", fits, compare("le", stop, start)), bounds, failure))

    def branch(self, s: ir.If) -> None:
        condition = self.value(s.condition)
        statement = If(s.span, condition, [], [])
        self.add(statement)
        for arm, block in enumerate((s.then, s.otherwise)):
            if condition is not algebra.truth(bool(arm)):
                with self.inside(statement.blocks[arm], arm):
                    self.facts += [] if arm else consequences(condition)
                    self.statements(block)

    def loop(self, s: ir.Loop | ir.Forever) -> None:
        if isinstance(s, ir.Forever):
            self.ranges(s, [], s.body, False, True)
            return
        ranges, body = list(s.ranges), s.body
        while s.parallel and len(body) == 1 and isinstance(inner := body[0], ir.Loop) and inner.parallel:
            if inner in self.survey.cells:
                break
            ranges, body = ranges + list(inner.ranges), inner.body
        self.ranges(s, ranges, body, s.parallel, True)

    def ranges(
        self, s: ir.Stmt, ranges: list[ir.Range | ir.Tiles], body: ir.Block, parallel: bool, first: bool
    ) -> None:
        span = s.span
        count = _independent(ranges) if parallel else 1
        bounds = [(self.poly(r.start), self.poly(r.stop), self.step(r)) for r in ranges[:count]]
        for start, stop, _ in bounds:
            self.measurable(span, start, stop)
        for changed in self.survey.changes.get(s, ()):  # what was loaded so far may be stale in a later iteration
            storage = self.cells.get(changed) if isinstance(changed, ir.Var) else self.memories.get(changed)
            if storage is not None:
                self.changed(storage)
        loop = Loop(span, [], [], parallel and not self.in_parallel)
        self.add(loop)
        with self.inside(loop.body):
            self.in_parallel |= parallel
            for r, (start, stop, step) in zip(ranges, bounds):
                if isinstance(r, ir.Tiles):
                    self.tile_range(loop, r.axis, start, stop, step)
                else:
                    assert step is not None
                    self.scalar_range(loop, r.var, start, stop, step)
            if ranges and not loop.ranges:
                loop.ranges.append(Range(self.counter("once", ZERO, ONE, ONE, True), ZERO, ONE, ONE))
            self.breakable += [loop] if first else []
            if ranges[count:]:
                self.ranges(s, ranges[count:], body, parallel, False)
            else:
                self.statements(body)
            if first:
                self.breakable.pop()

    def step(self, r: ir.Range | ir.Tiles) -> Poly | None:
        step = r.step if isinstance(r, ir.Range) else r.size
        return self.poly(step) if step else None

    def counter(self, name: str, start: Poly, stop: Poly, step: Poly, rising: bool) -> Symbol:
        falling = (step.constant or 0) < 0
        low, high = (start, stop - 1) if rising else (stop + 1, start) if falling else (None, None)
        counter = Symbol(name, low=low, high=high)
        counter.multiple = multiple(start + step * Symbol("")) or 1
        counter.born = self.here
        if low is not None and high is not None and counter.tame:
            self.facts.append(high - low)
        return counter

    def scalar_range(self, loop: Loop, var: ir.Var, start: Poly, stop: Poly, step: Poly) -> None:
        counter = self.counter(var.name, start, stop, step, step.tame and nonnegative(step))
        loop.ranges.append(Range(counter, start, stop, step))
        self.names[var] = value_of(start) if (stop - start) == ONE and step == ONE else counter
        self.loop_variables.append((var.name, (Poly.of(counter),)))

    def tile_range(self, loop: Loop, axis: ir.Axis, start: Poly, stop: Poly, size: Poly | None) -> None:
        factors = self.strands(axis, start, stop) if size is None else ()
        spans = [(ZERO, factor) for factor in factors] or [(start, stop)]
        axes = tuple(self.tile(loop, axis.name, low, high, size) for low, high in spans)
        first, last = (_flatten(ends, factors) for ends in ([a.start for a in axes], [a.stop - 1 for a in axes]))
        self.extents[axis] = Extent(axes, _flatten([Poly.of(a) for a in axes], factors), first, last + 1)
        self.loop_variables.append((axis.name, (first, last + 1)))

    def tile(self, loop: Loop, name: str, start: Poly, stop: Poly, size: Poly | None) -> Axis:
        whole = self.new_axis(name, start, stop)
        if whole.fixed is not None and 0 < whole.fixed <= (TINY if size is None else size.constant or 0):
            return whole
        step = Poly.of(Symbol.size(f"{name}_size", ONE)) if size is None else size
        counter = self.counter(f"{name}_start", start, stop, step * ANY_ALIGNMENT if size is None else step, True)
        end = Symbol(f"{name}_stop", low=Poly.of(counter) + 1, high=stop)
        end.born = self.here
        counter.is_size = end.is_size = counter.tame
        longest = step.constant and max(step.constant, 0)  # a negative size may cut an empty range
        limits = [limit for limit in (longest, whole.most) if limit is not None]
        hint = min(whole.hint, longest or (whole.hint if size is None else estimate(step)))
        axis = Axis(name, Poly.of(counter), Poly.of(end), hint, min(limits, default=None))
        axis.born = self.here
        self.tiles[end], end.hint = axis, counter.hint + hint
        loop.ranges.append(Range(counter, start, stop, step, axis))
        loop.ranges[-1].picked = size is None
        return axis

    def allocate(self, s: ir.Alloc, following: ir.Block) -> None:
        tensor = s.tensor
        dims = []
        for size in tensor.shape:
            if isinstance(size, ir.Axis):
                [axis] = self.extents[size].axes
                dims.append(Dim(axis.start, axis.extent, (), axis.most))
            else:
                dims.append(Dim(ZERO, self.poly(size)))
        memory = Memory(tensor.name, tensor.dtype, "scratch", dims)
        memory.private = self.in_parallel
        padded = tensor.layout is None and tensor not in self.survey.viewed
        memory.arrange(tensor.layout or plain_layout(range(len(dims))), self.graph.vector_elements if padded else 0)
        if (source := self.stand_in(tensor, memory, following)) is not None:
            self.memories[tensor] = source
            return
        self.adopt(tensor, memory)
        self.add(Allocate(s.span, memory))
        self.fill(s.span, memory)

    def stand_in(self, tensor: ir.Tensor, memory: Memory, following: ir.Block) -> Memory | None:
        """The source of a copy, where the copy would change nothing or is itself only copied."""
        copy = following[0] if following else None
        if not isinstance(copy, ir.Copy) or copy.tensor is not tensor:
            return None
        survey, source = self.survey, self.memories[copy.source]
        if any(survey.last_write.get(t, -1) > survey.order[copy] for t in (tensor, survey.root(copy.source))):
            return None
        passed_on = isinstance(following[-1], ir.Copy) and following[-1].source is tensor and survey.reads[tensor] == 1
        defined = {symbol: poly for m in (memory, source.root) for symbol, poly in m.definitions}

        def spelt_out(poly: Poly) -> Poly:
            return poly.map(lambda atom: value_of(spelt_out(defined[atom])) if atom in defined else atom)

        def placement(of: Memory) -> list[object]:
            return [[(s.blocks, *map(spelt_out, s.strides)) for s in joined(dim.strands)] for dim in of.dims]

        return source if passed_on or placement(source) == placement(memory) else None

    def view(self, s: ir.View) -> None:
        source = self.memories[s.source]
        old = iter(source.dims)
        sizes = iter([self.poly(size) for size in s.tensor.shape if isinstance(size, ir.Expr)])
        dims: list[Dim] = []
        for taken, made in s.groups:
            group = [next(old) for _ in range(taken)]
            strands = joined([strand for dim in group for strand in dim.strands])
            extents = [next(sizes) for _ in range(made)]
            if made == 1 and (taken <= 1 or not s.strict):
                dims.append(Dim(ZERO, extents[0], strands))
                continue
            # The group is evenly strided, so its second element tells the stride.
            run = Memory("", source.dtype, "address", [Dim(ZERO, ZERO, strands)])
            stride = run.offset([ONE])
            for i, extent in enumerate(extents):
                dims.append(Dim(ZERO, extent, (Strand(extent, (product(extents[i + 1 :]) * stride,)),)))
        self.adopt(s.tensor, Memory(s.tensor.name or source.name, source.dtype, source.kind, dims, source))

    def fill(self, span: Span, memory: Memory) -> None:
        self.each_element(span, memory, lambda *_: constant(0, memory.dtype.compute))
        self.graph.fills[memory] = self.block[-1]

    def each_element(
        self, span: Span, memory: Memory, value: Callable[[tuple[Poly, ...], tuple[Axis, ...]], Value]
    ) -> None:
        loop = Loop(span, [], [], not self.in_parallel)
        self.add(loop)
        with self.inside(loop.body):
            names = [ir.Axis(f"d{i}") for i in range(len(memory.dims))]
            for name, dim in zip(names, memory.dims):
                self.tile_range(loop, name, dim.origin, dim.origin + dim.extent, None)
            if not loop.ranges:
                loop.ranges.append(Range(self.counter("once", ZERO, ONE, ONE, True), ZERO, ONE, ONE))
            indices, axes = tuple(self.extents[name].coordinate for name in names), self.axes(names)
            self.write(span, axes, Write(memory, indices, value(indices, axes)))

    def printed(self, item: ir.Expr) -> Memory:
        value = self.value(item)
        buffer = Memory.over("printed", item.dtype, self.axes(item.axes))
        buffer.arrange(plain_layout(range(len(buffer.axes))), self.graph.vector_elements)
        self.add(Allocate(item.span, buffer))
        self.write(item.span, buffer.axes, Write(buffer, buffer.own_indices, value))
        return buffer


def _flatten(coordinates: Sequence[Poly], extents: Sequence[Poly]) -> Poly:
    total = coordinates[0]
    for coordinate, extent in zip(coordinates[1:], extents[1:]):
        total = total * extent + coordinate
    return total


def _independent(ranges: Sequence[ir.Range | ir.Tiles]) -> int:
    """How many of the first ranges have bounds that can be computed before any of them starts."""
    bound: set[object] = set()
    for count, r in enumerate(ranges):
        for e in expressions(r) if count else ():
            if isinstance(e, ir.Load) or getattr(e, "var", None) in bound or getattr(e, "axis", None) in bound:
                return count
        bound.add(r.var if isinstance(r, ir.Range) else r.axis)
    return len(ranges)
