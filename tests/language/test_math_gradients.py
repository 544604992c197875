"""The gradient of each function in test_math.py, against its derivative in a wider type."""

import numpy as np
import pytest
import scipy.special
from language.support import kernel, same

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ROOT_PI = np.sqrt(np.arccos(np.longdouble(-1)))
UNIT = [0, 1e-30, 1e-6, 0.3, 0.7, 0.999]
POSITIVE = [1e-30, 1e-6, 0.2, 0.3, 1, 1.7, 2, 7.9, 8, 50, 3e9, 1e18, 1e30]


def signed(values):
    return [*values, *(-value for value in values)]


def in_f64(function):
    return lambda a: function(a.astype(np.float64))


# For each, its derivative and where to try it.
SLOPES = {
    "tan(a)": (lambda a: 1 / np.cos(a) ** 2, signed([*UNIT, 1.5707, 50, 1e18])),
    "asin(a)": (lambda a: 1 / np.sqrt((1 - a) * (1 + a)), signed([*UNIT, 1])),
    "acos(a)": (lambda a: -1 / np.sqrt((1 - a) * (1 + a)), signed([*UNIT, 1])),
    "atan(a)": (lambda a: 1 / (1 + a * a), signed([0, *POSITIVE, np.inf])),
    "atan2(a, 1e-25)": (lambda a: 1e-25 / (1e-50 + a * a), signed([0, 1e-30, 1e-25, 1])),
    "atan2(1e25, a)": (lambda a: -1e25 / (1e50 + a * a), signed([0, 1e30, 1e25, 1e20])),
    "sinh(a)": (np.cosh, signed([*UNIT, 39, 41, 89])),
    "cosh(a)": (np.sinh, signed([*UNIT, 39, 41, 89])),
    "asinh(a)": (lambda a: 1 / np.hypot(a, 1), signed([0, *POSITIVE])),
    "acosh(a)": (lambda a: 1 / np.sqrt((a - 1) * (a + 1)), [1, 1.0001, 2, 3e9, 1e30]),
    "atanh(a)": (lambda a: 1 / ((1 - a) * (1 + a)), signed([*UNIT, 1])),
    "log10(a)": (lambda a: 1 / (a * np.log(np.longdouble(10))), POSITIVE),
    "cbrt(a)": (lambda a: 1 / (3 * np.cbrt(a) ** 2), signed([0, *POSITIVE])),
    "hypot(a, 3)": (lambda a: a / np.hypot(a, 3), signed([0, *POSITIVE])),
    "hypot(2 * a, a)": (lambda a: np.sign(a) * np.sqrt(np.longdouble(5)), signed([0, *POSITIVE])),
    "erfc(a)": (lambda a: -2 / ROOT_PI * np.exp(-a * a), signed([*UNIT, 3, 9, 1e30])),
    "erfinv(a)": (in_f64(lambda a: ROOT_PI / 2 * np.exp(scipy.special.erfinv(a) ** 2)), signed([*UNIT, 1])),
    "lgamma(a)": (in_f64(scipy.special.digamma), [*POSITIVE, 0.25, -1e-6, -0.3, -1.1, -2.5, -7.2, -100.75]),
    "copysign(a, -2)": (lambda a: -np.sign(a), signed([0, 1, 7])),
    "copysign(3, a) + sign(a) + trunc(a) + isinf(a) + isfinite(a)": (np.zeros_like, signed([0, 1, 2.5])),
    "a * (rand(1, i) < 1) + 0 * a * randn(1, i) * popcount(i)": (np.ones_like, [0, 1, 2.5]),
}


CASES = [(np.float32, 3e-6, "numpy"), (np.float64, 1e-13, "numpy"), (np.float32, 3e-6, "c")]
CASES += [pytest.param(np.float64, 1e-13, "c", marks=pytest.mark.slow)]


def each():
    rows = "".join(f"        a = x[{n}, i]\n        y[{n}, i] = {text}\n" for n, text in enumerate(SLOPES))
    shape = f"T[{len(SLOPES)}, N]"
    return kernel(f"kernel each[T: float](x: {shape}) -> (y: {shape}):\n    parallel i in tiles(N):\n{rows}")


@pytest.mark.parametrize(("dtype", "rtol", "on"), CASES)
def test_slopes(dtype, rtol, on):
    x = np.array([np.resize(points, 32) for _, points in SLOPES.values()], dtype)
    found = tw.grad(each())(x, dy=np.ones_like(x), backend=on)
    for (text, (slope, _)), points, got in zip(SLOPES.items(), x, found):
        expected = slope(points.astype(np.longdouble)).astype(dtype)
        np.testing.assert_allclose(got, expected, rtol=rtol, atol=np.finfo(dtype).tiny, err_msg=text)


def test_second_derivatives_agree_with_differences_of_the_first():
    x = np.array([[1.5, 2.5] if "acosh" in text else [0.4, 0.6] for text in SLOPES])
    first, ones, step = tw.grad(each()), np.ones_like(x), 1e-6
    with tw.backend("numpy"):
        expected = (first(x + step, dy=ones) - first(x - step, dy=ones)) / (2 * step)
        np.testing.assert_allclose(tw.grad(first, wrt="x")(x, dy=ones, ddx=ones), expected, rtol=1e-6, atol=1e-8)


def test_a_size_still_folds_in_a_gradient(backend):
    head = kernel("""
        kernel head(x: f32[N]) -> (y: f32[P = int(hypot(N, 4)) - 3]):
            require P <= N
            i = axis(P)
            y[i] = x[i] * cosh(0)
    """)
    same(tw.grad(head)(np.ones(3, np.float32), dy=np.full(2, 5, np.float32)), [5, 5, 0])
