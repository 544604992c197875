"""Computes each integer vector in the narrowest lanes that give the same result."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.backends.c.analyses.widths import Step, Widths
from tilewright.backends.c.graph.algebra import Rewrite, apply, constant, convert, in_place_of, resize, value_of
from tilewright.backends.c.graph.intervals import holds, interval
from tilewright.backends.c.graph.loops import Assign, Store
from tilewright.backends.c.graph.memory import Gather, Load, Shuffled
from tilewright.backends.c.graph.statements import Block, Declare, Graph, Write
from tilewright.backends.c.graph.traversal import blocks
from tilewright.backends.c.graph.values import ONE, Convert, Poly, Sum, Value, by_serial
from tilewright.dsl.types import DType


def narrow(graph: Graph) -> None:
    for block in blocks(graph.body):
        demands = list(_demands(block))
        for lanes in {value.lane.lanes for value, _ in demands if value.lane}:
            _narrow(block, _Narrowing([(v, bits) for v, bits in demands if _has(v, lanes)], lanes, graph))


def _has(value: Value, lanes: int) -> bool:
    return value.lane is not None and value.lane.lanes == lanes


def _demands(block: Block) -> Iterable[tuple[Value, int]]:
    """The statements of a block are taken together, so that they go on sharing their values."""
    for s in block:
        if isinstance(s, Store):
            yield from ((write.value, 64 if write.atomic else write.target.dtype.bits) for write in s.writes)
            yield from ((write.condition, 1) for write in s.writes if write.condition)
        elif isinstance(s, Assign | Declare) and s.value:
            yield s.value, s.symbol.dtype.bits


def _narrow(block: Block, narrowing: _Narrowing) -> None:
    for s in block:
        if isinstance(s, Store):
            s.writes = narrowing.writes(s.writes)
        elif isinstance(s, Assign | Declare) and s.value:
            s.value = narrowing.as_type(s.value, s.symbol.dtype)


class _Narrowing:
    def __init__(self, demands: list[tuple[Value, int]], lanes: int, graph: Graph) -> None:
        self.widths = Widths(demands, lambda value: value.lane is not None, 8 * graph.target.vector_bytes // lanes)
        self.done: dict[Value, Value] = {}
        for value in sorted(self.widths.demands, key=by_serial):  # operands first, so that recursion stays shallow
            self.narrowed(value)

    def writes(self, writes: list[Write]) -> list[Write]:
        """Those to one target get one type, so that they can still be interleaved."""
        narrow = {w.target for w in writes if w.target.dtype.is_integer and self.narrowed(w.value).dtype.bits < 32}
        return [self.write(write, write.target in narrow and not write.atomic) for write in writes]

    def write(self, write: Write, is_narrow: bool) -> Write:
        value = self.as_type(write.value, write.target.dtype if is_narrow else write.value.dtype)
        return write._replace(value=value, condition=write.condition and self.narrowed(write.condition))

    def as_type(self, value: Value, dtype: DType) -> Value:
        if not value.dtype.is_integer:
            return self.narrowed(value)
        step = self.widths.steps.get(value)
        if step and step.op == "same" and step.bits >= min(dtype.bits, self.widths.demands[value]):
            [source] = step.operands
            if dtype.bits <= value.dtype.bits or holds(value.dtype, interval(source)):
                return self.as_type(source, dtype)
        if isinstance(value, Load) and dtype.bits >= 32:  # it widens for free as it is loaded
            return resize(value, dtype)
        return resize(self.narrowed(value), dtype)

    def narrowed(self, value: Value) -> Value:
        if value not in self.widths.demands:
            return value
        if value not in self.done:
            step = self.widths.steps.get(value)
            self.done[value] = in_place_of(value, self.compute(value, step) if step else self.as_it_stands(value))
        return self.done[value]

    def as_it_stands(self, value: Value) -> Value:
        if isinstance(value, Load | Shuffled):
            stored = value.memory.dtype
            is_narrow = stored.is_integer and self.widths.least_bits < 32 and holds(stored, interval(value))
            return resize(value, stored) if is_narrow else value
        if self.widths.compares_coordinates(value):
            return value
        rewritten = Rewrite(lambda operand: self.as_type(operand, operand.dtype)).inside(value)
        if isinstance(value, Gather) and value.args[0].dtype is DType.u8:  # it is a shuffle of bytes
            return resize(rewritten, value.memory.dtype)
        return rewritten

    def compute(self, value: Value, step: Step) -> Value:
        dtype = step.dtype
        if isinstance(value, Sum):
            return self.polynomial(value.poly, dtype)
        operands = [self.as_type(operand, dtype) for operand in step.operands]
        if step.op == "same":
            return operands[0]
        if step.op == "count":
            return apply("where", operands[0], constant(1, dtype), constant(0, dtype))
        if isinstance(value, Convert):
            return convert(operands[0], value.to)
        return apply(step.op, *operands)

    def polynomial(self, poly: Poly, dtype: DType) -> Value:
        """The scalar terms come last, so that neighbouring indices share the rest."""
        scales: dict[tuple[Value, ...], Poly] = {}
        for atoms, factor in poly.terms.items():
            vectors = tuple(atom for atom in atoms if atom.lane)
            scale = Poly({tuple(atom for atom in atoms if not atom.lane): factor})
            scales[vectors] = scale + scales.get(vectors, 0)
        total = None
        for vectors in sorted(scales, key=lambda vectors: (not vectors, *map(by_serial, vectors))):
            factors = [self.as_type(atom, dtype) for atom in vectors]
            if scales[vectors] != ONE or not vectors:
                factors.append(resize(value_of(scales[vectors]), dtype))
            term, *others = factors
            for other in others:
                term = apply("mul", term, other)
            total = term if total is None else apply("add", total, term)
        assert total is not None
        return total
