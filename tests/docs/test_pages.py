"""Runs the examples of the README and the manual. docs/contributing.md states the conventions."""

import contextlib
import doctest
import io
import os
import re
import shutil
import subprocess
import sysconfig
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest

import tilewright as tw
from tilewright.backends.c.machine import TARGETS, can_run, current_target

ROOT = Path(__file__).parents[2]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
FENCE = re.compile(r"^(?:<!-- (?P<mark>[^:\n]*).*-->\n)?```(?P<language>\w*)\n(?P<text>(?s:.*?))^```\n", re.MULTILINE)


class Block(NamedTuple):
    language: str
    text: str
    mark: str
    line: int
    adjoins: bool  # no prose stands between it and the block before


def blocks(page):
    text, end = page.read_text(encoding="utf-8"), 0
    for match in FENCE.finditer(text):
        line = text.count("\n", 0, match.start("text"))
        adjoins = not text[end : match.start()].strip()
        yield Block(match["language"], match["text"], (match["mark"] or "").strip(), line, adjoins)
        end = match.end()


def run_python(block, page, namespace):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile("\n" * block.line + block.text, page, "exec"), namespace)
    return output.getvalue()


def check_tile(block):
    named = re.match(r"# (\w+\.tile)\n", block.text)
    path = Path(named[1] if named else "example.tile")
    path.write_text(block.text, encoding="utf-8")
    with pytest.raises(tw.TileError) if block.mark == "refused" else contextlib.nullcontext():
        tw.load(path)


def shell(script):
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    command = ["bash", "-ec", script]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def run_script(block):
    result = shell(block.text)
    assert result.returncode == 0, f"line {block.line}: {result.stdout}"
    return result.stdout


def compare(block, shown, printed):
    if block.mark == "varies" or (block.mark == "avx2" and current_target().name != "avx2"):
        assert printed.strip()
        return
    same = doctest.OutputChecker().check_output(shown.strip() + "\n", printed.strip() + "\n", doctest.ELLIPSIS)
    assert same, f"the block at line {block.line} should show:\n{printed}"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in "examples", "tests/programs":
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [ROOT / "README.md", *MANUAL], ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_shown(page, folder):
    namespace, printed = {}, None
    for block in blocks(page):
        assert block.mark in ("", "refused", "avx2", "varies", "not run")
        before, printed = printed, None
        if block.mark == "not run":
            continue
        if block.language == "python":
            printed = run_python(block, page, namespace)
        elif block.language == "tile" and page.name != "ops.md":  # those are excerpts, generated from ops/
            check_tile(block)
        elif block.language == "sh" and re.search(r"^tilewright ", block.text, re.MULTILINE):
            printed = run_script(block)
        elif block.language == "console":
            for example in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
                command, _, shown = example.partition("\n")
                compare(block, shown, shell(command).stdout)
        elif block.language == "text" and block.adjoins and before is not None:
            compare(block, block.text, before)


@pytest.mark.parametrize(
    "page", [page for page in MANUAL if any(block.mark == "avx2" for block in blocks(page))], ids=lambda page: page.name
)
def test_what_is_shown_for_avx2_is_compared_on_wider_cpus_too(page, folder, monkeypatch):
    if current_target().name == "avx2" or not any(target.name == "avx2" and can_run(target) for target in TARGETS):
        pytest.skip("AVX2 is the usual target here, or cannot run")
    monkeypatch.setenv("TILEWRIGHT_TARGET", "avx2")
    test_the_examples_run_and_print_what_is_shown(page, folder)


def test_the_targets_extras_and_scripts_that_are_named_exist():
    text = "\n".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *MANUAL])
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {"demo", "test"} <= set(re.findall(r"(?:^|`)make ([\w-]+)", text, re.MULTILINE)) <= set(targets)
    assert {"cc"} <= set(",".join(re.findall(r'"\.\[(.*?)\]"', text)).split(",")) <= set(extras)
    paths = re.findall(r"(?<![\w/])(?:examples|tests|benchmarks|dsl|backends|editors|grammar)/[\w/*.]*\w", text)
    assert paths and [path for path in paths if not any(ROOT.glob(path))] == []


def test_the_readme_and_the_index_lead_to_every_page():
    names = {page.name for page in MANUAL} - {"index.md"}
    assert set(re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", (ROOT / "README.md").read_text(), re.MULTILINE)) == names
    assert set(re.findall(r"\]\((\w+\.md)", (ROOT / "docs" / "index.md").read_text())) == names
