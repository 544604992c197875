"""Child processes, and entry points written by hand for what no generated kernel does on demand."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tilewright.backends.c.machine import current_target
from tilewright.backends.c.program import Program
from tilewright.backends.c.runtime.launcher import launch

TESTS = Path(__file__).parents[1]
PATIENCE = 120  # seconds, after which a child counts as hung

needs_proc = pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="reads Linux's /proc")

KERNELS = """
kernel twice(x: f32[N]) -> (y: f32[N]):
    parallel i in tiles(N):
        y[i] = 2 * x[i]

kernel spin(mut flags: i64[N]):
    parallel n in range(N):
        while flags[n] > 0:
            flags[n] = flags[n] % 1000 + 1

kernel ramp_end(n: int) -> (y: i64[1]):
    scratch t: i64[n]
    parallel i in tiles(n):
        t[i] = i
    y[0] = t[n - 1]
"""

PRELUDE = f"""
import os, signal, sys, threading, time
import numpy as np
import tilewright as tw

kernels = tw.compile({KERNELS!r})

def check(n=1 << 20):
    x = np.arange(n, dtype=np.float32)
    assert np.array_equal(kernels.twice(x), x + x)

def resident_megabytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
"""


def start(code, first="", **environment):
    """Starts Python on `first`, PRELUDE and `code`. A variable given as None is unset."""
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    defaults = {"TILEWRIGHT_BACKEND": "c", "TILEWRIGHT_NUM_THREADS": 2, "OPENBLAS_NUM_THREADS": 1, "PYTHONPATH": path}
    defaults["OMP_NUM_THREADS"] = None
    merged = {name: str(value) for name, value in (os.environ | defaults | environment).items() if value is not None}
    command = [sys.executable, "-c", first + PRELUDE + textwrap.dedent(code)]
    return subprocess.Popen(command, env=merged, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    """The output of a child that must succeed."""
    try:
        output, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
        process.wait()
    assert process.returncode == 0, errors
    return output.strip()


def python(code, **environment):
    return finish(start(code, **environment))


def runner(body, tensors=1, scalars=(), geometry=(), before="", failures=(), prints=()):
    """A Runner for an entry point with this body."""
    source = (
        f"{before}\nint tw_kernel(tw_worker *w, void *const *tensors, const int64_t *geometry, "
        f"const tw_scalar *scalars) {{\n{body}\nreturn tw_stopped(w);\n}}\n"
    )
    return launch(Program(source, failures, prints), current_target(), geometry, tensors, scalars)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path
