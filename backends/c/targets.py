"""Which target a process compiles for. It is the CPU's best, unless kernels were built ahead for others."""

from __future__ import annotations

import os
from functools import cache

from tilewright.backends import cache as disk
from tilewright.backends.c.machine import TARGETS, Target, all_targets, can_run, current_target

FOLDERS = "TILEWRIGHT_PREBUILT"
RECORDING = "TILEWRIGHT_RECORDING"  # `tilewright prebuild` gives its program a target's name, a space and a folder

_given_folders: list[str] = []


def use_prebuilt(folder: str | os.PathLike[str]) -> None:
    """Takes kernels from a folder that `tilewright prebuild` has filled. Call it before the first kernel or op.

    The folder is only read. If it is missing or from another version, kernels are built as usual.
    """
    if (path := os.path.abspath(folder)) not in _given_folders:
        _given_folders.append(path)


def prebuilt_paths() -> tuple[str, ...]:
    if RECORDING in os.environ:
        return ()
    return (*_given_folders, *_listed(os.environ.get(FOLDERS, "")))


def chosen_target() -> Target:
    """One for the whole process, because it shapes what kernels hand to each other, such as packed weights."""
    if recording := os.environ.get(RECORDING):
        return all_targets()[recording.partition(" ")[0]]
    if os.environ.get("TILEWRIGHT_TARGET"):
        return current_target()
    return _best_that_is_built(prebuilt_paths()) or current_target()


def architecture(target: Target) -> str | None:
    """As compilers call it. None if the target runs on any."""
    if not target.features:
        return None
    return "x86_64" if any(feature.cpuid for feature in target.features) else "aarch64"


@cache
def note_cached(target: Target, _cache_setting: str | None) -> None:
    """Tells a later process without a compiler, perhaps on a better CPU, that the cache serves this target."""
    if disk.read(_note(target)) is None:
        disk.write(_note(target), b"")


@cache
def _listed(setting: str) -> list[str]:
    """Worked out once, since the process may change its folder."""
    return [os.path.abspath(os.path.expanduser(path)) for path in setting.split(os.pathsep) if path]


@cache
def _best_that_is_built(paths: tuple[str, ...]) -> Target | None:
    """In these folders; or else in the cache, if nothing more can be built."""
    from tilewright.backends.c.runtime.toolchain import has_compiler

    runnable = [target for target in TARGETS if can_run(target)]
    if paths:
        from tilewright.backends.c.prebuilt.folder import read_folder

        served = {target: sum(target.name in read_folder(path).targets for path in paths) for target in runnable}
        if any(served.values()):
            return max(runnable, key=served.__getitem__)  # the best of those that the most folders have
    if has_compiler():
        return None
    return next((target for target in runnable if disk.read(_note(target)) is not None), None)


def _note(target: Target) -> str:
    from tilewright.backends.c.memo import own_code

    return f"target {target.name} {own_code()}"
