"""Edge cases and errors of the conv family, and its kernels as a user's tile code imports them."""

import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_reference import assert_close, expected_from_torch, matches_torch, rand, to_torch

import tilewright as tw
from tilewright import ops


def channels_last(array):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


@pytest.mark.parametrize("weight, groups", [((6, 4, 3, 3), 1), ((6, 4, 1, 1), 1), ((4, 1, 3, 3), 4)])
def test_a_channels_last_array_gives_one(backend, weight, groups):
    y = matches_torch("conv2d", channels_last(rand(2, 4, 6, 7)), rand(*weight), groups=groups)
    assert type(y) is np.ndarray and np.moveaxis(y, 1, -1).flags.c_contiguous


@pytest.mark.parametrize("stride", [2, (1, 3)])
def test_a_strided_pointwise_filter_on_a_small_image(backend, stride):
    x, weight, bias = rand(2, 20, 13, 14), rand(18, 20, 1, 1), rand(18)
    expected = F.conv2d(*map(to_torch, (x, weight, bias)), stride).numpy()
    residual = channels_last(rand(*expected.shape, seed=1))
    for given in (weight, ops.prepack_conv2d(weight, stride)):
        y = ops.conv2d(x, given, bias, stride, residual=residual, activation=ops.relu)
        np.testing.assert_allclose(y, np.maximum(expected + residual, 0), atol=1e-4)


def test_empty_batches_and_channels(backend):
    matches_torch("conv2d", rand(0, 3, 5, 5), rand(4, 3, 3, 3))
    matches_torch("conv_transpose2d", rand(0, 4, 5, 5), rand(4, 3, 3, 3))
    y = ops.conv2d(rand(1, 0, 3, 3), rand(2, 0, 3, 3), np.float32([1, 2]))
    assert y.ravel().tolist() == [1, 2]
    out = np.full((4, 3, 3, 3), np.nan, np.float32)
    ops.conv2d_grad_weight(rand(0, 3, 5, 5), out.shape, rand(0, 4, 3, 3), out=out)
    assert (out == 0).all()


def test_a_transposed_convolution_spreads_infinity_only_under_its_taps(backend):
    weight = np.float32([np.inf, 1, 1]).reshape(1, 1, 3)
    y = ops.conv_transpose1d(np.ones((1, 1, 2), np.float32), weight, stride=3)
    assert y.ravel().tolist() == [np.inf, 1, 1, np.inf, 1, 1]


def test_options_may_be_lists_and_numpy_integers(backend):
    x, weight = rand(1, 3, 7, 7), rand(4, 3, 3, 3)
    result = ops.conv2d(x, weight, stride=[np.int64(2)], padding=[[1, 1], [1, 1]], dilation=np.array([1, 1]))
    assert_close(result, expected_from_torch("conv2d", x, weight, stride=2, padding=1))


def test_torch_tensors_and_a_broadcast_residual(backend):
    x, weight, residual = map(to_torch, (rand(2, 3, 5, 5), rand(4, 3, 3, 3), rand(4, 1, 3)))
    y = ops.conv2d(x, weight, residual=residual, activation="tanh")
    assert isinstance(y, torch.Tensor)
    assert_close(y, (F.conv2d(x, weight) + residual).tanh())


def test_a_sequence_axis_may_have_any_name(backend):
    x, weight = rand(2, 9, 3), rand(4, 3, 2)
    y = ops.conv1d(tw.tensor(x, "n time c"), weight)
    assert y.axes == ("n", "time", "c")
    assert_close(y, expected_from_torch("conv1d", x.transpose(0, 2, 1), weight).transpose(0, 2, 1))


@pytest.mark.parametrize("groups", [1, 4])
def test_packed_weights_are_a_copy_that_pickles(backend, groups):
    x, weight = rand(1, 4, 6, 6), rand(4, 4 // groups, 3, 3)
    expected = expected_from_torch("conv2d", x, weight, padding=1, groups=groups)
    packed = ops.prepack_conv2d(weight, padding=1, groups=groups)
    weight[...] = 0
    y = ops.conv2d(x, pickle.loads(pickle.dumps(packed)), padding=(1, 1), groups=groups)
    assert type(y) is np.ndarray
    assert_close(y, expected)


@pytest.mark.parametrize(
    "option, value", [("stride", 2), ("padding", "same"), ("dilation", 2), ("algorithm", "direct")]
)
def test_packed_weights_refuse_other_options(option, value):
    packed = ops.prepack_conv2d(rand(4, 4, 3, 3), backend="numpy")
    with pytest.raises(tw.TileTypeError, match=f"packed for {option}"):
        ops.conv2d(rand(1, 4, 6, 6), packed, **{option: value})


@pytest.mark.parametrize(
    "change, kind, message",
    [
        (dict(stride=0), tw.ShapeError, "stride must be at least 1"),
        (dict(stride=1.5), tw.TileTypeError, "stride must be an integer"),
        (dict(stride=(1, 1, 1)), tw.ShapeError, "one for each of 2 axes"),
        (dict(dilation=2**62), tw.ShapeError, "dilation must be at most"),
        (dict(dilation=3), tw.ShapeError, r"covers \(7, 7\).*only \(5, 5\)"),
        (dict(padding=-1), tw.ShapeError, "padding must be at least 0"),
        (dict(padding="full"), tw.TileTypeError, "same"),
        (dict(padding={}), tw.TileTypeError, "padding"),
        (dict(groups=4), tw.ShapeError, "6 output channels.*groups=4"),
        (dict(groups=2), tw.ShapeError, "4 channels.*needs 8"),
        (dict(algorithm="fft"), tw.TileTypeError, "'auto' or 'direct'"),
        (dict(bias=rand(5)), tw.ShapeError, r"bias must have the shape \(6,\)"),
        (dict(residual=rand(1, 6, 4, 4)), tw.ShapeError, "residual"),
        (dict(out=rand(1, 6, 4, 4)), tw.ShapeError, r"out must have the shape \(1, 6, 3, 3\)"),
        (dict(input=rand(5, 5)), tw.ShapeError, "input must have the axes"),
        (dict(input=[1.0]), tw.TileTypeError, "input must be an array"),
        (dict(input=tw.tensor(rand(1, 4, 5, 5), "abcd")), tw.LayoutError, "n, c, h, w"),
        (dict(weight=rand(6, 4, 3)), tw.ShapeError, "weight must have the axes"),
        (dict(weight=rand(6, 4, 0, 3)), tw.ShapeError, "at least one tap"),
        (dict(weight=rand(6, 4, 3, 3, dtype=np.float64)), tw.TileTypeError, "f32.*f64"),
    ],
)
def test_bad_arguments(change, kind, message):
    with pytest.raises(kind, match=message):
        ops.conv2d(**dict(input=rand(1, 4, 5, 5), weight=rand(6, 4, 3, 3)) | change)


def test_bad_transposes_and_gradients():
    x, weight = rand(1, 4, 5, 5), rand(4, 4, 3, 3)
    with pytest.raises(tw.ShapeError, match="output_padding must be smaller"):
        ops.conv_transpose2d(x, weight, stride=2, output_padding=2)
    with pytest.raises(tw.ShapeError, match="positive sizes"):
        ops.conv_transpose2d(x, weight, padding=4)
    with pytest.raises(tw.TileTypeError, match=r"pass its \.shape"):
        ops.conv2d_grad_input(x, weight, x)
    for name in ("conv2d", "conv_transpose2d"):
        with pytest.raises(tw.ShapeError, match=f"dy has the sizes.*{name} gives"):
            getattr(ops, f"{name}_grad_input")(x.shape, weight, x)
        with pytest.raises(tw.ShapeError, match=f"dy has the sizes.*{name} gives"):
            getattr(ops, f"{name}_grad_weight")(x, weight.shape, x)


LIBRARY = tw.compile("""
from ops.conv import conv1d, conv2d, conv3d
from ops.conv_transpose import conv_transpose1d, conv_transpose2d
from ops.conv_grad import conv2d_grad_input, conv2d_grad_weight
from ops.conv_grad import conv_transpose2d_grad_input, conv_transpose2d_grad_weight

kernel block(x: f32[N, C, H, W] in NCHW, w: f32[C, C, 3, 3] in OIHW) -> (y: f32[N, C, H, W]):
    y = conv2d(conv2d(x, w, padding=1), w, padding=1, residual=x, activation=tanh)
""")
OPTIONS = dict(stride=2, padding=1, dilation=2, groups=2)


def test_a_users_kernel_calls_conv2d(backend):
    x, weight = rand(2, 3, 5, 6), rand(3, 3, 3, 3) / 5
    inner = F.conv2d(to_torch(x), to_torch(weight), padding=1)
    assert_close(LIBRARY.block(x, weight), (F.conv2d(inner, to_torch(weight), padding=1) + to_torch(x)).tanh())


@pytest.mark.parametrize("name", ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"])
def test_documented_kernels(backend, name):
    rank = int(name[-2])
    arguments = rand(2, 4, *(7, 8, 6)[:rank]), rand(4, 2, *(3, 2, 2)[:rank]), rand(4)
    options = OPTIONS | dict(output_padding=1) if "transpose" in name else OPTIONS
    assert_close(getattr(LIBRARY, name)(*arguments, **options), expected_from_torch(name, *arguments, **options))


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_documented_gradient_kernels(backend, name):
    x, weight = rand(2, 4, 7, 8), rand(4, 2, 3, 2)
    leaves = [to_torch(one).requires_grad_() for one in (x, weight)]
    y = getattr(F, name)(*leaves, **OPTIONS)
    dy = rand(*y.shape)
    dx, dweight = torch.autograd.grad(y, leaves, to_torch(dy))
    assert_close(getattr(LIBRARY, f"{name}_grad_input")(7, 8, weight, dy, **OPTIONS), dx)
    assert_close(getattr(LIBRARY, f"{name}_grad_weight")(x, 3, 2, dy, **OPTIONS), dweight)


@pytest.mark.parametrize("name, weight", [("conv2d", (6, 2, 3, 2)), ("conv_transpose2d", (4, 3, 3, 2))])
@pytest.mark.parametrize("image", [(2, 4, 9, 8), (4, 9, 8)])
def test_a_results_shape_is_known_without_running(name, weight, image):
    options = dict(stride=[2, 3], padding=[1, 0], dilation=2, groups=2)
    expected = getattr(torch.nn.functional, name)(torch.ones(image), torch.ones(weight), **options).shape
    assert getattr(ops, f"{name}_shape")(image, weight, **options) == expected
    with pytest.raises(tw.ShapeError, match=r"input has 4 channels|do not divide"):
        getattr(ops, f"{name}_shape")(image, weight, groups=3)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("weight, groups", [((4, 3, 3, 3), 2), ((4, 1, 3, 2), 4)])
def test_a_transposed_weight_that_is_not_finite_reaches_only_its_own_results(backend, weight, groups, value):
    x, w = rand(2, 4, 5, 6), rand(*weight)
    w[1, 0, 0, 1] = value
    options = dict(stride=(2, 1), padding=(0, 1), dilation=(1, 2), groups=groups)
    expected = expected_from_torch("conv_transpose2d", x.astype(np.float64), w.astype(np.float64), **options)
    assert_close(ops.conv_transpose2d(x, w, **options), expected)
    assert_close(ops.conv2d_grad_input(expected.shape, w, x, **options), expected)
