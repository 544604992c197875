"""Scans and sorts against NumPy."""

import numpy as np
import pytest
from language.support import close, floats, integers, kernel, same, scattered, whole

import tilewright as tw

pytestmark = pytest.mark.usefixtures("backend")

RUNNING = """
kernel running[T: number](x: T[B, N], back: const bool) -> (
    total: T[B, N], product: T[B, N], high: T[B, N], low: T[B, N]
):
    parallel b in tiles(B):
        n = axis(N)
        total[b, n] = cumsum(x[b, n], n, reverse=back)
        product[b, n] = cumprod(x[b, n], n, reverse=back)
        high[b, n] = cummax(x[b, n], n, reverse=back)
        low[b, n] = cummin(x[b, n], n, reverse=back)
"""
SORTING = """
kernel sorting[T: number](x: T[B, N], down: const bool) -> (y: T[B, N], order: i64[B, N]):
    parallel b in tiles(B):
        n = axis(N)
        y[b, n] = sort(x[b, n], n, descending=down)
        order[b, n] = argsort(x[b, n], n, descending=down)
"""
DECAY = """
fn compose(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2

kernel decay(a: f32[N], x: f64[B, N], back: const bool) -> (gain: f32[N], h: f64[B, N]):
    b, n = axis(B), axis(N)
    gain[n], h[b, n] = scan((a[n], x[b, n]), n, compose, reverse=back)
"""


@pytest.mark.parametrize(("dtype", "back"), [(np.float32, False), (np.float32, True), (np.int16, True)])
def test_running_reductions(dtype, back):
    step = -1 if back else 1
    for shape in [(37, 150), (20, 131), (0, 5), (3, 0), (3, 1)]:
        x = np.where(integers(0, 20, *shape), np.sign(whole(*shape) + 0.5), whole(*shape, seed=1)).astype(dtype)
        if x.size > 100 and dtype is np.float32:
            x[2, 70] = np.nan
        for result, ufunc in zip(kernel(RUNNING)(x, back), [np.add, np.multiply, np.maximum, np.minimum]):
            same(result, ufunc.accumulate(x[:, ::step], 1, dtype)[:, ::step], dtype, ufunc.__name__)


def test_scans_of_bools_along_a_part_of_an_axis():
    parts = kernel("""
    kernel parts(x: bool[N]) -> (seen: bool[N], still: bool[N], left: i64[N]):
        n = axis(3, N)
        seen[n] = cummax(x[n], n)
        still[n] = cummin(not x[n], n, reverse=True)
        left[n] = cumsum(x[n], n, reverse=True)
    """)
    x = np.isin(np.arange(70), [1, 20, 50])
    seen, still, left = parts(x)
    same(seen, np.arange(70) >= 20)
    same(still, np.arange(70) > 50)
    same(left, np.repeat([0, 2, 1, 0], [3, 18, 30, 19]))


@pytest.mark.parametrize("back", [False, True])
def test_a_scan_of_a_tuple_keeps_each_ones_axes(back):
    step = -1 if back else 1
    for rows, length in [(40, 90), (3, 1), (3, 0)]:
        a, x = 1 + floats(length) / 8, floats(rows, length, dtype=np.float64)
        expected = x[:, ::step].copy()
        for k in range(1, length):
            expected[:, k] += expected[:, k - 1] * a[::step][k]
        gain, h = kernel(DECAY)(a, x, back)
        close(gain, np.cumprod(a[::step])[::step])
        close(h, expected[:, ::step])


def test_a_scan_in_tiles_by_a_builtin_and_by_a_fn_that_widens():
    both = kernel("""
    fn restart(flag1, v1, flag2, v2):
        return flag1 or flag2, where(flag2, v2, v1 + v2)

    kernel both(x: f32[B, N]) -> (high: f32[B, N], since: i64[B, N]):
        parallel b in tiles(B):
            n = axis(N)
            high[b, n] = scan(x[b, n], n, maximum)
            _, count = scan((x[b, n] > 1, 1), n, restart)
            since[b, n] = count
    """)
    x = floats(70, 60)
    high, since = both(scattered(x))
    same(high, np.maximum.accumulate(x, 1))
    same(since, np.arange(60) + 1 - np.maximum.accumulate(np.where(x > 1, np.arange(60), 0), 1))


def awkward(dtype, *shape):
    """Many ties, and the ends of the type."""
    if np.dtype(dtype).kind == "f":
        info = np.finfo(dtype)
        pool = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, info.max, info.min, info.smallest_subnormal, 1 + info.eps]
        pool += list(floats(30))
    else:
        info = np.iinfo(dtype)
        pool = [info.min, info.min + 1, info.max, info.max - 1, info.max // 2, info.max // 2 + 1, *range(30)]
    return np.array(pool, dtype)[integers(0, len(pool), *shape)]


@pytest.mark.parametrize(
    ("dtype", "down"),
    [
        (np.float32, False),
        (np.float64, True),
        (np.int64, False),
        *(
            pytest.param(t, True, marks=pytest.mark.slow)
            for t in (np.float32, np.float16, np.uint32, np.uint64, np.int8)
        ),
    ],
)
def test_sorting_is_stable_and_puts_nan_last(dtype, down):
    for shape in [(9, 1), (9, 31), (9, 64), (9, 65), (2, 513), (2, 1000), (2, 0), (0, 2)]:
        x = awkward(dtype, *shape)
        expected = np.zeros(shape, np.int64)
        for order, row in zip(expected, x.tolist()):
            numbers = sorted((i for i, v in enumerate(row) if v == v), key=row.__getitem__, reverse=down)
            order[:] = numbers + [i for i, v in enumerate(row) if v != v]
        y, order = kernel(SORTING)(x, down)
        same(order, expected)
        same(y, np.take_along_axis(x, expected, 1), dtype)
        same(np.signbit(y) & (y == 0), np.signbit(np.take_along_axis(x, expected, 1)) & (y == 0))


def test_a_long_sort_down_columns_gives_coordinates():
    columns = kernel("""
    kernel columns(x: f32[N, C]) -> (order: i64[N, C]):
        n, c = axis(5, N), axis(C)
        order[n, c] = argsort(x[n, c], n)
    """)
    x = floats(20_011, 70)
    same(columns(x)[5:], np.argsort(x[5:], 0, kind="stable") + 5)


def test_an_axis_past_the_limit_is_refused():
    endless = kernel("""
    kernel endless(N: int) -> (y: i64[]):
        n = axis(N)
        y[] = max(argsort(i32(n), n), n)
    """)
    with pytest.raises(tw.ShapeError, match="over the limit of 1,073,741,824"):
        endless(2**30 + 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("cumsum(x[n], n, reverse=flag)", "`reverse=` must be known at compile time"),
        ("sort(x[n], n, reverse=True)", "sort takes no keyword arguments but a last `descending=`"),
        ("scan((x[n], x[n]), n, plus)[0]", "to scan 2 values, plus must take 4 arguments"),
        ("scan(x[n], n, pair)", "pair must return a scalar or a tile, and gives a tuple of 2"),
        ("scan(x[n], n, 3)", "expected a fn that combines"),
        ("argsort(x[0], n)", "argsort runs over n, but the value lacks that axis"),
    ],
)
def test_mistakes(call, message):
    functions = "fn plus(a, b):\n    return a + b\nfn pair(a, b):\n    return a, b\n"
    with pytest.raises(tw.TileError, match=message):
        tw.compile(f"{functions}kernel f(x: f32[N], flag: bool) -> (y: f32[N]):\n    n = axis(N)\n    y[n] = {call}\n")


def test_a_huge_tile_is_sorted_a_piece_at_a_time():
    ranked = kernel("""
    kernel ranked(a: i32[N], b: i32[C]) -> (y: i64[C]):
        n, c = axis(N), axis(C)
        y[c] = sum(argsort(a[n] * b[c] % 1009, n) * a[n], n)
    """)
    a, b = integers(0, 999, 20_011).astype(np.int32), integers(0, 999, 70).astype(np.int32)
    same(ranked(a, b), (np.argsort(a[:, None] * b % 1009, 0, kind="stable") * a[:, None]).sum(0))
    schedule = ranked.emit(a, b, stage="schedule")
    assert "keys: Pieces" in schedule and "keys: Contiguous" not in schedule  # a sort needs its keys in rows
