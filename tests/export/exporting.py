"""Exports kernels, builds them with the documented command, and calls them through ctypes."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tilewright.cli import main

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "tests" / "programs"
STRICT = ["-O2", "-Wall", "-Werror"]
OK, SHAPE, LAYOUT, BOUNDS, ASSERT, NO_MEMORY = range(6)


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


def run(*command, **options):
    if isinstance(command[0], str):
        need(command[0])
    done = subprocess.run(list(map(str, command)), capture_output=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout


def export(folder, file, kernel, *options):
    """`file` is a path, or a kernel's text. Gives the C file."""
    if isinstance(file, str):
        text, file = file, folder / "source.tile"
        file.write_text(text, encoding="utf-8")
    assert main(["export", str(file), kernel, "-o", str(folder), *options]) == 0
    return folder / f"{options[options.index('--name') + 1] if '--name' in options else kernel}.c"


class Error(ctypes.Structure):
    _fields_ = (("line", ctypes.c_int), ("message", ctypes.c_char * 508))


class Library:
    """Arguments are arrays, (array or address, shape) pairs, and NumPy scalars."""

    def __init__(self, source, compiler="gcc", flags=(), prefix=None):
        self.path = source.with_suffix(f".{compiler}.so")
        run(compiler, *STRICT, *flags, "-shared", "-fPIC", source, "-o", self.path, "-lm", "-pthread")
        self.library, self.prefix, self.error = ctypes.CDLL(str(self.path)), prefix or source.stem, Error()

    @property
    def message(self):
        return self.error.message.decode()

    def run(self, *arguments, threads=2):
        words = []
        for argument in arguments:
            if isinstance(argument, np.generic):
                words.append(_scalar(argument))
                continue
            data, shape = argument if isinstance(argument, tuple) else (argument, argument.shape)
            assert isinstance(data, int) or data.flags.c_contiguous
            words.append(ctypes.c_void_p(data if isinstance(data, int) else data.ctypes.data))
            words += [(ctypes.c_int64 * len(shape))(*shape)] if shape else []
        return self.library[f"{self.prefix}_run"](*words, threads, ctypes.byref(self.error))

    def shapes(self, *arguments, ranks):
        """The status and the outputs' shapes, given shapes and scalars."""
        words = [
            _scalar(one) if isinstance(one, np.generic) else (ctypes.c_int64 * len(one))(*one) for one in arguments
        ]
        outputs = [(ctypes.c_int64 * rank)() for rank in ranks]
        status = self.library[f"{self.prefix}_shapes"](*words, *outputs, ctypes.byref(self.error))
        return status, [tuple(shape) for shape in outputs]


def _scalar(value):
    return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def softmax(x, axis=-1):
    e = np.exp(x.astype(np.float64))
    return e / e.sum(axis, keepdims=True)


def conv2d(x, weight, stride=1, pad=0):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, weight.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    return np.einsum("ncpqrs,ocrs->nopq", windows, weight)
