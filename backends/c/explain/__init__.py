"""What the compiler did with each line of source, what that is likely to cost, and what would help."""

from __future__ import annotations

from tilewright.backends.c import winners
from tilewright.backends.c.explain.costs import Sizes, shares_of_time
from tilewright.backends.c.explain.hints import hints
from tilewright.backends.c.explain.notes import notes
from tilewright.backends.c.graph.statements import Graph
from tilewright.backends.c.pipeline import compile_kernel
from tilewright.backends.c.schedule.value import Draft, Schedule
from tilewright.dsl.diagnostics import Span

_LAST_WITH_NESTS = "stage"  # the passes after it write loops
_LEAST_SHARE = 0.01  # of the time; the estimates are too rough for less to mean anything
_WORTH_A_HINT = 0.1  # of the time


def explain_call(call: winners.Call) -> str:
    variant, geometry, tuned = winners.build_for(call)
    texts: list[str] = []

    def observe(name: str, graph: Graph) -> None:
        if name == _LAST_WITH_NESTS:
            scalars = {symbol: call.sizes.get(var) for symbol, var in zip(graph.scalars, call.kernel.scalars)}
            texts.append(_describe(graph, whole.schedule, Sizes(graph, geometry, scalars), tuned is not None))

    whole = Draft(tuned)
    compile_kernel(call.kernel, variant, call.target, whole)  # some of what is described is decided later
    compile_kernel(call.kernel, variant, call.target, Draft(whole.schedule), observe)
    return texts[0]


def _describe(graph: Graph, schedule: Schedule, sizes: Sizes, is_tuned: bool) -> str:
    by_line: dict[tuple[bool, str, int], tuple[Span, list[str]]] = {}

    def at(span: Span) -> list[str]:
        name = span.source.name
        return by_line.setdefault((name != graph.span.source.name, name, span.line), (span, []))[1]

    for span, note in notes(graph, schedule, sizes):
        at(span).append(note)
    shares = shares_of_time(graph, sizes)
    for nest, share in shares.of_nests.items():
        if share >= _WORTH_A_HINT:
            for span, hint in hints(nest, sizes):
                at(span).append(f"hint: {hint}")
    for span, share in shares.of_lines:
        if share >= _LEAST_SHARE:
            at(span).append(f"about {share:.0%} of the time")

    target, file = graph.target, ""
    title = f"{graph.name} on {target.name}: {target.registers} registers of {target.vector_bytes} bytes"
    lines = [f"{title}, tuned" if is_tuned else title]
    for (_, name, line), (span, found) in sorted(by_line.items()):
        lines += ["", name] if name != file else []
        file = name
        lines += [f"{line:4} | {span.line_text.strip()}", *(f"     |     {note}" for note in dict.fromkeys(found))]
    return "\n".join(lines) + "\n"
