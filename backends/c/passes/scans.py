"""Leaves only forward scans: mirrors the axis of each reversed one, and makes each sort a call for each row."""

from __future__ import annotations

from tilewright.backends.c.graph.addresses import at_point, first_point, offset_of
from tilewright.backends.c.graph.algebra import Rewrite, compare, value_of
from tilewright.backends.c.graph.builder import Builder
from tilewright.backends.c.graph.loops import Address, Call, Poll, Sorter
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Block, Graph, Nest
from tilewright.backends.c.graph.traversal import replace_each
from tilewright.backends.c.graph.values import ReversedScan, Scan, Sort, Value, without
from tilewright.backends.c.machine import Target
from tilewright.dsl.types import DType


def expand_scans(graph: Graph) -> None:
    def replacement(nest: Nest) -> Block:
        core = nest.core
        if isinstance(core, Sort):
            return _calls(nest, core, graph.target)
        if isinstance(core, ReversedScan):
            _mirror(nest, core)
        return [nest]

    replace_each(Nest, graph.body, replacement)


def _mirror(nest: Nest, core: ReversedScan) -> None:
    [axis] = core.over

    def rule(value: Value) -> Value | None:
        if value is axis:
            return value_of(axis.start + axis.stop - 1 - axis)
        return Scan(core.op, tuple(map(rewrite, core.args)), core.over) if value is core else None

    rewrite = Rewrite(rule)
    nest.rewrite(rewrite)
    nest.prefetches = []


def _calls(nest: Nest, core: Sort, target: Target) -> Block:
    """Lowering has given the keys and the result a buffer each, with rows along the sorted axis."""
    [write], [keys], [axis] = nest.writes, core.args, core.over
    assert isinstance(write.target, Memory) and isinstance(keys, Load) and write.value is core
    b = Builder(nest.span)
    others, has_keys = without(nest.axes, core.over), compare("gt", axis.extent, 0)
    with b.when(has_keys), b.fence(), b.each_point(others, first_point(core.over)) as row:
        result = Address(write.target, at_point(offset_of(write.target, write.indices), row))
        source = Address(keys.memory, at_point(offset_of(keys.memory, keys.indices), row))
        b.add(Call(b.span, Sorter(target.lanes(DType.f64)), [result, source, axis.extent]), Poll(b.span))
    return b.block
