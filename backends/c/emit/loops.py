"""Loops over the source's ranges: in order, or as a task that the thread pool runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.code import IDENTIFIER, Scope, declaration, indented
from tilewright.backends.c.emit.function import WORKER, Function, Task
from tilewright.backends.c.graph.statements import Loop, Range
from tilewright.backends.c.graph.values import ONE, ZERO, Symbol
from tilewright.dsl.types import DType


def serial_loop(code: Function, loop: Loop, body: Callable[[], None]) -> None:
    _pick_sizes(code, loop)
    with ExitStack() as stack:
        for r in loop.ranges:
            is_rising = r.axis is not None or (r.step.constant or 0) > 0
            if r.step == ONE or (is_rising and r.stop.bounded and r.step.bounded):
                counter = code.name(r.counter.name)
                test = c.binary("<", counter, code.poly(r.stop))
                stack.enter_context(code.loop(counter, code.poly(r.start), test, code.poly(r.step)))
                code.bind(r.counter, counter)
            else:  # the counter could wrap past the stop
                trip = stack.enter_context(code.counting("trip", code.declare("int64_t", "trips", _trips(code, r))))
                code.define(r.counter, code.poly(r.start + r.step * trip))
            _define_stop(code, r)
        if not loop.ranges:
            stack.enter_context(code.block("for (;;)"))
        code.poll()
        body()


def threaded_loop(code: Function, loop: Loop, body: Callable[[], None]) -> None:
    threads = code.declare("int", "threads", _threads(code, loop))
    _pick_sizes(code, loop)
    _shrink_sizes(code, loop, threads)
    counts = [code.declare("int64_t", f"{r.variable.name}_count", _trips(code, r)) for r in loop.ranges]
    name = code.name(f"parallel_line_{loop.span.line}")
    with code.detached() as scope:
        _task_body(code, loop, counts, body)
    shared = _shared_variables(code, scope)
    code.tasks.append(_task_definition(name.text, shared, scope))
    environment = c.unary("&", c.braces(map(c.Token, shared), f"struct {name.text}_env"))
    code.leave_if(c.call("tw_parallel", WORKER, name, environment, c.chain("*", counts, 1), threads))


def _threads(code: Function, loop: Loop) -> c.Expr:
    terms = []
    for cost, sizes in loop.work:
        rounded = code.vectors.constant(float(f"{cost:.3g}"), DType.f64)
        terms.append(c.chain("*", [rounded, *map(code.poly, sizes)], 1))
    return _if_independent(code, loop, c.call("tw_threads_for", WORKER, c.chain("+", terms, 0)))


def _if_independent(code: Function, loop: Loop, number: c.Expr) -> c.Expr:
    """A number of threads or of elements in a tile, which is 1 where the iterations may race."""
    return number if loop.independent_if is None else c.conditional(code.value(loop.independent_if), number, 1)


def _task_body(code: Function, loop: Loop, counts: Sequence[c.Expr], body: Callable[[], None]) -> None:
    """Takes runs of iterations. It divides to find where a run starts, and counts like an odometer from there."""
    scope = code.scope
    begin, end = (code.declare("int64_t", name, mutable=True) for name in ("begin", "end"))
    with code.block(f"while ({c.show(c.call('tw_next', WORKER, c.unary('&', begin), c.unary('&', end)))})"):
        rest = code.declare("int64_t", "rest", begin, mutable=True)
        trips: list[c.Token] = []
        for r, count in zip(loop.ranges[:0:-1], counts[:0:-1]):
            trips.insert(0, code.declare("int64_t", f"{r.variable.name}_trip", c.binary("%", rest, count), True))
            code.assign(rest, c.binary("/", rest, count))
        trips.insert(0, code.declare("int64_t", f"{loop.ranges[0].variable.name}_trip", rest, mutable=True))
        with code.loop(begin, None, c.binary("<", begin, end), 1) as iteration:
            code.task = Task(scope, iteration, frozenset(symbol for r in loop.ranges for symbol in r.symbols))
            code.poll()
            for r, trip in zip(loop.ranges, trips):
                number = Symbol.size(trip.text)
                code.bind(number, trip)
                code.define(r.counter, code.poly(r.start + r.step * number))
                _define_stop(code, r)
            body()
            _advance(code, trips, counts)
            code.task = None


def _advance(code: Function, trips: Sequence[c.Expr], counts: Sequence[c.Expr]) -> None:
    code.do(c.binary("+=", trips[-1], 1))
    if len(trips) > 1:
        with code.when(c.binary("==", trips[-1], counts[-1])):
            code.assign(trips[-1], 0)
            _advance(code, trips[:-1], counts[:-1])


def _shared_variables(code: Function, task: Scope) -> dict[str, str]:
    """Those of the entry point that a task mentions, with their types."""
    statements = (line for line in task.lines if not line.lstrip().startswith(("//", "#")))
    used = set(IDENTIFIER.findall("\n".join(statements)))
    return {name: ctype for outer in code.scopes for name, ctype in outer.declared.items() if name in used}


def _task_definition(name: str, shared: dict[str, str], scope: Scope) -> str:
    record = f"struct {name}_env"
    fields = [f"{declaration(ctype, variable)};" for variable, ctype in shared.items()]
    given = c.cast(f"const {record} *", c.Token("env"))
    copies = [f"{declaration(t, v)} = {c.show(c.Member(given, v, through_pointer=True))};" for v, t in shared.items()]
    head = f"static void {name}(tw_worker *worker, const void *env) {{"
    return "\n".join(
        [f"{record} {{", *indented(fields or ["char nothing;"]), "};", head, *indented(copies + scope.lines), "}"]
    )


def _trips(code: Function, r: Range) -> c.Expr:
    if r.start == ZERO and r.step == ONE:
        return c.call("tw_most", code.poly(r.stop), 0)
    return c.call("tw_trips", code.poly(r.start), code.poly(r.stop), code.poly(r.step))


def _define_stop(code: Function, r: Range) -> None:
    if r.axis:
        assert isinstance(r.axis.stop.atom, Symbol)
        length = c.call("tw_least", code.poly(r.step), code.poly(r.stop - r.counter))
        code.define(r.axis.stop.atom, code.value(r.counter) + length)


def _pick_sizes(code: Function, loop: Loop) -> None:
    for pick, r in sorted(((r.pick, r) for r in loop.ranges if r.pick), key=lambda pair: pair[0].rank):
        assert isinstance(r.step.atom, Symbol)
        size = c.call("tw_even", code.poly(r.stop - r.start), code.poly(pick.most), pick.multiple)
        code.define(r.step.atom, _if_independent(code, loop, size), mutable=True)


def _shrink_sizes(code: Function, loop: Loop, threads: c.Expr) -> None:
    picks = [(r.pick, r) for r in loop.ranges if r.pick]
    if not picks:
        return
    cuts = [
        c.braces([c.unary("&", code.poly(r.step)), code.poly(r.stop - r.start), pick.least, pick.multiple])
        for pick, r in sorted(picks, key=lambda pair: (pair[0].shrink_rank, -pair[0].rank))
    ]
    others = c.chain("*", (_trips(code, r) for r in loop.ranges if not r.pick), 1)
    with code.when(c.binary(">", threads, 1)):
        code.do(c.call("tw_spread", c.braces(cuts, "tw_cut[]"), len(cuts), others, threads))
