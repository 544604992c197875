"""Pins what makes the generated code fast, without timing anything."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops
from tilewright.backends.c.machine import TARGETS
from tilewright.backends.c.runtime.launcher import runtime_source
from tilewright.backends.c.runtime.toolchain import FLAGS

PROGRAMS = Path(__file__).parent.parent / "programs"
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")


def program(name):
    return tw.load(PROGRAMS / f"{name}.tile")


def zeros(*shape):
    return np.zeros(shape, np.float32)


def image(layout, *shape):
    return tw.tensor(zeros(*shape), "nchw").to(getattr(tw, layout), backend="numpy")


def assembly(source, name):
    [target] = [target for target in TARGETS if target.name == name]
    command = ["gcc", *FLAGS, *target.flags, "-S", "-x", "c", "-", "-o", "-"]
    text = runtime_source("runtime.h") + source
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def innermost_loops(function):
    """Runs of instructions that jump back to their own label."""
    return [body for _, body in re.findall(r"^(\.L\d+):\n((?:\t.*\n)+?)\tj\w+\t\1$", function, re.M)]


@x86_only
@pytest.mark.parametrize(
    "target, portable, register, sums", [("avx2", "portable32", "ymm", 12), ("avx512", "portable64", "zmm", 24)]
)
@pytest.mark.parametrize("name", ["matmul", "conv", "attention"])
def test_the_microkernel_is_full_width_multiply_adds_without_spills(
    monkeypatch, name, target, portable, register, sums
):
    monkeypatch.setenv("TILEWRIGHT_TARGET", portable)
    source = {
        "matmul": lambda: program("matmul").matmul.emit(zeros(512, 512), zeros(512, 512)),
        "conv": lambda: program("conv").conv2d.emit(zeros(1, 64, 56, 56), zeros(64, 64, 3, 3), pad=1),
        "attention": lambda: program("attention").attention.emit(*[zeros(1, 8, 256, 64)] * 3),
    }[name]()
    kernels = re.findall(
        rf"^tw_dot_f32_6x{sums // 6}_[\w.]+:\n(.*?)\.cfi_endproc", assembly(source, target), re.M | re.S
    )
    assert kernels
    for kernel in kernels:
        loop = max(innermost_loops(kernel), key=len)
        multiply_adds = re.findall(r"vfmadd\d+ps\t(.*)", loop)
        assert len(multiply_adds) >= sums and len(multiply_adds) % sums == 0
        assert all(operands.split()[-1].startswith(f"%{register}") for operands in multiply_adds)
        assert loop.count("\tlea") < 6, "each row's address is computed again"
        assert "%rsp" not in loop and not re.search(r"vmul|vadd|vmov\w+\t%\w+, [^%]", loop)


@x86_only
@pytest.mark.parametrize("layout", ["nChw8c", "nChw16c"])
def test_no_innermost_loop_over_a_blocked_tensor_divides(monkeypatch, layout):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "portable32")
    x = image(layout, 2, 40, 20, 20)
    for source in program("conv").conv2d.emit(x, zeros(24, 40, 3, 3), pad=1), program("rows").softmax.emit(x):
        loops = [loop for loop in innermost_loops(assembly(source, "avx2")) if "%ymm" in loop]
        assert loops and not any(re.search(r"\bi?div[lq]?\t", loop) for loop in loops)
        task = source[source.rindex("static void parallel_line") : source.index("int tw_kernel")]
        code = [line for line in task.splitlines() if "rest" not in line and "//" not in line and "_at" not in line]
        assert not re.search(r" [/%] |tw_mod_", "\n".join(code))


@pytest.mark.parametrize(
    "file, kernel, shapes",
    [
        ("matmul", "matmul", [(300, 200), (200, 100)]),
        ("matmul", "dense", [(300, 200), (200, 100)]),
        ("conv", "conv2d", [(2, 32, 30, 30), (32, 32, 3, 3)]),
        ("attention", "attention", [(1, 8, 256, 64)] * 3),
        ("rows", "swiglu", [(300, 200)]),
        ("indexing", "blur", [(300, 200)]),
    ],
)
def test_the_examples_keep_no_bounds_check_and_no_zero_fill(file, kernel, shapes):
    explained = getattr(program(file), kernel).explain(*(zeros(*shape) for shape in shapes))
    assert "vector axis" in explained
    assert not re.search("checks the bounds|with zeros|scalar, because|a lane at a time", explained)


def test_explain_names_what_stays_slow():
    indexing = program("indexing")
    assert "checks the bounds of table" in indexing.embed.explain(zeros(99, 64), np.zeros(99, np.int64))
    explained = indexing.histogram.explain(np.zeros(9999, np.uint8))
    assert "scalar, because its updates may meet" in explained and "fills counts with zeros" in explained


@pytest.mark.parametrize("layout, vector", [("NCHW", "w"), ("NHWC", "c"), ("nChw16c", "c")])
def test_the_vector_axis_follows_the_layout(layout, vector):
    explained = program("pipeline").channel_softmax.explain(image(layout, 2, 64, 32, 32))
    assert set(re.findall(r"vector axis (\w+)", explained)) == {vector}


def test_a_tiny_contiguous_axis_is_not_the_vector_axis():
    assert set(re.findall(r"vector axis (\w+)", program("rows").softmax.explain(zeros(9000, 2)))) == {"r"}


def test_panels_are_packed_once_or_not_at_all():
    mod = program("matmul")
    assert "keeps it for the next tiles" in mod.matmul.explain(zeros(512, 512), zeros(512, 512))
    panels = tw.tensor(zeros(512, 512), "kn").to(mod.Panels[64], backend="numpy")
    explained = mod.dense.explain(zeros(512, 512), panels)
    assert "vectors come from w in place" in explained and "packs" not in explained


def test_the_epilogue_of_a_dot_needs_no_buffer():
    explained = program("matmul").dense.explain(zeros(99, 99), zeros(99, 99), zeros(99), program("rows").silu)
    assert "register tile" in explained and "materialises" not in explained


def test_new_sizes_give_the_same_c():
    matmul = program("matmul").matmul
    assert len({matmul.emit(zeros(m, k), zeros(k, n)) for m, k, n in [(99, 300, 70), (1024, 64, 512), (3, 9, 2)]}) == 1


def test_layers_that_differ_only_in_estimates_and_counts_of_tiles_give_the_same_c():
    matmul = program("matmul").matmul
    assert matmul.emit(zeros(49, 512), zeros(512, 256)) == matmul.emit(zeros(196, 512), zeros(512, 256))
    peaks = tw.compile("""
kernel k(x: f32[N]) -> (y: f32[N]):
    scratch peaks: f32[cdiv(N, 1024)]
    parallel i in tiles(N, 1024):
        peaks[i.start // 1024] = max(x[i], i)
    parallel i in tiles(N):
        y[i] = x[i] - peaks[i // 1024]
""").k
    assert len({peaks.emit(zeros(1024 * tiles)) for tiles in (2, 3, 4, 9)}) == 1


def test_a_small_size_that_is_solved_from_a_dimension_is_a_constant():
    kernel = tw.compile("""
kernel k(x: f32[C], w: f32[M * C]) -> (y: f32[M * C]):
    parallel m in range(M), c in tiles(C):
        y[c * M + m] = x[c] * w[c * M + m]
""").k
    assert "strided" not in kernel.emit(zeros(5000), zeros(5000))


def test_two_hundred_row_lengths_leave_few_libraries(tmp_path):
    script = """
import numpy as np
from tilewright import ops
for rows in (3, 4096):
    for length in range(1, 201):
        assert np.allclose(ops.softmax(np.ones((rows, length), "f")), 1 / length)
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"TILEWRIGHT_CACHE_DIR": str(tmp_path)}, check=True)
    assert 2 <= len(list(tmp_path.rglob("*.so"))) <= 8


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak resident size in Linux's units")
@pytest.mark.parametrize("algorithm", ["direct", pytest.param("auto", marks=pytest.mark.slow)])
def test_a_convolution_needs_a_few_megabytes_beside_its_operands(algorithm):
    script = f"""
import resource, numpy as np
from tilewright import ops
x, w, y = np.ones((10, 64, 160, 160), "f"), np.ones((64, 64, 3, 3), "f"), np.ones((10, 64, 160, 160), "f")
ops.conv2d(x[:1], w, padding=1, algorithm={algorithm!r}, out=y[:1])
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
ops.conv2d(x, w, padding=1, algorithm={algorithm!r}, out=y)
assert abs(y[9, 63, 80, 80] - 576) < 0.01
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    grown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert int(grown) < 12 << 10  # im2col would take 59 MB for each image


def test_threads_do_not_change_a_bit():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 301, 301), np.float32)
    x, w = rng.standard_normal((2, 33, 29, 31), np.float32), rng.standard_normal((35, 33, 3, 3), np.float32)
    calls = [lambda: ops.matmul(a, b), lambda: ops.matmul(a[:1], b), lambda: ops.softmax(a, axis=0)]
    calls += [lambda: ops.conv2d(x, w, padding=1), lambda: ops.conv2d(x, w[:33, :1], padding=1, groups=33)]
    before = tw.get_num_threads()
    try:
        results = []
        for threads in (1, 2, 7):
            tw.set_num_threads(threads)
            results.append([call().tobytes() for call in calls])
    finally:
        tw.set_num_threads(before)
    assert results[0] == results[1] == results[2]


def test_wide_types_at_the_rim_of_a_nest_leave_it_all_its_lanes(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "portable32")
    mod = tw.compile("""
kernel rows(x: f32[R, C]) -> (y: f32[R, C], best: i64[R], count: i64[R]):
    parallel r in tiles(R):
        c = axis(C)
        y[r, c] = x[r, c] * f32(c)
        best[r] = argmax(x[r, c], c)
        count[r] = sum(x[r, c] > 0, c)
""")
    assert min(map(int, re.findall(r"vector axis c, (\d+) lanes", mod.rows.explain(zeros(99, 99))))) == 8


def test_channels_that_are_stored_one_by_one_are_interleaved_in_registers():
    kernel = tw.compile("""
kernel k(x: u8[N]) -> (y: u8[N, 3]):
    parallel i in tiles(N):
        y[i, 0] = x[i]
        y[i, 1] = x[i] * 40000 >> 16
        y[i, 2] = 255
""").k
    assert "tw_store_interleaved" in kernel.emit(np.zeros(9000, np.uint8))


def test_lanes_do_not_run_through_channels_that_share_costly_work():
    kernel = tw.compile("""
kernel k(x: f32[N, 3]) -> (y: f32[N, 3]):
    parallel i in tiles(N):
        j, d = axis(N), axis(3)
        gap = x[j, d] - x[i, d]
        y[i, d] = sum(gap * rsqrt(sum(gap * gap, d) + 1), j)
""").k
    assert "run through" not in kernel.explain(np.zeros((4096, 3), np.float32))


def test_a_loop_of_scalar_updates_is_unrolled():
    kernel = tw.compile("""
kernel k(x: u8[N]) -> (y: i64[256]):
    parallel i in tiles(N):
        atomic y[x[i]] += 1
""").k
    assert "i x8" in kernel.emit(np.zeros(90_000, np.uint8), stage="schedule")


def test_a_sum_of_products_gets_a_register_tile():
    mod = tw.compile("""
kernel product(a: f32[M, K], b: f32[K, N]) -> (c: f32[M, N]):
    parallel i in tiles(M), j in tiles(N):
        k = axis(K)
        c[i, j] = sum(a[i, k] * b[k, j], k)
""")
    explained = mod.product.explain(zeros(99, 99), zeros(99, 99))
    assert "register tile" in explained and "straight from registers" in explained


def test_a_channels_last_convolution_reads_no_table_at_each_step():
    source = program("conv").conv2d.emit(image("NHWC", 1, 64, 28, 28), zeros(64, 64, 3, 3), pad=1)
    assert "a_runs[run]" in source and "_steps[k]" not in source
