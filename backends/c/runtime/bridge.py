"""Calls from Python into the runtime and back; `python.c` is the other half.

This uses cffi's compiled half alone: `cffi.FFI` parses declarations with pycparser, which is slow to import.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from functools import partial
from typing import Any

import _cffi_backend
import numpy as np

from tilewright.backends.c.program import Program
from tilewright.backends.c.runtime.threads import get_num_threads
from tilewright.backends.geometry import Array, Runner
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import BuildError
from tilewright.dsl.types import DType

_cffi: Any = _cffi_backend
_ffi = _cffi.FFI()

_FAILED, _NO_MEMORY = 1, 2  # as in runtime.h
_SCALAR_FORMATS = {"b": "q", "i": "q", "u": "Q", "f": "d"}
_DATA_OFFSET = object.__basicsize__  # an array's data pointer is its first field

_PYTHON_API = (  # as `tw_python_api` in python.c
    "PyGILState_Ensure",
    "PyGILState_Release",
    "Py_AddPendingCall",
    "PyErr_CheckSignals",
    "PyErr_Fetch",
    "PyErr_NormalizeException",
    "PyException_SetTraceback",
    "PyObject_CallFunction",
    "Py_DecRef",
)

# What a signal handler or a `print` raised waits here, by calling thread, until the kernel has stopped.
_pending: dict[int, BaseException] = {}
_keep_exception = _pending.__setitem__


class SharedObject:
    """A loaded library. It is unloaded with the last reference to this object, unless it is `permanent`."""

    def __init__(self, path: str, permanent: bool = False) -> None:
        flags = os.RTLD_NOW | os.RTLD_LOCAL
        if permanent:
            flags |= os.RTLD_NODELETE
        self._handle = _cffi.load_library(path, flags)

    def function(self, name: str, signature: str) -> Any:
        try:
            return self._handle.load_function(_ffi.typeof(signature), name)
        except AttributeError:
            raise BuildError(f"the C compiler built a library without {name}: check the options in CC") from None


class Runtime:
    """The process's one pool."""

    def __init__(self, library: SharedObject) -> None:
        probe = np.empty(1)
        if _ffi.cast("uintptr_t *", id(probe) + _DATA_OFFSET)[0] != probe.__array_interface__["data"][0]:
            raise BuildError('the C backend needs CPython and its NumPy arrays; use backend="numpy" here')
        self._library = library
        self._call = library.function("tw_python_call", "int (*)(char *)")
        self._failure = library.function("tw_python_failure", "int64_t *(*)(void)")
        self._thread = library.function("tw_python_thread", "uintptr_t (*)(void)")
        process = _cffi.load_library(None)
        any_function = _ffi.typeof("void (*)(void)")
        api = _ffi.new("void *[]", [process.load_function(any_function, name) for name in _PYTHON_API])
        start = library.function("tw_python_start", "void (*)(void *, size_t, uintptr_t)")
        start(api, _DATA_OFFSET, id(_keep_exception))

    def bind(
        self,
        library: SharedObject,
        program: Program,
        geometry: Sequence[int],
        tensor_count: int,
        scalar_types: Sequence[DType],
    ) -> Runner:
        entry = library.function("tw_kernel", "void (*)(void)")
        printer = partial(_print, program.prints)
        runner = _ffi.new("int64_t[]", [_address(entry), id(printer), tensor_count, *geometry])
        runner_address = _address(runner)
        scalar_formats = "".join(_SCALAR_FORMATS[dtype.kind] for dtype in scalar_types)
        pack = struct.Struct(f"=qq{tensor_count}Q{scalar_formats}").pack
        call = self._call

        # C holds bare addresses of what `_owned` keeps alive.
        def run(
            arrays: Sequence[Array], scalars: Sequence[ir.Number], _owned: object = (library, printer, runner)
        ) -> None:
            if status := call(pack(runner_address, get_num_threads(), *map(id, arrays), *scalars)):
                raise self._error(status, program)

        return run

    def _error(self, status: int, program: Program) -> BaseException:
        if (raised := _pending.pop(self._thread(), None)) is not None:
            return raised
        if status == _FAILED:
            failure = self._failure()
            site, count = int(failure[0]), int(failure[1])
            return program.failures[site](list(failure[2 : 2 + count]))
        if status == _NO_MEMORY:
            return MemoryError("there is not enough memory for the kernel's scratch tensors and tiles")
        return KeyboardInterrupt()  # the exception went to another call that failed on this thread meanwhile


def _address(pointer: Any) -> int:
    return int(_ffi.cast("intptr_t", pointer))


def _print(prints: Sequence[ir.Print], site: int, data_address: int, shapes_address: int) -> None:
    """Takes the arguments of `tw_print`, on whichever thread runs it."""
    from tilewright.backends.reports import format_print

    statement = prints[site]
    data, shapes = _ffi.cast("char **", data_address), _ffi.cast("int64_t *", shapes_address)
    arrays = []
    for index, item in enumerate(item for item in statement.items if not isinstance(item, str)):
        pairs = [shapes[position] for position in range(2 * len(item.axes))]
        arrays.append(_copy_out(data[index], item.dtype, pairs[0::2], pairs[1::2]))
        shapes += len(pairs)
    # One write, so that lines from several threads do not mix.
    print(format_print(statement, arrays) + "\n", end="")


def _copy_out(pointer: Any, dtype: DType, shape: list[int], strides: list[int]) -> Array:
    element = np.dtype(bool if dtype is DType.bool else f"{dtype.kind}{dtype.size}")
    if any(extent <= 0 for extent in shape):
        return np.empty([max(extent, 0) for extent in shape], element)
    byte_strides = [stride * dtype.size for stride in strides]
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, byte_strides)]
    before = -sum(reach for reach in reaches if reach < 0)
    memory = _ffi.buffer(pointer - before, sum(map(abs, reaches)) + dtype.size)
    return np.ndarray(shape, element, memory, before, byte_strides).copy()
