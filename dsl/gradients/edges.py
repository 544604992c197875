"""What a gather leaves out: the additions whose index falls outside the tensor.

Where the source clamps, reflects or wraps that index, they are scattered, over a thin strip. Otherwise they are errors.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from tilewright.dsl import ir
from tilewright.dsl.diagnostics import BoundsError
from tilewright.dsl.gradients.formulas import NoFormula
from tilewright.dsl.gradients.indices import Indices
from tilewright.dsl.gradients.polynomials import Poly
from tilewright.dsl.gradients.queries import index_axes, structure
from tilewright.dsl.gradients.rewriting import Names
from tilewright.dsl.gradients.terms import Clipped, Terms, equals

Unknown: TypeAlias = ir.Var | ir.Axis
Limits: TypeAlias = tuple[ir.Expr, ir.Expr]  # a start and a stop


class Addition(NamedTuple):
    """A store, with formulas for its indices and its value. It happens once for each combination of the unknowns."""

    store: ir.Store
    unknowns: dict[Unknown, Limits]  # the outermost first
    reduced: dict[ir.Axis, Limits]  # the axes that the value sums over


class Solved(NamedTuple):
    """One dimension of one addition: its index is `slope * pivot + rest` wherever that lies inside the tensor."""

    pivot: Unknown
    slope: int
    rest: Poly
    taps: dict[Unknown, int]


def unwrapped(index: ir.Expr, size: ir.Expr, indices: Indices) -> ir.Expr:
    """Looks through what changes an index only outside the tensor."""

    def is_size(bound: ir.Expr, less: int = 0) -> bool:
        return indices.poly(bound) == indices.poly(size) - less

    match index:
        case ir.Apply(op="abs", args=(inner,)):
            return unwrapped(inner, size, indices)
        case ir.Apply(op="maximum", args=(inner, low)) if equals(low, 0):
            return unwrapped(inner, size, indices)
        case ir.Apply(op="minimum", args=(inner, high)) if is_size(high, less=1):
            return unwrapped(inner, size, indices)
        case ir.Apply(op="mod", args=(inner, period)) if is_size(period):
            return unwrapped(inner, size, indices)
        case ir.Apply(op="where", args=(ir.Apply(op=op, args=(tested, bound)), _, inner)):
            is_outside = {"lt": equals(bound, 0), "ge": is_size(bound), "gt": is_size(bound, less=1)}.get(op)
            if is_outside and structure(tested) == structure(inner):
                return unwrapped(inner, size, indices)
    return index


def whole_axis(terms: Terms, unknown: Unknown, limits: Limits, names: Names, code: list[ir.Stmt]) -> ir.Axis:
    """Defines an axis to stand for an unknown."""
    axis = ir.Axis(unknown.name)
    code.append(ir.DefineAxis(terms.span, axis, *limits))
    names[unknown] = axis if isinstance(unknown, ir.Axis) else terms.coord(axis)
    return axis


def edges_of(addition: Addition, solved: dict[int, Solved], indices: Indices) -> list[ir.Stmt]:
    store, terms = addition.store, Terms(addition.store.span)
    unknowns: set[Hashable] = set(addition.unknowns)
    code: list[ir.Stmt] = []
    earlier: list[ir.Expr] = []  # a corner belongs to the first dimension in which it is outside
    for dim, one in solved.items():
        size = terms.limits(store.tensor.shape[dim])[1]
        index = unwrapped(store.indices[dim], size, indices)
        is_wrapped = index is not store.indices[dim]
        if isinstance(store, Clipped) and not is_wrapped:
            continue
        reach, rest = (indices.interval(poly, unknowns) for poly in (indices.poly(index), one.rest))
        if reach is None or rest is None or isinstance(store, Clipped):
            raise NoFormula
        if not reach[0].is_nonnegative:
            if is_wrapped:
                strip = _strip(terms, addition, one, rest[0] * -1, is_first=one.slope > 0)
                code += _scatter(addition, {one.pivot: strip}, [terms.op("lt", index, 0), *earlier])
            else:
                code.append(_check(addition, dim, reach[0].written(terms)))
        if not (indices.poly(size) - 1 - reach[1]).is_nonnegative:
            if is_wrapped:
                strip = _strip(terms, addition, one, indices.poly(size) - rest[1], is_first=one.slope < 0)
                code += _scatter(addition, {one.pivot: strip}, [terms.op("ge", index, size), *earlier])
            else:
                code.append(_check(addition, dim, reach[1].written(terms)))
        earlier.append(terms.between(index, 0, size))
    return code


def _check(addition: Addition, dim: int, index: ir.Expr) -> ir.Require:
    terms, tensor = Terms(addition.store.span), addition.store.tensor
    size = terms.limits(tensor.shape[dim])[1]
    runs = terms.every(terms.op("lt", *limits) for limits in addition.unknowns.values())
    holds = terms.apply("or", terms.between(index, 0, size), terms.apply("not", runs))
    message = ("the index ", index, f" is outside dimension {dim} of {tensor.name}, whose size is ", size)
    return ir.Require(terms.span, holds, BoundsError, message)


def _strip(terms: Terms, addition: Addition, one: Solved, edge: Poly, is_first: bool) -> Limits:
    """The first or the last values of the pivot: those on that side of `slope * pivot == edge`."""
    start, stop = addition.unknowns[one.pivot]
    cut = terms.cdiv(edge.written(terms), one.slope) if one.slope > 0 else (edge * -1 + 1).written(terms)
    return (start, terms.op("minimum", cut, stop)) if is_first else (terms.op("maximum", cut, start), stop)


def _scatter(addition: Addition, narrowed: dict[Unknown, Limits], tests: list[ir.Expr]) -> list[ir.Stmt]:
    names, terms = Names(), Terms(addition.store.span)
    code: list[ir.Stmt] = []
    axes = [whole_axis(terms, *pair, names, code) for pair in (addition.unknowns | narrowed).items()]
    for axis, limits in addition.reduced.items():
        whole_axis(terms, axis, limits, names, code)
    store = names.node(replace(addition.store, condition=terms.every(tests)))
    return [*code, replace(store, value=terms.sum(store.value, set(axes).difference(index_axes(store))))]
