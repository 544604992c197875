"""Replaces values by cheaper ones that the language allows in their place."""

from __future__ import annotations

from tilewright.backends.c.graph.algebra import Rewrite, apply, convert, in_place_of
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Graph
from tilewright.backends.c.graph.traversal import rewrite_values
from tilewright.backends.c.graph.values import Apply, Convert, Poly, Reduce, Symbol, Value
from tilewright.dsl.types import DType

_MOST_MAXIMA = 4  # nested `maximum`s that are searched for an element


def simplify(graph: Graph) -> None:
    rewrite_values(graph.body, _Simplifier(graph).rewrite)


class _Simplifier:
    def __init__(self, graph: Graph) -> None:
        self.facts = graph.facts
        self.rewrite = Rewrite(self.rule)
        self.f32_tables: dict[Memory, Memory] = {}

    def rule(self, value: Value) -> Value | None:
        simpler = None
        if isinstance(value, Reduce) and value.op == "sum":
            simpler = self.count_in_i32(value) or self.sum_of_products(value)
        elif isinstance(value, Convert) and value.bits_of is None:
            simpler = self.table_in_f32(value) or self.coordinate_through_i32(value)
        elif isinstance(value, Apply) and value.op == "exp" and _is_never_positive(value.args[0]):
            simpler = apply("exp_nonpositive", self.rewrite(value.args[0]))
        return simpler and in_place_of(value, simpler)

    def sum_of_products(self, total: Reduce) -> Value | None:
        [term] = total.args
        if isinstance(term, Apply) and term.op == "mul" and all(set(total.over) <= set(a.axes) for a in term.args):
            return Reduce("dot", tuple(map(self.rewrite, term.args)), total.over)
        return None

    def count_in_i32(self, total: Reduce) -> Value | None:
        [term] = total.args
        counts = isinstance(term, Convert) and term.args[0].dtype is DType.bool and term.dtype is DType.i64
        if not counts or len(total.over) != 1:
            return None
        [axis] = total.over
        if not self.facts.fits_i32(Poly.of(axis) - axis.start, total.place):
            return None
        narrow = Reduce("sum", (convert(self.rewrite(term.args[0]), DType.i32),), total.over)
        return convert(in_place_of(total, narrow), DType.i64)

    def table_in_f32(self, cast: Convert) -> Value | None:
        """A table of literals is rounded once, as it is written."""
        [load] = cast.args
        if not isinstance(load, Load) or load.fallback or load.memory.kind != "table":
            return None
        table = load.memory
        if (table.dtype, cast.to) != (DType.f64, DType.f32):
            return None
        if table not in self.f32_tables:
            self.f32_tables[table] = Memory(table.name, DType.f32, "table", table.dims)
            self.f32_tables[table].values = table.values
        return self.rewrite.reload(load, self.f32_tables[table], load.indices, ())

    def coordinate_through_i32(self, cast: Convert) -> Value | None:
        """No CPU but one with AVX-512 converts a vector of i64 to floats."""
        [value] = cast.args
        if not (cast.to.is_float and value.axes and value.dtype is DType.i64):
            return None
        if not self.facts.fits_i32(Poly.of(value), value.place):
            return None
        return convert(convert(self.rewrite(value), DType.i32), cast.to)


def _is_never_positive(value: Value) -> bool:
    """As `x - max(x, j)` is."""
    return isinstance(value, Apply) and value.op == "sub" and _is_at_least(value.args[1], value.args[0], _MOST_MAXIMA)


def _is_at_least(peak: Value, element: Value, depth: int) -> bool:
    if peak is element:
        return True
    if isinstance(peak, Symbol) and peak.definition:
        peak = peak.definition
    if isinstance(peak, Reduce):
        return peak.op == "max" and peak.args[0] is element
    is_maximum = isinstance(peak, Apply) and peak.op == "maximum"
    return is_maximum and depth > 0 and any(_is_at_least(arg, element, depth - 1) for arg in peak.args)
