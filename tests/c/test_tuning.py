"""The tuner, and what `explain` says of costs. A fake clock decides which candidate wins."""

import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import tilewright as tw
from tilewright.backends.c import tuner
from tilewright.calls import tuning

SOURCE = """
kernel add(mut y: f32[M, N], x: f32[N, M]) -> (totals: f32[M]):
    parallel i in tiles(M), j in tiles(N):
        y[i, j] += x[j, i]
    parallel i in tiles(M):
        j = axis(N)
        totals[i] = sum(y[i, j], j)
"""


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """And a source of its own, since a process remembers its winners too."""
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "add.tile"
    path.write_text(SOURCE)
    return path


def arguments(rows=70, columns=300):
    random = np.random.default_rng(0)
    return random.random((rows, 2 * columns), np.float32)[:, ::-2], random.random((columns, rows), np.float32)


def tune_until(winner, kernel, *args, **options):
    """Tunes as if the candidate of that number were twice as fast as those before it, and the last."""
    try_one, fast = tuner.Search._try, []

    def trying(search, candidate):
        if search.tried + 1 == winner:
            fast.append(search._launch(candidate).entry.address)
        try_one(search, candidate)
        if fast:
            search.waiting.clear()

    def seconds(bench, runner):
        return 1.0 if runner.entry.address in fast else 2.0

    with mock.patch.object(tuner.Search, "_try", trying), mock.patch.object(tuning._Bench, "seconds", seconds):
        return tw.tune(kernel, *args, seconds=600, **options)


def test_a_winner_changes_no_argument_and_no_bit_and_serves_later_processes(own_cache):
    kernel = tw.load(own_cache).add
    (y, x), (fresh, _) = arguments(), arguments()
    untuned, before = kernel.emit(y, x), kernel(arguments()[0], x)
    report = tune_until(3, kernel, y, x)
    assert report.speedup == 2 and report.rejected == 0 and report.changes[0] in repr(report)
    np.testing.assert_array_equal(y, fresh)
    assert kernel.emit(y, x) != untuned and ", tuned\n" in kernel.explain(*arguments(80, 200))

    np.testing.assert_array_equal(kernel(y, x), before)
    np.testing.assert_array_equal(y, fresh + x.T)
    np.testing.assert_allclose(before, y.sum(1, np.float64), rtol=1e-6)
    script = f"import tilewright as tw, test_tuning as t; print(tw.load({str(own_cache)!r}).add.emit(*t.arguments()))"
    later = subprocess.run(
        [sys.executable, "-c", script], cwd=os.path.dirname(__file__), capture_output=True, text=True
    )
    assert later.stdout == kernel.emit(y, x) + "\n", later.stderr


def test_a_build_for_exact_sizes_serves_no_others(own_cache):
    kernel = tw.load(own_cache).add
    assert tune_until(1, kernel, *arguments(), same_bits=False).changes == ("exact sizes",)
    for rows, columns in [(70, 300), (71, 300), (70, 301), (70, 300), (72, 300), (70, 300), (70, 299)] * 2:
        y, x = arguments(rows, columns)
        expected = y + x.T
        np.testing.assert_allclose(kernel(y, x), expected.sum(1), rtol=1e-5)
        np.testing.assert_array_equal(y, expected)
    assert ", tuned\n" in kernel.explain(*arguments()) and ", tuned\n" not in kernel.explain(*arguments(71))


def test_a_candidate_with_another_result_never_wins(own_cache):
    launch = tuner.Search._launch

    def spoilt(search, candidate):
        runner = launch(search, candidate)
        wrong = mock.Mock(side_effect=lambda arrays, scalars: (runner(arrays, scalars), arrays[-1].fill(0)))
        return runner if candidate is search.start else wrong

    with mock.patch.object(tuner.Search, "_launch", spoilt):
        report = tune_until(1, tw.load(own_cache).add, *arguments())
    assert report.rejected == report.tried > 0 and report.speedup == 1 and not report.changes


def test_what_cannot_be_tuned():
    kernel = tw.compile("kernel k(x: f32[N]):\n    print(x[0])\n").k
    with pytest.raises(tw.TileTypeError, match="prints"):
        tw.tune(kernel, np.ones(3, np.float32))
    with pytest.raises(tw.TileTypeError, match="seconds must be a positive number"):
        tw.tune(kernel, np.ones(3, np.float32), seconds=float("nan"))
    with pytest.raises(tw.TileTypeError, match="takes a kernel"):
        tw.tune(np.sum, np.ones(3))


def test_explain_gives_shares_filled_lanes_and_hints():
    module = tw.compile("""
kernel two(x: f32[M, N]) -> (y: f32[M, N], z: f32[M]):
    parallel i in range(M), j in range(N):
        y[i, j] = sin(x[i, j])
    parallel i in tiles(M):
        z[i] = x[i, 0]

kernel fused(x: f32[M, N]) -> (y: f32[M]):
    parallel i in tiles(M):
        j = axis(N)
        total = sum(sin(x[i, j]), j)
        y[i] = total + 1

kernel narrow(x: f32[N]) -> (y: f32[N]):
    parallel i in tiles(N, 2):
        y[i] = sin(x[i])
""")
    text = module.two.explain(np.ones((300, 500), np.float32))
    costly, cheap = text.split("parallel i in tiles")
    assert "about 100% of the time" in costly and "write `tiles` for `range`" in costly
    assert "of the time" not in cheap and "hint" not in cheap
    text = module.fused.explain(np.ones((300, 500), np.float32))
    at_sum = text.partition("| total =")[2].partition("| y[i] =")[0]
    assert "sum over j" in at_sum and "about 100% of the time" in at_sum
    text = module.narrow.explain(np.ones(5000, np.float32))
    assert "of which 2 are filled" in text and "leave the size of i's tiles open" in text
