"""A part of a tensor, or a view of one. It has no strides: each access goes to its source, at other indices."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tilewright.backends.geometry import Array, row_major
from tilewright.backends.interpreter.memory import Line, Memory, Picks, Selection, Slices
from tilewright.backends.numbers import Value
from tilewright.dsl import ir


class Part(Memory):
    def __init__(self, source: Memory, groups: ir.Groups, corner: Sequence[int], shape: Sequence[int]) -> None:
        """`corner` is the source's index of the first element."""
        super().__init__(source.root, source.elements, source.origin, row_major(shape), [0] * len(shape))
        self.root_dims = source.root_dims
        self.source = source
        self.groups = groups
        self.corner = corner

    def beside(self, elements: Array) -> Memory:
        return Part(self.source.beside(elements), self.groups, self.corner, self.shape)

    def read(self, selection: Selection) -> Value:
        return self.source.read(self._in_source(selection))

    def write(self, selection: Selection, stored: Value) -> None:
        self.source.write(self._in_source(selection), stored)

    def places(self, selection: Selection) -> Value:
        return self.source.places(self._in_source(selection))

    def ranks(self, selection: Selection) -> Value:
        return self.source.ranks(self._in_source(selection))

    def _in_source(self, selection: Selection) -> Selection:
        if isinstance(selection, Slices) and all(group in ((1, 0), (1, 1)) for group in self.groups):
            given, fixed = iter(selection.lines), Line(0, (0,) * len(selection.shape))
            lines = [next(given) if made else fixed for _, made in self.groups]
            return Slices(selection.shape, [Line(line.first + at, line.steps) for line, at in zip(lines, self.corner)])
        own, theirs = iter(zip(selection.indices, self.shape)), iter(self.source.shape)
        indices: list[Value] = []
        for taken, made in self.groups:
            rank: Value = np.int64(0)
            for index, size in (next(own) for _ in range(made)):
                rank = rank * size + index
            sizes = [max(next(theirs), 1) for _ in range(taken)]
            indices += [rank // math.prod(sizes[dim + 1 :]) % size for dim, size in enumerate(sizes)]
        return Picks(selection.shape, [index + at for index, at in zip(indices, self.corner)])
