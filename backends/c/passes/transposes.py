"""Writes the loops around each shuffle transpose, which takes one vector's worth of rows at a time."""

from __future__ import annotations

from tilewright.backends.c.analyses.access import Access, memory_order
from tilewright.backends.c.graph.addresses import at_point, distance, first_point, unit_coordinates
from tilewright.backends.c.graph.algebra import all_of, compare, integer, truth, value_of
from tilewright.backends.c.graph.builder import Builder
from tilewright.backends.c.graph.loops import Address, Call, Transposer
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.statements import Block, Graph, Transpose
from tilewright.backends.c.graph.traversal import replace_each
from tilewright.backends.c.graph.values import ZERO, Poly, point_count, without
from tilewright.dsl.types import DType


def expand_transposes(graph: Graph) -> None:
    replace_each(Transpose, graph.body, _loops)


def _loops(copy: Transpose) -> Block:
    assert isinstance(copy.write.value, Load)
    b, across, along, lanes = Builder(copy.span), copy.across, copy.along, copy.lanes
    source, target = Access.of(copy.write.value), Access.of(copy.write)
    others = memory_order(without(copy.axes, (across, *along)), [target, source])
    units, length = unit_coordinates(copy.axes), point_count(along)
    target_row, source_row = distance(target.offset, along), distance(source.offset, [across])
    is_padded = target.memory.is_padded

    with b.when(all_of([compare("gt", length, 0), copy.write.condition or truth(True)])), b.fence():
        [target_rows] = b.tabulate(along, {f"{target.memory.name}_rows": target_row}, units).values()
        with b.each_point(others, units) as point, b.counting(across.name, across.extent, lanes) as position:
            if not is_padded and target.is_contiguous(across):  # a last block that overlaps beats a masked one
                inside = integer("minimum", position, across.extent - lanes)
                position = b.number(across.name, integer("maximum", inside, 0))
            source_rows = b.allocate(f"{source.memory.name}_rows", DType.i64, Poly.of(lanes), lanes)
            with b.counting("lane", Poly.of(lanes)) as lane:
                coordinate = across.start + integer("minimum", position + lane, across.extent - 1)
                b.store(source_rows, lane, at_point(source_row, point | {across: value_of(coordinate)}))
            point |= first_point(along) | {across: value_of(across.start + position)}
            to = Address(target.memory, at_point(target.offset - target_row, point))
            # A buffer's padding gets copies of the last row: they cost nothing, and stale bits could be subnormal.
            width = Poly.of(lanes) if is_padded else integer("minimum", across.extent - position, lanes)

            def call(done: Poly, count: Poly) -> None:
                here = point | {along[-1]: value_of(along[-1].start + done)}
                start = Address(source.memory, at_point(source.offset - source_row, here))
                arguments = (to, Address(target_rows, done), start, Address(source_rows), width, count)
                b.add(Call(b.span, Transposer(source.memory.dtype, target.memory.dtype, lanes), arguments))

            if source.is_contiguous(along[-1]):
                call(ZERO, length)
            else:  # a blocked source is contiguous for one vector at a time
                with b.counting("piece", length, lanes) as done:
                    call(done, integer("minimum", length - done, lanes))
    return b.block
