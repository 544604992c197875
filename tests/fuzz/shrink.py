"""Makes a failing case smaller. Builds are too slow for Hypothesis's own shrinking, which knows nothing of lines."""

import re
import time

from fuzz.cases import size_holders
from fuzz.judge import judge_apart


def shrink(case, verdict, seconds):
    deadline = time.monotonic() + seconds
    for edits in (_fewer_calls, _fewer_lines, _fewer_arguments, _fewer_terms, _fewer_lines, _fewer_arguments, _plainer):
        tried = 0
        while time.monotonic() < deadline and tried < len(candidates := list(edits(case))):
            found = judge_apart(candidates[tried], seconds=20)
            if found.kind == verdict.kind:
                case, verdict = candidates[tried], found
            else:
                tried += 1
    return case, verdict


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
    fewest = kept + size_holders(kept, case.sizes[0])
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
    for one in case.arguments:
        if one.order:
            plain = one._replace(order=(), steps=())
            yield case._replace(arguments=[plain if other is one else other for other in case.arguments])
