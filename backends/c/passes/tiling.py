"""Orders each parallel loop's ranges, picks the tile sizes left to the compiler, and estimates the loop's work."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.backends.c.graph.algebra import integer
from tilewright.backends.c.graph.prove import estimate, multiple
from tilewright.backends.c.graph.statements import Graph, Loop, Nest, Pick, Range, statements
from tilewright.backends.c.graph.values import LARGE, ONE, Axis, Load, Path, Poly, Value, product
from tilewright.backends.c.passes.access import Access, accesses, loop_order
from tilewright.backends.c.passes.unrolling import Unrolling
from tilewright.backends.c.passes.windows import padded_windows
from tilewright.backends.c.variant import SHORT

_STREAMED = 1 << 16  # elements in a tile that one nest passes through
_REVISITED = 1 << 11  # elements in a tile that several nests pass through, which should stay in L1
_WINDOWED = 1 << 14
_TRANSPOSED = 64
_REUSES = 64
_STREAMED_COLUMNS = 512  # for an operand that a few rows read once, along its own rows
_LEAST_RESULTS = 6144  # in a tile of a product
_MOST_ROWS, _LEAST_ROWS = 384, 48
_MOST_COLUMNS, _LEAST_COLUMNS = 512, 64


def choose_tiles(graph: Graph) -> None:
    for statement, _ in statements(graph.body):
        if isinstance(statement, Loop) and (statement.threaded or any(r.picked for r in statement.ranges)):
            _Tiling(statement, graph).run()


class _Tiling:
    def __init__(self, loop: Loop, graph: Graph) -> None:
        self.loop = loop
        self.graph = graph
        self.inside: Path = loop.ranges[0].counter.born[:-1]
        self.picked = {r.axis: r for r in loop.ranges if r.picked and r.axis}
        self.nests = [(s, loops) for s, loops in statements(loop.body, (loop,)) if isinstance(s, Nest)]

    def run(self) -> None:
        self.loop.work = [(max(nest.cost, 0.05), self.factors(nest, loops)) for nest, loops in self.nests]
        scores = [cost * math.prod(map(estimate, factors)) for cost, factors in self.loop.work]
        if scores:
            main = self.nests[scores.index(max(scores))][0]
            if main.rows:
                self.tile_product(main)
            else:
                self.tile_stream(main)
        for r in self.picked.values():
            if r.pick is None:
                self.pick(r, Poly.of(_TRANSPOSED if self.granule(r) > 1 else 1), 1, 0)

    def early(self, poly: Poly, hint: int | None = None) -> Poly:
        """`poly` if it can be computed before the loop starts, else an estimate."""
        known = all(not leaf.axes and (not self.inside or leaf.born < self.inside) for leaf in poly.leaves)
        return poly if known and not any(atom.reads for atom in poly.atoms) else Poly.of(hint or estimate(poly))

    def factors(self, nest: Nest, loops: Sequence[Loop]) -> list[Poly]:
        """Numbers whose product is how many points the nest has over the whole loop."""
        axes = list(nest.all_axes)
        factors = [Poly.of(LARGE) for loop in loops if not loop.ranges]
        for r in (r for loop in loops for r in loop.ranges):
            extent = self.early(r.stop - r.start)
            if r.axis in axes:
                axes.remove(r.axis)
            elif r.axis:
                step = r.step.constant or _TRANSPOSED
                extent = integer("floordiv", extent + (step - 1), step)
            factors.append(extent)
        return factors + [self.early(axis.extent, axis.hint) for axis in axes]

    def granule(self, r: Range) -> int:
        """What a tile's size should be a multiple of, so that vectors are whole and blocks are not cut."""
        granule = 1
        for nest, _ in self.nests:
            if nest.vector is r.axis:
                granule = max(granule, nest.lanes)
            for access in accesses(nest) if r.axis in nest.all_axes else ():
                for index, dim in zip(access.indices, access.memory.dims):
                    blocks = [s.blocks[-1] for s in dim.strands if s.blocks and r.axis in index.axes]
                    granule = max([granule, *(math.gcd(block, 16) for block in blocks)])
        return granule

    def pick(self, r: Range, most: Poly, least: int, shrink_rank: int, granule: int = 1) -> Poly:
        granule = math.lcm(granule, self.granule(r))
        rank = sum(other.pick is not None for other in self.loop.ranges)
        r.pick = Pick(rank, most, max(least, granule), granule, shrink_rank)
        if r.axis and most.constant:
            r.axis.hint = min(r.axis.hint, max(most.constant, granule))
        r.counter.multiple = math.gcd(multiple(r.start), granule)
        return r.step

    def tile_product(self, nest: Nest) -> None:
        """The vector operand's tile should stay in L2 while the rows go by, so the ranges that it ignores go inside."""
        core, vector, target = nest.core, nest.vector, self.graph.target
        assert core is not None and vector is not None
        operand, other = core.args if vector in core.args[0].axes else core.args[::-1]
        self.loop.ranges.sort(key=lambda r: not _moves(r, operand))
        size = core.dtype.size
        panel = target.tile_vectors * target.vector_bytes // size

        def depth(axes: Sequence[Axis]) -> Poly:
            return product(self.early(axis.extent, axis.hint) for axis in axes)

        def fitting(cache_bytes: int, axes: Sequence[Axis], least: int, most: int) -> Poly:
            count = integer("floordiv", Poly.of(cache_bytes // size), depth(axes))
            return integer("minimum", integer("maximum", count, least), most)

        columns = self.early(vector.extent, vector.hint)
        if vector in self.picked:
            # An operand that is copied to be broadcast is copied again for each tile of columns.
            copied = isinstance(other, Load) and (other.fallback or not Access.of(other).is_local(core.over))
            most = fitting(
                target.l2_bytes // (1 if copied else 2), core.over, max(panel, _LEAST_COLUMNS), _MOST_COLUMNS
            )
            least = max(panel, _LEAST_COLUMNS // 2)
            if math.prod(axis.hint for axis in nest.rows) <= SHORT and _is_wide(operand, vector):
                most, least = Poly.of(_STREAMED_COLUMNS), _STREAMED_COLUMNS // 2
            # Threads that share the rows of a tile would each pack its columns, unless they are in panels already.
            in_panels = isinstance(operand, Load) and Access.of(operand).offset.slope(vector) is None
            columns = self.pick(self.picked[vector], most, least, 1 if in_panels else -1, panel)
        # An axis that shares an index with a row, as a filter's taps do, revisits the same elements.
        indices = other.indices if isinstance(other, Load) else ()
        fresh = [a for a in core.over if not any(a in i.axes and set(i.axes) & set(nest.rows) for i in indices)]
        budget = fitting(target.l2_bytes // 4, fresh, _LEAST_ROWS, _MOST_ROWS)
        # With little to sum, storing the results is the work, and it goes best along a few rows at a time.
        results = _LEAST_RESULTS * (4 if len(nest.rows) > 1 else 1)  # several axes take longer to set up
        few = integer("maximum", depth(core.over), _share(Poly.of(results), columns))
        budget = integer("minimum", budget, integer("maximum", few, 2 * target.tile_rows))
        for axis in nest.rows:
            if axis not in self.picked:
                budget = _share(budget, self.early(axis.extent, axis.hint))
        rows = [axis for axis in loop_order(nest.rows, accesses(nest))[::-1] if axis in self.picked]
        for i, axis in enumerate(rows):
            granule = target.tile_rows if len(nest.rows) == 1 else 1
            # Shrink the outer rows first, and the innermost only as a last resort.
            least, shrink_rank = (1, 0) if i else (4 * target.tile_rows, 2 if len(rows) > 1 else 0)
            most = integer("maximum", budget, _LEAST_COLUMNS) if not i and len(rows) > 1 else budget
            if not i and len(rows) > 1 and len(fresh) < len(core.over):
                most = Poly.of(_LEAST_COLUMNS)  # overlapping windows have the least margin in a square tile
            if i == 1:
                least = 2
            budget = _share(budget, self.pick(self.picked[axis], most, least, shrink_rank, granule))
        for axis in self.picked:
            if axis in operand.axes and axis not in other.axes and axis is not vector:
                self.pick(self.picked[axis], Poly.of(8), 1, 0)

    def tile_stream(self, nest: Nest) -> None:
        """Tiles follow the order of memory, and fill a budget of elements from the innermost axis outwards."""
        touched = [a for n, _ in self.nests for a in accesses(n) if a.memory.kind != "buffer"]
        ranked = sorted(touched, key=lambda access: (-len(access.axes), not access.is_store))
        self.loop.ranges.sort(key=lambda r: -_pace(ranked, r))
        vector = nest.vector
        partners = [axis for access in touched if vector for axis in _transposed_run(access, vector, nest.lanes)]
        partners = [axis for axis in partners[::-1] if axis in self.picked]
        several = sum(len(n.all_axes) >= len(nest.all_axes) for n, _ in self.nests) > 1
        windows = padded_windows(nest)
        budget = Poly.of(_TRANSPOSED**2 * 2 if partners else _REVISITED if several else _STREAMED)
        for axis in nest.all_axes:
            if axis not in self.picked:
                budget = _share(budget, self.early(axis.extent, axis.hint))
        reusing = _reusing_axes(nest, touched)
        sliding = {axis for load in windows for index in load.indices if len(index.axes) > 1 for axis in index.axes}
        if windows:  # a tile should be long where the windows overlap, and as narrow as a cache line elsewhere
            budget, partners = Poly.of(_WINDOWED), []
        axes = [r.axis for r in self.loop.ranges[::-1] if r.picked and r.axis]
        # In a block, the vector axis is innermost for one block and outermost beyond it.
        blocked = vector in axes and any(len(access.paces(vector)) > 1 for access in ranked[:1])
        first = [axis for axis in (vector, *partners) if axis in axes and not (blocked and axis is vector)]
        together = Unrolling(nest).together
        if blocked:
            budget = _share(budget, Poly.of(nest.lanes))
        for i, axis in enumerate(dict.fromkeys(first + axes)):
            r, most, least = self.picked[axis], budget, 1
            granule = together.get(axis, 1) * (nest.lanes if axis is vector else 1)
            if axis is vector and not blocked:
                least = 4 * nest.lanes
                most = Poly.of(_TRANSPOSED) if partners else integer("maximum", budget, least)
                if windows and axis not in sliding:
                    most, least = Poly.of(16), 16
            elif axis in reusing:
                most = integer("maximum", budget, _REUSES)
            elif axis in partners:
                least = 16
                most = integer("maximum", budget, least)
            budget = _share(budget, self.pick(r, most, least, len(axes) - i, granule))


def _reusing_axes(nest: Nest, touched: Sequence[Access]) -> list[Axis]:
    """Those along which a long reduction reads the same vectors again, as the rows of a product do."""
    over = nest.core.over if nest.core else ()
    if math.prod(axis.hint for axis in over) < _REUSES:
        return []
    operands = [access for access in touched if nest.vector in access.axes and not set(over).isdisjoint(access.axes)]
    return [axis for axis in nest.axes if operands and all(axis not in access.axes for access in operands)]


def _is_wide(operand: Value, vector: Axis) -> bool:
    return isinstance(operand, Load) and Access.of(operand).offset.slope(vector) == ONE


def _share(budget: Poly, taken: Poly) -> Poly:
    return integer("maximum", integer("floordiv", budget, taken), 1)


def _moves(r: Range, value: Value) -> bool:
    leaves = value.leaves.union(*((axis.start + axis.stop).leaves for axis in value.axes))
    return r.counter in leaves


def _pace(ranked: Sequence[Access], r: Range) -> float:
    return next((step for access in ranked if (step := access.pace(r.axis or r.counter))), math.inf)


def _transposed_run(access: Access, vector: Axis, lanes: int) -> tuple[Axis, ...]:
    apart = vector in access.axes and access.stride(vector, lanes) != ONE and not access.run_lanes(vector, lanes)
    return access.transposable(vector, lanes) if apart else ()
