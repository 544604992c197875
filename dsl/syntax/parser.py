"""Runs Lark, and packs its tree."""

from __future__ import annotations

import io
import itertools
import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import Any

import lark
from lark.indenter import DedentError, Indenter

from tilewright.dsl import limits
from tilewright.dsl.diagnostics import ParseError, Source, Span
from tilewright.dsl.syntax import hints, store
from tilewright.dsl.syntax.tokens import SOFT_KEYWORDS
from tilewright.dsl.syntax.tree import Packed

_NAMES = frozenset({"NAME", *map(str.upper, SOFT_KEYWORDS)})  # the tokens that can be a name
_KEYWORDS_BEFORE_A_NAME = _NAMES - {"NAME", "UNCHECKED", "CONTINUE"}
_KEYWORDS_IN_BRACKETS = ("CONST", "MUT")
_ABSENT: Packed = ("", None, (), 1, 1, 1, 1)
_DEFINITION = re.compile(r"^(?:kernel|fn|layout|const|from) +\w+ *(?:[(\[=.]|import\b)", re.MULTILINE)
_ESCAPES = {"n": "\n", "t": "\t", "\n": "", "\\": "\\", '"': '"', "'": "'"}


class _Tokens(Indenter):
    """Lark's indenter, which also tells soft keywords from names and remembers enough to explain an error."""

    NL_type = "_NL"
    OPEN_PAREN_types = ["LPAR", "LSQB"]  # noqa: RUF012
    CLOSE_PAREN_types = ["RPAR", "RSQB"]  # noqa: RUF012
    INDENT_type = "_INDENT"
    DEDENT_type = "_DEDENT"
    tab_len = 8

    def process(self, stream: Iterator[lark.Token]) -> Iterator[lark.Token]:
        self.brackets: list[lark.Token] = []
        self.last = lark.Token("_NL", "", 0, 1, 1, 1, 1, 0)
        tokens: Iterator[lark.Token] = super().process(self._classify(stream))  # type: ignore[no-untyped-call]
        return tokens

    def _joined(self, stream: Iterator[lark.Token]) -> Iterator[lark.Token]:
        """Drops a line break after a keyword in brackets. The indenter would too, but only after `_classify`."""
        before = ""
        for token in stream:
            if not (token.type == "_NL" and self.brackets and before in _KEYWORDS_IN_BRACKETS):
                before = token.type
                yield token

    def _classify(self, stream: Iterator[lark.Token]) -> Iterator[lark.Token]:
        for token, following in itertools.pairwise(itertools.chain(self._joined(stream), [self.last])):
            if token.type in _KEYWORDS_BEFORE_A_NAME and following.type not in _NAMES:
                token.type = "NAME"
            if token.type == "UNCHECKED" and following.type != "PARALLEL":
                token.type = "NAME"
            starts_statement = self.last.type in ("_NL", "COLON") and not self.brackets
            if token.type == "CONTINUE" and not (starts_statement and following.type == "_NL"):
                token.type = "NAME"
            self.last = token
            yield token
            if token.type in self.OPEN_PAREN_types:
                self.brackets.append(token)
            elif token.type in self.CLOSE_PAREN_types:
                self.brackets.pop()


@cache
def _parser() -> lark.Lark:
    key = store.key("parser", lark.__version__)
    if saved := store.read(key):
        return lark.Lark.load(io.BytesIO(saved))
    parser = lark.Lark(store.grammar(), parser="lalr", lexer="basic", propagate_positions=True)
    buffer = io.BytesIO()
    parser.save(buffer)
    store.write(key, buffer.getvalue())
    return parser


def parse_packed(source: Source) -> Packed:
    """After an error, it starts again at the next definition, so as to report the errors of the others too."""
    errors: list[ParseError] = []
    text = source.text
    while len(errors) < limits.REPORTED_ERRORS:
        try:
            packed = _parse(text, source)
        except ParseError as error:
            errors.append(error)
        else:
            if not errors:
                return packed
            break
        lines_read = text.split("\n")[: errors[-1].line]
        rest = _DEFINITION.search(text, len("\n".join(lines_read)))
        if not rest:
            break
        text = "\n" * text.count("\n", 0, rest.start()) + text[rest.start() :]
    errors[0].others = tuple(errors[1:])
    raise errors[0]


def _parse(text: str, source: Source) -> Packed:
    """`text` is that of `source`, perhaps with its first lines blank."""
    parser = _parser()
    tokens = _Tokens()
    state = parser.parse_interactive("")
    try:
        for token in tokens.process(parser.lex(text)):
            if token.type == "NAME" and not token.isidentifier():
                raise _bad_name(token, source)
            state.feed_token(token)
        tree = state.feed_token(lark.Token.new_borrow_pos("$END", "", tokens.last))
    except lark.UnexpectedCharacters as error:
        raise hints.bad_character(Span(source, error.line, error.column, error.line, error.column + 1)) from None
    except lark.UnexpectedToken as error:
        bracket = _span(tokens.brackets[-1], source) if tokens.brackets else None
        found = error.token
        expected = state.accepts()  # type: ignore[no-untyped-call]
        raise hints.bad_token(found.type, _span(found, source), expected, bracket) from None
    except DedentError:
        raise hints.bad_dedent(_span(tokens.last, source)) from None
    return _pack(tree, source, 0)


def _span(place: Any, source: Source) -> Span:
    return Span(source, place.line, place.column, place.end_line, place.end_column)


def _bad_name(token: lark.Token, source: Source) -> ParseError:
    """The grammar takes anything outside ASCII for a letter, and leaves the rest to Python's rule for names."""
    offset = 0
    if token[0].isidentifier():
        offset = next(n for n, character in enumerate(token) if not f"_{character}".isidentifier())
    span = _span(token, source)
    return hints.bad_character(span._replace(column=span.column + offset, end_column=span.column + offset + 1))


def _pack(tree: Any, source: Source, depth: int) -> Packed:
    if tree is None:
        return _ABSENT
    if isinstance(tree, lark.Token):
        place: Any = tree
        return (str(tree.type), _value(tree, source), (), place.line, place.column, place.end_line, place.end_column)
    place = tree.meta
    if place.empty:
        return (str(tree.data), None, tuple(_ABSENT for _ in tree.children), 1, 1, 1, 1)
    # A level of blocks or of brackets is two levels of the tree.
    if depth > 2 * limits.NESTING:
        raise hints.too_deep(_span(place, source))
    children = tuple([_pack(child, source, depth + 1) for child in tree.children])
    return (str(tree.data), None, children, place.line, place.column, place.end_line, place.end_column)


def _value(token: lark.Token, source: Source) -> object:
    text = str(token)
    if token.type == "NAME" and not text.isascii():
        return unicodedata.normalize("NFKC", text)
    if token.type == "NUMBER":
        return _number(text, _span(token, source))
    if token.type == "STRING":
        quotes = 3 if text[:3] in ('"""', "'''") else 1
        return re.sub(r"(?s)\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), text[quotes:-quotes])
    return text


def _number(text: str, span: Span) -> int | float:
    try:
        value = float(text) if re.fullmatch(r"[0-9_]*[.eE][0-9_.eE+-]*", text) else int(text, 0)
    except ValueError:
        note = "numbers are written as in Python, with no suffix: 1, 0xff, 0.5, 1e-6"
        raise ParseError(f"{text[:40]} is not a number", span, notes=[note]) from None
    if isinstance(value, int) and value.bit_length() > limits.INTEGER_BITS:
        raise ParseError(f"this integer is over the limit of {limits.INTEGER_BITS} bits", span)
    return value
