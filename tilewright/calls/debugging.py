"""Tells which calls are to be stepped through: for a `breakpoint()` in a kernel, or for one that pdb has set."""

from __future__ import annotations

import os
import sys

from tilewright.dsl import ir


def is_under_pdb() -> bool:
    """Breakpoints may then come and go between calls, so no call is remembered."""
    bdb = sys.modules.get("bdb")
    return bdb is not None and isinstance(getattr(sys.gettrace(), "__self__", None), bdb.Bdb)


def pdb_breakpoints() -> set[tuple[str, int]]:
    """The files and lines of those that are enabled, and are not in Python code."""
    if not is_under_pdb():
        return set()
    places = sys.modules["bdb"].Breakpoint.bplist.items()
    return {place for place, those in places if not place[0].endswith(".py") and any(one.enabled for one in those)}


def calls_breakpoint(kernel: ir.Kernel) -> bool:
    return any(isinstance(statement, ir.Breakpoint) for statement in ir.statements(kernel.body))


def has_line(kernel: ir.Kernel, places: set[tuple[str, int]]) -> bool:
    spans = (statement.span for statement in ir.statements(kernel.body) if isinstance(statement, ir.Breakpoint))
    return any((os.path.normcase(os.path.abspath(span.source.name)), span.line) in places for span in spans)
