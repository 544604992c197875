"""Kernels and ops take a tensor that has nothing but the DLPack protocol."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops

ADD_ONE = tw.compile("kernel f(mut x: f32[N]):\n    i = axis(N)\n    x[i] += 1").f


class Bare:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


class Unversioned:
    """The protocol before 1.0, which cannot say that memory may be written."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("wrap", [Bare, Unversioned])
def test_it_is_read(wrap):
    x = np.array([-1, 2, 3], np.float32)[::-1]
    assert ops.relu(wrap(x), backend="numpy").tolist() == [3, 2, 0]


def test_it_is_written_in_place(backend):
    x, y = np.array([-3, 2], np.float32), np.empty(2, np.float32)
    ADD_ONE(Bare(x))
    out = Bare(y)
    assert ops.relu(Bare(x), out=out) is out
    assert x.tolist() == [-2, 3] and y.tolist() == [0, 3]


def test_memory_that_may_not_be_written_is_refused():
    frozen = np.zeros(2, np.float32)
    frozen.flags.writeable = False
    for value in (Bare(frozen), Unversioned(np.zeros(2, np.float32))):
        with pytest.raises(tw.LayoutError, match="read-only"):
            ADD_ONE(value, backend="numpy")
