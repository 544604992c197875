"""`tilewright prebuild`: runs a program once for each target, and builds all that it called."""

from __future__ import annotations

import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tilewright.backends import cache
from tilewright.backends.c import targets
from tilewright.backends.c.machine import TARGETS, Target
from tilewright.backends.c.prebuilt.folder import RUNTIME, Folder, add_to_folder
from tilewright.backends.c.runtime.launcher import kernel_unit, runtime_unit
from tilewright.backends.c.runtime.libraries import Unit, with_compiler
from tilewright.backends.c.runtime.run_compiler import build
from tilewright.backends.c.runtime.threads import available_cpus
from tilewright.backends.c.runtime.toolchain import Compiler, Recipe
from tilewright.dsl.diagnostics import BuildError, TileError, TileTypeError

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}  # other systems' names for them
_OVERRULED = ("TILEWRIGHT_TARGET", "TILEWRIGHT_DEBUG", "TILEWRIGHT_BACKEND")


def prebuild(command: Sequence[str], path: str, names: Sequence[str], say: Callable[[str], None]) -> Folder:
    """Without `names`, it builds each target that the compiler can. A failure leaves the folder as it was."""
    wanted = _targets_named(names)
    compiler, built = with_compiler(lambda found: (found, _build({RUNTIME: runtime_unit()}, found)))
    chosen = []
    for target in wanted:
        if not (complaint := _try_target(compiler, target)):
            chosen.append(target)
        elif names or (not chosen and target is wanted[-1]):
            raise BuildError(complaint)
        else:
            say(f"left out: {complaint}")
    for target in chosen:
        say(f"{target.name}: running {shlex.join(command)}")
        units = _record(command, target)
        say(f"{target.name}: building {len(units)} kernels")
        built |= _build(units, compiler)
    return add_to_folder(path, [target.name for target in chosen], built)


def _targets_named(names: Sequence[str]) -> list[Target]:
    machine = _ARCHITECTURES.get(platform.machine(), platform.machine())
    own = {target.name: target for target in TARGETS if targets.architecture(target) in (None, machine)}
    for name in names:
        if name not in own:
            notes = ["run the command on each architecture that you ship for; one folder can hold them all"]
            message = f"there is no target {name!r} for {machine}: use {', '.join(own)}"
            raise TileTypeError(message, notes=notes if any(target.name == name for target in TARGETS) else [])
    return [target for name, target in own.items() if name in names or not names]


def _try_target(compiler: Compiler, target: Target) -> str | None:
    """What is wrong. An option in CC such as `-mavx2` would give libraries that crash on the target's CPUs."""
    x86 = {feature for row in TARGETS if targets.architecture(row) == "x86_64" for feature in row.features}
    extra = sorted(feature.macro for feature in x86.difference(target.features))
    source = "".join(f"#ifdef {macro}\n#error CC defines {macro}\n#endif\n" for macro in extra) + "int tw_probe;\n"
    try:
        _build({"": Unit("a test", source, target.flags)}, compiler)
    except BuildError:
        return f"`{compiler}` cannot build for {target.name}: it is too old, or its options add other instructions"
    return None


def _record(command: Sequence[str], target: Target) -> dict[str, Unit]:
    """The C of each kernel that the program calls, by key."""
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        environment = {name: value for name, value in os.environ.items() if name not in _OVERRULED}
        environment[targets.RECORDING] = f"{target.name} {folder}"
        if status := subprocess.run(command, env=environment).returncode:
            raise TileError(f"`{shlex.join(command)}` ended with status {status}, so nothing was written")
        sources = {file.stem: file.read_text(encoding="utf-8") for file in sorted(Path(folder).glob("*.c"))}
    if not sources:
        raise TileError(f"`{shlex.join(command)}` called no kernel on the C backend, so there is nothing to build")
    return {key: kernel_unit(source, target) for key, source in sources.items()}


def _build(units: Mapping[str, Unit], compiler: Compiler) -> dict[str, bytes]:
    recipes = {key: unit.recipe(compiler) for key, unit in units.items()}
    built: dict[Recipe, bytes] = {}
    for recipe in recipes.values():
        if contents := cache.read(recipe.key, ".so"):
            built[recipe] = contents
    missing = [recipe for recipe in dict.fromkeys(recipes.values()) if recipe not in built]
    at_once = available_cpus()
    for first in range(0, len(missing), at_once):
        batch = missing[first : first + at_once]
        for recipe, contents in zip(batch, build(batch)):
            cache.write(recipe.key, contents, ".so")
            built[recipe] = contents
    return {key: built[recipe] for key, recipe in recipes.items()}
