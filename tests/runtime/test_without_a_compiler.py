"""What is in the cache runs where there is no compiler, or only something of that name."""

import os
import shutil
import sys

import numpy as np
import pytest
from runtime.support import runner, script

import tilewright as tw
from tilewright.backends.c import targets
from tilewright.backends.c.machine import current_target
from tilewright.backends.c.runtime import launcher, toolchain

SOURCE = '''from parts import twice

kernel pick(x: f32[N], at: i64[M]) -> (y: f32[M]):
    """Gathers."""
    parallel i in tiles(M):
        y[i] = twice(x[at[i]])
    assert y[0] < 100, "too large"
    print("picked", M)
'''
CC = shutil.which("cc")
STUB = 'echo "xcode-select: note: No developer tools were found, requesting install." >&2; exit 1'
X = np.arange(80, dtype=np.float32)


def forget():
    """As a new process would have."""
    launcher._kernel_library.cache_clear()
    targets._best_that_is_built.cache_clear()


@pytest.fixture(autouse=True)
def compiled_calls(monkeypatch):
    runner("")  # the runtime comes from the usual cache
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    forget()
    with tw.backend("c"):
        yield
    forget()


def write_sources(folder, before=""):
    folder.mkdir(exist_ok=True)
    (folder / "parts.tile").write_text(f"{before * 2}fn twice(v):\n    return 2 * v\n")
    (folder / "main.tile").write_text(before + SOURCE.replace("Gathers.", f"Gathers{len(before)}."))
    return tw.load(folder / "main.tile")


def answer(number):
    result = np.zeros(1, np.int64)
    runner(f"*(int64_t *)tensors[0] = {number};")([result], [])
    return result[0]


def test_the_cache_survives_a_move_and_new_comments_and_errors_have_the_new_lines(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "here" / "cache"))
    write_sources(tmp_path / "here").pick(X, np.array([1, 2]))
    (tmp_path / "here").rename(tmp_path / "there")
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "there" / "cache"))
    monkeypatch.setenv("PATH", "")
    forget()

    pick = write_sources(tmp_path / "there", "# a comment\n\n").pick
    assert pick(X, np.array([7, 3, 9])).tolist() == [14, 6, 18]
    assert capsys.readouterr().out == "picked 2\npicked 3\n"
    for at, kind, line in (80, tw.BoundsError, 8), (70, tw.AssertError, 9):
        with pytest.raises(kind) as caught:
            pick(X, np.array([at]))
        assert f"{tmp_path / 'there' / 'main.tile'}:{line}:" in str(caught.value)

    with pytest.raises(tw.BuildError) as caught:
        pick(X[::2], np.array([1]))
    for words in "`pick`", current_target().name, "x: f32[40] with strides (2)", "no C compiler":
        assert words in str(caught.value)


def test_a_new_comment_builds_nothing_and_new_code_does(tmp_path, folder):
    write_sources(tmp_path).pick(X, np.array([1]))
    before = {path: path.stat().st_ino for path in folder.iterdir() if path.suffix == ".so"}
    forget()
    write_sources(tmp_path, "# a comment\n").pick(X, np.array([1]))
    assert {path: path.stat().st_ino for path in folder.glob("*.so")} == before
    (tmp_path / "parts.tile").write_text("fn twice(v):\n    return 3 * v\n")
    assert tw.load(tmp_path / "main.tile").pick(X, np.array([1])).tolist() == [3]


def test_a_cache_from_a_lesser_cpu_serves_a_better_one(tmp_path, folder, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "generic")
    write_sources(tmp_path).pick(X, np.array([1]))
    monkeypatch.delenv("TILEWRIGHT_TARGET")
    monkeypatch.setenv("CC", "a-compiler-that-is-not-installed")
    forget()
    assert write_sources(tmp_path).pick(X, np.array([4])).tolist() == [8]


def test_what_cc_may_have_tuned_for_another_cpu_is_not_loaded(folder, monkeypatch):
    monkeypatch.setenv("CC", f"{CC} -march=native")
    answer(1)
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", "")
    assert answer(1) == 1
    forget()
    monkeypatch.setattr(toolchain, "_describe_cpu", lambda: "another")
    with pytest.raises(tw.BuildError, match="no C compiler"):
        answer(1)


def test_a_stub_on_the_path_is_passed_over(folder, tmp_path, monkeypatch):
    for name in "cc", "gcc", "clang":
        script(tmp_path / name, STUB)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert answer(2) == 2  # by the compiler further along
    monkeypatch.setenv("PATH", str(tmp_path))
    forget()
    assert answer(2) == 2  # from the cache
    with pytest.raises(tw.BuildError, match="no C compiler was found") as caught:
        answer(3)
    assert str(tmp_path / "cc") in str(caught.value)


def test_the_stub_of_macos_is_never_run(tmp_path, monkeypatch):
    (programs := tmp_path / "bin").mkdir()
    script(programs / "cc", STUB)
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.delenv("DEVELOPER_DIR", raising=False)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(toolchain, "_APPLE_STUBS", str(programs))
    monkeypatch.setattr(toolchain, "_APPLE_TOOLS", [str(tmp_path / "CommandLineTools")])
    with pytest.raises(tw.BuildError, match="xcode-select --install"):
        toolchain.find_compiler()
    (tmp_path / "CommandLineTools" / "usr" / "bin").mkdir(parents=True)
    (tmp_path / "CommandLineTools" / "usr" / "bin" / "clang").touch()
    assert toolchain.find_compiler().command == (str(programs / "cc"),)
