"""Long sums stay accurate, along any axis and in any layout."""

import numpy as np
import pytest

import tilewright as tw

LENGTH = 600_000


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 1e-7), (np.float64, 2e-13)])
@pytest.mark.parametrize(
    "expression, copies",
    [
        ("sum(x[r, c], r)", 1),
        ("sum(x[r, d], r, d)", 3),
        ("dot(x[r, c], T(r >= 0), r)", 1),
        ("dot(x[r, d], T(c >= 0), r, d)", 3),
        ("max(cumsum(x[r, c], r), r)", 1),
    ],
)
def test_a_sum_of_tenths(expression, copies, dtype, tolerance, order):
    kernel = tw.compile(f"""
kernel k[T: float](x: T[R, C]) -> (y: T[C]):
    r, c, d = axis(R), axis(C), axis(C)
    y[c] = {expression}
""").k
    x = np.full((LENGTH, 3), 0.1, dtype, order)
    np.testing.assert_allclose(kernel(x, backend="numpy"), float(x[0, 0]) * LENGTH * copies, rtol=tolerance)
