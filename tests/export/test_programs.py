"""Every example program and library kernel builds without a warning; the programs give the interpreter's results."""

import re

import numpy as np
import pytest
from export.exporting import OK, PROGRAMS, ROOT, STRICT, Library, conv2d, export, floats, need, run, softmax

import tilewright as tw


def kernels(folder):
    texts = {file: file.read_text() for file in sorted(folder.glob("*.tile"))}
    return {
        f"{f.stem}.{name}": (f, name)
        for f, text in texts.items()
        for name in re.findall(r"(?m)^kernel ([a-z]\w*)", text)
    }


EXAMPLES, LIBRARY = kernels(PROGRAMS), kernels(ROOT / "ops")


def channels_last(*shape):
    return np.ascontiguousarray(floats(*shape).transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


ARGUMENTS = {
    "attention.attention": lambda: [floats(2, 2, 70, 9), floats(2, 2, 70, 9) / 2, floats(2, 2, 70, 5)],
    "conv.conv2d": lambda: [floats(2, 3, 9, 21), floats(5, 3, 3, 2)],
    "indexing.blur": lambda: [floats(40, 37)],
    "indexing.embed": lambda: [floats(7, 19), np.array([3, 0, 3, 6])],
    "indexing.histogram": lambda: [np.arange(3000).astype(np.uint8) // 3],
    "indexing.scatter": lambda: [floats(3), np.array([4, 0, 2]), floats(6)],
    "matmul.dense": lambda: [floats(13, 21), floats(21, 70)],
    "matmul.matmul": lambda: [floats(101, 270), floats(270, 67) / 16],
    "pipeline.channel_softmax": lambda: [floats(2, 5, 3, 19)],
    "pipeline.classify": lambda: [channels_last(3, 8, 7, 7), floats(392, 10) / 20],
    "pipeline.segment": lambda: [channels_last(2, 3, 6, 11), floats(5, 3, 3, 3)],
    "rows.best": lambda: [floats(9, 33)],
    "rows.rms_norm": lambda: [floats(9, 33), floats(33), np.float32(0.5)],
    "rows.softmax": lambda: [floats(300, 333)],
    "rows.swiglu": lambda: [floats(9, 34)],
}


def stored(array):
    return array.transpose(np.argsort(array.strides, kind="stable")[::-1]) if not array.flags.c_contiguous else array


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_program_gives_the_interpreters_results(tmp_path, name):
    file, kernel = EXAMPLES[name]
    source = export(tmp_path, file, kernel)
    library, arguments, copies = Library(source), ARGUMENTS[name](), ARGUMENTS[name]()
    returned = getattr(tw.load(file), kernel)(*copies, backend="numpy")
    expected = [] if returned is None else list(returned) if isinstance(returned, tuple) else [returned]

    given = [one if isinstance(one, np.generic) else one.shape for one in arguments]
    assert library.shapes(*given, ranks=[one.ndim for one in expected]) == (OK, [one.shape for one in expected])
    outputs = [np.full_like(one, 77) for one in expected]
    words = [one if isinstance(one, np.generic) else (stored(one), one.shape) for one in arguments + outputs]
    assert library.run(*words) == OK, library.message
    for actual, wanted in zip(arguments + outputs, copies + expected):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)
    run("clang", *STRICT, "-fsyntax-only", source)


@pytest.mark.parametrize("name", LIBRARY)
def test_a_library_kernel_builds(tmp_path, name):
    source = export(tmp_path, *LIBRARY[name])
    assert Library(source).library[f"{source.stem}_run"]
    run("clang", *STRICT, "-fsyntax-only", source)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*(f"programs.{name}" for name in EXAMPLES), *(f"ops.{name}" for name in LIBRARY)])
def test_every_target_builds_with_clang_and_gcc(tmp_path, name):
    from tilewright.backends.c.machine import TARGETS

    folder, _, key = name.partition(".")
    for target in TARGETS:
        source = export(tmp_path, *(LIBRARY if folder == "ops" else EXAMPLES)[key], "--target", target.name)
        for compiler in ["aarch64-linux-gnu-gcc"] if target.name.startswith("neon") else ["gcc", "clang"]:
            run(compiler, *STRICT, *target.flags, "-c", source, "-o", tmp_path / "kernel.o")


def test_the_example_prints_what_the_manual_shows(tmp_path):
    example = ROOT / "examples" / "export"
    source = export(tmp_path, example / "blur.tile", "blur")
    run("clang", *STRICT, "-I", tmp_path, example / "main.c", source, "-o", tmp_path / "main", "-lm", "-pthread")
    printed, manual = run(tmp_path / "main").decode(), (ROOT / "docs" / "export.md").read_text()
    assert printed.startswith("1 2 1 2\n2 3 4 5\nstatus 1: ") and printed in manual
    prototypes = re.findall(r"(?s)^int blur_\w+\(.*?\);", source.with_suffix(".h").read_text(), re.M)
    assert len(prototypes) == 2 and all(prototype in manual for prototype in prototypes)


DRIVER = """
#include <stdio.h>
#include "conv2d.h"
#include "matmul.h"
#include "softmax.h"

static float a[50 * 300], b[300 * 70], c[50 * 70], s[50 * 300];
static float x[2 * 5 * 9 * 23], w[19 * 5 * 3 * 3], y[2 * 19 * 5 * 12];
#define SHAPE(...) (const int64_t[]){__VA_ARGS__}
#define READ(t) (fread(t, sizeof t, 1, stdin) == 1)
#define WRITE(t) (fwrite(t, sizeof t, 1, stdout) == 1)

int main(void) {
    return !(READ(a) && READ(b) && READ(x) && READ(w))
        || matmul_run(a, SHAPE(50, 300), b, SHAPE(300, 70), c, SHAPE(50, 70), 2, NULL)
        || conv2d_run(x, SHAPE(2, 5, 9, 23), w, SHAPE(19, 5, 3, 3), y, SHAPE(2, 19, 5, 12), 2, NULL)
        || softmax_run(a, SHAPE(50, 300), s, SHAPE(50, 300), 0, NULL)
        || !(WRITE(c) && WRITE(y) && WRITE(s));
}
"""


def test_three_neon_kernels_in_one_program_under_qemu(tmp_path):
    need("aarch64-linux-gnu-gcc", "aarch64-linux-gnu-objdump", "qemu-aarch64")
    sources = [
        export(tmp_path, PROGRAMS / "matmul.tile", "matmul", "--target", "neon"),
        export(tmp_path, PROGRAMS / "conv.tile", "conv2d", "--target", "neon", "stride=2", "pad=1"),
        export(tmp_path, PROGRAMS / "rows.tile", "softmax", "--target", "neon"),
    ]
    (tmp_path / "main.c").write_text(DRIVER)
    program = tmp_path / "main"
    run("aarch64-linux-gnu-gcc", *STRICT, "-static", tmp_path / "main.c", *sources, "-o", program, "-lm", "-pthread")
    a, b, x, w = inputs = floats(50, 300), floats(300, 70), floats(2, 5, 9, 23), floats(19, 5, 3, 3)
    results = np.frombuffer(run("qemu-aarch64", program, input=b"".join(one.tobytes() for one in inputs)), np.float32)
    c, y, s = np.split(results, [50 * 70, 50 * 70 + 2 * 19 * 5 * 12])
    np.testing.assert_allclose(c, (a.astype(np.float64) @ b).ravel(), atol=1e-4)
    np.testing.assert_allclose(y, conv2d(x, w, stride=2, pad=1).ravel(), atol=2e-5)
    np.testing.assert_allclose(s, softmax(a).ravel(), rtol=1e-5)
    code = run("aarch64-linux-gnu-objdump", "-d", program).decode()
    assert re.search(r"(?s)<tw_dot_f32[^>]*>:\n(?:(?!\n\n).)*fmla\s+v\d+\.4s", code)
