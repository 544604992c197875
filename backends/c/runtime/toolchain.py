"""Finding the C compiler, and knowing it again without running it."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterator, Mapping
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


# macOS always has these programs in /usr/bin. Without its developer tools, they only offer to download those.
_APPLE_STUBS = "/usr/bin"
_APPLE_TOOLS = ("/var/db/xcode_select_link", "/Library/Developer/CommandLineTools", "/Applications/Xcode.app")
_CLANG_IN_APPLE_TOOLS = ("usr/bin/clang", "Toolchains", "Contents/Developer/Toolchains")


class NoCompiler(BuildError):
    """Something must be built, and nothing can build it."""


class Compiler(NamedTuple):
    command: tuple[str, ...]
    identity: str  # changes when the same command could give another library
    cpu: str = ""  # describes this one, if what the command builds may suit no other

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
    def key(self) -> tuple[str, str]:
        """All that the library depends on: what it is, and what built it."""
        maker = "\0".join([self.compiler.identity, *self.command("", "")])
        return _subject(self.source, self.flags, self.compiler.cpu), maker


def usable_subjects(source: str, flags: tuple[str, ...]) -> list[str]:
    """The first halves of the keys of all libraries of this source that this machine can run."""
    return [_subject(source, flags, cpu) for cpu in ("", _describe_cpu())]


def _subject(source: str, flags: tuple[str, ...], cpu: str) -> str:
    system = os.uname()
    return "\0".join([system.sysname, system.machine, cpu, *FLAGS, *flags, source])


def is_debugging() -> bool:
    return os.environ.get("TILEWRIGHT_DEBUG", "") not in ("", "0")


def debug_flags() -> tuple[str, ...]:
    """What TILEWRIGHT_DEBUG adds. Given DWARF 5, addr2line 2.40, and so perf, names the wrong file for some lines."""
    flags = ("-g", "-gdwarf-4")
    return (*flags, "-O0") if os.environ.get("TILEWRIGHT_DEBUG") == "2" else flags


def find_compiler(useless: Mapping[str, str] | None = None) -> Compiler:
    """CC, which may hold arguments; or else one on the PATH; or else the one in the `ziglang` package.

    `useless` says, by identity, why programs on the PATH have turned out to be no compilers.
    """
    if setting := os.environ.get("CC", "").strip():
        return _from_setting(setting)
    passed_over = []
    for path in (path for name in _USUAL_NAMES for path in _on_path(name)):
        compiler = _identify(path)
        if _is_apple_stub(path):
            passed_over.append(f"{path} is only a stub, until `xcode-select --install` brings the compiler")
        elif useless and compiler.identity in useless:
            passed_over.append(useless[compiler.identity])
        else:
            return compiler
    package = find_spec("ziglang")
    if package and package.origin:
        return Compiler((sys.executable, "-m", "ziglang", "cc"), _fingerprint(package.origin))
    message = f"no C compiler was found: CC is not set, and the PATH has no working cc, gcc or clang. {WAYS_OUT}"
    raise NoCompiler(message, notes=list(dict.fromkeys(passed_over)))


def has_compiler() -> bool:
    try:
        find_compiler()
    except NoCompiler:
        return False
    return True


def is_from_path(compiler: Compiler) -> bool:
    return not os.environ.get("CC", "").strip() and len(compiler.command) == 1


def _is_apple_stub(path: str) -> bool:
    """Running it would open a dialog, so this looks where `xcode-select` does."""
    if sys.platform != "darwin" or os.path.dirname(os.path.realpath(path)) != _APPLE_STUBS:
        return False
    folders = filter(None, [os.environ.get("DEVELOPER_DIR"), *_APPLE_TOOLS])
    return not any(os.path.exists(os.path.join(one, part)) for one in folders for part in _CLANG_IN_APPLE_TOOLS)


def _from_setting(setting: str) -> Compiler:
    try:
        name, *arguments = [setting] if _which(setting) else shlex.split(setting)
    except ValueError as error:
        raise BuildError(f"CC is {setting!r}, which is not a command: {str(error).lower()}") from None
    path = _which(name)
    if not path:
        raise NoCompiler(f"CC names the C compiler {name!r}, which was not found. {WAYS_OUT}")
    return _identify(path, *arguments)


def _identify(program: str, *arguments: str) -> Compiler:
    # In `ccache gcc` the compiler is an argument.
    programs = (_which(word) for word in (program, *arguments) if not word.startswith("-"))
    identity = [_fingerprint(path) for path in programs if path]
    # Arguments and scripts have many ways to say "build for this CPU", and not all of them can be overruled.
    cpu = _describe_cpu() if arguments or _is_script(program) else ""
    return Compiler((program, *arguments), " ".join(identity), cpu)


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
    return next(_on_path(name), None)


def _on_path(name: str) -> Iterator[str]:
    for folder in [""] if os.sep in name else os.get_exec_path():
        path = os.path.join(folder, name)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            yield os.path.abspath(path)
