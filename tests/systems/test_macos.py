"""The runtime, kernels and exports build and link for macOS. Nothing here runs them. `make test-macos` runs this."""

import sys

import numpy as np
import pytest
from export.exporting import PROGRAMS, ROOT, STRICT, export, run

from tilewright import ops
from tilewright.backends.c import backend, memo
from tilewright.backends.c.machine import all_targets
from tilewright.backends.c.runtime.launcher import kernel_unit, runtime_unit
from tilewright.backends.c.runtime.toolchain import Compiler

pytestmark = pytest.mark.slow

# With Mach-O's number for the CPU, and the best target that a Mac of that kind can run.
MACS = {"aarch64-macos": (0x0100000C, "neoni8mm"), "x86_64-macos": (0x01000007, "avx2")}
PROGRAM, LIBRARY = 2, 6  # Mach-O's kinds of file
MAIN = '#include "rows.h"\n#include "blur.h"\nint main(void) { return !*rows_target() || !blur_is_supported(); }\n'


@pytest.fixture(params=MACS)
def mac(request):
    pytest.importorskip("ziglang")
    return request.param


def zig(mac):
    return sys.executable, "-m", "ziglang", "cc", "-target", mac


def check(path, mac, kind):
    magic, cpu, _, actual = np.fromfile(path, "<u4", 4)
    assert (magic, cpu, actual) == (0xFEEDFACF, MACS[mac][0], kind)


def build(unit, mac, folder):
    """By the command that a Mac would run. The linker refuses any symbol that its system library lacks."""
    (folder / "source.c").write_text(unit.source)
    command = unit.recipe(Compiler(zig(mac), "")).command(folder / "source.c", folder / "library.so")
    run(*command, "-Werror=implicit-function-declaration")
    check(folder / "library.so", mac, LIBRARY)


def test_the_runtime(mac, tmp_path):
    build(runtime_unit(), mac, tmp_path)


def test_kernels(mac, tmp_path, monkeypatch):
    target, sources = all_targets()[MACS[mac][1]], []
    x = np.ones((70, 256), np.float32)
    weight = ops.quantize_linear(x, backend="numpy")

    def keep_source(call, build):
        sources.append(memo.program_for(call.kernel, build.variant, target).source)
        return lambda arrays, scalars: None

    monkeypatch.setattr(backend, "_launched", keep_source)
    monkeypatch.setenv("CC", mac)  # so that these plans serve no other call
    ops.linear(x, weight, activation=ops.gelu, backend="c")
    ops.softmax(x.astype(np.float16), backend="c")
    assert len(sources) == 2
    for source in sources:
        build(kernel_unit(source, target), mac, tmp_path)


def test_a_module_and_a_kernel_in_one_program(mac, tmp_path):
    target = all_targets()[MACS[mac][1]]
    module = export(tmp_path, PROGRAMS / "rows.tile", "softmax,swiglu", "--name", "rows")
    kernel = export(tmp_path, ROOT / "examples" / "export" / "blur.tile", "blur", "--target", target.name)
    (tmp_path / "main.c").write_text(MAIN)
    flags = [feature.flag for feature in target.features if feature.flag]
    run(*zig(mac), *STRICT, *flags, "-c", kernel, "-o", tmp_path / "blur.o")
    run(
        *zig(mac), *STRICT, tmp_path / "main.c", module, tmp_path / "blur.o", "-o", tmp_path / "main", "-lm", "-pthread"
    )
    check(tmp_path / "main", mac, PROGRAM)
