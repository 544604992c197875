"""From C text to a loaded library: found in the cache, or built."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from tilewright.backends import cache
from tilewright.backends.c.runtime import toolchain
from tilewright.backends.c.runtime.bridge import SharedObject
from tilewright.backends.c.runtime.temporary import unused_paths
from tilewright.backends.c.runtime.toolchain import Compiler, NoCompiler, Recipe
from tilewright.dsl.diagnostics import BuildError

T = TypeVar("T")


class Unit(NamedTuple):
    """What to build, whichever compiler does it."""

    what: str  # for people: "a kernel"
    source: str
    flags: tuple[str, ...]
    permanent: bool = False  # once loaded

    def recipe(self, compiler: Compiler) -> Recipe:
        return Recipe(self.what, self.source, self.flags, compiler)


def load(units: Sequence[Unit]) -> list[SharedObject]:
    """Without a compiler, what any compiler has left in the cache will do. Raises NoCompiler if that is not enough."""
    try:
        return with_compiler(lambda compiler: _load_or_build(units, compiler))
    except NoCompiler as error:
        return [_left_by_any_compiler(unit, error) for unit in units]


def with_compiler(work: Callable[[Compiler], T]) -> T:
    """If the work fails because what was found on the PATH is no real compiler, tries it with the next."""
    useless: dict[str, str] = {}
    while True:
        compiler = toolchain.find_compiler(useless)
        try:
            return work(compiler)
        except BuildError as error:
            from tilewright.backends.c.runtime.run_compiler import builds_nothing

            if not (toolchain.is_from_path(compiler) and builds_nothing(compiler)):
                raise
            useless[compiler.identity] = error.message


def open_copy(contents: bytes, permanent: bool) -> SharedObject:
    """Loads a private copy. If another machine removed a mapped file from a network disk, this process would crash."""
    reasons = []
    for path in unused_paths(".so"):
        try:
            cache.create_private_file(path, contents)
            return SharedObject(path, permanent)
        except OSError as error:
            reasons.append(str(error))
        finally:
            with suppress(OSError):
                os.remove(path)
    raise OSError("; ".join(reasons))


def _load_or_build(units: Sequence[Unit], compiler: Compiler) -> list[SharedObject]:
    libraries = {}
    for unit in units:
        if contents := cache.read(unit.recipe(compiler).key, ".so"):
            with suppress(BuildError):  # it was built for another system's C library
                libraries[unit] = _open(unit, compiler, contents)
    if missing := [unit for unit in units if unit not in libraries]:
        from tilewright.backends.c.runtime.run_compiler import build

        recipes = [unit.recipe(compiler) for unit in missing]
        for unit, recipe, contents in zip(missing, recipes, build(recipes)):
            cache.write(recipe.key, contents, ".so")
            libraries[unit] = _open(unit, compiler, contents)
    return [libraries[unit] for unit in units]


def _left_by_any_compiler(unit: Unit, error: NoCompiler) -> SharedObject:
    for subject in toolchain.usable_subjects(unit.source, unit.flags):
        for path, contents in cache.from_any_maker(subject, ".so"):
            if not toolchain.is_debugging():
                with suppress(OSError):
                    return open_copy(contents, unit.permanent)
            with suppress(OSError):
                return SharedObject(path, unit.permanent)
    raise error


def _open(unit: Unit, compiler: Compiler, contents: bytes) -> SharedObject:
    key = unit.recipe(compiler).key
    if _wants_symbols(compiler) and (cached := cache.find(key, ".so")):
        with suppress(OSError):
            return SharedObject(cached, unit.permanent)
    try:
        return open_copy(contents, unit.permanent)
    except OSError as error:
        reason = str(error)
    # A container whose every folder is read-only can still run what its image has in the cache.
    if cached := cache.find(key, ".so"):
        with suppress(OSError):
            return SharedObject(cached, unit.permanent)
    raise BuildError(
        f"the C compiler `{compiler}` built {unit.what}, but this process cannot load it. Check that CC "
        "builds for this machine, and that TMPDIR is on a mount that allows running code",
        notes=[reason],
    )


def _wants_symbols(compiler: Compiler) -> bool:
    """Debuggers, profilers and sanitizers read them from a file that stays."""
    return toolchain.is_debugging() or any(word.startswith("-g") for word in compiler.command)
