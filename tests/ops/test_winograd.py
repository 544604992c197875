import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tilewright as tw
from tilewright import ops
from tilewright.ops import _winograd

pytestmark = pytest.mark.usefixtures("backend")


def rand(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def reference(x, w, bias, padding, dilation):
    padded = F.pad(torch.from_numpy(x).double(), (*padding[1], *padding[0]))
    return F.conv2d(padded, torch.from_numpy(w).double(), torch.from_numpy(bias).double(), dilation=dilation).numpy()


@pytest.mark.parametrize(
    "layout, shape, filters, padding, dilation",
    [
        (tw.NCHW, (1, 17, 30, 70), 19, ((1, 1), (1, 1)), (1, 1)),
        (tw.NHWC, (3, 24, 15, 19), 130, ((0, 2), (3, 0)), (1, 1)),
        pytest.param(tw.nChw8c, (2, 21, 23, 35), 33, ((2, 2), (3, 3)), (2, 3), marks=pytest.mark.slow),
    ],
)
def test_results_and_fusion_in_any_layout(layout, shape, filters, padding, dilation):
    x, w, bias = rand(*shape), rand(filters, shape[1], 3, 3), rand(filters)
    plain = reference(x, w, bias, padding, dilation)
    residual = rand(*plain.shape)
    expected = np.maximum(plain + residual, 0)
    image, extra = (tw.tensor(array, "nchw").to(layout) for array in (x, residual))
    options = dict(padding=padding, dilation=dilation)
    direct = np.asarray(ops.conv2d(image, w, bias, **options, algorithm="direct", residual=extra, activation=ops.relu))
    for weight in w, pickle.loads(pickle.dumps(ops.prepack_conv2d(w, **options))):
        y = ops.conv2d(image, weight, bias, **options, residual=extra, activation=ops.relu)
        assert y.layout == layout
        assert np.abs(np.asarray(y) - expected).max() < 1e-5 * expected.max()
        assert (np.asarray(y) != direct).any()  # it did take the other algorithm


def assert_each_result_is_accurate(x, w, dilation=1, pack=False):
    """Each may be wrong only by a small share of the products in its own window."""
    weight = ops.prepack_conv2d(w, padding=dilation, dilation=dilation) if pack else w
    result = ops.conv2d(x, weight, padding=dilation, dilation=dilation)
    options = (np.zeros(len(w), np.float32), ((dilation, dilation),) * 2, dilation)
    expected, products = reference(x, w, *options), reference(np.abs(x), np.abs(w), *options)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(result[~finite], expected[~finite])
    assert (np.abs(result[finite] - expected[finite]) <= 3e-5 * products[finite]).all()


def usual():
    return rand(2, 16, 18, 21), rand(16, 16, 3, 3) / 12


@pytest.mark.parametrize("value", [np.nan, np.inf, np.finfo(np.float32).min, 1e30, 1e6, -9999, 1e3, 100])
def test_a_pixel_reaches_only_the_windows_that_hold_it(value):
    x, w = usual()
    for channel, row, column in [(3, 13, 13), (0, 0, 0), (15, 3, 8), (7, 17, 20), (9, 8, 3)]:
        x[1, channel, row, column] = value
    assert_each_result_is_accurate(x, w)


def test_a_large_pixel_in_every_window_of_a_corner_tile_meets_a_tap_of_zero():
    x, w = usual()
    x[1, 7, 17, 20], w[:, 7, 2, 1] = 1e6, 0
    assert_each_result_is_accurate(x, w)


@pytest.mark.parametrize("factor", [0, 1e-30, 1e-6, 1e6, np.nan])
def test_a_region_on_another_scale(factor):
    x, w = usual()
    x[:, :, 3:14, 6:17] *= factor
    assert_each_result_is_accurate(x, w)


def test_a_window_of_zeros_gives_the_bias():
    (x, w), bias = usual(), rand(16)
    x[:, :, 3:14, 6:17] = 0
    assert (ops.conv2d(x, w, bias, padding=1)[:, :, 4:13, 7:16] == bias[:, None, None]).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30, 1e6, 1e3])
@pytest.mark.parametrize("place", [np.s_[2, 5, 0, 0], np.s_[2, 5], np.s_[:, 5], np.s_[:, :, 0, 2]], ids=str)
def test_a_large_weight_leaves_alone_the_results_in_which_it_meets_zeros(place, value):
    x, w = usual()
    x[:, 5, 2:12, 5:14] = 0
    w[place] = value
    assert_each_result_is_accurate(np.maximum(x, 0), w)


@pytest.mark.parametrize("filters", [np.s_[:], np.s_[4]], ids=["all", "one"])
def test_a_large_channel_that_filters_ignore_hides_no_large_pixel(filters):
    x, w = usual()
    x[:, 0] *= 1e7
    w[filters, 0] = 0
    x[0, 3, 9, 10] = 1e6
    assert_each_result_is_accurate(x, w)


def test_packed_weights_dilation_and_channels_last():
    x = rand(1, 24, 26, 16).transpose(0, 3, 1, 2)
    x[0, 2, 5, 6], x[0, 4, 20, 17] = np.nan, 1e8
    assert_each_result_is_accurate(x, usual()[1], dilation=2, pack=True)


def test_sparse_activations_and_windows_of_zeros_are_not_computed_directly():
    x, w = np.maximum(rand(1, 64, 24, 24) - 1, 0), rand(16, 64, 3, 3)
    x[:, :, 10:] = 0
    w[3] = 0
    _, gains = _winograd.KERNELS._transform(w)
    _, trusted = _winograd.KERNELS._inspect(x, gains, 24, 24, 1, 1, 1, 1)
    assert trusted.all()


@pytest.mark.parametrize("backend", ["c"], indirect=True)
def test_the_number_of_threads_changes_no_bit():
    x, w = rand(2, 16, 40, 45), rand(130, 16, 3, 3)
    x[:, 2, ::13, ::11] = 1e6
    before, results = tw.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            tw.set_num_threads(threads)
            results.append(ops.conv2d(x, w, padding=1).tobytes())
    finally:
        tw.set_num_threads(before)
    assert len(set(results)) == 1


def test_weights_changed_in_place_are_seen():
    x, w = rand(1, 16, 30, 30), rand(16, 16, 3, 3)
    before = ops.conv2d(x, w)
    w *= 2
    np.testing.assert_array_equal(ops.conv2d(x, w), 2 * before)
