"""Makes values. Equal values are one object, and i64 arithmetic becomes polynomials."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar, cast

from tilewright.backends.c.graph.memory import Gather, Load, Memory
from tilewright.backends.c.graph.prove import multiple, nonnegative
from tilewright.backends.c.graph.values import (
    ZERO,
    Accumulation,
    Apply,
    Axis,
    Constant,
    Convert,
    Lane,
    Leaf,
    Place,
    Poly,
    Resize,
    Sum,
    Value,
    by_serial,
    walk,
    wrap,
)
from tilewright.dsl.ir import Number
from tilewright.dsl.primitives import BOOL_RESULT_OPS
from tilewright.dsl.types import DType

COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
OVERFLOWS = ("add_overflows", "sub_overflows", "mul_overflows")
# A larger polynomial stays a plain operation, lest products of sums explode.
_MOST_TERMS = 32
_MOST_DEGREE = 8
_MOST_TILE_DEGREE = 2  # each axis becomes a sum of three terms in its loop, so its powers grow fastest
_DEEPEST_RECURSION = 48  # operations; each takes a few of the 1,000 frames that Python allows
_EXACT_IN_ANY_TYPE = 2**24  # f32 holds the fewest integers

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
    number: Number
    if dtype.is_float:
        number = float(value)
    elif dtype is DType.bool:
        number = bool(value)
    else:
        number = int(value)
    return _share((dtype, repr(number)), lambda: Constant(dtype, number))


def truth(value: bool) -> Value:
    return constant(value, DType.bool)


def value_of(poly: Poly) -> Value:
    if poly.constant is not None:
        return constant(poly.constant, DType.i64)
    return poly.atom or _share(poly, lambda: Sum(poly))


def apply(op: str, *args: Value) -> Value:
    folded = _fold_i64(op, *map(Poly.of, args)) if args[0].dtype is DType.i64 else _fold_logic(op, *args)
    if folded is not None:
        return folded
    dtype = DType.bool if op in BOOL_RESULT_OPS else args[-1].dtype
    return _share((op, args), lambda: Apply(op, dtype, args))


def integer(op: str, a: Poly, b: Poly | int) -> Poly:
    return Poly.of(apply(op, value_of(a), value_of(Poly.of(b))))


def compare(op: str, a: Poly, b: Poly | int) -> Value:
    return apply(op, value_of(a), value_of(Poly.of(b)))


def choose(condition: Value, then: Poly | int, otherwise: Poly | int) -> Poly:
    return Poly.of(apply("where", condition, value_of(Poly.of(then)), value_of(Poly.of(otherwise))))


def all_of(conditions: Iterable[Value]) -> Value:
    return functools.reduce(lambda a, b: apply("and", a, b), conditions, truth(True))


def any_of(conditions: Iterable[Value]) -> Value:
    return functools.reduce(lambda a, b: apply("or", a, b), conditions, truth(False))


def blocks_in(extent: Poly, block: Poly | int) -> Poly:
    """The quotient, rounded up."""
    return integer("floordiv", extent + block - 1, block)


def _fold_logic(op: str, *args: Value) -> Value | None:
    first = args[0]
    if op == "where" and isinstance(first, Constant):
        return args[1] if first.value else args[2]
    if first.dtype is not DType.bool:
        return None
    if op == "where" and args[1:] == (constant(1, DType.i64), constant(0, DType.i64)):
        return _has_remainder(first)
    if op == "not" and isinstance(first, Constant):
        return truth(not first.value)
    if op in ("and", "or"):
        for known, other in (args, args[::-1]):
            if isinstance(known, Constant):
                return other if known.value == (op == "and") else known
    return None


def _has_remainder(condition: Value) -> Value | None:
    """`a % b != 0` as a number, in a form that makes a quotient rounded up a single division."""
    if isinstance(condition, Apply) and condition.op == "ne" and condition.args[1] is constant(0, DType.i64):
        remainder = condition.args[0]
        if isinstance(remainder, Apply) and remainder.op == "mod" and remainder.bounded:
            a, b = map(Poly.of, remainder.args)
            return value_of(-integer("floordiv", -a, b) - integer("floordiv", a, b))
    return None


def _fold_i64(op: str, a: Poly, b: Poly = ZERO, *_: Poly) -> Value | None:
    if op in ("add", "sub", "mul", "neg"):
        result = -a if op == "neg" else getattr(operator, op)(a, b)
        return value_of(result) if _is_small(result) else None
    if op in OVERFLOWS:
        return _fold_overflow(op.removesuffix("_overflows"), a, b)
    if op in ("floordiv", "mod"):
        return _fold_division(op, a, b)
    if op in COMPARISONS and (a == b or (a.constant is not None and b.constant is not None)):
        return truth(COMPARISONS[op](a.constant or 0, b.constant or 0))
    if not (a.bounded and b.bounded):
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


def _is_small(poly: Poly) -> bool:
    return len(poly.terms) <= _MOST_TERMS and all(
        len(monomial) <= _MOST_DEGREE and sum(bool(atom.axes or atom.lane) for atom in monomial) <= _MOST_TILE_DEGREE
        for monomial in poly.terms
    )


def _fold_overflow(op: str, a: Poly, b: Poly) -> Value | None:
    if a.constant is not None and b.constant is not None:
        exact = getattr(operator, op)(a.constant, b.constant)
        return truth(wrap(exact) != exact)
    if op != "mul" and a.bounded and b.bounded:
        return truth(False)
    return None


def _fold_division(op: str, a: Poly, b: Poly) -> Value | None:
    if parts := _divide(a, b):
        quotient, remainder = parts
        return value_of(quotient if op == "floordiv" else remainder)
    if op == "floordiv" and (b.constant or 0) > 1 and a.bounded and b.bounded:
        if (smaller := _without_low_digit(a, b.constant or 0)) is not None:
            return value_of(smaller)
        # `-n // 4` and `(n + 3) // 4` get one spelling, so that they cancel.
        leading = max(a.terms, key=lambda monomial: [atom.serial for atom in monomial])
        if a.terms[leading] < 0:
            return value_of(-blocks_in(-a, b))
    return None


def _without_low_digit(a: Poly, divisor: int) -> Poly | None:
    """`(2 * k + bit) // 32` is `k // 16`."""
    for axis in a.axes:
        base = axis.fixed or 1
        is_digit = 1 < base < divisor and divisor % base == 0 and a.constant_slope(axis) == 1
        if is_digit and (parts := _divide(a, Poly.of(base))):
            return integer("floordiv", parts[0], divisor // base)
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
    if not (a.bounded and b.bounded) or condition.op == "ne":
        return []
    return [a - b, b - a] if condition.op == "eq" else [_margin(condition.op, a, b)]


def consequences(condition: Value | None) -> list[Poly]:
    """Polynomials that are nonnegative wherever `condition` holds."""
    parts = conjuncts(condition) if condition else []
    return [margin for part in parts for margin in margins(part) if margin.constant is None]


def _divide(a: Poly, b: Poly) -> tuple[Poly, Poly] | None:
    """The quotient and the remainder, where they are simpler than a division of `a`."""
    if b.constant == 0 or a.constant == 0:
        return ZERO, ZERO
    if b.constant == 1:
        return a, ZERO
    if a.constant is not None and b.constant is not None:
        return Poly.of(wrap(a.constant // b.constant)), Poly.of(a.constant % b.constant)
    if len(b.terms) > 1 or min(b.terms.values()) < 0:
        return None
    if b.constant and (parts := _divide_lanes(a, b.constant)):
        return parts
    if not (a.bounded and b.bounded):
        return None
    if b.constant and (parts := _divide_known_multiple(a, b.constant)):
        return parts
    return _divide_terms(a, b)


def _divide_lanes(a: Poly, block: int) -> tuple[Poly, Poly] | None:
    """For a vector of adjacent coordinates that lies within one block, or starts with one."""
    for lane in a.atoms:
        if isinstance(lane, Lane) and a.slope(lane) == Poly.of(1):
            first, within = a - lane, Poly.of(lane)
            if block % lane.lanes == 0 and multiple(first) % lane.lanes == 0:
                return integer("floordiv", first, block), integer("mod", first, block) + lane
            if first != ZERO and a.bounded and multiple(first) % block == 0:
                quotient = integer("floordiv", first, block) + integer("floordiv", within, block)
                return quotient, integer("mod", within, block)
    return None


def _divide_known_multiple(a: Poly, divisor: int) -> tuple[Poly, Poly] | None:
    """`(start + 5) // 4` is `start // 4 + 1`, if `start` is known to be a multiple of 4."""
    excess = a.terms.get((), 0)
    aligned = a - excess
    if multiple(aligned) % divisor or all(factor % divisor == 0 for factor in aligned.terms.values()):
        return None
    operands = value_of(aligned), constant(divisor, DType.i64)
    exact = _share(("floordiv", operands), lambda: Apply("floordiv", DType.i64, operands))
    return Poly.of(exact) + excess // divisor, Poly.of(excess % divisor)


def _divide_terms(a: Poly, b: Poly) -> tuple[Poly, Poly] | None:
    """`(i * N + j) // N` is `i`, if `j` lies below `N`. The divisor has one term."""
    [(divisor, size)] = b.terms.items()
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
        if isinstance(value, Constant) and to is to.compute:
            least = 0 if to.kind == "u" else -_EXACT_IN_ANY_TYPE
            is_small_integer = not value.dtype.is_float and least <= value.value < _EXACT_IN_ANY_TYPE
            if is_small_integer or (value.dtype, to) == (DType.f64, DType.f32):  # a literal is rounded as it is printed
                return constant(value.value, to)
    return _share((value, to, bits_of), lambda: Convert(value, to, bits_of))


def resize(value: Value, dtype: DType) -> Value:
    if value.dtype is dtype:
        return value
    if isinstance(value, Constant):
        least, greatest = dtype.limits
        return constant((value.value - least) % (greatest + 1 - least) + least, dtype)
    return _share((Resize, value, dtype), lambda: Resize(value, dtype))


def gather(old: Load | Gather, offsets: Value, mask: Value) -> Gather:
    """From the memory that `old` reads, and only within the loops where that is safe."""
    anchors = tuple(sorted((leaf for leaf in old.leaves if not leaf.lane), key=by_serial))
    parts = (old.memory, offsets, mask, anchors)
    return _share((Gather, *parts), lambda: Gather(*parts))


def load(
    memory: Memory,
    indices: tuple[Poly, ...],
    guards: tuple[Poly, ...] = (),
    fallback: Value | None = None,
    anchors: tuple[Value, ...] = (),
    place: Place = (),
) -> Load:
    guards = tuple(guard for guard in guards if guard.constant is None or guard.constant < 0)
    fallback = fallback if guards else None
    mentioned = frozenset().union(*(index.leaves for index in indices))
    kept = tuple(sorted({a for a in anchors if a not in mentioned and not isinstance(a, Lane)}, key=by_serial))
    parts = (memory, indices, guards, fallback, kept, place)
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
        if value.depth > _DEEPEST_RECURSION:  # a long chain is done from its start, and so one link at a time
            for link in sorted(walk(self._deep_operands(value), self._deep_operands), key=by_serial):
                self(link)
        args = tuple(self(arg) for arg in value.args)
        over = tuple(map(self.axis, value.over)) if isinstance(value, Accumulation) else ()
        if args == value.args and over == getattr(value, "over", ()):
            return value
        result: Value
        if isinstance(value, Sum):
            result = value_of(value.poly.map(self))
        elif isinstance(value, Apply):
            result = apply(value.op, *args)
        elif isinstance(value, Convert):
            result = convert(args[0], value.to, value.bits_of)
        elif isinstance(value, Resize):
            result = resize(args[0], value.dtype)
        elif isinstance(value, Gather):
            result = gather(value, *args[:2])
        elif isinstance(value, Load):
            result = self.reload(value, value.memory, value.indices, value.guards)
        else:
            assert isinstance(value, Accumulation)
            result = type(value)(value.op, args, over)
        return in_place_of(value, result)

    def _deep_operands(self, value: Value) -> list[Value]:
        return [arg for arg in value.args if arg.depth > _DEEPEST_RECURSION and arg not in self.done]

    def axis(self, axis: Axis) -> Axis:
        """The axis that stands for `axis`, which is itself unless the rule gives another."""
        replacement = self(axis)
        return replacement if isinstance(replacement, Axis) else axis

    def reload(self, old: Load, memory: Memory, indices: tuple[Poly, ...], guards: tuple[Poly, ...]) -> Load:
        """A load like `old` from another place, which it rewrites."""
        fallback = old.fallback and self(old.fallback)
        anchors = tuple(leaf for anchor in (*old.anchors, *old.axes) for leaf in self(anchor).leaves)
        return load(memory, self.polys(indices), self.polys(guards), fallback, anchors, old.place)


def in_place_of(old: Value, new: Value) -> Value:
    """`new`, which takes over the name and the source line of `old`."""
    if not isinstance(new, Leaf | Constant):
        new.name = new.name or old.name
        new.span = new.span or old.span
    return new


def substitution(replacements: Mapping[Value, Value]) -> Rewrite:
    keys = frozenset(replacements)
    if not all(isinstance(key, Leaf) for key in keys):
        return Rewrite(replacements.get)
    return Rewrite(lambda value: value if keys.isdisjoint(value.leaves) else replacements.get(value))
