"""Rules that move data with whole loads and stores and register shuffles: small strides and transposes.

Shuffles work on floats whatever the type, since x86 has more of them for floats. `bytewise.py` has the small strides of
narrower elements.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors import bytewise
from tilewright.backends.c.emit.vectors.definitions import Definitions, Rule
from tilewright.backends.c.emit.vectors.lanes import from_lanes, halves, joined, shuffled
from tilewright.backends.c.emit.vectors.statements import (
    assign,
    declare,
    evaluate,
    function,
    loop,
    otherwise,
    returns,
    when,
)
from tilewright.backends.c.emit.vectors.vec import SEGMENT_BYTES, Vec
from tilewright.dsl.types import DType

P, K, L, START, WIDTH = map(c.Token, ("p", "k", "l", "start", "width"))
DST, DST_ROWS, SRC, SRC_ROWS, ACROSS, ALONG = map(c.Token, ("dst", "dst_rows", "src", "src_rows", "across", "along"))

_TRANSPOSE_PARAMETERS = "const int64_t *dst_rows, const $E *src, const int64_t *src_rows, int64_t across, int64_t along"


def _segment(vec: Vec) -> int:
    """The lanes in one segment of the register."""
    return min(vec.lanes, SEGMENT_BYTES // vec.promoted.value.dtype.size)


def _reach(vec: Vec) -> int:
    """The lanes within which any shuffle is cheap. AVX2 has no shuffle of two vectors across segments; AVX-512 has."""
    return _segment(vec) if vec.value.size == 2 * SEGMENT_BYTES else vec.lanes


def _numbered(name: str, count: int) -> list[c.Token]:
    return [c.Token(f"{name}{number}") for number in range(count)]


def _load_parts(definitions: Definitions, vec: Vec, pointers: Sequence[c.Expr]) -> c.Expr:
    """A vector of floats, loaded in equal parts."""
    part = vec.by(vec.lanes // len(pointers))
    floats = definitions.ctype(part.twin("f"))
    loads = [c.cast(floats, definitions.call("load_promoted", part, pointer)) for pointer in pointers]
    return joined(definitions, vec.twin("f"), loads)


def _repeated_shuffle(definitions: Definitions, vec: Vec, a: c.Expr, b: c.Expr, pattern: Sequence[int]) -> c.Expr:
    """The same shuffle in each run of `len(pattern)` lanes. The pattern numbers the run's lanes in a, and then in b."""
    run = len(pattern)
    first = [pick if pick < run else pick - run + vec.lanes for pick in pattern]
    picks = (start + pick for start in range(0, vec.lanes, run) for pick in first)
    return shuffled(definitions, vec.twin("f"), a, b, picks)


def _merged(definitions: Definitions, vec: Vec, picks: Sequence[tuple[c.Expr, int]]) -> c.Expr:
    """A vector of floats from up to four. `picks` gives a source and its lane for each lane, and repeats."""
    run = len(picks)
    sources = list(dict.fromkeys(source for source, _ in picks))
    # Each pair of sources puts its lanes in their final places, and a blend joins the pairs.
    pairs = [sources[start : start + 2] for start in range(0, len(sources), 2)]
    placed = []
    for pair in pairs:
        pattern = [lane + run if source == pair[-1] else lane for source, lane in picks]
        placed.append(_repeated_shuffle(definitions, vec, pair[0], pair[-1], pattern))
    if len(pairs) == 1:
        return placed[0]
    blend = [lane + run if source in pairs[1] else lane for lane, (source, _) in enumerate(picks)]
    return _repeated_shuffle(definitions, vec, placed[0], placed[1], blend)


def _transposed(definitions: Definitions, vec: Vec, rows: Sequence[c.Expr]) -> tuple[list[str], list[c.Expr]]:
    """Transposes the square in each segment of two or four float vectors. Gives declarations, and the columns."""
    if len(rows) == 2:
        return [], [_repeated_shuffle(definitions, vec, rows[0], rows[1], pattern) for pattern in ((0, 2), (1, 3))]
    declarations, columns = [], []
    for half, interleave in (("low", (0, 4, 1, 5)), ("high", (2, 6, 3, 7))):
        upper, lower = _numbered(half, 2)
        declarations.append(declare("$F", upper, _repeated_shuffle(definitions, vec, rows[0], rows[1], interleave)))
        declarations.append(declare("$F", lower, _repeated_shuffle(definitions, vec, rows[2], rows[3], interleave)))
        for pattern in ((0, 1, 4, 5), (2, 3, 6, 7)):
            columns.append(_repeated_shuffle(definitions, vec, upper, lower, pattern))
    return declarations, columns


def _load_every(definitions: Definitions, vec: Vec, stride: int) -> str:
    """Covers the wanted elements with whole loads, the last of which is moved back so as to end with them."""
    if vec.dtype.bits < 32:
        return bytewise.load_every(definitions, vec, stride)
    reach = _reach(vec)
    last = (reach - 1) * stride
    starts: list[int] = []
    body, picks = [], []
    for wanted in range(0, last + 1, stride):
        if not starts or wanted >= starts[-1] + reach:
            starts.append(min(wanted, last + 1 - reach))
            loaded = c.Token(f"at{starts[-1]}")
            pointers = [P + (starts[-1] + lane * stride) for lane in range(0, vec.lanes, reach)]
            body.append(declare("$F", loaded, _load_parts(definitions, vec, pointers)))
        picks.append((loaded, wanted - starts[-1]))
    return function("$V", "const $E *p", *body, returns(c.cast("$V", _merged(definitions, vec, picks))))


def pattern_name(picks: Sequence[int]) -> str:
    return "_".join(map(str, picks))


def _load_shuffled(definitions: Definitions, vec: Vec, pattern: str) -> str:
    """Covers the wanted elements with two whole loads that may overlap, or else does each half by itself."""
    picks, raw = [int(pick) for pick in pattern.split("_")], vec.raw
    count = max(picks) + 1
    if count == 1:
        return function("$V", "const $E *p", returns(c.call("$widen", c.call("$splat.R", P[0]))))
    if vec.dtype.bits < 32 and bytewise.can_pick(vec, picks):
        return bytewise.load_picked(definitions, vec, picks)
    # AVX-512 has none for bytes.
    has_shuffle = not vec.is_wide and (vec.dtype.bits > 8 or raw.size <= 2 * SEGMENT_BYTES)
    if vec.lanes == 2:
        return function("$V", "const $E *p", returns(c.call("$widen", from_lanes("$R", [P[pick] for pick in picks]))))
    if not has_shuffle or count > 2 * vec.lanes:
        parts = []
        for half in (picks[: vec.half.lanes], picks[vec.half.lanes :]):
            name = definitions.use("load_shuffled", vec.half, pattern_name([pick - min(half) for pick in half]))
            parts.append(c.call(name, P + min(half)))
        return function("$V", "const $E *p", returns(joined(definitions, vec, parts)))
    part = raw.by(min(1 << count.bit_length() - 1, raw.lanes))
    last = count - part.lanes
    repeats = raw.lanes // part.lanes
    low, high = (joined(definitions, raw, [definitions.call("load", part, P + at)] * repeats) for at in (0, last))
    moved = shuffled(definitions, raw, low, high, (p if p < part.lanes else p - last + raw.lanes for p in picks))
    return function("$V", "const $E *p", returns(c.call("$widen", moved)))


def _store_interleaved(definitions: Definitions, vec: Vec, count: int) -> str:
    values = _numbered("v", count)
    parameters = ", ".join(["$E *p", *(f"$V {value.text}" for value in values)])
    if vec.lanes == 1:
        return function("void", parameters, *(evaluate(c.call("$store", P + at, values[at])) for at in range(count)))
    if vec.dtype.bits < 32:
        return function("void", parameters, *bytewise.store_interleaved(definitions, vec, values))
    reach = _reach(vec)
    floats = [c.cast("$F", value) for value in values]
    if count == reach == _segment(vec):
        body, interleaved = _transposed(definitions, vec, floats)
    else:
        picks = [(source, lane) for lane in range(reach) for source in floats]
        body = []
        interleaved = [_merged(definitions, vec, picks[at : at + reach]) for at in range(0, len(picks), reach)]
    mixed = _numbered("mixed", count)
    body += [declare("$F", name, value) for name, value in zip(mixed, interleaved)]
    in_order = mixed if reach == vec.lanes else _low_halves_first(definitions, vec, mixed)
    for index, whole in enumerate(in_order):
        body.append(evaluate(c.call("$store", P + index * vec.lanes, c.cast("$V", whole))))
    return function("void", parameters, *body)


def _low_halves_first(definitions: Definitions, vec: Vec, vectors: Sequence[c.Expr]) -> list[c.Expr]:
    """As many vectors of floats, which hold the low halves of all of these, and then their high halves."""
    middle = vec.lanes // 2
    pieces = [(vector, range(start, start + middle)) for start in (0, middle) for vector in vectors]
    return [
        shuffled(definitions, vec.twin("f"), a, b, [*from_a, *(vec.lanes + lane for lane in from_b)])
        for (a, from_a), (b, from_b) in zip(pieces[::2], pieces[1::2])
    ]


def _transpose_rows(definitions: Definitions, vec: Vec, rows: Sequence[c.Expr], count: c.Expr | None) -> list[str]:
    """Transposes from a pointer for each lane, a segment at a time, or an element at a time if the rows are shorter."""
    side = _segment(vec)

    def store(column: c.Expr, value: c.Expr) -> str:
        if count is None:
            return evaluate(c.call("$store_promoted.to", DST + DST_ROWS[column], value))
        return evaluate(c.call("$store_first.to", DST + DST_ROWS[column], c.call("$demote.to", value), count))

    # The last step goes back over some columns, so as to end with the rows.
    step = [when(c.binary(">", K, ALONG - side), assign(K, ALONG - side))]
    squares = _numbered("a", side)
    for index, name in enumerate(squares):
        step.append(declare("$F", name, _load_parts(definitions, vec, [row + K for row in rows[index::side]])))
    declarations, columns = _transposed(definitions, vec, squares)
    step += declarations
    step += [store(K + index, c.cast("$P", column)) for index, column in enumerate(columns)]
    gathered = c.call("$promote", c.call("$widen", from_lanes("$R", [row[K] for row in rows])))
    return [
        when(c.binary("<", ALONG, side), loop(K, ALONG, 1, store(K, gathered))),
        otherwise(loop(K, ALONG, side, *step)),
    ]


def _transpose_part(definitions: Definitions, vec: Vec, to: DType) -> str:
    """Any block, in strips as wide as `vec`, which is one segment. Missing rows repeat the first."""
    rows = _numbered("row", vec.lanes)
    strip = [
        when(c.binary(">", L, ACROSS - WIDTH), assign(L, ACROSS - WIDTH)),
        declare("$E.to *", DST, START + L),
        declare("const $E *", rows[0], SRC + SRC_ROWS[L]),
    ]
    for lane in range(1, vec.lanes):
        row = c.conditional(c.binary(">", WIDTH, lane), SRC + SRC_ROWS[L + lane], rows[0])
        strip.append(declare("const $E *", rows[lane], row))
    return function(
        "void",
        f"$E.to *start, {_TRANSPOSE_PARAMETERS}",
        declare("int64_t", WIDTH, c.conditional(c.binary("<", ACROSS, vec.lanes), ACROSS, vec.lanes)),
        loop(L, ACROSS, WIDTH, *strip, *_transpose_rows(definitions, vec, rows, WIDTH)),
        inline=False,
    )


def _transpose(definitions: Definitions, vec: Vec, to: DType) -> str:
    rows = _numbered("row", vec.lanes)
    part = definitions.use("transpose_part", vec.by(_segment(vec)), to)
    in_strips = evaluate(c.call(part, DST, DST_ROWS, SRC, SRC_ROWS, ACROSS, ALONG))
    return function(
        "void",
        f"$E.to *dst, {_TRANSPOSE_PARAMETERS}",
        when(c.binary("<", ACROSS, vec.lanes), in_strips, "return;"),
        *(declare("const $E *", row, SRC + SRC_ROWS[lane]) for lane, row in enumerate(rows)),
        *_transpose_rows(definitions, vec, rows, None),
    )


def _store_interleaved_wide(definitions: Definitions, vec: Vec, count: int) -> str:
    values = _numbered("v", count)
    lows, highs = zip(*(halves(definitions, vec, value) for value in values))
    store = definitions.use("store_interleaved", vec.half, count)
    body = [evaluate(c.call(store, P, *lows)), evaluate(c.call(store, P + count * vec.half.lanes, *highs))]
    return function("void", ", ".join(["$E *p", *(f"$V {value.text}" for value in values)]), *body)


WIDE_RULES: dict[str, Rule] = {
    "load_every_promoted": bytewise.load_every_promoted,
    "load_shuffled": _load_shuffled,
    "store_interleaved": _store_interleaved_wide,
}
RULES: dict[str, Rule] = {
    "load_every": _load_every,
    "load_every_promoted": bytewise.load_every_promoted,
    "load_shuffled": _load_shuffled,
    "store_interleaved": _store_interleaved,
    "transpose_part": _transpose_part,
    "transpose": _transpose,
}
