"""A run of operators as a function of tensors. It is lowered at its first call, and planned once for each size."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import torch
from torch.fx import Node as FxNode

from tilewright.backends.c.runtime import openmp
from tilewright.calls import settings
from tilewright.dsl.diagnostics import AssertError, BoundsError
from tilewright.torch.compiler import reports, sizes
from tilewright.torch.compiler.execution import memory
from tilewright.torch.compiler.execution.plan import RunPlan
from tilewright.torch.compiler.execution.weights import Weights
from tilewright.torch.compiler.freezing import Frozen, Unfoldable
from tilewright.torch.compiler.fusion import fuse
from tilewright.torch.compiler.lowering import Lowering
from tilewright.torch.compiler.sizes import Shape, Symbols
from tilewright.torch.compiler.source import tasks_for
from tilewright.torch.compiler.steps import View
from tilewright.torch.compiler.table.entries import shape_of, strides_of
from tilewright.torch.compiler.values import Buffer

MAX_PLANS = 256  # of one run; each takes a few kilobytes for a layer
# PyTorch's threads are lent for a tenth of a second. A longer run would change pools midway, with both spinning.
_LONGEST_LOAN_SECONDS = 0.08

_address = torch.Tensor.data_ptr


class IndexOutOfRange(BoundsError, IndexError, RuntimeError):
    """PyTorch raises one or the other of Python's two, depending on the operator."""


class DivisionByZero(AssertError, RuntimeError):
    """Of integers."""


@dataclass(eq=False)
class Run:
    """Operators that follow one another in a graph, with none between them that needs PyTorch."""

    constants: Collection[FxNode]
    members: list[FxNode] = field(default_factory=list)
    inputs: list[FxNode] = field(default_factory=list)
    symbols: list[Any] = field(default_factory=list)
    outputs: dict[FxNode, Shape | None] = field(default_factory=dict)  # the strides of each, unless they are free
    unguarded: list[int] = field(default_factory=list)  # inputs whose strides may differ from those in the graph
    unfoldable: frozenset[FxNode] = frozenset()  # layers whose folding some weights have made unsound
    _programs: dict[Hashable, _Program] = field(default_factory=dict)
    _plans: dict[Hashable, tuple[_Program, RunPlan, list[Any], list[int]]] = field(default_factory=dict)

    def __call__(self, tensors: list[Any], numbers: Sequence[Any]) -> list[Any]:
        current = [read() for read in settings.READERS]
        key = *current, torch.get_num_threads(), *numbers, *[tensors[at].stride() for at in self.unguarded]
        try:
            program, plan, results, irregular = self._plans.get(key) or self._plan(key, tensors, numbers)
            constants = program.weights.computed(tensors) if program.weights else None
        except Unfoldable as found:  # only weights can tell, and they may change after the first call
            self.unfoldable, self._programs, self._plans = self.unfoldable.union(found.layers), {}, {}
            return self(tensors, numbers)
        if irregular:
            tensors = [one.contiguous() if at in irregular else one for at, one in enumerate(tensors)]
        outputs = [allocate() for allocate in results]
        arena = memory.take_arena(plan.arena_bytes)
        addresses = [arena.address, *map(_address, map(tensors.__getitem__, program.read)), *map(_address, outputs)]
        if constants:
            addresses += constants.addresses
        if plan.seconds < _LONGEST_LOAN_SECONDS:
            openmp.borrow()
        start = perf_counter()
        try:
            for stage in plan.stages:
                stage(addresses)
        except BoundsError as error:
            raise IndexOutOfRange(error.message, error.span, error.labels, error.notes) from None
        except AssertError as error:
            raise DivisionByZero(error.message, error.span, error.labels, error.notes) from None
        finally:
            memory.give_back(arena)
        plan.seconds = perf_counter() - start
        for report in reports.OPEN:
            report.add_run(program.tasks, plan.calls, plan.seconds)
        return outputs

    def _plan(self, key: Hashable, tensors: list[Any], numbers: Sequence[Any]) -> Any:
        symbols = dict(zip(self.symbols, numbers))
        layouts = {at: _strides_in_call(self.inputs[at].meta["val"], tensors[at], symbols) for at in self.unguarded}
        irregular = [at for at, strides in layouts.items() if strides is None]
        known = tuple(layouts.values())
        program = self._programs[known] = self._programs.get(known) or _Program(self, layouts, symbols)
        packed = program.weights.computed(tensors).values if program.weights else {}
        plan = RunPlan(program.tasks, program.bases, packed, symbols)
        results = [
            memory.allocator(plan.numbers(one.shape), plan.numbers(one.strides), one.dtype) for one in program.results
        ]
        with suppress(KeyError, RuntimeError):  # another thread may be doing the same
            while len(self._plans) >= MAX_PLANS:
                del self._plans[next(iter(self._plans))]
        planned = self._plans[key] = program, plan, results, irregular
        return planned


def _strides_in_call(example: Any, tensor: Any, symbols: Symbols) -> Shape | None:
    """A tensor's strides in terms of the symbols. None if it is neither as the graph expects, nor dense."""
    shape, order = shape_of(example), sorted(range(tensor.ndim), key=lambda dim: -tensor.stride(dim))
    for strides in (strides_of(example), sizes.dense_strides(shape, order)):
        found = zip(shape, strides, tensor.stride())
        if all(size == 1 or sizes.evaluate(stride, symbols) == real for size, stride, real in found):
            return strides
    return None


class _Program:
    """A run's tasks, for inputs of some layouts and of any sizes."""

    def __init__(self, run: Run, layouts: dict[int, Shape | None], hints: Symbols) -> None:
        inputs = {}
        for at, node in enumerate(run.inputs):
            example, shape = node.meta["val"], shape_of(node.meta["val"])
            strides = layouts.get(at, strides_of(example)) or sizes.dense_strides(shape)
            inputs[node] = Buffer(shape, example.dtype, strides, "input")
        frozen = Frozen(run.constants, set(run.members), run.unfoldable)
        lowering = Lowering(run.members, inputs, run.outputs, frozen, hints)
        self.tasks = tasks_for(fuse(lowering.builder), lowering.builder)
        self.results = [lowering.results[node] for node in run.outputs]

        used = {one.buffer if isinstance(one, View) else one for task in self.tasks for one in task.tensors}
        constants = {base: one for base, one in frozen.constants.items() if base in used}
        self.read = [at for at, node in enumerate(run.inputs) if inputs[node] in used]
        self.bases = [*(inputs[run.inputs[at]] for at in self.read), *self.results, *constants]
        self.weights = Weights(constants, frozen.conditions, run.inputs) if constants else None
