"""Records a call, by running all of its Python on stand-ins: the op's own, and the checks and plans of its kernels.

Nothing here knows a rule about sizes, layouts or variants. Each becomes formulas and ranges just by being run.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.backends.c.runtime.bridge import CompiledRunner
from tilewright.backends.c.runtime.replay import Recording, Script, Slot
from tilewright.backends.geometry import Runner
from tilewright.backends.symbols import FloatSymbol, Formulas, Symbol, Untraceable, bits_of
from tilewright.calls import parts
from tilewright.tensors import pool, torch_memory, torch_tensors
from tilewright.tensors.stand_ins import Memory, StandIn, row_major_strides
from tilewright.tensors.tensor import Tensor


class _Launch(NamedTuple):
    runner: CompiledRunner
    tensors: Sequence[Memory]
    scalars: Sequence[Any]


class _Copy(NamedTuple):
    target: Memory
    source: Memory
    size: int  # in bytes


class Trace:
    """`inputs` are the numbers that C read from the call. Those at the `varying` positions become symbols."""

    def __init__(self, inputs: Sequence[int], varying: Collection[int]) -> None:
        self._formulas = Formulas()
        self._inputs = enumerate(inputs)
        self._varying = varying
        self._arguments: list[Any] = []  # what stands in for the object in each of C's slots
        self._slots: dict[Memory, Slot] = {}
        self._torch_tensors: dict[Slot, Any] = {}
        self._allocated: dict[Memory, StandIn] = {}
        self._constants: dict[Memory, Any] = {}
        self._written: dict[Memory, None] = {}  # a set with an order
        self._actions: list[_Launch | _Copy] = []
        self._conditions: list[tuple[Callable[[], object], object]] = []
        for value in inputs:
            self._formulas.input(value)

    # ---- The arguments ----

    def stand_in(self, value: Any) -> Any:
        """Visits an argument as `tw_read` in replay.c does."""
        kind = type(value)
        if value is None or kind in (bool, str):
            return value
        if kind in (int, float):
            return self._number(value)
        if kind in (tuple, list):
            return kind([self.stand_in(item) for item in value])
        slot = Slot(len(self._arguments))
        self._arguments.append(None)
        if kind is np.ndarray:
            result = self._array(slot, value, stride_unit=1)
        elif torch_tensors.is_torch(value):
            self._torch_tensors[slot] = value
            array = torch_tensors.from_torch(value, "a tensor")
            result = self._array(slot, array, stride_unit=array.itemsize)
        else:
            _, *pieces = parts.split(value) or ()
            result = parts.join(value, [self.stand_in(piece) for piece in pieces])
        self._arguments[slot.position] = result
        return result

    def _number(self, value: Any) -> Any:
        position, _ = next(self._inputs)
        formula = self._formulas.steps[position]
        if type(value) is int and value == formula.value + 2**64:  # C holds the bits of a u64
            formula.value, formula.low, formula.high = value, 2**63, 2**64 - 1
        if formula.value != (value if type(value) is int else bits_of(value)):  # another thread has changed it
            raise Untraceable
        if position in self._varying:
            return Symbol(formula, int) if type(value) is int else FloatSymbol(formula, float)
        formula.pin()
        return value

    def _array(self, slot: Slot, array: Any, stride_unit: int) -> StandIn:
        address = Symbol(self._formulas.steps[next(self._inputs)[0]], int)
        # NumPy's flag is part of the call's kind, and a torch tensor has none.
        if not array.flags.aligned or (slot in self._torch_tensors and address % array.itemsize):
            raise Untraceable
        shape, strides = [], []
        for size, stride in zip(array.shape, array.strides):
            shape.append(self._number(size))
            strides.append(self._number(stride // stride_unit) * stride_unit)
        memory = Memory(self, (address, shape, strides, array.itemsize))
        self._slots[memory] = slot
        return StandIn(memory, array.dtype, shape, strides, array.flags.writeable)

    # ---- What the call does ----

    def require_of_torch(self, function: Callable[[], object], expected: object) -> None:
        """Records only a call on torch tensors, and only for while the function gives this very object."""
        if not self._torch_tensors or function() is not expected:
            raise Untraceable
        self._conditions.append((function, expected))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        array = StandIn(Memory(self), dtype, shape, row_major_strides(shape, dtype.itemsize))
        self._allocated[array.memory] = array
        return array

    def launch(self, runner: Runner, written: Sequence[bool], arrays: Sequence[Any], scalars: Sequence[Any]) -> None:
        if not isinstance(runner, CompiledRunner):
            raise Untraceable
        tensors = [self._memory_of(array, is_written) for array, is_written in zip(arrays, written)]
        self._actions.append(_Launch(runner, tensors, scalars))

    def copy(self, target: StandIn, source: StandIn) -> None:
        read = self._memory_of(source, is_written=False)
        self._actions.append(_Copy(self._memory_of(target, is_written=True), read, source.size * source.itemsize))

    def _memory_of(self, array: Any, is_written: bool) -> Memory:
        if isinstance(array, StandIn):
            if is_written:
                self._written[array.memory] = None
            elif array.memory in self._allocated and array.memory not in self._written:
                raise Untraceable
            return array.memory
        # An op may have made an array of one number, and broadcast it.
        if is_written or not array.size or any(size > 1 and step for size, step in zip(array.shape, array.strides)):
            raise Untraceable
        memory = Memory(self)
        self._constants[memory] = np.array(array.flat[0], array.dtype)
        return memory

    # ---- The recording ----

    def finish(self, result: Any) -> Recording:
        script = Script(self._formulas, len(self._arguments))
        if self._torch_tensors:
            self._check_torch_tensors(script)
        arguments = dict(self._slots)

        returned = self._allocate_result(script, result, as_torch=bool(self._torch_tensors))
        for memory in self._written:
            if memory not in self._slots:
                self._allocate(script, self._allocated[memory], as_torch=False)
        for memory, constant in self._constants.items():
            self._slots[memory] = script.allocate(np.asarray, constant)

        for slot in [arguments[memory] for memory in self._written if memory in arguments]:
            note = torch_tensors.note_change if slot in self._torch_tensors else torch_tensors.note_write
            script.call(note, slot)
        for action in self._actions:
            if isinstance(action, _Copy):
                script.copy(self._slots[action.target], self._slots[action.source], action.size)
            else:
                script.launch(action.runner, [self._slots[memory] for memory in action.tensors], action.scalars)
        return script.finish(returned)

    def _check_torch_tensors(self, script: Script) -> None:
        distinct: dict[int, Slot] = {}  # PyTorch's test fails if it is given one tensor twice
        for slot, tensor in self._torch_tensors.items():
            if (first := distinct.setdefault(id(tensor), slot)) != slot:
                script.expect(True, operator.is_, first, slot)
        test, conditions = torch_tensors.replay_conditions([self._torch_tensors[slot] for slot in distinct.values()])
        script.expect(True, test, *distinct.values())
        for function, expected in (*conditions, *self._conditions):
            script.expect(expected, function)

    def _allocate_result(self, script: Script, result: Any, as_torch: bool) -> Any:
        if result is None:
            return None
        if type(result) is tuple:
            return tuple([self._allocate_result(script, item, as_torch) for item in result])
        for position, argument in enumerate(self._arguments):
            if result is argument:
                return Slot(position)
        if type(result) is Tensor:
            data = self._allocate_result(script, result._data, as_torch=False)
            return script.call(Tensor, data, result._shape, result._axes, result._order, result._layout)
        # The result is allocated as the view that it is, so that must show all of some new memory.
        if not isinstance(result, StandIn) or result.memory in self._slots or not result.writeable:
            raise Untraceable
        if result.size != self._allocated[result.memory].size:
            raise Untraceable
        return self._allocate(script, result, as_torch)

    def _allocate(self, script: Script, array: StandIn, as_torch: bool) -> Slot:
        size = math.prod(array.shape) * array.itemsize
        if as_torch:
            slot = script.allocate(*torch_memory.allocation(array.shape, array.dtype, array.strides, size))
        elif array is self._allocated[array.memory]:
            slot = script.allocate(*pool.allocation(array.shape, array.dtype, None, size))
        else:
            slot = script.allocate(*pool.allocation(array.shape, array.dtype, array.strides, size))
        self._slots[array.memory] = slot
        return slot
