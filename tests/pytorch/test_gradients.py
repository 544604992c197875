"""A gradient or a tangent is right or refused, and never zero or stale without a word."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import tilewright as tw
import tilewright.torch as twt
from tilewright import ops
from tilewright.torch import custom_op

pytestmark = pytest.mark.usefixtures("interpreter")

MOD = tw.compile("""
fn triple(v):
    return 3 * v

kernel times[T: float](x: T[N], w: T[N], by: T = 1) -> (y: T[N]):
    i = axis(N)
    y[i] = x[i] * w[i] * by

kernel times_backward[T: float](dy: T[N], x: T[N], w: T[N], by: T) -> (dx: T[N], dw: T[N]):
    i = axis(N)
    dx[i] = dy[i] * w[i] * by
    dw[i] = dy[i] * x[i] * by

kernel only_dx(dy: f32[N], w: f32[N]) -> (dx: f32[N]):
    i = axis(N)
    dx[i] = dy[i] * w[i]

kernel pair(x: f32[N]) -> (y: f32[N], z: f32[N]):
    i = axis(N)
    y[i] = 2 * x[i]
    z[i] = 3 * x[i]

kernel only_dy(mut dy: f32[N]) -> (dx: f32[N]):
    i = axis(N)
    dy[i] *= 2
    dx[i] = dy[i]

kernel apply(x: f32[N], f: fn = triple) -> (y: f32[N]):
    i = axis(N)
    y[i] = f(x[i])

kernel apply_backward(dy: f32[N], f: fn = identity) -> (dx: f32[N]):
    i = axis(N)
    dx[i] = f(dy[i])

kernel add_to[T: number](mut total: T[N], x: f32[N]):
    i = axis(N)
    total[i] += T(x[i])
""")
times = custom_op(MOD.times, MOD.times_backward)
add_to = custom_op(MOD.add_to)


def leaf():
    return torch.randn(3, requires_grad=True)


def compiled(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True)


both_modes = pytest.mark.parametrize("mode", [lambda function: function, compiled], ids=["eager", "compiled"])


def with_dual(function, x):
    with forward_ad.dual_level():
        return function(forward_ad.make_dual(x, x))


FORWARD_MODES = {
    "jvp": lambda function, x: torch.func.jvp(function, (x,), (x,)),
    "jacfwd": lambda function, x: torch.func.jacfwd(function)(x),
    "jvp of vmap": lambda function, x: torch.func.jvp(torch.vmap(function), (x[None],), (x[None],)),
    "outer jvp": lambda function, x: torch.func.jvp(
        lambda x: torch.func.jvp(lambda y: (function(x), y)[1], (x,), (x,))[1], (x,), (x,)
    ),
    "dual": with_dual,
    "dual under no_grad": torch.no_grad()(with_dual),
}
CALLS = {
    "kernel": lambda x: MOD.apply(x),
    "op": ops.relu,
    "out": lambda x: ops.relu(torch.ones(3), out=x * 1),
    "custom_op": lambda x: times(torch.ones(3), x),
    "mut": lambda x: add_to(x * 1, torch.ones(3)),
    "linear": lambda x: twt.linear(x, torch.ones(2, 3)),
    "softmax": twt.softmax,
    "conv2d": lambda x: twt.conv2d(torch.ones(1, 2, 2), torch.ones(3, 1, 1, 1), x),
    "traced graph": lambda x: torch.ops.tilewright.matmul(x, x),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("mode", FORWARD_MODES)
def test_a_tangent_is_refused(mode, call):
    with pytest.raises((tw.TileTypeError, RuntimeError), match=r"has a tangent|torch\.func|Batching rule"):
        FORWARD_MODES[mode](CALLS[call], torch.ones(3))


def test_forward_mode_passes_a_call_that_has_no_tangent():
    x, w = torch.randn(3), torch.randn(20000)
    _, tangent = torch.func.jvp(lambda x: x * times(w, w)[:3] * ops.relu(w)[:3], (x,), (x,))
    assert_close(tangent, x * (w * w * w.relu())[:3])


def test_a_tangent_in_the_backward_pass_is_refused():
    x = leaf()
    y = times(x, leaf())
    with pytest.raises(tw.TileTypeError, match="dy has a tangent"):
        with_dual(lambda dy: torch.autograd.grad(y, x, dy), torch.ones(3))


@both_modes
@pytest.mark.parametrize("backward", [lambda dy: 2 * dy, MOD.only_dy], ids=["function", "kernel"])
def test_a_gradient_that_backward_does_not_take_is_refused(mode, backward):
    op, x = custom_op(MOD.pair, backward), leaf()
    pair = mode(lambda x: op(x))
    assert torch.autograd.grad(pair(x)[0].sum(), x)[0].tolist() == [2, 2, 2]
    with pytest.raises(tw.TileTypeError, match="output z has a gradient"):
        sum(pair(x)).sum().backward()


@both_modes
def test_an_unused_output_has_a_gradient_of_zero(mode):
    op, x = custom_op(MOD.pair, lambda dy, dz: 2 * dy + 3 * dz), leaf()
    assert torch.autograd.grad(mode(lambda x: op(x)[1])(x).sum(), x)[0].tolist() == [3, 3, 3]


@both_modes
@pytest.mark.parametrize("backward", [lambda dy, w: dy * w, MOD.only_dx], ids=["function", "kernel"])
def test_too_few_gradients_are_refused(mode, backward):
    op, x, w = custom_op(MOD.times, backward), leaf(), leaf()
    product = mode(lambda x, w: op(x, w))
    assert_close(torch.autograd.grad(product(x, w.detach()).sum(), x)[0], w)
    with pytest.raises((tw.TileTypeError, RuntimeError), match="w needs a gradient"):
        product(x, w).sum().backward()


@both_modes
def test_a_result_that_is_no_gradient_is_refused(mode):
    for backward, text in (lambda dy: 3.0, "returned a float"), (lambda dy: dy[:1], "shape|size"):
        op = custom_op(MOD.apply, backward)
        with pytest.raises((tw.TileTypeError, RuntimeError), match=text):
            mode(lambda x, op=op: op(x))(leaf()).sum().backward()


def test_a_backward_kernel_does_not_change_a_shared_gradient():
    x, dy = leaf(), torch.ones(3)
    assert torch.autograd.grad(custom_op(MOD.pair, MOD.only_dy)(x)[0] + x, x, dy)[0].tolist() == [3, 3, 3]
    assert dy.tolist() == [1, 1, 1]


def test_a_backward_kernel_gets_the_fn_that_the_forward_one_used():
    x = leaf()
    assert torch.autograd.grad(custom_op(MOD.apply, MOD.apply_backward)(x).sum(), x)[0].tolist() == [3, 3, 3]


def test_a_second_derivative_is_right_or_refused():
    x, w = (torch.randn(3, dtype=torch.float64, requires_grad=True) for _ in range(2))
    op = custom_op(MOD.times, lambda dy, x, w, by: (times(dy, w, by), times(dy, x, by)))
    assert torch.autograd.gradgradcheck(op, (x, w, 1.5))
    assert torch.autograd.gradgradcheck(times, (x, w, 1.5))
    plain = custom_op(MOD.times, lambda dy, x, w: MOD.times_backward(dy, x, w, 1.0))
    with pytest.raises(tw.TileTypeError, match="needs a gradient"):
        torch.autograd.grad(plain(x, w).sum(), x, create_graph=True)


def test_a_change_in_place_that_autograd_cannot_record_is_refused():
    for total, x in (torch.zeros(3), leaf()), (leaf() * 2, torch.ones(3)):
        with pytest.raises(tw.TileTypeError, match="cannot record that the op changes total"):
            add_to(total, x)
    counts, x = torch.zeros(3, dtype=torch.int64), torch.ones(3, requires_grad=True)
    add_to(counts, x)  # integers have no gradient to lose
    loss = (x * x).sum()
    with torch.no_grad():
        add_to(x, torch.ones(3))
    assert counts.tolist() == [1, 1, 1] and x.tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_tensor_in_the_place_of_a_number_is_refused():
    x, by = leaf(), torch.tensor(2.0, requires_grad=True)
    for call in lambda: times(x, x, by), lambda: times(x, x, by=by), lambda: custom_op(MOD.times, by=by):
        with pytest.raises(tw.TileTypeError, match="by must be a number"):
            call()
    with pytest.raises(tw.TileTypeError, match="is a scalar"):
        ops.leaky_relu(x.detach(), by)


def test_a_compiled_graph_calls_backward_as_it_is_now():
    gains, x = [2], leaf()
    op = custom_op(MOD.apply, lambda dy: dy * gains[-1])
    function = compiled(lambda x: op(x).sum())
    assert torch.autograd.grad(function(x), x)[0].tolist() == [2, 2, 2]
    gains.append(5)
    assert torch.autograd.grad(function(x), x)[0].tolist() == [5, 5, 5]


def by_autograd(dy, x, w, by):
    with torch.enable_grad():
        x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
        return torch.autograd.grad(x * w * by, (x, w), dy)


@pytest.mark.parametrize("backward", [by_autograd, lambda dy, x, w, by: MOD.times_backward(dy, x, w, by)])
def test_a_compiled_backward_may_do_all_that_an_eager_one_may(backward):
    op, x, w = custom_op(MOD.times, backward), leaf(), leaf()
    assert_close(torch.autograd.grad(compiled(lambda x, w: op(x, w, 2).sum())(x, w), (x, w)), (2 * w, 2 * x))


def test_a_traced_backward_pass_follows_its_inputs():
    op = custom_op(MOD.times, lambda dy, x, w: (dy * w, dy * x))
    for tracing_mode in "real", "symbolic":
        graph = make_fx(lambda x, w: torch.autograd.grad(op(x, w).sum(), x), tracing_mode=tracing_mode)(leaf(), leaf())
        w = leaf()
        assert_close(graph(leaf(), w)[0], w)


@both_modes
def test_autocast_mends_the_types_of_a_kernels_arguments(mode):
    apply, x, weight = custom_op(MOD.apply, MOD.apply_backward), leaf(), torch.eye(3)

    def layers(x):
        narrow = twt.linear(x, weight)
        return apply(narrow), times(narrow, x), times(narrow, narrow)

    with torch.autocast("cpu", torch.bfloat16):
        found, narrow = mode(layers)(x), F.linear(x, weight)
    assert_close(found, (3 * narrow.float(), narrow * x, narrow * narrow))
    assert_close(torch.autograd.grad(found[0].sum(), x)[0], torch.full((3,), 3.0))


@pytest.mark.filterwarnings("error")
def test_a_users_own_rule_for_autocast_wins():
    op = custom_op(MOD.times)
    op.register_autocast("cpu", torch.float16)
    with torch.autocast("cpu", torch.bfloat16):
        assert op(torch.ones(3), torch.ones(3)).dtype == torch.float16


CHANGING_BACKWARDS = """
import sys, torch, tilewright as tw
from tilewright.torch import custom_op
GAIN = float(sys.argv[1])
mod = tw.compile(f'''
const GAIN = {GAIN}
kernel copy(x: f32[N]) -> (y: f32[N]):
    i = axis(N)
    y[i] = x[i]
kernel scale(dy: f32[N]) -> (dx: f32[N]):
    i = axis(N)
    dx[i] = dy[i] * GAIN
''')
scale = custom_op(mod.scale)
backwards = {
    "code": eval(f"lambda dy: dy * {GAIN}"),
    "closure": (lambda gain: lambda dy: dy * gain)(GAIN),
    "default": lambda dy, gain=GAIN: dy * gain,
    "global": lambda dy: dy * GAIN,
    "inner op": lambda dy: scale(dy),
}
functions = [custom_op(mod.copy, backward) for backward in backwards.values()]
kernel, own = custom_op(mod.copy, mod.scale), custom_op(mod.copy)
own.register_autograd(lambda ctx, dy: dy * GAIN)
for group in functions, [kernel], [own]:  # a graph for each, so that a miss for one hides no stale hit for another
    leaves = [torch.ones(3, requires_grad=True) for _ in group]
    sum(torch.compile(lambda leaves: [op(x) for op, x in zip(group, leaves)])(leaves)).sum().backward()
    print(*(x.grad[0].item() for x in leaves))
"""


@pytest.mark.slow
def test_a_changed_backward_is_not_taken_from_inductors_cache(tmp_path):
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TILEWRIGHT_BACKEND": "numpy"}
    for gain in "3.0", "5.0":
        printed = subprocess.check_output([sys.executable, "-c", CHANGING_BACKWARDS, gain], env=environment, text=True)
        assert printed.split() == [gain] * 7
