"""The texts of a kernel's errors and prints, as rows of the tables that `host.c` reads."""

from __future__ import annotations

import os
import re
import struct

from tilewright.backends.c.emit import c
from tilewright.backends.c.program import MOST_REPORTED, Failure
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import AssertError, BoundsError, LayoutError, ShapeError, TileError
from tilewright.dsl.types import DType

_STATUSES: dict[type[TileError], str] = {
    ShapeError: "TILEWRIGHT_SHAPE_ERROR",
    LayoutError: "TILEWRIGHT_LAYOUT_ERROR",
    BoundsError: "TILEWRIGHT_BOUNDS_ERROR",
    AssertError: "TILEWRIGHT_ASSERT_ERROR",
}
_KINDS = {"bool": "b", "i32": "I", "u32": "U", "i64": "i", "u64": "u", "f32": "f", "f64": "d"}  # as in `tw_spell`
_MARK = "\ud800"  # half of a surrogate pair, which no decoded source holds
# Values that no message holds by chance, whether they are read as signed, as unsigned or as the bits of an f64.
_PROBES = [-7_123_456_789_012_345_000 - at for at in range(MOST_REPORTED)]


def placeholder(at: int, dtype: DType) -> str:
    """Stands in a message for the failure's value number `at`. Each value travels in 64 bits."""
    if dtype.is_float:
        dtype = DType.f64
    elif dtype not in (DType.bool, DType.u64):
        dtype = DType.i64
    return f"{_MARK}{at:02}{_KINDS[dtype.name]}"


def with_placeholders(failure: Failure) -> TileError:
    """A failure is Python that words an error. To learn its wording, this gives it probes and sees where they land."""
    message = _mark_numbers(failure(_PROBES).message)
    for place, at in sorted(_find_bools(failure, message), reverse=True):
        message = message[:place] + placeholder(at, DType.bool) + message[place + len("True") :]
    error = failure(_PROBES)
    return type(error)(message, error.span)


def _mark_numbers(message: str) -> str:
    for at, probe in enumerate(_PROBES):
        [as_float] = struct.unpack("d", struct.pack("q", probe))
        for shown, dtype in (probe, DType.i64), (probe % 2**64, DType.u64), (as_float, DType.f64):
            message = message.replace(str(shown), placeholder(at, dtype))
    return message


def _find_bools(failure: Failure, message: str) -> list[tuple[int, int]]:
    """The place in the message and the number of each bool. Any probe reads as True, so it shows by what 0 changes."""
    if "True" not in message:
        return []
    found = []
    for at in range(MOST_REPORTED):
        with_zero = _mark_numbers(failure([*_PROBES[:at], 0, *_PROBES[at + 1 :]]).message)
        place = next((place for place, (a, b) in enumerate(zip(message, with_zero)) if a != b), len(message))
        if message.startswith("True", place):
            found.append((place, at))
    return found


def message_row(error: TileError) -> c.Expr:
    """A `tw_message`."""
    place = f"{os.path.basename(error.span.source.name)}:{error.line}: " if error.span else ""
    text = f"{place}{type(error).__name__}: {error.message}".replace("%", "%%")
    text = re.sub(rf"{_MARK}(?=\d\d[a-z])", "%", text)
    return c.braces([c.Token(_STATUSES[type(error)]), error.line or 0, string_literal(text)])


def print_row(statement: ir.Print) -> c.Expr:
    """A run of `tw_printed`: each value with the text before it, and last the text that is left."""
    pieces, text = [], ""
    for at, item in enumerate(statement.items):
        if at > 0:
            text += " "
        if isinstance(item, str):
            text += item
            continue
        if item.axes:
            text += f"{item.dtype}[{', '.join(axis.name for axis in item.axes)}] "
        pieces.append(c.braces([string_literal(text), string_literal(_KINDS[item.dtype.name]), len(item.axes)]))
        text = ""
    pieces.append(c.braces([string_literal(text + "\n"), 0, 0]))
    return c.braces(pieces, "const tw_printed[]")


def string_literal(text: str) -> c.Expr:
    """In plain ASCII, with no trigraph. A zero byte would end it, and becomes a space."""
    spelt = ""
    for byte in text.replace("\0", " ").encode("utf-8", "replace"):
        is_plain = " " <= chr(byte) <= "~" and chr(byte) not in '"\\?'
        spelt += chr(byte) if is_plain else f"\\{byte:03o}"
    return c.Token(f'"{spelt}"')
