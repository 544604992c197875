"""The C function of a microkernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.code import Code, declaration, indented
from tilewright.backends.c.emit.vectors import Vectors
from tilewright.backends.c.graph.loops import Microkernel, OperandStep
from tilewright.backends.c.graph.memory import CACHE_LINE
from tilewright.dsl.types import DType

_READ, _WRITE, _INTO_L2 = 0, 1, 2  # arguments of `__builtin_prefetch`
_TILE_PITCH = 64  # as in vectors/tiles.h
_TABLES = ("a_runs", "b_runs", "rows", "a_steps", "b_steps", "places")


def define_microkernel(kernel: Microkernel, name: str, vectors: Vectors) -> str:
    if kernel.unit and kernel.unit.in_terms:
        return _InTerms(kernel, name, vectors).text()
    if kernel.unit and kernel.unit.is_matrix:
        return _OnTiles(kernel, name, vectors).text()
    return _Definition(kernel, name, vectors).text()


class _Definition:
    def __init__(self, kernel: Microkernel, name: str, vectors: Vectors) -> None:
        self.kernel, self.name, self.vectors = kernel, name, vectors
        self.code = Code(line_directives=False)
        self.given = {parameter: self.code.name(parameter) for parameter in kernel.parameters}
        self.scalar, self.vector = vectors.ctype(kernel.dtype), vectors.ctype(kernel.dtype, kernel.lanes)
        self.word = vectors.element(kernel.broadcast)
        self.rows: list[c.Token] = []  # where each row of the broadcast operand starts
        self.sums: list[list[c.Token]] = []  # by row and vector

    def text(self) -> str:
        kernel, code, given = self.kernel, self.code, self.given
        if kernel.longest_run:
            self.halve()
        self.start()
        if kernel.in_runs:
            run = code.name("run")
            with code.loop(run, 0, c.binary("<", run, given["runs"]), 1):
                self.run({x: code.declare("int64_t", f"{x}_from", given[f"{x}_runs"][run]) for x in "ab"})
                if kernel.prefetching:
                    code.do(c.binary("+=", given["next"], given["depth"] * given["next_step"]))
        else:
            self.run({})
        self.finish()
        parameters = ", ".join(declaration(self.ctype(parameter), parameter) for parameter in given)
        head = f"static __attribute__((noinline)) void {self.name}({parameters}) {{"
        return "\n".join([head, *indented(code.scope.lines), "}"])

    def ctype(self, parameter: str) -> str:
        types = dict.fromkeys(_TABLES, "const int64_t *")
        types |= {"a": f"const {self.word} *", "b": f"const {self.vectors.element(self.kernel.stored)} *"}
        types |= {"tile": f"{self.scalar} *", "resume": "int", "in_vectors": "int", "next": "const uint8_t *"}
        return types.get(parameter, "int64_t")

    def halve(self) -> None:
        """A long reduction is the sum of its halves, each in a tile of its own."""
        kernel, code, given = self.kernel, self.code, self.given
        steps = given["depth"] * given["runs"] if kernel.in_runs else given["depth"]
        width = kernel.pitch or kernel.vectors * kernel.lanes
        with code.when(c.call("__builtin_expect", c.binary(">", steps, kernel.longest_run), 0)):
            sums = code.array(self.scalar, "halves", kernel.rows * width)
            apart: dict[str, c.Operand] = {**given, "tile": sums}
            if kernel.pitch is None:
                apart["places"] = c.braces(range(0, kernel.rows * width, width), "const int64_t[]")
            if kernel.in_runs:
                with code.when(c.binary(">", given["runs"], 1)):
                    self.call_on_halves(apart, "runs")
                with code.block("else"):
                    self.call_on_halves(apart, "depth")
            else:
                self.call_on_halves(apart, "depth")
            self.sums = [
                [self.variable("half", self.load(sums + (r * width + v * kernel.lanes))) for v in range(kernel.vectors)]
                for r in range(kernel.rows)
            ]
            _Definition.finish(self)
            code.line("return;")

    def call_on_halves(self, arguments: dict[str, c.Operand], count: str) -> None:
        given = self.given
        half = self.code.declare("int64_t", "half", c.binary("/", given[count], 2))
        later: dict[str, c.Operand] = {count: given[count] - half, "resume": 1}
        for operand, step in (("a", self.kernel.broadcast_step), ("b", self.kernel.vector_step)):
            if count == "runs":
                later[f"{operand}_runs"] = given[f"{operand}_runs"] + half
            elif step == "table":
                later[f"{operand}_steps"] = given[f"{operand}_steps"] + half
            else:
                later[operand] = given[operand] + self.offset(operand, step, half)
        earlier: dict[str, c.Operand] = {count: half, "resume": 0}
        self.code.do(c.call(self.name, *(arguments | earlier).values()))
        self.code.do(c.call(self.name, *(arguments | later).values()))

    def start(self) -> None:
        kernel, code, given = self.kernel, self.code, self.given
        for r in range(kernel.rows):
            self.rows.append(code.declare(f"const {self.word} *", f"a{r}", given["a"] + given["rows"][r]))
        for row in self.rows:  # or gcc would add each row's offset again at every step
            self.hide(row)
        zero = self.vectors.splat(self.vectors.constant(0, kernel.dtype), kernel.dtype, kernel.lanes)
        self.sums = [[self.variable(f"c{r}_{v}", zero) for v in range(kernel.vectors)] for r in range(kernel.rows)]
        if kernel.pitch is None:
            # A store that misses the cache would hold up the next tile. The addresses must not then occupy registers.
            for r in range(kernel.rows):
                self.prefetch(c.cast("char *", given["tile"] + given["places"][r]), kernel.dtype, _WRITE)
            self.hide(given["places"])

    def run(self, starts: dict[str, c.Token]) -> None:
        kernel, code, given = self.kernel, self.code, self.given
        k = code.name("k")
        # Steps that are written out one after another would spill, so the unrolling is left to the C compiler.
        with code.loop(k, 0, c.binary("<", k, given["depth"]), 1, '_Pragma("GCC unroll 2") '):
            offsets = {}
            for operand, step in (("a", kernel.broadcast_step), ("b", kernel.vector_step)):
                offset = self.offset(operand, step, k)
                offsets[operand] = code.declare(
                    "int64_t", f"{operand}k", starts[operand] + offset if starts else offset
                )
            columns = []
            for v in range(kernel.vectors):
                pointer = given["b"] + offsets["b"] + v * kernel.lanes
                loaded = self.vectors.load(pointer, kernel.stored, kernel.lanes, given.get("count"))
                columns.append(code.declare(self.vectors.ctype(kernel.stored, kernel.lanes), f"b{v}", loaded))
            if kernel.prefetching:
                self.prefetch(given["next"] + k * given["next_step"], kernel.stored, _READ)
            places = [row + offsets["a"] for row in self.rows]
            if kernel.unit is None:
                spread = [self.vectors.splat(row[offsets["a"]], kernel.dtype, kernel.lanes) for row in self.rows]
                self.multiply("muladd", kernel.dtype, spread, columns)
            elif kernel.unit.broadcast is DType.f32:
                self.multiply_widened(places, columns)
            else:
                op = f"{kernel.unit.op}_in_fma" if kernel.in_fma else kernel.unit.op
                spread = [self.vectors.unit("spread_word", DType.i32, kernel.lanes, place) for place in places]
                self.multiply(op, DType.i32, spread, columns, kernel.unit.swapped)

    def multiply(
        self, op: str, dtype: DType, factors: Sequence[c.Expr], columns: Sequence[c.Expr], swapped: bool = False
    ) -> None:
        for r, (spread, sums) in enumerate(zip(factors, self.sums)):
            factor = self.code.declare(self.vectors.ctype(dtype, self.kernel.lanes), f"s{r}", spread)
            for column, total in zip(columns, sums):
                operands = (column, factor) if swapped else (factor, column)
                self.code.assign(total, self.apply(op, *operands, total))

    def multiply_widened(self, places: Sequence[c.Expr], pairs: Sequence[c.Expr]) -> None:
        """Each row has two f32 for each pair of bf16."""
        lanes, unit = self.kernel.lanes, self.vectors.unit
        for step, half in enumerate(("low_bf16", "high_bf16")):
            columns = [self.code.declare(self.vector, half, unit(half, DType.f32, lanes, pair)) for pair in pairs]
            spread = [unit("spread_word", DType.f32, lanes, c.cast("const float *", place) + step) for place in places]
            self.multiply("muladd", DType.f32, spread, columns)

    def finish(self) -> None:
        kernel, code, given = self.kernel, self.code, self.given
        places = []
        for r, sums in enumerate(self.sums):
            start = given["tile"] + (given["places"][r] if kernel.pitch is None else r * kernel.pitch)
            row = code.declare(f"{self.scalar} *", f"tile{r}", start)
            places += [(total, row + v * kernel.lanes) for v, total in enumerate(sums)]
        with code.when(given["resume"]):
            for total, place in places:
                code.assign(total, self.apply("add", total, self.load(place)))
        for total, place in places:
            code.do(self.vectors.store(place, total, kernel.dtype, kernel.lanes))

    def offset(self, operand: str, step: OperandStep, k: c.Expr) -> c.Expr:
        if step == "table":
            return self.given[f"{operand}_steps"][k]
        return k * (self.given[f"{operand}_step"] if step == "stride" else step)

    def prefetch(self, start: c.Expr, dtype: DType, purpose: int) -> None:
        """Each cache line in a row of vectors."""
        for at in range(0, self.kernel.vectors * self.kernel.lanes * dtype.size, CACHE_LINE):
            self.code.do(c.call("__builtin_prefetch", start + at, purpose, _INTO_L2))

    def hide(self, pointer: c.Token) -> None:
        """Makes the C compiler forget where a pointer came from."""
        self.code.line(f'__asm__("" : "+r"({pointer.text}));')

    def variable(self, name: str, initial: c.Expr) -> c.Token:
        return self.code.declare(self.vector, name, initial, mutable=True)

    def load(self, pointer: c.Expr) -> c.Expr:
        return self.vectors.load(pointer, self.kernel.dtype, self.kernel.lanes)

    def apply(self, op: str, *args: c.Expr) -> c.Expr:
        return self.vectors.apply(op, self.kernel.dtype, self.kernel.lanes, args)


class _OnTiles(_Definition):
    """For a matrix unit. The sums come back from its registers into an array, whose rows are a panel wide."""

    def start(self) -> None:
        self.array = self.code.array(self.scalar, "sums", self.kernel.rows * _TILE_PITCH)
        self.code.assign(self.given["in_vectors"], self.tiles("start_tiles", self.given["in_vectors"]))

    def run(self, starts: dict[str, c.Token]) -> None:
        kernel, given = self.kernel, self.given
        assert kernel.unit and kernel.broadcast_step == 1 and kernel.vector_step != "table"
        a, b = (given[operand] + starts[operand] if starts else given[operand] for operand in "ab")
        step = given["b_step"] if kernel.vector_step == "stride" else kernel.vector_step
        arguments = (a, given["rows"], b, step, given["depth"], kernel.vectors, given["in_vectors"])
        self.code.do(self.tiles("tile_run", *arguments, op=kernel.unit.op))

    def finish(self) -> None:
        self.code.do(self.tiles("finish_tiles", self.given["in_vectors"]))
        self.store_sums()

    def store_sums(self) -> None:
        code, given = self.code, self.given
        # Rows past the end repeat the last one's place, so all are read before any is written.
        with code.when(given["resume"]):
            for total, place in self.each_vector():
                code.do(self.store(total, self.apply("add", self.load(total), self.load(place))))
        for total, place in self.each_vector():
            code.do(self.store(place, self.load(total)))

    def each_vector(self) -> Iterator[tuple[c.Expr, c.Expr]]:
        """Opens a loop over the rows. Gives where each vector of sums is, and where it goes."""
        kernel, code, given = self.kernel, self.code, self.given
        r = code.name("r")
        with code.loop(r, 0, c.binary("<", r, kernel.rows), 1):
            start = given["tile"] + (given["places"][r] if kernel.pitch is None else r * kernel.pitch)
            row = code.declare(f"{self.scalar} *", "row", start)
            for at in range(0, kernel.vectors * kernel.lanes, kernel.lanes):
                yield self.array + r * _TILE_PITCH + at, row + at

    def store(self, pointer: c.Expr, value: c.Expr) -> c.Expr:
        return self.vectors.store(pointer, value, self.kernel.dtype, self.kernel.lanes)

    def tiles(self, name: str, *arguments: c.Operand, op: str | None = None) -> c.Expr:
        return self.vectors.unit(name, self.kernel.dtype, self.kernel.lanes, self.array, *arguments, op=op)


class _InTerms(_OnTiles):
    """For f32 operands, which `terms.h` splits and multiplies."""

    def ctype(self, parameter: str) -> str:
        types = {"a_terms": "int32_t *", "b_terms": "int32_t *", "next": "const float *"}
        return types.get(parameter) or super().ctype(parameter)

    def start(self) -> None:
        self.array = self.code.array(self.scalar, "sums", self.kernel.rows * _TILE_PITCH)

    def run(self, starts: dict[str, c.Token]) -> None:
        kernel, given = self.kernel, self.given
        assert not starts and kernel.broadcast_step == 1 and kernel.vector_step != "table"
        step = given["b_step"] if kernel.vector_step == "stride" else kernel.vector_step
        of_a = (given["a"], given["rows"], given["a_terms"], given["row"])
        of_b = (given["b"], step, given["b_terms"], given["column"], given["next"])
        count = given.get("count", kernel.vectors * kernel.lanes)
        self.code.do(self.tiles("terms_run", *of_a, *of_b, given["depth"], count))

    def finish(self) -> None:
        self.store_sums()
