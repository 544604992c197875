"""Writes the loops around each product's microkernels: over chunks of the reduction, panels, and rows.

Tables of offsets flatten the rows and the reduced axes, whatever their layout, so windows, blocks and gathers need no
other code.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

from tilewright.backends.c.analyses.access import Access, accesses
from tilewright.backends.c.analyses.lanes import within_blocks
from tilewright.backends.c.analyses.streams import ahead
from tilewright.backends.c.analyses.words import tiny_halves
from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.addresses import at_point, distance, even_stride, first_point, unit_coordinates, whole
from tilewright.backends.c.graph.algebra import (
    Rewrite,
    all_of,
    any_of,
    apply,
    blocks_in,
    choose,
    compare,
    convert,
    integer,
    substitution,
    truth,
    value_of,
)
from tilewright.backends.c.graph.builder import Builder, Coordinates
from tilewright.backends.c.graph.loops import (
    Address,
    Alias,
    Argument,
    Call,
    FindPanel,
    Microkernel,
    Poll,
    Step,
    Store,
    TileSwitch,
)
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.reductions import carry
from tilewright.backends.c.graph.statements import Allocate, Block, Declare, Graph, If, Nest, Product, Staged, Write
from tilewright.backends.c.graph.traversal import replace_each
from tilewright.backends.c.graph.values import ONE, ZERO, Axis, Lane, Poly, Reduce, Symbol, Value, point_count, product
from tilewright.backends.c.machine import Target
from tilewright.backends.c.schedule.decisions import RegisterTile
from tilewright.backends.c.schedule.sites import axis_names, decided
from tilewright.backends.c.schedule.value import Schedule
from tilewright.dsl.types import DType


def expand_products(graph: Graph, schedule: Schedule) -> None:
    tiles = decided(Product, RegisterTile, graph, schedule)
    replace_each(Product, graph.body, lambda found: _ProductLoops(found, tiles[found], graph.target).write())


class _Sums(NamedTuple):
    """Where the sums of register tiles wait for the next chunk."""

    memory: Memory
    used: Symbol  # the offset of the next tile's
    several: Value  # whether there is more than one chunk
    resume: Value  # whether this one is not the first
    last: Value


class _Shape(NamedTuple):
    height: int
    width: int
    when: Value  # given that no earlier one was taken
    prefetching: bool


class _ProductLoops:
    def __init__(self, found: Product, tile: RegisterTile, target: Target) -> None:
        nest, core = found.nest, found.nest.core
        assert core is not None and nest.vector is not None
        self.product, self.tile, self.nest, self.core, self.vector = found, tile, nest, core, nest.vector
        self.b = Builder(found.span)
        self.lanes = target.lanes(core.dtype)
        self.pitch = tile.widths[0] * self.lanes  # between the rows of a tile of sums
        self.tallest = max(tile.heights[0], tile.narrow_height)
        self.rows = axis_names(nest.rows).find_each(tile.rows)
        self.others = [axis for axis in nest.axes if axis is not self.vector and axis not in nest.rows]
        self.units = unit_coordinates((*nest.axes, *core.over))
        self.broadcasts, self.vectors = Access.of(found.broadcast), Access.of(found.vector)
        self.store = Access.of(nest.writes[0]) if tile.direct else None
        # Whole vectors can be read from buffers and blocks, but not from the end of a tensor's row.
        along = (d for d, index in zip(self.vectors.memory.dims, self.vectors.indices) if self.vector in index.axes)
        in_blocks = self.vectors.is_uneven(self.vector) and any(s.blocks for dim in along for s in dim.strands)
        self.masked = not self.vectors.memory.has_slack and not in_blocks
        self.full_height = target.tile_rows
        self.is_matrix = found.unit is not None and found.unit.is_matrix
        self.broadcasts_flush = self.flushes = truth(False)  # of all rows; and of those or this panel

        self.sums: _Sums | None = None
        self.tables: dict[str, Memory] = {}
        self.arguments: dict[str, Argument] = {}  # of the microkernels, by their parameters' names

    def write(self) -> Block:
        b = self.b
        with b.when(all_of(compare("gt", axis.extent, 0) for axis in self.nest.axes if not axis.fixed)), b.fence():
            size = self.tallest * self.pitch
            self.small_tile = b.allocate("tile", self.core.dtype, Poly.of(size), size)
            with self.each_chunk():
                for staged in self.product.staged:
                    self.fill(staged)
                kernel, a_start, b_start = self.tabulate()
                self.broadcasts_flush = self.may_flush(self.all_broadcasts())
                with self.matrix_registers(), b.each_point(self.others, self.units) as coordinates:
                    self.panels(kernel, a_start, b_start, coordinates)
        return b.block

    # Dot units

    @contextmanager
    def matrix_registers(self) -> Iterator[None]:
        switches = [TileSwitch(True), TileSwitch(False)] if self.is_matrix else []
        self.b.add(*(Call(self.b.span, switch, []) for switch in switches[:1]))
        yield
        self.b.add(*(Call(self.b.span, switch, []) for switch in switches[1:]))

    def all_broadcasts(self) -> Value:
        """Each element once, where they are copied."""
        memory = self.product.broadcast.memory
        is_copy = any(staged.buffer is memory for staged in self.product.staged)
        return whole(memory) if is_copy else self.product.broadcast

    def may_flush(self, words: Value) -> Value:
        """Whether the unit might take a product of these for zero. If not, FMA gives the very same bits."""
        if not (self.product.unit and self.product.unit.flushes):
            return truth(False)
        assert isinstance(words, Load)
        found = Symbol(f"{words.memory.name}_tiny", DType.u32)
        scan = Nest(self.b.span, (), [Write(found, (), Reduce("max", (tiny_halves(words),), words.axes))])
        runs = Access.of(words).run(self.lanes)
        scan.vector, scan.lanes = (runs[-1], self.lanes) if runs else (None, 1)
        self.b.add(Declare(self.b.span, found), scan)
        return self.b.flag("may_flush", apply("ne", found, algebra.constant(0, DType.u32)))

    def panel_of(self, outer: Coordinates, column: Poly, count: Poly) -> Value:
        start = self.vector.start + column
        panel = Axis(self.vector.name, start, start + count, self.pitch, self.pitch)
        others = {axis: at for axis, at in outer.items() if axis not in self.product.depth}
        return substitution(others | {self.vector: panel})(self.product.vector)

    # Chunks of the reduction

    @contextmanager
    def each_chunk(self) -> Iterator[None]:
        b, chunks = self.b, self.product.chunks
        if chunks is None:
            yield
            return
        whole, start, stop = chunks.whole, chunks.piece.start.atom, chunks.piece.stop.atom
        assert isinstance(start, Symbol) and isinstance(stop, Symbol)
        most = integer("floordiv", Poly.of(chunks.points), point_count(self.product.depth[1:]))
        size = b.number("chunk", apply("even_split", *map(value_of, (whole.extent, most, Poly.of(chunks.granule)))))
        several = b.flag("chunked", compare("gt", whole.extent, size))
        panels = blocks_in(self.vector.extent, self.pitch) + 2  # the last may be cut into narrower ones
        room = point_count(self.others) * panels * (point_count(self.rows) + self.tallest) * self.pitch
        partial = b.allocate("partial_sums", self.core.dtype, choose(several, room, 0), math.inf)
        is_long = truth(False)
        if self.tile.chunks_per_carry:
            is_long = b.flag("long", compare("gt", whole.extent, size * self.tile.chunks_per_carry))
            totals = b.allocate("total_sums", self.core.dtype, choose(is_long, room, 0), math.inf)
        # An empty reduction still has one chunk, to store its zeros.
        with b.loop(start, whole.start, integer("maximum", whole.stop, whole.start + 1), size):
            b.declare(stop, integer("minimum", size, whole.stop - start) + start)
            last = compare("eq", Poly.of(stop), whole.stop)
            if is_long is not truth(False):
                with b.when(is_long, rare=True):
                    self.carry(partial, totals, room, integer("floordiv", Poly.of(start) - whole.start, size), last)
            used = b.declare(Symbol.cursor("sums_used"), 0)
            self.sums = _Sums(partial, used, several, compare("ne", Poly.of(start), whole.start), last)
            yield

    def carry(self, partial: Memory, totals: Memory, room: Poly, done: Poly, last: Value) -> None:
        """Keeps the partial sums small by moving them into totals now and then, and back before the last chunk."""
        b, lane = self.b, Lane(self.lanes)
        is_first = compare("eq", done, 0)
        is_due = all_of([apply("not", is_first), compare("eq", integer("mod", done, self.tile.chunks_per_carry), 0)])
        for when in (is_first, is_due, last):
            with b.when(when), b.fence(), b.counting("sum", room, self.lanes) as position:
                at = (position + lane,)
                total, part = algebra.load(totals, at), algebra.load(partial, at)
                results: dict[Memory, Value]
                if when is is_first:
                    results = {totals: algebra.constant(0, total.dtype)}
                elif when is is_due:
                    results = dict(zip((totals, partial), carry(total, part)))
                else:
                    results = {partial: apply("add", total, part)}
                b.add(Store(b.span, [Write(memory, at, value) for memory, value in results.items()], lane))

    def fill(self, staged: Staged) -> None:
        b = self.b
        is_needed = compare("gt", point_count(self.product.depth), 0)
        if staged.keys is None:
            b.add(Allocate(b.span, staged.buffer))
        else:
            found = Symbol("found", DType.bool)
            b.add(FindPanel(b.span, staged.buffer, staged.keys, found))
            is_needed = apply("and", apply("not", found), is_needed)
        with b.when(is_needed):
            b.add(*staged.steps)

    # Tables

    def tabulate(self) -> tuple[Microkernel, Poly, Poly]:
        """Gives what all microkernels have in common, and the part of each operand's offset that no table holds."""
        b, depth = self.b, self.product.depth
        outer, run = depth[: -self.tile.run], depth[-self.tile.run :]
        self.arguments["depth"] = point_count(run)
        a_step, a_start = self.step("a", self.broadcasts, run)
        b_step, b_start = self.step("b", self.vectors, run)
        if outer:
            starts = {"a_runs": distance(self.broadcasts.offset, outer), "b_runs": distance(self.vectors.offset, outer)}
            self.arguments["runs"] = point_count(outer)
            self.arguments |= {name: Address(table) for name, table in b.tabulate(outer, starts, self.units).items()}
            a_start, b_start = a_start - starts["a_runs"], b_start - starts["b_runs"]
        columns = {"rows": distance(self.broadcasts.offset, self.rows)}
        if len(self.rows) > 1:
            columns |= {f"coordinate{i}": Poly.of(axis) for i, axis in enumerate(self.rows)}
        if self.store:
            columns["places"] = distance(self.store.offset, self.rows)
        # A microkernel may be taller than the rows that are left. It then repeats the last, and that result is dropped.
        self.tables = b.tabulate(self.rows, columns, self.units, spare=self.tallest)
        kernel = Microkernel(
            dtype=self.core.dtype,
            broadcast=self.broadcasts.memory.dtype,
            stored=self.vectors.memory.dtype,
            rows=0,
            vectors=0,
            lanes=self.lanes,
            pitch=None if self.store else self.pitch,
            broadcast_step=a_step,
            vector_step=b_step,
            in_runs=bool(outer),
            masked=False,
            prefetching=False,
            longest_run=self.tile.longest_run,
            unit=self.product.unit,
        )
        return kernel, a_start - columns["rows"], b_start

    def step(self, name: str, access: Access, run: tuple[Axis, ...]) -> tuple[Step, Poly]:
        """How an operand moves along a run of the reduction, and the rest of its offset."""
        stride = even_stride(access.offset, run)
        if stride is None:
            moving = distance(access.offset, run)
            [table] = self.b.tabulate(run, {f"{name}_steps": moving}, self.units).values()
            self.arguments[f"{name}_steps"] = Address(table)
            return "table", access.offset - moving
        if stride.constant is None:
            self.arguments[f"{name}_step"] = at_point(stride, self.units)
            return "stride", access.offset
        return stride.constant, access.offset

    # Panels and rows

    def panels(self, kernel: Microkernel, a_start: Poly, b_start: Poly, outer: Coordinates) -> None:
        b, extent, rows = self.b, self.vector.extent, point_count(self.rows)
        column, row = Symbol.size(self.vector.name, ZERO), Symbol.size("row", ZERO)
        column.multiple = self.lanes
        columns_taken, rows_taken = b.declare(Symbol.cursor("step"), 0), b.declare(Symbol.cursor("height"), 0)
        with b.loop(column, ZERO, extent, Poly.of(columns_taken)):
            b.add(Poll(b.span))
            width = b.number("vectors", self.width(extent - column))
            b.assign(columns_taken, width * self.lanes)
            count = b.number("columns", integer("minimum", width * self.lanes, extent - column))
            first = outer | first_point(self.product.depth)
            corner = first | {self.vector: value_of(self.vector.start + column)}
            self.arguments["a"] = Address(self.broadcasts.memory, at_point(a_start, first))
            self.arguments["b"] = Address(self.vectors.memory, at_point(b_start, corner))
            self.arguments["count"] = count
            self.flushes = any_of([self.broadcasts_flush, self.may_flush(self.panel_of(outer, Poly.of(column), count))])
            self.arguments["in_vectors"] = self.flushes
            upcoming = self.upcoming(first, Poly.of(column))
            with b.loop(row, ZERO, rows, Poly.of(rows_taken)):
                self.arguments["rows"] = Address(self.tables["rows"], Poly.of(row))
                sums, unfinished = self.destination(corner, Poly.of(row), compare("eq", count, width * self.lanes))
                if upcoming:
                    self.look_ahead(upcoming, Poly.of(row))
                self.call(kernel, self.shapes(width, rows - row, upcoming is not None), rows_taken)
                with b.when(unfinished):
                    height = b.number("done", integer("minimum", Poly.of(rows_taken), rows - row))
                    self.epilogues(sums, outer, Poly.of(column), count, Poly.of(row), height)
                if self.sums:
                    b.assign(self.sums.used, Poly.of(rows_taken) * self.pitch + self.sums.used)

    def width(self, left: Poly) -> Poly:
        """The vectors of the widest microkernel that fits. Only one of a single vector can be masked."""
        width = ONE
        for wider in reversed(self.tile.widths[:-1]):
            needed = wider * self.lanes if self.masked else (wider - 1) * self.lanes + 1
            width = choose(compare("ge", left, needed), wider, width)
        return width

    def destination(self, corner: Coordinates, row: Poly, is_whole: Value) -> tuple[Memory, Value]:
        """Tells the microkernel where its sums go. Gives the tile that they may be in, and when they need finishing."""
        b, dtype = self.b, self.core.dtype
        tile, resume, last, several = self.small_tile, truth(False), truth(True), truth(False)
        if self.sums:
            tile, resume, last, several = Memory.run("sums", dtype), self.sums.resume, self.sums.last, self.sums.several
            waiting = Address(self.sums.memory, Poly.of(self.sums.used))
            b.add(Alias(b.span, tile, waiting, (several, Address(self.small_tile))))
        if self.store is None:
            self.arguments |= {"tile": Address(tile), "resume": resume}
            return tile, last

        direct = b.flag("direct", all_of([is_whole, apply("not", several)]))
        start = at_point(self.store.offset - distance(self.store.offset, self.rows), corner)
        into, places = Memory.run("into", dtype), Memory.run("into_rows", DType.i64, "input")
        tile_rows = Memory.run("tile_rows", DType.i64, "table")
        tile_rows.values = tuple(r * self.pitch for r in range(self.tallest))
        b.add(Alias(b.span, into, Address(self.store.memory, start), (direct, Address(tile))))
        b.add(Alias(b.span, places, Address(self.tables["places"], row), (direct, Address(tile_rows))))
        accumulates = truth(self.nest.writes[0].value is not self.core)
        self.arguments |= {"tile": Address(into), "places": Address(places)}
        self.arguments["resume"] = b.flag("resume", any_of([all_of([direct, accumulates]), resume]))
        return tile, all_of([apply("not", direct), last])

    def shapes(self, width: Poly, left: Poly, prefetching: bool) -> list[_Shape]:
        """Each microkernel, in the order in which they are tried. `left` rows are still to be done."""
        heights, widths = self.tile.heights, self.tile.widths
        shapes = []
        for narrower in widths[1:]:
            height = self.tile.narrow_height if narrower == 1 else heights[0]
            shapes.append(_Shape(height, narrower, compare("eq", width, narrower), prefetching))
        for height, lower in pairwise(heights):
            when = compare("gt", left, lower)
            if height == heights[0] and lower > heights[-1]:
                # Two middling tiles beat a tall one and a flat one, which has too few sums to hide their latency.
                leaves_flat = all_of([compare("gt", left, height), compare("le", left, height + heights[-1])])
                when = all_of([when, apply("not", leaves_flat)])
            shapes.append(_Shape(height, widths[0], when, prefetching))
        shapes.append(_Shape(heights[-1], widths[0], truth(True), prefetching))
        if not prefetching:
            return shapes

        # Each tall one gets a twin that does not prefetch, for an operand that stays in the cache.
        assert self.product.fetched is not None
        memory = self.product.fetched.memory
        elements = product(dim.extent for dim in memory.dims)
        cached = self.b.flag("cached", compare("le", elements, self.tile.cached_bytes // memory.dtype.size))
        twinned = []
        for shape in shapes:
            if shape.height >= self.full_height:
                twinned.append(shape._replace(when=all_of([cached, shape.when]), prefetching=False))
            twinned.append(shape)
        return twinned

    def call(self, kernel: Microkernel, shapes: list[_Shape], rows_taken: Symbol) -> None:
        """Calls the first of the shapes whose condition holds."""
        b = self.b
        (height, width, when, prefetching), *others = shapes
        chosen = kernel._replace(rows=height, vectors=width, masked=self.masked and width == 1, prefetching=prefetching)
        branch = If(b.span, when, [])
        with b.inside(branch.then):
            self.call_one(chosen)
            b.assign(rows_taken, height)
        if when is truth(True):
            b.add(*branch.then)
            return
        b.add(branch)
        with b.inside(branch.otherwise):
            self.call(kernel, others, rows_taken)

    def call_one(self, kernel: Microkernel) -> None:
        b = self.b
        call = Call(b.span, kernel, [self.arguments[name] for name in kernel.parameters])
        if self.flushes is truth(False) or self.is_matrix:
            b.add(call)
            return
        # One vector at a time, so that few more functions are built for such rare data.
        narrow = kernel._replace(vectors=1, prefetching=False, in_fma=True)
        b.add(branch := If(b.span, self.flushes, [], [call]))
        branch.is_rare = True
        with b.inside(branch.then), b.counting("part", Poly.of(kernel.vectors * self.lanes), self.lanes) as part:
            moved = dict(self.arguments)
            for name in ("b", "tile"):
                address = moved[name]
                assert isinstance(address, Address)
                moved[name] = address._replace(offset=address.offset + part)
            b.add(Call(b.span, narrow, [moved[name] for name in narrow.parameters]))

    # Prefetching

    def upcoming(self, first: Coordinates, column: Poly) -> Memory | None:
        """The bytes of the vector operand that are read after this panel, if they may be far away."""
        b, fetched, depth = self.b, self.product.fetched, self.product.depth
        if fetched is None or fetched.memory.private:
            return None
        access, steps = Access.of(fetched), point_count(depth)
        if access.offset.part(depth).reads:
            return None

        def panel_at(position: Poly) -> Poly:
            return at_point(access.offset, first | {self.vector: value_of(self.vector.start + position)})

        if access.is_uneven(self.vector):  # the next panel or, after the last, what follows this one
            has_next = compare("lt", column + self.pitch, self.vector.extent)
            start = choose(has_next, panel_at(column + self.pitch), panel_at(column) + steps * self.pitch)
        elif len(depth) == 1 and (stride := access.offset.slope(depth[0])) is not None:
            # The next chunk, row by row: as many of its elements are fetched already as this one's are used.
            done = convert(value_of(column * steps), DType.u32)  # a division in 32 bits is quicker
            length = convert(value_of(self.vector.extent), DType.u32)
            rows, columns = (Poly.of(convert(apply(op, done, length), DType.i64)) for op in ("floordiv", "mod"))
            start = panel_at(ZERO) + (steps + rows) * stride + columns
        else:
            return None
        upcoming = Memory.run("next", DType.u8, "input")
        b.add(Alias(b.span, upcoming, Address(fetched.memory, start)))
        return upcoming

    def look_ahead(self, upcoming: Memory, row: Poly) -> None:
        """The register tiles of a panel share the fetching: at each step, each takes its part of one row."""
        assert self.product.fetched is not None
        tallest, flattest = self.tile.heights[0], self.tile.heights[-1]
        tiles = blocks_in(point_count(self.rows), tallest)
        each = blocks_in(Poly.of(self.pitch * self.product.fetched.memory.dtype.size), tiles)
        # After a middling tile, the next starts that much short of a multiple of the tallest.
        tiles_before = integer("floordiv", row + (flattest if flattest < tallest else 0), tallest)
        self.arguments["next"] = Address(upcoming, tiles_before * point_count(self.product.depth) * each)
        self.arguments["next_step"] = each

    # What follows the dot

    def epilogues(self, sums: Memory, outer: Coordinates, column: Poly, count: Poly, row: Poly, height: Poly) -> None:
        """A short epilogue is written twice: unrolled for whole panels, and as a loop for the last."""
        lengths = {truth(True): count}
        if self.vector.fixed and self.vector.fixed % self.pitch == 0:
            lengths = {truth(True): Poly.of(self.pitch)}
        elif self.tile.unrolls_epilogue:
            lengths = {compare("eq", count, self.pitch): Poly.of(self.pitch), compare("lt", count, self.pitch): count}
        start = self.vector.start + column
        for when, length in lengths.items():
            with self.b.when(when), self.b.counting("r", height) as r:
                panel = Axis(self.vector.name, start, start + length, self.pitch, self.pitch)
                total = algebra.load(sums, (r * self.pitch + panel - start,))
                coordinates = outer | self.row_coordinates(row + r)
                self.b.add(self.epilogue(total, panel, coordinates))

    def row_coordinates(self, row: Poly) -> Coordinates:
        coordinates: Coordinates = {}
        for i, axis in enumerate(self.rows):
            value = algebra.load(self.tables[f"coordinate{i}"], (row,)) if len(self.rows) > 1 else axis.start + row
            symbol = Symbol(axis.name, low=axis.low, high=axis.high)
            coordinates[axis] = self.b.declare(symbol, value)
        return coordinates

    def epilogue(self, total: Value, panel: Axis, coordinates: Coordinates) -> Nest:
        """Passes one row of a finished register tile through the nest's writes."""
        replacements = {self.core: total, self.vector: panel}
        to_panel = Rewrite(replacements.get)
        nest = Nest(self.nest.span, (panel,), [write.rewritten(to_panel) for write in self.nest.writes])
        touched, row = accesses(nest), self.rows[-1]
        nest.vector, nest.lanes, nest.is_epilogue = panel, within_blocks(self.nest.lanes, panel, touched), True
        bind = substitution(coordinates)
        for access in touched:
            is_matrix = access.is_contiguous(panel) and access.offset.slope(row) not in (None, ZERO)
            if self.tile.prefetch_rows and is_matrix and not access.memory.private and not access.offset.reads:
                below = ahead(access, row, self.tile.prefetch_rows)
                nest.prefetches.append(algebra.load(below.memory, bind.polys(below.indices)))
        nest.rewrite(bind)
        return nest
