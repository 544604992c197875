"""Torch and DLPack tensors, straight into kernels and ops."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import tilewright as tw
from tilewright import ops

MOD = tw.compile("""
kernel twice[T: number, L: layout(n, c, h, w)](x: T[N, C, H, W] in L) -> (y: T[N, C, H, W] in L):
    parallel n in range(N), c in tiles(C), h in range(H), w in tiles(W):
        y[n, c, h, w] = x[n, c, h, w] * 2

kernel bump[T: number](mut x: T[*B]):
    parallel b in tiles(B):
        x[b] += 1
""")
TYPES = ["uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TYPES += ["float16", "bfloat16", "float32", "float64"]


class Foreign:
    """A tensor of some other library, which speaks only DLPack."""

    def __init__(self, tensor, device=1):
        self.tensor, self.device, self.ndim = tensor, device, tensor.ndim

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device, 0


class Unversioned(Foreign):
    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__()


def image(dtype=torch.float32):
    return (torch.arange(120) % 50).reshape(2, 4, 5, 3).to(dtype).permute(0, 3, 1, 2)


@pytest.mark.parametrize("name", TYPES)
def test_every_type_comes_back_as_it_went_in(name):
    x = image(getattr(torch, name))
    y = MOD.twice(x, backend="numpy")
    assert (y.dtype, y.stride()) == (x.dtype, x.stride()) and y.tolist() == (image() * 2).tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("wrap", [lambda x: x, Foreign])
def test_nothing_is_copied(backend, dtype, wrap):
    whole = torch.zeros(4, 6, dtype=dtype)
    MOD.bump(wrap(whole[1:, ::2].T))
    assert whole.tolist() == [[0] * 6] + [[1, 0] * 3] * 3


@pytest.mark.parametrize("wrap", [Foreign, Unversioned])
def test_bfloat16_through_dlpack(wrap):
    x = image(torch.bfloat16)
    for y in MOD.twice(wrap(x), backend="numpy"), ops.add(wrap(x), wrap(x), backend="numpy"):
        assert y.dtype == ml_dtypes.bfloat16 and np.array_equal(y.astype("f"), image() * 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_ops_keep_channels_last(backend, dtype):
    x, weight = image(dtype) / 32, (torch.arange(108.0).reshape(4, 3, 3, 3) / 128).to(dtype)
    for found, expected in (
        (ops.conv2d(x, weight, padding=1), F.conv2d(x.float(), weight.float(), padding=1)),
        (ops.softmax(x, 1), x.float().softmax(1)),
    ):
        assert_close(found, expected.to(dtype))
        assert found.is_contiguous(memory_format=torch.channels_last)


def fake():
    with FakeTensorMode():
        return torch.empty(1, 1, 1, 1)


@pytest.mark.parametrize(
    "call", [MOD.twice, ops.relu, lambda x: MOD.twice(image(), out=x), lambda x: tw.tensor(x, "nchw")]
)
@pytest.mark.parametrize(
    "make, fix",
    [
        (lambda: image().requires_grad_(), r"\.detach\(\)(.|\n)*tilewright\.torch"),
        (lambda: torch.nn.Parameter(image()), r"torch\.no_grad\(\)"),
        (lambda: image().to("meta"), r"device meta\n.*\.cpu\(\)"),
        (lambda: Foreign(image(), device=2), "copy it to the CPU"),
        (lambda: image(torch.complex64), "complex64"),
        (lambda: image(torch.float8_e5m2), r"float8_e5m2(.|\n)*\.to\("),
        (lambda: image().to_sparse(), "to_dense"),
        (fake, "custom_op"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_fix(call, make, fix):
    with pytest.raises(tw.TileTypeError, match=fix):
        call(make())


@pytest.mark.parametrize("write", [MOD.bump, lambda x: MOD.twice(image(), out=x), lambda x: ops.relu(image(), out=x)])
def test_autograd_notices_a_write(write):
    weight, x = torch.ones((), requires_grad=True), image()
    loss = (weight * x).sum()
    with tw.backend("numpy"):
        write(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode():
    with torch.inference_mode(), tw.backend("numpy"):
        x = image()
        MOD.bump(x)
        assert_close(MOD.twice(x), 2 * image() + 2)


def test_torch_compile_steps_around_the_first_call_of_each_op():
    script = """
import torch
from tilewright import ops
x, w = torch.rand(1, 2, 5, 5), torch.rand(3, 2, 3, 3)
def layers(F, x):
    return F.softmax(F.relu(F.conv2d(x - 0.5, w, None, padding=1)), dim=1) + 1
compiled = torch.compile(lambda x: ops.mul(layers(ops, x), 2.0), backend="aot_eager")
for _ in range(2):
    torch.testing.assert_close(compiled(x), 2 * layers(torch.nn.functional, x))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_torch_compile_steps_around_a_plain_call():
    compiled = torch.compile(lambda x: ops.relu(MOD.twice(x - 9)) + 1, backend="aot_eager")
    assert_close(compiled(image()), (2 * image() - 18).relu() + 1)
