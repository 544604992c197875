"""Rules that move data with whole loads and stores and register shuffles: small strides and transposes.

Shuffles work on floats whatever the type, since x86 has more of them for floats.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.c.emit.vectors.lanes import SEGMENT_BYTES, joined, shuffled
from tilewright.backends.c.emit.vectors.unit import Unit, Vec, from_lanes, function, rule
from tilewright.dsl.types import DType


def _segment(vec: Vec) -> int:
    """The lanes in one segment of the register."""
    return min(vec.lanes, SEGMENT_BYTES // vec.value.dtype.size)


def _reach(vec: Vec) -> int:
    """The lanes within which any shuffle is cheap. AVX2 has no shuffle of two vectors across segments; AVX-512 has."""
    return _segment(vec) if vec.value.size == 2 * SEGMENT_BYTES else vec.lanes


def _load_parts(unit: Unit, vec: Vec, pointers: Sequence[str]) -> str:
    """A vector of floats, loaded in equal parts."""
    part = vec.by(vec.lanes // len(pointers))
    loads = [f"({unit.ctype(part.twin('f'))}){unit.call('load', part, pointer)}" for pointer in pointers]
    return joined(unit, vec.twin("f"), loads)


def _merged(unit: Unit, vec: Vec, picks: Sequence[tuple[str, int]]) -> str:
    """A vector of floats from named vectors. `picks` says what goes in each lane, and repeats over the vector."""
    floats, reach = vec.twin("f"), len(picks)

    def shuffle(a: str, b: str, pattern: Sequence[int]) -> str:
        return shuffled(unit, floats, a, b, (start + pick for start in range(0, vec.lanes, reach) for pick in pattern))

    names = list(dict.fromkeys(name for name, _ in picks))
    pairs = [(names[index], names[min(index + 1, len(names) - 1)]) for index in range(0, len(names), 2)]
    # Each pair puts its lanes in their final places, and a blend joins the pairs.
    placed = [shuffle(a, b, [lane + vec.lanes * (name == b) for name, lane in picks]) for a, b in pairs]
    if len(pairs) == 1:
        return placed[0]
    return shuffle(placed[0], placed[1], [at + vec.lanes * (name in pairs[1]) for at, (name, _) in enumerate(picks)])


def _transposed(unit: Unit, vec: Vec, rows: Sequence[str], lines: list[str]) -> list[str]:
    """Transposes the square in each segment of two or four float vectors. Adds to `lines` what the results need."""
    side, floats = len(rows), vec.twin("f")

    def mix(a: str, b: str, pattern: Sequence[int]) -> str:
        """The same shuffle in every segment; the pattern numbers b's lanes from `side`."""
        lanes = (at + pick % side + pick // side * vec.lanes for at in range(0, vec.lanes, side) for pick in pattern)
        return shuffled(unit, floats, a, b, lanes)

    if side == 2:
        return [mix(rows[0], rows[1], pattern) for pattern in ((0, 2), (1, 3))]
    for half, pattern in (("low", (0, 4, 1, 5)), ("high", (2, 6, 3, 7))):
        lines += [f"{unit.ctype(floats)} {half}{at} = {mix(rows[at], rows[at + 1], pattern)};" for at in (0, 2)]
    return [
        mix(f"{half}0", f"{half}2", pattern) for half in ("low", "high") for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))
    ]


@rule
def reverse(unit: Unit, vec: Vec) -> str:
    return function("$V", "$V a", f"return {shuffled(unit, vec.value, 'a', 'a', reversed(range(vec.lanes)))};")


@rule
def load_every(unit: Unit, vec: Vec, stride: int) -> str:
    if stride == -1:
        return function("$V", "const $E *p", f"return $reverse($load(p - {vec.lanes - 1}));")
    reach = _reach(vec)
    last = (reach - 1) * stride
    starts: list[int] = []
    picks = []
    for wanted in range(0, last + 1, stride):
        if not starts or wanted >= starts[-1] + reach:
            starts.append(min(wanted, last + 1 - reach))
        picks.append((f"at{starts[-1]}", wanted - starts[-1]))
    floats = unit.ctype(vec.twin("f"))
    lines = []
    for start in starts:
        pointers = [f"p + {start + lane * stride}" for lane in range(0, vec.lanes, reach)]
        lines.append(f"{floats} at{start} = {_load_parts(unit, vec, pointers)};")
    return function("$V", "const $E *p", *lines, f"return ($V){_merged(unit, vec, picks)};")


@rule
def store_backwards(unit: Unit, vec: Vec) -> str:
    return function("void", "$E *p, $V v", f"$store(p - {vec.lanes - 1}, $reverse(v));")


@rule
def store_interleaved(unit: Unit, vec: Vec, count: int) -> str:
    parameters = ", ".join(["$E *p", *(f"$V v{index}" for index in range(count))])
    if vec.lanes == 1:
        return function("void", parameters, *(f"$store(p + {index}, v{index});" for index in range(count)))
    reach, floats = _reach(vec), unit.ctype(vec.twin("f"))
    lines: list[str] = []
    names = [f"({floats})v{index}" for index in range(count)]
    if count == reach == _segment(vec):
        mixed = _transposed(unit, vec, names, lines)
    else:
        picks = [(names[at % count], at // count) for at in range(count * reach)]
        mixed = [_merged(unit, vec, picks[start : start + reach]) for start in range(0, len(picks), reach)]
    lines += [f"{floats} mixed{index} = {expression};" for index, expression in enumerate(mixed)]
    for index in range(count):
        whole = f"mixed{index}"
        if reach < vec.lanes:
            # Memory takes the low halves of all the mixed vectors, and then the high halves.
            (low, a), (high, b) = divmod(2 * index, count), divmod(2 * index + 1, count)
            lanes = [start + lane for start in (low * reach, vec.lanes + high * reach) for lane in range(reach)]
            whole = shuffled(unit, vec.twin("f"), f"mixed{a}", f"mixed{b}", lanes)
        lines.append(f"$store(p + {index * vec.lanes}, ($V){whole});")
    return function("void", parameters, *lines)


def _transpose_loops(unit: Unit, vec: Vec, to: DType, count: str | None) -> list[str]:
    """Transposes from the pointers `row0`... a segment at a time, or an element at a time if they are shorter."""
    side = _segment(vec)

    def store(row: str, value: str) -> str:
        arguments = f"dst + dst_rows[{row}], {value}"
        return f"$store_first.{to}({arguments}, {count});" if count else f"$store.{to}({arguments});"

    body = [f"if (k > along - {side}) k = along - {side};"]
    for index in range(side):
        pointers = [f"row{lane} + k" for lane in range(index, vec.lanes, side)]
        body.append(f"{unit.ctype(vec.twin('f'))} a{index} = {_load_parts(unit, vec, pointers)};")
    columns = _transposed(unit, vec, [f"a{index}" for index in range(side)], body)
    body += [store(f"k + {index}", f"($V){column}") for index, column in enumerate(columns)]
    gathered = store("k", f"$widen({from_lanes(vec, 'row@[k]', '$R')})")
    return [
        f"if (along < {side})",
        f"    for (int64_t k = 0; k < along; k++) {gathered}",
        f"else for (int64_t k = 0; k < along; k += {side}) {{",
        *_indented(body),
        "}",
    ]


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _transpose_parameters(to: DType, destination: str = "dst") -> str:
    tables = "const int64_t *dst_rows, const $E *src, const int64_t *src_rows"
    return f"$E.{to} *{destination}, {tables}, int64_t across, int64_t along"


@rule
def transpose_part(unit: Unit, vec: Vec, to: DType) -> str:
    """Any block, in strips as wide as `vec`, which is one segment. Missing rows repeat the first."""
    side = vec.lanes
    body = [
        "if (l > across - width) l = across - width;",
        f"$E.{to} *dst = start + l;",
        "const $E *row0 = src + src_rows[l];",
        *(f"const $E *row{lane} = width > {lane} ? src + src_rows[l + {lane}] : row0;" for lane in range(1, side)),
        *_transpose_loops(unit, vec, to, "width"),
    ]
    return function(
        "void",
        _transpose_parameters(to, "start"),
        f"int64_t width = across < {side} ? across : {side};",
        "for (int64_t l = 0; l < across; l += width) {",
        *_indented(body),
        "}",
        inline=False,
    )


@rule
def transpose(unit: Unit, vec: Vec, to: DType) -> str:
    if vec.lanes == 1:
        copy = f"$store.{to}(dst + dst_rows[k], $load(src + *src_rows + k));"
        return function("void", _transpose_parameters(to), f"for (int64_t k = 0; across > 0 && k < along; k++) {copy}")
    return function(
        "void",
        _transpose_parameters(to),
        f"if (across < {vec.lanes}) {{",
        f"    {unit.use('transpose_part', vec.by(_segment(vec)), to)}(dst, dst_rows, src, src_rows, across, along);",
        "    return;",
        "}",
        *(f"const $E *row{lane} = src + src_rows[{lane}];" for lane in range(vec.lanes)),
        *_transpose_loops(unit, vec, to, None),
    )
