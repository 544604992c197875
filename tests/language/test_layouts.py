"""Layout changes speed, never meaning."""

import numpy as np
import pytest
from language.support import floats, kernel, module, same, scattered, whole

import tilewright as tw

pytestmark = pytest.mark.usefixtures("backend")

LAYOUTS = """
    layout Panels[B](k, n) = [n // B, k, n % B]
    layout Nested(k, n) = [k // 12, n // 5, k % 12 // 4, n % 5, k % 4]
    layout Flipped(k, n) = [n % 3, k, n // 3]
    kernel sums(x: f32[K, N]) -> (rows: f32[K], columns: f32[N], peak: f32[K], gram: f32[N, N]):
        k, n, m = axis(K), axis(N), axis(N)
        rows[k] = sum(x[k, n], n)
        columns[n] = sum(x[k, n], k)
        peak[k] = max(x[k, n] - 9, n)
        gram[n, m] = dot(x[k, n], x[k, m], k)
"""


@pytest.mark.parametrize("name", ["Panels", "Nested", "Flipped", "ColMajor"])
def test_padding_is_never_seen(name):
    mod = module(LAYOUTS)
    layout = tw.ColMajor if name == "ColMajor" else mod.Panels[16] if name == "Panels" else getattr(mod, name)
    x = whole(61, 37)
    stored = tw.tensor(x, "kn").to(layout)
    same(stored, x)
    for actual, expected in zip(mod.sums(stored), (x.sum(1), x.sum(0), x.max(1) - 9, x.T @ x)):
        same(actual, expected)


@pytest.mark.parametrize("layout", [tw.NCHW, tw.NHWC, tw.nChw8c, tw.nChw16c], ids=str)
def test_a_layout_variable_carries_the_layout_to_the_output(layout):
    roll = kernel("""
        kernel roll[L: layout(n, c, h, w)](x: f32[N, C, H, W] in L) -> (y: f32[N, C + 1, H, W] in L, last: bool[1]):
            parallel n in range(N), c in tiles(C), h in tiles(H):
                w = axis(W)
                y[n, c + 1, h, w] = x[n, c, h, w] + c
            if L == NHWC:
                last[0] = True
    """)
    x = whole(2, 19, 7, 11)
    y, last = roll(tw.tensor(x, "nchw").to(layout))
    assert y.layout == layout
    same(y, np.pad(x + np.arange(19)[:, None, None], [(0, 0), (1, 0), (0, 0), (0, 0)]))
    same(last, [layout == tw.NHWC])


@pytest.mark.parametrize("layout", [tw.OIHW, tw.HWIO, tw.OIhw16i16o], ids=str)
def test_named_axes_bind_by_name(layout):
    taps = kernel("""
        kernel taps(w: f32[O, C, R, S] in layout(o, i, h, w)) -> (y: f32[O, C]):
            o, c, r, s = axis(O), axis(C), axis(R), axis(S)
            y[o, c] = sum(w[o, c, r, s] * (r - s), r, s)
    """)
    w = whole(3, 2, 21, 35)
    y = taps(tw.tensor(w, "hwio").to(layout))
    assert y.axes == ("i", "o")  # ordered like the input
    same(y, np.einsum("rsio,rs->io", w, np.arange(3)[:, None] - np.arange(2)))
    with pytest.raises(tw.LayoutError):
        taps(tw.tensor(w, "nchw"))


def test_a_fixed_layout_is_compared_by_structure():
    mod = module("""
        layout Mine(n, c, h, w) = [n, h, w, c]
        kernel first(x: f32[N, C, H, W] in NHWC) -> (y: f32[C]):
            c = axis(C)
            y[c] = x[0, c, 1, 2]
        kernel outer(x: f32[N, C, H, W] in Mine) -> (y: f32[C]):
            y = first(x)
    """)
    x = floats(2, 3, 4, 5)
    same(mod.outer(x.transpose(0, 3, 1, 2)), x[0, 1, 2])
    with pytest.raises(tw.LayoutError):
        mod.outer(x)


def test_nothing_is_converted_between_kernels():
    with pytest.raises(tw.LayoutError, match=r"relayout\(x, NHWC\)"):
        module("""
            kernel inner(x: f32[N, C, H, W] in NHWC): pass
            kernel outer(x: f32[N, C, H, W] in NCHW):
                inner(x)
        """)


@pytest.mark.parametrize("order", ["[r]", "[r, c, c]", "[r, c // 4]", "[r, c // 4, c % 8]", "[r, c % 4]"])
def test_a_layout_stores_every_element_once(order):
    with pytest.raises(tw.LayoutError):
        module(f"layout Bad(r, c) = {order}\n")


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (3, 21, 9, 7)])
def test_reshape_is_a_view_in_logical_order(shape):
    views = kernel("""
        kernel views(x: f32[N, C, H, W]) -> (rows: f32[N, C * H * W], planes: f32[N * C], back: f32[W, H, C, N]):
            plain = relayout(relayout(x, nChw8c), NCHW)
            rows = reshape(plain, N, C * H * W)
            flat = reshape(plain, N * C, H * W)
            parallel p in tiles(N * C):
                q = axis(H * W)
                planes[p] = sum(flat[p, q], q)
            back = reshape(plain, W, H, C, N)
    """)
    x = whole(*shape)
    rows, planes, back = views(scattered(x))
    same(rows, x.reshape(shape[0], -1))
    same(planes, x.sum((2, 3)).ravel())
    same(back, x.reshape(shape[::-1]))


def test_reshape_needs_a_layout_that_can_give_a_view():
    flatten = kernel("""
        kernel flatten(x: f32[R, C]) -> (y: f32[R * C]):
            y = reshape(x, R * C)
    """)
    x = floats(6, 8)
    same(flatten(x[:, ::2]), x[:, ::2].ravel())
    with pytest.raises(tw.LayoutError):
        flatten(x.T)
    with pytest.raises(tw.ShapeError):
        kernel("kernel bad(x: f32[N]):\n    t = reshape(x, 2, 3)\n")(floats(5))


def test_reshape_splits_a_strided_axis_and_sees_later_stores():
    pairs = kernel("""
        kernel pairs(mut x: f32[R, 2 * H]) -> (y: f32[R, H]):
            view = reshape(x, R, H, 2)
            r, h, c = axis(R), axis(H), axis(2 * H)
            before = view[r, h, 0]
            x[r, c] += 1
            y[r, h] = before * view[r, h, 1]
    """)
    x = whole(45, 50)
    same(pairs(scattered(x)), x[:, ::2] * (x[:, 1::2] + 1))


def test_relayout_is_a_copy():
    keep = kernel("""
        kernel keep(mut x: f32[R, C] in RowMajor) -> (y: f32[R, C]):
            old = relayout(x, RowMajor)
            r, c = axis(R), axis(C)
            x[r, c] = 7
            y[r, c] = old[r, c] + x[r, c]
    """)
    same(keep(whole(50, 60)), whole(50, 60) + 7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_scratch_and_outputs_in_layouts(dtype):
    product = kernel("""
        layout Panels[B](k, n) = [n // B, k, n % B]
        layout Squares(r, c) = [r // 4, c // 4, r % 4, c % 4]
        kernel product[T: number](a: T[M, K], b: T[K, N]) -> (c: T[M, N] in Squares):
            scratch packed: T[K, N] in Panels[4 * lanes(T)]
            parallel n in tiles(N):
                k = axis(K)
                packed[k, n] = b[k, n] + 1
            parallel i in tiles(M, 20), j in tiles(N):
                k = axis(K)
                scratch local: T[i, K] in ColMajor
                local[i, k] = a[i, k]
                c[i, j] = dot(local[i, k], packed[k, j], k)
    """)
    a, b = whole(45, 53, dtype=dtype), whole(53, 71, dtype=dtype)
    c = product(a, b)
    assert isinstance(c, tw.Tensor)
    same(c, a @ (b + 1), dtype)


def test_one_kernel_serves_any_axis_of_a_blocked_tensor():
    centre = kernel("""
        kernel centre(x: f32[*B, K]) -> (y: f32[*B, K]):
            parallel b in tiles(B):
                k = axis(K)
                y[b, k] = x[b, k] - sum(x[b, k], k)
    """)
    x = whole(2, 21, 9, 13)
    blocked = tw.tensor(x, "nchw").to(tw.nChw16c)
    for order in ("nhwc", "nwch", "nchw"):
        result = tw.empty_like(blocked)
        centre(blocked.transpose(order), out=result.transpose(order))
        same(result, x - x.sum("nchw".index(order[-1]), keepdims=True))
