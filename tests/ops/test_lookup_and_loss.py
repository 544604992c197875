import itertools

import numpy as np
import pytest
import torch
from torch_reference import FLOATS, assert_close, expected_from_torch, matches_torch, rand, to_torch

import tilewright as tw
from tilewright import ops

IDS = np.array([[4, 0, 4, 8, 1], [2, 2, 7, 4, 0]])
LOGITS = rand(2, 9, 5)
every_float = pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: dtype.__name__)


@every_float
def test_embedding(dtype, backend):
    table = rand(9, 21, dtype=dtype)
    result = ops.embedding(IDS, table, padding_idx=0)
    assert result.dtype == dtype and (result == table[IDS]).all()


def test_embedding_in_other_layouts(backend):
    table = rand(9, 21)
    blocked = tw.tensor(table, "vd").to(tw.compile("layout Blocked(v, d) = [d // 8, v, d % 8]\n").Blocked)
    result = ops.embedding(tw.tensor(IDS.astype(np.uint8).T, "tb"), blocked)
    assert result.axes == ("t", "b", "d") and (np.asarray(result) == table[IDS.T]).all()
    buffer = np.full((2, 5, 42), 7, np.float32)
    ops.embedding(IDS, np.asfortranarray(table), out=buffer[..., ::2])
    assert (buffer[..., ::2] == table[IDS]).all() and (buffer[..., 1::2] == 7).all()
    assert ops.embedding(IDS[:0], table).shape == (0, 5, 21)


@pytest.mark.parametrize("norm_type", [2.0, 1.0, 0.5, 0.0, np.inf])
def test_max_norm_changes_the_table_once(norm_type, backend):
    table = rand(9, 21)
    theirs = to_torch(table)
    expected = torch.nn.functional.embedding(to_torch(IDS), theirs, max_norm=2.0, norm_type=norm_type)
    assert_close(ops.embedding(IDS, table, max_norm=2.0, norm_type=norm_type), expected)
    assert_close(table, theirs)


@pytest.mark.parametrize("number", [-1, 9, 2**40])
def test_a_number_outside_the_table_or_classes(number, backend):
    ids = np.where(IDS == 7, number, IDS)
    with pytest.raises(tw.BoundsError):
        ops.embedding(ids, rand(9, 21))
    with pytest.raises(tw.BoundsError):
        ops.cross_entropy(LOGITS, ids)


def test_every_option_of_cross_entropy(backend):
    probabilities = expected_from_torch("softmax", rand(2, 9, 5, seed=1), 1)
    targets = [{"target": IDS, "ignore_index": 4}, {"target": probabilities}]
    weights = [None, rand(9) ** 2] if backend == "numpy" else [rand(9) ** 2]
    for target, weight, reduction, smoothing in itertools.product(targets, weights, ["mean", "sum", "none"], [0, 0.2]):
        matches_torch("cross_entropy", LOGITS, **target, weight=weight, reduction=reduction, label_smoothing=smoothing)


@every_float
def test_cross_entropy_over_many_classes_and_samples(dtype, backend):
    result = ops.cross_entropy(np.zeros((300, 4096), dtype), np.arange(300))
    assert result.dtype == dtype
    assert_close(result, np.log(4096))


def test_cross_entropy_of_extreme_logits(backend):
    logits = np.float32([[40000, 40001, 39000, 0, 0], [-np.inf, 0, 1, -np.inf, 2], [0, np.nan, 0, 0, 0], [0] * 5] * 2)
    matches_torch("cross_entropy", logits, np.array([0, 1, -100, 2, 1, 0, 0, -100]), reduction="none")


def test_cross_entropy_with_nothing_to_count(backend):
    for logits, target in ((LOGITS, np.full_like(IDS, -100)), (LOGITS[:0], IDS[:0])):
        assert np.isnan(ops.cross_entropy(logits, target))
        assert ops.cross_entropy(logits, target, reduction="sum", out=np.array(np.nan, np.float32)) == 0


def test_cross_entropy_finds_the_classes_by_name(backend):
    logits, target = rand(2, 9, 5, 6), np.arange(60).reshape(2, 5, 6) % 9
    image = tw.tensor(logits, "nchw").to(tw.nChw8c).transpose("nhwc")
    result = ops.cross_entropy(image, tw.tensor(target, "nhw").transpose("wnh"), reduction="none")
    assert result.axes == tuple("nhw")
    assert_close(result, expected_from_torch("cross_entropy", logits, target, reduction="none"))


@pytest.mark.filterwarnings("ignore:size_average and reduce")
def test_unbatched_logits_and_the_older_options():
    with tw.backend("numpy"):
        for reduction in ("mean", "none"):
            matches_torch("cross_entropy", rand(9), np.array(3), reduction=reduction)
        matches_torch("cross_entropy", LOGITS, IDS, size_average=False)
        matches_torch("cross_entropy", LOGITS, IDS, reduce=False)


REFUSED = {
    "input must hold integers": lambda: ops.embedding(rand(3), rand(9, 2)),
    "weight must be": lambda: ops.embedding(IDS, rand(9)),
    "padding_idx": lambda: ops.embedding(IDS, rand(9, 2), padding_idx=9),
    "reduction": lambda: ops.cross_entropy(LOGITS, IDS, reduction="max"),
    "label_smoothing": lambda: ops.cross_entropy(LOGITS, IDS, label_smoothing=1.5),
    "class numbers must have": lambda: ops.cross_entropy(LOGITS, IDS.T),
    "weight must have": lambda: ops.cross_entropy(LOGITS, IDS, rand(5)),
    "ignore_index": lambda: ops.cross_entropy(LOGITS, LOGITS, ignore_index=1),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_bad_arguments_are_refused_by_name(cause):
    with pytest.raises(tw.TileError, match=cause):
        REFUSED[cause]()
