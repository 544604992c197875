"""A wheel with prebuilt kernels and saved weights decodes in an empty environment that has no compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright.backends.c.machine import current_target

ROOT = Path(__file__).parents[2]
MAIN = """
from pathlib import Path
import sys
import tilewright as tw

here = Path(__file__).parent
tw.use_prebuilt(here / "kernels")
from chat import smollm

smollm.main([*sys.argv[1:], "--model", str(here / "model"), "--tokens", "12"])
"""
PROJECT = """
[project]
name = "chat"
version = "1"
dependencies = ["tilewright[models]"]

[tool.setuptools]
packages = ["chat"]
package-data.chat = ["*.tile", "model/*", "kernels/*/*"]
"""
# The second was not seen by `prebuild`, and is much longer.
QUESTION, ANOTHER = "Why is the sky blue?", "Name three rivers, and say where each of them ends. " * 6


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_wheel(model, folder):
    """Gives what the installed wheel answers."""
    (package := folder / "project" / "chat").mkdir(parents=True)
    (package.parent / "pyproject.toml").write_text(PROJECT)
    (package / "__main__.py").write_text(MAIN)
    for name in "smollm.py", "smollm.tile":
        shutil.copy(ROOT / "examples" / name, package)
    run(sys.executable, package / "smollm.py", QUESTION, "--model", model, "--tokens", 1, "--save", package / "model")
    chat = [sys.executable, "-m", "chat"]
    prebuild = [sys.executable, "-m", "tilewright", "prebuild", "-o", "chat/kernels", "--target", current_target().name]
    run(*prebuild, *chat, QUESTION, cwd=package.parent)
    expected = run(*chat, QUESTION, cwd=package.parent)

    for name in "tilewright", "grammar", "dsl", "backends", "ops":
        links = shutil.ignore_patterns("grammar", "dsl", "backends", "ops") if name == "tilewright" else None
        shutil.copytree(ROOT / name, folder / "source" / name, ignore=links)
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, folder / "source")
    alone = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for source in folder / "source", package.parent:
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder / "dist", source, env=alone)
    python = folder / "empty" / "bin" / "python"
    run(sys.executable, "-m", "venv", "--without-pip", folder / "empty")
    run(sys.executable, "-m", "pip", "--python", python, "install", *(folder / "dist").iterdir(), env=alone)
    shutil.rmtree(package.parent)

    bare = {"PATH": "", "TILEWRIGHT_CACHE_DIR": os.devnull}
    answers = [run(python, "-m", "chat", question, env=bare, cwd="/") for question in (QUESTION, ANOTHER)]
    assert answers[0] == expected and answers[1].strip() not in ("", expected.strip())
    return answers


@pytest.mark.slow
def test_a_tiny_model(tiny, tmp_path):
    check_wheel(tiny, tmp_path)
