"""Turns additions that scatter into one loop that gathers: it is parallel over the gradient's own indices.

`dx[p * s + r - pad] += v(p, r)` becomes `dx[h] += sum(v((h + pad - r) / s, r), r)`. The unknown that is solved for,
here `p`, is the *pivot* of that dimension, and the others are its *taps*. A stride is split by phase, so that only the
taps that reach an element are summed. A dimension whose index repeats nothing is *kept* as it is.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.dsl import ir
from tilewright.dsl.gradients.edges import Addition, Solved, Unknown, edges_of, unwrapped, whole_axis
from tilewright.dsl.gradients.formulas import NoFormula
from tilewright.dsl.gradients.indices import Indices
from tilewright.dsl.gradients.polynomials import Poly
from tilewright.dsl.gradients.queries import mentions, structure, variable_of
from tilewright.dsl.gradients.rewriting import Names, with_operands
from tilewright.dsl.gradients.terms import Clipped, Header, Terms, equals
from tilewright.dsl.gradients.tile_sizes import has_matrix_product
from tilewright.dsl.types import DType

_TERMS_IN_A_PART = 1024  # beside which storing the part's sum and loading it again cost nothing
_MOST_PARTS = 16


class _Domain(NamedTuple):
    """A loop over the elements that get something."""

    ranges: list[Header]
    names: Names  # for the unknowns of the kept dimensions
    indices: list[ir.Expr]
    places: dict[int, tuple[ir.Expr, ir.Expr]]  # the coordinate and the phase of each solved dimension
    tests: list[ir.Expr]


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

    def _solve(self, addition: Addition, dim: int) -> Solved:
        def poly(dim: int) -> Poly:
            return self.indices.poly(unwrapped(addition.store.indices[dim], self.shape[dim], self.indices))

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
        return Solved(pivot, slope, poly(dim) - self.indices.poly(self.terms.position(pivot)) * slope, taps)

    # The loop

    def statements(self) -> list[ir.Stmt]:
        batch = self._batch()
        if batch is not None:
            return self._in_parts(batch)
        domain = self._domain()
        body: list[ir.Stmt] = []
        values = [self._gathered(*pair, domain, body) for pair in zip(self.additions, self.solved)]
        edges = [edge for pair in zip(self.additions, self.solved) for edge in edges_of(*pair, self.indices)]
        checks = [edge for edge in edges if isinstance(edge, ir.Require)]
        loop = self._adding(domain, body, self.terms.add(*values))
        return [*checks, *loop, *(edge for edge in edges if edge not in checks)]

    def _domain(self) -> _Domain:
        terms, first = self.terms, self.additions[0]
        domain = _Domain([], Names(), [], {}, [])
        for dim, size in enumerate(self.shape):
            if dim in self.kept:
                for unknown, (start, stop) in first.unknowns.items():
                    if unknown in self._poly(dim).depends and unknown not in domain.names:
                        domain.ranges.append(self._range(unknown, start, stop, domain.names))
                domain.indices.append(domain.names.expr(first.store.indices[dim]))
                if isinstance(first.store, Clipped) and not self._is_inside(dim):
                    domain.tests.append(terms.between(domain.indices[-1], 0, size))
                continue
            pivot, stride = self.solved[0][dim].pivot, abs(self.solved[0][dim].slope)
            tiles, phase = terms.open_tiles(pivot.name, terms.const(0), terms.cdiv(size, stride)), terms.number(0)
            if stride > 1:
                counter = ir.Var(f"{pivot.name}_phase", DType.i64)
                domain.ranges.insert(0, ir.Range(counter, terms.const(0), terms.const(stride), terms.const(1)))
                phase = terms.read(counter)
            domain.ranges.append(tiles)
            domain.places[dim] = terms.coord(tiles.axis), phase
            domain.indices.append(terms.add(terms.mul(terms.coord(tiles.axis), stride), phase))
            if stride > 1:
                domain.tests.append(terms.op("lt", domain.indices[-1], size))
        return domain

    def _adding(self, domain: _Domain, body: list[ir.Stmt], value: ir.Expr) -> list[ir.Stmt]:
        condition = self.terms.every(domain.tests) if domain.tests else None
        body = [*body, ir.Store(self.terms.span, self.tensor, tuple(domain.indices), value, condition, "add")]
        return [ir.Loop(self.terms.span, tuple(domain.ranges), tuple(body), True)] if domain.ranges else body

    def _batch(self) -> ir.Var | None:
        """The loop variable that a product sums over, as a convolution's weight gradient does over the images."""
        first = self.additions[0]
        if len(self.additions) > 1 or self.solved[0] or not has_matrix_product(first.store):
            return None
        used = {one for dim in self.kept for one in self._poly(dim).depends}
        return next((one for one in first.unknowns if isinstance(one, ir.Var) and one not in used), None)

    def _in_parts(self, batch: ir.Var) -> list[ir.Stmt]:
        """Such a result is small, and threads that shared it would each pack a whole operand. They share the sum."""
        terms, addition, domain = self.terms, self.additions[0], self._domain()
        start, stop = addition.unknowns[batch]
        summed = [limits for one, limits in (addition.unknowns | addition.reduced).items() if one not in domain.names]
        count = terms.mul(*(terms.sub(high, low) for low, high in summed))
        wanted = terms.op("minimum", terms.op("maximum", terms.op("floordiv", count, _TERMS_IN_A_PART), 1), _MOST_PARTS)
        length, part = ir.Var("part_length", DType.i64), ir.Var("part", DType.i64)
        parts = terms.op("maximum", terms.cdiv(terms.sub(stop, start), terms.read(length)), 0)
        first = terms.add(start, terms.mul(terms.read(part), terms.read(length)))
        own = first, terms.op("minimum", terms.add(first, terms.read(length)), stop)

        def place(domain: _Domain) -> list[ir.Expr]:
            return [terms.sub(terms.position(variable_of(header)), header.start) for header in domain.ranges]

        shape = (terms.op("maximum", terms.sub(header.stop, header.start), 0) for header in domain.ranges)
        sums = ir.Tensor(f"{self.tensor.name}_parts", self.tensor.dtype, (parts, *shape), "scratch")
        body: list[ir.Stmt] = []
        value = self._gathered(addition._replace(unknowns=addition.unknowns | {batch: own}), {}, domain, body)
        body.append(ir.Store(terms.span, sums, (terms.read(part), *place(domain)), value))
        ranges = (ir.Range(part, terms.const(0), parts, terms.const(1)), *domain.ranges)

        again, every = self._domain(), ir.Axis("part")
        total = terms.sum(terms.load(sums, (terms.coord(every), *place(again))), [every])
        return [
            ir.Assign(terms.span, length, terms.op("maximum", terms.cdiv(terms.sub(stop, start), wanted), 1)),
            ir.Alloc(terms.span, sums),
            ir.Loop(terms.span, ranges, tuple(body), True),
            *self._adding(again, [ir.DefineAxis(terms.span, every, terms.const(0), parts)], total),
        ]

    def _is_inside(self, dim: int) -> bool:
        reach = self.indices.interval(self._poly(dim), self.unknowns)
        if reach is None:
            return False
        least, greatest = reach
        return least.is_nonnegative and (self.indices.poly(self.shape[dim]) - 1 - greatest).is_nonnegative

    def _range(self, unknown: Unknown, start: ir.Expr, stop: ir.Expr, names: Names) -> Header:
        if isinstance(unknown, ir.Var):
            return ir.Range(names.new_var(unknown), start, stop, self.terms.const(1))
        return ir.Tiles(names.new_axis(unknown), start, stop, self.terms.open_size())

    def _gathered(self, addition: Addition, solved: dict[int, Solved], domain: _Domain, body: list[ir.Stmt]) -> ir.Expr:
        """What an addition gives to one element of the domain."""
        terms, names, places = self.terms, Names(domain.names), domain.places
        pivots = [one.pivot for one in solved.values()]
        summed = [self._phase(addition, one, *places[dim], names, body) for dim, one in solved.items() if one.slope > 1]
        for unknown, limits in addition.unknowns.items():
            if unknown not in names and unknown not in pivots:
                summed.append(whole_axis(terms, unknown, limits, names, body))
        for axis, limits in addition.reduced.items():
            whole_axis(terms, axis, limits, names, body)
        for dim, one in solved.items():
            if abs(one.slope) == 1:
                names[one.pivot] = terms.mul(terms.sub(places[dim][0], names.expr(one.rest.written(terms))), one.slope)
        return terms.sum(names.expr(self._masked(addition.store.value, pivots, addition)), summed)

    def _phase(
        self, addition: Addition, one: Solved, place: ir.Expr, phase: ir.Expr, names: Names, body: list[ir.Stmt]
    ) -> ir.Axis:
        """Solves `stride * pivot + dilation * tap + offset == stride * place + phase`. Gives the solutions' axis."""
        terms, stride = self.terms, one.slope
        [(tap, dilation)] = one.taps.items()
        start, stop = addition.unknowns[tap]
        offset = (one.rest - self.indices.poly(terms.position(tap)) * dilation).written(terms)
        gap = terms.sub(phase, terms.add(offset, terms.mul(start, dilation)))
        common = math.gcd(stride, dilation)
        period = stride // common
        inverse = pow(dilation // common, -1, period)
        first = terms.op("mod", terms.mul(terms.op("floordiv", gap, common), inverse), period)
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
                on_right = [pivot for pivot in pivots if mentions(right, [pivot])]
                on_left = [pivot for pivot in pivots if mentions(left, [pivot]) or pivot not in on_right]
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


def _harmless(value: ir.Expr) -> ir.Expr:
    """With an `else` for each load, since a pivot outside its limits may take it outside its tensor."""

    def change(node: ir.Expr | ir.Stmt) -> ir.Expr | ir.Stmt:
        if isinstance(node, ir.Load) and node.fallback is None:
            return replace(node, fallback=Terms(node.span).number(0, node.dtype))
        return node

    return ir.rewrite(value, change)
