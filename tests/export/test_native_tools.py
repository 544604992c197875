"""Real kernels under each compiler, under gdb and addr2line, and at offsets that need 64 bits."""

import mmap
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from export.exporting import PROGRAMS, floats, need, run, softmax

import tilewright as tw

SCRIPT = f"""
import numpy as np, tilewright as tw
q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 80, 24), np.float32)
y = tw.load({str(PROGRAMS / "attention.tile")!r}).attention(q, k, v, backend="c")
e = np.exp(q.astype("d") @ k.swapaxes(2, 3) / 24**0.5)
np.testing.assert_allclose(y, e / e.sum(3, keepdims=True) @ v, atol=1e-5)
"""
LINES = (PROGRAMS / "attention.tile").read_text().splitlines()


def line_of(text):
    return next(number for number, line in enumerate(LINES, 1) if text in line)


def environment(folder, **settings):
    kept = {name: value for name, value in os.environ.items() if name != "CC"}
    return kept | {"TILEWRIGHT_CACHE_DIR": str(folder)} | {name: str(value) for name, value in settings.items()}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_each_compiler_runs_a_kernel_whose_multiplications_have_the_lines_of_its_dots(tmp_path, compiler):
    need(compiler, "addr2line", "nm")
    run(sys.executable, "-c", SCRIPT, env=environment(tmp_path, CC=compiler, TILEWRIGHT_DEBUG=1))
    [(library, symbols)] = [
        (so, text) for so in tmp_path.glob("*.so") if "tw_dot" in (text := run("nm", "-S", so).decode())
    ]
    middles = [hex(int(at, 16) + int(size, 16) // 2) for at, size in re.findall(r"(\w+) (\w+) t tw_dot", symbols)]
    places = set(re.findall(r"([^/\n]+):([1-9]\d*)", run("addr2line", "-e", library, *middles).decode()))
    assert places == {("attention.tile", str(line_of(text))) for text in ("dot(query", "dot(weight")}


def test_a_product_on_a_dot_unit_builds_with_lines(tmp_path):
    script = """
import numpy as np
from tilewright import ops

weight = ops.quantize_linear(np.full((64, 64), 127, "f"), backend="numpy")
print(*np.unique(ops.linear(np.full((1, 64), 127, "f"), weight, backend="c")))
"""
    assert float(run(sys.executable, "-c", script, env=environment(tmp_path, TILEWRIGHT_DEBUG=1))) == 64 * 127 * 127


def test_gdb_stops_at_a_tile_line_and_shows_the_kernels_names(tmp_path):
    line = line_of("decay = exp")
    commands = ["set breakpoint pending on", f"break attention.tile:{line}", "run", "print S", "print D"]
    words = [word for command in commands for word in ("-ex", command)]
    settings = environment(tmp_path, TILEWRIGHT_DEBUG=2, TILEWRIGHT_NUM_THREADS=1)
    shown = run("gdb", "-nx", "-batch", *words, "--args", sys.executable, "-c", SCRIPT, env=settings).decode()
    assert f"attention.tile:{line}\n{line}\t{LINES[line - 1]}\n$1 = 80\n$2 = 24\n" in shown


@pytest.mark.slow
def test_ziglang_runs_a_kernel_when_the_path_has_no_compiler(tmp_path):
    package = pytest.importorskip("ziglang")
    settings = environment(tmp_path, PATH=tmp_path, PYTHONPATH=Path(package.__file__).parents[1])
    run(sys.executable, "-c", SCRIPT, env=settings)
    assert list(tmp_path.glob("*.so"))


def far_apart(array, axis):
    """A copy whose ends along `axis` are over 2**32 elements apart. Only the pages that it touches take memory."""
    moved = np.moveaxis(array, axis, 0)
    step = (2**32 // (len(moved) - 1) + 1) * array.itemsize
    try:
        memory = mmap.mmap(-1, step * len(moved), mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000))
    except OSError as error:
        pytest.skip(f"this system gives no sparse memory: {error}")
    view = np.ndarray(moved.shape, array.dtype, memory, strides=(step, *np.empty_like(moved[0], order="C").strides))
    view[...] = moved
    return np.moveaxis(view, 0, axis)


@pytest.mark.parametrize("axis", [0, 1])
def test_offsets_past_2_to_the_32(backend, axis):
    a, b, ids = floats(19, 21), floats(21, 35), np.array([20, 0, 13])
    c = tw.load(PROGRAMS / "matmul.tile").matmul(
        far_apart(a, axis), far_apart(b, axis), out=far_apart(floats(19, 35), axis)
    )
    np.testing.assert_allclose(c, a.astype(np.float64) @ b, atol=1e-5)
    y = tw.load(PROGRAMS / "rows.tile").softmax(far_apart(a, axis), out=far_apart(a * 0, axis))
    np.testing.assert_allclose(y, softmax(a), rtol=1e-5)
    np.testing.assert_array_equal(tw.load(PROGRAMS / "indexing.tile").embed(far_apart(b, axis), ids), b[ids])


def test_coordinates_past_2_to_the_32(backend):
    module = tw.compile("""
kernel tail(x: u8[N], mut y: u8[N]) -> (place: i64[1]):
    last = axis(N - 100, N)
    scratch sums: u8[last]
    parallel i in tiles(last):
        sums[i] = x[i] + x[N - 1 - i]
    y[last] = sums[last]
    place[0] = argmax(y[last], last)
""")
    x, y = (np.zeros(2**32 + 50, np.uint8) for _ in range(2))
    x[-30], x[7] = 9, 4
    assert module.tail(x, y).tolist() == [2**32 + 20]
    assert y[-100:].nonzero()[0].tolist() == [70, 92] and (y[-30], y[-8]) == (9, 4)
