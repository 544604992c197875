"""Whether two accesses can touch one element from different points: two iterations, or two elements of a store.

The second access gets a copy of every variable. A variable is *settled* if the indices are sure to differ whenever its
copy is greater than it, or less: where the accesses meet, it is then the same in both, and needs a copy no more.
Settling one helps with the next, as `p` does with `q` in `y[p * Q + q]`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilewright.backends.c.analyses.digits import never_all_zero, split_digits
from tilewright.backends.c.graph.algebra import (
    Rewrite,
    all_of,
    any_of,
    apply,
    compare,
    integer,
    substitution,
    truth,
    value_of,
)
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.prove import nonnegative
from tilewright.backends.c.graph.statements import Range
from tilewright.backends.c.graph.values import (
    ONE,
    SIZE_BITS,
    ZERO,
    Accumulation,
    Apply,
    Axis,
    Leaf,
    Poly,
    Symbol,
    Value,
    by_serial,
    walk,
)
from tilewright.dsl.types import DType

_MOST_TRIALS = 200  # for one pair of accesses; past that, they count as overlapping
_MOST_ELIMINATIONS = 64  # of variables from one bound
_MOST_SHIFT = 20  # bits; a size times such a power of two cannot wrap

Settled = frozenset[Value]


class Space(NamedTuple):
    """The points from which accesses are made."""

    variables: tuple[Value, ...]  # two points are one if these are the same
    ranges: tuple[Range, ...]  # those that bind the variables
    local: frozenset[Value]  # the symbols that may differ between points; so may every axis
    written: frozenset[Memory]  # a load from one of these may differ too
    positive: frozenset[Value]  # sizes that are not 0, or else nothing would be written
    same: frozenset[Value] = frozenset()  # axes that are known to be settled


class Indices(NamedTuple):
    polys: tuple[Poly, ...]
    facts: tuple[Poly, ...]  # nonnegative wherever the access is made, unless they wrap
    nonzeros: tuple[Poly, ...]


def plainly_settled(space: Space, shared: Iterable[Poly]) -> Settled:
    """The variables that are settled because both accesses have an index such as `i + 1`."""
    settled = set()
    for index in shared:
        moving = [atom for atom in index.atoms if atom.axes or atom.reads or not space.local.isdisjoint(atom.leaves)]
        if len(moving) == 1 and isinstance(moving[0], Leaf):
            slope = index.constant_slope(moving[0]) or 0
            if slope % 2 or (slope and (Poly.of(moving[0]) * slope).bounded):  # an odd multiple may wrap
                settled.add(moving[0])
    tiles = {r.counter for r in space.ranges if r.axis in settled}
    return frozenset(settled | tiles)


class Overlap:
    """With `at_run_time`, sizes that the proof needs to be positive or in order become a condition to test."""

    def __init__(self, space: Space, first: Indices, second: Indices, at_run_time: bool) -> None:
        self.space = space
        self.at_run_time = at_run_time
        self.trials = _MOST_TRIALS
        self.local = set(space.local)
        self.originals: dict[Value, Value] = {}  # of the symbols that stand in for something the same at all points
        self.assumed = self._doubtful_factors(first.polys + second.polys) if at_run_time else {}
        self.tests: list[Value] = []  # of what is assumed
        self.powers: dict[Poly, Value] = {}  # of two, by their exponents

        normal = Rewrite(lambda value: self._normal_form(value, normal))
        self.variables = [normal(variable) for variable in space.variables]
        self.next_counters = {normal(r.counter): self._least_next(r, normal) for r in space.ranges if not r.picked}
        self.tiles = {normal(r.counter): r.axis.stop.map(normal) for r in space.ranges if r.axis and not r.axis.picked}
        self.same = frozenset(map(normal, space.same))
        facts = [tuple(fact for fact in normal.polys(side.facts) if fact.bounded) for side in (first, second)]
        steps = {normal(r.counter): r.step.map(normal) for r in space.ranges if r.start == ZERO and not r.picked}
        polys = normal.polys(first.polys + second.polys)
        polys, self.digits = split_digits(polys, self._is_invariant, steps, facts[0])
        self.local.update(digit for digits in self.digits.values() for digit in digits)
        rank = len(first.polys)
        self.first = Indices(polys[:rank], facts[0], normal.polys(first.nonzeros))
        self.second = Indices(polys[rank:], facts[1], normal.polys(second.nonzeros))
        self.same |= {digit for variable in self.same for digit in self.digits.get(variable, ())}

        leaves = {leaf for poly in polys for leaf in poly.leaves if leaf.dtype is DType.i64}
        moving = [leaf for leaf in leaves if not self._is_invariant(leaf)]
        self.candidates = sorted({*moving, *self.variables}, key=by_serial)

    def unsettled(self) -> list[Value]:
        """The space's variables that may differ where the accesses meet."""
        settled = self._settle(self.same)
        return [old for old, new in zip(self.space.variables, self.variables) if new not in settled]

    def condition(self) -> Value:
        """Where this holds, the accesses meet only at one and the same point."""
        return all_of([*self.tests, substitution(self.originals)(self._condition(self.same))])

    # The search

    def _settle(self, settled: Settled) -> Settled:
        """Adds every variable that can be settled without a test."""
        while not settled.issuperset(self.variables):
            if self._differ(settled, None, False) is truth(True):
                return frozenset(self.variables)  # they never meet
            found = next((x for x in self._open(settled) if self._differ(settled, x, False) is truth(True)), None)
            if found is None:
                break
            settled = self._with_consequences(settled | {found})
        return settled

    def _condition(self, settled: Settled) -> Value:
        settled = self._settle(settled)
        if settled.issuperset(self.variables):
            return truth(True)
        options = [self._differ(settled, None, True)]
        for variable in self._open(settled):
            needed = self._differ(settled, variable, True)
            if needed is not truth(False):
                options.append(all_of([needed, self._condition(self._with_consequences(settled | {variable}))]))
        return any_of(dict.fromkeys(options))

    def _open(self, settled: Settled) -> list[Value]:
        return [variable for variable in self.candidates if variable not in settled]

    def _with_consequences(self, settled: Settled) -> Settled:
        """A number is settled by its two digits, and a tile by any coordinate in it."""
        found = set(settled)
        for number, digits in reversed(self.digits.items()):
            if found.issuperset(digits):
                found.add(number)
        for start, stop in self.tiles.items():
            if any(nonnegative(Poly.of(x) - start) and nonnegative(stop - 1 - x) for x in found):
                found.update([start, *stop.atoms])
        return frozenset(found)

    def _differ(self, settled: Settled, variable: Value | None, may_test: bool) -> Value:
        """When the indices differ, given that `variable` does."""
        self.trials -= 1
        if self.trials < 0:
            return truth(False)
        if variable is None:
            return self._differ_from_copy(self.first, self.second, self._copier(settled, {}), may_test)
        conditions = []
        for lower, higher in dict.fromkeys([(self.first, self.second), (self.second, self.first)]):
            lows = self.next_counters.get(variable, [Poly.of(variable) + 1])
            copiers = (self._copier(settled, {variable: low}) for low in lows)
            conditions.append(any_of(self._differ_from_copy(lower, higher, copy, may_test) for copy in copiers))
            if conditions[-1] is truth(False):
                break
        return all_of(conditions)

    def _differ_from_copy(self, one: Indices, other: Indices, copy: Rewrite, may_test: bool) -> Value:
        facts = one.facts + copy.polys(other.facts)
        pairs = list(zip(one.polys, copy.polys(other.polys)))
        nonzeros = {*one.nonzeros, *copy.polys(other.nonzeros)}
        if any(a - b in nonzeros or b - a in nonzeros or self._surely_differ(a, b, facts) for a, b in pairs):
            return truth(True)
        if never_all_zero([b - a for a, b in pairs]):
            return truth(True)
        if not may_test:
            return truth(False)
        gaps = [gap for a, b in pairs for gap in (b - a, a - b) if self._moving_part(gap).bounded]
        bounds = (self._least(gap, facts) for gap in gaps)
        return any_of(compare("gt", bound, 0) for bound in bounds if bound is not None and not _needs_tiny_sizes(bound))

    def _surely_differ(self, a: Poly, b: Poly, facts: Sequence[Poly]) -> bool:
        x, y = a.atom, b.atom
        op = x.op if isinstance(x, Apply) and isinstance(y, Apply) and x.op == y.op else None
        if x and y and op == "xor" and (shared := set(x.args) & set(y.args)):
            left = [arg for arg in x.args + y.args if arg not in shared]
            return len(left) == 2 and self._surely_differ(Poly.of(left[0]), Poly.of(left[1]), facts)
        gap = b - a
        if not gap.bounded:
            return False
        if nonnegative(gap - 1, facts) or nonnegative(-gap - 1, facts):
            return True
        # A rotation, `(i + s) % N`, is one to one within a turn.
        if x and y and op == "mod" and x.args[1] is y.args[1]:
            gap = Poly.of(y.args[0]) - x.args[0]
            return any(nonnegative(g - 1, facts) and nonnegative(-g - 1 + x.args[1], facts) for g in (gap, -gap))
        return False

    # Variables and their copies

    def _is_invariant(self, value: Value) -> bool:
        return not value.axes and not value.reads and self.local.isdisjoint(value.leaves)

    def _moving_part(self, poly: Poly) -> Poly:
        return Poly({atoms: factor for atoms, factor in poly.terms.items() if not all(map(self._is_invariant, atoms))})

    def _doubtful_factors(self, polys: Sequence[Poly]) -> dict[Value, int]:
        """What multiplies or divides a variable, and is not known to be a positive size; and the bits it may have."""
        products: list[tuple[Value, ...]] = []
        for value in walk(map(value_of, polys)):
            if self._is_invariant(value) or value.dtype is not DType.i64:
                continue
            products += self._moving_part(Poly.of(value)).terms
            if isinstance(value, Apply) and value.op in ("floordiv", "mod"):
                products += Poly.of(value.args[1]).terms
        products += [atoms for r in self.space.ranges if not r.picked for atoms in r.step.terms]
        found: dict[Value, int] = {}
        for atoms in products:
            factors = [atom for atom in atoms if self._is_invariant(atom) and atom not in self.space.positive]
            # Sizes are those of real memory, but the product of other numbers could wrap.
            bits = SIZE_BITS // max(sum(not (isinstance(atom, Leaf) and atom.is_size) for atom in factors), 1)
            for atom in factors:
                if not _is_positive(Poly.of(atom)):
                    found[atom] = min(bits, found.get(atom, bits))
        return found

    def _normal_form(self, value: Value, normal: Rewrite) -> Value | None:
        """Shifts become arithmetic, and whatever is known or assumed of a number becomes its bounds."""
        if value.dtype is not DType.i64:
            return None
        if isinstance(value, Apply) and (arithmetic := self._as_arithmetic(value, normal)):
            return value_of(arithmetic)
        if value in self.space.positive:
            return self._stand_in(value, Symbol.size(value.name, ONE))
        if value in self.assumed:
            return self._assume_positive(value, self.assumed[value])
        found = self._with_normal_bounds(value, normal) if isinstance(value, Leaf) else normal.inside(value)
        if self.at_run_time and self._is_invariant(value) and Poly.of(found).atom and not found.bounded:
            self.tests += [compare("gt", Poly.of(value), -(2**SIZE_BITS)), compare("lt", Poly.of(value), 2**SIZE_BITS)]
            return self._stand_in(value, Symbol.size(value.name))
        return found

    def _stand_in(self, value: Value, size: Symbol) -> Symbol:
        size.bits = min(size.bits, value.bits)
        if isinstance(value, Symbol):
            size.multiple = value.multiple
        self.originals[size] = value
        return size

    def _assume_positive(self, value: Value, bits: int) -> Symbol:
        self.tests += [compare("gt", Poly.of(value), 0), compare("lt", Poly.of(value), 2**bits)]
        size = Symbol.size(value.name, ONE)
        size.bits = bits
        return self._stand_in(value, size)

    def _as_arithmetic(self, value: Apply, normal: Rewrite) -> Poly | None:
        """A shift as a product or a quotient, and a mask of the low bits as a remainder."""
        if value.op in ("shl", "shr") and (power := self._power_of_two(Poly.of(value.args[1]))):
            return integer("mul" if value.op == "shl" else "floordiv", Poly.of(normal(value.args[0])), power)
        if value.op == "and":
            number, mask = map(normal, value.args)
            modulus = Poly.of(mask) + 1
            if len(modulus.terms) == 1:
                [(atoms, factor)] = modulus.terms.items()
                if factor > 0 and factor.bit_count() == 1 and modulus.bounded and set(atoms) <= {*self.powers.values()}:
                    return integer("mod", Poly.of(number), modulus)
        return None

    def _power_of_two(self, exponent: Poly) -> Poly | None:
        extra = min(max(exponent.terms.get((), 0), 0), _MOST_SHIFT)
        rest = exponent - extra
        if rest == ZERO:
            return Poly.of(1 << extra)
        if not self.at_run_time or not self._is_invariant(value_of(rest)):
            return None
        if rest not in self.powers:  # a shift that is out of range gives 0, and so fails the test
            self.powers[rest] = self._assume_positive(apply("shl", value_of(ONE), value_of(rest)), SIZE_BITS)
        return Poly.of(self.powers[rest]) * (1 << extra)

    def _with_normal_bounds(self, leaf: Leaf, normal: Rewrite) -> Value:
        """A picked tile stands for any element of its range."""
        if isinstance(leaf, Axis) and leaf.fixed == 1:
            return value_of(leaf.start.map(normal))
        low, high = leaf.low, leaf.high
        for r in self.space.ranges:
            is_rising = r.counter is leaf and low is None and _is_positive(r.step.map(normal))
            if is_rising or (r.picked and r.axis is leaf):
                low, high = r.start, r.stop - 1
        bounds = low and low.map(normal), high and high.map(normal)
        if bounds == (leaf.low, leaf.high):
            return leaf
        symbol = _like(leaf, *bounds)
        if self._is_invariant(leaf):
            self.originals[symbol] = leaf
        else:
            self.local.add(symbol)
        return symbol

    def _least_next(self, r: Range, normal: Rewrite) -> list[Poly]:
        """Lower bounds on a counter in any later iteration."""
        step = r.step.map(normal)
        least = (step if _is_positive(step) else ONE) + normal(r.counter)
        return [least, r.axis.stop.map(normal)] if r.axis else [least]

    def _copier(self, settled: Settled, lows: dict[Value, Poly]) -> Rewrite:
        """Gives a value as it is at another point, where some variables have new lower bounds."""

        def rule(value: Value) -> Value | None:
            # A reduction depends on the bounds of its axes too, which its operands do not show.
            if isinstance(value, Accumulation) or (isinstance(value, Load) and value.memory.root in self.space.written):
                return self._new_local(Symbol(value.name, value.dtype))
            if not isinstance(value, Leaf):
                return None
            if value in settled or self._is_invariant(value):
                return value
            definition = value.definition if isinstance(value, Symbol) else None
            if definition is not None and value not in lows and copy(definition) is definition:
                return value
            low = lows[value] if value in lows else value.low and value.low.map(copy)
            return self._new_local(_like(value, low, value.high and value.high.map(copy)))

        copy = Rewrite(rule)
        return copy

    def _new_local(self, symbol: Symbol) -> Symbol:
        self.local.add(symbol)
        return symbol

    # Bounds to test at run time

    def _least(self, poly: Poly, facts: Sequence[Poly]) -> Poly | None:
        """A lower bound that is the same at all points. It replaces the newest variable by its worst value."""
        for _ in range(_MOST_ELIMINATIONS):
            moving = [atom for atom in poly.atoms if not self._is_invariant(atom)]
            if not moving:
                return poly
            slope = poly.slope(moving[-1])
            if slope is None:
                return None
            rising = nonnegative(slope, facts)
            worst = self._bound(moving[-1], rising, facts) if rising or nonnegative(-slope, facts) else None
            if worst is None:
                return None
            poly += slope * (worst - moving[-1])
        return None

    def _bound(self, atom: Value, lower: bool, facts: Sequence[Poly]) -> Poly | None:
        if isinstance(atom, Leaf):
            return atom.low if lower else atom.high
        if not (isinstance(atom, Apply) and atom.op in ("floordiv", "mod", "minimum", "maximum") and atom.bounded):
            return None
        a, b = map(Poly.of, atom.args)
        if atom.op in ("floordiv", "mod") and not (self._is_invariant(atom.args[1]) and nonnegative(b - 1, facts)):
            return None
        if atom.op == "mod":
            return ZERO if lower else b - 1
        sign = 1 if lower else -1  # the greatest is minus the least of the negation
        x, y = self._least(a * sign, facts), self._least(b * sign, facts)
        return None if x is None or y is None else integer(atom.op, x * sign, y * sign)


def _is_positive(poly: Poly) -> bool:
    return poly.bounded and nonnegative(poly - 1)


def _like(leaf: Leaf, low: Poly | None, high: Poly | None) -> Symbol:
    symbol = Symbol(leaf.name, leaf.dtype, low, high)
    symbol.bits = min(symbol.bits, leaf.bits)
    symbol.is_size, symbol.never_negative = leaf.is_size, leaf.never_negative
    if isinstance(leaf, Symbol):
        symbol.multiple = leaf.multiple
    return symbol


def _needs_tiny_sizes(bound: Poly) -> bool:
    """Whether it falls as any size grows, as `2 - N` does. Testing that it is positive is not worth the code."""
    terms = [(atoms, factor) for atoms, factor in bound.terms.items() if atoms]
    return bool(terms) and all(factor < 0 and all(nonnegative(Poly.of(a)) for a in atoms) for atoms, factor in terms)
