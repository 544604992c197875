"""The `tilewright` command."""

from tilewright.cli.commands import main

__all__ = ["main"]
