"""The kernels of user_kernels.tile, each on a small case and on one large enough to be specialised."""

from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse
import scipy.sparse.csgraph
from language.support import close, floats, integers, same, scattered, softmax, whole

import tilewright as tw

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture(scope="module")
def mod():
    return tw.load(Path(__file__).with_name("user_kernels.tile"))


@pytest.fixture(params=["small", "large"])
def pick(request):
    return lambda small, large: small if request.param == "small" else large


def test_rotary(mod, pick):
    x = pick(scattered(floats(5, 6)), floats(2, 3, 37, 42))
    s, h = x.shape[-2], x.shape[-1] // 2
    turned = (x[..., ::2] + 1j * x[..., 1::2]) * np.exp(1j * np.arange(s)[:, None] * 100 ** (-np.arange(h) / h))
    close(mod.rotary(x), np.stack([turned.real, turned.imag], -1).reshape(x.shape), 1e-4)


def test_prefix_sum(mod, pick):
    x = integers(-99, 99, pick(300, 100_003), dtype=np.int32)
    same(mod.prefix_sum(x), x.cumsum())


def test_recurrence(mod, pick):
    shape = pick((2, 5, 3), (3, 41, 77))
    a, x = floats(*shape) / 2, floats(*shape, seed=1)
    expected = x.copy()
    for s in range(1, shape[1]):
        expected[:, s] += a[:, s] * expected[:, s - 1]
    same(mod.recurrence(a, scattered(x)), expected)


def test_sparse_product(mod, pick):
    r, c, n = pick((6, 5, 3), (150, 170, 37))
    dense, x = whole(r, c) * (floats(r, c) > 0.7), whole(c, n)
    dense[2] = 0
    sparse = scipy.sparse.csr_matrix(dense)
    y, v = mod.sparse_product(sparse.indptr, sparse.indices, sparse.data, x)
    same(y, dense @ x)
    same(v, dense @ x[:, 0])
    with pytest.raises(tw.BoundsError):
        mod.sparse_product(sparse.indptr + 1, sparse.indices, sparse.data, x)


def test_int8_product(mod, pick):
    m, k, n = pick((3, 5, 7), (45, 131, 53))
    a, b = integers(0, 256, m, k, dtype=np.uint8), integers(-128, 128, k, n, dtype=np.int8)
    scale = floats(n) / 512
    exact = ((a.astype(np.int64) - 120) @ b).astype(np.float32) * scale
    same(mod.int8_product(a, b, 120, scale), exact.round().clip(-128, 127), np.int8)


def test_int4_product(mod, pick):
    m, k, n = pick((1, 32, 5), (19, 144, 43))
    x, nibbles, scales = whole(m, k), integers(0, 16, n, k, dtype=np.uint8), whole(n, k // 16, dtype=np.float16)
    weights = (nibbles - 8.0) * scales.repeat(16, 1)
    same(mod.int4_product(x, nibbles[:, ::2] | nibbles[:, 1::2] << 4, scales), x @ weights.T)


def test_resample(mod, pick):
    h, w, p, q = pick((4, 5, 3, 7), (33, 41, 29, 51))
    image, ys, xs = floats(3, h, w), (floats(p, q) + 1) * h / 2, (floats(p, q, seed=1) + 1) * w / 2
    expected = [scipy.ndimage.map_coordinates(plane, [ys, xs], order=1, mode="grid-constant") for plane in image]
    close(mod.resample(image, ys, xs), expected)


def test_top_k(mod, pick):
    x = pick(scattered(whole(3, 9)), whole(51, 203))
    values, places = mod.top_k(x, 5)
    same(places, np.argsort(-x, 1, kind="stable")[:, :5])
    same(values, np.take_along_axis(x, places, 1))


def test_insertion_sort(mod, pick):
    x = pick(scattered(floats(3, 20)), floats(700, 3))
    expected = np.sort(x, 1)
    mod.insertion_sort(x)
    same(x, expected)


def test_bitonic_sort(mod, pick):
    x = integers(-999, 999, pick(16, 4096), dtype=np.int32)
    expected = np.sort(x)
    mod.bitonic_sort(x)
    same(x, expected)


def test_search_sorted(mod, pick):
    edges, x = np.sort(floats(pick(3, 100))), floats(pick(7, 3001))
    same(mod.search_sorted(edges, x), np.searchsorted(edges, x))


def test_mandelbrot(mod, pick):
    h, w = pick((5, 7), (45, 67))
    re, im = np.linspace(-2, 1, w, dtype=np.float32), np.linspace(-1.5, 1.5, h, dtype=np.float32)
    a, b, count = np.zeros((3, h, w), np.float32)
    for _ in range(30):
        alive = a * a + b * b <= 4
        a, b = np.where(alive, a * a - b * b + re, a), np.where(alive, 2 * a * b + im[:, None], b)
        count += alive
    same(mod.mandelbrot(re, im, 30), count)


def test_stencils(mod, pick):
    x = pick(scattered(whole(2, 3)), whole(131, 203))
    zero, edge, wrap, pooled = mod.stencils(x)
    same(zero, scipy.ndimage.correlate(x, [[0, 1, 0], [1, 0, 1], [0, 1, 0]], mode="constant"))
    same(edge, scipy.ndimage.correlate(x, np.ones((3, 5)), mode="nearest"))
    same(wrap, np.roll(x, (1, -2), (0, 1)) - np.vstack([x[1:2], x[:-1]]))
    same(pooled, scipy.ndimage.maximum_filter(x, 3, mode="nearest")[::2, ::2])


def test_a_window_is_compared_with_its_own_maximum():
    module = tw.compile("""
kernel peaks(x: f32[N + R - 1], w: f32[R]) -> (softness: f32[N], position: i64[N]):
    parallel i in tiles(N):
        r = axis(R)
        softness[i] = sum(exp(x[i + r] - max(x[i + r], r)) * w[r], r)
        position[i] = argmax(x[i + r], r)
""")
    x, w = floats(3010), floats(11)
    windows = np.lib.stride_tricks.sliding_window_view(x, 11)
    softness, position = module.peaks(x, w)
    close(softness, np.exp(windows - windows.max(1, keepdims=True)) @ w)
    same(position, windows.argmax(1))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 3, 5), np.float32), ((19, 35, 41), np.float32), ((45, 67, 3), np.uint8), ((9, 21, 18), np.float64)],
)
def test_permute(mod, shape, dtype):
    x = integers(0, 200, *shape, dtype=dtype)
    y, z = mod.permute(x)
    same(y, x.transpose(2, 0, 1))
    same(z, x.transpose(1, 2, 0) + 1)


def test_pixel_shuffle(mod, pick):
    c, h, w = pick((1, 2, 3), (3, 17, 29))
    x = floats(4 * c, h, w)
    same(mod.pixel_shuffle(x), x.reshape(c, 2, 2, h, w).transpose(0, 3, 1, 4, 2).reshape(c, 2 * h, 2 * w))


def test_segment_mean(mod, pick):
    n, d = pick((9, 2), (3001, 21))
    x, ids = whole(n, d), integers(0, 11, n, dtype=np.int32)
    close(mod.segment_mean(x, ids, 12), [x[ids == s].sum(0) / max((ids == s).sum(), 1) for s in range(12)])


def test_compact(mod, pick):
    x = floats(pick(11, 2777))
    y, count = mod.compact(x)
    same(y, np.pad(x[x > 0], (0, (x <= 0).sum())))
    same(count, [(x > 0).sum()])


def test_dropout(mod, pick):
    x = scattered(floats(*pick((3, 5), (7, 19, 31))))
    h = np.arange(x.size, dtype=np.uint32).reshape(x.shape) + np.uint32(0xFFFFFFF9)
    h = (h ^ h >> 16) * np.uint32(0x85EBCA6B)
    h = (h ^ h >> 13) * np.uint32(0xC2B2AE35)
    same(mod.dropout(x, 0xFFFFFFF9, 0.25), np.where((h ^ h >> 16) < 2**30, 0, x / np.float32(0.75)))


def test_welford(mod, pick):
    x = pick(floats(3, 50), np.asfortranarray(floats(43, 301))) + 10
    mean, variance = mod.welford(x)
    close(mean, x.mean(1, np.float64))
    close(variance, x.var(1, np.float64))


def test_cholesky(mod, pick):
    x = floats(pick(4, 75), 90, dtype=np.float64)
    close(mod.cholesky(x @ x.T), np.linalg.cholesky(x @ x.T), 1e-10)


def test_shortest_paths(mod, pick):
    n = pick(5, 53)
    d = (integers(1, 99, n, n) * (1 - np.eye(n))).astype(np.float32)
    expected = scipy.sparse.csgraph.dijkstra(d)
    mod.shortest_paths(d)
    same(d, expected)


def test_adam(mod, pick):
    w, m, v, g = (floats(*pick((5,), (37, 3, 41)), seed=seed) for seed in range(4))
    v = scattered(v * v)
    new_m, new_v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
    new_w = w - 0.01 * new_m / (1 - 0.9**3) / (np.sqrt(new_v / (1 - 0.99**3)) + 1e-8)
    assert mod.adam(w, m, v, g, 0.01, 3) is None
    close(w, new_w)
    same(m, new_m)
    same(v, new_v)


def test_nearest(mod, pick):
    n, k, d = pick((5, 3, 2), (301, 27, 13))
    points, centres = whole(n, d), whole(k, d)
    same(mod.nearest(points, centres), ((points[:, None] - centres) ** 2).sum(2).argmin(1))


def test_cross_entropy(mod, pick):
    *batch, c = pick((5,), (7, 9, 101))
    logits, labels = floats(*batch, c) * 5, integers(0, c, *batch)
    loss, gradient = mod.cross_entropy(logits, np.asarray(labels))
    close(loss, -np.log((softmax(logits) * np.eye(c)[labels]).sum(-1)))
    close(gradient, softmax(logits) - np.eye(c)[labels])


def test_grouped_conv1d(mod, pick):
    g, o, c, s, w = pick((2, 1, 3, 2, 5), (3, 19, 7, 4, 83))
    x, weight = whole(2, g * c, w), whole(g, o, c, s)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (s - 1, 0)]), s, 2)
    expected = np.einsum("ngcws,gocs->ngow", windows.reshape(2, g, c, w, s), weight)
    same(mod.grouped_conv1d(x, weight), expected.reshape(2, g * o, w))


def test_a_load_that_is_outside_at_every_lane_has_no_derivative():
    module = tw.compile("""
kernel shifted(x: f64[D, D], at: i64[3], ballast: u8[2048]) -> (y: f64[2 * D, D, 3]):
    parallel i in range(D), c in tiles(3, 16):
        for j in tiles(i + 1, 256):
            y[2 * j + 1, i, at[c]] += sin(x[i - 1, j - 2] else 0)
""")
    x, dy = np.ones((1, 1)), np.ones((2, 1, 3))
    by_x, by_dy = tw.grad(tw.grad(module.shifted))(x, np.arange(3), np.ones(2048, np.uint8), dy, x)
    same(by_x, 0 * x)
    same(by_dy, 0 * dy)


def test_a_long_window_that_slides_backwards_is_taken_in_chunks():
    module = tw.compile("""
kernel toeplitz(x: f32[K], w: f32[K, N]) -> (y: f32[K, N]):
    k = axis(K)
    parallel i in tiles(K), j in tiles(N):
        y[i, j] = dot(x[k - i - 2] else -2, w[k, j], k)
""")
    x, w = whole(1100), whole(1100, 70)
    at = np.arange(1100) - np.arange(1100)[:, None] - 2
    same(module.toeplitz(x, w), np.where(at >= 0, x[at.clip(0)], -2) @ w)


def test_a_gradient_whose_huge_tiles_are_cut_along_different_axes():
    module = tw.compile("""
kernel mixed(x: f64[2, 2 * B, A], w: f64[2, B], at: i64[A], bias: f64[A], like: f64[C]) -> (y: f64[B, A]):
    a, j, c, b, s = axis(A), axis(B), axis(C), axis(B), axis(2)
    total = dot(x[s, j * 2 + c, a] else 3, log1p(f64(3 * c + b + 2) ** 2) + w[s, j], s, c, j)
    y[b - 1, a] = maximum(total + bias[at[a]], 1) if 0 <= b - 1 < B
""")
    x, w = floats(2, 22, 7).astype(np.float64), floats(2, 11).astype(np.float64)
    tw.gradcheck(module.mixed, x, w, np.arange(7), np.ones(7), np.ones(16))


def test_a_tile_is_read_before_it_is_cleared():
    """Unless it is told not to, gcc 12 moves the clearing ahead."""
    module = tw.compile("""
kernel drain(x: f64[A, 2, D], at: i64[D]) -> (y: f64[A, 2, D]):
    scratch s: f64[A, 2, D]
    n, a, d = axis(A), axis(2), axis(D)
    s[n, a, d] = x[n, a, d]
    for i in range(A), j in tiles(D, 64), _again in range(2):
        old = s[i, a, j]
        s[i, a, j] = 0
        atomic y[i, a, at[j]] += old
""")
    x = floats(50, 2, 70).astype(np.float64)
    same(module.drain(x, np.arange(70)), x)
