"""The benchmarks run and report. What they measure is not judged here."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def bench(*arguments):
    command = [sys.executable, "-m", "benchmarks", "--rounds", "1", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_results_replace_their_section_of_a_page(tmp_path):
    page = tmp_path / "speed.md"
    page.write_text("before\n<!-- begin results -->\nstale\n<!-- end results -->\nafter\n")
    bench("fused", "sweep", "--only", "layer_norm 1024x768", "--write", page)
    text = page.read_text()
    assert text.startswith("before\n<!-- begin results -->\n") and text.endswith("<!-- end results -->\nafter\n")
    assert "stale" not in text and re.search(r"\| fused \| layer_norm 1024x768 \|.*\dx \|", text)
    assert "(speed-results.svg)" in text and "fused layer_norm" in (tmp_path / "speed-results.svg").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("group", ["matmul", "conv", "softmax", "fused", "layouts", "peak", "latency"])
def test_each_group_agrees_with_its_peers(group):
    assert bench(group).startswith(group)
