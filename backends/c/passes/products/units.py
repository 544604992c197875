"""What a product needs around its microkernels because of its dot unit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.backends.c.analyses.access import Access
from tilewright.backends.c.analyses.terms import BLOCK_STEPS
from tilewright.backends.c.analyses.words import tiny_halves
from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.addresses import whole
from tilewright.backends.c.graph.algebra import apply, blocks_in, substitution
from tilewright.backends.c.graph.builder import Builder, Coordinates
from tilewright.backends.c.graph.loops import Address, Argument, Call, TileSwitch
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.statements import Declare, Nest, Product, Write
from tilewright.backends.c.graph.values import Axis, Poly, Reduce, Symbol, Value, point_count
from tilewright.dsl.types import DType

_WORDS_PER_ROW = 3 * BLOCK_STEPS // 2  # of a block: three terms, with two steps in a word


@contextmanager
def matrix_registers(b: Builder, found: Product) -> Iterator[None]:
    is_matrix = found.unit is not None and found.unit.is_matrix
    if is_matrix:
        b.add(Call(b.span, TileSwitch(True), []))
    yield
    if is_matrix:
        b.add(Call(b.span, TileSwitch(False), []))


def all_broadcasts(found: Product) -> Value:
    """Each element once, where they are copied."""
    memory = found.broadcast.memory
    return whole(memory) if any(staged.buffer is memory for staged in found.staged) else found.broadcast


def panel_of(found: Product, outer: Coordinates, column: Poly, count: Poly, pitch: int) -> Value:
    vector = found.nest.vector
    assert vector is not None
    start = vector.start + column
    others = {axis: at for axis, at in outer.items() if axis not in found.depth}
    return substitution(others | {vector: Axis(vector.name, start, start + count, pitch, pitch)})(found.vector)


def may_flush(b: Builder, words: Value, lanes: int) -> Value:
    """Whether a unit that flushes might take a product of these for zero. If not, FMA gives the very same bits."""
    assert isinstance(words, Load)
    found = Symbol(f"{words.memory.name}_tiny", DType.u32)
    scan = Nest(b.span, (), [Write(found, (), Reduce("max", (tiny_halves(words),), words.axes))])
    runs = Access.of(words).run(lanes)
    scan.vector, scan.lanes = (runs[-1], lanes) if runs else (None, 1)
    b.add(Declare(b.span, found), scan)
    return b.flag("may_flush", apply("ne", found, algebra.constant(0, DType.u32)))


class TermBuffers:
    """Room for the terms of all rows of a chunk, and of one panel. The microkernels fill it."""

    def __init__(self, b: Builder, found: Product, height: int, pitch: int) -> None:
        rows = blocks_in(point_count(found.nest.rows), height) * height
        self.row_words = b.number("row_words", blocks_in(point_count(found.depth), BLOCK_STEPS) * _WORDS_PER_ROW)
        self.of_rows = b.allocate("row_terms", DType.i32, rows * self.row_words, math.inf, (rows, self.row_words))
        self.of_panel = b.allocate("panel_terms", DType.i32, self.row_words * pitch, math.inf)

    def arguments(self, row: Poly, column: Poly) -> dict[str, Argument]:
        of_rows = Address(self.of_rows, row * self.row_words)
        return {"a_terms": of_rows, "row": row, "b_terms": Address(self.of_panel), "column": column}
