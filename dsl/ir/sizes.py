"""The rules for sizes, stated once, as IR.

A size is exact: overflow, a zero divisor and a negative result are errors. These functions spell that out as ordinary
`Require` statements. Whoever runs them in order may then compute the size itself with ordinary, wrapping arithmetic.
The checks share nodes with the statement that they guard, so remembering each node's value avoids all repeated work.
"""

from __future__ import annotations

from collections.abc import Iterator
from weakref import WeakKeyDictionary

from tilewright.dsl.diagnostics import ShapeError, Span
from tilewright.dsl.ir import nodes as ir
from tilewright.dsl.ir.builder import Builder
from tilewright.dsl.ir.walker import operands
from tilewright.dsl.primitives import BITWISE_OPS, COMPARISONS, SYMBOLS
from tilewright.dsl.types import DType

_SIZE_OPS = COMPARISONS | {"add", "sub", "mul", "floordiv", "mod", "neg", "abs", "minimum", "maximum", "where"}
_LEAST = DType.i64.limits[0]

_size_checks: WeakKeyDictionary[ir.Size, tuple[ir.Require, ...]] = WeakKeyDictionary()
_prologues: WeakKeyDictionary[ir.Kernel, ir.Block] = WeakKeyDictionary()


def allowed_in_size(expr: ir.Expr) -> bool:
    """Whether a `Size` may hold this node. Its operands need the same test."""
    if any(part.dtype.is_float for part in (expr, *operands(expr))):
        return False
    if isinstance(expr, ir.Apply):
        return expr.op in _SIZE_OPS or (expr.op in BITWISE_OPS and expr.dtype is DType.bool)
    if isinstance(expr, ir.Cast):
        return expr.to is DType.i64
    return isinstance(expr, ir.Const | ir.Read | ir.Extent)


def size_checks(size: ir.Size) -> tuple[ir.Require, ...]:
    """What must hold before a `Size` is assigned, in the order in which faults are reported."""
    if size not in _size_checks:
        _size_checks[size] = tuple(_check_size(size))
    return _size_checks[size]


def checked_prologue(kernel: ir.Kernel) -> ir.Block:
    """The prologue with every check spelt out, so that each `Size` in it is a plain assignment.

    A `Require` must not overflow either: one that passed by wrapping around would vouch for a wrong size.
    """
    if kernel not in _prologues:
        block: list[ir.Stmt] = []
        for statement in kernel.prologue:
            if isinstance(statement, ir.Size):
                block += size_checks(statement)
            elif isinstance(statement, ir.Require):
                for operation in _i64_operations(statement.condition):
                    block += _check_overflow(operation, "this arithmetic", statement.span)
            block.append(statement)
        _prologues[kernel] = tuple(block)
    return _prologues[kernel]


def _check_size(size: ir.Size) -> Iterator[ir.Require]:
    subject = f"the size {size.var.name}" if size.var.name else "this size"
    for operation in _i64_operations(size.value):
        yield from _check_divisor(operation, subject, size.span)
        yield from _check_overflow(operation, subject, size.span)
    if not isinstance(size.value, ir.Extent):
        build = Builder(size.span)
        natural = build.apply("ge", size.value, build.const(0))
        yield ir.Require(size.span, natural, ShapeError, (f"{subject} would be negative: ", size.value))


def _i64_operations(expr: ir.Expr) -> Iterator[ir.Apply]:
    """Each after its operands. A cast to a smaller integer asks for wrapping, so what it holds is left out."""
    if isinstance(expr, ir.Bitcast) or (isinstance(expr, ir.Cast) and expr.to.is_integer and expr.to is not DType.i64):
        return
    for operand in operands(expr):
        yield from _i64_operations(operand)
    if isinstance(expr, ir.Apply) and expr.dtype is DType.i64:
        yield expr


def _check_divisor(operation: ir.Apply, subject: str, statement: Span) -> Iterator[ir.Require]:
    if operation.op not in ("floordiv", "mod"):
        return
    dividend, divisor = operation.args
    if isinstance(divisor, ir.Const) and divisor.value != 0:
        return
    span = _nearest(operation.span, statement)
    build = Builder(span)
    labels = () if span == operation.span else ((span, ()), (operation.span, ("the divisor is 0",)))
    message = (f"{subject} divides ", dividend, " by zero")
    yield ir.Require(span, build.apply("ne", divisor, build.const(0)), ShapeError, message, labels)


def _check_overflow(operation: ir.Apply, subject: str, statement: Span) -> Iterator[ir.Require]:
    build = Builder(_nearest(operation.span, statement))
    fits = _fits(operation, build)
    if fits is None:
        return
    written: ir.Text
    if operation.op in SYMBOLS:
        written = (operation.args[0], f" {SYMBOLS[operation.op]} ", operation.args[1])
    else:
        written = ("-(" if operation.op == "neg" else f"{operation.op}(", operation.args[0], ")")
    yield ir.Require(build.span, fits, ShapeError, (f"{subject} overflows: ", *written, " does not fit in i64"))


def _fits(operation: ir.Apply, build: Builder) -> ir.Expr | None:
    """The condition that an operation does not wrap around, or None if it never does."""
    apply, const = build.apply, build.const
    a, b = operation.args[0], operation.args[-1]
    match operation.op:
        case "add" | "sub" | "mul":
            return apply("not", apply(f"{operation.op}_overflows", a, b))
        case "neg" | "abs":
            return apply("ne", a, const(_LEAST))
        case "floordiv" if not isinstance(b, ir.Const) or b.value == -1:
            return apply("or", apply("ne", a, const(_LEAST)), apply("ne", b, const(-1)))
        case "shl":
            return apply("or", apply("lt", b, const(0)), apply("eq", apply("shr", operation, b), a))
        case "pow":
            # Wrapping moves a result by 2**64 or more, which the rounding of f64 cannot hide.
            estimate = apply("pow", build.cast(a, DType.f64), build.cast(b, DType.f64))
            error = apply("abs", apply("sub", estimate, build.cast(operation, DType.f64)))
            return apply("or", apply("lt", b, const(0)), apply("lt", error, const(2.0**62, DType.f64)))
    return None


def _nearest(operation: Span, statement: Span) -> Span:
    """Points at the faulty operation, unless it lies in a `fn`, far from the size that it computes."""
    return operation if operation.caller == statement.caller else statement
