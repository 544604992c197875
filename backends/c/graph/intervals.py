"""The least and the greatest that an integer value can be, from the types in memory and the bounds of sizes."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.c.graph.memory import Gather, Load, Memory, Shuffled
from tilewright.backends.c.graph.values import (
    Accumulation,
    Apply,
    Axis,
    Constant,
    Convert,
    Leaf,
    Poly,
    Resize,
    Sum,
    Symbol,
    Value,
    by_serial,
    walk,
)
from tilewright.dsl.primitives import APPLY_OPS, Interval
from tilewright.dsl.types import DType

_INTEGERS = (DType.u8, DType.i8, DType.i16, DType.u16, DType.i32, DType.u32, DType.i64, DType.u64)  # cheapest first
_SUM_BITS = 3  # room for the other terms, since `bits` is that of a sum's largest


def interval(value: Value) -> Interval:
    """Of an integer or a bool. It holds wherever the value is really used, and so not in a vector's padding."""
    if value.interval is None:  # operands come first, so that a long chain needs no recursion
        for part in sorted(walk([value], _unknown_operands), key=by_serial):
            found = _exact(part)
            part.interval = found if found and holds(part.dtype, found) else part.dtype.limits
    assert value.interval is not None
    return value.interval


def poly_interval(poly: Poly) -> Interval:
    """As if it did not wrap."""
    total = (0, 0)
    for atoms, factor in poly.terms.items():
        term = (factor, factor)
        for atom in atoms:
            term = _of("mul", term, interval(atom))
        total = _of("add", total, term)
    return total


def holds(dtype: DType, *intervals: Interval) -> bool:
    least, greatest = dtype.limits
    return all(least <= low and high <= greatest for low, high in intervals)


def narrowest(*intervals: Interval, least_bits: int = 8) -> DType | None:
    """The first integer type of at least so many bits that holds them all."""
    return next((dtype for dtype in _INTEGERS if dtype.bits >= least_bits and holds(dtype, *intervals)), None)


def buffer_for(value: Value, name: str, axes: Sequence[Axis]) -> Memory:
    """One that holds a value, in narrower elements if those will do."""
    dtype = value.dtype
    if dtype.is_integer and holds(DType.i32, interval(value)) and dtype.kind == "i":
        dtype = narrowest(interval(value)) or dtype
    buffer = Memory.over(name, dtype, axes)
    buffer.contents = interval(value) if dtype.is_integer else None
    return buffer


def _unknown_operands(value: Value) -> list[Value]:
    return [arg for arg in value.args if arg.interval is None and not arg.dtype.is_float]


def _of(op: str, *operands: Interval) -> Interval:
    bounds = APPLY_OPS[op].bounds
    assert bounds is not None
    return bounds(*operands)


def _exact(value: Value) -> Interval | None:
    """As if the value's own operation did not wrap."""
    if isinstance(value, Constant):
        return int(value.value), int(value.value)
    if isinstance(value, Leaf):
        return _of_leaf(value)
    if isinstance(value, Load):
        stored = value.memory.interval
        return _of("where", stored, stored, interval(value.fallback)) if value.fallback else stored
    if isinstance(value, Gather | Shuffled):
        return _of("where", (0, 1), (0, 0), value.memory.interval)
    if value.dtype is DType.bool:
        return None
    if isinstance(value, Sum):
        return poly_interval(value.poly)
    if isinstance(value, Convert):
        [source] = value.args
        keeps_value = not value.bits_of and not source.dtype.is_float and holds(value.to, interval(source))
        return interval(source) if keeps_value else value.to.limits
    if isinstance(value, Resize):
        return interval(value.args[0])
    if isinstance(value, Apply) and value.op in APPLY_OPS and APPLY_OPS[value.op].bounds:
        return _of(value.op, *map(interval, value.args))
    return _of_accumulation(value) if isinstance(value, Accumulation) else None


def _of_leaf(leaf: Leaf) -> Interval:
    least, greatest = leaf.dtype.limits
    known = [(least, greatest)]
    if leaf.bounded:
        magnitude = 2 ** (int(leaf.bits) + _SUM_BITS)
        known.append((-magnitude, magnitude))
    if leaf.never_negative:
        known.append((0, greatest))
    if leaf.low is not None and leaf.low.exact:
        known.append((poly_interval(leaf.low)[0], greatest))
    if leaf.high is not None and leaf.high.exact:
        known.append((least, poly_interval(leaf.high)[1]))
    if isinstance(leaf, Symbol) and leaf.promised:
        known.append(leaf.promised)
    if isinstance(leaf, Symbol) and leaf.definition:
        known.append(interval(leaf.definition))
    low, high = max(low for low, _ in known), min(high for _, high in known)
    return low, max(low, high)


def _of_accumulation(core: Accumulation) -> Interval | None:
    terms = list(map(interval, core.args))
    if core.op in ("max", "min"):
        is_never_empty = all(axis.fixed or axis.picked for axis in core.over)
        return terms[0] if is_never_empty else None
    if core.op not in ("sum", "dot") or not all(axis.bounded for axis in core.over):
        return None
    total = _of("mul", *terms) if core.op == "dot" else terms[0]
    for axis in core.over:
        total = _of("mul", total, (0, poly_interval(axis.extent)[1] if axis.most is None else axis.most))
    return total
