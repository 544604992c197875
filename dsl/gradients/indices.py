"""Proves that accesses touch different elements."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeAlias

from tilewright.dsl import ir
from tilewright.dsl.gradients.polynomials import Atom, Poly
from tilewright.dsl.gradients.queries import Roots, assigned, index_axes, structure, variable_of, with_paths
from tilewright.dsl.types import DType

Unknowns: TypeAlias = set[Hashable]  # axes, loop variables and `while` loops

_ANY_MOMENT = "any moment"  # what memory changes with, and a variable that is set several times
_MOST_DIGITS = 4  # unknowns in one index; every order of them is tried
_MOST_TERMS = 32  # in a polynomial; a larger one is an atom


class Indices:
    """What is known of the integers in one kernel."""

    def __init__(self, prologue: ir.Block, body: ir.Block) -> None:
        self.roots = Roots(body)
        self.paths = dict(with_paths(prologue + body))
        self.order = {statement: at for at, statement in enumerate(self.paths)}
        counts = Counter(assigned(prologue + body))
        self.changing = {var for var, count in counts.items() if count > 1}
        self.definitions: dict[ir.Var, ir.Assign | ir.Size] = {}
        self.ranges: dict[ir.Var | ir.Axis, ir.Range | ir.Tiles | ir.DefineAxis] = {}
        self.homes: dict[ir.Tensor, tuple[ir.Stmt, ...]] = {}
        self._stores: dict[ir.Tensor, list[ir.Store]] = {}
        for statement, path in self.paths.items():
            match statement:
                case ir.Assign() | ir.Size() if counts[statement.var] == 1:
                    self.definitions[statement.var] = statement
                case ir.DefineAxis():
                    self.ranges[statement.axis] = statement
                case ir.Loop():
                    self.ranges.update((variable_of(header), header) for header in statement.ranges)
                case ir.Alloc():
                    self.homes[statement.tensor] = path
                case ir.Store():
                    self._stores.setdefault(self.roots[statement.tensor], []).append(statement)
        self._data: set[ir.Var | ir.Tensor] = set()
        self._find_data()
        self._atoms: dict[Hashable, Atom] = {}
        self._values: dict[ir.Var, Poly] = {}
        for var in self.definitions:  # in order, so that no chain of definitions makes a deep recursion
            self._value(ir.Builder(self.definitions[var].span).read(var))

    # Polynomials

    def poly(self, expr: ir.Expr) -> Poly:
        match expr:
            case ir.Const() if expr.dtype is DType.i64:
                return Poly.of(int(expr.value))
            case ir.Coord():
                return self._atom(expr.axis, expr, {expr.axis}, unknown=expr.axis)
            case ir.Read():
                return self._value(expr)
            case ir.Bound():
                own = self.ranges[expr.axis]
                depends = self.poly(own.start).depends | self.poly(own.stop).depends
                return self._atom(
                    structure(expr), expr, depends | ({expr.axis} if isinstance(own, ir.Tiles) else set())
                )
            case ir.Apply(op="add" | "sub" | "mul" | "neg") if expr.dtype is DType.i64:
                a, b = self.poly(expr.args[0]), self.poly(expr.args[-1])
                result = {"add": a + b, "sub": a - b, "mul": a * b, "neg": a * -1}[expr.op]
                if len(result.terms) <= _MOST_TERMS:
                    return result
        operands = [self.poly(operand) for operand in ir.operands(expr)]
        depends = {one for operand in operands for one in operand.depends}
        return self._atom(structure(expr), expr, depends | ({_ANY_MOMENT} if isinstance(expr, ir.Load) else set()))

    def _value(self, read: ir.Read) -> Poly:
        var = read.var
        if var in self.ranges:
            return self._atom(var, read, {var}, unknown=var)
        if var in self.changing:
            return self._atom(var, read, {_ANY_MOMENT, *var.axes})
        if var not in self.definitions:  # a parameter
            return self._atom(var, read, set())
        if var not in self._values:
            self._values[var] = self._defined(read, self.definitions[var])
        return self._values[var]

    def _defined(self, read: ir.Read, definition: ir.Assign | ir.Size) -> Poly:
        value = self.poly(definition.value)
        depends = value.depends - {_ANY_MOMENT}
        if _ANY_MOMENT in value.depends:
            depends |= {one for loop in self.paths[definition] for one in _unknowns_of(loop)}
        elif read.dtype is DType.i64 and all(isinstance(atom.expr, ir.Read | ir.Coord) for atom in value.atoms):
            return value
        return self._atom(read.var, read, depends, is_size=isinstance(definition, ir.Size))

    def _atom(
        self,
        key: Hashable,
        expr: ir.Expr,
        depends: Iterable[Hashable],
        unknown: ir.Var | ir.Axis | None = None,
        is_size: bool = False,
    ) -> Poly:
        if key not in self._atoms:
            self._atoms[key] = Atom(len(self._atoms), expr, frozenset(depends), unknown, is_size)
        return Poly.of(self._atoms[key])

    def depends_on_data(self, store: ir.Store) -> bool:
        """Whether an index is computed from the elements of an argument."""
        return any(map(self._reads_data, store.indices))

    def _reads_data(self, root: ir.Expr) -> bool:
        for expr in ir.expressions(root):
            if isinstance(expr, ir.Read) and expr.var in self._data:
                return True
            if isinstance(expr, ir.Load) and (
                self.roots[expr.tensor].role == "input" or self.roots[expr.tensor] in self._data
            ):
                return True
        return False

    def _find_data(self) -> None:
        count = -1
        while count < len(self._data):
            count = len(self._data)
            for statement in self.paths:
                if isinstance(statement, ir.Assign | ir.Store) and self._reads_data(statement.value):
                    self._data.add(statement.var if isinstance(statement, ir.Assign) else self.roots[statement.tensor])

    # Ranges

    def limits(self, unknown: ir.Var | ir.Axis) -> tuple[Poly, Poly] | None:
        """Its least value and the one past its greatest, over all tiles."""
        own = self.ranges[unknown]
        if isinstance(own, ir.Range) and (self.poly(own.step).constant or 0) <= 0:
            return None
        return self.poly(own.start), self.poly(own.stop)

    def interval(self, poly: Poly, unknowns: Unknowns) -> tuple[Poly, Poly] | None:
        """The least and the greatest value, in terms of what does not change with the unknowns."""
        linear = poly.linear_in(unknowns)
        if linear is None:
            return None
        least = greatest = linear[1]
        for unknown, slope in linear[0].items():
            limits = self.limits(unknown)
            if limits is None or not unknowns.isdisjoint(limits[0].depends | limits[1].depends):
                return None
            low, high = limits[0], limits[1] - 1
            if not slope.is_nonnegative:
                if not (slope * -1).is_nonnegative:
                    return None
                low, high = high, low
            least, greatest = least + slope * low, greatest + slope * high
        return least, greatest

    def unknowns_in(self, block: Iterable[ir.Stmt]) -> Unknowns:
        return {_ANY_MOMENT, *(one for statement in ir.statements(tuple(block)) for one in _unknowns_of(statement))}

    def determined(self, indices: Sequence[Poly], unknowns: Unknowns) -> Unknowns:
        """The unknowns that can be recovered from the values of these indices."""
        left = set(unknowns)
        # What runs over a tile tells which tile that is, but not the tile's own coordinate.
        coordinates = {axis for index in indices for atom in index.atoms for axis in atom.expr.axes}
        while True:
            found: Unknowns = set()
            for index in indices:
                linear = index.linear_in(left)
                if linear and self._are_digits(linear[0], left):
                    found.update(linear[0])
            found |= (set(map(self._parent, unknowns - left)) & left) - coordinates
            if not found:
                return unknowns - left
            left -= found

    def _are_digits(self, slopes: dict[ir.Var | ir.Axis, Poly], unknowns: Unknowns) -> bool:
        """Whether each unknown steps over all that the lesser ones can add up to."""

        def fits(order: Sequence[ir.Var | ir.Axis]) -> bool:
            reach = Poly.of(1)
            for unknown in order:
                step = slopes[unknown] * -1 if (slopes[unknown] * -1).is_nonnegative else slopes[unknown]
                if not (step - reach).is_nonnegative:
                    return False
                if unknown is not order[-1]:
                    limits = self.limits(unknown)
                    if limits is None or not unknowns.isdisjoint(limits[0].depends | limits[1].depends):
                        return False
                    reach += step * (limits[1] - limits[0] - 1)
            return True

        return len(slopes) <= _MOST_DIGITS and any(map(fits, itertools.permutations(slopes)))

    def _parent(self, unknown: Hashable) -> ir.Axis | None:
        """The tile that an unknown runs over."""
        own = self.ranges.get(unknown) if isinstance(unknown, ir.Var | ir.Axis) else None
        match own and (own.start, own.stop):
            case (ir.Bound(axis=first, side="start"), ir.Bound(axis=second, side="stop")) if first is second:
                return first
        return None

    # Stores

    def repeating_axes(self, store: ir.Store) -> ir.Axes:
        """Those along which one store may name an element twice."""
        axes = index_axes(store)
        distinct = self.determined([self.poly(index) for index in store.indices], set(axes))
        return tuple(axis for axis in axes if axis not in distinct)

    def agreed(self, a: ir.Store, b: ir.Store, unknowns: Unknowns) -> Unknowns | None:
        """The unknowns that are equal whenever two stores to one tensor meet; or None if they never meet."""
        if a.tensor is not b.tensor:
            return set()
        pairs = [(self.poly(first), self.poly(second)) for first, second in zip(a.indices, b.indices)]
        if any(first != second and self._differ(first, second, unknowns) for first, second in pairs):
            return None
        return self.determined([first for first, second in pairs if first == second], unknowns)

    def _differ(self, a: Poly, b: Poly, unknowns: Unknowns) -> bool:
        first, second = self.interval(a, unknowns), self.interval(b, unknowns)
        if first and second and any(gap.is_nonnegative for gap in (second[0] - first[1] - 1, first[0] - second[1] - 1)):
            return True
        left, right = a.linear_in(unknowns), b.linear_in(unknowns)
        if not left or not right:
            return False
        stride = math.gcd(*(slope.constant or 1 for slope in (*left[0].values(), *right[0].values())))
        return stride > 1 and ((left[1] - right[1]).constant or 0) % stride != 0

    def owned(self, stores: Sequence[ir.Store], loop: ir.Loop) -> Unknowns:
        """The unknowns of a loop whose different values never make these stores touch one element."""
        unknowns = self.unknowns_in([loop]).union(*map(index_axes, stores))
        owned = set(unknowns)
        for a, b in itertools.combinations_with_replacement(stores, 2):
            agreed = self.agreed(a, b, unknowns)
            if agreed is not None:
                owned &= agreed
        return owned

    def names_each_once(self, store: ir.Store) -> bool:
        """Whether no two elements of a store meet, in all the loops around it."""
        path = self.paths[store][len(self.homes.get(self.roots[store.tensor], ())) :]
        unknowns = self.unknowns_in(path[:1]).union(index_axes(store))
        needed = {*index_axes(store), *(one for statement in path for one in _unknowns_of(statement))}
        return needed <= self.determined([self.poly(index) for index in store.indices], unknowns)

    def may_overwrite(self, store: ir.Store) -> bool:
        """Whether an earlier store, or the same one in an earlier trip, may have written one of its elements."""
        root = self.roots[store.tensor]
        depth = len(self.homes.get(root, ()))
        path = self.paths[store][depth:]
        for other in self._stores[root]:
            other_path = self.paths[other][depth:]
            unknowns = self.unknowns_in(path[:1] + other_path[:1]) | {*index_axes(store), *index_axes(other)}
            agreed = self.agreed(store, other, unknowns)
            if agreed is None:
                continue
            shared = [one for one in path if one in other_path and not (isinstance(one, ir.Loop) and one.parallel)]
            repeats = not agreed.issuperset(one for loop in shared for one in _unknowns_of(loop))
            if repeats or self.order[other] < self.order[store]:
                return True
        return False


def _unknowns_of(statement: ir.Stmt) -> list[Hashable]:
    match statement:
        case ir.Loop():
            return [variable_of(header) for header in statement.ranges]
        case ir.DefineAxis():
            return [statement.axis]
        case ir.Forever():
            return [statement]
    return []
