import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import tilewright as tw
from tilewright.torch import custom_op

MOD = tw.compile('''
fn square(v):
    return v * v

kernel scale[T: float](x: T[*B, C], gain: T[C], bias: T[C] | None = None, by: T = 1.5) -> (y: T[*B, C]):
    """Scales each column."""
    parallel b in tiles(B), c in tiles(C):
        v = x[b, c] * gain[c] * by
        if bias is not None:
            v += bias[c]
        y[b, c] = v

kernel scale_backward[T: float](
    dy: T[*B, C], x: T[*B, C], gain: T[C], by: T
) -> (dx: T[*B, C], grad_gain: T[C], dbias: T[C]):
    parallel c in tiles(C):
        b = axis(B)
        dx[b, c] = dy[b, c] * gain[c] * by
        grad_gain[c] = sum(dy[b, c] * x[b, c] * by, b)
        dbias[c] = sum(dy[b, c], b)

kernel pool[L: layout(n, c, h, w)](
    x: f32[N, C, H, W] in L, size: const int = 2, skip: int = 0, flip: const bool = False
) -> (y: f32[N, C, P = H // size, Q = maximum(W - skip, 0)] in L, total: f32[]):
    n = axis(N)
    c = axis(C)
    for p in range(P):
        q = axis(Q)
        r = axis(size)
        y[n, c, p, q] = sum(x[n, c, p * size + r, q + skip], r) * (1 - 2 * flip)
    h = axis(H)
    w = axis(W)
    total[] = sum(x[n, c, h, w], n, c, h, w)

kernel double[L: layout(n, c)](x: f32[N, C] in L) -> (y: f32[N, C] in L):
    parallel n in tiles(N), c in tiles(C):
        y[n, c] = 2 * x[n, c]

kernel double_backward(dy: f32[N, C] in ColMajor) -> (dx: f32[N, C]):
    parallel n in tiles(N), c in tiles(C):
        dx[n, c] = 2 * dy[n, c]

kernel accumulate(mut total: f32[N], x: f32[N], lambda: f32 = inf, activation: fn = identity):
    parallel i in tiles(N):
        total[i] += minimum(activation(x[i]), lambda)

kernel swap(mut state: i64[N], step: int = 1, x: i64[2 * N]) -> (old: i64[N]):
    i = axis(N)
    old[i] = state[i]
    state[i] = x[2 * i] + step

kernel powers(x: f32[N]) -> (y: f32[1 << N]):
    i = axis(1 << N)
    y[i] = f32(i)

fn windows(size, taps):
    padded = size + 2
    return padded - taps + 1

kernel slide(x: f32[N], taps: i32) -> (y: f32[M = where(N > 3 and taps > 0, windows(N, taps), 1)]):
    i = axis(M)
    y[i] = f32(i)

kernel count(n: int) -> (y: i64[n]):
    i = axis(n)
    y[i] = i

kernel blocked(x: f32[N, C, H, W]) -> (y: f32[N, C, H, W] in nChw8c):
    y = relayout(x, nChw8c)
''')
pytestmark = pytest.mark.usefixtures("interpreter")

scale = custom_op(MOD.scale, backward=MOD.scale_backward)
pool = custom_op(MOD.pool)
accumulate = custom_op(MOD.accumulate)
swap = custom_op(MOD.swap)


def leaves(*shapes, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def reference_pool(x, size=2, skip=0):
    return F.avg_pool2d(x[..., skip:], (size, 1)) * size, x.sum()


CASES = {
    "gradients": lambda: (scale, leaves((2, 3, 4), 4, 4), {"by": 0.5}),
    "no optional": lambda: (scale, leaves((4,), 4, dtype=torch.bfloat16), {}),
    "channels last": lambda: (pool, [torch.randn(2, 7, 5, 3).permute(0, 3, 1, 2), 3, 1, True], {}),
    "mut": lambda: (accumulate, [torch.randn(5), torch.randn(5)], {"activation": "tanh"}),
    "mut and output": lambda: (swap, [torch.arange(3), 2, torch.arange(6)], {}),
    "no formula": lambda: (custom_op(MOD.powers), [torch.randn(3)], {}),
    "no tensor": lambda: (custom_op(MOD.count), [4], {}),
}


@pytest.mark.parametrize("case", CASES)
def test_opcheck(case):
    op, args, kwargs = CASES[case]()
    assert set(torch.library.opcheck(op, tuple(args), kwargs).values()) == {"SUCCESS"}


def test_gradients_come_from_the_backward_kernel(backend):
    assert torch.autograd.gradcheck(scale, leaves((3, 4), 4, 4, dtype=torch.float64))
    assert torch.autograd.gradcheck(lambda x, gain: scale(x, gain, by=-2), leaves((3, 4), 4, dtype=torch.float64))


def test_backward_may_be_a_python_function():
    op = custom_op(MOD.scale, lambda grad_y, y, gain, by: (grad_y * gain * by, (grad_y * y / gain).sum(0)))
    assert torch.autograd.gradcheck(op, leaves((3, 4), 4, dtype=torch.float64))
    torch.library.opcheck(op, tuple(leaves((3, 4), 4)))


def test_a_gradient_is_brought_into_its_outputs_layout():
    x = torch.randn(4, 3).T.requires_grad_()
    custom_op(MOD.double, MOD.double_backward)(x).sum().backward()
    assert_close(x.grad, torch.full((3, 4), 2.0))


@pytest.mark.slow
def test_inductor_compiles_both_directions_and_mutation():
    def step(x, gain, image, total, scale, pool, accumulate):
        accumulate(total, gain.detach())
        pooled, whole = pool(image * 2)
        return (scale(x.sin(), gain) * total).sum() + (pooled + 1).square().sum() + whole

    def run(function, *ops):
        torch.manual_seed(1)
        (x, gain), total = leaves((3, 4), 4), torch.ones(4)
        loss = function(x, gain, torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last), total, *ops)
        return loss, total, *torch.autograd.grad(loss, (x, gain))

    with tw.backend("c"):
        found = run(torch.compile(step, fullgraph=True), scale, pool, accumulate)
    assert_close(found, run(step, lambda x, gain: x * gain * 1.5, reference_pool, torch.Tensor.add_))


def test_one_graph_serves_every_size():
    counter = CompileCounterWithBackend("aot_eager")

    @torch.compile(backend=counter, fullgraph=True, dynamic=True)
    def compiled(x, skip):
        y, total = pool(x, 2, skip)
        return y.flatten(1) + y.shape[2] * y.shape[3], total

    for shape, skip in ((2, 3, 7, 9), 2), ((4, 5, 12, 8), 3), ((3, 2, 9, 6), 4):
        x = torch.randn(shape)
        y, total = reference_pool(x, 2, skip)
        assert_close(compiled(x, skip), (y.flatten(1) + y.shape[2] * y.shape[3], total))
    assert counter.frame_count == 1


def test_a_size_may_use_conditions_fns_and_narrow_integers():
    slide, counter = custom_op(MOD.slide), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda x, taps: slide(x, taps).shape[0], backend=counter, fullgraph=True, dynamic=True)
    assert [compiled(torch.ones(size), taps) for size, taps in [(9, 3), (12, 4), (3, 2)]] == [9, 11, 1]
    assert counter.frame_count == 2


def test_a_size_that_symbols_cannot_express_is_traced_for_each_value():
    powers = custom_op(MOD.powers)
    compiled = torch.compile(lambda x: powers(x) + len(powers(x)), backend="aot_eager", fullgraph=True, dynamic=True)
    for size in (2, 3):
        assert_close(compiled(torch.ones(size)), torch.arange(2.0**size) + 2**size)


def test_sizes_may_depend_on_data():
    def positive_rows(x, gain):
        return scale(x[x[:, 0] > 0], gain)

    x, gain = torch.randn(9, 4), torch.randn(4)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        found = torch.compile(positive_rows, backend="aot_eager", fullgraph=True)(x, gain)
    assert_close(found, x[x[:, 0] > 0] * gain * 1.5)


def test_meta_tensors_give_shapes_and_the_kernels_own_errors():
    y, total = pool(torch.empty(2, 3, 9, 5, device="meta").to(memory_format=torch.channels_last), 4)
    assert (y.shape, y.stride(), y.device.type, total.shape) == ((2, 3, 2, 5), (30, 1, 15, 3), "meta", ())
    with pytest.raises(tw.ShapeError, match="one size for C"):
        scale(torch.empty(2, 3, device="meta"), torch.empty(4, device="meta"))


def test_fixed_arguments_and_python_keywords():
    total = torch.zeros(3)
    custom_op(MOD.accumulate, activation=MOD.square)(total, torch.arange(3.0), lambda_=3)
    custom_op(MOD.accumulate, activation=tw.ops.relu, lambda_=0.5)(total, torch.arange(3.0) - 1)
    assert total.tolist() == [0, 1, 3.5]


def test_registering_again_leaves_the_first_op_alone():
    first, second = (custom_op(MOD.double, lambda dy, k=k: k * dy) for k in (2, 3))
    [x] = leaves((1, 1))
    assert [torch.autograd.grad(op(x).sum(), x)[0].item() for op in (first, second)] == [2, 3]


@pytest.mark.parametrize(
    "mistake, error, text",
    [
        (lambda: custom_op(MOD.square), tw.TileTypeError, "takes a kernel"),
        (lambda: custom_op(MOD.scale, 3), tw.TileTypeError, "kernel or a function"),
        (lambda: custom_op(MOD.scale, lambda ctx, dy: dy), tw.TileTypeError, "takes ctx.*\n.*matched by name"),
        (lambda: custom_op(MOD.double, MOD.double), tw.TileTypeError, "returns y, which names no gradient"),
        (lambda: custom_op(MOD.accumulate, lambda x: x), tw.TileTypeError, "changes total in place"),
        (lambda: custom_op(MOD.scale, bye=1), tw.TileTypeError, "did you mean `by`"),
        (lambda: custom_op(MOD.scale, gain=torch.ones(2)), tw.TileTypeError, "cannot be fixed"),
        (lambda: custom_op(MOD.accumulate, activation=torch.relu), tw.TileTypeError, "must be a fn"),
        (lambda: custom_op(MOD.blocked)(torch.ones(1, 1, 1, 1)), tw.LayoutError, "stored in blocks"),
        (lambda: custom_op(MOD.blocked)(torch.ones(1, 1, 1, 1, device="meta")), tw.LayoutError, "stored in blocks"),
        (
            lambda: custom_op(MOD.double, lambda dy: (dy, dy))(*leaves((2, 2))).sum().backward(),
            tw.TileTypeError,
            "returned 2 gradients",
        ),
    ],
)
def test_mistakes(mistake, error, text):
    with pytest.raises(error, match=text):
        mistake()
