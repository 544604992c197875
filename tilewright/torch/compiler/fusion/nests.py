"""Joins nests that run over the same elements into one kernel.

The axes that a nest does not reduce are its rows. A store of the joined nest is either for each row, as a layer norm's
mean is, or for each element, as its result is.
"""

from __future__ import annotations

from tilewright.torch.compiler import indices
from tilewright.torch.compiler.builder import Builder
from tilewright.torch.compiler.fusion.matching import innermost, solve
from tilewright.torch.compiler.indices import Axis, Index, count
from tilewright.torch.compiler.nodes import Node, find_all, rewriter
from tilewright.torch.compiler.steps import Nest, Step, Store
from tilewright.torch.compiler.values import Buffer, Load

_MOST_NODES = 240  # in a kernel; the time to build one grows faster than its length
_LONGEST_ROW = 1 << 16  # elements, for which what a reduction has read is still in the cache when it is read again
_MOST_SIBLINGS = 4  # earlier readers of an operand that are tried


def fuse_nests(steps: list[Step], builder: Builder) -> list[Step]:
    places: dict[Step, int] = {}  # the order in which they will run
    writers: dict[Buffer, Step] = {}
    readers: dict[Buffer, list[Step]] = {}
    for place, step in enumerate(steps):
        reads, writes, host = step.reads, step.writes, step
        needed = [writers[buffer] for buffer in reads if buffer in writers]
        siblings = [reader for buffer in reads for reader in readers.get(buffer, [])[-_MOST_SIBLINGS:]]
        for other in [*sorted(set(needed), key=places.__getitem__, reverse=True), *dict.fromkeys(siblings)]:
            if not isinstance(step, Nest) or not isinstance(other, Nest):
                continue
            # Either the step moves up to the other one, or that comes down to it.
            moves_up = all(places[one] <= places[other] for one in needed)
            is_unread = all(reader is other for buffer in other.writes for reader in readers.get(buffer, ()))
            is_current = all(writers[buffer] is other for buffer in other.writes if buffer in reads)
            if (moves_up or is_unread) and is_current and _join(other, step, builder):
                host = other
                place = places[other] if moves_up else place
                break
        places[host] = place
        writers.update(dict.fromkeys(writes, host))
        for buffer in reads:
            readers.setdefault(buffer, []).append(host)
    return sorted(places, key=places.__getitem__)


def _join(host: Nest, nest: Nest, builder: Builder) -> bool:
    """Adds the nest's store to the host, if that is possible and pays."""
    if host.is_scatter or host.is_ordered or nest.is_scatter or nest.is_ordered:
        return False
    moved = _line_up(host, nest)
    if moved is None:
        return False
    covered = set(find_all(moved.values(), Axis))
    reduced = tuple(axis for axis in host.axes if any(axis in moved[own].parts for own in nest.reduced))
    if count(covered) != count(nest.axes) or count(reduced) != count(nest.reduced):
        return False
    if nest.reduced and (covered != set(host.axes) or host.reduced not in ((), reduced)):
        return False
    if covered != set(host.axes) and covered != set(host.axes) - set(host.reduced):
        return False

    (store,) = nest.stores
    target, value = map(rewriter(moved.get), store)
    known = {one.target: one.value for one in host.stores}  # a formula has already rounded its value to its type
    if any(load.buffer in host.writes and load not in known for load in value.find(Load)):
        return False
    stores = [*host.stores, Store(target, rewriter(known.get)(value))]
    joined = Nest(host.axes, stores, host.reduced or reduced)
    if len(find_all([one.value for one in stores], Node)) > _MOST_NODES or not _pays(joined, builder):
        return False
    host.stores, host.reduced = joined.stores, joined.reduced
    return True


def _line_up(host: Nest, nest: Nest) -> dict[Axis, Index] | None:
    """Each axis of the nest in terms of the host's, from what the host stores, or else from what both read."""
    stored = [(load, one.target) for load in nest.loads for one in host.stores if load.buffer is one.target.buffer]
    shared = [(load, other) for load in nest.loads for other in host.loads if load.buffer is other.buffer]
    shared = [pair for pair in shared if count(pair[0].find(Axis)) == count(nest.axes) and solve(pair[1], pair[1])]
    moved: dict[Axis, Index] = {}
    for load, known in [*stored, *shared]:
        moved = (solve(load, known) or {}) | moved
    if not moved and not stored:
        return None
    if missing := [axis for axis in nest.axes if axis not in moved]:
        used = find_all(moved.values(), Axis)
        spare = [axis for axis in host.axes if axis not in used]
        if count(missing) != count(spare):
            return None
        position = indices.flatten(list(map(Index.of, spare)), tuple(axis.extent for axis in spare))
        moved.update(zip(missing, indices.unflatten(position, tuple(axis.extent for axis in missing))))
    return moved


def _pays(nest: Nest, builder: Builder) -> bool:
    """The stores for each element must share a contiguous axis, and run along rows that stay in the cache."""
    whole = [store.target for store in nest.stores if len(store.target.find(Axis)) == len(nest.axes)]
    inner = {innermost(target, builder) for target in whole}
    if not nest.reduced or not inner:
        return len(inner) <= 1
    return len(inner) == 1 and inner <= set(nest.reduced) and builder.hint(count(nest.reduced)) <= _LONGEST_ROW
