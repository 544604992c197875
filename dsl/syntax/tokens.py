"""Splits any text into tokens, even one that does not parse, and says where spaces belong between them.

The parser has a lexer of its own, which drops comments and stops at the first mistake.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

KEYWORDS = frozenset(
    {"and", "as", "in", "is", "not", "or", "from", "import"}
    | {"assert", "break", "elif", "else", "for", "if", "pass", "require", "return", "while"}
)
# These are keywords only in some places, and are scanned as names.
SOFT_KEYWORDS = frozenset(
    {"atomic", "const", "continue", "fn", "kernel", "layout", "mut", "parallel", "scratch", "unchecked"}
)
CLOSERS = {"(": ")", "[": "]"}

_TOKEN = re.compile(
    r"""
      (?P<newline> \n )
    | (?P<continuation> \\\n )
    | (?P<comment> \#[^\n]* )
    | (?P<string> "{3} (?:\\[\s\S]|[^\\])*? "{3} | '{3} (?:\\[\s\S]|[^\\])*? '{3}
        | "(?:\\.|[^"\\\n])*"? | '(?:\\.|[^'\\\n])*'? )
    | (?P<number> 0[xX]\w* | \.?[0-9] (?:[eE][-+][0-9]|[\w.])* )
    | (?P<name> (?:\w|[^\x00-\x7f])+ )
    | (?P<opener> [(\[] )
    | (?P<closer> [)\]] )
    | (?P<operator> -> | (?:\*\*|//|<<|>>|[-+*/%&|^<>=!])=? | [^ \t\f] )
    """,
    re.VERBOSE,
)
_UNSEEN = ("newline", "continuation", "comment")


class Token(NamedTuple):
    kind: str  # a group of _TOKEN, or "keyword"
    text: str
    line: int = 0  # lines and columns count as in a Span
    column: int = 0

    @property
    def end_line(self) -> int:
        return self.line + self.text.count("\n")

    @property
    def end_column(self) -> int:
        if "\n" in self.text:
            return len(self.text) - self.text.rindex("\n")
        return self.column + len(self.text)

    @property
    def is_code(self) -> bool:
        return self.kind not in _UNSEEN

    @property
    def ends_operand(self) -> bool:
        return self.kind in ("name", "number", "string", "closer")


def scan(text: str, line: int = 1) -> Iterator[Token]:
    """`line` is the number of the text's first line."""
    line_start = 0
    for match in _TOKEN.finditer(text):
        word = match[0]
        kind = "keyword" if word in KEYWORDS else str(match.lastgroup)
        yield Token(kind, word, line, match.start() - line_start + 1)
        if "\n" in word:
            line += word.count("\n")
            line_start = match.start() + word.rindex("\n") + 1


@dataclass
class _Bracket:
    opener: str
    holds_slices: bool = False
    has_annotation: bool = False  # in the item so far
    item_start: int = 0


def spaces(tokens: Sequence[Token]) -> list[bool]:
    """Whether a space belongs before each token of one statement or expression. All must be code."""
    spaced = [at > 0 and _is_spaced(tokens, at) for at in range(len(tokens))] + [False]
    brackets = [_Bracket("")]
    for at, token in enumerate(tokens):
        inside = brackets[-1]
        if token.kind == "opener":
            holds_generics = at == 2 and tokens[0].text == "kernel" and tokens[1].kind == "name"
            brackets.append(_Bracket(token.text, token.text == "[" and not holds_generics, item_start=at + 1))
        elif token.kind == "closer" and inside.opener:
            brackets.pop()
        elif token.text == ",":
            inside.has_annotation, inside.item_start = False, at + 1
        elif token.text == ":" and inside.holds_slices:
            item = _item(tokens, inside.item_start)
            is_wide = not _is_simple_slice(item)
            if at > inside.item_start:
                spaced[at] = is_wide and tokens[at - 1].text != ":"
            else:
                spaced[at] = tokens[at - 1].text == ","
            if at + 1 < inside.item_start + len(item):
                spaced[at + 1] = is_wide and tokens[at + 1].text != ":"
        elif token.text == ":":
            inside.has_annotation = True
        elif token.text == "=" and inside.opener == "(" and not inside.has_annotation:
            spaced[at] = spaced[at + 1] = False
        elif token.text == "=" and at > 2 and tokens[0].text == "atomic" and tokens[at - 1].text in ("max", "min"):
            spaced[at] = False
    return spaced[:-1]


def is_unary(tokens: Sequence[Token], at: int) -> bool:
    return tokens[at].text in ("+", "-", "~", "*") and (at == 0 or not tokens[at - 1].ends_operand)


def _is_spaced(tokens: Sequence[Token], at: int) -> bool:
    before, token = tokens[at - 1], tokens[at]
    if before.kind == "opener" or token.kind == "closer" or token.text in (",", ":"):
        return False
    if "**" in (before.text, token.text):
        return not _is_simple_power(tokens, at if token.text == "**" else at - 1)
    if token.text == ".":
        return before.kind == "number"
    if before.text == "." or is_unary(tokens, at - 1):
        return False
    return not (token.kind == "opener" and before.ends_operand)


def _is_simple_power(tokens: Sequence[Token], at: int) -> bool:
    """`v**2` and `2**-n`, but `x[i] ** 2`."""
    exponent = tokens[at + 1 : at + 4]
    if exponent and is_unary(exponent, 0):
        exponent = exponent[1:]
    if not exponent or (len(exponent) > 1 and exponent[1].kind == "opener"):
        return False
    return tokens[at - 1].kind in ("name", "number") and exponent[0].kind in ("name", "number")


def _item(tokens: Sequence[Token], start: int) -> Sequence[Token]:
    """From `start` to the next comma or closing bracket at its own depth."""
    depth = 0
    for at in range(start, len(tokens)):
        if depth == 0 and (tokens[at].text == "," or tokens[at].kind == "closer"):
            return tokens[start:at]
        depth += (tokens[at].kind == "opener") - (tokens[at].kind == "closer")
    return tokens[start:]


def _is_simple_slice(item: Sequence[Token]) -> bool:
    """As in PEP 8: `x[a:-1]`, but `x[a + 1 : b]`."""
    return all(one.kind in ("name", "number") or one.text == ":" or is_unary(item, at) for at, one in enumerate(item))


def optional_commas(tokens: Sequence[Token]) -> set[int]:
    """The places of the commas that end a list and mean nothing, which is all but that of `(a,)`."""
    optional = set()
    is_list: list[bool] = []  # for each open bracket: whether it would be one without a last comma
    for at, token in enumerate(tokens):
        if token.kind == "opener":
            follows_name = at > 0 and (tokens[at - 1].ends_operand or tokens[at - 1].text in ("->", "import"))
            is_list.append(token.text == "[" or follows_name)
        elif token.kind == "closer" and is_list:
            if is_list.pop() and tokens[at - 1].text == ",":
                optional.add(at - 1)
        elif token.text == "," and is_list and at + 1 < len(tokens) and tokens[at + 1].kind != "closer":
            is_list[-1] = True
    return optional


@lru_cache(maxsize=4096)
def one_line(text: str) -> str:
    """Code as the formatter would write it on one line, without comments."""
    tokens = [token for token in scan(text) if token.is_code]
    dropped = optional_commas(tokens)
    tokens = [token for at, token in enumerate(tokens) if at not in dropped]
    return "".join(" " * spaced + token.text for spaced, token in zip(spaces(tokens), tokens))
