"""What a call from Python asks of the checker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilewright.dsl import ir
from tilewright.dsl.check import constants, entry
from tilewright.dsl.check.checker import Checker
from tilewright.dsl.check.context import within_limits
from tilewright.dsl.check.values import TensorRef, Undecided, Value
from tilewright.dsl.definitions import Constant, ConstantDef, KernelDef, LayoutDef, Namespace
from tilewright.dsl.diagnostics import LayoutError, TileWarning
from tilewright.dsl.signature import Choice, Machine
from tilewright.dsl.types import Layout


def specialise(kernel: KernelDef, choice: Choice) -> tuple[ir.Kernel, list[TileWarning]]:
    cx = Checker(kernel, machine=choice.machine)
    cx.gradient_order = choice.gradient_order
    cx.is_stepping = choice.is_stepping
    with within_limits():
        result = entry.build(cx, kernel, choice)
    # The checker reuses leaves and formulas freely. In a copy, every expression has one place.
    return replace(result, prologue=ir.rewrite(result.prologue), body=ir.rewrite(result.body)), cx.warnings()


def instantiate(definition: LayoutDef, arguments: Sequence[int], machine: Machine) -> Layout:
    with within_limits():
        layout = constants.instantiate(Checker(definition, machine=machine), definition, arguments, None).layout
    if layout is None:
        raise LayoutError(f"{definition.name} needs integers for its arguments, and got None")
    return layout


def constant_values(module: Namespace) -> dict[str, Constant]:
    """The constants that have one value on every machine."""
    values: dict[str, Constant] = {}
    cx = None
    for name, definition in module.definitions.items():
        if not isinstance(definition, ConstantDef):
            continue
        cx = cx or Checker(definition, guesses={})
        try:
            with within_limits():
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
