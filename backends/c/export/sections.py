"""One kernel for one target, as a part of an exported file."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tilewright.backends.c.emit import c
from tilewright.backends.c.export.dense import check_reshapes, dense_variant
from tilewright.backends.c.export.interface import Request
from tilewright.backends.c.export.reports import message_row, print_row, string_literal, with_placeholders
from tilewright.backends.c.export.sizes import SizeSolver
from tilewright.backends.c.pipeline import compile_kernel
from tilewright.backends.c.runtime.launcher import runtime_source

# A definition takes its linkage from an earlier declaration.
_ENTRY = "static tw_entry tw_kernel;"
_ZEROS = c.braces([0])  # the row that ends a table
_FILE_SCOPE_NAME = re.compile(r"\b(?:tw|TW|parallel_line|table)_\w+")


class Section:
    """`code` goes before any system header, whose macros could capture the user's names, and `tables` after host.c."""

    def __init__(self, request: Request) -> None:
        check_reshapes(request)
        self.target = request.target
        program = compile_kernel(request.kernel, dense_variant(request), request.target)
        solver = SizeSolver(request, first_site=len(program.failures))
        failures = [*map(with_placeholders, program.failures), *solver.failures]
        operands = [_operand_row(request, at) for at in range(len(request.kernel.tensors))]
        self.code = joined([_ENTRY, program.source, solver.source])
        self.rows: list[tuple[str, list[c.Operand]]] = [
            ("static const tw_message tw_messages", [*map(message_row, failures), _ZEROS]),
            ("static const tw_printed *const tw_prints", [*map(print_row, program.prints), 0]),
            ("static const tw_operand tw_operands", [*operands, _ZEROS]),
        ]

    def tables(self, suffix: str = "") -> str:
        """They end with the `tw_exported` that is called `tw_this` and the suffix."""
        members = (f"tw_{name}{suffix}" for name in ("kernel", "solve", "operands", "messages", "prints"))
        tables = [_table(f"{declaration}{suffix}[]", rows) for declaration, rows in self.rows]
        return joined([*tables, f"static const tw_exported tw_this{suffix} = {{{', '.join(members)}}};"])


def with_suffix(code: str, suffix: str) -> str:
    """Renames all that a section's code defines, so that many fit in one file."""
    shared = set(_FILE_SCOPE_NAME.findall(runtime_source("runtime.h")))
    return _FILE_SCOPE_NAME.sub(lambda name: name[0] if name[0] in shared else name[0] + suffix, code)


def joined(paragraphs: Sequence[str]) -> str:
    return "\n\n".join(text.strip("\n") for text in paragraphs)


def _table(declaration: str, rows: Sequence[c.Operand]) -> str:
    lines = [f"    {c.show(row)}," for row in rows]
    return "\n".join([f"{declaration} = {{", *lines, "};"])


def _operand_row(request: Request, at: int) -> c.Expr:
    """A `tw_operand`."""
    tensor = request.kernel.tensors[at]
    role = c.Token(f"TW_{tensor.role.upper()}")
    blocks = c.braces(request.padded_to(at), "const int64_t[]")
    return c.braces([string_literal(tensor.name), role, tensor.dtype.size, len(tensor.shape), blocks])
