"""Prepacked weights, alone and in stacks, as arguments of a user's kernel."""

import pickle

import numpy as np
import pytest
from language.support import close, convolve, floats, module

import tilewright as tw
from tilewright import ops

LAYERS = """
from ops.conv import conv2d
from ops.matmul import linear

kernel one(x: f32[N], w: f32[K, N]) -> (y: f32[K]):
    y = linear(x, w)

kernel dense(x: f32[T, D], w: f32[L, D, D]) -> (y: f32[T, D]):
    h = x
    for l in range(L):
        h = linear(h, w[l])
    y = h

kernel images(x: f32[N, C, H, W], w: f32[L, C, G, 3, 3], groups: const int) -> (y: f32[L, N, C, H, W]):
    for l in range(L):
        y[l] = conv2d(x, w[l], padding=1, groups=groups)
"""


@pytest.mark.usefixtures("backend")
def test_a_stack_for_linear():
    mod, x, w = module(LAYERS), floats(5, 19), floats(3, 19, 19) / 4
    stack = pickle.loads(pickle.dumps(ops.prepack_linear(w)))
    assert stack.shape == w.shape
    for _ in range(4):  # the later calls are replayed
        close(mod.dense(x, stack), x @ w[0].T @ w[1].T @ w[2].T)
    # The packed tensor's own axes are n and k, which neither bind by name nor name the result.
    y = mod.one(x[0], ops.prepack_linear(w[1]))
    assert type(y) is np.ndarray
    close(y, w[1] @ x[0])


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("groups", [1, 6])
def test_a_stack_for_conv2d(groups):
    x, w = floats(1, 6, 5, 7), floats(2, 6, 6 // groups, 3, 3)
    full = w if groups == 1 else w * np.eye(6)[:, :, None, None]
    y = module(LAYERS).images(x, ops.prepack_conv2d(w, padding=1, groups=groups), groups)
    close(y, [convolve(x, layer, pad=1) for layer in full])


def test_an_op_takes_no_stack():
    with pytest.raises(tw.ShapeError, match="a weight with one or two"):
        ops.linear(floats(2, 4), ops.prepack_linear(floats(3, 4, 4), backend="numpy"))
    with pytest.raises(tw.ShapeError, match="got a stack"):
        ops.conv2d(floats(1, 2, 4, 4), ops.prepack_conv2d(floats(3, 2, 2, 3, 3), backend="numpy"))
