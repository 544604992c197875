"""Replaces values by cheaper ones that the language allows in their place."""

from __future__ import annotations

from tilewright.backends.c.graph.algebra import Rewrite, apply, in_place_of
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Graph
from tilewright.backends.c.graph.traversal import rewrite_values
from tilewright.backends.c.graph.values import Apply, Convert, Reduce, Symbol, Value
from tilewright.dsl.types import DType

_MOST_MAXIMA = 4  # nested `maximum`s that are searched for an element


def simplify(graph: Graph) -> None:
    rewrite_values(graph.body, _Simplifier().rewrite)


class _Simplifier:
    def __init__(self) -> None:
        self.rewrite = Rewrite(self.rule)
        self.f32_tables: dict[Memory, Memory] = {}

    def rule(self, value: Value) -> Value | None:
        simpler = None
        if isinstance(value, Reduce) and value.op == "sum":
            simpler = self.sum_of_products(value)
        elif isinstance(value, Convert) and value.bits_of is None:
            simpler = self.table_in_f32(value)
        elif isinstance(value, Apply) and value.op == "exp" and _is_never_positive(value.args[0]):
            simpler = apply("exp_nonpositive", self.rewrite(value.args[0]))
        return simpler and in_place_of(value, simpler)

    def sum_of_products(self, total: Reduce) -> Value | None:
        [term] = total.args
        if isinstance(term, Apply) and term.op == "mul" and all(set(total.over) <= set(a.axes) for a in term.args):
            return Reduce("dot", tuple(map(self.rewrite, term.args)), total.over)
        return None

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
