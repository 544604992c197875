"""`out=` and `mut`."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tilewright as tw
from tilewright.calls.overlap import overlaps_itself

MOD = tw.compile("""
kernel flip(x: f32[R, C]) -> (y: f32[R, C]):
    for r in range(R - 1):
        c = axis(C)
        y[r, c] += x[R - 1 - r, C - 1 - c]

kernel both(x: f32[N]) -> (twice: f32[N], thrice: f32[N]):
    i = axis(N)
    twice[i] = 2 * x[i]
    thrice[i] = 3 * x[i]

kernel bump(x: f32[N], mut y: f32[N]) -> (old: f32[N]):
    i = axis(N)
    old[i] = y[i]
    y[i] += x[i]

kernel clear(mut y: f32[N]):
    y[axis(N)] = 0

kernel count(rows: int) -> (y: f32[rows, 3]):
    flat = reshape(y, rows * 3)
    i = axis(rows * 3)
    flat[i] = f32(i)

kernel ones[T: number](n: int) -> (y: T[n]):
    y[axis(n)] = 1
""")


def numbered(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def flipped(x):
    return np.concatenate([x[:0:-1, ::-1], np.zeros_like(x[:1])])


def test_out_is_as_a_fresh_tensor_copied(backend):
    x, buffer = numbered(5, 6), np.full((12, 5), 7, np.float32)
    out = buffer[::-2].T
    assert MOD.flip(x, out=out) is out
    np.testing.assert_array_equal(out, flipped(x))
    assert (buffer[::2] == 7).all()


def test_out_may_overlap_an_input(backend):
    for x_rows, out_rows in [(slice(0, 5), slice(5, 10)), (slice(0, 5), slice(0, 5)), (slice(0, 5), slice(2, 7))]:
        buffer = numbered(10, 6)
        expected = flipped(buffer[x_rows])
        np.testing.assert_array_equal(MOD.flip(buffer[x_rows], out=buffer[out_rows]), expected)


def test_a_blocked_out_may_be_its_own_input(backend):
    layout = tw.compile("layout P(r, c) = [c // 4, r, c % 4]").P
    blocked = tw.tensor(numbered(5, 6).T, "cr").to(layout)
    assert MOD.flip(blocked, out=blocked) is blocked
    np.testing.assert_array_equal(np.asarray(blocked).T, flipped(numbered(5, 6)))


def test_several_outputs(backend):
    x, buffer = numbered(5), np.zeros(10, np.float32)
    outs = buffer[::2], buffer[1::2]
    for given in (outs, list(outs)):
        first, second = MOD.both(x, out=given)
        assert first is outs[0] and second is outs[1]
    assert buffer[:4].tolist() == [2, 3, 4, 6]
    twice, thrice = MOD.both(x, out=(x, None))
    assert twice is x and x[1] == 4 and thrice[1] == 6


def test_mut(backend):
    buffer = numbered(10)
    assert MOD.bump(buffer[:5], buffer[5:]).tolist() == [6, 7, 8, 9, 10] and buffer[5] == 7
    swapped = numbered(5).astype(">f4")
    assert MOD.clear(swapped) is None and not swapped.any()


def test_a_kernel_may_reshape_an_output_whatever_out_is(backend):
    out = np.zeros((3, 5), np.float32).T
    np.testing.assert_array_equal(MOD.count(5, out=out), numbered(5, 3) - 1)


def test_out_can_fix_a_type_variable():
    assert MOD.ones(2, out=np.zeros(2, np.int16), backend="numpy").tolist() == [1, 1]
    with pytest.raises(tw.TileTypeError, match="which type T is"):
        MOD.ones(2)


def frozen(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda x, y: MOD.bump(x, y, out=frozen(x.copy())), tw.LayoutError, "out is read-only"),
        (lambda x, y: MOD.flip(x[None], out=frozen(y[None])), tw.LayoutError, "out is read-only"),
        (lambda x, y: MOD.bump(x, frozen(y)), tw.LayoutError, "y is read-only"),
        (lambda x, y: MOD.bump(x, as_strided(y, strides=(0,))), tw.LayoutError, "y overlaps itself"),
        (lambda x, y: MOD.flip(numbered(2, 2), out=as_strided(y, (2, 2), (4, 4))), tw.LayoutError, "overlaps itself"),
        (lambda x, y: MOD.bump(x, x), tw.LayoutError, "y overlaps x"),
        (lambda x, y: MOD.bump(x.view(">f4"), x), tw.LayoutError, "y overlaps x"),
        (lambda x, y: MOD.bump(x, y, out=y), tw.LayoutError, "y overlaps out"),
        (lambda x, y: MOD.both(x, out=(y, y[::-1])), tw.LayoutError, r"out \(twice\) overlaps out \(thrice\)"),
        (lambda x, y: MOD.both(x, out=y), tw.TileTypeError, r"a tuple of arrays for \(twice, thrice\)"),
        (lambda x, y: MOD.clear(x, out=y), tw.TileTypeError, "no outputs"),
        (lambda x, y: MOD.bump(x, y, out=np.zeros(5)), tw.TileTypeError, "dtype=np.float32"),
        (lambda x, y: MOD.bump(x, y, out=numbered(4)), tw.ShapeError, r"\(4,\), and old has \(5,\)"),
        (lambda x, y: MOD.bump(x, y, out=numbered(1, 5)), tw.ShapeError, r"\(1, 5\)"),
        (lambda x, y: MOD.bump(x, y, out=5.0), tw.TileTypeError, "out must be an array"),
    ],
)
def test_refused_before_anything_is_written(call, error, message):
    x, y = numbered(5), numbered(5)
    with tw.backend("numpy"):
        # Good calls of the same shapes first: a cached plan must not excuse a bad one.
        MOD.bump(x, y.copy()), MOD.bump(x, y.copy(), out=y.copy()), MOD.flip(x[None], out=y.copy()[None])
        with pytest.raises(error, match=message):
            call(x, y)
    assert x.tolist() == y.tolist() == [1, 2, 3, 4, 5]


def test_self_overlap_is_exact():
    rng = np.random.default_rng(0)
    memory = np.arange(400, dtype=np.int16)[200:]
    for _ in range(500):
        view = as_strided(memory, rng.integers(0, 5, 3), 2 * rng.integers(-9, 10, 3))
        assert overlaps_itself(view) == (np.unique(view).size < view.size)
