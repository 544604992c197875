"""Source as editors save it."""

from __future__ import annotations

import json

from tilewright.dsl.diagnostics import ParseError, Source, Span


def decode(data: bytes, name: str) -> str:
    # A program starts with an ASCII character, as JSON does, so JSON's rule for finding the encoding holds for it.
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        lines = _unix_lines(error.object[: error.start].decode(encoding, "replace")).split("\n")
        source = Source(name, _unix_lines(data.decode(encoding, "replace")))
        column = len(lines[-1]) + 1
        span = Span(source, len(lines), column, len(lines), column + 1)
        message = f"this is not {encoding.removesuffix('-sig').upper()} text"
        raise ParseError(message, span, notes=["save the file as UTF-8"]) from None


def normalise(text: str) -> str:
    """Drops a byte order mark and a margin common to all lines, and ends every line with a line feed."""
    text = _unix_lines(text.removeprefix("\ufeff"))
    lines = text.split("\n")
    first = next((line for line in lines if line.strip() and not line.lstrip().startswith("#")), "")
    if margin := first[: len(first) - len(first.lstrip(" \t"))]:
        text = "\n".join(line.removeprefix(margin) for line in lines)
    return text if text.endswith("\n") else text + "\n"


def _unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
