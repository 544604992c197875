"""Loops around the microkernel. Tables of offsets flatten the rows and the reduced axes, whatever their layout."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack

from tilewright.backends.c.emit.microkernel import Microkernel, Step
from tilewright.backends.c.emit.nest import emit_nest
from tilewright.backends.c.emit.tables import (
    allocate,
    at,
    distance,
    measure,
    reserve,
    scalar_loops,
    tabulate,
    unit_bindings,
)
from tilewright.backends.c.emit.values import Values
from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.algebra import Rewrite, integer, substitution, value_of
from tilewright.backends.c.graph.memory import Dim, Memory, Strand, element_count
from tilewright.backends.c.graph.statements import Block, Nest, Product, Staged
from tilewright.backends.c.graph.values import ONE, ZERO, Axis, Poly, Symbol, Value, walk
from tilewright.backends.c.machine import Target
from tilewright.backends.c.passes.access import Access, accesses, loop_order

Call = tuple[int, int, str, str]  # a microkernel's height and width, when to take it, and its arguments for prefetching

_SHORT_EPILOGUE = 60  # values
_LEAST_RUN = 16  # steps that repay a loop of their own
_NARROW_HEIGHT = 8  # of a tile of one vector, which needs that many sums to hide their latency


def register_tile(product: Product, target: Target) -> tuple[list[int], list[int]]:
    """The heights and the widths of a product's microkernels, largest first."""
    nest = product.nest
    assert nest.vector is not None
    vectors, lanes = target.tile_vectors, target.vector_bytes // product.vector.dtype.size
    rows = element_count(nest.rows).constant
    heights = [rows] if rows and rows <= target.tile_rows else list(range(target.tile_rows, 0, -2))
    most = math.ceil(nest.vector.most / lanes) if nest.vector.most else vectors
    return heights, [width for width in (4, 2, 1) if width <= min(vectors, most)]


class ProductEmitter:
    def __init__(self, code: Values, product: Product, emit_block: Callable[[Block], None]) -> None:
        self.code = code
        self.product = product
        self.emit_block = emit_block
        self.nest = nest = product.nest
        core = nest.core
        assert core is not None and nest.vector is not None
        self.core, self.vector = core, nest.vector
        self.lanes = code.target.vector_bytes // core.dtype.size
        self.heights, self.widths = register_tile(product, code.target)
        self.pitch = self.widths[0] * self.lanes
        self.tallest = max(self.heights[0], _NARROW_HEIGHT) if len(self.heights) > 1 else self.heights[0]
        self.a, self.b = Access.of(product.broadcast), Access.of(product.vector)
        self.store = accesses(nest)[0] if product.direct else None
        self.rows = loop_order(nest.rows, [self.a, *accesses(nest)])
        self.others = [axis for axis in nest.axes if axis is not self.vector and axis not in nest.rows]
        self.units = unit_bindings((*nest.axes, *core.over))
        # Whole vectors can be read from buffers and blocks, but not from the end of a tensor's row.
        along = (dim for dim, index in zip(self.b.memory.dims, self.b.indices) if self.vector in index.axes)
        in_blocks = self.b.offset.slope(self.vector) is None and any(s.blocks for dim in along for s in dim.strands)
        self.masked = not self.b.memory.has_slack and not in_blocks

    def run(self) -> None:
        code, product, nest = self.code, self.product, self.nest
        cut, chunk, element = product.cut, product.chunk, code.vectors.ctype(self.core.dtype)
        present = " && ".join(f"{code.poly(axis.extent)} > 0" for axis in nest.axes if not axis.fixed) or "1"
        with code.block(f"if ({present})"), code.fenced(), ExitStack() as stack:
            self.small_tile = code.array(element, "tile", self.tallest * self.pitch + self.lanes)
            if self.store:
                starts = ", ".join(str(r * self.pitch) for r in range(self.tallest))
                self.tile_rows = code.array("static const int64_t", "tile_rows", self.tallest, f"{{{starts}}}")
            self.partial, self.resume, self.last = None, "0", None
            if chunk is not cut:
                most = integer("floordiv", Poly.of(product.most), element_count(product.depth[1:]))
                size = code.declare(
                    "int64_t", "chunk", f"tw_even({code.poly(cut.extent)}, {code.poly(most)}, {product.granule})"
                )
                panels = algebra.blocks_in(self.vector.extent, self.pitch) + 2
                room = element_count(self.others) * panels * (element_count(self.rows) + self.tallest) * self.pitch
                several = code.declare("int", "chunked", f"{code.poly(cut.extent)} > {size}")
                sums = reserve(code, element, "partial_sums", f"{several} ? {code.poly(room)} : 0")
                name, stop = code.name(f"{cut.name}_from"), code.poly(cut.stop)
                start = code.poly(cut.start)
                stack.enter_context(
                    code.block(
                        f"for (int64_t {name} = {start}; {name} == {start} || {name} < {stop}; {name} += {size})"
                    )
                )
                assert isinstance(chunk.start.atom, Symbol) and isinstance(chunk.stop.atom, Symbol)
                code.bind(chunk.start.atom, name)
                end = code.define(chunk.stop.atom, f"{name} + tw_least({size}, {stop} - {name})")
                self.partial = code.declare(f"{element} *", "sums", f"{several} ? {sums} : {self.small_tile}")
                self.several, self.resume, self.last = several, f"{name} != {start}", f"{end} == {stop}"
            self.chunk()

    def chunk(self) -> None:
        code, product = self.code, self.product
        depth = code.operand(element_count(product.depth))
        for staged in product.staged:
            with code.block(f"if ({self.provide(staged, depth)})"):
                self.emit_block(staged.steps)
        run = self.even_run()
        a_step, a_argument, a_first = self.step(self.a, "a", run)
        b_step, b_argument, b_first = self.step(self.b, "b", run)
        reduction = depth
        if outer := product.depth[: -len(run)]:
            starts = {"a_runs": distance(self.a.offset, outer), "b_runs": distance(self.b.offset, outer)}
            counts = [code.operand(element_count(axes)) for axes in (run, outer)]
            reduction = ", ".join([*counts, *tabulate(code, outer, starts, self.units)])
            a_first, b_first = a_first - starts["a_runs"], b_first - starts["b_runs"]
        row_offset = distance(self.a.offset, self.rows)
        columns = {"rows": row_offset}
        if len(self.rows) > 1:
            columns |= {f"{axis.name}_of_row{i}": Poly.of(axis) for i, axis in enumerate(self.rows)}
        if self.store:
            columns["places"] = distance(self.store.offset, self.rows)
        row_table, *coordinates = tabulate(code, self.rows, columns, self.units, self.tallest)
        places = coordinates.pop() if self.store else ""
        rows, extent, lanes = code.operand(element_count(self.rows)), code.operand(self.vector.extent), self.lanes
        column, row = code.name(self.vector.name), code.name("row")
        width, height = code.name("vectors"), code.name("height")

        with (
            scalar_loops(code, self.others, self.units) as bound,
            code.block(f"for (int64_t {column} = 0, {width}; {column} < {extent}; {column} += {width} * {lanes})"),
        ):
            position = Symbol.size(column, ZERO)
            position.multiple = lanes
            code.bind(position, column)
            code.line(f"if (tw_stopped(worker)) {code.leave}")
            needed = {w: w * lanes if self.masked else (w - 1) * lanes + 1 for w in self.widths[:-1]}
            code.line(f"{width} = {''.join(f'{extent} - {column} >= {n} ? {w} : ' for w, n in needed.items())}1;")
            count = code.number("columns", f"tw_least({width} * {lanes}, {extent} - {column})")
            first = bound | {axis: value_of(axis.start) for axis in product.depth}
            corner = first | {self.vector: value_of(self.vector.start + position)}
            a = code.address(self.a.memory, at(a_first - row_offset, first))
            b = code.address(self.b.memory, at(b_first, corner))
            lookahead = self.lookahead(first, position)
            with code.block(f"for (int64_t {row} = 0, {height}; {row} < {rows}; {row} += {height})"):
                tile = self.partial or self.small_tile
                ahead = lookahead(row)
                into, unfinished = f"{tile}, {self.resume}", self.last
                if self.store:
                    result = code.address(self.store.memory, at(self.store.offset - columns["places"], corner))
                    whole = f"{code.text(count)} == {width} * {lanes}"
                    into, unfinished = self.destination(tile, result, f"{places} + {row}", whole)
                shapes = [(*shape, ahead) for shape in self.shapes(width, f"{rows} - {row}")]
                if ahead:
                    shapes = self.without_lookahead(shapes)
                for i, (h, w, test, ahead) in enumerate(shapes):
                    masked, pitch = self.masked and w == 1, None if self.store else self.pitch
                    types, in_runs = (self.core.dtype, self.b.memory.dtype), bool(outer)
                    kernel = Microkernel(*types, h, w, lanes, pitch, a_step, b_step, in_runs, masked, bool(ahead))
                    arguments = f"{reduction}, {a}, {row_table} + {row}{a_argument}, {b}{b_argument}, {into}"
                    call = f"{code.microkernel(kernel)}({arguments}{f', {code.text(count)}' if masked else ''}{ahead})"
                    code.line(f"{'else ' if i else ''}{f'if ({test}) ' if test else ''}{call}, {height} = {h};")
                with code.block(f"if ({unfinished})" if unfinished else None):
                    done = code.number("done", f"tw_least({height}, {rows} - {row})")
                    for header, length in self.panel_lengths(count):
                        with code.block(header):
                            start = self.vector.start + position
                            panel = Axis(self.vector.name, start, start + length, self.pitch, self.pitch)
                            self.epilogue(tile, panel, code.text(done), row, coordinates, bound)
                if self.partial:
                    code.line(f"if ({self.several}) {self.partial} += {height} * {self.pitch};")

    def destination(self, tile: str, result: str, places: str, whole: str) -> tuple[str, str]:
        """The arguments that send whole vectors straight to their memory, and when the epilogue is still needed."""
        code, write = self.code, self.product.direct
        assert write is not None
        direct = code.declare("int", "direct", f"{whole} && !{self.several}" if self.partial else whole)
        arguments = [
            code.declare(f"{code.vectors.ctype(self.core.dtype)} *", "into", f"{direct} ? {result} : {tile}"),
            code.declare("const int64_t *", "into_rows", f"{direct} ? {places} : {self.tile_rows}"),
            code.declare("int", "resume", f"{direct} ? {int(write.value is not self.core)} : {self.resume}"),
        ]
        return ", ".join(arguments), f"!{direct} && {self.last}" if self.last else f"!{direct}"

    def panel_lengths(self, count: Symbol) -> list[tuple[str | None, Poly]]:
        """A short epilogue is written twice: unrolled for whole panels, and as a loop for the last."""
        if self.vector.fixed and self.vector.fixed % self.pitch == 0:
            return [(None, Poly.of(self.pitch))]
        if sum(1 for _ in walk(v for write in self.nest.writes for v in write.results)) > _SHORT_EPILOGUE:
            return [(None, Poly.of(count))]
        name = self.code.text(count)
        return [(f"if ({name} == {self.pitch})", Poly.of(self.pitch)), (f"if ({name} < {self.pitch})", Poly.of(count))]

    def lookahead(self, first: dict[Value, Value], column: Symbol) -> Callable[[str], str]:
        """The arguments by which a panel's tiles fetch as much as they read of what comes next, if it may be far."""
        code, product = self.code, self.product
        if product.fetched is None or product.fetched.memory.private:
            return lambda row: ""
        memory, offset = product.fetched.memory, Access.of(product.fetched).offset
        if any(atom.reads for atom in offset.part(product.depth).atoms):
            return lambda row: ""
        depth, name = code.operand(element_count(product.depth)), code.text(column)
        extent = code.operand(self.vector.extent)

        def panel_at(place: Poly) -> str:
            return code.address(memory, at(offset, first | {self.vector: value_of(self.vector.start + place)}))

        if offset.slope(self.vector) is None:
            here, beside = panel_at(Poly.of(column)), panel_at(Poly.of(column) + self.pitch)
            start = f"{name} + {self.pitch} < {extent} ? {beside} : {here} + {depth} * {self.pitch}"
        elif len(product.depth) == 1 and (stride := offset.slope(product.chunk)) is not None:
            done = code.declare("uint32_t", "fetched", f"{name} * {depth}")  # of the next chunk, row by row
            width = f"(uint32_t)tw_least({extent}, 1 << 30)"
            start = f"{panel_at(ZERO)} + ({depth} + {done} / {width}) * {code.operand(stride)} + {done} % {width}"
        else:
            return lambda row: ""
        following = code.declare("const char *", "next", f"(const char *)({start})")
        tiles = algebra.blocks_in(element_count(self.rows), self.heights[0])
        each = code.operand(algebra.blocks_in(Poly.of(self.pitch * memory.dtype.size), tiles))
        return lambda row: f", {following} + ({row} + 2) / {self.heights[0]} * {depth} * {each}, {each}"

    def without_lookahead(self, shapes: list[Call]) -> list[Call]:
        """Puts a twin that does not prefetch before each tall microkernel, for an operand that stays in cache."""
        code, fetched = self.code, self.product.fetched
        assert fetched is not None
        elements = " * ".join(f"(double){code.operand(dim.extent)}" for dim in fetched.memory.dims)
        cached = code.declare(
            "int", "cached", f"{elements} <= {code.target.l2_bytes // 4 // fetched.memory.dtype.size}"
        )
        calls = []
        for height, width, test, ahead in shapes:
            if height >= code.target.tile_rows:
                calls.append((height, width, f"{cached} && {test}" if test else cached, ""))
            calls.append((height, width, test, ahead))
        return calls

    def shapes(self, width: str, left: str) -> list[tuple[int, int, str]]:
        """Each microkernel's height and width, and when to take it. A row too many repeats the last, and is dropped."""
        tallest, widest = self.heights[0], self.widths[0]
        shapes = [(tallest if w > 1 else self.tallest, w, f"{width} == {w}") for w in self.widths[1:]]
        for height, lower in zip(self.heights, self.heights[1:]):
            # Two middling tiles beat a tall one and a flat one, which has too few sums to hide their latency.
            balanced = f" && (uint64_t)({left} - {height + 1}) > 1" if height == tallest and lower > 2 else ""
            shapes.append((height, widest, f"{left} > {lower}{balanced}"))
        return [*shapes, (self.heights[-1], widest, "")]

    def provide(self, staged: Staged, depth: str) -> str:
        """Finds room for a staged operand, and gives the condition on which it has to be filled."""
        code, buffer = self.code, staged.buffer
        if staged.keys is None:
            allocate(code, buffer)
            return f"{depth} > 0"
        size = f"({measure(code, buffer)}) * {buffer.dtype.size}"
        task, iteration = code.task_scopes
        changing = [key for key in staged.keys if code.home([key]).depth >= iteration.depth]
        outer = [key for key in changing if key in code.task_counters]
        keys = ", ".join(code.text(key) for key in [*outer, *(key for key in changing if key not in outer)]) or "0"
        with code.at(task):
            kept = code.declare("tw_panels", f"{buffer.name}_kept", None, mutable=True)
            code.line(f"{kept}.count = 0;")
        found = code.declare("int", "found", None, mutable=True)
        arguments = (
            f"{code.new_slot(2)}, &{kept}, (int64_t[]){{{keys}}}, {len(outer)}, {len(changing)}, {size}, &{found}"
        )
        element = code.vectors.element(buffer.dtype)
        code.pointers[buffer] = pointer = code.declare(f"{element} *", buffer.name, f"tw_panel(worker, {arguments})")
        code.line(f"if (!{pointer}) {code.leave}")
        return f"!{found} && {depth} > 0"

    def even_run(self) -> tuple[Axis, ...]:
        """The last reduced axes, along which both operands move evenly; or all of them, if those make a short run."""
        depth = self.product.depth
        for run in (depth[start:] for start in range(len(depth))):
            even = all(_stride(one.offset, run) is not None and one.separable(run) for one in (self.a, self.b))
            if even and math.prod(axis.hint for axis in run) >= _LEAST_RUN:
                return run
        return depth

    def step(self, access: Access, name: str, run: tuple[Axis, ...]) -> tuple[Step, str, Poly]:
        """How an operand moves along a run of the reduction, the argument that says so, and the rest of its offset."""
        offset = access.offset
        stride = _stride(offset, run)
        if stride is None:
            moving = distance(offset, run)
            [table] = tabulate(self.code, run, {f"{name}_steps": moving}, self.units)
            return "table", f", {table}", offset - moving
        if stride.constant is not None:
            return stride.constant, "", offset
        return "stride", f", {self.code.poly(at(stride, self.units))}", offset

    def epilogue(
        self, tile: str, panel: Axis, height: str, row: str, coordinates: list[str], bound: dict[Value, Value]
    ) -> None:
        """Passes each row of a finished register tile through the nest's writes."""
        code, nest = self.code, self.nest
        sums = Memory("sums", self.core.dtype, "buffer", [Dim(ZERO, ZERO, (Strand(ZERO, (ONE,)),))])
        code.pointers[sums] = tile
        with code.counting("r", height) as r:
            bindings = dict(bound)
            index = f"{row} + {code.text(r)}"
            for axis, table in zip(self.rows, coordinates):
                bindings[axis] = code.number(axis.name, f"{table}[{index}]")
            if not coordinates:
                bindings[self.rows[0]] = value_of(self.rows[0].start + code.number(self.rows[0].name, index))
            total = algebra.load(sums, (ONE * r * self.pitch + panel - panel.start,))
            rewrite = Rewrite(lambda value: total if value is self.core else panel if value is self.vector else None)
            axes = tuple(panel if axis is self.vector else axis for axis in nest.axes)
            rest = Nest(nest.span, axes, [write.rewritten(rewrite) for write in nest.writes])
            rest.vector, rest.lanes = panel, nest.lanes
            below = substitution({self.rows[-1]: value_of(Poly.of(self.rows[-1]) + 2 * self.heights[0])})
            for access in accesses(rest):
                rest.lanes = access.run_lanes(panel, rest.lanes) or rest.lanes
                even = access.offset.slope(panel) == ONE and access.offset.slope(self.rows[-1]) not in (None, ZERO)
                if even and not access.memory.private and not any(atom.reads for atom in access.offset.atoms):
                    rest.prefetches.append(algebra.load(access.memory, below.polys(access.indices)))
            emit_nest(code, rest, bindings, self.pitch // rest.lanes if panel.fixed else 1)


def _stride(offset: Poly, axes: tuple[Axis, ...]) -> Poly | None:
    """The one step by which an offset moves along the flattened axes, if there is one."""
    stride = span = offset.slope(axes[-1])
    for axis in axes[::-1]:
        if span is None or offset.slope(axis) != span:
            return None
        span *= axis.extent
    return stride
