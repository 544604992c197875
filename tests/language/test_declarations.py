"""What stands at the top level of a file, and kernel signatures."""

import numpy as np
import pytest
from language.support import close, floats, kernel, module, same, scattered, softmax, whole

import tilewright as tw

pytestmark = pytest.mark.usefixtures("backend")


def test_constants_and_tables():
    transform = kernel("""
        const BLOCK = 3 * 2  # a comment
        const HALF = 1 / 2
        const BT = [[1, 0, -1], [0.5, -1, 2]]
        const PRIMES = [2, 3, 5, 7, 11]
        kernel transform(x: f32[N, 3], picks: i32[N]) -> (y: f32[N, 2], z: i64[N], w: f32[N]):
            '''A docstring.'''
            parallel n in tiles(N, BLOCK):
                a, b = axis(2), axis(3)
                y[n, a] = dot(BT[a, b], x[n, b], b) * HALF
                z[n] = PRIMES[picks[n]] + (PRIMES[picks[n] + 2] else -1)
                for r in range(2):
                    w[n] += BT[r, 2] * x[n, r]
    """)
    primes = np.array([2, 3, 5, 7, 11, -1, -1])
    for n in (7, 1001):
        x, picks = whole(n, 3), np.arange(n, dtype=np.int32) % 5
        y, z, w = transform(x, picks)
        same(y, x @ np.array([[1, 0, -1], [0.5, -1, 2]]).T / 2)
        same(z, primes[picks] + primes[picks + 2])
        same(w, 2 * x[:, 1] - x[:, 0])
    with pytest.raises(tw.BoundsError):
        transform(x, picks + 1)


def test_fns_take_scalars_tiles_axes_and_tensors_and_return_tuples():
    spread = kernel("""
        fn extremes(v, over):
            return min(v, over), max(v, over)
        fn row(t, r, c): return t[r, c]
        fn width(t, r, c, scale):
            low, high = extremes(row(t, r, c), c)
            return (high - low) * scale
        kernel spread(x: f32[R, C]) -> (y: f32[R]):
            parallel r in tiles(R):
                y[r] = width(x, r, axis(C), 2)
    """)
    x = floats(70, 37)
    same(spread(x), np.ptp(x, axis=1) * 2)


def test_user_names_shadow_builtins():
    shadow = kernel("""
        fn exp(v): return v + 1
        kernel shadow(max: f32[N], sum: f32) -> (abs: f32[N]):
            dot = axis(N)
            floor = exp(max[dot])
            abs[dot] = floor * sum
    """)
    same(shadow(whole(9), 3), (whole(9) + 1) * 3)


def test_imports_come_from_beside_the_file(tmp_path):
    (tmp_path / "helpers.tile").write_text(
        "const STEP = 3\nlayout Pairs(r, c) = [c // 2, r, c % 2]\nfn bump(v): return v + STEP\n"
        "kernel twice(x: f32[R, C]) -> (y: f32[R, C] in Pairs):\n"
        "    r, c = axis(R), axis(C)\n    y[r, c] = 2 * x[r, c]\n"
    )
    (tmp_path / "main.tile").write_text(
        "from helpers import STEP, bump, twice\nkernel run(x: f32[R, C]) -> (y: f32[R, C]):\n"
        "    t = twice(x)\n    r, c = axis(R), axis(C)\n    y[r, c] = bump(t[r, c]) * STEP\n"
    )
    same(tw.load(tmp_path / "main.tile").run(whole(3, 5)), (2 * whole(3, 5) + 3) * 3)


def test_linear_sizes_are_solved_in_any_order():
    solve = kernel("""
        kernel solve(x: f32[3, 2 * H, R + 1, KV * G], z: f32[G + extra], extra: int) -> (
            y: i64[4], d: f32[P = H * R - 1, P + KV]
        ):
            y[0] = H
            y[1] = R
            y[2] = KV
            y[3] = G
    """)
    y, d = solve(floats(3, 8, 6, 14), floats(5), 3)
    same(y, [4, 5, 7, 2])
    same(d, np.zeros((19, 26)))
    wrong = [
        ((2, 8, 6, 14), 5, 3),  # not 3
        ((3, 7, 6, 14), 5, 3),  # a remainder
        ((3, 8, 0, 14), 5, 3),  # R < 0
        ((3, 8, 6, 14), 3, 3),  # a zero divisor
        ((3, 8, 1, 14), 5, 3),  # P < 0
    ]
    for shape, size, extra in wrong:
        with pytest.raises(tw.ShapeError):
            solve(floats(*shape), floats(size), extra)


def test_a_size_that_overflows():
    with pytest.raises(tw.ShapeError):
        kernel("kernel big(n: int) -> (y: f32[n * n]):\n    pass\n")(2**32)


@pytest.mark.parametrize("shape", [(), (7,), (3, 0), (5, 1, 9), (13, 3, 17)])
def test_a_group_stands_anywhere_for_any_number_of_axes(shape):
    ranks = kernel("""
        kernel ranks(x: f32[2, *B, C], z: f32[*B]) -> (y: f32[C, *B], flat: f32[B], place: i64[*B]):
            parallel b in tiles(B):
                c = axis(C)
                y[c, b] = x[0, b, c] - x[1, b, c] * z[b]
                flat[b] = z[b]
                place[b] = b
    """)
    x, z = whole(2, *shape, 5), whole(*shape, seed=1)
    y, flat, place = ranks(scattered(x), z)
    same(y, np.moveaxis(x[0] - x[1] * z[..., None], -1, 0))
    same(flat, z.ravel())
    same(place, np.arange(z.size).reshape(shape))


def test_a_group_is_in_logical_order_however_it_is_cut():
    walk = kernel("""
        kernel walk(x: f32[*B]) -> (back: f32[*B], scan: f32[*B], first: i64[1], pieces: f32[cdiv(B, 7)], odd: f32[*B]):
            b = axis(B)
            back[b] = x[B - 1 - b]
            scan[b] = cumsum(x[b], b)
            first[0] = argmax(x[b], b)
            parallel t in tiles(B, 7):
                pieces[t.start // 7] = sum(x[t], t)
            for n in range(1, B, 2):
                odd[n] = x[n - 1]
    """)
    x = whole(3, 19, 5, 11)
    flat = x.ravel()
    for argument in (scattered(x), tw.tensor(x, "nchw").to(tw.nChw8c)):
        back, scan, first, pieces, odd = map(np.asarray, walk(argument))
        same(back.ravel(), flat[::-1])
        same(scan.ravel(), flat.cumsum())
        same(first, [flat.argmax()])
        same(pieces, np.add.reduceat(flat, range(0, flat.size, 7)))
        same(odd.ravel(), np.roll(flat, 1) * (np.arange(flat.size) % 2))


def test_every_group_has_the_same_shape():
    with pytest.raises(tw.ShapeError):
        kernel("kernel two(x: f32[*B], z: f32[*B]):\n    pass\n")(floats(2, 3), floats(3, 2))


def test_type_variables_match_exactly():
    source = """
        kernel real[T: float](a: T[N], b: T[N]): pass
        kernel count[T: integer](a: T[N]): pass
        kernel add[T: number](a: T[N], by: T) -> (y: T[N]):
            i = axis(N)
            if T == f64:
                y[i] = a[i] - by
            else:
                y[i] = a[i] + by
    """
    same(module(source).add(np.arange(250, 256, dtype=np.uint8), 3), [253, 254, 255, 0, 1, 2], np.uint8)
    same(module(source).add(np.arange(3.0), 0.1), np.arange(3.0) - 0.1, np.float64)
    for call in (
        lambda: module(source).real(floats(3), floats(3, dtype=np.float64)),
        lambda: module(source).real(np.arange(3), np.arange(3)),
        lambda: module(source).count(floats(3)),
        lambda: module(source).add(np.ones(3, bool), True),
    ):
        with pytest.raises(tw.TileTypeError):
            call()


def test_optional_scalar_constant_and_function_parameters():
    mod = module("""
        fn square(v): return v * v
        kernel affine(
            x: f32[N], bias: f32[N] | None = None, scale: f32 = 1.5, shift: int = 2, negate: const bool = False,
            times: const int = 1, activation: fn = identity, on: bool = True,
        ) -> (y: f32[N]):
            parallel i in tiles(N):
                v = x[i] * scale + shift
                if bias is not None:
                    v += bias[i]
                if negate:
                    v = -v
                if on:
                    y[i] = activation(v) * times
    """)
    x, bias = whole(21), whole(21, seed=1)
    same(mod.affine(x), x * 1.5 + 2)
    same(mod.affine(x, on=False), 0 * x)
    same(mod.affine(x, bias, 2, -1, True, 3, mod.square), (2 * x - 1 + bias) ** 2 * 3)


def test_kernels_call_kernels_with_groups_and_options():
    block = kernel("""
        fn relu(v): return maximum(v, 0)
        kernel softmax(
            x: f32[*B, C], after: fn = identity, bias: f32[C] | None = None
        ) -> (y: f32[*B, C], top: f32[*B]):
            parallel r in tiles(B):
                c = axis(C)
                v = after(x[r, c])
                if bias is not None:
                    v += bias[c]
                top[r] = max(v, c)
                e = exp(v - top[r])
                y[r, c] = e / sum(e, c)
        kernel double(mut x: f32[*B]):
            parallel b in tiles(B):
                x[b] *= 2
        kernel block(x: f32[*A, H, C], bias: f32[C] | None = None) -> (y: f32[*A, H, C], top: f32[*A, H]):
            t, top = softmax(x, after=relu, bias=bias)
            y, unused = softmax(t)
            double(y)
    """)
    for x, bias in [(floats(3, 5), None), (scattered(floats(7, 3, 5, 33)), floats(33))]:
        y, top = block(x, bias)
        v = np.maximum(x, 0) + (0 if bias is None else bias)
        close(y, 2 * softmax(softmax(v)))
        same(top, v.max(-1))


def test_a_call_in_a_loop_gives_fresh_outputs():
    repeat = kernel("""
        kernel shift(x: f32[N], by: int) -> (y: f32[N]):
            parallel i in tiles(N):
                y[i + by] = x[i] if i + by < N
        kernel repeat(x: f32[N]) -> (y: f32[N]):
            i = axis(N)
            for by in range(4):
                t = shift(x, by)
                y[i] += t[i]
    """)
    x = whole(3001)
    same(repeat(x), np.convolve(x, np.ones(4))[: x.size])


def test_a_callees_require_is_checked_before_anything_is_written():
    outer = kernel("""
        kernel inner(x: f32[N], groups: int) -> (y: f32[N]):
            require N % groups == 0, "whole groups"
        kernel outer(mut x: f32[N], groups: int):
            x[0] = 5
            t = inner(x, groups)
    """)
    x = np.zeros(6, np.float32)
    with pytest.raises(tw.ShapeError, match="whole groups"):
        outer(x, 4)
    assert not x.any()
    outer(x, 3)
    assert x[0] == 5


@pytest.mark.parametrize(
    "source",
    [
        "fn f(v): return f(v)\nkernel k(mut x: f32[1]):\n    x[0] = f(x[0])\n",
        "kernel k(out: f32[N]): pass\n",
        "kernel k(backend: int): pass\n",
        "kernel k(x: f32[N]):\n    x[0] = 1\n",
        "const T = [1, 2]\nkernel k(x: f32[N]):\n    T[0] = 1\n",
        "kernel k(x: f32[*A, *B]): pass\n",
        "kernel k(x: f32[N] | None = None) -> (y: f32[1]):\n    y[0] = x[0]\n",
    ],
)
def test_wrong_declarations(source):
    with pytest.raises(tw.TileError):
        kernel(source)()
