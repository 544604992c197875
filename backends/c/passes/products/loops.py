"""The loops around one product's microkernels."""

from __future__ import annotations

from tilewright.backends.c.analyses.access import Access
from tilewright.backends.c.graph.addresses import at_point, distance, even_stride, first_point, unit_coordinates
from tilewright.backends.c.graph.algebra import (
    all_of,
    any_of,
    apply,
    blocks_in,
    choose,
    compare,
    integer,
    truth,
    value_of,
)
from tilewright.backends.c.graph.builder import Builder, Coordinates
from tilewright.backends.c.graph.loops import Address, Alias, Argument, Call, FindPanel, Microkernel, OperandStep, Poll
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.statements import Allocate, Block, If, Product, Staged
from tilewright.backends.c.graph.values import ZERO, Axis, Poly, Symbol, Value, point_count
from tilewright.backends.c.machine import Target
from tilewright.backends.c.passes.products.chunks import Sums, each_chunk
from tilewright.backends.c.passes.products.epilogues import Epilogues
from tilewright.backends.c.passes.products.lookahead import share_of, upcoming_bytes
from tilewright.backends.c.passes.products.shapes import Shape, shapes, widest, with_twins
from tilewright.backends.c.passes.products.units import (
    TermBuffers,
    all_broadcasts,
    matrix_registers,
    may_flush,
    panel_of,
)
from tilewright.backends.c.schedule.decisions import RegisterTile
from tilewright.backends.c.schedule.sites import axis_names
from tilewright.dsl.types import DType


class ProductLoops:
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
        self.unit_flushes = found.unit is not None and found.unit.flushes
        self.broadcasts_flush = self.flushes = truth(False)  # of all rows; and of those or this panel

        self.sums: Sums | None = None
        self.terms: TermBuffers | None = None
        self.tables: dict[str, Memory] = {}
        self.arguments: dict[str, Argument] = {}  # of the microkernels, by their parameters' names

    def write(self) -> Block:
        b = self.b
        with b.when(all_of(compare("gt", axis.extent, 0) for axis in self.nest.axes if not axis.fixed)), b.fence():
            size = self.tallest * self.pitch
            self.small_tile = b.allocate("tile", self.core.dtype, Poly.of(size), size)
            panels = blocks_in(self.vector.extent, self.pitch) + 2  # the last may be cut into narrower ones
            room = point_count(self.others) * panels * (point_count(self.rows) + self.tallest) * self.pitch
            with each_chunk(b, self.product, room, self.tile.chunks_per_carry, self.lanes) as self.sums:
                for staged in self.product.staged:
                    self.fill(staged)
                kernel, a_start, b_start = self.tabulate()
                if self.unit_flushes:
                    self.broadcasts_flush = may_flush(b, all_broadcasts(self.product), self.lanes)
                if self.nest.in_terms:
                    self.terms = TermBuffers(b, self.product, self.tallest, self.pitch)
                with matrix_registers(b, self.product), b.each_point(self.others, self.units) as coordinates:
                    self.panels(kernel, a_start, b_start, coordinates)
        return b.block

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
        spare = 2 * self.tallest if self.nest.in_terms else self.tallest  # that one also fetches the next tile's rows
        self.tables = b.tabulate(self.rows, columns, self.units, spare=spare)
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

    def step(self, name: str, access: Access, run: tuple[Axis, ...]) -> tuple[OperandStep, Poly]:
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
        epilogues = Epilogues(b, self.nest, self.tile, self.pitch, self.tables)
        columns_taken, rows_taken = b.declare(Symbol.cursor("step"), 0), b.declare(Symbol.cursor("height"), 0)
        with b.loop(column, ZERO, extent, Poly.of(columns_taken)):
            b.add(Poll(b.span))
            width = b.number("vectors", widest(self.tile, extent - column, self.lanes, self.masked))
            b.assign(columns_taken, width * self.lanes)
            count = b.number("columns", integer("minimum", width * self.lanes, extent - column))
            first = outer | first_point(self.product.depth)
            corner = first | {self.vector: value_of(self.vector.start + column)}
            self.arguments["a"] = Address(self.broadcasts.memory, at_point(a_start, first))
            self.arguments["b"] = Address(self.vectors.memory, at_point(b_start, corner))
            self.arguments["count"] = count
            if self.unit_flushes:
                panel = panel_of(self.product, outer, Poly.of(column), count, self.pitch)
                self.flushes = any_of([self.broadcasts_flush, may_flush(b, panel, self.lanes)])
            if self.terms:
                following = choose(compare("lt", count + column, extent), count + column, Poly.of(column))
                next_corner = first | {self.vector: value_of(self.vector.start + following)}
                self.arguments["next"] = Address(self.vectors.memory, at_point(b_start, next_corner))
            self.arguments["in_vectors"] = self.flushes
            upcoming = upcoming_bytes(b, self.product, self.pitch, first, Poly.of(column))
            with b.loop(row, ZERO, rows, Poly.of(rows_taken)):
                self.arguments["rows"] = Address(self.tables["rows"], Poly.of(row))
                sums, unfinished = self.destination(corner, Poly.of(row), compare("eq", count, width * self.lanes))
                choices = shapes(self.tile, width, rows - row, upcoming is not None)
                if upcoming and (fetched := self.product.fetched):
                    self.arguments |= share_of(upcoming, self.product, self.tile, self.pitch, Poly.of(row))
                    choices = with_twins(b, choices, fetched.memory, self.tile.cached_bytes, self.full_height)
                if self.terms:
                    self.arguments |= self.terms.arguments(Poly.of(row), Poly.of(column))
                self.call(kernel, choices, rows_taken)
                with b.when(unfinished):
                    height = b.number("done", integer("minimum", Poly.of(rows_taken), rows - row))
                    epilogues.write(sums, outer, Poly.of(column), count, Poly.of(row), height)
                if self.sums:
                    b.assign(self.sums.used, Poly.of(rows_taken) * self.pitch + self.sums.used)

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

    def call(self, kernel: Microkernel, choices: list[Shape], rows_taken: Symbol) -> None:
        """Calls the first of the shapes whose condition holds."""
        b = self.b
        (height, width, when, prefetching), *others = choices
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
