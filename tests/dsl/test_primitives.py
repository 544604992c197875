"""What each row says of its operation agrees with the interpreter, and the generated files are up to date."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest

from tilewright.backends import numbers
from tilewright.dsl.primitives import APPLY_OPS, FLOAT_OPS

INTERVALS = [(-5, -2), (-3, 4), (0, 0), (1, 6)]


def arity(row):
    return len(row.parameters.split(", "))


@pytest.mark.parametrize("row", APPLY_OPS.values(), ids=APPLY_OPS)
def test_folding_agrees_with_the_interpreter(row):
    samples = []
    if row.name not in FLOAT_OPS:
        samples.append([-7, -1, 0, 2, 5])
    if row.rule not in ("bitwise", "shift", "overflow"):
        samples.append(np.array([-2.5, 0, 0.75, 3, np.inf, np.nan]))
    for sample in samples:
        for operands in itertools.product(sample, repeat=arity(row)):
            with np.errstate(all="ignore"):
                folded = row.fold(*operands)
                if folded is not None:
                    computed = numbers.ELEMENTWISE[row.name](*map(np.asarray, operands))
                    assert folded == pytest.approx(computed.item(), rel=1e-15, nan_ok=True), operands


@pytest.mark.parametrize("name", [name for name, row in APPLY_OPS.items() if row.bounds])
def test_an_integer_result_lies_within_its_bounds(name):
    row = APPLY_OPS[name]
    for intervals in itertools.product(INTERVALS, repeat=arity(row)):
        with np.errstate(all="ignore"):
            results = numbers.ELEMENTWISE[name](*np.meshgrid(*(range(low, high + 1) for low, high in intervals)))
        low, high = row.bounds(*intervals)
        assert low <= results.min() and results.max() <= high, intervals


def test_the_manual_and_the_editor_have_every_row():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools/builtin_reference.py"))
    for path, update in tool["UPDATES"].items():
        text = path.read_text(encoding="utf-8")
        assert update(text) == text, f"{path.name} is out of date: run `make reference`"
