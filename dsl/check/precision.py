"""Follows `f32` roundings that nobody asked for, and warns of those that reach an `f64` tensor.

In `h = 1 / N` and then `y[i] = x[i] * h`, the variable is f32 by default, so an f64 `y` gets only seven good digits.
Each value has a `Precision`, which says why it is f32 and which roundings went into it. A cast to f32 and the load of
an f32 tensor ask for f32, so arithmetic with their values has nothing to report.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol, TypeAlias

from tilewright.dsl import ir
from tilewright.dsl.check import grids
from tilewright.dsl.check.grids import Grid
from tilewright.dsl.diagnostics import Label, Source, Span, TileWarning
from tilewright.dsl.primitives import SYMBOLS
from tilewright.dsl.signature import Parameter
from tilewright.dsl.types import DType


class Cause(NamedTuple):
    """Why a value is f32."""

    span: Span
    subject: str  # what is f32, as the warning calls it
    reason: str
    fix: str
    written: bool = False  # the source states the type, so a cast to f64 shows that the user knows
    requested: bool = False  # the source states it beside the value, which is as good as a cast


Holder: TypeAlias = ir.Var | ir.Tensor


class Precision(NamedTuple):
    cause: Cause | None = None  # None if the value is not f32, or if f32 was asked for
    # A holder stands for all that is ever assigned to it, which is known only when the whole kernel has been checked.
    roundings: frozenset[Cause | Holder] = frozenset()
    inputs: frozenset[Cause] = frozenset()  # the causes of the values from which it was computed, with rounding
    grid: Grid | None = None


class Operand(Protocol):
    @property
    def expr(self) -> ir.Expr: ...

    @property
    def precision(self) -> Precision: ...


NOTHING_LOST = Precision()

# The cause of a value that has just been converted to f32. The operation or the name that takes it is the real one.
_CONVERTED = Cause(Span(Source("", ""), 0, 0, 0, 0), "", "", "")
_SELECTIONS = frozenset({"where", "minimum", "maximum", "min", "max", "neg", "abs", "floor", "ceil", "round"})
_SELECTIONS |= {"trunc", "sign", "copysign"}


# Causes


def default_type(name: str, span: Span) -> Cause:
    fix = f"give it a type where it starts, as in `{name}: f64 = ...` or `{name}: T = ...`"
    return Cause(span, name, "without a type, this is f32", fix)


def declared(name: str, span: Span, requested: bool = False) -> Cause:
    fix = f"declare {name} as f64, or with a type variable"
    return Cause(span, name, "values are rounded to f32 here", fix, written=True, requested=requested)


def parameter_type(parameter: Parameter, caller: Span | None) -> Cause | None:
    """A parameter of the type `T` is f32 only where the caller's tensors are, so that was asked for."""
    if isinstance(parameter.dtype, DType) and parameter.dtype.compute is DType.f32:
        return declared(parameter.name, parameter.span._replace(caller=caller))
    return None


def table_type(name: str, span: Span) -> Cause:
    fix = "index the table itself, or pass it to a parameter that is declared f64"
    return Cause(span, name, "as a whole tensor, this table is f32", fix)


def _operation(op: str, span: Span) -> Cause:
    subject = f"the result of `{SYMBOLS.get(op, op)}`"
    fix = "cast an operand first, as in f64(v) or T(v)"
    return Cause(span, subject, "no operand has a float type, so this is f32", fix)


# Values


def rounded_by(cause: Cause) -> Precision:
    return Precision(cause, frozenset({cause}))


def grid_of(value: Operand) -> Grid | None:
    if isinstance(value.expr, ir.Const):
        return grids.of_number(value.expr.value)
    if value.expr.dtype is DType.bool:
        return grids.of_integers(1)
    return value.precision.grid


def after_conversion(value: Operand, to: DType) -> Precision:
    source = value.expr.dtype
    if source is to.compute and source is DType.f32:
        return value.precision
    if to.compute is DType.f32:
        grid = grid_of(value)
        if grids.is_exact(grid):
            return Precision(_CONVERTED, grid=grid)
        return rounded_by(_CONVERTED)
    if source is DType.f32 and to is not DType.f64:
        return NOTHING_LOST
    if not value.precision.roundings:
        return NOTHING_LOST
    return Precision(roundings=value.precision.roundings)


def after_cast(value: Operand, to: DType) -> Precision:
    """`f64(i / 3)` is a mistake all the same, since nothing in it says f32."""
    cause = value.precision.cause
    if to.compute is DType.f32 or (cause and cause.written):
        return NOTHING_LOST
    return after_conversion(value, to)


def after_operation(op: str, dtype: DType, operands: Sequence[Operand], span: Span) -> Precision:
    """Of a result of type `dtype`. The operands have one type already, but for a condition."""
    if operands[-1].expr.dtype is not DType.f32:
        return _after_other_operation(op, operands)
    if dtype is not DType.f32:
        return NOTHING_LOST

    floats = [operand.precision for operand in operands if operand.expr.dtype is DType.f32]
    causes = [own.cause for own in floats if own.cause and own.cause is not _CONVERTED]
    inputs = frozenset().union(*(own.inputs for own in floats))
    if not all(own.cause for own in floats):  # f32 was asked for
        return Precision(inputs=inputs if op in _SELECTIONS else inputs.union(causes))

    cause = causes[0] if causes else _operation(op, span)
    roundings = _roundings_of(floats)
    grid = grids.after(op, [own.grid for own in floats])
    if op not in _SELECTIONS and not grids.is_exact(grid):
        roundings, inputs, grid = roundings | {cause}, inputs.union(causes), None
    return Precision(cause, _blaming(roundings, cause), inputs, grid)


def after_choice(arms: Sequence[Operand], span: Span) -> Precision:
    """Of a value that is one of these, as the arms of an `if` or the `return`s of a fn decide."""
    return after_operation("where", arms[0].expr.dtype, arms, span)


def _after_other_operation(op: str, operands: Sequence[Operand]) -> Precision:
    precisions = [operand.precision for operand in operands if operand.precision.roundings]
    if op == "where":
        arms = [operand for operand in operands if operand.expr.dtype is operands[-1].expr.dtype]
        return Precision(roundings=_roundings_of(precisions), grid=grids.after(op, [grid_of(arm) for arm in arms]))
    return Precision(roundings=_roundings_of(precisions)) if precisions else NOTHING_LOST


def named(value: Operand, cause: Cause | None) -> Precision:
    """Of a name's first value. If the value was converted for the name's sake, `cause` says why."""
    own = value.precision
    if own.cause is _CONVERTED:
        return Precision(cause, _blaming(own.roundings, cause), grid=own.grid)
    return own if own.cause else own._replace(grid=grid_of(value))


def restated(value: Operand, cause: Cause) -> Precision:
    """Of the first value of a variable that is declared f32."""
    if cause.requested:
        return Precision(cause, grid=value.precision.grid)
    return Precision(cause, _blaming(value.precision.roundings, cause), grid=value.precision.grid)


def unknown_in_loop(var: ir.Var, before: Precision) -> Precision:
    return Precision(before.cause, before.roundings | {var})


def _roundings_of(precisions: Iterable[Precision]) -> frozenset[Cause | Holder]:
    return frozenset().union(*(own.roundings for own in precisions))


def _blaming(roundings: frozenset[Cause | Holder], cause: Cause | None) -> frozenset[Cause | Holder]:
    if _CONVERTED not in roundings:
        return roundings
    others = roundings - {_CONVERTED}
    return others | {cause} if cause else others


@lru_cache(maxsize=64)
def _grid_of_table(table: ir.Tensor) -> Grid | None:
    return grids.after("where", [grids.of_number(number) for number in set(table.values) | {0}])


# Variables and tensors


class Roundings:
    """What one pass over a kernel has assigned and stored."""

    def __init__(self) -> None:
        self._assigned: dict[Holder, set[Cause | Holder]] = defaultdict(set)
        self._tensors: dict[ir.Tensor, Precision] = {}  # the f32 tensors that nobody asked for
        self._f64_stores: list[tuple[Label, frozenset[Cause | Holder]]] = []

    def assign(self, holder: Holder, cause: Cause | None, value: Operand) -> Precision:
        """Of a variable or a tensor that already exists, and is f32 for this `cause`, once it has this value."""
        own = value.precision
        roundings = _blaming(own.roundings, cause)
        if cause in own.inputs:
            # An accumulator: its own type sets the error of the total, whatever the type of its terms.
            roundings |= {cause._replace(requested=False)}
        self._assigned[holder] |= roundings
        return Precision(cause, roundings, own.inputs, grid_of(value))

    def watch_scratch(self, tensor: ir.Tensor, cause: Cause) -> None:
        self._tensors[tensor] = Precision(cause, frozenset({tensor}))

    def watch_table(self, table: ir.Tensor, cause: Cause) -> None:
        if not grids.is_exact(_grid_of_table(table)):
            self._tensors[table] = rounded_by(cause)

    def copy(self, tensor: ir.Tensor, source: ir.Tensor) -> None:
        if source in self._tensors:
            self._tensors[tensor] = self._tensors[source]

    def load(self, tensor: ir.Tensor, fallback: Operand | None) -> Precision:
        if tensor in self._tensors:
            return self._tensors[tensor]
        if tensor.dtype.compute is DType.f32:
            return NOTHING_LOST
        grid = None
        if tensor.role == "table":
            grid = _grid_of_table(tensor)
        elif tensor.dtype.is_integer and tensor.dtype.bits < 32:
            grid = grids.of_integers(2**tensor.dtype.bits)
        if fallback:
            grid = grids.after("where", [grid, grid_of(fallback)])
            return Precision(roundings=fallback.precision.roundings, grid=grid)
        return Precision(grid=grid) if grid else NOTHING_LOST

    def store(self, tensor: ir.Tensor, name: str, value: Operand, span: Span) -> None:
        if tensor in self._tensors:
            self.assign(tensor, self._tensors[tensor].cause, value)
        elif tensor.dtype is DType.f64 and value.precision.roundings:
            self._f64_stores.append((Label(span, f"{name} holds f64"), value.precision.roundings))

    def warnings(self) -> list[TileWarning]:
        """One for each cause, which shows the first store that it reaches."""
        found: dict[Cause, Label] = {}
        seen: set[Cause | Holder] = set()
        for store, roundings in self._f64_stores:
            pending = list(roundings)
            while pending:
                rounding = pending.pop()
                if rounding in seen:
                    continue
                seen.add(rounding)
                if not isinstance(rounding, Cause):
                    pending += self._assigned[rounding]
                elif not rounding.requested:
                    found[rounding] = store
        return [_warning(cause, found[cause]) for cause in sorted(found, key=lambda cause: cause.span[:5])]


def _warning(cause: Cause, store: Label) -> TileWarning:
    message = f"{cause.subject} is f32, and limits the precision of an f64 result"
    notes = [cause.fix, "if f32 is precise enough, say so with a cast: f32(v)"]
    return TileWarning(message, cause.span, [Label(cause.span, cause.reason), store], notes)
