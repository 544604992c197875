"""The `%%tile` cell magic of IPython and Jupyter, which `%load_ext tilewright` adds."""

from __future__ import annotations

import keyword
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class

from tilewright.calls.module import checked_module, compile
from tilewright.dsl.diagnostics import TileError


@magics_class
class TileMagics(Magics):
    @cell_magic
    def tile(self, line: str, cell: str) -> None:
        """Checks a cell of tile code.

        `%%tile` makes a variable of each kernel, fn, layout and constant. `%%tile NAME` makes one, for the module.
        """
        name = line.partition("#")[0].strip()
        if name and (not name.isidentifier() or keyword.iskeyword(name)):
            raise UsageError(f"%%tile takes a name for the module, or nothing, and got {name!r}")
        shell: Any = self.shell
        running = shell.displayhook.exec_result
        count = running.execution_count if running else None
        # Blank lines stand in for the magic's line and those above it, so that line numbers are the cell's.
        first_line = 2
        if running and cell.strip() in running.info.raw_cell:
            first_line += running.info.raw_cell.partition("%%tile")[0].count("\n")
        label = f"Cell In[{count}]" if count else "Cell"
        try:
            module = compile("\n" * (first_line - 1) + cell, label)
        except TileError as error:
            # IPython shows these lines in place of a traceback through the checker.
            error._render_traceback_ = str(error).splitlines  # type: ignore[attr-defined]
            raise
        shell.push({name: module} if name else {one: getattr(module, one) for one in checked_module(module).names})
