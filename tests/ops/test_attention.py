import numpy as np
import pytest
from scipy.special import softmax
from torch_reference import FLOATS, assert_close, matches_torch, rand

import tilewright as tw
from tilewright import ops

NAME = "scaled_dot_product_attention"
attention = ops.scaled_dot_product_attention

# One query takes the streaming kernel, and 70 the tiled one. Both walk 1100 keys in several steps.
both_kernels = pytest.mark.parametrize("queries", [1, 70])


def operands(queries, keys=1100, dtype=np.float32):
    return [rand(5, *shape, dtype=dtype) for shape in ((queries, 24), (keys, 24), (keys, 17))]


@both_kernels
@pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: dtype.__name__)
def test_float_types(queries, dtype, backend):
    assert matches_torch(NAME, *operands(queries, dtype=dtype), scale=0.3).dtype == dtype


@pytest.mark.parametrize(("queries", "keys"), [(200, 200), (70, 300), (300, 70)])
def test_causal_lines_up_the_first_query_and_key(queries, keys, backend):
    matches_torch(NAME, *operands(queries, keys), is_causal=True)


@both_kernels
@pytest.mark.parametrize("additive", [False, True])
def test_masks_that_hide_whole_stretches(queries, additive, backend):
    mask = rand(5, queries, 1100) > 0
    mask[0, :, :600] = mask[1, :, 500:] = mask[2, :, 100:1050] = mask[3] = False
    if additive:
        mask = np.where(mask, rand(5, queries, 1100, seed=1), np.float32(-np.inf))
    assert (matches_torch(NAME, *operands(queries), mask)[3] == 0).all()


@both_kernels
def test_the_least_finite_bias_hides_a_key_unless_all_have_it(queries, backend):
    bias = np.zeros((5, queries, 1100), np.float32)
    bias[0, :, :700] = bias[1] = np.finfo(np.float32).min
    matches_torch(NAME, *operands(queries), bias)


@both_kernels
def test_large_scores_do_not_overflow(queries, backend):
    q, k, v = (np.round(one * 30) for one in operands(queries))  # whole numbers, so that the scores are exact
    assert_close(attention(q, k, v, scale=1.0), softmax(q.astype(float) @ k.mT, axis=-1) @ v)


@both_kernels
def test_nan_in_a_key_spoils_only_its_head(queries, backend):
    q, k, v = operands(queries)
    k[2, 700, 3] = np.nan
    assert np.isnan(attention(q, k, v)).mean(axis=(1, 2)).tolist() == [0, 0, 1, 0, 0]


@both_kernels
def test_no_keys_give_zeros(queries, backend):
    out = np.full((5, queries, 17), np.nan, np.float32)
    assert (attention(*operands(queries, keys=0), out=out) == 0).all()


@both_kernels
def test_grouped_heads(queries, backend):
    matches_torch(NAME, rand(2, 12, queries, 8), rand(2, 6, 40, 8), rand(2, 2, 40, 8), enable_gqa=True)


@both_kernels
@pytest.mark.parametrize(
    "leading", [((), (), ()), ((2, 3, 2),) * 3, ((3,), (2, 3), (2, 1)), ((2, 1), (), (3,)), ((0, 2),) * 3], ids=str
)
def test_leading_axes_broadcast(queries, leading):
    q, k, v = (rand(*axes, length, 8) for axes, length in zip(leading, (queries, 9, 9)))
    expected = softmax(q @ k.mT / 8**0.5 + rand(9), axis=-1) @ v
    assert_close(attention(q, k, v, rand(9), backend="numpy"), expected)


def test_a_mask_combines_with_causal():
    mask = rand(9, 9) > -1
    both = attention(*operands(9, 9), mask, is_causal=True, backend="numpy")
    with tw.backend("numpy"):
        assert_close(both, matches_torch(NAME, *operands(9, 9), np.tril(mask)))


@both_kernels
def test_heads_that_are_views_of_one_projection(queries, backend):
    _, k, v = rand(600, 3, 6, 16).transpose(1, 2, 0, 3)
    q = rand(queries, 6, 16).transpose(1, 0, 2)
    assert matches_torch(NAME, q, k, v).transpose(1, 0, 2).flags.c_contiguous


@pytest.mark.parametrize(
    ("cause", "changes"),
    [
        ("dropout_p", {"dropout_p": 1.5}),
        ("size for D", {"key": rand(5, 9, 3)}),
        ("size for S", {"value": rand(5, 8, 3)}),
        ("enable_gqa=True", {"query": rand(10, 2, 24)}),
        ("must divide", {"query": rand(7, 2, 24), "enable_gqa": True}),
        ("at least 2 axes", {"query": rand(24)}),
        ("attn_mask has the shape", {"attn_mask": rand(3, 9)}),
        ("attn_mask must hold", {"attn_mask": np.ones(9, int)}),
    ],
)
def test_bad_arguments_are_refused_by_name(cause, changes):
    with pytest.raises(tw.TileError, match=cause):
        attention(**dict(zip(("query", "key", "value"), operands(2, 9))) | changes)


@both_kernels
def test_a_bias_that_makes_weights_subnormal(queries, backend):
    bias = np.zeros((5, queries, 1100), np.float32)
    bias[..., ::2], bias[..., :300] = -100, -86
    matches_torch(NAME, *operands(queries), bias)
