"""Writes out each copy of a loop's body, and gives each result of a reduction its accumulators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from tilewright.backends.c.graph.algebra import (
    Rewrite,
    all_of,
    apply,
    compare,
    constant,
    resize,
    substitution,
    value_of,
)
from tilewright.backends.c.graph.builder import Builder, Coordinates
from tilewright.backends.c.graph.intervals import interval
from tilewright.backends.c.graph.loops import Accumulate, Carry, Copies, Prefetch, Reduction, Store
from tilewright.backends.c.graph.memory import CACHE_LINE, Load
from tilewright.backends.c.graph.reductions import COMBINE, carry, identity
from tilewright.backends.c.graph.statements import Block, Graph, Write
from tilewright.backends.c.graph.values import Accumulation, Across, Apply, Lane, Poly, Symbol, Value
from tilewright.backends.c.machine import UNIT_OPS
from tilewright.dsl.types import DType


class _Copy(NamedTuple):
    coordinates: Coordinates
    result: int = 0  # which accumulators it feeds
    chain: int = 0  # and which of them


class _Accumulators(NamedTuple):
    """Of one result."""

    chains: list[Symbol]
    total: Symbol | None

    @property
    def parts(self) -> list[Value]:
        """All of them, in one type."""
        if self.total is None:
            return list(self.chains)
        return [*(resize(chain, self.total.dtype) for chain in self.chains), self.total]


def unroll(graph: Graph) -> None:
    _expand(graph.body, [_Copy({})], [])


def _expand(block: Block, copies: list[_Copy], results: list[_Accumulators]) -> None:
    expanded: Block = []
    for s in block:
        b = Builder(s.span)
        match s:
            case Copies():
                chains = len(results[0].chains) if s.chained else 0
                _expand(s.body, [_next_copy(copy, s, i, chains) for copy in copies for i in range(s.count)], results)
                b.add(*s.body)
            case Store():
                rewrites = [substitution(copy.coordinates) for copy in copies]
                b.add(Store(s.span, [write.rewritten(here) for here in rewrites for write in s.writes], s.lane))
            case Prefetch():
                _prefetch(b, s.load, copies)
            case Reduction():
                _reduce(b, s, copies)
            case Accumulate():
                # All results take one step before any takes the next, so that a shared load is not kept for long.
                each = len(copies) // len(results)
                for copy in (copy for step in range(each) for copy in copies[step::each]):
                    if s.along_lanes:
                        _scan_lanes(b, s, copy, results[copy.result])
                    else:
                        _accumulate(b, s, copy, results[copy.result])
            case Carry():
                for accumulators in results:
                    _carry(b, accumulators)
            case _:
                for inner in s.blocks:
                    _expand(inner, copies, results)
                b.add(s)
        expanded += b.block
    block[:] = expanded


def _next_copy(copy: _Copy, s: Copies, index: int, chains: int) -> _Copy:
    coordinates = copy.coordinates | {s.axis: value_of(s.first + index * s.step)}
    return _Copy(coordinates, copy.result, index % chains if chains else copy.chain)


def _prefetch(b: Builder, load: Load, copies: list[_Copy]) -> None:
    lane = next(value.lane for value in copies[0].coordinates.values() if value.lane)
    per_line = max(1, CACHE_LINE // (lane.lanes * load.dtype.size))
    places = [(copy, 0) for copy in copies[::per_line]]
    if any(atom.reads for atom in load.index_atoms):  # a picked row may end in a line that no later step fetches
        places.append((copies[-1], lane.lanes - 1))
    for copy, position in places:
        element = substitution({lane: value_of(Poly.of(position))})(substitution(copy.coordinates)(load))
        assert isinstance(element, Load)
        b.add(Prefetch(b.span, element))


def _reduce(b: Builder, s: Reduction, copies: list[_Copy]) -> None:
    core = s.core
    name = core.name or core.op

    def accumulator(name: str, dtype: DType) -> Symbol:
        return b.declare(Symbol.variable(name, dtype, s.across or s.lane), identity(core, dtype))

    def accumulators() -> _Accumulators:
        chains = [accumulator(name, s.dtype) for _ in range(s.chains)]
        return _Accumulators(chains, accumulator(f"{name}_total", s.total) if s.total else None)

    results = [accumulators() for _ in copies]
    _expand(s.body, [copy._replace(result=i) for i, copy in enumerate(copies)], results)
    b.add(*s.body)
    if s.writes:
        totals = [_result(b, core, result, folds=s.across is not None) for result in results]
        writes = [w for copy, total in zip(copies, totals) for w in _with_result(s.writes, core, total, copy)]
        b.add(Store(b.span, writes, s.lane))


def _accumulate(b: Builder, s: Accumulate, copy: _Copy, accumulators: _Accumulators) -> None:
    core, here = s.core, substitution(copy.coordinates)
    accumulator = accumulators.chains[copy.chain]
    dtype = accumulator.dtype
    terms = tuple(resize(here(term), dtype) for term in core.args)
    if s.kept:
        b.add(Store(b.span, [write.rewritten(here) for write in s.kept], s.lane))
    if core.op == "dot":
        updated = Apply("muladd", dtype, (*terms, accumulator))
    elif core.op == "sum" and _is_bare_unit(terms[0]):
        updated = Apply(cast(Apply, terms[0]).op, dtype, (*terms[0].args[:-1], accumulator))
    else:
        updated = Apply(COMBINE[core.op], dtype, (accumulator, *terms))
    if s.lane and s.lane.count and accumulator.lane is not s.lane:  # lanes past the end would be folded in
        is_real = compare("lt", Poly.of(s.lane), Poly.of(s.lane.count))
        updated = Apply("where", dtype, (is_real, updated, accumulator))
    b.assign(accumulator, updated)
    if s.writes:
        so_far = _result(b, core, accumulators, folds=False)
        b.add(Store(b.span, _with_result(s.writes, core, so_far, copy), s.lane))


def _is_bare_unit(term: Value) -> bool:
    """Whether it is an instruction of a dot unit that adds its products to nothing."""
    return isinstance(term, Apply) and term.op in UNIT_OPS and term.args[-1] is constant(0, term.dtype)


def _scan_lanes(b: Builder, s: Accumulate, copy: _Copy, accumulators: _Accumulators) -> None:
    """Takes a vector of terms into a scan along that vector. Each lane of the accumulator has the result so far."""
    core, here, [accumulator] = s.core, substitution(copy.coordinates), accumulators.chains
    op, dtype = COMBINE[core.op], accumulator.dtype
    if s.kept:
        b.add(Store(b.span, [write.rewritten(here) for write in s.kept], s.lane))
    terms = _snapshot(b, "terms", resize(here(core.args[0]), dtype), s.lane)
    within = _snapshot(b, "within", Across("prefix", op, terms), s.lane)
    so_far = _snapshot(b, core.name or core.op, Apply(op, dtype, (accumulator, within)), s.lane)
    so_far.promised = interval(core)
    b.assign(accumulator, Apply(op, dtype, (accumulator, Across("last", op, within))))
    b.add(Store(b.span, _with_result(s.writes, core, resize(so_far, core.dtype), copy), s.lane))


def _carry(b: Builder, accumulators: _Accumulators) -> None:
    first, *others = accumulators.chains
    assert accumulators.total is not None
    if first.dtype.is_float:
        part = _snapshot(b, "part", _combined("add", accumulators.chains), first.lane)
        total, lost = carry(_snapshot(b, "total", accumulators.total, first.lane), part)
    else:
        total, lost = _combined("add", accumulators.parts), constant(0, first.dtype)
    b.assign(accumulators.total, total)
    b.assign(first, lost)
    for chain in others:
        b.assign(chain, constant(0, chain.dtype))


def _result(b: Builder, core: Accumulation, accumulators: _Accumulators, folds: bool) -> Value:
    op, lane = COMBINE[core.op], accumulators.chains[0].lane
    value = _combined(op, accumulators.parts)
    if folds:
        value, lane = Across("fold", op, value), None
    result = _snapshot(b, core.name or core.op, value, lane)
    if not core.dtype.is_integer:
        return result
    result.promised = interval(core)
    if result.dtype is core.dtype or core.op not in ("max", "min"):
        return resize(result, core.dtype)
    has_terms = all_of(compare("gt", axis.extent, 0) for axis in core.over if not axis.picked)
    return apply("where", has_terms, resize(result, core.dtype), identity(core, core.dtype))


def _combined(op: str, values: Sequence[Value]) -> Value:
    """In pairs, so that no operation waits for all the others."""
    parts = list(values)
    while len(parts) > 1:
        parts.append(Apply(op, parts[0].dtype, (parts.pop(0), parts.pop(0))))
    return parts[0]


def _snapshot(b: Builder, name: str, value: Value, lane: Lane | None) -> Symbol:
    """What is computed from a constant can be shared."""
    symbol = Symbol(name, value.dtype)
    symbol.lane = lane
    return b.declare(symbol, value)


def _with_result(writes: list[Write], core: Accumulation, result: Value, copy: _Copy) -> list[Write]:
    rewrite = Rewrite((copy.coordinates | {core: result}).get)
    return [write.rewritten(rewrite) for write in writes]
