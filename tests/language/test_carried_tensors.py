"""Names for tensors that are set in a run-time `if`, or again and again in a loop."""

import numpy as np
import pytest
from language.support import kernel, same, whole

import tilewright as tw

pytestmark = pytest.mark.usefixtures("backend")

HELPERS = """
        kernel double(x: f32[N]) -> (y: f32[N]):
            i = axis(N)
            y[i] = 2 * x[i]

        kernel shorten(x: f32[N]) -> (y: f32[N - 1]):
            i = axis(N - 1)
            y[i] = x[i + 1]
"""


def test_a_tensor_that_every_arm_sets_lives_on():
    choose = kernel(f"""{HELPERS}
        kernel choose(x: f32[N], way: int) -> (a: f32[N], b: f32[N - 1], c: f32[N, 3], d: f32[N]):
            if way == 0:
                t = shorten(x)
            elif way == 1:
                t = double(shorten(x))
            else:
                t = shorten(double(double(x)))
            t[0] += 100
            b = t
            parallel n in range(N):
                if x[n] > 0:
                    scratch s: f32[3]
                    s[1] = x[n]
                else:
                    scratch s: f32[3]
                    s[2] = 7
                k = axis(3)
                c[n, k] = s[k]
            u = x
            if way > 0:
                x = double(x)
            a = x
            for step in range(way):
                u = double(u)
            d = u
    """)
    x = whole(70)
    for way in range(3):
        a, b, c, d = choose(x, way)
        same(a, 2 * x if way else x)
        same(b, 2**way * x[1:] + 100 * (np.arange(69) == 0))
        same(c, np.stack([0 * x, np.maximum(x, 0), 7 * (x <= 0)], 1))
        same(d, 2**way * x)
    same(x, whole(70))


@pytest.mark.parametrize(
    "then, otherwise, after, complaint",
    [
        ("t = shorten(x)", "t = x", "y[0] = t[0]", "one shape"),
        ("t = y", "t = x", "y[0] = t[0]", "may change"),
        ("t = reshape(x, N, 1)", "t = x", "y[0] = t[0]", "rank"),
        ("t = double(x)", "t = 1", "y[0] = t[0]", "one kind"),
        ("t = double(x)", "pass", "y[0] = t[0]", "not set in every arm"),
        ("t = double(x)", "t = x", "t[0] = 1", "read-only"),
    ],
)
def test_tensors_that_one_copy_cannot_stand_for(then, otherwise, after, complaint):
    with pytest.raises(tw.TileTypeError, match=complaint):
        kernel(f"""{HELPERS}
        kernel f(x: f32[N]) -> (y: f32[N]):
            if N > 2:
                {then}
            else:
                {otherwise}
            {after}
        """)
