"""Lays out a file in the one standard way. This file places statements and comments, and `wrapping.py` breaks lines."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

from tilewright.dsl import syntax
from tilewright.dsl.diagnostics import Source, TileError
from tilewright.dsl.syntax import Node
from tilewright.dsl.syntax.tokens import Token
from tilewright.editor.formatter.wrapping import INDENT, wrap
from tilewright.editor.statements import Statement, statements

_DIRECTIVE = re.compile(r"#\s*fmt:\s*(on|off|skip)\s*$")


def format_text(text: str, name: str = "<string>", parse: Callable[[Source], Node] = syntax.parse) -> str:
    """Keeps a byte order mark and the kind of line ending. Text that does not parse is a `ParseError`."""
    source = Source(name, syntax.normalise(text))
    before = parse(source)
    formatted = "".join(f"{line}\n" for line in _Writer(source.text).lines())
    if formatted != source.text and _meaning(parse(Source(name, formatted or "\n"))) != _meaning(before):
        raise TileError(f"formatting would change the meaning of {name}", notes=["this is a fault in Tilewright"])
    ending = re.search(r"\r\n|\r|\n", text)
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    return mark + formatted.replace("\n", ending[0] if ending else "\n")


def _meaning(node: Node, is_statement: bool = True) -> Any:
    """A tree without its places, and without the spacing of its docstrings."""
    if node.kind == "STRING" and is_statement:
        return "".join(node.value.split())
    holds_statements = node.kind in ("start", "effect")
    return node.kind, repr(node.value), [_meaning(child, holds_statements) for child in node]


class _Writer:
    def __init__(self, text: str) -> None:
        self.source_lines = text.split("\n")
        self.statements = list(statements(text))
        self.indents = [0]  # of the open blocks, as they are written
        self.output: list[str] = []
        self.last_line = 0  # of the source, that has been written
        self.last_depth = 0
        self.block_starts = True
        self.is_off = False

    def lines(self) -> list[str]:
        comments: list[Statement] = []
        for statement in self.statements:
            if statement.code:
                self._write(comments, statement)
                comments = []
            else:
                comments.append(statement)
        for comment, depth in zip(comments, self._comment_depths(comments, 0)):
            self._comment(comment, depth)
        return self.output

    def _write(self, comments: list[Statement], statement: Statement) -> None:
        if statement.indent > self.indents[-1]:
            self.indents.append(statement.indent)
        depth = sum(indent < statement.indent for indent in self.indents)
        # A blank line stands before a routine, or before the comments that touch it.
        parted_at = None
        if depth == 0 and statement.code[0].text in ("kernel", "fn"):
            parted_at = statement.line
        depths = list(self._comment_depths(comments, depth))
        for comment, comment_depth in zip(reversed(comments), reversed(depths)):
            if comment.line + 1 == parted_at and comment_depth == 0:
                parted_at = comment.line
        for comment, comment_depth in zip(comments, depths):
            self._comment(comment, comment_depth, comment.line == parted_at)
        del self.indents[depth + 1 :]

        self._start(statement, depth, statement.line == parted_at)
        self.block_starts = statement.code[-1].text == ":"
        header, body = _header_and_body(statement.tokens)
        if self.is_off or _directive(statement.tokens[-1]) == "skip":
            self._copy(statement, depth)
        else:
            self.output += _statement_lines(header, depth)
            if body:
                self.output += _statement_lines(body, depth + 1)
        if body:
            self.last_depth += 1

    def _comment_depths(self, comments: list[Statement], next_depth: int) -> Iterator[int]:
        """A comment stays in the block that its own indentation puts it in, if the code around it allows that."""
        depth = len(self.indents) - 1
        for comment in comments:
            while depth > next_depth and comment.indent < self.indents[depth]:
                depth -= 1
            yield depth

    def _comment(self, comment: Statement, depth: int, is_parted: bool = False) -> None:
        self._start(comment, depth, is_parted)
        self.block_starts = False
        self.output.append(INDENT * depth + comment.tokens[0].text.rstrip())
        if (directive := _directive(comment.tokens[0])) in ("on", "off"):
            self.is_off = directive == "off"

    def _start(self, statement: Statement, depth: int, is_parted: bool) -> None:
        """Writes the blank line before a statement, if it gets one."""
        had_blank = any(not line.strip() for line in self.source_lines[self.last_line : statement.line - 1])
        ends_routine = depth == 0 and self.last_depth > 0
        if (had_blank or is_parted or ends_routine) and not self.block_starts:
            self.output.append("")
        self.last_line, self.last_depth = statement.end_line, depth

    def _copy(self, statement: Statement, depth: int) -> None:
        first, *rest = self.source_lines[statement.line - 1 : statement.end_line]
        self.output += [INDENT * depth + first.lstrip(" \t\f"), *rest]


def _directive(token: Token) -> str | None:
    match = _DIRECTIVE.search(token.text) if token.kind == "comment" else None
    return match[1] if match else None


def _header_and_body(tokens: list[Token]) -> tuple[list[Token], list[Token]]:
    """Parts a block that is written on its header's line. Any other statement is all header."""
    first, following = tokens[0], tokens[1:2]
    is_soft = first.text in ("kernel", "fn", "parallel", "unchecked") and any(one.kind == "name" for one in following)
    if not is_soft and first.text not in ("if", "elif", "else", "for", "while"):
        return tokens, []
    depth = 0
    for at, token in enumerate(tokens):
        depth += (token.kind == "opener") - (token.kind == "closer")
        if token.text == ":" and depth == 0 and any(one.is_code for one in tokens[at + 1 :]):
            return tokens[: at + 1], tokens[at + 1 :]
    return tokens, []


def _statement_lines(tokens: list[Token], depth: int) -> list[str]:
    tokens = [_requoted(token) if token.kind == "string" else token for token in tokens]
    first, *rest = tokens
    if first.kind == "string" and not any(token.is_code for token in rest):
        text = _docstring(first.text, INDENT * depth)
        return ["  ".join([INDENT * depth + text, *(comment.text.rstrip() for comment in rest)])]
    return wrap(tokens, depth)


def _requoted(string: Token) -> Token:
    if '"' in string.text:
        return string
    quotes = 3 if string.text.startswith("'''") else 1
    return string._replace(text='"' * quotes + string.text[quotes:-quotes] + '"' * quotes)


def _docstring(text: str, margin: str) -> str:
    """Moves the later lines with the first, and drops spaces at their ends."""
    first, *rest = text.split("\n")
    if not rest:
        return text
    quotes = text[:3]
    is_closed_alone = rest[-1].strip() == quotes
    if is_closed_alone:
        rest.pop()
    # The marks keep blank lines at the ends, which `cleandoc` would drop.
    body = inspect.cleandoc("\n".join(["mark", *rest, " " * len(text.expandtabs()) + "mark"])).split("\n")[1:-1]
    lines = [first, *(margin + line for line in body), *([margin + quotes] if is_closed_alone else [])]
    # A backslash must not come to stand at a line's end, where it would join two lines.
    return "\n".join(line if line.rstrip(" \t").endswith("\\") else line.rstrip(" \t") for line in lines)
