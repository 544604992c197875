"""Runs a call from a folder of prebuilt kernels, or says why none has it."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache

from tilewright.backends.c import memo
from tilewright.backends.c.prebuilt.folder import RUNTIME, read_folder
from tilewright.backends.c.runtime import launcher
from tilewright.backends.c.runtime.bridge import SharedObject
from tilewright.backends.c.runtime.libraries import open_copy
from tilewright.backends.c.variant import classify
from tilewright.backends.c.winners import Call
from tilewright.backends.geometry import Runner

_program_of = lru_cache(maxsize=512)(memo.program_of)
_refusals: dict[str, str] = {}  # by folder, why one of its libraries could not be loaded


def find_runner(paths: tuple[str, ...], call: Call, any_sizes: bool) -> Runner | None:
    """From the build for this class of sizes or, with `any_sizes`, from the one that assumes nothing of them."""
    launcher.offer_runtime(lambda: _load(paths, RUNTIME))
    kernel, geometries, sizes, target = call
    variant, geometry = classify(kernel, geometries, sizes, any_sizes=any_sizes)
    library = _load(paths, memo.key_of(kernel, variant, target))
    if library is None or launcher.loaded_runtime() is None:
        return None
    program, scalar_types = _program_of("", kernel, variant, target), [scalar.dtype for scalar in kernel.scalars]
    return launcher.launch_library(library, program, geometry, len(kernel.tensors), scalar_types)


def why_not(path: str, call: Call) -> str:
    folder = read_folder(path)
    if problem := folder.problem or _refusals.get(path):
        return problem
    if call.target.name not in folder.targets:
        return f"{path} was built for {', '.join(folder.targets)}, and not for {call.target.name}"
    return f"{path} lacks it: the program that `tilewright prebuild` ran made no such call"


@lru_cache(maxsize=512)
def _load(paths: tuple[str, ...], key: str) -> SharedObject | None:
    for path in paths:
        folder = read_folder(path)
        if key not in folder.libraries:
            continue
        try:
            file, contents = folder.read(key)
            with suppress(OSError):  # the folder may be on a mount that runs no code
                return SharedObject(str(file), permanent=key == RUNTIME)
            return open_copy(contents, permanent=key == RUNTIME)
        except OSError as error:
            _refusals[path] = f"a library in {path} cannot be loaded: {error}"
    return None
