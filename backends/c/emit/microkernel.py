"""The register tile of a dot: a few rows, each broadcast in turn, by a few vectors."""

from __future__ import annotations

from typing import Literal, NamedTuple

from tilewright.backends.c.vectors import Vectors
from tilewright.dsl.types import DType

Step = int | Literal["stride", "table"]  # how an operand moves along the reduction


class Microkernel(NamedTuple):
    dtype: DType
    stored: DType  # the vector operand's element type in memory
    rows: int
    vectors: int
    lanes: int
    pitch: int | None  # between the rows of the result; None if a table places them
    broadcast_step: Step
    vector_step: Step
    in_runs: bool  # the reduction is several runs of `depth` steps, and tables say where each starts
    masked: bool  # its one vector may be cut short
    prefetching: bool  # at each step it fetches a row of the operand that comes next

    def definition(self, name: str, c: Vectors) -> str:
        dtype, lanes = self.dtype, self.lanes
        scalar, vector = c.ctype(dtype), c.ctype(dtype, lanes)
        cells = [(r, v) for r in range(self.rows) for v in range(self.vectors)]
        parameters = [
            f"int64_t depth{', int64_t runs, const int64_t *a_runs, const int64_t *b_runs' if self.in_runs else ''}",
            f"const {scalar} *a, const int64_t *rows{_parameter(self.broadcast_step, 'a')}",
            f"const {c.element(self.stored)} *b{_parameter(self.vector_step, 'b')}",
            f"{scalar} *tile{'' if self.pitch else ', const int64_t *places'}",
            f"int resume{', int64_t count' if self.masked else ''}",
        ]
        parameters += ["const char *next, int64_t next_step"] if self.prefetching else []
        zero = c.splat(c.constant(0, dtype), dtype, lanes)
        lines = [f"const {scalar} *a{r} = a + rows[{r}];" for r in range(self.rows)]
        # Unless it loses sight of where they came from, gcc adds each row's offset again at every step.
        lines += [f'__asm__("" : "+r"(a{r}));' for r in range(self.rows)]
        lines += [f"{vector} c{r}_{v} = {zero};" for r, v in cells]
        lines += [] if self.pitch else self._fetch_destination()
        lines += _block("for (int64_t run = 0; run < runs; run++)", self._run(c)) if self.in_runs else self._run(c)
        for r in range(self.rows):
            lines.append(f"{scalar} *tile{r} = tile + {r * self.pitch if self.pitch else f'places[{r}]'};")
        sums = {f"c{r}_{v}": f"(tile{r} + {v * lanes})" for r, v in cells}
        resumed = [f"{s} = {c.apply('add', dtype, lanes, [s, c.load(at, dtype, lanes)])};" for s, at in sums.items()]
        lines += _block("if (resume)", resumed)
        lines += [f"{c.store(at, s, dtype, lanes)};" for s, at in sums.items()]
        return "\n".join(_block(f"static __attribute__((noinline)) void {name}({', '.join(parameters)})", lines))

    def _fetch_destination(self) -> list[str]:
        """A store that misses the cache would hold up the next tile. The addresses must not then occupy registers."""
        places = [f"(char *)(tile + places[{r}]) + {at}" for r in range(self.rows) for at in self._lines(self.dtype)]
        return [*(f"__builtin_prefetch({place}, 1, 2);" for place in places), '__asm__("" : "+r"(places));']

    def _run(self, c: Vectors) -> list[str]:
        # Steps that are written out one after another would spill, so the unrolling is left to the C compiler.
        loop = ["#pragma GCC unroll 2", *_block("for (int64_t k = 0; k < depth; k++)", self._step(c))]
        if not self.in_runs:
            return loop
        starts = "const int64_t a_from = a_runs[run], b_from = b_runs[run];"
        return [starts, *loop, *["next += depth * next_step;"] * self.prefetching]

    def _step(self, c: Vectors) -> list[str]:
        dtype, lanes = self.dtype, self.lanes
        vector = c.ctype(dtype, lanes)
        ak, bk = self._offset(self.broadcast_step, "a"), self._offset(self.vector_step, "b")
        lines = [f"const int64_t ak = {ak}, bk = {bk};"]
        for v in range(self.vectors):
            loaded = c.load(f"(b + bk + {v * lanes})", self.stored, lanes, "count" if self.masked else None)
            lines.append(f"const {vector} b{v} = {loaded};")
        if self.prefetching:
            lines += [f"__builtin_prefetch(next + k * next_step + {at}, 0, 2);" for at in self._lines(self.stored)]
        for r in range(self.rows):
            lines.append(f"const {vector} s{r} = {c.splat(f'a{r}[ak]', dtype, lanes)};")
            for v in range(self.vectors):
                lines.append(f"c{r}_{v} = {c.apply('muladd', dtype, lanes, [f's{r}', f'b{v}', f'c{r}_{v}'])};")
        return lines

    def _offset(self, step: Step, operand: str) -> str:
        if step == "table":
            return f"{operand}_steps[k]"
        return f"{f'{operand}_from + ' if self.in_runs else ''}k * {f'{operand}_step' if step == 'stride' else step}"

    def _lines(self, dtype: DType) -> range:
        """Where each cache line starts in a row of vectors, in bytes."""
        return range(0, self.vectors * self.lanes * dtype.size, 64)


def _block(header: str, lines: list[str]) -> list[str]:
    return [f"{header} {{", *(line if line.startswith("#") else f"    {line}" for line in lines), "}"]


def _parameter(step: Step, operand: str) -> str:
    return {"stride": f", int64_t {operand}_step", "table": f", const int64_t *{operand}_steps"}.get(str(step), "")
