"""Results as lines for a terminal, as Markdown tables and as a chart."""

from __future__ import annotations

import platform
import re
import statistics
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path

import tilewright as tw
from benchmarks.timing import Result

Results = Mapping[str, Mapping[str, Result]]  # by group, then by row

# These groups are not races against another library's arithmetic, so they stay out of the mean and the chart.
UNRANKED = ("latency", "layouts", "peak", "turns")
CAP = 4  # no row counts for more in a mean, so that one easy win cannot carry it


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def line(group: str, name: str, result: Result) -> str:
    ours, theirs = duration(result.ours), duration(result.theirs)
    return f"{group:8}{name:40}{ours:>9}   {result.peer:22}{theirs:>9}{result.ratio:7.2f}x"


def ranked(results: Results) -> dict[str, float]:
    return {
        f"{group} {name}": result.ratio
        for group, rows in results.items()
        for name, result in rows.items()
        if group not in UNRANKED
    }


def mean(ratios: Iterable[float]) -> float:
    return statistics.geometric_mean(min(ratio, CAP) for ratio in ratios)


def summary(ratios: Mapping[str, float]) -> str:
    worst = min(ratios, key=ratios.__getitem__)
    return f"Geometric mean {mean(ratios.values()):.2f}x over {len(ratios)} rows; worst {ratios[worst]:.2f}x ({worst})."


def markdown(results: Results, chart: str) -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "torch", "onnxruntime"))
    lines = [f"{_processor()}; threads: {tw.get_num_threads()}; {versions}."]
    if ratios := ranked(results):
        losses = ", ".join(f"{name} ({ratio:.2f}x)" for name, ratio in ratios.items() if round(ratio, 2) < 1)
        lines += ["", summary(ratios), f"Slower than the fastest peer: {losses or 'no row'}."]
        lines += ["", f"![The fastest peer's time over ours, for each row]({chart})"]
    lines += ["", "| Group | Workload | Tilewright | Fastest peer | Its time | Ratio |", "|---|---|--:|---|--:|--:|"]
    lines += [
        f"| {group} | {name} | {duration(row.ours)} | {row.peer} | {duration(row.theirs)} | {row.ratio:.2f}x |"
        for group, rows in results.items()
        for name, row in rows.items()
    ]
    return "\n".join(lines)


def write(results: Results, page: Path, section: str) -> None:
    """Replaces what stands between the section's markers, or adds them at the end, and draws the chart beside it."""
    chart = page.with_name(f"{page.stem}-{section}.svg")
    begin, end = f"<!-- begin {section} -->", f"<!-- end {section} -->"
    block = f"{begin}\n{markdown(results, chart.name)}\n{end}"
    text = page.read_text() if page.exists() else "# Performance\n"
    text, found = re.subn(f"{re.escape(begin)}.*?{re.escape(end)}", lambda _: block, text, flags=re.DOTALL)
    page.write_text(text if found else f"{text}\n{block}\n")
    if ratios := ranked(results):
        _draw(ratios, chart)


def _draw(ratios: Mapping[str, float], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.9 + 0.22 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a78b5" if round(ratio, 2) >= 1 else "#d9772b" for ratio in ratios.values()]
    bars = axes.barh(list(ratios), [min(ratio, CAP) for ratio in ratios.values()], color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}x" for ratio in ratios.values()], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, CAP + 0.5), ylim=(len(ratios) - 0.4, -0.6))
    axes.set_xlabel(f"fastest peer's time / Tilewright's (bars stop at {CAP})")
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    # Text stays text, and equal figures give an equal file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tilewright"}):
        figure.savefig(path, metadata={"Date": None})


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()
