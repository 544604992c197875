"""Checks names, types, shapes, layouts and races, and builds the IR as it goes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tilewright.dsl import ir
from tilewright.dsl.check import constants, entry, signatures
from tilewright.dsl.check.checker import Checker
from tilewright.dsl.check.context import Exhausted
from tilewright.dsl.check.trials import check_module, possible_warnings
from tilewright.dsl.check.values import TensorRef, Undecided, Value
from tilewright.dsl.definitions import ConstantDef, KernelDef, LayoutDef
from tilewright.dsl.diagnostics import LayoutError, TileWarning
from tilewright.dsl.signature import Choice, Machine, Signature
from tilewright.dsl.types import Layout

if TYPE_CHECKING:
    from tilewright.dsl.module import CheckedModule, Constant

__all__ = ["check_module", "constant_values", "instantiate", "possible_warnings", "read_signature", "specialise"]


@contextmanager
def _within_limits() -> Iterator[None]:
    try:
        yield
    except Exhausted as limit:
        raise limit.error from None


def read_signature(kernel: KernelDef) -> Signature:
    with _within_limits():
        return signatures.read(Checker(kernel, None, {}), kernel)


def specialise(kernel: KernelDef, choice: Choice) -> tuple[ir.Kernel, list[TileWarning]]:
    cx = Checker(kernel, choice.machine, None)
    with _within_limits():
        result = entry.build(cx, kernel, choice)
    # The checker reuses leaves and formulas freely. In a copy, every expression has one place.
    return replace(result, prologue=ir.rewrite(result.prologue), body=ir.rewrite(result.body)), cx.warnings()


def instantiate(definition: LayoutDef, arguments: Sequence[Any], machine: Machine) -> Layout:
    numbers = [a.__index__() if hasattr(a, "__index__") and not isinstance(a, bool) else a for a in arguments]
    with _within_limits():
        layout = constants.instantiate(Checker(definition, machine, None), definition, numbers, None).layout
    if layout is None:
        raise LayoutError(f"{definition.name} needs integers for its arguments, and got None")
    return layout


def constant_values(module: CheckedModule) -> dict[str, Constant]:
    """The constants that have one value on every target."""
    values: dict[str, Constant] = {}
    cx = None
    for name, definition in module.definitions.items():
        if not isinstance(definition, ConstantDef):
            continue
        cx = cx or Checker(definition, None, {})
        try:
            with _within_limits():
                meaning = constants.evaluate(cx, definition)
        except Undecided:
            continue
        if isinstance(meaning, Value) and meaning.constant is not None:
            values[name] = meaning.constant
        elif isinstance(meaning, TensorRef):
            values[name] = _nested(meaning.tensor.values, [int(size.constant or 0) for size in meaning.sizes])
    return values


def _nested(values: tuple[ir.Number, ...], shape: list[int]) -> Constant:
    if not shape:
        return values[0]
    step = len(values) // max(shape[0], 1)
    return tuple(_nested(values[row * step : (row + 1) * step], shape[1:]) for row in range(shape[0]))
