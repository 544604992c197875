"""The interpreter with its optional watches: for the first NaN, and for where each element was stored."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tilewright.backends import numbers, reports
from tilewright.backends.geometry import Array
from tilewright.backends.interpreter import pieces, tiles
from tilewright.backends.interpreter.evaluator import Evaluator
from tilewright.backends.interpreter.machine import Machine
from tilewright.backends.interpreter.memory import Memory, Selection
from tilewright.backends.interpreter.pieces import Operand, Recipe, Tile
from tilewright.backends.interpreter.tiles import Runs
from tilewright.backends.numbers import Value
from tilewright.backends.watches import Stores, Watch
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import AssertError, Span
from tilewright.dsl.types import DType


class WatchingMachine(Machine):
    def __init__(self, kernel: ir.Kernel, watch: Watch) -> None:
        super().__init__(kernel)
        self.watch = watch
        self.sites: dict[ir.Tensor, Array] = {}  # as `Stores.sites`
        self.spans: list[Span | None] = [None]

    def bind(self, tensor: ir.Tensor, memory: Memory) -> None:
        super().bind(tensor, memory)
        if self.watch.stores is not None and tensor.role != "input":
            self.sites[tensor] = np.zeros(memory.elements.size, np.int32)
            if tensor.role != "scratch":
                self.watch.stores.append(Stores(memory.elements, self.sites[tensor], self.spans))

    def operate(self, expr: ir.Expr, operands: Sequence[Operand]) -> Tile:
        result = super().operate(expr, operands)
        if not self.watch.check_finite or not expr.dtype.is_float or isinstance(expr, ir.Bitcast):
            return result
        if isinstance(expr, ir.Reduce) and not all(self.runs[axis] for axis in expr.over):
            return result  # the identity of an empty `max` is no accident
        if isinstance(result, Recipe) or not np.isfinite(result).all():
            self.check_result(expr, operands, result)
        return result

    def check_result(self, expr: ir.Expr, operands: Sequence[Operand], result: Tile) -> None:
        elementwise = isinstance(expr, ir.Apply | ir.Cast)
        shown = operands if elementwise else []
        wanted = [Operand(expr.axes, _made_here(expr, operands, result, self.runs)), Operand(expr.axes, result), *shown]
        for piece in pieces.split(expr.axes, (), self.runs, wanted):
            made = piece.values[0]
            if not made.any():
                continue
            at = np.unravel_index(made.argmax(), made.shape)
            value, *given = (
                tiles.spread(part, one.axes, expr.axes, piece.runs)[at]
                for part, one in zip(piece.values[1:], wanted[1:])
            )
            if elementwise:
                source = " and ".join(map(str, given))
            else:
                source = "infinities" if np.isnan(value) else "finite values"
            place = [(axis.name, piece.runs[axis][index]) for axis, index in zip(expr.axes, at)]
            raise self.not_finite(f"{_name(expr)} makes {value} from {source}", place, expr.span)

    def write(self, store: ir.Store, memory: Memory, selection: Selection, value: Value) -> None:
        if self.watch.check_finite and store.tensor.dtype.is_float:
            self.checked_write(store, memory, selection, value)
        else:
            super().write(store, memory, selection, value)
        if memory.root in self.sites:
            memory.beside(self.sites[memory.root]).write(selection, self.site(store.span))

    def checked_write(self, store: ir.Store, memory: Memory, selection: Selection, value: Value) -> None:
        dtype = store.tensor.dtype

        def elements() -> Value:
            return numbers.from_storage(memory.read(selection), dtype)

        def excused(test: Callable[[Value], Value]) -> Value:
            """Which elements are made from a value that meets the test."""
            found = tiles.expand(test(value), selection.shape)
            if not store.atomic:
                return found
            places = np.broadcast_to(memory.places(selection), selection.shape)
            return test(elements()) | np.isin(places, places[found])

        given_nan, given_not_finite = excused(np.isnan), excused(lambda v: ~np.isfinite(v))
        super().write(store, memory, selection, value)
        made_nan, made_infinity = np.isnan(elements()) & ~given_nan, np.isinf(elements()) & ~given_not_finite
        for made, fault in ((made_infinity, f"overflows {dtype}"), (made_nan, "makes nan from infinities")):
            if made.any():
                element = memory.name_element(int(memory.ranks(selection)[made][0]))
                raise self.not_finite(f"the store to {element} {fault}", [], store.span)

    def copy(self, copy: ir.Copy) -> None:
        super().copy(copy)
        source, target = self.memory(copy.source), self.memory(copy.tensor)
        if target.root in self.sites:
            sites = self.site(copy.span)
            if source.root in self.sites:
                sites = source.beside(self.sites[source.root]).read(source.everything)
            target.beside(self.sites[target.root]).write(target.everything, sites)

    def site(self, span: Span) -> int:
        if span not in self.spans:
            self.spans.append(span)
        return self.spans.index(span)

    def not_finite(self, message: str, place: list[tuple[str, int]], span: Span) -> AssertError:
        loops = [(name, at) for name, at in dict([*self.loops(), *place]).items() if name]
        where = f", at {reports.format_loops(loops)}" if loops else ""
        return AssertError(message + where, span, notes=["check_finite stops at the first NaN or infinity"])


def _made_here(expr: ir.Expr, operands: Sequence[Operand], result: Tile, runs: Runs) -> Tile:
    """Which elements of a result are a NaN made from no NaN, or an infinity made from finite values.

    The question is put as IR to an evaluator of its own, which takes large tiles in pieces like any other.
    """
    build, evaluator = ir.Builder(expr.span), Evaluator()
    evaluator.runs.update(runs)

    def read(source: ir.Expr, tile: Tile) -> ir.Expr:
        var = ir.Var("", source.dtype, source.axes)
        evaluator.values[var] = tile
        return build.read(var)

    def is_nan(value: ir.Expr) -> ir.Expr:
        return build.apply("isnan", value)

    def is_not_finite(value: ir.Expr) -> ir.Expr:
        return build.apply("not", build.apply("lt", build.apply("abs", value), build.const(math.inf, value.dtype)))

    def first_to_meet(test: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
        made = test(read(expr, result))
        for source, operand in zip(ir.operands(expr), operands):
            if source.dtype.is_float:
                inherited = _reaches_result(build, expr, test(read(source, operand.tile)))
                made = build.apply("and", made, build.apply("not", inherited))
        return made

    return evaluator.evaluate(build.apply("or", first_to_meet(is_nan), first_to_meet(is_not_finite)))


def _reaches_result(build: ir.Builder, expr: ir.Expr, marked: ir.Expr) -> ir.Expr:
    """Which elements of the result of `expr` are computed from a marked element of an operand."""
    if isinstance(expr, ir.Scan):
        marks = build.scan("sum", build.cast(marked, DType.i64), expr.over, expr.reverse)
        return build.apply("gt", marks, build.const(0))
    reduced = tuple(axis for axis in marked.axes if axis not in expr.axes)
    return build.reduce("any", marked, reduced) if reduced else marked


def _name(expr: ir.Expr) -> str:
    if isinstance(expr, ir.Apply | ir.Reduce):
        return expr.op
    if isinstance(expr, ir.Scan):
        return f"cum{expr.op}"
    return type(expr).__name__.lower()
