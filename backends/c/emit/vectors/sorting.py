"""A bitonic sort of finite f64 keys, in the form whose comparators all point the same way.

A stage of span `s` merges runs of `s / 2`: it compares each key with its mirror image in the span, and then with the
key at a distance of `s / 4`, `s / 8` and so on. Keys past the end count as infinite, and so never move.
"""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors.definitions import Definitions, Rule
from tilewright.backends.c.emit.vectors.lanes import shuffled
from tilewright.backends.c.emit.vectors.statements import assign, declare, evaluate, function
from tilewright.backends.c.emit.vectors.vec import Vec

_KEYS, _OTHER = c.Token("keys"), c.Token("other")


def _halvings(first: int) -> Iterator[int]:
    while first:
        yield first
        first //= 2


class _Network:
    """Comparators on a block of keys that is held in registers."""

    def __init__(self, definitions: Definitions, vec: Vec, vectors: int) -> None:
        self.definitions, self.vec = definitions, vec
        self.registers = [c.Token(f"v{i}") for i in range(vectors)]
        self.keys = vectors * vec.lanes
        self.lines = ["$V other;"]
        for i, register in enumerate(self.registers):
            self.lines.append(declare("$V", register, c.call("$load", _KEYS + i * vec.lanes)))

    def compare(self, partner: int) -> None:
        """Orders each key `k` and the key `k ^ partner`."""
        lanes = self.vec.lanes
        across, within = divmod(partner, lanes)
        for i, low in enumerate(self.registers):
            high = self.registers[i ^ across]
            if not across:
                picks = [lane + lanes * (lane > lane ^ within) for lane in range(lanes)]
                both = (c.call(name, low, _OTHER) for name in ("$lesser", "$greater"))
                self.lines.append(assign(_OTHER, self.swapped(low, within)))
                self.lines.append(assign(low, shuffled(self.definitions, self.vec, next(both), next(both), picks)))
            elif i < i ^ across:
                self.lines.append(assign(_OTHER, self.swapped(high, within)))
                # After a mirror the greater keys stay reversed in their vector, which later distances do not mind.
                self.lines.append(assign(high, c.call("$greater", low, _OTHER)))
                self.lines.append(assign(low, c.call("$lesser", low, _OTHER)))

    def swapped(self, register: c.Expr, within: int) -> c.Expr:
        if not within:
            return register
        return shuffled(self.definitions, self.vec, register, register, (i ^ within for i in range(self.vec.lanes)))

    def text(self) -> str:
        stores = (evaluate(c.call("$store", _KEYS + i * self.vec.lanes, v)) for i, v in enumerate(self.registers))
        return function("void", "$S *keys", *self.lines, *stores, inline=False)


def _sort_block(definitions: Definitions, vec: Vec, vectors: int) -> str:
    network = _Network(definitions, vec, vectors)
    for span in reversed(list(_halvings(network.keys))[:-1]):
        network.compare(span - 1)
        for distance in _halvings(span // 4):
            network.compare(distance)
    return network.text()


def _merge_block(definitions: Definitions, vec: Vec, vectors: int) -> str:
    """The end of a longer stage."""
    network = _Network(definitions, vec, vectors)
    for distance in _halvings(network.keys // 2):
        network.compare(distance)
    return network.text()


RULES: dict[str, Rule] = {"sort_block": _sort_block, "merge_block": _merge_block}
