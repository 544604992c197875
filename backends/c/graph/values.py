"""Immutable values, and polynomials over the i64 ones. Make them through `algebra`, which folds and shares them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, TypeAlias

from tilewright.dsl.diagnostics import Span
from tilewright.dsl.ir import Number
from tilewright.dsl.types import DType

# A place in the program: a statement's index, then an arm and an index for each block entered. Sorts in program order.
# Places hold until the `fuse` pass, so a pass before it replaces statements and never adds or removes one.
Place: TypeAlias = tuple[int, ...]

LARGE = 256  # the estimate for a size that is not known to be short

# Proofs take sizes and coordinates to be those of real memory. Several sizes in one product are taken to be the
# dimensions of one tensor, so each further one adds little.
SIZE_BITS = 36
_FURTHER_SIZE_BITS = 3
_BOUNDED_BITS = 60  # leaves room in i64 for a sum of several such numbers

_serials = itertools.count()


class Value:
    """A scalar, a tile over `axes` or, once a nest's axes are bound to loops, a vector over `lane`."""

    def __init__(self, dtype: DType, args: tuple[Value, ...] = ()) -> None:
        self.dtype = dtype
        self.args = args
        self.serial = next(_serials)  # operands come first
        self.name = ""
        self.span: Span | None = None  # where the source first computes it
        self.axes: tuple[Axis, ...] = merged(*(arg.axes for arg in args))
        self.leaves: frozenset[Value] = frozenset().union(*(arg.leaves for arg in args))
        self.lane: Lane | None = next((arg.lane for arg in args if arg.lane), None)
        self.place: Place = max((arg.place for arg in args), default=())  # the earliest at which it can be computed
        self.depth: int = 1 + max((arg.depth for arg in args), default=0)
        self.reads: bool = any(arg.reads for arg in args)  # from memory
        self.mutable: bool = any(arg.mutable for arg in args)  # it reads a variable that is assigned again
        self.bits = math.inf  # a bound on the magnitude of an i64
        self.interval: tuple[int, int] | None = None  # kept by `intervals.interval`

    @property
    def bounded(self) -> bool:
        """Whether it is so far from the ends of i64 that sums of it do not wrap."""
        return self.bits <= _BOUNDED_BITS


class Constant(Value):
    def __init__(self, dtype: DType, value: Number) -> None:
        super().__init__(dtype)
        self.value = value


class Leaf(Value):
    """A value that is not computed from others. `low` and `high` are inclusive, and mention only earlier values."""

    def __init__(self, name: str, dtype: DType, low: Poly | None, high: Poly | None) -> None:
        super().__init__(dtype)
        self.name = name
        self.low = low
        self.high = high
        self.never_negative = False  # whatever `low` says
        self.leaves = frozenset([self])
        self.is_size = False
        if low is not None and high is not None:
            self.bits = max(low.bits, high.bits)


class Symbol(Leaf):
    """A C variable."""

    def __init__(self, name: str, dtype: DType = DType.i64, low: Poly | None = None, high: Poly | None = None) -> None:
        super().__init__(name, dtype, low, high)
        self.hint = LARGE
        self.most: int | None = None  # a bound that the variant promises
        self.promised: tuple[int, int] | None = None  # and its least and greatest value, however far apart
        self.multiple = 1  # a known divisor
        self.definition: Value | None = None  # what it is set to, if that happens once

    @staticmethod
    def size(name: str, low: Poly | None = None) -> Symbol:
        """A size, a stride, or a position within a size."""
        symbol = Symbol(name, low=low)
        symbol.bits, symbol.is_size = SIZE_BITS, True
        return symbol

    @staticmethod
    def variable(name: str, dtype: DType = DType.i64, lane: Lane | None = None) -> Symbol:
        """One that is assigned again, so that nothing computed from it may be moved or used twice."""
        symbol = Symbol(name, dtype)
        symbol.mutable, symbol.lane = True, lane
        return symbol

    @staticmethod
    def cursor(name: str) -> Symbol:
        """A variable that holds a position or a count."""
        symbol = Symbol.size(name)
        symbol.mutable = True
        return symbol


class Axis(Leaf):
    """An axis, and the tile of its coordinates. `stop` is never below `start`.

    Of its extent, `fixed` is the value if that is known now, `most` is a bound if there is one, and `hint` is a guess.
    """

    def __init__(self, name: str, start: Poly, stop: Poly, hint: int, most: int | None = None) -> None:
        super().__init__(name, DType.i64, start, stop - 1)
        self.axes = (self,)
        self.start = start
        self.stop = stop
        extent = (stop - start).constant
        self.fixed = None if extent is None else max(extent, 0)
        self.hint = hint if self.fixed is None else self.fixed
        self.most = most if self.fixed is None else self.fixed
        self.picked = False  # it is a tile whose size the compiler picks
        self.widens: Axis | None = None  # the axis of which it is a copy with a margin

    @property
    def extent(self) -> Poly:
        return self.stop - self.start

    @property
    def longest(self) -> float:
        """A bound on the extent, also where only the variant's promise of a short size gives one."""
        if self.most is not None:
            return self.most
        size = self.extent.atom
        if isinstance(size, Symbol) and size.most is not None:
            return size.most
        return math.inf

    @property
    def is_unbounded(self) -> bool:
        """Whether only the arguments of a call limit its extent."""
        return self.longest == math.inf and not self.picked


class Lane(Leaf):
    """A lane's number. With a `count`, only that many lanes are real."""

    def __init__(self, lanes: int, count: Symbol | None = None) -> None:
        super().__init__("lane", DType.i64, Poly.of(0), Poly.of(lanes - 1))
        self.lanes = lanes
        self.count = count
        self.lane = self


class Sum(Value):
    def __init__(self, poly: Poly) -> None:
        super().__init__(DType.i64, poly.atoms)
        self.poly = poly


class Apply(Value):
    def __init__(self, op: str, dtype: DType, args: tuple[Value, ...]) -> None:
        super().__init__(dtype, args)
        self.op = op
        if dtype is DType.i64 and op in ("where", "floordiv", "mod", "minimum", "maximum", "abs"):
            bits = [self._operand_bits(arg) for arg in args[-2:]]
            self.bits = max(bits)
            if op == "floordiv" and self.bounded:
                self.bits = bits[0]
            elif op == "mod" and self.bounded:
                self.bits = bits[1]

    def _operand_bits(self, arg: Value) -> float:
        """In a clamp, the inner operation limits the side that the outer one leaves open."""
        if isinstance(arg, Apply) and {self.op, arg.op} == {"minimum", "maximum"}:
            return min(Poly.of(side).bits for side in arg.args)
        return Poly.of(arg).bits


class Convert(Value):
    """A cast to `to`; with `bits_of`, the bits of the operand as that type."""

    def __init__(self, value: Value, to: DType, bits_of: DType | None) -> None:
        super().__init__(to.compute, (value,))
        self.to = to
        self.bits_of = bits_of
        self.bits = math.inf if value.dtype.is_float else value.dtype.bits


class Resize(Value):
    """An integer in lanes of another width, even of 8 or 16 bits. It keeps the low bits, or extends by its sign."""

    def __init__(self, value: Value, dtype: DType) -> None:
        super().__init__(dtype, (value,))


class Accumulation(Value):
    """Combines elements along `over`. `op` is one of the IR's reductions, or "dot", which has two operands."""

    def __init__(self, op: str, args: tuple[Value, ...], over: tuple[Axis, ...]) -> None:
        super().__init__(args[0].dtype, args)
        self.op = op
        self.over = over
        self.place = max([self.place, *(axis.place for axis in over)])
        self.leaves |= frozenset(over)


class Reduce(Accumulation):
    """Gives only the last result, so it lacks the axes that it runs over."""

    def __init__(self, op: str, args: tuple[Value, ...], over: tuple[Axis, ...]) -> None:
        super().__init__(op, args, over)
        self.axes = without(self.axes, over)


class Scan(Accumulation):
    """Gives the result so far at each coordinate of the one axis that it runs over."""

    def __init__(self, op: str, args: tuple[Value, ...], over: tuple[Axis, ...]) -> None:
        super().__init__(op, args, over)
        self.axes = merged(self.axes, over)


class ReversedScan(Scan):
    """Runs from the last coordinate to the first."""


class Sort(Scan):
    """Like any scan, it keeps its axis and needs all of it. It goes from one buffer of keys straight to another."""


class Across(Value):
    """Works across the lanes of a vector.

    "fold" combines them by `op` into a scalar, "prefix" combines each with those before it; "last" repeats the last.
    """

    def __init__(self, kind: Literal["fold", "prefix", "last"], op: str, vector: Value) -> None:
        super().__init__(vector.dtype, (vector,))
        self.kind = kind
        self.op = op
        if kind == "fold":
            self.lane = None


def varying(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    """Those that may have more than one coordinate."""
    return tuple(axis for axis in axes if axis.fixed != 1)


def likely_points(axes: Iterable[Axis]) -> int:
    return math.prod(axis.hint for axis in axes)


def most_points(axes: Iterable[Axis]) -> float:
    return math.prod(math.inf if axis.most is None else axis.most for axis in axes)


def point_count(axes: Iterable[Axis]) -> Poly:
    return product(axis.extent for axis in axes)


def merged(*groups: Iterable[Axis]) -> tuple[Axis, ...]:
    return tuple(sorted({axis for group in groups for axis in group}, key=by_serial))


def without(axes: Iterable[Axis], removed: Iterable[Axis]) -> tuple[Axis, ...]:
    gone = set(removed)
    return tuple(axis for axis in axes if axis not in gone)


def by_serial(value: Value) -> int:
    return value.serial


def walk(roots: Iterable[Value], children: Callable[[Value], Iterable[Value]] = lambda v: v.args) -> Iterator[Value]:
    """Each value under `roots`, once."""
    stack = list(roots)[::-1]
    seen: set[Value] = set()
    while stack:
        value = stack.pop()
        if value not in seen:
            seen.add(value)
            yield value
            stack += children(value)


def wrap(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


Monomial: TypeAlias = tuple[Value, ...]


class Poly:
    """A sum of products of i64 values, its atoms. Like i64 itself, it wraps."""

    __slots__ = ("_bits", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._bits: float | None = None

    @staticmethod
    def of(value: Poly | Value | int) -> Poly:
        if isinstance(value, Poly):
            return value
        if isinstance(value, int):
            return Poly({(): value} if value else {})
        if isinstance(value, Sum):
            return value.poly
        if isinstance(value, Constant):
            return Poly.of(int(value.value))
        return Poly({(value,): 1})

    @staticmethod
    def total(terms: Iterable[tuple[Monomial, int]]) -> Poly:
        sums: dict[Monomial, int] = {}
        for monomial, factor in terms:
            sums[monomial] = sums.get(monomial, 0) + factor
        return Poly({monomial: wrapped for monomial, factor in sums.items() if (wrapped := wrap(factor))})

    def __add__(self, other: Poly | Value | int) -> Poly:
        return Poly.total(itertools.chain(self.terms.items(), Poly.of(other).terms.items()))

    def __neg__(self) -> Poly:
        return Poly({monomial: wrap(-factor) for monomial, factor in self.terms.items()})

    def __sub__(self, other: Poly | Value | int) -> Poly:
        return self + -Poly.of(other)

    def __mul__(self, other: Poly | Value | int) -> Poly:
        others = Poly.of(other).terms.items()
        return Poly.total(
            (tuple(sorted(a + b, key=by_serial)) if a and b else a + b, x * y)
            for a, x in self.terms.items()
            for b, y in others
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    @property
    def constant(self) -> int | None:
        if len(self.terms) > 1:
            return None
        return self.terms.get(()) if self.terms else 0

    @property
    def atom(self) -> Value | None:
        """The atom that this is, if it is nothing more."""
        if len(self.terms) == 1:
            [(monomial, factor)] = self.terms.items()
            if factor == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    @property
    def atoms(self) -> tuple[Value, ...]:
        return tuple(sorted({atom for monomial in self.terms for atom in monomial}, key=by_serial))

    @property
    def axes(self) -> tuple[Axis, ...]:
        return merged(*(atom.axes for monomial in self.terms for atom in monomial))

    @property
    def leaves(self) -> frozenset[Value]:
        return frozenset().union(*(atom.leaves for monomial in self.terms for atom in monomial))

    @property
    def bits(self) -> float:
        if self._bits is None:
            self._bits = max((_product_bits(*term) for term in self.terms.items()), default=0)
        return self._bits

    @property
    def bounded(self) -> bool:
        return self.bits <= _BOUNDED_BITS

    @property
    def exact(self) -> bool:
        """Whether computing this in i64 gives its true value."""
        return self.bounded or self.atom is not None or self.constant is not None

    @property
    def reads(self) -> bool:
        return any(atom.reads for monomial in self.terms for atom in monomial)

    def part(self, leaves: Iterable[Value]) -> Poly:
        """The terms that depend on one of `leaves`."""
        wanted = frozenset(leaves)
        return Poly({m: f for m, f in self.terms.items() if any(not wanted.isdisjoint(atom.leaves) for atom in m)})

    def slope(self, atom: Value) -> Poly | None:
        """What this grows by when `atom` grows by one, or None if that is not the same everywhere."""
        terms = {}
        for monomial, factor in self.terms.items():
            rest = tuple(other for other in monomial if other is not atom)
            if len(rest) < len(monomial) - 1 or any(atom in other.leaves for other in rest):
                return None
            if len(rest) < len(monomial):
                terms[rest] = factor
        return Poly(terms)

    def constant_slope(self, atom: Value) -> int | None:
        slope = self.slope(atom)
        return None if slope is None else slope.constant

    def map(self, replace: Callable[[Value], Value]) -> Poly:
        terms: list[tuple[Monomial, int]] = []
        for monomial, factor in self.terms.items():
            atoms = tuple(replace(atom) for atom in monomial)
            if atoms == monomial:
                terms.append((monomial, factor))
            else:
                terms += product(atoms, factor).terms.items()
        return Poly.total(terms)


def _product_bits(atoms: Monomial, factor: int) -> float:
    sizes = sorted({atom for atom in atoms if _is_size(atom)}, key=lambda atom: atom.bits)
    if all(atom in sizes for atom in atoms if atom.bits >= SIZE_BITS):
        sizes = sizes[:-1]  # one large factor counts in full
    credit = sum(min(atom.bits, SIZE_BITS) - _FURTHER_SIZE_BITS for atom in sizes)
    return math.log2(abs(factor)) + sum(atom.bits for atom in atoms) - credit


def _is_size(atom: Value) -> bool:
    return not atom.reads and all(isinstance(leaf, Leaf) and leaf.is_size for leaf in atom.leaves)


def product(factors: Iterable[Poly | Value], first: int = 1) -> Poly:
    result = Poly.of(first)
    for factor in factors:
        result *= factor
    return result


ZERO = Poly.of(0)
ONE = Poly.of(1)
