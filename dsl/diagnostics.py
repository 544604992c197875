"""Errors as data, and one renderer."""

from __future__ import annotations

from collections.abc import Sequence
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


class Label(NamedTuple):
    span: Span
    text: str


class TileError(Exception):
    """A mistake in a program or in a call."""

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

    def __str__(self) -> str:
        return self.message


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
