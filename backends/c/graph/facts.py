"""What the source has established at each place: its `require`s, the tests of its `if`s, and that its loops run."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.backends.c.graph.prove import nonnegative
from tilewright.backends.c.graph.values import Place, Poly

_SIZES_TRIED = 16  # as bounds on one coordinate; each costs a proof


class Facts:
    """A fact is a polynomial that is nonnegative from some place to the end of its block."""

    def __init__(self) -> None:
        self._by_block: dict[Place, list[tuple[int, Poly]]] = {}
        self.i32_sizes: list[Poly] = []  # sizes that the variant knows to fit in i32

    def add(self, place: Place, facts: Iterable[Poly]) -> None:
        self._by_block.setdefault(place[:-1], []).extend((place[-1], fact) for fact in facts)

    def at(self, place: Place) -> list[Poly]:
        found = []
        for length in range(0, len(place), 2):
            found += [fact for index, fact in self._by_block.get(place[:length], ()) if index <= place[length]]
        return found

    @property
    def of_sizes(self) -> list[Poly]:
        """Those of the outermost block, which hold in every call that succeeds."""
        return [fact for _, fact in self._by_block.get((), ())]

    def fits_i32(self, poly: Poly, place: Place) -> bool:
        """Whether its magnitude is proved to be below one of the kernel's sizes, and so below 2^31 - 1."""
        if not poly.bounded:
            return False
        facts = self.at(place) + [axis.extent - 1 for axis in poly.axes if axis.bounded]
        sizes = self.i32_sizes[:_SIZES_TRIED]
        return all(any(nonnegative(size - 1 - side, facts) for size in sizes) for side in (poly, -poly))
