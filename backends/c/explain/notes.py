"""What the compiler did with each statement, in words."""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.backends.c.analyses.access import SHUFFLED_STRIDES, accesses
from tilewright.backends.c.explain.costs import Sizes
from tilewright.backends.c.graph import statements as st
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.printer import format_poly, names
from tilewright.backends.c.graph.prove import estimate
from tilewright.backends.c.graph.traversal import every
from tilewright.backends.c.graph.values import Scan, Sort
from tilewright.backends.c.schedule.decisions import RegisterTile
from tilewright.backends.c.schedule.sites import decided
from tilewright.backends.c.schedule.value import Schedule
from tilewright.dsl.diagnostics import Span

_NEARLY_FULL = 0.9  # of a vector's lanes


def notes(graph: st.Graph, schedule: Schedule, sizes: Sizes) -> Iterator[tuple[Span, str]]:
    tiles = decided(st.Product, RegisterTile, graph, schedule)
    summarised = [*tiles, *(loop for loop in every(st.Loop, graph.body) if loop.zeroes)]
    details = {inner for s in summarised for block in s.blocks for inner in every(st.Statement, block)}
    for statement in every(st.Statement, graph.body):
        if statement not in details:
            yield from ((statement.span, note) for note in statement.notes)
            yield from ((_busiest_span(statement), note) for note in _notes(statement, tiles, graph, sizes))


def _busiest_span(statement: st.Statement) -> Span:
    """A reduction that is fused into a later store keeps its own line, which also shows its share of the time."""
    nest = statement.nest if isinstance(statement, st.Product) else statement
    if isinstance(nest, st.Nest) and nest.core and nest.core.span:
        return nest.core.span
    return statement.span


def _notes(s: st.Statement, tiles: dict[st.Product, RegisterTile], graph: st.Graph, sizes: Sizes) -> Iterator[str]:
    match s:
        case st.Loop(zeroes=Memory(name=name)):
            yield f"fills {name} with zeros first"
        case st.Loop() if s.threaded:
            yield f"threads share the iterations, in the order {names(r.variable for r in s.ranges)}"
            for r in s.ranges:
                if r.pick and r.axis:
                    size = f"at most {r.pick.most.constant}" if r.pick.most.constant else "set by the sizes"
                    step = f", a multiple of {r.pick.multiple}" if r.pick.multiple > 1 else ""
                    yield f"picks the tile of {r.axis.name} at each call: {size}{step}"
        case st.Nest() if s.all_axes:
            yield from _nest(s, sizes)
        case st.Product():
            yield from _product(s, tiles[s], graph, sizes)
        case st.Transpose():
            yield _transpose(s)
        case st.Check():
            linear = all((slope := g.slope(a)) is not None and not slope.axes for g in s.guards for a in g.axes)
            how_often = "once for each tile" if linear else "for each index"
            indices = ", ".join(map(format_poly, s.indices))
            yield f"checks the bounds of {s.memory.name}[{indices}] {how_often}"


def _stored(nest: st.Nest) -> Iterator[str]:
    for write in nest.kept + nest.writes:
        if isinstance(target := write.target, Memory) and target.kind == "buffer":
            yield f"materialises {target.name}[{names(target.axes)}]"


def _lanes(nest: st.Nest, lanes: int, sizes: Sizes) -> str:
    assert nest.vector is not None
    text, filled = f"vector axis {nest.vector.name}, {lanes} lanes", sizes.filled_lanes(nest) * lanes / nest.lanes
    if nest.folded:
        return f"{text}, which run through {nest.folded.name} too"
    return text if filled >= _NEARLY_FULL * lanes else f"{text}, of which {filled:.2g} are filled"


def _nest(nest: st.Nest, sizes: Sizes) -> Iterator[str]:
    core = nest.core
    if isinstance(core, Sort):
        yield f"sort along {names(core.over)}: a network of comparisons in vectors, for each row"
        return
    what = f"loop over {names(nest.all_axes)}"
    if core:
        what = f"{'cum' if isinstance(core, Scan) else ''}{core.op} over {names(core.over)}"
    if nest.vector is None:
        yield f"{what}: scalar, because {_why_scalar(nest)}"
    else:
        yield f"{what}: {_lanes(nest, nest.lanes, sizes)}"
        for access in accesses(nest) if nest.folded is None else ():
            stride = access.stride(nest.vector, nest.lanes)
            verb = "stores" if access.is_store else "loads"
            if stride is not None and stride.constant in SHUFFLED_STRIDES:
                yield f"{verb} {access.memory.name} with a stride of {stride.constant}"
            elif stride is None and not access.is_store and access.is_short_table(nest.lanes):
                yield f"looks up {access.memory.name} by shuffles"
            elif stride is None or estimate(stride) > 1:
                yield f"{verb} {access.memory.name} a lane at a time: it is not contiguous along {nest.vector.name}"
    yield from _stored(nest)


def _why_scalar(nest: st.Nest) -> str:
    if any(write.atomic for write in nest.writes):
        return "its updates may meet in one element"
    if isinstance(nest.core, Scan) and nest.all_axes == nest.core.over:
        return "floats are scanned in order, and there is no other axis"
    return "its axes are too short, or its elements too scattered, for vectors to pay"


def _transpose(copy: st.Transpose) -> str:
    source = copy.write.value
    assert isinstance(source, Load)
    return (
        f"transposes {source.memory.name} into {copy.write.target.name}, from {names(copy.along)} to {copy.across.name}"
    )


def _product(product: st.Product, tile: RegisterTile, graph: st.Graph, sizes: Sizes) -> Iterator[str]:
    nest, target = product.nest, graph.target
    core = nest.core
    assert core is not None and nest.vector is not None
    yield f"dot over {names(product.depth)}: {_lanes(nest, target.lanes(core.dtype), sizes)}"
    if nest.in_terms:
        yield "on the dot unit three_terms, if the product is large; a result that is not finite is computed again"
    elif unit := product.unit:
        yield f"on the dot unit {unit.name}, {unit.steps} steps in each lane"
        if unit.flushes:
            yield "checks the operands, and runs on FMA where a subnormal number could arise"
    yield f"register tile: {tile.heights[0]} rows ({names(nest.rows)}) by {tile.widths[0]} vectors"
    buffers = {staged.buffer: staged for staged in product.staged}
    for operand, role in ((product.vector, "vectors"), (product.broadcast, "broadcasts")):
        staged = buffers.get(operand.memory)
        if staged is None:
            yield f"{role} come from {operand.memory.name} in place"
            continue
        kept = ", and keeps it for the next tiles" if staged.keys is not None else ""
        yield f"{'packs' if operand is product.vector else 'copies'} {role} into {staged.buffer.name}{kept}"
        yield from (_transpose(step) for step in staged.steps if isinstance(step, st.Transpose))
    if tile.direct:
        yield f"stores to {nest.writes[0].target.name} straight from registers"
    yield from _stored(nest)
