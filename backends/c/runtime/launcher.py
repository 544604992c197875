"""From a Program to a function that runs it: found in memory, found on disk, or built."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from weakref import WeakValueDictionary

from tilewright.backends import cache as disk
from tilewright.backends.c.machine import Target
from tilewright.backends.c.program import Program
from tilewright.backends.c.runtime import openmp
from tilewright.backends.c.runtime.bridge import Library, Runtime
from tilewright.backends.c.runtime.toolchain import Unit, debug_flags, find_compiler
from tilewright.backends.geometry import Runner
from tilewright.dsl.diagnostics import BuildError
from tilewright.dsl.types import DType

_RUNTIME = "the runtime"

_runtime: Runtime | None = None
_locks: WeakValueDictionary[str, threading.RLock]  # by what is being loaded, so that threads build each thing once
_locks_guard: threading.RLock


def launch(
    program: Program, target: Target, geometry: Sequence[int], tensor_count: int, scalar_types: Sequence[DType]
) -> Runner:
    """A Runner that calls the program's entry point with this geometry."""
    has_lines = "\n#line " in program.source  # TILEWRIGHT_DEBUG asks for them
    library = _kernel_library(program.source, target.flags + debug_flags() * has_lines, os.environ.get("CC"))
    assert _runtime is not None
    return _runtime.bind(library, program, geometry, tensor_count, scalar_types)


@cache
def runtime_source(name: str) -> str:
    """The text of a file in `runtime/`."""
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read()


@lru_cache(maxsize=512)
def _kernel_library(source: str, flags: tuple[str, ...], _compiler_setting: str | None) -> Library:
    global _runtime
    compiler = find_compiler()
    kernel = Unit("a kernel", runtime_source("runtime.h") + source, flags, compiler)
    if _runtime is None:
        with _lock(_RUNTIME):
            if _runtime is None:
                text = "".join(map(runtime_source, ["runtime.h", "runtime.c", "python.c", "openmp.c"]))
                library, runtime = _load([kernel, Unit(_RUNTIME, text, ("-pthread",), compiler)])
                _runtime = Runtime(runtime)
                openmp.attach(runtime)
                return library
    with _lock(kernel.key):
        return _load([kernel])[0]


def _load(units: Sequence[Unit]) -> list[Library]:
    libraries = {}
    for unit in units:
        if path := disk.find(unit.key, ".so"):
            try:
                libraries[unit] = _open(unit, [path])
            except BuildError:
                continue  # evicted just now, or built for another system's C library
    if missing := [unit for unit in units if unit not in libraries]:
        from tilewright.backends.c.runtime.run_compiler import built

        with built(missing) as copies:
            libraries.update({unit: _open(unit, paths) for unit, paths in zip(missing, copies)})
    return [libraries[unit] for unit in units]


def _open(unit: Unit, paths: Sequence[str]) -> Library:
    for path in paths:
        try:
            return Library(path, permanent=unit.what == _RUNTIME)  # its threads outlive Python's objects
        except OSError as error:
            reason = str(error)
    raise BuildError(
        f"the C compiler `{unit.compiler}` built {unit.what}, but this process cannot load it. Check that CC builds "
        "for this machine, and that TILEWRIGHT_CACHE_DIR is on a mount that allows running code",
        notes=[reason],
    )


def _lock(name: str) -> threading.RLock:
    with _locks_guard:
        return _locks.setdefault(name, threading.RLock())


def _reset_locks() -> None:
    global _locks, _locks_guard
    _locks, _locks_guard = WeakValueDictionary(), threading.RLock()


_reset_locks()
os.register_at_fork(after_in_child=_reset_locks)  # a thread that held one is not in the child
