"""What the interpreter looks out for, besides the rules of the language."""

from __future__ import annotations

from contextvars import ContextVar
from typing import NamedTuple

from tilewright.backends.geometry import Array
from tilewright.dsl.diagnostics import Span


class Stores(NamedTuple):
    """Which statement last stored each element of a stretch of memory."""

    elements: Array
    sites: Array  # for each element, an index into `spans`
    spans: list[Span | None]


class Watch(NamedTuple):
    check_finite: bool = False
    stores: list[Stores] | None = None  # gets an entry for each `mut` and output of each call


CURRENT = ContextVar("tilewright_watch", default=Watch())  # noqa: B039
