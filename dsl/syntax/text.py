"""Source as editors save it."""

from __future__ import annotations

import codecs

from tilewright.dsl.diagnostics import ParseError, Source, Span


def decode(data: bytes, name: str) -> str:
    encoding = _encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        lines = _unix_lines(data[: error.start].decode(encoding, "replace")).split("\n")
        source = Source(name, _unix_lines(data.decode(encoding, "replace")))
        column = len(lines[-1]) + 1
        span = Span(source, len(lines), column, len(lines), column + 1)
        raise ParseError(f"this is not {encoding.upper()} text", span, notes=["save the file as UTF-8"]) from None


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


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # A program starts with an ASCII character, so UTF-16 shows even without a mark.
    if data[1:2] == b"\0":
        return "utf-16-le"
    return "utf-16-be" if data[:1] == b"\0" else "utf-8"
