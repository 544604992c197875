"""Dropout, alone and in attention. The expected mask comes from Philox in Python's integers."""

import random
from functools import cache

import ml_dtypes
import numpy as np
import pytest
import torch
from language.support import softmax
from language.test_random import as_uniform, philox
from torch_reference import rand

import tilewright as tw
from tilewright import ops

SEED = 2**63 + 5


@cache
def uniform():
    return as_uniform(np.array([philox(SEED, position)[0] for position in range(30_000)]))


def dropped(x, p):
    return x * (uniform()[: x.size].reshape(x.shape) >= np.float32(p)) / (1 - p)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-7), (np.float64, 1e-15), (ml_dtypes.bfloat16, 4e-3)])
def test_values(dtype, rtol, backend):
    x = rand(7, 300).astype(dtype)
    y = ops.dropout(x, 0.3, seed=SEED)
    assert y.dtype == dtype
    np.testing.assert_allclose(y.astype(float), dropped(x.astype(float), 0.3), rtol=rtol)


def test_the_layout_has_no_say(backend):
    x = rand(2, 19, 5, 6)
    for image in (np.asfortranarray(x), tw.tensor(x, "nchw").to(tw.nChw8c), torch.from_numpy(x)):
        y = ops.dropout(image, 0.25, seed=SEED)
        assert type(y) is type(image)
        np.testing.assert_allclose(np.asarray(y), dropped(x, 0.25), rtol=2e-7)


def test_options(backend):
    x = rand(7, 300)
    assert (ops.dropout(x, 0) == x).all() and (ops.dropout(x, training=False) == x).all()
    assert not ops.dropout(x, 1.0).any()
    copy = x.copy()
    assert ops.dropout(copy, inplace=True, seed=SEED) is copy and (copy == dropped(x, 0.5)).all()


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, lambda x: tw.tensor(x, "nc")])
def test_each_call_without_a_seed_gets_a_new_one(wrap):
    x = wrap(rand(7, 300))
    for call in (ops.dropout, tw.replayed(lambda x: ops.dropout(x))):
        assert len({np.asarray(call(x)).tobytes() for _ in range(8)}) == 8
    results = []
    for _ in range(2):
        random.seed(1)
        results.append(np.asarray(ops.dropout(x)).tobytes())
    assert results[0] == results[1]


@pytest.mark.parametrize(
    "options", [{"p": -0.1}, {"p": 1.5}, {"p": np.nan}, {"p": "half"}, {"p": np.ones(2)}, {"seed": -1}, {"seed": 0.5}]
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(tw.TileTypeError, match=f"{next(iter(options))} must be"):
        ops.dropout(rand(3), **options)


@pytest.mark.parametrize(("queries", "keys", "causal"), [(2, 700, False), (70, 70, True)])
def test_attention(queries, keys, causal, backend):
    q, k, v = rand(2, 3, queries, 16), rand(2, 3, keys, 16)[::-1], rand(2, 3, keys, 9)
    scores = q @ k.swapaxes(2, 3) / 4
    if causal:
        scores = np.where(np.tri(queries, keys, dtype=bool), scores, -np.inf)

    def attend(p, **options):
        return ops.scaled_dot_product_attention(q, k, v, None, p, causal, **options)

    np.testing.assert_allclose(attend(0.2, seed=SEED), dropped(softmax(scores), 0.2) @ v, atol=1e-5)
    assert not attend(1.0).any()
    assert len({attend(0.2).tobytes() for _ in range(4)}) == 4
