"""Whole graphs under `torch.compile(backend="tilewright")`, against eager PyTorch."""

import copy
import gc
import math
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import tilewright as tw
import tilewright.torch as twt
from tilewright.backends.c.runtime.bridge import CompiledRunner

pytestmark = pytest.mark.usefixtures("interpreter")


def compiled(function, dynamic=False, **options):
    options = {"strict": True, **options}
    return torch.compile(function, backend="tilewright", fullgraph=True, dynamic=dynamic, options=options)


def close(got, want):
    assert_close(got, want, rtol=1e-4, atol=1e-4, equal_nan=True)


def kernels(function, *args):
    """The kernels that a call runs, with "fused" for those that are generated."""
    with twt.report() as report:
        function(*args)
    return sorted(name.partition("_")[0] for name in report.kernels.elements())


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU6())
        self.second = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=2, bias=False), nn.BatchNorm2d(8))
        self.head = nn.Conv2d(16, 2, 1)
        for norm in (self.first[2], self.second[1]):
            norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2), nn.init.normal_(norm.weight)

    def forward(self, x):
        x = self.first(x)
        return self.head(torch.cat([x, F.silu(self.second(x) + x)], 1))


@torch.no_grad()
def test_a_frozen_network_is_only_its_convolutions():
    model, x = Block().eval(), torch.randn(2, 3, 8, 10)
    fast = compiled(model, freeze=True)
    close(fast(x), model(x))
    assert fast(x).stride() == model(x).stride()
    assert kernels(fast, x) == ["conv2d"] * 3


@torch.no_grad()
def test_frozen_weights_follow_a_new_state_and_are_freed_with_the_model():
    model, x = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4)).eval(), torch.randn(3, 5)
    fast = compiled(model, freeze=True)
    fast(x)
    model.load_state_dict({name: torch.rand(value.shape) for name, value in model.state_dict().items()})
    close(fast(x), model(x))
    weight = weakref.ref(model[0].weight.untyped_storage())
    del model, fast
    torch.compiler.reset()
    gc.collect()
    assert weight() is None


def test_frozen_weights_follow_a_fused_optimiser():
    model, x = nn.Linear(5, 4), torch.randn(3, 5)
    fast, optimiser = compiled(model, freeze=True), torch.optim.Adam(model.parameters(), 0.1, fused=True)
    for _ in range(2):
        with torch.no_grad():
            close(fast(x), model(x))
        model(x).sum().backward()
        optimiser.step()


def test_training_tracks_eager_pytorch_with_dropout_and_running_statistics():
    model, x = nn.Sequential(Block(), nn.Dropout(0.3), nn.MaxPool2d(2), nn.Flatten()), torch.randn(4, 3, 8, 8)
    twin, losses = copy.deepcopy(model), []
    for module, call in ((model, compiled(model)), (twin, twin)):
        torch.manual_seed(1)
        optimiser = torch.optim.SGD(module.parameters(), 0.1)
        for _ in range(2):
            optimiser.zero_grad()
            losses.append(F.cross_entropy(call(x), torch.arange(4)))
            losses[-1].backward()
            optimiser.step()
    close(losses[:2], losses[2:])
    close(model.state_dict(), twin.state_dict())


@torch.no_grad()
@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_layers_of_pytorch_are_taken_apart(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 12, 0.0, batch_first=True, norm_first=norm_first).eval()
    x, padding = torch.randn(2, 5, 8), torch.tensor([[False] * 5, [False] * 3 + [True] * 2])

    def f(x):
        return layer(x, src_key_padding_mask=padding), layer.self_attn(x, x, x, key_padding_mask=padding)

    close(compiled(f, freeze=True)(x), f(x))


def test_a_norm_and_its_neighbours_are_one_kernel_whose_source_loads():
    def f(x, y, gain):
        total = x + y
        return total, F.layer_norm(total.view(6, 8), (8,), gain).tanh()

    args = torch.randn(2, 3, 8), torch.randn(2, 3, 8), torch.randn(8)
    with twt.report() as report:
        close(compiled(f)(*args), f(*args))
    (name,) = report.kernels
    total, _ = getattr(tw.compile(report.source), name)(args[0].view(6, 8), args[1].view(6, 8), args[2])
    close(total, (args[0] + args[1]).view(6, 8))


def test_one_graph_serves_all_sizes():
    def f(x, past):
        heads = x.unflatten(-1, (2, -1)).transpose(1, 2)
        keys = torch.cat([past, heads], 2)
        mixed = F.scaled_dot_product_attention(heads, keys, keys).transpose(1, 2).flatten(2)
        return F.pad(mixed[:, 1::2], (0, 0, 1, 0)).flip(1) / x.shape[1], keys.roll(1, 2).mean(2), x.shape[1] + 1

    fast = compiled(f, dynamic=True)
    fast(torch.randn(3, 7, 8), torch.randn(3, 2, 5, 4))
    with torch.compiler.set_stance("fail_on_recompile"):
        for batch, length, past in ((2, 6, 9), (5, 11, 2)):
            args = torch.randn(batch, length, 8), torch.randn(batch, 2, past, 4)
            close(fast(*args), f(*args))


def test_gradients_for_images_of_any_size():
    model = nn.Sequential(nn.Conv2d(2, 8, 3, 2), nn.GroupNorm(2, 8), nn.AvgPool2d(2), nn.Upsample(scale_factor=2))
    fast = compiled(model, dynamic=True)
    for shape in ((3, 2, 11, 14), (4, 2, 16, 13)):
        x = torch.randn(shape, requires_grad=True)
        close(*(torch.autograd.grad(call(x).sin().sum(), [x, *model.parameters()]) for call in (fast, model)))


def test_results_keep_the_channels_last():
    def f(x, weight):
        pooled = F.max_pool2d(x, 3, 2, 1), F.interpolate(x, scale_factor=2.0, mode="bilinear")
        return *pooled, F.group_norm(x, 2), x.roll(1, 1), F.conv_transpose2d(x, weight, weight[0, :, 0, 0], (2, 3))

    args = torch.randn(2, 8, 5, 6).to(memory_format=torch.channels_last), torch.randn(8, 3, 2, 3)
    assert_close(compiled(f)(*args), f(*args), rtol=1e-4, atol=1e-4, check_stride=True)


def test_results_alias_what_they_do_in_eager_pytorch():
    def f(x):
        y = x + 1
        x[0].zero_()
        return y, y.T[1:], y.clone(), x[1], x.clone()

    x = torch.randn(3, 4)
    got, want = compiled(f)(ours := x.clone()), f(theirs := x.clone())
    for results, given in ((got, ours), (want, theirs)):
        results[0].mul_(2), given.add_(1)
    close((*got, ours), (*want, theirs))


def test_a_cache_is_updated_in_place_unless_its_old_values_are_needed():
    def f(keys, values, position, new):
        before = values * 2
        keys.index_copy_(1, position, new)
        values[:, position] = new
        return keys.sum(1), before

    caches = torch.randn(2, 9, 4), torch.randn(2, 9, 4)
    ours, theirs, fast = copy.deepcopy(caches), copy.deepcopy(caches), compiled(f)
    for at in (3, 5):
        step = torch.tensor([at]), torch.randn(2, 1, 4)
        close((fast(*ours, *step), ours), (f(*theirs, *step), theirs))
    assert len(kernels(fast, *ours, *step)) == 4  # the two updates, the sum, and the doubling with one copy


def test_a_long_chain_of_operators():
    def f(x):
        for step in range(300):
            x = x.sin() if step % 50 else x * x
        return x

    close(compiled(f)(x := torch.rand(3)), f(x))


@torch.inference_mode()
def test_one_frozen_matrix_serves_a_batch_of_products():
    layer, x = nn.Linear(5, 4), torch.randn(3, 2, 5).transpose(0, 1)
    fast = compiled(lambda x: layer(x).relu(), freeze=True)
    close(fast(x), layer(x).relu())
    assert kernels(fast, x) == ["linear"]


@torch.no_grad()
def test_a_weight_that_is_applied_many_times_is_packed_once(monkeypatch):
    cell, steps, packed = nn.GRUCell(4, 6), torch.randn(3, 2, 4), []
    prepack = tw.ops.prepack_linear
    monkeypatch.setattr(tw.ops, "prepack_linear", lambda weight: packed.append(weight) or prepack(weight))

    def f(steps):
        return cell(steps[2], cell(steps[1], cell(steps[0])))

    close(compiled(f, freeze=True)(steps), f(steps))
    assert len(packed) == 2


def test_promotion_special_values_and_empty_tensors():
    def f(small, half, scalar, empty):
        odd = torch.tensor([math.nan, -math.inf, -0.0, 1.5])
        promoted = (
            small + 200,
            small * scalar,
            small / 2,
            half * scalar,
            half * 0.1 + half,
            small > 2.5,
            (small > 1) + True,
        )
        special = odd.relu(), odd.amax(), odd.argmin(), odd.clamp(0, 1), 1 / odd.fmod(2), odd.sign(), odd.bool()
        widened = half.float()[None] @ half.float()[:, None] * 0
        return (
            *promoted,
            *special,
            widened,
            empty.sum(0),
            empty.mean(0),
            empty @ torch.ones(3, 2),
            empty.T @ empty,
            empty.prod(),
        )

    args = (
        torch.arange(98, 102, dtype=torch.uint8),
        torch.randn(4).bfloat16(),
        torch.tensor(1.5).double(),
        torch.ones(0, 3),
    )
    assert_close(compiled(f)(*args), f(*args), rtol=0, atol=0, equal_nan=True)


def test_narrow_integers_wrap_before_what_is_fused_with_them():
    def f(x):
        signed = x.to(torch.int8)
        reduced = x.sum(1, keepdim=True, dtype=torch.uint8) > x, signed.prod(1, dtype=torch.int8).float()
        return *reduced, (x @ x.T) // 2, (signed @ signed.T).relu()

    x = torch.tensor([[200, 100, 7], [3, 250, 9]], dtype=torch.uint8)
    close(compiled(f)(x), f(x))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_truncated_division_of_the_least_integer(dtype):
    def f(a, b):
        return a.fmod(b), a.div(b, rounding_mode="trunc")

    values = torch.tensor([torch.iinfo(dtype).min, -7, 7, 10], dtype=dtype)
    assert_close(compiled(f)(values[:, None], values), f(values[:, None], values))


def test_a_scale_with_no_axes_need_not_fit_in_f16():
    def f(x, scale):
        return x * scale, x / scale

    args = torch.tensor([1e-3, -0.5, 100]).half(), torch.tensor(65536.0)
    assert_close(compiled(f)(*args), f(*args), rtol=0, atol=0)


def test_a_reshaped_empty_tensor_is_never_read():
    def f(x):
        y = x.reshape(0, 3) + 1
        return x.reshape(0, 3).sum(0), y.prod(0), y * 2

    close(compiled(f)(x := torch.ones(3, 0)), f(x))


def test_a_condition_on_sizes_is_an_operand():
    fast = compiled(lambda x: x * (x.shape[0] > 4), dynamic=True)
    assert [fast(torch.ones(size)).sum() for size in (3, 5)] == [0, 5]


def test_as_strided_sees_the_gaps_that_a_scatter_keeps():
    def f(x):
        return torch.slice_scatter(x[:, ::2], x[:1, :2] * 2, 0, 0, 1).as_strided((3,), (1,)) + 1

    close(compiled(f, strict=False)(x := torch.randn(3, 4)), f(x))


def test_as_strided_counts_from_the_start_of_the_storage_that_a_scatter_keeps():
    def f(x):
        once = torch.slice_scatter(x[1:], x[:1] * 2, 0, 0, 1)
        twice = torch.select_scatter(torch.diagonal_scatter(x, x[0]), x[2], 0, 1)
        return once.as_strided((3,), (1,), 9) + 1, twice.as_strided((3,), (1,), 3) + 1

    close(compiled(f, strict=False)(x := torch.randn(5, 4)[1:]), f(x))


def test_dropout_draws_its_mask_in_the_order_of_memory():
    def f(x):
        return F.dropout(x), F.dropout(x.transpose(0, 2)[::2])

    x, results = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last), []
    for call in (compiled(f), f):
        torch.manual_seed(1)
        results.append(call(x))
    close(*results)


def test_a_checkpoint_draws_the_same_mask_again():
    def f(x):
        return checkpoint(lambda y: F.dropout(y.sin()) * torch.rand(y.shape), x, use_reentrant=False)

    x, results = torch.randn(3, 4, requires_grad=True), []
    for call in (compiled(f), f):
        torch.manual_seed(1)
        results.append((y := call(x), *torch.autograd.grad(y.sum(), x)))
    close(*results)


@torch.no_grad()
def test_what_follows_in_a_wider_type_is_not_folded_into_the_weights():
    layer, x = nn.Linear(4, 3).half(), torch.randn(2, 4).half()

    def f(x):
        return (layer(x) * 2).float() * 1e6

    assert_close(compiled(f, freeze=True)(x), f(x), rtol=0, atol=1e4)


@torch.no_grad()
@pytest.mark.parametrize(
    ("dtype", "weight", "scale", "x"),
    [
        (torch.float32, 1, math.inf, 1),
        (torch.float32, 1, 1e37, 100),
        (torch.float16, 100, 1000, 1e-3),
        (torch.float16, 1e-4, 1e-4, 3e4),
        (torch.float16, 1e-3, 1e-4, 3e4),
    ],
)
def test_a_scale_that_the_weights_cannot_hold_is_not_folded(dtype, weight, scale, x):
    weights = nn.Parameter(torch.tensor([[1, -0.75], [-1, 0]], dtype=dtype) * weight)
    scales, x = nn.Parameter(torch.ones(2, dtype=dtype)), torch.full((1, 2), x, dtype=dtype)

    def f(x):
        return F.linear(x, weights) * scales

    fast = compiled(f, freeze=True)
    for _ in range(2):  # the first scales can be folded
        assert_close(fast(x), f(x), rtol=5e-3, atol=0)
        scales.fill_(scale)


@torch.no_grad()
def test_a_batch_norm_with_no_variance_is_not_folded():
    conv, x = nn.Conv2d(2, 2, 3), torch.randn(1, 2, 4, 4)

    def f(x):
        return (conv(x) - conv.bias[:, None, None]) / torch.zeros(2, 1, 1).sqrt()

    close(compiled(f, freeze=True)(x), f(x))


def test_an_index_from_a_padded_tensor_is_checked():
    with pytest.raises(IndexError, match="9"):
        compiled(lambda x, ids: x.gather(0, F.pad(ids, (1, 0))))(torch.ones(4), torch.tensor([1, 9]))


def test_a_bad_index_or_divisor_raises_what_pytorch_raises(backend):
    fast = compiled(lambda x, ids: (x.exp()[ids].sum(), 6 // ids))
    x = torch.zeros(4)
    with pytest.raises(IndexError, match="4") as caught:
        fast(x, torch.tensor([1, 4]))
    assert isinstance(caught.value, tw.BoundsError)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        fast(x, torch.tensor([1, 0]))
    assert fast(x, torch.tensor([1, -4]))[0] == 2


def test_the_report_lists_what_ran_in_pytorch():
    def f(x):
        found = x.tanh().nonzero()
        return torch.fft.rfft(x * 2).abs() + 1, found * 3, x * found.sum().item()

    x = torch.randn(4, 6)
    with twt.report() as report:
        close(compiled(f, strict=False)(x), f(x))
    assert {"aten._fft_r2c.default", "aten.nonzero.default"} <= set(report.in_pytorch)
    assert 0 < sum(report.in_pytorch.values()) < 1 and "PyTorch: aten.nonzero" in str(report)


def test_a_misspelt_option_is_refused():
    with pytest.raises(Exception, match="freeze"):
        compiled(torch.sin, frozen=True)(torch.ones(2))


@torch.no_grad()
def test_under_autocast_products_take_bf16():
    model, x = Block().eval(), torch.randn(2, 3, 8, 10)
    with torch.autocast("cpu"):
        fast = compiled(model, freeze=True)
        assert_close(fast(x), model(x), rtol=0.05, atol=0.05)
        assert kernels(fast, x) == ["conv2d"] * 3 + ["fused"]


@torch.no_grad()
def test_in_c_a_run_is_one_call_which_threads_may_share(monkeypatch):
    model = nn.Sequential(*(layer for _ in range(3) for layer in (nn.Linear(40, 40), nn.GELU(), nn.LayerNorm(40))))
    fast, batches, calls = compiled(model), torch.randn(8, 70, 40), []
    with tw.backend("c"):
        fast(batches[0])
        call = CompiledRunner.__call__
        monkeypatch.setattr(CompiledRunner, "__call__", lambda *args: calls.append(call(*args)))
        with twt.report() as report:
            fast(batches[0])
    assert len(calls) == 1 and list(report.kernels.values()) == [3, 3]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(torch.no_grad(fast), batches))
    close(torch.stack(results), model(batches))


@pytest.mark.slow
def test_a_second_process_compiles_nothing(tmp_path):
    script = """if True:
        import sys, torch
        model = torch.nn.TransformerEncoderLayer(32, 4, 64, 0.0)
        torch.compile(model, backend="tilewright")(torch.ones(9, 2, 32)).sum().backward()
        print(*(f"tilewright.backends.c.{name}" in sys.modules for name in ("pipeline", "runtime.run_compiler")))
    """
    outputs = []
    for seed in "12":
        environment = os.environ | {"TILEWRIGHT_CACHE_DIR": str(tmp_path), "PYTHONHASHSEED": seed}
        outputs.append(subprocess.check_output([sys.executable, "-c", script], env=environment, text=True))
    assert outputs == ["True True\n", "False False\n"]
