"""`Tensor.storage` and `tw.from_storage`, whose padding may hold anything."""

import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tilewright as tw
from tilewright import ops

MODULE = tw.compile("""
layout Nested(r, c) = [r // 8, c // 3, r // 2 % 4, c % 3, r % 2]
layout Filters(o, i, h, w) = [o // 16, h, w, i, o % 16]

kernel everything(x: f32[M, N], w: f32[M, N], mut z: f32[M, N]) -> (
    sums: f32[M], tops: f32[N], places: i64[M], running: f32[M, N], square: f32[M, M], shifted: f32[M, N]
):
    parallel i in tiles(M):
        j, k = axis(N), axis(M)
        sums[i] = sum(x[i, j], j)
        places[i] = argmax(x[i, j], j)
        running[i, j] = cumsum(x[i, j], j)
        square[i, k] = dot(x[i, j], w[k, j], j)
        shifted[i, j] = x[i + 1, j + 1] else 0
        z[i, j] += 1
    parallel j in tiles(N):
        i = axis(M)
        tops[j] = max(x[i, j], i)
""")


def rand(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def poisoned(array, layout, poison=np.nan):
    """The array in this layout, with `poison` in all of its padding."""
    stored = tw.tensor(array, layout.axes).to(layout, backend="numpy").storage.shape
    memory = np.full(stored, poison, array.dtype)
    for index in np.ndindex(array.shape):
        place = [index[axis] // divisor % (modulus or 1 << 62) for axis, divisor, modulus in layout.order]
        memory[tuple(place)] = array[index]
    return tw.from_storage(memory, layout, array.shape)


def test_storage_is_the_memory_in_the_layouts_order(backend):
    x = rand(2, 3, 4, 11)
    image = tw.tensor(x, "nhwc")
    assert np.shares_memory(image.storage, x) and np.array_equal(image.transpose("nchw").storage, x)
    blocked = image.to(tw.nChw8c)
    assert blocked.storage.shape == (2, 2, 3, 4, 8) and blocked.storage.flags.c_contiguous
    np.testing.assert_array_equal(blocked.storage[:, 1, :, :, :3], x[..., 8:])
    again = tw.from_storage(blocked.storage, blocked.layout, blocked.shape, blocked.axes)
    again.storage[1, 1, 2, 3, 2] = 99
    assert again.axes == image.axes and np.asarray(blocked)[1, 2, 3, 10] == 99


def test_flat_gapped_and_torch_memory_is_wrapped_without_a_copy():
    memory = rand(4, 2, 3, 3, 8)
    expected = memory.transpose(0, 1, 4, 2, 3).reshape(4, 16, 3, 3)[:, :9]
    for given, rows in (memory.ravel(), expected), (memory[::-2], expected[::-2]), (torch.from_numpy(memory), expected):
        image = tw.from_storage(given, tw.nChw8c, rows.shape)
        assert np.shares_memory(image.storage, memory) and np.array_equal(image, rows)
    matrix = tw.from_storage(memory[0, 0, 0], tw.ColMajor, (8, 3), "kn")
    assert matrix.axes == ("k", "n") and np.array_equal(matrix, memory[0, 0, 0].T)
    assert tw.from_storage(np.empty((0, 1, 2, 2, 8), "f"), tw.nChw8c, (0, 3, 2, 2)).size == 0


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ((rand(1, 2, 3, 3, 8), tw.nChw8c, (1, 17, 3, 3)), tw.ShapeError, r"\(1, 3, 3, 3, 8\), and got"),
        ((rand(100), tw.nChw8c, (1, 9, 3, 3)), tw.ShapeError, r"shape \(100,\)"),
        ((rand(1, 2, 3, 3, 8), tw.nChw8c, (9, 3, 3)), tw.ShapeError, "a size for each"),
        ((rand(1, 2, 3, 3, 8), tw.nChw8c, (1, -9, 3, 3)), tw.ShapeError, "negative"),
        ((rand(1, 2, 3, 3, 8), tw.nChw8c, (1, 9, 3, 3), "oihw"), tw.LayoutError, "layout of the axes"),
        ((rand(8, 3, 3, 2, 1).T, tw.nChw8c, (1, 9, 3, 3)), tw.LayoutError, "ascontiguousarray"),
        ((rand(2, 2), "RowMajor", (2, 2)), tw.TileTypeError, "takes a layout"),
        ((np.ones((2, 2), complex), tw.RowMajor, (2, 2)), tw.TileTypeError, "complex"),
        (([[1.0]], tw.RowMajor, (1, 1)), tw.TileTypeError, "must be an array"),
    ],
)
def test_what_does_not_fit_is_refused(arguments, kind, words):
    with pytest.raises(kind, match=words):
        tw.from_storage(*arguments)


def test_read_only_memory_is_not_written(backend):
    memory = np.zeros((1, 1, 2, 2, 8), np.float32)
    memory.flags.writeable = False
    with pytest.raises(tw.TileError, match=r"read-only|writ"):
        ops.relu(rand(1, 3, 2, 2), out=tw.from_storage(memory, tw.nChw8c, (1, 3, 2, 2)))


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_no_kind_of_statement_lets_padding_show(backend, poison):
    x, w = rand(13, 20), rand(20, 13).T
    given = [poisoned(array, MODULE.Nested, poison) for array in (x, w, x)]
    shifted = np.pad(x[1:, 1:], [(0, 1), (0, 1)])
    expected = [x.sum(1), x.max(0), x.argmax(1), x.cumsum(1), x @ w.T, shifted, x + 1, x]
    results = [*MODULE.everything(*given), given[2], pickle.loads(pickle.dumps(given[0]))]
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5)


def image_ops(channels):
    """Each with PyTorch's function of the same arguments."""
    each, filters = rand(channels), rand(19, channels, 3, 3)

    def same(name, *arguments, **options):
        tensors = [torch.from_numpy(one) if isinstance(one, np.ndarray) else one for one in arguments]
        return lambda x: getattr(ops, name)(x, *arguments, **options), lambda x: getattr(F, name)(
            x, *tensors, **options
        )

    def with_blocked_filters(layout, **options):
        theirs = torch.from_numpy(filters)
        return lambda x: ops.conv2d(x, poisoned(filters, layout), **options), lambda x: F.conv2d(x, theirs, padding=1)

    return {
        "direct": with_blocked_filters(tw.OIhw16i16o, padding=1, algorithm="direct"),
        "softmax": same("softmax", dim=1),
        "winograd": with_blocked_filters(MODULE.Filters, padding=1),
        "depthwise": same("conv2d", rand(channels, 1, 3, 3), groups=channels),
        "conv_transpose2d": same("conv_transpose2d", rand(channels, 5, 3, 3), stride=2),
        "log_softmax": same("log_softmax", dim=1),
        "batch_norm": same("batch_norm", each, abs(each)),
        "group_norm": same("group_norm", 3),
        "layer_norm": same("layer_norm", (channels, 16, 16)),
        "max_pool2d": same("max_pool2d", 3, 2, 1),
        "avg_pool2d": same("avg_pool2d", 2),
        "adaptive_avg_pool2d": same("adaptive_avg_pool2d", 1),
        "interpolate": same("interpolate", scale_factor=2, mode="bilinear"),
        "pad": same("pad", (1, 1, 1, 1, 2, 2)),
        "gelu": same("gelu"),
        "linear": (
            lambda x: ops.linear(x.transpose("nhwc"), poisoned(rand(13, channels), MODULE.Nested)),
            lambda x: F.linear(x.permute(0, 2, 3, 1), torch.from_numpy(rand(13, channels))),
        ),
        "attention": (
            lambda x: ops.scaled_dot_product_attention(*[x.transpose("nhwc")] * 3),
            lambda x: F.scaled_dot_product_attention(*[x.permute(0, 2, 3, 1)] * 3),
        ),
        "to": (lambda x: x.to(tw.NHWC), lambda x: x),
    }


CHANNELS = 21
IMAGE_OPS = image_ops(CHANNELS)
QUICK = [("direct", "nChw16c"), ("softmax", "nChw16c")]
CASES = [(name, layout) for name in IMAGE_OPS for layout in ("nChw8c", "nChw16c")]


@pytest.mark.parametrize(
    ("name", "layout"), [case if case in QUICK else pytest.param(*case, marks=pytest.mark.slow) for case in CASES]
)
def test_no_op_lets_padding_show(backend, name, layout):
    x, (ours, theirs) = rand(1, CHANNELS, 16, 16), IMAGE_OPS[name]
    np.testing.assert_allclose(ours(poisoned(x, getattr(tw, layout))), theirs(torch.from_numpy(x)), atol=2e-4)
