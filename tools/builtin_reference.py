"""Copies the rows of `dsl/primitives.py` into the manual's table of builtins and into the editor's grammar."""

from __future__ import annotations

import json
import re
from pathlib import Path

from tilewright.dsl.primitives import PRIMITIVES

ROOT = Path(__file__).parents[1]
TABLE_HEAD = "| Builtin | Result |\n|---|---|\n"


def with_table(page: str) -> str:
    rows = "".join(f"| `{row.usage}` | {row.doc} |\n" for row in PRIMITIVES.values())
    before, after = re.split(re.escape(TABLE_HEAD) + r"(?:\|.*\n)*", page)
    return before + TABLE_HEAD + rows + after


def with_names(grammar: str) -> str:
    parsed = json.loads(grammar)
    [calls] = [pattern for pattern in parsed["patterns"] if pattern.get("name") == "support.function.tile"]
    calls["match"] = rf"\b(?:{'|'.join(PRIMITIVES)})\b(?=[ \t]*\()"
    return json.dumps(parsed, indent=2) + "\n"


UPDATES = {ROOT / "docs/language.md": with_table, ROOT / "editors/tile.tmLanguage.json": with_names}

if __name__ == "__main__":
    for path, update in UPDATES.items():
        path.write_text(update(path.read_text(encoding="utf-8")), encoding="utf-8")
