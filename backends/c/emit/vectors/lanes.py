"""Rules that make vectors, move lanes about and fold them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilewright.backends.c.emit.vectors.instructions import Choice, choices, guarded, has_builtin
from tilewright.backends.c.emit.vectors.unit import Unit, Vec, from_lanes, function, rule
from tilewright.dsl.types import DType

SEGMENT_BYTES = 16  # shuffles are cheapest when no lane leaves its segment of the register


@rule
def splat(unit: Unit, vec: Vec) -> str:
    lane = "-a" if vec.dtype is DType.bool and vec.lanes > 1 else "a"
    return function("$V", "$S a", f"return {from_lanes(vec, lane)};")


@rule
def iota(unit: Unit, vec: Vec) -> str:
    return function("$V", "void", f"return {from_lanes(vec, '@')};")


@rule
def lane_bound(unit: Unit, vec: Vec) -> str:
    return function("int", "int64_t a", f"return a < 0 ? 0 : a > {vec.lanes} ? {vec.lanes} : (int)a;")


@rule
def between(unit: Unit, vec: Vec) -> str:
    """A mask as wide as `vec`, a signed type."""
    test = "($iota() >= $splat($lane_bound.i32(low))) & ($iota() < $splat($lane_bound.i32(high)))"
    return function("$V", "int64_t low, int64_t high", f"return {test if vec.lanes > 1 else 'low <= 0 && high > 0'};")


@rule
def shuffle(unit: Unit, vec: Vec) -> str:
    """A macro: lanes picked from two vectors, whose lanes are numbered in one run."""
    return "\n".join(
        guarded(
            [("defined(__clang__)", "#define $self(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)")],
            "#define $self(a, b, ...) __builtin_shuffle(a, b, ($I){__VA_ARGS__})",
        )
    )


def shuffled(unit: Unit, vec: Vec, a: str, b: str, picks: Iterable[int]) -> str:
    return unit.call("shuffle", vec, a, b, *map(str, picks))


def _resized(ctype: str, operands: str, picks: range, lanes: Sequence[str], *better: Choice) -> list[str]:
    """A shuffle that changes the lane count, for which gcc 11 has no builtin."""
    if len(lanes) == 1:
        return [f"return {lanes[0]};"]
    fast = f"return __builtin_shufflevector({operands}, {', '.join(map(str, picks))});"
    slow = f"return ({ctype}){{{', '.join(lanes)}}};"
    return guarded([*better, (has_builtin("__builtin_shufflevector"), fast)], slow)


@rule
def half(unit: Unit, vec: Vec, which: int) -> str:
    count = vec.lanes // 2
    picks = range(which * count, (which + 1) * count)
    part = unit.ctype(vec.by(count))
    return function(part, "$R a", *_resized(part, "a, a", picks, [f"a[{pick}]" for pick in picks]))


@rule
def join(unit: Unit, vec: Vec) -> str:
    """`vec` from its two halves."""
    count = vec.lanes // 2
    part = unit.ctype(vec.by(count))
    lanes = [f"{name}[{index}]" for name in "ab" for index in range(count)]
    options = choices("join", vec) if vec.dtype.is_float else []
    options = [(f"{condition} && !defined(__clang__)", statement) for condition, statement in options]
    return function("$R", f"{part} a, {part} b", *_resized("$R", "a, b", range(vec.lanes), lanes, *options))


def joined(unit: Unit, vec: Vec, parts: Sequence[str]) -> str:
    """`vec` from a power of two of equal parts."""
    if len(parts) == 1:
        return parts[0]
    middle, part = len(parts) // 2, vec.by(vec.lanes // 2)
    return unit.call("join", vec, joined(unit, part, parts[:middle]), joined(unit, part, parts[middle:]))


@rule
def fold(unit: Unit, vec: Vec, op: str) -> str:
    if vec.dtype is DType.bool:
        return function("$S", "$V a", f"return {unit.use('fold', vec.value, op)}(a) & 1;")
    if vec.size > SEGMENT_BYTES:
        part = vec.by(vec.lanes // 2)
        halves = (f"{unit.use('half', vec, which)}(a)" for which in (0, 1))
        return function("$S", "$V a", f"return {unit.use('fold', part, op)}({unit.call(op, part, *halves)});")
    lines = []
    for distance in (2, 1):
        if distance < vec.lanes:
            swapped = shuffled(unit, vec, "a", "a", (lane ^ distance for lane in range(vec.lanes)))
            lines.append(f"a = ${op}(a, {swapped});")
    return function("$S", "$V a", *lines, "return a[0];")


@rule
def sign_bits(unit: Unit, vec: Vec) -> str:
    """A bit for each lane of a mask."""
    portable = f"for (int l = 0; l < {vec.lanes}; l++) bits |= (unsigned)(a[l] < 0) << l;"
    lines = guarded(choices("sign_bits", vec, "return @;", mask="a"), "unsigned bits = 0;", portable, "return bits;")
    return function("unsigned", "$V a", *lines)
