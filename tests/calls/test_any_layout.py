"""Random layouts, views and groups, with NaN in all padding."""

import numpy as np
import pytest

import tilewright as tw

MOD = tw.compile("""
kernel shift[L: layout(a, b, c)](x: f32[A, B, C] in L) -> (y: f32[A, B, C] in L):
    parallel a in tiles(A, 3), b in tiles(B):
        c = axis(C)
        before = x[a, b - 1, c] else 0
        y[a, b, c] = before + sum(x[a, b, c], c)

kernel rows(x: f32[K, *G]) -> (y: f32[K, *G]):
    parallel g in tiles(G):
        k = axis(K)
        y[k, g] = cumsum(x[k, g], k)
""")


def random_layout(rng):
    entries = []
    for axis in "abc":
        divisor = 1
        for block in rng.choice([2, 3, 4], rng.integers(0, 3)):
            entries.append(f"{axis} // {divisor} % {block}")
            divisor *= block
        entries.append(f"{axis} // {divisor}")
    return tw.compile(f"layout L(a, b, c) = [{', '.join(rng.permutation(entries))}]").L


def poisoned(array, axes, layout):
    result = tw.empty_like(tw.tensor(array, axes).to(layout, backend="numpy"))
    result._data[...] = np.nan
    copy = tw.compile("kernel k(x: f32[*G]) -> (y: f32[*G]):\n    g = axis(G)\n    y[g] = x[g]").k
    return copy(array, out=result, backend="numpy")


@pytest.mark.parametrize("seed", range(4))
def test_any_layout(backend, seed):
    rng = np.random.default_rng(seed)
    for _ in range(10 if backend == "numpy" else 1):
        layout, order = random_layout(rng), rng.permutation(3)
        array = rng.integers(-9, 9, rng.integers(1, 14, 3)).astype(np.float32)
        listed, axes = array.transpose(order), "".join("abc"[axis] for axis in order)
        x = poisoned(listed, axes, layout)
        np.testing.assert_array_equal(tw.tensor(listed, axes).to(layout), listed)

        y = MOD.shift(x)
        expected = np.pad(array, [(0, 0), (1, 0), (0, 0)])[:, :-1] + array.sum(2, keepdims=True)
        assert y.layout == layout and y.axes == x.axes
        np.testing.assert_array_equal(y, expected.transpose(order))

        out = poisoned(listed, axes, random_layout(rng))
        np.testing.assert_array_equal(MOD.rows(x, out=out), listed.cumsum(0))
