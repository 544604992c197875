"""Operators that work element by element. Each converts its operands to one type, and rounds to that of its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from tilewright.torch.compiler import indices, sizes
from tilewright.torch.compiler.nodes import Node
from tilewright.torch.compiler.table.entries import Operation, Unsupported, aten, entry, prims
from tilewright.torch.compiler.values import Value, apply, cast, computed_type, convert, number, rounded

# Operators that are the builtin of the same name.
_UNARY_BUILTINS = """
    abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc erfinv exp exp2 expm1 floor lgamma log log10 log1p log2
    rsqrt sigmoid sin sinh sqrt tan tanh trunc
"""
_BINARY_BUILTINS = "atan2 copysign hypot maximum minimum"
# Here and below, `nonzero`, `fmod`, `integer_fmod` and `power` are those of helpers.tile.
_ARITHMETIC: dict[Any, str] = {
    aten.__lshift__: "{0} << {1}",
    aten.__rshift__: "{0} >> {1}",
    aten.bitwise_and: "{0} & {1}",
    aten.bitwise_left_shift: "{0} << {1}",
    aten.bitwise_or: "{0} | {1}",
    aten.bitwise_right_shift: "{0} >> {1}",
    aten.bitwise_xor: "{0} ^ {1}",
    aten.fmax: "where({0} != {0} or {1} > {0}, {1}, {0})",
    aten.fmin: "where({0} != {0} or {1} < {0}, {1}, {0})",
    aten.neg: "-{0}",
    aten.reciprocal: "1 / {0}",
    aten.relu: "maximum({0}, 0)",
    aten.round.default: "round({0})",
}
_ARITHMETIC |= {getattr(aten, name): f"{name}({{0}})" for name in _UNARY_BUILTINS.split()}
_ARITHMETIC |= {getattr(aten, name): f"{name}({{0}}, {{1}})" for name in _BINARY_BUILTINS.split()}
_COMPARISONS = {aten.eq: "==", aten.ne: "!=", aten.lt: "<", aten.le: "<=", aten.gt: ">", aten.ge: ">="}
_LOGIC = {
    aten.logical_and: "{0} and {1}",
    aten.logical_not: "not {0}",
    aten.logical_or: "{0} or {1}",
    aten.logical_xor: "{0} != {1}",
}
# The exponents for which PyTorch does not call `pow`.
_POWERS: dict[float, str] = {2: "{0} * {0}", 3: "{0} * {0} * {0}"}
_FLOAT_POWERS = {0.5: "sqrt({0})", -0.5: "rsqrt({0})", -1: "1 / {0}", -2: "1 / ({0} * {0})", **_POWERS}


def operand(op: Operation, given: Any, dtype: torch.dtype) -> Node:
    if isinstance(given, Value):
        return convert(op.broadcast(given, op.shape).formula, given.dtype, dtype)
    return number(given, dtype)


def _operands(op: Operation, given: Sequence[Any]) -> list[Node]:
    """In the result's type, except that a number keeps all the digits that the arithmetic has."""
    nodes = [operand(op, one, op.dtype if isinstance(one, Value) else computed_type(op.dtype)) for one in given]
    return [cast(node, torch.int32) for node in nodes] if op.dtype is torch.bool else nodes


def _rounded(op: Operation, formula: Node) -> Value:
    return op.result(rounded(formula, op.dtype))


def _arithmetic(form: str) -> Callable[..., Value]:
    return lambda op, *given: _rounded(op, apply(form, *_operands(op, given)))


def _comparison(sign: str) -> Callable[..., Value]:
    def compare(op: Operation, *given: Any) -> Value:
        examples = torch.fx.map_arg(op.node.args, lambda node: node.meta["val"])
        _, dtype = elementwise_dtypes(*examples, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)
        nodes = [operand(op, one, dtype) for one in given]
        if dtype is torch.bool:
            nodes = [cast(node, torch.int32) for node in nodes]
        return op.result(apply(f"{{0}} {sign} {{1}}", *nodes))

    return compare


def _logic(form: str) -> Callable[..., Value]:
    return lambda op, *given: op.result(apply(form, *[operand(op, one, torch.bool) for one in given]))


for _forms, _make in ((_ARITHMETIC, _arithmetic), (_COMPARISONS, _comparison), (_LOGIC, _logic)):
    for _operator, _form in _forms.items():
        entry(_operator)(_make(_form))


@entry(aten.sign)
def _sign(op: Operation, x: Value) -> Value:
    return op.result(cast(apply("({0} > 0) - ({0} < 0)", *_operands(op, [x])), op.dtype))


@entry(aten.add.Tensor, aten.add.Scalar, aten.sub.Tensor, aten.sub.Scalar)
def _add(op: Operation, a: Any, b: Any, alpha: Any) -> Value:
    sign = "+" if op.node.target in (aten.add.Tensor, aten.add.Scalar) else "-"
    if alpha == 1:
        return _arithmetic(f"{{0}} {sign} {{1}}")(op, a, b)
    return _arithmetic(f"{{0}} {sign} {{1}} * {{2}}")(op, a, b, alpha)


def _scaled(op: Operation, form: str, a: Any, b: Any) -> Value:
    """A factor or a divisor with no axes keeps its digits as a number does. A loss scale of 65536 is no `f16`."""
    first, second = _operands(op, [a, b])
    if isinstance(b, Value) and not b.rank and op.dtype.is_floating_point:
        second = operand(op, b, computed_type(op.dtype))
    return _rounded(op, apply(form, first, second))


@entry(aten.mul)
def _multiply(op: Operation, a: Any, b: Any) -> Value:
    return _scaled(op, "{0} * {1}", a, b)


@entry(aten.div, aten.true_divide)
def _divide(op: Operation, a: Any, b: Any, mode: str | None = None) -> Value:
    if mode is None:
        return _scaled(op, "{0} / {1}", a, b)
    if op.dtype.is_floating_point:
        if mode == "floor":
            return _scaled(op, "{0} // {1}", a, b)
        return op.result(apply("trunc({0})", _scaled(op, "{0} / {1}", a, b).formula))
    form = "{0} // {1}" if mode == "floor" else "({0} - integer_fmod({0}, {1})) // {1}"
    return _division(op, form, a, b)


@entry(aten.remainder)
def _remainder(op: Operation, a: Any, b: Any) -> Value:
    return _division(op, "{0} % {1}", a, b)


@entry(aten.fmod, prims.fmod)
def _fmod(op: Operation, a: Any, b: Any) -> Value:
    return _division(op, "fmod({0}, {1})" if op.dtype.is_floating_point else "integer_fmod({0}, {1})", a, b)


def _division(op: Operation, form: str, a: Any, b: Any) -> Value:
    dividend, divisor = operand(op, a, op.dtype), operand(op, b, op.dtype)
    if not op.dtype.is_floating_point and (not isinstance(b, int) or b == 0):
        divisor = apply("nonzero({0})", divisor)
    return _rounded(op, apply(form, dividend, divisor))


@entry(aten.pow)
def _power(op: Operation, base: Any, exponent: Any) -> Value:
    forms = _FLOAT_POWERS if op.dtype.is_floating_point else _POWERS
    if not isinstance(exponent, Value) and exponent in forms:
        return _arithmetic(forms[exponent])(op, base)
    if op.dtype.is_floating_point:
        return _rounded(op, apply("{0} ** {1}", operand(op, base, op.dtype), operand(op, exponent, op.dtype)))
    if not isinstance(exponent, Value) and not sizes.at_most(0, exponent):  # PyTorch refuses a negative one
        raise Unsupported
    return _arithmetic("power({0}, {1})")(op, base, exponent)


@entry(aten.round.decimals)
def _round(op: Operation, x: Value, decimals: int) -> Value:
    form = "round({0} * {1}) / {1}" if decimals >= 0 else "round({0} / {1}) * {1}"
    return _arithmetic(form)(op, x, 10 ** abs(decimals))


@entry(aten.bitwise_not)
def _invert(op: Operation, x: Value) -> Value:
    return _logic("not {0}")(op, x) if op.dtype is torch.bool else _arithmetic("~{0}")(op, x)


@entry(aten.isnan)
def _is_nan(op: Operation, x: Value) -> Value:
    return op.result(apply("isnan({0})", x.formula) if x.dtype.is_floating_point else apply("False"))


@entry(aten.isinf)
def _is_infinite(op: Operation, x: Value) -> Value:
    return op.result(apply("isinf({0})", x.formula) if x.dtype.is_floating_point else apply("False"))


@entry(aten.signbit)
def _sign_bit(op: Operation, x: Value) -> Value:
    return op.result(apply("bitcast(f64({0}), i64) < 0", x.formula))


@entry(aten.where.self)
def _where(op: Operation, condition: Value, a: Value, b: Value) -> Value:
    arms = operand(op, a, op.dtype), operand(op, b, op.dtype)
    return op.result(apply("where({0}, {1}, {2})", operand(op, condition, torch.bool), *arms))


@entry(aten.clamp)
def _clamp(op: Operation, x: Value, low: Any, high: Any) -> Value:
    formula = _operands(op, [x])[0]
    for form, bound in (("maximum({0}, {1})", low), ("minimum({0}, {1})", high)):
        if bound is not None:
            formula = apply(form, formula, *_operands(op, [bound]))
    return _rounded(op, formula)


@entry(aten._to_copy.default, prims.convert_element_type, aten.clone.default, aten.lift_fresh_copy.default)
def _converted(op: Operation, x: Value, *_: Any) -> Value:
    return x.to(op.dtype)


@entry(aten.copy.default)
def _copy(op: Operation, target: Value, source: Value, *_: Any) -> Value:
    return op.result(operand(op, source, op.dtype))


@entry(aten.full.default, aten.full_like.default, aten.fill.Scalar)
def _full(op: Operation, shape: Any, value: Any, *_: Any) -> Value:
    return op.result(number(value, op.dtype))


@entry(aten.scalar_tensor.default)
def _scalar(op: Operation, value: Any, *_: Any) -> Value:
    return op.result(number(value, op.dtype))


@entry(
    aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default, aten.new_empty_strided.default
)
def _empty(op: Operation, *_: Any) -> Value:
    return op.result(number(0, op.dtype))


@entry(prims.iota)
def _iota(op: Operation, length: Any, start: Any, step: Any, *_: Any) -> Value:
    return op.result(convert(indices.identity(op.shape)[0] * step + start, torch.int64, op.dtype))
