"""From a Program to a function that runs it: found in memory, found on disk, or built."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from weakref import WeakValueDictionary

from tilewright.backends import cache as disk
from tilewright.backends.c.machine import Target
from tilewright.backends.c.program import Program
from tilewright.backends.c.runtime import openmp
from tilewright.backends.c.runtime.bridge import CompiledRunner, Entry, Runtime, SharedObject
from tilewright.backends.c.runtime.temporary import unused_paths
from tilewright.backends.c.runtime.toolchain import Recipe, debug_flags, find_compiler, is_debugging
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
    if not hasattr(os, "fork"):
        raise BuildError(
            'the C backend needs a POSIX system. The interpreter runs anywhere: pass backend="numpy", '
            "or set TILEWRIGHT_BACKEND=numpy"
        )
    flags = target.flags
    if "\n#line " in program.source:  # TILEWRIGHT_DEBUG asks for these lines
        flags += debug_flags()
    library = _kernel_library(program.source, flags, os.environ.get("CC"))
    assert _runtime is not None
    return CompiledRunner(Entry(_runtime, library, program), geometry, tensor_count, scalar_types)


def build_ahead(programs: Sequence[Program], target: Target) -> None:
    """Builds them side by side, so that `launch` finds them in the cache."""
    header, compiler = runtime_source("runtime.h"), find_compiler()
    _load([Recipe("a kernel", header + program.source, target.flags, compiler) for program in programs])


def loaded_runtime() -> Runtime | None:
    """None until a kernel has been launched."""
    return _runtime


@cache
def runtime_source(name: str) -> str:
    """The text of a file in `runtime/`."""
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read()


@lru_cache(maxsize=512)
def _kernel_library(source: str, flags: tuple[str, ...], _compiler_setting: str | None) -> SharedObject:
    global _runtime
    compiler = find_compiler()
    kernel = Recipe("a kernel", runtime_source("runtime.h") + source, flags, compiler)
    if _runtime is None:
        with _lock(_RUNTIME):
            if _runtime is None:
                text = "".join(map(runtime_source, ["runtime.h", "runtime.c", "python.c", "openmp.c", "replay.c"]))
                library, runtime = _load([kernel, Recipe(_RUNTIME, text, ("-pthread",), compiler)])
                openmp.attach(runtime)
                _runtime = Runtime(runtime)
                return library
    with _lock(kernel.key):
        return _load([kernel])[0]


def _load(recipes: Sequence[Recipe]) -> list[SharedObject]:
    libraries = {}
    for recipe in recipes:
        if contents := disk.read(recipe.key, ".so"):
            with suppress(BuildError):  # it was built for another system's C library
                libraries[recipe] = _open(recipe, contents)
    if missing := [recipe for recipe in recipes if recipe not in libraries]:
        from tilewright.backends.c.runtime.run_compiler import build

        for recipe, contents in zip(missing, build(missing)):
            disk.write(recipe.key, contents, ".so")
            libraries[recipe] = _open(recipe, contents)
    return [libraries[recipe] for recipe in recipes]


def _open(recipe: Recipe, contents: bytes) -> SharedObject:
    """Loads a private copy. If another machine removed a mapped file from a network disk, this process would crash."""
    permanent = recipe.what == _RUNTIME  # its threads outlive Python's objects
    if _wants_symbols(recipe) and (cached := disk.find(recipe.key, ".so")):
        with suppress(OSError):
            return SharedObject(cached, permanent)
    reasons = []
    for path in unused_paths(".so"):
        try:
            disk.create_private_file(path, contents)
            return SharedObject(path, permanent)
        except OSError as error:
            reasons.append(str(error))
        finally:
            with suppress(OSError):
                os.remove(path)
    # A container whose every folder is read-only can still run what its image has in the cache.
    if cached := disk.find(recipe.key, ".so"):
        with suppress(OSError):
            return SharedObject(cached, permanent)
    raise BuildError(
        f"the C compiler `{recipe.compiler}` built {recipe.what}, but this process cannot load it. Check that CC "
        "builds for this machine, and that TMPDIR is on a mount that allows running code",
        notes=reasons,
    )


def _wants_symbols(recipe: Recipe) -> bool:
    """Debuggers, profilers and sanitizers read them from a file that stays."""
    return is_debugging() or any(word.startswith("-g") for word in recipe.compiler.command)


def _lock(name: str) -> threading.RLock:
    with _locks_guard:
        return _locks.setdefault(name, threading.RLock())


def _reset_locks() -> None:
    global _locks, _locks_guard
    _locks, _locks_guard = WeakValueDictionary(), threading.RLock()


_reset_locks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_locks)  # a thread that held one is not in the child
