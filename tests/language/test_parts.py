"""Parts of tensors: `w[l]`, `x[:, a:b]`, and `x.shape`."""

import numpy as np
import pytest
from language.support import close, floats, kernel, module, same, scattered, whole

import tilewright as tw

pytestmark = pytest.mark.usefixtures("backend")

HELPERS = """
kernel copy(x: f32[*B, C]) -> (y: f32[*B, C]):
    parallel b in tiles(B), c in tiles(C):
        y[b, c] = x[b, c]

kernel add_to(mut y: f32[*B], x: f32[*B]):
    parallel b in tiles(B):
        y[b] += x[b]
"""

CUTS = (
    HELPERS
    + """
kernel f(x: f32[N, C, H, W], n: int, a: int, b: int) -> (
    image: f32[C, H, W], channels: f32[N, b - a, H, W], plane: f32[N, H - 1, W], flat: f32[(b - a) * H * W],
):
    image = copy(x[n])
    channels = copy(x[:, a:b])
    plane = copy(x[:, a:][:, 1, 1:])
    flat = reshape(x[n, a:b], (b - a) * H * W)
"""
)
STORAGES = {
    "row-major": lambda x: x,
    "scattered": scattered,
    "NHWC": lambda x: tw.tensor(x, "nchw").to(tw.NHWC),
    "blocked": lambda x: tw.tensor(x, "nchw").to(tw.nChw8c),
}


@pytest.mark.parametrize("storage", STORAGES)
def test_any_layout_is_cut_anywhere(storage):
    x = floats(3, 19, 5, 6)
    for n, a, b in [(1, 3, 14), (2, 8, 16), (0, 5, 5)]:
        image, channels, plane, flat = kernel(CUTS)(STORAGES[storage](x), n, a, b)
        same(image, x[n])
        same(channels, x[:, a:b])
        same(plane, x[:, a + 1, 1:])
        same(flat, x[n, a:b].ravel())


@pytest.mark.parametrize("storage", ["row-major", "blocked"])
def test_a_part_is_written_in_place(storage):
    f = kernel(
        HELPERS
        + """
kernel f(mut x: f32[N, C, H, W], a: int):
    add_to(x[0, a:], x[1, a:])
    x[2, :a, 1] = 7
    x[1, 1:] = x[1, :C - 1]
    x[0, 0], x[2, 0] = x[2, 0], x[0, 0]
    row = x[2, a, 2]
    w = axis(W)
    row[w] += 1 if w > 0
    atomic row[w // 2] += 1
"""
    )
    expected = whole(3, 11, 4, 6)
    given = STORAGES[storage](expected.copy())
    f(given, 3)
    expected[0, 3:] += expected[1, 3:]
    expected[2, :3, 1] = 7
    expected[1, 1:] = expected[1, :-1].copy()
    expected[[0, 2], 0] = expected[[2, 0], 0]
    expected[2, 3, 2] += [2, 3, 3, 1, 1, 1]
    same(given, expected)


def test_a_loop_over_layers_calls_the_library():
    f = kernel("""
from ops.matmul import linear

kernel f(x: f32[L, B, T, D], w: f32[L, D, D], bias: f32[L, D]) -> (y: f32[L, B, T, D]):
    for l in range(L):
        y[l] = linear(x[l], w[l], bias[l])
""")
    x, w, bias = floats(3, 2, 5, 19), floats(3, 19, 19), floats(3, 19)
    close(f(x, w, bias), np.einsum("lbtk,lnk->lbtn", x, w) + bias[:, None, None])


def test_a_fn_takes_a_part_and_asks_for_its_shape():
    f = kernel("""
const TAPS = [[1, 2, 3], [0.1, 0.2, 0.3]]

fn smooth(row, taps):
    j, k = axis(row.shape[0]), axis(taps.shape[-1])
    return sum((row[j + k - 1] else 0) * taps[k], j, k)

kernel f(x: f64[R, C], ends: i32[R]) -> (y: f64[R], z: f64[R], shape: i64[2]):
    parallel r in range(R):
        y[r] = smooth(x[r, 1:ends[r]], TAPS[1])
        z[r] = x[r, 1:3][r] else -1
    shape[0], shape[1] = x[1:, 2:].shape
""")
    x, ends = floats(4, 40, dtype=np.float64), np.array([1, 2, 23, 40], np.int32)
    y, z, shape = f(x, ends)
    padded = [np.pad(x[r, 1:end], 1) for r, end in enumerate(ends)]
    close(y, [0.1 * row[:-2].sum() + 0.2 * row.sum() + 0.3 * row[2:].sum() for row in padded], 1e-13)
    same(z, [x[0, 1], x[1, 2], -1, -1])
    same(shape, [3, 38])


def test_parts_of_tables_and_of_scratch():
    f = kernel("""
const TABLE = [[1, 2, 3], [4, 5, 6]]

kernel f(n: int) -> (y: i64[2], z: f16[3]):
    scratch t: i64[2, 3] in ColMajor
    t[n] = TABLE[1 - n]
    y = t[n, 1:]
    k = axis(3000)
    atomic z[1:][k % 2] += 1
""")
    y, z = f(0)
    same(y, [5, 6])
    same(z, [0, 1500, 1500])


def test_a_part_of_a_table_still_holds_literals():
    f = kernel("""
const TENTHS = [[0.1, 0.2], [0.3, 0.7]]
const FLAGS = [[True, False], [False, True]]
const LAST = FLAGS[1]

kernel first(x: f64[N]) -> (y: f64):
    y = x[0]

kernel f(x: f64[1, 2], n: int) -> (y: f64[2], z: f64):
    i = axis(2)
    y[i] = reshape(x, y.shape)[i] * TENTHS[n][i] + (TENTHS[n, n:][i] else x[0, 0]) * LAST[1 - i]
    z = first(TENTHS[n])
""")
    y, z = f(np.float64([[3, 5]]), 1)
    same(y, [3 * 0.3 + 0.7, 5 * 0.7])
    assert z == 0.3


WINDOW = """
kernel f(x: f32[R, C], r: int, a: int, b: int, at: int) -> (y: f32):
    y = x[r][a:b][at] + x[0, a:a + 2][0]
"""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((2, 0, 3, 0), "the index 2 is outside dimension 0 of x, whose size is 2"),
        ((-1, 0, 3, 0), "the index -1 is outside"),
        ((0, 1, 9, 0), r"the slice 1:9 does not fit dimension 0 of x\[r\], whose size is 8"),
        ((0, 3, 2, 0), "the slice 3:2 does not fit"),
        ((0, -2, 8, 0), "does not count from the end"),
        ((0, 2, 5, 3), r"is outside x\[r\]\[a:b\], whose shape is \(3,\)"),
        ((0, 2, 5, -1), r"whose shape is \(3,\)"),
    ],
)
def test_bounds_are_those_of_the_part(arguments, message):
    with pytest.raises(tw.BoundsError, match=message):
        kernel(WINDOW)(floats(2, 8), *arguments)


def test_bounds_from_data_are_checked_even_where_they_wrap_around():
    f = kernel("""
kernel f(x: f32[N], starts: i64[S]) -> (y: f32[S, 4]):
    parallel s in range(S):
        a = starts[s]
        y[s] = x[a:a + 4]
""")
    x = floats(9)
    same(f(x, np.array([5, 0])), [x[5:], x[:4]])
    for start in (6, -1, 2**63 - 2, -(2**63)):
        with pytest.raises(tw.BoundsError, match="does not fit"):
            f(x, np.array([0, start]))


def test_a_cut_that_is_not_reached_is_no_error():
    f = kernel("""
kernel f(x: f32[L, N]) -> (y: f32):
    for l in range(L):
        y += x[0][0]
        if N < 3:
            continue
        y += x[l, 2:][0]
""")
    assert f(np.ones((0, 5), np.float32)) == 0
    assert f(np.ones((2, 1), np.float32)) == 2
    assert f(np.ones((2, 3), np.float32)) == 4


def test_mut_arguments_may_share_a_tensor_but_no_element():
    f = kernel(HELPERS + "kernel f(mut x: f32[N], a: int, b: int, n: int):\n    add_to(x[a:a + n], x[b:b + n])\n")
    x = np.arange(8, dtype=np.float32)
    f(x, 0, 4, 4)
    f(x, 2, 2, 0)
    same(x, [4, 6, 8, 10, 4, 5, 6, 7])
    with pytest.raises(tw.LayoutError, match="may not overlap x"):
        f(x, 3, 0, 4)
    same(x, [4, 6, 8, 10, 4, 5, 6, 7])


def test_a_race_through_two_parts(backend):
    f = kernel("""
kernel f(mut x: f32[N], shift: int):
    ahead, behind = x[shift:], x[:N - shift]
    parallel i in range(N - shift):
        ahead[i] = behind[i] + 1
""")
    x = np.zeros(5000, np.float32)
    f(x, 2500)
    same(x, np.repeat([0, 1], 2500))
    if backend == "numpy":
        with pytest.raises(tw.RaceError, match=r"a race on x\[1\]"):
            f(x, 1)
    else:
        f(x, 1)
        same(x, np.arange(5000))


def test_a_part_keeps_its_layout():
    mod = module("""
layout Stack(l, n, c, h, w) = [n, h, l, w, c]

kernel corner(x: f32[N, C, H, W] in NHWC) -> (y: f32):
    y = x[0, 1, 0, 0]

kernel f(x: f32[L, N, C, H, W]) -> (y: f32):
    y = corner(x[1, :, 1:])
""")
    x = floats(2, 2, 3, 4, 5)
    assert mod.f(tw.tensor(x, "lnchw").to(mod.Stack)) == x[1, 0, 2, 0, 0]
    with pytest.raises(tw.LayoutError, match=r"relayout\(x\[1, :, 1:\], NHWC\)"):
        mod.f(x)
