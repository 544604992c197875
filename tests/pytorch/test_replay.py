"""Once C repeats a call on torch tensors, all that PyTorch must see or refuse is still seen or refused."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import tilewright as tw
import tilewright.torch as twt
from tilewright import ops
from tilewright.calls import replaying

MOD = tw.compile("""
kernel scale[T: float](x: T[*B], by: T = 2) -> (y: T[*B]):
    parallel i in tiles(B):
        y[i] = x[i] * by

kernel bump(mut x: f32[N]):
    parallel i in tiles(N):
        x[i] += 1
""")


@pytest.fixture
def recorded(monkeypatch):
    """Calls a function until C has repeated the call, and gives that result."""
    misses, describe = [], replaying._RUNTIME.describe
    monkeypatch.setattr(replaying._RUNTIME, "describe", lambda *call: misses.append(1) or describe(*call))

    def call(function, *args, **kwargs):
        for _ in range(4):
            misses.clear()
            result = function(*args, **kwargs)
        assert not misses
        return result

    with tw.backend("c"):
        yield call


@pytest.mark.parametrize("size", [5, 1 << 15])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_are_ordinary_tensors(recorded, size, dtype):
    x = torch.randn(size, 2).to(dtype)
    y = recorded(MOD.scale, x)
    assert type(y) is torch.Tensor and torch.equal(y, x * 2) and y.resize_(size, 3).shape == (size, 3)
    y = recorded(ops.relu, x.T)
    assert torch.equal(y, x.T.relu()) and y.stride() == x.T.stride()


def test_one_tensor_twice(recorded):
    x, y = torch.randn(5), torch.randn(5)
    assert torch.equal(recorded(ops.add, x, x), x + x)
    assert torch.equal(ops.add(x, torch._neg_view(x)), x - x)
    assert torch.equal(recorded(ops.add, x, y), x + y)


def test_lazy_and_strange_tensors(recorded):
    x = torch.randn(5)
    recorded(MOD.scale, x)
    for _ in range(4):
        assert torch.equal(MOD.scale(torch._neg_view(x)), x * -2)
    freed = x.clone()
    freed.untyped_storage().resize_(0)
    for strange in (x.to("meta"), x.to_sparse(), freed):
        with pytest.raises(tw.TileTypeError):
            MOD.scale(strange)
    with pytest.raises(tw.TileTypeError, match=r"torch\.func"):
        torch.vmap(MOD.scale)(torch.randn(2, 5))


def test_gradients_tangents_and_tracers_are_refused(recorded):
    x, weight = torch.randn(5), torch.randn(5, requires_grad=True)
    recorded(MOD.scale, x)
    with torch.no_grad():
        recorded(MOD.scale, weight)
        recorded(MOD.scale, torch.nn.Parameter(x))
    for needy in (weight, torch.nn.Parameter(x)):
        with pytest.raises(tw.TileTypeError, match="needs a gradient"):
            MOD.scale(needy)
    with forward_ad.dual_level(), pytest.raises(tw.TileTypeError, match="tangent"):
        MOD.scale(forward_ad.make_dual(x, x))
    for trace in (lambda f: torch.jit.trace(f, x), lambda f: make_fx(f)(x), lambda f: make_fx(f, pre_dispatch=True)(x)):
        with pytest.raises(tw.TileTypeError, match="tracing"):
            trace(lambda x: MOD.scale(x))


def test_writes_count_as_versions(recorded):
    x, out = torch.zeros(5), torch.zeros(5)
    recorded(MOD.bump, x)
    assert recorded(MOD.scale, x, out=out) is out
    z = torch.tensor([-1.0, 1.0])
    assert recorded(ops.leaky_relu, z, 0.5, inplace=True) is z and z.tolist() == [-1 / 16, 1]
    before = [one._version for one in (x, out, z)]
    MOD.bump(x), MOD.scale(x, out=out), ops.leaky_relu(z, 0.5, inplace=True)
    assert all(one._version > version for one, version in zip((x, out, z), before))


def test_torch_compile_steps_around_a_recorded_call(recorded):
    x = torch.randn(5)
    recorded(ops.relu, x)
    compiled = torch.compile(lambda x: ops.relu(x + 1) * 2, backend="eager")
    for _ in range(4):
        assert torch.equal(compiled(x), (x + 1).relu() * 2)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_functions_without_gradients(recorded, memory_format):
    x, weight = torch.randn(2, 2, 5, 5).contiguous(memory_format=memory_format), torch.randn(3, 2, 3, 3)
    result, expected = recorded(twt.conv2d, x, weight, padding=1), F.conv2d(x, weight, padding=1)
    torch.testing.assert_close(result, expected, check_stride=True)
    a = torch.randn(3, 3)
    torch.testing.assert_close(recorded(twt.softmax, a, 0), a.softmax(0), check_stride=True)
    torch.testing.assert_close(recorded(twt.linear, a, a), a @ a.T, check_stride=True)


def test_the_dispatcher_sees_the_calls_that_concern_it(recorded):
    a, op, names = torch.randn(3, 3), twt.custom_op(MOD.scale, backward=lambda dy, by: dy * by), []

    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            names.append(str(function))
            return function(*args, **kwargs or {})

    assert torch.equal(recorded(op, a, by=3), a * 3)
    recorded(twt.matmul, a, a)
    with Log():
        op(a, by=3), twt.matmul(a, a)
    assert [name.split(".")[0] for name in names] == ["tilewright"] * 2
    with torch.autocast("cpu"):
        assert all(twt.matmul(a, a).dtype is torch.bfloat16 for _ in range(4))
    with torch.profiler.profile() as profile:
        twt.matmul(a, a)
    assert "tilewright::matmul" in {event.name for event in profile.events()}
    assert all(op(a.clone().requires_grad_(), by=3).grad_fn for _ in range(4))
    op.register_kernel("cpu", lambda x, by: x + by)
    assert torch.equal(op(a, by=3), a + 3)
