"""A brief run of the fuzzer, and proof that it notices what it is meant to. fuzz/run.py runs it for longer."""

import ctypes
import faulthandler
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from fuzz import judge
from fuzz.cases import Argument, Case
from fuzz.run import save
from fuzz.shrink import shrink
from fuzz.statements import generate
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tilewright as tw

COPY = Case(
    "",
    "    i = axis(N)\n    y[i] = x[i]\n    z[i] = (x[i] * x[i] + x[i])\n",
    [
        Argument("x", "in", "f32", ("N",)),
        Argument("y", "out", "f32", ("N",), order=((0, 1, None),), steps=(2,)),
        Argument("z", "out", "f32", ("N",), order=((0, 4, None), (0, 1, 4))),
    ],
    [{"N": 9}],
)


@settings(max_examples=16, derandomize=True, database=None, deadline=None, phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_the_backends_agree(seed):
    verdict = judge.judge_apart(generate(random.Random(seed)))
    assert not verdict.is_fault, f"{verdict.detail}\nTo shrink it: python -m fuzz.run --seed {seed} --programs 1"


def test_programs_follow_from_their_seed_and_are_well_typed():
    for seed in range(60):
        case = generate(random.Random(seed))
        assert case == generate(random.Random(seed))
        assert tw.compile(case.source).k


def sabotage(monkeypatch, harm):
    """Calls `harm` with the first input's address and the first output's, after each call in C."""
    call = tw.Kernel.__call__

    def harmful(kernel, *arguments, out, backend):
        call(kernel, *arguments, out=out, backend="numpy")
        if backend == "c":
            faulthandler.disable()
            harm(arguments[0].ctypes.data, out[0].__array__().ctypes.data)

    monkeypatch.setattr(tw.Kernel, "__call__", harmful)


HARMS = {
    "wrong value": lambda x, y: ctypes.memset(y, 1, 4),
    "stray write": lambda x, y: ctypes.memset(y + 4, 1, 4),
    "crash": lambda x, y: ctypes.string_at(x - 1, 1),
}


@pytest.mark.parametrize("kind", HARMS)
def test_faults_are_noticed(kind, monkeypatch):
    assert judge.judge_apart(COPY).kind == "agreed"
    sabotage(monkeypatch, HARMS[kind])
    assert judge.judge_apart(COPY).kind == kind


def test_a_failure_is_shrunk_and_saved_as_a_script(monkeypatch, tmp_path):
    sabotage(monkeypatch, HARMS["wrong value"])
    case, verdict = shrink(COPY, judge.judge_apart(COPY), seconds=600)
    assert "z" not in case.source and verdict.kind == "wrong value"
    save(tmp_path / "case.py", 0, COPY, verdict)
    assert subprocess.check_output([sys.executable, tmp_path / "case.py"], text=True).strip() == "agreed"


def test_the_command_counts_its_programs(tmp_path):
    command = [
        sys.executable,
        "-m",
        "fuzz.run",
        "--programs",
        "2",
        "--seed",
        "1",
        "--seconds",
        "600",
        "--save",
        tmp_path,
    ]
    said = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])})
    assert said.startswith("2 programs") and "2 agreed" in said
