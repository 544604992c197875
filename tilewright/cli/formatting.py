"""`tilewright format`: finds the files, and writes each back in the encoding that it has."""

from __future__ import annotations

import difflib
import io
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tilewright.cli import files
from tilewright.dsl import syntax
from tilewright.editor.formatter import format_text
from tilewright.editor.projects import tile_files

STANDARD_INPUT = Path("-")


def find(words: Sequence[str], excluded: Sequence[str]) -> Iterator[Path]:
    """Each file that is named, and the `.tile` files in each folder."""
    skipped = [Path(word).resolve() for word in excluded]
    seen = set()
    for named in map(Path, words):
        for path in tile_files(named) if named.is_dir() else [named]:
            real = path.resolve()
            if real not in seen and not any(real.is_relative_to(other) for other in skipped):
                seen.add(real)
                yield path


def format_file(path: Path, write: bool, show_diff: bool) -> bool:
    """Whether formatting changes the file."""
    is_piped = path == STANDARD_INPUT
    name = "<stdin>" if is_piped else str(path)
    data = sys.stdin.buffer.read() if is_piped else path.read_bytes()
    text = syntax.decode(data, name)
    formatted = format_text(text, name)
    is_changed = formatted != text
    content = formatted.encode(json.detect_encoding(data)) if is_changed else data
    if show_diff:
        diff = "".join(difflib.unified_diff(_lines(text), _lines(formatted), name, name))
        sys.stdout.buffer.write(diff.encode(errors="surrogateescape"))
    elif write and is_piped:
        sys.stdout.buffer.write(content)
    elif write and is_changed:
        files.check_writable([name])
        files.replace([(name, content)])
    if is_changed and not is_piped and not show_diff:
        print(f"{'formatted' if write else 'would format'} {name}")
    return is_changed


def _lines(text: str) -> list[str]:
    lines = io.StringIO(text, newline="").readlines()
    if lines and lines[-1] == lines[-1].rstrip("\r\n"):
        lines[-1] += "\n\\ No newline at end of file\n"
    return lines
