import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tilewright as tw
from tilewright import ops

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
        (tw.nChw8c, (2, 21, 23, 35), 33, ((2, 2), (3, 3)), (2, 3)),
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


def test_how_far_an_infinity_spreads():
    x, w = rand(1, 16, 30, 30), rand(16, 16, 3, 3)
    x[0, 0, 12, 12] = np.inf
    spoilt = {
        algorithm: (~np.isfinite(ops.conv2d(x, w, padding=1, algorithm=algorithm)[0, 0])).sum()
        for algorithm in ("direct", "auto")
    }
    assert spoilt["direct"] == 9 and 9 < spoilt["auto"] <= 64


def test_weights_changed_in_place_are_seen():
    x, w = rand(1, 16, 30, 30), rand(16, 16, 3, 3)
    before = ops.conv2d(x, w)
    w *= 2
    np.testing.assert_array_equal(ops.conv2d(x, w), 2 * before)
