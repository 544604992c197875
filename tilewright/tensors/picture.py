"""Draws where each element of a layout lies in memory, as text and as HTML."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.dsl.diagnostics import ShapeError
from tilewright.dsl.types import Layout
from tilewright.tensors import orders

MAX_COLUMNS = 16
MAX_ROWS = 64
_COLOURS = ("#b3d4f2", "#f7c6b0", "#bfe6b8", "#dcc3ee", "#f5e6a3", "#aee3e0", "#f4bfd8")
_PADDING_COLOUR = "#e4e4e4"

Cell = tuple[int, ...] | None  # an element's index, or padding


class _Drawing(NamedTuple):
    summary: str
    legend: str
    rows: list[tuple[int, list[Cell]]]  # with the offset of the first cell
    rest: str  # what was left out


def sample_shape(layout: Layout) -> tuple[int, ...]:
    """A small shape that shows every block, and some padding."""
    blocks = [math.prod(layout.blocks(axis)) for axis in range(len(layout.axes))]
    plain = 3 if len(blocks) <= 2 else 2
    return tuple(block + block // 2 if block > 1 else plain for block in blocks)


def _draw(layout: Layout, shape: Sequence[int], max_rows: int) -> _Drawing:
    if len(shape) != len(layout.axes) or any(size < 0 for size in shape):
        axes = ", ".join(layout.axes)
        raise ShapeError(f"{layout} needs a size of 0 or more for each of ({axes}), and got {tuple(shape)}")
    counts = orders.storage_shape(layout.order, shape)
    total, elements = math.prod(counts), math.prod(shape)

    def cell(offset: int) -> Cell:
        index = [0] * len(shape)
        for digit, count in zip(reversed(layout.order), reversed(counts)):
            offset, value = divmod(offset, count)
            index[digit.axis] += value * digit.divisor
        return tuple(index) if all(at < size for at, size in zip(index, shape)) else None

    # A row is a whole run of the innermost entries of the order, or a piece of one that is too long.
    run = 1
    for count in reversed(counts):
        if run > 1 and run * count > MAX_COLUMNS // 2:
            break
        run *= max(count, 1)
    rows: list[tuple[int, list[Cell]]] = []
    start = 0
    while start < total and len(rows) < max_rows:
        stop = min(start + MAX_COLUMNS, (start // run + 1) * run)
        rows.append((start, [cell(offset) for offset in range(start, stop)]))
        start = stop
    sizes = ", ".join(f"{name}={size}" for name, size in zip(layout.axes, shape))
    padding = f" and {total - elements} of padding" if total > elements else ""
    return _Drawing(
        f"{sizes}: {elements} elements{padding}",
        f"in order of address; each cell is {','.join(layout.axes)}" + (", and . is padding" if padding else ""),
        rows,
        f"... and {total - start} more" if start < total else "",
    )


def _label(cell: Cell) -> str:
    return "." if cell is None else ",".join(map(str, cell)) or "()"


def _widest(drawing: _Drawing) -> int:
    return max((len(_label(cell)) for _, cells in drawing.rows for cell in cells), default=1)


def as_text(layout: Layout, shape: Sequence[int], max_rows: int = MAX_ROWS) -> str:
    drawing = _draw(layout, shape, max_rows)
    width = _widest(drawing)
    margin = len(str(drawing.rows[-1][0])) if drawing.rows else 0
    rows = [
        f"{offset:{margin}} | {'  '.join(_label(cell).center(width) for cell in cells)}".rstrip()
        for offset, cells in drawing.rows
    ]
    return "\n".join([repr(layout), drawing.summary, drawing.legend, "", *rows, drawing.rest]).rstrip()


def as_html(layout: Layout, shape: Sequence[int], title: str = "") -> str:
    drawing = _draw(layout, shape, MAX_ROWS)
    # Colour follows the second axis, an image's channels, so that two layouts of the same axes can be compared.
    coloured = min(1, len(shape) - 1)
    box = f"min-width:{_widest(drawing)}ch;padding:2px 6px;text-align:center;border:1px solid #fff;color:#111;"

    def cell_html(cell: Cell) -> str:
        if cell is None:
            colour = _PADDING_COLOUR
        elif not cell:  # a tensor without axes
            colour = _COLOURS[0]
        else:
            colour = _COLOURS[cell[coloured] % len(_COLOURS)]
        return f'<td style="{box}background:{colour}">{_label(cell)}</td>'

    rows = "".join(
        f'<tr><th style="padding:2px 8px;text-align:right;font-weight:normal">{offset}</th>'
        f"{''.join(map(cell_html, cells))}</tr>"
        for offset, cells in drawing.rows
    )
    legend = drawing.legend + (f"; colour follows {layout.axes[coloured]}" if shape else "")
    lines = "<br>".join(html.escape(line) for line in (title, repr(layout), drawing.summary, legend) if line)
    return (
        f'<div style="font:12px monospace">{lines}<div style="max-height:30em;overflow:auto">'
        f'<table style="border-collapse:collapse;margin:6px 0;font:inherit">{rows}</table></div>{drawing.rest}</div>'
    )
