"""From steps to tasks: calls of kernels on views of memory. A nest's kernel is generated as tile source."""

from __future__ import annotations

from tilewright.torch.compiler.builder import Builder
from tilewright.torch.compiler.indices import Axis
from tilewright.torch.compiler.source.kernels import activation, kernel_task
from tilewright.torch.compiler.source.loops import arrange
from tilewright.torch.compiler.steps import Call, Nest, Step, Task, View
from tilewright.torch.compiler.values import Value


def tasks_for(steps: list[Step], builder: Builder) -> list[Task]:
    tasks = []
    for step in steps:
        if all(0 in buffer.shape for buffer in step.writes):
            continue
        if isinstance(step, Nest):
            tasks.append(kernel_task(arrange(step, builder)))
        elif isinstance(step, Call):
            tasks.append(_library_task(step))
    return tasks


def _library_task(call: Call) -> Task:
    operands = {name: _view(one) if isinstance(one, Value) else one for name, one in call.operands.items()}
    task = Task(call.function, operands, tuple(map(_view, call.results)), call.options)
    if call.activation is None:
        return task
    function, source = activation(call.activation)
    return task._replace(options={**call.options, "activation": function}, source=source)


def _view(value: Value) -> View:
    assert value.is_strided
    offset = value.load.offset
    strides = tuple(offset.factor_of(Axis(dim, size)) for dim, size in enumerate(value.shape))
    return View(value.load.buffer, offset.constant, value.shape, strides)
