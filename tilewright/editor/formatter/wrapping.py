"""Writes one statement, on several lines if it is too long, ends a list with a comma, or has comments inside."""

from __future__ import annotations

import itertools
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field

from tilewright.dsl.syntax.tokens import Token, is_unary, optional_commas, spaces

WIDTH = 120
INDENT = "    "
_SHORT_ITEM = 24  # a list of items no wider than this, such as the digits of an f64, fills its lines

# A long expression is broken before the operators of the first of these groups that it has.
_OPERATORS = ("or", "and", "< > <= >= == != is", "|", "^", "&", "<< >>", "+ -", "* / // %")
_BEFORE_EXPRESSION = ("if", "elif", "while", "return", "require", "assert")


@dataclass(eq=False)
class Word:
    """A token of code, with the comments that belong to it."""

    token: Token
    above: list[str] = field(default_factory=list)  # on lines of their own
    beside: str = ""  # at the end of its line
    starts_line: bool = False  # in the source
    is_spaced: bool = False
    is_unary: bool = False
    is_optional_comma: bool = False

    @property
    def text(self) -> str:
        return self.token.text

    @property
    def kind(self) -> str:
        return self.token.kind


Words = list[Word]


def wrap(tokens: list[Token], depth: int) -> list[str]:
    words = _words(tokens)
    comment, words[-1].beside = words[-1].beside, ""  # a comment at the end does not make a line too long
    lines = _statement(words, depth)
    if comment:
        lines[-1] += f"  {comment}"
    return lines


def _words(tokens: list[Token]) -> Words:
    words: Words = []
    above: list[str] = []
    for before, token in zip([tokens[0], *tokens], tokens):
        starts_line = token.line > before.end_line
        if token.kind == "comment" and (starts_line or above):
            above.append(token.text.rstrip())
        elif token.kind == "comment":
            words[-1].beside = "  ".join(filter(None, [words[-1].beside, token.text.rstrip()]))
        elif token.text == ",":  # which joins the word before it, ahead of any comments
            words.append(Word(token, beside=words[-1].beside))
            words[-2].beside = ""
        else:
            words.append(Word(token, above, starts_line=starts_line))
            above = []
    if bounds := _expression(words):
        start, stop = bounds
        while _has_needless_brackets(words[start:stop]):
            words[stop - 2].beside = words[stop - 1].beside
            del words[stop - 1], words[start]
            stop -= 2
    code = [word.token for word in words]
    optional = optional_commas(code)
    for at, (word, is_spaced) in enumerate(zip(words, spaces(code))):
        word.is_spaced, word.is_unary, word.is_optional_comma = is_spaced, is_unary(code, at), at in optional
    return words


def _expression(words: Words) -> tuple[int, int] | None:
    """Where the statement's test, or the value that it assigns or returns, starts and stops."""
    outer = list(_outside_brackets(words))
    first = words[0].text
    if first in _BEFORE_EXPRESSION:
        start = 1
    else:
        assigning = (at for at in outer if words[at].kind == "operator" and words[at].text.endswith("="))
        start = next((at + 1 for at in assigning if words[at].text not in ("==", "!=", "<=", ">=")), 0)
    if start in (0, len(words)):
        return None
    ends = (",",) if first in ("require", "assert") else (":", "if")
    return start, next((at for at in outer if at > start and words[at].text in ends), len(words))


def _has_needless_brackets(words: Words) -> bool:
    if words[0].text != "(" or _pairs(words)[0] != (0, len(words) - 1) or len(words) == 2 or _has_comments(words):
        return False
    inner = words[1:-1]
    return not any(inner[at].text in (",", "else") for at in _outside_brackets(inner))


def _statement(words: Words, depth: int) -> list[str]:
    if _fits(words, depth):
        return [_line(words, depth)]
    is_loop = words[0].text == "for" or (words[0].text in ("parallel", "unchecked") and words[-1].text == ":")
    if (is_loop or words[0].text in ("require", "assert")) and not _must_break(words):
        # The grammar has no brackets around these lists. A header's later lines stand apart from its block.
        rows = _filled(_items(words), depth, depth + (2 if is_loop else 1))
        if all(_fits(row, level) for row, level in rows):
            return " \\\n".join(_line(row, level) for row, level in rows).split("\n")
    return _broken(_bracketed(words, depth), depth)


def _filled(items: list[Words], depth: int, later_depth: int) -> list[tuple[Words, int]]:
    """As many items to a row as leave room for a backslash."""
    rows = [(items[0], depth)]
    for item in items[1:]:
        row, level = rows[-1]
        if _width(_line(row + item, level) + " \\") <= WIDTH:
            rows[-1] = (row + item, level)
        else:
            rows.append((item, later_depth))
    return rows


def _bracketed(words: Words, depth: int) -> Words:
    """Adds the brackets inside which a long expression, or a long list of imports, can be broken."""
    bounds = _expression(words)
    if words[0].text == "from":
        bounds = next(at + 1 for at, word in enumerate(words) if word.text == "import"), len(words)
    if bounds is None or _is_short(words, depth):
        return words
    start, stop = bounds
    inner = words[start:stop]
    pairs = _pairs(inner)
    if not _has_separators(inner):
        has_own = pairs and (pairs[0][0] == 0 or _is_short(words[: start + pairs[-1][0] + 1], depth))
        if has_own or len(inner) == 1 or not _is_short(inner, depth + 1):
            return words
    opener, closer = Word(Token("opener", "("), is_spaced=True), Word(Token("closer", ")"))
    return [*words[:start], opener, *inner, closer, *words[stop:]]


def _broken(words: Words, depth: int) -> list[str]:
    """Opens one pair of brackets. The words may start with a closer and end with an opener, from an earlier break."""
    pair = None if _fits(words, depth) else _pair_to_open(words, depth)
    if pair is None:
        return _lines_between_comments(words, depth)
    start, stop = pair
    head, body, tail = words[: start + 1], words[start + 1 : stop], words[stop:]
    above, tail[0].above = tail[0].above, []
    inner = [*_body(body, depth + 1), *(INDENT * (depth + 1) + comment for comment in above)]
    return [*_broken(head, depth), *inner, *_broken(tail, depth)]


def _pair_to_open(words: Words, depth: int) -> tuple[int, int] | None:
    pairs = [
        (start, stop) for start, stop in _pairs(words) if stop > start + 1 or _has_comments(words[start : stop + 1])
    ]
    for start, stop in pairs:
        if _must_break(words[start : stop + 1]):
            return start, stop
    if bounds := _expression(words):
        # The value is broken rather than a store's condition, and one of several targets never is.
        later = [pair for pair in pairs if pair[0] >= bounds[0]]
        if later or len(pairs) > 1:
            pairs = [pair for pair in later if pair[0] < bounds[1]] or later
    fitting = [pair for pair in pairs if _is_short(words[: pair[0] + 1], depth)]
    if fitting and words[0].text == "kernel":
        return max(fitting, key=lambda pair: pair[1] - pair[0])
    if fitting:
        return fitting[-1]
    return pairs[0] if pairs else None


def _body(words: Words, depth: int) -> list[str]:
    """What stands between a pair of opened brackets."""
    if not words:
        return []
    items = _items(words)
    if len(items) == 1:
        return _item(words, depth)
    if words[-1].text == "," and words[0].starts_line:
        rows = _rows_as_written(items)
    elif words[-1].text == ",":
        rows = items
    elif _fits(words, depth):
        return _lines_between_comments(words, depth)
    else:
        comma = Word(Token("operator", ","), beside=words[-1].beside)
        words[-1].beside = ""
        rows = [[*words, comma]]
    lines = []
    for row in rows:
        for part in [row] if _fits(row, depth) else _shorter_rows(row, depth):
            lines += _item(part, depth)
    return lines


def _shorter_rows(row: Words, depth: int) -> list[Words]:
    items = _items(row)
    is_declared = any(word.text == ":" for word in row)
    if is_declared or _must_break(row) or any(_width(_line(item, 0)) > _SHORT_ITEM for item in items):
        return items
    return [row for row, _ in _filled(items, depth, depth)]


def _rows_as_written(items: list[Words]) -> list[Words]:
    """Items that share a line of a list that ends with a comma stay together, as in a table."""
    rows: list[Words] = []
    for item in items:
        if item[0].starts_line:
            rows.append([])
        rows[-1] += item
    return rows


def _item(words: Words, depth: int) -> list[str]:
    is_named = any(words[at].text in (":", "=") for at in _outside_brackets(words))
    places = [] if _fits(words, depth) or is_named else _operators(words)
    # The author's own breaks may show how the terms belong together.
    places = [at for at in places if words[at].starts_line] or places
    parts = [words[start:stop] for start, stop in itertools.pairwise([0, *places, len(words)])]
    if len(parts) == 1:
        return _broken(words, depth)
    return [line for part in parts for line in _item(part, depth)]


def _items(words: Words) -> list[Words]:
    """Each with the comma after it."""
    stops = [at + 1 for at in _outside_brackets(words) if words[at].text == "," and at + 1 < len(words)]
    return [words[start:stop] for start, stop in itertools.pairwise([0, *stops, len(words)])]


def _operators(words: Words) -> list[int]:
    """The places of the operators that bind least tightly."""
    outer = [at for at in _outside_brackets(words) if at > 0 and not words[at].is_unary]
    for group in _OPERATORS:
        if places := [at for at in outer if words[at].text in group.split()]:
            return places
    return []


def _has_separators(words: Words) -> bool:
    return len(_items(words)) > 1 or bool(_operators(words))


def _outside_brackets(words: Words) -> Iterator[int]:
    """The places of the words that no pair of brackets among these words encloses."""
    start = 0
    for opener, closer in _pairs(words):
        yield from range(start, opener + 1)
        start = closer
    yield from range(start, len(words))


def _pairs(words: Words) -> list[tuple[int, int]]:
    """The places of the outermost pairs of brackets."""
    pairs, opened = [], []
    for at, word in enumerate(words):
        if word.kind == "opener":
            opened.append(at)
        elif word.kind == "closer" and opened:
            start = opened.pop()
            if not opened:
                pairs.append((start, at))
    return pairs


def _has_comments(words: Words) -> bool:
    """Between the first word and the last."""
    return any(word.beside for word in words[:-1]) or any(word.above for word in words[1:])


def _must_break(words: Words) -> bool:
    return _has_comments(words) or any(word.is_optional_comma for word in words[:-1])


def _fits(words: Words, depth: int) -> bool:
    return not _must_break(words) and _is_short(words, depth)


def _is_short(words: Words, depth: int) -> bool:
    """Leaves out the commas that breaking adds, so that a second run decides as the first did."""
    kept = [word for word in words[:-1] if not word.is_optional_comma] + words[-1:]
    return _width(_line(kept, depth).partition("\n")[0]) <= WIDTH


def _width(line: str) -> int:
    """In a terminal's cells: an accent takes none, and a Chinese character two."""
    if line.isascii():
        return len(line)
    letters = (letter for letter in line if not unicodedata.combining(letter))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in letters)


def _line(words: Words, depth: int) -> str:
    return INDENT * depth + words[0].text + "".join(" " * word.is_spaced + word.text for word in words[1:])


def _lines_between_comments(words: Words, depth: int) -> list[str]:
    starts = [at for at in range(1, len(words)) if words[at].above or words[at - 1].beside]
    lines = []
    for start, stop in itertools.pairwise([0, *starts, len(words)]):
        lines += [INDENT * depth + comment for comment in words[start].above]
        lines.append("  ".join(filter(None, [_line(words[start:stop], depth), words[stop - 1].beside])))
    return lines
