"""Indices: sums of atoms, each times a size. Views are arithmetic on them, which mostly cancels out.

A reshape divides an index and takes its remainder. When the tensor's strides then multiply the two, they join again.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from tilewright.torch.compiler import sizes
from tilewright.torch.compiler.nodes import Node
from tilewright.torch.compiler.sizes import Shape, Size, at_most, normal


class Atom(Node):
    @cached_property
    def rank(self) -> str:
        """Orders the terms of a sum, in the same way in every process."""
        raise NotImplementedError

    @property
    def bounds(self) -> tuple[Size, Size]:
        """Its least and its greatest value."""
        return 0, normal(self.extent - 1)  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False)
class Axis(Atom):
    number: int
    extent: Size

    @cached_property
    def rank(self) -> str:
        return f"{self.number:04}"


@dataclass(frozen=True, eq=False)
class Division(Atom):
    """A quotient or a remainder, as in Python."""

    operator: str
    index: Index
    divisor: Size

    @property
    def children(self) -> tuple[Index]:
        return (self.index,)

    def rebuilt(self, children: list[Any]) -> Index:
        return (quotient if self.operator == "//" else remainder)(children[0], self.divisor)

    @cached_property
    def rank(self) -> str:
        return f"{self.index.rank} {self.operator == '%'} {self.divisor}"

    @property
    def bounds(self) -> tuple[Size, Size]:
        if self.operator == "%":
            return 0, normal(self.divisor - 1)
        low, high = self.index.bounds
        return sizes.floor_divide(low, self.divisor), sizes.floor_divide(high, self.divisor)


@dataclass(frozen=True, eq=False)
class Guarded(Atom):
    """An index that may lie outside its extent, as in padding. What is computed from it there is thrown away."""

    index: Index
    extent: Size

    @property
    def children(self) -> tuple[Index]:
        return (self.index,)

    def rebuilt(self, children: list[Any]) -> Index:
        return guarded(children[0], self.extent)

    @cached_property
    def rank(self) -> str:
        return f"{self.index.rank} in {self.extent}"


@dataclass(frozen=True, eq=False)
class Indirect(Atom):
    """An index that is computed from data. The kernel checks it against the extent."""

    value: Node
    extent: Size

    @property
    def children(self) -> tuple[Node]:
        return (self.value,)

    def rebuilt(self, children: list[Any]) -> Index:
        return Index.of(Indirect(children[0], self.extent))

    @cached_property
    def rank(self) -> str:
        return " ".join([*(axis.rank for axis in self.find(Axis)), str(len(self.parts)), str(self.extent)])


Terms: TypeAlias = Iterable[tuple[Atom, Size]]


@dataclass(frozen=True, eq=False)
class Index(Node):
    terms: tuple[tuple[Atom, Size], ...]
    constant: Size

    @staticmethod
    def of(value: Atom | Size) -> Index:
        if isinstance(value, Index):
            return value
        return Index(((value, 1),), 0) if isinstance(value, Atom) else Index((), normal(value))

    @property
    def children(self) -> tuple[Atom, ...]:
        return tuple(atom for atom, _ in self.terms)

    def rebuilt(self, children: list[Any]) -> Index:
        return weighted(children, [factor for _, factor in self.terms], self.constant)

    @property
    def atom(self) -> Atom | None:
        """The atom that is all of this index."""
        if len(self.terms) == 1 and self.terms[0][1] == 1 and self.constant == 0:
            return self.terms[0][0]
        return None

    @cached_property
    def rank(self) -> str:
        return " ".join([*(f"{atom.rank} {factor}" for atom, factor in self.terms), str(self.constant)])

    @cached_property
    def bounds(self) -> tuple[Size, Size]:
        low = high = self.constant
        for atom, factor in self.terms:
            least, greatest = atom.bounds
            if not at_most(0, factor):
                ends = factor * least, factor * greatest
                low, high = low + sizes.minimum(*ends), high + sizes.maximum(*ends)
            else:
                low, high = low + factor * least, high + factor * greatest
        return normal(low), normal(high)

    def is_within(self, extent: Size) -> bool:
        if self.atom is not None and getattr(self.atom, "extent", None) == extent:
            return True
        return at_most(0, self.bounds[0]) and at_most(self.bounds[1] + 1, extent)

    def factor_of(self, atom: Atom) -> Size:
        return dict(self.terms).get(atom, 0)

    def __add__(self, other: Index | Size) -> Index:
        return weighted([self, other], [1, 1])

    def __sub__(self, other: Index | Size) -> Index:
        return weighted([self, other], [1, -1])

    def __mul__(self, factor: Size) -> Index:
        return weighted([self], [factor])


ZERO = Index.of(0)


def weighted(indices: Sequence[Index | Atom | Size], factors: Sequence[Size], constant: Size = 0) -> Index:
    """The sum of the indices, each times its factor."""
    totals: dict[Atom, Size] = {}
    for one, factor in zip(indices, factors, strict=True):
        index = Index.of(one)
        constant += index.constant * factor
        for atom, own in index.terms:
            totals[atom] = normal(totals.get(atom, 0) + own * factor)
    terms = {atom: factor for atom, factor in totals.items() if factor != 0}
    return _rejoined(terms, constant) or Index(tuple(sorted(terms.items(), key=_rank)), normal(constant))


def _rank(term: tuple[Atom, Size]) -> str:
    return term[0].rank


def _rejoined(terms: dict[Atom, Size], constant: Size) -> Index | None:
    """Puts `x` for `x // n * n + x % n`, and `x % (m * n)` for `x // n % m * n + x % n`."""
    for low, factor in terms.items():
        if not isinstance(low, Division) or low.operator != "%":
            continue
        upper, wanted = quotient(low.index, low.divisor), normal(factor * low.divisor)
        for high in [atom for atom in terms if terms[atom] == wanted and isinstance(atom, Division)]:
            if high is upper.atom:
                joined = low.index
            elif high.operator == "%" and high.index is upper:
                joined = remainder(low.index, normal(low.divisor * high.divisor))
            else:
                continue
            rest = [atom for atom in terms if atom is not low and atom is not high]
            return weighted([joined, *rest], [factor, *map(terms.get, rest)], constant)
    return None


def _divided(index: Index, divisor: Size) -> tuple[Index, Index]:
    """`whole` and `rest` such that the index is `whole * divisor + rest`."""
    atoms, ratios = index.children, [sizes.divide(factor, divisor) or 0 for _, factor in index.terms]
    if sizes.is_symbolic(index.constant) or sizes.is_symbolic(divisor):
        constant = sizes.divide(index.constant, divisor) or 0
    else:
        constant = index.constant // divisor
    left = tuple(term for term, ratio in zip(index.terms, ratios) if ratio == 0)
    return weighted(atoms, ratios, constant), Index(left, normal(index.constant - constant * divisor))


def _cancelled(index: Index, divisor: Size) -> tuple[Size, Index, Index] | None:
    """A factor `k` of the divisor, with `high` and `0 <= low < k` such that the index is `high * k + low`."""
    for _, factor in index.terms:
        if factor != 1 and at_most(1, factor) and sizes.divide(divisor, factor) is not None:
            high, low = _divided(index, factor)
            if low.is_within(factor):
                return factor, high, low
    return None


def quotient(index: Index, divisor: Size) -> Index:
    if divisor == 0:  # in an empty tensor
        return ZERO
    whole, rest = _divided(index, divisor)
    if rest.is_within(divisor):
        return whole
    if found := _cancelled(rest, divisor):
        return whole + quotient(found[1], sizes.divide(divisor, found[0]))
    if isinstance(inner := rest.atom, Division):
        if inner.operator == "//":
            return whole + quotient(inner.index, normal(inner.divisor * divisor))
        if (ratio := sizes.divide(inner.divisor, divisor)) is not None:
            return whole + remainder(quotient(inner.index, divisor), ratio)
    return whole + Division("//", rest, divisor)


def remainder(index: Index, divisor: Size) -> Index:
    if divisor == 0:
        return ZERO
    _, rest = _divided(index, divisor)
    if rest.is_within(divisor):
        return rest
    if found := _cancelled(rest, divisor):
        factor, high, low = found
        return weighted([remainder(high, sizes.divide(divisor, factor)), low], [factor, 1])
    inner = rest.atom
    if isinstance(inner, Division) and inner.operator == "%" and sizes.divide(inner.divisor, divisor) is not None:
        return remainder(inner.index, divisor)
    return Index.of(Division("%", rest, divisor))


def guarded(index: Index, extent: Size) -> Index:
    return index if index.is_within(extent) else Index.of(Guarded(index, extent))


def identity(shape: Shape, first: int = 0) -> list[Index]:
    """An axis for each dimension, numbered from `first`. A dimension of size 1 needs none."""
    return [ZERO if size == 1 else Index.of(Axis(first + dim, size)) for dim, size in enumerate(shape)]


def axes_of(shape: Shape, first: int = 0) -> tuple[Axis, ...]:
    return tuple(Axis(first + dim, size) for dim, size in enumerate(shape) if size != 1)


def count(axes: Iterable[Axis]) -> Size:
    """Of the points that the axes span."""
    return sizes.product(axis.extent for axis in axes)


def flatten(index: Sequence[Index], shape: Shape) -> Index:
    """The position of an element in logical order."""
    return weighted(index, sizes.dense_strides(shape))


def unflatten(position: Index, shape: Shape) -> list[Index]:
    index = []
    for size in reversed(shape[1:]):
        index.append(remainder(position, size))
        position = quotient(position, size)
    return [position, *reversed(index)][: len(shape)]


def as_digits(index: Index, extent: Size) -> list[Axis] | None:
    """The axes, from the outermost, if the index is the flat position along them and covers the extent."""
    axes: list[Axis] = []
    remaining, weight = dict(index.terms), 1
    while remaining:
        axis = next((atom for atom, factor in remaining.items() if factor == weight), None)
        if not isinstance(axis, Axis):
            return None
        del remaining[axis]
        axes.insert(0, axis)
        weight = normal(weight * axis.extent)
    return axes if index.constant == 0 and weight == extent else None
