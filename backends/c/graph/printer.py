"""The text form of a graph, for `tilewright emit`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tilewright.backends.c.graph import loops
from tilewright.backends.c.graph import statements as st
from tilewright.backends.c.graph.memory import Gather, Load, Memory, Shuffled
from tilewright.backends.c.graph.values import (
    Accumulation,
    Across,
    Apply,
    Constant,
    Convert,
    Lane,
    Leaf,
    Poly,
    Resize,
    Sum,
    Value,
)

_SHOWN_DEPTH = 12  # operations; values share operands, so the whole of one can be exponentially long
_SHOWN_INDEX_DEPTH = 3


def format_graph(graph: st.Graph) -> str:
    lines = [f"kernel {graph.name} for {graph.target.name}:"]
    lines += [f"    {memory.kind} {format_memory(memory)}" for memory in graph.tensors]
    return "\n".join([*lines, *_block(graph.body)]) + "\n"


def format_poly(poly: Poly, depth: int = _SHOWN_INDEX_DEPTH) -> str:
    terms = []
    for atoms, factor in sorted(poly.terms.items(), key=lambda term: not term[0]):
        parts = [str(abs(factor))] if abs(factor) != 1 or not atoms else []
        terms.append(("- " if factor < 0 else "+ ") + " * ".join(parts + [_value(atom, depth) for atom in atoms]))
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
        return format_poly(value.poly, min(depth, _SHOWN_INDEX_DEPTH))
    if isinstance(value, Load):
        index_depth = min(depth - 1, _SHOWN_INDEX_DEPTH)
        text = f"{value.memory.name}[{', '.join(format_poly(index, index_depth) for index in value.indices)}]"
        return f"({text} else {_value(value.fallback, depth - 1)})" if value.fallback else text
    if isinstance(value, Shuffled):
        return f"{value.memory.name}[{format_poly(value.offset)} + {list(value.picks)}]"
    if isinstance(value, Gather):
        return f"({value.memory.name}[{_value(value.args[0], depth - 1)}] if {_value(value.args[1], depth - 1)})"
    args = ", ".join(_value(arg, depth - 1) for arg in value.args)
    if isinstance(value, Resize):
        return f"{value.dtype} lanes({args})"
    if isinstance(value, Accumulation):
        return f"{type(value).__name__.lower()} {value.op}({args}; {names(value.over)})"
    if isinstance(value, Convert):
        return f"{'bits as ' if value.bits_of else ''}{value.to}({args})"
    if isinstance(value, Across):
        return f"{value.kind} {value.op}({args})"
    assert isinstance(value, Apply)
    return f"{value.op}({args})"


def _write(write: st.Write) -> str:
    place = f"[{', '.join(map(format_poly, write.indices))}]" if isinstance(write.target, Memory) else ""
    condition = f" if {_value(write.condition)}" if write.condition else ""
    operator = f"atomic {write.atomic}" if write.atomic else "="
    return f"{write.target.name}{place} {operator} {_value(write.value)}{condition}"


def _lanes(lane: Lane | None) -> str:
    if lane is None:
        return ""
    return f"{lane.count.name} of {lane.lanes} lanes: " if lane.count else f"{lane.lanes} lanes: "


def _argument(argument: loops.Argument) -> str:
    if isinstance(argument, loops.Address):
        return f"&{argument.memory.name}[{format_poly(argument.offset)}]"
    return format_poly(argument) if isinstance(argument, Poly) else _value(argument)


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
            yield f"declare {s.symbol.name}: {s.symbol.dtype}{f' = {_value(s.value)}' if s.value else ''}"
        case st.Allocate():
            yield f"allocate {format_memory(s.memory)}{' on the stack' if s.on_stack else ''}"
        case st.Check():
            yield f"check {s.memory.name}: {', '.join(f'{format_poly(guard)} >= 0' for guard in s.guards)}"
        case st.Several():
            yield from (line for statement in s.body for line in _statement(statement))
        case st.Fail():
            yield "fail"
        case st.Print():
            yield f"print {len(s.buffers)} values"
        case st.Break():
            yield "break"
        case st.Loop():
            test = f" if {_value(s.independent_if)}" if s.independent_if else ""
            yield f"{'parallel' if s.threaded else 'for'} {', '.join(map(_range, s.ranges)) or 'ever'}{test}:"
            yield from _block(s.body)
        case st.If():
            yield f"if {_value(s.condition)}:"
            yield from _block(s.then)
            if s.otherwise:
                yield "else:"
                yield from _block(s.otherwise)
        case _:
            yield from _loop_statement(s)


def _range(r: st.Range) -> str:
    bounds = ", ".join(map(format_poly, (r.start, r.stop, r.step)))
    return f"{r.variable.name} in {'tiles' if r.axis else 'range'}({bounds})"


def _loop_statement(s: st.Statement) -> Iterator[str]:
    match s:
        case loops.For():
            start = "" if s.start is None else f" from {format_poly(s.start)}"
            yield f"for {s.counter.name}{start} to {format_poly(s.stop)} by {format_poly(s.step)}:"
            yield from _block(s.body)
        case loops.Fence():
            yield from (line for statement in s.body for line in _statement(statement))
        case loops.Assign():
            yield f"{s.symbol.name} = {_value(s.value)}"
        case loops.Store():
            yield from (_lanes(s.lane) + _write(write) for write in s.writes)
        case loops.Prefetch():
            yield f"prefetch {_value(s.load)}"
        case loops.Poll():
            yield "poll"
        case loops.Alias():
            choice = f" if {_value(s.unless[0])} else {_argument(s.unless[1])}" if s.unless else ""
            yield f"alias {s.memory.name} = {_argument(s.at)}{choice}"
        case loops.FindPanel():
            yield f"find or allocate {format_memory(s.memory)} by ({names(s.keys)})"
        case loops.Call(function=loops.Microkernel(rows=rows, vectors=vectors)):
            yield f"microkernel {rows}x{vectors}({', '.join(map(_argument, s.arguments))})"
        case loops.Call(function=loops.Sorter()):
            yield f"sort({', '.join(map(_argument, s.arguments))})"
        case loops.Call(function=loops.TileSwitch(on=on)):
            yield "configure tiles" if on else "release tiles"
        case loops.Call():
            yield f"transpose({', '.join(map(_argument, s.arguments))})"
        case loops.Copies():
            yield f"unroll {s.axis.name} x{s.count} from {format_poly(s.first)} by {s.step}:"
            yield from _block(s.body)
        case loops.Reduction():
            yield f"{s.core.op} in {s.chains} chains{', with carries' if s.total else ''}:"
            yield from _block(s.body)
            yield from (_lanes(s.lane) + _write(write) for write in s.writes)
        case loops.Accumulate():
            yield f"{_lanes(s.lane)}accumulate {', '.join(map(_value, s.core.args))}"
            yield from (_lanes(s.lane) + _write(write) for write in s.kept + s.writes)
        case loops.Carry():
            yield "carry"
        case _:
            assert isinstance(s, st.Nothing)
