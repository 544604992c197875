"""The text form of a graph, for `tilewright emit`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tilewright.backends.c.graph import statements as st
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.values import Apply, Constant, Convert, Leaf, Load, Poly, Reduce, Sum, Value

_SHOWN_DEPTH = 12


def format_graph(graph: st.Graph) -> str:
    lines = [f"kernel {graph.name} for {graph.target.name}:"]
    lines += [f"    {memory.kind} {format_memory(memory)}" for memory in graph.tensors + graph.tables]
    return "\n".join([*lines, *_block(graph.body)]) + "\n"


def format_poly(poly: Poly) -> str:
    terms = []
    for monomial, factor in sorted(poly.terms.items(), key=lambda term: not term[0]):
        parts = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
        terms.append(("- " if factor < 0 else "+ ") + " * ".join(parts + [_value(atom, 3) for atom in monomial]))
    return " ".join(terms).removeprefix("+ ") or "0"


def format_memory(memory: Memory) -> str:
    strides = (" ".join(format_poly(s) for strand in dim.strands for s in strand.strides) for dim in memory.dims)
    shape = ", ".join(format_poly(dim.extent) for dim in memory.dims)
    placed = f" strides ({', '.join(strides)})" if any(dim.strands for dim in memory.dims) else ""
    return f"{memory.name}: {memory.dtype}[{shape}]{placed}"


def names(values: Iterable[Value]) -> str:
    return ", ".join(value.name for value in values)


def _value(value: Value, depth: int = _SHOWN_DEPTH) -> str:
    if isinstance(value, Constant):
        return str(value.value)
    if isinstance(value, Leaf):
        return value.name
    if depth == 0:
        return "..."
    if isinstance(value, Sum):
        return format_poly(value.poly)
    if isinstance(value, Load):
        text = f"{value.memory.name}[{', '.join(map(format_poly, value.indices))}]"
        return f"({text} else {_value(value.fallback, depth - 1)})" if value.fallback else text
    args = ", ".join(_value(arg, depth - 1) for arg in value.args)
    if isinstance(value, Reduce):
        return f"{value.op}({args}; {names(value.over)})"
    if isinstance(value, Convert):
        return f"{'bits as ' if value.bits_of else ''}{value.to}({args})"
    assert isinstance(value, Apply)
    return f"{value.op}({args})"


def _write(write: st.Write) -> str:
    place = f"[{', '.join(map(format_poly, write.indices))}]" if isinstance(write.target, Memory) else ""
    condition = f" if {_value(write.condition)}" if write.condition else ""
    operator = f"atomic {write.atomic}" if write.atomic else "="
    return f"{write.target.name}{place} {operator} {_value(write.value)}{condition}"


def _block(block: st.Block) -> Iterator[str]:
    for statement in block:
        yield from (f"    {line}" for line in _statement(statement))


def _statement(s: st.Statement) -> Iterator[str]:
    match s:
        case st.Nest():
            yield f"nest ({names(s.axes)}){f' vector {s.vector.name} x{s.lanes}' if s.vector else ''}:"
            yield from (f"    keep {_write(write)}" for write in s.kept)
            yield from (f"    {_write(write)}" for write in s.writes)
        case st.Product():
            yield f"product rows ({names(s.nest.rows)}) depth ({names(s.depth)}):"
            for staged in s.staged:
                yield f"    stage {format_memory(staged.buffer)}{' and keep' if staged.keys is not None else ''}"
                yield from _block(staged.steps)
            yield f"    broadcast {_value(s.broadcast)} by {_value(s.vector)}"
            yield from _block([s.nest])
        case st.Transpose():
            yield f"transpose ({names(s.along)}) to {s.across.name}: {_write(s.write)}"
        case st.Declare():
            yield f"declare {s.symbol.name}: {s.symbol.dtype}"
        case st.Allocate():
            yield f"allocate {format_memory(s.memory)}"
        case st.Check():
            yield f"check {s.name}: {', '.join(f'{format_poly(guard)} >= 0' for guard in s.guards)}"
        case st.Require():
            yield f"require {_value(s.condition)}"
        case st.Print():
            yield f"print {len(s.buffers)} values"
        case st.Break():
            yield "break"
        case st.Loop():
            ranges = (
                f"{(r.axis or r.counter).name} in {'tiles' if r.axis else 'range'}"
                f"({', '.join(map(format_poly, (r.start, r.stop, r.step)))})"
                for r in s.ranges
            )
            yield f"{'parallel' if s.threaded else 'for'} {', '.join(ranges) or 'ever'}:"
            yield from _block(s.body)
        case st.If():
            yield f"if {_value(s.condition)}:"
            yield from _block(s.blocks[0])
            if s.blocks[1]:
                yield "else:"
                yield from _block(s.blocks[1])
