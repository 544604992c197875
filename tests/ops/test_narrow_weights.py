"""Weights of 4, 8 and 16 bits, against the same arithmetic in NumPy."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright import ops

pytestmark = pytest.mark.usefixtures("backend")
BF16 = ml_dtypes.bfloat16


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def on_grid(rows, bits, group):
    """As the documentation describes it, and back in f64."""
    width = rows.shape[-1]
    groups = np.pad(rows, [(0, 0), (0, -width % group)]).reshape(len(rows), -1, group)
    extreme = np.take_along_axis(groups, np.abs(groups).argmax(-1, keepdims=True), -1)
    scale, limits = (
        (extreme / np.float32(-8), (-8, 7)) if bits == 4 else (np.abs(extreme) / np.float32(127), (-127, 127))
    )
    steps = np.clip(np.round(groups / np.where(scale == 0, 1, scale)), *limits)
    return (steps * scale.astype(float)).reshape(len(rows), -1)[:, :width]


def quantised_product(x, weight, bits, group=32):
    return on_grid(x, 8, group) @ on_grid(weight, bits, group).T


@pytest.mark.parametrize(
    ("bits", "group", "rows"),
    [
        (4, 32, 77),
        (8, 32, 1),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [(8, 32, 77), (4, 8, 3), (8, 128, 9), (4, 512, 70)]),
    ],
)
def test_quantised_linear(bits, group, rows):
    for width in (256, 301):
        x, weight, bias = normal(rows, width), normal(83, width), normal(83)
        x[0, :group], weight[5] = 0, 0
        actual = ops.linear(x, ops.quantize_linear(weight, bits, group), bias, activation=ops.relu)
        expected = np.maximum(quantised_product(x, weight, bits, group) + bias, 0)
        np.testing.assert_allclose(actual, expected, atol=5e-5)


@pytest.mark.parametrize(("bits", "error"), [(8, 0.008), (4, 0.086)])
def test_the_documented_error(bits, error):
    x, weight = normal(64, 512), normal(128, 512)
    exact = x @ weight.T
    wrong = ops.linear(x, ops.quantize_linear(weight, bits, backend="numpy"), backend="numpy") - exact
    assert np.linalg.norm(wrong) / np.linalg.norm(exact) == pytest.approx(error, rel=0.1)


def test_what_is_not_finite_reaches_only_its_own_results():
    x, weight, bias = normal(77, 256), normal(83, 256), normal(83)
    x[3, 40], x[9, 0], weight[7, 100], weight[20, 255] = np.nan, np.inf, np.nan, -np.inf
    y = ops.linear(x, ops.quantize_linear(weight, 4), bias, activation=ops.relu)
    np.testing.assert_array_equal(~np.isfinite(y), np.isin(range(77), [3, 9])[:, None] | np.isin(range(83), [7, 20]))


def test_a_stack_serves_tile_source_after_a_pickle_and_a_file(tmp_path):
    layers = tw.compile("""
from ops.matmul import linear

kernel layers[W: number](x: f32[T, D], w: W[L, D, ROW]) -> (y: f32[L, T, D]):
    for l in range(L):
        y[l] = linear(x, w[l], group=16)
""").layers
    x, weight = normal(3, 48), normal(2, 48, 48)
    tw.save_weights(tmp_path / "w.safetensors", {"w": pickle.loads(pickle.dumps(ops.quantize_linear(weight, 4, 16)))})
    stack = tw.load_weights(tmp_path / "w.safetensors")["w"]
    assert (stack.shape, stack.bits, stack.group) == ((2, 48, 48), 4, 16)
    np.testing.assert_allclose(layers(x, stack), [quantised_product(x, one, 4, 16) for one in weight], atol=2e-5)
    with pytest.raises(tw.LayoutError):
        layers(x, np.zeros((2, 48, 36), np.uint8))


@pytest.mark.parametrize(("options", "message"), [({"bits": 3}, "8 or 4"), ({"group": 12}, "multiple of 8")])
def test_bad_options(options, message):
    with pytest.raises(tw.TileError, match=message):
        ops.quantize_linear(normal(4, 32), **options)


@pytest.mark.parametrize(
    ("dtype", "rows"),
    [(BF16, 5), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(BF16, 1), (BF16, 90), (np.float16, 5)])],
)
def test_16_bit_weights_serve_f32_inputs(dtype, rows):
    for width in (130, 131):
        x, weight = normal(rows, width), normal(100, width).astype(dtype)
        packed = ops.prepack_linear(weight)
        assert packed.dtype == dtype
        np.testing.assert_allclose(ops.linear(x, packed), x.astype(float) @ weight.astype(float).T, atol=3e-5)
    with pytest.raises(tw.TileTypeError, match="one type"):
        ops.linear(x, weight)


@pytest.mark.parametrize(
    ("image", "stride"),
    [
        (np.float32, 2),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [(np.float32, 1), (BF16, 1), (BF16, 2)]),
    ],
)
def test_a_packed_bf16_convolution(image, stride):
    x, weight = normal(2, 18, 20, 20).astype(image), normal(24, 18, 3, 3).astype(BF16)
    expected = torch.conv2d(*(torch.from_numpy(one.astype(float)) for one in (x, weight)), stride=stride, padding=1)
    actual = ops.conv2d(x, ops.prepack_conv2d(weight, stride, 1), None, stride, 1)
    assert actual.dtype == image
    np.testing.assert_allclose(actual.astype(float), expected, atol=3e-4, rtol=2.0**-8 if image is BF16 else 0)
    with pytest.raises(tw.TileTypeError, match="one element type"):
        ops.conv2d(x.astype(np.float32), weight)


@pytest.mark.parametrize(
    "rows", [1, 6, pytest.param(3, marks=pytest.mark.slow), pytest.param(70, marks=pytest.mark.slow)]
)
def test_operands_that_are_unpacked_inside_a_dot(rows):
    module = tw.compile("""
kernel both(x: f32[M, 32 * G], steps: i8[M, 16 * G], w: u8[N, 16 * G], scale: f32[N, G]) -> (
    y: f32[M, N], z: i32[M, N]
):
    parallel i in tiles(M), j in tiles(N):
        k = axis(32 * G)
        y[i, j] = dot(x[i, k], (((w[j, k // 2] >> i32(4 * (k % 2))) & 15) - 8) * scale[j, k // 32], k)
    parallel i in tiles(M), j in tiles(N):
        k = axis(16 * G)
        z[i, j] = dot(steps[i, k], (w[j, k] >> 4) - 8, k)
""")
    rng = np.random.default_rng(rows)
    x, scale = normal(rows, 32 * 67), normal(70, 67)
    steps, w = rng.integers(-128, 128, (rows, 16 * 67), np.int8), rng.integers(0, 256, (70, 16 * 67), np.uint8)
    whole = np.stack([w & 15, w >> 4], -1).reshape(70, -1).astype(int) - 8
    y, z = module.both(x, steps, w, scale)
    np.testing.assert_allclose(y, x @ (whole * scale.repeat(32, 1)).T, atol=1e-3)
    np.testing.assert_array_equal(z, steps @ whole[:, 1::2].T)
