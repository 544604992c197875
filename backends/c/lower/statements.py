"""Lowers a kernel's statements one by one, as they stand. Making them fast is the work of the passes."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.c.graph.addresses import arrange, plain_layout
from tilewright.backends.c.graph.algebra import consequences, constant, truth, value_of
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.prove import multiple
from tilewright.backends.c.graph.statements import Allocate, Break, Declare, Graph, If, Loop, Print, Write
from tilewright.backends.c.graph.values import Constant, Leaf, Poly, Reduce, Symbol, Value
from tilewright.backends.c.lower import ranges, tensors
from tilewright.backends.c.lower.arguments import size_symbol
from tilewright.backends.c.lower.context import Context
from tilewright.backends.c.lower.expressions import accumulate, lower_poly, lower_value
from tilewright.backends.c.lower.failures import check_bounds, check_countable, check_requirement
from tilewright.backends.c.machine import Target
from tilewright.backends.c.variant import SMALL_SCALAR_BITS, Variant
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.types import DType


def lower(kernel: ir.Kernel, variant: Variant, target: Target) -> Graph:
    graph = Graph(kernel.name, kernel.span, target)
    _Lowering(kernel, variant, Context(kernel, variant, graph)).run()
    return graph


class _Lowering:
    def __init__(self, kernel: ir.Kernel, variant: Variant, cx: Context) -> None:
        self.kernel = kernel
        self.variant = variant
        self.cx = cx
        self.size_kinds = dict(variant.sizes)
        self.breakable: list[Loop] = []
        self.named: set[Value] = set()

    def run(self) -> None:
        cx, kernel = self.cx, self.kernel
        for var in kernel.scalars:
            cx.names[var] = symbol = Symbol(var.name, var.dtype)
            if var in self.variant.small_scalars:
                symbol.bits, symbol.promised = SMALL_SCALAR_BITS, (-(2**SMALL_SCALAR_BITS), 2**SMALL_SCALAR_BITS)
            cx.graph.scalars.append(symbol)
        self.prologue()
        for tensor in kernel.tensors:
            shape = [lower_poly(cx, size) for size in tensor.shape if isinstance(size, ir.Expr)]
            cx.adopt(tensor, cx.arguments.memory(tensor, shape))
        for tensor in kernel.tensors:
            if tensor.role == "output":
                tensors.fill(cx, kernel.span, cx.memories[tensor])
        self.block(kernel.body)

    def prologue(self) -> None:
        """The caller has run its checks, so here they are only facts."""
        for statement in self.kernel.prologue:
            self.declare_cells(statement)
            if isinstance(statement, ir.Require):
                self.cx.assume(consequences(lower_value(self.cx, statement.condition)))
            elif isinstance(statement, ir.Size):
                self.size(statement)
            else:
                self.statement(statement)

    def block(self, block: ir.Block) -> None:
        for statement in block:
            self.declare_cells(statement)
            self.statement(statement)

    def declare_cells(self, statement: ir.Stmt) -> None:
        cx = self.cx
        for var in cx.usage.cells.get(statement, ()):
            if var.axes:
                cx.cells[var] = buffer = Memory.over(var.name, var.dtype, cx.axes(var.axes))
                cx.add(Allocate(statement.span, buffer))
            else:
                cx.cells[var] = symbol = Symbol.variable(var.name or "value", var.dtype)
                cx.add(Declare(statement.span, symbol))

    def statement(self, s: ir.Stmt) -> None:
        cx = self.cx
        match s:
            case ir.Assign():
                self.assign(s)
            case ir.Size():
                for check in ir.size_checks(s):
                    self.require(check)
                self.size(s)
            case ir.DefineAxis():
                ranges.define_axis(cx, s.span, s.axis, lower_poly(cx, s.start), lower_poly(cx, s.stop))
            case ir.Store():
                self.store(s)
            case ir.Alloc():
                tensors.allocate(cx, s)
            case ir.View():
                tensors.view(cx, s)
            case ir.Copy():
                tensors.copy(cx, s)
            case ir.Loop():
                self.loop(s, *self.perfect_nest(s), outermost=True)
            case ir.Forever():
                self.loop(s, [], s.body, outermost=True)
            case ir.Break():
                cx.add(Break(s.span, self.breakable[-1]))
            case ir.If():
                self.branch(s)
            case ir.Require():
                self.require(s)
            case ir.Print():
                cx.add(Print(s, [self.printed(item) for item in s.items if isinstance(item, ir.Expr)]))
            case _:
                assert isinstance(s, ir.Breakpoint)

    def assign(self, s: ir.Assign) -> None:
        cx = self.cx
        value = lower_value(cx, s.value)
        cell = cx.cells.get(s.var)
        if isinstance(cell, Memory):
            cx.write(s.span, cell.axes, Write.into(cell, value))
        elif cell is not None:
            cx.write(s.span, (), Write(cell, (), value))
        else:
            cx.names[s.var] = value
            is_temporary = isinstance(value, Symbol) and value.definition is not None
            if not isinstance(value, Constant) and (not value.name or is_temporary):
                self.rename(value, s.var.name)

    def rename(self, value: Value, name: str) -> None:
        if name and value not in self.named:
            self.named.add(value)
            value.name = name

    def size(self, s: ir.Size) -> None:
        cx = self.cx
        cx.names[s.var] = size = self.size_value(s)
        if not cx.path and isinstance(s.value, ir.Read) and s.value.var in self.kernel.scalars:
            cx.names[s.value.var] = size  # more is known of a size than of a parameter

    def size_value(self, s: ir.Size) -> Value:
        kind = self.size_kinds.get(s.var, "long")
        if isinstance(kind, int):
            return constant(kind, DType.i64)
        size = lower_poly(self.cx, s.value)
        if len(size.terms) <= 1 and all(isinstance(atom, Leaf) and atom.never_negative for atom in size.atoms):
            if size.atom:
                self.rename(size.atom, s.var.name)
            return value_of(size)
        symbol = size_symbol(s.var.name or "size", kind, self.variant.fits_i32 and s.var in self.size_kinds)
        symbol.low = symbol.high = size
        symbol.multiple = multiple(size) or 1
        self.named.add(symbol)
        return self.cx.define(s.span, symbol, value_of(size))

    def store(self, s: ir.Store) -> None:
        cx = self.cx
        keeps_order = cx.memories[s.tensor] not in cx.parts and not any(loop.unchecked for loop in self.breakable)
        if s.alone and keeps_order:
            s = ir.as_plain_update(s)  # which accumulates in order, and needs neither copies nor atomic instructions
        value = lower_value(cx, s.value)
        condition = lower_value(cx, s.condition) if s.condition else None
        memory, indices = cx.memories[s.tensor], tuple(lower_poly(cx, index) for index in s.indices)
        axes = cx.axes(ir.union(*(index.axes for index in s.indices)))
        if condition is truth(False):
            return
        if condition is truth(True):
            condition = None
        check_bounds(cx, s.span, memory, indices, axes, condition)
        cx.write(s.span, axes, Write(memory, indices, value, condition, s.atomic))

    def require(self, s: ir.Require) -> None:
        cx = self.cx
        holds = lower_value(cx, s.condition)
        if s.condition.axes:
            holds = accumulate(cx, s.span, Reduce("all", (holds,), cx.axes(s.condition.axes)))
        check_requirement(cx, s, holds, [lower_value(cx, operand) for operand in s.operands])
        cx.assume(consequences(holds))

    def printed(self, item: ir.Expr) -> Memory:
        cx = self.cx
        value = lower_value(cx, item)
        buffer = Memory.over("printed", item.dtype, cx.axes(item.axes))
        arrange(buffer, plain_layout(range(len(buffer.axes))), cx.graph.target.vector_bytes)
        cx.add(Allocate(item.span, buffer))
        cx.write(item.span, buffer.axes, Write.into(buffer, value))
        return buffer

    def branch(self, s: ir.If) -> None:
        cx = self.cx
        condition = lower_value(cx, s.condition)
        cx.add(branch := If(s.span, condition, []))
        if condition is not truth(False):
            with cx.inside(branch.then, 0):
                cx.assume(consequences(condition))
                self.block(s.then)
        if condition is not truth(True):
            with cx.inside(branch.otherwise, 1):
                self.block(s.otherwise)

    def perfect_nest(self, s: ir.Loop) -> tuple[list[ir.Range | ir.Tiles], ir.Block]:
        """The ranges of a loop and of any `parallel` that is all of its body, and the body inside them."""
        found, body = list(s.ranges), s.body
        while s.parallel and len(body) == 1 and isinstance(inner := body[0], ir.Loop) and inner.parallel:
            if inner in self.cx.usage.cells or inner.unchecked != s.unchecked:
                break
            found, body = found + list(inner.ranges), inner.body
        return found, body

    def loop(self, s: ir.Loop | ir.Forever, left: list[ir.Range | ir.Tiles], body: ir.Block, outermost: bool) -> None:
        """Makes a loop of the first ranges that are `left`, and another inside it of the rest."""
        cx = self.cx
        parallel = isinstance(s, ir.Loop) and s.parallel
        count = _independent(left) if parallel else 1
        bounds = [self.bounds(s.span, r) for r in left[:count]]
        for changed in cx.usage.changes.get(s, ()):  # what was loaded so far may be stale in a later iteration
            storage = cx.cells.get(changed) if isinstance(changed, ir.Var) else cx.memories.get(changed)
            if storage is not None:
                cx.changed(storage)
        loop = Loop(s.span, [], [], threaded=parallel and not cx.in_parallel)
        loop.parallel, loop.unchecked = parallel, isinstance(s, ir.Loop) and s.unchecked
        cx.add(loop)
        with cx.inside(loop.body):
            cx.in_parallel |= parallel
            for r, (start, stop, step) in zip(left, bounds):
                if isinstance(r, ir.Tiles):
                    ranges.add_tile_range(cx, loop, r.axis, start, stop, step)
                else:
                    assert step is not None
                    ranges.add_scalar_range(cx, loop, r.var, start, stop, step)
            if left:
                ranges.ensure_a_range(cx, loop)
            if outermost:
                self.breakable.append(loop)
            if left[count:]:
                self.loop(s, left[count:], body, outermost=False)
            else:
                self.block(body)
            if outermost:
                self.breakable.pop()

    def bounds(self, span: Span, r: ir.Range | ir.Tiles) -> tuple[Poly, Poly, Poly | None]:
        start, stop = lower_poly(self.cx, r.start), lower_poly(self.cx, r.stop)
        given = r.step if isinstance(r, ir.Range) else r.size
        step = lower_poly(self.cx, given) if given else None
        check_countable(self.cx, span, start, stop)
        return start, stop, step


def _independent(loop_ranges: Sequence[ir.Range | ir.Tiles]) -> int:
    """How many of the first ranges have bounds that can be computed before any of them starts."""
    bound: set[ir.Var | ir.Axis] = set()
    for count, r in enumerate(loop_ranges):
        if count and any(_changes_in_loop(e, bound) for e in ir.expressions(r)):
            return count
        bound.add(r.var if isinstance(r, ir.Range) else r.axis)
    return len(loop_ranges)


def _changes_in_loop(e: ir.Expr, bound: set[ir.Var | ir.Axis]) -> bool:
    if isinstance(e, ir.Read):
        return e.var in bound
    if isinstance(e, ir.Coord | ir.Bound):
        return e.axis in bound
    return isinstance(e, ir.Load)
