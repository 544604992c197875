"""The fuzzer notices what it is meant to. Here the interpreter stands in for the C backend, and then does harm."""

import argparse
import ctypes
import faulthandler
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fuzz import families, sanitizers
from fuzz.cases import Argument, Case, OpCase
from fuzz.judge import judge, judge_apart
from fuzz.run import Run, save
from fuzz.shrink import shrink

import tilewright as tw

X, Y = Argument("x", "in", "f32", ("N",)), Argument("y", "out", "f32", ("N",))
COPY = Case(
    "",
    "    i = axis(N)\n    y[i] = x[i]\n    z[i] = (x[i] * x[i] + x[i])\n",
    [X, Y._replace(order=((0, 1, None),), steps=(2,)), Y._replace(name="z", order=((0, 4, None), (0, 1, 4)))],
    [{"N": 9}],
)
HALVES = Case(
    "",
    "    parallel i in tiles(N):\n        y[i // 2] += 1\n",
    [X, Y],
    [{"N": 4}],
    in_order="for i in range(N):\n    store(y, [i // 2], '+=', 1)\n",
)
HARMS = {
    "wrong value": lambda x, y: ctypes.memset(y.ctypes.data, 1, 4),
    "stray write": lambda x, y: ctypes.memset(y.ctypes.data + 4, 1, 4),
    "crash": lambda x, y: ctypes.string_at(x.ctypes.data - 1, 1),
}


def sabotage(monkeypatch, harm, interpret=True):
    """Calls `harm` with the first input and the first output, for each call in C."""
    call = tw.Kernel.__call__

    def harmful(kernel, *arguments, out, backend):
        if interpret or backend == "numpy":
            call(kernel, *arguments, out=out, backend="numpy")
        if backend == "c":
            faulthandler.disable()
            harm(arguments[0], np.asarray(out[0]))

    monkeypatch.setattr(tw.Kernel, "__call__", harmful)


def race_error(x, y):
    raise tw.RaceError("a race")


@pytest.mark.parametrize("kind", ["agreed", *HARMS])
def test_faults_are_noticed(kind, monkeypatch):
    sabotage(monkeypatch, HARMS.get(kind, lambda x, y: None))
    assert judge_apart(COPY).kind == kind


def test_an_output_that_is_left_alone_is_noticed(monkeypatch):
    sabotage(monkeypatch, lambda x, y: None, interpret=False)
    assert judge_apart(HALVES._replace(body="    pass\n")).kind == "wrong value"


@pytest.mark.parametrize(
    "case, backend, kind",
    [
        (HALVES, race_error, "agreed"),
        (HALVES, lambda x, y: np.copyto(y, [2, 2, 0, 0]), "agreed"),
        (HALVES, lambda x, y: np.copyto(y, [1, 1, 0, 0]), "silent race"),
        (COPY, race_error, "C raises RaceError"),
    ],
)
def test_a_race_is_refused_or_run_in_order(case, backend, kind, monkeypatch):
    sabotage(monkeypatch, backend, interpret=False)
    assert judge_apart(case).kind == kind


@pytest.mark.parametrize("reference, kind", [("relu(x)", "agreed"), ("relu(x) * 1.001", "wrong value")])
def test_an_op_is_held_to_its_reference(reference, kind):
    assert judge_apart(OpCase("ops.relu(x)", reference, [X], [{"N": 5000}])).kind == kind


def test_a_result_has_no_room_to_spare():
    call = "x * ((y := ops.relu(x)).base is None or y.base.nbytes == y.nbytes)"
    assert judge_apart(OpCase(call, "x", [X], [{"N": 5000}])).kind == "agreed"


def test_a_failure_is_shrunk(monkeypatch):
    sabotage(monkeypatch, HARMS["wrong value"])
    assert "z" not in shrink(COPY, judge_apart(COPY), seconds=600).source


def test_a_crash_is_saved_and_the_run_goes_on(monkeypatch, tmp_path):
    sabotage(monkeypatch, HARMS["crash"])
    monkeypatch.setattr(families, "generate", lambda family, seed: COPY)
    run = Run(
        argparse.Namespace(seed=0, programs=2, seconds=600, only=["anything"], save=tmp_path, shrink=0, gradients=False)
    )
    run.try_all(judge)
    assert run.verdicts == {"crash": 2}
    assert [runpy.run_path(path)["case"] for path in tmp_path.iterdir()] == [COPY, COPY]


def test_a_saved_case_is_a_script(tmp_path):
    save(tmp_path / "case.py", "A copy.", COPY)
    assert subprocess.check_output([sys.executable, tmp_path / "case.py"], text=True).strip() == "agreed"


@pytest.mark.slow
@pytest.mark.parametrize("at_end, offset", [(True, -8), (False, 100)])
def test_the_sanitizer_guards_the_end_that_has_no_guard_page(at_end, offset):
    code = f"""
import ctypes
from fuzz.memory import guarded
room = guarded(100, {at_end})
ctypes.memset(room.ctypes.data, 0, 100)
print("inside", flush=True)
ctypes.memset(room.ctypes.data + {offset}, 0, 1)
"""
    environment = os.environ | sanitizers.environment() | {"PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.stdout == "inside\n" and "use-after-poison" in done.stderr
