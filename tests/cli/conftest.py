from pathlib import Path

import pytest

from tilewright.cli import main

PROGRAMS = Path(__file__).parents[1] / "programs"


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        words = [str(PROGRAMS / word) if (PROGRAMS / word).is_file() else word for word in line.split()]
        actual, printed = main(words), capsys.readouterr()
        assert actual == status, printed.err
        assert not (printed.out if status else printed.err)
        return printed.err if status else printed.out

    return run
