"""Runs a call on both backends and finds where they differ most."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.backends import reports, watches
from tilewright.backends.geometry import Array, digit_counts
from tilewright.calls import settings
from tilewright.calls.arguments import in_order
from tilewright.calls.kernel import Kernel
from tilewright.dsl.diagnostics import Span, TileTypeError
from tilewright.tensors import operands
from tilewright.tensors.tensor import Tensor, data_of, strands_of, with_data


class Comparison(NamedTuple):
    """The worst difference between the backends. If they agree exactly it is 0, and the other fields are empty."""

    difference: float  # absolute; infinite where one has a NaN or an infinity that the other lacks
    relative: float = 0.0  # the difference over the largest finite magnitude in that tensor
    tensor: str = ""
    element: tuple[int, ...] = ()
    numpy: Any = None
    c: Any = None
    span: Span | None = None

    @property
    def line(self) -> int | None:
        """The line that stores the element."""
        return self.span.line if self.span else None

    def __repr__(self) -> str:
        if not self.tensor:
            return "the backends agree exactly"
        text = (
            f"the backends differ most at {reports.format_element(self.tensor, self.element)}: "
            f"numpy has {self.numpy!s} and c has {self.c!s}, "
            f"a difference of {self.difference:.3g} ({self.relative:.3g} of the largest value)"
        )
        if self.span:
            text += f"\nstored at {self.span.source.name}:{self.span.line}: {self.span.line_text.strip()}"
        return text


def compare(kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Comparison:
    """Calls a kernel or an op on both backends, and reports the worst difference in its outputs and `mut` tensors.

    The arguments are left unchanged.
    """
    if "out" in kwargs or "backend" in kwargs:
        raise TileTypeError("compare runs both backends on outputs of its own, so it takes no out= or backend=")
    stores: list[watches.Stores] = []
    token = watches.CURRENT.set(watches.CURRENT.get()._replace(stores=stores))
    try:
        expected = _run(kernel, args, kwargs, "numpy")
    finally:
        watches.CURRENT.reset(token)
    found = [_worst(name, expected[name], actual, stores) for name, actual in _run(kernel, args, kwargs, "c").items()]
    return max(found, key=lambda one: one.relative, default=Comparison(0.0))


def _run(
    kernel: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], backend: str
) -> dict[str, Tensor | Array]:
    written: dict[str, Tensor | Array] = {}
    names: list[str] = []
    if isinstance(kernel, Kernel):
        kernel = kernel._typed(kwargs := dict(kwargs))
        args, kwargs = in_order(kernel._signature, args, kwargs), {}
        names = [one.name for one in kernel._signature.outputs]
        for at, one in enumerate(kernel._signature.parameters):
            if one.mutable and args[at] is not None:
                value = _seen(args[at], one.name)
                copy = operands.native_copy(data_of(value))
                args[at] = with_data(value, copy) if isinstance(value, Tensor) else copy
                written[one.name] = args[at]
    scope = settings.SCOPE.set(backend)
    try:
        returned = kernel(*args, **kwargs)
    finally:
        settings.SCOPE.reset(scope)
    if returned is None:
        return written
    results = returned if isinstance(returned, tuple) else (returned,)
    if not names:  # an op's results have none
        names = ["result"] if len(results) == 1 else [f"result[{at}]" for at in range(len(results))]
    return written | {name: _seen(result, name) for name, result in zip(names, results) if result is not None}


def _seen(value: Any, what: str) -> Tensor | Array:
    return value if isinstance(value, Tensor) else operands.as_array(value, what)


def _worst(name: str, expected: Tensor | Array, actual: Tensor | Array, stores: list[watches.Stores]) -> Comparison:
    ours, theirs = np.asarray(expected), np.asarray(actual)
    with np.errstate(all="ignore"):
        wide, other = ours.astype(np.float64), theirs.astype(np.float64)
        same = (ours == theirs) | (np.isnan(wide) & np.isnan(other))
        if same.all():
            return Comparison(0.0)
        gap = np.nan_to_num(np.abs(wide - other), nan=np.inf, posinf=np.inf)
        at = tuple(map(int, np.unravel_index(np.where(same, -1, gap).argmax(), same.shape)))
        # Two large integers can round to one float.
        difference = float(abs(int(ours[at]) - int(theirs[at])) if ours.dtype.kind in "iu" else gap[at])
        relative = float(difference / np.abs(wide[np.isfinite(wide)]).max(initial=0))
    return Comparison(difference, relative, name, at, ours[at], theirs[at], _last_store(expected, at, stores))


def _last_store(value: Tensor | Array, index: Sequence[int], stores: list[watches.Stores]) -> Span | None:
    """Finds the element by its address, so that it does not matter through which views an op returned it."""
    data = data_of(value)
    digits = [
        digit
        for at, strand in zip(index, strands_of(value))
        for digit in np.unravel_index(at, digit_counts(strand.extent, strand.blocks))
    ]
    address = data.ctypes.data + sum(int(digit) * stride for digit, stride in zip(digits, data.strides))
    for elements, sites, spans in reversed(stores):
        place = (address - elements.ctypes.data) // elements.itemsize
        if 0 <= place < elements.size and sites[place]:
            return spans[int(sites[place])]
    return None
