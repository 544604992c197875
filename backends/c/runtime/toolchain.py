"""Finding the C compiler, and knowing it again without running it."""

from __future__ import annotations

import os
import shlex
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

from tilewright.backends.c.machine.detection import cpu_features
from tilewright.dsl.diagnostics import BuildError

# The language fixes how floats round and that integers wrap, whatever CC holds.
FLAGS = (
    "-O2",
    "-fPIC",
    "-shared",
    "-fno-fast-math",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fwrapv",
    "-fno-strict-aliasing",
)
_USUAL_NAMES = ("cc", "gcc", "clang")
WAYS_OUT = (
    "Install gcc or clang, set CC to a C compiler, or install Tilewright's `cc` extra (`pip install ziglang`). "
    'The interpreter needs no compiler: pass backend="numpy", or set TILEWRIGHT_BACKEND=numpy'
)


class Compiler(NamedTuple):
    command: tuple[str, ...]
    identity: str  # changes when the same command could give another library

    @property
    def is_zig(self) -> bool:
        return any(os.path.basename(word) in ("zig", "ziglang", "python-zig") for word in self.command)

    def __str__(self) -> str:
        return shlex.join(self.command)


class Recipe(NamedTuple):
    """What one library is built from."""

    what: str  # for people: "a kernel"
    source: str
    flags: tuple[str, ...]
    compiler: Compiler

    def command(self, source: str, library: str) -> list[str]:
        """The flags alone choose the instruction set: the last `-march` wins over one in CC, `native` included."""
        flags = self.flags
        if self.compiler.is_zig:  # it builds for the host's CPU unless told, and has no CPU called generic
            flags = ("-mcpu=baseline", *(flag for flag in flags if flag != "-mtune=generic"))
        elif os.uname().machine in ("x86_64", "amd64"):
            flags = ("-march=x86-64", *flags)
        return [*self.compiler.command, *FLAGS, *flags, source, "-o", library, "-lm"]

    @property
    def key(self) -> str:
        """All that the library depends on."""
        system = os.uname()
        command = self.command("", "")
        return "\0".join([system.sysname, system.machine, self.compiler.identity, *command, self.source])


def is_debugging() -> bool:
    return os.environ.get("TILEWRIGHT_DEBUG", "") not in ("", "0")


def debug_flags() -> tuple[str, ...]:
    """What TILEWRIGHT_DEBUG adds. Given DWARF 5, addr2line 2.40, and so perf, names the wrong file for some lines."""
    flags = ("-g", "-gdwarf-4")
    return (*flags, "-O0") if os.environ.get("TILEWRIGHT_DEBUG") == "2" else flags


def find_compiler() -> Compiler:
    """CC, which may hold arguments; or else one on the PATH; or else the one in the `ziglang` package."""
    if setting := os.environ.get("CC", "").strip():
        return _from_setting(setting)
    for name in _USUAL_NAMES:
        if path := _which(name):
            return _identify(path)
    package = find_spec("ziglang")
    if package and package.origin:
        return Compiler((sys.executable, "-m", "ziglang", "cc"), _fingerprint(package.origin))
    raise BuildError(f"no C compiler was found: CC is not set, and the PATH has no cc, gcc or clang. {WAYS_OUT}")


def _from_setting(setting: str) -> Compiler:
    try:
        name, *arguments = [setting] if _which(setting) else shlex.split(setting)
    except ValueError as error:
        raise BuildError(f"CC is {setting!r}, which is not a command: {str(error).lower()}") from None
    path = _which(name)
    if not path:
        raise BuildError(f"CC names the C compiler {name!r}, which was not found. {WAYS_OUT}")
    return _identify(path, *arguments)


def _identify(program: str, *arguments: str) -> Compiler:
    # In `ccache gcc` the compiler is an argument.
    programs = (_which(word) for word in (program, *arguments) if not word.startswith("-"))
    identity = [_fingerprint(path) for path in programs if path]
    # Arguments and scripts have many ways to say "build for this CPU", and not all of them can be overruled.
    if arguments or _is_script(program):
        identity.append(_describe_cpu())
    return Compiler((program, *arguments), " ".join(identity))


def _is_script(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:  # a binary need not be readable
        return file.read(2) == b"#!"
    return False


@cache
def _describe_cpu() -> str:
    """The features that this process finds, and on Linux those of the host, which is where the compiler runs."""
    found = " ".join(name for name, present in cpu_features().items() if present)
    with suppress(OSError), open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
        found += next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return found


def _fingerprint(path: str) -> str:
    status = os.stat(path)
    return f"{os.path.realpath(path)}:{status.st_size}:{status.st_mtime_ns}"


def _which(name: str) -> str | None:
    """As `shutil.which`, whose import would slow every warm start."""
    for folder in [""] if os.sep in name else os.get_exec_path():
        path = os.path.join(folder, name)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return os.path.abspath(path)
    return None
