"""Times Tilewright beside the fastest peer on each workload. A ratio above 1 means that Tilewright is faster."""

from __future__ import annotations

import argparse
import sys
import warnings
from importlib.metadata import distributions
from pathlib import Path
from pkgutil import resolve_name

import torch
from threadpoolctl import threadpool_limits

import tilewright as tw
from benchmarks.groups import DEFAULT, GROUPS
from benchmarks.publish import publish
from benchmarks.results import Result, Run, Setup, duration, load, mean, processor, save
from tilewright.backends.c.machine import current_target

_PEERS = ("numpy", "torch", "onnxruntime", "numba", "scipy", "opencv-python-headless", "halide")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", default=DEFAULT, help=f"of {', '.join(GROUPS)}; by default all but sweep")
    add("--only", default="", metavar="TEXT", help="rows whose name contains this")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=5)
    add("--floor", type=float, default=0, help="fail if any ratio against another library is lower")
    add("--mean", type=float, default=0, help="fail if their geometric mean is lower")
    add("--save", type=Path, metavar="FOLDER", help="keep each group's rows there, in place of its earlier ones")
    add("--write", action="store_true", help="put this run's figures in the docs; with --save, all in that folder")
    return parser


def _setup() -> Setup:
    versions = ", ".join(f"{name} {found.version}" for name in _PEERS for found in distributions(name=name))
    return Setup(processor(), current_target().name, tw.get_num_threads(), versions)


def _line(group: str, name: str, result: Result) -> str:
    ours, theirs = duration(result.ours), duration(result.theirs)
    return f"{group:10}{name:40}{ours:>9}   {result.peer:22}{theirs:>9}{result.ratio:7.2f}x"


def _summary(rows: dict[str, Result]) -> str:
    worst = min(rows, key=lambda name: rows[name].ratio)
    return f"Geometric mean {mean(rows.values()):.2f}x over {len(rows)} rows; worst {rows[worst].ratio:.2f}x ({worst})."


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    if unknown := [group for group in args.groups if group not in GROUPS]:
        parser.error(f"there is no group {unknown[0]}: the groups are {', '.join(GROUPS)}")
    if min(args.threads, args.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")

    warnings.filterwarnings("ignore", module="torch")
    torch.set_grad_enabled(False)
    torch.set_num_threads(args.threads)
    threadpool_limits(args.threads)
    tw.set_num_threads(args.threads)

    run = Run(_setup(), {})
    for group in args.groups:
        for name, row in resolve_name(f"benchmarks.{GROUPS[group].rows}").items():
            if args.only in name:
                run.groups.setdefault(group, {})[name] = result = row(args.rounds)
                print(_line(group, name, result), flush=True)
        if args.save:
            save(run, args.save)  # after each group, so that an interrupted run keeps those that it finished
    if not run.groups:
        parser.error(f"no row's name contains {args.only!r}")
    if args.write:
        publish(load(args.save) if args.save else run)

    raced = {f"{group} {name}": row for group, rows in run.races().items() for name, row in rows.items()}
    if not raced:
        return 0
    print(_summary(raced))
    return int(min(row.ratio for row in raced.values()) < args.floor or mean(raced.values()) < args.mean)


if __name__ == "__main__":
    sys.exit(main())
