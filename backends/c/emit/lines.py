"""Completes the `#line` directives of a translation unit, so that debuggers and profilers show only `.tile` lines."""

from __future__ import annotations

import re
from collections.abc import Iterator

_MICROKERNEL = re.compile(r"\btw_dot_[a-z\d]+_\d+x\d+_\d+")  # and not the helper of a dot unit, as tw_dot_mixed_i32x16
_INLINE = ("TW_INLINE ", "static inline ")

# An inlined helper should count as the line that calls it. Line 0 has that effect in gcc, and `nodebug` in clang.
_NO_LINE = '#line 0 "<helper>"'
_OWN_LINE = '#line 1 "<helper>"'
_NO_DEBUG = """#ifdef __clang__
#define TW_NO_DEBUG __attribute__((nodebug))
#else
#define TW_NO_DEBUG __attribute__((artificial))
#endif"""


def complete_lines(source: str) -> str:
    """`source` is paragraphs, of which the kernel's own functions are those with directives."""
    paragraphs = source.split("\n\n")
    places: dict[str, list[str]] = {}  # the directives under which each microkernel is called

    def own(paragraph: str) -> Iterator[str]:
        lines = paragraph.splitlines()
        directive = next(line for line in lines if line.startswith("#line "))
        for line in lines:
            if line.startswith("#line "):
                directive = line
                continue
            if (called := _MICROKERNEL.search(line)) and not line.lstrip().startswith("//"):
                known = places.setdefault(called[0], [])
                if directive not in known:
                    known.append(directive)
                line = line.replace(called[0], f"{called[0]}_{known.index(directive)}")
            yield f"{directive}\n{line}"

    def other(paragraph: str) -> Iterator[str]:
        if defined := _MICROKERNEL.search(paragraph.partition("\n")[0]):  # a copy for each line that calls it
            for number, directive in enumerate(places.get(defined[0], ())):
                for line in paragraph.replace(defined[0], f"{defined[0]}_{number}").splitlines():
                    yield f"{directive}\n{line}"
            return
        directive = _OWN_LINE
        for line in paragraph.splitlines():
            if line.startswith(_INLINE):
                directive, line = _NO_LINE, f"TW_NO_DEBUG {line}"
            elif line.startswith(("static ", "TW_")):
                directive = _OWN_LINE
            yield f"{directive}\n{line}"

    done = {at: "\n".join(own(text)) for at, text in enumerate(paragraphs) if "\n#line " in text}
    return "\n\n".join([_NO_DEBUG, *(done.get(at) or "\n".join(other(text)) for at, text in enumerate(paragraphs))])
