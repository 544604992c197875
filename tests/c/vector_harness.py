"""Runs snippets from `Vectors` in a child process, where every array touches an inaccessible page.

TILEWRIGHT_TEST_EVERY_BUILD=1 adds the slow builds: more compilers and widths, a sanitizer, and Arm under qemu.
"""

import os
import platform
import shlex
import shutil
import struct
import subprocess
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors import Vectors
from tilewright.backends.c.machine import TARGETS, Target, can_run
from tilewright.dsl.types import DType

TARGET = {target.name: target for target in TARGETS}
VALUE_TYPES = [dtype for dtype in DType if dtype.compute is dtype]
CC = tuple(shlex.split(os.environ.get("CC") or "cc"))
STRICT_MATH = ("-ffp-contract=off", "-fno-math-errno")  # left out where nothing can be fused, to test a plain build
X, Y, AT, MASK, M, N, INDEX = map(c.Token, ("x", "y", "at", "mask", "m", "n", "i"))  # the names that snippets use

DRIVER = r"""
#include <stdio.h>
#include <sys/mman.h>

int main(void) {
    enum { PAGE = 1 << 16, ROOM = 1 << 26, ARRAYS = 6 };
    char *rooms[ARRAYS], *arrays[ARRAYS];
    for (int i = 0; i < ARRAYS; i++) {
        rooms[i] = (char *)mmap(0, ROOM + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + PAGE;
        if (mprotect(rooms[i], ROOM, PROT_READ | PROT_WRITE)) return 1;
    }
    struct { int64_t snippet, at_end, n[2], bytes[ARRAYS]; } call;
    while (fread(&call, sizeof call, 1, stdin)) {
        for (int i = 0; i < ARRAYS; i++) {
            arrays[i] = rooms[i] + (call.at_end ? ROOM - call.bytes[i] : 0);
            if (fread(arrays[i], 1, call.bytes[i], stdin) != (size_t)call.bytes[i]) return 1;
        }
        snippets[call.snippet](arrays, call.n[0], call.n[1]);
        fwrite(arrays[0], 1, call.bytes[0], stdout);
        fflush(stdout);
    }
}
"""


class Build(NamedTuple):
    compiler: tuple[str, ...]
    target: Target
    most_lanes: int = 16
    emulator: tuple[str, ...] = ()

    @property
    def has_fma(self):
        return "-mfma" in self.target.flags or bool(self.emulator) or can_run(TARGET["neon"])

    def __str__(self):
        return f"{''.join(self.compiler[:2])}-{self.target.name}-{self.most_lanes}"


def builds():
    native = [target for target in TARGETS if can_run(target)]
    wide = TARGET["avx512"].portable()
    found = [Build(CC, target) for target in native] + [Build(CC, native[0], 1), Build(("clang",), wide)]
    if os.environ.get("TILEWRIGHT_TEST_EVERY_BUILD"):
        found += [Build(CC, wide), Build(CC, native[0], 2), Build(CC, native[0], 4)]
        found += [Build(("clang",), target, lanes) for target in native for lanes in (1, 2, 16)]
        checked = ("clang", "-fsanitize=undefined", "-fsanitize-trap=undefined")
        found += [Build(checked, native[0], 1), Build(checked, native[0])]
        if platform.machine() == "x86_64" and shutil.which("qemu-aarch64"):
            for compiler in (("aarch64-linux-gnu-gcc",), ("clang", "--target=aarch64-linux-gnu")):
                found += [Build((*compiler, "-static"), TARGET["neon"], lanes, ("qemu-aarch64",)) for lanes in (2, 4)]
    if not shutil.which("clang"):
        found = [build._replace(compiler=CC) if build.compiler == ("clang",) else build for build in found]
    return [build for build in dict.fromkeys(found) if shutil.which(build.compiler[0])]


every_build = pytest.mark.parametrize("build", builds(), ids=str)


def narrow_cases():
    """Builds, each with a number of lanes. Usually they are one register of bytes, and one of 32-bit values."""
    vector_builds = [build for build in builds() if build.most_lanes >= 4]
    if os.environ.get("TILEWRIGHT_TEST_EVERY_BUILD"):
        return [(build, build.target.vector_bytes * bits // 8) for build in vector_builds for bits in (2, 4, 8, 16)]
    best, plain = vector_builds[0], next(build for build in vector_builds if build.target.name == "generic")
    return [(best, best.target.vector_bytes), (best, best.target.vector_bytes // 4), (plain, 8)]


narrow_builds = pytest.mark.parametrize(("build", "lanes"), narrow_cases(), ids=str)


def fitting(dtypes, build, lanes):
    """The types of which so many lanes take at most four registers. More would work, but compile slowly."""
    sizes = {dtype: dtype.compute.size if dtype.is_float else dtype.size for dtype in dtypes}
    return [dtype for dtype in dtypes if sizes[dtype] * lanes <= 4 * build.target.vector_bytes]


def numpy_type(dtype):
    return np.dtype(
        ml_dtypes.bfloat16 if dtype is DType.bf16 else "?" if dtype is DType.bool else dtype.kind + str(dtype.size)
    )


def assert_same(got, wanted, what, signed_zeros=True):
    """Equal bits, but for the kind of NaN."""
    assert got.dtype == wanted.dtype, what
    same = got.view(f"u{got.itemsize}") == wanted.view(f"u{got.itemsize}")
    with np.errstate(invalid="ignore"):
        same |= (got != got) & (wanted != wanted)
        if not signed_zeros:
            same |= got == wanted
    wrong = np.flatnonzero(~same)[:5]
    assert same.all(), f"{what}: at {wrong} got {got.flat[wrong]}, wanted {wanted.flat[wrong]}"


def awkward(dtype):
    """Values at the edges of a type, and at those of the types that it may be cast to."""
    if dtype is DType.bool:
        return np.array([False, True])
    edges = [2**bits + step for bits in (7, 8, 15, 16, 24, 31, 32, 53, 63) for step in (-1, 0, 1)]
    whole = [0, 1, 2, 3, 5, 7, 31, 32, 33, 63, 64, 65, 510, *edges]
    if dtype.is_integer:
        return np.unique(
            np.array([sign * x % 2**64 for x in whole for sign in (1, -1)], "u8").astype(numpy_type(dtype))
        )
    info = ml_dtypes.finfo(numpy_type(dtype))
    extremes = [info.smallest_subnormal, info.smallest_normal, info.max, np.inf, np.nan]
    sizes = np.array([*whole, 0.1, 0.3, 0.5, 0.7, 1.5, 2.5, 2**23 - 0.5, 2**52 - 0.5, 2.0**64, *extremes], "f8")
    with np.errstate(over="ignore"):
        return np.concatenate([sizes, -sizes]).astype(numpy_type(dtype))


def random_bits(dtype, count, seed=0):
    limit = 2 if dtype is DType.bool else 256
    return np.random.default_rng(seed).integers(0, limit, count * dtype.size, np.uint8).view(numpy_type(dtype))


class Program:
    """Add snippets, then enter it to build and call them."""

    def __init__(self, build, folder, narrow_lanes=None):
        """With `narrow_lanes`, every type has that many lanes, and narrow integers stay narrow."""
        self.build, self.folder, self.narrow_lanes = build, folder, narrow_lanes
        self.vectors = Vectors(build.target).narrow if narrow_lanes else Vectors(build.target)
        self.snippets = []

    def lanes(self, *dtypes):
        if self.narrow_lanes:
            return self.narrow_lanes
        widest = max(4, *(dtype.size for dtype in dtypes))
        return min(self.build.most_lanes, self.build.target.vector_bytes // widest)

    def add(self, expression, setup="", **arrays):
        """`expression` sees the arrays and the integers m and n. The result maps their values to the first array's.

        `setup` is C that comes before it: a declaration, or the head of a loop.
        """
        number = len(self.snippets)
        pointers = "".join(
            f"{self.vectors.element(dtype)} *{name} = (void *)arrays[{index}]; "
            for index, (name, dtype) in enumerate(arrays.items())
        )
        body = f"{pointers}{setup}{c.show(expression)};"
        self.snippets.append(f"static void snippet{number}(char **arrays, int64_t m, int64_t n) {{ {body} }}")
        return lambda *values, m=0, n=0, at_end=True: self._call(number, values, m, n, at_end)

    def elementwise(self, expression, result, *operands):
        """A function of whole arrays, from `expression(lanes, *operands)`."""
        v, lanes = self.vectors, self.lanes(result, *operands)
        arrays = {f"x{index}": dtype for index, dtype in enumerate(operands)}
        loads = [v.load(c.Token(name) + INDEX, dtype, lanes) for name, dtype in arrays.items()]
        store = v.store(Y + INDEX, expression(lanes, *loads), result, lanes)
        call = self.add(store, f"for (int64_t i = 0; i < n; i += {lanes}) ", y=result, **arrays)

        def run(*values):
            count = len(values[0])
            padded = [np.resize(value, -(-count // lanes) * lanes) for value in values]
            return call(np.zeros(len(padded[0]), numpy_type(result)), *padded, n=count)[:count]

        return run

    def compile(self, *flags):
        table = ", ".join(f"snippet{number}" for number in range(len(self.snippets)))
        parts = [*self.snippets, f"static void (*snippets[])(char **, int64_t, int64_t) = {{{table}}};", DRIVER]
        source = self.folder / "program.c"
        source.write_text("\n".join([self.vectors.render(), *parts]))
        flags = (*self.build.target.flags, *(STRICT_MATH if self.build.has_fma else ()), *flags)
        command = [*self.build.compiler, "-O2", "-Wall", "-Werror", source, *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:3000]
        return done.stdout

    def __enter__(self):
        self.compile("-o", self.folder / "program", "-lm")
        command = [*self.build.emulator, self.folder / "program"]
        self.child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self

    def __exit__(self, *_):
        self.child.communicate()

    def _call(self, number, values, m, n, at_end):
        sizes = [value.nbytes for value in values] + [0] * (6 - len(values))
        self.child.stdin.write(struct.pack("10q", number, at_end, m, n, *sizes))
        for value in values:
            self.child.stdin.write(value.tobytes())
        self.child.stdin.flush()
        answer = self.child.stdout.read(sizes[0])
        assert len(answer) == sizes[0], f"status {self.child.wait()} with m={m}, n={n} in {self.snippets[number]}"
        return np.frombuffer(answer, values[0].dtype).reshape(values[0].shape)
