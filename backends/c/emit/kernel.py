"""A whole translation unit: the entry point, its tasks, its microkernels and the helpers that they use."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from tilewright.backends.c.emit.checks import emit_check, fail
from tilewright.backends.c.emit.code import IDENTIFIER, indented
from tilewright.backends.c.emit.lines import complete_lines
from tilewright.backends.c.emit.loops import emit_serial, emit_threaded
from tilewright.backends.c.emit.nest import emit_nest
from tilewright.backends.c.emit.product import ProductEmitter
from tilewright.backends.c.emit.tables import allocate
from tilewright.backends.c.emit.transpose import emit_transpose
from tilewright.backends.c.emit.values import Values
from tilewright.backends.c.graph import statements as st
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.values import Symbol
from tilewright.backends.c.passes.costs import LONG_LATENCY, operation_cost
from tilewright.backends.c.program import Program
from tilewright.dsl import ir

_INTERLEAVE = """\
/* Interleaves long chains of dependent instructions. Before gcc 12, this pragma dropped other options. */
#if __GNUC__ >= 12 && !defined __clang__
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif"""
_ENTRY = "int tw_kernel(tw_worker *worker, void *const *tensors, const int64_t *geometry, const tw_scalar *scalars)"


def emit(graph: st.Graph, line_directives: bool = False) -> Program:
    return _KernelEmitter(graph, line_directives).run()


class _KernelEmitter:
    def __init__(self, graph: st.Graph, line_directives: bool) -> None:
        self.graph = graph
        self.code = Values(graph.target, line_directives)
        self.prints: list[ir.Print] = []
        self.exits: dict[st.Loop, str] = {}

    def run(self) -> Program:
        code, graph = self.code, self.graph
        tables = [self.table(memory) for memory in graph.tables]
        for i, memory in enumerate(graph.tensors):
            ctype = f"{'const ' if memory.kind == 'input' else ''}{code.vectors.element(memory.dtype)} *"
            code.pointers[memory] = code.declare(ctype, memory.name, f"tensors[{i}]")
        for i, symbol in enumerate(graph.geometry):
            code.define(symbol, f"geometry[{i}]")
        for i, symbol in enumerate(graph.scalars):
            field = "f64" if symbol.dtype.is_float else "u64" if symbol.dtype.kind == "u" else "i64"
            code.define(symbol, f"scalars[{i}].{field}")
        self.block(graph.body)
        entry = "\n".join([f"{_ENTRY} {{", *indented(code.scope.lines), "    return 0;", "}"])
        kernels = [kernel.definition(name, code.vectors) for kernel, name in code.microkernels.items()]
        nests = (s for s, _ in st.statements(graph.body) if isinstance(s, st.Nest) and s.vector)
        chains = any(operation_cost(value) >= LONG_LATENCY for nest in nests for value in nest.values())
        own = [*tables, *kernels, *[_INTERLEAVE] * chains, *code.functions, entry]  # microkernels would spill by it
        source = "\n\n".join([code.vectors.render(), *_support("\n".join(own)), *own]) + "\n"
        return Program(complete_lines(source) if code.line_directives else source, code.failures, self.prints)

    def table(self, memory: Memory) -> str:
        code = self.code
        code.pointers[memory] = name = code.name(f"table_{memory.name}")
        values = ", ".join(code.vectors.constant(value, memory.dtype.compute) for value in memory.values)
        return f"static const {code.vectors.element(memory.dtype)} {name}[] = {{{values or 0}}};"

    def block(self, block: st.Block) -> None:
        code = self.code
        for statement, following in zip(block, [*block[1:], None]):
            code.source_line(statement.span)
            if isinstance(statement, st.Declare):
                code.define(statement.symbol, None if _sets(following, statement.symbol) else "0", mutable=True)
            else:
                self.statement(statement)

    def statement(self, s: st.Statement) -> None:
        code = self.code
        match s:
            case st.Nest():
                emit_nest(code, s)
            case st.Product():
                ProductEmitter(code, s, self.block).run()
            case st.Transpose():
                emit_transpose(code, s)
            case st.Allocate():
                allocate(code, s.memory)
            case st.Check():
                emit_check(code, s)
            case st.Require():
                with code.block(f"if (!{code.text(s.condition)})"):
                    fail(code, s.failure, [code.text(value) for value in s.values])
            case st.Print():
                self.print(s)
            case st.Loop():
                (emit_threaded if s.threaded else emit_serial)(code, s, lambda: self.block(s.body))
                if s in self.exits:
                    code.line(f"{self.exits[s]}:;")
            case st.Break():
                if s.loop not in self.exits:
                    self.exits[s.loop] = code.name("after_loop")
                code.line(f"goto {self.exits[s.loop]};")
            case st.If():
                condition = code.text(s.condition)
                with code.block(f"if ({condition})"):
                    self.block(s.blocks[0])
                if s.blocks[1]:  # not `else`: values that this arm hoists land between the two
                    with code.block(f"if (!{condition})"):
                        self.block(s.blocks[1])

    def print(self, s: st.Print) -> None:
        code = self.code
        data = ", ".join(code.pointers[buffer] for buffer in s.buffers) or "0"
        dims = [dim for buffer in s.buffers for dim in buffer.dims]
        shapes = ", ".join(f"{code.poly(dim.extent)}, {code.poly(dim.strands[0].strides[0])}" for dim in dims) or "0"
        code.line(f"tw_print(worker, {len(self.prints)}, (const void *[]){{{data}}}, (int64_t[]){{{shapes}}});")
        self.prints.append(s.statement)


def _sets(statement: st.Statement | None, symbol: Symbol) -> bool:
    return isinstance(statement, st.Nest) and statement.writes[0].target is symbol


@functools.cache
def _paragraphs() -> list[tuple[set[str], set[str], str]]:
    """Each paragraph of the support header, with the names that it defines and those that it mentions."""
    texts = Path(__file__).with_name("support.h").read_text().strip().split("\n\n")[1:]
    return [
        (set(re.findall(r"^static .*?(tw_\w+)\(", text, re.M)), set(IDENTIFIER.findall(text)), text) for text in texts
    ]


def _support(source: str) -> list[str]:
    wanted, chosen = set(IDENTIFIER.findall(source)), []
    for defined, mentioned, text in reversed(_paragraphs()):
        if defined & wanted:
            wanted |= mentioned
            chosen.append(text)
    return chosen[::-1]
