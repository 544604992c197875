"""The kinds of decision, in the order in which the passes apply them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.backends.c.schedule.formulas import Formula
from tilewright.backends.c.schedule.value import Decision


@dataclass(frozen=True)
class ScratchLayout(Decision):
    """The dimension along which the elements of a scratch tensor are adjacent."""

    contiguous: int


@dataclass(frozen=True)
class StatementTiles(Decision):
    """The axes along which threads share a statement outside `parallel`, with all that it computes."""

    axes: tuple[str, ...]


@dataclass(frozen=True)
class Taps(Decision):
    """What becomes of the short reductions of a statement."""

    SUM_ORDER = ("separated", "longest")
    separated: bool  # a window becomes one reduction for each dimension, where its weights allow
    longest: int  # a reduction whose axes are fixed, and no longer than this, is written out term by term


@dataclass(frozen=True)
class Sharing(Decision):
    """The values of a stencil that are computed once for all neighbours, named by the margins that they need."""

    boxes: tuple[str, ...]


@dataclass(frozen=True)
class Chains(Decision):
    """The dots of a statement that take a word of narrow numbers at a time, inside ordinary loops."""

    SUM_ORDER = ("over_pairs",)
    written_out: tuple[str, ...]
    over_words: tuple[str, ...]
    over_pairs: tuple[str, ...]


@dataclass(frozen=True)
class Stored(Decision):
    """Whether a tile value gets a buffer. One that is not listed is computed again wherever it is used."""

    stored: bool


@dataclass(frozen=True)
class Threaded(Decision):
    """Whether threads share the iterations of a `parallel`. If not, they may share the statements inside it."""

    SUM_ORDER = ("wanted",)
    wanted: bool


@dataclass(frozen=True)
class PrivateCopies(Decision):
    """Into how many parts a loop with `atomic` is cut, each with its own copy of the tensor."""

    SUM_ORDER = ("most", "points_per_element", "least_points", "most_bytes")
    most: int  # 0 leaves the updates to atomic instructions
    points_per_element: int  # a part has this much work for each element of its copy,
    least_points: int  # and this much more
    most_bytes: int  # of all copies but one


@dataclass(frozen=True)
class Blocked(Decision):
    """How many steps of a `for` are transposed at a time, where it runs along rows. 0 leaves it as it is."""

    steps: int


@dataclass(frozen=True)
class Spread(Decision):
    """The axes along which threads share a nest that is in no parallel loop."""

    axes: tuple[str, ...]


@dataclass(frozen=True)
class Parts(Decision):
    """Threads share a long reduction, in parts of this size along one of its axes."""

    SUM_ORDER = ("axis", "size")
    axis: str
    size: Formula


@dataclass(frozen=True)
class DeepParts(Parts):
    """A parallel loop whose one nest has few results runs over parts of its reduction too."""


class Cut(NamedTuple):
    axis: str
    size: Formula

    def __str__(self) -> str:
        return f"{self.axis} by {self.size}"


@dataclass(frozen=True)
class Pieces(Decision):
    """The axes along which a huge buffer is made and used a piece at a time, outermost first."""

    SUM_ORDER = ("cuts",)
    cuts: tuple[Cut, ...]


@dataclass(frozen=True)
class Contiguous(Decision):
    """The axis along which a buffer's elements are adjacent."""

    axis: str | None


@dataclass(frozen=True)
class Vectorised(Decision):
    """A nest's vector axis; None for scalar code."""

    SUM_ORDER = ("axis", "lanes", "rows")
    axis: str | None
    lanes: int
    rows: tuple[str, ...]  # if the nest is a dot that goes to the microkernel, the axes of the register tile's rows
    folded: str | None  # a short axis, such as a pixel's channels, that whole vectors run through as well
    cycles: float  # the estimate for each point, by which later decisions weigh the nest


@dataclass(frozen=True)
class Sweep(Decision):
    """A reduction down the columns of a wide tensor goes through all columns for each few `rows`."""

    SUM_ORDER = ("axes", "rows", "rows_per_carry")
    axes: tuple[str, ...]  # the reduced ones, outermost first
    rows: int
    rows_per_carry: int


class TileSize(NamedTuple):
    """As `graph.statements.Pick`."""

    range: str
    most: Formula
    least: int
    multiple: int
    shrink_rank: int

    def __str__(self) -> str:
        return f"{self.range}: {self.least} to {self.most} in steps of {self.multiple}, shrinks at {self.shrink_rank}"


@dataclass(frozen=True)
class Tiles(Decision):
    """A parallel loop's ranges, outermost first, and the sizes of the tiles that the source leaves open."""

    order: tuple[str, ...]
    sizes: tuple[TileSize, ...]
    cycles_per_thread: int  # the least work that repays one more thread


@dataclass(frozen=True)
class Prefetching(Decision):
    """Whether a nest fetches what the other nests of its loop are about to touch."""

    for_neighbours: bool


@dataclass(frozen=True)
class RowsAhead(Decision):
    """How far ahead a nest fetches the rows that loaded indices pick. 0 fetches none."""

    rows: int


class WindowCopy(NamedTuple):
    """How a load or an operand is copied into a buffer, with its padding."""

    contiguous: str | None
    vector: str | None
    lanes: int
    prefetch_rows: int

    def __str__(self) -> str:
        return f"along {self.contiguous}, vector {self.vector} x{self.lanes}, {self.prefetch_rows} rows ahead"


@dataclass(frozen=True)
class Windows(Decision):
    """The sliding loads of a nest that are copied first, so that no tap needs a test."""

    loads: tuple[str, ...]
    copies: tuple[WindowCopy, ...]


@dataclass(frozen=True)
class Terms(Decision):
    """An f32 product runs in three bf16 terms, where it has at least so many rows, columns and steps."""

    SUM_ORDER = ("least_side",)
    least_side: int


class UnitUse(NamedTuple):
    """A dot unit, and the reduced axis along which it takes several elements at once."""

    name: str
    axis: str
    shift: int  # as in `analyses.units.Fit`

    def __str__(self) -> str:
        return f"{self.name} along {self.axis}" + (f", shifted by {self.shift}" if self.shift else "")


@dataclass(frozen=True)
class Operands(Decision):
    """How a product's operands reach the microkernel."""

    SUM_ORDER = ("depth", "chunk_points", "granule", "unit")
    depth: tuple[str, ...]  # the reduced axes, outermost first
    chunk_points: int | None  # about how many of their points are taken at a time; None for all
    granule: int  # a chunk's extent along the outermost is a multiple of this
    panel: int  # elements in a row of a panel
    packed: bool  # the vector operand is copied into panels
    kept: bool  # for later tiles too
    prefetch_rows: int  # how far ahead that copy fetches
    lookahead: bool  # the microkernel fetches the part of that operand that comes next
    broadcast_copy: WindowCopy | None
    unit: UnitUse | None = None
    words_copy: WindowCopy | None = None  # the vector operand goes into words before it is transposed into panels
    sums_copy: WindowCopy | None = None  # for a shift


@dataclass(frozen=True)
class Staging(Decision):
    """What goes through a buffer, because its elements are far apart along a nest's vector axis."""

    is_transpose: bool = False  # the whole nest is one shuffle transpose
    transposed_loads: tuple[str, ...] = ()
    gathered_loads: tuple[str, ...] = ()
    transposed_stores: tuple[str, ...] = ()


@dataclass(frozen=True)
class RegisterTile(Decision):
    """A product's microkernels, and the loops around them."""

    SUM_ORDER = ("longest_run", "chunks_per_carry")
    heights: tuple[int, ...]  # in rows, tallest first
    widths: tuple[int, ...]  # in vectors, widest first
    narrow_height: int  # of the one that is a single vector wide
    rows: tuple[str, ...]  # outermost first
    run: int  # how many of the last reduced axes the innermost loop takes; tables give the others
    direct: bool  # whole panels go straight from registers to their tensor
    cached_bytes: int  # the lookahead is off for an operand up to this size
    unrolls_epilogue: bool
    prefetch_rows: int  # how far ahead the epilogue fetches
    longest_run: int  # steps that a microkernel sums in its registers; 0 if chunks keep that short
    chunks_per_carry: int


class AxisLoop(NamedTuple):
    """One loop of a nest."""

    axis: str
    unrolled: bool = False  # there is a copy of the body for each coordinate, and no loop
    factor: int = 1  # a step takes this many elements, or vectors, through the loops inside: unroll and jam
    tail_factor: int = 0  # and this many, once there is no room for `factor`
    partitioned: bool = False  # its interior gets a loop of its own, which tests no edge
    scalar_edges: bool = False  # they take one element at a time, since their vectors would be gathered
    run: int = 0  # positions between two looks at the cancel flag, at which a long sum also carries

    def __str__(self) -> str:
        if self.unrolled:
            return f"{self.axis} unrolled"
        parts = {f"x{self.factor}": self.factor > 1, f"then x{self.tail_factor}": self.tail_factor}
        parts |= {"partitioned": self.partitioned, "with scalar edges": self.scalar_edges}
        parts |= {f"in runs of {self.run}": self.run}
        return " ".join([self.axis, *(text for text, wanted in parts.items() if wanted)])


@dataclass(frozen=True)
class Loops(Decision):
    """A nest's loops, outermost first: those of its results, and then those that its core runs over."""

    SUM_ORDER = ("reduced", "chains", "carries")
    results: tuple[AxisLoop, ...]
    reduced: tuple[AxisLoop, ...] = ()
    chains: int = 1  # independent partial results along a reduced vector axis
    carries: bool = False  # after each run, the partial sums go into a total


@dataclass(frozen=True)
class Interleaving(Decision):
    """Whether the C compiler is asked to interleave long chains of dependent instructions."""

    wanted: bool


@dataclass(frozen=True)
class Storage(Decision):
    """Whether a buffer is an array on the stack, or comes from the runtime."""

    on_stack: bool
