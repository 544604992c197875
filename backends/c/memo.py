"""Keeps generated C on disk, so that a warm process need not even import the compiler."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any

from tilewright.backends import cache, geometry
from tilewright.backends.c.machine import Target
from tilewright.backends.c.program import Failure, Program
from tilewright.backends.c.runtime.toolchain import is_debugging
from tilewright.backends.c.variant import Variant
from tilewright.dsl import ir, primitives, types
from tilewright.dsl.diagnostics import Source, Span

if TYPE_CHECKING:
    from tilewright.backends.c.schedule.value import Schedule


def program_for(kernel: ir.Kernel, variant: Variant, target: Target, schedule: Schedule | None = None) -> Program:
    """Without a schedule, the heuristics propose one; the key covers them through the compiler's own code."""
    debug = is_debugging()
    names_lines = debug or schedule is not None
    key = f"source {key_of(kernel, variant, target)} {schedule!r} {debug} {names_lines and places_of(kernel)}"
    if (entry := cache.read(key)) is not None:
        return program_of(entry.decode(), kernel, variant, target, schedule)
    program = _compile(kernel, variant, target, schedule, debug)
    cache.write(key, program.source.encode())
    return program


def program_of(
    source: str, kernel: ir.Kernel, variant: Variant, target: Target, schedule: Schedule | None = None
) -> Program:
    """For C that was generated earlier. Its errors and prints come from `kernel`, and so have today's lines."""
    compiled = functools.cache(lambda: _compile(kernel, variant, target, schedule, debug=False))
    prints = any(isinstance(statement, ir.Print) for statement in ir.statements(kernel.body))
    return Program(source, _LateFailures(compiled), compiled().prints if prints else ())


class _LateFailures(Sequence[Failure]):
    """Runs the compiler's passes only once a call has failed."""

    def __init__(self, compiled: Callable[[], Program]) -> None:
        self._compiled = compiled

    def __getitem__(self, site: Any) -> Any:
        return self._compiled().failures[site]

    def __len__(self) -> int:
        return len(self._compiled().failures)


def _compile(kernel: ir.Kernel, variant: Variant, target: Target, schedule: Schedule | None, debug: bool) -> Program:
    from tilewright.backends.c.pipeline import compile_kernel
    from tilewright.backends.c.schedule.value import Draft

    return compile_kernel(kernel, variant, target, Draft(schedule), line_directives=debug)


@functools.lru_cache(maxsize=512)
def key_of(kernel: ir.Kernel, variant: Variant, target: Target) -> str:
    """The same in every process that has this compiler, wherever the source is and whatever its comments are."""
    return _digest((own_code(), _flatten((kernel, variant, target))[0]))


@functools.lru_cache(maxsize=512)
def places_of(kernel: ir.Kernel) -> str:
    """What `key_of` leaves out: the file and the line of each node."""
    sources: dict[Source, int] = {}
    lines = [(sources.setdefault(span.source, len(sources)), span.line) for span in _flatten(kernel)[1]]
    return _digest((lines, sources))


@functools.cache
def own_code() -> str:
    """A digest of the compiler and the runtime."""
    digest = hashlib.sha256()
    folders = (found for top in (__file__, ir.__file__) for found in os.walk(os.path.dirname(top)))
    paths = [os.path.join(folder, name) for folder, _, names in folders for name in names]
    for path in [primitives.__file__, types.__file__, geometry.__file__, *sorted(paths)]:
        if path.endswith((".py", ".h", ".c")):
            with open(path, "rb") as file:
                digest.update(file.read())
    return digest.hexdigest()


def _flatten(root: object) -> tuple[list[object], list[Span]]:
    """A structure of IR nodes as a list, and its spans apart. A node that appears twice is known for the same one."""
    parts: list[object] = []
    numbers: dict[int, int] = {}
    serials: list[int] = []
    spans: list[Span] = []
    stack = [root]
    while stack:
        item = stack.pop()
        if isinstance(item, Span):
            parts.append("span")
            spans.append(item)
        elif isinstance(item, tuple):
            parts.append(("tuple", len(item)))
            stack += item
        elif isinstance(item, type | Enum) or not hasattr(item, "__dict__"):
            parts.append(item)
        elif id(item) in numbers:
            parts.append(("node", numbers[id(item)]))
        else:
            numbers[id(item)] = len(numbers)
            parts.append(type(item).__name__)
            serials += [item.serial] if isinstance(item, ir.Axis) else []
            stack += [field for name, field in vars(item).items() if name != "serial"]
    axis_order = sorted(range(len(serials)), key=serials.__getitem__)
    return [*parts, axis_order], spans


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
