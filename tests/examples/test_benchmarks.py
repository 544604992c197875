"""The benchmarks run and report. What they measure is not judged here."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright as tw

ROOT = Path(__file__).parents[2]
PAGES = ("README.md", "docs/performance.md")


@pytest.fixture
def checkout(tmp_path):
    """A copy of the benchmarks, and of the pages that they write to."""
    shutil.copytree(ROOT / "benchmarks", tmp_path / "benchmarks")
    (tmp_path / "docs").mkdir()
    for page in PAGES:
        shutil.copy(ROOT / page, tmp_path / page)
    return tmp_path


def python(*arguments, folder=ROOT):
    """In a process of its own, since importing the benchmarks changes the environment."""
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


def bench(*arguments, folder=ROOT):
    done = python("-m", "benchmarks", "--rounds", "1", *arguments, folder=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_run_is_written_into_the_pages(checkout):
    bench("calls", "--only", "a new integer", "--save", "rows", "--write", folder=checkout)
    readme, page = ((checkout / name).read_text() for name in PAGES)
    assert "| Calls of a few microseconds | PyTorch | 1 |" in readme and "Matrix products" not in readme
    assert "x, a new integer each time |" in page and "`matmul`" not in page
    assert ">calls<" in (checkout / "docs" / "performance.svg").read_text()
    for name, text in zip(PAGES, (readme, page)):
        before = (ROOT / name).read_text()
        assert text.startswith(before.partition("<!-- begin")[0]) and text.endswith(before.rpartition("<!-- end")[2])


def test_groups_that_ran_apart_are_published_together(checkout):
    def save(group, threads=2, **rows):
        saved = {"setup": ["a CPU", "avx2", threads, "numpy 2"], "rows": rows}
        (checkout / f"{group}.json").write_text(json.dumps(saved))

    save("conv", wins=[1e-3, "torch", 9e-3], loses=[4e-3, "torch", 1e-3])
    save("matmul", large=[1, "numpy", 1.5])
    assert python("-m", "benchmarks.publish", ".", folder=checkout).returncode == 0
    readme, page = ((checkout / name).read_text() for name in PAGES)
    assert "| 1 | 1.50x | 1.50x |" in readme
    assert "| 2 | 1.00x | 0.25x |" in readme  # 9x counts as 4x
    assert "| `conv` | loses | 4 ms | torch | 1 ms | 0.25x |" in page and "| `conv` | wins |" not in page

    save("calls", threads=1, small=[1, "torch", 1])
    assert "not measured alike" in python("-m", "benchmarks.publish", ".", folder=checkout).stderr


def test_a_rows_times_come_from_the_round_with_the_median_ratio():
    rounds = "[Result(1, 'peer', 3), Result(10, 'peer', 20), Result(2, 'peer', 1)]"
    done = python("-c", f"from benchmarks.results import Result, median_round; print(*median_round({rounds}))")
    assert done.stdout == "10 peer 20\n"


def test_the_everyday_kernels_load():
    assert isinstance(tw.load(ROOT / "benchmarks" / "everyday" / "kernels.tile").histogram, tw.Kernel)


@pytest.mark.slow
@pytest.mark.parametrize(
    "group", ["matmul", "conv", "softmax", "fused", "narrow", "calls", "layouts", "stacks", "peak", "latency"]
)
def test_each_group_agrees_with_its_peers(group):
    assert bench(group).startswith(group)
