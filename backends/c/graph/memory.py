"""Tensors and tile buffers, and loads from them. `addresses` works out where their elements lie."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from tilewright.backends.c.graph.values import ONE, ZERO, Axis, Place, Poly, Symbol, Value
from tilewright.dsl.ir import Number
from tilewright.dsl.types import DType, Layout

CACHE_LINE = 64  # bytes
SLACK_BYTES = 256  # after each buffer, and so the most that one vector may span; as TW_SLACK_BYTES in runtime.h


class Strand(NamedTuple):
    """As in `backends.geometry`, with symbols for numbers."""

    extent: Poly
    strides: tuple[Poly, ...]
    blocks: tuple[int, ...] = ()


class Dim(NamedTuple):
    origin: Poly  # the first coordinate
    extent: Poly
    strands: tuple[Strand, ...] = ()
    most: int | None = None

    @staticmethod
    def along(axis: Axis) -> Dim:
        return Dim(axis.start, axis.extent, (), axis.most)


Kind = Literal["input", "mut", "output", "scratch", "table", "buffer", "flat"]


class Memory:
    """A "buffer" holds a tile for the compiler, and has no strides until its contiguous axis is chosen.

    A "flat" memory is another one seen as a single run of elements, which is how loops address it.
    """

    def __init__(self, name: str, dtype: DType, kind: Kind, dims: Sequence[Dim], root: Memory | None = None) -> None:
        self.name = name
        self.dtype = dtype
        self.kind = kind
        self.dims = tuple(dims)
        self.root: Memory = root.root if root else self  # owns the elements
        self.axes: tuple[Axis, ...] = ()  # a buffer's
        self.values: tuple[Number, ...] = ()  # a table's
        self.private = kind == "buffer"  # no other thread touches it
        self.contents: tuple[int, int] | None = None  # the least and the greatest integer that is ever put in it
        self.fits_i32 = False  # the variant promises that no element is 2^31 or more away from the first
        self.word_views: dict[tuple[int, int], Memory | None] = {}  # kept by `analyses.words`
        # For what the kernel allocates:
        self.size = ZERO  # in elements
        self.most: int | None = None  # a bound on `size`
        self.arrangement: tuple[Layout, int] | None = None  # what `addresses.arrange` was given
        self.may_be_rearranged = False  # nothing in the source depends on its layout
        self.is_dense = False  # a buffer whose rows are too short to pad
        self.factors: tuple[Poly, ...] = ()  # their product is about `size`, and shows whether that has wrapped
        self.definitions: list[tuple[Symbol, Poly]] = []  # strides to compute first

    @staticmethod
    def over(name: str, dtype: DType, axes: Sequence[Axis]) -> Memory:
        buffer = Memory(name or "tile", dtype, "buffer", [Dim.along(axis) for axis in axes])
        buffer.axes = tuple(axes)
        return buffer

    @staticmethod
    def run(name: str, dtype: DType, kind: Kind = "buffer", root: Memory | None = None) -> Memory:
        """Memory whose one index is the offset."""
        return Memory(name, dtype, kind, [Dim(ZERO, ZERO, (Strand(ZERO, (ONE,)),))], root)

    @cached_property
    def flat(self) -> Memory:
        return Memory.run(self.name, self.dtype, "flat", self)

    @property
    def own_indices(self) -> tuple[Poly, ...]:
        return tuple(map(Poly.of, self.axes))

    @property
    def is_arranged(self) -> bool:
        return self.kind != "buffer" or all(dim.strands for dim in self.dims)

    @property
    def has_slack(self) -> bool:
        """Whether a vector that starts at an element may be read whole."""
        return self.root.kind in ("buffer", "scratch")

    @property
    def is_padded(self) -> bool:
        """Whether a vector that starts in one of its rows may be stored whole."""
        return self.root.kind == "buffer" and self.root.private and not self.root.is_dense

    @property
    def has_i32_offsets(self) -> bool:
        return self.fits_i32 or self.kind == "table" or (self.most is not None and self.most < 2**31)

    @property
    def interval(self) -> tuple[int, int]:
        """Of its integers or bools."""
        if self.root is not self and self.dtype is self.root.dtype:
            return self.root.interval
        if self.values:
            return int(min(self.values)), int(max(self.values))
        return self.contents or self.dtype.limits

    def guards(self, indices: Sequence[Poly]) -> list[Poly]:
        """Two polynomials for each dimension, all nonnegative exactly when the element exists."""
        return [side for i, d in zip(indices, self.dims) for side in (i - d.origin, d.extent - 1 - (i - d.origin))]


class Load(Value):
    """Elements of a memory as it is at `place`; `fallback` wherever one of `guards` is negative.

    `anchors` are leaves within whose loops alone the load is safe, though its indices may not mention them.
    """

    def __init__(
        self,
        memory: Memory,
        indices: tuple[Poly, ...],
        guards: tuple[Poly, ...],
        fallback: Value | None,
        anchors: tuple[Value, ...],
        place: Place,
    ) -> None:
        self.index_atoms = tuple(dict.fromkeys(atom for poly in indices + guards for atom in poly.atoms))
        super().__init__(memory.dtype.compute, self.index_atoms + anchors + ((fallback,) if fallback else ()))
        self.reads = True
        self.memory = memory
        self.indices = indices
        self.guards = guards
        self.fallback = fallback
        self.anchors = anchors
        self.place = place


class Gather(Value):
    """The elements at a vector of i32 offsets. A lane where `mask` fails reads nothing, and is 0.

    With u8 offsets, the memory is a short table of bytes, which is read whole and shuffled.
    """

    def __init__(self, memory: Memory, offsets: Value, mask: Value, anchors: tuple[Value, ...]) -> None:
        super().__init__(memory.dtype.compute, (offsets, mask, *anchors))
        self.reads = True
        self.memory = memory


class Shuffled(Value):
    """Does a load by picking each lane from the few adjacent elements that start at `offset`."""

    def __init__(self, load: Load, offset: Poly, picks: tuple[int, ...]) -> None:
        super().__init__(load.dtype)
        self.leaves, self.lane, self.reads, self.mutable = load.leaves, load.lane, True, load.mutable
        self.memory = load.memory
        self.offset = offset
        self.picks = picks
