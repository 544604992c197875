"""What the source has established at each place: its `require`s, the tests of its `if`s, and that its loops run."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.backends.c.graph.values import Place, Poly


class Facts:
    """A fact is a polynomial that is nonnegative from some place to the end of its block."""

    def __init__(self) -> None:
        self._by_block: dict[Place, list[tuple[int, Poly]]] = {}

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
