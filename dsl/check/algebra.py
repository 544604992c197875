"""Sizes as polynomials, to prove them equal and to solve for one."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import TypeAlias

from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.types import DType

# A sorted tuple of atoms, which stands for their product, to its non-zero coefficient.
Polynomial: TypeAlias = dict[tuple[int, ...], int]

_MOST_TERMS = 64
_HIGHEST_DEGREE = 64


def subexpressions(formula: ir.Expr) -> Iterator[ir.Expr]:
    pending = [formula]
    while pending:
        expr = pending.pop()
        yield expr
        pending += expr.args if isinstance(expr, ir.Apply) else [expr.value] if isinstance(expr, ir.Cast) else []


def variables(formula: ir.Expr) -> Iterator[ir.Var]:
    return (expr.var for expr in subexpressions(formula) if isinstance(expr, ir.Read))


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
        return self._atom((formula.dtype, repr(formula.value)) if isinstance(formula, ir.Const) else formula, formula)

    def product(self, formulas: Iterable[ir.Expr], span: Span) -> Polynomial:
        total: ir.Expr = ir.Const(DType.i64, (), span, 1)
        for formula in formulas:
            total = ir.Apply(DType.i64, (), span, "mul", (total, formula))
        return self.expand(total)

    def difference(self, left: ir.Expr, right: ir.Expr) -> int | None:
        """`left - right`, if that is always the same."""
        return as_number(add(self.expand(left), self.expand(right), -1))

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
            hidden = any(unknown.var in variables(self._atoms[atom]) for atom in rest)
            if hidden or len(term) - len(rest) > 1 or abs(coefficient) >= 2**63:
                return None
            (slope if own in term else offset)[rest] = coefficient
        return (self._formula(slope, formula.span), self._formula(offset, formula.span)) if slope else None

    def _atom(self, key: Hashable, formula: ir.Expr) -> Polynomial:
        if key not in self._numbers:
            self._numbers[key] = len(self._atoms)
            self._atoms.append(formula)
        return {(self._numbers[key],): 1}

    def _formula(self, polynomial: Polynomial, span: Span) -> ir.Expr:
        def join(op: str, parts: list[ir.Expr]) -> ir.Expr:
            return parts[0] if len(parts) == 1 else ir.Apply(DType.i64, (), span, op, (join(op, parts[:-1]), parts[-1]))

        terms = []
        for term, coefficient in (polynomial or {(): 0}).items():
            scale: list[ir.Expr] = [ir.Const(DType.i64, (), span, coefficient)] if coefficient != 1 or not term else []
            terms.append(join("mul", scale + [self._atoms[atom] for atom in term]))
        return join("add", terms)


def _ring_operation(op: str, operands: list[Polynomial]) -> Polynomial | None:
    if op == "neg":
        return add({}, operands[0], -1)
    if op in ("add", "sub"):
        return add(operands[0], operands[1], 1 if op == "add" else -1)
    return multiply(operands[0], operands[1]) if op == "mul" else None


def _is_small(polynomial: Polynomial) -> bool:
    return len(polynomial) <= _MOST_TERMS and all(
        len(term) <= _HIGHEST_DEGREE and abs(coefficient) < 2**128 for term, coefficient in polynomial.items()
    )
