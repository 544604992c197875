"""Turns spans into the editor's positions, and back.

A span counts code points from 1, in text without a byte order mark or a margin. An editor counts from 0, in its own
text, and most often in UTF-16's units, of which a letter outside the basic plane takes two.
"""

from __future__ import annotations

import re

from lsprotocol import types as lsp
from pygls.workspace import PositionCodec

from tilewright.dsl import syntax
from tilewright.dsl.diagnostics import Span
from tilewright.editor.server.symbols import Cursor


class Document:
    def __init__(self, uri: str, text: str, codec: PositionCodec) -> None:
        self.uri = uri
        self.text = text
        self._codec = codec
        self._lines = re.split(r"\r\n|\r|\n", text)  # `splitlines` knows more line ends than editors do
        self._margins = [len(line) - len(read) for line, read in zip(self._lines, syntax.normalise(text).split("\n"))]

    def cursor(self, position: lsp.Position) -> Cursor:
        line = min(position.line, len(self._lines) - 1)
        inside = lsp.Position(0, position.character)
        column = self._codec.position_from_client_units([self._lines[line] + "\n"], inside).character
        return Cursor(line + 1, max(min(column, len(self._lines[line])) - self._margins[line], 0) + 1)

    def range(self, span: Span | None) -> lsp.Range:
        if span is None:
            return lsp.Range(lsp.Position(0, 0), lsp.Position(0, 0))
        return lsp.Range(self._position(span.line, span.column), self._position(span.end_line, span.end_column))

    @property
    def whole(self) -> lsp.Range:
        return lsp.Range(lsp.Position(0, 0), self._position(len(self._lines) + 1, 1))

    def _position(self, line: int, column: int) -> lsp.Position:
        if line > len(self._lines):
            return lsp.Position(len(self._lines) - 1, self._codec.client_num_units(self._lines[-1]))
        before = self._lines[line - 1][: self._margins[line - 1] + column - 1]
        return lsp.Position(line - 1, self._codec.client_num_units(before))
