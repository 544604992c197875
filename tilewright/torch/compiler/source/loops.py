"""Chooses a nest's loops: as few axes as its loads and stores allow, and none that an index divides."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.torch.compiler import indices, sizes
from tilewright.torch.compiler.builder import Builder
from tilewright.torch.compiler.indices import Axis, Division, Index
from tilewright.torch.compiler.nodes import Node, find_all, rewriter
from tilewright.torch.compiler.steps import Nest
from tilewright.torch.compiler.values import Buffer, Load


@dataclass(frozen=True, eq=False)
class Access(Node):
    """An element, by its distance from the buffer's first. The buffer's shape has no say any more."""

    buffer: Buffer
    offset: Index

    @property
    def children(self) -> tuple[Index]:
        return (self.offset,)

    def rebuilt(self, children: list[Any]) -> Access:
        return Access(self.buffer, children[0])


class Loops(NamedTuple):
    axes: list[Axis]  # from the outermost
    reduced: list[Axis]
    stores: list[tuple[Access, Node]]
    is_scatter: bool

    @property
    def roots(self) -> list[Node]:
        return [node for store in self.stores for node in reversed(store)]

    def replaced(self, old: dict[Axis, Index], new: list[Axis]) -> Loops:
        """With new axes in the place of some neighbours. `old` gives those in terms of the new ones."""

        def swapped(axes: list[Axis]) -> list[Axis]:
            first = next((at for at, axis in enumerate(axes) if axis in old), None)
            return axes if first is None else [*axes[:first], *new, *(one for one in axes[first:] if one not in old)]

        rewrite = rewriter(old.get)
        stores = [(rewrite(target), rewrite(value)) for target, value in self.stores]
        return Loops(swapped(self.axes), swapped(self.reduced), stores, self.is_scatter)

    def fresh_number(self) -> int:
        return 1 + max(axis.number for axis in self.axes)


def arrange(nest: Nest, builder: Builder) -> Loops:
    def flattened(node: Node) -> Access | None:
        return Access(node.buffer, rewrite(node.offset)) if isinstance(node, Load) else None

    rewrite = rewriter(flattened)
    stores = [(rewrite(target), rewrite(value)) for target, value in nest.stores]
    loops = Loops(list(nest.axes), list(nest.reduced), stores, nest.is_scatter)
    if nest.is_scatter:  # the last of several values stays, so the order counts
        return loops
    fixed = nest.reduced if nest.is_ordered else ()
    while split := _split(loops, fixed):
        loops = split
    loops = _sorted(loops, builder)
    while merged := _merged(loops, fixed):
        loops = merged
    return loops


def _split(loops: Loops, fixed: tuple[Axis, ...]) -> Loops | None:
    for division in find_all(loops.roots, Division):
        for axis, factor in division.index.terms:
            if not isinstance(axis, Axis) or axis in fixed or factor != 1:
                continue
            count = sizes.divide(axis.extent, division.divisor)
            if count is not None and count != 1:
                outer, inner = Axis(loops.fresh_number(), count), Axis(loops.fresh_number() + 1, division.divisor)
                return loops.replaced({axis: indices.weighted([outer, inner], [inner.extent, 1])}, [outer, inner])
    return None


def _sorted(loops: Loops, builder: Builder) -> Loops:
    """As the access with the most axes has them in memory. Of equal ones, a store decides."""
    accesses = [*(target for target, _ in loops.stores), *find_all(loops.roots, Access)]
    strides = builder.strides_of(max(accesses, key=lambda access: len(access.offset.find(Axis))).offset)
    axes = sorted(loops.axes, key=lambda axis: -strides.get(axis, float("inf")))
    return loops._replace(axes=axes, reduced=[axis for axis in axes if axis in loops.reduced])


def _merged(loops: Loops, fixed: tuple[Axis, ...]) -> Loops | None:
    used = find_all(loops.roots, Index)
    for outer, inner in itertools.pairwise(loops.axes):
        if (outer in loops.reduced) != (inner in loops.reduced) or outer in fixed:
            continue
        if all(index.factor_of(outer) == sizes.normal(index.factor_of(inner) * inner.extent) for index in used):
            both = Axis(loops.fresh_number(), sizes.normal(outer.extent * inner.extent))
            return loops.replaced({outer: indices.ZERO, inner: Index.of(both)}, [both])
    return None
