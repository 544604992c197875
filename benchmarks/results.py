"""What a run measured, and its files: one for each group, so that groups may run at different times."""

from __future__ import annotations

import json
import platform
import re
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from benchmarks.groups import GROUPS

CAP = 4  # no row counts for more in a mean, so that one easy win cannot carry it


class Result(NamedTuple):
    """Times are in seconds. A ratio above 1 means that Tilewright is faster."""

    ours: float
    peer: str
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def loses(self) -> bool:
        return round(self.ratio, 2) < 1  # as it is printed


class Setup(NamedTuple):
    processor: str
    target: str
    threads: int
    versions: str


class Run(NamedTuple):
    setup: Setup
    groups: dict[str, dict[str, Result]]  # by group, then by row

    def races(self) -> dict[str, dict[str, Result]]:
        return {group: rows for group, rows in self.groups.items() if GROUPS[group].is_race}


def processor() -> str:
    info = Path("/proc/cpuinfo")
    if info.exists() and (found := re.search(r"model name\s*: (.*)", info.read_text())):
        return found[1]
    return platform.processor() or platform.machine()


def median_round(rounds: Iterable[Result]) -> Result:
    """Both times come from one round, so that they give the ratio. Of two in the middle, it is the worse for us."""
    ordered = sorted(rounds, key=lambda result: result.ratio)
    return ordered[(len(ordered) - 1) // 2]


def mean(results: Iterable[Result]) -> float:
    return statistics.geometric_mean(min(result.ratio, CAP) for result in results)


def duration(seconds: float) -> str:
    for scale, unit in (1, "s"), (1e3, "ms"):
        if seconds * scale >= 0.9995:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds * 1e6:.3g} us"


def save(run: Run, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for group, rows in run.groups.items():
        (folder / f"{group}.json").write_text(json.dumps({"setup": run.setup, "rows": rows}))


def load(folder: Path) -> Run:
    paths = {group: folder / f"{group}.json" for group in GROUPS}
    saved = {group: json.loads(path.read_text()) for group, path in paths.items() if path.exists()}
    if not saved:
        raise SystemExit(f"no group's rows are saved in {folder}")
    setups = {Setup(*file["setup"]): group for group, file in saved.items()}
    if len(setups) > 1:
        differences = "".join(f"\n  {group}: {setup}" for setup, group in setups.items())
        raise SystemExit(f"the groups in {folder} were not measured alike:{differences}")
    groups = {group: {name: Result(*row) for name, row in file["rows"].items()} for group, file in saved.items()}
    return Run(next(iter(setups)), groups)
