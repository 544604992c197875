"""From a Program to a function that runs it: found in memory, found on disk, or built."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from weakref import WeakValueDictionary

from tilewright.backends.c.machine import Target
from tilewright.backends.c.program import Program
from tilewright.backends.c.runtime import libraries, openmp
from tilewright.backends.c.runtime.bridge import CompiledRunner, Entry, Runtime, SharedObject
from tilewright.backends.c.runtime.libraries import Unit
from tilewright.backends.c.runtime.toolchain import debug_flags
from tilewright.backends.geometry import Runner
from tilewright.dsl.types import DType

_RUNTIME_FILES = ("runtime.h", "runtime.c", "python.c", "openmp.c", "replay.c")
# gcc 12 turns a store of zeros into a `memset`, and may put that before the loop's loads of the same elements.
# Of the flags that stop it, clang takes only this one. Generated code spells each builtin out, and so keeps those.
_NO_LOOPS_AS_CALLS = "-fno-builtin"
_LINE_COMMENT = re.compile(r"(?m)^ *// \d+: .*\n")
_TASK_NAME = re.compile(r"\bparallel_line_\w+")

_runtime: Runtime | None = None
_locks: WeakValueDictionary[str, threading.RLock]  # by what is being loaded, so that threads build each thing once
_locks_guard: threading.RLock


def launch(
    program: Program, target: Target, geometry: Sequence[int], tensor_count: int, scalar_types: Sequence[DType]
) -> Runner:
    """A Runner that calls the program's entry point with this geometry."""
    library = _kernel_library(program.source, target, os.environ.get("CC"))
    return launch_library(library, program, geometry, tensor_count, scalar_types)


def launch_library(
    library: SharedObject, program: Program, geometry: Sequence[int], tensor_count: int, scalar_types: Sequence[DType]
) -> Runner:
    """The same for a program that is loaded already, as the runtime must be."""
    assert _runtime is not None
    return CompiledRunner(Entry(_runtime, library, program), geometry, tensor_count, scalar_types)


def build_ahead(programs: Sequence[Program], target: Target) -> None:
    """Builds them side by side, so that `launch` finds them in the cache."""
    libraries.load([kernel_unit(program.source, target) for program in programs])


def loaded_runtime() -> Runtime | None:
    """None until a kernel has been launched."""
    return _runtime


def offer_runtime(load: Callable[[], SharedObject | None]) -> None:
    """Takes the runtime from `load`, if the process has none yet."""
    with lock_for("runtime"):
        if _runtime is None and (library := load()):
            _start(library)


def kernel_unit(source: str, target: Target) -> Unit:
    header = runtime_source("runtime.h")
    # Targets that differ only in macros that this source never asks about share a library.
    flags = tuple(flag for flag in target.flags if not flag.startswith("-D") or flag[2:] in source)
    flags += (_NO_LOOPS_AS_CALLS,)
    if "\n#line " in source:  # TILEWRIGHT_DEBUG asks for these lines
        return Unit("a kernel", header + source, flags + debug_flags())
    return Unit("a kernel", header + _without_lines(source), flags)


def runtime_unit() -> Unit:
    """Its threads outlive Python's objects, so it is never unloaded."""
    return Unit("the runtime", "".join(map(runtime_source, _RUNTIME_FILES)), ("-pthread",), permanent=True)


@cache
def runtime_source(name: str) -> str:
    """The text of a file in `runtime/`."""
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read()


def _without_lines(source: str) -> str:
    """The same C however the `.tile` source is commented and spaced, so that it is built once."""
    tasks: dict[str, int] = {}
    code = _LINE_COMMENT.sub("", source)
    return _TASK_NAME.sub(lambda name: f"tw_task_{tasks.setdefault(name[0], len(tasks))}", code)


@lru_cache(maxsize=512)
def _kernel_library(source: str, target: Target, _compiler_setting: str | None) -> SharedObject:
    kernel = kernel_unit(source, target)
    if _runtime is None:
        with lock_for("runtime"):
            if _runtime is None:
                library, runtime = libraries.load([kernel, runtime_unit()])
                _start(runtime)
                return library
    with lock_for(kernel.source):
        return libraries.load([kernel])[0]


def _start(library: SharedObject) -> None:
    global _runtime
    openmp.attach(library)
    _runtime = Runtime(library)


def lock_for(name: str) -> threading.RLock:
    with _locks_guard:
        return _locks.setdefault(name, threading.RLock())


def _reset_locks() -> None:
    global _locks, _locks_guard
    _locks, _locks_guard = WeakValueDictionary(), threading.RLock()


_reset_locks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_locks)  # a thread that held one is not in the child
