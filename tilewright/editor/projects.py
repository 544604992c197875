"""Finds the `.tile` files of a project."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

_INSTALLED = ("node_modules", "site-packages", "__pycache__")


def tile_files(folder: Path) -> Iterator[Path]:
    """Leaves out hidden folders, links to folders, and installed packages, which are not the project's own."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _INSTALLED)
        paths = (Path(parent, name) for name in sorted(names) if name.endswith(".tile"))
        yield from (path for path in paths if path.is_file())
