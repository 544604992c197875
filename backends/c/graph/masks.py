"""Loads that read only where a condition holds, as that of `y[i] += v if c` does.

Elsewhere their first index is moved outside the memory, so that they give their fallback.
"""

from __future__ import annotations

from tilewright.backends.c.graph.algebra import choose
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.prove import nonnegative
from tilewright.backends.c.graph.values import Apply, Poly, Value


def masked(memory: Memory, indices: tuple[Poly, ...], condition: Value) -> tuple[Poly, ...]:
    first = memory.dims[0]
    return choose(condition, indices[0], first.origin + first.extent), *indices[1:]


def unmasked(memory: Memory, indices: tuple[Poly, ...]) -> tuple[tuple[Poly, ...], Value | None]:
    """The plain indices and the condition. Indices that have no mask stay as they are."""
    first = indices[0].atom if indices else None
    if isinstance(first, Apply) and first.op == "where":
        condition, index, elsewhere = first.args
        if any(nonnegative(-guard - 1) for guard in memory.guards([Poly.of(elsewhere)])):
            return (Poly.of(index), *indices[1:]), condition
    return indices, None
