"""The machine table, and the choice of a row."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from export.exporting import OK, Library, export, floats, need, run
from runtime.support import KERNELS, PRELUDE, TESTS, needs_proc

import tilewright as tw
from tilewright.backends.c.machine import TARGETS, can_run, current_target, detection, table
from tilewright.backends.c.machine.target import Feature, Target
from tilewright.dsl.types import DType

AVX512_VNNI = "AVX2 FMA3 F16C BMI2 AVX512F AVX512VL AVX512BW AVX512DQ AVX512VNNI"

needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86's features")


@pytest.fixture(autouse=True)
def choose_afresh(monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_TARGET", raising=False)
    detection._choose.cache_clear()
    yield
    detection._choose.cache_clear()


def pretend(monkeypatch, features):
    """NumPy's names. One with a minus is known to NumPy, and absent."""
    found = {name.lstrip("-"): name[0] != "-" for name in features.split()}
    monkeypatch.setattr(detection, "cpu_features", lambda: found)


@pytest.mark.parametrize(
    ("features", "name"),
    [
        ("AVX2 FMA3 F16C BMI2 AVX512F AVX512VL AVX512BW AVX512DQ", "avx512"),
        (f"{AVX512_VNNI} AVX512BF16 SSE4A", "avx512bf16"),
        (f"{AVX512_VNNI} AVX512BF16", "avx512vnni"),
        (f"{AVX512_VNNI} AVX512BF16 AMXTILE AMXINT8 AMXBF16", "avx512amx"),
        ("AVX2 FMA3 F16C BMI2 AVXVNNI", "avx2vnni"),
        ("ASIMD ASIMDDP", "neondot"),
        ("AVX2 FMA3 F16C BMI2 AVX512F", "avx2"),
        ("AVX2 FMA3 F16C", "avx2"),
        ("AVX2 FMA3 F16C -BMI2", "generic"),
        ("AVX2", "generic"),
        ("ASIMD", "neon"),
    ],
)
def test_the_best_target_is_chosen(monkeypatch, features, name):
    pretend(monkeypatch, features)
    assert current_target().name == name


@pytest.mark.parametrize(("name", "words"), [("avx2", "lacks bmi2, f16c"), ("sse9", "not a target.*generic")])
def test_a_bad_target_is_refused(monkeypatch, name, words):
    pretend(monkeypatch, "AVX2 FMA3 -BMI2")
    monkeypatch.setenv("TILEWRIGHT_TARGET", name)
    with pytest.raises(tw.BuildError, match=words):
        current_target()


@needs_proc
def test_linux_and_numpy_mean_the_same_by_a_features_names():
    listed = set(Path("/proc/cpuinfo").read_text().split())
    for target in TARGETS:
        assert can_run(target) == all(feature.linux in listed for feature in target.features)


@needs_x86
def test_the_compiler_means_the_same_by_a_features_names(tmp_path):
    for feature in {feature for target in TARGETS for feature in target.features if feature.flag}:
        assert f"#define {feature.macro} " in run("gcc", feature.flag, "-dM", "-E", "-", input=b"").decode()
    for target in TARGETS:
        if all(feature.flag for feature in target.features):
            export(tmp_path, KERNELS, "twice", "--target", target.name)
            (tmp_path / "main.c").write_text('#include "twice.h"\nint main(void) { return twice_is_supported(); }')
            run("gcc", tmp_path / "main.c", "-o", tmp_path / "main")
            assert subprocess.run(tmp_path / "main").returncode == can_run(target)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_a_register_tile_fits_the_registers(target):
    assert target.tile_rows * target.tile_vectors + target.tile_vectors + 1 <= target.registers
    widths = [target.panel_width(dtype) for dtype in (DType.f64, DType.f32, DType.bf16, DType.i8)]
    assert widths == [target.tile_vectors * target.vector_bytes // size for size in (8, 4, 4, 4)]


@pytest.mark.parametrize("width", [16, 32, 64])
def test_every_width_runs_anywhere(monkeypatch, width):
    monkeypatch.setenv("TILEWRIGHT_TARGET", f"portable{width}")
    assert (current_target().vector_bytes, current_target().flags) == (width, ())
    x = np.arange(100, dtype=np.float32)
    np.testing.assert_array_equal(tw.compile(KERNELS).twice(x, backend="c"), x + x)


@needs_x86
def test_a_new_row_needs_no_other_edit(monkeypatch, tmp_path):
    row = Target(
        name="sse4",
        vector_bytes=16,
        registers=16,
        l2_bytes=256 << 10,
        tile_rows=3,
        tile_vectors=4,
        features=(Feature("sse4_2", ("SSE42",), "__SSE4_2__", "-msse4.2", (1, 0, 2, 20)),),
    )
    monkeypatch.setattr(table, "TARGETS", (row, *TARGETS))
    assert current_target() == row

    file, a, b = TESTS / "programs" / "matmul.tile", floats(53, 70), floats(70, 45)
    expected = a.astype(np.float64) @ b
    matmul = tw.compile(file.read_text() + "# a module that has no plans yet\n").matmul
    assert "on sse4" in matmul.explain(a, b)
    np.testing.assert_allclose(matmul(a, b, backend="c"), expected, atol=1e-4)

    source, result = export(tmp_path, file, "matmul", "--target", "sse4"), np.zeros((53, 45), np.float32)
    assert Library(source, flags=["-msse4.2"]).run(a, b, result) == OK
    np.testing.assert_allclose(result, expected, atol=1e-4)
    assert "-msse4.2" in subprocess.run(["gcc", "-E", source], capture_output=True, text=True).stderr


@needs_x86
@pytest.mark.slow
@pytest.mark.parametrize(
    "emulator", [["qemu-x86_64", "-cpu", "Nehalem"], ["valgrind", "-q", "--tool=none"]], ids=lambda words: words[0]
)
def test_an_emulated_process_gets_code_that_it_can_run(monkeypatch, emulator):
    need(emulator[0])
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # it would name the host's CPU to NumPy
    monkeypatch.setenv("CC", f"{shutil.which('cc')} -march=native")
    run(*emulator, sys.executable, "-c", PRELUDE + "check(5000)")
