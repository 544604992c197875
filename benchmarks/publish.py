"""Writes saved rows into the README's headline, the tables and the chart of docs/performance.md, and the gallery."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks import ROOT
from benchmarks.groups import DEFAULT, GROUPS
from benchmarks.results import Result, Run, duration, load, mean

CHART = "performance.svg"
_WIN, _LOSS = "#2a78b5", "#d9772b"
_PEERS = {"torch": "eager PyTorch", "inductor": "Inductor", "onnxruntime": "ONNX Runtime"}


def publish(run: Run, root: Path = ROOT) -> None:
    if not run.races():
        raise SystemExit("none of these groups is a race against another library, so there is no headline")
    page = root / "docs" / "performance.md"
    replace_section(root / "README.md", "headline", _headline(run))
    if models := _compiled_models(run):
        replace_section(root / "README.md", "models", models)
    replace_section(page, "summary", _summary(run))
    replace_section(page, "losses", _losses(run))
    _draw(run, page.with_name(CHART))
    if "gallery" in run.groups:
        _gallery(run, page.with_name("gallery.md"))
    if missing := [group for group in DEFAULT if group not in run.groups]:
        print(f"Not measured, and so left out: {', '.join(missing)}.")


def replace_section(page: Path, section: str, lines: list[str]) -> None:
    begin, end = f"<!-- begin {section} -->", f"<!-- end {section} -->"
    block = "\n".join([begin, *lines, "", end])
    text, found = re.subn(f"{begin}.*?{end}", lambda _: block, page.read_text(encoding="utf-8"), flags=re.DOTALL)
    if not found:
        raise SystemExit(f"{page} lacks the markers {begin} and {end}")
    page.write_text(text, encoding="utf-8")


def table_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _worst_and_best(rows: Mapping[str, Result]) -> tuple[str, str]:
    names = sorted(rows, key=lambda name: rows[name].ratio)
    return names[0], names[-1]


def _machine(run: Run) -> str:
    return f"{run.setup.processor}, target `{run.setup.target}`, threads: {run.setup.threads}"


def _headline(run: Run) -> list[str]:
    lines = [f"{_machine(run)}.", "", "| Work | Against | Cases | Mean | Worst |", "|---|---|--:|--:|--:|"]
    for name, rows in run.races().items():
        group, worst = GROUPS[name], min(row.ratio for row in rows.values())
        lines.append(table_row(group.work, group.peers, len(rows), f"{mean(rows.values()):.2f}x", f"{worst:.2f}x"))
    return lines


def _compiled_models(run: Run) -> list[str]:
    """For the README's first screen."""
    lines = [
        table_row(prefix + name, duration(row.ours), _PEERS[row.peer], duration(row.theirs), f"{row.ratio:.2f}x")
        for group, prefix in (("compile", ""), ("train", "Training "))
        for name, row in run.groups.get(group, {}).items()
    ]
    header = ["| Model | Tilewright | Fastest peer | Its time | Ratio |", "|---|--:|---|--:|--:|"]
    return [f"{_machine(run)}.", "", *header, *lines] if lines else []


def _summary(run: Run) -> list[str]:
    lines = [f"{_machine(run)}; {run.setup.versions}.", ""]
    lines += ["| Group | Work | Rows | Mean | Worst | Best |", "|---|---|--:|--:|---|---|"]
    for name, rows in run.races().items():
        extremes = [f"{rows[row].ratio:.2f}x, {row}" for row in _worst_and_best(rows)]
        lines.append(table_row(f"`{name}`", GROUPS[name].work, len(rows), f"{mean(rows.values()):.2f}x", *extremes))
    lines += ["", f"![The fastest peer's time over ours, with a dot for each row]({CHART})"]

    if others := [name for name in run.groups if not GROUPS[name].is_race]:
        lines += ["", "| Group | Work | Against | Worst | Best |", "|---|---|---|---|---|"]
    for name in others:
        rows = run.groups[name]
        extremes = [f"{rows[row].ratio:.2f}x, {row} ({duration(rows[row].ours)})" for row in _worst_and_best(rows)]
        lines.append(table_row(f"`{name}`", GROUPS[name].work, GROUPS[name].peers, *extremes))
    return lines


def _losses(run: Run) -> list[str]:
    lines = [
        table_row(f"`{group}`", name, duration(row.ours), row.peer, duration(row.theirs), f"{row.ratio:.2f}x")
        for group, rows in run.races().items()
        for name, row in sorted(rows.items(), key=lambda item: item[1].ratio)
        if row.loses
    ]
    if not lines:
        return ["No row was slower than its fastest peer."]
    return ["", "| Group | Row | Tilewright | Fastest peer | Its time | Ratio |", "|---|---|--:|---|--:|--:|", *lines]


def _gallery(run: Run, page: Path) -> None:
    replace_section(page, "gallery", [f"{_machine(run)}."])
    for name, row in run.groups["gallery"].items():
        kernel, case = name.split(" ", 1)
        times = f"{duration(row.ours)}, against {duration(row.theirs)} in {row.peer}"
        replace_section(page, kernel, [f"**{row.ratio:.1f}x** for {case}: {times}."])


def _draw(run: Run, path: Path) -> None:
    races = run.races()
    figure = Figure(figsize=(8, 1 + 0.4 * len(races)), layout="constrained")
    axes = figure.subplots()
    for height, rows in enumerate(races.values()):
        ratios = [row.ratio for row in rows.values()]
        colours = [_LOSS if row.loses else _WIN for row in rows.values()]
        axes.scatter(ratios, [height] * len(rows), c=colours, alpha=0.6, linewidths=0)
        axes.scatter(mean(rows.values()), height, marker="|", s=300, color="black")
    axes.axvline(1, color="grey", linewidth=0.8, zorder=0)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("fastest peer's time / Tilewright's: a dot for each row, and a bar for the mean")
    axes.set_yticks(range(len(races)), list(races))
    axes.set_ylim(len(races) - 0.5, -0.5)
    axes.spines[["top", "right"]].set_visible(False)
    # Text stays text, and equal figures give an equal file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tilewright"}):
        figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.publish", description=__doc__)
    parser.add_argument("folder", type=Path, help="where `python -m benchmarks --save` put them")
    publish(load(parser.parse_args().folder))
