"""Statements on scalars and single vectors, which the emitter prints as they stand. Their indices are offsets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Block, Statement, Write
from tilewright.backends.c.graph.values import ONE, ZERO, Accumulation, Axis, Lane, Poly, Symbol, Value
from tilewright.backends.c.machine import DotUnit
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.types import DType


class Address(NamedTuple):
    memory: Memory
    offset: Poly = ZERO


class For(Statement):
    """Steps `counter` while `width` more positions fit before `stop`. With no `start`, it goes on from where it is."""

    def __init__(
        self, span: Span, counter: Symbol, start: Poly | None, stop: Poly, body: Block, step: Poly = ONE, width: int = 1
    ) -> None:
        super().__init__(span, body)
        self.counter = counter
        self.start = start
        self.stop = stop
        self.step = step
        self.width = width
        self.body = body


class Fence(Statement):
    """No load is moved out of its body, or used again across its ends. Memory may change on either side."""

    def __init__(self, span: Span, body: Block) -> None:
        super().__init__(span, body)
        self.body = body


class Assign(Statement):
    def __init__(self, span: Span, symbol: Symbol, value: Value) -> None:
        super().__init__(span)
        self.symbol = symbol
        self.value = value


class Store(Statement):
    """Stores a scalar for each write or, with a `lane`, a vector."""

    def __init__(self, span: Span, writes: list[Write], lane: Lane | None = None) -> None:
        super().__init__(span)
        self.writes = writes
        self.lane = lane


class Prefetch(Statement):
    def __init__(self, span: Span, load: Load) -> None:
        super().__init__(span)
        self.load = load


class Poll(Statement):
    """Leaves the kernel if the call has failed or been cancelled."""


class Alias(Statement):
    """Makes `memory` start at an address or, where `condition` fails, at another."""

    def __init__(self, span: Span, memory: Memory, at: Address, unless: tuple[Value, Address] | None = None) -> None:
        super().__init__(span)
        self.memory = memory
        self.at = at
        self.unless = unless  # the condition, and the other address


class FindPanel(Statement):
    """Gives `memory` the room that this thread last gave it for the same `keys` and sets `found`, or else new room."""

    def __init__(self, span: Span, memory: Memory, keys: tuple[Symbol, ...], found: Symbol) -> None:
        super().__init__(span)
        self.memory = memory
        self.keys = keys
        self.found = found


OperandStep: TypeAlias = int | Literal["stride", "table"]  # how an operand moves along the reduction


class Microkernel(NamedTuple):
    """The register tile of a dot: a few rows, each broadcast in turn, by a few vectors."""

    dtype: DType
    broadcast: DType  # the element type of the operand that is broadcast
    stored: DType  # the vector operand's element type in memory
    rows: int
    vectors: int
    lanes: int
    pitch: int | None  # between the rows of the result; None if a table places them
    broadcast_step: OperandStep
    vector_step: OperandStep
    in_runs: bool  # the reduction is several runs of `depth` steps, and tables say where each starts
    masked: bool  # its one vector may be cut short
    prefetching: bool  # at each step it fetches a row of the operand that comes next
    longest_run: int  # if not 0, a longer reduction is halved, so that no sum in a register grows long
    unit: DotUnit | None = None  # with one, the operands are its words
    in_fma: bool = False  # it gives what that unit would if it flushed no subnormal

    @property
    def parameters(self) -> list[str]:
        names = ["depth"]
        if self.in_runs:
            names += ["runs", "a_runs", "b_runs"]
        names += ["a", "rows", *_step_parameter("a", self.broadcast_step)]
        names += ["b", *_step_parameter("b", self.vector_step), "tile"]
        if self.pitch is None:
            names.append("places")
        names.append("resume")
        if self.masked:
            names.append("count")
        if self.prefetching:
            names += ["next", "next_step"]
        if self.unit and self.unit.in_terms:
            names += ["a_terms", "row", "b_terms", "column", "next"]
        elif self.unit and self.unit.is_matrix:
            names.append("in_vectors")
        return names


def _step_parameter(operand: str, step: OperandStep) -> list[str]:
    if step == "stride":
        return [f"{operand}_step"]
    if step == "table":
        return [f"{operand}_steps"]
    return []


class Transposer(NamedTuple):
    """As `Vectors.transposer`."""

    source: DType
    to: DType
    lanes: int


SORTED_VECTORS = 8  # that a sort keeps in registers, as in emit/vectors/sorting.h


class Sorter(NamedTuple):
    """As `Vectors.sorter`."""

    lanes: int


class TileSwitch(NamedTuple):
    """Sets up the registers of a matrix unit, or gives them back."""

    on: bool


Argument: TypeAlias = Poly | Value | Address


class Call(Statement):
    def __init__(
        self, span: Span, function: Microkernel | Transposer | Sorter | TileSwitch, arguments: Sequence[Argument]
    ) -> None:
        super().__init__(span)
        self.function = function
        self.arguments = arguments


# The `partition` pass leaves these in its loops, and the `unroll` pass replaces them.


class Copies(Statement):
    """Stands for `count` copies of its body, in which `axis` is `first`, `first + step` and so on.

    The copies share the loops inside: they are unrolled and jammed.
    """

    def __init__(self, span: Span, axis: Axis, first: Poly, count: int, step: int, body: Block) -> None:
        super().__init__(span, body)
        self.axis = axis
        self.first = first
        self.count = count
        self.step = step
        self.body = body
        self.chained = False  # each copy feeds the next of its result's accumulators


class Reduction(Statement):
    """Gives each copy `chains` accumulators, runs `body`, and then performs `writes`, which use `core`."""

    def __init__(self, span: Span, core: Accumulation, body: Block, writes: list[Write], lane: Lane | None) -> None:
        super().__init__(span, body)
        self.core = core
        self.body = body
        self.writes = writes
        self.lane = lane  # of its results
        self.across: Lane | None = None  # of its accumulators, if the vector axis is a reduced one
        self.dtype = core.dtype  # of its accumulators
        self.chains = 1
        self.total: DType | None = None  # the type of each copy's total, if it carries


class Accumulate(Statement):
    """Takes one more term of `core` into the accumulators. A scan's `writes` follow each term."""

    def __init__(self, span: Span, core: Accumulation, kept: list[Write], writes: list[Write], lane: Lane | None):
        super().__init__(span)
        self.core = core
        self.kept = kept
        self.writes = writes
        self.lane = lane
        self.along_lanes = False  # it is a scan along the vector axis


class Carry(Statement):
    """Empties the accumulators into their totals."""
