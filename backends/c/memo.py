"""Keeps generated C on disk, so that a warm process need not even import the compiler."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Sequence
from enum import Enum
from typing import TYPE_CHECKING

from tilewright.backends import cache, geometry
from tilewright.backends.c.machine import Target
from tilewright.backends.c.program import Program
from tilewright.backends.c.runtime.toolchain import is_debugging
from tilewright.backends.c.variant import Variant
from tilewright.dsl import ir, primitives, types
from tilewright.dsl.diagnostics import Span, TileError

if TYPE_CHECKING:
    from tilewright.backends.c.schedule.value import Schedule


def program_for(kernel: ir.Kernel, variant: Variant, target: Target, schedule: Schedule | None = None) -> Program:
    """Without a schedule, the heuristics propose one; the key covers them through the compiler's own code."""
    debug = is_debugging()

    @functools.cache
    def lowered() -> Program:
        from tilewright.backends.c.pipeline import compile_kernel
        from tilewright.backends.c.schedule.value import Draft

        return compile_kernel(kernel, variant, target, Draft(schedule), line_directives=debug)

    key = f"source {key_of(kernel, variant, target)} {schedule!r} {debug}"
    if (entry := cache.read(key)) is None:
        if not lowered().prints:
            cache.write(key, f"{len(lowered().failures)} {lowered().source}".encode())
        return lowered()

    def failure(site: int, values: Sequence[int]) -> TileError:
        return lowered().failures[site](values)

    sites, source = entry.decode().split(" ", 1)
    return Program(source, [functools.partial(failure, site) for site in range(int(sites))], ())


@functools.lru_cache(maxsize=512)
def key_of(kernel: ir.Kernel, variant: Variant, target: Target) -> str:
    """The same in every process that has this compiler."""
    return f"{_own_code()} {_fingerprint((kernel, variant, target))}"


@functools.cache
def _own_code() -> str:
    digest = hashlib.sha256()
    folders = (found for top in (__file__, ir.__file__) for found in os.walk(os.path.dirname(top)))
    paths = [os.path.join(folder, name) for folder, _, names in folders for name in names]
    for path in [primitives.__file__, types.__file__, geometry.__file__, *sorted(paths)]:
        if path.endswith((".py", ".h")):
            with open(path, "rb") as file:
                digest.update(file.read())
    return digest.hexdigest()


def _fingerprint(root: object) -> str:
    """A hash of a structure of IR nodes, in which a node that appears twice is known for the same one."""
    parts: list[object] = []
    numbers: dict[int, int] = {}
    serials: list[int] = []
    sources: dict[str, int] = {}
    stack = [root]
    while stack:
        item = stack.pop()
        if isinstance(item, Span):
            parts.append((item.source.name, sources.setdefault(item.source.text, len(sources)), item.line))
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
    return hashlib.sha256(ascii((parts, axis_order, sources)).encode()).hexdigest()
