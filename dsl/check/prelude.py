"""Calls of the builtins that are written in the language itself, in `dsl/prelude.tile`.

Their rows give them names, so nothing reads that file until a program calls one. A call follows its row's type rule
like any other, and is then inlined. All that it emits has the place of the call, and no name.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tilewright.dsl import syntax
from tilewright.dsl.check import functions, numbers, precision
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import Meaning, Value, constant, describe
from tilewright.dsl.definitions import FunctionDef, Prelude
from tilewright.dsl.diagnostics import Source, Span, TileTypeError
from tilewright.dsl.primitives import Primitive
from tilewright.dsl.types import DType

PATH = Path(__file__).parents[1] / "prelude.tile"


@cache
def load() -> Prelude:
    text = PATH.read_text(encoding="utf-8")
    source = Source("prelude.tile", text)
    prelude = Prelude(source, syntax.parse(source, remember=True))
    for node in prelude.tree:
        if node.kind == "function":
            prelude.definitions[node.identifier.name] = FunctionDef(node, prelude)
    return prelude


def call(cx: Context, row: Primitive, operands: Sequence[Value], span: Span) -> Value:
    if row.rule == "integers":
        result = _inline(cx, row, [_as_integer(cx, row, operand) for operand in operands], span)
        return result._replace(precision=precision.NOTHING_LOST)

    floating = row.rule != "number" or any(operand.dtype.is_float for operand in operands)
    operands = numbers.float_operands(cx, operands) if floating else operands
    dtype, weak = numbers.common_type(operands, span, floating)
    exact = all(operand.exact for operand in operands) and (weak or not floating)
    typed = [numbers.convert(cx, operand, DType.i32 if dtype is DType.bool else dtype) for operand in operands]
    return _inline(cx, row, typed, span)._replace(weak=weak and row.rule != "test", exact=exact)


def _as_integer(cx: Context, row: Primitive, operand: Value) -> Value:
    if operand.dtype.is_float:
        message = f"{row.usage} needs integers, and this is {describe(operand)}"
        raise TileTypeError(message, operand.span, notes=["int(v) truncates, and bitcast(v, u32) gives a float's bits"])
    if operand.dtype is DType.bool:
        return numbers.convert(cx, operand, DType.i32)
    if operand.weak and (operand.constant or 0) > 0:
        return numbers.convert(cx, operand, DType.u64)
    return numbers.settle(cx, operand)


def _inline(cx: Context, row: Primitive, operands: Sequence[Value], span: Span) -> Value:
    dtype, constants = operands[-1].dtype, [operand.constant for operand in operands]
    # A body folds by itself, unless it has a bitcast. Such a row says how.
    if dtype is DType.f64 and None not in constants and (number := row.fold(*constants)) is not None:
        return constant(number, dtype, span)
    function = load().definitions[row.name]
    assert isinstance(function, FunctionDef)
    given: list[Meaning] = [numbers.share(cx, operand) for operand in operands]
    order = cx.gradient_order
    if all(operand.formula for operand in operands):
        cx.gradient_order = 0  # a size or a constant has no gradient, and a rule would hide its formula
    try:
        result = functions.inline_on(cx, function, [*given, dtype], span)
    finally:
        cx.gradient_order = order
    assert isinstance(result, Value)
    rounding = precision.after_operation(row.name, result.dtype, operands, span)
    return result._replace(axis=None, size_name=None, precision=rounding)
