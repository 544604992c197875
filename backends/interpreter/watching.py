"""The interpreter with its optional watches: for the first NaN, and for where each element was stored."""

from __future__ import annotations

import functools

import numpy as np

from tilewright.backends import numbers, reports
from tilewright.backends.geometry import Array
from tilewright.backends.interpreter import tiles
from tilewright.backends.interpreter.machine import Machine
from tilewright.backends.interpreter.memory import Memory, Selection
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

    def compute(self, expr: ir.Expr, *args: Value) -> Value:
        result = super().compute(expr, *args)
        if self.watch.check_finite and expr.dtype.is_float and not np.isfinite(result).all():
            fresh = np.broadcast_to(~np.isfinite(result) & self.from_finite(expr, args), np.shape(result))
            if fresh.any():
                at = np.unravel_index(fresh.argmax(), fresh.shape)
                what = expr.op if isinstance(expr, ir.Apply | ir.Reduce) else type(expr).__name__.lower()
                given = "finite values"
                if isinstance(expr, ir.Apply | ir.Cast):
                    given = " and ".join(str(np.broadcast_to(arg, fresh.shape)[at]) for arg in args)
                place = [(axis.name, self.runs[axis][index]) for axis, index in zip(expr.axes, at)]
                raise self.not_finite(f"{what} makes {result[at]} from {given}", place, expr.span)
        return result

    def from_finite(self, expr: ir.Expr, args: tuple[Value, ...]) -> Value:
        """Which elements of a result were computed from finite values alone."""

        def over(value: Value, operand: ir.Expr, reduced: ir.Axes) -> Value:
            dims = tuple(dim for dim, axis in enumerate(operand.axes) if axis in reduced)
            kept = tuple(axis for axis in operand.axes if axis not in reduced)
            return tiles.align(np.isfinite(value).all(dims), kept, expr.axes)

        match expr:
            case ir.Reduce():  # the identity of an empty `max` is no accident
                return over(args[0], expr.value, expr.over) & all(self.runs[axis] for axis in expr.over)
            case ir.Dot():
                return over(args[0], expr.left, expr.over) & over(args[1], expr.right, expr.over)
            case ir.Scan():
                return np.logical_and.accumulate(np.isfinite(args[0]), expr.axes.index(expr.over))
            case ir.Bitcast():
                return np.False_
        return functools.reduce(np.logical_and, map(np.isfinite, args))

    def write(self, store: ir.Store, memory: Memory, selection: Selection, value: Value) -> None:
        dtype: DType = store.tensor.dtype
        checked = self.watch.check_finite and dtype.is_float
        if checked:
            finite = np.ones(selection.shape, bool) & np.isfinite(value)
            if store.atomic:
                finite &= np.isfinite(numbers.from_storage(memory.read(selection), dtype))
                places = np.broadcast_to(memory.places(selection), selection.shape)
                finite &= ~np.isin(places, places[~finite])
        super().write(store, memory, selection, value)
        if checked:
            fresh = finite & ~np.isfinite(numbers.from_storage(memory.read(selection), dtype))
            if fresh.any():
                element = memory.name_element(int(memory.ranks(selection)[fresh][0]))
                raise self.not_finite(f"the store to {element} overflows {dtype}", [], store.span)
        if memory.root in self.sites:
            memory.beside(self.sites[memory.root]).write(selection, self.site(store.span))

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
        loops = list(dict([*self.loops(), *place]).items())
        where = f", at {reports.format_loops(loops)}" if loops else ""
        return AssertError(message + where, span, notes=["check_finite stops at the first NaN or infinity"])
