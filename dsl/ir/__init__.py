"""The typed IR. `nodes.py` defines it, and the other files work on it."""

from tilewright.dsl.ir.atomics import as_plain_update as as_plain_update
from tilewright.dsl.ir.atomics import widen_atomics as widen_atomics
from tilewright.dsl.ir.builder import Builder as Builder
from tilewright.dsl.ir.nodes import *  # noqa: F403
from tilewright.dsl.ir.rewriter import rewrite as rewrite
from tilewright.dsl.ir.sizes import checked_prologue as checked_prologue
from tilewright.dsl.ir.sizes import size_checks as size_checks
from tilewright.dsl.ir.walker import blocks as blocks
from tilewright.dsl.ir.walker import expressions as expressions
from tilewright.dsl.ir.walker import operands as operands
from tilewright.dsl.ir.walker import statements as statements
from tilewright.dsl.ir.walker import view_roots as view_roots
from tilewright.dsl.ir.walker import walk as walk
