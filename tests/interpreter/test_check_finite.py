"""`check_finite` stops where a NaN or an infinity is made, and lets pass those that a program was given."""

import numpy as np
import pytest
from numpy import inf, nan

import tilewright as tw
from tilewright import ops


@pytest.fixture(autouse=True)
def checking():
    with tw.backend("numpy", check_finite=True):
        yield


def run(line, values):
    source = f"kernel k(x: f32[R, C]) -> (y: f32[R, C], half: f16[R, C]):\n    r, c = axis(R), axis(C)\n    {line}\n"
    return tw.compile(source).k(np.array(values, np.float32))[0]


@pytest.mark.parametrize(
    "line, row, message",
    [
        ("y[r, c] = sqrt(x[r, c])", [1, -4], "sqrt makes nan from -4.0, at r = 1, c = 1"),
        ("y[r, c] = sqrt(x[r, c])", [1, -inf], "sqrt makes nan from -inf, at r = 1, c = 1"),
        ("y[r, c] = x[r, c] - max(x[r, c], c)", [-inf, -inf], "sub makes nan from -inf and -inf, at r = 1, c = 0"),
        ("y[r, c] = 0 * x[r, c]", [1, inf], "mul makes nan from 0.0 and inf, at r = 1, c = 1"),
        ("y[r, c] = x[r, c] / x[r, c]", [inf, 1], "div makes nan from inf and inf, at r = 1, c = 0"),
        ("y[r, c] = exp(x[r, c])", [1, 100], "exp makes inf from 100.0, at r = 1, c = 1"),
        ("y[r, c] = sum(x[r, c], c)", [3e38, 3e38], "sum makes inf from finite values, at r = 1"),
        ("y[r, c] = sum(x[r, c], c)", [inf, -inf], "sum makes nan from infinities, at r = 1"),
        ("y[r, c] = prod(x[r, c], c)", [inf, 0], "prod makes nan from infinities, at r = 1"),
        ("y[r, c] = dot(x[r, c], f32(c), c)", [inf, 1], "dot makes nan from infinities, at r = 1"),
        ("y[r, c] = cumsum(x[r, c], c)", [inf, -inf], "cumsum makes nan from infinities, at r = 1, c = 1"),
        ("atomic y[r, 0 * c] += x[r, c]", [inf, -inf], "the store to y[1, 0] makes nan from infinities"),
        ("half[r, c] = x[r, c]", [1, 1e10], "the store to half[1, 1] overflows f16"),
        ("atomic half[r, 0 * c] += x[r, c]", [6e4, 6e4], "the store to half[1, 0] overflows f16"),
    ],
)
def test_it_stops_at_the_first_one_made(line, row, message):
    with pytest.raises(tw.AssertError) as error:
        run(line, [[nan, nan], row])  # those in the first row excuse nothing in the second
    assert (error.value.line, error.value.message) == (3, message)


@pytest.mark.parametrize(
    "line, row, expected",
    [
        ("y[r, c] = sqrt(x[r, c])", [4, inf, nan], [2, inf, nan]),
        ("y[r, c] = exp(where(x[r, c] > 0, -inf, 0) + x[r, c])", [0, 1, -inf], [1, 0, 0]),
        ("y[r, c] = max(x[r, c + 1] else -inf, c)", [5], [-inf]),
        ("y[r, c] = sum(x[r, c], c)", [inf, -inf, nan], [nan, nan, nan]),
        ("y[r, c] = cumsum(x[r, c], c)", [1, inf, nan, -inf], [1, inf, nan, nan]),
        ("y[r, c] = dot(x[r, c], x[r, c], c)", [1, -inf], [inf, inf]),
        ("atomic y[r, 0 * c] += x[r, c]", [1, -inf], [-inf, 0]),
    ],
)
def test_given_ones_pass(line, row, expected):
    np.testing.assert_array_equal(run(line, [row]), [expected])


def test_a_large_tile_is_checked_where_it_is_written_not_where_it_is_used():
    kernel = tw.compile("""
kernel k(x: f32[N]) -> (y: f32[N]):
    i, j = axis(N), axis(N)
    gap = x[i] - x[j]
    y[i] = max(gap, j)
""").k
    x = np.zeros(1500, np.float32)
    x[1400] = inf
    with pytest.raises(tw.AssertError) as error:
        kernel(x)
    assert (error.value.line, error.value.message) == (4, "sub makes nan from inf and inf, at i = 1400, j = 1400")


def test_the_librarys_masks_pass():
    q = np.random.default_rng(0).standard_normal((1, 1, 150, 4)).astype(np.float32)
    late = np.where(np.arange(150) < 140, -inf, 0).astype(np.float32) * np.ones((150, 1), np.float32)
    assert np.isfinite(ops.scaled_dot_product_attention(q, q, q, is_causal=True)).all()
    assert np.isfinite(ops.scaled_dot_product_attention(q, q, q, late)).all()
    assert ops.softmax(np.float32([0, -inf])).tolist() == [1, 0]
    assert ops.log_softmax(np.float32([0, -inf])).tolist() == [0, -inf]
