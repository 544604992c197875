"""Outliers, long sums, NaN and infinities, against PyTorch in f64 or against sums that are known."""

import numpy as np
import pytest
from torch_reference import expected_from_torch, rand

from tilewright import ops

pytestmark = pytest.mark.usefixtures("backend")


def channels_last(x):
    return np.ascontiguousarray(x.swapaxes(1, 2)).swapaxes(1, 2)


NORMS = {
    "layer": ("layer_norm", np.asarray, ((4096,),)),
    "group": ("group_norm", np.asarray, (2,)),
    "instance": ("group_norm", np.asarray, (4,)),
    "group, channels last": ("group_norm", channels_last, (2,)),
    "batch": ("batch_norm", np.asarray, (None, None, None, None, True)),
}


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("place", [0, -1])
def test_an_outlier_costs_the_other_elements_of_a_norm_no_digits(norm, place):
    name, arrange, options = NORMS[norm]
    x = rand(2, 4, 4096)
    x[:, :, place] = 1e5
    expected = expected_from_torch(name, x.astype(np.float64), *options)
    np.testing.assert_allclose(getattr(ops, name)(arrange(x), *options), expected, rtol=2e-5)


@pytest.mark.parametrize("norm", ["layer", "group", "group, channels last"])
@pytest.mark.parametrize("dtype, mean", [(np.float32, 1e6), (np.float64, 1e14)])
def test_a_large_mean_costs_a_norm_no_digits(norm, dtype, mean):
    name, arrange, options = NORMS[norm]
    x = rand(2, 4, 4096, dtype=dtype) + dtype(mean)
    expected = expected_from_torch(name, (x - dtype(mean)).astype(np.float64), *options)
    np.testing.assert_allclose(getattr(ops, name)(arrange(x), *options), expected, atol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_weights_gradient_over_many_images(groups):
    x = np.full((4000, 2, 1, 1), 0.1, np.float32)
    result = ops.conv2d_grad_weight(x, (2, 2 // groups, 1, 1), np.ones_like(x), groups=groups)
    np.testing.assert_allclose(result, 400, rtol=2e-6)


def test_attention_over_many_keys():
    query, key = np.zeros((1, 5, 1), np.float32), np.zeros((1, 300_000, 1), np.float32)
    np.testing.assert_allclose(ops.scaled_dot_product_attention(query, key, key + np.float32(0.7)), 0.7, rtol=4e-6)


def test_attention_whose_greatest_score_comes_late():
    query, key, value = rand(1, 5, 2), rand(1, 20_000, 2), rand(1, 20_000, 3)
    key[0, 9000:] *= 3
    expected = expected_from_torch(
        "scaled_dot_product_attention", *(one.astype(np.float64) for one in (query, key, value))
    )
    np.testing.assert_allclose(ops.scaled_dot_product_attention(query, key, value), expected, atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    "options, sizes",
    [
        (dict(mode="bilinear"), [(6, 7), (6, 14), (3, 7), (18, 21)]),
        (dict(mode="bilinear", align_corners=True), [(6, 7), (11, 7)]),
        (dict(mode="bilinear", antialias=True), [(6, 7), (6, 3), (12, 7)]),
        (dict(mode="bicubic", antialias=True), [(6, 7), (3, 7)]),
        (dict(mode="bicubic"), [(6, 7), (6, 14)]),
        (dict(mode="area"), [(6, 7), (4, 7)]),
        (dict(mode="linear"), [(7,), (21,)]),
        (dict(mode="trilinear"), [(5, 6, 7), (10, 6, 3)]),
    ],
    ids=str,
)
def test_resizing_spreads_nan_and_infinity_as_pytorch_does(options, sizes, value):
    x = rand(1, 1, *(5, 6, 7)[-len(sizes[0]) :])
    x[(0, 0, *[2] * len(sizes[0]))] = value
    for size in sizes:
        expected = expected_from_torch("interpolate", x, size, **options)
        np.testing.assert_allclose(ops.interpolate(x, size, **options), expected, atol=1e-5, err_msg=str(size))


def test_an_ignored_target_does_not_read_the_weight_of_class_0():
    x, target, weight = rand(3, 4), np.array([1, -100, 2]), np.array([np.inf, 1, 2, 3], np.float32)
    expected = expected_from_torch("cross_entropy", x, target, weight)
    np.testing.assert_allclose(ops.cross_entropy(x, target, weight), expected, rtol=1e-5, equal_nan=False)
