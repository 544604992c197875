"""Rules that make vectors, move lanes about and fold them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors.definitions import Definitions, Rule
from tilewright.backends.c.emit.vectors.statements import assign, declare, first_available, function, returns
from tilewright.backends.c.emit.vectors.vec import SEGMENT_BYTES, Vec
from tilewright.dsl.types import DType

A, B = c.Token("a"), c.Token("b")

_BOTH_WAYS = "union { $V whole; $V.H halves[2]; }"  # for gcc before 12, whose shuffles cannot change the length


def from_lanes(ctype: str, lanes: Sequence[c.Operand]) -> c.Expr:
    """A vector built in registers. One lane is a scalar."""
    return c.braces(lanes, ctype) if len(lanes) > 1 else c.expression(lanes[0])


def lanes_of(value: c.Expr, vec: Vec) -> list[c.Expr]:
    return [value[lane] for lane in range(vec.lanes)] if vec.lanes > 1 else [value]


def shuffled(definitions: Definitions, vec: Vec, a: c.Expr, b: c.Expr, picks: Iterable[int]) -> c.Expr:
    """Lanes picked from two vectors, whose lanes are numbered in one run."""
    return definitions.call("shuffle", vec, a, b, *picks)


def halves(definitions: Definitions, vec: Vec, value: c.Expr) -> list[c.Expr]:
    return [c.call(definitions.use("half", vec, which), value) for which in (0, 1)]


def joined(definitions: Definitions, vec: Vec, parts: Sequence[c.Expr]) -> c.Expr:
    """`vec` from a power of two of equal parts."""
    if len(parts) == 1:
        return parts[0]
    middle, part = len(parts) // 2, vec.half
    low, high = joined(definitions, part, parts[:middle]), joined(definitions, part, parts[middle:])
    return definitions.call("join", vec, low, high)


def converted(definitions: Definitions, vec: Vec, to: DType, value: c.Expr) -> c.Expr:
    """C's own conversion of each lane."""
    return value if to is vec.dtype else c.call(definitions.use("convert", vec, to), value)


def _splat(definitions: Definitions, vec: Vec) -> str:
    is_mask = vec.dtype is DType.bool and vec.lanes > 1
    return function("$V", "$S a", returns(from_lanes("$V", [-A if is_mask else A] * vec.lanes)))


def _iota(definitions: Definitions, vec: Vec) -> str:
    return function("$V", "void", returns(from_lanes("$V", range(vec.lanes))))


def _reverse(definitions: Definitions, vec: Vec) -> str:
    return function("$V", "$V a", returns(shuffled(definitions, vec.value, A, A, reversed(range(vec.lanes)))))


def _half(definitions: Definitions, vec: Vec, which: int) -> str:
    if vec.dtype is DType.bool:
        part = c.call(definitions.use("half", vec.value, which), A)
        return function("$V.H", "$V a", returns(converted(definitions, vec.value.half, vec.half.value.dtype, part)))
    if vec.is_wide:
        return function("$V.H", "$V a", returns(c.Member(A, "high" if which else "low")))
    count = vec.half.lanes
    picks = range(which * count, (which + 1) * count)
    if count == 1:
        return function("$V.H", "$V a", returns(A[which]))
    builtin = returns(c.call("__builtin_shufflevector", A, A, *picks))
    portable = f"{_BOTH_WAYS} u = {{a}};\nreturn u.halves[{which}];"
    return function("$V.H", "$V a", first_available([("", builtin)], portable))


def _join(definitions: Definitions, vec: Vec) -> str:
    """`vec` from its two halves."""
    if vec.dtype is DType.bool:
        masks = vec.of(vec.half.value.dtype)
        whole = definitions.call("join", masks, A, B)
        body = returns(c.call(definitions.use("saturate", masks, vec.value.dtype), whole))  # x86's cheapest narrowing
    elif vec.is_wide or vec.lanes == 2:
        body = returns(c.braces([A, B], "$V"))
    else:
        builtin = returns(c.call("__builtin_shufflevector", A, B, *range(vec.lanes)))
        portable = f"{_BOTH_WAYS} u = {{.halves = {{a, b}}}};\nreturn u.whole;"
        body = first_available([("", builtin)], portable)
    return function("$V", "$V.H a, $V.H b", body)


def _fold(definitions: Definitions, vec: Vec, op: str) -> str:
    if vec.size > SEGMENT_BYTES:
        part = vec.half
        combined = definitions.call(op, part, *halves(definitions, vec, A))
        return function("$S", "$V a", returns(c.call(definitions.use("fold", part, op), combined)))
    body = []
    for distance in (8, 4, 2, 1):
        if distance < vec.lanes:
            swapped = shuffled(definitions, vec, A, A, (lane ^ distance for lane in range(vec.lanes)))
            body.append(assign(A, definitions.call(op, vec, A, swapped)))
    return function("$S", "$V a", *body, returns(A[0]))


def _last(definitions: Definitions, vec: Vec) -> str:
    if vec.is_wide:
        high = definitions.call("last", vec.half, halves(definitions, vec, A)[1])
        return function("$V", "$V a", declare("$V.H", B, high), returns(definitions.call("join", vec, B, B)))
    return function("$V", "$V a", returns(shuffled(definitions, vec, A, A, [vec.lanes - 1] * vec.lanes)))


def _prefix(definitions: Definitions, vec: Vec, op: str) -> str:
    """Each step doubles how many lanes a lane has taken in."""
    if vec.is_wide:
        low, high = (c.call(definitions.use("prefix", vec.half, op), half) for half in halves(definitions, vec, A))
        later = definitions.call(op, vec.half, definitions.call("last", vec.half, B), high)
        return function("$V", "$V a", declare("$V.H", B, low), returns(definitions.call("join", vec, B, later)))
    # A maximum may take a lane in twice; a sum or a product takes in its identity.
    identity = {"add": 0, "mul": 1}.get(op)
    filler = A if identity is None else c.call("$splat", identity)
    body = []
    for distance in (2**power for power in range(vec.lanes.bit_length() - 1)):
        picks = (lane - distance if lane >= distance else vec.lanes + lane for lane in range(vec.lanes))
        body.append(assign(A, definitions.call(op, vec, shuffled(definitions, vec, A, filler, picks), A)))
    return function("$V", "$V a", *body, returns(A))


WIDE_RULES: dict[str, Rule] = {"half": _half, "join": _join, "fold": _fold, "last": _last, "prefix": _prefix}
RULES: dict[str, Rule] = {**WIDE_RULES, "splat": _splat, "iota": _iota, "reverse": _reverse}
