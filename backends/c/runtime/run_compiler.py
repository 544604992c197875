"""Running the C compiler. A process that finds everything in the cache never imports this."""

from __future__ import annotations

import fcntl
import os
import posix  # `os.posix_spawn` and `os.waitpid` are replaced by gevent, with versions that need the main thread
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from tilewright.backends import cache
from tilewright.backends.c.runtime.temporary import unused_paths
from tilewright.backends.c.runtime.toolchain import WAYS_OUT, Compiler, Recipe
from tilewright.dsl.diagnostics import BuildError

PATIENCE_SECONDS = 1.0  # before a terminal is told why it is waiting
_POLL_SECONDS = 0.002  # a hundredth of the quickest build
# An optimiser can crash on valid C, as gcc 12's does on some products. This skips most of it, and changes no result.
_GENTLER = "-O1"
_LEAST_PROGRAM = "#include <stdlib.h>\nint tw_probe(void) { return EXIT_SUCCESS; }\n"


def builds_nothing(compiler: Compiler) -> bool:
    """True of a stub, and of a compiler without the C library's headers."""
    try:
        with _Job(Recipe("a test", _LEAST_PROGRAM, (), compiler)) as job:
            job.start()
            job.finish()
    except BuildError:
        return True
    except OSError as error:  # the temporary folder's fault, unless it is a signal handler's
        if error.errno is None:
            raise
    return False


def build(recipes: Sequence[Recipe]) -> list[bytes]:
    """Builds libraries side by side, and gives their contents. However this ends, no compiler is left running."""
    try:
        with ExitStack() as cleanup:
            jobs = [cleanup.enter_context(_Job(recipe)) for recipe in recipes]
            for job in jobs:
                job.start()
            return [job.finish() for job in jobs]
    except OSError as error:
        if error.errno is None:  # not the system's, but a signal handler's: TimeoutError is an OSError
            raise
        raise BuildError(f"cannot build in the temporary folder (set TMPDIR to choose another): {error}") from None


class _Job:
    """One run of the compiler, in a folder and a process group of its own.

    Another thread may fork at any moment, and the child keeps a copy of every open pipe. So nothing here waits for a
    pipe to close, as `subprocess` does: the compiler writes to a file.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.owner = os.getpid()
        self.running: int | None = None  # the compiler's process, and its group
        self.exit_status = 0

    def __enter__(self) -> _Job:
        self.folder = _make_folder()
        self.source = self.folder / "source.c"
        self.library = self.folder / "library.so"
        self.output = self.folder / "output.txt"
        self.command = self.recipe.command(str(self.source), str(self.library))
        self.lifeline = os.pipe()
        return self

    def __exit__(self, *_: object) -> None:
        for end in self.lifeline:
            os.close(end)
        if os.getpid() != self.owner:
            return  # a forked child must leave its parent's build alone
        if self.running:
            with suppress(ProcessLookupError, PermissionError, ChildProcessError):  # it has just ended
                os.killpg(self.running, signal.SIGKILL)  # the group holds cc1, as and ld too
                posix.waitpid(self.running, 0)
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self) -> None:
        self.source.write_text(self.recipe.source, encoding="utf-8", errors="replace")
        read_end = self.lifeline[0]
        files = [
            (os.POSIX_SPAWN_DUP2, read_end, max(read_end, 2) + 1),  # any number but its own and the standard three
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, str(self.output), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        environment = {**os.environ, "TMPDIR": str(self.folder)}  # a killed compiler cannot remove its own files
        try:
            self.running = posix.posix_spawn(
                self.command[0],
                self.command,
                environment,
                file_actions=files,
                setpgroup=0,
                setsigmask=(),
                setsigdef=(signal.SIGIO, signal.SIGPIPE),
            )
        except OSError as error:
            compiler = self.recipe.compiler
            raise BuildError(f"cannot run the C compiler `{compiler}`: {error.strerror}. {WAYS_OUT}") from None
        _end_when_pipe_closes(self.running, read_end)

    def finish(self) -> bytes:
        if not self._wait(PATIENCE_SECONDS):
            _tell_terminal(f"tilewright: compiling {self.recipe.what}; later runs will find it in the cache")
            self._wait(float("inf"))
        if self.exit_status and self._has_crashed():
            self.command = [*self.command, _GENTLER]
            self.start()
            self._wait(float("inf"))
        if self.exit_status or not self.library.is_file():
            raise self._error()
        return self.library.read_bytes()

    def _wait(self, seconds: float) -> bool:
        """Returns whether the compiler has ended. It sleeps between looks, which lets gevent's other tasks run."""
        deadline = time.monotonic() + seconds
        while self.running and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            try:
                ended, status = posix.waitpid(self.running, os.WNOHANG)
            except ChildProcessError:  # the host ignores SIGCHLD, or has collected the status itself
                ended, status = self.running, 0
            if ended:
                self.running = None
                self.exit_status = os.waitstatus_to_exitcode(status)
        return not self.running

    def _has_crashed(self) -> bool:
        """Both gcc and clang then ask for a report."""
        return b"bug report" in self.output.read_bytes()

    def _error(self) -> BuildError:
        output = self.output.read_text(errors="replace")
        log = _save_log(f"$ {shlex.join(self.command)}\n{output}\n---- source ----\n{self.recipe.source}")
        return BuildError(
            f"the C compiler `{self.recipe.compiler}` could not build {self.recipe.what} "
            f"(exit status {self.exit_status}); its output is in {log}. "
            'Set CC to a working gcc or clang, or use the interpreter with backend="numpy"'
        )


def _end_when_pipe_closes(group: int, read_end: int) -> None:
    """However this process dies, its end of the pipe closes. Linux then sends the group SIGIO, which is fatal."""
    with suppress(OSError):  # the group has already ended
        fcntl.fcntl(read_end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)


def _make_folder() -> Path:
    for path in unused_paths():
        try:
            os.mkdir(path, 0o700)
        except OSError as error:
            refusal = error
        else:
            return Path(path)
    raise refusal


def _save_log(text: str) -> str:
    if path := cache.write_log(text):
        return path
    log = _make_folder() / "build.log"
    log.write_text(text, encoding="utf-8", errors="replace")
    return str(log)


def _tell_terminal(message: str) -> None:
    with suppress(AttributeError, OSError, ValueError):  # stderr may be missing or closed
        if sys.stderr.isatty():
            print(message, file=sys.stderr, flush=True)
