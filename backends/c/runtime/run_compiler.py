"""Running the C compiler. A process that finds everything in the cache never imports this."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from tilewright.backends import cache
from tilewright.backends.c.runtime.toolchain import WAYS_OUT, Unit
from tilewright.dsl.diagnostics import BuildError

PATIENCE_SECONDS = 1.0  # before a terminal is told why it is waiting


@contextmanager
def built(units: Sequence[Unit]) -> Iterator[list[list[str]]]:
    """Builds the units side by side, and caches them. Gives each one's copies, best first, valid inside the block."""
    with ExitStack() as cleanup:
        try:
            folder = cleanup.enter_context(
                tempfile.TemporaryDirectory(prefix="tilewright-", ignore_cleanup_errors=True)
            )
            jobs = [_Job(unit, os.path.join(folder, f"unit{index}"), cleanup) for index, unit in enumerate(units)]
            copies = [job.finish() for job in jobs]
        except OSError as error:
            raise BuildError(f"cannot build in the temporary folder (set TMPDIR to choose another): {error}") from None
        yield copies


class _Job:
    def __init__(self, unit: Unit, stem: str, cleanup: ExitStack) -> None:
        self.unit = unit
        self.library = f"{stem}.so"
        self.command = unit.command(f"{stem}.c", self.library)
        with open(f"{stem}.c", "w", encoding="utf-8", errors="replace") as file:
            file.write(unit.source)
        try:
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
        except OSError as error:
            raise BuildError(f"cannot run the C compiler `{unit.compiler}`: {error.strerror}. {WAYS_OUT}") from None
        cleanup.enter_context(self.process)
        cleanup.callback(self.process.terminate)  # does nothing once it has ended

    def finish(self) -> list[str]:
        try:
            output, _ = self.process.communicate(timeout=PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            _tell_terminal(f"tilewright: compiling {self.unit.what}; later runs will find it in the cache")
            output, _ = self.process.communicate()
        if self.process.returncode or not os.path.isfile(self.library):
            raise self._error(output.decode(errors="replace"))
        with open(self.library, "rb") as file:
            cached = cache.write(self.unit.key, file.read(), ".so")
        # Debuggers and profilers need a file that stays, but the cache may be on a mount that forbids running code.
        return [cached, self.library] if cached else [self.library]

    def _error(self, output: str) -> BuildError:
        log = _save_log(f"$ {shlex.join(self.command)}\n{output}\n---- source ----\n{self.unit.source}")
        return BuildError(
            f"the C compiler `{self.unit.compiler}` could not build {self.unit.what} "
            f"(exit status {self.process.returncode}); its output is in {log}. "
            'Set CC to a working gcc or clang, or use the interpreter with backend="numpy"'
        )


def _save_log(text: str) -> str:
    if path := cache.write_log(text):
        return path
    with tempfile.NamedTemporaryFile(prefix="tilewright-", suffix=".log", delete=False) as file:
        file.write(text.encode(errors="replace"))
    return file.name


def _tell_terminal(message: str) -> None:
    with suppress(AttributeError, OSError, ValueError):  # stderr may be missing or closed
        if sys.stderr.isatty():
            print(message, file=sys.stderr, flush=True)
