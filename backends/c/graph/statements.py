"""The statements of a specialised kernel. Passes fill in and replace them in place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from tilewright.backends.c.graph.algebra import Rewrite
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.values import Axis, Load, Poly, Reduce, Symbol, Value, merged, walk
from tilewright.backends.c.machine import Target
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Span, TileError

Failure: TypeAlias = Callable[[Sequence[int]], TileError]


class Statement:
    def __init__(self, span: Span) -> None:
        self.span = span
        self.blocks: tuple[Block, ...] = ()


Block: TypeAlias = list[Statement]


class Write(NamedTuple):
    """Puts `value` in a memory, or in a scalar variable."""

    target: Memory | Symbol
    indices: tuple[Poly, ...]
    value: Value
    condition: Value | None = None
    atomic: str | None = None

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

    def rewritten(self, rewrite: Rewrite) -> Write:
        condition = self.condition and rewrite(self.condition)
        return Write(self.target, rewrite.polys(self.indices), rewrite(self.value), condition, self.atomic)


class Nest(Statement):
    """Performs `writes` at every point of `axes`. They may use one reduction, its `core`.

    `kept` stores values that the core computes on its way, at every point of the reduced axes too.
    """

    def __init__(self, span: Span, axes: tuple[Axis, ...], writes: list[Write]) -> None:
        super().__init__(span)
        self.axes = axes
        self.writes = writes
        self.kept: list[Write] = []
        self.vector: Axis | None = None
        self.lanes = 1
        self.rows: tuple[Axis, ...] = ()  # if the core is to be a register-tiled product, the axes of its rows
        self.cost = 0.0  # estimated cycles for each point of its axes and the reduced ones
        self.why_scalar = ""
        self.prefetches: list[Load] = []

    def values(self) -> Iterator[Value]:
        return walk(v for write in self.writes + self.kept for v in write.results + write.index_atoms)

    @property
    def core(self) -> Reduce | None:
        return next((value for value in self.values() if isinstance(value, Reduce)), None)

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        """Those that it loops over, the reduced ones too."""
        core = self.core
        return tuple(axis for axis in merged(self.axes, core.over if core else ()) if axis.fixed != 1)

    @property
    def loads(self) -> list[Load]:
        return [value for value in self.values() if isinstance(value, Load)]

    def rewrite(self, rewrite: Rewrite) -> None:
        self.writes = [write.rewritten(rewrite) for write in self.writes]
        self.kept = [write.rewritten(rewrite) for write in self.kept]


class Transpose(Statement):
    """A copy whose target is contiguous along `across`, and whose source along `along`, merged, outermost first."""

    def __init__(self, span: Span, axes: tuple[Axis, ...], write: Write, across: Axis, along: tuple[Axis, ...]) -> None:
        super().__init__(span)
        self.axes = axes
        self.write = write
        self.across = across
        self.along = along
        self.lanes = 1


class Staged(NamedTuple):
    """An operand of a product that is copied first, by `steps`, into `buffer`."""

    buffer: Memory
    steps: Block
    keys: tuple[Symbol, ...] | None  # if the copy is kept for later tiles, the scalars that decide its contents


class Product(Statement):
    """A nest whose core is a dot, computed in register tiles of rows by vectors.

    `chunk` stands in the operands for the outermost reduced axis, `cut`, a piece of which is taken at a time.
    """

    def __init__(self, nest: Nest, cut: Axis, chunk: Axis, depth: tuple[Axis, ...], broadcast: Load, vector: Load):
        super().__init__(nest.span)
        self.nest = nest
        self.cut = cut
        self.chunk = chunk
        self.depth = depth  # the reduced axes, outermost first, starting with `chunk`
        self.broadcast = broadcast
        self.vector = vector
        self.staged: list[Staged] = []
        self.fetched: Load | None = None  # the operand whose next part the microkernel prefetches
        self.direct: Write | None = None  # the nest's one write, if the microkernel can do it: `=` or `+=` of the dot
        self.most = 0  # about how many points of the reduced axes a chunk should have
        self.granule = 1  # a chunk's extent is a multiple of this


class Declare(Statement):
    def __init__(self, span: Span, symbol: Symbol) -> None:
        super().__init__(span)
        self.symbol = symbol


class Allocate(Statement):
    def __init__(self, span: Span, memory: Memory) -> None:
        super().__init__(span)
        self.memory = memory


class Check(Statement):
    """Fails if one of `guards` is negative at a point of `axes` where `condition` holds."""

    def __init__(self, span: Span, name: str, axes: tuple[Axis, ...], guards: tuple[Poly, ...]) -> None:
        super().__init__(span)
        self.name = name
        self.axes = axes
        self.guards = guards
        self.condition: Value | None = None
        self.indices: tuple[Poly, ...] = ()
        self.context: tuple[Poly, ...] = ()  # the other numbers in the message
        self.failure: Failure | None = None

    def operands(self) -> list[Value]:
        atoms = [atom for poly in self.guards + self.indices for atom in poly.atoms]
        return [*atoms, self.condition] if self.condition else atoms

    def rewrite(self, rewrite: Rewrite) -> None:
        self.guards, self.indices = rewrite.polys(self.guards), rewrite.polys(self.indices)
        self.condition = self.condition and rewrite(self.condition)


class Require(Statement):
    def __init__(self, span: Span, condition: Value, values: list[Value], failure: Failure) -> None:
        super().__init__(span)
        self.condition = condition
        self.values = values
        self.failure = failure


class Print(Statement):
    def __init__(self, statement: ir.Print, buffers: list[Memory]) -> None:
        super().__init__(statement.span)
        self.statement = statement
        self.buffers = buffers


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
        self.picked = False
        self.pick: Pick | None = None


class Pick(NamedTuple):
    """A tile size to be computed as the loop starts: about `most`, or down to `least` if threads would idle."""

    rank: int  # sizes are computed in this order, and `most` may mention earlier ones
    most: Poly
    least: int
    multiple: int
    shrink_rank: int


class Loop(Statement):
    """With no ranges, it runs until a `Break`. If `threaded`, all ranges are independent of each other."""

    def __init__(self, span: Span, ranges: list[Range], body: Block, threaded: bool = False) -> None:
        super().__init__(span)
        self.ranges = ranges
        self.body = body
        self.blocks = (body,)
        self.threaded = threaded
        self.work: list[tuple[float, list[Poly]]] = []  # cycles in all: a sum of products


class Break(Statement):
    def __init__(self, span: Span, loop: Loop) -> None:
        super().__init__(span)
        self.loop = loop


class If(Statement):
    def __init__(self, span: Span, condition: Value, then: Block, otherwise: Block) -> None:
        super().__init__(span)
        self.condition = condition
        self.blocks = (then, otherwise)


class Graph:
    """A kernel on its way to C."""

    def __init__(self, name: str, span: Span, target: Target) -> None:
        self.name = name
        self.span = span
        self.target = target
        self.tensors: list[Memory] = []
        self.geometry: list[Symbol] = []
        self.scalars: list[Symbol] = []
        self.tables: list[Memory] = []
        self.body: Block = []
        self.fills: dict[Memory, Statement] = {}  # the statement that zeroes each output and scratch
        self.loads: dict[Memory, list[Load]] = {}  # as the source has them, by root
        self.spans: dict[Value, Span] = {}
        self.facts: list[Poly] = []  # of sizes: each is nonnegative

    @property
    def vector_elements(self) -> int:
        """The most lanes that any nest has."""
        return self.target.vector_bytes // 4


def statements(block: Block, loops: tuple[Loop, ...] = ()) -> Iterator[tuple[Statement, tuple[Loop, ...]]]:
    """Every statement in program order, with the loops around it."""
    for statement in block:
        yield statement, loops
        for inner in statement.blocks:
            yield from statements(inner, (*loops, statement) if isinstance(statement, Loop) else loops)


def blocks(block: Block) -> list[Block]:
    return [block, *(inner for statement, _ in statements(block) for inner in statement.blocks)]


def written(block: Block) -> set[Memory]:
    """The memories that a block writes, by their roots."""
    writes: list[Write] = []
    for statement, _ in statements(block):
        nest = statement.nest if isinstance(statement, Product) else statement
        if isinstance(nest, Nest):
            writes += nest.writes + nest.kept
        elif isinstance(statement, Transpose):
            writes.append(statement.write)
    return {write.target.root for write in writes if isinstance(write.target, Memory)}
