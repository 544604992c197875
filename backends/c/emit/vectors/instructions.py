"""Integer instructions that gcc does not find by itself. Each has a portable form in another file.

They are written in assembly, because their builtins differ between compilers, between versions and between widths.
Each function gives alternatives for `first_available`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors.constants import X86_SIZES
from tilewright.backends.c.emit.vectors.statements import function
from tilewright.backends.c.emit.vectors.templates import Parameter
from tilewright.backends.c.emit.vectors.vec import SEGMENT_BYTES, Vec
from tilewright.dsl.types import DType

Alternatives: TypeAlias = list[tuple[str, str]]

_NARROW = "i8 u8 i16 u16"
_UP_TO_32 = f"{_NARROW} i32 u32"

# The types that an instruction takes, and its name. {sign} is s or u, {u} is u or nothing, and {size} is b, w, d or q.
_X86 = {
    "minimum": (_UP_TO_32, "vpmin{sign}{size}"),
    "maximum": (_UP_TO_32, "vpmax{sign}{size}"),
    "abs": ("i8 i16 i32", "vpabs{size}"),
    "add_saturated": (_NARROW, "vpadd{u}s{size}"),
    "subtract_saturated": (_NARROW, "vpsub{u}s{size}"),
    "average": ("u8 u16", "vpavg{size}"),
    "multiply_high": ("i16 u16", "vpmulh{u}w"),
    "multiply_halves": ("i64 u64", "vpmul{u}dq"),
}
_ARM = {
    "minimum": (_UP_TO_32, "{sign}min"),
    "maximum": (_UP_TO_32, "{sign}max"),
    "abs": ("i8 i16 i32", "abs"),
    "add_saturated": (_UP_TO_32, "{sign}qadd"),
    "subtract_saturated": (_UP_TO_32, "{sign}qsub"),
    "average": (_UP_TO_32, "{sign}rhadd"),
    "absolute_difference": (_UP_TO_32, "{sign}abd"),
    "multiply_wide": (_UP_TO_32, "{sign}mull"),
}
_X86_FLOAT_CONVERSIONS = {(DType.i32, DType.f64): "vcvtdq2pd", (DType.f32, DType.f64): "vcvtps2pd"}
_ARM_SIZES = {8: "b", 16: "h", 32: "s", 64: "d"}

_ON_ARM = "defined(__aarch64__)"
_ON_AVX512 = "defined(__AVX512BW__) && defined(__AVX512VL__)"
_IN_GCC = "!defined(__clang__)"
_LEAST_BYTES = 8  # of a vector that compilers will put in a vector register


def alternatives(name: str, vec: Vec, parameter: Parameter | None) -> Alternatives:
    """Whole definitions that are one instruction."""
    result = vec.of(parameter) if isinstance(parameter, DType) else vec
    if min(vec.lanes, result.lanes) == 1 or min(vec.size, result.size) < _LEAST_BYTES:
        return []
    if name == "convert":
        return _conversions(vec, result)
    operands = ["a"] if name == "abs" else ["a", "b"]
    found = []
    if (mnemonic := _mnemonic(_X86, name, vec.dtype)) and vec.size >= SEGMENT_BYTES:
        found.append((_on_x86(vec), _x86(mnemonic, vec, "result", operands)))
    if (mnemonic := _mnemonic(_ARM, name, vec.dtype)) and result.size <= SEGMENT_BYTES:
        found.append((_ON_ARM, _arm(mnemonic, result, vec, operands)))
    return _definitions(found, "$V" if parameter is None else "$V.to", operands)


def packs(vec: Vec, to: DType) -> Alternatives:
    """Statements that return `a`, which has signed lanes and two segments or more, saturated to half the width."""
    result, operands = vec.of(to), ["$half:0(a)", "$half:1(a)"]
    mnemonic = f"vpack{'u' if to.kind == 'u' else 's'}s{X86_SIZES[vec.dtype.bits]}{X86_SIZES[to.bits]}"
    # x86 takes eight bytes from each operand in turn.
    words = result.viewed_as(DType.u64)
    order = ", ".join(map(str, [*range(0, words.lanes, 2), *range(1, words.lanes, 2)]))
    in_order = f"return ($V.to)$shuffle.{words}(($V.{words})result, ($V.{words})result, {order});"
    found = [(_on_x86(result), f"$V.to result;\n{_x86(mnemonic, result, 'result', operands)}\n{in_order}")]
    if result.size == SEGMENT_BYTES:
        mnemonic, source = "sqxtun" if to.kind == "u" else "sqxtn", _shape(vec.half)
        text = f"{mnemonic} %0.{_shape(result.half)}, %1.{source}; {mnemonic}2 %0.{_shape(result)}, %2.{source}"
        found.append((_ON_ARM, f"$V.to result;\n{_assembly(text, '=&w', 'result', 'w', operands)}\nreturn result;"))
    return found


def byte_shuffles(vec: Vec, result: c.Token, source: c.Expr, picks: c.Expr) -> Alternatives:
    """Statements that pick bytes within each segment. clang finds these by itself."""
    operands = [c.show(source), f"({c.show(picks)})"]
    found = [(f"{_on_x86(vec)} && {_IN_GCC}", _x86("vpshufb", vec, result.text, operands))]
    if vec.size <= SEGMENT_BYTES:
        text = f"tbl %0.{_shape(vec)}, {{%1.16b}}, %2.{_shape(vec)}"
        found.append((f"{_ON_ARM} && {_IN_GCC}", _assembly(text, "=w", result.text, "w", operands)))
    return found


def _conversions(vec: Vec, result: Vec) -> Alternatives:
    """Those that change the width, which clang finds by itself."""
    source, to = vec.dtype, result.dtype
    sizes = X86_SIZES[source.bits] + X86_SIZES[to.bits]
    are_integers = source.is_integer and to.is_integer
    found = []
    if (source, to) in _X86_FLOAT_CONVERSIONS:
        found.append((_on_x86(result), _x86(_X86_FLOAT_CONVERSIONS[source, to], result, "result", ["a"], "m")))
    if are_integers and to.bits > source.bits:
        mnemonic = f"vpmov{'z' if source.kind == 'u' else 's'}x{sizes}"
        found.append((_on_x86(result), _x86(mnemonic, result, "result", ["a"], "m")))
    if are_integers and to.bits < source.bits:
        found.append((_ON_AVX512, _x86(f"vpmov{sizes}", vec, "result", ["a"])))
    if are_integers and (vec.size, result.size) == (_LEAST_BYTES, SEGMENT_BYTES):
        found.append((_ON_ARM, _arm("uxtl" if source.kind == "u" else "sxtl", result, vec, ["a"])))
    if are_integers and (vec.size, result.size) == (SEGMENT_BYTES, _LEAST_BYTES):
        found.append((_ON_ARM, _arm("xtn", result, vec, ["a"])))
    return _definitions([(f"{condition} && {_IN_GCC}", code) for condition, code in found], "$V.to", ["a"])


def _definitions(statements: Alternatives, result: str, operands: Sequence[str]) -> Alternatives:
    parameters = ", ".join(f"$V {operand}" for operand in operands)
    return [
        (condition, function(result, parameters, f"{result} result;", statement, "return result;"))
        for condition, statement in statements
    ]


def _mnemonic(table: dict[str, tuple[str, str]], name: str, dtype: DType) -> str | None:
    types, pattern = table.get(name, ("", ""))
    if dtype.name not in types.split():
        return None
    is_unsigned = dtype.kind == "u"
    return pattern.format(sign="u" if is_unsigned else "s", u="u" if is_unsigned else "", size=X86_SIZES[dtype.bits])


def _on_x86(vec: Vec) -> str:
    return _ON_AVX512 if vec.size > 2 * SEGMENT_BYTES else "defined(__AVX2__)"


def _x86(mnemonic: str, widest: Vec, result: str, operands: Sequence[str], or_memory: str = "") -> str:
    """The assembler takes the operands last first. Constraint `v` adds the registers that only AVX-512 has."""
    register = "v" if widest.size > 2 * SEGMENT_BYTES else "x"
    text = f"{mnemonic} {', '.join(f'%{number}' for number in range(len(operands), -1, -1))}"
    return _assembly(text, f"={register}", result, register + or_memory, operands)


def _arm(mnemonic: str, result: Vec, vec: Vec, operands: Sequence[str]) -> str:
    sources = ", ".join(f"%{number + 1}.{_shape(vec)}" for number in range(len(operands)))
    return _assembly(f"{mnemonic} %0.{_shape(result)}, {sources}", "=w", "result", "w", operands)


def _shape(vec: Vec) -> str:
    return f"{vec.lanes}{_ARM_SIZES[vec.dtype.bits]}"


def _assembly(text: str, result_constraint: str, result: str, constraint: str, operands: Sequence[str]) -> str:
    inputs = ", ".join(f'"{constraint}"({operand})' for operand in operands)
    return f'__asm__("{text}" : "{result_constraint}"({result}) : {inputs});'
