"""Prints a graph as a translation unit: the entry point, its tasks, its microkernels and the helpers that they use."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from tilewright.backends.c.emit import buffers, c
from tilewright.backends.c.emit.code import IDENTIFIER, indented
from tilewright.backends.c.emit.function import WORKER, Function
from tilewright.backends.c.emit.hoisting import lanes_of
from tilewright.backends.c.emit.lines import complete_lines
from tilewright.backends.c.emit.loops import serial_loop, threaded_loop
from tilewright.backends.c.emit.microkernel import define_microkernel
from tilewright.backends.c.emit.stores import store_all
from tilewright.backends.c.graph import loops
from tilewright.backends.c.graph import statements as st
from tilewright.backends.c.graph.addresses import offset_of
from tilewright.backends.c.graph.algebra import constant
from tilewright.backends.c.graph.values import Poly, Symbol, Value
from tilewright.backends.c.program import Failure, Program
from tilewright.dsl import ir

_INTERLEAVE = """\
/* Interleaves long chains of dependent instructions. Before gcc 12, this pragma dropped other options. */
#if __GNUC__ >= 12 && !defined __clang__
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif"""
_ENTRY = "int tw_kernel(tw_worker *worker, void *const *tensors, const int64_t *geometry, const tw_scalar *scalars)"
_SCALAR_FIELDS = {"f": "f64", "u": "u64"}  # of `tw_scalar`, by the kind of type; all others are in i64


def emit(graph: st.Graph, line_directives: bool = False) -> Program:
    return _Emitter(graph, line_directives).program()


class _Emitter:
    def __init__(self, graph: st.Graph, line_directives: bool) -> None:
        self.graph = graph
        self.code = Function(graph.target, line_directives)
        self.microkernels: dict[loops.Microkernel, str] = {}
        self.failures: list[Failure] = []
        self.prints: list[ir.Print] = []
        self.exits: dict[st.Loop, c.Token] = {}

    def program(self) -> Program:
        code = self.code
        self.arguments()
        self.block(self.graph.body)
        entry = "\n".join([f"{_ENTRY} {{", *indented(code.scope.lines), "    return 0;", "}"])
        own = [*code.tables, *(define_microkernel(k, name, code.vectors) for k, name in self.microkernels.items())]
        if self.graph.interleaved:
            own.append(_INTERLEAVE)  # after the microkernels, which would spill by it
        own += [*code.tasks, entry]
        source = "\n\n".join([code.vectors.render(), *_support("\n".join(own)), *own]) + "\n"
        return Program(complete_lines(source) if code.line_directives else source, self.failures, self.prints)

    def arguments(self) -> None:
        code, graph = self.code, self.graph
        for i, memory in enumerate(graph.tensors):
            code.pointers[memory] = code.declare(buffers.pointer_type(code, memory), memory.name, c.Token("tensors")[i])
        for i, symbol in enumerate(graph.geometry):
            code.define(symbol, c.Token("geometry")[i])
        for i, symbol in enumerate(graph.scalars):
            code.define(symbol, c.Member(c.Token("scalars")[i], _SCALAR_FIELDS.get(symbol.dtype.kind, "i64")))

    def block(self, block: st.Block) -> None:
        for statement in block:
            self.code.source_line(statement.span)
            self.statement(statement)

    def statement(self, s: st.Statement) -> None:
        code = self.code
        match s:
            case st.Declare():
                initial = self.value_for(s.symbol, s.value or constant(0, s.symbol.dtype))
                code.define(s.symbol, initial, mutable=s.value is None)
            case loops.Assign():
                code.assign(code.value(s.symbol), self.value_for(s.symbol, s.value))
            case loops.Store():
                store_all(code, s.writes, s.lane)
            case loops.Prefetch():
                address = code.address(s.load.memory, offset_of(s.load.memory, s.load.indices))
                code.do(c.call("__builtin_prefetch", address))
            case loops.Call(function=loops.Sorter(lanes=lanes)):
                code.do(c.call(code.vectors.sorter(lanes), WORKER, *map(self.argument, s.arguments)))
            case loops.Call(function=loops.TileSwitch(on=True)):
                code.take_tiles()
            case loops.Call(function=loops.TileSwitch(on=False)):
                code.return_tiles()
            case loops.Call(function=loops.Microkernel() | loops.Transposer() as function):
                code.do(c.call(self.function_name(function), *map(self.argument, s.arguments)))
            case st.Allocate():
                buffers.allocate(code, s)
            case loops.FindPanel():
                buffers.find_panel(code, s)
            case loops.Alias():
                buffers.alias(code, s)
            case loops.Fence():
                with code.fenced():
                    self.block(s.body)
            case loops.For():
                self.counted_loop(s)
            case st.Loop():
                write_loop = threaded_loop if s.threaded else serial_loop
                write_loop(code, s, lambda: self.block(s.body))
                if s in self.exits:
                    code.line(f"{self.exits[s].text}:;")
            case st.Break():
                if s.loop not in self.exits:
                    self.exits[s.loop] = code.name("after_loop")
                code.line(f"goto {self.exits[s.loop].text};")
            case st.If():
                self.branch(s)
            case loops.Poll():
                code.poll()
            case st.Fail():
                self.fail(s)
            case st.Print():
                self.print(s)
            case _:
                raise AssertionError(f"a {type(s).__name__} is left after the last pass")

    def value_for(self, symbol: Symbol, value: Value) -> c.Expr:
        return self.code.vector(value, lanes_of(symbol))

    def counted_loop(self, s: loops.For) -> None:
        code = self.code
        start = None if s.start is None else code.poly(s.start)
        counter = code.value(s.counter) if start is None else code.name(s.counter.name)
        assert isinstance(counter, c.Token)
        stop = code.poly(s.stop)
        test = c.binary("<", counter, stop) if s.width == 1 else c.binary("<=", counter + s.width, stop)
        with code.loop(counter, start, test, code.poly(s.step)):
            if start is not None:
                code.bind(s.counter, counter)
            self.block(s.body)

    def branch(self, s: st.If) -> None:
        """Both arms are written before either is placed, so that what they hoist lands before the `if`."""
        code = self.code
        condition = code.value(s.condition)
        if s.is_rare:
            condition = c.call("__builtin_expect", condition, 0)
        with code.detached() as then:
            self.block(s.then)
        with code.detached() as otherwise:
            self.block(s.otherwise)
        code.source_line(s.span)
        code.line(f"if ({c.show(condition)}) {{")
        lines = code.scope.lines
        lines += indented(then.lines)
        if len(s.otherwise) == 1 and isinstance(s.otherwise[0], st.If) and otherwise.lines[0].startswith("if ("):
            lines += [f"}} else {otherwise.lines[0]}", *otherwise.lines[1:]]
        elif otherwise.lines:
            lines += ["} else {", *indented(otherwise.lines), "}"]
        else:
            lines.append("}")

    def function_name(self, function: loops.Microkernel | loops.Transposer) -> str:
        if isinstance(function, loops.Transposer):
            return self.code.vectors.transposer(*function)
        name = f"tw_dot_{function.dtype}_{function.rows}x{function.vectors}_{len(self.microkernels)}"
        return self.microkernels.setdefault(function, name)

    def argument(self, argument: loops.Argument) -> c.Expr:
        if isinstance(argument, loops.Address):
            return self.code.address(*argument)
        return self.code.poly(argument) if isinstance(argument, Poly) else self.code.value(argument)

    def fail(self, s: st.Fail) -> None:
        numbers = c.braces(map(self.code.value, s.values), "int64_t[]")
        self.code.do(c.call("tw_fail", WORKER, len(self.failures), len(s.values), numbers))
        self.code.line(self.code.leave)
        self.failures.append(s.failure)

    def print(self, s: st.Print) -> None:
        code = self.code
        data = c.braces(map(code.address, s.buffers), "const void *[]")
        shapes = (poly for buffer in s.buffers for d in buffer.dims for poly in (d.extent, d.strands[0].strides[0]))
        code.do(c.call("tw_print", WORKER, len(self.prints), data, c.braces(map(code.poly, shapes), "int64_t[]")))
        self.prints.append(s.statement)


@functools.cache
def _paragraphs() -> list[tuple[set[str], set[str], str]]:
    """Each paragraph of the support header, with the names that it defines and those that it mentions."""
    texts = Path(__file__).with_name("support.h").read_text(encoding="utf-8").strip().split("\n\n")[1:]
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
