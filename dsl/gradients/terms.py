"""Makes the IR of a gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tilewright.dsl import ir
from tilewright.dsl.primitives import APPLY_OPS
from tilewright.dsl.types import DType

Name: TypeAlias = ir.Var | ir.Axis | ir.Tensor
Header: TypeAlias = ir.Range | ir.Tiles
Operand: TypeAlias = ir.Expr | int | float

_OPEN_SIZE = 64  # any size would do, and `tile_sizes.py` chooses again where it can

# These stand for a while in the IR of a gradient. `finishing.py` and `threads.py` turn them into ordinary nodes.


@dataclass(frozen=True, eq=False)
class OpenSize(ir.Const):
    """The size of a tile that the source leaves to the compiler."""


@dataclass(frozen=True, eq=False)
class Update(ir.Store):
    """`y[i] += v` without `atomic`, held as an addition, so that nothing needs the old value."""


@dataclass(frozen=True, eq=False)
class Clipped(ir.Store):
    """An addition that skips the elements outside its tensor: the adjoint of a load with an `else`."""


class Terms(ir.Builder):
    """A builder that takes Python's numbers, and leaves out what changes nothing."""

    def number(self, value: Operand, dtype: DType = DType.i64) -> ir.Expr:
        if isinstance(value, ir.Expr):
            return value
        if dtype is DType.bool:
            return self.const(bool(value), dtype)
        return self.const(float(value) if dtype.is_float else int(value), dtype)

    def op(self, op: str, *operands: Operand) -> ir.Expr:
        dtype = next((one.dtype for one in operands if isinstance(one, ir.Expr)), DType.i64)
        args = [self.number(one, dtype) for one in operands]
        known = [arg.value for arg in args if isinstance(arg, ir.Const)]
        if dtype is DType.i64 and len(known) == len(args):
            folded = APPLY_OPS[op].fold(*known)
            if folded is not None and abs(folded) < 2**63:
                return self.const(folded, self.apply(op, *args).dtype)
        first, last = args[0], args[-1]
        if op == "div" and len(known) == 2 and known[1]:
            return self.const(known[0] / known[1], dtype)
        if (op in ("add", "sub") and equals(last, 0)) or (op in ("mul", "div") and equals(last, 1)):
            return first
        if op == "floordiv" and dtype is DType.i64 and equals(last, 1):
            return first
        if (op == "add" and equals(first, 0)) or (op == "mul" and equals(first, 1)):
            return last
        if op == "mul" and (equals(first, -1) or equals(last, -1)):
            return self.op("neg", last if equals(first, -1) else first)
        if op == "add" and isinstance(last, ir.Apply) and last.op == "neg":
            return self.apply("sub", first, last.args[0])
        return self.apply(op, *args)

    def add(self, *operands: Operand) -> ir.Expr:
        return self.number(functools.reduce(lambda a, b: self.op("add", a, b), operands))

    def sub(self, a: Operand, b: Operand) -> ir.Expr:
        return self.op("sub", a, b)

    def mul(self, *operands: Operand) -> ir.Expr:
        return self.number(functools.reduce(lambda a, b: self.op("mul", a, b), operands))

    def cdiv(self, a: Operand, positive: Operand) -> ir.Expr:
        return self.op("floordiv", self.add(a, self.sub(positive, 1)), positive)

    def where(self, condition: ir.Expr, a: Operand, b: Operand) -> ir.Expr:
        dtype = next((one.dtype for one in (a, b) if isinstance(one, ir.Expr)), DType.i64)
        if isinstance(condition, ir.Const):
            return self.number(a if condition.value else b, dtype)
        return self.apply("where", condition, self.number(a, dtype), self.number(b, dtype))

    def every(self, conditions: Iterable[ir.Expr]) -> ir.Expr:
        needed = [one for one in conditions if not equals(one, True)]
        return functools.reduce(lambda a, b: self.apply("and", a, b), needed or [self.number(True, DType.bool)])

    def converted(self, value: ir.Expr, dtype: DType) -> ir.Expr:
        return value if value.dtype is dtype else self.cast(value, dtype)

    def is_finite(self, value: ir.Expr) -> ir.Expr:
        return self.op("lt", self.apply("abs", value), float("inf"))

    def position(self, unknown: ir.Var | ir.Axis) -> ir.Expr:
        return self.read(unknown) if isinstance(unknown, ir.Var) else self.coord(unknown)

    def extent(self, axis: ir.Axis) -> ir.Expr:
        return self.sub(self.bound(axis, "stop"), self.bound(axis, "start"))

    def sum(self, value: ir.Expr, over: Iterable[ir.Axis]) -> ir.Expr:
        """The value may lack some of the axes. A sum of products is a `dot`, with constant factors outside it."""
        over = ir.union(over)
        present = tuple(axis for axis in over if axis in value.axes)
        total = self._sum(value, present) if present else value
        return self.mul(total, *(self.cast(self.extent(axis), value.dtype) for axis in over if axis not in present))

    def _sum(self, value: ir.Expr, over: ir.Axes) -> ir.Expr:
        def is_constant(operand: ir.Expr) -> bool:
            return set(over).isdisjoint(operand.axes)

        match value:
            case ir.Apply(op="neg", args=(operand,)):
                return self.apply("neg", self._sum(operand, over))
            case ir.Apply(op="mul" | "div", args=(left, right)) if is_constant(right):
                return self.apply(value.op, self._sum(left, over), right)
            case ir.Apply(op="mul", args=(left, right)) if is_constant(left):
                return self.apply("mul", left, self._sum(right, over))
            case ir.Apply(op="mul", args=(left, right)):
                return self.dot(left, right, over)
            case ir.Dot():
                return self.dot(value.left, value.right, ir.union(value.over, over))
            case ir.Reduce(op="sum"):
                return self.reduce("sum", value.value, ir.union(value.over, over))
        return self.reduce("sum", value, over)

    def between(self, index: ir.Expr, start: Operand, stop: Operand) -> ir.Expr:
        return self.every([self.op("ge", index, start), self.op("lt", index, stop)])

    def inside(self, tensor: ir.Tensor, indices: Sequence[ir.Expr]) -> ir.Expr:
        return self.every(self.between(index, *self.limits(size)) for index, size in zip(indices, tensor.shape))

    def load_if(self, tensor: ir.Tensor, indices: Sequence[ir.Expr], condition: ir.Expr | None) -> ir.Expr:
        """Zero where the condition fails. Such an element is not touched: it may be another iteration's."""
        if condition is None:
            return self.load(tensor, indices)
        zero = self.number(0, tensor.dtype.compute)
        if not indices:
            return self.where(condition, self.load(tensor, ()), zero)
        outside = self.limits(tensor.shape[0])[1]
        return self.load(tensor, [self.where(condition, indices[0], outside), *indices[1:]], zero)

    def each_element(self, tensor: ir.Tensor, store: Callable[[tuple[ir.Expr, ...]], ir.Store]) -> ir.Stmt:
        """A `parallel` that makes a store for each index of a tensor."""
        ranges = [self.open_tiles(f"d{dim}", *self.limits(size)) for dim, size in enumerate(tensor.shape)]
        return self.nested(ranges, (store(tuple(self.coord(one.axis) for one in ranges)),), parallel=True)[0]

    def copy(self, target: ir.Tensor, source: ir.Tensor, atomic: str | None = None) -> ir.Stmt:
        return self.each_element(
            target, lambda at: ir.Store(self.span, target, at, self.load(source, at), None, atomic)
        )

    def open_tiles(self, name: str, start: ir.Expr, stop: ir.Expr) -> ir.Tiles:
        return ir.Tiles(ir.Axis(name), start, stop, self.open_size())

    def open_size(self) -> OpenSize:
        return OpenSize(DType.i64, (), self.span, _OPEN_SIZE)

    def nested(self, ranges: Sequence[Header], body: Sequence[ir.Stmt], parallel: bool) -> ir.Block:
        """A loop for each range."""
        block = tuple(body)
        for header in reversed(ranges):
            block = (ir.Loop(self.span, (header,), block, parallel),)
        return block


def equals(expr: ir.Expr, number: ir.Number) -> bool:
    return isinstance(expr, ir.Const) and expr.value == number


def scratch_like(tensor: ir.Tensor, name: str, dtype: DType, keeps_layout: bool = True) -> ir.Tensor:
    return ir.Tensor(name, dtype, tensor.shape, "scratch", tensor.layout if keeps_layout else None)
