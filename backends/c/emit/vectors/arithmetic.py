"""Rules for C's operators, for polynomials, and for functions that go a lane at a time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors.definitions import Definitions, Rule
from tilewright.backends.c.emit.vectors.lanes import from_lanes, lanes_of
from tilewright.backends.c.emit.vectors.statements import assign, declare, function, returns
from tilewright.backends.c.emit.vectors.vec import Vec
from tilewright.dsl.types import DType

INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}

_LONGEST_CHAIN = 8  # with more terms, Horner's rule waits on its own latency, so it is run as two chains

A, B, C, X = map(c.Token, "abcx")


def _infix(operator: str, definitions: Definitions, vec: Vec) -> str:
    result = c.binary(operator, A, B)
    if vec.dtype.kind == "i" and operator in ("+", "-", "*"):
        # Only unsigned integers are sure to wrap.
        result = c.cast("$V", c.binary(operator, c.cast("$U", A), c.cast("$U", B)))
    return function("$V", "$V a, $V b", returns(result))


def _comparison(operator: str, definitions: Definitions, vec: Vec) -> str:
    test = c.binary(operator, A, B)
    if vec.lanes > 1 and vec.dtype is DType.bool:
        test = c.binary(operator, B, A)  # true is -1
    elif vec.lanes > 1 and vec.dtype.bits == 64:
        test = c.call("$convert.I:i32", c.cast("$I", test))
    return function("$M", "$V a, $V b", returns(test))


def _polynomial(definitions: Definitions, vec: Vec, count: int) -> str:
    """`c0 + c1 x + c2 x^2 ...`, with `count` terms."""
    coefficients = [c.Token(f"c{power}") for power in range(count)]
    terms = [c.call("$splat", coefficient) for coefficient in coefficients]
    y, square, even, odd = map(c.Token, ("y", "square", "even", "odd"))
    body = []
    if count > _LONGEST_CHAIN:
        # The first two terms decide the rounding error, so they stay in one chain.
        body = [declare("$V", square, X * X), *_horner(even, square, terms[2::2]), *_horner(odd, square, terms[3::2])]
        terms[2:] = [c.call("$muladd", odd, X, even)]
    parameters = ", ".join(f"$S {coefficient.text}" for coefficient in coefficients)
    return function("$V", f"$V x, {parameters}", *body, *_horner(y, X, terms), returns(y))


def _horner(y: c.Token, x: c.Token, terms: Sequence[c.Expr]) -> list[str]:
    steps = [assign(y, c.call("$muladd", y, x, term)) for term in reversed(terms[:-1])]
    return [declare("$V", y, terms[-1]), *steps]


def _libm(operands: Sequence[c.Token], definitions: Definitions, vec: Vec, name: str) -> str:
    """Calls the C library for each lane."""
    suffix = "f" if vec.dtype is DType.f32 else ""
    return _for_each_lane(f"__builtin_{name}{suffix}", operands, vec)


def _lane_by_lane(definitions: Definitions, vec: Vec, op: str) -> str:
    """Calls the scalar definition of a binary op for each lane."""
    return _for_each_lane(definitions.use(op, vec.by(1)), [A, B], vec)


def _for_each_lane(callee: str, operands: Sequence[c.Token], vec: Vec) -> str:
    lanes = [c.call(callee, *arguments) for arguments in zip(*(lanes_of(operand, vec) for operand in operands))]
    parameters = ", ".join(f"$V {operand.text}" for operand in operands)
    return function("$V", parameters, returns(from_lanes("$V", lanes)))


RULES: dict[str, Rule] = {
    **{name: partial(_infix, operator) for name, operator in INFIX.items()},
    **{name: partial(_comparison, operator) for name, operator in _COMPARISONS.items()},
    "polynomial": _polynomial,
    "libm": partial(_libm, [A]),
    "binary_libm": partial(_libm, [A, B]),
    "ternary_libm": partial(_libm, [A, B, C]),
    "lane_by_lane": _lane_by_lane,
}
