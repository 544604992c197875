"""Tapes: scratch that keeps a value for each trip of some loops, because it cannot be computed again later."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tilewright.dsl import ir
from tilewright.dsl.gradients.normal_form import exit_of
from tilewright.dsl.gradients.queries import assigned, variable_of
from tilewright.dsl.gradients.rewriting import Names
from tilewright.dsl.gradients.terms import Header, Terms, equals
from tilewright.dsl.types import DType

AnyLoop: TypeAlias = ir.Loop | ir.Forever
# What a dimension of a tape runs over: a loop's trips, the coordinates that a loop cuts into tiles, or an axis.
Dimension: TypeAlias = AnyLoop | ir.Tiles | ir.Axis


class Tape(NamedTuple):
    tensor: ir.Tensor
    dimensions: tuple[Dimension, ...]

    def indices(self, terms: Terms, names: Names, trips: Mapping[AnyLoop, ir.Expr]) -> tuple[ir.Expr, ...]:
        indices = []
        for dimension, size in zip(self.dimensions, self.tensor.shape):
            if isinstance(dimension, ir.Tiles):
                indices.append(names.expr(terms.sub(terms.coord(dimension.axis), dimension.start)))
            elif not isinstance(dimension, ir.Axis):
                indices.append(trips[dimension])
            elif isinstance(size, ir.Axis):
                indices.append(terms.coord(size))
            else:
                indices.append(terms.sub(terms.coord(names[dimension]), terms.bound(names[dimension], "start")))
        return tuple(indices)


def dimensions_of(var: ir.Var, path: Sequence[ir.Stmt]) -> tuple[Dimension, ...]:
    """Those of the tape of a variable that is set inside these statements."""
    dimensions: list[Dimension] = []
    axes = list(var.axes)
    for loop in path:
        header = loop.ranges[0] if isinstance(loop, ir.Loop) else None
        if isinstance(header, ir.Tiles) and header.axis in axes:
            axes.remove(header.axis)
            dimensions.append(header)
        elif isinstance(loop, AnyLoop):
            dimensions.append(loop)
    return (*dimensions, *axes)


def trip_count(terms: Terms, header: Header) -> ir.Expr:
    distance = terms.sub(header.stop, header.start)
    step = header.step if isinstance(header, ir.Range) else header.size
    assert step is not None
    if isinstance(header, ir.Tiles) or (isinstance(step, ir.Const) and step.value > 0):
        return terms.op("maximum", terms.cdiv(distance, step), 0)
    # Rounding the negated quotient down rounds the quotient up, for either sign. A step of 0 gives 0.
    return terms.op("maximum", terms.op("neg", terms.op("floordiv", terms.op("neg", distance), step)), 0)


def trip_number(terms: Terms, header: Header) -> ir.Expr:
    """Inside the loop, counted from 0."""
    if isinstance(header, ir.Range):
        return terms.op("floordiv", terms.sub(terms.read(header.var), header.start), header.step)
    assert header.size is not None
    return terms.op("floordiv", terms.sub(terms.bound(header.axis, "start"), header.start), header.size)


class Extents:
    """The sizes of the tapes of one statement. One that is not known before it starts is measured in a dry run."""

    def __init__(self, statement: ir.Stmt, names: Names) -> None:
        self.terms = Terms(statement.span)
        self.names = names
        self.measured: dict[Dimension, ir.Var] = {}
        self._axes: dict[ir.Axis, ir.DefineAxis] = {}
        self._inner: set[ir.Var | ir.Axis] = set(assigned([statement]))
        for inner in ir.statements((statement,)):
            if isinstance(inner, ir.DefineAxis):
                self._axes[inner.axis] = inner
                self._inner.add(inner.axis)
            elif isinstance(inner, ir.Loop):
                self._inner.add(variable_of(inner.ranges[0]))

    def tape(self, var: ir.Var, dimensions: tuple[Dimension, ...]) -> Tape:
        shape = [
            self.names[one] if isinstance(one, ir.Axis) and one not in self._inner else self.size(one)
            for one in dimensions
        ]
        return Tape(ir.Tensor(f"{var.name or 'value'}_tape", var.dtype, tuple(shape), "scratch"), dimensions)

    def size(self, dimension: Dimension) -> ir.Expr:
        formula = self._formula(dimension)
        if formula is not None and self._is_known(formula):
            return self.names.expr(formula)
        if dimension not in self.measured:
            name = "trips" if isinstance(dimension, AnyLoop) else "longest"
            self.measured[dimension] = ir.Var(name, DType.i64)
        return self.terms.read(self.measured[dimension])

    def _formula(self, dimension: Dimension) -> ir.Expr | None:
        if isinstance(dimension, ir.Forever):
            return None
        if isinstance(dimension, ir.Loop):
            return None if exit_of(dimension) else trip_count(self.terms, dimension.ranges[0])
        bounds = self._axes[dimension] if isinstance(dimension, ir.Axis) else dimension
        length = bounds.stop if equals(bounds.start, 0) else self.terms.sub(bounds.stop, bounds.start)
        return self.terms.op("maximum", length, 0)

    def _is_known(self, formula: ir.Expr) -> bool:
        parts = list(ir.expressions(formula))
        used = [one.var for one in parts if isinstance(one, ir.Read)]
        return self._inner.isdisjoint([*used, *(one.axis for one in parts if isinstance(one, ir.Bound))])
