"""Warnings of outputs that are never stored, and of values that are never used."""

import re
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.dsl.check import unused
from tilewright.dsl.definitions import Routine
from tilewright.dsl.module import load_file, load_text

ROOT = Path(__file__).parents[2]

# Each line that gets a warning ends with its message.
PROGRAM = """
fn twice(v):
    w = 2 * v  # this value of w is never used
    return v

fn checked(v):
    assert v > 0
    return v

kernel bump(mut y: f32[*B]) -> (count: int):
    b = axis(B)
    y[b] += 1
    count = B

kernel size(x: f32[N]) -> (n: int, half: int):
    n, half = N, N // 2

kernel outputs(x: f32[N], early: const bool) -> (
    forgotten: f32[N],  # the output forgotten is never stored, so it is always zero
    total: f32,  # the output total is never stored, so it is always zero
    sometimes: f32[N], passed: f32[2, N], element: f32[2], renamed: f32[2, N], _zeros: f32[N],
):
    i = axis(forgotten.shape[0])
    if early:
        sometimes[i] = forgotten[i] + total
    bump(passed[0])
    bump(element[0])
    row = renamed[1]
    row[i] = x[i]

kernel values(x: f32[N], early: const bool, mut z: f32[N]) -> (y: f32[N]):
    i = axis(N)
    j = axis(N)  # this value of j is never used
    _spare = 1
    scratch t: f32[N]  # the scratch t is never read
    t[i] += x[i]
    s, before, only_early = 0.0, 0.0, 1
    for k in range(N):
        s += x[k]  # this value of s is never used
        y[k] = before
        before = x[k]
    if early:
        y[i] = only_early
    v = x[i] + 1  # this value of v is never used
    v = x[i] + 2
    typed = 0.0
    typed = x[0]
    y[i] = v + typed
    v = twice(v)  # this value of v is never used
    twice(x[0])  # the result of twice is never used
    checked(x[0])
    size(x)  # the result of size is never used
    n, half = size(x)
    while n > 0:
        n -= 1
    z = x

kernel inspected(x: f32[N]):
    first = x[0]
    breakpoint()
"""


def test_each_warning_is_on_its_line():
    expected = [(n, line.partition("  # ")[2]) for n, line in enumerate(PROGRAM.split("\n"), 1) if "  # " in line]
    checked = load_text(PROGRAM)
    for found in (checked.warnings, checked.possible_warnings()):
        assert [(warning.line, warning.message) for warning in found] == expected


def test_it_warns_once_at_load_or_at_a_lazy_kernels_first_call(tmp_path):
    path = tmp_path / "lazy.tile"
    path.write_text("kernel f[T: float](x: T[N]) -> (y: T[N]):\n    pass\n")
    for lazy in (False, True):
        with pytest.warns(tw.TileWarning, match="the output y is never stored") as caught:
            f = tw.load(path, lazy=lazy).f
            for dtype in (np.float32, np.float64):
                f(np.ones(2, dtype), backend="numpy")
        assert len(caught) == 1


def test_the_projects_own_programs_get_none():
    paths = [path for folder in ("ops", "examples", "benchmarks") for path in (ROOT / folder).rglob("*.tile")]
    modules = [load_file(path, lazy=True) for path in paths]
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for text in re.findall(r"```tile\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
            try:
                modules.append(load_text(text, page.name))
            except tw.TileError:  # a page may show a mistake
                continue
    routines = [one for mod in modules for one in mod.own_definitions if isinstance(one, Routine)]
    assert len(routines) > 100
    assert [f"{one.span.source.name}: {one}" for routine in routines for one in unused.warnings(routine)] == []
