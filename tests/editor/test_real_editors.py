"""The manual's lines in Neovim itself, and the package for VS Code."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = """\
from helpers import twice
kernel f(𠮷: f32[N, C]) -> (größe: f32[N]):
\tparallel n in tiles(N):
\t\tc=axis(C)
\t\trow = 𠮷[n, c]
\t\tgröße[n] = 𠮷[n, 0] + twice(sum(rows, c))
"""
EDITED = """\
from helpers import double

kernel f(𠮷: f32[N, C]) -> (größe: f32[N]):
    parallel n in tiles(N):
        c = axis(C)
        row = 𠮷[n, c]
        größe[n] = 𠮷[n, 0] + double(sum(row, c))
"""


def from_the_manual(language):
    return re.search(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs/editors.md").read_text(encoding="utf-8"))[1]


@pytest.mark.skipif(not shutil.which("nvim"), reason="needs Neovim")
def test_neovim_edits_a_file_as_windows_saves_it(tmp_path):
    (tmp_path / "init.lua").write_text(from_the_manual("lua"))
    (tmp_path / "helpers.tile").write_text("fn twice(v):\n    return 2 * v\n")
    (tmp_path / "f.tile").write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    shutil.copy(Path(__file__).with_name("neovim.lua"), tmp_path)
    environment = os.environ | {
        f"XDG_{kind}_HOME": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "STATE", "CACHE")
    }
    environment["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    command = ["nvim", "--headless", "-n", "-u", "init.lua", "-c", "luafile neovim.lua"]
    subprocess.run(command, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL, timeout=300, check=True)

    seen = json.loads((tmp_path / "seen.json").read_text(encoding="utf-8"))
    assert "failure" not in seen, seen["failure"]
    assert seen["message"].startswith("rows is not defined") and seen["marked"] == "rows"
    assert "row: f32[n, c]" in seen["hover"] and seen["signature"] == "sum(v, axis, ...)"
    assert {"row", "größe", "twice", "exp"} <= set(seen["completions"])
    assert seen["definition"] == ["helpers.tile", "double"]
    assert (tmp_path / "helpers.tile").read_text() == "fn double(v):\n    return 2 * v\n"
    assert (tmp_path / "f.tile").read_bytes() == EDITED.replace("\n", "\r\n").encode("utf-8-sig")


def test_the_lines_for_helix_name_the_server():
    settings = tomllib.loads(from_the_manual("toml"))
    [language] = settings["language"]
    [name] = language["language-servers"]
    assert settings["language-server"][name] == {"command": "tilewright", "args": ["lsp"]}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js")
def test_the_extension_is_packaged_with_all_that_it_loads(tmp_path):
    shutil.copytree(ROOT / "editors", tmp_path / "editors", ignore=shutil.ignore_patterns("node_modules", "*.vsix"))
    subprocess.run(["make", "-f", ROOT / "Makefile", "vsix"], cwd=tmp_path, check=True)
    with zipfile.ZipFile(tmp_path / "editors/tilewright.vsix") as package:
        package.extractall(tmp_path)
    extension = tmp_path / "extension"
    manifest = json.loads((extension / "package.json").read_text())
    assert all(
        (extension / name).exists() for name in (manifest["main"], manifest["contributes"]["grammars"][0]["path"])
    )
    subprocess.run(["node", "--check", manifest["main"]], cwd=extension, check=True)
    subprocess.run(["node", "-e", "require.resolve('vscode-languageclient/node')"], cwd=extension, check=True)
