"""The C interface: errors, options, arithmetic under a compiler's own defaults, and linkage."""

import os
import subprocess
import sys

import numpy as np
import pytest
from export.exporting import (
    ASSERT,
    BOUNDS,
    LAYOUT,
    NO_MEMORY,
    OK,
    PROGRAMS,
    SHAPE,
    STRICT,
    Library,
    conv2d,
    export,
    floats,
    run,
)

import tilewright as tw
from tilewright.backends.c.machine import TARGETS, can_run
from tilewright.cli import main

CHECKED = """\
kernel checked(x: f32[2 * H, K], w: f32[K], ids: i64[N], n: int, m: int, limit: f32) -> (y: f32[N, P = H * n // m]):
    require K < 100, "100% too wide"
    assert limit > 0, "the limit must be positive"
    scratch spare: f32[2 ** i64(limit)]
    spare[ids[0]] = 1
    for i in range(N):
        p = axis(P)
        y[i, p] = x[ids[i], 0] * w[0] * spare[0]
"""


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    return Library(export(tmp_path_factory.mktemp("checked"), CHECKED, "checked"))


X, W, IDS, Y = floats(4, 3), floats(3), np.array([0, 3]), np.zeros((2, 2), np.float32)


def call(library, x=X, w=W, ids=IDS, n=1, m=1, limit=3, y=Y):
    return library.run(x, w, ids, np.int64(n), np.int64(m), np.float32(limit), y)


@pytest.mark.parametrize(
    ("change", "status", "line", "words"),
    [
        ({"w": floats(4)}, SHAPE, 1, "source.tile:1: ShapeError: checked needs one size for K, and got 3 and 4"),
        ({"x": floats(5, 3)}, SHAPE, 1, "5 is not a multiple of 2"),
        ({"x": floats(4, 100), "w": floats(100)}, SHAPE, 2, "100% too wide"),
        ({"n": -1}, SHAPE, 1, "is -2"),
        ({"n": 2**62}, SHAPE, 1, "overflows"),
        ({"m": 0}, SHAPE, 1, "divides 2 by zero"),
        ({"n": 2**60}, SHAPE, 0, f"y would be too large: (2, {2**61})"),
        ({"y": (Y, (2, 1))}, SHAPE, 0, "y must have the shape (2, 2), and got (2, 1)"),
        ({"x": (X, (-4, 3))}, SHAPE, 0, "x cannot have the shape (-4, 3)"),
        ({"x": (X, (2**40, 2**40))}, SHAPE, 0, "x cannot have the shape"),
        ({"w": (0, (3,))}, LAYOUT, 0, "w is a null pointer"),
        ({"w": (W.ctypes.data + 1, (3,))}, LAYOUT, 0, "w is not aligned"),
        ({"y": (X.ctypes.data + 44, (2, 2))}, LAYOUT, 0, "y overlaps x"),
        ({"ids": np.array([0, -7])}, BOUNDS, 8, "x[-7, 0] is outside x, whose shape is (4, 3), at i = 1"),
        ({"limit": -1}, ASSERT, 3, "the limit must be positive"),
        ({"limit": 55}, NO_MEMORY, 0, "MemoryError"),
    ],
)
def test_a_wrong_call_gives_a_status_a_line_and_a_message(checked, change, status, line, words):
    assert (call(checked, **change), checked.error.line) == (status, line), checked.message
    assert words in checked.message
    assert call(checked) == OK and checked.message == ""
    np.testing.assert_array_equal(Y, np.repeat(X[IDS, :1] * W[0], 2, 1))


def test_an_assert_shows_its_values_as_the_interpreter_does(tmp_path):
    text = """\
kernel sure(a: bool, b: bool, f: f64, u: u64, n: i32):
    assert a and b and f > 0 and u < 5 and n > 0, "True or False"
"""
    library = Library(export(tmp_path, text, "sure"))
    values = np.True_, np.False_, np.float64(-0.1), np.uint64(2**64 - 1), np.int32(-3)
    with pytest.raises(tw.AssertError) as raised:
        tw.compile(text).sure(*values, backend="numpy")
    assert library.run(*values) == ASSERT and library.message.endswith(raised.value.message)
    assert "-0.1" in library.message


def test_inputs_may_overlap_and_an_empty_tensor_may_be_null(checked):
    assert call(checked, w=X[0]) == OK
    assert call(checked, n=0, y=(0, (2, 0))) == OK


def test_only_the_kernels_own_symbols_are_visible_and_the_header_is_also_cpp(checked):
    source = checked.path.with_name("checked.c")
    run("gcc", "-c", source, "-o", source.with_suffix(".o"))
    symbols = run("nm", "--extern-only", "--defined-only", "--just-symbols", source.with_suffix(".o")).split()
    assert symbols == [b"checked_run", b"checked_shapes"]
    run("clang", "-x", "c++", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", source.with_suffix(".h"))
    run("gcc", "-std=c99", *STRICT, "-Wextra", "-fsyntax-only", source)


def test_fast_math_and_missing_target_flags_are_refused_by_name(checked, tmp_path):
    wide = export(tmp_path, PROGRAMS / "rows.tile", "swiglu", "--target", "avx512")
    for words, command in [
        ("-ffast-math", ["-ffast-math", checked.path.with_name("checked.c")]),
        ("-mavx512f", [wide]),
    ]:
        done = subprocess.run(["gcc", "-E", *command], capture_output=True, text=True)
        assert done.returncode and words in done.stderr


ARITHMETIC = """\
kernel arithmetic(a: f32[N], b: f32[N], k: i32[N], top: i64, half: f16, small: u8, flag: bool) -> (
    y: f32[N], wrapped: i32[N], cubes: i64[N], facts: bool[3], scalar: f32[],
):
    parallel i in tiles(N):
        y[i] = a[i] * b[i] - a[i] * a[i]
        wrapped[i] = (k[i] * 65536 + k[i]) // 3
    for j in range(N):
        v = i64(k[j])
        cubes[j] = (v * v * v) // 4
    facts[0] = top + 1 < top
    facts[1] = k[0] + 1 < k[0]
    facts[2] = flag
    scalar[] = half + small
"""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_arithmetic_holds_without_the_usual_flags(tmp_path, compiler):
    target = next(target for target in TARGETS if can_run(target))  # one with FMA, if there is one
    source = export(
        tmp_path,
        ARITHMETIC,
        "arithmetic",
        "--target",
        target.name,
    )
    # Clang has no pragma for wrapping, so the code itself must not overflow.
    traps = ["-fsanitize=signed-integer-overflow,shift", "-fsanitize-trap=all"] * (compiler == "clang")
    library = Library(source, compiler, [*target.flags, *traps])
    a = floats(37)
    b, k = np.nextafter(a, np.float32(9)), (2**31 - 1 - np.arange(37) * 99991).astype(np.int32)
    outputs = [
        np.zeros(37, np.float32),
        np.zeros(37, np.int32),
        np.zeros(37, np.int64),
        np.zeros(3, bool),
        np.zeros((), "f"),
    ]
    assert library.run(a, b, k, np.int64(2**63 - 1), np.float32(0.1), np.uint8(200), np.True_, *outputs) == OK
    expected = [
        a * b - a * a,
        (k * 65536 + k) // 3,
        k.astype(np.int64) ** 3 // 4,
        True,
        np.float32(np.float16(0.1)) + 200,
    ]
    for actual, wanted in zip(outputs, expected):
        np.testing.assert_array_equal(actual, wanted)


def test_options_fix_types_layouts_constants_and_sizes(tmp_path):
    options = "--type T=f64 --layout L=nChw8c --layout weight=HWIO stride=2 pad=1 --size R=3 --name down"
    library = Library(export(tmp_path, PROGRAMS / "conv.tile", "conv2d", *options.split()), "clang")
    x, weight = floats(2, 11, 7, 9).astype(np.float64), floats(13, 11, 3, 2).astype(np.float64)
    blocked = np.pad(x, [(0, 0), (0, 5), (0, 0), (0, 0)], constant_values=np.nan).reshape(2, 2, 8, 7, 9)
    inputs = [(blocked.transpose(0, 1, 3, 4, 2).copy(), x.shape), (weight.transpose(2, 3, 1, 0).copy(), weight.shape)]
    y = np.zeros((2, 2, 4, 5, 8))
    assert library.run(*inputs, (y, (2, 13, 4, 5))) == OK
    np.testing.assert_allclose(
        y.transpose(0, 1, 4, 2, 3).reshape(2, 16, 4, 5)[:, :13], conv2d(x, weight, 2, 1), atol=1e-12
    )
    assert library.shapes(x.shape, (13, 11, 2, 2), ranks=[4])[0] == SHAPE and "R was fixed at 3" in library.message
    header = (tmp_path / "down.h").read_text()
    assert "T = f64, L = nChw8c, stride = 2, pad = 1, dilation = 1, R = 3" in header and "multiple of 8" in header


def test_optional_tensors_fns_and_fixed_scalars(tmp_path):
    text = """\
fn twice(v):
    return 2 * v

kernel affine(x: f32[*B, C], bias: f32[C] | None = None, by: f32 = 1, f: fn = identity) -> (y: f32[*B, C]):
    parallel b in tiles(B), c in tiles(C):
        v = x[b, c] * by
        if bias is not None:
            v += bias[c]
        y[b, c] = f(v)
"""
    options = "--with bias by=0.5 f=twice --layout x=ColMajor --shape x=2,3,5"
    library = Library(export(tmp_path, text, "affine", *options.split()))
    x, bias, y = floats(6, 5), floats(5), np.zeros((6, 5), np.float32)
    assert library.run((x.T.copy(), x.shape), bias, y) == OK
    np.testing.assert_array_equal(y, 2 * (x * np.float32(0.5) + bias))


def test_print_goes_to_standard_output_and_a_rank_0_tensor_has_no_shape(tmp_path, capfd):
    text = """\
kernel show(x: f32[R, C], scale: f64[]):
    r, c = axis(R), axis(C)
    print("100%s", R, x[0, 0] > 0, x[r, c], "and", u32(c), scale[] / 3)
"""
    library = Library(export(tmp_path, text, "show"))
    capfd.readouterr()
    assert library.run(np.array([[0.1, 2], [np.nan, -1e30]], np.float32), np.array(1.0)) == OK
    library.library.fflush(None)
    assert (
        capfd.readouterr().out
        == "100%s 2 True f32[r, c] [[0.1, 2.0], [nan, -1e+30]] and u32[c] [0, 1] 0.3333333333333333\n"
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("rows.tile softmax --target sse", "there is no target 'sse'"),
        ("rows.tile softmax --name a/b", "--name takes"),
        ("rows.tile softmax --name tw", "choose another --name"),
        ("rows.tile softmax --with x", "--with takes an optional parameter"),
        ("rows.tile softmax --type T=i32", "cannot be i32"),
        ("rows.tile swiglu --type x=f64", "x must have elements of type f32"),
        ("rows.tile best --layout x=NHWC", "x needs a layout of the axes"),
        ("rows.tile best --shape x=3", "cannot have the shape (3,)"),
        ("rows.tile best --shape x=3,4 --size R=5", "R needs one size"),
        ("rows.tile rms_norm eps=true", "eps must be a number"),
        ("conv.tile conv2d --layout weight=NHWC", "weight needs a layout of the axes (o, i, h, w)"),
        ("conv.tile conv2d --layout L=NHWC --layout x=NCHW", "x must be in NHWC"),
        ("pipeline.tile classify --layout features=NCHW", "features must be in NHWC"),
    ],
)
def test_bad_options_are_named_and_write_nothing(tmp_path, capsys, line, words):
    file, *rest = line.split()
    assert main(["export", str(PROGRAMS / file), *rest, "-o", str(tmp_path / "out")]) == 1
    assert words in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_reshape_that_the_layout_does_not_allow_is_refused(tmp_path, capsys):
    text = """\
kernel rows(x: f32[*B, C]) -> (y: f32[B * C]):
    flat = reshape(x, B * C)
    parallel i in tiles(B * C):
        y[i] = flat[i]

kernel outer(x: f32[N, H, C]) -> (y: f32[N * H * C]):
    y = rows(x)

layout Inward(n, h, c) = [h, n, c]
"""
    export(tmp_path, text, "outer")
    assert main(["export", str(tmp_path / "source.tile"), "outer", "--layout", "x=Inward", "-o", str(tmp_path)]) == 1
    assert "LayoutError" in capsys.readouterr().err
    with pytest.raises(tw.LayoutError):
        tw.compile(text).outer(floats(3, 2, 4).transpose(1, 0, 2), backend="numpy")


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two CPUs")
def test_the_usual_thread_count_follows_openmp(tmp_path):
    source = export(tmp_path, PROGRAMS / "rows.tile", "softmax")
    (tmp_path / "main.c").write_text(f"""
        #include "{source.name}"
        static float x[1 << 20], y[1 << 20];
        int omp_get_max_threads(void);
        int main(void) {{
            const int64_t shape[] = {{1 << 10, 1 << 10}};
            int status = softmax_run(x, shape, y, shape, 0, NULL);
            printf("%d %d %d", status, tw_usual_threads == omp_get_max_threads(), CPU_COUNT(&tw_helper_cpus));
        }}
    """)
    run("gcc", "-fopenmp", tmp_path / "main.c", "-o", tmp_path / "main", "-lm")
    assert run(tmp_path / "main", env={"OMP_NUM_THREADS": "5"}) == b"0 1 0"
    assert run(tmp_path / "main", env={"OMP_PROC_BIND": "close"}).decode() == f"0 1 {len(os.sched_getaffinity(0))}"
