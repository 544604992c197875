"""Several kernels and targets in one C file."""

import ctypes
import os
import platform
import re
import shutil
import sys

import numpy as np
import pytest
from export.exporting import BOUNDS, OK, PROGRAMS, ROOT, STRICT, Library, floats, need, run, softmax

from tilewright.backends.c.export.cpu import support_test
from tilewright.backends.c.machine import TARGETS, can_run, current_target
from tilewright.cli import main

SOURCE = """\
from ops.activations import gelu_tanh

const steps = [1, 3]

kernel product[T: float](a: T[M, K], b: T[K, N], scale: T = 1) -> (c: T[M, N]):
    parallel i in tiles(M), j in tiles(N):
        k = axis(K)
        c[i, j] = dot(a[i, k], b[k, j], k) * scale

kernel pick[T: float](x: T[M, N], at: i64[R], scale: T = 1) -> (y: T[R, N]):
    parallel i in range(R):
        j = axis(N)
        e = exp(x[at[i], j] * scale * steps[i % 2])
        y[i, j] = e / sum(e, j)

kernel _private(x: f32[1]) -> (y: f32[1]):
    y[0] = x[0]
"""
DRIVER = """
#include <stdio.h>
#include "net.h"

static float a[200 * 300], b[300 * 170], c[200 * 170], y[2 * 170];
static const int64_t at[] = {199, 3};
#define SHAPE(...) (const int64_t[]){__VA_ARGS__}

int main(void) {
    if (fread(a, sizeof a, 1, stdin) != 1 || fread(b, sizeof b, 1, stdin) != 1) return 1;
    if (net_product_run(a, SHAPE(200, 300), b, SHAPE(300, 170), 0.125f, c, SHAPE(200, 170), 2, NULL)) return 2;
    if (net_pick_run(c, SHAPE(200, 170), at, SHAPE(2), 1, y, SHAPE(2, 170), 2, NULL)) return 3;
    printf("%s ", net_target());
    return fwrite(y, sizeof y, 1, stdout) != 1;
}
"""
ZIG = [sys.executable, "-m", "ziglang", "cc"]
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86's targets")


def export(folder, *words, source=SOURCE):
    (folder / "net.tile").write_text(source)
    assert main(["export", str(folder / "net.tile"), *words, "-o", str(folder)]) == 0
    return folder / "net.c"


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    """Every public kernel, for every target."""
    source = export(tmp_path_factory.mktemp("net"))
    source.with_name("main.c").write_text(DRIVER)
    return source


def link(net, *compiler):
    program = net.with_name("main")
    run(*compiler, *STRICT, net, net.with_name("main.c"), "-o", program, "-lm", "-pthread")
    return program


def target_of(*command, **settings):
    """Runs the driver, checks its results, and gives the target that it chose."""
    a, b = floats(200, 300), floats(300, 170)
    environment = {name: value for name, value in os.environ.items() if name != "TILEWRIGHT_TARGET"} | settings
    name, _, results = run(*command, input=a.tobytes() + b.tobytes(), env=environment).partition(b" ")
    expected = softmax((a.astype(np.float64) @ b)[[199, 3]] / 8 * [[1], [3]])
    np.testing.assert_allclose(np.frombuffer(results, np.float32), expected.ravel(), rtol=1e-3)
    return name.decode()


def loads_with_masks(program):
    """Which the portable forms of the primitives do not."""
    code = run("objdump", "-d", program).decode()
    return all(re.search(one, code) for one in ("vmaskmovps", r"vfmadd\w+ps.*ymm", r"vfmadd\w+ps.*zmm", "vscalefps"))


@on_x86
@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang", marks=pytest.mark.slow)])
def test_it_builds_without_flags_and_each_cpu_gets_its_best_target(net, compiler):
    program = link(net, compiler)
    assert loads_with_masks(program)
    assert target_of(program) == target_of(program, TILEWRIGHT_TARGET="neon") == current_target().name
    for target in filter(can_run, TARGETS):
        assert target_of(program, TILEWRIGHT_TARGET=target.name) == target.name
    need("qemu-x86_64")
    for cpu, expected in ("Haswell", "avx2"), ("Haswell,-xsave", "generic"), ("core2duo", "generic"):
        assert target_of("qemu-x86_64", "-cpu", cpu, program, TILEWRIGHT_TARGET="avx512") == expected


@pytest.mark.slow
def test_the_same_file_runs_on_arm(net):
    need("qemu-aarch64")
    program = link(net, "aarch64-linux-gnu-gcc", "-static")
    assert target_of("qemu-aarch64", "-cpu", "cortex-a53", program) == "neon"
    assert target_of("qemu-aarch64", "-cpu", "neoverse-n1", program) == "neondot"
    assert target_of("qemu-aarch64", "-cpu", "max", program) == "neoni8mm"


@pytest.mark.slow
@on_x86
def test_a_recent_clang_keeps_the_fast_instructions(net):
    pytest.importorskip("ziglang")
    program = link(net, *ZIG, "-mcpu=baseline")
    assert loads_with_masks(program) and target_of(program) == current_target().name


def test_options_go_to_the_kernels_that_they_fit_and_all_share_one_pool(tmp_path):
    options = ["--type", "T=f64", "--type", "pick.T=f32", "product.scale=2", "--size", "R=2", "--target", "generic"]
    product = Library(export(tmp_path, "product", "pick", *options), prefix="net_product")
    a, b, c = floats(200, 300).astype(np.float64), floats(300, 170).astype(np.float64), np.empty((200, 170))
    threads = len(os.listdir("/proc/self/task"))
    assert product.run(a, b, c, threads=2) == OK
    np.testing.assert_allclose(c, 2 * a @ b, atol=1e-10)

    product.prefix, x, y = "net_pick", floats(3, 100_000), np.empty((2, 100_000), np.float32)
    assert product.run(x, np.array([2, 0]), np.float32(1), y, threads=2) == OK
    np.testing.assert_allclose(y, softmax(x[[2, 0]] * np.array([[1], [3]])), rtol=1e-5)
    assert len(os.listdir("/proc/self/task")) <= threads + 1
    assert product.run(x, np.array([2, 3]), np.float32(1), y) == BOUNDS
    assert product.error.line == 13 and product.message.startswith("net.tile:13: BoundsError")

    symbols = run("nm", "--dynamic", "--defined-only", "--just-symbols", product.path).decode().split()
    assert symbols == ["net_pick_run", "net_pick_shapes", "net_product_run", "net_product_shapes", "net_target"]
    run("clang", "-x", "c++", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", tmp_path / "net.h")


def test_a_kernel_and_its_gradient(tmp_path):
    net = Library(
        export(tmp_path, "product", "product_grad", "scale=3", "--target", "generic"), prefix="net_product_grad"
    )
    a, b, dc = floats(9, 20), floats(20, 33), floats(9, 33)
    da, db = np.empty_like(a), np.empty_like(b)
    assert net.run(a, b, dc, da, db) == OK, net.message
    np.testing.assert_allclose(da, 3 * dc @ b.T, atol=1e-4)
    np.testing.assert_allclose(db, 3 * a.T @ dc, atol=1e-4)


BYTES = """\
kernel product(a: u8[M, K], b: i8[N, K]) -> (c: i32[M, N], total: i64):
    parallel i in tiles(M), j in tiles(N):
        k = axis(K)
        c[i, j] = dot(a[i, k], b[j, k], k)
    total = M * N
"""


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_each_dot_unit_that_this_cpu_has(tmp_path, monkeypatch, compiler):
    source = export(tmp_path, "--target", "all", source=BYTES)
    built = Library(source, compiler, prefix="net_product")
    if platform.machine() == "x86_64":
        assert all(name in run("objdump", "-d", built.path).decode() for name in ("vpdpbusd", "tdpbusd"))
    random = np.random.default_rng(0)
    a, b = random.integers(256, size=(50, 131), dtype="u1"), random.integers(-128, 128, (70, 131), "i1")
    for target in filter(can_run, TARGETS):
        monkeypatch.setenv("TILEWRIGHT_TARGET", target.name)
        built.library = ctypes.CDLL(shutil.copy(built.path, tmp_path / f"{target.name}.so"))
        c, total = np.empty((50, 70), np.int32), np.empty((), np.int64)
        assert built.run(a, b, c, total) == OK and total == 3500
        np.testing.assert_array_equal(c, a.astype(int) @ b.T)


PANELS = """\
layout Panels[B](n, k) = [n // B, k, n % B]

kernel pack(w: f32[N, K]) -> (packed: f32[N, K] in Panels[panel_width(f32)]):
    parallel j in tiles(N), k in tiles(K):
        packed[j, k] = w[j, k]
"""


def test_one_kernel_keeps_its_names_and_a_layout_is_the_same_on_every_cpu(tmp_path, monkeypatch):
    export(tmp_path, "pack", "--target", "generic,avx2", source=PANELS)
    assert "allocate for n to a multiple of 16" in (tmp_path / "pack.h").read_text()
    monkeypatch.setenv("TILEWRIGHT_TARGET", "generic")
    pack, w, packed = Library(tmp_path / "pack.c"), floats(32, 5), np.empty((2, 5, 16), np.float32)
    assert pack.run(w, (packed, w.shape)) == OK
    np.testing.assert_array_equal(packed, w.reshape(2, 16, 5).transpose(0, 2, 1))
    pack.library.pack_target.restype = ctypes.c_char_p
    assert pack.library.pack_target() == b"generic"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("product pik", "has no kernel pik"),
        ("product,missing", "has no kernel product,missing"),
        ("product pick 2", "give values as NAME=VALUE"),
        ("--type U=f64", "--type U=f64 fits none of the kernels (product, pick)"),
        ("pick.size=3", "size"),
        ("--target avx2,sse", "there is no target 'sse'"),
    ],
)
def test_bad_options_are_named_and_write_nothing(tmp_path, capsys, line, words):
    (tmp_path / "net.tile").write_text(SOURCE)
    assert main(["export", str(tmp_path / "net.tile"), *line.split(), "-o", str(tmp_path / "out")]) == 1
    assert words in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_every_feature_in_the_machine_table_can_be_detected():
    for target in TARGETS:
        assert support_test(target).count("tilewright_") == sum(bool(one.flag) for one in target.features)


@pytest.mark.slow
@pytest.mark.parametrize(
    "file", [*sorted(PROGRAMS.glob("*.tile")), ROOT / "ops" / "softmax.tile"], ids=lambda f: f.stem
)
def test_whole_files_build_for_every_target(tmp_path, file):
    if main(["export", str(file), "--name", "whole", "-o", str(tmp_path)]):
        pytest.skip("a kernel in it needs options")
    for compiler in filter(shutil.which, ["gcc", "clang", "aarch64-linux-gnu-gcc"]):
        run(compiler, "-O1", "-Wall", "-Werror", "-c", tmp_path / "whole.c", "-o", tmp_path / "whole.o")
