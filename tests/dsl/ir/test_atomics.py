"""An `atomic` into f16 or bf16 accumulates in f32, and the tensor behaves as before in every other way."""

import ml_dtypes
import numpy as np
import pytest
from language.support import kernel, scattered

import tilewright as tw
from tilewright.dsl import ir
from tilewright.dsl.ir.verifier import verify

BF16 = ml_dtypes.bfloat16

MIXED = """
    kernel count(ids: i64[N], mut into: bf16[K]):
        parallel i in tiles(N):
            atomic into[ids[i]] += 1

    kernel f(ids: i64[N]) -> (y: bf16[2, 2], total: bf16[], seen: f32[4]):
        r, c = axis(2), axis(2)
        y[r, c] = 1.001
        seen[0] = y[0, 0]
        count(ids, reshape(y, 4))
        seen[1] = y[0, 1]
        seen[2] = y[N, 0] else 1.001
        copied = relayout(y, ColMajor)
        seen[3] = copied[0, 1]
        parallel n in range(N):
            atomic total[] += 1
"""
PRIVATE = """
    kernel f(x: f16[R, C]) -> (y: f32[R]):
        parallel r in range(R):
            c, slot = axis(C), axis(5, 7)
            scratch sums: f16[slot]
            atomic sums[5 + c % 2] += x[r, c]
            y[r] = sum(sums[slot], slot) + (sums[0] else 0.25)
"""
SCATTER = """
    kernel f[T: number](ids: i64[N], mut y: T[K]):
        parallel i in tiles(N):
            atomic y[ids[i]] += 1
"""


@pytest.mark.parametrize("source", [MIXED, PRIVATE])
def test_the_rewritten_kernel_is_valid_and_has_no_narrow_atomic(specialise, source):
    widened = ir.widen_atomics(specialise(source.replace("\n    ", "\n")))
    verify(widened)
    atomics = [one for one in ir.statements(widened.body) if isinstance(one, ir.Store) and one.atomic]
    assert {store.tensor.dtype.name for store in atomics} == {"f32"}


def test_views_loads_stores_and_copies_see_rounded_values(backend):
    y, total, seen = kernel(MIXED)(np.repeat([0, 1], [1023, 1000]))
    rounded = float(BF16(1001))
    assert rounded != 1001
    assert y.tolist() == [[1024, rounded], [1, 1]] and total == BF16(2023)
    assert seen.tolist() == [1, rounded, np.float32(1.001), rounded]


def test_scratch_inside_a_parallel(backend):
    assert kernel(PRIVATE)(np.ones((3, 6000), np.float16)).tolist() == [6000.25] * 3


@pytest.mark.parametrize("dtype, signalling_nan", [(np.float16, 0x7C01), (BF16, 0xFF81)])
def test_a_mut_tensor_keeps_the_bits_of_untouched_elements(backend, dtype, signalling_nan):
    bits = [signalling_nan, 0x8000, 0x0001]
    y = scattered(np.array([0, *bits], np.uint16)).view(dtype)
    y[0] = 96
    kernel(SCATTER)(np.zeros(4000, np.int64), y)
    assert y[0] == 4096 and y[1:].view(np.uint16).tolist() == bits


def test_errors_name_the_users_tensor(backend):
    with pytest.raises(tw.BoundsError, match=r"y\[7\] is outside y, whose shape is \(4,\)"):
        kernel(SCATTER)(np.array([7]), np.zeros(4, BF16))


def test_a_narrow_integer_wraps():
    y = np.zeros(1, np.uint8)
    kernel(SCATTER)(np.zeros(3000, np.int64), y, backend="numpy")
    assert y[0] == 3000 % 256
