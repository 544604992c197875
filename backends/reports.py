"""What a running kernel tells its user, in the same words on both backends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tilewright.backends.geometry import Array
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import BoundsError, ShapeError, Span
from tilewright.dsl.limits import SORTED_ELEMENTS

# One number, or the start and stop of an axis.
Place: TypeAlias = int | tuple[int, int]


def format_place(place: Place) -> str:
    return f"{place[0]}:{place[1]}" if isinstance(place, tuple) else str(place)


def format_loops(loops: Sequence[tuple[str, Place]]) -> str:
    return ", ".join(f"{name} = {format_place(place)}" for name, place in loops)


def format_element(tensor_name: str, index: Sequence[Place]) -> str:
    return f"{tensor_name}[{', '.join(map(format_place, index))}]"


def bounds_error(
    tensor_name: str, index: Sequence[int], shape: Sequence[Place], loops: Sequence[tuple[str, Place]], span: Span
) -> BoundsError:
    sizes = ", ".join(map(format_place, shape)) + ("," if len(shape) == 1 else "")
    message = f"{format_element(tensor_name, index)} is outside {tensor_name}, whose shape is ({sizes})"
    if loops:
        message += f", at {format_loops(loops)}"
    notes = ["a load can give a value for elements outside, `x[i] else 0`; a store can skip them, `y[i] = v if i < N`"]
    if any(coordinate < 0 and not isinstance(size, tuple) for coordinate, size in zip(index, shape)):
        notes.insert(0, "a negative index does not count from the end")
    return BoundsError(message, span, notes=notes)


def format_tile(type_name: str, axes: Sequence[str], value: Array) -> str:
    text = np.array2string(value, separator=", ")
    return f"{type_name}[{', '.join(axes)}]" + ("\n" if "\n" in text else " ") + text


def format_print(statement: ir.Print, values: Sequence[Array]) -> str:
    """The text of a `print`, without its newline. `values` has an array for each item that is not a string."""
    remaining = iter(values)
    pieces = []
    for item in statement.items:
        if isinstance(item, str):
            pieces.append(item)
        elif item.axes:
            pieces.append(format_tile(item.dtype.name, [axis.name for axis in item.axes], next(remaining)))
        else:
            pieces.append(str(np.asarray(next(remaining)).reshape(())[()]))
    return " ".join(pieces)


def format_duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.4g} s"
    if seconds >= 1e-3:
        return f"{seconds * 1e3:.4g} ms"
    return f"{seconds * 1e6:.4g} us"


def too_long_to_sort(count: int, span: Span) -> ShapeError:
    return ShapeError(f"an axis of {count:,} elements is over the limit of {SORTED_ELEMENTS:,} for a sort", span)
