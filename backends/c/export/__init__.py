"""A kernel as a C file and a header that need no Python."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from tilewright.backends.c.emit import c
from tilewright.backends.c.export.dense import check_reshapes, dense_variant
from tilewright.backends.c.export.files import write_files
from tilewright.backends.c.export.interface import Interface, Request, Scalar, scalar_slot
from tilewright.backends.c.export.reports import message_row, print_row, string_literal, with_placeholders
from tilewright.backends.c.export.sizes import SizeSolver
from tilewright.backends.c.machine import Target
from tilewright.backends.c.pipeline import compile_kernel
from tilewright.backends.c.runtime.launcher import runtime_source
from tilewright.dsl.diagnostics import TileTypeError

__all__ = ["Request", "Scalar", "export"]

# A definition takes its linkage from an earlier declaration.
_ENTRY = "static tw_entry tw_kernel;"

_ZEROS = c.braces([0])  # the row that ends a table

# The parameters are numbered, because system headers come before these definitions.
_ENTRY_POINTS = """\
static const tw_exported tw_this = {{tw_kernel, tw_solve, tw_operands, tw_messages, tw_prints}};

TW_VISIBLE {shapes} {{
{variables}
    return tw_export_shapes(&tw_this, shapes, scalars, extents, error);
}}

TW_VISIBLE {run} {{
{variables}
    void *data[] = {data};
    return tw_export_run(&tw_this, data, shapes, scalars, extents, threads, error);
}}
"""


def export(request: Request, folder: Path) -> list[Path]:
    """Writes the C file and the header that it includes, and gives their paths."""
    check_reshapes(request)
    interface = Interface(request)
    texts = {
        folder / f"{request.name}.c": _source(request, interface),
        folder / f"{request.name}.h": interface.header(_text("common.h")),
    }
    write_files(texts)
    return list(texts)


def _source(request: Request, interface: Interface) -> str:
    program = compile_kernel(request.kernel, dense_variant(request), request.target)
    solver = SizeSolver(request, first_site=len(program.failures))
    failures = [*map(with_placeholders, program.failures), *solver.failures]
    operands = [_operand_row(request, at) for at in range(len(request.kernel.tensors))]
    parts = [
        _target_check(request.target) + _text("prelude.h"),
        runtime_source("runtime.h"),
        _ENTRY,
        program.source,  # before any system header, whose macros could capture the user's names
        solver.source,
        f'#include "{request.name}.h"',
        runtime_source("runtime.c"),
        _text("host.c"),
        _table("static const tw_message tw_messages[]", [*map(message_row, failures), _ZEROS]),
        _table("static const tw_printed *const tw_prints[]", [*map(print_row, program.prints), 0]),
        _table("static const tw_operand tw_operands[]", [*operands, _ZEROS]),
    ]
    code = "\n\n".join(text.strip("\n") for text in parts)
    if clash := re.search(rf"(?m)^(?:static|TW_)[^(=]*\b{interface.prefix}_(run|shapes|is_supported)\b", code):
        raise TileTypeError(f"{interface.prefix}_{clash[1]} names something else in the C: choose another --name")
    return f"/* {interface.prefix}_run is described in the header. */\n\n{code}\n\n{_entry_points(interface)}"


def _text(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _target_check(target: Target) -> str:
    """Stops a build whose compiler may not use all of the target's features."""
    if not target.features:
        return ""
    flags = [feature.flag for feature in target.features if feature.flag]
    needs = f"the flags {' '.join(flags)}" if flags else "a compiler for a CPU that has it"
    missing = c.chain("||", [c.unary("!", c.call("defined", c.Token(one.macro))) for one in target.features], 0)
    return f'#if {c.show(missing)}\n#error "this kernel was exported for {target.name}, which needs {needs}"\n#endif\n'


def _table(declaration: str, rows: Sequence[c.Operand]) -> str:
    lines = [f"    {c.show(row)}," for row in rows]
    return "\n".join([f"{declaration} = {{", *lines, "};"])


def _operand_row(request: Request, at: int) -> c.Expr:
    """A `tw_operand`."""
    tensor = request.kernel.tensors[at]
    role = c.Token(f"TW_{tensor.role.upper()}")
    blocks = c.braces(request.padded_to(at), "const int64_t[]")
    return c.braces([string_literal(tensor.name), role, tensor.dtype.size, len(tensor.shape), blocks])


def _entry_points(interface: Interface) -> str:
    """The two public functions, which gather their arguments into arrays for `host.c`."""
    request = interface.request
    tensors = request.kernel.tensors
    shapes = c.braces(c.Token(f"shape{at}") if tensor.shape else 0 for at, tensor in enumerate(tensors))
    data = c.braces(c.cast("void *", c.Token(f"data{at}")) for at in range(len(tensors)))
    # C has no empty arrays, so each has one element to spare.
    variables = [
        f"const int64_t *shapes[] = {c.show(shapes)};",
        f"int64_t extents[{sum(len(tensor.shape) for tensor in tensors) + 1}];",
        f"tw_scalar scalars[{len(request.scalars) + 1}];",
    ]
    for at, scalar in enumerate(request.scalars):
        if scalar.value is None:
            variables.append(
                c.show(c.binary("=", scalar_slot("scalars", at, scalar.dtype), c.Token(f"scalar{at}"))) + ";"
            )
    return _ENTRY_POINTS.format(
        shapes=interface.prototype("shapes", numbered=True),
        run=interface.prototype("run", numbered=True),
        variables="\n".join(f"    {line}" for line in variables),
        data=c.show(data),
    )
