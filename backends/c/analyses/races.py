"""Which iterations of a parallel loop, and which elements of a store, may race."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeGuard

from tilewright.backends.c.analyses.overlap import Indices, Overlap, Space, plainly_settled
from tilewright.backends.c.graph.algebra import all_of, apply, conjuncts, consequences, integer, truth
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.prove import nonnegative
from tilewright.backends.c.graph.statements import Block, Graph, If, Loop, Nest, Range, Write
from tilewright.backends.c.graph.traversal import declared_in, written
from tilewright.backends.c.graph.values import ONE, Apply, Poly, Symbol, Value, by_serial, varying
from tilewright.dsl.types import DType

_MOST_PAIRS = 1000  # of accesses to one memory that need a proof; with more, they count as racing
_NEGATIONS = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_COMMUTING = {"sub": "add"}  # atomic operators that may change places with another


class Known(NamedTuple):
    """What holds wherever an access happens."""

    facts: tuple[Poly, ...]  # nonnegative, unless they wrap
    zeros: tuple[Poly, ...] = ()  # as `i` is under `if i == 0`
    nonzeros: tuple[Poly, ...] = ()

    def with_facts(self, facts: Iterable[Poly]) -> Known:
        return self._replace(facts=(*self.facts, *facts))

    def given(self, condition: Value | None) -> Known:
        tests = [part for part in conjuncts(condition) if _compares_integers(part)] if condition else []
        zeros, nonzeros = ([Poly.of(t.args[0]) - t.args[1] for t in tests if t.op == op] for op in ("eq", "ne"))
        return Known((*self.facts, *consequences(condition)), (*self.zeros, *zeros), (*self.nonzeros, *nonzeros))


class Touch(NamedTuple):
    """One load or store."""

    memory: Memory
    indices: tuple[Poly, ...]
    write: Write | None
    nest: Nest
    known: Known

    @property
    def kind(self) -> str:
        """Accesses of one kind may happen in any order, unless they are plain stores."""
        if self.write is None:
            return "load"
        return _COMMUTING.get(self.write.atomic, self.write.atomic) if self.write.atomic else "store"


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
    for touch in _touches([loop], Known(tuple(graph.facts.of_sizes))):
        if touch.memory.root in changing and touch.memory.root not in declared:
            touches.setdefault(touch.memory.root, []).append(touch)
    local = frozenset(symbol for symbol in declared if isinstance(symbol, Value))
    extents = [r.stop - r.start for r in loop.ranges if r.step.bounded and nonnegative(r.step)]
    space = Space(
        tuple(sorted(variables, key=by_serial)), tuple(loop.ranges), local, frozenset(changing), _positive(extents)
    )
    return _judge(space, touches.values())


def judge_store(nest: Nest, settled: Collection[Value], graph: Graph) -> Verdict:
    """Whether a store repeats an index, which it does not along `settled`. Two stores in a nest are apart."""
    same = frozenset(axis for axis in nest.axes if axis in settled)
    variables = tuple(axis for axis in varying(nest.axes) if axis not in same)
    touches = _touches([nest], Known(tuple(graph.facts.of_sizes))) if variables else ()
    stores = [[touch] for touch in touches if touch.write and touch.memory.kind != "buffer"]
    positive = _positive(axis.extent for axis in nest.axes)
    return _judge(Space(variables, (), frozenset(), frozenset(written([nest])), positive, same), stores)


def _judge(space: Space, memories: Iterable[Sequence[Touch]]) -> Verdict:
    unproved: set[Value] = set()
    conditions: list[Value] = []
    hazards: list[tuple[Touch, Touch]] = []
    for touches in memories:
        if _are_plainly_apart(space, touches):
            continue
        own = space._replace(positive=space.positive | _positive(dim.extent for dim in touches[0].memory.dims))
        proofs: dict[object, tuple[list[Value], Value]] = {}
        for count, (a, b) in enumerate(_doubtful_pairs(own, touches)):
            if count == _MOST_PAIRS:
                unproved.update(space.variables)
                conditions.append(truth(False))
                hazards += [(a, touch) for touch in touches]
                break
            key = a.memory, b.memory, *_indices(a, b)
            if key not in proofs:
                proofs[key] = _prove(own, a, b)
            variables, condition = proofs[key]
            if variables:
                unproved.update(variables)
                conditions.append(condition)
                hazards.append((a, b))
    return Verdict(sorted(unproved, key=by_serial), all_of(dict.fromkeys(conditions)), hazards)


def _doubtful_pairs(space: Space, touches: Sequence[Touch]) -> Iterator[tuple[Touch, Touch]]:
    """Accesses that differ only by constants, as `y[8 * i]` to `y[8 * i + 7]` do, are first tried as one."""
    families: dict[object, dict[object, Touch]] = {}
    for touch in touches:
        moving = tuple(index - index.terms.get((), 0) for index in touch.indices)
        families.setdefault((touch.memory, touch.kind, touch.known, moving), {})[touch.indices, touch.nest] = touch
    members = [list(family.values()) for family in families.values()]
    for ones, others in itertools.combinations_with_replacement(members, 2):
        if ones[0].kind == others[0].kind != "store":
            continue
        if len(ones) * len(others) > 1:
            (a, a_offsets), (b, b_offsets) = _as_one(ones), _as_one(others)
            if _prove(space._replace(local=space.local.union(a_offsets, b_offsets)), a, b)[1] is truth(True):
                continue
        yield from (
            itertools.combinations_with_replacement(ones, 2) if ones is others else itertools.product(ones, others)
        )


def _as_one(family: Sequence[Touch]) -> tuple[Touch, list[Symbol]]:
    """An access that may be any of them, and the symbols that it has for their constants."""
    indices, offsets = [], []
    for column in zip(*(touch.indices for touch in family)):
        constants = [index.terms.get((), 0) for index in column]
        index = column[0]
        if min(constants) < max(constants):
            offsets.append(Symbol("offset", low=Poly.of(min(constants)), high=Poly.of(max(constants))))
            index = index - constants[0] + offsets[-1]
        indices.append(index)
    return family[0]._replace(indices=tuple(indices)), offsets


def _prove(space: Space, a: Touch, b: Touch) -> tuple[list[Value], Value]:
    if _are_plainly_apart(space, [a, b]):
        return [], truth(True)
    if not _are_indexed_alike(space, [a, b]):
        return list(space.variables), truth(False)
    unsettled = Overlap(space, *_indices(a, b), at_run_time=False).unsettled()
    if not unsettled:
        return [], truth(True)
    return unsettled, Overlap(space, *_indices(a, b), at_run_time=True).condition()


def _are_indexed_alike(space: Space, touches: Sequence[Touch]) -> bool:
    """Two views are not, and nor is one whose shape differs between iterations."""
    memory = touches[0].memory
    is_fixed = all(space.local.isdisjoint(dim.extent.leaves) for dim in memory.dims)
    return is_fixed and all(touch.memory is memory for touch in touches)


def _are_plainly_apart(space: Space, touches: Sequence[Touch]) -> bool:
    """The usual case, which needs no search: all accesses have each variable as an index, in the same dimension."""
    if not _are_indexed_alike(space, touches):
        return not space.variables
    columns = zip(*(touch.indices for touch in touches))
    shared = [column[0] for column in columns if len(set(column)) == 1]
    return plainly_settled(space, shared).issuperset(space.variables)


def _indices(a: Touch, b: Touch) -> tuple[Indices, Indices]:
    """What is zero at both accesses counts as one more index."""
    zeros = tuple(zero for zero in a.known.zeros if zero in b.known.zeros)
    first, second = (Indices(touch.indices + zeros, touch.known.facts, touch.known.nonzeros) for touch in (a, b))
    return first, second


def _touches(block: Block, known: Known) -> Iterator[Touch]:
    for s in block:
        if isinstance(s, Nest):
            here = known.with_facts(axis.extent - 1 for axis in s.axes if axis.fixed is None)
            for write in s.writes + s.kept:
                if isinstance(write.target, Memory):
                    yield Touch(write.target, write.indices, write, s, here.given(write.condition))
            for load in s.loads:
                yield Touch(load.memory, load.indices, None, s, here)
        elif isinstance(s, If):
            test = s.condition
            yield from _touches(s.then, known.given(test))
            opposite = apply(_NEGATIONS[test.op], *test.args) if _compares_integers(test) else None
            yield from _touches(s.otherwise, known.given(opposite))
        elif isinstance(s, Loop):
            inside = known.with_facts(
                r.counter.high - r.counter.low for r in s.ranges if r.counter.high and r.counter.low
            )
            # In `range(i % 2, N, 2)`, the counter keeps the parity of its start.
            strided = (r for r in s.ranges if r.counter.bounded and r.step.constant and r.start.constant is None)
            phases = (integer("mod", -r.start + r.counter, r.step) for r in strided if not r.axis and r.step != ONE)
            yield from _touches(s.body, inside._replace(zeros=(*inside.zeros, *phases)))


def _compares_integers(value: Value) -> TypeGuard[Apply]:
    return isinstance(value, Apply) and value.op in _NEGATIONS and value.args[0].dtype is DType.i64


def _positive(extents: Iterable[Poly]) -> frozenset[Value]:
    """The factors of extents that are not empty."""
    products = (extent for extent in extents if len(extent.terms) == 1 and extent.bounded)
    return frozenset(a for p in products if all(nonnegative(Poly.of(a)) for a in p.atoms) for a in p.atoms)
