"""Numbers that note what is done with them, so that one run of some Python stands for all runs that decide alike.

A symbol has a value, and acts like it. Arithmetic on it adds a formula, and a comparison narrows the range in which a
formula must stay: after `2 * n < 30` was true, `2 * n` is at most 29. For any inputs that keep every formula in its
range, the same Python would take the same branches. `int(n)` is safe too: it narrows `n` to one value.

A symbol cannot be hashed, so no cache keeps one. `isinstance` takes it for the number that it stands for.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

_LEAST, _GREATEST = -(2**63), 2**63 - 1


class Untraceable(BaseException):
    """The code did something that formulas cannot stand for. `except Exception` must not hide that."""


def bits_of(number: float) -> int:
    bits: int = struct.unpack("q", struct.pack("d", number))[0]
    return bits


_OPERATIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
    "float": lambda number, _: bits_of(number),
}


@dataclass(slots=True, eq=False)
class Formula:
    """One step of 64-bit arithmetic. An input above the greatest i64 has a range above it, and allows no arithmetic."""

    formulas: Formulas
    position: int
    op: str  # "input", "constant" or one of `_OPERATIONS`
    operands: tuple[int, ...]  # the positions of earlier formulas
    value: int
    low: int
    high: int

    def is_below(self, limit: int) -> bool:
        if self.value < limit:
            self.high = min(self.high, limit - 1)
            return True
        self.low = max(self.low, limit)
        return False

    def equals(self, number: int) -> bool:
        return not self.is_below(number) and self.is_below(number + 1)

    def pin(self) -> int:
        self.low = self.high = self.value
        return self.value


class Formulas:
    """All that one run has computed, in order. The inputs come first."""

    def __init__(self) -> None:
        self.steps: list[Formula] = []
        self._known: dict[tuple[object, ...], Formula] = {}

    def input(self, value: int) -> Formula:
        return self._append("input", (), value)

    def of(self, number: Any) -> Formula:
        """The formula for a symbol, an integer, or a float's bits."""
        if isinstance(number, Symbol | FloatSymbol):
            return number.formula
        value = bits_of(number) if isinstance(number, float) else int(number)
        if ("constant", value) not in self._known:
            self._known["constant", value] = self._append("constant", (), value)
        return self._known["constant", value]

    def apply(self, op: str, a: Any, b: Any) -> Formula:
        left, right = self.of(a), self.of(b)
        key = (op, left.position, right.position)
        if key not in self._known:
            value = _OPERATIONS[op](left.value, right.value)
            if not all(_LEAST <= one <= _GREATEST for one in (left.value, right.value, value)):
                raise Untraceable
            self._known[key] = self._append(op, key[1:], value)
        return self._known[key]

    def _append(self, op: str, operands: tuple[int, ...], value: int) -> Formula:
        low, high = (_LEAST, _GREATEST) if value <= _GREATEST else (_GREATEST + 1, 2**64 - 1)
        self.steps.append(Formula(self, len(self.steps), op, operands, value, low, high))
        return self.steps[-1]


class _Number:
    __slots__ = ("formula", "kind")
    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None  # a NumPy scalar on the left of an operator then leaves it to us

    def __init__(self, formula: Formula, kind: type) -> None:
        self.formula = formula
        self.kind = kind  # Python's type, or one of NumPy's

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.kind)

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Untraceable


def _arithmetic(op: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return lambda self, other: combine(op, self, other), lambda self, other: combine(op, other, self)


def _comparison(test: Callable[[Any, Any], bool], decide: Callable[[Formula, int], bool]) -> Any:
    def compare(self: Symbol, other: Any) -> Any:
        other = _simplified(other)
        if isinstance(other, Symbol):
            return test(self - other, 0)
        if isinstance(other, int | np.integer):
            return decide(self.formula, int(other))
        if isinstance(other, float) and math.isinf(other):
            return test(0, other)
        return test(int(self), other) if isinstance(other, float | np.floating) else NotImplemented

    return compare


class Symbol(_Number):
    """Stands for an integer."""

    __slots__ = ()

    __add__, __radd__ = _arithmetic("add")
    __sub__, __rsub__ = _arithmetic("sub")
    __mul__, __rmul__ = _arithmetic("mul")
    __floordiv__, __rfloordiv__ = _arithmetic("floordiv")
    __mod__, __rmod__ = _arithmetic("mod")

    __lt__ = _comparison(operator.lt, Formula.is_below)
    __le__ = _comparison(operator.le, lambda formula, limit: formula.is_below(limit + 1))
    __gt__ = _comparison(operator.gt, lambda formula, limit: not formula.is_below(limit + 1))
    __ge__ = _comparison(operator.ge, lambda formula, limit: not formula.is_below(limit))
    __eq__ = _comparison(operator.eq, Formula.equals)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __index__(self) -> int:
        return self.formula.pin()

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)


class FloatSymbol(_Number):
    """Stands for a float, by its bits. It can be passed on, and tested for equality."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, _Number) or not isinstance(other, int | float) or float(other) != other:
            return float(self) == other
        if other == 0:
            return self.formula.equals(bits_of(0.0)) or self.formula.equals(bits_of(-0.0))
        return self.formula.equals(bits_of(other))

    def __float__(self) -> float:
        number: float = struct.unpack("d", struct.pack("q", self.formula.pin()))[0]
        return number


def _simplified(number: Any) -> Any:
    """A symbol that can have only one value is that value."""
    if isinstance(number, Symbol) and number.formula.low == number.formula.high:
        return number.formula.value
    return number


def combine(op: str, a: Any, b: Any) -> Any:
    """One of `_OPERATIONS` on integers or symbols. Its "min" and "max", unlike Python's, take no branch."""
    if not all(isinstance(one, int) for one in (a, b)):  # a float, or one of NumPy's integers, which wrap
        if not all(isinstance(one, int | float | np.number) for one in (a, b)):
            return NotImplemented
        return _OPERATIONS[op](*(one.kind(int(one)) if isinstance(one, Symbol) else one for one in (a, b)))
    a, b = _simplified(a), _simplified(b)
    if not isinstance(a, Symbol) and not isinstance(b, Symbol):
        return _OPERATIONS[op](a, b)
    if op in ("add", "mul") and not isinstance(a, Symbol):
        a, b = b, a
    if not isinstance(b, Symbol):
        if (op, b) in (("add", 0), ("sub", 0), ("mul", 1), ("floordiv", 1)):
            return a
        if (op, b) in (("mul", 0), ("mod", 1)):
            return 0
    formulas = (a if isinstance(a, Symbol) else b).formula.formulas
    return Symbol(formulas.apply(op, a, b), int)


def as_int(number: Any) -> Any:
    """`int(number)`, which leaves a symbol free."""
    return Symbol(number.formula, int) if isinstance(number, Symbol) else int(number)


def as_float(number: Any) -> Any:
    """`float(number)`, which leaves a symbol free."""
    if isinstance(number, Symbol):
        return FloatSymbol(number.formula.formulas.apply("float", number, 0), float)
    return FloatSymbol(number.formula, float) if isinstance(number, FloatSymbol) else float(number)


def pinned(number: Any) -> Any:
    """The plain number, where it goes into compiled code or a cache."""
    if isinstance(number, Symbol):
        return int(number)
    return float(number) if isinstance(number, FloatSymbol) else number
