"""Loads and stores: bounds, snapshots, atomics and strides."""

import numpy as np
import pytest

import tilewright as tw


@pytest.fixture(autouse=True)
def interpreter():
    with tw.backend("numpy"):
        yield


def test_a_bounds_error_gives_tensor_index_shape_and_loops():
    kernel = tw.compile("""
kernel k(x: f32[R, C]) -> (y: f32[R, C]):
    parallel r in range(R), c in tiles(C, 2):
        y[r, c] = x[r, c + r]
""").k
    with pytest.raises(tw.BoundsError) as error:
        kernel(np.zeros((2, 5), np.float32))
    assert error.value.line == 4
    assert error.value.message == "x[1, 5] is outside x, whose shape is (2, 5), at r = 1, c = 4:5"


def test_scratch_sized_by_an_axis_is_bounded_by_its_coordinates():
    kernel = tw.compile("""
kernel k(at: int) -> (y: f32[1]):
    i = axis(-2, 3)
    scratch t: f32[i]
    t[i] = f32(i)
    y[0] = t[at]
""").k
    assert kernel(-2)[0] == -2
    with pytest.raises(tw.BoundsError, match=r"t\[3\] is outside t, whose shape is \(-2:3,\)"):
        kernel(3)


def test_indices_wrap_before_they_are_checked():
    kernel = tw.compile("""
kernel k(x: f32[N], step: int) -> (y: f32[N]):
    i = axis(N)
    y[i] = x[i * step * 4 + i] else -1
""").k
    x = np.arange(3, dtype=np.float32)
    assert kernel(x, 2**62).tolist() == [0, 1, 2]
    assert kernel(x, 2**60).tolist() == [0, -1, -1]


def test_a_load_is_a_snapshot():
    y = np.arange(4, dtype=np.float32)
    tw.compile("""
kernel k(mut y: f32[N]):
    i = axis(N)
    old = y[i]
    y[i] = y[N - 1 - i]
    y[i] += 10 * old
""").k(y)
    assert y.tolist() == [3, 12, 21, 30]


def test_numpy_never_warns_and_its_settings_are_kept():
    kernel = tw.compile("""
kernel k(x: f32[N]) -> (y: f16[N], n: i32[N]):
    i = axis(N)
    y[i] = log(x[i]) + 1e30 / x[i]
    n[i] = i32(y[i]) * 2147483647 // i32(x[i])
""").k
    with np.errstate(all="raise"):
        y, n = kernel(np.array([0, -1, 1], np.float32))
        assert set(np.geterr().values()) == {"raise"}
    assert list(map(str, y)) == ["nan", "nan", "inf"] and n.tolist() == [0, 0, 1]


@pytest.mark.parametrize("start, stop", [(0, 2**40), (-(2**62), 2), (-(2**63) + 1, 2**63 - 1)])
def test_a_wild_axis_is_a_bounds_error(start, stop):
    kernel = tw.compile("""
kernel k(x: f32[N], bounds: i64[2]) -> (y: f32[1]):
    i = axis(bounds[0], bounds[1])
    y[0] = sum(x[i], i)
""").k
    with pytest.raises(tw.BoundsError, match="outside x"):
        kernel(np.zeros(3, np.float32), np.array([start, stop]))


def test_a_tile_too_large_for_any_memory_is_a_memory_error():
    kernel = tw.compile("kernel k(n: int) -> (y: i64[1]):\n    i = axis(n)\n    y[0] = sum(i * i, i)").k
    with pytest.raises(MemoryError):
        kernel(2**62)


@pytest.mark.parametrize("rows", [7, 24, 96])
def test_a_batched_dot_with_its_axes_in_any_order(rows):
    kernel = tw.compile("""
kernel k(a: f64[B, M, K], b: f64[K, B, N]) -> (y: f64[B, M, N]):
    j, k, n, i = axis(N), axis(K), axis(B), axis(M)
    y[n, i, j] = dot(a[n, i, k], b[k, n, j], k)
""").k
    a, b = (np.random.default_rng(0).standard_normal(shape) for shape in [(2, rows, 5), (5, 2, 3)])
    np.testing.assert_allclose(kernel(a, b), np.einsum("nik,knj->nij", a, b), atol=1e-13)
