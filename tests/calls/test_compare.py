import numpy as np
import pytest

import tilewright as tw
from tilewright.calls import settings

MOD = tw.compile("""
kernel k(x: f32[N], mut total: f32[1]) -> (y: f32[N]):
    i = axis(N)
    y[i] = x[i] + 1
    y[2] = x[2] * 2
    total[0] += 1
""")
X = np.arange(5, dtype=np.float32)


@pytest.fixture
def spoil(monkeypatch):
    """Makes the compiled kernel add something to one element of one tensor."""
    prepare, fault = settings.prepare, []

    def prepare_spoilt(backend, *arguments):
        runner = prepare(backend, *arguments)

        def run(arrays, scalars):
            runner(arrays, scalars)
            if backend == "c":
                arrays[fault[0]][fault[1]] += fault[2]

        return run

    monkeypatch.setattr(settings, "prepare", prepare_spoilt)
    MOD.k._forget_plans()
    yield fault
    MOD.k._forget_plans()


def test_agreement_leaves_the_arguments_alone():
    total = np.zeros(1, np.float32)
    report = tw.compare(MOD.k, np.where(X == 1, np.nan, X), total=total)
    assert report.difference == 0 and str(report) == "the backends agree exactly" and total[0] == 0


@pytest.mark.parametrize(
    "fault, expected",
    [((2, 3, 0.5), ("y", (3,), 0.5, 4)), ((2, 2, np.nan), ("y", (2,), np.inf, 5)), ((1, 0, -2), ("total", (0,), 2, 6))],
)
def test_the_worst_difference_its_place_and_its_line(spoil, fault, expected):
    spoil += fault
    report = tw.compare(MOD.k, X, np.zeros(1, np.float32))
    assert (report.tensor, report.element, report.difference, report.line) == expected
    assert f"<string>:{report.line}: {report.tensor}[" in str(report)


def test_any_function_that_calls_kernels(spoil):
    spoil += (2, 2, 1)
    report = tw.compare(lambda x: MOD.k(x, np.zeros(1, np.float32))[:0:-1], X)
    assert (report.element, report.numpy, report.c, report.line) == ((2,), 4, 5, 5)
