"""The `tilewright` command."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.backends import cache
from tilewright.backends.c.machine import all_targets
from tilewright.backends.reports import format_duration
from tilewright.calls import settings
from tilewright.cli import files, prebuild
from tilewright.cli.inventing import complete_call, seeds_for
from tilewright.cli.samples import Sample, find_layout, parse_shape
from tilewright.dsl.diagnostics import TileError, TileTypeError, render
from tilewright.dsl.module import load_file
from tilewright.tensors import layouts, picture

_LAP_SECONDS = 1e-3  # of `bench`: enough to hide the clock
_LEAST_LAPS = 3  # for a median


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, rest = parser.parse_known_args(argv)
    # argparse stops collecting positional arguments at the first option.
    if rest and (not hasattr(options, "values") or any(word.startswith("--") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        options.values += rest
    try:
        return int(options.command(options) or 0)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 1
    except (TileError, OSError, MemoryError) as error:
        _report(error)
        return 1


def _report(error: Exception) -> None:
    located = isinstance(error, TileError) and error.span is not None
    known = (*tw.__all__, "MemoryError")
    kind = next((one.__name__ for one in type(error).__mro__ if one.__name__ in known), "error")
    print(error if located else f"tilewright: {kind}: {error}", file=sys.stderr)


def _check(options: argparse.Namespace) -> int:
    status = 0
    for file in options.files:
        try:
            for warning in load_file(file).possible_warnings():
                print(render(warning), file=sys.stderr)
        except (TileError, OSError) as error:
            _report(error)
            status = 1
    return status


def _format(options: argparse.Namespace) -> int:
    from tilewright.cli import formatting

    write = not (options.check or options.diff)
    status = 0
    for path in formatting.find(options.paths, options.exclude):
        try:
            if formatting.format_file(path, write, options.diff) and not write:
                status = 1
        except (TileError, OSError) as error:
            _report(error)
            status = 1
    return status


def _lsp(options: argparse.Namespace) -> None:
    from tilewright.cli.serving import serve

    serve()


def _sample(options: argparse.Namespace) -> Sample:
    module = tw.load(options.file)
    kernels = [name for name in dir(module) if isinstance(getattr(module, name), tw.Kernel)]
    if options.kernel not in kernels:
        raise TileTypeError(f"{options.file} has no kernel {options.kernel}: it has {', '.join(kernels) or 'none'}")
    kernel = getattr(module, options.kernel)
    return Sample(kernel, module, options.values, options.shape, options.size, options.type, options.layout)


def _call(options: argparse.Namespace, filled: bool) -> tuple[tw.Kernel, list[Any], str]:
    """A kernel or its gradient, a value for each parameter, and a description of that call."""
    sample = _sample(options)
    arguments = complete_call(sample, filled)
    if not options.grad:
        return sample.kernel, arguments, sample.describe(arguments)
    seeds = seeds_for(sample.kernel, arguments, filled)
    return tw.grad(sample.kernel), [*arguments, *seeds], f"the gradient of {sample.describe(arguments)}"


def _emit(options: argparse.Namespace) -> None:
    kernel, arguments, _ = _call(options, filled=False)
    print(kernel.emit(*arguments, stage=options.stage or ("ir" if options.grad else "c")).rstrip("\n"))


def _explain(options: argparse.Namespace) -> None:
    kernel, arguments, description = _call(options, filled=False)
    print(description)
    print(kernel.explain(*arguments).rstrip("\n"))


def _export(options: argparse.Namespace) -> None:
    from tilewright.cli.export_command import export

    for path in export(options):
        print(path)


def _run(options: argparse.Namespace) -> None:
    sample = _sample(options)
    signature, paths = sample.signature, options.output
    changed = [one.name for one in signature.parameters if one.mutable and sample.values.get(one.name) is not None]
    names = [*(one.name for one in signature.outputs), *changed]
    in_one_archive = len(paths) == 1 and files.is_archive(paths[0])
    if paths and not in_one_archive and len(paths) != len(names):
        raise TileTypeError(f"{signature.name} writes ({', '.join(names)}): give -o once for each, or one .npz file")
    files.check_writable(paths)

    with tw.backend(settings.choose_backend(options.backend), check_finite=options.check_finite):
        arguments = dict(zip(sample.parameters, sample.given()))
        returned = sample.kernel(*arguments.values())
    results = [returned] if len(signature.outputs) == 1 else list(returned or ())
    results += [arguments[name] for name in changed]
    arrays = {name: np.asarray(result) for name, result in zip(names, results)}
    if in_one_archive:
        files.write([(paths[0], arrays)])
    elif paths:
        files.write([(path, {name: arrays[name]}) for path, name in zip(paths, names)])
    else:
        for name, array in arrays.items():
            print(f"{name}: {array.dtype}{list(array.shape)}\n{array}")


def _bench(options: argparse.Namespace) -> None:
    if options.threads is not None:
        tw.set_num_threads(options.threads)
    backend = settings.choose_backend(options.backend)
    with tw.backend(backend):
        kernel, arguments, description = _call(options, filled=True)
        print(description)

        def lap(calls: int) -> float:
            start = time.perf_counter()
            for _ in range(calls):
                kernel(*arguments)
            return (time.perf_counter() - start) / calls

        first = lap(1)
        calls = max(1, int(_LAP_SECONDS / lap(1)))
        laps: list[float] = []
        while len(laps) < _LEAST_LAPS or sum(laps) * calls < options.seconds:
            laps.append(lap(calls))
    threads = f", {tw.get_num_threads()} threads" if backend == "c" else ""
    best, median = format_duration(min(laps)), format_duration(float(np.median(laps)))
    print(
        f"{best} best, {median} median of {len(laps) * calls} calls "
        f"({backend}{threads}); the first took {format_duration(first)}"
    )


def _tune(options: argparse.Namespace) -> None:
    if options.threads is not None:
        tw.set_num_threads(options.threads)
    kernel, arguments, description = _call(options, filled=True)
    print(description)
    print(tw.tune(kernel, *arguments, seconds=options.seconds, same_bits=not options.any_bits))


def _layout(options: argparse.Namespace) -> None:
    layout = find_layout(options.name, tw.load(options.file) if options.file else None)
    shape = picture.sample_shape(layout) if options.shape is None else parse_shape(options.shape)
    print(picture.as_html(layout, shape) if options.html else picture.as_text(layout, shape, options.rows))


def _cache(options: argparse.Namespace) -> None:
    print(cache.info() if options.action == "info" else f"removed {cache.clear()} entries")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version  # too slow an import for every command

        print(f"tilewright {version('tilewright')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tilewright", description="Checks, runs and inspects tile kernels.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: Callable[[argparse.Namespace], int | None], summary: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
        own.set_defaults(command=command)
        return own

    def add_call(
        name: str, command: Callable[[argparse.Namespace], None], summary: str, invents: bool = True, many: bool = False
    ) -> argparse.ArgumentParser:
        own = add(name, command, summary)
        own.add_argument("file", metavar="FILE")
        own.add_argument("kernel", metavar="KERNEL", nargs="?" if many else None)
        own.add_argument(
            "values", nargs="*", metavar="[NAME=]VALUE", help=".npy and .npz files, numbers, true, false, fn names"
        )
        own.set_defaults(shape=[], size=[], type=[], layout=[])
        own.add_argument("--type", action="append", metavar="T=f64", help="of a type variable or a tensor")
        own.add_argument("--layout", action="append", metavar="x=NHWC", help="of a tensor or a layout variable")
        if invents:
            own.add_argument("--shape", action="append", metavar="x=8,128", help="of a tensor")
            own.add_argument("--size", action="append", metavar="N=128", help="the value of a size name")
        return own

    add("check", _check, "parse and check files").add_argument("files", nargs="+", metavar="FILE")

    format_ = add("format", _format, "lay out files in the standard way")
    format_.add_argument("paths", nargs="*", default=["."], metavar="PATH", help="a file, a folder, or - for a pipe")
    format_.add_argument("--check", action="store_true", help="write nothing, and fail if a file would change")
    format_.add_argument("--diff", action="store_true", help="the same, and print the changes")
    format_.add_argument("--exclude", action="append", default=[], metavar="PATH", help="a file or folder to skip")

    lsp = add("lsp", _lsp, "serve an editor, by the Language Server Protocol")
    lsp.add_argument("--stdio", action="store_true", help="the default, which some editors ask for")

    emit = add_call("emit", _emit, "print a kernel's C, or an earlier stage of it")
    emit.add_argument("--stage", help="from `ir`, the default with --grad, to `c`, the default otherwise")

    run = add_call("run", _run, "run a kernel on .npy files", invents=False)
    run.add_argument(
        "-o", "--output", action="append", default=[], metavar="FILE", help="a .npy for each result, or one .npz"
    )
    run.add_argument("--backend", choices=settings.BACKENDS)
    run.add_argument("--check-finite", action="store_true", help="stop the interpreter at the first NaN or infinity")

    explain = add_call("explain", _explain, "say what the C backend does with each line of a kernel")

    export = add_call("export", _export, "write kernels as a C file and a header that need no Python", many=True)
    export.add_argument("-o", "--output", default=".", metavar="DIR", help="the folder for NAME.c and NAME.h")
    export.add_argument("--name", help="of the files and functions, instead of the kernel's or the file's")
    targets = f"of {', '.join(all_targets())}, or all. By default, generic for one kernel and all for several"
    export.add_argument("--target", action="append", default=[], metavar="avx2,neon", help=targets)
    export.add_argument(
        "--with", dest="present", action="append", default=[], metavar="bias", help="an optional parameter to take"
    )

    prebuild.add_options(add("prebuild", prebuild.prebuild, "build a program's kernels into a folder, to ship"))

    bench = add_call("bench", _bench, "time a kernel")
    bench.add_argument("--backend", choices=settings.BACKENDS)
    bench.add_argument("--threads", type=int)
    bench.add_argument("--seconds", type=float, default=0.5, help="how long to measure")

    tune = add_call("tune", _tune, "search for a faster schedule, and keep it for later calls")
    tune.add_argument("--threads", type=int)
    tune.add_argument("--seconds", type=float, default=10, help="how long to search")
    tune.add_argument("--any-bits", action="store_true", help="also try other orders of addition")

    for command in (emit, explain, bench, tune):
        command.add_argument("--grad", action="store_true", help="of the kernel's gradient, as tw.grad derives it")

    layout = add("layout", _layout, "draw where a layout puts each element")
    layout.add_argument("name", metavar="LAYOUT", help=f"{', '.join(layouts.BUILTIN)}, or one from --file: Panels[4]")
    layout.add_argument("--shape", metavar="1,3,4,4")
    layout.add_argument("--file", metavar="FILE", help="the .tile file that defines the layout")
    layout.add_argument("--rows", type=int, default=picture.MAX_ROWS, help="the most rows to draw")
    layout.add_argument("--html", action="store_true", help="print the picture that a notebook shows")

    add("cache", _cache, "inspect or empty the build cache").add_argument("action", choices=["info", "clear"])
    return parser
