"""Sizes as polynomials, to prove them equal and to solve for one."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from functools import partial, reduce
from typing import TypeAlias

from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.types import DType

# A sorted tuple of atoms, which stands for their product, to its non-zero coefficient.
Polynomial: TypeAlias = dict[tuple[int, ...], int]

# A product past any of these becomes an atom, since multiplying out can grow without end. Real sizes stay far below.
_MOST_TERMS = 64
_HIGHEST_DEGREE = 64
_LARGEST_COEFFICIENT = 2**128


def variables(formula: ir.Expr) -> Iterator[ir.Var]:
    return (expr.var for expr in ir.expressions(formula) if isinstance(expr, ir.Read))


def add(left: Polynomial, right: Polynomial, sign: int = 1) -> Polynomial:
    total = dict(left)
    for term, coefficient in right.items():
        total[term] = total.get(term, 0) + sign * coefficient
    return {term: coefficient for term, coefficient in total.items() if coefficient}


def multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    product: Polynomial = {}
    for first, a in left.items():
        for second, b in right.items():
            term = tuple(sorted(first + second))
            product[term] = product.get(term, 0) + a * b
    return {term: coefficient for term, coefficient in product.items() if coefficient}


def as_number(polynomial: Polynomial) -> int | None:
    return polynomial.get((), 0) if polynomial.keys() <= {()} else None


class Algebra:
    """An atom is a variable, or an operation other than + - *, known by its number."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._atoms: list[ir.Expr] = []
        self._definitions: dict[ir.Var, Polynomial] = {}
        self.formulas: dict[ir.Var, ir.Expr] = {}
        self.sizes: set[ir.Var] = set()  # never negative

    def define(self, var: ir.Var, formula: ir.Expr) -> None:
        self.formulas[var] = formula
        self._definitions[var] = self.expand(formula)

    def expand(self, formula: ir.Expr) -> Polynomial:
        match formula:
            case ir.Const(value=int(number)):
                return {(): number} if number else {}
            case ir.Read(var=var):
                return self._definitions[var] if var in self._definitions else self._atom(var, formula)
            case ir.Apply(op=op, args=args):
                operands = [self.expand(operand) for operand in args]
                result = _ring_operation(op, operands) if formula.dtype is DType.i64 else None
                if result is not None and _is_small(result):
                    return result
                return self._atom((op, formula.dtype, *(frozenset(p.items()) for p in operands)), formula)
            case ir.Cast(value=value, to=to):
                return self._atom((to, frozenset(self.expand(value).items())), formula)
            case ir.Const(value=number):
                return self._atom((formula.dtype, repr(number)), formula)
        return self._atom(formula, formula)

    def product(self, formulas: Iterable[ir.Expr], span: Span) -> Polynomial:
        build = ir.Builder(span)
        total: ir.Expr = build.const(1)
        for formula in formulas:
            total = build.apply("mul", total, formula)
        return self.expand(total)

    def difference(self, left: ir.Expr, right: ir.Expr) -> int | None:
        """`left - right`, if that is always the same."""
        return as_number(add(self.expand(left), self.expand(right), -1))

    def simplified(self, formula: ir.Expr, in_scope: set[ir.Var]) -> ir.Expr:
        """The formula with its terms cancelled, if that takes no variables but its own and those `in_scope`."""
        polynomial = self.expand(formula)
        if any(abs(coefficient) >= 2**63 for coefficient in polynomial.values()):
            return formula
        simpler = self._formula(polynomial, formula.span)
        is_shorter = len(list(ir.expressions(simpler))) < len(list(ir.expressions(formula)))
        return simpler if is_shorter and set(variables(simpler)) <= in_scope.union(variables(formula)) else formula

    def never_negative(self, formula: ir.Expr) -> bool:
        match formula:
            case ir.Const(value=number):
                return number >= 0
            case ir.Read(var=var):
                return var in self.sizes
            case ir.Apply(op="add" | "mul" | "floordiv" | "mod" | "minimum", args=args):
                return all(self.never_negative(operand) for operand in args)
        return False

    def linear(self, formula: ir.Expr, unknown: ir.Read) -> tuple[ir.Expr, ir.Expr] | None:
        """The a and b for which `formula` is `a * unknown + b`."""
        [(own,)] = self.expand(unknown)
        slope: Polynomial = {}
        offset: Polynomial = {}
        for term, coefficient in self.expand(formula).items():
            rest = tuple(atom for atom in term if atom != own)
            is_inside_an_atom = any(unknown.var in variables(self._atoms[atom]) for atom in rest)
            if is_inside_an_atom or len(term) - len(rest) > 1 or abs(coefficient) >= 2**63:
                return None
            if own in term:
                slope[rest] = coefficient
            else:
                offset[rest] = coefficient
        return (self._formula(slope, formula.span), self._formula(offset, formula.span)) if slope else None

    def _atom(self, key: Hashable, formula: ir.Expr) -> Polynomial:
        if key not in self._numbers:
            self._numbers[key] = len(self._atoms)
            self._atoms.append(formula)
        return {(self._numbers[key],): 1}

    def _formula(self, polynomial: Polynomial, span: Span) -> ir.Expr:
        build = ir.Builder(span)
        terms = []
        for term, coefficient in polynomial.items():
            factors = [self._atoms[atom] for atom in term]
            if coefficient != 1 or not factors:
                factors.insert(0, build.const(coefficient))
            terms.append(reduce(partial(build.apply, "mul"), factors))
        return reduce(partial(build.apply, "add"), terms) if terms else build.const(0)


def _ring_operation(op: str, operands: list[Polynomial]) -> Polynomial | None:
    match op, operands:
        case "neg", [operand]:
            return add({}, operand, -1)
        case "add", [left, right]:
            return add(left, right)
        case "sub", [left, right]:
            return add(left, right, -1)
        case "mul", [left, right]:
            return multiply(left, right)
    return None


def _is_small(polynomial: Polynomial) -> bool:
    if len(polynomial) > _MOST_TERMS or any(len(term) > _HIGHEST_DEGREE for term in polynomial):
        return False
    return all(abs(coefficient) < _LARGEST_COEFFICIENT for coefficient in polynomial.values())
