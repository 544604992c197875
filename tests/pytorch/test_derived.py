"""Ops with derived gradients: a user's kernels, and the library on the sample inputs of PyTorch's own tests."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import tilewright as tw
import tilewright.torch as twt
from tilewright import ops

ROWS = tw.load(Path(__file__).parents[1] / "programs" / "rows.tile", lazy=True)
MOD = tw.compile("""
kernel gated[T: float](x: T[*B, C], gain: T[C] | None = None, by: T = 2, act: fn = tanh) -> (y: T[*B, C], at: i64[*B]):
    parallel b in tiles(B):
        c = axis(C)
        v = act(x[b, c]) * by
        if gain is not None:
            v *= gain[c]
        y[b, c] = v
        at[b] = argmax(v, c)

kernel same(x: f32[N]) -> (y: f32[N]):
    y = x

kernel seven_times(dy: f32[N]) -> (dx: f32[N]):
    i = axis(N)
    dx[i] = 7 * dy[i]
""")
gated = twt.custom_op(MOD.gated)
NOT_DIFFERENTIABLE = ("_grad", "_shape", "prepack_", "quantize_")
NAMES = [name for name in ops.__all__ if not any(word in name for word in NOT_DIFFERENTIABLE)]


def leaves(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def ours(x, gain):
    return gated(x, gain, by=3.0)[0].sin().sum()


def theirs(x, gain):
    return (x.tanh() * 3 * gain).sin().sum()


def test_a_kernel_trains_with_no_backward(backend):
    x, gain = leaves((3, 2, 4), (4,))
    for _ in range(4):  # later calls repeat a recording
        torch.autograd.grad(ours(x.mT.contiguous().mT, gain), (x, gain))
    assert_close(
        torch.autograd.grad(ours(x.mT.contiguous().mT, gain), (x, gain)),
        torch.autograd.grad(theirs(x, gain), (x, gain)),
    )


def test_it_has_second_derivatives_and_passes_opcheck(interpreter):
    x, gain = leaves((3, 4), (4,))
    assert torch.autograd.gradgradcheck(lambda *inputs: gated(*inputs)[0], (x, gain))
    assert torch.autograd.gradcheck(lambda x: gated(x, act="sin")[0], (x,))
    torch.library.opcheck(gated, (x.T.detach().requires_grad_(), None, 1.5))


TRANSFORMS = {
    "grad": lambda f: torch.func.grad(f, (0, 1)),
    "vmap of grad": lambda f: torch.vmap(torch.func.grad(f, (0, 1)), (0, None)),
    "grad of vmap": lambda f: torch.func.grad(lambda x, gain: torch.vmap(f, (0, None))(x, gain).sum(), (0, 1)),
    "jacrev twice": lambda f: torch.func.jacrev(torch.func.jacrev(f, 1)),
    "compiled grad": lambda f: torch.compile(torch.func.grad(f, (0, 1)), backend="aot_eager", fullgraph=True),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_of_torch_func(interpreter, name):
    inputs = [one.detach() for one in leaves((2, 3, 4), (4,))]
    assert_close(TRANSFORMS[name](ours)(*inputs), TRANSFORMS[name](theirs)(*inputs))


def network(library, image, filters, gain, table, labels):
    x = library.conv2d(image, filters, padding=1)
    x = library.relu(library.batch_norm(x, None, None, gain, training=True))
    x = library.interpolate(
        library.avg_pool2d(library.pad(x, (1, 1, 0, 2), "reflect"), 2), scale_factor=2, mode="bicubic"
    )
    x = library.layer_norm(library.adaptive_avg_pool2d(x, 2).flatten(2), (4,))
    x = (torch if library is F else library).add(x, library.embedding(labels[:, None], table), alpha=2)
    x = library.gelu(library.scaled_dot_product_attention(x, x, x, is_causal=True), approximate="tanh")
    return library.cross_entropy((torch if library is F else library).sort(x.flatten(1)).values, labels)


@pytest.mark.parametrize("how", ["compile", pytest.param("dynamic", marks=pytest.mark.slow), "func.grad"])
def test_the_library_compiles_and_transforms(interpreter, how):
    inputs, labels = leaves((2, 2, 5, 6), (3, 2, 3, 3), (3,), (7, 4)), torch.tensor([6, 1])
    expected = torch.autograd.grad(network(F, *inputs, labels), inputs)
    if how == "func.grad":
        found = torch.func.grad(lambda *inputs: network(twt, *inputs, labels), (0, 1, 2, 3))(*inputs)
    else:
        options = {"backend": "aot_eager", "fullgraph": True, "dynamic": how == "dynamic"}
        found = torch.autograd.grad(
            torch.compile(lambda *given: network(twt, *given), **options)(*inputs, labels), inputs
        )
    assert_close(found, expected)


@pytest.mark.slow
def test_inductor_compiles_a_derived_gradient():
    x, gain = leaves((3, 2, 4), (4,))
    expected = torch.autograd.grad(theirs(x.mT.contiguous().mT, gain), (x, gain))
    compiled = torch.compile(lambda x, gain: ours(x.mT.contiguous().mT, gain), fullgraph=True)
    assert_close(torch.autograd.grad(compiled(x, gain), (x, gain)), expected)


def test_dropout_drops_the_same_elements_in_both_directions(backend):
    [x] = leaves((200,))
    torch.manual_seed(1)
    y, other = twt.dropout(x, 0.25), twt.dropout(x, 0.25)
    assert_close(torch.autograd.grad(y.sum(), x)[0], (y != 0) / torch.tensor(0.75, dtype=x.dtype))
    torch.manual_seed(1)
    assert torch.equal(twt.dropout(x, 0.25), y) and not torch.equal(y, other)
    assert torch.equal(twt.dropout(x, seed=2**64 - 1), ops.dropout(x.detach(), seed=2**64 - 1))


def test_attention_with_dropout_has_a_gradient(interpreter):
    def attend(*inputs):
        return twt.scaled_dot_product_attention(*inputs, dropout_p=0.3, seed=5)

    assert torch.autograd.gradcheck(attend, leaves((2, 5, 3), (2, 4, 3), (2, 4, 2), (5, 4)), fast_mode=True)


@pytest.mark.parametrize("compiled", [False, True])
def test_linear_takes_packed_weights(interpreter, compiled):
    x, weight, bias = (one.detach().float().requires_grad_() for one in leaves((2, 3, 32), (5, 32), (5,)))
    linear = torch.compile(twt.linear, backend="aot_eager") if compiled else twt.linear
    packed, quantized = ops.prepack_linear(weight.detach()), ops.quantize_linear(weight.detach())
    with torch.autocast("cpu"):
        y = linear(x, packed, bias)
    expected = F.linear(x, weight, bias)
    assert_close((y, *torch.autograd.grad(y, (x, bias), y)), (expected, *torch.autograd.grad(expected, (x, bias), y)))
    assert torch.autograd.grad(linear(x.detach(), quantized, bias).sum(), bias)[0].tolist() == [6] * 5
    with pytest.raises(tw.TileTypeError, match="quantised"):
        linear(x, quantized)


@cache
def database():
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db


def samples(name):
    torch.manual_seed(0)
    for info in database():
        if info.name.removeprefix("nn.functional.") == name and info.supports_dtype(torch.float64, "cpu"):
            for sample in info.sample_inputs("cpu", torch.float64, requires_grad=True):
                arguments = [sample.input, *sample.args][:: -1 if name == "embedding" else 1]
                options = {key: value for key, value in sample.kwargs.items() if key != "return_indices"}
                if not options.get("dropout_p") and (name != "dropout" or not options.get("training", True)):
                    yield arguments, options


def outcome(function, arguments, options):
    """The result, the gradients, and the arguments afterwards."""

    def copied(value):
        return value.detach().clone().requires_grad_(value.requires_grad) if torch.is_tensor(value) else value

    arguments, options = [copied(one) for one in arguments], {key: copied(one) for key, one in options.items()}
    tensors = [one for one in (*arguments, *options.values()) if torch.is_tensor(one)]
    result = function(*arguments, **options)
    result = result[0] if isinstance(result, tuple) else result
    dy = torch.from_numpy(np.asarray(np.random.default_rng(0).standard_normal(result.shape))).to(result.dtype)
    wanted = [one for one in tensors if one.requires_grad]
    gradients = torch.autograd.grad(result, wanted, dy, allow_unused=True, materialize_grads=True)
    return result, [one.to_dense() for one in gradients], tensors


def check_samples(name, most):
    cases = list(samples(name))
    assert cases
    for arguments, options in cases[:: len(cases) // most | 1]:  # an odd step does not fall in with the options' period
        found = outcome(getattr(twt, name), arguments, options)
        expected = outcome(getattr(F, name, None) or getattr(torch, name), arguments, options)
        description = f"{name} {[getattr(one, 'shape', one) for one in arguments]} {options}"
        assert_close(found, expected, equal_nan=True, msg=lambda text, case=description: f"{case}: {text}")


@pytest.mark.parametrize("name", NAMES)
def test_some_of_pytorchs_samples(interpreter, name):
    check_samples(name, most=2)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_pytorchs_samples(backend, name):
    check_samples(name, most=300 if backend == "numpy" else 8)


def test_gradients_for_each_sample_of_a_batch(interpreter):
    def loss(library, filters, weight, image):
        features = library.softmax(library.conv2d(image, filters, padding=1), dim=0)
        return library.linear(library.max_pool2d(features, 2).flatten(), weight).square().sum()

    inputs = [one.detach() for one in leaves((3, 2, 3, 3), (2, 12), (4, 2, 4, 4))]
    found, expected = (
        torch.vmap(torch.func.grad(loss, (1, 2)), (None, None, None, 0))(library, *inputs) for library in (twt, F)
    )
    assert_close(found, expected)


@pytest.mark.parametrize("backward", [lambda x, dy: 7 * dy, MOD.seven_times])
def test_a_hand_written_backward_serves_torch_func(interpreter, backward):
    op = twt.custom_op(MOD.same, backward)
    assert torch.vmap(torch.func.grad(lambda x: op(x).sum()))(torch.ones(2, 3)).tolist() == [[7] * 3] * 2
