"""Parses a file that may be half-written. Each definition is parsed on its own, so a keystroke costs only one.

A statement that does not parse is cut short until it does. All that is kept stays at its line and column.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tilewright.dsl import limits, syntax
from tilewright.dsl.diagnostics import ParseError, Source, TileError
from tilewright.dsl.syntax import Node
from tilewright.dsl.syntax.parser import parse_packed
from tilewright.dsl.syntax.tokens import CLOSERS, Token
from tilewright.dsl.syntax.tree import Packed
from tilewright.editor.statements import Statement, statements, unclosed

# Each attempt is a parse, so these bound the time that a keystroke can take.
_MOST_REPAIRS = 4  # in one definition, after which the rest of it is dropped
_MOST_CUTS = 6  # of one statement, back from its mistake


class Parsed(NamedTuple):
    source: Source  # the mended text, which is the tree's
    packed: Packed
    statements: list[Statement]  # as they are written
    errors: list[TileError]
    damaged: frozenset[int]  # the first line of each statement that was changed

    @property
    def tree(self) -> Node:
        return Node(self.packed, self.source)


class _Piece(NamedTuple):
    """A top-level statement with its block. Its lines count from 1."""

    text: str
    definitions: tuple[Packed, ...]
    damaged: frozenset[int]


def recover(source: Source) -> Parsed:
    if len(source.text) > limits.SOURCE_CHARACTERS:
        return Parsed(source, ("start", None, (), 1, 1, 1, 1), [], _errors(source), frozenset())
    written = list(statements(source.text, half_written=True))
    lines = source.text.split("\n")[:-1]
    starts = sorted({0, *(one.start_line - 1 for one in written if one.indent == 0 and one.code)})
    texts = ["\n".join(lines[start:stop]) + "\n" for start, stop in itertools.pairwise([*starts, len(lines)])]
    pieces = [_piece(text) for text in texts]

    damaged = frozenset(start + line for start, piece in zip(starts, pieces) for line in piece.damaged)
    errors = _errors(Source(source.name, _only_damaged(texts, pieces))) if damaged else []
    definitions = tuple(_moved(one, start) for start, piece in zip(starts, pieces) for one in piece.definitions)
    mended = Source(source.name, "".join(piece.text for piece in pieces))
    return Parsed(mended, ("start", None, definitions, 1, 1, len(lines) + 1, 1), written, errors, damaged)


def parse(source: Source) -> Node:
    """As `syntax.parse`, but quick for a text that is much like a recent one."""
    parsed = recover(source)
    if parsed.errors:
        raise parsed.errors[0]
    return parsed.tree


def _only_damaged(texts: list[str], pieces: list[_Piece]) -> str:
    """A text with the file's own syntax errors. The parser may run into the piece after a damaged one."""
    kept = []
    for at, text in enumerate(texts):
        is_needed = any(piece.damaged for piece in pieces[max(at - 1, 0) : at + 1])
        kept.append(text if is_needed else "\n" * text.count("\n"))
    return "".join(kept)


def _errors(source: Source) -> list[TileError]:
    try:
        syntax.parse(source)
    except ParseError as error:
        return [error, *error.others]
    return []


def _moved(node: Packed, lines: int) -> Packed:
    kind, value, children, line, column, end_line, end_column = node
    if (end_line, end_column) == (1, 1):  # an absent or empty part, which has no place
        return node
    moved = tuple([_moved(child, lines) for child in children]) if children else ()
    return kind, value, moved, line + lines, column, end_line + lines, end_column


@lru_cache(maxsize=1024)
def _piece(text: str) -> _Piece:
    damaged: set[int] = set()
    for repairs in itertools.count():
        try:
            return _Piece(text, parse_packed(Source("", text))[2], frozenset(damaged))
        except ParseError as error:
            text, line = _repair(text, error, damaged, gives_up=repairs >= _MOST_REPAIRS)
            damaged.add(line)
    raise AssertionError("count() does not end")


def _repair(text: str, error: ParseError, damaged: set[int], gives_up: bool) -> tuple[str, int]:
    """The text with one statement changed, and that statement's line."""
    assert error.span
    lines = text.split("\n")
    found = [one for one in statements(text, half_written=True) if one.code]
    if not found:
        return "\n" * text.count("\n"), 1
    has_block = [after.indent > one.indent for one, after in itertools.pairwise(found)] + [False]
    at = max(sum(one.line <= error.span.line for one in found) - 1, 0)
    if at > 0 and found[at - 1].code[-1].text == ":" and not has_block[at - 1]:
        at -= 1
    culprit = found[at]
    start, stop = culprit.line - 1, culprit.end_line

    mended = ""
    if gives_up and len(damaged) > 2 * _MOST_REPAIRS:
        start, stop = 0, len(lines) - 1
    elif gives_up and culprit.code[-1].text != ":":
        stop = len(lines) - 1
    elif culprit.line not in damaged:
        attempts = _attempts(culprit, lines, (error.span.line, error.span.column), has_block[at])
        mended = next((one for one in attempts if _parses(one, culprit.indent, has_block[at])), "")
    rows = mended.split("\n")
    lines[start:stop] = rows + [""] * (stop - start - len(rows))
    return "\n".join(lines), culprit.line


def _attempts(statement: Statement, lines: list[str], mistake: tuple[int, int], has_block: bool) -> Iterator[str]:
    """Texts that could stand for a statement, those that keep the most of it first."""
    code, first = statement.code, statement.line - 1
    if statement.line < mistake[0] < statement.end_line:  # one line of a long list
        yield "\n".join([*lines[first : mistake[0] - 1], "", *lines[mistake[0] : statement.end_line]])
    before = sum((token.line, token.column) < mistake for token in code)
    if before < len(code) and code[before].kind == "opener":  # the mistake is that it is not closed
        before = len(code)
    for count in range(before, max(before - _MOST_CUTS, 0), -1):
        yield from _finished(code[:count], lines, has_block)
    # Then only the start: what it calls, assigns or defines.
    for count in [at + 1 for at, token in enumerate(code[: max(before - _MOST_CUTS, 0)]) if token.text == "("][:1]:
        yield from _finished(code[:count], lines, has_block)
    if statement.indent:
        yield lines[first][: code[0].column - 1] + ("if True:" if has_block else "pass")


def _finished(code: list[Token], lines: list[str], has_block: bool) -> Iterator[str]:
    """The first tokens of a statement, with the brackets and the colon that they need."""
    kept = lines[code[0].line - 1 : code[-1].end_line]
    kept[-1] = kept[-1][: code[-1].end_column - 1]
    text = "\n".join(kept) + "".join(CLOSERS[code[at].text] for at in reversed(unclosed(code)))
    if has_block:
        yield f"{text}:"
        return
    yield text
    if code[0].text in ("kernel", "fn", "if", "elif", "else", "for", "while", "parallel", "unchecked"):
        yield f"{text}: pass"


def _parses(statement: str, indent: int, has_block: bool) -> bool:
    text = statement
    if indent:
        text = f"fn f():\n if True: pass\n {statement.lstrip()}"  # after an `if`, for the sake of `else`
    try:
        parse_packed(Source("", text + (" pass\n" if has_block else "\n")))
    except ParseError:
        return False
    return True
