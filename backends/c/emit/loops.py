"""Loops over ranges: in order, or as a task that the thread pool runs."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

from tilewright.backends.c.emit.code import IDENTIFIER, indented
from tilewright.backends.c.emit.values import Values
from tilewright.backends.c.graph.statements import Loop, Range
from tilewright.backends.c.graph.values import ONE, ZERO, Symbol


def emit_serial(code: Values, loop: Loop, body: Callable[[], None]) -> None:
    _pick_sizes(code, loop, None)
    with ExitStack() as stack:
        for r in loop.ranges:
            name, start, stop = code.name(r.counter.name), code.poly(r.start), code.poly(r.stop)
            if r.step == ONE or (r.stop.tame and r.step.tame and (r.axis or (r.step.constant or 0) > 0)):
                header = f"for (int64_t {name} = {start}; {name} < {stop}; {name} += {code.poly(r.step)})"
                stack.enter_context(code.block(header))
                code.bind(r.counter, name)
            else:  # the counter could wrap past the stop
                trips = code.declare("int64_t", "trips", _trips(code, r))
                trip = stack.enter_context(code.counting("trip", trips))
                code.define(r.counter, code.poly(r.start + r.step * trip))
            _define_stop(code, r)
        if not loop.ranges:
            stack.enter_context(code.block("for (;;)"))
        code.line(f"if (tw_stopped(worker)) {code.leave}")
        body()


def emit_threaded(code: Values, loop: Loop, body: Callable[[], None]) -> None:
    terms = [" * ".join([str(float(f"{cost:.3g}")), *map(code.operand, sizes)]) for cost, sizes in loop.work]
    threads = code.declare("int", "threads", f"tw_threads_for(worker, {' + '.join(terms) or 0})")
    _pick_sizes(code, loop, threads)
    counts = [code.declare("int64_t", f"{(r.axis or r.counter).name}_count", _trips(code, r)) for r in loop.ranges]
    task = code.name(f"parallel_line_{loop.span.line}")

    saved = code.leave, code.stack_bytes
    code.leave, code.stack_bytes, code.threaded = "return;", 0, True
    with code.detached() as scope:
        begin, end, rest = code.name("begin"), code.name("end"), code.name("rest")
        code.line(f"int64_t {begin}, {end};")
        with code.block(f"while (tw_next(worker, &{begin}, &{end}))"):
            code.line(f"int64_t {rest} = {begin};")
            trips = [code.name(f"{(r.axis or r.counter).name}_trip") for r in loop.ranges]
            for trip, count in zip(trips[:0:-1], counts[:0:-1]):
                code.line(f"int64_t {trip} = {rest} % {count};")
                code.line(f"{rest} /= {count};")
            code.line(f"int64_t {trips[0]} = {rest};")
            advance = f"{trips[0]}++"
            for trip, count in zip(trips[1:], counts[1:]):
                advance = f"++{trip} < {count} ? 0 : ({trip} = 0, {advance})"
            with code.block(f"for (; {begin} < {end}; {begin}++, (void)({advance}))") as iteration:
                code.line(f"if (tw_stopped(worker)) {code.leave}")
                code.task_scopes, code.task_counters = (scope, iteration), set()
                for r, trip in zip(loop.ranges, trips):
                    number = Symbol.size(trip)
                    code.bind(number, trip)
                    code.define(r.counter, code.poly(r.start + r.step * number))
                    _define_stop(code, r)
                    code.task_counters |= {r.counter, *(r.axis.stop.atoms if r.axis else ())}
                body()
    (code.leave, code.stack_bytes), code.threaded = saved, False

    used = set(IDENTIFIER.findall("\n".join(line for line in scope.lines if not line.lstrip().startswith(("//", "#")))))
    shared = {name: ctype for outer in code.scopes for name, ctype in outer.declared.items() if name in used}
    fields = [f"{ctype}{'' if ctype.endswith('*') else ' '}{name}" for name, ctype in shared.items()]
    lines = [f"struct {task}_env {{", *(f"    {field};" for field in fields or ["char nothing"]), "};"]
    lines.append(f"static void {task}(tw_worker *worker, const void *env) {{")
    lines += [f"    {field} = ((const struct {task}_env *)env)->{name};" for field, name in zip(fields, shared)]
    code.functions.append("\n".join([*lines, *indented(scope.lines), "}"]))
    env = f"&(struct {task}_env){{{', '.join(shared) or '0'}}}"
    code.line(f"if (tw_parallel(worker, {task}, {env}, {' * '.join(counts)}, {threads})) {code.leave}")


def _trips(code: Values, r: Range) -> str:
    if r.start == ZERO and r.step == ONE:
        return f"tw_most({code.poly(r.stop)}, 0)"
    return f"tw_trips({code.poly(r.start)}, {code.poly(r.stop)}, {code.poly(r.step)})"


def _define_stop(code: Values, r: Range) -> None:
    if r.axis:
        assert isinstance(r.axis.stop.atom, Symbol)
        code.define(
            r.axis.stop.atom, f"{code.text(r.counter)} + tw_least({code.poly(r.step)}, {code.poly(r.stop - r.counter)})"
        )


def _pick_sizes(code: Values, loop: Loop, threads: str | None) -> None:
    picks = sorted(((r.pick, r) for r in loop.ranges if r.pick), key=lambda pair: pair[0].rank)
    sizes, cuts = [], []
    for pick, r in picks:
        assert isinstance(r.step.atom, Symbol)
        extent = code.poly(r.stop - r.start)
        sizes.append(
            code.define(r.step.atom, f"tw_even({extent}, {code.poly(pick.most)}, {pick.multiple})", mutable=True)
        )
        cuts.append(((pick.shrink_rank, -pick.rank), f"{{&{sizes[-1]}, {extent}, {pick.least}, {pick.multiple}}}"))
    if threads and picks:
        others = " * ".join(_trips(code, r) for r in loop.ranges if not r.pick) or "1"
        array = f"(tw_cut[]){{{', '.join(cut for _, cut in sorted(cuts))}}}"
        code.line(f"if ({threads} > 1) tw_spread({array}, {len(cuts)}, {others}, {threads});")
