"""Errors and warnings as data, and one renderer."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Source(NamedTuple):
    name: str  # a path, or a label such as "<string>"
    text: str


class Span(NamedTuple):
    """A stretch of source. Lines and columns count from 1, and `end_column` is exclusive."""

    source: Source
    line: int
    column: int
    end_line: int
    end_column: int
    caller: Span | None = None  # the call through which this code was inlined

    @property
    def line_text(self) -> str:
        return self.source.text.split("\n")[self.line - 1]

    @property
    def place(self) -> Span:
        """The same stretch of source, however it was reached."""
        return self._replace(caller=None)

    def contains(self, line: int, column: int) -> bool:
        return (self.line, self.column) <= (line, column) < (self.end_line, self.end_column)

    def is_on_line_of(self, other: Span) -> bool:
        return self.line == other.line and self.source == other.source


class Label(NamedTuple):
    span: Span
    text: str


class Diagnostic(Exception):
    """What an error and a warning have in common."""

    def __init__(
        self, message: str, span: Span | None = None, labels: Sequence[Label] = (), notes: Sequence[str] = ()
    ) -> None:
        super().__init__(message, span, tuple(labels), tuple(notes))
        self.message = message
        self.span = span
        self.labels = tuple(labels)
        self.notes = tuple(notes)

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None


class TileWarning(Diagnostic, UserWarning):
    """The program runs, but probably does not do what its author meant."""

    span: Span

    def __str__(self) -> str:
        # Python puts the file, the line and the class in front of this.
        return "\n".join([self.message, *_details(self)])


class TileError(Diagnostic):
    """A mistake in a program or in a call."""

    others: tuple[TileError, ...] = ()  # further, independent errors that the same load found

    def __str__(self) -> str:
        return "\n\n".join(render(error) for error in (self, *self.others))


class ParseError(TileError):
    """The text is not a program."""


class TileTypeError(TileError):
    """A name, a type or an argument is wrong."""


class ShapeError(TileError):
    """Sizes or axes disagree."""


class LayoutError(TileError):
    """A layout is invalid, or is not the one needed."""


class BoundsError(TileError):
    """An index is outside its tensor."""


class RaceError(TileError):
    """Two iterations, or two elements of one store, touch the same element."""


class AssertError(TileError):
    """An `assert` failed."""


class BuildError(TileError):
    """The C backend cannot build or load a kernel."""


def warn_once(found: Iterable[TileWarning], issued: set[Span]) -> None:
    """Hands warnings to Python's `warnings`, but for those whose places are in `issued`, and adds the places."""
    for warning in found:
        span = warning.span
        if span.place not in issued:
            warnings.warn_explicit(warning, type(warning), span.source.name, span.line)
            # Only now: where a filter makes the warning an error, every attempt must fail.
            issued.add(span.place)


_WIDEST_LINE = 160
_LEAST_LIKENESS = 0.7  # of a name that is offered: one wrong letter in four passes, and one in three does not
_CALLS_SHOWN = 3  # at each end of a longer chain


def render(diagnostic: Diagnostic) -> str:
    """The place, kind and message, the marked source lines, the calls that led there, and the notes."""
    heading = diagnostic.message
    if diagnostic.span:
        heading = f"{_place(diagnostic.span)}: {type(diagnostic).__name__}: {heading}"
    return "\n".join([heading, *_details(diagnostic)])


def _details(diagnostic: Diagnostic) -> list[str]:
    span = diagnostic.span
    marks = list(diagnostic.labels)
    if span and not any(label.span.is_on_line_of(span) for label in marks):
        marks.insert(0, Label(span, ""))
    lines = _excerpts(marks, span.source if span else None)
    callers = []
    while span and (span := span.caller):
        callers.append(span)
    if len(callers) > 2 * _CALLS_SHOWN:
        del callers[_CALLS_SHOWN:-_CALLS_SHOWN]
    for caller in callers:
        lines += [f"note: called from {_place(caller)}", *_excerpts([Label(caller, "")], caller.source)]
    return lines + [f"note: {note}" for note in diagnostic.notes]


def _place(span: Span) -> str:
    return f"{span.source.name}:{span.line}:{span.column}"


def _excerpts(marks: Sequence[Label], source: Source | None) -> list[str]:
    by_line: dict[tuple[Source, int], list[Label]] = {}
    for mark in marks:
        by_line.setdefault((mark.span.source, mark.span.line), []).append(mark)
    width = max((len(str(number)) for _, number in by_line), default=0)
    lines = []
    for (file, number), labels in by_line.items():
        if file != source:
            lines.append(f"{_place(labels[0].span)}:")
            source = file
        text, *rows = _marked(sorted(labels, key=lambda label: label.span.column))
        lines += [f" {number:{width}} | {text}".rstrip(), *(f" {'':{width}} | {row}" for row in rows)]
    return lines


def _marked(labels: Sequence[Label]) -> list[str]:
    """A source line, a row of carets, and a row for the text of each label but the last."""
    line = labels[0].span.line_text
    skipped = max(labels[0].span.column - _WIDEST_LINE // 2, 0) if len(line) > _WIDEST_LINE else 0
    line = line[skipped : skipped + _WIDEST_LINE]

    def offset(column: int) -> int:
        return len(line[: max(column - 1 - skipped, 0)].expandtabs(4))

    carets, rows = "", []
    for label in labels:
        span = label.span
        start = offset(span.column)
        stop = offset(span.end_column) if span.end_line == span.line else len(line.expandtabs(4))
        carets = carets.ljust(start).ljust(max(stop, start + 1), "^")
        if label.text and label is labels[-1]:
            carets += f" {label.text}"
        elif label.text:
            rows.append(" " * start + label.text)
    shown = "".join(character if character.isprintable() else "?" for character in line.expandtabs(4))
    return [shown, carets, *reversed(rows)]


def did_you_mean(name: str, known: Iterable[str]) -> list[str]:
    """A note that offers the nearest known name, if one is near."""
    import difflib

    by_folded = {candidate.lower(): candidate for candidate in known if candidate != name}
    nearest = difflib.get_close_matches(name.lower(), by_folded, cutoff=_LEAST_LIKENESS)
    # difflib counts two swapped letters as two slips, and would take `tahn` for `tan`.
    swapped = [near for near in nearest if sorted(near) == sorted(name.lower())]
    return [f"did you mean `{by_folded[near]}`?" for near in (swapped or nearest)[:1]]
