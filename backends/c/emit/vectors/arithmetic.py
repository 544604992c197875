"""Rules for the elementwise primitives that differ between scalars and vectors. `arithmetic.h` has the others."""

from __future__ import annotations

from functools import partial

from tilewright.backends.c.emit.vectors.coefficients import HALF_PI, SERIES
from tilewright.backends.c.emit.vectors.constants import spelled
from tilewright.backends.c.emit.vectors.instructions import HAS_FMA, choices, guarded, has_builtin
from tilewright.backends.c.emit.vectors.unit import RULES, Unit, Vec, from_lanes, function, rule
from tilewright.dsl.types import DType

INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_ROUNDINGS = (("round", 0, "roundeven"), ("floor", 1, "floor"), ("ceil", 2, "ceil"))  # with x86's mode and Arm's name


def _infix(symbol: str, unit: Unit, vec: Vec) -> str:
    wraps = vec.dtype.kind == "i" and symbol in "+-*"
    return function("$V", "$V a, $V b", f"return ($V)(($U)a {symbol} ($U)b);" if wraps else f"return a {symbol} b;")


def _comparison(symbol: str, unit: Unit, vec: Vec) -> str:
    test = f"a {symbol} b"
    if vec.lanes > 1 and vec.dtype is DType.bool:
        test = f"b {symbol} a"  # true is -1
    elif vec.lanes > 1 and vec.dtype.bits == 64:
        test = f"$convert.I:i32(($I)({test}))"
    return function("$M", "$V a, $V b", f"return {test};")


def _series(name: str, unit: Unit, vec: Vec) -> str:
    """Horner's rule. A long series runs its odd and even terms side by side, but for the two that decide the error."""
    terms = [f"$splat({spelled(term, vec.dtype)})" for term in SERIES[name, vec.dtype.bits]]

    def horner(y: str, x: str, run: list[str]) -> list[str]:
        return [f"$V {y} = {run[-1]};", *(f"{y} = $muladd({y}, {x}, {term});" for term in reversed(run[:-1]))]

    lines = []
    if len(terms) > 8:
        lines = ["$V square = x * x;", *horner("even", "square", terms[2::2]), *horner("odd", "square", terms[3::2])]
        terms[2:] = ["$muladd(odd, x, even)"]
    return function("$V", "$V x", *lines, *horner("y", "x", terms), "return y;")


def _libm(name: str, operands: str, unit: Unit, vec: Vec) -> str:
    arguments = ", ".join(f"{operand}[@]" if vec.lanes > 1 else operand for operand in operands)
    lane = f"__builtin_{name}{'f' if vec.dtype is DType.f32 else ''}({arguments})"
    options = []
    if name in ("fma", "sqrt") and vec.lanes > 1:
        generic = f"__builtin_elementwise_{name}"  # has replaced the others in recent versions of clang
        options = [*choices(name, vec), (has_builtin(generic), f"return {generic}({', '.join(operands)});")]
    parameters = ", ".join(f"$V {operand}" for operand in operands)
    return function("$V", parameters, *guarded(options, f"return {from_lanes(vec, lane)};"))


def _lane_by_lane(name: str, unit: Unit, vec: Vec) -> str:
    """For a binary op whose template is `<name>_lane`."""
    lane = unit.use(f"{name}_lane", vec.by(1)) + ("(a[@], b[@])" if vec.lanes > 1 else "(a, b)")
    return function("$V", "$V a, $V b", f"return {from_lanes(vec, lane)};")


def _rounding(op: str, mode: int, arm_name: str, unit: Unit, vec: Vec) -> str:
    options = choices("round", vec, mode=str(mode | 8), op=arm_name)  # 8 keeps the inexact flag quiet
    return function("$V", "$V a", *guarded(options, f"return $portable_{op}(a);"))


def _bound(op: str, unit: Unit, vec: Vec) -> str:
    """The greater or lesser of two floats in one instruction. It is NaN if b is, and a must not be."""
    options = choices("x86_extreme", vec, op=op) + choices("arm_extreme", vec, op=op)
    return function("$V", "$V a, $V b", *guarded(options, f"return $select(a {'>' if op == 'max' else '<'} b, a, b);"))


def _extreme(op: str, unit: Unit, vec: Vec) -> str:
    test = f"a {'>' if op == 'max' else '<'} b"
    if vec.dtype is DType.bool:
        lines = [f"return a {'|' if op == 'max' else '&'} b;"]
    elif not vec.dtype.is_float:
        lines = [f"return $select({test}, a, b);"]
    elif vec.lanes == 1:
        lines = [f"$V chosen = {test} ? a : b;", "return a != a ? a : chosen;"]
    else:
        # A mask of ones is a NaN.
        lines = guarded(choices("arm_extreme", vec, op=op), f"return ($V)(($I)${op}_bound(a, b) | ($I)(a != a));")
    return function("$V", "$V a, $V b", *lines)


RULES.update({name: partial(_infix, symbol) for name, symbol in INFIX.items()})
RULES.update({name: partial(_comparison, symbol) for name, symbol in _COMPARISONS.items()})
RULES.update({f"{name}_series": partial(_series, name) for name, _ in SERIES})
RULES.update({name: partial(_libm, name, "a") for name in ("sqrt", "erf")})
RULES.update({name: partial(_lane_by_lane, name) for name in ("floordiv", "mod", "pow")})
RULES.update({f"libm_{name}": partial(_libm, name, "a") for name in ("sin", "cos")})
RULES.update(fma=partial(_libm, "fma", "abc"), pow_lane=partial(_libm, "pow", "ab"), fmod=partial(_libm, "fmod", "ab"))
RULES.update({row[0]: partial(_rounding, *row) for row in _ROUNDINGS})
RULES.update(max_bound=partial(_bound, "max"), min_bound=partial(_bound, "min"))
RULES.update(maximum=partial(_extreme, "max"), minimum=partial(_extreme, "min"))


@rule
def select(unit: Unit, vec: Vec) -> str:
    """Chooses by the result of a C comparison of values as wide as these."""
    chosen = "($V)((mask & ($I)a) | (~mask & ($I)b))" if vec.lanes > 1 else "mask ? a : b"
    return function("$V", "$I mask, $V a, $V b", f"return {chosen};")


@rule
def where(unit: Unit, vec: Vec) -> str:
    mask = "$convert.i32:i64(mask)" if vec.dtype.bits == 64 and vec.lanes > 1 else "mask"
    return function("$V", "$M mask, $V a, $V b", f"return $select({mask}, a, b);")


@rule
def not_(unit: Unit, vec: Vec) -> str:
    return function("$V", "$V a", "return !a;" if vec == Vec(DType.bool, 1) else "return ~a;")


@rule
def muladd(unit: Unit, vec: Vec) -> str:
    options = [(HAS_FMA, "return $fma(a, b, c);")] if vec.dtype.is_float else []
    unfused = "a * b + c" if vec.dtype.is_float else "$add($mul(a, b), c)"
    return function("$V", "$V a, $V b, $V c", *guarded(options, f"return {unfused};"))


@rule
def exp(unit: Unit, vec: Vec) -> str:
    """AVX-512 scales in one instruction, to the same bits."""
    reduced = (
        "$V low = $splat($EXP_LOW), biased, r = $exp_reduce($min_bound($splat($EXP_HIGH), x), $BIAS - 1, &biased);\n"
        "    $V y = $exp_series(r), n = biased - ($ROUNDER + ($BIAS - 1));\n"
        "    return @;"
    )
    return function("$V", "$V x", *guarded(choices("scale", vec, reduced), "return $portable_exp(x);"))


@rule
def quarter_turns(unit: Unit, vec: Vec) -> str:
    """x - n * pi / 2 for a whole n. Sets `limit` to the greatest x for which that is accurate."""

    def steps(fused: bool) -> list[str]:
        limit, pieces = HALF_PI[fused, vec.dtype.bits]
        terms = (f"x = $muladd(n, $splat({spelled(-piece, vec.dtype)}), x);" for piece in pieces)
        return [f"*limit = {spelled(limit, vec.dtype)};", *terms]

    lines = [f"#if {HAS_FMA}", *steps(True), "#else", *steps(False), "#endif", "return x;"]
    return function("$V", "$V x, $V n, $S *limit", *lines)


@rule
def scalar(unit: Unit, vec: Vec, op: str) -> str:
    """A math function of a scalar runs the vector code, and so gives the same bits."""
    whole = vec.by(16 // vec.dtype.size)
    return function("$V", "$V a", f"return {unit.call(op, whole, unit.call('splat', whole, 'a'))}[0];")
