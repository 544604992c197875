"""matmul against NumPy, and linear against PyTorch."""

import pickle

import numpy as np
import pytest
import torch
from random_layouts import drawn, pick
from torch_reference import FLOATS, assert_close, matches_torch, rand

import tilewright as tw
from tilewright import ops


def wide(array):
    return array.astype(np.float64)


@pytest.mark.parametrize("seed", range(20))
def test_matmul_in_random_layouts(backend, seed):
    rng = np.random.default_rng(seed)
    m, k, n = rng.integers(*((46, 90) if seed % 2 else (1, 7)), 3)
    shapes = [
        [(m, k), (k, n)],
        [(2, 3, m, k), (k, n)],
        [(2, 3, m, k), (2, 3, k, n)],
        [(3, 1, m, k), (2, k, n)],
        [(m, k), (3, k, n)],
        [(k,), (3, k, n)],
        [(k,), (k, n)],
        [(2, m, k), (k,)],
        [(k,), (k,)],
    ][seed % 9]
    dtype = pick(rng, *FLOATS)
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in shapes)
    # Names that match the kernels' sizes must not change which axes are multiplied.
    left, right = (drawn(rng, one, "".join(rng.permutation(list("mknb")))[: one.ndim], False) for one in (a, b))
    expected = wide(a) @ wide(b)
    out = pick(rng, None, drawn(rng, np.full(expected.shape, np.nan, dtype), "wxyz"[: expected.ndim], False))
    result = ops.matmul(left, right, out=out)
    assert result.dtype == dtype and (out is None or result is out)
    assert_close(result, expected)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64])
def test_integers_wrap(backend, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    a, b = (rng.integers(limits.min, limits.max, shape, dtype) for shape in [(50, 45), (45, 19)])
    np.testing.assert_array_equal(ops.matmul(a, b), a @ b, strict=True)


@pytest.mark.parametrize("left, right", [((3, 0), (0, 2)), ((0, 3), (3, 2)), ((0, 2, 3), (1, 3, 2)), ((0,), (0,))])
def test_empty_products(backend, left, right):
    np.testing.assert_array_equal(ops.matmul(rand(*left), rand(*right)), rand(*left) @ rand(*right), strict=True)


def test_names_of_a_product(backend):
    a, b = tw.tensor(rand(2, 3, 4), "bij"), tw.tensor(rand(4, 5), "jk")
    assert ops.matmul(a, b).axes == ("b", "i", "k")
    assert type(ops.matmul(a, np.asarray(b))) is type(ops.matmul(a, tw.tensor(b, "ji"))) is np.ndarray
    out = ops.matmul(a, b, out=tw.tensor(rand(5, 2, 3), "kbi"))
    assert_close(out.transpose("bik"), np.asarray(a) @ np.asarray(b))


@pytest.mark.parametrize("seed", range(8))
def test_linear_in_random_layouts(backend, seed):
    rng = np.random.default_rng([1, seed])
    m, k, n = rng.integers(*((46, 90) if seed % 2 else (1, 7)), 3)
    rows, dtype = [(), (m,), (2, m)][seed % 3], FLOATS[seed // 2]
    x, w, bias, skip = (rng.standard_normal(one).astype(dtype) for one in [(*rows, k), (n, k), n, (*rows, n)])
    weight, axes = drawn(rng, w, "kn", False), "bnk"[-x.ndim :]
    weight = ops.prepack_linear(weight) if seed % 4 in (1, 2) else weight
    input, residual = (drawn(rng, one, axes, False) for one in (x, skip))
    y = ops.linear(input, weight, bias, residual=residual, activation=ops.relu)
    assert type(y) is type(input) and getattr(y, "axes", None) == getattr(input, "axes", None)
    assert_close(y, np.maximum(wide(x) @ wide(w).T + wide(bias) + wide(skip), 0))


@pytest.mark.parametrize(
    "shapes",
    [[(4,), (4,)], [(3, 4), (4,)], [(3, 4), (5, 4), ()], [(3, 4), (5, 4), (3, 1)], [(3, 0), (5, 0), (5,)]],
)
def test_linear_broadcasts_as_pytorch_does(backend, shapes):
    matches_torch("linear", *(rand(*shape) for shape in shapes))


def test_packed_weights_are_a_copy_that_pickles(backend):
    x, weight = rand(3, 20), rand(37, 20)
    expected, packed = x @ weight.T, ops.prepack_linear(weight)
    weight[...] = 0
    assert packed.tensor.layout.is_blocked
    assert_close(ops.linear(x, pickle.loads(pickle.dumps(packed))), expected)


def test_a_users_kernel_calls_the_library(backend):
    module = tw.compile("""
from ops.matmul import matmul, linear
from ops.softmax import softmax

kernel attend(q: f32[M, D], k: f32[N, D], v: f32[N, E]) -> (y: f32[M, E]):
    y = matmul(softmax(linear(q, k)), v)
""")
    q, k, v = rand(5, 8), rand(7, 8), rand(7, 3)
    scores = np.exp(wide(q) @ wide(k).T)
    assert_close(module.attend(q, k, v), scores / scores.sum(1, keepdims=True) @ v)


@pytest.mark.parametrize(
    "name, shapes, message",
    [
        ("matmul", [(2, 7), (5, 3)], "7 in input and 5 in other"),
        ("matmul", [(2, 3, 3), (4, 3, 3)], r"batch \(2,\) with \(4,\)"),
        ("matmul", [(), (3,)], "at least one axis"),
        ("linear", [(2, 7), (7, 3)], r"weight\.T"),
        ("linear", [(2, 7), (1, 3, 7)], "one or two"),
        ("linear", [(2, 7), (3, 7), (2,)], "bias"),
        ("prepack_linear", [(7,)], "out_features, in_features"),
    ],
)
def test_bad_shapes(name, shapes, message):
    with pytest.raises(tw.ShapeError, match=message):
        getattr(ops, name)(*(rand(*shape) for shape in shapes))


@pytest.mark.parametrize("given", [np.asarray, torch.from_numpy])
def test_a_kernels_error_also_speaks_in_the_names_of_the_op(given):
    with pytest.raises(tw.TileTypeError) as error:
        ops.matmul(given(np.ones((2, 3), np.float32)), other=np.ones((3, 4)))
    assert (
        error.value.notes[-1] == "ops.matmul runs this kernel, and was given input: float32[2, 3], other: float64[3, 4]"
    )


@pytest.mark.parametrize("rows", [0, 1, 9])
def test_a_few_rows_times_a_tall_matrix(backend, rows):
    rng = np.random.default_rng(rows)
    a, b = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(rows, 2309), (2309, 237)])
    np.testing.assert_array_equal(ops.matmul(a, b), a @ b)
