"""Copies between memories that are contiguous along different axes, by shuffles in registers."""

from __future__ import annotations

from tilewright.backends.c.emit.tables import at, distance, scalar_loops, tabulate, unit_bindings
from tilewright.backends.c.emit.values import Values
from tilewright.backends.c.graph.algebra import integer, value_of
from tilewright.backends.c.graph.memory import Memory, element_count
from tilewright.backends.c.graph.statements import Transpose
from tilewright.backends.c.graph.values import ONE, Load, Symbol
from tilewright.backends.c.passes.access import Access, loop_order


def emit_transpose(code: Values, copy: Transpose) -> None:
    load, target, across, along, lanes = copy.write.value, copy.write.target, copy.across, copy.along, copy.lanes
    assert isinstance(load, Load) and isinstance(target, Memory)
    source, store = Access.of(load), Access(target, copy.write.indices, True, True)
    others = loop_order([axis for axis in copy.axes if axis is not across and axis not in along], [store, source])
    function = code.vectors.transposer(load.memory.dtype, target.dtype, lanes)
    units = unit_bindings(copy.axes)
    target_rows, source_rows = distance(store.offset, along), distance(source.offset, [across])
    extent, length = code.operand(across.extent), code.operand(element_count(along))
    padded = target.kind == "buffer"

    wanted = f" && {code.text(copy.write.condition)}" if copy.write.condition else ""

    with code.block(f"if ({length} > 0{wanted})"), code.fenced():
        [target_table] = tabulate(code, along, {f"{target.name}_rows": target_rows}, units)
        position = Symbol.size(across.name)
        name = code.name(across.name)
        with (
            scalar_loops(code, others, units) as bound,
            code.block(f"for (int64_t {name} = 0; {name} < {extent}; {name} += {lanes})"),
        ):
            if not padded and store.offset.slope(across) == ONE:  # a last block that overlaps beats a masked one
                code.define(position, f"tw_most(0, tw_least({name}, {extent} - {lanes}))")
            else:
                position.multiple = lanes
                code.bind(position, name)
            source_table = code.array("int64_t", f"{load.memory.name}_rows", lanes)
            with code.counting("lane", str(lanes)) as lane:
                coordinate = across.start + integer("minimum", ONE * position + lane, across.extent - 1)
                row = at(source_rows, bound | {across: value_of(coordinate)})
                code.line(f"{source_table}[{code.text(lane)}] = {code.poly(row)};")
            bound |= {axis: value_of(axis.start) for axis in along} | {across: value_of(across.start + position)}
            to = code.address(target, at(store.offset - target_rows, bound))
            # A buffer's padding gets copies of the last row: they cost nothing, and stale bits could be subnormal.
            width = str(lanes) if padded else f"tw_least({lanes}, {extent} - {code.text(position)})"

            def call(table: str, count: str) -> None:
                start = code.address(load.memory, at(source.offset - source_rows, bound))
                code.line(f"{function}({to}, {table}, {start}, {source_table}, {width}, {count});")

            if source.offset.slope(along[-1]) == ONE:
                call(target_table, length)
                return
            with code.counting("piece", f"({length} + {lanes - 1}) / {lanes}") as piece:  # of a blocked source
                bound[along[-1]] = value_of(along[-1].start + ONE * piece * lanes)
                done = f"{code.text(piece)} * {lanes}"
                call(f"{target_table} + {done}", f"tw_least({lanes}, {length} - {done})")
