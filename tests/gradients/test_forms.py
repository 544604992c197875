"""What makes a gradient fast and repeatable: gathers in place of scatters, sums in parts, and little memory."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from gradients.differences import check_gradient

import tilewright as tw

PROGRAMS = Path(__file__).parents[1] / "programs"
WINDOWS = tw.compile("""
fn reflected(j, N):
    j = abs(j)
    return where(j >= N, 2 * N - 2 - j, j)

kernel borders(x: f64[H, W], taps: f64[3]) -> (y: f64[H, W]):
    parallel i in tiles(H), j in tiles(W):
        r = axis(3)
        rows = dot(x[reflected(i + r - 1, H), (j + 2) % W], taps[r], r)
        y[i, j] = rows + x[clamp(i - 2, 0, H - 1), minimum(j + 1, W - 1)] * x[H - 1 - i, j]

kernel grouped(x: f64[G * C, W], w: f64[G * O, C, S], G: int) -> (y: f64[G * O, Q = (W - S) // 3 + 1]):
    parallel g in range(G), o in tiles(O), q in tiles(Q):
        c = axis(C)
        acc: f64[o, q] = 0
        for s in range(S):
            acc += dot(x[g * C + c, 3 * q + s], w[g * O + o, c, s], c)
        y[g * O + o, q] = tanh(acc)
""")


def program(name):
    return tw.load(PROGRAMS / f"{name}.tile", lazy=True)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def test_a_products_gradients_are_products():
    text = tw.grad(program("matmul").matmul).emit(normal(5, 6), normal(6, 7), dc=normal(5, 7), stage="ir")
    assert "] = dot(dc[i, j], a[i, k], i)" in text and text.count("dot(") == 2
    assert "atomic" not in text and "scratch" not in text


@pytest.mark.parametrize(("stride", "pad", "dilation"), [(1, 1, 1), (2, 0, 2), (3, 2, 2)])
def test_a_convolutions_gradients_are_convolutions(backend, stride, pad, dilation):
    leaves = [
        torch.tensor(normal(*shape), dtype=torch.float64, requires_grad=True) for shape in ((2, 9, 11, 8), (5, 9, 3, 2))
    ]
    y = F.conv2d(*leaves, None, stride, pad, dilation)
    x, weight, dy = (one.detach().numpy() for one in (*leaves, y))
    backward, arguments = tw.grad(program("conv").conv2d), (x, weight, stride, pad, dilation, dy)
    for got, expected in zip(backward(*arguments), torch.autograd.grad(y, leaves, y.detach())):
        np.testing.assert_allclose(got, expected, atol=1e-10)
    text = backward.emit(*arguments, stage="ir")
    assert "atomic" not in text and text.count("dot(") == 2


@pytest.mark.parametrize("shape", [(2, 1), (5, 7)])
def test_a_stencil_gathers_and_scatters_only_at_its_edges(backend, shape):
    check_gradient(WINDOWS.borders, normal(*shape, dtype=float), normal(3, dtype=float))
    x = normal(*shape)
    leaf = torch.tensor(x, requires_grad=True)
    F.avg_pool2d(F.pad(leaf[None], (1, 1, 1, 1), mode="replicate"), 3, 1)[0].backward(torch.tensor(x))
    np.testing.assert_allclose(tw.grad(program("indexing").blur)(x, dy=x), leaf.grad, atol=1e-6)
    assert "scratch" not in tw.grad(program("indexing").blur).emit(x, dy=x, stage="ir")


def test_groups_strides_and_an_activation_gather_too(backend):
    arguments = check_gradient(WINDOWS.grouped, normal(6, 14, dtype=float), normal(4, 3, 4, dtype=float), 2)
    assert "atomic" not in tw.grad(WINDOWS.grouped).emit(*arguments, stage="ir")


def test_a_maximum_that_cancels_has_no_gradient(backend):
    assert "ties" not in tw.grad(program("rows").softmax).emit(normal(2, 3), dy=normal(2, 3), stage="ir")
    kernel = tw.compile("""
kernel k(x: f64[N]) -> (y: f64[N], z: f64[N]):
    i = axis(N)
    e = exp(x[i] - max(x[i], i))
    y[i] = e * e / sum(e, i)
    peak = max(-x[i], i)
    z[i] = peak + log(sum(exp(-x[i] - peak), i))
""").k
    assert tw.grad(kernel).emit(*check_gradient(kernel, normal(5, dtype=float)), stage="ir").count("ties:") == 1


@pytest.mark.parametrize("start", ["a = axis(M)\n    parallel", "parallel a in tiles(M, 4),"])
def test_a_tile_of_an_axis_does_not_tell_that_axis_s_coordinate(backend, start):
    kernel = tw.compile(f"""
kernel k(x: f64[M, W], A: int) -> (y: f64[A, M]):
    r = axis(3)
    {start} i in range(A - 1, -1, -1), j in tiles(a, 32):
        y[i, j] = tanh(sum(x[j, 3 * r + a - 1] else 0, r, a))
""").k
    check_gradient(kernel, normal(9, 8, dtype=float) / 9, 2)


def test_the_bits_do_not_depend_on_the_threads():
    q = normal(1, 2, 200, 16)
    calls = [
        lambda: tw.grad(program("rows").rms_norm)(normal(999, 70), normal(70), dy=normal(999, 70), backend="c"),
        lambda: tw.grad(program("attention").attention)(q, q + 1, q - 1, True, dy=q, backend="c"),
    ]
    before, results = tw.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            tw.set_num_threads(threads)
            results.append([gradient.tobytes() for call in calls for gradient in call()])
    finally:
        tw.set_num_threads(before)
    assert results[0] == results[1] == results[2]


@pytest.mark.slow
def test_attention_needs_memory_linear_in_the_length():
    def peak(length):
        q = normal(1, 1, length, 8)
        tracemalloc.start()
        tw.grad(program("attention").attention)(q, q, q, dy=q, backend="numpy")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(64)
    assert peak(2048) < 5 * peak(512)
