"""Gives threads more to share: tiles of the results of a statement outside `parallel`, or parts of a reduction."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.c.analyses.threads import tileable_axes
from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.addresses import whole
from tilewright.backends.c.graph.algebra import Rewrite, blocks_in, integer, substitution
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.pieces import cut, picked_tiles
from tilewright.backends.c.graph.prove import estimate, nonnegative
from tilewright.backends.c.graph.statements import Allocate, Block, Graph, Loop, Nest, Range, Write
from tilewright.backends.c.graph.traversal import declared_in, every, loads_in, replace_each, with_places, written
from tilewright.backends.c.graph.values import LARGE, ZERO, Axis, Place, Poly, Reduce, Symbol, Value, merged
from tilewright.backends.c.schedule.decisions import DeepParts, Parts, Spread, StatementTiles, Threaded
from tilewright.backends.c.schedule.formulas import ExtentOf, SizeOf, evaluate
from tilewright.backends.c.schedule.sites import axis_names, decided
from tilewright.backends.c.schedule.value import Schedule

_LIKELY_PARTS = 16


def tile_statements(graph: Graph, schedule: Schedule) -> None:
    """As if the source had `parallel` and `tiles` around them, so that their values get buffers of one tile."""
    decisions = decided(Nest, StatementTiles, graph, schedule)
    for nest, place, block in list(with_places(graph.body)):
        if isinstance(nest, Nest) and nest in decisions and decisions[nest].axes:
            block[place[-1]] = _in_tiles(nest, axis_names(nest.axes).find_each(decisions[nest].axes), (*place, 0, 0))


def choose_threaded(graph: Graph, schedule: Schedule) -> None:
    for loop, decision in decided(Loop, Threaded, graph, schedule).items():
        loop.threaded = decision.wanted
        if not decision.wanted:
            loop.notes.append("has too few iterations for threads, which share the work inside it instead")


def spread_nests(graph: Graph, schedule: Schedule) -> None:
    replacements: dict[Nest, Block] = {}
    for nest, parts in decided(Nest, Parts, graph, schedule).items():
        replacements[nest] = _in_parts(nest, parts)
    for nest, spread in decided(Nest, Spread, graph, schedule).items():
        if spread.axes:
            replacements[nest] = [_in_tiles(nest, axis_names(nest.all_axes).find_each(spread.axes), ())]
    deep = decided(Loop, DeepParts, graph, schedule)
    replace_each(Nest, graph.body, lambda nest: replacements.get(nest, [nest]))
    replace_each(Loop, graph.body, lambda loop: _loop_in_parts(loop, deep[loop]) if loop in deep else [loop])
    for loop in (loop for loop in every(Loop, graph.body) if loop.threaded):
        for memory in (written(loop.body) | set(loads_in(loop.body))) - declared_in(loop.body):
            memory.private = False


def _in_tiles(nest: Nest, axes: Sequence[Axis], place: Place) -> Loop:
    ranges = {axis: picked_tiles(axis, place) for axis in axes}
    tiles: dict[Value, Value] = {axis: r.variable for axis, r in ranges.items()}

    def rule(value: Value) -> Value | None:
        if value.leaves.isdisjoint(tiles):
            return value
        if isinstance(value, Load):  # it is made inside the loop
            moved = rewrite.reload(value, value.memory, value.indices, value.guards)
            return algebra.load(moved.memory, moved.indices, moved.guards, moved.fallback, moved.anchors, place)
        return tiles.get(value)

    rewrite = Rewrite(rule)
    nest.axes = merged(map(rewrite.axis, nest.axes))
    nest.rewrite(rewrite)
    loop = Loop(nest.span, list(ranges.values()), [nest], threaded=True)
    loop.parallel = loop.unchecked = True
    return loop


def _in_parts(nest: Nest, parts: Parts) -> Block:
    split = _Split(nest, parts, {})
    return [split.allocation, Loop(nest.span, [split.pieces], [split.step], threaded=True), split.finish]


def _loop_in_parts(loop: Loop, parts: Parts) -> Block:
    """The parts become one more range of the loop, and a second loop combines them."""
    [nest] = loop.body
    assert isinstance(nest, Nest)
    split = _Split(nest, parts, {r.variable: _whole(r) for r in loop.ranges})
    loop.ranges.insert(0, split.pieces)
    loop.body[0] = split.step
    loop.notes.append(f"runs over parts of {split.pieces.variable.name} too, so that each thread reads whole rows")
    axes = tileable_axes(split.finish)
    return [split.allocation, loop, _in_tiles(split.finish, axes, ()) if axes else split.finish]


def _whole(r: Range) -> Axis:
    stop = r.stop if nonnegative(r.stop - r.start) else integer("maximum", r.start, r.stop)
    return Axis(r.variable.name, r.start, stop, estimate(r.stop - r.start))


class _Split:
    """A `step` that reduces one part into a buffer, and a nest to `finish` all the results.

    `wholes` has the whole axis of each range of the nest's own loop.
    The parts depend on the sizes alone, so the result has the same bits at any number of threads.
    """

    def __init__(self, nest: Nest, parts: Parts, wholes: dict[Axis | Symbol, Axis]) -> None:
        core, span, names = nest.core, nest.span, axis_names(nest.all_axes)
        assert isinstance(core, Reduce)

        def extent(term: ExtentOf | SizeOf) -> Poly:
            assert isinstance(term, ExtentOf)
            axis = names.find(term.axis)
            return wholes.get(axis, axis).extent

        axis, size = names.find(parts.axis), evaluate(parts.size, extent)
        self.pieces, piece = cut(axis, size, min(axis.hint, LARGE))
        to_piece = substitution({axis: piece})
        part = Axis("part", ZERO, blocks_in(axis.extent, size), _LIKELY_PARTS)
        results = wholes | {axis: axis for axis in nest.axes if axis not in wholes}
        partial = Memory.over(f"{core.name or core.op}_parts", core.dtype, (part, *results.values()))
        self.allocation = Allocate(span, partial)
        indices = (integer("floordiv", piece.start - axis.start, size), *map(Poly.of, results))
        self.step = Nest(span, nest.axes, [Write(partial, indices, to_piece(core))])
        self.step.kept = [write.rewritten(to_piece) for write in nest.kept]
        self.step.notes.append(f"threads share the {core.op}, in parts of {axis.name} that depend only on the sizes")

        total = Reduce("sum" if core.op == "dot" else core.op, (whole(partial),), (part,))
        self.finish = Nest(span, merged(results.values()), list(nest.writes))
        self.finish.rewrite(substitution(dict([(core, total), *wholes.items()])))
