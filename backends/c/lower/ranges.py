"""Axes, and the ranges of loops."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.backends.c.graph.algebra import integer, value_of
from tilewright.backends.c.graph.pieces import ANY_ALIGNMENT
from tilewright.backends.c.graph.prove import estimate, multiple, nonnegative
from tilewright.backends.c.graph.statements import Loop, Range
from tilewright.backends.c.graph.values import ONE, ZERO, Axis, Poly, Symbol, Value
from tilewright.backends.c.lower.context import Context, SourceAxis
from tilewright.backends.c.lower.failures import check_countable
from tilewright.backends.c.variant import TINY
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Span


def define_axis(cx: Context, span: Span, source: ir.Axis, start: Poly, stop: Poly) -> None:
    if extents := _strand_extents(cx, source, start, stop):
        axes = tuple(_new_axis(cx, source.name, ZERO, extent) for extent in extents)
        cx.source_axes[source] = SourceAxis(axes, _flatten([Poly.of(axis) for axis in axes], extents), start, stop)
        return
    end = stop
    if not (start.bounded and stop.bounded and nonnegative(stop - start, cx.graph.facts.at(cx.here))):
        end = integer("maximum", start, stop)
    axis = _new_axis(cx, source.name, start, end)
    axis.high = stop - 1
    check_countable(cx, span, start, end)
    cx.source_axes[source] = SourceAxis((axis,), Poly.of(axis), start, end)


def add_scalar_range(cx: Context, loop: Loop, var: ir.Var, start: Poly, stop: Poly, step: Poly) -> None:
    counter = _counter(cx, var.name, start, stop, step, step.bounded and nonnegative(step))
    loop.ranges.append(Range(counter, start, stop, step))
    runs_once = stop - start == ONE and step == ONE
    cx.names[var] = value_of(start) if runs_once else counter
    cx.loop_variables.append((var.name, (Poly.of(counter),)))


def add_tile_range(cx: Context, loop: Loop, source: ir.Axis, start: Poly, stop: Poly, size: Poly | None) -> None:
    extents = _strand_extents(cx, source, start, stop) if size is None else ()
    spans = [(ZERO, extent) for extent in extents] or [(start, stop)]
    axes = tuple(_tile(cx, loop, source.name, low, high, size) for low, high in spans)
    first = _flatten([axis.start for axis in axes], extents)
    end = _flatten([axis.stop - 1 for axis in axes], extents) + 1
    cx.source_axes[source] = SourceAxis(axes, _flatten([Poly.of(axis) for axis in axes], extents), first, end)
    cx.loop_variables.append((source.name, (first, end)))


def ensure_a_range(cx: Context, loop: Loop) -> None:
    """A loop with no range would never end."""
    if not loop.ranges:
        loop.ranges.append(Range(_counter(cx, "once", ZERO, ONE, ONE, True), ZERO, ONE, ONE))


def _tile(cx: Context, loop: Loop, name: str, start: Poly, stop: Poly, size: Poly | None) -> Axis:
    whole = _new_axis(cx, name, start, stop)
    if size is None:
        if whole.fixed and whole.fixed <= TINY:
            loop.whole_axes.append(whole)
            return whole
        step = Poly.of(Symbol.size(f"{name}_size", ONE))
        counter = _counter(cx, f"{name}_start", start, stop, step * ANY_ALIGNMENT, True)
        hint, most = whole.hint, whole.most
    else:
        if whole.fixed and whole.fixed <= (size.constant or 0):
            return whole
        step = size
        counter = _counter(cx, f"{name}_start", start, stop, step, True)
        longest = None if size.constant is None else max(size.constant, 0)  # a negative size may cut an empty range
        hint = min(whole.hint, longest or estimate(size))
        most = min((limit for limit in (longest, whole.most) if limit is not None), default=None)
    end = Symbol(f"{name}_stop", low=Poly.of(counter) + 1, high=stop)
    end.hint = counter.hint + hint
    if size is not None:
        end.multiple = math.gcd(multiple(start + step), counter.multiple, multiple(stop)) or 1
    counter.is_size = end.is_size = counter.bounded
    axis = Axis(name, Poly.of(counter), Poly.of(end), hint, most)
    axis.picked = size is None
    end.place = axis.place = cx.here
    cx.tiles[end] = axis
    loop.ranges.append(Range(counter, start, stop, step, axis))
    return axis


def _counter(cx: Context, name: str, start: Poly, stop: Poly, step: Poly, rising: bool) -> Symbol:
    if rising:
        counter = Symbol(name, low=start, high=stop - 1)
    elif (step.constant or 0) < 0:
        counter = Symbol(name, low=stop + 1, high=start)
    else:
        counter = Symbol(name)
    counter.multiple = multiple(start + step * Symbol("trip")) or 1
    counter.place = cx.here
    if counter.low is not None and counter.high is not None and counter.bounded:
        cx.assume([counter.high - counter.low])
    return counter


def _new_axis(cx: Context, name: str, start: Poly, stop: Poly) -> Axis:
    extent = stop - start

    def furthest(atom: Value) -> Value:
        """For the stop of a tile, the furthest that it can be from the tile's start."""
        tile = cx.tiles.get(atom)
        if tile and tile.most is not None and extent.slope(atom) == ONE:
            return value_of(tile.start + tile.most)
        return atom

    most = extent.map(furthest).constant
    axis = Axis(name, start, stop, max(estimate(extent), TINY), None if most is None else max(most, 0))
    axis.place = cx.here
    return axis


def _strand_extents(cx: Context, source: ir.Axis, start: Poly, stop: Poly) -> tuple[Poly, ...]:
    """The extents into which an axis is split: a `*B` group's, or those that make its `//` and `%` plain axes."""
    if start != ZERO or source in cx.usage.unsplit_axes:
        return ()
    if stop in cx.strand_extents:
        return cx.strand_extents[stop]
    extents: list[Poly] = []
    left, taken = _spelt_out(stop), ONE
    divisors = [divisor for e in cx.usage.divisors.get(source, ()) if (divisor := _known(cx, e))]
    for divisor in sorted(divisors, key=lambda divisor: (len(divisor.atoms), estimate(divisor))):
        digit = _exact_quotient(divisor, taken)
        rest = digit and _exact_quotient(left, digit)
        if digit and rest and digit != ONE and not _divides_vectors(digit):
            extents.insert(0, digit)
            left, taken = rest, divisor
    return (left, *extents) if extents else ()


def _divides_vectors(digit: Poly) -> bool:
    """Such a block needs no split: a vector lies within one, or spans several whole ones."""
    return digit.constant is not None and digit.constant & (digit.constant - 1) == 0 and digit.constant > TINY


def _known(cx: Context, e: ir.Expr) -> Poly | None:
    """A product of sizes and positive constants that can be computed already."""
    if isinstance(e, ir.Const):
        return Poly.of(int(e.value)) if e.value > 0 else None
    if isinstance(e, ir.Read) and e.var in cx.usage.sizes and e.var in cx.names:
        return _spelt_out(Poly.of(cx.names[e.var]))
    if isinstance(e, ir.Apply) and e.op == "mul":
        a, b = (_known(cx, arg) for arg in e.args)
        return a and b and a * b
    return None


def _spelt_out(size: Poly) -> Poly:
    return size.map(
        lambda atom: atom.definition if isinstance(atom, Symbol) and atom.definition and atom.is_size else atom
    )


def _exact_quotient(a: Poly, b: Poly) -> Poly | None:
    if len(a.terms) != 1 or len(b.terms) != 1 or not nonnegative(a) or not nonnegative(b):
        return None
    return integer("floordiv", a, b) if integer("mod", a, b) == ZERO else None


def _flatten(coordinates: Sequence[Poly], extents: Sequence[Poly]) -> Poly:
    total = coordinates[0]
    for coordinate, extent in zip(coordinates[1:], extents[1:]):
        total = total * extent + coordinate
    return total
