"""Runs a loop or an `if` forwards, and keeps on tapes what its reverse will need. Unread tapes are dropped later."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from tilewright.dsl import ir
from tilewright.dsl.gradients.liveness import without_dead_code
from tilewright.dsl.gradients.normal_form import exit_of
from tilewright.dsl.gradients.queries import loads, with_paths
from tilewright.dsl.gradients.replay import Replay
from tilewright.dsl.gradients.tapes import AnyLoop, Extents, Tape, dimensions_of, trip_number
from tilewright.dsl.gradients.terms import Terms, equals, scratch_like
from tilewright.dsl.types import DType


class Recording(NamedTuple):
    loads: dict[ir.Stmt, Tape]
    carried: dict[ir.Var, Tape]  # of a sequential loop: each variable as a trip starts
    trips: ir.Expr | None  # how many it makes


def record(
    statement: ir.If | AnyLoop, replay: Replay, changing: Collection[ir.Tensor], code: list[ir.Stmt]
) -> Recording:
    """Adds the statement to `code`. `changing` has the block's own scratch that it or a later statement writes."""
    extents = Extents(statement, replay.names)
    taped: dict[ir.Stmt, Tape] = {
        inner: extents.tape(inner.var, dimensions_of(inner.var, path))
        for inner, path in with_paths((statement,))
        if isinstance(inner, ir.Assign) and isinstance(inner.value, ir.Load)
        if replay.roots[inner.value.tensor] in changing
    }
    carried, count = {}, None
    if isinstance(statement, ir.Forever) or (isinstance(statement, ir.Loop) and not statement.parallel):
        carried = {var: extents.tape(var, (statement, *var.axes)) for var in replay.carried(statement)}
        count = extents.size(statement)
    if extents.measured:
        code += _dry_run(statement, replay, extents, changing)
    code += [ir.Alloc(statement.span, tape.tensor) for tape in (*taped.values(), *carried.values())]
    code += replay.carry(statement)
    recorder = replace(replay.fork(), recorded=taped)
    if isinstance(statement, ir.If) or count is None:
        code += recorder.statement(statement)
    else:
        terms = Terms(statement.span)
        around = counted(statement, recorder, count, backwards=False)
        saves = [
            ir.Store(statement.span, tape.tensor, recorder.at(tape, terms), terms.read(recorder.names[var]))
            for var, tape in carried.items()
        ]
        code += around((*saves, *recorder.block(trip_body(statement))))
    return Recording(taped, carried, count)


def _dry_run(statement: ir.Stmt, replay: Replay, extents: Extents, changing: Collection[ir.Tensor]) -> list[ir.Stmt]:
    """Runs only what decides the sizes of the tapes, and leaves everything as it was."""
    terms = Terms(statement.span)
    written = [tensor for tensor in changing if tensor in replay.roots.written([statement])]

    def run(finished: frozenset[ir.Tensor]) -> ir.Block:
        dry = replace(replay.fork(), measured=extents.measured, finished=finished, asserts=False)
        start = [ir.Assign(statement.span, var, terms.const(0)) for var in extents.measured.values()]
        return (*start, *dry.carry(statement), *dry.statement(statement))

    needed = without_dead_code(run(replay.finished.union(written)), extents.measured.values())
    own = {replay.names[tensor] for tensor in (*written, *replay.roots) if replay.roots[tensor] in written}
    if not any(load.tensor in own for load in loads(needed)):
        return list(needed)
    # The sizes depend on what the statement stores. So it does store, and the old values are put back.
    before: list[ir.Stmt] = []
    after: list[ir.Stmt] = []
    for tensor in (replay.names[one] for one in written):
        backup = scratch_like(tensor, f"{tensor.name}_before", tensor.dtype)
        before += [ir.Alloc(statement.span, backup), terms.copy(backup, tensor)]
        after.append(terms.copy(tensor, backup))
    return [*before, *run(replay.finished), *after]


def trip_body(loop: AnyLoop) -> ir.Block:
    return loop.body[:-1] if exit_of(loop) else loop.body


def counted(loop: AnyLoop, replay: Replay, count: ir.Expr, backwards: bool) -> Callable[[ir.Block], ir.Block]:
    """Binds a sequential loop's variable in `replay`. The result wraps a body in a loop of just so many trips."""
    terms = Terms(loop.span)
    if isinstance(loop, ir.Forever):
        header: ir.Range | ir.Tiles = ir.Range(ir.Var("trip", DType.i64), terms.const(0), count, terms.const(1))
    else:
        header = replay.names.new_header(loop.ranges[0])
    step = header.step if isinstance(header, ir.Range) else header.size
    assert step is not None
    end = terms.add(header.start, terms.mul(count, step))
    if isinstance(loop, ir.Loop) and exit_of(loop):
        header = replace(header, stop=end if isinstance(header, ir.Range) else terms.op("minimum", end, header.stop))
    replay.trips[loop] = trip_number(terms, header)
    ranges = [header]
    if backwards:
        first = terms.sub(header.stop if equals(step, 1) else end, step)
        var = header.var if isinstance(header, ir.Range) else ir.Var(f"{header.axis.name}_start", DType.i64)
        ranges = [ir.Range(var, first, terms.sub(header.start, step), terms.op("neg", step))]
        if isinstance(header, ir.Tiles):
            # A loop of one tile, and not an axis, so that a backend still knows how long it can be.
            stop = terms.op("minimum", terms.add(terms.read(var), step), header.stop)
            ranges.append(replace(header, start=terms.read(var), stop=stop))
            replay.trips[loop] = terms.op("floordiv", terms.sub(terms.read(var), header.start), step)
    return lambda body: terms.nested(ranges, body, parallel=False)
