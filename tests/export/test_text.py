"""Names, strings, comments and paths from the user stay text in the generated C."""

import os
import sys

import numpy as np
import pytest
from export.exporting import ASSERT, OK, STRICT, Library, export, run

import tilewright as tw

WORDS = """
int_ double static register goto linux unix errno NULL EOF INT64_MAX int64_t size_t __LINE__ __attribute__ _Bool
_Pragma __builtin_expect asm typeof main memcpy fmaf worker env tensors geometry scalars tw_kernel tw_stopped
TW_INLINE begin rest threads error class new this I si_addr sa_sigaction x_shape größe grosse é e 变量 λ x86_64
__x86_64__ _ __ parallel_line_9 table_volatile defined _GNU_SOURCE
"""
NAMES = WORDS.split()
NASTY = '*/ /* %s %n %07i ??/ ??= \\\\ \\" \\n #define é 变量 \u202e \u2028'
TEXT = f'''\
const volatile = [3, 5]

kernel 测试é(x: f32[EINVAL], {", ".join(f"{name}: f32" for name in NAMES)}) -> (signed: f32[EINVAL]):
    """{NASTY}
    a backslash \\\\
    and a trigraph ??/
    """
    assert x[0] >= 0, "{NASTY}"  # ends with a backslash \\
    parallel short in tiles(EINVAL):  # ends with a trigraph ??/
        switch = x[short] * volatile[1]  # */ #error /* \\ \t
        signed[short] = switch + {" + ".join(f"{name} * {at}" for at, name in enumerate(NAMES))}  # \x0c \u2028 "
    print("{NASTY}")
'''
X = np.arange(20, dtype=np.float32)
VALUES = [np.float32(at % 7) for at in range(len(NAMES))]
EXPECTED = X * 5 + sum(at * value for at, value in enumerate(VALUES))
MEANT = NASTY.replace("\\\\", "\0").replace('\\"', '"').replace("\\n", "\n").replace("\0", "\\")


@pytest.fixture
def file(tmp_path):
    path = tmp_path / 'a "é" \\ *' / "??" / "%s\t#error.tile"
    path.parent.mkdir(parents=True)
    path.write_text(TEXT, encoding="utf-8")
    return path


def test_in_a_call(file, backend, capsys):
    kernel = tw.load(file).测试é
    np.testing.assert_array_equal(kernel(X, *VALUES), EXPECTED)
    assert capsys.readouterr().out == MEANT + "\n"


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_with_line_directives_and_trigraphs(file, compiler):
    script = (
        "import sys, numpy as np, tilewright as tw\n"
        f"y = tw.load(sys.argv[1]).测试é(np.arange(20, dtype='f'), *{list(map(float, VALUES))}, backend='c')\n"
        f"assert y.tolist() == {EXPECTED.tolist()}"
    )
    run(compiler, "--version")
    run(sys.executable, "-c", script, file, env=os.environ | {"TILEWRIGHT_DEBUG": "1", "CC": f"{compiler} -trigraphs"})


def test_in_an_export(file, tmp_path, capfd):
    source = export(tmp_path, file, "测试é")
    library, y = Library(source, flags=["-trigraphs"], prefix="u6d4bu8bd5e"), np.zeros(20, np.float32)
    capfd.readouterr()
    assert library.run(X, *VALUES, y) == OK
    library.library.fflush(None)
    np.testing.assert_array_equal(y, EXPECTED)
    assert capfd.readouterr().out == MEANT + "\n"
    assert library.run(X - 1, *VALUES, y) == ASSERT and MEANT in library.message and file.name in library.message

    run("clang", *STRICT, "-fsyntax-only", source)
    headers = [word for name in ("complex.h", "errno.h", "stdio.h", "math.h") for word in ("-include", name)]
    for language in ("c", "c++"):
        run("clang", "-x", language, *STRICT, *headers, "-fsyntax-only", source.with_suffix(".h"))
