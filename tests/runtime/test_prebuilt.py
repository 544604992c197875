"""`tilewright prebuild`, and processes that have its folder and no compiler."""

import json
import os
import platform
import shutil
import subprocess
import sys

import pytest
from runtime.support import script

from tilewright.backends.c.machine import TARGETS, can_run, current_target
from tilewright.cli import main
from tilewright.dsl.types import DType

BEST = current_target().name
SOURCE = """layout Panels[B](n, k) = [n // B, k, n % B]

kernel rows(x: f32[N, K], at: i64[M]) -> (y: f32[M, K] in Panels[panel_width(f32)]):
    parallel i in tiles(M), k in tiles(K):
        y[i, k] = x[at[i], k]
"""
PROGRAM = """
import pathlib, sys
import numpy as np
import tilewright as tw
from tilewright.backends.c.targets import chosen_target

sys.modules["ziglang"] = None
here = pathlib.Path(__file__).parent
tw.use_prebuilt(here / "kernels")
rows = tw.load(here / "rows.tile").rows
for call in sys.argv[1:]:
    x, at = eval(call, {"np": np, "grid": lambda n, k: np.arange(n * k, dtype="f").reshape(n, k)})
    try:
        for _ in range(3):  # the last is replayed
            y = rows(x, np.array(at))
            assert np.array_equal(y, x[at])
        print(chosen_target().name, y.storage.shape[-1])
    except tw.TileError as error:
        print(error)
"""
RECORDED = "grid(100, 100), [5, 7]"


def right(target):
    return f"{target} {next(one for one in TARGETS if one.name == target).panel_width(DType.f32)}\n"


def prebuild(app, *options, calls=(RECORDED,)):
    return main(["prebuild", "-o", str(app / "kernels"), *options, str(app / "app.py"), *calls])


def run(app, *calls, before=(), **settings):
    """With no compiler, and no cache."""
    environment = {"PATH": "", "TILEWRIGHT_CACHE_DIR": os.devnull, "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    command = [*before, sys.executable, app / "app.py", *calls]
    done = subprocess.run(command, env=environment | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def new_app(folder):
    (folder / "app.py").write_text(PROGRAM)
    (folder / "rows.tile").write_text(SOURCE)
    return folder


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    app = new_app(tmp_path_factory.mktemp("built"))
    assert prebuild(app, "--target", f"generic,{BEST}") == 0
    return app


@pytest.fixture
def app(built, tmp_path):
    return shutil.copytree(built, tmp_path / "moved")


def index_of(app):
    [path] = app.glob("kernels/*/index.json")
    return path, json.loads(path.read_text())


def test_a_moved_folder_runs_other_sizes_names_todays_lines_and_is_only_read(app):
    (app / "rows.tile").write_text("# a comment\n" + SOURCE)
    before = {path: path.stat().st_mtime_ns for path in app.rglob("*")}
    others = ["grid(3, 2), [1]", "grid(20000, 9), [1] * 70", "grid(100, 100), [100, 0]", "grid(9, 8).T, [0]"]
    ran, _, missing = run(app, RECORDED, *others).partition(f"{app / 'rows.tile'}:4:")
    assert ran.startswith(right(BEST) * 3 + f"{app / 'rows.tile'}:6:") and "BoundsError" in ran
    for words in f"{BEST} build of `rows`", "x: f32[8, 9] with strides (1, 8)", f"{app / 'kernels'} lacks it":
        assert words in missing
    assert run(app, RECORDED, TILEWRIGHT_TARGET="generic") == right("generic")
    assert {path: path.stat().st_mtime_ns for path in app.rglob("*")} == before


def test_a_compiler_builds_only_what_is_missing(app, tmp_path):
    log = tmp_path / "runs"
    compiler = script(tmp_path / "cc", f'echo >> "{log}"; exec cc "$@"')
    assert run(app, RECORDED, "grid(9, 8).T, [0]", CC=str(compiler), PATH=os.environ["PATH"]) == right(BEST) * 2
    assert log.read_text() == "\n"


def test_the_best_target_that_was_built_is_picked(app):
    path, index = index_of(app)
    path.write_text(json.dumps(index | {"targets": ["generic", *(one.name for one in TARGETS if not can_run(one))]}))
    assert run(app, RECORDED) == right("generic")


def test_another_versions_folder_is_never_loaded_and_is_built_afresh(app):
    path, index = index_of(app)
    path.write_text(json.dumps(index | {"built_by": "Tilewright 0.0.1"}))
    assert "is from another version: Tilewright 0.0.1" in run(app, RECORDED)
    (path.parent / "mine.so").touch()
    assert prebuild(app, "--target", "generic") == 0
    assert index_of(app)[1]["targets"] == ["generic"]
    assert {file.name for file in path.parent.glob("*.so")} == {*index_of(app)[1]["libraries"].values(), "mine.so"}


def test_damage_is_named(app):
    path, index = index_of(app)
    for name in set(index["libraries"].values()) - {index["libraries"]["runtime"]}:
        os.truncate(path.parent / name, 3000)
    assert "has changed since it was built" in run(app, RECORDED)
    path.write_text(path.read_text()[:100])
    assert "index.json cannot be read" in run(app, RECORDED)


GRADIENT = """
import sys, numpy as np, tilewright as tw
sys.modules["ziglang"] = None
rows, x = tw.load(__file__.replace("app.py", "rows.tile")).rows, np.zeros((3, 2), "f")
print(tw.grad(rows)(x, np.array([2, 0, 2]), dy=np.ones((3, 2), "f"))[:, 0])
"""


def test_a_derived_kernel_is_prebuilt_too_and_a_setting_can_name_the_folder(tmp_path):
    (new_app(tmp_path) / "app.py").write_text(GRADIENT)
    assert prebuild(tmp_path, "--target", "generic") == 0
    (tmp_path / "rows.tile").write_text("# a comment\n" + SOURCE)
    folders = os.pathsep.join(map(str, [tmp_path / "missing", tmp_path / "kernels"]))
    assert run(tmp_path, TILEWRIGHT_PREBUILT=folders) == "[1. 0. 2.]\n"


@pytest.mark.parametrize(
    ("options", "calls", "words"),
    [
        (["--target", "sse9"], [], "there is no target 'sse9'"),
        (["--target", "generic"], [], "called no kernel"),
        (["--target", "generic"], ["1 / 0"], "ended with status 1"),
    ],
)
def test_a_failure_writes_nothing(tmp_path, capsys, options, calls, words):
    assert prebuild(new_app(tmp_path), *options, calls=calls) == 1
    assert words in capsys.readouterr().err
    assert not (tmp_path / "kernels").exists()


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86's features")
def test_a_compiler_that_adds_instructions_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CC", "cc -mavx2")
    assert prebuild(new_app(tmp_path), "--target", "generic") == 1
    assert "add other instructions" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates x86's CPUs")
def test_an_old_cpu_builds_for_all_and_each_cpu_picks_its_best(tmp_path, monkeypatch):
    if not (qemu := shutil.which("qemu-x86_64")):
        pytest.skip("qemu-x86_64 is not installed")
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # it would name the host's CPU to NumPy
    app = new_app(tmp_path)
    old = [qemu, "-cpu", "Nehalem"]
    assert main(["prebuild", "-o", str(app / "kernels"), *old, sys.executable, str(app / "app.py"), RECORDED]) == 0
    assert run(app, RECORDED) == right(BEST)
    assert run(app, RECORDED, before=[qemu, "-cpu", "Haswell"]) == right("avx2")
    assert run(app, RECORDED, before=old) == right("generic")
