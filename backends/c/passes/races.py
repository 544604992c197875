"""Makes whatever may race run in order, so that a race gives the result of running in order and nothing else."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.c.analyses.races import Verdict, iteration_variable, judge_loop, judge_store
from tilewright.backends.c.graph.addresses import whole
from tilewright.backends.c.graph.algebra import Rewrite, substitution, truth
from tilewright.backends.c.graph.memory import Dim, Memory
from tilewright.backends.c.graph.statements import Allocate, Block, Check, Graph, If, Loop, Nest, Range, Write
from tilewright.backends.c.graph.traversal import every, replace_each, with_loops
from tilewright.backends.c.graph.values import ONE, Axis, Symbol, Value, without


def order_races(graph: Graph) -> None:
    for loop in every(Loop, graph.body):
        # Inside another `parallel`, whole iterations run in order anyway.
        may_reorder = loop.threaded or loop.whole_axes or any(r.picked for r in loop.ranges)
        if loop.parallel and may_reorder and not loop.unchecked:
            _order_loop(loop, judge_loop(loop, graph))
    around = dict(with_loops(graph.body))
    replace_each(Nest, graph.body, lambda nest: _order_store(nest, around[nest], graph))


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
    stays_tiled = verdict.unproved[-1] if _is_one_store(verdict, loop) else None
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


def _is_one_store(verdict: Verdict, loop: Loop) -> bool:
    """Whether only one store may race, with itself. It keeps its elements in order, so its last axis stays a tile."""
    touches = [touch for pair in verdict.hazards for touch in pair]
    nest = touches[0].nest
    if any(touch.nest is not nest for touch in touches) or nest not in loop.body:
        return False
    writes = {id(touch.write): touch.write for touch in touches if touch.write}
    is_atomic = any(write.atomic for write in writes.values())
    return len(writes) == len(nest.writes) == 1 and not is_atomic and verdict.unproved[-1] in nest.axes


def _take_one_at_a_time(r: Range, body: Block) -> None:
    axis = r.axis
    assert axis is not None
    axis.picked, axis.most, axis.hint = False, 1, 1
    r.step, r.counter.multiple = ONE, 1
    _bind(body, axis, r.counter)
    for allocation in every(Allocate, body):
        buffer = allocation.memory
        if axis in buffer.axes:
            buffer.replace_dim(axis, axis, Dim(axis.start, ONE, (), 1))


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


def _order_store(nest: Nest, loops: Sequence[Loop], graph: Graph) -> Block:
    """A store that may repeat an index gets a scalar loop along each axis that the repeats may differ in."""
    if any(loop.unchecked for loop in loops):
        return [nest]
    verdict = judge_store(nest, graph)
    if not verdict.unproved:
        return [nest]
    iterations = {r.variable for loop in loops if loop.parallel for r in loop.ranges}
    iterations.update(axis for loop in loops for axis in loop.whole_axes)
    axes = sorted((axis for axis in nest.axes if axis in verdict.unproved), key=lambda axis: axis not in iterations)

    before, writes = _without_core(nest)
    ranges = [_scalar_range(axis) for axis in axes]
    in_order = Loop(nest.span, ranges, [Nest(nest.span, nest.axes, writes)])
    for axis, r in zip(axes, ranges):
        _bind(in_order.body, axis, r.counter)

    names, target = ", ".join(axis.name for axis in axes), verdict.hazards[0][0].memory.name
    if verdict.condition is truth(False):
        in_order.notes.append(f"stores to {target} in the order of {names}, since an index may repeat")
        return [*before, in_order]
    branch = If(nest.span, verdict.condition, [nest], [*before, in_order])
    branch.notes.append(f"tests once whether an index of {target} can repeat, and then stores in the order of {names}")
    return [branch]


def _without_core(nest: Nest) -> tuple[Block, list[Write]]:
    """Its reduction in a nest of its own, which keeps its vectors, and the writes that use the result."""
    core = nest.core
    if core is None:
        return [], nest.writes
    buffer = Memory.over(core.name or core.op, core.dtype, nest.axes)
    reduction = Nest(nest.span, nest.axes, [Write.into(buffer, core)])
    reduction.kept = list(nest.kept)
    stored = Rewrite(lambda value: whole(buffer) if value is core else None)
    return [Allocate(nest.span, buffer), reduction], [write.rewritten(stored) for write in nest.writes]
