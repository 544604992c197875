"""Each layer takes every layout, float type and kind of destination."""

import numpy as np
import pytest
import torch
from torch_reference import FLOATS, assert_close, expected_from_torch, rand, to_torch

import tilewright as tw
from tilewright import ops

SHAPE = (2, 10, 7, 19)  # the channels fill no block, and the rows no vector
SCALE, SHIFT = rand(10, seed=1), rand(10, seed=2)

# What follows the image in each call. Arrays take the image's type.
CASES = {
    "relu": {},
    "leaky_relu": {"negative_slope": 0.2},
    "gelu": {},
    "gelu by tanh": {"approximate": "tanh"},
    "silu": {},
    "sigmoid": {},
    "tanh": {},
    "add": {"other": rand(10, 1, 1), "alpha": -2},
    "mul": {"other": rand(*SHAPE[1:])},
    "mul by a number": {"other": 0.3},
    "layer_norm": {"normalized_shape": (19,), "weight": rand(19), "bias": rand(19, seed=1)},
    "layer_norm of three axes": {"normalized_shape": SHAPE[1:], "weight": rand(*SHAPE[1:])},
    "rms_norm": {"normalized_shape": (19,), "weight": rand(19)},
    "group_norm": {"num_groups": 2, "weight": SCALE, "bias": SHIFT},
    "batch_norm": {"running_mean": SHIFT, "running_var": SCALE**2 + 0.1, "weight": SCALE, "bias": SHIFT},
    "max_pool2d": {"kernel_size": 3, "stride": 2, "padding": 1},
    "avg_pool2d": {"kernel_size": (2, 3), "stride": 2, "padding": 1, "ceil_mode": True, "count_include_pad": False},
    "adaptive_avg_pool2d": {"output_size": (3, 5)},
    "interpolate": {"scale_factor": 1.7},
    "interpolate bilinearly": {"size": (9, 11), "mode": "bilinear"},
    "pad": {"pad": (2, -1, 0, 3), "value": 1.5},
    "pad by reflection": {"pad": (2, 1, 0, 3, 1, 1), "mode": "reflect"},
    "scaled_dot_product_attention": {"key": rand(10, 9, 19), "value": rand(10, 9, 6), "is_causal": True},
}
# These go by the names of a Tensor's axes, and the others by position.
BY_NAME = ("group_norm", "batch_norm", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "interpolate")
ODD_LAYOUT = tw.compile("layout Odd(n, c, h, w) = [w // 4, h, c // 3, n, w % 4, c % 3]\n").Odd
slow_in_c = pytest.mark.parametrize("on", ["numpy", pytest.param("c", marks=pytest.mark.slow)])


def prepared(case, x):
    """The op as a function of the image, and PyTorch's result."""
    name = case.split()[0]
    options = {key: one.astype(x.dtype) if isinstance(one, np.ndarray) else one for key, one in CASES[case].items()}

    def call(image, **more):
        return getattr(ops, name)(image, **options, **more)

    return call, expected_from_torch(name, x, **options)


def channels_last(x):
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def with_gaps(x):
    """Equal elements, stored backwards along one axis and with gaps along another."""
    view = np.full((*x.shape[:-1], 2 * x.shape[-1]), np.nan, x.dtype)[:, ::-1, :, ::2]
    view[...] = x
    return view


def on_backends(*values, quick_in_c):
    """Each value on the interpreter and in C, where those that are not `quick_in_c` wait for the slow tests."""
    return [
        pytest.param(backend, one, marks=[pytest.mark.slow] * (backend == "c" and one not in quick_in_c))
        for backend in ("numpy", "c")
        for one in values
    ]


def name_of(value):
    return getattr(value, "__name__", str(value))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("on", "dtype"), on_backends(*FLOATS, quick_in_c=[np.float32]), ids=name_of)
def test_float_types(case, on, dtype):
    x = rand(*SHAPE, dtype=dtype)
    call, expected = prepared(case, x)
    result = call(x, backend=on)
    assert type(result) is np.ndarray and result.dtype == dtype and result.flags.c_contiguous
    assert_close(result, expected)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("on", "view"), on_backends(channels_last, with_gaps, quick_in_c=[channels_last]), ids=name_of)
def test_strided_arrays(case, on, view):
    x = rand(*SHAPE)
    call, expected = prepared(case, x)
    result = call(view(x), backend=on)
    assert type(result) is np.ndarray
    assert (result if view is with_gaps else result.transpose(0, 2, 3, 1)).flags.c_contiguous
    assert_close(result, expected)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("on", "layout"), on_backends(tw.NHWC, tw.nChw8c, tw.nChw16c, ODD_LAYOUT, quick_in_c=[tw.nChw8c]), ids=name_of
)
def test_tensors_keep_their_layout(case, on, layout):
    x = rand(*SHAPE)
    call, expected = prepared(case, x)
    result = call(tw.tensor(x, "nchw").to(layout, backend="numpy"), backend=on)
    assert result.layout == layout and result.axes == tuple("nchw")
    assert_close(result, expected)


@pytest.mark.parametrize("case", CASES)
def test_axis_names(case):
    x = rand(*SHAPE)
    call, expected = prepared(case, x)
    if case.split()[0] in BY_NAME:
        image, expected = tw.tensor(x.transpose(0, 2, 3, 1), "nhwc"), expected.transpose(0, 2, 3, 1)
    else:
        image = tw.tensor(x, "whcb")  # names of the kernels' own sizes, which must not reorder anything
    result = call(image, backend="numpy")
    assert result.axes == image.axes
    assert_close(result, expected)


@pytest.mark.parametrize("case", CASES)
@slow_in_c
def test_out_keeps_its_gaps_and_may_overlap_the_input(case, on):
    x = rand(*SHAPE)
    call, expected = prepared(case, x)
    buffer = np.full((*expected.shape, 2), 7, np.float32)
    out = buffer[..., 0]
    assert call(x, out=out, backend=on) is out
    assert_close(out, expected)
    assert (buffer[..., 1] == 7).all()

    memory = np.concatenate([x.ravel(), np.zeros(expected.size, np.float32)])
    shifted = memory[3 : 3 + expected.size].reshape(expected.shape)
    assert_close(call(memory[: x.size].reshape(SHAPE), out=shifted, backend=on), expected)


@pytest.mark.parametrize("case", CASES)
def test_out_may_be_blocked_and_is_checked(case):
    x = rand(*SHAPE)
    call, expected = prepared(case, x)
    with tw.backend("numpy"):
        out = tw.tensor(np.full_like(expected, np.nan), "nchw").to(tw.nChw8c)
        assert call(x, out=out) is out
        assert_close(out, expected)
        with pytest.raises(tw.ShapeError, match="out"):
            call(x, out=np.empty_like(expected[:1]))
        with pytest.raises(tw.TileTypeError, match=r"out|f64"):
            call(x, out=np.empty(expected.shape, np.float64))


@pytest.mark.parametrize("case", CASES)
@slow_in_c
def test_an_empty_batch(case, on):
    call, expected = prepared(case, rand(*SHAPE))
    assert call(rand(0, *SHAPE[1:]), backend=on).shape == (0, *expected.shape[1:])


@pytest.mark.parametrize("case", CASES)
def test_nan_reaches_what_it_does_in_torch(case, backend):
    x = rand(*SHAPE)
    x[1, 3, 2, 17] = np.nan
    call, expected = prepared(case, x)
    assert_close(call(x), expected)


@pytest.mark.parametrize("case", CASES)
def test_torch_tensors_come_back_as_such(case):
    x = rand(*SHAPE)
    call, expected = prepared(case, x)
    result = call(to_torch(x), backend="numpy")
    assert isinstance(result, torch.Tensor)
    assert_close(result, expected)
