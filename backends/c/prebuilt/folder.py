"""A folder of prebuilt kernels. It has a part for each system, which holds libraries and an index of them.

A library is named by the digest of its contents, so one that has changed is never loaded.
"""

from __future__ import annotations

import hashlib
import json
import os
import platform
import re
import sys
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from tilewright.backends.c.memo import own_code

RUNTIME = "runtime"  # its key in the index; a kernel's is from `memo.key_of`
_INDEX = "index.json"
_LIBRARY = re.compile(r"tw-[0-9a-f]{32}\.so")


class Folder(NamedTuple):
    part: Path  # for this system
    targets: tuple[str, ...]
    libraries: Mapping[str, str]  # the name of the file, by key
    problem: str = ""  # why it counts as empty

    def read(self, key: str) -> tuple[Path, bytes]:
        """A library's file and contents. Raises OSError if it is gone or damaged."""
        path = self.part / self.libraries[key]
        contents = path.read_bytes()
        if _name_for(contents) != path.name:
            raise OSError(f"{path} has changed since it was built")
        return path, contents


@cache
def read_folder(path: str) -> Folder:
    part = Path(path, _system())
    try:
        index = json.loads((part / _INDEX).read_bytes())
        built_by, targets, libraries = index["built_by"], tuple(index["targets"]), dict(index["libraries"])
        if not all(map(_LIBRARY.fullmatch, libraries.values())):
            raise ValueError("it names other files than libraries")
    except (FileNotFoundError, NotADirectoryError):
        problem = f"{path} has no kernels for {_system()}" if os.path.isdir(path) else f"there is no folder {path}"
        return Folder(part, (), {}, problem)
    except (OSError, ValueError, KeyError, TypeError) as error:
        return Folder(part, (), {}, f"{part / _INDEX} cannot be read: {error}")
    if built_by != _version():
        return Folder(part, (), {}, f"{path} is from another version: {built_by}, and this is {_version()}")
    return Folder(part, targets, libraries)


def add_to_folder(path: str, targets: list[str], built: Mapping[str, bytes]) -> Folder:
    """Adds libraries by key. What another version left goes, and files that are not ours stay."""
    old = read_folder.__wrapped__(path)
    old.part.mkdir(parents=True, exist_ok=True)
    for contents in built.values():
        _write(old.part / _name_for(contents), contents)
    libraries = {**old.libraries, **{key: _name_for(contents) for key, contents in built.items()}}
    new = Folder(old.part, tuple(dict.fromkeys([*old.targets, *targets])), libraries)
    index = {"built_by": _version(), "targets": new.targets, "libraries": libraries}
    _write(new.part / _INDEX, json.dumps(index, indent=1, sort_keys=True).encode())
    for name in set(filter(_LIBRARY.fullmatch, os.listdir(new.part))) - set(libraries.values()):
        (new.part / name).unlink()
    return new


def _write(path: Path, contents: bytes) -> None:
    """A running process keeps the file that it has mapped."""
    temporary = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        temporary.write_bytes(contents)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _name_for(contents: bytes) -> str:
    return f"tw-{hashlib.sha256(contents).hexdigest()[:32]}.so"


def _system() -> str:
    return f"{sys.platform}-{platform.machine()}"


@cache
def _version() -> str:
    try:
        release = metadata.version("tilewright")
    except metadata.PackageNotFoundError:  # a checkout that is not installed
        release = "unreleased"
    return f"Tilewright {release} ({own_code()[:16]})"
