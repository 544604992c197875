"""Syntax errors in the user's terms: most are habits from Python, NumPy, Triton or C."""

from __future__ import annotations

import re
import unicodedata

from tilewright.dsl import limits
from tilewright.dsl.diagnostics import Label, ParseError, Span

_CONTEXT = 200  # characters on each side of a mistake that the patterns see, so that a long line is not slow
_KERNEL = "write `kernel name(x: f32[N]) -> (y: f32[N]):`"
_ELSE = "`else` takes one load on its left and one operand on its right"

# A pattern for the line, with § where the parser stopped; the cause; the fix. The first match is taken.
_HABITS = (
    (r"^\s*§?def\b", "there is no `def`", f"{_KERNEL}, or `fn name(v):` for an inlined helper"),
    (r"^\s*§@", "there are no decorators", f"drop this line and {_KERNEL}"),
    (r"§@", "there is no `@` operator", "name the axis to sum over: dot(a[i, k], b[k, j], k)"),
    (r"^\s*§import\b", "there is no plain `import`", "builtins need none; `from helpers import f` reads helpers.tile"),
    (r"^from\b.*import\s*§\*", "`import *` is not supported", "list the names: from helpers import silu, gelu"),
    (r"^from\s*§\.", "an import has no leading dot", "`from helpers import f` reads helpers.tile beside this file"),
    (r"\blambda\b.*§", "there is no `lambda`", "define `fn name(v): return ...` at the top level and pass its name"),
    (r"^\s*else\s+§if\b", "`else if` is one word", "write `elif`"),
    (r"^\s*(with|try|class|raise|del|global|yield)\b.*§", "there is no `{0}` statement", "see the language reference"),
    (r"^\s+§?(kernel|fn|layout|const|from)\s+§?\w", "`{0}` belongs at the top level", "move it out of this block"),
    (r"^\s*(?:let|var|int|float|auto)\s+§\w", "a variable needs no keyword", "write `v = 0.0`, or `v: f32[i] = 0`"),
    (r"^§\w+\s*=", "a top-level value is a constant", "write `const NAME = ...`"),
    (r"^const\s+\w+\s*§:", "a constant takes no type", "write `const NAME = 64`"),
    (r"^fn\b[^)]*§:|^fn\b.*§(?:->|\[)", "a fn takes no types", "it is checked where it is inlined: `fn name(a, b):`"),
    (r"^kernel\b.*->\s*§", "outputs have names, in parentheses", "write `-> (y: f32[N]):`"),
    (r"^kernel\b.*->\s*\(\w+§\[", "outputs have names", "write `-> (y: f32[N]):`"),
    (r"^kernel\b.*[(,]\s*\w+\s*§[,)=]", "a kernel's parameter needs a type", "write `x: f32[N]`, or `n: int`"),
    (r":\s*tl§\.", "types need no `tl.`", "write `x: f32[N]` for a pointer, and `n: const int` for a constexpr"),
    (r"\|\s*None\s+§in\b", "the layout comes before `| None`", "write `x: f32[N, C] in RowMajor | None = None`"),
    (r"\[[^\]]*§\.\s*\.\.", "there is no `...`", "`x: f32[*B, C]` sees any leading axes as one axis of size B"),
    (r"\[[^\]]*:[^\],]*§:", "a slice has no step", "index with an axis: `i = axis(N // 2)`, then x[2 * i]"),
    (r"\]\s*§(max|min)\s*=", "only `atomic` takes `{0}=`", "write `atomic` before it, or use maximum or minimum"),
    (
        r"^\s*(?:for|(?:unchecked\s+)?parallel)\s+\w+\s*§,",
        "each loop variable has its own range",
        "write `i in tiles(M), j in tiles(N)`",
    ),
    (r"^\s*parallel\s+§for\b", "`parallel` stands in place of `for`", "write `parallel i in tiles(N):`"),
    (r"^\s*unchecked\s+§for\b", "only a `parallel` is checked for races", "drop `unchecked`"),
    (r"^\s*for\s*§\(", "loops are written as in Python", "write `for k in range(K):`"),
    (r"\S\s*§for\b", "there are no comprehensions", "compute over an axis: `k = axis(K)`, then sum(x[k], k)"),
    (r"\bif\b.*§else\b|§if\b.*\belse\b", "there is no conditional expression", "write where(condition, a, b)"),
    (r"\S\s*§else\b", _ELSE, "put it in parentheses: (x[i] else 0)"),
    (r"\]\s*else\s+[^§]+§[-+*/%<>&|^]", _ELSE, "put it in parentheses: (x[i] else 0) + 1"),
    (r"^\s*§(elif|else)\b", "this `{0}` follows no `if`", "line it up with its `if`"),
    (r"^\s*(?:if|elif|while|require|assert)\b.*§=", "`=` assigns", "compare with `==`"),
    (r"^\s*atomic\b.*§=", "`atomic` accumulates", "write `atomic y[i] += v`"),
    (r"^\s*scratch\b.*§=", "scratch takes no value", "it starts as zeros; store into it on the next line"),
    (r"=.*§=(?!=)", "a statement has one `=`", "write `a, b = 0, 0`, or two statements"),
    (r"^\s+\w+\s*:\s*\w+(?:\[.*\])?\s*§$", "a variable needs a first value", "add `= 0`; or declare it with `scratch`"),
    (r"&§&|\|§\||§!", "logic is written in words", "use `and`, `or` and `not`"),
    (r"\+\+\s*§$|--\s*§$", "there is no `++` or `--`", "write `n += 1`"),
    (r"^\s*§//", "comments start with `#`", "`//` is floor division"),
    (r"§;", "there are no semicolons", "put each statement on a line of its own"),
    (r"§[{}]", "there are no braces", "a block is indented after a `:`, as in Python"),
    (r"\bf§[\"']", "there are no f-strings", 'pass the values one by one: print("v is", v)'),
    (r"§[\"']", "this string is never closed", "end it with the quotes that it starts with"),
    (r"\bis\s+(?:not\s+)?§", "`is` only tests for None", "compare with `==`"),
    (r"§(?:not\s+)?in\s+[(\[]", "there is no `in` test", "compare with `==`, and join with `or`"),
)

_SPELLINGS = {
    "COLON": "`:`",
    "RPAR": "`)`",
    "RSQB": "`]`",
    "LPAR": "`(`",
    "LSQB": "`[`",
    "COMMA": "`,`",
    "EQUAL": "`=`",
    "IN": "`in`",
    "IMPORT": "`import`",
    "NONE": "`None`",
    "NAME": "a name",
    "STRING": "a string",
    "_NL": "the end of the line",
}


def bad_character(span: Span) -> ParseError:
    character = span.line_text[span.column - 1]
    if character.isascii() and character.isprintable():
        return _habit(span) or ParseError(f"`{character}` has no meaning here", span)
    name = unicodedata.name(character, "a control character").lower()
    message = f"U+{ord(character):04X} ({name}) has no meaning here"
    return ParseError(message, span, notes=["delete it, or type it again in plain ASCII"])


def bad_token(kind: str, span: Span, expected: set[str], bracket: Span | None) -> ParseError:
    """`bracket` is the innermost one that is still open."""
    ends_block = kind in ("$END", "_DEDENT")
    if bracket:
        message = f"this `{bracket.line_text[bracket.column - 1]}` is not closed"
        if ends_block:
            return ParseError(message, bracket)
        if bracket.line < span.line and _starts_line(span):
            return ParseError(f"{message}, or a comma is missing", bracket, [Label(span, "it is still open here")])
    if "_INDENT" in expected:
        place = _point(span) if ends_block else span
        return ParseError("expected an indented block", place, notes=["indent the lines after a `:`"])
    if kind == "_INDENT":
        return ParseError("this line is indented too far", _next_line(span), notes=["line it up with the one before"])
    if kind == "_NL" or ends_block:
        code = span.line_text[: span.column - 1]
        if '"' not in code and "'" not in code:  # in a string, `#` starts no comment
            code = code.partition("#")[0]
        span, found = _point(span._replace(column=len(code.rstrip()) + 1)), "the end of the line"
    else:
        stop = span.end_column - 1 if span.end_line == span.line else None
        found = f"`{span.line_text[span.column - 1 : stop]}`"
    if error := _habit(span):
        return error
    if kind == "_NL" and "COLON" in expected:
        return ParseError("expected `:` at the end of this line", span)
    notes = []
    if kind != "NAME" and "NAME" in expected and found[1:-1].isalpha():
        notes.append(f"{found} is a keyword, and cannot be a name")
    return ParseError(f"expected {_wanted(expected)}, and found {found}", span, notes=notes)


def bad_dedent(newline: Span) -> ParseError:
    note = "line it up with the block that it belongs to, and do not mix tabs with spaces"
    return ParseError("this line's indentation matches no enclosing block", _next_line(newline), notes=[note])


def too_deep(span: Span) -> ParseError:
    message = f"this is nested more deeply than the limit of {limits.NESTING} levels"
    return ParseError(message, span, notes=["give the inner parts names of their own"])


def _habit(span: Span) -> ParseError | None:
    line, at = span.line_text, span.column - 1
    before, after = line[:at], line[at:].partition("#")[0]
    marked = f"{before[-_CONTEXT:]}§{after[:_CONTEXT].rstrip()}"
    for pattern, cause, fix in _HABITS:
        if match := re.search(pattern, marked):
            return ParseError(cause.format(*match.groups()), span, notes=[fix])
    return None


def _wanted(expected: set[str]) -> str:
    if "KERNEL" in expected:
        return "`kernel`, `fn`, `layout`, `const` or `from`"
    if "NUMBER" in expected:
        return "a statement" if "WHILE" in expected else "a value"
    if "PLUS" in expected:
        return " or ".join(["an operator", *(_SPELLINGS[k] for k in ("RPAR", "RSQB", "COLON", "_NL") if k in expected)])
    return " or ".join(text for kind, text in _SPELLINGS.items() if kind in expected) or "an operator"


def _starts_line(span: Span) -> bool:
    return not span.line_text[: span.column - 1].strip()


def _point(span: Span) -> Span:
    return span._replace(end_line=span.line, end_column=span.column + 1)


def _next_line(newline: Span) -> Span:
    return Span(newline.source, newline.end_line, newline.end_column, newline.end_line, newline.end_column + 1)
