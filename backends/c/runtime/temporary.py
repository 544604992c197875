"""Places for files that one process keeps to itself.

`tempfile` will not do: it is slow to import, it holds a lock that a forked child may find taken for ever, and a child
that exits removes its parent's `TemporaryDirectory`.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

from tilewright.backends import cache


def unused_paths(suffix: str = "") -> Iterator[str]:
    """A name that nobody can guess in each folder that may serve, best first. Any may refuse to hold or run a file."""
    name = f"tilewright-{os.urandom(8).hex()}{suffix}"
    if chosen := os.environ.get("TMPDIR"):
        yield os.path.join(os.path.abspath(chosen), name)
    yield os.path.join("/tmp", name)
    if folder := cache.private_folder():
        yield os.path.join(folder, name)
