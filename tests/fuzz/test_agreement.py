"""Seeded samples of the fuzzer. fuzz/run.py runs it for longer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from fuzz.families import FAMILIES, generate
from fuzz.judge import judge_apart

SAMPLE = [(family, 0) for family in FAMILIES if family not in ("races", "ops.winograd")]
SAMPLE += [pytest.param(one, seed, marks=pytest.mark.slow) for one in ("anything", "products") for seed in range(1, 4)]


def run(*options):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-m", "fuzz.run", "--seconds", "3600", "--shrink", "0", *map(str, options)]
    return subprocess.run(command, text=True, capture_output=True, env=environment)


@pytest.mark.parametrize("family, seed", SAMPLE)
def test_a_sample_of_each_family(family, seed):
    verdict = judge_apart(generate(family, seed))
    again = f"python -m fuzz.run --only {family} --seed {seed} --programs 1"
    assert verdict.kind == "agreed", f"{verdict.detail}\nTo shrink it: {again}"


@pytest.mark.slow
@pytest.mark.parametrize("seed", [100, 200])
def test_a_larger_sample_under_the_sanitizers(seed, tmp_path):
    done = run("--sanitize", "--seed", seed, "--programs", 40, "--save", tmp_path)
    assert done.returncode == 0 and done.stdout.startswith("40 programs"), done.stdout + done.stderr


@pytest.mark.slow
def test_coverage_is_gathered_from_every_program(tmp_path):
    def branches_taken(programs):
        done = run("--lower-only", "--coverage", "--programs", programs, "--save", tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        return int(done.stdout.split("branches of the compiler taken:")[1].split()[0])

    assert 0 < branches_taken(0) < branches_taken(3)


def test_the_command_counts_its_programs(tmp_path):
    done = run("--only", "fills", "--programs", 2, "--lower-only", "--save", tmp_path)
    assert done.returncode == 0 and done.stdout.startswith("2 programs") and "2 lowered" in done.stdout
