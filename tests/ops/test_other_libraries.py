"""Ops take what kernels take through DLPack, and Dask sees how large packed weights are."""

import numpy as np
import pytest
from dask.sizeof import sizeof
from torch_reference import assert_close, expected_from_torch, rand

from tilewright import ops


class Foreign:
    """An array of some other library, of which only DLPack is known."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldForeign(Foreign):
    """It speaks the first version of the protocol, which has no options but `stream`."""

    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


IMAGE, IDS = rand(2, 4, 5, 6), np.array([2, 0, 1])
CASES = {
    "add": (IMAGE, rand(6)),
    "batch_norm": (IMAGE, rand(4), rand(4) ** 2, rand(4), rand(4)),
    "conv2d": (IMAGE, rand(3, 4, 3, 3), rand(3)),
    "conv_transpose2d": (IMAGE, rand(4, 3, 3, 3), rand(3)),
    "cross_entropy": (rand(3, 4), IDS, rand(4) ** 2),
    "embedding": (IDS, rand(4, 5)),
    "interpolate": (IMAGE, 7),
    "layer_norm": (IMAGE, (6,), rand(6), rand(6)),
    "linear": (IMAGE, rand(3, 6), rand(3)),
    "max_pool2d": (IMAGE, 2),
    "pad": (IMAGE, (1, 2)),
    "relu": (IMAGE,),
    "scaled_dot_product_attention": (IMAGE, IMAGE, IMAGE, rand(5, 5)),
    "softmax": (IMAGE, 1),
}


@pytest.mark.parametrize("wrap", [Foreign, OldForeign])
@pytest.mark.parametrize("name", CASES)
def test_every_operand_may_come_through_dlpack(name, wrap):
    args = [wrap(one) if isinstance(one, np.ndarray) else one for one in CASES[name]]
    assert_close(getattr(ops, name)(*args, backend="numpy"), expected_from_torch(name, *CASES[name]))


def test_out_may_come_through_dlpack(backend):
    result = np.zeros_like(IMAGE)
    out = Foreign(result)
    assert ops.relu(Foreign(IMAGE), out=out) is out
    np.testing.assert_array_equal(result, np.maximum(IMAGE, 0))


@pytest.mark.parametrize(
    "pack, shape, copies",
    [
        (ops.prepack_linear, (128, 256), 1),
        (ops.prepack_conv2d, (128, 64, 1, 1), 1),
        (ops.prepack_conv2d, (64, 32, 3, 3), 5),
    ],
)
def test_dask_sees_the_size_of_a_packed_weight(backend, pack, shape, copies):
    weight = rand(*shape)
    assert sizeof(pack(Foreign(weight))) == pytest.approx(copies * weight.nbytes, rel=0.05)
