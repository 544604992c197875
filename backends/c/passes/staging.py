"""Routes data through buffers where vectors could not reach it: transposes, packed panels and padded windows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.algebra import substitution
from tilewright.backends.c.graph.memory import Memory, plain_layout
from tilewright.backends.c.graph.prove import multiple
from tilewright.backends.c.graph.statements import (
    Allocate,
    Block,
    Graph,
    Loop,
    Nest,
    Product,
    Staged,
    Transpose,
    Write,
    statements,
    written,
)
from tilewright.backends.c.graph.values import ONE, ZERO, Apply, Axis, Load, Poly, Symbol, Value, merged, walk
from tilewright.backends.c.passes.access import CLAMPS, SHUFFLED_STRIDES, Access, clamps, loop_order
from tilewright.backends.c.passes.vectorise import Model, arrange
from tilewright.backends.c.passes.windows import boxed, padded_windows
from tilewright.backends.c.variant import SHORT
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.types import Digit, DType, Layout

_PACKING_AHEAD = 8  # rows; short pieces of distant rows are more than the hardware foresees
_STREAMED_ROWS = 16
MOST_KEYS = 16  # as in support.h


def stage(graph: Graph) -> None:
    _Staging(graph).block(graph.body, ())


class _Staging:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.target = graph.target
        # Taken now, because a block that is half staged does not show all of its stores.
        self.written = {s: written(s.body) for s, _ in statements(graph.body) if isinstance(s, Loop) and s.threaded}

    def block(self, block: Block, loops: tuple[Loop, ...]) -> None:
        result: Block = []
        for statement in block:
            for inner in statement.blocks:
                self.block(inner, (*loops, statement) if isinstance(statement, Loop) else loops)
            result += self.nest(statement, loops) if isinstance(statement, Nest) else [statement]
        block[:] = result

    def nest(self, nest: Nest, loops: tuple[Loop, ...] = ()) -> Block:
        vector, core = nest.vector, nest.core
        if vector is None:
            return [nest]
        if len(nest.writes) == 1 and not core and (copy := self.transpose(nest.span, nest.axes, nest.writes[0])):
            return [copy]
        before: Block = []
        after: Block = []
        moved: dict[Value, Value] = {}
        for load in padded_windows(nest):
            staged, moved[load] = self.window(nest.span, load, vector)
            before += [Allocate(nest.span, staged.buffer), *staged.steps]
        operands = set(walk(core.args)) if core and nest.rows else set(moved)
        in_indices = set(walk(atom for load in nest.loads for atom in load.index_atoms))
        for load in nest.loads:
            if load not in operands and load not in in_indices and self.is_apart(Access.of(load), nest):
                buffer = self.buffer(load.memory.name, load.dtype, load.axes, vector)
                if copy := self.transpose(nest.span, load.axes, Write(buffer, buffer.own_indices, load)):
                    before += [Allocate(nest.span, buffer), copy]
                    moved[load] = buffer.whole()
        for load in nest.loads:
            if load not in operands and load not in in_indices and load not in moved and _is_reassembled(load, nest):
                buffer = self.buffer(load.memory.name, load.dtype, load.axes, vector)
                gather = Nest(nest.span, load.axes, [Write(buffer, buffer.own_indices, load)])
                gather.vector, gather.lanes = vector, nest.lanes
                before += [Allocate(nest.span, buffer), gather]
                moved[load] = buffer.whole()
        nest.rewrite(substitution(moved))
        for i, write in enumerate(nest.writes):
            target = write.target
            if isinstance(target, Memory) and self.is_apart(Access(target, write.indices, write.is_plain, True), nest):
                buffer = self.buffer(target.name, write.value.dtype, nest.axes, vector)
                if copy := self.transpose(nest.span, nest.axes, write._replace(value=buffer.whole())):
                    before.append(Allocate(nest.span, buffer))
                    after.append(copy)
                    nest.writes[i] = Write(buffer, buffer.own_indices, write.value)
        return [*before, self.product(nest, loops) if nest.rows else nest, *after]

    def is_apart(self, access: Access, nest: Nest) -> bool:
        """Whether the lanes of a vector lie far apart, and a transpose can bring them together."""
        assert nest.vector is not None
        stride = access.stride(nest.vector, nest.lanes)
        near = stride is not None and stride.constant in (0, 1, *SHUFFLED_STRIDES)
        return not near and bool(access.transposable(nest.vector, nest.lanes))

    def buffer(self, name: str, dtype: DType, axes: Sequence[Axis], contiguous: Axis) -> Memory:
        buffer = Memory.over(f"{name}_tile", dtype, axes)
        arrange(buffer, contiguous, self.graph)
        return buffer

    def transpose(self, span: Span, axes: tuple[Axis, ...], write: Write) -> Transpose | None:
        """The write as a shuffle transpose, if it is a plain copy that needs one."""
        load, target = write.value, write.target
        if not isinstance(load, Load) or not isinstance(target, Memory) or not write.is_plain:
            return None
        source, store = Access.of(load), Access(target, write.indices, True, True)
        lanes = self.target.vector_bytes // max(4, load.dtype.size)
        across = store.run(lanes)[-1:]
        if not across or across[0].hint <= 4 or source.run_lanes(across[0], lanes) or load.memory.root is target.root:
            return None
        if clamps([algebra.value_of(store.offset)], across[0]):  # it is contiguous only away from the edges
            return None
        stride = source.stride(across[0], lanes)
        along = source.transposable(across[0], lanes)
        if stride is not None and stride.constant in (0, *SHUFFLED_STRIDES):
            return None
        if not along or not store.separable(along, across) or any(atom.reads for atom in store.offset.atoms):
            return None
        copy = Transpose(span, axes, write, across[0], along)
        copy.lanes = min(store.run_lanes(across[0], lanes), source.run_lanes(along[-1], lanes))
        return copy

    def product(self, nest: Nest, loops: tuple[Loop, ...]) -> Product:
        core, vector = nest.core, nest.vector
        assert core is not None and vector is not None
        operand, other = core.args if vector in core.args[0].axes else core.args[::-1]
        panel = self.target.tile_vectors * self.target.vector_bytes // core.dtype.size
        reduced = [axis for axis in core.over if axis.fixed != 1]
        in_place = isinstance(operand, Load) and self.reads_in_place(operand, nest, reduced, panel)
        leader = operand if in_place else other
        if isinstance(leader, Load):
            access = Access.of(leader)
            reduced.sort(key=lambda axis: -min(access.paces(axis), default=0))

        cut = reduced[0]
        start = Symbol(f"{cut.name}_from", low=cut.start, high=cut.stop)
        granule = 16 if math.prod(axis.hint for axis in reduced[1:]) <= 64 else 1
        start.multiple = math.gcd(multiple(cut.start), granule)
        stop = Symbol(f"{cut.name}_to", low=Poly.of(start), high=cut.stop)
        start.is_size = stop.is_size = cut.tame
        most = self.target.l2_bytes // 4 // (panel * core.dtype.size)
        streamed = _is_streamed(operand, nest, reduced)
        if streamed:  # its rows may all fall in one set of the cache, so only a single pass can read them in place
            in_place &= math.prod(axis.hint for axis in nest.rows) <= self.target.tile_rows
            most = _STREAMED_ROWS if in_place else 2 * _STREAMED_ROWS
        whole = math.prod(axis.most or math.inf for axis in reduced) <= most
        chunk = cut if whole else Axis(cut.name, Poly.of(start), Poly.of(stop), cut.hint, cut.most)
        operand, other = map(substitution({cut: chunk}), (operand, other))
        depth = (chunk, *reduced[1:])

        staged, source = [], operand
        if not in_place:
            staged.append(self.pack(nest, operand, depth, panel, () if streamed else loops))
            operand = staged[-1].buffer.whole()
        if not self.broadcasts_in_place(other, nest, depth):
            copy, other = self.window(nest.span, other)
            staged.append(copy)
        assert isinstance(operand, Load) and isinstance(other, Load)
        product = Product(nest, cut, chunk, depth, other, operand)
        product.fetched = source if (streamed or in_place) and isinstance(source, Load) else None
        product.direct = _direct_write(nest, panel)
        product.staged, product.granule, product.most = staged, granule, most
        return product

    def reads_in_place(self, load: Load, nest: Nest, reduced: Sequence[Axis], panel: int) -> bool:
        assert nest.vector is not None
        access = Access.of(load)
        if load.fallback or access.stride(nest.vector, panel) != ONE or not access.separable(reduced, [nest.vector]):
            return False
        if any(atom.reads or nest.vector in atom.axes for atom in access.offset.atoms if _is_clamp(atom)):
            return False
        in_panels = access.offset.slope(nest.vector) is None
        overlapping = any(nest.vector in index.axes and len(index.axes) > 1 for index in load.indices)
        few_rows = math.prod(axis.hint for axis in nest.rows) <= SHORT
        if load.memory.dtype is not load.dtype:
            return few_rows
        return in_panels or overlapping or few_rows or load.memory.private

    def broadcasts_in_place(self, value: Value, nest: Nest, depth: Sequence[Axis]) -> bool:
        if not isinstance(value, Load) or value.fallback or value.memory.dtype is not value.dtype:
            return False
        access = Access.of(value)
        few_rows = math.prod(axis.hint for axis in nest.rows) <= SHORT
        return access.separable(nest.rows, depth) and (access.is_local(depth) or few_rows)

    def pack(self, nest: Nest, operand: Value, depth: tuple[Axis, ...], panel: int, loops: tuple[Loop, ...]) -> Staged:
        vector = nest.vector
        assert vector is not None
        axes = (*(axis for axis in operand.axes if axis is not vector and axis not in depth), *depth, vector)
        last, outer = len(axes) - 1, len(axes) - 1 - len(depth)
        order = (*map(Digit, range(outer)), Digit(last, panel), *map(Digit, range(outer, last)), Digit(last, 1, panel))
        name = operand.memory.name if isinstance(operand, Load) else operand.name or "operand"
        buffer = Memory.over(f"{name}_packed", operand.dtype, axes)
        buffer.arrange(Layout(tuple(axis.name for axis in axes), order))
        copy = Nest(nest.span, merged(axes), [Write(buffer, buffer.own_indices, operand)])
        copy.vector, copy.lanes = vector, Model(copy, self.graph).lanes(vector)
        _fetch_ahead(copy, operand, depth[-1])
        return Staged(buffer, self.nest(copy), _reuse_keys(operand, axes, loops, self.written))

    def window(self, span: Span, value: Value, vector: Axis | None = None) -> tuple[Staged, Load]:
        """Copies an operand. An index that slides along several axes is copied once, as its bounding box."""
        reads: dict[Axis, Poly] = {}
        if isinstance(value, Load) and not (value.fallback and value.fallback.axes):
            value, reads = boxed(value)
        touched = [Access.of(load) for load in walk([value]) if isinstance(load, Load)]
        axes = loop_order(value.axes, touched)
        name = value.memory.name if isinstance(value, Load) else value.name or "operand"
        buffer = Memory.over(f"{name}_window", value.dtype, axes)
        copy = Nest(span, value.axes, [Write(buffer, buffer.own_indices, value)])
        model = Model(copy, self.graph)
        wanted = [axis for axis in axes if vector in reads.get(axis, Poly.of(axis)).axes]
        contiguous = min(wanted or axes[::-1], key=lambda axis: model.best({buffer: axis}).cycles, default=None)
        model.commit(model.best({buffer: contiguous} if contiguous else {}))
        if not reads and len(axes) > 1 and copy.vector is axes[-1]:
            _fetch_ahead(copy, value, axes[-2])
        order = sorted(range(len(axes)), key=lambda i: axes[i] is contiguous)
        buffer.arrange(plain_layout(order), self.graph.vector_elements)
        staged = Staged(buffer, self.nest(copy), None)
        return staged, algebra.load(buffer, tuple(reads.get(axis, Poly.of(axis)) for axis in axes))


def _fetch_ahead(copy: Nest, source: Value, row: Axis) -> None:
    if isinstance(source, Load) and not source.memory.private and not source.fallback and copy.vector:
        offset = Access.of(source).offset
        if offset.slope(copy.vector) == ONE and offset.slope(row) is not None:
            ahead = substitution({row: algebra.value_of(Poly.of(row) + _PACKING_AHEAD)})
            copy.prefetches.append(algebra.load(source.memory, ahead.polys(source.indices)))


def _direct_write(nest: Nest, panel: int) -> Write | None:
    core, vector, write = nest.core, nest.vector, nest.writes[0]
    target = write.target
    assert core is not None and vector is not None
    if len(nest.writes) > 1 or write.condition or write.atomic or not isinstance(target, Memory):
        return None
    store = Access(target, write.indices, True, True)
    if target.dtype is not core.dtype or store.stride(vector, panel) != ONE or not store.separable(nest.rows, [vector]):
        return None
    if any(atom.reads or _is_clamp(atom) for atom in store.offset.atoms):
        return None
    value = write.value
    if isinstance(value, Apply) and value.op == "add" and core in value.args:
        old = value.args[value.args[0] is core]
        same = isinstance(old, Load) and old.memory is target and old.indices == write.indices and not old.guards
        return write if same else None
    return write if value is core else None


def _is_reassembled(load: Load, nest: Nest) -> bool:
    """Whether the nest would put the same vectors together from scattered elements again and again."""
    assert nest.vector is not None
    repeats = math.prod(axis.hint for axis in nest.axes if axis not in load.axes)
    scattered = Access.of(load).stride(nest.vector, nest.lanes) not in (ZERO, ONE)
    return repeats >= 8 and scattered and nest.vector in load.axes and not load.fallback


def _is_streamed(operand: Value, nest: Nest, reduced: Sequence[Axis]) -> bool:
    """Whether a few rows meet a matrix so wide that reading it in order matters more than the arithmetic."""
    if not isinstance(operand, Load) or operand.memory.private or operand.fallback or len(reduced) > 1:
        return False
    access = Access.of(operand)
    wide = nest.vector and access.offset.slope(nest.vector) == ONE and access.offset.slope(reduced[0]) is not None
    return bool(wide) and access.pace(reduced[0]) > 128 and math.prod(axis.hint for axis in nest.rows) <= SHORT


def _is_clamp(atom: Value) -> bool:
    return any(getattr(part, "op", "") in CLAMPS and part.axes for part in walk([atom]))


def _reuse_keys(
    operand: Value, axes: Sequence[Axis], loops: tuple[Loop, ...], changed: Mapping[Loop, set[Memory]]
) -> tuple[Symbol, ...] | None:
    """The scalars that decide what a packed copy holds, if a later iteration of the same thread can use it again."""
    threaded = next((i for i, loop in enumerate(loops) if loop.threaded), None)
    if threaded is None:
        return None
    loads = [value for value in walk([operand]) if isinstance(value, Load)]
    sources = {load.memory.root for load in loads}
    if any(memory.private for memory in sources) or sources & changed[loops[threaded]]:
        return None
    leaves = operand.leaves.union(*(axis.start.leaves | axis.stop.leaves for axis in axes))
    views = (load for load in loads if load.memory is not load.memory.root)  # their strides may change as the loop runs
    leaves = leaves.union(*(Access.of(load).offset.leaves for load in views))
    keys = tuple(sorted((leaf for leaf in leaves if isinstance(leaf, Symbol)), key=lambda leaf: leaf.serial))
    ranges = [r for loop in loops[threaded:] for r in loop.ranges if r.stop - r.start != ONE]
    usable = all(key.dtype is DType.i64 for key in keys) and len(keys) <= MOST_KEYS
    return keys if usable and any(r.counter not in keys for r in ranges) else None
