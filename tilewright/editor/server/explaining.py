"""Puts the notes of `explain` on the lines that they are about."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from tilewright.dsl.definitions import KernelDef
from tilewright.dsl.diagnostics import Span, TileTypeError
from tilewright.dsl.module import CheckedModule
from tilewright.editor.server.checking import uses
from tilewright.editor.server.workspace import File

# Gives what `tilewright explain` prints for the kernel of this name.
Explain = Callable[[CheckedModule, str], str]

_ROW = re.compile(r" *(?P<line>\d*) \| (?P<text>.*)")


def kernel_at(file: File, line: int) -> KernelDef | None:
    definition = file.definition_at(line)
    return definition if isinstance(definition, KernelDef) else None


def check_whole(file: File, kernel: KernelDef) -> None:
    if kernel.name in file.unsure or not uses(kernel, file.files).is_sure:
        raise TileTypeError(f"{kernel.name} cannot be explained until it, and all that it uses, parses")


def notes(file: File, kernel: KernelDef, explanation: str) -> dict[Span, str]:
    """The kernel's name gets the heading, and the notes on lines of other files."""
    heading, *sections = explanation.rstrip("\n").split("\n\n")
    found = {kernel.span: heading.split("\n")}
    lines = file.source.text.split("\n")
    for section in sections:
        name, *rows = section.split("\n")
        span, prefix = kernel.span, ""
        for row in filter(None, map(_ROW.fullmatch, rows)):
            if not row["line"]:
                found.setdefault(span, []).append(prefix + row["text"].strip())
            elif name == file.name:
                number = int(row["line"])
                text = lines[number - 1]
                span = Span(file.source, number, len(text) - len(text.lstrip()) + 1, number, len(text) + 1)
            else:
                prefix = f"{Path(name).name}:{row['line']}: "
    return {span: "\n".join(texts) for span, texts in found.items()}
