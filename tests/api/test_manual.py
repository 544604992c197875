import re
from pathlib import Path

import pytest

from tilewright.cli import main

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["python.md", "layouts.md"])
def test_the_examples_run(page):
    examples = re.findall(r"(?s)```python\n(.*?)```", (DOCS / page).read_text())
    assert examples
    exec("\n".join(examples), {})


def test_the_picture_is_current(capsys):
    [(command, picture)] = re.findall(
        r"(?s)```console\n\$ tilewright (.*?)\n(.*?)```", (DOCS / "layouts.md").read_text()
    )
    assert main(command.split()) == 0 and capsys.readouterr().out == picture
