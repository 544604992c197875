"""A part of a tensor, or a view of one. Only its bounds reach the graph: each access goes to the tensor itself.

So every layout can be cut anywhere, and what the passes know of races and strides holds for parts too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.backends.c.graph.algebra import all_of, compare, integer
from tilewright.backends.c.graph.memory import Dim, Memory, Strand
from tilewright.backends.c.graph.values import ZERO, Poly, Value
from tilewright.dsl import ir


class Part(NamedTuple):
    source: Memory  # perhaps the bounds of another part
    groups: ir.Groups
    corner: tuple[Poly, ...]  # the source's index of the first element
    shape: tuple[Poly, ...]

    def bounds(self, name: str) -> Memory:
        """Stands for the part in checks of its indices. Its strands only tell how to split an axis over a group."""
        dims: list[Dim] = []
        for old, new in self._matched():
            is_group = len(old) > 1 and len(new) == 1 and self.shape[new[0]] != ZERO
            merged = [self.source.dims[dim].extent for dim in old] if is_group else []
            dims += [Dim(ZERO, self.shape[dim], tuple(Strand(extent, ()) for extent in merged)) for dim in new]
        return Memory(name, self.source.dtype, self.source.kind, dims, self.source)

    def in_source(self, indices: Sequence[Poly]) -> tuple[Poly, ...]:
        moved = list(self.corner)
        for old, new in self._matched():
            rank = ZERO
            for dim in new:
                rank = rank * self.shape[dim] + indices[dim]
            for dim in old[:0:-1]:
                extent = self.source.dims[dim].extent
                moved[dim] += integer("mod", rank, extent)
                rank = integer("floordiv", rank, extent)
            if old:
                moved[old[0]] += rank
        return tuple(moved)

    def contains(self, indices: Sequence[Poly]) -> Value:
        """Whether an element is inside the part, given that it is inside the source."""
        tests: list[Value] = []
        for old, new in self._matched():
            if len(old) == len(new) == 1 and self.shape[new[0]] == self.source.dims[old[0]].extent:
                continue
            for dim in new:
                tests += [compare("ge", indices[dim], 0), compare("lt", indices[dim], self.shape[dim])]
        return all_of(tests)

    def _matched(self) -> list[tuple[range, range]]:
        """For each group, its dimensions in the source and in the part."""
        pairs, old, new = [], 0, 0
        for taken, made in self.groups:
            pairs.append((range(old, old + taken), range(new, new + made)))
            old, new = old + taken, new + made
        return pairs
