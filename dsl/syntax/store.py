"""Parser tables and trees, kept in whatever cache the API supplies."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Callable
from functools import cache

_DIGEST_BYTES = 16
_read: Callable[[str], bytes | None] | None = None
_write: Callable[[str, bytes], object] | None = None


def use_cache(read: Callable[[str], bytes | None] | None, write: Callable[[str, bytes], object] | None) -> None:
    """Keys are valid file names. A damaged entry is ignored and written again."""
    global _read, _write
    _read, _write = read, write


@cache
def grammar() -> str:
    package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    with open(os.path.join(package, "grammar", "tile.lark"), encoding="utf-8") as file:
        return file.read()


def key(kind: str, *texts: str) -> str:
    everything = "\0".join((sys.version, grammar(), *texts))
    return f"{kind}-{_digest(everything.encode(errors='surrogatepass')).hex()}"


def read(name: str) -> bytes | None:
    entry = _read(name) if _read else None
    if entry and entry[:_DIGEST_BYTES] == _digest(entry[_DIGEST_BYTES:]):
        return entry[_DIGEST_BYTES:]
    return None


def write(name: str, data: bytes) -> None:
    if _write:
        _write(name, _digest(data) + data)


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_DIGEST_BYTES).digest()
