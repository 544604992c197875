"""The narrowest lanes in which each integer vector gives the same result.

Two things let a value be narrow: its interval is short, or its users look only at its low bits. So each value is
*right in its low bits*, as many as are demanded of it; and if its type has fewer than that, it is exact.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeGuard

from tilewright.backends.c.graph.algebra import COMPARISONS, value_of
from tilewright.backends.c.graph.intervals import holds, interval, narrowest, poly_interval
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.values import (
    Accumulation,
    Apply,
    Constant,
    Convert,
    Leaf,
    Poly,
    Reduce,
    Resize,
    Sum,
    Value,
)
from tilewright.dsl.types import DType

_LOW_BITS_ONLY = ("add", "sub", "neg", "mul", "muladd", "and", "or", "xor", "not", "where")  # of their operands
_WHOLE_OPERANDS = ("minimum", "maximum", "abs", "floordiv", "mod", "count_ones")
_NEEDS_16_BITS = ("mul", "muladd", "shl", "shr", "floordiv", "mod", "sum")  # x86 has no such instruction for bytes
_UNSIGNED = (DType.u8, DType.u16, DType.u32)
_EACH_BYTE = 0x0101010101010101  # a product with it gathers the sum of a word's bytes in the top one


class Step(NamedTuple):
    """How to compute a value: by `op`, on operands that are first resized to `dtype`.

    Besides those of an `Apply`, there are "same" (the operand is the value), "sum" (a polynomial in the operands),
    "count" (1 where a bool holds) and "to_float".
    """

    op: str
    dtype: DType
    operands: tuple[Value, ...]
    bits: int  # demanded of each integer operand


def accumulator_type(core: Accumulation, least_bits: int) -> DType:
    """A narrow maximum or minimum is right only if it has a term."""
    if not core.dtype.is_integer:
        return core.dtype
    values = interval(core.args[0] if core.op in ("max", "min") else core)
    return min(core.dtype, narrowest(values, least_bits=least_bits) or core.dtype, key=lambda dtype: dtype.bits)


def run_type(core: Accumulation, terms: int, least_bits: int) -> DType:
    """One that holds so many terms of a sum, if that is narrower than its `accumulator_type`."""
    whole = accumulator_type(core, least_bits)
    if not isinstance(core, Reduce) or core.op != "sum" or not core.dtype.is_integer:
        return whole
    low, high = interval(core.args[0])
    part = narrowest((min(low * terms, 0), max(high * terms, 0)), least_bits=least_bits) or whole
    return min(whole, part, key=lambda dtype: dtype.bits)


class Widths:
    def __init__(self, demands: Iterable[tuple[Value, int]], is_vector: Callable[[Value], bool], least_bits: int):
        """No lane gets fewer than `least_bits`, which fill one register."""
        self.is_vector = is_vector
        self.least_bits = least_bits
        self.steps: dict[Value, Step] = {}  # a vector that has none is computed as it stands
        self.demands: dict[Value, int] = {}  # of every vector that is computed
        self._pending: list[tuple[int, int, Value]] = []
        for value, bits in demands:
            self._demand(value, bits)
        while self._pending:  # users come first
            self._visit(heapq.heappop(self._pending)[-1])

    def _demand(self, value: Value, bits: int) -> None:
        bits = min(bits, value.dtype.bits) if value.dtype.is_integer else value.dtype.bits
        if self.is_vector(value) and bits > self.demands.get(value, 0):
            self.demands[value] = bits
            heapq.heappush(self._pending, (-value.serial, bits, value))

    def _visit(self, value: Value) -> None:
        if step := self._step(value, self.demands[value]):
            self.steps[value] = step
            for operand in step.operands:
                self._demand(operand, step.bits)
            return
        self.steps.pop(value, None)
        if isinstance(value, Accumulation):
            for term in value.args:
                self._demand(term, accumulator_type(value, self.least_bits).bits)
        elif not isinstance(value, Load) and not self.compares_coordinates(value):
            for operand in value.args:
                self._demand(operand, operand.dtype.bits)

    def compares_coordinates(self, value: Value) -> bool:
        """Such a comparison holds in one run of lanes, which scalar code finds."""
        if not _is(value, *COMPARISONS) or value.args[0].dtype is not DType.i64:
            return False
        moving = [term for term in (Poly.of(value.args[0]) - value.args[1]).terms.items() if self._moves(term[0])]
        if len(moving) != 1:
            return False
        [(atoms, factor)] = moving
        return len(atoms) == 1 and isinstance(atoms[0], Leaf) and abs(factor) == 1

    def _moves(self, atoms: Iterable[Value]) -> bool:
        return any(map(self.is_vector, atoms))

    def _step(self, value: Value, demand: int) -> Step | None:
        if isinstance(value, Sum):
            return self._on_low_bits("sum", value, value.args, demand)
        if isinstance(value, Convert | Resize):
            return self._cast(value, demand)
        if not isinstance(value, Apply) or not value.args[-1].dtype.is_integer:
            return None
        if value.op in COMPARISONS:
            return self._comparison(value)
        if step := self._needless_clamp(value, demand) or self._one_instruction(value):
            return step
        if value.op in _LOW_BITS_ONLY:
            return self._on_low_bits(value.op, value, value.args, demand)
        if value.op in ("shl", "shr") and isinstance(count := value.args[1], Constant) and count.value >= 0:
            return self._shift(value, int(count.value), demand)
        if value.op in _WHOLE_OPERANDS and holds(value.dtype, _widened(value)):
            return self._on_whole(value.op, value.args, _widened(value))
        return None

    def _type(self, op: str, value: Value, demand: int) -> DType:
        """One that is exact, or else has the low bits."""
        least = max(self.least_bits, 16 if op in _NEEDS_16_BITS else 8)
        exact = narrowest(interval(value), least_bits=least) or value.dtype
        low_bits = narrowest((0, 2**demand - 1), least_bits=least) or value.dtype
        return min(value.dtype, exact, low_bits, key=lambda dtype: dtype.bits)

    def _on_low_bits(self, op: str, value: Value, operands: tuple[Value, ...], demand: int) -> Step:
        dtype = self._type(op, value, demand)
        if op == "mul" and dtype is DType.u64 and holds(DType.u32, *map(interval, operands)):
            op, demand = "multiply_halves", 64
        return Step(op, dtype, operands, min(demand, dtype.bits))

    def _on_whole(self, op: str, operands: tuple[Value, ...], *more: tuple[int, int]) -> Step | None:
        least = max(self.least_bits, 16 if op in _NEEDS_16_BITS else 8)
        dtype = narrowest(*map(interval, operands), *more, least_bits=min(least, operands[0].dtype.bits))
        return Step(op, dtype, operands, dtype.bits) if dtype else None

    def _shift(self, value: Apply, count: int, demand: int) -> Step | None:
        if value.op == "shl":
            dtype, bits = self._type("shl", value, demand), demand
        else:
            dtype, bits = self._type("shr", value.args[0], min(demand + count, 64)), demand + count
        return Step(value.op, dtype, value.args, min(bits, dtype.bits)) if count < dtype.bits else None

    def _cast(self, value: Convert | Resize, demand: int) -> Step | None:
        [source] = value.args
        to = value.to if isinstance(value, Convert) else value.dtype
        if source.dtype.is_float or to is DType.bool or (isinstance(value, Convert) and value.bits_of):
            return None
        if to.is_float:
            is_wide = source.dtype.is_integer and source.dtype is not DType.i32
            if is_wide and holds(DType.i32, interval(source)):
                return Step("to_float", DType.i32, (source,), 32)
            return None
        if source.dtype is DType.bool:
            return Step("count", self._type("count", value, demand), (source,), 1)
        if demand <= to.bits or holds(to, interval(source)):
            return Step("same", self._type("same", value, demand), (source,), demand)
        return Step("same", to, (source,), to.bits)

    def _comparison(self, value: Apply) -> Step | None:
        if self.compares_coordinates(value):
            return None
        sides = value.args
        a, b = map(Poly.of, sides)
        if sides[0].dtype is DType.i64 and holds(DType.i64, poly_interval(a), poly_interval(b)):
            # With the scalars on a side of their own, a loaded index is compared as it is.
            terms = (a - b).terms.items()
            left = Poly({atoms: factor for atoms, factor in terms if self._moves(atoms) and factor > 0})
            right = Poly({atoms: -factor for atoms, factor in terms if self._moves(atoms) and factor < 0})
            if left.terms:
                right = left - (a - b)
            else:
                left = right + a - b
            if holds(DType.i32, poly_interval(left), poly_interval(right)):
                sides = value_of(left), value_of(right)
        return self._on_whole(value.op, sides) if any(map(self.is_vector, sides)) else None

    def _needless_clamp(self, value: Apply, demand: int) -> Step | None:
        if value.op in ("minimum", "maximum"):
            for low, high in (value.args, value.args[::-1]):
                kept = low if value.op == "minimum" else high
                if interval(low)[1] <= interval(high)[0] and self.is_vector(kept):
                    return Step("same", self._type("same", value, demand), (kept,), demand)
        return None

    def _one_instruction(self, value: Apply) -> Step | None:
        """The forms that CPUs do in lanes no wider than the operands'."""
        first, last = _unclamped(value.args[0]), value.args[-1]
        number = last.value if isinstance(last, Constant) else None
        if (value.op, value.dtype, number) == ("shr", DType.u64, 56) and (word := _with_small_bytes(value.args[0])):
            return Step("sum_bytes", DType.u64, (word,), 64)
        for dtype in (dtype for dtype in _UNSIGNED if dtype.bits < value.dtype.bits):
            op, operands = "", first.args
            if value.op == "shr" and number == dtype.bits > 8 and _is(first, "mul"):
                op = "multiply_high"
            elif dtype.bits < self.least_bits or dtype is DType.u32:
                continue
            elif value.op == "minimum" and number == dtype.limits[1] and _is(first, "add"):
                op = "add_saturated"
            elif value.op == "maximum" and number == 0 and _is(first, "sub"):
                op = "subtract_saturated"
            elif value.op == "abs" and _is(first, "sub"):
                op = "absolute_difference"
            elif (value.op, number) in (("shr", 1), ("floordiv", 2)) and _is_sum_plus_one(first):
                op, operands = "average", first.args[0].args
            is_exact = interval(first) != first.dtype.limits
            if op and is_exact and dtype.bits >= self.least_bits and holds(dtype, *map(interval, operands)):
                return Step(op, dtype, operands, dtype.bits)
        return None


def _is(value: Value, *ops: str) -> TypeGuard[Apply]:
    return isinstance(value, Apply) and value.op in ops


def _is_sum_plus_one(value: Value) -> bool:
    return _is(value, "add") and _is(value.args[0], "add") and interval(value.args[1]) == (1, 1)


def _with_small_bytes(product: Value) -> Value | None:
    """The `word` of `word * _EACH_BYTE`, if a mask keeps the sum of its bytes from carrying."""
    word, factor = _with_constant(product, "mul")
    _, mask = _with_constant(word, "and")
    return word if factor == _EACH_BYTE and mask is not None and sum(mask.to_bytes(8, "little")) < 256 else None


def _with_constant(value: Value, op: str) -> tuple[Value, int | None]:
    """The operands of a commutative operation, if one is a constant."""
    if _is(value, op):
        for other, number in (value.args, value.args[::-1]):
            if isinstance(number, Constant):
                return other, int(number.value)
    return value, None


def _unclamped(value: Value) -> Value:
    """Without a `maximum` that changes nothing, as `clamp(a + b, 0, 255)` has."""
    if _is(value, "maximum") and interval(value.args[0])[0] >= interval(value.args[1])[1]:
        return value.args[0]
    return value


def _widened(value: Apply) -> tuple[int, int]:
    """An interval for the result, in which the magnitude of the least number does not wrap."""
    low, high = interval(value.args[0])
    may_negate = value.op == "abs" or (value.op == "floordiv" and interval(value.args[1])[0] < 0)
    return (min(low, -high), max(high, -low)) if may_negate else interval(value)
