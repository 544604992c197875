"""Turns IR expressions into lazy values, with a `Check` wherever an index is not proved to be in bounds."""

from __future__ import annotations

import itertools
import struct
from collections import ChainMap
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.algebra import apply, constant, convert, value_of
from tilewright.backends.c.graph.memory import Dim, Memory, plain_layout
from tilewright.backends.c.graph.prove import nonnegative
from tilewright.backends.c.graph.statements import Block, Check, Declare, Graph, Nest, Require, Statement, Write
from tilewright.backends.c.graph.values import ZERO, Apply, Axis, Convert, Path, Poly, Reduce, Symbol, Value, merged
from tilewright.backends.c.passes.arguments import Arguments
from tilewright.backends.reports import bounds_error
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Span, TileError
from tilewright.dsl.types import DType

_SIZES_TRIED = 16  # for a bound on a coordinate
_DEEPEST = 24  # a longer chain of scalar operations is cut by a variable, to bound recursion
_REPORTED = 64  # the most numbers that a failure can carry


class Extent(NamedTuple):
    """An IR axis. One that runs over a `*B` group becomes an axis for each strand, so that no index is divided."""

    axes: tuple[Axis, ...]
    coordinate: Poly
    start: Poly
    stop: Poly


class Expressions:
    def __init__(self, graph: Graph, arguments: Arguments) -> None:
        self.graph = graph
        self.arguments = arguments
        self.block: Block = graph.body
        self.path: Path = ()
        self.facts: list[Poly] = graph.facts
        self.narrow_sizes: list[Poly] = []  # that are known to fit in i32
        self.loop_variables: list[tuple[str, tuple[Poly, ...]]] = []
        self.names: dict[ir.Var, Value] = {}
        self.cells: dict[ir.Var, Memory | Symbol] = {}
        self.extents: dict[ir.Axis, Extent] = {}
        self.memories: dict[ir.Tensor, Memory] = {}
        self.known: ChainMap[object, Value] = ChainMap()  # loads and reductions that the current block can see
        self.epochs: dict[Memory | Symbol, int] = {}
        self.definitions: dict[Value, Value] = {}
        self._tables: dict[tuple[ir.Tensor, DType], Memory] = {}
        self._counter = itertools.count(1)

    @property
    def here(self) -> Path:
        return (*self.path, len(self.block))

    def add(self, statement: Statement) -> None:
        self.block.append(statement)

    def changed(self, target: Memory | Symbol) -> None:
        self.epochs[target.root if isinstance(target, Memory) else target] = next(self._counter)

    def write(self, span: Span, axes: tuple[Axis, ...], write: Write) -> None:
        self.add(Nest(span, axes, [write]))
        self.changed(write.target)

    def define(self, span: Span, symbol: Symbol, value: Value) -> Symbol:
        self.add(Declare(span, symbol))
        self.write(span, (), Write(symbol, (), value))
        symbol.born = self.here
        self.definitions[symbol] = value
        return symbol

    def axes(self, axes: Sequence[ir.Axis]) -> tuple[Axis, ...]:
        return merged(*(self.extents[axis].axes for axis in axes))

    def poly(self, expression: ir.Expr) -> Poly:
        return Poly.of(self.value(expression))

    def value(self, e: ir.Expr) -> Value:
        value = self._value(e)
        self.graph.spans.setdefault(value, e.span)
        if not value.axes and value.depth > _DEEPEST:
            return self.define(e.span, Symbol(value.name or "value", value.dtype), value)
        return value

    def _value(self, e: ir.Expr) -> Value:
        match e:
            case ir.Const():
                return constant(e.value, e.dtype)
            case ir.Read():
                return self._read_cell(e) if e.var in self.cells else self.names[e.var]
            case ir.Coord():
                return value_of(self.extents[e.axis].coordinate)
            case ir.Bound():
                return value_of(getattr(self.extents[e.axis], e.side))
            case ir.Extent():
                return value_of(self.arguments.extent(e.tensor, e.dim))
            case ir.Apply():
                args = [self.value(arg) for arg in e.args]
                return apply("exp_nonpositive" if e.op == "exp" and self._never_positive(args[0]) else e.op, *args)
            case ir.Cast(value=ir.Load(tensor=ir.Tensor(role="table"), fallback=None) as table, to=DType.f32) if (
                table.dtype is DType.f64
            ):
                return self._load(table, self.memory(table.tensor, DType.f32))
            case ir.Cast():
                value = self.value(e.value)
                # No CPU but one with AVX-512 converts a vector of i64.
                narrow = e.to.is_float and value.axes and value.dtype is DType.i64 and self._fits_i32(Poly.of(value))
                return convert(convert(value, DType.i32) if narrow else value, e.to)
            case ir.Bitcast():
                return convert(self.value(e.value), e.to, e.source)
            case ir.Load():
                return self._load(e, self.memory(e.tensor))
            case ir.Reduce(op="argmax" | "argmin"):
                return self._position(e)
            case ir.Reduce(op="sum"):
                return self._sum(e)
            case ir.Reduce():
                return self.reduce(e.span, e.op, (self.value(e.value),), self.axes(e.over))
            case ir.Scan():
                return self.reduce(e.span, "cumsum", (self.value(e.value),), self.axes([e.over]))
            case ir.Dot():
                return self.reduce(e.span, "dot", (self.value(e.left), self.value(e.right)), self.axes(e.over))
        raise AssertionError(e)

    def memory(self, tensor: ir.Tensor, dtype: DType | None = None) -> Memory:
        if tensor.role != "table":
            return self.memories[tensor]
        key = tensor, dtype or tensor.dtype
        if key not in self._tables:
            dims = [Dim(ZERO, self.poly(size)) for size in tensor.shape if isinstance(size, ir.Expr)]
            table = self._tables[key] = Memory(tensor.name, key[1], "table", dims)
            table.arrange(plain_layout(range(len(dims))))
            table.values = tensor.values
            self.graph.tables.append(table)
        return self._tables[key]

    def _read_cell(self, e: ir.Read) -> Value:
        cell = self.cells[e.var]
        key = cell, self.epochs.get(cell)
        if key not in self.known:
            if isinstance(cell, Symbol):
                self.known[key] = self.define(e.span, Symbol(f"{cell.name}_now", cell.dtype), cell)
            else:
                self.known[key] = value = cell.whole(next(self._counter))
                value.born = self.here
                self.graph.loads.setdefault(cell, []).append(value)
        return self.known[key]

    def reduce(self, span: Span, op: str, args: tuple[Value, ...], over: tuple[Axis, ...]) -> Value:
        key = op, args, over
        if key not in self.known:
            value = Reduce(op, args, over)
            self.known[key] = value if value.axes else self.define(span, Symbol(op, value.dtype), value)
        return self.known[key]

    def _sum(self, e: ir.Reduce) -> Value:
        """A sum of products is a dot, and a count that fits in i32 is made in that."""
        value, over = self.value(e.value), self.axes(e.over)
        counts = isinstance(value, Convert) and value.args[0].dtype is DType.bool and value.dtype is DType.i64
        if counts and len(over) == 1 and self._fits_i32(Poly.of(over[0]) - over[0].start):
            return convert(self.reduce(e.span, "sum", (convert(value.args[0], DType.i32),), over), DType.i64)
        if isinstance(value, Apply) and value.op == "mul" and all(set(over) <= set(arg.axes) for arg in value.args):
            return self.reduce(e.span, "dot", value.args, over)
        return self.reduce(e.span, "sum", (value,), over)

    def _fits_i32(self, poly: Poly) -> bool:
        """Whether its magnitude is proved to be below one of the kernel's sizes, and so below 2^31 - 1."""
        facts = self.facts + [axis.extent - 1 for axis in poly.axes if axis.tame]
        sides = (poly, -poly) if poly.tame else ()
        below = (
            any(nonnegative(size - 1 - side, facts) for size in self.narrow_sizes[:_SIZES_TRIED]) for side in sides
        )
        return poly.tame and all(below)

    def _position(self, e: ir.Reduce) -> Value:
        """The first coordinate at which the extreme stands: two reductions, both of which vectorise."""
        value, over = self.value(e.value), self.axes(e.over)
        value = convert(value, DType.i32) if value.dtype is DType.bool else value
        found = apply("eq", value, self.reduce(e.span, e.op[3:], (value,), over))
        if value.dtype.is_float:
            found = apply("or", found, apply("isnan", value))
        coordinate = self.extents[e.over[0]].coordinate
        dtype = DType.i32 if self._fits_i32(coordinate) else DType.i64
        nowhere = constant(dtype.limits[1], dtype)
        places = apply("where", found, convert(value_of(coordinate), dtype), nowhere)
        first = self.reduce(e.span, "min", (places,), over)
        return convert(apply("where", apply("eq", first, nowhere), constant(-1, dtype), first), DType.i64)

    def _never_positive(self, value: Value) -> bool:
        def tops(peak: Value, element: Value, depth: int = 4) -> bool:
            if peak is element:
                return True
            peak = self.definitions.get(peak, peak)
            if isinstance(peak, Reduce):
                return peak.op == "max" and peak.args[0] is element
            is_maximum = isinstance(peak, Apply) and peak.op == "maximum"
            return is_maximum and depth > 0 and any(tops(arg, element, depth - 1) for arg in peak.args)

        return isinstance(value, Apply) and value.op == "sub" and tops(value.args[1], value.args[0])

    def _load(self, e: ir.Load, memory: Memory) -> Value:
        indices = tuple(self.poly(index) for index in e.indices)
        fallback = self.value(e.fallback) if e.fallback else None
        if memory.kind == "table" and all(index.constant is not None for index in indices):
            inside = all(nonnegative(guard) for guard in memory.guards(indices))
            if inside:
                return constant(memory.values[memory.offset(indices).constant or 0], memory.dtype.compute)
        axes = self.axes(ir.union(*(index.axes for index in e.indices)))
        return self.load(e.span, memory, indices, axes, fallback)

    def load(
        self, span: Span, memory: Memory, indices: tuple[Poly, ...], axes: tuple[Axis, ...], fallback: Value | None
    ) -> Value:
        key = memory, indices, axes, fallback, self.epochs.get(memory.root)
        if key not in self.known:
            guards = () if fallback is None else self._unproved(memory, indices, axes, None)
            if fallback is None:
                self.check(span, memory, indices, axes)
            value = algebra.load(memory, indices, guards, fallback, axes, next(self._counter))
            value.born = self.here
            self.graph.loads.setdefault(memory.root, []).append(value)
            self.known[key] = value if value.axes else self.define(span, Symbol(memory.name, value.dtype), value)
        return self.known[key]

    def _unproved(
        self, memory: Memory, indices: tuple[Poly, ...], axes: tuple[Axis, ...], condition: Value | None
    ) -> tuple[Poly, ...]:
        facts = self.facts + [axis.extent - 1 for axis in axes if axis.tame] + consequences(condition)
        guards = memory.guards(indices)
        proved = [nonnegative(guard, facts) for guard in guards]
        # An index that may wrap is safe only if both of its sides are proved.
        return tuple(
            guard for i, guard in enumerate(guards) if not (proved[i] and (proved[i ^ 1] or indices[i // 2].tame))
        )

    def check(
        self,
        span: Span,
        memory: Memory,
        indices: tuple[Poly, ...],
        axes: tuple[Axis, ...],
        condition: Value | None = None,
    ) -> None:
        guards = self._unproved(memory, indices, axes, condition)
        if not guards:
            return
        check = Check(span, memory.name, axes, guards)
        check.condition, check.indices = condition, indices
        rank, name = len(indices), memory.name
        loops = self.loop_variables[: max(0, _REPORTED - 3 * rank) // 2]
        loop_widths = [(name, len(polys)) for name, polys in loops]
        ranged = [dim.origin != ZERO for dim in memory.dims]
        shape = [side for dim in memory.dims for side in (dim.origin, dim.origin + dim.extent)]
        check.context = (*shape, *(poly for _, polys in loops for poly in polys))

        def failure(values: Sequence[int]) -> TileError:
            rest = itertools.chain(values[rank:], itertools.repeat(0))
            spans = [(next(rest), next(rest)) for _ in range(rank)]
            sizes: list[int | tuple[int, int]] = [pair if keep else pair[1] for pair, keep in zip(spans, ranged)]
            variables: list[tuple[str, int | tuple[int, int]]] = [
                (label, next(rest) if width == 1 else (next(rest), next(rest))) for label, width in loop_widths
            ]
            return bounds_error(name, values[:rank], sizes, variables, span)

        check.failure = failure
        self.add(check)

    def require(self, statement: ir.Require) -> None:
        condition = self.value(statement.condition)
        if statement.condition.axes:
            condition = self.reduce(statement.span, "all", (condition,), self.axes(statement.condition.axes))
        dtypes = [operand.dtype for operand in statement.operands]
        values = [_as_i64(self.value(operand)) for operand in statement.operands]

        def failure(numbers: Sequence[int]) -> TileError:
            return statement.failure(map(_from_i64, itertools.chain(numbers, itertools.repeat(0)), dtypes))

        if condition is not algebra.truth(True):
            self.add(Require(statement.span, condition, values[:_REPORTED], failure))
        self.facts += consequences(condition)


def consequences(condition: Value | None) -> list[Poly]:
    """Polynomials that are nonnegative wherever `condition` holds."""
    parts = algebra.conjuncts(condition) if condition else []
    return [margin for part in parts for margin in algebra.margins(part) if margin.constant is None]


def _as_i64(value: Value) -> Value:
    if value.dtype.is_float:
        return convert(convert(value, DType.f64), DType.i64, DType.f64)
    return convert(value, DType.i64)


def _from_i64(number: int, dtype: DType) -> object:
    if dtype.is_float:
        return struct.unpack("d", struct.pack("q", number))[0]
    return bool(number) if dtype is DType.bool else number % 2**64 if dtype is DType.u64 else number
