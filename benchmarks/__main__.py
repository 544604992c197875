"""Times Tilewright beside the fastest peer on each workload. A ratio above 1 means that Tilewright is faster."""

from __future__ import annotations

import argparse
import sys
import warnings
from pathlib import Path
from pkgutil import resolve_name

import torch
from threadpoolctl import threadpool_limits

import tilewright as tw
from benchmarks import report
from benchmarks.operands import ROOT
from benchmarks.timing import Result

# Where each group's rows are. A group is imported only if it runs, because some need further packages.
GROUPS = {
    "matmul": "rows:MATMUL",
    "conv": "rows:CONV",
    "softmax": "rows:SOFTMAX",
    "fused": "rows:FUSED",
    "user": "rows:USER",
    "models": "models:ROWS",
    "layouts": "layouts:ROWS",
    "peak": "peak:ROWS",
    "latency": "latency:ROWS",
    "turns": "turns:ROWS",
    "sweep": "sweep:ROWS",
}
DEFAULT = [group for group in GROUPS if group != "sweep"]
PAGE = ROOT / "docs" / "performance.md"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", default=DEFAULT, help=f"of {', '.join(GROUPS)}; by default all but sweep")
    add("--only", default="", metavar="TEXT", help="rows whose name contains this")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=5)
    add("--floor", type=float, default=0, help="fail if any ratio against another library is lower")
    add("--mean", type=float, default=0, help="fail if their geometric mean is lower")
    add("--write", nargs="?", type=Path, const=PAGE, metavar="PAGE", help="put a table and a chart in the docs")
    add("--section", default="results", help="the table goes between <!-- begin SECTION --> and <!-- end SECTION -->")
    return parser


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

    results: dict[str, dict[str, Result]] = {}
    for group in args.groups:
        for name, row in resolve_name(f"benchmarks.{GROUPS[group]}").items():
            if args.only in name:
                results.setdefault(group, {})[name] = result = row(args.rounds)
                print(report.line(group, name, result), flush=True)
    if not results:
        parser.error(f"no row's name contains {args.only!r}")
    if args.write:
        report.write(results, args.write, args.section)
    if not (ratios := report.ranked(results)):
        return 0
    print(report.summary(ratios))
    return int(min(ratios.values()) < args.floor or report.mean(ratios.values()) < args.mean)


if __name__ == "__main__":
    sys.exit(main())
