"""The options and edge cases of elementwise ops, norms, pools, padding and resizing."""

import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from torch_reference import assert_close, expected_from_torch, matches_torch, rand, to_torch

import tilewright as tw
from tilewright import ops

ACTIVATIONS = ["relu", "leaky_relu", "gelu", "silu", "sigmoid", "tanh"]
IMAGE = rand(1, 2, 6, 7)


@pytest.fixture
def interpreter():
    """For sweeps over compile-time options, each of which would be a build in C."""
    with tw.backend("numpy"):
        yield


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_far_from_zero(name, backend):
    x = np.float32([0, 1e-30, 1e-3, 5, 20, 90, 200, 1e10, 1e30])
    x = np.concatenate([x, -x])
    expected = expected_from_torch(name, x.astype(np.float64))
    np.testing.assert_allclose(getattr(ops, name)(x), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_fuse(name, interpreter):
    x, weight, activation = rand(3, 5), rand(4, 5), getattr(ops, name)
    assert_close(ops.linear(x, weight, activation=activation), expected_from_torch(name, x @ weight.T))
    assert pickle.loads(pickle.dumps(activation)) is activation


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "silu"])
def test_inplace(name, backend):
    x = rand(37)
    expected = expected_from_torch(name, x)
    assert getattr(ops, name)(x, inplace=True) is x
    assert_close(x, expected)


@pytest.mark.parametrize("name", ["relu", "sigmoid", "tanh"])
def test_activations_of_integers(name, interpreter):
    x = np.arange(-3, 4)
    assert matches_torch(name, x).dtype == expected_from_torch(name, x).dtype


@pytest.mark.parametrize("name", ["add", "mul"])
def test_types_combine_as_in_torch(name, interpreter):
    types = [torch.uint8, torch.int8, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64]
    tensors = [torch.tensor(values, dtype=dtype) for dtype in types for values in (3, [1, 2, 5])]
    for a, b in itertools.product(tensors, [*tensors, torch.tensor([True, False, True]), 2, 0.5, True]):
        result, expected = getattr(ops, name)(a, b), getattr(torch, name)(a, b)
        assert result.dtype == expected.dtype and torch.equal(result, expected), (a, b)


def test_a_number_is_not_rounded_to_half_precision(backend):
    assert ops.mul(np.float16([2.0**-10]), 2.0**20).tolist() == [1024]


def test_tensors_are_added_by_name(interpreter):
    a, b = rand(3, 4), rand(4, 3)
    result = ops.add(tw.tensor(a, "ij"), tw.tensor(b, "ji"))
    assert result.axes == ("i", "j")
    assert_close(result, a + b.T)


def test_the_larger_operand_gives_the_layout(interpreter):
    image = tw.tensor(IMAGE, "nchw").to(tw.nChw8c)
    assert ops.mul(rand(2, 1, 1), image).layout == ops.mul(2, image).layout == tw.nChw8c


NORMS = {
    "layer_norm": lambda x, **options: ops.layer_norm(x, x.shape[-1:], **options),
    "group_norm": lambda x, **options: ops.group_norm(x[None, None], 1, **options)[0, 0],
    "batch_norm": lambda x, **options: ops.batch_norm(x[:, None], None, None, training=True, **options)[:, 0],
}


@pytest.mark.parametrize("name", NORMS)
def test_norms_with_a_large_mean(name, backend):
    x = rand(5000) + np.float32(40000)
    exact = x.astype(np.float64)
    assert_close(NORMS[name](x), (exact - exact.mean()) / np.sqrt(exact.var() + 1e-5))
    assert (NORMS[name](np.full(5000, 0.1, np.float32)) == 0).all()


@pytest.mark.parametrize("name", NORMS)
def test_half_precision_norms_add_in_single_precision(name, backend):
    x = np.tile(np.float16([300, -300]), 4096)  # even one square overflows float16
    assert (NORMS[name](x) == x / 300).all()
    assert (NORMS[name](np.zeros(8192, np.float16), eps=1e-12) == 0).all()  # this eps is 0 in float16


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_the_default_eps_of_rms_norm(dtype, interpreter):
    x = torch.full((4,), 1e-8 if dtype == torch.float64 else 3e-4, dtype=dtype)
    torch.testing.assert_close(ops.rms_norm(x, [4]), torch.nn.functional.rms_norm(x, [4]))


def test_long_half_precision_sums(backend):
    x = np.full((1, 1, 64, 64), 300, np.float16)
    assert ops.adaptive_avg_pool2d(x, 1).item() == ops.avg_pool2d(x, 64).item() == 300
    assert (ops.rms_norm(x, (64, 64)) == 1).all()


def test_single_precision_parameters_beside_half_precision_data(interpreter):
    x, weight = rand(2, 4, 4, dtype=ml_dtypes.bfloat16), rand(4)
    assert matches_torch("layer_norm", x, (4,), weight, weight).dtype == x.dtype
    assert matches_torch("group_norm", x, 2, weight, weight).dtype == x.dtype
    assert matches_torch("batch_norm", x, weight, weight**2, weight, weight).dtype == x.dtype


@pytest.mark.parametrize("groups", [1, 2, 3, 6])
def test_few_channels_in_a_group(groups, backend):
    matches_torch("group_norm", rand(2, 6, 5), groups, rand(6), rand(6, seed=1))


@pytest.mark.parametrize("length", [127, 128, 300])
def test_channels_last_groups_whose_mean_is_large_and_drifts(length, backend):
    x = (rand(2, length, 6) + np.linspace(1e4, 1e4 + 9, length, dtype=np.float32)[:, None]).transpose(0, 2, 1)
    expected = torch.nn.functional.group_norm(to_torch(x).double(), 2)
    np.testing.assert_allclose(ops.group_norm(x, 2), expected, atol=1e-5)


def test_training_moves_the_running_statistics(backend):
    x, ours = rand(5, 6, 7), [rand(6), rand(6) ** 2]
    theirs = [to_torch(one) for one in ours]
    expected = torch.nn.functional.batch_norm(to_torch(x), *theirs, training=True, momentum=0.3)
    assert_close(ops.batch_norm(x, *ours, training=True, momentum=0.3), expected)
    assert_close(ours, torch.stack(theirs))


def agrees_or_both_refuse(name, *args, **options):
    try:
        expected_from_torch(name, *args, **options)
    except RuntimeError:
        with pytest.raises(tw.ShapeError):
            getattr(ops, name)(*args, **options)
    else:
        matches_torch(name, *args, **options)


def test_every_small_window(interpreter):
    for taps, stride, padding, ceil_mode in itertools.product([1, 2, 3, 7, 8], [1, 2, 3, 5], [0, 1, 2], [False, True]):
        for other in (False, True):
            agrees_or_both_refuse("max_pool2d", IMAGE, taps, stride, padding, 1 + other, ceil_mode)
            agrees_or_both_refuse("avg_pool2d", IMAGE, taps, stride, padding, ceil_mode, other)


def test_ceil_mode_makes_no_window_of_padding_alone(backend):
    assert_close(ops.max_pool2d(IMAGE, 1, 2, ceil_mode=True), IMAGE[..., ::2, ::2])
    matches_torch("avg_pool2d", IMAGE, 2, 2, 1, ceil_mode=True)


def test_padding_never_wins_a_max(backend):
    x = np.full((2, 5, 5), -np.inf, np.float32)
    x[0] = -3
    matches_torch("max_pool2d", x, 3, 2, 1)
    matches_torch("max_pool2d", np.full((2, 5, 5), -128, np.int8), 3, 2, 1)


@pytest.mark.parametrize("size", [1, (6, 7), (13, 9), (None, 5), (0, 5)], ids=str)
def test_adaptive_windows(size, backend):
    matches_torch("adaptive_avg_pool2d", IMAGE, size)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_every_small_padding(mode, backend):
    for left, right in itertools.product([-2, 0, 1, 6, 7, 8], repeat=2):
        if mode != "circular" or min(left, right) >= 0 or max(left, right) <= 5:
            agrees_or_both_refuse("pad", rand(5, 6, 7), (left, right, 1, 2), mode)


def test_padding_of_other_ranks_and_types(interpreter):
    matches_torch("pad", rand(5), (1, 2))
    matches_torch("pad", rand(), ())
    matches_torch("pad", rand(2, 3, 2, 3, 2), [1, 0, 0, 1, 2, -1, 0, 0, 1, 1], value=-np.inf)
    matches_torch("pad", rand(2, 0), (1, 1), value=2)
    assert matches_torch("pad", np.arange(4), (1, 1), value=-100.0).dtype == np.int64
    assert matches_torch("pad", rand(3, 4) > 0, (1, 1), value=True).dtype == bool


RESIZES = [{"size": size} for size in (1, 5, (6, 20), (14, 7), 41)]
RESIZES += [{"scale_factor": factor} for factor in (0.3, 0.5, 1.1, (2, 3), 2.1, 7 / 3)]
RESIZES += [{"scale_factor": 1.3, "recompute_scale_factor": True}]


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "nearest"},
        {"mode": "bilinear"},
        {"mode": "bilinear", "align_corners": True},
        {"mode": "bilinear", "antialias": True},
        {"mode": "bilinear", "antialias": True, "align_corners": True},
        {"mode": "nearest-exact"},
        {"mode": "bicubic"},
        {"mode": "bicubic", "align_corners": True},
        {"mode": "bicubic", "antialias": True},
        {"mode": "area"},
    ],
    ids=lambda options: " ".join(key if key != "mode" else one for key, one in options.items()),
)
def test_resizing(options, backend):
    for resize in RESIZES if backend == "numpy" else RESIZES[1:3]:
        matches_torch("interpolate", IMAGE, **resize, **options)


def test_resizing_other_ranks_and_types(interpreter):
    matches_torch("interpolate", rand(2, 3, 5), 12, mode="linear")
    matches_torch("interpolate", rand(1, 2, 3, 4, 5), scale_factor=1.5, mode="trilinear")
    matches_torch("interpolate", np.arange(24, dtype=np.uint8).reshape(1, 2, 3, 4), scale_factor=2)


REFUSED = {
    "kernel_size": lambda: ops.max_pool2d(IMAGE, 0),
    "stride": lambda: ops.avg_pool2d(IMAGE, 2, stride=(1, 0)),
    "dilation": lambda: ops.max_pool2d(IMAGE, 2, dilation=0),
    "padding": lambda: ops.max_pool2d(IMAGE, 2, padding=-1),
    "return_indices": lambda: ops.max_pool2d(IMAGE, 2, return_indices=True),
    "divisor_override": lambda: ops.avg_pool2d(IMAGE, 2, divisor_override=0),
    "output_size": lambda: ops.adaptive_avg_pool2d(IMAGE, -1),
    "at least one element": lambda: ops.adaptive_avg_pool2d(IMAGE[..., :0], 1),
    "input must have the axes": lambda: ops.max_pool2d(IMAGE[0, 0], 2),
    "num_groups must be at least 1": lambda: ops.group_norm(IMAGE, 0),
    "num_groups must divide": lambda: ops.group_norm(IMAGE, 3),
    "normalized_shape": lambda: ops.layer_norm(IMAGE, (6,)),
    "weight must have the shape": lambda: ops.rms_norm(IMAGE, (6, 7), rand(42)),
    "eps": lambda: ops.layer_norm(IMAGE, 7, eps="small"),
    "running_mean": lambda: ops.batch_norm(IMAGE, None, None),
    "more than one value": lambda: ops.batch_norm(rand(1, 3), None, None, training=True),
    "approximate": lambda: ops.gelu(IMAGE, "fast"),
    "inplace": lambda: ops.relu(IMAGE, True, out=IMAGE),
    "broadcast": lambda: ops.add(IMAGE, rand(6)),
    "other must be an array": lambda: ops.mul(IMAGE, [1, 2]),
    "alpha": lambda: ops.add(np.arange(3), 1, alpha=0.5),
    "both boolean": lambda: ops.mul(IMAGE > 0, IMAGE > 0),
    "64 bits": lambda: ops.add(IMAGE, 2**70),
    "two amounts": lambda: ops.pad(IMAGE, (1, 2, 3)),
    "crops more": lambda: ops.pad(IMAGE, (-4, -4)),
    "mode": lambda: ops.pad(IMAGE, (1, 1), "edge"),
    "value": lambda: ops.pad(IMAGE, (1, 1), "reflect", 1.0),
    "size must be at least 1": lambda: ops.interpolate(IMAGE, 0),
    "scale_factor must be positive": lambda: ops.interpolate(IMAGE, scale_factor=0),
    "scale_factor gives": lambda: ops.interpolate(IMAGE, scale_factor=0.01),
    "scale_factor gives must be at most": lambda: ops.interpolate(IMAGE, scale_factor=1e308),
    "positive and finite": lambda: ops.interpolate(IMAGE, scale_factor=10**400),
    "label_smoothing": lambda: ops.cross_entropy(rand(3), np.array(0), label_smoothing=10**400),
    "alpha must be a number": lambda: ops.add(IMAGE, IMAGE, alpha=rand(7)),
    "value must be a number": lambda: ops.pad(IMAGE > 0, (1, 1), value=rand(2)),
    "one of size and scale_factor": lambda: ops.interpolate(IMAGE, 3, 2),
    "align_corners": lambda: ops.interpolate(IMAGE, 3, align_corners=True),
    "antialias": lambda: ops.interpolate(IMAGE, 3, antialias=True),
    "4 axes": lambda: ops.interpolate(IMAGE[0], 3, mode="bilinear"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_bad_arguments_are_refused_by_name(cause):
    with pytest.raises(tw.TileError, match=cause):
        REFUSED[cause]()


@pytest.mark.parametrize("bad", [(2.0, 2.0), [2, 2.0], (2, True)])
def test_a_bad_option_is_refused_after_an_equal_good_one(interpreter, bad):
    calls = {
        "kernel_size": lambda option: ops.max_pool2d(IMAGE, option),
        "stride": lambda option: ops.conv2d(IMAGE, rand(1, 2, 1, 1), stride=option),
        "pad": lambda option: ops.pad(IMAGE, option),
        "size": lambda option: ops.interpolate(IMAGE, option),
    }
    for name, call in calls.items():
        call(tuple(map(int, bad)))
        with pytest.raises(tw.TileTypeError, match=f"{name} must be an integer"):
            call(bad)


FLAGS = [
    ("max_pool2d", (IMAGE, 2), "ceil_mode return_indices"),
    ("avg_pool2d", (IMAGE, 2), "ceil_mode count_include_pad"),
    ("interpolate", (IMAGE, 3, None, "bilinear"), "align_corners recompute_scale_factor antialias"),
    ("scaled_dot_product_attention", (IMAGE, IMAGE, IMAGE), "is_causal enable_gqa"),
    ("sort", (IMAGE,), "descending"),
    ("topk", (IMAGE, 2), "largest"),
    ("dropout", (IMAGE,), "training inplace"),
    ("relu", (IMAGE,), "inplace"),
    ("batch_norm", (IMAGE, None, None), "training"),
    ("cross_entropy", (rand(3), np.array(0)), "size_average reduce"),
]


@pytest.mark.parametrize(("name", "args", "flags"), FLAGS, ids=[row[0] for row in FLAGS])
def test_a_boolean_option_is_no_array_or_string(name, args, flags):
    for flag, bad in itertools.product(flags.split(), (np.array([True, False]), "False")):
        with pytest.raises(tw.TileTypeError, match=f"{flag} must be True or False"):
            getattr(ops, name)(*args, **{flag: bad})


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "silu"])
def test_inplace_returns_the_torch_tensor_itself_and_tells_autograd(backend, name):
    x = torch.linspace(-2, 2, 7)
    expected = getattr(torch.nn.functional, name)(x)
    loss = (torch.ones(7, requires_grad=True) * x).sum()
    assert getattr(ops, name)(x, inplace=True) is x
    torch.testing.assert_close(x, expected)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
