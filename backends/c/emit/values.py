"""Spells each kind of value in C, as a scalar or as a vector."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.hoisting import Hoisting, lanes_of
from tilewright.backends.c.emit.vectors import Vectors
from tilewright.backends.c.emit.vectors.arithmetic import COMPARISON_OPERATORS
from tilewright.backends.c.graph.addresses import offset_of
from tilewright.backends.c.graph.algebra import (
    COMPARISONS,
    OVERFLOWS,
    all_of,
    compare,
    constant,
    resize,
    substitution,
    truth,
    value_of,
)
from tilewright.backends.c.graph.memory import Gather, Load, Memory, Shuffled
from tilewright.backends.c.graph.prove import nonnegative
from tilewright.backends.c.graph.values import (
    ONE,
    ZERO,
    Across,
    Apply,
    Constant,
    Convert,
    Lane,
    Poly,
    Resize,
    Sum,
    Value,
)
from tilewright.backends.c.machine import Target
from tilewright.dsl.types import DType

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
# Operations on i64 scalars that support.h defines.
_HELPERS = {"minimum": "tw_least", "maximum": "tw_most", "even_split": "tw_even", "least_on_line": "tw_reach"}
_HELPERS |= {op: f"tw_{op}" for op in OVERFLOWS}


class Values(Hoisting):
    def __init__(self, target: Target, line_directives: bool) -> None:
        super().__init__(target, line_directives)
        self.pointers: dict[Memory, c.Expr] = {}
        self.tables: list[str] = []  # their definitions

    def address(self, memory: Memory, offset: Poly = ZERO) -> c.Expr:
        root = memory.root
        if root.kind == "table" and root not in self.pointers:
            self.pointers[root] = name = self.name(f"table_{root.name}")
            items = c.show(c.braces(self.vectors.constant(number, root.dtype) for number in root.values))
            self.tables.append(f"static const {self.vectors.element(root.dtype)} {name.text}[] = {items};")
        start = self.pointers[root]
        if memory.dtype is not root.dtype:  # it is read as words
            start = c.cast(f"const {self.vectors.element(memory.dtype)} *", start)
        return start if offset == ZERO else start + self.poly(offset)

    def compute(self, value: Value) -> c.Expr:
        match value:
            case Lane():
                return self.vectors.iota(DType.i64, value.lanes)
            case Load():
                return self._load(value, self.vectors)
            case Gather():
                return self._gather(value, self.vectors)
            case Shuffled():
                return self._shuffled(value, self.vectors)
            case Resize():
                return self._resize(value)
            case Sum():
                return self._vector_sum(value)
            case Convert():
                return self._convert(value)
            case Across():
                return self._across(value)
            case Apply():
                return self._apply(value)
        raise AssertionError(value)

    # Arithmetic

    def _apply(self, value: Apply) -> c.Expr:
        dtype, lanes = value.args[-1].dtype, lanes_of(value)
        if dtype is DType.i64 and value.op != "where":
            shorter = self._lane_comparison(value) if value.lane else self._scalar_integer(value)
            if shorter is not None:
                return shorter
        if value.op == "where" and lanes > 1 and not value.args[0].lane:
            return c.conditional(self.value(value.args[0]), *(self.vector(arg, lanes) for arg in value.args[1:]))
        vectors, divisor = self.vectors.narrow, value.args[-1]
        if value.op in ("floordiv", "mod") and dtype.is_integer and isinstance(divisor, Constant):
            return vectors.divide_by_constant(value.op, self.value(value.args[0]), int(divisor.value), dtype, lanes)
        return vectors.apply(value.op, dtype, lanes, [self.vector(arg, lanes) for arg in value.args])

    def _across(self, value: Across) -> c.Expr:
        vectors, operand = self.vectors.narrow, (self.value(value.args[0]), value.dtype, lanes_of(value.args[0]))
        if value.kind == "last":
            return vectors.last(*operand)
        return vectors.fold(value.op, *operand) if value.kind == "fold" else vectors.prefix(value.op, *operand)

    def _scalar_integer(self, value: Apply) -> c.Expr | None:
        """Shorter forms of the i64 operations that addresses are made of."""
        op, args = value.op, [Poly.of(arg) for arg in value.args]
        if op in _HELPERS:
            return c.call(_HELPERS[op], *map(self.poly, args))
        if op in COMPARISONS:
            return c.binary(COMPARISON_OPERATORS[op], *map(self.poly, args))
        if op not in ("floordiv", "mod") or (divisor := args[1].constant or 0) <= 0:
            return None
        is_power_of_two = divisor & (divisor - 1) == 0
        if is_power_of_two and op == "floordiv":
            return c.binary(">>", self.poly(args[0]), divisor.bit_length() - 1)
        if is_power_of_two:
            return c.binary("&", self.poly(args[0]), divisor - 1)
        if args[0].bounded and nonnegative(args[0]):
            return c.binary("/" if op == "floordiv" else "%", self.poly(args[0]), divisor)
        return None

    def _vector_sum(self, value: Sum) -> c.Expr:
        vectors, lanes = self.vectors, lanes_of(value)
        moving = value.poly.part([leaf for leaf in value.leaves if leaf.lane])
        total = self.vector(value_of(value.poly - moving), lanes)
        for atoms, factor in moving.terms.items():
            scale = Poly({tuple(atom for atom in atoms if not atom.lane): factor})
            term, *others = [self.value(atom) for atom in atoms if atom.lane]
            if scale != ONE:
                others.append(self.vector(value_of(scale), lanes))
            for other in others:
                term = vectors.apply("mul", DType.i64, lanes, [term, other])
            total = vectors.apply("add", DType.i64, lanes, [total, term])
        return total

    def _convert(self, value: Convert) -> c.Expr:
        [operand], lanes = value.args, lanes_of(value)
        result = self.value(operand)
        if value.bits_of is None:
            return self.vectors.cast(result, operand.dtype, value.to, lanes)
        if operand.dtype is not value.bits_of.compute:
            result = self.vectors.cast(result, operand.dtype, value.bits_of, lanes)
        return self.vectors.bitcast(result, value.bits_of, value.to, lanes)

    def _resize(self, value: Resize) -> c.Expr:
        [source], narrow = value.args, self.vectors.narrow
        if isinstance(source, Lane):
            return narrow.iota(value.dtype, source.lanes)
        if isinstance(source, Load | Gather | Shuffled) and source.memory.dtype is value.dtype:  # it is never widened
            if isinstance(source, Load):
                return self._load(source, narrow)
            return self._gather(source, narrow) if isinstance(source, Gather) else self._shuffled(source, narrow)
        if isinstance(source, Resize) and source.dtype.bits < value.dtype.bits and (start := self._whole_run(source)):
            return narrow.load_as(start, source.dtype, value.dtype, lanes_of(value))
        return narrow.cast(self.value(source), source.dtype, value.dtype, lanes_of(value))

    def _whole_run(self, value: Resize) -> c.Expr | None:
        """The address, if the value is a whole vector of adjacent elements as they are stored."""
        [load], lane = value.args, value.lane
        if not isinstance(load, Load) or load.memory.dtype is not value.dtype or load.guards or not lane or lane.count:
            return None
        offset = offset_of(load.memory, load.indices)
        return self.address(load.memory, offset - lane) if offset.slope(lane) == ONE else None

    # Masks

    def _lane_comparison(self, value: Apply) -> c.Expr | None:
        """A comparison of coordinates, without a vector of i64."""
        lane = value.lane
        if value.op not in COMPARISONS or lane is None:
            return None
        a, b = map(Poly.of, value.args)
        a_slope, b_slope = _lane_slope(a, lane), _lane_slope(b, lane)
        if any(value_of(side).lane and not side.bounded for side in (a, b)):
            a_slope = b_slope = None  # it could wrap between two lanes
        if a_slope is None or b_slope is None or a_slope - b_slope not in (ONE, -ONE):
            return None
        a, b = a - a_slope * lane, b - b_slope * lane
        if a_slope - b_slope == ONE:
            return self._run_of_lanes(value.op, a, b, lane.lanes)
        return self._run_of_lanes(_MIRRORED[value.op], b, a, lane.lanes)

    def _run_of_lanes(self, op: str, a: Poly, b: Poly, lanes: int) -> c.Expr:
        """Where `a + lane` compares with `b` in this way."""
        gap = self.poly(b - a) if a.bounded and b.bounded else c.call("tw_gap", self.poly(b), self.poly(a))
        runs: dict[str, tuple[c.Operand, c.Operand]] = {
            "lt": (0, gap),
            "le": (0, gap + 1),
            "gt": (gap + 1, lanes),
            "ge": (gap, lanes),
        }
        mask = self.vectors.lanes_between(*runs.get(op, (gap, gap + 1)), lanes)
        return self.vectors.apply("not", DType.bool, lanes, [mask]) if op == "ne" else mask

    def count(self, lane: Lane) -> c.Expr | None:
        return self.value(lane.count) if lane.count else None

    def mask(self, condition: Value, lane: Lane) -> c.Expr | None:
        """The real lanes where a condition holds; None if that is all of them."""
        holds = None if condition is truth(True) else self.vector(condition, lane.lanes)
        if lane.count is None:
            return holds
        real = self.vectors.lanes_between(0, self.value(lane.count), lane.lanes)
        return real if holds is None else self.vectors.apply("and", DType.bool, lane.lanes, [holds, real])

    def by_lanes(self, value: Value, lane: Lane) -> c.Expr:
        """An array of a vector's real lanes, each computed in scalar code."""
        if isinstance(value, Load) and value.memory.dtype is DType.i64 and not value.guards:
            [offset] = value.indices
            if offset.slope(lane) == ONE and (value.memory.has_slack or not lane.count):
                return self.address(value.memory, offset - lane)
        if (known := self.recall((value, lane), True)) is not None:
            return known
        with self.at(self.home([value, lane, *([lane.count] if lane.count else [])])):
            array = self.array(self.vectors.element(value.dtype), "lanes", lane.lanes, zeroed=True)
            # Unrolling lets the array stay in registers.
            with self.counting("lane", self.count(lane) or lane.lanes, unrolled=not lane.count) as number:
                self.assign(array[self.value(number)], self.value(substitution({lane: number})(value)))
            self.remember((value, lane), array)
        return array

    # Loads

    def _gather(self, gather: Gather, vectors: Vectors) -> c.Expr:
        memory, lane, (offsets, wanted, *_) = gather.memory, gather.lane, gather.args
        assert lane is not None
        start, spread = self.address(memory), self.vector(offsets, lane.lanes)
        if offsets.dtype is DType.u8:
            return vectors.look_up(start, spread, memory.dtype, lane.lanes, memory.root.dims[0].extent.constant or 0)
        return vectors.gather_indexed(
            start, spread, memory.dtype, lane.lanes, self.mask(wanted, lane), memory.has_slack
        )

    def _shuffled(self, load: Shuffled, vectors: Vectors) -> c.Expr:
        return vectors.load_shuffled(self.address(load.memory, load.offset), load.picks, load.memory.dtype)

    def _load(self, load: Load, vectors: Vectors) -> c.Expr:
        memory, lane, lanes = load.memory, load.lane, lanes_of(load)
        offset = offset_of(memory, load.indices)
        moving = [guard for guard in load.guards if value_of(guard).lane]
        fixed = [guard for guard in load.guards if guard not in moving]
        if lane and (moving or value_of(offset).lane):
            result = self._vector_load(load, offset, moving, lane, vectors)
        else:
            result = vectors.splat(vectors.load(self.address(memory, offset), memory.dtype, 1), memory.dtype, lanes)
        if not fixed:
            return result
        is_inside = c.chain("&&", (c.binary(">=", self.poly(guard), 0) for guard in fixed), 1)
        return c.conditional(is_inside, result, self._fallback(load, vectors))

    def _fallback(self, load: Load, vectors: Vectors) -> c.Expr:
        assert load.fallback is not None
        fallback = load.fallback if vectors is self.vectors else resize(load.fallback, load.memory.dtype)
        return self.vector(fallback, lanes_of(load))

    def _vector_load(self, load: Load, offset: Poly, guards: Sequence[Poly], lane: Lane, vectors: Vectors) -> c.Expr:
        memory, lanes = load.memory, lane.lanes
        stride, first = offset.slope(lane), offset - offset.part([lane])
        pointer, count = self.address(memory, first), self.count(lane)
        if not guards and stride == ONE:
            return vectors.load(pointer, memory.dtype, lanes, None if memory.has_slack else count)
        if not guards and stride is not None:
            return vectors.load_strided(pointer, stride.constant or self.poly(stride), memory.dtype, lanes, count)
        is_inside = all_of(compare("ge", guard, 0) for guard in guards)
        if stride == ONE and all(guard.bounded and guard.slope(lane) in (ONE, -ONE) for guard in guards):
            result = vectors.load_between(pointer, *self._lanes_inside(guards, lane), memory.dtype, lanes)
        else:
            offsets = self.by_lanes(value_of(offset - first), lane)
            result = vectors.gather(pointer, offsets, memory.dtype, lanes, self.mask(is_inside, lane))
        fallback = load.fallback
        if not guards or fallback is None or fallback is constant(0, load.dtype):
            return result
        mask, otherwise = self.vector(is_inside, lanes), self._fallback(load, vectors)
        return vectors.apply("where", memory.dtype, lanes, [mask, result, otherwise])

    def _lanes_inside(self, guards: Sequence[Poly], lane: Lane) -> tuple[c.Expr, c.Expr]:
        """The first lane at which no guard is negative, and the one after the last."""
        low, high = c.expression(0), self.count(lane) or c.expression(lane.lanes)
        for guard in guards:
            if guard.slope(lane) == ONE:
                low = c.call("tw_most", low, self.poly(-(guard - lane)))
            else:
                high = c.call("tw_least", high, self.poly(guard + lane + 1))
        return low, high


def _lane_slope(poly: Poly, lane: Lane) -> Poly | None:
    return None if any(atom.lane and atom is not lane for atom in poly.atoms) else poly.slope(lane)
