"""Makes whatever may race run in order, so that a race gives the result of running in order and nothing else."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.c.analyses.races import Verdict, iteration_variable, judge_loop, judge_store
from tilewright.backends.c.graph.addresses import replace_dim, whole
from tilewright.backends.c.graph.algebra import Rewrite, substitution, truth
from tilewright.backends.c.graph.memory import Dim, Load, Memory
from tilewright.backends.c.graph.pieces import cut
from tilewright.backends.c.graph.statements import Allocate, Block, Check, Graph, If, Loop, Nest, Range, Write
from tilewright.backends.c.graph.traversal import every, replace_each, with_loops, written
from tilewright.backends.c.graph.values import (
    ONE,
    Apply,
    Axis,
    Poly,
    Symbol,
    Value,
    by_serial,
    merged,
    varying,
    walk,
    without,
)
from tilewright.dsl.primitives import APPLY_OPS

_PIECE = 1024  # elements of a long scatter whose values are computed at a time; they stay in L1
_WORTH_VECTORS = 4  # the cost of operations that repays a buffer and a loop of their own


def order_races(graph: Graph) -> None:
    settled: set[Value] = set()  # the axes along which no store repeats an index, once their loops are in order
    for loop in every(Loop, graph.body):
        # Inside another `parallel`, whole iterations run in order anyway.
        axes = [*loop.whole_axes, *(r.variable for r in loop.ranges if r.picked)]
        if loop.parallel and (loop.threaded or axes) and not loop.unchecked:
            verdict = judge_loop(loop, graph)
            _order_loop(loop, verdict)
            settled.update(axis for axis in axes if loop.independent_if or axis not in verdict.unproved)
    around = dict(with_loops(graph.body))
    replace_each(Nest, graph.body, lambda nest: _order_store(nest, around[nest], settled, graph))


def _order_loop(loop: Loop, verdict: Verdict) -> None:
    if not verdict.unproved:
        return
    touched = ", ".join(dict.fromkeys(touch.memory.name for touch, _ in verdict.hazards))
    names = ", ".join(dict.fromkeys(variable.name.removesuffix("_start") for variable in verdict.unproved))
    doubt = f"different {names} may touch one element of {touched}; if they never do, write `unchecked parallel`"
    if verdict.condition is not truth(False) and not any(axis in loop.whole_axes for axis in verdict.unproved):
        loop.independent_if, loop.in_order = verdict.condition, True
        loop.notes.append(f"tests for a race once as it starts, and runs in order if {doubt}")
        for r in loop.ranges:
            if r.picked:  # its tiles may have to be single elements
                r.counter.multiple = 1
        return
    loop.notes.append(f"runs {names} in order on one thread, since {doubt}")

    by_variable: dict[Value, Range] = {iteration_variable(r): r for r in loop.ranges}
    stays_tiled = verdict.unproved[-1] if _stores_keep_order(verdict, loop) else None
    ranges = []
    for variable in verdict.unproved:
        if variable in by_variable:
            r = by_variable[variable]
            loop.ranges.remove(r)
            ranges.append(r)
            if r.picked and variable is not stays_tiled:
                _take_one_at_a_time(r, loop.body)
        elif variable is not stays_tiled:
            assert isinstance(variable, Axis)
            ranges.append(_scalar_range(variable))
            _bind(loop.body, variable, ranges[-1].counter)

    if not ranges:
        return
    if not loop.ranges:
        loop.ranges, loop.threaded, loop.in_order = ranges, False, True
        return
    inner = Loop(loop.span, ranges, list(loop.body))
    inner.parallel = inner.in_order = True
    loop.body[:] = [inner]


def _stores_keep_order(verdict: Verdict, loop: Loop) -> bool:
    """Whether each store that may race does so only with itself, once for each iteration.

    A store keeps its elements in order, so the loop's last axis can then stay a tile.
    """
    runs_once = {statement for statement, loops in with_loops(loop.body) if not loops}
    return all(
        a.nest is b.nest
        and a.nest in runs_once
        and verdict.unproved[-1] in a.nest.axes
        and {a.kind, b.kind} <= {"store", "load"}
        and a.indices == b.indices
        for a, b in verdict.hazards
    )


def _take_one_at_a_time(r: Range, body: Block) -> None:
    axis = r.axis
    assert axis is not None
    axis.picked, axis.most, axis.hint = False, 1, 1
    r.step, r.counter.multiple = ONE, 1
    _bind(body, axis, r.counter)
    for allocation in every(Allocate, body):
        buffer = allocation.memory
        if axis in buffer.axes:
            replace_dim(buffer, axis, axis, Dim(axis.start, ONE, (), 1))


def _scalar_range(axis: Axis) -> Range:
    counter = Symbol(axis.name, low=axis.start, high=axis.stop - 1)
    counter.is_size = counter.bounded
    return Range(counter, axis.start, axis.stop, ONE)


def _bind(block: Block, axis: Axis, coordinate: Value) -> None:
    rewrite = substitution({axis: coordinate})
    for statement, _ in with_loops(block):
        if isinstance(statement, Nest | Check):
            statement.axes = without(statement.axes, [axis])
            statement.rewrite(rewrite)


def _order_store(nest: Nest, loops: Sequence[Loop], settled: set[Value], graph: Graph) -> Block:
    """A store that may repeat an index gets a scalar loop along the first axis that the repeats may differ in.

    What is left of it is judged again: `y[at[i] + k]` repeats no index for any one `i`.
    """
    if any(loop.unchecked for loop in loops):
        return [nest]
    verdict = judge_store(nest, settled, graph)
    if not verdict.unproved:
        return [nest]
    iterations = {r.variable for loop in loops if loop.parallel for r in loop.ranges}
    iterations.update(axis for loop in loops for axis in loop.whole_axes)
    axis = min((axis for axis in nest.axes if axis in verdict.unproved), key=lambda axis: axis not in iterations)

    def in_order(store: Nest, axis: Axis) -> Loop:
        r = _scalar_range(axis)
        _bind([store], axis, r.counter)
        return Loop(nest.span, [r], _order_store(store, loops, settled, graph))

    target = verdict.hazards[0][0].memory.name
    *before, store = _computed_first(nest, [nest.core] if nest.core else [])
    assert isinstance(store, Nest)
    if verdict.condition is not truth(False):
        branch = If(nest.span, verdict.condition, [nest], [*before, in_order(store, axis)])
        branch.notes.append(f"tests once whether an index of {target} can repeat along {axis.name}")
        return [branch]

    body = outermost = before
    costly = _costly_values(store) if varying(store.axes) == (axis,) else []
    if costly and axis.is_unbounded:
        pieces, piece = cut(axis, Poly.of(_PIECE), _PIECE)
        store.axes = merged(piece if other is axis else other for other in store.axes)
        store.rewrite(substitution({axis: piece}))
        axis, costly, body = piece, _costly_values(store), []
        outermost.append(Loop(nest.span, [pieces], body))
    *vector_work, store = _computed_first(store, costly)
    assert isinstance(store, Nest)
    body += [*vector_work, in_order(store, axis)]
    body[-1].notes.append(f"stores to {target} in the order of {axis.name}, since an index may repeat")
    return outermost


def _costly_values(store: Nest) -> list[Value]:
    """The largest parts of a store that can be computed before it starts, if they are worth it."""
    targets = written([store])
    costs: dict[Value, float] = {}  # of the values that do not read what it writes
    for value in sorted(store.values(), key=by_serial):
        if all(arg in costs for arg in value.args) and not (isinstance(value, Load) and value.memory.root in targets):
            own = APPLY_OPS[value.op].cost if isinstance(value, Apply) and value.op in APPLY_OPS else 0
            costs[value] = own + sum(costs[arg] for arg in value.args) if varying(value.axes) else 0
    roots = (value for write in store.writes for value in write.results)
    largest = walk(roots, lambda value: () if value in costs or isinstance(value, Load) else value.args)
    return [value for value in largest if costs.get(value, 0) >= _WORTH_VECTORS]


def _computed_first(nest: Nest, values: Sequence[Value]) -> Block:
    """Nests that put some of its values in buffers, and so keep their vectors; and last a copy that loads them."""
    block: Block = []
    loads: dict[Value, Value] = {}
    for value in values:
        buffer = Memory.over(value.name, value.dtype, nest.axes)
        first = Nest(nest.span, nest.axes, [Write.into(buffer, value)])
        first.kept = list(nest.kept)
        block += [Allocate(nest.span, buffer), first]
        loads[value] = whole(buffer)
    stored = Rewrite(loads.get)
    return [*block, Nest(nest.span, nest.axes, [write.rewritten(stored) for write in nest.writes])]
