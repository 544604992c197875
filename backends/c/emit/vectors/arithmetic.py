"""Rules for C's operators, for polynomials, for calls of the C library, and for division by a constant."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors.constants import literal
from tilewright.backends.c.emit.vectors.definitions import Definitions, Rule
from tilewright.backends.c.emit.vectors.lanes import from_lanes, lanes_of
from tilewright.backends.c.emit.vectors.statements import assign, declare, function, returns
from tilewright.backends.c.emit.vectors.vec import Vec
from tilewright.dsl.types import DType

INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
COMPARISON_OPERATORS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}

_LONGEST_CHAIN = 8  # with more terms, Horner's rule waits on its own latency, so it is run as two chains

A, B, C, X = map(c.Token, "abcx")


def _infix(operator: str, definitions: Definitions, vec: Vec) -> str:
    result = c.binary(operator, A, B)
    if vec.dtype.is_integer and operator in ("+", "-", "*"):
        # Only unsigned integers are sure to wrap, and C makes a narrow scalar signed.
        unsigned = "uint32_t" if vec.lanes == 1 and vec.dtype.bits < 32 else "$U"
        result = c.cast("$V", c.binary(operator, c.cast(unsigned, A), c.cast(unsigned, B)))
    return function("$V", "$V a, $V b", returns(result))


def _compare(definitions: Definitions, vec: Vec, op: str) -> str:
    """A mask with lanes as wide as the operands'."""
    operands = (B, A) if vec.lanes > 1 and vec.dtype is DType.bool else (A, B)  # true is -1
    return function("$I", "$V a, $V b", returns(c.cast("$I", c.binary(COMPARISON_OPERATORS[op], *operands))))


def _comparison(op: str, definitions: Definitions, vec: Vec) -> str:
    mask = c.call(f"$compare:{op}", A, B)
    return function("$M", "$V a, $V b", returns(c.call("$bool_of_mask.I", mask)))


def _polynomial(definitions: Definitions, vec: Vec, count: int) -> str:
    """`c0 + c1 x + c2 x^2 ...`, with `count` terms."""
    coefficients = [c.Token(f"c{power}") for power in range(count)]
    terms = [c.call("$splat", coefficient) for coefficient in coefficients]
    y, square, even, odd = map(c.Token, ("y", "square", "even", "odd"))
    body = []
    if count > _LONGEST_CHAIN:
        # The first two terms decide the rounding error, so they stay in one chain.
        body = [
            declare("$V", square, c.call("$square", X)),
            *_horner(even, square, terms[2::2]),
            *_horner(odd, square, terms[3::2]),
        ]
        terms[2:] = [c.call("$muladd", odd, X, even)]
    parameters = ", ".join(f"$S {coefficient.text}" for coefficient in coefficients)
    return function("$V", f"$V x, {parameters}", *body, *_horner(y, X, terms), returns(y))


def _horner(y: c.Token, x: c.Token, terms: Sequence[c.Expr]) -> list[str]:
    steps = [assign(y, c.call("$muladd", y, x, term)) for term in reversed(terms[:-1])]
    return [declare("$V", y, terms[-1]), *steps]


def _libm(operands: Sequence[c.Token], definitions: Definitions, vec: Vec, name: str) -> str:
    """Calls the C library for each lane."""
    callee = f"__builtin_{name}f" if vec.dtype is DType.f32 else f"__builtin_{name}"
    lanes = [c.call(callee, *arguments) for arguments in zip(*(lanes_of(operand, vec) for operand in operands))]
    parameters = ", ".join(f"$V {operand.text}" for operand in operands)
    return function("$V", parameters, returns(from_lanes("$V", lanes)))


def _unsigned_quotient(vec: Vec, dividend: c.Expr, divisor: int, bits: int) -> list[str]:
    """Declares `b`, the quotient of a dividend of so many bits, by Granlund and Montgomery's method."""
    width, ceiling = vec.dtype.bits, (divisor - 1).bit_length()

    def high_product(factor: int) -> c.Expr:
        return c.call("$multiply_high.U", dividend, c.call("$splat.U", literal(factor, vec.twin("u").dtype)))

    if divisor == 1 << ceiling:
        return [declare("$U", B, c.binary(">>", dividend, ceiling))]
    for shift in range(ceiling):
        scale = 1 << width + shift
        factor = scale // divisor + 1
        if (factor * divisor - scale) << bits <= scale:
            return [declare("$U", B, c.binary(">>", high_product(factor), shift))]
    # The factor takes one more bit than a lane has, so the dividend is added once more, without overflow.
    factor = (1 << width + ceiling) // divisor + 1 - (1 << width)
    mean = c.binary(">>", dividend - C, 1) + C
    return [declare("$U", C, high_product(factor)), declare("$U", B, c.binary(">>", mean, ceiling - 1))]


def _floordiv_by(definitions: Definitions, vec: Vec, divisor: int) -> str:
    bits = vec.dtype.bits
    if vec.dtype.kind == "u":
        return function("$V", "$V a", *_unsigned_quotient(vec, A, divisor, bits), returns(B))
    if divisor & divisor - 1 == 0:
        return function("$V", "$V a", returns(c.binary(">>", A, divisor.bit_length() - 1)))
    # For a negative a, a // d is ~(~a // d).
    sign = c.Token("sign")
    return function(
        "$V",
        "$V a",
        declare("$V", sign, c.binary(">>", A, bits - 1)),
        declare("$U", X, c.cast("$U", c.binary("^", A, sign))),
        *_unsigned_quotient(vec, X, divisor, bits - 1),
        returns(c.binary("^", c.cast("$V", B), sign)),
    )


def _mod_by(definitions: Definitions, vec: Vec, divisor: int) -> str:
    if divisor & divisor - 1 == 0:
        return function("$V", "$V a", returns(c.binary("&", A, c.call("$splat", literal(divisor - 1, vec.dtype)))))
    multiple = c.call("$mul", c.call(f"$floordiv_by:{divisor}", A), c.call("$splat", literal(divisor, vec.dtype)))
    return function("$V", "$V a", returns(c.call("$sub", A, multiple)))


WIDE_RULES: dict[str, Rule] = {name: partial(_comparison, name) for name in COMPARISON_OPERATORS}
RULES: dict[str, Rule] = {
    **{name: partial(_infix, operator) for name, operator in INFIX.items()},
    **WIDE_RULES,
    "compare": _compare,
    "polynomial": _polynomial,
    "libm": partial(_libm, [A]),
    "binary_libm": partial(_libm, [A, B]),
    "ternary_libm": partial(_libm, [A, B, C]),
    "floordiv_by": _floordiv_by,
    "mod_by": _mod_by,
}
