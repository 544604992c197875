"""`sort`, `topk` and `cumsum` against PyTorch."""

import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright import ops

pytestmark = pytest.mark.usefixtures("backend")


def tied(*shape, dtype=torch.float32):
    x = torch.randint(-40, 40, shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    if dtype.is_floating_point:
        x[x == 7], x[x == 8], x[x == 9] = torch.nan, torch.inf, -torch.inf
    return x


def check(actual, expected):
    torch.testing.assert_close(tuple(actual), tuple(expected), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("dim", "descending"), [(-1, True), (1, False)])
def test_sort(dim, descending):
    x = tied(3, 21, 17)
    check(ops.sort(x, dim, descending), torch.sort(x, dim=dim, descending=descending, stable=True))


@pytest.mark.parametrize("largest", [True, False])
def test_topk_is_the_start_of_a_stable_sort(largest):
    for length, k in [(999, 5), (999, 40), (70, 70), (33, 33), (32, 1), (5, 0), (0, 0)]:
        x = tied(2, length)
        values, indices = torch.sort(x, descending=largest, stable=True)
        found = ops.topk(x, k, largest=largest)
        check((found.values, found.indices), (values[:, :k], indices[:, :k]))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool], ids=str)
def test_other_types(dtype):
    x = tied(3, 200, dtype=dtype)
    values, indices = torch.sort(x, descending=True, stable=True)
    check(ops.sort(x, descending=True), (values, indices))
    check(ops.topk(x, 9), (values[:, :9], indices[:, :9]))
    check([ops.cumsum(x[:, :4], 0)], [torch.cumsum(x[:, :4], 0)])


def test_cumsum_widens_integers():
    x = tied(5, 90, dtype=torch.int8)
    check([ops.cumsum(x, 1), ops.cumsum(x, 0, dtype=torch.float32)], [x.cumsum(1), x.cumsum(0, dtype=torch.float32)])


def test_a_blocked_tensor_keeps_its_layout():
    x = tied(2, 11, 3, 4).numpy()
    values, indices = ops.topk(tw.tensor(x, "nchw").to(tw.nChw8c), 3, "c")
    assert values.layout == indices.layout == tw.nChw8c
    np.testing.assert_array_equal(
        indices, torch.sort(torch.from_numpy(x), dim=1, descending=True, stable=True)[1][:, :3]
    )


def test_booleans_in_blocks():
    x = tied(2, 11, 3, 4) > 0
    values, indices = torch.sort(x, dim=1, descending=True, stable=True)
    blocked = tw.tensor(x.numpy(), "nchw").to(tw.nChw8c)
    found = ops.topk(blocked, 5, "c")
    assert found.values.layout == tw.nChw8c
    np.testing.assert_array_equal(found.values, values[:, :5])
    out = tw.empty_like(blocked), np.empty(x.shape, np.int64)
    ops.sort(x.numpy(), 1, True, out=out)
    np.testing.assert_array_equal(out[0], values)
    np.testing.assert_array_equal(out[1], indices)


def test_destinations_and_no_axes():
    out = np.empty((), np.float32), np.empty((), np.int64)
    values, indices = ops.sort(np.array(2.5, np.float32), out=out)
    assert values is out[0] and indices is out[1] and (values, indices) == (2.5, 0)
    with pytest.raises(tw.ShapeError, match="k is 4"):
        ops.topk(np.ones(3), 4)
