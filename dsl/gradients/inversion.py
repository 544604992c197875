"""Turns additions that scatter into one loop that gathers: it is parallel over the gradient's own indices.

`dx[p * s + r - pad] += v(p, r)` becomes `dx[h] += sum(v((h + pad - r) / s, r), r)`. The unknown that is solved for,
here `p`, is the *pivot* of that dimension, and the others are its *taps*. A stride is split by phase, so that only the
taps that reach an element are summed. A dimension whose index repeats nothing is *kept* as it is.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from tilewright.dsl import ir
from tilewright.dsl.diagnostics import BoundsError
from tilewright.dsl.gradients.formulas import Formulas, NoFormula
from tilewright.dsl.gradients.indices import Indices
from tilewright.dsl.gradients.polynomials import Poly
from tilewright.dsl.gradients.terms import Clipped, Header, Names, Terms, equals, structure, with_operands
from tilewright.dsl.types import DType

Unknown: TypeAlias = ir.Var | ir.Axis


class Addition(NamedTuple):
    """A store, with formulas for its indices and its value. It happens once for each combination of the unknowns."""

    store: ir.Store
    unknowns: dict[Unknown, tuple[ir.Expr, ir.Expr]]  # with their limits; the outermost first
    reduced: dict[ir.Axis, tuple[ir.Expr, ir.Expr]]  # the axes that the value sums over


class _Solved(NamedTuple):
    """One dimension of one addition: its index is `slope * pivot + rest` wherever that lies inside the tensor."""

    pivot: Unknown
    slope: int
    rest: Poly
    taps: dict[Unknown, int]


class Gather:
    def __init__(self, additions: Sequence[Addition], indices: Indices) -> None:
        self.additions, self.indices = additions, indices
        self.tensor, self.terms = additions[0].store.tensor, Terms(additions[0].store.span)
        self.shape = [size for size in self.tensor.shape if isinstance(size, ir.Expr)]
        if len(self.shape) < len(self.tensor.shape):
            raise NoFormula
        self.unknowns: set[Hashable] = {one for addition in additions for one in addition.unknowns}
        self.kept = self._kept_dimensions()
        is_mixed = len({type(one.store) for one in additions}) > 1
        if is_mixed and not all(map(self._is_inside, self.kept)):  # an error for one, and nothing for another
            raise NoFormula
        self.solved = [
            {dim: self._solve(addition, dim) for dim in range(len(self.shape)) if dim not in self.kept}
            for addition in additions
        ]

    def _poly(self, dim: int) -> Poly:
        return self.indices.poly(self.additions[0].store.indices[dim])

    def _kept_dimensions(self) -> list[int]:
        dims = range(len(self.shape))
        kept = [dim for dim in dims if len({self.indices.poly(one.store.indices[dim]) for one in self.additions}) == 1]
        while True:
            known = self.indices.determined([self._poly(dim) for dim in kept], self.unknowns)
            still = [dim for dim in kept if self._poly(dim).linear_in(self.unknowns - known) == ({}, self._poly(dim))]
            if still == kept:
                return kept
            kept = still

    def _solve(self, addition: Addition, dim: int) -> _Solved:
        def poly(dim: int) -> Poly:
            return self.indices.poly(self._unwrapped(addition.store.indices[dim], self.shape[dim]))

        linear = poly(dim).linear_in(self.unknowns)
        slopes = {one: slope.constant for one, slope in linear[0].items()} if linear else {}
        elsewhere = {one for other in range(len(self.shape)) if other != dim for one in poly(other).depends}
        pivot = next((one for one in addition.unknowns if one in slopes and one not in elsewhere), None)
        if pivot is None or None in slopes.values() or any(isinstance(atom.expr, ir.Load) for atom in poly(dim).atoms):
            raise NoFormula
        taps = {one: slope or 0 for one, slope in slopes.items() if one is not pivot}
        slope = slopes[pivot] or 0
        is_strided = slope > 1 and len(self.additions) == 1 and len(taps) == 1 and elsewhere.isdisjoint(taps)
        if abs(slope) != 1 and not is_strided:
            raise NoFormula
        return _Solved(pivot, slope, poly(dim) - self.indices.poly(self.terms.position(pivot)) * slope, taps)

    def _unwrapped(self, index: ir.Expr, size: ir.Expr) -> ir.Expr:
        """Looks through what clamps, reflects or wraps an index only outside the tensor."""

        def is_past_size(bound: ir.Expr, by: int) -> bool:
            return self.indices.poly(bound) == self.indices.poly(size) + by

        match index:
            case ir.Apply(op="abs", args=(inner,)):
                return self._unwrapped(inner, size)
            case ir.Apply(op="maximum", args=(inner, low)) if equals(low, 0):
                return self._unwrapped(inner, size)
            case ir.Apply(op="minimum" | "mod", args=(inner, high)) if is_past_size(high, -(index.op == "minimum")):
                return self._unwrapped(inner, size)
            case ir.Apply(op="where", args=(ir.Apply(op=op, args=(tested, bound)), _, inner)):
                is_outside = (op == "lt" and equals(bound, 0)) or (
                    op in ("ge", "gt") and is_past_size(bound, -(op == "gt"))
                )
                if is_outside and structure(tested) == structure(inner):
                    return self._unwrapped(inner, size)
        return index

    # The loop

    def statements(self) -> list[ir.Stmt]:
        terms, first = self.terms, self.additions[0]
        shared = Names()
        ranges: list[Header] = []
        at: list[ir.Expr] = []
        places: dict[int, tuple[ir.Expr, ir.Expr]] = {}  # the coordinate and the phase of each solved dimension
        tests: list[ir.Expr] = []
        for dim, size in enumerate(self.shape):
            if dim in self.kept:
                for unknown, (start, stop) in first.unknowns.items():
                    if unknown in self._poly(dim).depends and unknown not in shared:
                        ranges.append(self._range(unknown, start, stop, shared))
                at.append(shared.expr(first.store.indices[dim]))
                if isinstance(first.store, Clipped) and not self._is_inside(dim):
                    tests.append(terms.between(at[-1], 0, size))
                continue
            pivot, stride, _, _ = self.solved[0][dim]
            stride = abs(stride)
            tiles, phase = terms.open_tiles(pivot.name, terms.const(0), terms.cdiv(size, stride)), terms.number(0)
            if stride > 1:
                counter = ir.Var(f"{pivot.name}_phase", DType.i64)
                ranges.insert(0, ir.Range(counter, terms.const(0), terms.const(stride), terms.const(1)))
                phase = terms.read(counter)
            ranges.append(tiles)
            places[dim] = terms.coord(tiles.axis), phase
            at.append(terms.add(terms.mul(places[dim][0], stride), phase))
            if stride > 1:
                tests.append(terms.op("lt", at[-1], size))

        body: list[ir.Stmt] = []
        values = [self._gathered(*pair, Names(shared), places, body) for pair in zip(self.additions, self.solved)]
        condition = None if equals(terms.every(tests), True) else terms.every(tests)
        body.append(ir.Store(terms.span, self.tensor, tuple(at), terms.add(*values), condition, "add"))
        edges = [edge for pair in zip(self.additions, self.solved) for edge in self._edges(*pair)]
        checks = [edge for edge in edges if isinstance(edge, ir.Require)]
        loop = [ir.Loop(terms.span, tuple(ranges), tuple(body), True)] if ranges else body
        return [*checks, *loop, *(edge for edge in edges if edge not in checks)]

    def _is_inside(self, dim: int) -> bool:
        reach = self.indices.interval(self._poly(dim), self.unknowns)
        return bool(
            reach and reach[0].is_nonnegative and (self.indices.poly(self.shape[dim]) - 1 - reach[1]).is_nonnegative
        )

    def _range(self, unknown: Unknown, start: ir.Expr, stop: ir.Expr, names: Names) -> Header:
        if isinstance(unknown, ir.Var):
            return ir.Range(names.new_var(unknown), start, stop, self.terms.const(1))
        return ir.Tiles(names.new_axis(unknown), start, stop, self.terms.open_size())

    def _whole(self, unknown: Unknown, start: ir.Expr, stop: ir.Expr, names: Names, body: list[ir.Stmt]) -> ir.Axis:
        axis = ir.Axis(unknown.name)
        body.append(ir.DefineAxis(self.terms.span, axis, start, stop))
        names[unknown] = axis if isinstance(unknown, ir.Axis) else self.terms.coord(axis)
        return axis

    def _gathered(
        self,
        addition: Addition,
        solved: dict[int, _Solved],
        names: Names,
        places: dict[int, tuple[ir.Expr, ir.Expr]],
        body: list[ir.Stmt],
    ) -> ir.Expr:
        """What an addition gives to the element at `places`."""
        terms = self.terms
        pivots = [one.pivot for one in solved.values()]
        summed = [self._phase(addition, one, *places[dim], names, body) for dim, one in solved.items() if one.slope > 1]
        for unknown, limits in addition.unknowns.items():
            if unknown not in names and unknown not in pivots:
                summed.append(self._whole(unknown, *limits, names, body))
        for axis, limits in addition.reduced.items():
            self._whole(axis, *limits, names, body)
        for dim, one in solved.items():
            if abs(one.slope) == 1:
                names[one.pivot] = terms.mul(terms.sub(places[dim][0], names.expr(one.rest.written(terms))), one.slope)
        return terms.sum(names.expr(self._masked(addition.store.value, pivots, addition)), summed)

    def _phase(
        self, addition: Addition, one: _Solved, place: ir.Expr, phase: ir.Expr, names: Names, body: list[ir.Stmt]
    ) -> ir.Axis:
        """Solves `stride * pivot + dilation * tap + offset == stride * place + phase`. Gives the solutions' axis."""
        terms, stride = self.terms, one.slope
        [(tap, dilation)] = one.taps.items()
        start, stop = addition.unknowns[tap]
        offset = (one.rest - self.indices.poly(terms.position(tap)) * dilation).written(terms)
        gap = terms.sub(phase, terms.add(offset, terms.mul(start, dilation)))
        common = math.gcd(stride, dilation)
        period = stride // common
        first = terms.op(
            "mod", terms.mul(terms.op("floordiv", gap, common), pow(dilation // common, -1, period)), period
        )
        count = terms.cdiv(terms.sub(terms.sub(stop, start), first), period)
        if common > 1:
            count = terms.where(terms.op("eq", terms.op("mod", gap, common), 0), count, 0)
        axis = ir.Axis(tap.name)
        body.append(ir.DefineAxis(terms.span, axis, terms.const(0), count))
        names[tap] = terms.add(start, first, terms.mul(terms.coord(axis), period))
        shift = terms.op("floordiv", terms.sub(gap, terms.mul(first, dilation)), stride)
        names[one.pivot] = terms.sub(terms.add(place, shift), terms.mul(terms.coord(axis), dilation // common))
        return axis

    def _masked(self, value: ir.Expr, pivots: Sequence[Unknown], addition: Addition) -> ir.Expr:
        """Zero where a pivot is outside its limits. Where it can, that is a load's `else 0`."""
        terms = self.terms
        match value:
            case _ if not pivots:
                return value
            case ir.Reduce() | ir.Apply(op="add" | "sub" | "neg"):
                return with_operands(value, lambda operand: self._masked(operand, pivots, addition))
            case ir.Dot() | ir.Apply(op="mul"):
                left, right = ir.operands(value)
                on_right = [pivot for pivot in pivots if Formulas.mentions(right, [pivot])]
                on_left = [pivot for pivot in pivots if Formulas.mentions(left, [pivot]) or pivot not in on_right]
                masked = iter([self._masked(left, on_left, addition), self._masked(right, on_right, addition)])
                return with_operands(value, lambda _: next(masked))
            case ir.Load(fallback=None) if all(self._spans(value, pivot, addition) for pivot in pivots):
                return _harmless(value)
        inside = terms.every(terms.between(terms.position(pivot), *addition.unknowns[pivot]) for pivot in pivots)
        return terms.where(inside, _harmless(value), 0)

    def _spans(self, load: ir.Load, pivot: Unknown, addition: Addition) -> bool:
        """Whether the pivot is an index of the load, and runs over all of that dimension."""
        poly, (start, stop) = self.indices.poly, addition.unknowns[pivot]
        for index, size in zip(load.indices, load.tensor.shape):
            if isinstance(size, ir.Expr) and equals(start, 0) and poly(index) == poly(self.terms.position(pivot)):
                return poly(size) == poly(stop) or structure(size) == structure(self.terms.op("maximum", stop, 0))
        return False

    # The edges

    def _edges(self, addition: Addition, solved: dict[int, _Solved]) -> list[ir.Stmt]:
        """What falls outside the tensor is an error, or else is wrapped back in by scatters over thin strips."""
        terms, store = self.terms, addition.store
        raw = {dim: self._unwrapped(store.indices[dim], self.shape[dim]) for dim in solved}
        if isinstance(store, Clipped):
            if any(index is not store.indices[dim] for dim, index in raw.items()):
                raise NoFormula
            return []
        code: list[ir.Stmt] = []
        earlier: list[ir.Expr] = []
        for dim, one in solved.items():
            size = self.indices.poly(self.shape[dim])
            whole, rest = (
                self.indices.interval(poly, self.unknowns) for poly in (self.indices.poly(raw[dim]), one.rest)
            )
            if whole is None or rest is None:
                raise NoFormula
            sides = [
                (whole[0], whole[0], terms.op("lt", raw[dim], 0), rest[0] * -1, one.slope > 0),
                (
                    whole[1],
                    size - 1 - whole[1],
                    terms.op("ge", raw[dim], self.shape[dim]),
                    size - rest[1],
                    one.slope < 0,
                ),
            ]
            for furthest, margin, is_outside, edge, is_first in sides:
                if not margin.is_nonnegative and raw[dim] is store.indices[dim]:
                    code.append(self._check(addition, dim, furthest.written(terms)))
                elif not margin.is_nonnegative:
                    strip = self._strip(addition, one, edge, is_first)
                    code += self._scatter(addition, {one.pivot: strip}, [is_outside, *earlier])
            earlier.append(terms.between(raw[dim], 0, self.shape[dim]))
        return code

    def _check(self, addition: Addition, dim: int, index: ir.Expr) -> ir.Require:
        """The bounds error that the scatter would have raised."""
        terms, size = Terms(addition.store.span), self.shape[dim]
        runs = terms.every(terms.op("lt", *limits) for limits in addition.unknowns.values())
        holds = terms.apply("or", terms.between(index, 0, size), terms.apply("not", runs))
        message = ("the index ", index, f" is outside dimension {dim} of {self.tensor.name}, whose size is ", size)
        return ir.Require(terms.span, holds, BoundsError, message)

    def _strip(self, addition: Addition, one: _Solved, edge: Poly, is_first: bool) -> tuple[ir.Expr, ir.Expr]:
        """The first or the last values of the pivot: those on that side of `slope * pivot == edge`."""
        terms, (start, stop) = self.terms, addition.unknowns[one.pivot]
        cut = terms.cdiv(edge.written(terms), one.slope) if one.slope > 0 else (edge * -1 + 1).written(terms)
        return (start, terms.op("minimum", cut, stop)) if is_first else (terms.op("maximum", cut, start), stop)

    def _scatter(
        self, addition: Addition, narrowed: dict[Unknown, tuple[ir.Expr, ir.Expr]], tests: list[ir.Expr]
    ) -> list[ir.Stmt]:
        names, terms = Names(), self.terms
        code: list[ir.Stmt] = []
        axes = [self._whole(one, *limits, names, code) for one, limits in (addition.unknowns | narrowed).items()]
        for axis, limits in addition.reduced.items():
            self._whole(axis, *limits, names, code)
        store = names.node(replace(addition.store, condition=terms.every(tests)))
        absent = [axis for axis in axes if not any(axis in index.axes for index in store.indices)]
        return [*code, replace(store, value=terms.sum(store.value, absent))]


def _harmless(value: ir.Expr) -> ir.Expr:
    """With an `else` for each load, since a pivot outside its limits may take it outside its tensor."""

    def change(node: ir.Expr | ir.Stmt) -> ir.Expr | ir.Stmt:
        if isinstance(node, ir.Load) and node.fallback is None:
            return replace(node, fallback=Terms(node.span).number(0, node.dtype))
        return node

    return ir.rewrite(value, change)
