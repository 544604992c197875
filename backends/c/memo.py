"""Keeps generated C on disk, so that a warm process need not even import the compiler."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Sequence
from enum import Enum

from tilewright.backends import cache
from tilewright.backends.c.machine import Target
from tilewright.backends.c.program import Program
from tilewright.backends.c.variant import Variant
from tilewright.dsl import ir, types
from tilewright.dsl.diagnostics import Span, TileError


def program_for(kernel: ir.Kernel, variant: Variant, target: Target) -> Program:
    debug = os.environ.get("TILEWRIGHT_DEBUG", "0") not in ("", "0")

    @functools.cache
    def lowered() -> Program:
        from tilewright.backends.c.pipeline import lower

        return lower(kernel, variant, target, line_directives=debug)

    key = f"source {_own_code()} {_fingerprint((kernel, variant, target, debug))}"
    if (entry := cache.read(key)) is None:
        if not lowered().prints:
            cache.write(key, f"{len(lowered().failures)} {lowered().source}".encode())
        return lowered()

    def failure(site: int, values: Sequence[int]) -> TileError:
        return lowered().failures[site](values)

    sites, source = entry.decode().split(" ", 1)
    return Program(source, [functools.partial(failure, site) for site in range(int(sites))], ())


@functools.cache
def _own_code() -> str:
    digest = hashlib.sha256()
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(os.path.dirname(__file__)) for name in names]
    for path in [ir.__file__, types.__file__, *sorted(paths)]:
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
