"""An option that follows from a shape, and so changes from call to call, is not compiled in."""

import numpy as np
import pytest
import torch
from torch_reference import assert_close, expected_from_torch, rand

import tilewright as tw
from tilewright import ops

SIZES = (19, 21, 22, 23)

# The arguments of an op, given a size that changes.
CASES = {
    "avg_pool2d of the whole image": lambda n: ((rand(1, 16, n, 30), (n, 30)), {}),
    "avg_pool2d with padding": lambda n: ((rand(1, 3, 70, 90), n, n - 2, n // 2, True, False), {}),
    "max_pool2d of the whole image": lambda n: ((rand(1, 16, n, 30), (n, 30)), {}),
    "max_pool2d along rows": lambda n: ((rand(1, 3, 70, 90), (2, n), 1, (1, n // 2), (n, 1)), {}),
    "adaptive_avg_pool2d": lambda n: ((rand(1, 3, 50, 50), n), {}),
    "interpolate": lambda n: ((rand(1, 3, 30, 30), n), dict(mode="bilinear")),
    "pad": lambda n: ((rand(3, 30, 30), (n, 1, 2, n)), {}),
    "group_norm": lambda n: ((rand(1, 2 * n, 70), n), {}),
    "conv1d with padding": lambda n: ((rand(1, 3, 700), rand(2, 3, n)), dict(padding=n - 1)),
    "conv2d by patches": lambda n: ((rand(1, 3, 2 * n, 2 * n), rand(5, 3, n, n)), dict(stride=n)),
    "conv2d with dilation": lambda n: ((rand(1, 3, 70, 70), rand(2, 3, 2, 2)), dict(dilation=n)),
    "conv2d with groups": lambda n: ((rand(1, 2 * n, 20, 20), rand(3 * n, 2, 3, 3)), dict(groups=n)),
    "conv2d with a multiplier": lambda n: ((rand(1, 2, 40, 40), rand(2 * n, 1, 3, 3)), dict(groups=2)),
    "conv2d by Winograd": lambda n: ((rand(1, 16, 18, 18), rand(16, 16, 3, 3)), dict(padding=n)),
    "conv3d": lambda n: (
        (rand(1, n, 3, 3, 50), rand(n, 1, 2, 2, 2)),
        dict(stride=(1, 1, n), padding=(0, 0, n), groups=n),
    ),
    "conv_transpose1d": lambda n: ((rand(1, 4, 60), rand(4, 2, 2 * n)), dict(stride=n, padding=n // 2, groups=2)),
    "conv_transpose1d with groups": lambda n: ((rand(1, 2 * n, 60), rand(2 * n, 2, 3)), dict(groups=n)),
    "conv_transpose1d depthwise": lambda n: ((rand(1, n, 120), rand(n, 1, 3)), dict(stride=2, dilation=n, groups=n)),
}


@pytest.fixture
def compiled(monkeypatch):
    """Gathers the constant arguments of each kernel that is called."""
    seen, call = set(), tw.Kernel.__call__

    def record(kernel, *args, **kwargs):
        parameters = kernel.__signature__.parameters.values()
        constants = [value for one, value in zip(parameters, args) if str(one.annotation).startswith("const")]
        seen.add((kernel.__name__, *constants))
        return call(kernel, *args, **kwargs)

    monkeypatch.setattr(tw.Kernel, "__call__", record)
    return seen


@pytest.mark.parametrize("on", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES)
def test_results_are_right_and_constants_stay_the_same(case, on, compiled):
    name = case.split()[0]
    for size in SIZES:
        args, options = CASES[case](size)
        assert_close(getattr(ops, name)(*args, **options, backend=on), expected_from_torch(name, *args, **options))
    assert len(compiled) == len({kernel for kernel, *_ in compiled}) > 0


@pytest.mark.parametrize("name", ["avg_pool2d", "max_pool2d"])
@pytest.mark.parametrize(
    "dtype", [np.float32, *(pytest.param(one, marks=pytest.mark.slow) for one in (np.float16, np.float64))]
)
def test_pools_with_large_windows(backend, name, dtype):
    x = rand(2, 3, 27, 37, dtype=dtype)
    x[1, 2, 13, 20] = np.nan
    side_by_side = [dict(kernel_size=(9, 10)), dict(kernel_size=(13, 37), stride=(13, 1))]
    others = [
        dict(kernel_size=(9, 10), ceil_mode=True),
        dict(kernel_size=(11, 9), stride=(2, 3), padding=(5, 3), ceil_mode=True),
        dict(kernel_size=(3, 8), stride=(5, 11), padding=1),
    ]
    own = dict(dilation=(2, 3)) if name == "max_pool2d" else dict(count_include_pad=False)
    for options in (*side_by_side, *others, others[1] | own):
        assert_close(getattr(ops, name)(x, **options), expected_from_torch(name, x, **options))


def test_a_divisor_for_large_windows():
    x = rand(1, 2, 20, 30)
    for stride in (3, 10):
        options = dict(kernel_size=10, stride=stride, divisor_override=-7)
        expected = expected_from_torch("avg_pool2d", x, **options)
        assert_close(ops.avg_pool2d(x, **options, backend="numpy"), expected)


def test_a_weights_gradient(backend, compiled):
    for n in SIZES:
        x, dy, shape = rand(1, 2 * n, 3, 2 * n), rand(1, 2 * n, 2, 4), (2 * n, 2, 2, 3)
        options = dict(stride=(1, n), padding=(0, n), groups=n)
        expected = torch.nn.grad.conv2d_weight(torch.from_numpy(x), shape, torch.from_numpy(dy), **options)
        assert_close(ops.conv2d_grad_weight(x, shape, dy, **options), expected)
    assert len(compiled) == 1


@pytest.mark.parametrize("name", ["avg_pool2d", "max_pool2d"])
def test_pools_of_whole_images_share_their_c(name, monkeypatch):
    sources, call = set(), tw.Kernel.__call__

    def record(kernel, *args, backend):
        sources.add(kernel.emit(*args))
        return call(kernel, *args, backend=backend)

    monkeypatch.setattr(tw.Kernel, "__call__", record)
    for size in SIZES:
        x = rand(1, 16, size, 30)
        expected = getattr(np, {"avg_pool2d": "mean", "max_pool2d": "max"}[name])(x, (2, 3), keepdims=True)
        assert_close(getattr(ops, name)(x, x.shape[2:], backend="c"), expected)
    assert len(sources) == 1
