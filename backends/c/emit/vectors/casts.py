"""Rules that convert between types."""

from __future__ import annotations

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors.constants import literal
from tilewright.backends.c.emit.vectors.definitions import Definitions, Rule
from tilewright.backends.c.emit.vectors.lanes import from_lanes, lanes_of
from tilewright.backends.c.emit.vectors.statements import declare, first_available, function, returns
from tilewright.backends.c.emit.vectors.vec import Vec
from tilewright.dsl.types import DType

A = c.Token("a")


def _convert(definitions: Definitions, vec: Vec, to: DType) -> str:
    """C's own conversion, lane by lane."""
    result = definitions.ctype(vec.of(to))
    if vec.lanes == 1:
        return function(result, "$R a", returns(c.cast(result, A)))
    builtin = returns(c.call("__builtin_convertvector", A, c.Token(result)))
    narrows = to.bits < vec.dtype.bits
    if to.bits == vec.dtype.bits or (vec.dtype.is_float and narrows):
        return function(result, "$R a", builtin)
    # gcc splits or scalarises that builtin when widths differ, but it knows each of these forms.
    alternatives = [("defined(__clang__)", builtin)]
    if to.is_integer and narrows:
        ratio = vec.dtype.bits // to.bits
        pieces = c.cast(definitions.ctype(Vec(to, vec.lanes * ratio)), A)
        low_pieces = c.call("__builtin_shufflevector", pieces, pieces, *range(0, vec.lanes * ratio, ratio))
        alternatives.append(("!defined(__AVX512F__)", returns(low_pieces)))
    elif vec.dtype.bits == 8 and vec.lanes == 4:
        on_top = c.binary("<<", c.call("$splat.u32", c.cast("uint32_t", A)), c.braces([24, 16, 8, 0], "$V.u32"))
        extended = c.binary(">>", c.cast(f"$V.{vec.dtype.kind}32", on_top), 24)
        alternatives.append(("defined(__aarch64__)", returns(c.cast(result, extended))))
    return function(result, "$R a", first_available(alternatives, returns(from_lanes(result, lanes_of(A, vec)))))


def _cast(definitions: Definitions, vec: Vec, to: DType) -> str:
    """The language's conversion of a number to a type of numbers. A narrow result is held in its value type."""
    if vec.dtype is DType.bool:
        body = [returns(c.call(f"$convert.i32:{to.compute}", c.binary("&", A, 1)))]
    elif vec.dtype.is_float and to.is_integer:
        body = _saturate(vec.dtype, to)
    elif to is to.compute:
        body = [returns(c.call("$convert:to", A))]
    elif to.is_integer:
        body = [returns(_wrapped(to))]
    else:
        body = [returns(c.call("$round_to_element.to", _as_f32(vec.dtype)))]
    return function("$V.to", "$V a", *body)


def _saturate(source: DType, to: DType) -> list[str]:
    """A float becomes the nearest integer in range, towards zero, and NaN becomes 0."""
    least, greatest = to.limits
    result = to.compute
    low, beyond = (c.call("$splat", literal(bound, source)) for bound in (least, greatest + 1))  # both are exact
    inside = c.Token("inside")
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


RULES: dict[str, Rule] = {"convert": _convert, "cast": _cast}
