"""An export replaces only files that an export wrote."""

import pytest
from export.exporting import export

from tilewright.cli import main

TWICE = "kernel f(x: f32[N]) -> (y: f32[N]):\n    i = axis(N)\n    y[i] = 2 * x[i]\n"


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def edit(path):
    path.write_text(path.read_text() + "int mine;\n")


def quote(path):
    path.write_text("/* Mine, and not " + path.read_text())


def overwrite(path):
    path.write_bytes("/* größe */ int mine;\n".encode("latin-1"))


def make_folder(path):
    path.unlink()
    path.mkdir()


def link_to_nothing(path):
    path.unlink()
    path.symlink_to("missing")


@pytest.mark.parametrize("change", [edit, quote, overwrite, make_folder, link_to_nothing])
@pytest.mark.parametrize("name", ["f.c", "f.h"])
def test_if_one_file_is_the_users_neither_is_written(tmp_path, capsys, change, name):
    export(tmp_path, TWICE, "f")
    change(tmp_path / name)
    before = contents(tmp_path)
    assert main(["export", str(tmp_path / "source.tile"), "f", "--size", "N=3", "-o", str(tmp_path)]) == 1
    assert str(tmp_path / name) in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_an_export_is_replaced_even_after_an_editor_has_saved_it(tmp_path):
    source = export(tmp_path, TWICE, "f")
    for path in source, source.with_suffix(".h"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    export(tmp_path, TWICE, "f", "--size", "N=3")
    assert "N = 3" in source.with_suffix(".h").read_text() and "fixed at 3" in source.read_text()
