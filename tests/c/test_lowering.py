"""Programs at the seams of the C backend's passes, on both backends."""

import numpy as np
import pytest

import tilewright as tw

pytestmark = pytest.mark.usefixtures("backend")


def test_a_load_in_a_range_is_not_reused_by_the_loop_that_overwrites_it():
    mod = tw.compile("""
kernel count() -> (z: i64[1]):
    z[0] = 3
    for n in range(2), m in range(z[0]):
        z[0] += 1
""")
    assert mod.count()[0] == 12


def test_scratch_fixes_the_size_of_a_tile():
    mod = tw.compile("""
kernel previous(x: f32[N]) -> (y: f32[N]):
    parallel i in tiles(N):
        scratch t: f32[N]
        t[i] = x[i]
        y[i] = t[i - 1] else 0
""")
    assert np.flatnonzero(mod.previous(np.ones(3000, np.float32)) == 0).tolist() == list(range(0, 3000, 64))


def test_constant_powers_follow_numpy():
    mod = tw.compile("""
kernel powers(x: f32[N]) -> (y: f32[3, N]):
    i = axis(N)
    y[0, i], y[1, i], y[2, i] = x[i] ** 0.5, x[i] ** 3, x[i] ** 4
""")
    x = np.array([-0.0, -np.inf, 2.25, -3, np.nan, np.inf], np.float32)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(mod.powers(x), [np.sqrt(x), x * x * x, x * x * x * x])


def test_a_long_sum_stays_accurate():
    mod = tw.compile("""
kernel total(x: f32[N], z: f32[R, C]) -> (y: f32[2]):
    i, r, c = axis(N), axis(R), axis(C)
    y[0], y[1] = sum(x[i], i), sum(z[r, c], r, c)
""")
    x = np.full(8_000_000, 0.1, np.float32)
    np.testing.assert_allclose(mod.total(x, x.reshape(4000, 2000)), 8e5, rtol=5e-5)


@pytest.mark.parametrize("rows, width", [(1, 700), (3, 515), (8, 1030), (15, 513), (40, 70)])
def test_a_few_rows_times_a_wide_matrix_with_a_long_reduction(rows, width):
    mod = tw.compile("""
kernel product(a: f32[M, K], b: f32[K, N], bias: f32[N]) -> (c: f32[M, N]):
    parallel i in tiles(M), j in tiles(N):
        k = axis(K)
        c[i, j] = maximum(dot(a[i, k], b[k, j], k) + bias[j], 0)
""")
    rng = np.random.default_rng(rows)
    a, b, bias = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(rows, 4101), (4101, width), width])
    np.testing.assert_array_equal(mod.product(a, b, bias), np.maximum(a @ b + bias, 0))


def test_integer_arithmetic_that_wraps_is_not_reasoned_about():
    mod = tw.compile("""
kernel hashes(k: u32[N]) -> (y: i64[4, N]):
    parallel i in tiles(N):
        v = i64(k[i])
        y[0, i] = v * v % 7
        y[1, i] = i * i * i * i * i * i % 7
        y[2, i] = (i * 1103515245 // 3) * 1103515245 // 5
        y[3, i] = i64(v * v * v >= 0)
""")
    k = (np.arange(5000) * 2654435761 % 2**32).astype(np.uint32)
    v, i = k.astype(np.int64), np.arange(5000)
    expected = [v * v % 7, i**6 % 7, (i * 1103515245 // 3) * 1103515245 // 5, v * v * v >= 0]
    np.testing.assert_array_equal(mod.hashes(k), expected)


def test_a_short_parallel_loop_around_a_loop_whose_length_is_data():
    mod = tw.compile("""
kernel repeat(n: i64[1], x: f32[N], big: f32[M]) -> (y: f32[N]):
    parallel i in tiles(N):
        for r in range(n[0]):
            y[i] += x[i]
""")
    assert mod.repeat(np.array([5]), np.ones(3, np.float32), np.ones(4096, np.float32)).tolist() == [5, 5, 5]


def test_a_parallel_store_far_into_a_huge_tensor():
    mod = tw.compile("""
kernel tail(mut y: u8[N]):
    parallel i in tiles(axis(N - 100, N)):
        y[i] = 7
""")
    y = np.zeros(2**32 + 50, np.uint8)  # its pages are never touched, but for the last
    mod.tail(y)
    assert y[-101:].tolist() == [0] + [7] * 100
