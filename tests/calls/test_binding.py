"""Layouts and axis names, into a call and out of it."""

import numpy as np
import pytest

import tilewright as tw

COPY = """
    parallel n in range(N), c in tiles(C), h in tiles(H), w in tiles(W):
        y[n, c, h, w] = x[n, c, h, w]"""
MOD = tw.compile(f"""
kernel same[L: layout(n, c, h, w)](x: f32[N, C, H, W] in L) -> (y: f32[N, C, H, W] in L):{COPY}
kernel strict(x: f32[N, C, H, W] in NHWC) -> (y: f32[N, C, H, W]):{COPY}
kernel block(x: f32[N, C, H, W]) -> (y: f32[N, C, H, W] in nChw8c):{COPY}
kernel pair[L: layout(n, c, h, w)](x: f32[N, C, H, W] in L, z: f32[N, C, H, W] in L) -> (y: f32[N, C, H, W] in L):{COPY}

kernel sizes(x: f32[N, C, H, W]) -> (y: i64[2]):
    y[0] = C
    y[1] = W

kernel pool(x: f32[N, C, H, W]) -> (y: f32[C, N]):
    n, c, h, w = axis(N), axis(C), axis(H), axis(W)
    y[c, n] = sum(x[n, c, h, w], h, w)

kernel rows(x: f32[*B, K]) -> (y: f32[*B]):
    b, k = axis(B), axis(K)
    y[b] = sum(x[b, k], k)

kernel columns(x: f32[A, B] in ColMajor) -> (y: f32[A, B] in RowMajor):
    a, b = axis(A), axis(B)
    y[a, b] = x[a, b]

kernel outer(x: f32[A], z: f32[B]) -> (y: f32[A, B]):
    a, b = axis(A), axis(B)
    y[a, b] = x[a] * z[b]

kernel flatten(x: f32[A, B]) -> (y: f32[A * B]):
    flat = reshape(x, A * B)
    i = axis(A * B)
    y[i] = flat[i]
""")
NCHW = np.arange(2 * 3 * 4 * 5, dtype=np.float32).reshape(2, 3, 4, 5)
NHWC = np.ascontiguousarray(NCHW.transpose(0, 2, 3, 1))
CHANNELS_LAST = NHWC.transpose(0, 3, 1, 2)


@pytest.fixture(autouse=True)
def interpreter():
    """Binding is done before any backend is involved."""
    with tw.backend("numpy"):
        yield


def test_a_layout_variable_follows_falling_absolute_strides():
    for x, strides in [
        (NCHW, NCHW.strides),
        (CHANNELS_LAST, CHANNELS_LAST.strides),
        (CHANNELS_LAST[:, ::-1, ::-1], CHANNELS_LAST.strides),
        (CHANNELS_LAST[:, :, ::2], (120, 4, 60, 12)),
        (np.asfortranarray(NCHW), (4, 8, 24, 96)),
        (np.broadcast_to(np.float32(1), NCHW.shape), NCHW.strides),
    ]:
        y = MOD.same(x)
        assert type(y) is np.ndarray and y.strides == strides and (y == x).all()


def test_a_layout_variable_is_one_layout_but_size_1_axes_fit_any():
    with pytest.raises(tw.LayoutError, match=r"x and z need one layout.*NCHW.*NHWC"):
        MOD.pair(NCHW, CHANNELS_LAST)
    assert MOD.pair(NCHW[:, :1], tw.tensor(NCHW[:, :1].copy(), "nchw").to(tw.NHWC)).layout == tw.NHWC
    assert MOD.pair(np.broadcast_to(np.float32(1), NCHW.shape), CHANNELS_LAST).strides == CHANNELS_LAST.strides


def test_a_fixed_layout_needs_its_own_strides():
    for x in (CHANNELS_LAST, NCHW[:, :1].copy(), NCHW[:0]):
        np.testing.assert_array_equal(MOD.strict(x), x)
    for x, fix in [
        (NCHW, r'tw.tensor\(x, "nchw"\).to\(tw.NHWC\)'),
        (CHANNELS_LAST[:, :, ::2], "strides"),
        (tw.tensor(NCHW, "nchw").to(tw.nChw8c), r"nChw8c(?s:.*)x.to\(tw.NHWC\).*relayout\(x, NHWC\)"),
    ]:
        with pytest.raises(tw.LayoutError, match=fix):
            MOD.strict(x)


def test_a_tensor_binds_by_its_layouts_names_or_by_capitals_or_by_position():
    assert MOD.sizes(tw.tensor(NHWC, "nhwc")).tolist() == [3, 5]
    assert MOD.sizes(tw.tensor(NHWC, "nhwd")).tolist() == MOD.sizes(NHWC).tolist() == [4, 3]
    with pytest.raises(tw.LayoutError, match=r"\(n, c, h, w\).*\(o, i, h, w\)"):
        MOD.same(tw.tensor(NCHW, "oihw"))


def test_row_and_column_major_are_positional():
    x = NCHW[0, 0].T
    y = MOD.columns(tw.tensor(x, "uv"))
    assert y.axes == ("u", "v") and y.layout == tw.RowMajor and (np.asarray(y) == x).all()


def test_outputs_are_named_and_ordered_like_the_input():
    image = tw.tensor(NHWC, "nhwc")
    for kernel, layout in [(MOD.same, tw.NHWC), (MOD.strict, tw.NCHW), (MOD.block, tw.nChw8c)]:
        y = kernel(image)
        assert (y.axes, y.layout) == (image.axes, layout) and (np.asarray(y) == NHWC).all()
    pooled, summed = MOD.pool(image), MOD.rows(image)
    assert pooled.axes == ("n", "c") and (np.asarray(pooled) == NHWC.sum((1, 2))).all()
    assert summed.axes == ("n", "h", "w") and (np.asarray(summed) == NHWC.sum(3)).all()


def test_an_output_with_an_unnamed_axis_is_an_array():
    x = NCHW[0, 0, 0]
    assert MOD.outer(tw.tensor(x, "i"), tw.tensor(x, "j")).axes == ("i", "j")
    for other in (x, tw.tensor(x, "i")):
        assert type(MOD.outer(tw.tensor(x, "i"), other)) is np.ndarray


def test_a_blocked_output_is_always_a_tensor():
    y = MOD.block(NCHW)
    assert (y.axes, y.layout) == (tuple("nchw"), tw.nChw8c) and (np.asarray(y) == NCHW).all()


def test_out_binds_by_name_or_else_like_the_result():
    image = tw.tensor(NHWC, "nhwc")
    np.testing.assert_array_equal(MOD.same(image, out=np.zeros_like(NHWC)), NHWC)
    np.testing.assert_array_equal(MOD.same(image, out=tw.tensor(np.zeros_like(NCHW), "nchw")), NCHW)
    np.testing.assert_array_equal(MOD.same(NCHW, out=tw.empty_like(image.to(tw.nChw8c))), NHWC)
    with pytest.raises(tw.LayoutError, match="needs the axes"):
        MOD.same(image, out=tw.tensor(np.zeros_like(NCHW), "oihw"))


def test_views_and_out_serve_any_axis():
    blocked = tw.tensor(NCHW, "nchw").to(tw.nChw8c)
    for axis in range(4):
        result = tw.empty_like(blocked, shape=[1 if at == axis else size for at, size in enumerate(NCHW.shape)])
        MOD.rows(blocked.transpose([*(at for at in range(4) if at != axis), axis]), out=result.squeeze(axis))
        np.testing.assert_array_equal(result, NCHW.sum(axis, keepdims=True))


def test_a_reshape_is_checked_against_the_strides():
    x = NCHW.reshape(10, 12)
    for viewable in (x, x[:, ::2], x[::-1, ::-1], x[:1, 3:8], x[:0].T):
        np.testing.assert_array_equal(MOD.flatten(viewable), viewable.ravel())
    for other in (x.T, x[:, :5], x[::-1]):
        with pytest.raises(tw.LayoutError, match="relayout"):
            MOD.flatten(other)
