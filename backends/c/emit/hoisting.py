"""Gives each value one C variable, in the outermost scope that has what it needs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.code import Code, Scope
from tilewright.backends.c.emit.vectors import Vectors
from tilewright.backends.c.graph.algebra import value_of
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.values import ZERO, Constant, Lane, Monomial, Poly, Sum, Symbol, Value, by_serial
from tilewright.backends.c.machine import Target
from tilewright.dsl.types import DType

_PLAIN_LITERAL = 2**31  # a smaller number is an `int` in C, which widens to whatever it meets


class Hoisting(Code, ABC):
    def __init__(self, target: Target, line_directives: bool) -> None:
        super().__init__(line_directives)
        self.target = target
        self.vectors = Vectors(target)
        self.floor = self.scope  # loads and vectors stay inside the fence that needs them
        self._known: dict[object, tuple[c.Expr, Scope]] = {}

    @abstractmethod
    def compute(self, value: Value) -> c.Expr:
        """The value's own operation, on the variables of its operands."""

    # Symbols

    def bind(self, symbol: Symbol, name: c.Token) -> None:
        self._known[symbol] = name, self.scope
        self.scope.declared.setdefault(name.text, "int64_t")

    def define(self, symbol: Symbol, initial: c.Operand | None, mutable: bool = False) -> c.Token:
        name = self.declare(self.ctype(symbol), symbol.name, initial, mutable or symbol.mutable)
        self.bind(symbol, name)
        return name

    @contextmanager
    def counting(self, name: str, count: c.Operand, unrolled: bool = False) -> Iterator[Symbol]:
        symbol, counter = Symbol.size(name, ZERO), self.name(name)
        pragma = f'_Pragma("GCC unroll {c.show(count)}") ' if unrolled else ""
        with self.loop(counter, 0, c.binary("<", counter, count), 1, pragma):
            self.bind(symbol, counter)
            yield symbol

    # Scopes

    @contextmanager
    def fenced(self) -> Iterator[None]:
        """Nothing loaded inside is known outside, or the other way round."""
        outer = self.floor
        with self.block(None) as self.floor:
            yield
        self.floor = outer

    def home(self, values: Iterable[Value]) -> Scope:
        """The outermost scope in which all of these can be computed."""
        scope = self.scopes[0]
        for value in values:
            homes = [self._known[leaf][1] for leaf in value.leaves if not isinstance(leaf, Lane)]
            if value.lane or value.reads:
                homes.append(self.floor)
            if value.lane and value.lane.count and value.lane in value.leaves:
                homes.append(self._known[value.lane.count][1])
            if value.mutable:
                homes.append(self.scope)
            scope = max([scope, *homes], key=lambda home: home.depth)
        return scope

    def recall(self, key: object, fenced: bool) -> c.Expr | None:
        if key not in self._known:
            return None
        name, scope = self._known[key]
        is_visible = scope.open and scope.depth < len(self.scopes)
        return name if is_visible and (not fenced or scope.depth >= self.floor.depth) else None

    def remember(self, key: object, name: c.Expr) -> None:
        self._known[key] = name, self.scope

    # Values

    def ctype(self, value: Value) -> str:
        return self.vectors.narrow.ctype(value.dtype, lanes_of(value))

    def value(self, value: Value) -> c.Expr:
        """An expression with no effects: a vector if the value has a lane, else a scalar."""
        if isinstance(value, Symbol):
            return self._known[value][0]
        if isinstance(value, Constant):
            return self.vectors.narrow.constant(value.value, value.dtype)
        if isinstance(value, Sum) and not value.lane:
            return self.poly(value.poly)
        if value.mutable:
            return self.compute(value)
        if (known := self.recall(value, bool(value.lane or value.reads))) is not None:
            return known
        with self.at(self.home([value])):
            initial = self.compute(value)
            wanted = value.name or (f"{value.memory.name}_at" if isinstance(value, Load) else "t")
            name = self.declare(self.ctype(value), wanted, initial)
            self.remember(value, name)
        return name

    def vector(self, value: Value, lanes: int) -> c.Expr:
        """As `value`, but a scalar is spread over the lanes."""
        if value.lane or lanes == 1:
            return self.value(value)
        if value.mutable:
            return self.vectors.narrow.splat(self.value(value), value.dtype, lanes)
        if (known := self.recall((value, lanes), True)) is not None:
            return known
        with self.at(max(self.home([value]), self.floor, key=lambda scope: scope.depth)):
            initial = self.vectors.narrow.splat(self.value(value), value.dtype, lanes)
            name = self.declare(self.vectors.narrow.ctype(value.dtype, lanes), f"{value.name or 't'}_lanes", initial)
            self.remember((value, lanes), name)
        return name

    def poly(self, poly: Poly) -> c.Expr:
        """Terms go from the outermost scope inwards, so that the C compiler can hoist their partial sums."""
        if poly.constant is not None and abs(poly.constant) < _PLAIN_LITERAL:
            return c.expression(poly.constant)
        if poly.constant is not None or poly.atom:
            return self.value(value_of(poly))

        def rank(atoms: Monomial) -> tuple[int, ...]:
            return not atoms, self.home(atoms).depth, poly.terms[atoms] < 0, *map(by_serial, atoms)

        total: c.Expr | None = None
        for atoms in sorted(poly.terms, key=rank):
            factor = poly.terms[atoms]
            term = self._term(atoms, abs(factor), may_wrap=not poly.bounded)
            if total is None:
                total = -term if factor < 0 else term
            elif factor < 0:
                total -= term
            else:
                total += term
        assert total is not None
        return total if poly.bounded else c.cast("int64_t", total)

    def _term(self, atoms: Monomial, factor: int, may_wrap: bool) -> c.Expr:
        """Only unsigned arithmetic may wrap in C."""
        parts = [c.cast("uint64_t", self.value(atom)) if may_wrap else self.value(atom) for atom in atoms]
        if factor != 1 or not parts:
            parts.append(self.vectors.constant(factor, DType.u64) if may_wrap else c.expression(factor))
        return c.chain("*", parts, 1)


def lanes_of(value: Value) -> int:
    return value.lane.lanes if value.lane else 1
