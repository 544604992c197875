"""Groups tokens into statements. A block's header counts as one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tilewright.dsl.syntax.tokens import CLOSERS, Token, scan

_TAB_COLUMNS = 8  # as the parser counts them


class Statement(NamedTuple):
    """One logical line, or a comment on a line of its own."""

    tokens: list[Token]  # with comments, and without line ends
    indent: int
    start_line: int  # before `line` if it begins with a backslash

    @property
    def code(self) -> list[Token]:
        return [token for token in self.tokens if token.is_code]

    @property
    def line(self) -> int:
        return self.tokens[0].line

    @property
    def end_line(self) -> int:
        return self.tokens[-1].end_line


def statements(text: str, first_line: int = 1, half_written: bool = False) -> Iterator[Statement]:
    """If `half_written`, a bracket that is never closed ends where the indentation says that a statement starts."""
    lines = text.split("\n")
    tokens = list(scan(text, first_line))

    def indent_at(token: Token) -> int:
        line = lines[token.line - first_line]
        margin = line[: len(line) - len(line.lstrip(" \t"))]
        return margin.count(" ") + margin.count("\t") * _TAB_COLUMNS

    start = 0
    while start < len(tokens):
        indent = indent_at(tokens[start])
        stop = _end(tokens, start)
        if half_written and unclosed(tokens[start:stop]):
            ends = (at for at in range(start, stop - 1) if tokens[at].kind == "newline" and tokens[at + 1].is_code)
            ends = (at for at in ends if tokens[at + 1].kind != "closer")
            stop = next(
                (at for at in ends if _starts_statement(tokens, at + 1, indent_at(tokens[at + 1]) - indent)), stop
            )
        if found := [token for token in tokens[start:stop] if token.is_code or token.kind == "comment"]:
            yield Statement(found, indent, tokens[start].line)
        start = stop + 1


def _end(tokens: list[Token], start: int) -> int:
    depth = 0
    for at in range(start, len(tokens)):
        kind = tokens[at].kind
        if kind == "newline" and depth <= 0:
            return at
        depth += (kind == "opener") - (kind == "closer")
    return len(tokens)


def _starts_statement(tokens: list[Token], at: int, deeper_by: int) -> bool:
    """Whether a line inside an open bracket is more likely a statement than the rest of the list."""
    if deeper_by <= 0:
        return True
    first, *rest = tokens[at : _end(tokens, at)]
    if first.text in ("for", "if", "parallel", "unchecked", "while", "require", "assert", "return", "scratch"):
        return True
    code = [token for token in rest if token.is_code]
    assigns = any(token.text.endswith("=") and not unclosed(code[:place]) for place, token in enumerate(code))
    return assigns and code[-1].text != "," and code[0].text != ":"


def unclosed(tokens: list[Token]) -> list[int]:
    """The places of the brackets that are still open after these tokens, from the outermost."""
    opened: list[int] = []
    for at, token in enumerate(tokens):
        if token.text in CLOSERS:
            opened.append(at)
        elif token.kind == "closer" and opened:
            opened.pop()
    return opened
