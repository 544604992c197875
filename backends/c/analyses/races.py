"""Which iterations of a parallel loop, and which elements of a store, may race."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tilewright.backends.c.analyses.overlap import Indices, Overlap, Space, plainly_settled
from tilewright.backends.c.graph.algebra import all_of, conjuncts, consequences, truth
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.prove import nonnegative
from tilewright.backends.c.graph.statements import Block, Graph, If, Loop, Nest, Range, Write
from tilewright.backends.c.graph.traversal import declared_in, written
from tilewright.backends.c.graph.values import Apply, Poly, Value, by_serial, varying
from tilewright.dsl.types import DType

_MOST_PAIRS = 2000  # of accesses to one memory that need a proof; with more, they count as racing


class Touch(NamedTuple):
    """One load or store."""

    memory: Memory
    indices: tuple[Poly, ...]
    write: Write | None
    nest: Nest
    facts: tuple[Poly, ...]  # nonnegative wherever it happens
    zeros: frozenset[Poly]  # zero wherever it happens, as `i` is under `if i == 0`


class Verdict(NamedTuple):
    unproved: list[Value]  # the variables in which two racing points may differ; none if there is no race
    condition: Value  # there is no race where this holds either
    hazards: list[tuple[Touch, Touch]]  # the pairs that may race


def iteration_variable(r: Range) -> Value:
    """Where the compiler picks a tile's size, each element is an iteration."""
    return r.variable if r.picked else r.counter


def judge_loop(loop: Loop, graph: Graph) -> Verdict:
    declared = declared_in([loop])
    changing = written(loop.body)
    variables = [iteration_variable(r) for r in loop.ranges if r.repeats] + list(varying(loop.whole_axes))
    touches: dict[Memory, list[Touch]] = {}
    for touch in _touches([loop], tuple(graph.facts.of_sizes), frozenset()):
        if touch.memory.root in changing and touch.memory.root not in declared:
            touches.setdefault(touch.memory.root, []).append(touch)
    local = frozenset(symbol for symbol in declared if isinstance(symbol, Value))
    extents = [r.stop - r.start for r in loop.ranges if r.step.bounded and nonnegative(r.step)]
    space = Space(
        tuple(sorted(variables, key=by_serial)), tuple(loop.ranges), local, frozenset(changing), _positive(extents)
    )
    return _judge(space, touches.values())


def judge_store(nest: Nest, graph: Graph) -> Verdict:
    """Whether a store repeats an index. Two stores share a nest only if they are apart."""
    touches = _touches([nest], tuple(graph.facts.of_sizes), frozenset())
    stores = [[touch] for touch in touches if touch.write and touch.memory.kind != "buffer"]
    positive = _positive(axis.extent for axis in nest.axes)
    return _judge(Space(varying(nest.axes), (), frozenset(), frozenset(written([nest])), positive), stores)


def _judge(space: Space, memories: Iterable[Sequence[Touch]]) -> Verdict:
    unproved: set[Value] = set()
    conditions: list[Value] = []
    hazards: list[tuple[Touch, Touch]] = []
    for touches in memories:
        if _are_plainly_apart(space, touches):
            continue
        own = space._replace(positive=space.positive | _positive(dim.extent for dim in touches[0].memory.dims))
        proofs: dict[object, tuple[list[Value], Value]] = {}
        for a, b in itertools.combinations_with_replacement(touches, 2):
            if not _conflict(a, b):
                continue
            key = a.memory, b.memory, *_indices(a, b)
            if key not in proofs:
                is_provable = a.memory is b.memory and len(proofs) < _MOST_PAIRS  # two views index differently
                proofs[key] = _prove(own, a, b) if is_provable else (list(space.variables), truth(False))
            variables, condition = proofs[key]
            if variables:
                unproved.update(variables)
                conditions.append(condition)
                hazards.append((a, b))
    return Verdict(sorted(unproved, key=by_serial), all_of(dict.fromkeys(conditions)), hazards)


def _prove(space: Space, a: Touch, b: Touch) -> tuple[list[Value], Value]:
    if _are_plainly_apart(space, [a, b]):
        return [], truth(True)
    unsettled = Overlap(space, *_indices(a, b), at_run_time=False).unsettled()
    if not unsettled:
        return [], truth(True)
    return unsettled, Overlap(space, *_indices(a, b), at_run_time=True).condition()


def _are_plainly_apart(space: Space, touches: Sequence[Touch]) -> bool:
    """The usual case, which needs no search: all accesses have each variable as an index, in the same dimension."""
    if any(touch.memory is not touches[0].memory for touch in touches):
        return not space.variables
    columns = zip(*(touch.indices for touch in touches))
    shared = [column[0] for column in columns if len(set(column)) == 1]
    return plainly_settled(space, shared).issuperset(space.variables)


def _conflict(a: Touch, b: Touch) -> bool:
    if a.write and b.write:
        return not (a.write.atomic and b.write.atomic)
    return bool(a.write or b.write)


def _indices(a: Touch, b: Touch) -> tuple[Indices, Indices]:
    """What is zero at both accesses counts as one more index."""
    zeros = tuple(sorted(a.zeros & b.zeros, key=lambda poly: [atom.serial for atom in poly.atoms]))
    return Indices(a.indices + zeros, a.facts), Indices(b.indices + zeros, b.facts)


def _touches(block: Block, facts: tuple[Poly, ...], zeros: frozenset[Poly]) -> Iterator[Touch]:
    for s in block:
        if isinstance(s, Nest):
            here = (*facts, *(axis.extent - 1 for axis in varying(s.axes) if axis.bounded and axis.fixed is None))
            for write in s.writes + s.kept:
                if isinstance(write.target, Memory):
                    known = (*here, *consequences(write.condition))
                    yield Touch(write.target, write.indices, write, s, known, zeros | _zeros(write.condition))
            for load in s.loads:
                yield Touch(load.memory, load.indices, None, s, here, zeros)
        elif isinstance(s, If):
            yield from _touches(s.then, (*facts, *consequences(s.condition)), zeros | _zeros(s.condition))
            yield from _touches(s.otherwise, facts, zeros)
        elif isinstance(s, Loop):
            counters = (r.counter for r in s.ranges if r.counter.bounded)
            runs = [counter.high - counter.low for counter in counters if counter.high and counter.low]
            yield from _touches(s.body, (*facts, *runs), zeros)


def _zeros(condition: Value | None) -> frozenset[Poly]:
    parts = conjuncts(condition) if condition else []
    tests = (part for part in parts if isinstance(part, Apply) and part.op == "eq" and part.args[0].dtype is DType.i64)
    return frozenset(Poly.of(test.args[0]) - test.args[1] for test in tests)


def _positive(extents: Iterable[Poly]) -> frozenset[Value]:
    """The factors of extents that are not empty."""
    products = (extent for extent in extents if len(extent.terms) == 1 and extent.bounded)
    return frozenset(a for p in products if all(nonnegative(Poly.of(a)) for a in p.atoms) for a in p.atoms)
