"""Reductions over the taps of a window, as in `sum(x[i + r, j + s], r, s)`, and other short ones."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence

from tilewright.backends.c.analyses.changes import Changes
from tilewright.backends.c.graph.addresses import offset_of
from tilewright.backends.c.graph.algebra import Rewrite, apply, constant, value_of
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.reductions import COMBINE
from tilewright.backends.c.graph.values import Accumulation, Apply, Axis, Constant, Poly, Reduce, Sum, Value, walk


def lines(value: Value) -> Iterator[Poly]:
    """The parts of a value that are sums of coordinates, such as `j + s - 1` inside a clamp or an index."""

    def is_line(part: Value) -> bool:
        return all(isinstance(atom, Axis) or not atom.axes for atom in Poly.of(part).atoms)

    def operands(part: Value) -> Sequence[Value]:
        if isinstance(part, Load):
            return [*map(value_of, part.indices), *([part.fallback] if part.fallback else [])]
        return () if not part.axes or (isinstance(part, Sum) and is_line(part)) else part.args

    return (Poly.of(part) for part in walk([value], operands) if isinstance(part, Sum | Axis) and is_line(part))


def partner(value: Value, tap: Axis, results: Collection[Axis]) -> Axis | None:
    """The result axis that a tap slides along, if the value depends on the two only through their sum or difference."""
    found = list(lines(value))
    for axis in results:
        slopes = {(line.constant_slope(axis), line.constant_slope(tap)) for line in found} - {(0, 0)}
        if slopes in ({(1, 1)}, {(1, -1)}):
            return axis
    return None


def factors(core: Reduce) -> list[Value]:
    """Those of each term of a sum; for another reduction, the term."""

    def sides(value: Value) -> tuple[Value, ...]:
        return value.args if COMBINE[core.op] == "add" and isinstance(value, Apply) and value.op == "mul" else ()

    found, pending = [], list(core.args)
    while pending:
        value = pending.pop()
        if sides(value) and not any(side.axes == value.axes for side in sides(value) if not side.reads):
            pending += sides(value)
        else:
            found.append(value)
    return found[::-1]


def separated(core: Reduce) -> Value | None:
    """A window of several dimensions as one reduction for each, if its weights are a product of one for each."""
    if len(core.over) < 2 or not all(axis.bounded for axis in core.over):
        return None
    parts = factors(core)
    image = [part for part in parts if set(part.axes) - set(core.over)]
    weights = [part for part in parts if part not in image]
    if not image or any(len(weight.axes) > 1 for weight in weights):
        return None
    total = _product(image)
    partners = {partner(total, tap, core.axes) for tap in core.over}
    if None in partners or len(partners) < len(core.over):
        return None
    for tap in core.over:
        own = [weight for weight in weights if weight.axes == (tap,) or (not weight.axes and tap is core.over[0])]
        total = Reduce("sum" if core.op == "dot" else core.op, (_product([total, *own]),), (tap,))
    return total


def _product(values: Sequence[Value]) -> Value:
    return functools.reduce(lambda a, b: apply("mul", a, b), values)


def can_write_out(core: Reduce, changes: Changes) -> bool:
    """A load or a reduction that would be left with no axis could not be computed where the source has it."""
    if not all(axis.fixed for axis in core.over):
        return False
    for value in walk(core.args):
        is_scalar = bool(value.axes) and set(value.axes) <= set(core.over)
        if isinstance(value, Accumulation) and (is_scalar or set(value.over) & set(core.over)):
            return False
        if isinstance(value, Load) and is_scalar and not changes.is_constant(value):
            return False
    return True


def written_out(core: Reduce) -> Value:
    """The reduction as a chain of operations, with the elements of tables as constants."""
    points = itertools.product(*([value_of(axis.start + i) for i in range(axis.fixed or 0)] for axis in core.over))
    [term] = core.args if core.op != "dot" else [apply("mul", *core.args)]
    total = None
    for point in points:
        value = _at(dict(zip(core.over, point)))(term)
        is_product = isinstance(value, Apply) and value.op == "mul" and value.dtype.is_float
        if total is None:
            total = value
        elif is_product and COMBINE[core.op] == "add":
            total = apply("muladd", *value.args, total)
        elif COMBINE[core.op] != "add" or value is not constant(0, value.dtype):
            total = apply(COMBINE[core.op], total, value)
    assert total is not None
    return total


def _at(point: dict[Value, Value]) -> Rewrite:
    def rule(value: Value) -> Value | None:
        if value.leaves.isdisjoint(point):
            return value
        if value in point:
            return point[value]
        result = rewrite.inside(value)
        if isinstance(result, Load) and result.memory.values and not result.guards:
            position = offset_of(result.memory, result.indices).constant
            if position is not None and 0 <= position < len(result.memory.values):
                return constant(result.memory.values[position], result.dtype)
        if isinstance(result, Apply) and result.op == "mul":
            for factor, other in (result.args, result.args[::-1]):
                if isinstance(factor, Constant) and factor.value == 1:
                    return other
                if isinstance(factor, Constant) and factor.value == 0 and factor.dtype.is_integer:
                    return factor  # a float may be infinite
        return result

    rewrite = Rewrite(rule)
    return rewrite
