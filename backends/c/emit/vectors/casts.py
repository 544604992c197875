"""Rules that convert between types."""

from __future__ import annotations

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors import instructions
from tilewright.backends.c.emit.vectors.constants import literal
from tilewright.backends.c.emit.vectors.definitions import Definitions, Rule, related
from tilewright.backends.c.emit.vectors.lanes import from_lanes, halves, lanes_of, shuffled
from tilewright.backends.c.emit.vectors.statements import declare, first_available, function, returns
from tilewright.backends.c.emit.vectors.vec import SEGMENT_BYTES, Vec
from tilewright.backends.c.emit.vectors.wide import split
from tilewright.dsl.types import DType

A = c.Token("a")


def _convert(definitions: Definitions, vec: Vec, to: DType) -> str:
    """C's own conversion of each lane."""
    result = vec.of(to)
    if to is vec.dtype:
        body = returns(A)
    elif vec.lanes == 1:
        body = returns(c.cast("$V.to", A))
    elif step := _intermediate(vec, to):
        body = returns(c.call(f"$convert.{step}:to", c.call(f"$convert:{step}", A)))
    elif vec.is_wide and not result.is_wide and vec.dtype.is_integer and to.is_integer:
        low, high = (c.cast("$V.to", half) for half in halves(definitions, vec, A))
        body = returns(shuffled(definitions, result, low, high, range(0, 2 * vec.lanes, 2)))
    elif vec.is_wide or result.is_wide:
        return split(definitions, vec, "convert", to, "$V.to", "$V a")
    else:
        body = _convert_register(definitions, vec, to)
    return function("$V.to", "$V a", body)


def _intermediate(vec: Vec, to: DType) -> DType | None:
    """The type to go through, where CPUs have no instruction for the whole way."""
    source = vec.dtype
    if source.is_float != to.is_float:
        if min(source.bits, to.bits) < 32:
            return DType.i32
        return DType.f64 if source is DType.f32 and to.bits == 64 else None
    if vec.is_wide and source.bits > 2 * to.bits:
        return related(vec, "N").dtype
    if vec.of(to).is_wide and to.bits > 2 * source.bits:
        return DType[f"{source.kind}{to.bits // 2}"]
    return None


def _convert_register(definitions: Definitions, vec: Vec, to: DType) -> str:
    builtin = returns(c.call("__builtin_convertvector", A, c.Token(definitions.ctype(vec.of(to)))))
    narrows = to.bits < vec.dtype.bits
    if to.bits == vec.dtype.bits or (vec.dtype.is_float and narrows):
        return builtin
    # gcc splits or scalarises that builtin when widths differ, but it knows each of these forms.
    alternatives = [("defined(__clang__)", builtin)]
    if to.is_integer and narrows:
        pieces = vec.viewed_as(to)
        whole = c.cast(definitions.ctype(pieces), A)
        picks = range(0, pieces.lanes, pieces.lanes // vec.lanes)
        alternatives.append(("", returns(c.call("__builtin_shufflevector", whole, whole, *picks))))
        low_pieces = shuffled(definitions, pieces, whole, whole, [*picks] * picks.step)
        while pieces.lanes > vec.lanes:
            low_pieces, pieces = halves(definitions, pieces, low_pieces)[0], pieces.half
        return first_available(alternatives, returns(low_pieces))
    if vec.dtype.bits == 8 and vec.lanes == 4 and to.bits == 32:
        on_top = c.binary("<<", c.call("$splat.u32", c.cast("uint32_t", A)), c.braces([24, 16, 8, 0], "$V.u32"))
        extended = c.binary(">>", c.cast(f"$V.{vec.dtype.kind}32", on_top), 24)
        alternatives.append(("defined(__aarch64__)", returns(c.cast("$V.to", extended))))
    return first_available(alternatives, returns(from_lanes("$V.to", lanes_of(A, vec))))


def _saturate(definitions: Definitions, vec: Vec, to: DType) -> str:
    """The nearest value of another integer type."""
    source = vec.dtype
    clamped: c.Expr = A
    if to.limits[0] > source.limits[0]:
        clamped = c.call("$maximum", clamped, c.call("$splat", literal(to.limits[0], source)))
    if to.limits[1] < source.limits[1]:
        clamped = c.call("$minimum", clamped, c.call("$splat", literal(to.limits[1], source)))
    body = returns(c.call("$convert:to", clamped))
    # CPUs pack two registers of signed lanes into one.
    if to.bits < source.bits <= 32 and vec.size >= 2 * SEGMENT_BYTES:
        if source.kind == "u":
            body = returns(c.call("$saturate.I:to", c.call("$convert:I", clamped)))
        elif source.bits > 2 * to.bits:
            body = returns(c.call("$saturate.N:to", c.call("$saturate:N", A)))
        elif vec.of(to).is_wide:
            return split(definitions, vec, "saturate", to, "$V.to", "$V a")
        else:
            body = first_available(instructions.packs(vec, to), body)
    return function("$V.to", "$V a", body)


def _cast(definitions: Definitions, vec: Vec, to: DType) -> str:
    """The language's conversion of a number to a type of numbers. A narrow result is held in its value type."""
    if vec.dtype is DType.bool:
        body = [returns(c.call(f"$convert.V:{to.compute}", c.binary("&", A, 1)))]
    elif vec.dtype.is_float and to.is_integer:
        body = _truncate(vec.dtype, to)
    elif to is to.compute:
        body = [returns(c.call("$convert:to", A))]
    elif to.is_integer:
        body = [returns(_wrapped(to))]
    else:
        body = [returns(c.call("$round_to_element.to", _as_f32(vec.dtype)))]
    return function(f"$V.{to.compute}", "$V a", *body)


def _truncate(source: DType, to: DType) -> list[str]:
    """A float becomes the nearest integer in range, towards zero, and NaN becomes 0."""
    least, greatest = to.limits
    result = to.compute
    low, beyond = (c.call("$splat", literal(bound, source)) for bound in (least, greatest + 1))  # both are exact
    inside = c.Token("inside")
    if to.bits < source.bits:  # the greatest is exact too
        clamped = c.call("$bound:min", c.call("$splat", literal(greatest, source)), c.call("$bound:max", low, A))
        number = c.call("$select", c.binary("==", A, A), clamped, c.call("$splat", 0))
        return [returns(c.call(f"$convert:{result}", number))]
    converts = c.binary("&", c.binary("==", A, A), c.binary("<", A, beyond))
    high = c.call(f"$splat.{result}", literal(greatest, result))
    return [
        declare("$V", inside, c.call("$select", converts, c.call("$bound:max", low, A), c.call("$splat", 0))),
        returns(c.call(f"$where.{result}", c.call("$ge", A, beyond), high, c.call(f"$convert:{result}", inside))),
    ]


def _wrapped(to: DType) -> c.Expr:
    """The low bits of the integer `a`, extended as the narrow type's sign asks."""
    bits = c.call("$convert:u32", A)
    if to.kind == "u":
        return c.cast("$V.i32", c.binary("&", bits, to.limits[1]))
    spare = 32 - to.bits
    return c.binary(">>", c.cast("$V.i32", c.binary("<<", bits, spare)), spare)


def _as_f32(source: DType) -> c.Expr:
    """`a` as an f32 that rounds to a narrow float just as `a` would."""
    if source is DType.f32:
        return A
    rounded = c.call("$round_to_odd", A)
    if source is DType.f64:
        return rounded
    exact = c.call("$convert:F", rounded)
    return exact if source.bits == 32 else c.call("$round_to_odd.f64", exact)


WIDE_RULES: dict[str, Rule] = {"convert": _convert, "saturate": _saturate}
RULES: dict[str, Rule] = {**WIDE_RULES, "cast": _cast}
