"""C text under construction: nested scopes that can still take lines, and names that are safe in C."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from tilewright.backends.c.emit import c
from tilewright.dsl.diagnostics import Span

_RESERVED = frozenset(
    re.findall(
        r"\w+",
        """alignas alignof asm auto bool break case char const constexpr continue default defined do double else enum
        extern false float for goto if inline int long nullptr register restrict return short signed sizeof static
        static_assert struct switch thread_local true typedef typeof typeof_unqual union unsigned void volatile while
        linux unix i386 errno stdin stdout stderr math_errhandling sched_priority si_pid sa_handler
        worker env tensors geometry scalars""",
    )
)
IDENTIFIER = re.compile(r"[A-Za-z_]\w*")


class Scope:
    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.lines: list[str] = []
        self.declared: dict[str, str] = {}  # the C type of each name
        self.open = True


class Code:
    def __init__(self, line_directives: bool) -> None:
        self.scopes = [Scope(0)]
        self.line_directives = line_directives
        self._taken: dict[str, int] = {}
        self._span: Span | None = None

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    def name(self, wanted: str) -> c.Token:
        """A new identifier that looks like `wanted`, and is no keyword, macro or helper."""
        plain = unicodedata.normalize("NFKD", wanted).encode("ascii", "ignore").decode()
        stem = re.sub(r"\W", "_", plain).strip("_")[:40] or "t"
        if stem[0].isdigit() or stem.lower().startswith("tw_"):
            stem = f"v{stem}"
        if stem in _RESERVED or stem.endswith("_t") or (len(stem) > 2 and not re.search("[a-z]", stem)):
            stem += "_"
        name = stem
        while name in self._taken:
            self._taken[stem] += 1
            name = f"{stem}{'' if stem == 't' else '_'}{self._taken[stem]}"
        self._taken[name] = 1
        return c.Token(name)

    def line(self, text: str) -> None:
        if self.line_directives and self._span:
            self.scope.lines.append(f'#line {self._span.line} "{_escaped(self._span.source.name)}"')
        self.scope.lines.append(text)

    def source_line(self, span: Span) -> None:
        """Shows the line that the following code comes from, unless it was just shown."""
        same = self._span is not None and (self._span.line, self._span.source) == (span.line, span.source)
        self._span = span
        if not same:
            # A trailing backslash, also as a trigraph, would swallow the next line.
            text = re.sub(r"[^ -~]|\\|\?(?=\?)", " ", span.line_text).strip()[:160]
            self.scope.lines.append(f"// {span.line}: {text}")

    def do(self, expression: c.Expr) -> None:
        self.line(f"{c.show(expression)};")

    def assign(self, place: c.Expr, value: c.Operand) -> None:
        self.do(c.binary("=", place, value))

    def declare(self, ctype: str, wanted: str, initial: c.Operand | None = None, mutable: bool = False) -> c.Token:
        name = self.name(wanted)
        qualifier = "" if mutable or ctype.endswith("*") else "const "
        head = qualifier + declaration(ctype, name.text)
        self.line(f"{head};" if initial is None else f"{head} = {c.show(initial)};")
        self.scope.declared[name.text] = ctype
        return name

    def array(self, element: str, wanted: str, length: int, zeroed: bool = False) -> c.Token:
        name = self.name(wanted)
        self.line(f"{element} {name.text}[{length}] __attribute__((aligned(64))){' = {0}' if zeroed else ''};")
        self.scope.declared[name.text] = f"{element} *"
        return name

    @contextmanager
    def detached(self) -> Iterator[Scope]:
        """A scope whose lines the caller places."""
        scope = Scope(len(self.scopes))
        self.scopes.append(scope)
        yield scope
        self.scopes.pop().open = False

    @contextmanager
    def block(self, header: str | None) -> Iterator[Scope]:
        """Lines hoisted while it is open land before it. With no header it only limits hoisting, and has no braces."""
        with self.detached() as scope:
            yield scope
        if header is None:
            self.scope.lines += scope.lines
            self.scope.declared |= scope.declared
        else:
            self.line(f"{header} {{".lstrip())
            self.scope.lines += [*indented(scope.lines), "}"]

    def when(self, condition: c.Expr) -> AbstractContextManager[Scope]:
        return self.block(f"if ({c.show(condition)})")

    def loop(
        self, counter: c.Token, start: c.Operand | None, test: c.Expr, step: c.Operand, pragma: str = ""
    ) -> AbstractContextManager[Scope]:
        """With no `start`, the counter is a variable that exists already."""
        first = "" if start is None else f"int64_t {counter.text} = {c.show(start)}"
        return self.block(f"{pragma}for ({first}; {c.show(test)}; {c.show(c.binary('+=', counter, step))})")

    @contextmanager
    def at(self, scope: Scope) -> Iterator[None]:
        """Writes at the end of an outer scope."""
        inner = self.scopes[scope.depth + 1 :]
        del self.scopes[scope.depth + 1 :]
        yield
        self.scopes += inner


def declaration(ctype: str, name: str) -> str:
    return f"{ctype}{name}" if ctype.endswith("*") else f"{ctype} {name}"


def indented(lines: list[str]) -> list[str]:
    return [line if line.startswith("#") else f"    {line}" for line in lines]


def _escaped(text: str) -> str:
    data = text.encode("utf-8", "replace")
    return "".join(chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in data)
