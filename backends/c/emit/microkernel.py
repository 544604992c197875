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
    masked: bool  # its one vector may be cut short
    prefetching: bool  # at each step it fetches a row of the operand that comes next

    def definition(self, name: str, c: Vectors) -> str:
        dtype, lanes = self.dtype, self.lanes
        scalar, vector = c.ctype(dtype), c.ctype(dtype, lanes)
        cells = [(r, v) for r in range(self.rows) for v in range(self.vectors)]
        parameters = [
            "int64_t depth",
            f"const {scalar} *a, const int64_t *rows{_parameter(self.broadcast_step, 'a')}",
            f"const {c.element(self.stored)} *b{_parameter(self.vector_step, 'b')}",
            f"{scalar} *tile{'' if self.pitch else ', const int64_t *places'}",
            f"int resume{', int64_t count' if self.masked else ''}",
        ]
        parameters += ["const char *next, int64_t next_step"] if self.prefetching else []
        zero = c.splat(c.constant(0, dtype), dtype, lanes)
        lines = [f"static __attribute__((noinline)) void {name}({', '.join(parameters)}) {{"]
        lines += [f"    const {scalar} *a{r} = a + rows[{r}];" for r in range(self.rows)]
        # Unless it loses sight of where they came from, gcc adds each row's offset again at every step.
        lines += [f'    __asm__("" : "+r"(a{r}));' for r in range(self.rows)]
        lines += [f"    {vector} c{r}_{v} = {zero};" for r, v in cells]
        lines += ["#pragma GCC unroll 2", "    for (int64_t k = 0; k < depth; k++) {"]
        lines.append(
            f"        const int64_t ak = {_offset(self.broadcast_step, 'a')}, bk = {_offset(self.vector_step, 'b')};"
        )
        for v in range(self.vectors):
            loaded = c.load(f"(b + bk + {v * lanes})", self.stored, lanes, "count" if self.masked else None)
            lines.append(f"        const {vector} b{v} = {loaded};")
        for line in range(0, self.vectors * lanes * self.stored.size, 64) if self.prefetching else ():
            lines.append(f"        __builtin_prefetch(next + k * next_step + {line}, 0, 2);")
        for r in range(self.rows):
            lines.append(f"        const {vector} s{r} = {c.splat(f'a{r}[ak]', dtype, lanes)};")
            for v in range(self.vectors):
                lines.append(f"        c{r}_{v} = {c.apply('muladd', dtype, lanes, [f's{r}', f'b{v}', f'c{r}_{v}'])};")
        lines.append("    }")
        for r in range(self.rows):
            lines.append(f"    {scalar} *tile{r} = tile + {r * self.pitch if self.pitch else f'places[{r}]'};")
        lines.append("    if (resume) {")
        places = {(r, v): f"(tile{r} + {v * lanes})" for r, v in cells}
        for (r, v), place in places.items():
            lines.append(
                f"        c{r}_{v} = {c.apply('add', dtype, lanes, [f'c{r}_{v}', c.load(place, dtype, lanes)])};"
            )
        lines.append("    }")
        lines += [f"    {c.store(place, f'c{r}_{v}', dtype, lanes)};" for (r, v), place in places.items()]
        return "\n".join([*lines, "}"])


def _parameter(step: Step, operand: str) -> str:
    return {"stride": f", int64_t {operand}_step", "table": f", const int64_t *{operand}_steps"}.get(str(step), "")


def _offset(step: Step, operand: str) -> str:
    return f"{operand}_steps[k]" if step == "table" else f"k * {f'{operand}_step' if step == 'stride' else step}"
