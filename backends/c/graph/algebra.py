"""Makes values. Equal values are one object, and i64 arithmetic becomes polynomials."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar, cast

from tilewright.backends.c.graph.prove import multiple, nonnegative
from tilewright.backends.c.graph.values import (
    ZERO,
    Apply,
    Constant,
    Convert,
    Lane,
    Leaf,
    Load,
    Poly,
    Reduce,
    Sum,
    Value,
    by_serial,
    walk,
    wrap,
)
from tilewright.dsl.ir import Number
from tilewright.dsl.types import DType

if TYPE_CHECKING:
    from tilewright.backends.c.graph.memory import Memory

COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
OVERFLOWS = ("add_overflows", "sub_overflows", "mul_overflows")
_MOST_TERMS = 32  # a larger polynomial stays a plain operation, lest products of sums explode

_V = TypeVar("_V", bound=Value)
_local = threading.local()


@contextmanager
def fresh_values() -> Iterator[None]:
    """Values are shared within one compilation, which runs inside this."""
    _local.shared = {}
    try:
        yield
    finally:
        del _local.shared


def _share(key: Hashable, make: Callable[[], _V]) -> _V:
    shared: dict[Hashable, Value] = _local.shared
    if key not in shared:
        shared[key] = make()
    return cast(_V, shared[key])


def constant(value: Number, dtype: DType) -> Constant:
    number = float(value) if dtype.is_float else bool(value) if dtype is DType.bool else int(value)
    return _share((dtype, repr(number)), lambda: Constant(dtype, number))


def truth(value: bool) -> Constant:
    return constant(value, DType.bool)


def value_of(poly: Poly) -> Value:
    if poly.constant is not None:
        return constant(poly.constant, DType.i64)
    return poly.atom or _share(poly, lambda: Sum(poly))


def apply(op: str, *args: Value) -> Value:
    folded = _fold_i64(op, *map(Poly.of, args)) if args[0].dtype is DType.i64 else _fold_logic(op, *args)
    if folded is not None:
        return folded
    dtype = DType.bool if op in COMPARISONS or op in OVERFLOWS or op == "isnan" else args[-1].dtype
    return _share((op, args), lambda: Apply(op, dtype, args))


def integer(op: str, a: Poly, b: Poly | int) -> Poly:
    return Poly.of(apply(op, value_of(a), value_of(Poly.of(b))))


def compare(op: str, a: Poly, b: Poly | int) -> Value:
    return apply(op, value_of(a), value_of(Poly.of(b)))


def blocks_in(extent: Poly, block: Poly | int) -> Poly:
    return integer("floordiv", extent + block - 1, block)


def _fold_logic(op: str, *args: Value) -> Value | None:
    first = args[0]
    if op == "where" and isinstance(first, Constant):
        return args[1] if first.value else args[2]
    if first.dtype is not DType.bool:
        return None
    if op == "where" and args[1:] == (constant(1, DType.i64), constant(0, DType.i64)):
        return _carry(first)
    if op == "not" and isinstance(first, Constant):
        return truth(not first.value)
    if op in ("and", "or"):
        for known, other in (args, args[::-1]):
            if isinstance(known, Constant):
                return other if known.value == (op == "and") else known
    return None


def _carry(condition: Value) -> Value | None:
    """`a % b != 0` as a number, in a form that makes a quotient rounded up a single division."""
    if isinstance(condition, Apply) and condition.op == "ne" and condition.args[1] is constant(0, DType.i64):
        remainder = condition.args[0]
        if isinstance(remainder, Apply) and remainder.op == "mod" and remainder.tame:
            a, b = map(Poly.of, remainder.args)
            return value_of(-integer("floordiv", -a, b) - integer("floordiv", a, b))
    return None


def _fold_i64(op: str, a: Poly, b: Poly = ZERO) -> Value | None:
    if op in ("add", "sub", "mul", "neg"):
        result = -a if op == "neg" else getattr(operator, op)(a, b)
        small = len(result.terms) <= _MOST_TERMS and all(len(monomial) <= 8 for monomial in result.terms)
        return value_of(result) if small else None
    if op in OVERFLOWS:
        if a.constant is None or b.constant is None:
            return truth(False) if op != "mul_overflows" and a.tame and b.tame else None
        exact = getattr(operator, op[:3])(a.constant, b.constant)
        return truth(wrap(exact) != exact)
    if op in ("floordiv", "mod"):
        quotient_and_remainder = _divide(a, b)
        rounds_up = op == "floordiv" and (b.constant or 0) > 1 and a.tame and b.tame and not quotient_and_remainder
        if rounds_up and a.terms[max(a.terms, key=lambda m: [atom.serial for atom in m])] < 0:
            return value_of(-blocks_in(-a, b))
        return value_of(quotient_and_remainder[op == "mod"]) if quotient_and_remainder else None
    if op in COMPARISONS and (a == b or (a.constant is not None and b.constant is not None)):
        return truth(COMPARISONS[op](a.constant or 0, b.constant or 0))
    if not (a.tame and b.tame):
        return None
    if op in ("minimum", "maximum"):
        for low, high in ((a, b), (b, a)):
            if nonnegative(high - low):
                return value_of(low if op == "minimum" else high)
    if op in ("lt", "le", "gt", "ge"):
        margin = _margin(op, a, b)
        if (holds := nonnegative(margin)) or nonnegative(-margin - 1):
            return truth(holds)
    return None


def _margin(op: str, a: Poly, b: Poly) -> Poly:
    return (b - a if op in ("lt", "le") else a - b) - int(op in ("lt", "gt"))


def conjuncts(condition: Value) -> list[Value]:
    def sides(value: Value) -> tuple[Value, ...]:
        return value.args[::-1] if isinstance(value, Apply) and value.op == "and" else ()

    return [part for part in walk([condition], sides) if not sides(part)]


def margins(condition: Value) -> list[Poly]:
    """Polynomials that are all nonnegative exactly when a comparison holds; none if it has no such form."""
    if not (isinstance(condition, Apply) and condition.op in COMPARISONS and condition.args[0].dtype is DType.i64):
        return []
    a, b = map(Poly.of, condition.args)
    if not (a.tame and b.tame) or condition.op == "ne":
        return []
    return [a - b, b - a] if condition.op == "eq" else [_margin(condition.op, a, b)]


def _divide(a: Poly, b: Poly) -> tuple[Poly, Poly] | None:
    """The quotient and the remainder, where they are simpler than a division of `a`."""
    if b.constant == 0 or a.constant == 0:
        return ZERO, ZERO
    if b.constant == 1:
        return a, ZERO
    if a.constant is not None and b.constant is not None:
        return Poly.of(wrap(a.constant // b.constant)), Poly.of(a.constant % b.constant)
    if len(b.terms) > 1:
        return None
    [(divisor, size)] = b.terms.items()
    if size < 0:
        return None
    for lane in a.atoms:  # an aligned vector lies within one block
        if isinstance(lane, Lane) and not divisor and size % lane.lanes == 0 and a.slope(lane) == Poly.of(1):
            first = a - lane
            if multiple(first) % lane.lanes == 0:
                return integer("floordiv", first, size), integer("mod", first, size) + lane
    if not (a.tame and b.tame):
        return None
    excess = a.terms.get((), 0)
    if (
        not divisor
        and multiple(a - excess) % size == 0
        and any(factor % size for factor in (a - excess).terms.values())
    ):
        aligned = value_of(a - excess), constant(size, DType.i64)
        exact = _share(("floordiv", aligned), lambda: Apply("floordiv", DType.i64, aligned))
        return Poly.of(exact) + excess // size, Poly.of(excess % size)
    whole = {}
    for monomial, factor in a.terms.items():
        left = list(monomial)
        if factor % size == 0 and all(monomial.count(atom) >= divisor.count(atom) for atom in divisor):
            for atom in divisor:
                left.remove(atom)
            whole[tuple(left)] = factor // size
    quotient = Poly(whole)
    remainder = a - quotient * b
    if nonnegative(remainder) and nonnegative(b - 1 - remainder):
        return quotient, remainder
    return None


def convert(value: Value, to: DType, bits_of: DType | None = None) -> Value:
    if bits_of is None:
        if value.dtype is to:
            return value
        if isinstance(value, Constant) and not value.dtype.is_float and to is to.compute and 0 <= value.value < 2**24:
            return constant(value.value, to)
    return _share((value, to, bits_of), lambda: Convert(value, to, bits_of))


def is_narrowed_line(value: Value, along: Value) -> bool:
    """Whether a value is the cast to i32 of an i64 that grows evenly along a leaf."""
    if not isinstance(value, Convert) or (value.to, value.bits_of, value.args[0].dtype) != (DType.i32, None, DType.i64):
        return False
    line = Poly.of(value.args[0])
    return line.slope(along) is not None and all(atom is along or not atom.lane for atom in line.atoms)


def load(
    memory: Memory,
    indices: tuple[Poly, ...],
    guards: tuple[Poly, ...] = (),
    fallback: Value | None = None,
    anchors: tuple[Value, ...] = (),
    version: int = 0,
) -> Load:
    guards = tuple(guard for guard in guards if guard.constant is None or guard.constant < 0)
    fallback = fallback if guards else None
    mentioned = frozenset().union(*(index.leaves for index in indices))
    kept = tuple(sorted({a for a in anchors if a not in mentioned and not isinstance(a, Lane)}, key=by_serial))
    parts = (memory, indices, guards, fallback, kept, version)
    return _share(parts, lambda: Load(*parts))


class Rewrite:
    """Rebuilds values from the leaves up. `rule` may give a replacement, which is taken as it is."""

    def __init__(self, rule: Callable[[Value], Value | None]) -> None:
        self.rule = rule
        self.done: dict[Value, Value] = {}

    def __call__(self, value: Value) -> Value:
        if value not in self.done:
            self.done[value] = self.rule(value) or self.inside(value)
        return self.done[value]

    def polys(self, polys: tuple[Poly, ...]) -> tuple[Poly, ...]:
        return tuple(poly.map(self) for poly in polys)

    def inside(self, value: Value) -> Value:
        """`value` with its operands rewritten."""
        args = tuple(self(arg) for arg in value.args)
        if args == value.args:
            return value
        result: Value
        if isinstance(value, Sum):
            result = value_of(value.poly.map(self))
        elif isinstance(value, Apply):
            result = apply(value.op, *args)
        elif isinstance(value, Convert):
            result = convert(args[0], value.to, value.bits_of)
        elif isinstance(value, Load):
            result = self.reload(value, value.memory, value.indices, value.guards)
        else:
            assert isinstance(value, Reduce)
            result = Reduce(value.op, args, value.over)
        if not isinstance(result, Leaf | Constant):
            result.name = result.name or value.name
        return result

    def reload(self, old: Load, memory: Memory, indices: tuple[Poly, ...], guards: tuple[Poly, ...]) -> Load:
        """A load like `old` from another place, which it rewrites."""
        fallback = old.fallback and self(old.fallback)
        anchors = tuple(leaf for anchor in (*old.anchors, *old.axes) for leaf in self(anchor).leaves)
        return load(memory, self.polys(indices), self.polys(guards), fallback, anchors, old.version)


def substitution(replacements: Mapping[Value, Value]) -> Rewrite:
    keys = frozenset(replacements)
    if not all(isinstance(key, Leaf) for key in keys):
        return Rewrite(replacements.get)
    return Rewrite(lambda value: value if keys.isdisjoint(value.leaves) else replacements.get(value))
