"""The built-in layouts, the proof that a layout stores every element exactly once, and layouts as text."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.dsl import limits
from tilewright.dsl.diagnostics import LayoutError, Span
from tilewright.dsl.types import Digit, Layout


def _plain(name: str, axes: str, order: str) -> Layout:
    return Layout(tuple(axes), tuple(Digit(axes.index(axis)) for axis in order), name)


def _channel_blocks(size: int) -> Layout:
    return Layout(tuple("nchw"), (Digit(0), Digit(1, size), Digit(2), Digit(3), Digit(1, 1, size)), f"nChw{size}c")


BUILTIN_LAYOUTS: dict[str, Layout] = {
    layout.name: layout
    for layout in (
        _plain("RowMajor", "rc", "rc"),
        _plain("ColMajor", "rc", "cr"),
        _plain("NCHW", "nchw", "nchw"),
        _plain("NHWC", "nchw", "nhwc"),
        _channel_blocks(8),
        _channel_blocks(16),
        _plain("OIHW", "oihw", "oihw"),
        _plain("HWIO", "oihw", "hwio"),
        Layout(
            tuple("oihw"),
            (Digit(0, 16), Digit(1, 16), Digit(2), Digit(3), Digit(1, 1, 16), Digit(0, 1, 16)),
            "OIhw16i16o",
        ),
    )
}


def row_major(axes: int | Sequence[str]) -> Layout:
    """The row-major layout of these axes, or of so many unnamed ones."""
    names = tuple(f"d{n}" for n in range(axes)) if isinstance(axes, int) else tuple(axes)
    return Layout(names, tuple(Digit(n) for n in range(len(names))))


def prove(layout: Layout, span: Span | None = None) -> Layout:
    """Checks that each axis's digits form a mixed-radix number. Returns the layout without its blocks of one."""
    layout = Layout(layout.axes, tuple(digit for digit in layout.order if digit.modulus != 1), layout.name)
    title = layout.name or "this layout"
    for index, axis in enumerate(layout.axes):
        digits = sorted(layout.digits(index), key=lambda digit: (digit.divisor, digit.modulus is None))
        fix = [f"split an axis into matching parts, such as `{axis} // 16` and `{axis} % 16`"]
        if not digits:
            raise LayoutError(f"{title} does not store its axis {axis}", span, notes=["list every axis in the order"])
        covered: int | None = 1  # the digits so far tell apart this many coordinates; None is all of them
        for digit in digits:
            if covered is None or digit.divisor < covered:
                message = f"{title} stores part of {axis} twice: `{format_digit(digit, axis)}` overlaps another entry"
                raise LayoutError(message, span, notes=fix)
            if digit.divisor > covered:
                break
            covered = None if digit.modulus is None else covered * digit.modulus
        if covered is not None:
            message = f"{title} loses elements: {axis} = 0 and {axis} = {covered} are stored in the same place"
            raise LayoutError(message, span, notes=fix)
    if math.prod(digit.modulus or 1 for digit in layout.order) > limits.BLOCK_ELEMENTS:
        raise LayoutError(f"a block of {title} is over the limit of {limits.BLOCK_ELEMENTS:,} elements", span)
    return layout


def format_digit(digit: Digit, axis: str) -> str:
    quotient = f" // {digit.divisor}" if digit.divisor != 1 else ""
    return axis + quotient + (f" % {digit.modulus}" if digit.modulus is not None else "")


def format_order(layout: Layout) -> str:
    """`[n, c // 8, h, w, c % 8]`"""
    return f"[{', '.join(format_digit(digit, layout.axes[digit.axis]) for digit in layout.order)}]"


def layout_name(layout: Layout) -> str:
    """Its own name, that of an equal built-in layout, or else its storage order."""
    builtin = next((name for name, other in BUILTIN_LAYOUTS.items() if other == layout), "")
    plain = "row-major" if layout.order == row_major(layout.axes).order else ""
    return layout.name or builtin or plain or format_order(layout)


def format_layout(layout: Layout) -> str:
    """`NHWC(n, c, h, w) = [n, h, w, c]`"""
    name = layout_name(layout)
    return f"{'layout' if name.startswith('[') else name}({', '.join(layout.axes)}) = {format_order(layout)}"
