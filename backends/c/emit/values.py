"""Spells values in C. Each is computed once, in the outermost scope that has what it needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tilewright.backends.c.emit.code import Code, Scope
from tilewright.backends.c.emit.microkernel import Microkernel
from tilewright.backends.c.graph.algebra import (
    COMPARISONS,
    OVERFLOWS,
    apply,
    compare,
    constant,
    convert,
    is_narrowed_line,
    substitution,
    truth,
    value_of,
)
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.prove import nonnegative
from tilewright.backends.c.graph.statements import Failure
from tilewright.backends.c.graph.values import (
    ONE,
    ZERO,
    Apply,
    Constant,
    Convert,
    Lane,
    Load,
    Poly,
    Sum,
    Symbol,
    Value,
    by_serial,
)
from tilewright.backends.c.machine import Target
from tilewright.backends.c.vectors import Vectors
from tilewright.dsl.types import DType

_OPERATORS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


class Values(Code):
    def __init__(self, target: Target, line_directives: bool) -> None:
        super().__init__(line_directives)
        self.target = target
        self.vectors = Vectors(target)
        self.pointers: dict[Memory, str] = {}
        self.floor = self.scope  # loads and vectors stay inside the nest that needs them
        self._known: dict[object, tuple[str, Scope]] = {}
        self.functions: list[str] = []
        self.microkernels: dict[Microkernel, str] = {}
        self.failures: list[Failure] = []
        self.leave = "return 1;"  # how the current function gives up
        self.stack_bytes = 0
        self.threaded = False
        self.task_scopes = self.scope, self.scope  # of the current task, and of one of its iterations
        self.task_counters: set[Value] = set()
        self._slots = 0

    def new_slot(self, count: int = 1) -> int:
        """The first of `count` numbers for buffers of a worker."""
        self._slots += count
        return self._slots - count

    def microkernel(self, kernel: Microkernel) -> str:
        name = f"tw_dot_{kernel.dtype}_{kernel.rows}x{kernel.vectors}_{len(self.microkernels)}"
        return self.microkernels.setdefault(kernel, name)

    def bind(self, symbol: Symbol, text: str) -> None:
        self._known[symbol] = text, self.scope
        self.scope.declared.setdefault(text, "int64_t")

    def define(self, symbol: Symbol, initial: str | None, mutable: bool = False) -> str:
        lanes = symbol.lane.lanes if symbol.lane else 1
        name = self.declare(self.vectors.ctype(symbol.dtype, lanes), symbol.name, initial, mutable)
        self.bind(symbol, name)
        return name

    def number(self, wanted: str, initial: str, mutable: bool = False) -> Symbol:
        symbol = Symbol.size(wanted)
        self.define(symbol, initial, mutable)
        return symbol

    @contextmanager
    def fenced(self) -> Iterator[None]:
        """Nothing loaded inside is known outside, or the other way round."""
        outer = self.floor
        with self.block(None) as self.floor:
            yield
        self.floor = outer

    @contextmanager
    def counting(self, name: str, count: str, unrolled: bool = False) -> Iterator[Symbol]:
        symbol, name = Symbol.size(name, ZERO), self.name(name)
        pragma = f'_Pragma("GCC unroll {count}") ' if unrolled else ""
        with self.block(f"{pragma}for (int64_t {name} = 0; {name} < {count}; {name}++)"):
            self.bind(symbol, name)
            yield symbol

    def home(self, values: Iterable[Value]) -> Scope:
        scope = self.scopes[0]
        for value in values:
            homes = [self._known[leaf][1] for leaf in value.leaves if not isinstance(leaf, Lane)]
            if value.lane or value.reads:
                homes.append(self.floor)
            if value.lane and value.lane.count and value.lane in value.leaves:
                homes.append(self._known[value.lane.count][1])
            scope = max([scope, *homes], key=lambda home: home.depth)
        return scope

    def _recall(self, key: object, fenced: bool) -> str | None:
        text, scope = self._known.get(key, ("", None))
        visible = scope is not None and scope.open and scope.depth < len(self.scopes)
        return text if visible and scope and (not fenced or scope.depth >= self.floor.depth) else None

    def text(self, value: Value) -> str:
        """A C expression with no effects: a vector if the value has a lane, else a scalar."""
        if isinstance(value, Symbol):
            return self._known[value][0]
        if isinstance(value, Constant):
            small = value.dtype is DType.i64 and abs(value.value) < 2**31
            return f"(int64_t){value.value}" if small else self.vectors.constant(value.value, value.dtype)
        if isinstance(value, Sum) and not value.lane:
            return f"({self.poly(value.poly)})"
        if (known := self._recall(value, bool(value.lane or value.reads))) is not None:
            return known
        lanes = value.lane.lanes if value.lane else 1
        with self.at(self.home([value])):
            initial = self._compute(value, lanes)
            wanted = value.name or (f"{value.memory.name}_at" if isinstance(value, Load) else "t")
            name = self.declare(self.vectors.ctype(value.dtype, lanes), wanted, initial)
            self._known[value] = name, self.scope
        return name

    def vector(self, value: Value, lanes: int) -> str:
        if value.lane or lanes == 1:
            return self.text(value)
        if (known := self._recall((value, lanes), True)) is not None:
            return known
        with self.at(max(self.home([value]), self.floor, key=lambda scope: scope.depth)):
            initial = self.vectors.splat(self.text(value), value.dtype, lanes)
            name = self.declare(self.vectors.ctype(value.dtype, lanes), f"{value.name or 't'}_lanes", initial)
            self._known[value, lanes] = name, self.scope
        return name

    def poly(self, poly: Poly) -> str:
        """Terms go from the outermost scope inwards, so that the C compiler can hoist their partial sums."""
        if poly.constant is not None:
            return str(poly.constant) if abs(poly.constant) < 2**31 else self.text(value_of(poly))
        if poly.atom:
            return self.text(poly.atom)
        cast = "" if poly.tame else "(uint64_t)"
        text = ""
        order = sorted(poly.terms, key=lambda m: (not m, self.home(m).depth, poly.terms[m] < 0, *map(by_serial, m)))
        for monomial in order:
            factor = poly.terms[monomial]
            parts = [cast + self.text(atom) for atom in monomial]
            if abs(factor) != 1 or not parts:
                parts.append(f"{abs(factor)}{'u' if cast else ''}")
            text += (" - " if factor < 0 else " + ") + " * ".join(parts)
        text = text[3:] if text[1] == "+" else f"-{text[3:]}"
        return f"(int64_t)({text})" if cast else text

    def operand(self, poly: Poly) -> str:
        text = self.poly(poly)
        return text if text.isidentifier() or text.isdigit() else f"({text})"

    def address(self, memory: Memory, offset: Poly) -> str:
        pointer = self.pointers[memory.root]
        return pointer if offset == ZERO else f"({pointer} + {self.operand(offset)})"

    def all_hold(self, margins: Sequence[Poly]) -> str:
        return " && ".join(f"{self.poly(margin)} >= 0" for margin in margins) or "1"

    def _compute(self, value: Value, lanes: int) -> str:
        vectors = self.vectors
        if isinstance(value, Lane):
            return vectors.iota(DType.i64, lanes)
        if isinstance(value, Load):
            return self._load(value, lanes)
        if isinstance(value, Sum):
            assert value.lane is not None
            moving = value.poly.part([leaf for leaf in value.leaves if leaf.lane])
            text = self.vector(value_of(value.poly - moving), lanes)
            for monomial, factor in moving.terms.items():
                scale = Poly({tuple(atom for atom in monomial if not atom.lane): factor})
                parts = [self.text(atom) for atom in monomial if atom.lane]
                parts += [self.vector(value_of(scale), lanes)] if scale != ONE else []
                while len(parts) > 1:
                    parts.append(vectors.apply("mul", DType.i64, lanes, [parts.pop(), parts.pop()]))
                text = vectors.apply("add", DType.i64, lanes, [text, parts[0]])
            return text
        if isinstance(value, Convert):
            [operand] = value.args
            if value.lane and is_narrowed_line(value, value.lane):
                return self._narrowed_line(Poly.of(operand), value.lane)
            if value.bits_of is None:
                return vectors.cast(self.text(operand), operand.dtype, value.to, lanes)
            text = self.text(operand)
            if operand.dtype is not value.bits_of.compute:
                text = vectors.cast(text, operand.dtype, value.bits_of, lanes)
            return vectors.bitcast(text, value.bits_of, value.to, lanes)
        assert isinstance(value, Apply)
        dtype = value.args[-1].dtype
        if dtype is DType.i64 and (special := self._integer(value, lanes)):
            return special
        if value.op == "where" and lanes > 1 and not value.args[0].lane:
            return f"{self.text(value.args[0])} ? {' : '.join(self.vector(arg, lanes) for arg in value.args[1:])}"
        return vectors.apply(value.op, dtype, lanes, [self.vector(arg, lanes) for arg in value.args])

    def _narrowed_line(self, line: Poly, lane: Lane) -> str:
        """The low halves of evenly spaced i64 lanes, without a vector of twice the width."""
        slope = line.slope(lane)
        assert slope is not None
        first, step = (self.vector(convert(value_of(p), DType.i32), lane.lanes) for p in (line - slope * lane, slope))
        steps = self.vectors.iota(DType.i32, lane.lanes)
        steps = steps if slope == ONE else self.vectors.apply("mul", DType.i32, lane.lanes, [steps, step])
        return self.vectors.apply("add", DType.i32, lane.lanes, [first, steps])

    def _integer(self, value: Apply, lanes: int) -> str | None:
        """Shorter forms of the i64 operations that addresses and masks are made of."""
        op = value.op
        if len(value.args) != 2:
            return None
        a, b = map(Poly.of, value.args)
        if value.lane:
            return self._lane_comparison(value, a, b) if op in COMPARISONS else None
        if op in OVERFLOWS:
            return f"tw_{op}({self.poly(a)}, {self.poly(b)})"
        if op in ("minimum", "maximum"):
            return f"tw_{'least' if op == 'minimum' else 'most'}({self.poly(a)}, {self.poly(b)})"
        if op in COMPARISONS:
            return f"{self.poly(a)} {_OPERATORS[op]} {self.poly(b)}"
        if op in ("floordiv", "mod") and (divisor := b.constant or 0) > 0:
            if divisor & (divisor - 1) == 0:
                return (
                    f"{self.operand(a)} {f'>> {divisor.bit_length() - 1}' if op == 'floordiv' else f'& {divisor - 1}'}"
                )
            if a.tame and nonnegative(a):
                return f"{self.operand(a)} {'/' if op == 'floordiv' else '%'} {divisor}"
        return None

    def _lane_comparison(self, value: Apply, a: Poly, b: Poly) -> str | None:
        lane, op = value.lane, value.op
        assert lane is not None
        slopes = [None if any(x.lane and x is not lane for x in side.atoms) else side.slope(lane) for side in (a, b)]
        if any(value_of(side).lane and not side.tame for side in (a, b)):
            slopes = [None, None]  # it could wrap between two lanes
        if slopes[0] is not None and slopes[1] is not None and (slope := (slopes[0] - slopes[1]).constant) in (1, -1):
            a, b = a - slopes[0] * lane, b - slopes[1] * lane
            if slope == -1:
                a, b, op = b, a, {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}.get(op, op)
            gap = self.poly(b - a) if a.tame and b.tame else f"tw_gap({self.poly(b)}, {self.poly(a)})"
            low = {"gt": f"{gap} + 1", "ge": gap, "eq": gap, "ne": gap}.get(op, "0")
            high = {"lt": gap, "gt": str(lane.lanes), "ge": str(lane.lanes)}.get(op, f"{gap} + 1")
            mask = self.vectors.lanes_between(low, high, lane.lanes)
            return self.vectors.apply("not", DType.bool, lane.lanes, [mask]) if op == "ne" else mask
        if 8 * lane.lanes <= self.target.vector_bytes and not value.reads:
            return None
        if 8 * lane.lanes <= self.target.vector_bytes and all(slope is None or slope == ZERO for slope in slopes):
            return None
        return self.vectors.load(self.by_lanes(value, lane), DType.bool, lane.lanes)

    def by_lanes(self, value: Value, lane: Lane) -> str:
        """An array of a vector's real lanes, each computed in scalar code."""
        if isinstance(value, Load) and value.memory.dtype is DType.i64 and not value.guards:
            [offset] = value.indices
            if offset.slope(lane) == ONE and (value.memory.has_slack or not lane.count):
                return self.address(value.memory, offset - lane)
        if (known := self._recall((value, lane), True)) is not None:
            return known
        with self.at(self.home([value, lane, *([lane.count] if lane.count else [])])):
            array = self.array(self.vectors.element(value.dtype), "lanes", lane.lanes, "{0}")
            # Unrolling lets the array stay in registers.
            with self.counting("lane", self.count(lane) or str(lane.lanes), unrolled=not lane.count) as number:
                self.line(f"{array}[{self.text(number)}] = {self.text(substitution({lane: number})(value))};")
            self._known[value, lane] = array, self.scope
        return array

    def count(self, lane: Lane) -> str | None:
        return self.text(lane.count) if lane.count else None

    def mask(self, condition: Value, lane: Lane) -> str | None:
        """The real lanes where a condition holds; None if that is all of them."""
        if lane.count:
            real = self.vectors.lanes_between("0", self.text(lane.count), lane.lanes)
            if condition is truth(True):
                return real
            return self.vectors.apply("and", DType.bool, lane.lanes, [self.vector(condition, lane.lanes), real])
        return None if condition is truth(True) else self.vector(condition, lane.lanes)

    def _load(self, load: Load, lanes: int) -> str:
        vectors, memory, lane = self.vectors, load.memory, load.lane
        offset = memory.offset(load.indices)
        moving = [guard for guard in load.guards if value_of(guard).lane]
        fixed = [guard for guard in load.guards if guard not in moving]
        if lane is None or not (moving or value_of(offset).lane):
            text = vectors.load(self.address(memory, offset), memory.dtype, 1)
            text = vectors.splat(text, load.dtype, lanes) if lane else text
        else:
            text = self._vector_load(load, offset, moving, lane)
        if fixed:
            assert load.fallback is not None
            text = f"{self.all_hold(fixed)} ? {text} : {self.vector(load.fallback, lanes)}"
        return text

    def _vector_load(self, load: Load, offset: Poly, guards: list[Poly], lane: Lane) -> str:
        vectors, memory, lanes = self.vectors, load.memory, lane.lanes
        stride = offset.slope(lane)
        first = offset - offset.part([lane])
        pointer, count = self.address(memory, first), self.count(lane)
        if not guards and stride == ONE:
            return vectors.load(pointer, memory.dtype, lanes, None if memory.has_slack else count)
        if not guards and stride is not None:
            return vectors.load_strided(pointer, stride.constant or self.poly(stride), memory.dtype, lanes, count)
        inside: Value = truth(True)
        for guard in guards:
            inside = apply("and", inside, compare("ge", guard, 0))
        if stride == ONE and all(guard.tame and guard.slope(lane) in (ONE, -ONE) for guard in guards):
            low, high = "0", count or str(lanes)
            for guard in guards:
                if guard.slope(lane) == ONE:
                    low = f"tw_most({low}, {self.poly(-(guard - lane))})"
                else:
                    high = f"tw_least({high}, {self.poly(guard + lane + 1)})"
            text = vectors.load_between(pointer, low, high, memory.dtype, lanes)
        else:
            offsets = self.by_lanes(value_of(offset - first), lane)
            text = vectors.gather(pointer, offsets, memory.dtype, lanes, self.mask(inside, lane))
        fallback = load.fallback
        if not guards or fallback is None or fallback is constant(0, load.dtype):
            return text
        return vectors.apply(
            "where", load.dtype, lanes, [self.vector(inside, lanes), text, self.vector(fallback, lanes)]
        )
