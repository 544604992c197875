"""Kernels as a C file and a header that need no Python."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from tilewright.backends.c.emit import c
from tilewright.backends.c.export import dispatch, headers
from tilewright.backends.c.export.cpu import only_on_its_architecture
from tilewright.backends.c.export.files import write_files
from tilewright.backends.c.export.interface import Interface, Request, Scalar, scalar_slot
from tilewright.backends.c.export.names import in_ascii
from tilewright.backends.c.export.sections import Section, joined
from tilewright.backends.c.machine import Target
from tilewright.backends.c.runtime.launcher import runtime_source
from tilewright.dsl.diagnostics import TileTypeError

__all__ = ["Request", "Scalar", "export", "export_module"]

# The parameters are numbered, because system headers come before these definitions.
_ENTRY_POINTS = """\
TW_VISIBLE {shapes} {{
{variables}
    return tw_export_shapes({kernel}, shapes, scalars, extents, error);
}}

TW_VISIBLE {run} {{
{variables}
    void *data[] = {data};
    return tw_export_run({kernel}, data, shapes, scalars, extents, threads, error);
}}
"""


def export(request: Request, folder: Path) -> list[Path]:
    """One kernel for one target. Writes the C file and the header that it includes, and gives their paths."""
    interface, section = Interface(request), Section(request)
    code = _target_check(request.target) + _with_host(request.name, [section.code], [section.tables()])
    _check_names(code, [f"{interface.prefix}_{function}" for function in ("run", "shapes", "is_supported")])
    source = f"/* {interface.prefix}_run is described in the header. */\n\n{code}\n\n"
    return _write(folder, request.name, source + _entry_points(interface, "&tw_this"), headers.for_kernel(interface))


def export_module(name: str, kernels: Sequence[Sequence[Request]], folder: Path) -> list[Path]:
    """Each kernel has a request for each target, best first. They agree in their layouts, and end with `generic`."""
    targets = [request.target for request in kernels[0]]
    interfaces = [Interface(requests[0]) for requests in kernels]
    regions, tables, functions = [], [], []
    for number, (requests, interface) in enumerate(zip(kernels, interfaces)):
        sections: dict[str, Section] = {}
        suffixes: list[str] = []
        for section in map(Section, reversed(requests)):
            same = (suffix for suffix, lesser in sections.items() if dispatch.serves(lesser, section))
            suffixes.insert(0, next(same, f"_{number}_{section.target.name}"))
            sections.setdefault(suffixes[0], section)
        regions += [dispatch.region(section, suffix) for suffix, section in sections.items()]
        tables += [only_on_its_architecture(one.target, one.tables(suffix)) for suffix, one in sections.items()]
        tables.append(dispatch.builds_table(f"tw_builds_{number}", targets, suffixes))
        functions.append(_entry_points(interface, f"tw_builds_{number}[tw_chosen_target()]"))

    asks_target = f"{in_ascii(name)}_target"
    code = _with_host(name, regions, [*tables, headers.text_of("cpu.h"), dispatch.choice(targets)])
    _check_names(code, [asks_target, *(f"{one.prefix}_{word}" for one in interfaces for word in ("run", "shapes"))])
    functions.append(f"TW_VISIBLE const char *{asks_target}(void) {{ return tw_target_names[tw_chosen_target()]; }}")
    source = joined(["/* The functions are described in the header. */", code, *functions]) + "\n"
    return _write(folder, name, source, headers.for_module(name, interfaces, targets))


def _with_host(name: str, kernels: Sequence[str], tables: Sequence[str]) -> str:
    before = [headers.text_of("prelude.h"), runtime_source("runtime.h")]
    host = [f'#include "{name}.h"', runtime_source("runtime.c"), headers.text_of("host.c")]
    return joined([*before, *kernels, *host, *tables])


def _check_names(code: str, names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise TileTypeError(f"two kernels would both be {name} in C: rename one")
        if name in code and re.search(rf"(?m)^(?:static|TW_)[^(=]*\b{name}\b", code):
            raise TileTypeError(f"{name} names something else in the C: choose another --name")


def _write(folder: Path, name: str, source: str, header: str) -> list[Path]:
    texts = {folder / f"{name}.c": source, folder / f"{name}.h": header}
    write_files(texts)
    return list(texts)


def _target_check(target: Target) -> str:
    """Stops a build whose compiler may not use all of the target's features."""
    if not target.features:
        return ""
    flags = [feature.flag for feature in target.features if feature.flag]
    needs = f"the flags {' '.join(flags)}" if flags else "a compiler for a CPU that has it"
    missing = c.chain("||", [c.unary("!", c.call("defined", c.Token(one.macro))) for one in target.features], 0)
    return f'#if {c.show(missing)}\n#error "this kernel was exported for {target.name}, which needs {needs}"\n#endif\n'


def _entry_points(interface: Interface, kernel: str) -> str:
    """The two public functions, which gather their arguments for `host.c`. `kernel` points to a `tw_exported`."""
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
        kernel=kernel,
    )
