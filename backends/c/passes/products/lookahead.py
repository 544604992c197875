"""Tells the microkernels which part of the vector operand to prefetch."""

from __future__ import annotations

from tilewright.backends.c.analyses.access import Access
from tilewright.backends.c.graph.addresses import at_point
from tilewright.backends.c.graph.algebra import apply, blocks_in, choose, compare, convert, integer, value_of
from tilewright.backends.c.graph.builder import Builder, Coordinates
from tilewright.backends.c.graph.loops import Address, Alias, Argument
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.statements import Product
from tilewright.backends.c.graph.values import ZERO, Poly, point_count
from tilewright.backends.c.schedule.decisions import RegisterTile
from tilewright.dsl.types import DType


def upcoming_bytes(b: Builder, found: Product, pitch: int, first: Coordinates, column: Poly) -> Memory | None:
    """The bytes of the vector operand that are read after this panel, if they may be far away."""
    fetched, depth, vector = found.fetched, found.depth, found.nest.vector
    assert vector is not None
    if fetched is None or fetched.memory.private:
        return None
    access, steps = Access.of(fetched), point_count(depth)
    if access.offset.part(depth).reads:
        return None

    def panel_at(position: Poly) -> Poly:
        return at_point(access.offset, first | {vector: value_of(vector.start + position)})

    if access.is_uneven(vector):  # the next panel or, after the last, what follows this one
        has_next = compare("lt", column + pitch, vector.extent)
        start = choose(has_next, panel_at(column + pitch), panel_at(column) + steps * pitch)
    elif len(depth) == 1 and (stride := access.offset.slope(depth[0])) is not None:
        # The next chunk, row by row: as many of its elements are fetched already as this one's are used.
        done = convert(value_of(column * steps), DType.u32)  # a division in 32 bits is quicker
        length = convert(value_of(vector.extent), DType.u32)
        rows, columns = (Poly.of(convert(apply(op, done, length), DType.i64)) for op in ("floordiv", "mod"))
        start = panel_at(ZERO) + (steps + rows) * stride + columns
    else:
        return None
    upcoming = Memory.run("next", DType.u8, "input")
    b.add(Alias(b.span, upcoming, Address(fetched.memory, start)))
    return upcoming


def share_of(upcoming: Memory, found: Product, tile: RegisterTile, pitch: int, row: Poly) -> dict[str, Argument]:
    """The register tiles of a panel share the fetching: at each step, each takes its part of one row."""
    assert found.fetched is not None
    tallest, flattest = tile.heights[0], tile.heights[-1]
    tiles = blocks_in(point_count(found.nest.rows), tallest)
    each = blocks_in(Poly.of(pitch * found.fetched.memory.dtype.size), tiles)
    # After a middling tile, the next starts that much short of a multiple of the tallest.
    tiles_before = integer("floordiv", row + (flattest if flattest < tallest else 0), tallest)
    return {"next": Address(upcoming, tiles_before * point_count(found.depth) * each), "next_step": each}
