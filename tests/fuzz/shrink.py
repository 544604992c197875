"""Makes a failing case smaller. Builds are too slow for Hypothesis's own shrinking, which knows nothing of lines."""

import re
import time

from fuzz.cases import Case, size_holders
from fuzz.judge import judge, judge_apart


def shrink(case, verdict, seconds, judge=judge):
    """The smallest case with the same kind of fault that turns up in this time."""
    deadline = time.monotonic() + seconds
    steps = [_fewer_calls, _plainer]
    if isinstance(case, Case) and not case.in_order:  # the others have a reference that would have to shrink too
        steps[1:1] = _fewer_lines, _fewer_arguments, _fewer_terms, _fewer_lines, _fewer_arguments
    for edits in steps:
        tried = 0
        while time.monotonic() < deadline and tried < len(candidates := list(edits(case))):
            if judge_apart(candidates[tried], deadline - time.monotonic(), judge).kind == verdict.kind:
                case = candidates[tried]
            else:
                tried += 1
    return case


def _fewer_calls(case):
    for sizes in case.sizes if len(case.sizes) > 1 else ():
        yield case._replace(sizes=[sizes])


def _fewer_lines(case):
    """Without one statement, the last and outermost first. An axis that nothing uses goes with it."""
    lines = case.body.splitlines(keepends=True)
    depths = [len(line) - len(line.lstrip()) for line in lines]
    for at in sorted(range(len(lines)), key=lambda at: (depths[at], -at)):
        end = next((later for later in range(at + 1, len(lines)) if depths[later] <= depths[at]), len(lines))
        if "# ends the loop" not in lines[at]:
            body = "".join(lines[:at] + lines[end:])
            for line, name in re.findall(r"^( *(\w+) = axis.*\n)", body, re.MULTILINE):
                body = body.replace(line, "") if len(re.findall(rf"\b{name}\b", body)) == 1 else body
            yield case._replace(body=body)


def _fewer_arguments(case):
    unused = [one for one in case.arguments if not re.search(rf"\b{one.name}\b", case.body)]
    kept = [one for one in case.arguments if one not in unused]
    holders = size_holders(kept, case.sizes[0])
    if case.gradient_order:  # all of its floats are f64
        holders = [one._replace(dtype="f64") for one in holders]
    fewest = kept + holders
    if len(fewest) < len(case.arguments):
        yield case._replace(arguments=fewest)
    for one in unused:
        yield case._replace(arguments=[other for other in case.arguments if other is not one])


def _fewer_terms(case):
    """With 1 for a bracket or a call, the longest first. That keeps sums exact."""
    opened, spans = [], []
    for match in re.finditer(r"\w*\(|\)", case.body):
        if match.group() != ")":
            opened.append(match.start())
        else:
            spans.append((opened.pop(), match.end()))
    for start, end in sorted(spans, key=lambda span: span[0] - span[1]):
        if end - start > 12:
            yield case._replace(body=f"{case.body[:start]}1{case.body[end:]}")


def _plainer(case):
    if case.target:
        yield case._replace(target="")
    for one in case.arguments:
        if one.order:
            plain = one._replace(order=(), steps=())
            yield case._replace(arguments=[plain if other is one else other for other in case.arguments])
