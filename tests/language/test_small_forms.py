"""`continue`, `atomic max=`, scalar outputs and `const float`."""

import ml_dtypes
import numpy as np
import pytest
from language.support import floats, integers, kernel, module, same, whole

import tilewright as tw

pytestmark = pytest.mark.usefixtures("backend")


def test_continue_is_pythons():
    body = """
    for i in range(N):
        if x[i] == 0:
            continue
        for j in range(N):
            if x[j] > 0:
                if x[j] == 2: continue
                v = 1
            elif x[j] == -4 and j > i:
                break
            else:
                v = 10
            y[i] += v
        if x[i] < 0:
            y[i] += 1000
        else:
            continue
        y[i] *= 2
    k = 0
    while k < N:
        k += 1
        if k % 3 == 0:
            continue
        y[k - 1] += 7
"""
    x = whole(40, dtype=np.int64)
    expected = np.zeros(40, np.int64)
    exec(f"if True:{body}", {"x": x, "y": expected, "N": 40})
    same(kernel(f"kernel f(x: i64[N]) -> (y: i64[N]):{body}")(x), expected)


def test_continue_in_parallel_in_a_fn_and_over_several_ranges():
    f = kernel("""
fn first_odd(x, r):
    for c in range(x.shape[1]):
        if c > 0:
            if x[r, c] % 2 == 0:
                continue
            return c
    return -1

kernel f(x: i64[R, C]) -> (y: i64[R], off_diagonal: i64, last: i64):
    parallel r in range(R):
        if r % 2 == 1:
            continue
        y[r] = first_odd(x, r)
        if r != 2:
            continue
        last = 5
    for r in range(R), c in range(C):
        if r == c:
            continue
        off_diagonal += x[r, c]
""")
    x = np.array([[1, 2, 3], [1, 1, 1], [1, 2, 4], [0, 0, 0], [0, 5, 0]])
    y, off_diagonal, last = f(x)
    same(y, [2, 0, -1, 0, 1])
    assert (off_diagonal, last) == (x.sum() - np.trace(x), 5)


def test_the_new_words_are_still_names():
    f = kernel("""
kernel f(continue: f32[N], shape: int) -> (y: f32[N]):
    for i in range(N):
        max = continue[i]
        min = (
            continue
        )
        max += min[0] * shape
        y[i] = max
""")
    same(f(np.float32([1, 2]), 3), [4, 5])


EXTREMES = """
kernel f[T: number](x: T[N], at: i64[N], mut high: T[B], mut low: T[B], mut top: T[]):
    parallel i in tiles(N):
        atomic high[at[i]] max= x[i]
        atomic low[at[i]] min= x[i] if at[i] != 1
    parallel i in range(N):
        atomic top[] max= x[i]
"""


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int8, np.uint64])
def test_atomic_extremes(dtype):
    x, at = integers(-100, 100, 3000).astype(dtype), integers(0, 700, 3000)
    start = integers(-50, 50, 700).astype(dtype)
    high, low, top = start.copy(), start.copy(), np.array(start[0])
    kernel(EXTREMES)(x, at, high, low, top)
    same(high, [max([start[b], *x[at == b]]) for b in range(700)])
    same(low, [min([start[b], *x[(at == b) & (b != 1)]]) for b in range(700)])
    assert top == max([start[0], *x])


def test_atomic_extremes_of_nan_bools_and_wrapped_values():
    f = kernel("""
kernel f(x: f32[N]) -> (high: f32, low: f32, some: bool, byte: u8):
    parallel i in range(N):
        atomic high max= x[i]
        atomic low min= x[i]
        atomic some max= x[i] > 2
        atomic byte max= 250 + 3 * i
""")
    same(f(np.float32([1, np.nan, 3, -2])), [np.nan, np.nan, True, 253])


SCALARS = """
kernel moments[T: float](x: T[N]) -> (mean: T, count: int):
    i = axis(N)
    mean, count = sum(x[i], i), N
    mean /= count

kernel f(x: f32[R, C]) -> (y: f32[R], best: f32):
    for r in range(R):
        mean, count = moments(x[r])
        y[r] = mean + count
        best = mean if mean > best
"""


def test_scalar_outputs():
    mod, x = module(SCALARS), whole(5, 8)
    y, best = mod.f(x)
    same(y, x.mean(1) + 8)
    same(best, max(0, x.mean(1).max()), np.float32)
    given = np.empty((), np.float64)
    for _ in range(4):  # the later calls are replayed
        mean, count = mod.moments(np.float64([1, 2]), out=(given, None))
        assert mean is given and (given, count) == (1.5, 2) and count.dtype == np.int64


def test_const_float():
    mod = module("""
kernel scale[T: float](x: T[N], by: const float = 1) -> (y: T[N]):
    parallel i in tiles(N):
        if by > 100:
            y[i] = by / 2
        else:
            y[i] = x[i] * by

kernel f(x: f64[N]) -> (y: f64[N]):
    y = scale(scale(scale(x), 0.1), by=3)
""")
    x = floats(5, dtype=np.float64)
    same(mod.f(x), x * 0.1 * 3)
    same(mod.scale(x, 201), np.full(5, 100.5))
    for by in (0.0, -0.0) * 4:
        same(np.signbit(mod.scale(x, by)), np.signbit(x * by))
    with pytest.raises(tw.TileTypeError, match="by must be a number"):
        mod.scale(x, True)
