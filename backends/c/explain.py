"""What the compiler did with each line of source, in words."""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.backends.c.emit.product import register_tile
from tilewright.backends.c.graph import statements as st
from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.printer import format_poly, names
from tilewright.backends.c.graph.prove import estimate
from tilewright.backends.c.graph.values import Apply, Load
from tilewright.backends.c.passes.access import SHUFFLED_STRIDES, accesses
from tilewright.dsl.diagnostics import Span


def describe(graph: st.Graph) -> str:
    notes: dict[tuple[str, int], tuple[Span, list[str]]] = {}
    fills = {nest: memory for memory, loop in graph.fills.items() for nest in loop.blocks[0]}
    for statement, _ in st.statements(graph.body):
        if statement in graph.fills.values():
            continue
        span = statement.span
        found = [f"fills {fills[statement].name} with zeros first"] if statement in fills else _notes(statement, graph)
        for note in found:
            notes.setdefault((span.source.name, span.line), (span, []))[1].append(note)
    target = graph.target
    lines = [f"{graph.name} on {target.name}: {target.registers} registers of {target.vector_bytes} bytes"]
    file = ""
    for (name, line), (span, found) in sorted(
        notes.items(), key=lambda item: (item[0][0] != graph.span.source.name, item[0])
    ):
        lines += ["", name] if name != file else []
        file = name
        lines += [f"{line:4} | {span.line_text.strip()}", *(f"     |     {note}" for note in dict.fromkeys(found))]
    return "\n".join(lines) + "\n"


def _notes(s: st.Statement, graph: st.Graph) -> Iterator[str]:
    match s:
        case st.Loop() if s.threaded:
            yield f"threads share the iterations, in the order {names(r.axis or r.counter for r in s.ranges)}"
            for r in s.ranges:
                if r.pick and r.axis:
                    size = f"at most {r.pick.most.constant}" if r.pick.most.constant else "set by the sizes"
                    step = f", a multiple of {r.pick.multiple}" if r.pick.multiple > 1 else ""
                    yield f"picks the tile of {r.axis.name} at each call: {size}{step}"
        case st.Nest() if s.all_axes:
            yield from _nest(s)
        case st.Product():
            yield from _product(s, graph)
        case st.Transpose():
            yield _transpose(s)
        case st.Check():
            linear = all((slope := g.slope(a)) is not None and not slope.axes for g in s.guards for a in g.axes)
            indices = ", ".join(map(format_poly, s.indices))
            yield f"checks the bounds of {s.name}[{indices}] {'once for each tile' if linear else 'for each index'}"


def _stored(nest: st.Nest) -> Iterator[str]:
    for write in nest.kept + nest.writes:
        if isinstance(target := write.target, Memory) and target.kind == "buffer":
            yield f"materialises {target.name}[{names(target.axes)}]"


def _nest(nest: st.Nest) -> Iterator[str]:
    core = nest.core
    what = f"{core.op} over {names(core.over)}" if core else f"loop over {names(nest.all_axes)}"
    if nest.vector is None:
        yield f"{what}: scalar, because {nest.why_scalar}"
    else:
        yield f"{what}: vector axis {nest.vector.name}, {nest.lanes} lanes"
        for access in accesses(nest):
            stride = access.stride(nest.vector, nest.lanes)
            verb = "stores" if access.is_store else "loads"
            if stride is not None and stride.constant in SHUFFLED_STRIDES:
                yield f"{verb} {access.memory.name} with a stride of {stride.constant}"
            elif stride is None or estimate(stride) > 1:
                yield f"{verb} {access.memory.name} a lane at a time: it is not contiguous along {nest.vector.name}"
        if any(isinstance(value, Apply) and value.op == "pow" and value.axes for value in nest.values()):
            yield "computes `**` a lane at a time"
    yield from _stored(nest)


def _transpose(copy: st.Transpose) -> str:
    source = copy.write.value
    assert isinstance(source, Load)
    return (
        f"transposes {source.memory.name} into {copy.write.target.name}, from {names(copy.along)} to {copy.across.name}"
    )


def _product(product: st.Product, graph: st.Graph) -> Iterator[str]:
    nest, target = product.nest, graph.target
    core = nest.core
    assert core is not None and nest.vector is not None
    lanes = target.vector_bytes // core.dtype.size
    heights, widths = register_tile(product, target)
    yield f"dot over {names(product.depth)}: vector axis {nest.vector.name}, {lanes} lanes"
    yield f"register tile: {heights[0]} rows ({names(nest.rows)}) by {widths[0]} vectors"
    buffers = {staged.buffer: staged for staged in product.staged}
    for operand, role in ((product.vector, "vectors"), (product.broadcast, "broadcasts")):
        staged = buffers.get(operand.memory)
        if staged is None:
            yield f"{role} come from {operand.memory.name} in place"
            continue
        kept = ", and keeps it for the next tiles" if staged.keys is not None else ""
        yield f"{'packs' if operand is product.vector else 'copies'} {role} into {staged.buffer.name}{kept}"
        yield from (_transpose(step) for step in staged.steps if isinstance(step, st.Transpose))
    if product.direct:
        yield f"stores to {product.direct.target.name} straight from registers"
    yield from _stored(nest)
