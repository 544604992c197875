"""Passes finished register tiles through what follows the dot."""

from __future__ import annotations

from collections.abc import Mapping

from tilewright.backends.c.analyses.access import accesses
from tilewright.backends.c.analyses.lanes import within_blocks
from tilewright.backends.c.analyses.streams import ahead
from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.algebra import Rewrite, compare, substitution, truth
from tilewright.backends.c.graph.builder import Builder, Coordinates
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.statements import Nest
from tilewright.backends.c.graph.values import ZERO, Axis, Poly, Symbol, Value
from tilewright.backends.c.schedule.decisions import RegisterTile
from tilewright.backends.c.schedule.sites import axis_names


class Epilogues:
    def __init__(self, b: Builder, nest: Nest, tile: RegisterTile, pitch: int, tables: Mapping[str, Memory]) -> None:
        assert nest.core is not None and nest.vector is not None
        self.b, self.nest, self.core, self.vector = b, nest, nest.core, nest.vector
        self.tile, self.pitch, self.tables = tile, pitch, tables
        self.rows = axis_names(nest.rows).find_each(tile.rows)

    def write(self, sums: Memory, outer: Coordinates, column: Poly, count: Poly, row: Poly, height: Poly) -> None:
        """A short epilogue is written twice: unrolled for whole panels, and as a loop for the last."""
        lengths = {truth(True): count}
        if self.vector.fixed and self.vector.fixed % self.pitch == 0:
            lengths = {truth(True): Poly.of(self.pitch)}
        elif self.tile.unrolls_epilogue:
            lengths = {compare("eq", count, self.pitch): Poly.of(self.pitch), compare("lt", count, self.pitch): count}
        start = self.vector.start + column
        for when, length in lengths.items():
            with self.b.when(when), self.b.counting("r", height) as r:
                panel = Axis(self.vector.name, start, start + length, self.pitch, self.pitch)
                total = algebra.load(sums, (r * self.pitch + panel - start,))
                coordinates = outer | self.row_coordinates(row + r)
                self.b.add(self.epilogue(total, panel, coordinates))

    def row_coordinates(self, row: Poly) -> Coordinates:
        coordinates: Coordinates = {}
        for i, axis in enumerate(self.rows):
            value = algebra.load(self.tables[f"coordinate{i}"], (row,)) if len(self.rows) > 1 else axis.start + row
            symbol = Symbol(axis.name, low=axis.low, high=axis.high)
            coordinates[axis] = self.b.declare(symbol, value)
        return coordinates

    def epilogue(self, total: Value, panel: Axis, coordinates: Coordinates) -> Nest:
        """Passes one row of a finished register tile through the nest's writes."""
        replacements = {self.core: total, self.vector: panel}
        to_panel = Rewrite(replacements.get)
        nest = Nest(self.nest.span, (panel,), [write.rewritten(to_panel) for write in self.nest.writes])
        touched, row = accesses(nest), self.rows[-1]
        nest.vector, nest.lanes, nest.is_epilogue = panel, within_blocks(self.nest.lanes, panel, touched), True
        bind = substitution(coordinates)
        for access in touched:
            is_matrix = access.is_contiguous(panel) and access.offset.slope(row) not in (None, ZERO)
            if self.tile.prefetch_rows and is_matrix and not access.memory.private and not access.offset.reads:
                below = ahead(access, row, self.tile.prefetch_rows)
                nest.prefetches.append(algebra.load(below.memory, bind.polys(below.indices)))
        nest.rewrite(bind)
        return nest
