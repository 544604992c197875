"""Proposes the order of each parallel loop's ranges, and the tile sizes that the source leaves open."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.backends.c.analyses.access import Access, accesses, memory_order
from tilewright.backends.c.analyses.intermediates import huge_buffers
from tilewright.backends.c.analyses.products import is_in_panels, operands
from tilewright.backends.c.analyses.work import Work
from tilewright.backends.c.graph.memory import CACHE_LINE, Load
from tilewright.backends.c.graph.prove import estimate
from tilewright.backends.c.graph.statements import Graph, Loop, Nest, Range
from tilewright.backends.c.graph.traversal import blocks
from tilewright.backends.c.graph.values import ONE, Axis, Scan, Value, likely_points
from tilewright.backends.c.machine import DotUnit, Target
from tilewright.backends.c.schedule import terms
from tilewright.backends.c.schedule.costs import few_rows, worthwhile_transpose
from tilewright.backends.c.schedule.decisions import Tiles, TileSize
from tilewright.backends.c.schedule.formulas import (
    ExtentOf,
    Formula,
    LengthOf,
    SizeOf,
    at_least,
    at_most,
    quotient,
    remainder,
    share,
    times,
)
from tilewright.backends.c.schedule.loops import unroll_factors
from tilewright.backends.c.schedule.operands import has_few_rows, is_local, padded_windows
from tilewright.backends.c.schedule.pieces import MOST_BUFFERED
from tilewright.backends.c.schedule.sites import axis_names, range_names, sites
from tilewright.backends.c.schedule.units import best_unit
from tilewright.backends.c.schedule.value import Draft
from tilewright.dsl.types import DType

_CYCLES_PER_THREAD = 12_000  # about what it takes to hand work to a thread and to wait for it
_LINE = CACHE_LINE // DType.f32.size  # elements

# Elements in a tile of a loop that has no product.
_STREAMED = 1 << 16  # one nest passes through it, so it need only be long beside the cost of starting it
_REVISITED = 1 << 11  # several nests pass through it, so it should stay in L1
_WINDOWED = 1 << 14  # it is copied with its padding, and should stay in L2
_TRANSPOSED_SIDE = 64  # a transpose uses whole cache lines on both sides, and its square stays in L1
_CROWDED_ROW = 256  # rows of a multiple of this fall in a few sets of the cache; a narrower tile is then 1.3x as fast
_STENCIL_ROWS, _STENCIL_COLUMNS = 24, 512  # the margin is computed twice, so it should be a small part of the tile
_LEAST_VECTORS = 4  # along the vector axis, so that the unrolled loop gets a turn
_REUSES = 64  # results that share the vectors of a long reduction, as the rows of a product do

# The tile of a product. The limits keep its edges few, and leave tiles for the other threads.
_MOST_ROWS, _LEAST_ROWS = 384, 48
_MOST_COLUMNS, _LEAST_COLUMNS = 512, 64
_STREAMED_COLUMNS = 512  # for an operand that a few rows read once, along its own rows
_LEAST_RESULTS = 6144  # to repay the tables that each tile sets up
_SEVERAL_ROW_AXES = 4  # their tables take this much longer
_LEAST_REGISTER_TILES = 4  # down a tile, to repay reading its panels
_OUTER_COLUMNS = 8  # along a further axis of the vector operand

# Where threads would idle, the tiles of a product shrink in this order.
_FIRST, _SOON, _LATE, _LAST = -1, 0, 1, 2


def propose_tiles(graph: Graph, draft: Draft) -> None:
    for loop, site in sites(Loop, graph).items():
        if loop.threaded or any(r.picked for r in loop.ranges):
            draft.choose(site, _Tiling(loop, graph.target).propose())


class _Tiling:
    def __init__(self, loop: Loop, target: Target) -> None:
        self.loop = loop
        self.target = target
        self.work = Work(loop)
        self.axis_names, self.range_names = axis_names(self.work.axes), range_names(loop)
        self.order = list(loop.ranges)
        self.picked = {r.axis: r for r in loop.ranges if r.picked and r.axis}
        self.sizes: dict[Axis, TileSize] = {}
        self.huge = [buffer for block in blocks(loop.body) for buffer in huge_buffers(block)]

    def propose(self) -> Tiles:
        own = (nest for nest in self.work.nests if not any(axis.widens for axis in nest.axes))
        main = max(own, key=self.likely_cycles, default=None)
        if main and main.rows:
            self.tile_product(main)
        elif main:
            self.tile_stream(main)
        for axis in self.picked:
            if axis not in self.sizes:
                self.pick(axis, _TRANSPOSED_SIDE if self.granule(axis) > 1 else 1)
        order = self.loop.ranges if self.loop.in_order else self.order
        return Tiles(self.range_names.of_each(order), tuple(self.sizes.values()), _CYCLES_PER_THREAD)

    def likely_cycles(self, nest: Nest) -> float:
        return nest.cycles * math.prod(map(estimate, self.work.factors(nest)))

    def extent(self, axis: Axis) -> Formula:
        return ExtentOf(self.axis_names.of(axis)) if axis.fixed is None else axis.fixed

    def length(self, axis: Axis) -> Formula:
        return LengthOf(self.range_names.of(self.picked[axis])) if axis in self.picked else self.extent(axis)

    def granule(self, axis: Axis) -> int:
        """What a tile's size should be a multiple of, so that vectors are whole and blocks are not cut."""
        granule = 1
        for nest in (nest for nest in self.work.nests if axis in nest.all_axes):
            if nest.vector is axis:
                granule = max(granule, nest.lanes)
            for access in accesses(nest):
                dims = (dim for index, dim in zip(access.indices, access.memory.dims) if axis in index.axes)
                block_sizes = [strand.blocks[-1] for dim in dims for strand in dim.strands if strand.blocks]
                granule = max([granule, *(math.gcd(block, _LINE) for block in block_sizes)])
        return granule

    def pick(self, axis: Axis, most: Formula, least: int = 1, shrink_rank: int = _SOON, granule: int = 1) -> Formula:
        for buffer in self.huge:
            whole = [other for other in buffer.axes if other.is_unbounded]
            if axis in buffer.axes and whole:
                most = at_most(most, share(MOST_BUFFERED, times(map(self.extent, whole))))
        granule = math.lcm(granule, self.granule(axis))
        name = self.range_names.of(self.picked[axis])
        self.sizes[axis] = TileSize(name, most, max(least, granule), granule, shrink_rank)
        return SizeOf(name)

    # Loops around a product

    def tile_product(self, nest: Nest) -> None:
        """The vector operand's tile should stay in L2 while the rows go by, so the ranges that it ignores go inside."""
        assert nest.vector is not None
        operand, other = operands(nest, nest.vector)
        # Threads that took different phases would write to the same cache lines.
        stores = [access for other in self.work.nests for access in accesses(other) if access.is_store]
        phases = {r: stride for r in self.order if (stride := _phase_stride(r, stores))}
        share_lines = min(phases.values(), default=_LINE) < _LINE
        self.order.sort(key=lambda r: (share_lines and r in phases, not _moves(r, operand)))
        choice = best_unit(nest, nest.vector, nest.rows, self.target)
        unit = choice.fit.unit if choice else None
        if terms.suits_terms(nest, self.target):
            self.tile_terms(nest, nest.vector)
        else:
            self.pick_rows(nest, other, self.pick_columns(nest, nest.vector, operand, other, unit), unit)
        for axis in self.picked:
            if axis in operand.axes and axis not in other.axes and axis is not nest.vector:
                self.pick(axis, _OUTER_COLUMNS)

    def tile_terms(self, nest: Nest, vector: Axis) -> None:
        """Each tile splits both of its operands, so it should be large and about square."""
        assert self.target.terms_unit is not None
        panel, height = self.target.panel_width(DType.f32), self.target.terms_unit.tile_rows or 1
        if vector in self.picked:
            self.pick(vector, terms.MOST_COLUMNS, panel, _SOON, panel)
        budget: Formula = terms.MOST_ROWS
        for axis in nest.rows:
            if axis not in self.picked:
                budget = share(budget, self.extent(axis))
        for axis in memory_order(nest.rows, accesses(nest))[::-1]:
            if axis in self.picked:
                granule = height if len(nest.rows) == 1 else 1
                budget = share(budget, self.pick(axis, budget, granule, _SOON, granule))

    def fitting(self, cache_bytes: int, dtype: DType, depth: Sequence[Axis], least: int, most: int) -> Formula:
        """How many rows or columns of this depth fit in a part of the cache."""
        count = quotient(cache_bytes // dtype.size, times(map(self.extent, depth)))
        return at_most(at_least(count, least), most)

    def pick_columns(self, nest: Nest, vector: Axis, operand: Value, other: Value, unit: DotUnit | None) -> Formula:
        core = nest.core
        assert core is not None
        if vector not in self.picked:
            return self.extent(vector)
        panel = self.target.panel_width(core.dtype)
        # An operand that is copied to be broadcast is copied again for each tile of columns, so those get all of L2.
        is_copied = isinstance(other, Load) and (other.fallback or not is_local(Access.of(other), core.over))
        room = self.target.l2_bytes if is_copied else self.target.l2_bytes // 2
        most = self.fitting(
            room, unit.vector if unit else core.dtype, core.over, max(panel, _LEAST_COLUMNS), _MOST_COLUMNS
        )
        least = max(panel, _LEAST_COLUMNS // 2)
        if has_few_rows(nest) and isinstance(operand, Load) and Access.of(operand).is_contiguous(vector):
            most, least = _STREAMED_COLUMNS, _STREAMED_COLUMNS // 2
        # Threads that share the rows of a tile would each pack its columns, unless they are in panels already.
        return self.pick(vector, most, least, _LATE if is_in_panels(operand, vector) else _FIRST, panel)

    def pick_rows(self, nest: Nest, other: Value, columns: Formula, unit: DotUnit | None) -> None:
        core, height = nest.core, (unit and unit.tile_rows) or self.target.tile_rows
        assert core is not None
        # An axis that shares an index with a row, as a filter's taps do, revisits the same elements.
        indices = other.indices if isinstance(other, Load) else ()
        taps = {axis for index in indices if set(index.axes) & set(nest.rows) for axis in index.axes}
        fresh = [axis for axis in core.over if axis not in taps]
        element = unit.broadcast if unit else core.dtype
        budget = self.fitting(self.target.l2_bytes // 4, element, fresh, _LEAST_ROWS, _MOST_ROWS)
        # With little to sum, storing the results is the work, and it goes best along a few rows at a time.
        results = _LEAST_RESULTS * _SEVERAL_ROW_AXES if len(nest.rows) > 1 else _LEAST_RESULTS
        enough = at_least(times(map(self.extent, core.over)), share(results, columns))
        budget = at_most(budget, at_least(enough, 2 * height))
        for axis in nest.rows:
            if axis not in self.picked:
                budget = share(budget, self.extent(axis))

        picked = [axis for axis in memory_order(nest.rows, accesses(nest))[::-1] if axis in self.picked]
        if not picked:
            return
        innermost, *outer = picked
        least = _LEAST_REGISTER_TILES * height
        if not outer:
            self.pick(innermost, budget, least, _SOON, height if len(nest.rows) == 1 else 1)
            return
        # Overlapping windows have the least margin in a square tile.
        most = _LEAST_COLUMNS if len(fresh) < len(core.over) else at_least(budget, _LEAST_COLUMNS)
        budget = share(budget, self.pick(innermost, most, least, _LAST))
        for axis in outer:
            budget = share(budget, self.pick(axis, budget, 2 if axis is outer[0] else 1))

    # Other loops

    def tile_stream(self, nest: Nest) -> None:
        """Tiles follow the order of memory, and fill a budget of elements from the innermost axis outwards."""
        vector, lanes = nest.vector, nest.lanes
        touched = [access for other in self.work.nests for access in accesses(other) if access.memory.kind != "buffer"]
        ranked = sorted(touched, key=lambda access: (-len(access.axes), not access.is_store))
        self.order.sort(key=lambda r: -_likely_stride(ranked, r))

        windows = padded_windows(nest)
        sliding = {axis for load in windows for index in load.indices if len(index.axes) > 1 for axis in index.axes}
        transposed = [] if windows else [axis for axis in _transposed_axes(nest, touched) if axis in self.picked]
        reusing = _reusing_axes(nest, touched)
        if rows := few_rows(nest.core, vector):  # a tile takes them all, past many rows of the other operand
            self.order.sort(key=lambda r: r.axis in rows)
            reusing = list(nest.axes)
        budget = self.stream_budget(nest, bool(windows), transposed)

        axes = [r.axis for r in self.order[::-1] if r.picked and r.axis]
        # In a block, the vector axis is innermost for one block and outermost beyond it.
        is_blocked = vector in self.picked and any(len(access.likely_strides(vector)) > 1 for access in ranked[:1])
        first = [axis for axis in (vector, *transposed) if axis in self.picked and not (is_blocked and axis is vector)]
        if is_blocked:
            budget = share(budget, lanes)
        widened = {axis.widens for axis in self.work.axes if axis.widens}
        factors = unroll_factors(nest, self.target)
        # Whole rows are transposed into a buffer, which stays in the cache only if they are few.
        scans_rows = isinstance(nest.core, Scan) and any(axis.is_unbounded for axis in _transposed_axes(nest, touched))
        if vector and scans_rows:
            factors[vector] = 1
        for rank, axis in enumerate(dict.fromkeys(first + axes)):
            most, least = budget, 1
            if axis is vector and not is_blocked:
                least = lanes if scans_rows else _LEAST_VECTORS * lanes
                most = _TRANSPOSED_SIDE if transposed else at_least(budget, least)
                if windows and axis not in sliding:  # a tile should be long where windows overlap, and narrow elsewhere
                    most = least = _LINE
                elif widened - {vector}:
                    most = _STENCIL_COLUMNS if vector in widened else least
            elif axis in widened:
                most = at_least(budget, _STENCIL_ROWS)
            elif axis in reusing:
                most = at_least(budget, _REUSES)
            elif axis in transposed:
                most, least = at_least(budget, _LINE), _LINE
            granule = factors.get(axis, 1) * (lanes if axis is vector else 1)
            budget = share(budget, self.pick(axis, most, least, len(axes) - rank, granule))

    def stream_budget(self, nest: Nest, has_windows: bool, transposed: Sequence[Axis]) -> Formula:
        """The elements that the picked axes of a tile may have between them."""
        if has_windows:
            return _WINDOWED
        budget: Formula = _STREAMED
        if transposed:
            sides = (self.length(axis) for axis in (nest.vector or transposed[0], transposed[0]))
            uneven = (remainder(side, _CROWDED_ROW) for side in sides)
            is_spread = at_most(at_least(*uneven), 1)
            budget = at_least(times([is_spread, 2 * _TRANSPOSED_SIDE**2]), _TRANSPOSED_SIDE**2 // 2)
        elif sum(len(other.all_axes) >= len(nest.all_axes) for other in self.work.nests) > 1:
            budget = _REVISITED
        for axis in nest.all_axes:
            if axis not in self.picked:
                budget = share(budget, self.extent(axis))
        return budget


def _moves(r: Range, value: Value) -> bool:
    return r.counter in value.leaves.union(*((axis.start + axis.stop).leaves for axis in value.axes))


def _phase_stride(r: Range, stores: Sequence[Access]) -> int:
    """How far apart its iterations store, if between each other's elements as with `t` in `y[2 * i + t]`; or else 0."""
    for store in (store for store in stores if r.axis is None and not store.memory.private):
        for index in (index for index in store.indices if index.constant_slope(r.counter) == 1):
            if any((index.constant_slope(axis) or 0) > 1 for axis in index.axes):
                return store.likely_stride(r.counter)
    return 0


def _likely_stride(ranked: Sequence[Access], r: Range) -> float:
    return next((stride for access in ranked if (stride := access.likely_stride(r.variable))), math.inf)


def _transposed_axes(nest: Nest, touched: Sequence[Access]) -> list[Axis]:
    """Those along which tensors are contiguous that are not along the vector axis, innermost first."""
    vector, lanes = nest.vector, nest.lanes
    found: list[Axis] = []
    for access in touched:
        if vector in access.axes and access.stride(vector, lanes) != ONE and not access.contiguous_lanes(vector, lanes):
            found += worthwhile_transpose(access, vector, lanes)
    return found[::-1]


def _reusing_axes(nest: Nest, touched: Sequence[Access]) -> list[Axis]:
    """Those along which a long reduction reads the same vectors again."""
    over = nest.core.over if nest.core else ()
    if likely_points(over) < _REUSES:
        return []
    streams = [access for access in touched if nest.vector in access.axes and not set(over).isdisjoint(access.axes)]
    return [axis for axis in nest.axes if streams and all(axis not in access.axes for access in streams)]
