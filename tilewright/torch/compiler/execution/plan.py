"""All that can be worked out once for the calls of a run that have the same sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import torch

from tilewright.backends.c.runtime.sequence import Launch, as_one_call
from tilewright.tensors.torch_tensors import torch_element_type
from tilewright.torch.compiler import sizes
from tilewright.torch.compiler.execution import memory
from tilewright.torch.compiler.execution.building import side_by_side
from tilewright.torch.compiler.execution.recording import SCRATCH, ArraySpec, SizedTask, arrays_in, record
from tilewright.torch.compiler.sizes import Size, Symbols
from tilewright.torch.compiler.steps import Packed, Task, View
from tilewright.torch.compiler.values import Buffer

Place: TypeAlias = tuple[int, int]  # a position among a call's addresses, and the bytes from there
Stage: TypeAlias = Callable[[Sequence[int]], None]


class RunPlan:
    """A call's addresses are the arena's, and then those of the `bases`: one for a buffer, and one for each array of a
    packed weight. `packed` has an example of each such weight."""

    def __init__(
        self, tasks: Sequence[Task], bases: Sequence[Buffer | Packed], packed: Mapping[Packed, Any], symbols: Symbols
    ) -> None:
        self._evaluate = cache(partial(sizes.evaluate, symbols=symbols))
        self._places: dict[Buffer | Packed, list[Place]] = {}
        count = itertools.count(1)
        for base in bases:
            arrays = list(arrays_in(packed[base])) if isinstance(base, Packed) else [base]
            self._places[base] = [(next(count), 0) for _ in arrays]
        offsets, temporary_bytes = memory.place(memory.lifetimes(tasks), self._bytes)
        self._places |= {buffer: [(0, offset)] for buffer, offset in offsets.items()}

        tasks = [
            task for task in tasks if not task.results or any(0 not in self.numbers(one.shape) for one in task.results)
        ]
        self.calls = [self._call(task, packed) for task in tasks]
        keys: list[Hashable] = [call.key for call in self.calls]
        recordings = side_by_side(record, dict(zip(keys, self.calls)), "kernels")
        self.arena_bytes = temporary_bytes + max((one.scratch_bytes for one in recordings.values() if one), default=0)

        # A stage is all the launches between two tasks that need Python. Most runs have just one.
        self.stages: list[Stage] = []
        self.seconds = 0.0  # that the last call took
        launches: list[Launch] = []
        address_count = next(count)
        for task, call, key in zip(tasks, self.calls, keys):
            places = [place for tensor in task.tensors for place in self._places_of(tensor)]
            if (recording := recordings[key]) is not None:
                bases_at = {**dict(enumerate(places)), SCRATCH: (0, temporary_bytes)}
                for runner, tensors, scalars in recording.launches:
                    moved = [(bases_at[base][0], bases_at[base][1] + offset) for base, offset in tensors]
                    launches.append(Launch(runner, moved, scalars))
                continue
            if launches:
                self.stages.append(as_one_call(launches, address_count, torch.get_num_threads()))
            self.stages.append(partial(_call_in_python, call, places))
            launches = []
        if launches:
            self.stages.append(as_one_call(launches, address_count, torch.get_num_threads()))

    def numbers(self, given: Sequence[Size]) -> tuple[Any, ...]:
        return tuple([size if type(size) is int else self._number(size) for size in given])

    def _number(self, option: Any) -> Any:
        if isinstance(option, tuple | list):
            return self.numbers(option)
        return self._evaluate(option) if sizes.is_symbolic(option) else option

    def _bytes(self, buffer: Buffer) -> int:
        return memory.extent(self.numbers(buffer.shape), self.numbers(buffer.strides)) * buffer.dtype.itemsize

    def _call(self, task: Task, packed: Mapping[Packed, Any]) -> SizedTask:
        operands = {
            name: packed[one] if isinstance(one, Packed) else self._spec(one) for name, one in task.operands.items()
        }
        options = {name: self._number(option) for name, option in task.options.items()}
        return SizedTask(task.function, operands, [self._spec(view) for view in task.results], options)

    def _spec(self, view: View) -> ArraySpec:
        dtype = torch_element_type(view.buffer.dtype, "a tensor")
        shape = tuple([max(size, 0) for size in self.numbers(view.shape)])
        return ArraySpec(dtype, shape, tuple([stride * dtype.itemsize for stride in self.numbers(view.strides)]))

    def _places_of(self, tensor: View | Packed) -> list[Place]:
        if isinstance(tensor, Packed):
            return self._places[tensor]
        ((base, start),) = self._places[tensor.buffer.root]
        return [(base, start + sum(self.numbers([tensor.buffer.offset, tensor.offset])) * tensor.buffer.dtype.itemsize)]


def _call_in_python(call: SizedTask, places: Sequence[Place], addresses: Sequence[int]) -> None:
    remaining = (addresses[base] + offset for base, offset in places)
    call.make(lambda like: memory.array_at(next(remaining), like.dtype, like.shape, like.strides))
