"""The texts of a kernel's errors and prints, as the tables that `host.c` reads."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Callable, Sequence

from tilewright.dsl import ir
from tilewright.dsl.diagnostics import AssertError, BoundsError, LayoutError, TileError
from tilewright.dsl.types import DType

MOST_VALUES = 64  # as TW_MAX_VALUES in runtime.h

_STATUSES = {AssertError: "ASSERT", BoundsError: "BOUNDS", LayoutError: "LAYOUT"}
_KINDS = {"bool": "b", "i32": "I", "u32": "U", "i64": "i", "u64": "u", "f32": "f", "f64": "d"}
_MARK = "\ud800"  # half of a surrogate pair, which no decoded source holds
_PROBES = [-7_123_456_789_012_345_000 - at for at in range(MOST_VALUES)]


def placeholder(at: int, dtype: DType) -> str:
    """Stands in a message for the failure's value number `at`: an integer, or the bits of an f64."""
    kind = "d" if dtype.is_float else _KINDS[dtype.name] if dtype in (DType.bool, DType.u64) else "i"
    return f"{_MARK}{at:02}{kind}"


def probed(failure: Callable[[Sequence[int]], TileError]) -> TileError:
    """A failure's error with placeholders in its message, found by wording it for values that stand out."""

    def worded(values: Sequence[int]) -> str:
        message = failure(values).message
        for at, probe in enumerate(_PROBES):
            as_float = struct.unpack("d", struct.pack("q", probe))[0]
            for shown, dtype in ((probe, DType.i64), (probe % 2**64, DType.u64), (as_float, DType.f64)):
                message = message.replace(str(shown), placeholder(at, dtype))
        return message

    error, message = failure(_PROBES), worded(_PROBES)
    truths = []  # a bool reads the same for any probe, so it shows by what 0 changes
    for at in range(MOST_VALUES if "True" in message else 0):
        other = worded([*_PROBES[:at], 0, *_PROBES[at + 1 :]])
        place = next((place for place, (a, b) in enumerate(zip(message, other)) if a != b), len(message))
        truths += [(place, at)] if message.startswith("True", place) else []
    for place, at in sorted(truths, reverse=True):
        message = message[:place] + placeholder(at, DType.bool) + message[place + len("True") :]
    return type(error)(message, error.span)


def failure_row(error: TileError) -> str:
    place = f"{os.path.basename(error.span.source.name)}:{error.line}: " if error.span else ""
    text = f"{place}{type(error).__name__}: {error.message}".replace("%", "%%")
    text = re.sub(rf"{_MARK}(?=\d\d[a-z])", "%", text)
    return f"{{TILEWRIGHT_{_STATUSES.get(type(error), 'SHAPE')}_ERROR, {error.line or 0}, {c_string(text)}}}"


def print_table(prints: Sequence[ir.Print]) -> str:
    rows = []
    for statement in prints:
        items, text = [], ""
        for at, item in enumerate(statement.items):
            text += " " * (at > 0)
            if isinstance(item, str):
                text += item
                continue
            text += f"{item.dtype}[{', '.join(axis.name for axis in item.axes)}] " if item.axes else ""
            items.append(f"{{{c_string(text)}, '{_KINDS[item.dtype.name]}', {len(item.axes)}}}")
            text = ""
        items.append("{" + c_string(text + "\n") + ", 0, 0}")
        rows.append(f"    (const tw_printed[]){{{', '.join(items)}}},")
    return "\n".join(["static const tw_printed *const tw_prints[] = {", *rows, "    0,", "};"])


def c_string(text: str) -> str:
    """A literal in plain ASCII, with no trigraph. A zero byte would end it, and becomes a space."""
    data = text.replace("\0", " ").encode("utf-8", "replace")
    return '"' + "".join(chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in data) + '"'
