"""Every builtin function: its name, parameters, type rule and meaning."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

# number: operands are promoted to one type, which is the result's. float: the same, with integers made floats.
# rounding: a float stays a float, and an integer is unchanged. test: a float gives bool.
# reduce: drops the given axes. special: has a rule of its own in the checker, and is not an `Apply` op unless listed.
Rule: TypeAlias = Literal["number", "float", "rounding", "test", "reduce", "special"]


class Primitive(NamedTuple):
    name: str
    parameters: str  # `x?` may be left out, and `...` repeats the one before
    rule: Rule
    doc: str

    @property
    def usage(self) -> str:
        return f"{self.name}({self.parameters})"

    def accepts(self, count: int) -> bool:
        names = self.parameters.split(", ") if self.parameters else []
        least = sum(name != "..." and not name.endswith("?") for name in names)
        return count >= least and (count <= len(names) or "..." in names)


PRIMITIVES = {
    row.name: row
    for row in (
        Primitive("where", "condition, a, b", "special", "`a` where the condition holds, else `b`; evaluates both"),
        Primitive("minimum", "a, b", "number", "the smaller; NaN wins"),
        Primitive("maximum", "a, b", "number", "the larger; NaN wins"),
        Primitive("clamp", "v, low, high", "special", "`minimum(maximum(v, low), high)`"),
        Primitive("abs", "v", "number", "the magnitude"),
        Primitive("floor", "v", "rounding", "rounds down"),
        Primitive("ceil", "v", "rounding", "rounds up"),
        Primitive("round", "v", "rounding", "rounds to the nearest whole number, and halves to even"),
        Primitive("fma", "a, b, c", "special", "`a * b + c`, rounded once"),
        Primitive("sqrt", "v", "float", "the square root"),
        Primitive("rsqrt", "v", "float", "`1 / sqrt(v)`"),
        Primitive("exp", "v", "float", "e to the power `v`"),
        Primitive("exp2", "v", "float", "2 to the power `v`"),
        Primitive("expm1", "v", "float", "`exp(v) - 1`, accurate near 0"),
        Primitive("log", "v", "float", "the natural logarithm"),
        Primitive("log2", "v", "float", "the logarithm to base 2"),
        Primitive("log1p", "v", "float", "`log(1 + v)`, accurate near 0"),
        Primitive("sin", "v", "float", "the sine of an angle in radians"),
        Primitive("cos", "v", "float", "the cosine of an angle in radians"),
        Primitive("tanh", "v", "float", "the hyperbolic tangent"),
        Primitive("erf", "v", "float", "the error function"),
        Primitive("sigmoid", "v", "float", "`1 / (1 + exp(-v))`"),
        Primitive("isnan", "v", "test", "whether `v` is NaN"),
        Primitive("cdiv", "a, b", "special", "integer division, rounded up"),
        Primitive("identity", "v", "special", "`v` itself"),
        Primitive("bitcast", "v, type", "special", "the same bits as another type of the same width"),
        Primitive("sum", "v, axis, ...", "reduce", "the sum; 0 over an empty axis"),
        Primitive("prod", "v, axis, ...", "reduce", "the product; 1 over an empty axis"),
        Primitive("max", "v, axis, ...", "reduce", "the largest; NaN wins; the type's least over an empty axis"),
        Primitive("min", "v, axis, ...", "reduce", "the smallest; NaN wins; the type's greatest over an empty axis"),
        Primitive("any", "v, axis, ...", "reduce", "whether some element is true"),
        Primitive("all", "v, axis, ...", "reduce", "whether every element is true"),
        Primitive("argmax", "v, axis", "reduce", "the coordinate of the first largest; -1 over an empty axis"),
        Primitive("argmin", "v, axis", "reduce", "the coordinate of the first smallest; -1 over an empty axis"),
        Primitive("cumsum", "v, axis", "special", "the running sum, each element included"),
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
}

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
COMPARISONS = frozenset({"lt", "le", "gt", "ge", "eq", "ne"})
BITWISE_OPS = frozenset({"and", "or", "xor", "not"})
FLOAT_OPS = frozenset({"div", "fma"} | {p.name for p in PRIMITIVES.values() if p.rule in ("float", "rounding", "test")})
APPLY_OPS = FLOAT_OPS | {"neg", "not", "where", *BINARY_OPERATORS.values()}
APPLY_OPS |= {row.name for row in PRIMITIVES.values() if row.rule == "number"}
# What a `Size` statement may compute with.
SIZE_OPS = COMPARISONS | {"add", "sub", "mul", "floordiv", "mod", "neg", "abs", "minimum", "maximum", "where"}
