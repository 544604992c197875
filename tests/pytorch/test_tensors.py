"""Torch and DLPack tensors, straight into kernels and ops."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import tilewright as tw
from tilewright import ops

MOD = tw.compile("""
kernel twice[T: number, L: layout(n, c, h, w)](x: T[N, C, H, W] in L) -> (y: T[N, C, H, W] in L):
    parallel n in range(N), c in tiles(C), h in range(H), w in tiles(W):
        y[n, c, h, w] = x[n, c, h, w] * 2

kernel bump[T: number](mut x: T[*B]):
    parallel b in tiles(B):
        x[b] += 1

kernel mark(mut x: f32[N, C, H, W], at: int):
    x[0, 0, 0, 0] = 7
    x[at, 0, 0, 0] = 7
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


def freed():
    x = image()
    x.untyped_storage().resize_(0)
    return x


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
        (lambda: image().contiguous().to_mkldnn(), "to_dense"),
        (lambda: torch.nested.nested_tensor([image()[0]] * 2, layout=torch.jagged), "to_padded_tensor"),
        (lambda: TwoTensor(image(), image()), "TwoTensor that does not hold its values"),
        (freed, "storage was freed"),
        (fake, "custom_op"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_fix(call, make, fix):
    with pytest.raises(tw.TileTypeError, match=fix):
        call(make())


def fail_halfway(x):
    with pytest.raises(tw.BoundsError):
        MOD.mark(x, 9)


WRITES = {
    "mut": MOD.bump,
    "mut on a view": lambda x: MOD.bump(x[1:]),
    "a failed call": fail_halfway,
    "a kernel's out": lambda x: MOD.twice(image(), out=x),
    "out over the input": lambda x: MOD.twice(x, out=x),
    "an op's out": lambda x: ops.relu(image(), out=x),
    "inplace": lambda x: ops.relu(x, inplace=True),
    "max_norm": lambda x: ops.embedding(torch.tensor([1]), x[0, 0], max_norm=0.5),
    "running_mean": lambda x: ops.batch_norm(image(), x[0, :, 0, 0], torch.ones(3), training=True),
    "running_var": lambda x: ops.batch_norm(image().numpy(), np.ones(3, "f"), x[0, :, 0, 0], training=True),
    "a named view": lambda x: ops.relu(tw.tensor(image(), "nchw"), out=tw.tensor(x, "nchw")),
    "a NumPy view": lambda x: MOD.bump(x.numpy()[1]),
}


@pytest.mark.parametrize("write", WRITES)
def test_autograd_notices_a_write(interpreter, write):
    for _ in range(2):  # the second call finds its plan
        weight, x = torch.ones((), requires_grad=True), image()
        loss = (weight * x).sum()
        WRITES[write](x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_a_read_is_no_write(interpreter):
    x = image()
    MOD.twice(x, out=image())
    ops.embedding(torch.tensor([1]), x[0, 0])
    ops.batch_norm(x, x[0, :, 0, 0], x[0, :, 0, 1])
    assert x._version == 0


@pytest.mark.parametrize("call", [MOD.twice, lambda x, **out: ops.add(x, x, **out)])
def test_the_caller_gets_back_the_out_that_it_gave(interpreter, call):
    for x, out in (image(), np.empty((2, 3, 4, 5), "f")), (image().numpy(), torch.empty(2, 3, 4, 5)):
        assert call(x, out=out) is out and out.tolist() == (2 * image()).tolist()


LAZY = {
    "negated": lambda: (torch.complex(image(), image()).conj().imag, -image()),
    "zero": lambda: (torch._efficientzerotensor((3, 3, 4, 5))[1:], torch.zeros(2, 3, 4, 5)),
}


@pytest.mark.parametrize("kind", LAZY)
def test_a_lazy_tensor_is_read_as_its_values_and_never_written(interpreter, kind):
    x, values = LAZY[kind]()
    assert_close((MOD.twice(x), ops.add(x, x)), (2 * values, 2 * values))
    with pytest.raises(tw.LayoutError, match="read-only"):
        MOD.bump(x)


@pytest.mark.parametrize("make_mask", [causal_lower_right, causal_upper_left])
@pytest.mark.parametrize("queries", [2, 9])
def test_a_causal_mask_object_means_its_triangle(interpreter, make_mask, queries):
    query, key, mask = torch.randn(1, 2, queries, 4), torch.randn(1, 2, 9, 4), make_mask(queries, 9)
    found = ops.scaled_dot_product_attention(query, key, key, mask)
    assert_close(found, F.scaled_dot_product_attention(query, key, key, mask))


def test_a_subclass_that_holds_its_values_is_read(interpreter):
    class Image(torch.Tensor):
        pass

    for x in image().as_subclass(Image), torch.nn.Parameter(image(), requires_grad=False):
        assert_close(MOD.twice(x), 2 * image())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("batch", [1, 600])  # small results are copied, and large ones come from a pool
@pytest.mark.parametrize("call", [MOD.twice, lambda x: ops.add(x, x)])
def test_arguments_and_results_stay_resizable(interpreter, call, batch, dtype):
    x = torch.ones(batch, 3, 4, 5, dtype=dtype)
    y = call(x)
    assert y.untyped_storage().nbytes() == x.nbytes
    assert x.resize_(99999)[0] == 1 and y.resize_(99999)[: batch * 60].eq(2).all()


def test_a_tensor_cannot_be_resized_under_a_named_view():
    x = image(torch.bfloat16)
    named = tw.tensor(x, "nchw")
    with pytest.raises(RuntimeError, match="not resizable"):
        x.resize_(99999)
    assert np.array_equal(np.asarray(named).astype("f"), image())


KEEPERS = {
    "a view": lambda y: y[0],
    "the storage": lambda y: y.untyped_storage(),
    "an array": lambda y: y.numpy(),
    "a capsule": lambda y: torch.to_dlpack(y),
}


@pytest.mark.parametrize("keeper", KEEPERS)
def test_a_results_memory_is_used_again_only_once_nothing_holds_it(interpreter, keeper):
    x = torch.ones(600 + len(keeper), 3, 4, 7)
    address = MOD.twice(x).data_ptr()
    y = MOD.twice(x)
    assert y.data_ptr() == address
    kept = KEEPERS[keeper](y)
    del y
    assert MOD.twice(x).data_ptr() != address
    del kept
    assert MOD.twice(x).untyped_storage().resizable()


def test_a_result_that_was_shared_or_resized_is_not_used_again(interpreter):
    x = torch.ones(600, 3, 4, 6)
    MOD.twice(x).share_memory_()
    MOD.twice(x).untyped_storage().resize_(0)
    y = MOD.twice(x)
    assert not y.is_shared() and y.eq(2).all()


def test_a_function_of_arrays_takes_any_tensors():
    x, total = torch.arange(3.0), torch.zeros(3)
    same, new = tw.call_on_arrays(lambda x, total: (np.add(total, x, out=total), x * 2), {"x": Foreign(x), "t": total})
    assert same is total and total.tolist() == [0, 1, 2]
    assert_close(new, 2 * x)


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
