"""Small strides and patterns of 8- and 16-bit elements, by shuffles of bytes within each segment of a register."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors import instructions
from tilewright.backends.c.emit.vectors.definitions import Definitions
from tilewright.backends.c.emit.vectors.lanes import halves, joined, shuffled
from tilewright.backends.c.emit.vectors.statements import assign, declare, evaluate, first_available, function, returns
from tilewright.backends.c.emit.vectors.vec import SEGMENT_BYTES, Vec
from tilewright.dsl.types import DType

_LEAST_SHUFFLED_BYTES = 8  # gcc shuffles shorter vectors a lane at a time

P = c.Token("p")


def load_every(definitions: Definitions, vec: Vec, stride: int) -> str:
    if vec.raw.size < _LEAST_SHUFFLED_BYTES:
        return function("$V", "const $E *p", returns(c.call("$load_strided", P, stride)))
    return load_picked(definitions, vec, range(0, vec.lanes * stride, stride))


def can_pick(vec: Vec, picks: Sequence[int]) -> bool:
    """Whether `load_picked` has room for a whole load."""
    return not vec.is_wide and vec.raw.size >= _LEAST_SHUFFLED_BYTES and max(picks) + 1 >= _segment(vec).lanes


def load_picked(definitions: Definitions, vec: Vec, picks: Sequence[int]) -> str:
    """Lane l is `p[picks[l]]`. Each segment covers its elements with whole loads that stay among the picks."""
    raw, segment = vec.raw, _segment(vec)
    run, latest = segment.lanes, max(picks) + 1 - segment.lanes
    covers = [_covering(picks[first : first + run], run, latest) for first in range(0, raw.lanes, run)]
    loaded = [c.Token(f"loaded{turn}") for turn in range(max(map(len, covers)))]
    body, sources = [], []
    for turn, name in enumerate(loaded):
        parts = [definitions.call("load", segment, P + starts[min(turn, len(starts) - 1)]) for starts in covers]
        body.append(declare("$R", name, joined(definitions, raw, parts)))
    for lane, pick in enumerate(picks):
        turn, start = next((turn, start) for turn, start in enumerate(covers[lane // run]) if pick < start + run)
        sources.append((loaded[turn], pick - start))
    merged = c.Token("merged")
    return function(
        "$V", "const $E *p", *body, *_merge(definitions, raw, merged, sources), returns(c.call("$widen", merged))
    )


def _covering(picks: Sequence[int], run: int, latest: int) -> list[int]:
    """The starts of the fewest runs that hold all the picks."""
    starts: list[int] = []
    for pick in sorted(picks):
        if not starts or pick >= starts[-1] + run:
            starts.append(min(pick, latest))
    return starts


def load_every_promoted(definitions: Definitions, vec: Vec, stride: int) -> str:
    """For u8. Each segment of the result has a load of its own, so one shuffle both picks the bytes and widens them."""
    promoted, span = vec.promoted, (vec.lanes - 1) * stride + 1
    if promoted.is_wide:
        parts = [c.call("$load_every_promoted.H:op", pointer) for pointer in (P, P + vec.half.lanes * stride)]
        return function("$P", "const $E *p", returns(c.call("$join.P", *parts)))
    if span < SEGMENT_BYTES:
        return function("$P", "const $E *p", returns(c.call("$promote", c.call("$load_every:op", P))))
    as_bytes, lanes_each = promoted.viewed_as(DType.i8), SEGMENT_BYTES // promoted.dtype.size
    starts = [min(lane * stride, span - SEGMENT_BYTES) for lane in range(0, vec.lanes, lanes_each)]
    segment, loaded, widened = as_bytes.by(SEGMENT_BYTES), c.Token("loaded"), c.Token("widened")
    parts = [definitions.call("load", segment, c.cast("const int8_t *", P + start)) for start in starts]
    picks = [pick for lane in range(vec.lanes) for pick in (lane * stride - starts[lane // lanes_each], -1, -1, -1)]
    body = [declare(definitions.ctype(as_bytes), loaded, joined(definitions, as_bytes, parts))]
    body += _shuffle_segments(definitions, as_bytes, widened, loaded, picks)
    return function("$P", "const $E *p", *body, returns(c.cast("$P", widened)))


def store_interleaved(definitions: Definitions, vec: Vec, values: Sequence[c.Expr]) -> list[str]:
    """Interleaves within each segment, and stores the segments one by one."""
    raw, segment, count = vec.raw, _segment(vec), len(values)
    if raw.size < _LEAST_SHUFFLED_BYTES:
        return [evaluate(c.call("$store_strided", P + at, count, value)) for at, value in enumerate(values)]
    sources = [c.Token(f"raw{at}") for at in range(count)]
    mixed = [c.Token(f"mixed{at}") for at in range(count)]
    body = [declare("$R", source, c.call("$narrow", value)) for source, value in zip(sources, values)]
    if count == 3:
        picks = [(source, lane) for lane in range(segment.lanes) for source in sources]
        for at, name in enumerate(mixed):
            body += _merge(definitions, raw, name, picks[at * segment.lanes : (at + 1) * segment.lanes])
    else:
        body += [declare("$R", name, value) for name, value in zip(mixed, _zipped(definitions, raw, sources))]
    in_order = [part for parts in zip(*(_segments(definitions, raw, name) for name in mixed)) for part in parts]
    stores = [definitions.call("store", segment, P + at * segment.lanes, part) for at, part in enumerate(in_order)]
    return [*body, *map(evaluate, stores)]


def _segment(vec: Vec) -> Vec:
    return vec.raw.by(min(vec.lanes, SEGMENT_BYTES // vec.dtype.size))


def _segments(definitions: Definitions, vec: Vec, value: c.Expr) -> list[c.Expr]:
    if vec.size <= SEGMENT_BYTES:
        return [value]
    return [part for half in halves(definitions, vec, value) for part in _segments(definitions, vec.half, half)]


def _zipped(definitions: Definitions, vec: Vec, sources: Sequence[c.Expr]) -> list[c.Expr]:
    """Interleaves a power of two of vectors, within each segment."""
    if len(sources) == 1:
        return list(sources)
    run = _segment(vec).lanes
    evens, odds = _zipped(definitions, vec, sources[::2]), _zipped(definitions, vec, sources[1::2])
    zipped = []
    for a, b in zip(evens, odds):
        for first in (0, run // 2):
            lanes = [start + first + lane for start in range(0, vec.lanes, run) for lane in range(run // 2)]
            zipped.append(shuffled(definitions, vec, a, b, (lane + side for lane in lanes for side in (0, vec.lanes))))
    return zipped


def _merge(definitions: Definitions, vec: Vec, name: c.Token, picks: Sequence[tuple[c.Token, int]]) -> list[str]:
    """Declares a vector. `picks` gives a source and a lane within the same segment, for each lane, and repeats."""
    size, as_bytes = vec.dtype.size, vec.viewed_as(DType.i8)
    ctype, run = definitions.ctype(as_bytes), len(picks) * size
    body, pieces = [], []
    for source in dict.fromkeys(source for source, _ in picks):
        pattern = [lane * size + byte if own == source else -1 for own, lane in picks for byte in range(size)]
        piece, whole = c.Token(f"{name.text}_{source.text}"), c.cast(ctype, source)
        body += _shuffle_segments(definitions, as_bytes, piece, whole, pattern * (vec.size // run))
        pieces.append(piece)
    return [*body, declare("$R", name, c.cast("$R", c.chain("|", pieces, 0)))]


def _shuffle_segments(
    definitions: Definitions, vec: Vec, name: c.Token, source: c.Expr, picks: Sequence[int]
) -> list[str]:
    """Declares a vector of bytes, each picked from its own segment. As the instructions have it, -1 picks 0."""
    ctype, run = definitions.ctype(vec), min(vec.size, SEGMENT_BYTES)
    moved = shuffled(definitions, vec, source, source, (at - at % run + max(0, pick) for at, pick in enumerate(picks)))
    portable = assign(name, c.binary("&", moved, c.braces((-(pick >= 0) for pick in picks), ctype)))
    alternatives = instructions.byte_shuffles(vec, name, source, c.braces(picks, ctype))
    return [f"{ctype} {name.text};", first_available(alternatives, portable)]
