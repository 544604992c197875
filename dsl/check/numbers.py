"""Type rules: how values are promoted, converted and combined element by element."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.dsl import ir, limits
from tilewright.dsl.check import precision
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.folding import fold_cast, fold_floats, fold_integers
from tilewright.dsl.check.values import Value, constant, derived, describe, literal
from tilewright.dsl.diagnostics import Label, Span, TileTypeError
from tilewright.dsl.primitives import APPLY_OPS, BITWISE_OPS, BOOL_RESULT_OPS, FLOAT_OPS, SYMBOLS
from tilewright.dsl.types import DType

_DEEPEST_EXPRESSION = 40  # deeper ones are cut at a temporary, so that no pass recurses far


def wider(left: DType, right: DType) -> DType | None:
    """The type in which two typed values meet, if there is one."""
    if left is DType.bool or right is DType.bool:
        return right if left is DType.bool else left
    if left.is_float != right.is_float:
        return left if left.is_float else right
    if left.kind == right.kind:
        return left if left.bits >= right.bits else right
    signed, unsigned = (left, right) if left.kind == "i" else (right, left)
    return signed if signed.bits > unsigned.bits else None


def common_type(values: Sequence[Value], span: Span, floating: bool = False) -> tuple[DType, bool]:
    """The type in which values meet, and whether it is still weak. With `floating`, it is a float."""
    floating = floating or any(value.dtype.is_float for value in values)
    typed = [value for value in values if not value.weak]
    if floating:
        floats = [value.dtype for value in typed if value.dtype.is_float]
        if floats:
            return max(floats, key=lambda dtype: dtype.bits), False
        if all(value.exact or value.weak for value in values):
            return DType.f64, True
        return DType.f32, False
    if not typed:
        return DType.i64, True
    dtype = typed[0].dtype
    for value in typed[1:]:
        if (met := wider(dtype, value.dtype)) is None:
            labels = [Label(operand.span, str(operand.dtype)) for operand in typed]
            message = f"{dtype} and {value.dtype} do not mix: neither holds all the values of the other"
            raise TileTypeError(message, span, labels, [f"cast one of them: {dtype}(v) or {value.dtype}(v)"])
        dtype = met
    if dtype is DType.bool and len(typed) < len(values):  # a bool with an integer literal
        return DType.i32, False
    return dtype, False


def check_fit(number: ir.Number, dtype: DType, span: Span) -> None:
    low, high = dtype.limits
    if not low <= number <= high:
        note = f"{dtype} runs from {low} to {high}; a cast such as {dtype}(v) wraps"
        raise TileTypeError(f"{number} does not fit in {dtype}", span, notes=[note])


def convert(cx: Context, value: Value, to: DType) -> Value:
    """Converts as a cast does, except that a literal must fit."""
    if not value.weak and value.dtype is to:
        return value
    change = _retype if value.weak else _cast
    expr = change(cx, value.expr, to)
    formula = None
    if value.formula is value.expr:
        formula = expr
    elif value.formula:
        formula = change(cx, value.formula, to)
    if isinstance(expr, ir.Const):
        formula = expr
    return Value(
        expr,
        formula,
        exact=value.exact and not to.is_float,
        depends=value.depends,
        loads=value.loads,
        depth=value.depth + 1,
        weight=value.weight + 1,
        precision=precision.after_conversion(value, to),
    )


def settle(cx: Context, value: Value) -> Value:
    """Gives a value that has met no type the default one."""
    if not value.weak:
        return value
    return convert(cx, value, DType.f32 if value.dtype.is_float else DType.i64)


def cast(cx: Context, value: Value, to: DType, span: Span) -> Value:
    if to is DType.bool:
        return value if value.dtype is to else apply(cx, "ne", [value, literal(0, span)], span)
    if value.constant is not None and (number := fold_cast(value.constant, value.dtype, to)) is not None:
        return constant(number, to.compute, span)
    if value.weak and to.is_integer and not (value.dtype.is_integer and _fits(value.expr, to)):
        value = convert(cx, value, value.dtype)
    result = convert(cx, value, to).at(span)
    return result._replace(axis=None, size_name=None, precision=precision.after_cast(value, to))


def widens(value: Value, to: DType) -> bool:
    """Whether a variable of type `to` can take this value."""
    if value.weak:
        return to.is_float or (to.is_integer and value.dtype.is_integer)
    return wider(to, value.dtype) is to


def stored(cx: Context, value: Value, dtype: DType, target: str) -> Value:
    """Converts as a store does. What is left to do to reach a narrow type is one rounding, or one wrap."""
    if dtype is DType.bool and value.dtype is not dtype:
        if value.weak and value.dtype.is_integer and value.constant in (0, 1):
            return constant(bool(value.constant), dtype, value.span)
        raise TileTypeError(f"{target} holds bool, and this is {describe(value)}", value.span, notes=["write v != 0"])
    if dtype.is_integer and value.dtype.is_float:
        note = f"{dtype}(v) truncates, and {dtype}(round(v)) rounds"
        raise TileTypeError(f"{target} holds {dtype}, and a float needs a cast to become one", value.span, notes=[note])
    if dtype.is_integer and value.weak and value.constant is not None:
        check_fit(value.constant, dtype, value.span)
    if dtype.is_float and value.dtype is not dtype.compute:
        return convert(cx, value, dtype)  # by way of f32, it would be rounded twice
    return convert(cx, value, dtype.compute)


def share(cx: Context, value: Value, name: str = "") -> Value:
    """Makes a value cheap to use more than once."""
    if value.is_leaf:
        return value
    if value.weak and value.dtype.is_integer:
        value = value._replace(expr=_retype(cx, value.expr, DType.i64))
    return cx.snapshot(value, name)


def float_operands(cx: Context, operands: Sequence[Value]) -> Sequence[Value]:
    """Only what is made of constants is computed in f64, and not literals that a run-time `where` has chosen."""
    if all(operand.weak for operand in operands) and not all(operand.exact for operand in operands):
        return [convert(cx, operand, DType.f32) for operand in operands]
    return operands


def apply(cx: Context, op: str, operands: Sequence[Value], span: Span) -> Value:
    """Any `Apply` op but `where`."""
    all_weak = all(operand.weak for operand in operands)
    floating = op in FLOAT_OPS or any(operand.dtype.is_float for operand in operands)
    if floating:
        operands = float_operands(cx, operands)
    negative_power = op == "pow" and all_weak and (operands[1].constant or 0) < 0
    dtype, weak = common_type(operands, span, floating or negative_power)
    if dtype is DType.bool:
        op = {"minimum": "and", "maximum": "or"}.get(op, op)
        if op not in BITWISE_OPS and op not in ("eq", "ne"):
            dtype = DType.i32
    if dtype.is_float and APPLY_OPS[op].rule in ("bitwise", "shift"):
        note = "comparisons bind less tightly, so write (a > 0) & (b > 0); for a float's bits, use bitcast(v, u32)"
        raise TileTypeError(f"`{SYMBOLS.get(op, '~')}` needs integers or bools, not floats", span, notes=[note])
    exact = all(operand.exact for operand in operands) and (weak or not dtype.is_float)
    weak = weak and op not in BOOL_RESULT_OPS
    return _compute(cx, op, operands, dtype, weak, span)._replace(weak=weak, exact=exact)


def _compute(cx: Context, op: str, operands: Sequence[Value], dtype: DType, weak: bool, span: Span) -> Value:
    """An operation whose operands meet in `dtype`, in its simplest form."""
    # Integer constants that have met no type are folded exactly, so they need not fit one.
    if not (weak and dtype.is_integer and all(operand.constant is not None for operand in operands)):
        operands = [convert(cx, operand, dtype) for operand in operands]
    if (number := _fold(op, operands, dtype, weak, span)) is not None:
        return constant(number, DType.bool if op in BOOL_RESULT_OPS else dtype, span)
    if (kept := _without_identity(op, operands)) is not None:
        return kept._replace(axis=None, size_name=None)

    operands = [convert(cx, operand, dtype) for operand in operands]
    exponent = operands[1].constant if op == "pow" else None
    if exponent in (2, 3, 4):
        value = base = share(cx, operands[0])
        for _ in range(int(exponent) - 1):
            value = _node(cx, "mul", [value, base], span)
        return value
    if exponent == 0.5:  # as in NumPy, which shows at -0.0 and -inf
        return _node(cx, "sqrt", operands[:1], span)
    return _node(cx, op, operands, span)


def where(cx: Context, condition: Value, left: Value, right: Value, span: Span) -> Value:
    dtype, weak = common_type([left, right], span)
    exact = condition.exact and left.exact and right.exact and (weak or not dtype.is_float)
    # Two integer literals have not met a type yet, so they need not fit one yet.
    arms = [arm if weak and dtype.is_integer else convert(cx, arm, dtype) for arm in (left, right)]
    value = None
    if condition.constant is not None:
        kept, dropped = arms if condition.constant else reversed(arms)
        if not dropped.loads and set(dropped.axes) <= set(kept.axes):
            value = kept._replace(axis=None, size_name=None)
    value = value or _node(cx, "where", [condition, *arms], span)
    return value._replace(weak=weak, exact=exact)


def boolean(value: Value, what: str) -> Value:
    if value.dtype is not DType.bool:
        message = f"{what} needs a bool, and this is {describe(value)}"
        raise TileTypeError(message, value.span, notes=["compare it, as in `v != 0`"])
    return value


def integer_scalar(cx: Context, value: Value, what: str) -> Value:
    if value.axes or not value.dtype.is_integer:
        note = "`/` gives a float; divide with `//` or cdiv, or cast with i64(v)"
        if value.axes:
            note = "an axis has the scalars .start and .stop" if value.axis else "reduce the tile to a scalar first"
        raise TileTypeError(f"{what} is an integer scalar, and this is {describe(value)}", value.span, notes=[note])
    return convert(cx, value, DType.i64)


def _node(cx: Context, op: str, operands: Sequence[Value], span: Span) -> Value:
    operands = [share(cx, operand) if operand.depth >= _DEEPEST_EXPRESSION else operand for operand in operands]
    build = ir.Builder(span)
    expr = build.apply(op, *(operand.expr for operand in operands))
    formulas = [operand.formula for operand in operands if operand.formula]
    if len(formulas) < len(operands):
        return derived(expr, operands)
    if all(operand.formula is operand.expr for operand in operands):
        return derived(expr, operands, expr)
    return derived(expr, operands, build.apply(op, *formulas))


def _fold(op: str, operands: Sequence[Value], dtype: DType, weak: bool, span: Span) -> ir.Number | None:
    numbers = [operand.constant for operand in operands if operand.constant is not None]
    if len(numbers) < len(operands):
        return None
    if dtype.is_float:
        return fold_floats(op, numbers) if dtype is DType.f64 else None
    number = fold_integers(op, numbers)
    if number is None or isinstance(number, bool):
        return number
    if weak and int(number).bit_length() > limits.INTEGER_BITS:
        raise TileTypeError(f"this integer is over the limit of {limits.INTEGER_BITS} bits", span)
    # Overflow is left to run time, where it wraps, or is an error in a size.
    return number if weak or dtype.limits[0] <= number <= dtype.limits[1] else None


def _without_identity(op: str, operands: Sequence[Value]) -> Value | None:
    neutral = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}.get(op)
    if neutral is None or not operands[0].dtype.is_integer:
        return None
    left, right = operands
    if right.constant == neutral:
        return left
    return right if left.constant == neutral and op in ("add", "mul") else None


def _cast(cx: Context, expr: ir.Expr, to: DType) -> ir.Expr:
    if expr.dtype is to:
        return expr
    if isinstance(expr, ir.Const) and (number := fold_cast(expr.value, expr.dtype, to)) is not None:
        return ir.Builder(expr.span).const(number, to.compute)
    return ir.Builder(expr.span).cast(expr, to)


def _fits(expr: ir.Expr, to: DType) -> bool:
    """Whether the literals in a weak integer all fit a type."""
    match expr:
        case ir.Const():
            return to.limits[0] <= expr.value <= to.limits[1]
        case ir.Apply(op="where"):
            return all(_fits(arm, to) for arm in expr.args[1:])
        case ir.Load():
            fallback_fits = not expr.fallback or _fits(expr.fallback, to)
            return fallback_fits and all(to.limits[0] <= number <= to.limits[1] for number in expr.tensor.values)
    return True


def _retype(cx: Context, expr: ir.Expr, to: DType) -> ir.Expr:
    """Gives a weak expression its type. The literals in it take that type directly."""
    if to.bits < 32 or (expr.dtype.is_float and not to.is_float):
        return _cast(cx, _retype(cx, expr, expr.dtype), to)
    build = ir.Builder(expr.span)
    match expr:
        case ir.Const():
            return build.const(_typed_number(expr.value, to, expr.span), to)
        case ir.Apply(op="where", args=(condition, left, right)):
            return build.apply("where", condition, _retype(cx, left, to), _retype(cx, right, to))
        case ir.Load(tensor=ir.Tensor(role="table")):
            fallback = expr.fallback and _retype(cx, expr.fallback, to)
            return build.load(table_as(cx, expr.tensor, to, expr.span), expr.indices, fallback)
    return _cast(cx, expr, to)


def table_as(cx: Context, table: ir.Tensor, dtype: DType, span: Span) -> ir.Tensor:
    if (table, dtype) not in cx.tables:
        values = tuple(_typed_number(number, dtype, span) for number in table.values)
        same = dtype is table.dtype
        cx.tables[table, dtype] = table if same else ir.Tensor(table.name, dtype, table.shape, "table", values=values)
    return cx.tables[table, dtype]


def _typed_number(number: ir.Number, dtype: DType, span: Span) -> ir.Number:
    if dtype.is_integer:
        check_fit(number, dtype, span)
        return number
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf
