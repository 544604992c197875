import pickle

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.tensors.tensor import allocate, fill

LAYOUTS = tw.compile("""
layout Panels[B](k, n) = [n // B, k, n % B]
layout Mine(h, w, c, n) = [n, h, w, c]
layout Nested(n, c, h, w) = [w // 2, c // 4, n, c % 2, h, c // 2 % 2, w % 2]
""")
IMAGE_LAYOUTS = [tw.NCHW, tw.NHWC, tw.nChw8c, LAYOUTS.Nested]


def numbered(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def poisoned(array, layout):
    """The array in a layout, made without any kernel, and with NaN in the padding."""
    result = allocate(array.dtype, array.shape, layout.axes, layout.order, layout)
    padding = allocate(np.dtype(bool), array.shape, layout.axes, layout.order)
    fill(result, array)
    fill(padding, np.ones(array.shape, bool))
    result._data[~padding._data] = np.nan
    return result


def test_naming_axes_copies_nothing():
    array = numbered(2, 4, 5, 3)
    image = tw.tensor(array, "nhwc")
    assert (image.shape, image.axes, image.dtype, image.ndim) == ((2, 4, 5, 3), ("n", "h", "w", "c"), np.float32, 4)
    assert image.layout == tw.NHWC and np.shares_memory(np.asarray(image), array)
    assert not np.shares_memory(np.array(image), array)
    assert repr(image) == "<Tensor f32[n=2, h=4, w=5, c=3] in NHWC, shape (2, 4, 5, 3)>"
    assert tw.tensor(array.transpose(0, 3, 1, 2), "nchw").layout == tw.NHWC
    assert tw.tensor(array[0, 0], "time, feature").axes == tw.tensor(array[0, 0], ["time", "feature"]).axes


def test_layouts_compare_by_structure():
    assert LAYOUTS.Mine == tw.NHWC and hash(LAYOUTS.Mine) == hash(tw.NHWC)
    assert tw.NCHW != tw.NHWC and tw.NCHW != tw.OIHW and tw.nChw8c != tw.nChw16c
    assert LAYOUTS.Panels[4] == LAYOUTS.Panels[4] != LAYOUTS.Panels[8]
    assert tw.tensor(numbered(2, 3).T, "ab").layout == tw.ColMajor != tw.RowMajor
    assert repr(LAYOUTS.Panels[4]) == "Panels[4](k, n) = [n // 4, k, n % 4]"


@pytest.mark.parametrize("layout", IMAGE_LAYOUTS[::2] + IMAGE_LAYOUTS[3:], ids=str)
def test_to_changes_only_the_layout(backend, layout):
    array = numbered(2, 6, 5, 11)
    moved = tw.tensor(array, "nhwc").to(layout)
    assert (moved.layout, moved.shape, moved.axes) == (layout, array.shape, tuple("nhwc"))
    np.testing.assert_array_equal(moved, array)
    np.testing.assert_array_equal(moved.to(tw.NHWC), array)


def test_blocked_memory_is_in_the_declared_order(backend):
    array = numbered(5, 8)
    memory = tw.tensor(array, "kn").to(LAYOUTS.Panels[4])._data.base
    np.testing.assert_array_equal(memory, array.reshape(5, 2, 4).transpose(1, 0, 2))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, ml_dtypes.bfloat16, np.int32, np.uint64, ">f4"])
def test_to_keeps_every_bit(backend, dtype):
    size = np.dtype(dtype).itemsize
    array = np.random.default_rng(0).integers(0, 2 if dtype is bool else 256, (70, 90 * size), np.uint8).view(dtype)
    moved = tw.tensor(array, "ab").to(tw.ColMajor)
    assert np.asarray(moved).flags.f_contiguous and np.asarray(moved).astype(dtype).tobytes() == array.tobytes()


def test_to_is_dropped_where_the_layout_fits():
    array = numbered(2, 1, 4, 5)
    moved = tw.tensor(array, "nchw").to(tw.NHWC)
    assert moved.layout == tw.NHWC and np.shares_memory(np.asarray(moved), array)
    assert not np.shares_memory(np.asarray(tw.tensor(array[..., ::2], "nchw").to(tw.NCHW, backend="numpy")), array)


@pytest.mark.parametrize("layout", IMAGE_LAYOUTS, ids=str)
def test_views_agree_with_numpy_and_with_kernels(layout):
    array = numbered(3, 16, 1, 5)
    image, single = poisoned(array, layout), poisoned(array[:, :1], layout)
    copy = tw.compile("kernel k(x: f32[*B]) -> (y: f32[*B]):\n    b = axis(B)\n    y[b] = x[b]").k
    views = [
        (image.transpose("whnc"), array.transpose(3, 2, 0, 1)),
        (image.transpose(1, -1, "n", 2), array.transpose(1, 3, 0, 2)),
        (image.transpose(), array.T),
        (image.squeeze(), array[:, :, 0]),
        (image.expand_dims(2, "d"), array[:, :, None]),
        (image.expand_dims(-1), array[..., None]),
        (image.broadcast_to((2, 3, 16, 4, 5)), np.broadcast_to(array, (2, 3, 16, 4, 5))),
        (image.split("c", (2, 8)), array.reshape(3, 2, 8, 1, 5)),
        (single.squeeze("c"), array[:, 0]),
        (single.broadcast_to((3, 9, 1, 5)), np.broadcast_to(array[:, :1], (3, 9, 1, 5))),
    ]
    for view, expected in views:
        assert view.shape == expected.shape and view._data.base is not None
        for same in (view, copy(view, backend="numpy"), pickle.loads(pickle.dumps(view))):
            np.testing.assert_array_equal(np.asarray(same), expected, strict=True)
        assert tw.empty_like(view).layout == view.layout


def test_empty_like_keeps_the_layout():
    made = tw.empty_like(poisoned(numbered(1, 3, 2, 2), tw.nChw8c).transpose("nhwc"), "f16", (2, 5, 5, 9))
    assert (made.layout, made.axes, made.shape, made.dtype) == (tw.nChw8c, tuple("nhwc"), (2, 5, 5, 9), np.float16)
    assert tw.empty_like(numbered(3, 4).T, np.int8).strides == (1, 4)


def test_padding_is_never_exported():
    image = poisoned(numbered(1, 3, 2, 2), tw.nChw8c)
    assert np.asarray(image).base is None and np.float32(np.nan).tobytes() not in pickle.dumps(image)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(image, copy=False)


@pytest.mark.parametrize(
    "mistake, error, message",
    [
        (lambda t: tw.tensor(t, "nch"), tw.ShapeError, "4 axes need 4 names"),
        (lambda t: tw.tensor(t, "nchh"), tw.LayoutError, "name of its own"),
        (lambda t: tw.tensor(t, tw.NCHW), tw.TileTypeError, "named by a string"),
        (lambda t: tw.tensor([1.0], "n"), tw.TileTypeError, "np.asarray"),
        (lambda t: tw.tensor(np.zeros(2, complex), "n"), tw.TileTypeError, "complex128"),
        (lambda t: t.to(tw.OIHW), tw.LayoutError, r"\(o, i, h, w\)"),
        (lambda t: t.to("NHWC"), tw.TileTypeError, "tw.NHWC"),
        (lambda t: t.to(LAYOUTS.Panels), tw.TileTypeError, r"Panels\[64\]"),
        (lambda t: LAYOUTS.Panels[2.5], tw.TileTypeError, "an integer"),
        (lambda t: LAYOUTS.Panels[0], tw.LayoutError, "0"),
        (lambda t: t.transpose(0, 1), tw.ShapeError, "each of the axes"),
        (lambda t: t.squeeze("c"), tw.ShapeError, "size is 6"),
        (lambda t: t.squeeze("d"), tw.LayoutError, "no axis 'd'"),
        (lambda t: t.expand_dims(0, "c"), tw.LayoutError, "name of its own"),
        (lambda t: t.broadcast_to((1, 7, 2, 2)), tw.ShapeError, "cannot broadcast"),
        (lambda t: t.split("c", (2, 3)), tw.LayoutError, "blocks of 8"),
        (lambda t: tw.empty_like(t, shape=(2, 2)), tw.ShapeError, "4 sizes"),
        (lambda t: tw.empty_like(t, shape=(2**40, 2**40, 1, 1)), tw.ShapeError, "overflows"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(poisoned(numbered(1, 6, 2, 2), tw.nChw8c))


def test_pictures_escape_the_users_names():
    page = tw.tensor(numbered(2, 2), ["<b>", "&"])._repr_html_()
    assert "<b>" not in page and "&lt;b&gt;" in page and page.count("<td") == 4
    assert poisoned(numbered(1, 3, 2, 2), tw.nChw8c)._repr_html_().count(">.</td>") == 20
    assert "nChw8c(n, c, h, w)" in tw.nChw8c._repr_html_()
