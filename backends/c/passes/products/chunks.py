"""Takes a product's reduction a chunk at a time, and keeps the sums from one chunk to the next."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.algebra import all_of, apply, choose, compare, integer, truth, value_of
from tilewright.backends.c.graph.builder import Builder
from tilewright.backends.c.graph.loops import Store
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.reductions import carry
from tilewright.backends.c.graph.statements import Product, Write
from tilewright.backends.c.graph.values import Lane, Poly, Symbol, Value, point_count


class Sums(NamedTuple):
    """Where the sums of register tiles wait for the next chunk."""

    memory: Memory
    used: Symbol  # the offset of the next tile's
    several: Value  # whether there is more than one chunk
    resume: Value  # whether this one is not the first
    last: Value


@contextmanager
def each_chunk(b: Builder, found: Product, room: Poly, chunks_per_carry: int, lanes: int) -> Iterator[Sums | None]:
    """`room` is how many sums wait from one chunk to the next."""
    chunks, core = found.chunks, found.nest.core
    assert core is not None
    if chunks is None:
        yield None
        return
    whole, start, stop = chunks.whole, chunks.piece.start.atom, chunks.piece.stop.atom
    assert isinstance(start, Symbol) and isinstance(stop, Symbol)
    most = integer("floordiv", Poly.of(chunks.points), point_count(found.depth[1:]))
    size = b.number("chunk", apply("even_split", *map(value_of, (whole.extent, most, Poly.of(chunks.granule)))))
    several = b.flag("chunked", compare("gt", whole.extent, size))
    partial = b.allocate("partial_sums", core.dtype, choose(several, room, 0), math.inf)
    is_long = truth(False)
    if chunks_per_carry:
        is_long = b.flag("long", compare("gt", whole.extent, size * chunks_per_carry))
        totals = b.allocate("total_sums", core.dtype, choose(is_long, room, 0), math.inf)
    # An empty reduction still has one chunk, to store its zeros.
    with b.loop(start, whole.start, integer("maximum", whole.stop, whole.start + 1), size):
        b.declare(stop, integer("minimum", size, whole.stop - start) + start)
        last = compare("eq", Poly.of(stop), whole.stop)
        if is_long is not truth(False):
            with b.when(is_long, rare=True):
                done = integer("floordiv", Poly.of(start) - whole.start, size)
                is_first = compare("eq", done, 0)
                is_due = all_of([apply("not", is_first), compare("eq", integer("mod", done, chunks_per_carry), 0)])
                _carry(b, partial, totals, room, Lane(lanes), is_first, is_due, last)
        used = b.declare(Symbol.cursor("sums_used"), 0)
        yield Sums(partial, used, several, compare("ne", Poly.of(start), whole.start), last)


def _carry(
    b: Builder, partial: Memory, totals: Memory, room: Poly, lane: Lane, is_first: Value, is_due: Value, is_last: Value
) -> None:
    """Keeps the partial sums small by moving them into totals now and then, and back before the last chunk."""

    def update(when: Value, results: Callable[[Value, Value], dict[Memory, Value]]) -> None:
        with b.when(when), b.fence(), b.counting("sum", room, lane.lanes) as position:
            at = (position + lane,)
            values = results(algebra.load(totals, at), algebra.load(partial, at))
            b.add(Store(b.span, [Write(memory, at, value) for memory, value in values.items()], lane))

    update(is_first, lambda total, part: {totals: algebra.constant(0, total.dtype)})
    update(is_due, lambda total, part: dict(zip((totals, partial), carry(total, part))))
    update(is_last, lambda total, part: {partial: apply("add", total, part)})
