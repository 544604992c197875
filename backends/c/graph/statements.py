"""The statements of a specialised kernel, on whole tiles. Passes fill in and replace them in place.

The last passes turn nests, products, transposes and checks into the statements of `loops.py`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from tilewright.backends.c.graph.algebra import Rewrite
from tilewright.backends.c.graph.facts import Facts
from tilewright.backends.c.graph.masks import unmasked
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.values import ONE, Accumulation, Axis, Poly, Symbol, Value, merged, varying, walk
from tilewright.backends.c.machine import DotUnit, Target
from tilewright.backends.c.program import MOST_REPORTED, Failure
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.types import DType


class Statement:
    def __init__(self, span: Span, *blocks: Block) -> None:
        self.span = span
        self.blocks = blocks
        self.notes: list[str] = []  # for `explain`


Block: TypeAlias = list[Statement]


class Nothing(Statement):
    """Keeps the place of a statement that a pass has dropped, until `fuse`."""


class Several(Statement):
    """Keeps several statements in the place of one, until `fuse`."""

    def __init__(self, span: Span, body: Block) -> None:
        super().__init__(span, body)
        self.body = body


class Write(NamedTuple):
    """Puts `value` in a memory, or in a scalar variable."""

    target: Memory | Symbol
    indices: tuple[Poly, ...]
    value: Value
    condition: Value | None = None
    atomic: str | None = None

    @staticmethod
    def into(buffer: Memory, value: Value) -> Write:
        return Write(buffer, buffer.own_indices, value)

    @property
    def root(self) -> Memory | None:
        return self.target.root if isinstance(self.target, Memory) else None

    @property
    def index_atoms(self) -> list[Value]:
        return [atom for index in self.indices for atom in index.atoms]

    @property
    def is_plain(self) -> bool:
        """Whether it stores all of its elements or none, in any order."""
        return not self.atomic and not (self.condition and self.condition.axes)

    @property
    def results(self) -> list[Value]:
        return [self.value, self.condition] if self.condition else [self.value]

    def updates(self, load: Load) -> bool:
        """Whether each element that the load reads is the one that this is about to replace."""
        if self.target is not load.memory:
            return False
        if self.indices == load.indices:
            return True
        return bool(load.guards) and unmasked(load.memory, load.indices) == (self.indices, self.condition)

    def rewritten(self, rewrite: Rewrite) -> Write:
        condition = self.condition and rewrite(self.condition)
        return Write(self.target, rewrite.polys(self.indices), rewrite(self.value), condition, self.atomic)


class Nest(Statement):
    """Performs `writes` at every point of `axes`. After `fuse` they use one reduction or scan at most, its `core`.

    `kept` stores values that the core computes on its way, at every point of the reduced axes too.
    """

    def __init__(self, span: Span, axes: tuple[Axis, ...], writes: list[Write]) -> None:
        super().__init__(span)
        self.axes = axes
        self.writes = writes
        self.kept: list[Write] = []
        self.vector: Axis | None = None
        self.lanes = 1
        self.folded: Axis | None = None  # a short axis inside the vector axis; whole vectors run through both
        self.rows: tuple[Axis, ...] = ()  # if the core is to be a register-tiled product, the axes of its rows
        self.cycles = 0.0  # an estimate, for each point of its axes and the reduced ones
        self.prefetches: list[Load] = []
        self.is_contended = False  # other threads update the same elements with `atomic`
        self.in_terms = False  # its product runs on the target's `terms_unit`
        self.is_epilogue = False  # it finishes one row of a product's register tile

    def values(self) -> Iterator[Value]:
        return walk(v for write in self.writes + self.kept for v in write.results + write.index_atoms)

    @property
    def core(self) -> Accumulation | None:
        return next((value for value in self.values() if isinstance(value, Accumulation)), None)

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        """Those that it loops over, the reduced ones too."""
        core = self.core
        return varying(merged(self.axes, core.over if core else ()))

    @property
    def loads(self) -> list[Load]:
        return [value for value in self.values() if isinstance(value, Load)]

    def rewrite(self, rewrite: Rewrite) -> None:
        self.writes = [write.rewritten(rewrite) for write in self.writes]
        self.kept = [write.rewritten(rewrite) for write in self.kept]

    def sibling(self, writes: list[Write]) -> Nest:
        """A nest of other writes, over the same axes and in the same vectors."""
        nest = Nest(self.span, self.axes, writes)
        if self.vector in self.axes:
            nest.vector, nest.lanes = self.vector, self.lanes
        return nest


class Transpose(Statement):
    """A copy whose target is contiguous along `across`, and whose source along `along`, merged, outermost first."""

    def __init__(
        self, span: Span, axes: tuple[Axis, ...], write: Write, across: Axis, along: tuple[Axis, ...], lanes: int
    ) -> None:
        super().__init__(span)
        self.axes = axes
        self.write = write
        self.across = across
        self.along = along
        self.lanes = lanes


class Staged(NamedTuple):
    """An operand of a product that is copied first, by `steps`, into `buffer`."""

    buffer: Memory
    steps: Block
    keys: tuple[Symbol, ...] | None  # if the copy is kept for later tiles, the scalars that decide its contents


class Chunks(NamedTuple):
    """A product's outermost reduced axis, `whole`, is taken a `piece` at a time."""

    whole: Axis
    piece: Axis
    points: int  # about how many points of all the reduced axes a chunk has
    granule: int  # a piece's extent is a multiple of this


class Product(Statement):
    """A nest whose core is a dot, computed in register tiles: rows of `broadcast` by vectors of `vector`."""

    def __init__(self, nest: Nest, depth: tuple[Axis, ...], broadcast: Load, vector: Load, staged: list[Staged]):
        super().__init__(nest.span, *(copy.steps for copy in staged))
        self.nest = nest
        self.depth = depth  # the reduced axes, outermost first; with `chunks`, the first is a piece
        self.broadcast = broadcast
        self.vector = vector
        self.staged = staged
        self.chunks: Chunks | None = None
        self.unit: DotUnit | None = None  # with one, the operands are its words, and one of `depth` counts those
        self.fetched: Load | None = None  # the operand whose next part the microkernel prefetches


class Declare(Statement):
    """Makes a variable. Without a value it starts as zero."""

    def __init__(self, span: Span, symbol: Symbol, value: Value | None = None) -> None:
        super().__init__(span)
        self.symbol = symbol
        self.value = value


class Allocate(Statement):
    def __init__(self, span: Span, memory: Memory) -> None:
        super().__init__(span)
        self.memory = memory
        self.on_stack = False


class Check(Statement):
    """Fails if one of `guards` is negative at a point of `axes` where `condition` holds."""

    def __init__(
        self, span: Span, memory: Memory, axes: tuple[Axis, ...], indices: tuple[Poly, ...], failure: Failure
    ) -> None:
        super().__init__(span)
        self.memory = memory
        self.axes = axes
        self.indices = indices
        self.guards = tuple(memory.guards(indices))
        self.failure = failure
        self.condition: Value | None = None
        self.context: tuple[Poly, ...] = ()  # the numbers in the message, after the indices

    def values(self) -> Iterator[Value]:
        return walk(self.operands())

    def operands(self) -> list[Value]:
        atoms = [atom for poly in self.guards + self.indices for atom in poly.atoms]
        return [*atoms, self.condition] if self.condition else atoms

    def rewrite(self, rewrite: Rewrite) -> None:
        self.guards, self.indices = rewrite.polys(self.guards), rewrite.polys(self.indices)
        self.condition = self.condition and rewrite(self.condition)


class Fail(Statement):
    """Stops the call with an error that is made from these numbers."""

    def __init__(self, span: Span, failure: Failure, values: Sequence[Value]) -> None:
        super().__init__(span)
        self.failure = failure
        self.values = values[:MOST_REPORTED]


class Print(Statement):
    def __init__(self, statement: ir.Print, buffers: list[Memory]) -> None:
        super().__init__(statement.span)
        self.statement = statement
        self.buffers = buffers


class Pick(NamedTuple):
    """A tile size to be computed as the loop starts: about `most`, or down to `least` if threads would idle."""

    rank: int  # sizes are computed in this order, and `most` may mention earlier ones
    most: Poly
    least: int
    multiple: int
    shrink_rank: int  # sizes shrink in this order


class Range:
    """One level of a loop: `counter` runs from `start` to `stop`. For tiles, it is the start of `axis`.

    Where the compiler picks the size of tiles, `step` is a symbol that `pick` describes.
    """

    def __init__(self, counter: Symbol, start: Poly, stop: Poly, step: Poly, axis: Axis | None = None) -> None:
        self.counter = counter
        self.start = start
        self.stop = stop
        self.step = step
        self.axis = axis
        self.pick: Pick | None = None

    @property
    def variable(self) -> Axis | Symbol:
        return self.axis or self.counter

    @property
    def picked(self) -> bool:
        return self.axis is not None and self.axis.picked

    @property
    def repeats(self) -> bool:
        return self.stop - self.start != ONE

    @property
    def symbols(self) -> tuple[Value, ...]:
        """Those that differ from one iteration to the next."""
        return (self.counter, *self.axis.stop.atoms) if self.axis else (self.counter,)


class Loop(Statement):
    """With no ranges, it runs until a `Break`. If `threaded`, the bounds of its ranges do not depend on each other."""

    def __init__(self, span: Span, ranges: list[Range], body: Block, threaded: bool = False) -> None:
        super().__init__(span, body)
        self.ranges = ranges
        self.body = body
        self.threaded = threaded
        self.whole_axes: list[Axis] = []  # picked tiles that are so short that they need no range
        self.parallel = False  # the source says that its iterations are independent
        self.unchecked = False  # and that is to be believed
        self.in_order = False  # they may not be, so its ranges keep their order
        self.independent_if: Value | None = None  # where this fails, it takes one element at a time on one thread
        self.zeroes: Memory | None = None  # it only fills this with zeros
        self.copies: tuple[Memory, Memory] | None = None  # it only copies: the target, and the source
        self.work: list[tuple[float, list[Poly]]] = []  # as a sum of products, in the threads that it repays


class Break(Statement):
    def __init__(self, span: Span, loop: Loop) -> None:
        super().__init__(span)
        self.loop = loop


class If(Statement):
    def __init__(self, span: Span, condition: Value, then: Block, otherwise: Block | None = None) -> None:
        self.then, self.otherwise = then, [] if otherwise is None else otherwise
        super().__init__(span, self.then, self.otherwise)
        self.condition = condition
        self.is_rare = False


class Graph:
    """A kernel on its way to C."""

    def __init__(self, name: str, span: Span, target: Target) -> None:
        self.name = name
        self.span = span
        self.target = target
        self.tensors: list[Memory] = []
        self.geometry: list[Symbol] = []
        self.scalars: list[Symbol] = []
        self.body: Block = []
        self.facts = Facts()
        self.interleaved = False  # the C compiler is asked to interleave chains of dependent instructions
        self.vector_elements = target.lanes(DType.f32)  # no nest has more lanes, once they are chosen
