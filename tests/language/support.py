"""Data, and comparisons with NumPy, for the tests of the language."""

import re
import textwrap
from functools import cache

import numpy as np

import tilewright as tw


@cache
def module(source):
    return tw.compile(textwrap.dedent(source))


def kernel(source):
    """The last kernel in the source."""
    return getattr(module(source), re.findall(r"^\s*kernel (\w+)", source, re.MULTILINE)[-1])


def floats(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int64, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def whole(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    return integers(-4, 5, *shape, dtype=dtype, seed=seed)


def scattered(array):
    """The same elements in reversed axis order, with gaps and a negative stride."""
    room = np.full([2 * n + 1 for n in array.shape[::-1]], 99).astype(array.dtype).T
    view = room[(slice(-2, None, -2), *[slice(1, None, 2)] * (array.ndim - 1))]
    view[...] = array
    return view


def same(actual, expected, dtype=None, what=""):
    actual = np.asarray(actual)
    assert actual.shape == np.shape(expected), what
    assert dtype is None or actual.dtype == dtype, what
    np.testing.assert_array_equal(actual, expected, err_msg=what)


def close(actual, expected, tolerance=2e-5):
    actual = np.asarray(actual)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def softmax(x, axis=-1):
    e = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def convolve(x, weight, stride=1, pad=0, dilation=1):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    reach = [dilation * (n - 1) + 1 for n in weight.shape[2:]]
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, (2, 3))
    return np.einsum("ncpqrs,ocrs->nopq", windows[:, :, ::stride, ::stride, ::dilation, ::dilation], weight)
