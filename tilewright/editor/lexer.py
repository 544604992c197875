"""Syntax highlighting for Pygments, which finds this through an entry point."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from tilewright.dsl.layouts import BUILTIN_LAYOUTS
from tilewright.dsl.primitives import PRIMITIVES
from tilewright.dsl.types import DType

_KEYWORDS = (
    "as",
    "assert",
    "break",
    "elif",
    "else",
    "for",
    "from",
    "if",
    "import",
    "pass",
    "require",
    "return",
    "while",
)
_WORD_OPERATORS = ("and", "in", "is", "not", "or")
_NAME = r"(?:[^\W\d]|[^\x00-\x7f])(?:\w|[^\x00-\x7f])*"
_END = r"(?!\w|[^\x00-\x7f])"
# Some words are keywords only before a name: `for kernel in range(K)` has a variable.
_A_NAME_FOLLOWS = rf"(?=[ \t]+(?!(?:{'|'.join(_KEYWORDS + _WORD_OPERATORS)}){_END}){_NAME})"
_groups: Callable[..., Any] = bygroups  # which has no annotations


class TileLexer(RegexLexer):
    """Tilewright's `.tile` files."""

    name = "Tilewright"
    aliases = ["tile", "tilewright"]  # noqa: RUF012
    filenames = ["*.tile"]  # noqa: RUF012
    mimetypes = ["text/x-tile"]  # noqa: RUF012

    tokens = {  # noqa: RUF012
        "root": [
            (r"\s+|\\\n", Whitespace),
            (r"#.*", Comment.Single),
            (r"(?s)(\"\"\"|''')(?:\\.|[^\\])*?\1", String.Doc),
            (r"\"(?:\\.|[^\"\\\n])*\"|'(?:\\.|[^'\\\n])*'", String),
            (
                rf"(kernel|fn){_A_NAME_FOLLOWS}([ \t]+)({_NAME})",
                _groups(Keyword.Declaration, Whitespace, Name.Function),
            ),
            (rf"(layout){_A_NAME_FOLLOWS}([ \t]+)({_NAME})", _groups(Keyword.Declaration, Whitespace, Name.Class)),
            (words(("const", "mut", "scratch"), suffix=_A_NAME_FOLLOWS), Keyword.Declaration),
            (words(("atomic", "parallel"), suffix=_A_NAME_FOLLOWS), Keyword),
            (rf"unchecked(?=[ \t]+parallel{_END})", Keyword),
            (r"continue(?=[ \t]*(?:#|$))", Keyword),
            (words(_KEYWORDS, suffix=_END), Keyword),
            (words(_WORD_OPERATORS, suffix=_END), Operator.Word),
            (words(("True", "False", "None", "inf", "nan", "pi"), suffix=_END), Keyword.Constant),
            (words((*DType.__members__, "int"), suffix=_END), Keyword.Type),
            (rf"(?:(?<=:)|(?<=: ))(?:float|integer|number|fn){_END}|layout(?=\()", Keyword.Type),
            (words(tuple(BUILTIN_LAYOUTS), suffix=_END), Name.Builtin),
            (words(tuple(PRIMITIVES), suffix=r"(?=[ \t]*\()"), Name.Builtin),
            (r"0[xX][0-9a-fA-F_]+", Number.Hex),
            (r"0[oO][0-7_]+|0[bB][01_]+", Number.Integer),
            (r"(?:\d[\d_]*\.[\d_]*|\.\d[\d_]*)(?:[eE][-+]?[\d_]+)?|\d[\d_]*[eE][-+]?[\d_]+", Number.Float),
            (r"\d[\d_]*", Number.Integer),
            (rf"(\.)({_NAME})", _groups(Punctuation, Name)),
            (_NAME, Name),
            (r"->|(?:\*\*|//|<<|>>|[-+*/%&|^<>=])=?|!=|~", Operator),
            (r"[][(),:.]", Punctuation),
        ]
    }
