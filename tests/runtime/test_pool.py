"""The pool as a stand-alone C program."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tilewright.backends.c.runtime.launcher import runtime_source


def stress(folder, compiler, *flags, emulator=(), arguments=()):
    for tool in compiler, *emulator:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")
    source, program = folder / "all.c", folder / "stress"
    test = Path(__file__).with_name("stress.c").read_text()
    source.write_text(runtime_source("runtime.h") + runtime_source("runtime.c") + test)
    subprocess.run(
        [compiler, "-O2", "-Wall", "-Wextra", "-Werror", *flags, source, "-o", program, "-lm", "-pthread"], check=True
    )
    result = subprocess.run([*emulator, program, *arguments], capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_every_iteration_runs_once(tmp_path, compiler):
    assert stress(tmp_path, compiler, "-DTW_API=static", arguments=["fork"]) == (0, "ok\n")


@pytest.mark.slow
@pytest.mark.parametrize("sanitizer", ["thread", "address,undefined"])
def test_under_sanitizers(tmp_path, sanitizer):
    assert stress(tmp_path, "gcc", "-g", f"-fsanitize={sanitizer}") == (0, "ok\n")


@pytest.mark.slow
def test_on_arm(tmp_path):
    assert stress(tmp_path, "aarch64-linux-gnu-gcc", "-static", emulator=["qemu-aarch64"]) == (0, "ok\n")
