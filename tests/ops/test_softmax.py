"""softmax, log_softmax and their gradients against PyTorch."""

import numpy as np
import pytest
import torch
from random_layouts import assert_same_kind, drawn, logical, named_like, pick
from torch_reference import FLOATS, assert_close, matches_torch, rand

import tilewright as tw
from tilewright import ops

both = pytest.mark.parametrize("name", ["softmax", "log_softmax"])


@pytest.mark.parametrize("seed", range(10))
def test_any_axis_of_random_layouts_with_gradients(backend, seed):
    rng, name = np.random.default_rng(seed), ("softmax", "log_softmax")[seed // 2 % 2]
    axes = "bchw"[: rng.integers(1, 5)]
    shape = rng.integers(1, 7, len(axes))
    shape[rng.integers(len(axes))] *= 2100 // shape.prod() + 1 if seed % 2 else 1
    dtype, along = pick(rng, *FLOATS), pick(rng, *axes)
    x, dy = ((3 * rng.standard_normal(shape)).astype(dtype) for _ in range(2))
    leaf = torch.tensor(x.astype(np.float64), requires_grad=True)
    expected = getattr(leaf, name)(axes.index(along))

    input = drawn(rng, x, axes)
    axis = along if isinstance(input, tw.Tensor) else axes.index(along)
    y = getattr(ops, name)(input, axis)
    assert_same_kind(y, input)
    assert_close(logical(y, axes), expected.detach())

    dx = getattr(ops, f"{name}_grad")(y, named_like(rng, dy, axes, y), dim=axis)
    assert_same_kind(dx, input)
    # The tolerance allows for the rounding of y, from which the gradient is computed.
    assert_close(logical(dx, axes), torch.autograd.grad(expected, leaf, torch.tensor(dy.astype(np.float64)))[0], 4)


@both
@pytest.mark.parametrize("shape, dim", [((), 0), ((), -1), ((3, 0), 1), ((3, 0), 0), ((1,), 0)])
def test_degenerate_shapes(backend, name, shape, dim):
    matches_torch(name, np.asarray(rand(*shape)), dim=dim)


@both
def test_extreme_values(backend, name):
    rows = [[1e4, 1e4 - 1, -1e4], [-np.inf, 0, 0], [-np.inf] * 3, [np.inf, 0, 0], [np.nan, 0, 0]]
    matches_torch(name, np.float32(rows), dim=1)


def test_log_softmax_of_a_dominant_element_is_not_rounded_to_zero(backend):
    np.testing.assert_allclose(ops.log_softmax(np.float32([0, -20]))[0], -np.exp(-20.0), rtol=1e-5)


def test_in_place_and_channels_last(backend):
    x = rand(2, 5, 6, 3).transpose(0, 3, 1, 2)
    y = matches_torch("softmax", x, dim=-1)
    assert y.strides == x.strides
    assert ops.softmax(x, out=x) is x
    assert_close(x, y)


def test_dtype_converts_first(backend):
    x = torch.arange(6).reshape(2, 3)
    y = ops.softmax(x, 1, dtype=torch.float64)
    assert y.dtype == torch.float64
    assert_close(y, torch.softmax(x, 1, dtype=torch.float64))


@pytest.mark.parametrize(
    "input, options, kind, message",
    [
        (rand(2, 3), dict(axis=2), tw.ShapeError, "no axis 2"),
        (rand(2, 3), dict(axis=1.0), tw.TileTypeError, "axis must be an integer"),
        (rand(2, 3), dict(axis=0, dim=1), tw.TileTypeError, "got both"),
        (rand(2, 3), dict(axis="c"), tw.LayoutError, "have no names"),
        (tw.tensor(rand(2, 3), "ab"), dict(axis="c"), tw.LayoutError, r"\(a, b\)"),
        (rand(2, 3), dict(out=rand(3, 2)), tw.ShapeError, "out must have the shape"),
        (np.arange(3), {}, tw.TileTypeError, "float"),
    ],
)
def test_bad_arguments(input, options, kind, message):
    with pytest.raises(kind, match=message):
        ops.softmax(input, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_few_long_rows_with_awkward_parts(backend, dtype):
    x = np.random.default_rng(0).standard_normal((5, 20_001)).astype(dtype) * 20
    x[1, :9000] = x[2] = -np.inf
    x[3, 17_000], x[4, 3] = np.inf, np.nan
    expected = torch.from_numpy(x).double().softmax(-1).numpy()
    np.testing.assert_allclose(ops.softmax(x), expected, rtol=2e-5, atol=1e-30)
