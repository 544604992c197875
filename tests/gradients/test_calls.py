"""A gradient as a kernel: its signature, layouts, types and errors, and `tw.gradcheck`."""

import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.cli import main

PROGRAMS = Path(__file__).parents[1] / "programs"
KERNELS = tw.compile("""
kernel affine[T: number, I: number](x: T[*B, C], gain: I[C], dy: T[C] | None = None) -> (y: T[*B, C], total: T):
    b, c = axis(B), axis(C)
    v = x[b, c] * T(gain[c])
    if dy is not None:
        v += dy[c]
    y[b, c] = v
    total = sum(v, b, c)

kernel shifted(x: f32[N]) -> (y: f32[N]):
    parallel i in tiles(N):
        assert x[i] >= 0, "negative"
        y[i] = x[i] + x[i + 1]

kernel cube(x: f32[N]) -> (y: f32[N]):
    parallel i in tiles(N):
        y[i] = x[i] ** 3

kernel nearly_cube_gradient(x: f32[N], dy: f32[N]) -> (dx: f32[N]):
    parallel i in tiles(N):
        dx[i] = 3 * x[i] ** 2 * dy[i] if i < N - 1

kernel biggest(x: f32[N]) -> (at: i64):
    i = axis(N)
    at = argmax(x[i], i)
""")


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def test_seeds_are_named_after_outputs_and_are_optional(backend):
    backward = tw.grad(KERNELS.affine)
    assert list(inspect.signature(backward).parameters)[:5] == ["x", "gain", "dy", "grad_y", "dtotal"]
    x, gain, seed = normal(2, 3, 4), normal(4), normal(2, 3, 4) + 1
    dx, dgain, dbias = backward(x, gain, grad_y=seed)
    np.testing.assert_allclose(dx, seed * gain, 1e-6)
    np.testing.assert_allclose(dgain, (seed * x).sum((0, 1)), 1e-5)
    assert dbias is None
    assert backward(x, gain, gain, dtotal=2)[2].tolist() == [12] * 4
    assert not backward(x, gain)[0].any()


def test_an_absent_argument_may_leave_its_type_open(backend):
    source = "kernel k[W: float](x: f32[], w: W[] | None = None) -> (y: f32):\n    y = x[] * x[]\n"
    assert tw.grad(tw.compile(source).k)(np.float32(3), dy=0.5) == (3, None)


def test_a_tensor_of_integers_has_no_gradient(backend):
    x, gain = normal(2, 4), np.arange(4)
    for _ in range(4):  # later calls repeat a recording
        assert tw.grad(KERNELS.affine)(x, gain, grad_y=x)[1:] == (None, None)
    with pytest.raises(tw.TileTypeError, match="gain has no gradient: it is a tensor of i64"):
        tw.grad(KERNELS.affine, "gain")(x, gain, grad_y=x)


@pytest.mark.parametrize("layout", [tw.NHWC, tw.nChw8c], ids=str)
def test_a_gradient_has_its_tensors_layout_through_a_group(backend, layout):
    x, gain = tw.tensor(normal(2, 9, 3, 4), "nchw").to(layout), normal(4)
    dx = tw.grad(KERNELS.affine, "x")(x, gain, grad_y=np.asarray(x))
    assert (dx.layout, dx.axes) == (layout, x.axes)
    np.testing.assert_array_equal(dx, np.asarray(x) * gain)
    assert tw.grad(KERNELS.affine, "x")(normal(4, 5).T, gain, dtotal=np.float32(1)).flags.f_contiguous


def test_a_narrow_gradient_is_summed_in_f32(backend):
    x = np.ones((3000, 2), np.float16)
    dgain = tw.grad(KERNELS.affine, ["gain"])(x, x[0], grad_y=x)
    assert dgain.dtype == np.float16 and dgain.tolist() == [3000, 3000]


def test_it_pickles_explains_and_compares():
    backward = tw.grad(KERNELS.affine, ("gain", "x"))
    assert tw.grad(KERNELS.affine, ["gain", "x"]) is backward
    arguments = normal(2, 4), normal(4), None, normal(2, 4)
    np.testing.assert_equal(pickle.loads(pickle.dumps(backward))(*arguments), backward(*arguments))
    assert "x[b, c] * T(gain[c])" in backward.explain(*arguments)
    assert tw.compare(tw.grad(KERNELS.affine), *arguments).relative < 1e-6


@pytest.mark.parametrize(
    ("kernel", "wrt", "message"),
    [
        (KERNELS.affine, "gian", "did you mean `gain`"),
        (KERNELS.affine, ["x", "x"], "twice"),
        (KERNELS.affine, [], "nothing to be differentiated by"),
        (KERNELS.affine, 0, "takes a parameter's name"),
        (KERNELS.biggest, None, "no float output"),
        (np.sum, None, "takes a kernel"),
    ],
)
def test_a_wrong_request_is_refused(kernel, wrt, message):
    with pytest.raises(tw.TileTypeError, match=message):
        tw.grad(kernel, wrt)


@pytest.mark.slow
def test_it_tunes():
    x, gain = normal(300, 70), normal(70)
    assert tw.tune(tw.grad(KERNELS.affine), x, gain, grad_y=x, seconds=2)
    np.testing.assert_array_equal(tw.grad(KERNELS.affine)(x, gain, grad_y=x, backend="c")[0], x * gain)


def test_errors_point_at_the_users_line(backend):
    backward, x = tw.grad(KERNELS.shifted), np.ones(5, np.float32)
    with pytest.raises(tw.ShapeError, match="dy must have the shape of y"):
        backward(x, dy=x[1:])
    with pytest.raises(tw.AssertError, match="negative"):
        backward(-x, dy=x)
    with pytest.raises(tw.BoundsError) as caught:
        backward(x, dy=x)
    assert "x[i] + x[i + 1]" in caught.value.span.line_text


def test_gradcheck_passes_a_right_gradient(backend):
    x = tw.tensor(normal(2, 9, 2, 2), "nchw").to(tw.nChw8c)
    assert tw.gradcheck(KERNELS.affine, x, normal(2)).relative < 1e-4
    assert tw.gradcheck(KERNELS.cube, normal(5), backward=lambda x, dy: 3 * x * x * dy).relative < 1e-4
    best = tw.load(PROGRAMS / "rows.tile").best
    assert tw.gradcheck(best, np.array([[1, 5, 5]], np.float32))  # a kink
    with pytest.raises(tw.AssertError, match=r"y\[1\] is NaN"):
        tw.gradcheck(KERNELS.cube, np.float32([1, np.nan]))


@pytest.mark.parametrize("size", [5, 1000])
def test_gradcheck_names_the_one_wrong_element(size):
    with pytest.raises(tw.AssertError, match=rf"the gradient of x\[{size - 1}\] is 0, and finite differences give"):
        tw.gradcheck(KERNELS.cube, 2 + normal(size) / 8, backward=KERNELS.nearly_cube_gradient)


def test_the_command_line_shows_a_gradient(capsys):
    assert main(["emit", str(PROGRAMS / "conv.tile"), "conv2d", "--grad", "--layout", "L=nChw8c"]) == 0
    assert "o, c, r, s] = dot(dy[n, o, p, q]" in capsys.readouterr().out
    assert main(["explain", str(PROGRAMS / "rows.tile"), "best", "--grad"]) == 0
    assert "the gradient of best(" in capsys.readouterr().out
