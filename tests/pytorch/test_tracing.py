"""Whatever records a call, copies it or saves it, the result follows the inputs."""

import copy
import io
import pickle
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import tilewright as tw
import tilewright.torch as twt
from tilewright import ops
from tilewright.torch import custom_op

pytestmark = [pytest.mark.usefixtures("interpreter"), pytest.mark.filterwarnings("ignore:.*torch.jit.trace")]

SOURCE = """
const GAIN = 2

fn shift(v):
    return v + 1

kernel scale(x: f32[*B], by: f32 = 1, times: int = 1, f: fn = identity) -> (y: f32[*B]):
    b = axis(B)
    y[b] = f(x[b] * GAIN * by * times)

kernel scale_backward(dy: f32[*B], by: f32) -> (dx: f32[*B]):
    b = axis(B)
    dx[b] = dy[b] * GAIN * by
"""
MOD = tw.compile(SOURCE)
scale = custom_op(MOD.scale, MOD.scale_backward)


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x) + 1


TRACERS = {
    "make_fx": lambda model, x: make_fx(model)(x),
    "make_fx before dispatch": lambda model, x: make_fx(model, pre_dispatch=True)(x),
    "make_fx with symbols": lambda model, x: make_fx(model, tracing_mode="symbolic")(x),
    "jit": lambda model, x: torch.jit.trace(model, x, check_trace=False),
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "vmap": lambda model, x: lambda x: torch.vmap(model)(x[None])[0],
    "functionalize": lambda model, x: torch.func.functionalize(model),
}


@pytest.mark.parametrize("call", [MOD.scale, ops.relu, lambda x: tw.tensor(x, "chw")], ids=["kernel", "op", "tensor"])
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_plain_call_is_refused(tracer, call):
    x = torch.ones(2, 3, 3)
    with pytest.raises(tw.TileTypeError, match="custom_op"):
        TRACERS[tracer](Model(lambda x: call(x[1:])), x)(x)


def layers(library, scale, x):
    x = library.conv2d(scale(x, 1.5, 2), x[None], padding=1)
    return library.softmax(library.linear(x, x[0]) / 1000, dim=-1)


@pytest.mark.parametrize("tracer", TRACERS)
def test_an_op_is_recorded(tracer):
    traced = TRACERS[tracer](Model(lambda x: layers(twt, scale, x)), torch.ones(2, 3, 3))
    x = torch.randn(2, 3, 3)
    assert_close(traced(x), layers(F, lambda x, by, times: 2 * x * by * times, x) + 1)


def test_a_size_is_not_traced_as_a_constant():
    with pytest.raises(tw.TileTypeError, match="times must be a number"):
        torch.jit.trace(lambda x: scale(x, times=x.shape[0]), torch.ones(2))
    traced = make_fx(lambda x: scale(x, times=x.shape[0]), tracing_mode="symbolic")(torch.ones(2))
    assert traced(torch.ones(3)).tolist() == [6, 6, 6]


def test_a_plain_call_is_refused_in_fake_mode_and_works_in_modes_that_record_nothing():
    x = torch.ones(20000)
    with FakeTensorMode(allow_non_fake_inputs=True), pytest.raises(tw.TileTypeError, match="tracing"):
        MOD.scale(x)
    with FlopCounterMode(display=False), torch.device("meta"):
        y = MOD.scale(x)
    assert_close(y, 2 * x)


def stem(op):
    return op._name.split("_")[1]


def test_a_name_follows_the_code_and_nothing_else(tmp_path):
    def name(source, folder):
        path = tmp_path / folder / "scale.tile"
        path.parent.mkdir()
        path.write_text(source)
        module = tw.load(path)
        backward = eval(compile("\n" * len(folder) + "lambda dy: dy[1:]", str(path), "eval"))
        return stem(custom_op(module.scale, backward, f=module.shift))

    original = name(SOURCE, "mine")
    assert name("# a comment\n" + SOURCE.replace("v + 1", "v + 1  # another"), "yours") == original
    assert name(SOURCE.replace("v + 1", "v + 2"), "fn") != original
    assert name(SOURCE.replace("GAIN = 2", "GAIN = 3"), "constant") != original
    assert stem(custom_op(MOD.scale, by=2)) != stem(custom_op(MOD.scale, by=3))


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), saved_and_loaded]
)
@pytest.mark.parametrize("backward", [None, MOD.scale_backward, lambda dy: 2 * dy], ids=["none", "kernel", "lambda"])
def test_a_copy_of_a_model_has_the_same_op(duplicate, backward):
    model = Model(custom_op(MOD.scale, backward, f=MOD.shift))
    assert duplicate(model).function is model.function


OTHER_PROCESS = """
import sys, pytest, torch, tilewright as tw
folder, x = sys.argv[1], torch.ones(2, requires_grad=True)
with_kernel, with_lambda = torch.load(folder + "/ops.pt", weights_only=False)
assert with_lambda(x).tolist() == [7, 7]
with pytest.raises(tw.TileTypeError, match="loaded without its backward"):
    with_lambda(x).sum().backward()
y = torch.export.load(folder + "/model.pt2").module()(x)
assert y.tolist() == [11, 11] and torch.autograd.grad(y.sum(), x)[0].tolist() == [10, 10]
"""


def test_saved_ops_and_exported_programs_work_in_another_process(tmp_path, monkeypatch):
    with_kernel = custom_op(MOD.scale, MOD.scale_backward, by=5)
    torch.save((with_kernel, custom_op(MOD.scale, lambda dy: 6 * dy, by=3, f=MOD.shift)), tmp_path / "ops.pt")
    torch.export.save(torch.export.export(Model(with_kernel), (torch.ones(2),)), tmp_path / "model.pt2")
    monkeypatch.setenv("TILEWRIGHT_BACKEND", "numpy")
    subprocess.run([sys.executable, "-c", OTHER_PROCESS, tmp_path], check=True)
