"""Writes a call down so that `replay.c` can repeat it.

C reads a call's arguments into three things. Its kind is all that is no number: types, ranks, names and settings. Its
inputs are the numbers: addresses, sizes, strides and scalars. Its slots hold the tensors and other objects.

A recording serves calls of one kind. It is a tuple of its code and its constants. The code is formulas over the inputs,
each with the range in which it must stay, then steps, which fill further slots and launch kernels.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

from tilewright.backends.c.runtime.bridge import CompiledRunner
from tilewright.backends.c.runtime.threads import get_num_threads
from tilewright.backends.symbols import Formula, Formulas, Symbol, Untraceable

Recording: TypeAlias = tuple[Any, ...]

# All as in replay.c.
_MAX_FORMULAS, _MAX_SLOTS, _MAX_OPERANDS = 2048, 256, 256
_FORMULA_OPS = ("input", "constant", "add", "sub", "mul", "floordiv", "mod", "min", "max", "float")
_FORMULA = struct.Struct("=ihhQQ")
_Step = IntEnum("_Step", "INTEGER TUPLE CALL ALLOCATE EXPECT LAUNCH COPY RETURN", start=0)


class Slot(NamedTuple):
    """Stands for an argument, or for what a step has made."""

    position: int


class Script:
    """The steps of a recording. What they take may be a Slot, a Symbol, a tuple of such, or else a constant."""

    def __init__(self, formulas: Formulas, argument_slots: int) -> None:
        self._formulas = formulas
        self._slot_count = argument_slots
        self._constants: list[object] = []
        self._words: list[int] = []

    def expect(self, result: object, function: Callable[..., object], *args: Any) -> None:
        """The recording fits a call only if the function gives this very object."""
        self._make(_Step.EXPECT, [self._operand(function), self._operand(args), self._operand(result)])

    def call(self, function: Callable[..., object], *args: Any) -> Slot:
        return self._make(_Step.CALL, [self._operand(function), self._operand(args)])

    def allocate(self, function: Callable[..., object], *args: Any) -> Slot:
        """A call that gives an array or tensor for kernels to use."""
        return self._make(_Step.ALLOCATE, [self._operand(function), self._operand(args)])

    def launch(self, runner: CompiledRunner, tensors: Sequence[Slot], scalars: Sequence[Any]) -> None:
        entry = runner.entry
        numbers = [self._formulas.of(number).position for number in (*runner.geometry, *scalars)]
        if max(len(tensors), len(numbers)) > _MAX_OPERANDS:
            raise Untraceable
        header = [entry.address, id(entry.printer), self._operand(entry.raise_error), get_num_threads()]
        counts = [len(tensors), len(runner.geometry)]
        self._add(_Step.LAUNCH, [*header, *counts, *(slot.position for slot in tensors), *numbers])

    def copy(self, target: Slot, source: Slot, size: int) -> None:
        self._add(_Step.COPY, [target.position, source.position, self._formulas.of(size).position])

    def finish(self, result: Any) -> Recording:
        self._add(_Step.RETURN, [self._operand(result)])
        formulas = self._formulas.steps
        if len(formulas) > _MAX_FORMULAS or self._slot_count > _MAX_SLOTS:
            raise Untraceable
        steps = struct.pack(f"={len(self._words)}q", *self._words)
        return b"".join([struct.pack("=q", len(formulas)), *map(_packed, formulas), steps]), *self._constants

    def _operand(self, value: Any) -> int:
        if isinstance(value, Slot):
            return value.position
        if isinstance(value, Symbol):
            return self._make(_Step.INTEGER, [value.formula.position]).position
        if _varies(value):
            return self._make(_Step.TUPLE, [self._operand(item) for item in value]).position
        self._constants.append(value)
        return -len(self._constants)

    def _make(self, step: _Step, operands: Sequence[int]) -> Slot:
        self._add(step, operands)
        self._slot_count += 1
        return Slot(self._slot_count - 1)

    def _add(self, step: _Step, operands: Sequence[int]) -> None:
        self._words += [step, len(operands), *operands]


def _varies(value: Any) -> bool:
    return isinstance(value, Slot | Symbol) or (type(value) is tuple and any(map(_varies, value)))


def _packed(formula: Formula) -> bytes:
    if formula.op == "constant":
        formula.pin()
    left, right = formula.operands or (0, 0)
    return _FORMULA.pack(_FORMULA_OPS.index(formula.op), left, right, formula.low % 2**64, formula.high % 2**64)
