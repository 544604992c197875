"""`tilewright format` on files, folders and pipes."""

import io
from pathlib import Path

import pytest

from tilewright.cli import main

MESSY = "# é 𝒳\nfn f( größe ):\n\treturn größe*2"  # noqa: RUF001
TIDY = "# é 𝒳\nfn f(größe):\n    return größe * 2\n"  # noqa: RUF001


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def save(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())
    return Path(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_keeps_its_encoding_and_line_ends(encoding, ending):
    path, messy = Path("f.tile"), MESSY.replace("\n", ending).encode(encoding)
    path.write_bytes(messy)
    assert main(["format", "--check", "f.tile"]) == 1 and path.read_bytes() == messy
    assert main(["format", "f.tile"]) == 0
    assert path.read_bytes() == TIDY.replace("\n", ending).encode(encoding)
    assert main(["format", "--check", "f.tile"]) == 0


def test_a_folder_is_searched_and_a_bad_file_stops_no_other(capsys):
    broken, tidy, deep = save("a.tile", "fn f( :\n"), save("b.tile", TIDY), save("sub/c.tile", MESSY)
    others = [save(name, MESSY) for name in (".venv/d.tile", "skipped/e.tile", "notes.txt")]
    written = tidy.stat().st_mtime_ns
    assert main(["format", "--exclude", "skipped"]) == 1
    printed = capsys.readouterr()
    assert printed.out == f"formatted {deep}\n" and printed.err.startswith("a.tile:1:7: ParseError")
    assert broken.read_text() == "fn f( :\n" and deep.read_bytes() == TIDY.encode()
    assert tidy.stat().st_mtime_ns == written
    assert all(path.read_bytes() == MESSY.encode() for path in others)


def test_a_link_and_its_target_s_mode_stay():
    save("real.tile", MESSY).chmod(0o640)
    Path("link.tile").symlink_to("real.tile")
    assert main(["format", "link.tile"]) == 0
    assert Path("link.tile").is_symlink() and Path("real.tile").read_bytes() == TIDY.encode()
    assert Path("real.tile").stat().st_mode & 0o777 == 0o640


def test_a_diff_writes_nothing(capsys):
    path = save("f.tile", "const A=1\n")
    assert main(["format", "--diff", "f.tile"]) == 1
    assert capsys.readouterr().out == "--- f.tile\n+++ f.tile\n@@ -1 +1 @@\n-const A=1\n+const A = 1\n"
    assert path.read_text() == "const A=1\n"


def test_a_pipe(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(MESSY.encode())))
    assert main(["format", "-"]) == 0
    assert capsys.readouterr().out == TIDY


def test_a_missing_file_is_named(capsys):
    assert main(["format", "missing.tile"]) == 1
    assert "missing.tile" in capsys.readouterr().err
