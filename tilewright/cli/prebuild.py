"""The `prebuild` command."""

from __future__ import annotations

import argparse
import sys

from tilewright.dsl.diagnostics import TileTypeError


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder to make, or to add to")
    parser.add_argument(
        "--target", action="append", default=[], metavar="avx2,generic", help="by default, all of this architecture's"
    )
    parser.add_argument(
        "program",
        nargs=argparse.REMAINDER,
        metavar="PROGRAM ARG...",
        help="a .py file, or any command that runs Python",
    )


def prebuild(options: argparse.Namespace) -> None:
    from tilewright.backends.c.prebuilt import building

    command = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not command:
        raise TileTypeError("prebuild needs a program to run, as in `tilewright prebuild -o kernels app.py`")
    if command[0].endswith(".py"):
        command = [sys.executable, *command]
    names = [name for listed in options.target for name in listed.split(",")]
    folder = building.prebuild(command, options.output, names, lambda line: print(line, file=sys.stderr, flush=True))
    print(f"{folder.part}: {len(set(folder.libraries.values()))} libraries for {', '.join(folder.targets)}")
