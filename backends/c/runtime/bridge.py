"""Calls from Python into the runtime and back; `python.c` is the other half.

This uses cffi's compiled half alone: `cffi.FFI` parses declarations with pycparser, which is slow to import.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import _cffi_backend
import numpy as np

from tilewright.backends.c.program import Program
from tilewright.backends.c.runtime.threads import get_num_threads
from tilewright.backends.geometry import Array
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import BuildError
from tilewright.dsl.types import DType

_cffi: Any = _cffi_backend
_ffi = _cffi.FFI()

_FAILED, _NO_MEMORY = 1, 2  # as in runtime.h
_SCALAR_FORMATS = {"b": "q", "i": "q", "u": "Q", "f": "d"}
_DATA_OFFSET = object.__basicsize__  # an array's data pointer is its first field

# As `tw_python_api` in python.c.
_PYTHON_API = """
    PyGILState_Ensure PyGILState_Release Py_AddPendingCall PyErr_CheckSignals PyErr_Fetch PyErr_NormalizeException
    PyException_SetTraceback PyObject_CallFunction Py_DecRef Py_IncRef Py_BuildValue PyBytes_AsString
    PyBytes_FromStringAndSize PyCFunction_NewEx PyCapsule_GetPointer PyDict_GetItemWithError PyDict_Next PyErr_Clear
    PyErr_Occurred PyEval_RestoreThread PyEval_SaveThread PyFloat_AsDouble PyLong_AsLongLongAndOverflow
    PyLong_AsUnsignedLongLong PyLong_FromLongLong PyObject_CallFunctionObjArgs PyObject_CallNoArgs PyObject_CallObject
    PySequence_Tuple PyTuple_GetItem PyTuple_New PyTuple_SetItem PyTuple_Size
"""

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
        self.call = library.function("tw_python_call", "int (*)(char *)")
        self._failure = library.function("tw_python_failure", "int64_t *(*)(void)")
        self._thread = library.function("tw_python_thread", "uintptr_t (*)(void)")
        process = _cffi.load_library(None)
        any_function = _ffi.typeof("void (*)(void)")
        api = _ffi.new("void *[]", [process.load_function(any_function, name) for name in _PYTHON_API.split()])
        start = library.function("tw_python_start", "void (*)(void *, size_t, uintptr_t)")
        start(api, _DATA_OFFSET, id(_keep_exception))

    def start_replay(self, settings: tuple[Callable[[], object], ...], split: Callable[[Any], Any]) -> tuple[Any, Any]:
        """The functions `replay` and `describe` of replay.c. The caller keeps the arguments alive for good."""
        known = [None, True, False, NotImplemented, np.ndarray, int, float, str, tuple, list, settings, split]
        made: list[tuple[Any, Any]] = []
        receive = made.append
        start = self._library.function("tw_replay_start", "void (*)(void *, uintptr_t)")
        start(_ffi.new("uintptr_t[]", list(map(id, known))), id(receive))
        return made[0]

    def add_tensor_type(self, kind: type) -> None:
        """Lets replay.c read the tensors of this class, which is never freed, if it has DLPack's exchange API."""
        capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
        self._library.function("tw_replay_add_tensor_type", "void (*)(uintptr_t, uintptr_t)")(id(kind), id(capsule))

    def error(self, status: int, program: Program) -> BaseException:
        if (raised := _pending.pop(self._thread(), None)) is not None:
            return raised
        if status == _FAILED:
            failure = self._failure()
            site, count = int(failure[0]), int(failure[1])
            return program.failures[site](list(failure[2 : 2 + count]))
        if status == _NO_MEMORY:
            return MemoryError("there is not enough memory for the kernel's scratch tensors and tiles")
        return KeyboardInterrupt()  # the exception went to another call that failed on this thread meanwhile


class Entry:
    """A kernel's entry point. C holds bare addresses of what this keeps alive."""

    def __init__(self, runtime: Runtime, library: SharedObject, program: Program) -> None:
        self.runtime = runtime
        self.address = _address(library.function("tw_kernel", "void (*)(void)"))
        self.printer = partial(_print, program.prints)
        self._library = library
        self.program = program

    def raise_error(self, status: int) -> NoReturn:
        raise self.runtime.error(status, self.program)


class CompiledRunner:
    """A `Runner` that calls an entry point with one geometry."""

    def __init__(self, entry: Entry, geometry: Sequence[int], tensor_count: int, scalar_types: Sequence[DType]) -> None:
        self.entry = entry
        self.geometry = geometry
        scalar_formats = "".join(_SCALAR_FORMATS[dtype.kind] for dtype in scalar_types)
        self._pack = struct.Struct(f"=5q{tensor_count}Q{len(geometry)}q{scalar_formats}").pack

    def __call__(self, arrays: Sequence[Array], scalars: Sequence[ir.Number]) -> None:
        entry, geometry = self.entry, self.geometry
        header = (entry.address, id(entry.printer), get_num_threads(), len(arrays), len(geometry))
        if status := entry.runtime.call(self._pack(*header, *map(id, arrays), *geometry, *scalars)):
            entry.raise_error(status)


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
