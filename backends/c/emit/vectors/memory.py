"""Rules for loads and stores that go a lane or a piece at a time, and for atomics."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors.definitions import Definitions, Rule
from tilewright.backends.c.emit.vectors.lanes import from_lanes, halves, lanes_of
from tilewright.backends.c.emit.vectors.statements import assign, declare, evaluate, function, returns, when
from tilewright.backends.c.emit.vectors.vec import Vec

_MOST_INLINED_LANES = 4  # a partial load of more lanes is a long run of branches, better called than copied

P, V, RAW, MASK = map(c.Token, ("p", "v", "raw", "mask"))
LOW, HIGH, COUNT, STRIDE, OFFSETS = map(c.Token, ("low", "high", "count", "stride", "offsets"))


def _read(offsets: Sequence[c.Operand], conditions: Sequence[c.Expr] = ()) -> str:
    """Returns `p[offset]` in each lane. If there are conditions, a lane whose own is false is 0."""
    lanes = [P[offset] for offset in offsets]
    if conditions:
        lanes = [c.conditional(condition, element, 0) for condition, element in zip(conditions, lanes)]
    return returns(c.call("$widen", from_lanes("$R", lanes)))


def _write(vec: Vec, offsets: Sequence[c.Operand], conditions: Sequence[c.Expr] = ()) -> list[str]:
    """Stores each lane of `v` at `p[offset]`. If there are conditions, a lane whose own is false is skipped."""
    stores = [assign(P[offset], lane) for offset, lane in zip(offsets, lanes_of(RAW, vec))]
    if conditions:
        stores = [when(condition, store) for condition, store in zip(conditions, stores)]
    return [declare("$R", RAW, c.call("$narrow", V)), *stores]


def _strided(vec: Vec) -> list[c.Expr]:
    return [c.binary("*", lane, STRIDE) for lane in range(vec.lanes)]


def _listed(vec: Vec) -> list[c.Expr]:
    return [OFFSETS[lane] for lane in range(vec.lanes)]


def _below_count(vec: Vec) -> list[c.Expr]:
    return [c.binary("<", lane, COUNT) for lane in range(vec.lanes)]


def _load_lanes(definitions: Definitions, vec: Vec) -> str:
    """The portable form of a partial load."""
    lanes = range(vec.lanes)
    body = _read(lanes, [c.binary("&&", c.binary("<=", LOW, lane), c.binary("<", lane, HIGH)) for lane in lanes])
    return function("$V", "const $E *p, int64_t low, int64_t high", body, inline=vec.lanes <= _MOST_INLINED_LANES)


def _load_strided(definitions: Definitions, vec: Vec) -> str:
    return function("$V", "const $E *p, int64_t stride", _read(_strided(vec)))


def _load_strided_first(definitions: Definitions, vec: Vec) -> str:
    return function("$V", "const $E *p, int64_t stride, int64_t count", _read(_strided(vec), _below_count(vec)))


def _gather(definitions: Definitions, vec: Vec) -> str:
    return function("$V", "const $E *p, const int64_t *offsets", _read(_listed(vec)))


def _gather_each(definitions: Definitions, vec: Vec) -> str:
    return function("$V", "const $E *p, const int32_t *offsets", _read(_listed(vec)))


def _gather_masked(definitions: Definitions, vec: Vec) -> str:
    return function("$V", "const $E *p, const int64_t *offsets, $M mask", _read(_listed(vec), lanes_of(MASK, vec)))


def _store_first(definitions: Definitions, vec: Vec) -> str:
    """Stores a piece for each bit of the count, since AVX's masked store is slow on AMD."""
    part, rest = vec.raw, RAW
    body = [
        when(c.binary("==", COUNT, vec.lanes), evaluate(c.call("$store", P, V)), "return;"),
        declare("$R", RAW, c.call("$narrow", V)),
    ]
    while part.lanes > 2:
        low, high = halves(definitions, part, rest)
        part = part.half
        rest = c.Token(f"next{part.lanes}")
        place = c.unary("*", c.cast(f"{definitions.use('unaligned', part)} *", P))
        advance = evaluate(c.binary("+=", P, part.lanes))
        body.append(declare(definitions.ctype(part), rest, low))
        body.append(when(c.binary("&", COUNT, part.lanes), assign(place, rest), advance, assign(rest, high)))
    body.append(when(c.binary("&", COUNT, 1), assign(P[0], rest[0])))
    return function("void", "$E *p, $V v, int64_t count", *body)


def _store_masked(definitions: Definitions, vec: Vec) -> str:
    return function("void", "$E *p, $V v, $M mask", *_write(vec, range(vec.lanes), lanes_of(MASK, vec)))


def _store_strided(definitions: Definitions, vec: Vec) -> str:
    return function("void", "$E *p, int64_t stride, $V v", *_write(vec, _strided(vec)))


def _store_strided_first(definitions: Definitions, vec: Vec) -> str:
    body = _write(vec, _strided(vec), _below_count(vec))
    return function("void", "$E *p, int64_t stride, $V v, int64_t count", *body)


def _scatter(definitions: Definitions, vec: Vec) -> str:
    return function("void", "$E *p, const int64_t *offsets, $V v", *_write(vec, _listed(vec)))


def _scatter_masked(definitions: Definitions, vec: Vec) -> str:
    body = _write(vec, _listed(vec), lanes_of(MASK, vec))
    return function("void", "$E *p, const int64_t *offsets, $V v, $M mask", *body)


def _updated(definitions: Definitions, vec: Vec, op: str) -> str:
    """The element that an atomic update puts in the place of `raw`."""
    combined = definitions.call(op, vec.promoted, c.call("$promote", c.call("$widen", RAW)), V)
    return function("$E", "$E raw, $P v", returns(c.call("$narrow", c.call("$demote", combined))))


RULES: dict[str, Rule] = {
    "gather_each": _gather_each,
    "load_lanes": _load_lanes,
    "load_strided": _load_strided,
    "load_strided_first": _load_strided_first,
    "gather": _gather,
    "gather_masked": _gather_masked,
    "store_first": _store_first,
    "store_masked": _store_masked,
    "store_strided": _store_strided,
    "store_strided_first": _store_strided_first,
    "scatter": _scatter,
    "scatter_masked": _scatter_masked,
    "updated": _updated,
}
