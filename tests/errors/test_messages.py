"""Each .tile file here is a wrong program. It marks its wrong lines, and ends with the message that a user sees.

UPDATE_SNAPSHOTS=1 rewrites the messages. Read each one that changes.
"""

import os
import re
from pathlib import Path

import pytest

from tilewright.dsl import diagnostics
from tilewright.dsl.module import load_text

HERE = Path(__file__).parent
PROGRAMS = sorted(HERE.glob("*.tile"))
MARK = r" *# error: (\w+)"


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_message(path):
    program, _, snapshot = path.read_text(encoding="utf-8").partition("\n#|")
    with pytest.raises(diagnostics.TileError) as caught:
        load_text(re.sub(MARK, "", program), path.name, HERE.parent / "programs")

    marks = [(n, mark[1]) for n, line in enumerate(program.split("\n"), 1) if (mark := re.search(MARK, line))]
    assert [(error.line, type(error).__name__) for error in (caught.value, *caught.value.others)] == marks
    message = "".join(f"#| {line}".rstrip() + "\n" for line in str(caught.value).split("\n"))
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(f"{program}\n{message}", encoding="utf-8")
    else:
        assert message == f"#|{snapshot}"


def test_the_index_covers_every_kind_of_error_and_links_to_real_examples():
    index = (HERE.parent.parent / "docs" / "errors.md").read_text(encoding="utf-8")
    for kind in diagnostics.TileError.__subclasses__():
        if kind.__module__ == diagnostics.__name__:
            assert f"## {kind.__name__}\n" in index
    assert set(re.findall(r"`(\w+\.tile)` \|$", index, re.MULTILINE)) <= {path.name for path in PROGRAMS}
