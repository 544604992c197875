"""Every builtin function and operator, as one row: its type rule, meaning, folding, integer range, cost and slopes.

A new math function is a row here, a test, and either a fn in `prelude.tile` or an entry in each backend.
`make reference` then copies the row into the manual and the editor's grammar.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tilewright.dsl import limits, special

Rule: TypeAlias = Literal[
    "number",  # operands are promoted to one type, which is the result's
    "float",  # the same, with integers made floats
    "rounding",  # a float stays a float, and an integer is unchanged
    "test",  # a float gives bool
    "comparison",  # operands of one type give bool
    "bitwise",  # integers or bools
    "shift",  # integers
    "integers",  # each operand keeps its own integer type
    "overflow",  # two i64 scalars give bool
    "reduce",  # drops the given axes
    "special",  # has a rule of its own in the checker
]
Interval: TypeAlias = tuple[int, int]  # the least and the greatest value

CHEAP = 0.5  # the cost of one simple instruction: a core starts two in each cycle


class Primitive(NamedTuple):
    name: str
    parameters: str  # `x?` may be left out, and `...` repeats the one before
    rule: Rule
    doc: str
    # The result for constants, or None to leave it to run time. Integers are Python's, and floats are `np.float64`.
    fold: Callable[..., Any] = lambda *operands: None
    # An interval that holds the exact integer result, given one for each operand.
    bounds: Callable[..., Interval] | None = None
    cost: float = CHEAP  # roughly, in cycles for one vector
    # Its derivative by each operand, as source that names the operands and the result `y`. See gradients/slopes.py.
    slopes: tuple[str, ...] = ()
    option: str = ""  # a compile-time bool that it takes by name, and that is false if it is left out
    in_prelude: bool = False  # it is a fn of `prelude.tile`, so no backend sees it

    @property
    def usage(self) -> str:
        option = f", {self.option}=False" if self.option else ""
        return f"{self.name}({self.parameters}{option})"

    def accepts(self, count: int) -> bool:
        names = self.parameters.split(", ") if self.parameters else []
        least = sum(name != "..." and not name.endswith("?") for name in names)
        return count >= least and (count <= len(names) or "..." in names)


def _table(*rows: Primitive) -> dict[str, Primitive]:
    return {row.name: row for row in rows}


def _prelude(name: str, parameters: str, rule: Rule, doc: str) -> Primitive:
    return Primitive(name, parameters, rule, doc, in_prelude=True)


# Folding


def _minimum(a: Any, b: Any) -> Any:
    return min(a, b) if isinstance(a, int) else np.minimum(a, b)


def _maximum(a: Any, b: Any) -> Any:
    return max(a, b) if isinstance(a, int) else np.maximum(a, b)


def _invert(v: int) -> int:
    return not v if isinstance(v, bool) else ~v


def _shift_right(a: int, b: int) -> int | None:
    return a >> b if b >= 0 else None


def _division(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """An integer divisor of zero is left, since it is an error in a size and gives 0 elsewhere."""
    return lambda a, b: None if isinstance(b, int) and b == 0 else function(a, b)


def _counted(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """An integer count is left if it is negative, or so large that the result might not fit in memory."""
    return lambda a, b: None if isinstance(b, int) and not 0 <= b <= limits.INTEGER_BITS else function(a, b)


def _overflows(function: Callable[[int, int], int]) -> Callable[[int, int], bool]:
    return lambda a, b: not -(2**63) <= function(a, b) < 2**63


# Integer ranges


def _monotone(function: Callable[..., int]) -> Callable[..., Interval]:
    """For a function that only rises or only falls with each operand: its extremes lie at the corners."""

    def bounds(*operands: Interval) -> Interval:
        corners = [function(*corner) for corner in itertools.product(*operands)]
        return min(corners), max(corners)

    return bounds


def _either(condition: Interval, a: Interval, b: Interval) -> Interval:
    return min(*a, *b), max(*a, *b)


def _magnitude(v: Interval) -> Interval:
    return 0, max(-v[0], v[1])


def _quotient(a: Interval, b: Interval) -> Interval:
    if b[0] > 0:
        return _monotone(operator.floordiv)(a, b)
    _, largest = _magnitude(a)
    return -largest, largest


def _remainder(a: Interval, b: Interval) -> Interval:
    return min(b[0] + 1, 0), max(b[1] - 1, 0)


def _shifted(function: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval]:
    """A count that is negative or too large shifts every bit out."""

    def bounds(a: Interval, count: Interval) -> Interval:
        if 0 <= count[0] <= count[1] <= 64:
            return _monotone(function)(a, count)
        low, high = _monotone(function)(a, (0, 64))
        return min(low, 0), max(high, 0)

    return bounds


def _same_bits(*operands: Interval) -> Interval:
    """Bitwise operations need no more bits than their operands have."""
    bits = max((~end if end < 0 else end).bit_length() for operand in operands for end in operand)
    is_signed = any(low < 0 for low, _ in operands)
    least = -(2**bits) if is_signed else 0
    return least, 2**bits - 1


def _masked(a: Interval, b: Interval) -> Interval:
    masks = [high for low, high in (a, b) if low >= 0]
    return (0, min(masks)) if masks else _same_bits(a, b)


def _ones(v: Interval) -> Interval:
    return 0, v[1].bit_length()


PRIMITIVES = _table(
    Primitive(
        "where",
        "condition, a, b",
        "special",
        "`a` where the condition holds, else `b`; evaluates both",
        bounds=_either,
        slopes=("0", "where(condition, 1, 0)", "where(condition, 0, 1)"),
    ),
    Primitive(
        "minimum",
        "a, b",
        "number",
        "the smaller; NaN wins",
        _minimum,
        bounds=_monotone(min),
        slopes=("where(a > b, 0, where(a == b, 0.5, 1))", "where(a < b, 0, where(a == b, 0.5, 1))"),
    ),
    Primitive(
        "maximum",
        "a, b",
        "number",
        "the larger; NaN wins",
        _maximum,
        bounds=_monotone(max),
        slopes=("where(a < b, 0, where(a == b, 0.5, 1))", "where(a > b, 0, where(a == b, 0.5, 1))"),
    ),
    Primitive("clamp", "v, low, high", "special", "`minimum(maximum(v, low), high)`"),
    Primitive(
        "abs", "v", "number", "the magnitude", abs, bounds=_magnitude, slopes=("where(v > 0, 1, where(v < 0, -1, 0))",)
    ),
    _prelude("sign", "v", "number", "-1, 0 or 1; NaN stays NaN"),
    Primitive("copysign", "v, sign", "float", "`abs(v)` with the sign bit of `sign`", math.copysign, in_prelude=True),
    Primitive("floor", "v", "rounding", "rounds down", np.floor, slopes=("0",)),
    Primitive("ceil", "v", "rounding", "rounds up", np.ceil, slopes=("0",)),
    Primitive(
        "round", "v", "rounding", "rounds to the nearest whole number, and halves to even", np.rint, slopes=("0",)
    ),
    _prelude("trunc", "v", "rounding", "rounds towards 0"),
    Primitive("fma", "a, b, c", "special", "`a * b + c`, rounded once", slopes=("b", "a", "1")),
    Primitive("sqrt", "v", "float", "the square root", np.sqrt, cost=5, slopes=("0.5 / y",)),
    Primitive("rsqrt", "v", "float", "`1 / sqrt(v)`", lambda v: 1 / np.sqrt(v), cost=8, slopes=("-0.5 * y / v",)),
    _prelude("cbrt", "v", "float", "the cube root"),
    _prelude("hypot", "a, b", "float", "`sqrt(a * a + b * b)`, without overflow or underflow on the way"),
    Primitive("exp", "v", "float", "e to the power `v`", np.exp, cost=8, slopes=("y",)),
    Primitive("exp2", "v", "float", "2 to the power `v`", np.exp2, cost=8, slopes=("y * log(2)",)),
    Primitive("expm1", "v", "float", "`exp(v) - 1`, accurate near 0", np.expm1, cost=8, slopes=("exp(v)",)),
    Primitive("log", "v", "float", "the natural logarithm", np.log, cost=12, slopes=("1 / v",)),
    Primitive("log2", "v", "float", "the logarithm to base 2", np.log2, cost=12, slopes=("1 / (v * log(2))",)),
    Primitive("log10", "v", "float", "the logarithm to base 10", np.log10, cost=12, slopes=("1 / (v * log(10))",)),
    Primitive("log1p", "v", "float", "`log(1 + v)`, accurate near 0", np.log1p, cost=12, slopes=("1 / (1 + v)",)),
    Primitive("sin", "v", "float", "the sine of an angle in radians", np.sin, cost=16, slopes=("cos(v)",)),
    Primitive("cos", "v", "float", "the cosine of an angle in radians", np.cos, cost=16, slopes=("-sin(v)",)),
    Primitive("tan", "v", "float", "the tangent of an angle in radians", np.tan, cost=16, slopes=("1 + y * y",)),
    _prelude("asin", "v", "float", "the inverse sine, from `-pi / 2` to `pi / 2`"),
    _prelude("acos", "v", "float", "the inverse cosine, from 0 to `pi`"),
    _prelude("atan", "v", "float", "the inverse tangent, from `-pi / 2` to `pi / 2`"),
    Primitive(
        "atan2",
        "a, b",
        "float",
        "the angle of the point `(b, a)`, from `-pi` to `pi`",
        np.arctan2,
        cost=16,
        slopes=(  # b / (a * a + b * b) and its twin, without squares that overflow; 0 at the origin
            "where(b == 0, where(a == 0, 0, b / a / a), 1 / (a * (a / b) + b))",
            "where(a == 0, where(b == 0, 0, -a / b / b), -1 / (b * (b / a) + a))",
        ),
    ),
    _prelude("sinh", "v", "float", "the hyperbolic sine"),
    _prelude("cosh", "v", "float", "the hyperbolic cosine"),
    Primitive("tanh", "v", "float", "the hyperbolic tangent", np.tanh, cost=12, slopes=("1 - y * y",)),
    _prelude("asinh", "v", "float", "the inverse of `sinh`"),
    _prelude("acosh", "v", "float", "the inverse of `cosh`"),
    _prelude("atanh", "v", "float", "the inverse of `tanh`"),
    Primitive("erf", "v", "float", "the error function", math.erf, cost=12, slopes=("2 / sqrt(pi) * exp(-v * v)",)),
    Primitive(
        "erfc",
        "v",
        "float",
        "`1 - erf(v)`, accurate for large `v`",
        special.erfc,
        cost=24,
        slopes=("-2 / sqrt(pi) * exp(-v * v)",),
    ),
    Primitive(
        "erfinv", "v", "float", "the inverse of `erf`", special.erfinv, cost=20, slopes=("sqrt(pi) / 2 * exp(y * y)",)
    ),
    _prelude("lgamma", "v", "float", "the logarithm of the gamma function's magnitude"),
    Primitive(
        "sigmoid", "v", "float", "`1 / (1 + exp(-v))`", lambda v: 1 / (1 + np.exp(-v)), cost=12, slopes=("y * (1 - y)",)
    ),
    Primitive("isnan", "v", "test", "whether `v` is NaN", np.isnan),
    _prelude("isinf", "v", "test", "whether `v` is `inf` or `-inf`"),
    _prelude("isfinite", "v", "test", "whether `v` is neither infinite nor NaN"),
    _prelude("popcount", "v", "integers", "the number of bits that are set, as an `i32`"),
    _prelude("randint", "seed, counter", "integers", "a random `u32`, which depends only on the two integers"),
    _prelude("rand", "seed, counter", "integers", "likewise, a uniform `f32` that is at least 0 and less than 1"),
    _prelude("randn", "seed, counter", "integers", "likewise, a normal `f32` with mean 0 and variance 1"),
    Primitive("cdiv", "a, b", "special", "integer division, rounded up"),
    Primitive("identity", "v", "special", "`v` itself"),
    Primitive("detach", "v", "special", "`v`, through which no gradient flows"),
    Primitive("gradient", "rule", "special", "on the first line of a fn or a kernel: names its hand-written gradient"),
    Primitive("bitcast", "v, type", "special", "the same bits as another type of the same width"),
    Primitive("sum", "v, axis, ...", "reduce", "the sum; 0 over an empty axis"),
    Primitive("prod", "v, axis, ...", "reduce", "the product; 1 over an empty axis"),
    Primitive("max", "v, axis, ...", "reduce", "the largest; NaN wins; the type's least over an empty axis"),
    Primitive("min", "v, axis, ...", "reduce", "the smallest; NaN wins; the type's greatest over an empty axis"),
    Primitive("any", "v, axis, ...", "reduce", "whether some element is true"),
    Primitive("all", "v, axis, ...", "reduce", "whether every element is true"),
    Primitive("argmax", "v, axis", "reduce", "the coordinate of the first largest; -1 over an empty axis"),
    Primitive("argmin", "v, axis", "reduce", "the coordinate of the first smallest; -1 over an empty axis"),
    Primitive("cumsum", "v, axis", "special", "the running sum, each element included", option="reverse"),
    Primitive("cumprod", "v, axis", "special", "the running product", option="reverse"),
    Primitive("cummax", "v, axis", "special", "the largest so far; NaN wins", option="reverse"),
    Primitive("cummin", "v, axis", "special", "the smallest so far; NaN wins", option="reverse"),
    Primitive("scan", "values, axis, combine", "special", "the running result of an associative fn", option="reverse"),
    Primitive("sort", "v, axis", "special", "`v` in order; stable, and NaN comes last", option="descending"),
    Primitive("argsort", "v, axis", "special", "the coordinates that put `v` in that order", option="descending"),
    Primitive("dot", "a, b, axis, ...", "special", "the sum of `a * b` over the given axes; keeps all others"),
    Primitive("lanes", "type", "special", "the elements in one vector register, a compile-time integer"),
    Primitive("panel_width", "type", "special", "the block size that `dot` reads fastest, a compile-time integer"),
    Primitive("axis", "start?, stop", "special", "a whole range as one new axis"),
    Primitive("tiles", "extent, size?", "special", "in a loop header: cuts a size or an axis into axes"),
    Primitive("range", "start?, stop, step?", "special", "in a loop header: integers, as in Python"),
    Primitive("relayout", "x, layout", "special", "a read-only copy of a tensor in another layout"),
    Primitive("reshape", "x, size?, ...", "special", "a view of a tensor's elements in logical order"),
    Primitive("print", "v?, ...", "special", "prints strings, values and tensors"),
    Primitive("breakpoint", "", "special", "stops the interpreter in the debugger"),
)

# The operations that a program cannot call by name.
_OPERATORS = _table(
    Primitive("add", "a, b", "number", "`a + b`", operator.add, bounds=_monotone(operator.add), slopes=("1", "1")),
    Primitive("sub", "a, b", "number", "`a - b`", operator.sub, bounds=_monotone(operator.sub), slopes=("1", "-1")),
    Primitive("mul", "a, b", "number", "`a * b`", operator.mul, bounds=_monotone(operator.mul), slopes=("b", "a")),
    Primitive("neg", "v", "number", "`-v`", operator.neg, bounds=_monotone(operator.neg), slopes=("-1",)),
    Primitive("div", "a, b", "float", "`a / b`", operator.truediv, cost=4, slopes=("1 / b", "-y * (1 / b)")),
    Primitive(
        "floordiv",
        "a, b",
        "number",
        "`a // b`",
        _division(operator.floordiv),
        bounds=_quotient,
        cost=8,
        slopes=("0", "0"),
    ),
    Primitive(
        "mod",
        "a, b",
        "number",
        "`a % b`",
        _division(operator.mod),
        bounds=_remainder,
        cost=8,
        slopes=("1", "-(a // b)"),
    ),
    Primitive(
        "pow",
        "a, b",
        "number",
        "`a ** b`",
        _counted(operator.pow),
        cost=30,
        slopes=("where(b == 0, 0, b * a ** (b - 1))", "where(a == 0 and b >= 0, 0, y * log(a))"),
    ),
    Primitive("shl", "a, b", "shift", "`a << b`", _counted(operator.lshift), bounds=_shifted(operator.lshift)),
    Primitive("shr", "a, b", "shift", "`a >> b`", _shift_right, bounds=_shifted(operator.rshift)),
    Primitive("and", "a, b", "bitwise", "`a & b`", operator.and_, bounds=_masked),
    Primitive("or", "a, b", "bitwise", "`a | b`", operator.or_, bounds=_same_bits),
    Primitive("xor", "a, b", "bitwise", "`a ^ b`", operator.xor, bounds=_same_bits),
    Primitive("not", "v", "bitwise", "`~v`", _invert, bounds=_monotone(operator.invert)),
    Primitive("lt", "a, b", "comparison", "`a < b`", operator.lt),
    Primitive("le", "a, b", "comparison", "`a <= b`", operator.le),
    Primitive("gt", "a, b", "comparison", "`a > b`", operator.gt),
    Primitive("ge", "a, b", "comparison", "`a >= b`", operator.ge),
    Primitive("eq", "a, b", "comparison", "`a == b`", operator.eq),
    Primitive("ne", "a, b", "comparison", "`a != b`", operator.ne),
    Primitive("count_ones", "v", "shift", "the bits set in an unsigned number", int.bit_count, bounds=_ones, cost=3),
    Primitive("philox", "key, counter", "shift", "two random words; it takes only u64", special.philox, cost=30),
    Primitive("add_overflows", "a, b", "overflow", "whether `a + b` wraps around", _overflows(operator.add)),
    Primitive("sub_overflows", "a, b", "overflow", "whether `a - b` wraps around", _overflows(operator.sub)),
    Primitive("mul_overflows", "a, b", "overflow", "whether `a * b` wraps around", _overflows(operator.mul)),
)

# The rows that an `ir.Apply` can name.
APPLY_OPS = _OPERATORS | {
    name: row
    for name, row in PRIMITIVES.items()
    if name in ("where", "fma") or not (row.in_prelude or row.rule in ("reduce", "special"))
}


def _with_rule(*rules: Rule) -> frozenset[str]:
    return frozenset(name for name, row in APPLY_OPS.items() if row.rule in rules)


COMPARISONS = _with_rule("comparison")
BITWISE_OPS = _with_rule("bitwise")
FLOAT_OPS = _with_rule("float", "rounding", "test") | {"fma"}
BOOL_RESULT_OPS = _with_rule("comparison", "test", "overflow")

BINARY_OPERATORS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "//": "floordiv",
    "%": "mod",
    "**": "pow",
    "<<": "shl",
    ">>": "shr",
    "&": "and",
    "|": "or",
    "^": "xor",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
    "==": "eq",
    "!=": "ne",
}
SYMBOLS = {op: symbol for symbol, op in BINARY_OPERATORS.items()}
