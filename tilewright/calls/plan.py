"""All that can be worked out once for calls with the same types, shapes and strides, and what is left for each."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.backends import sizes
from tilewright.backends.geometry import Array, Runner
from tilewright.calls import matching, overlap, scalars, settings
from tilewright.calls.binding import Binding
from tilewright.calls.outputs import Output
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import LayoutError
from tilewright.tensors import pool
from tilewright.tensors.tensor import Tensor, data_of, fill
from tilewright.tensors.torch_tensors import note_write

if TYPE_CHECKING:
    from tilewright.calls.tracing import Trace


def as_returned(results: Sequence[Any]) -> Any:
    """A call returns its one output, a tuple of several, or None."""
    if len(results) == 1:
        return results[0]
    return tuple(results) or None


def as_tuple(returned: Any) -> tuple[Any, ...]:
    """The results of a call, or of a Python function that stands for a kernel."""
    return tuple(returned) if isinstance(returned, tuple | list) else (returned,)


class Plan:
    """`geometries` describes the tensors of this call, and `fresh_geometries` those of one without `out=`.

    With a `trace`, the tensors are stand-ins, and the plan only tells it what it would allocate and launch.
    """

    def __init__(self, binding: Binding, outs: Sequence[Any], backend: str, trace: Trace | None = None) -> None:
        self._trace = trace
        self._empty = pool.empty if trace is None else trace.empty
        self.binding = binding
        self.backend = backend
        kernel, declared = binding.kernel, binding.signature.outputs
        self.outputs = [Output(binding, *pair) for pair in zip(declared, kernel.tensors[len(binding.inputs) :])]
        parameters, types = binding.signature.parameters, binding.scalar_types
        self._tensor_places = [parameters.index(one.parameter) for one in binding.inputs]
        self._scalar_places = [(at, types[one.name], one) for at, one in enumerate(parameters) if one.name in types]
        self.has_mut = any(one.parameter.mutable for one in binding.inputs)

        given = [one.geometry for one in binding.inputs]
        self.fresh_geometries = self.geometries = given + [output.geometry for output in self.outputs]
        views = [statement for statement in ir.statements(kernel.body) if isinstance(statement, ir.View)]
        sizes.check_views(views, dict(zip(kernel.tensors, self.geometries)), binding.sizes)

        self._runners: dict[bool, Runner] = {}
        self.writes_in_place = True
        if any(out is not None for out in outs):
            direct = given + [
                output.geometry if out is None else matching.match(output.parameter, output.arrange(out)).geometry
                for output, out in zip(self.outputs, outs)
            ]
            try:
                sizes.check_views(views, dict(zip(kernel.tensors, direct)), binding.sizes)
                if direct != self.fresh_geometries:  # or else one runner serves both
                    self.geometries = direct
            except LayoutError:  # the kernel reshapes an output, and these strides do not allow it
                self.writes_in_place = False

    def _runner(self, in_place: bool) -> Runner:
        """Prepared on first use: a call with `out` may need one runner that writes there, and one that does not."""
        in_place = in_place and self.geometries is not self.fresh_geometries
        runner = self._runners.get(in_place)
        if runner is None:
            geometries = self.geometries if in_place else self.fresh_geometries
            runner = settings.prepare(self.backend, self.binding.kernel, geometries, self.binding.sizes)
            if self._trace is not None:
                written = [one.parameter.mutable for one in self.binding.inputs] + [True] * len(self.outputs)
                runner = partial(self._trace.launch, runner, written)
            self._runners[in_place] = runner
        return runner

    def split(self, arguments: Sequence[Any]) -> tuple[list[Array], list[ir.Number]]:
        """The tensors and the run-time scalars, from a value for each parameter."""
        arrays = [data_of(arguments[at]) for at in self._tensor_places]
        return arrays, [scalars.as_number(arguments[at], dtype, one) for at, dtype, one in self._scalar_places]

    def call(self, arguments: Sequence[Any], out: Any) -> Any:
        arrays, numbers = self.split(arguments)
        if self.has_mut:  # noted beforehand, since a call that fails may have written already
            for one, array in zip(self.binding.inputs, arrays):
                if one.parameter.mutable:
                    note_write(array)
        if out is None:
            if self.has_mut:
                self._check_sharing(arrays, ())
            results = self._run_fresh(arrays, numbers)
        else:
            results = self._run_into(out if isinstance(out, tuple | list) else (out,), arrays, numbers)
        return as_returned(results)

    def _run_fresh(self, arrays: list[Array], numbers: Sequence[Any]) -> list[Any]:
        storage = [self._empty(output.stored, output.dtype) for output in self.outputs]
        self._runner(in_place=False)(arrays + storage, numbers)
        return list(map(Output.present, self.outputs, storage))

    def _run_into(self, outs: Sequence[Any], arrays: list[Array], numbers: Sequence[Any]) -> list[Any]:
        targets = [
            self._empty(output.stored, output.dtype) if out is None else data_of(out)
            for output, out in zip(self.outputs, outs)
        ]
        if self.has_mut or len(targets) != 1 or not targets[0].flags.writeable:
            self._check_sharing(arrays, targets)
        for target in targets:
            note_write(target)
        if self.writes_in_place and not any(overlap.overlaps(one, other) for one in targets for other in arrays):
            self._runner(in_place=True)(arrays + targets, numbers)
            return [
                one.present(target) if out is None else out for one, target, out in zip(self.outputs, targets, outs)
            ]

        results = self._run_fresh(arrays, numbers)
        for output, result, out in zip(self.outputs, results, outs):
            if isinstance(out, Tensor):
                fill(output.arrange(out), output.declared(result))  # type: ignore[arg-type]
            elif out is not None:
                out[...] = np.asarray(result) if isinstance(result, Tensor) else result
        return [result if out is None else out for result, out in zip(results, outs)]

    def _check_sharing(self, arrays: Sequence[Array], targets: Sequence[Array]) -> None:
        given = [(one.parameter, array) for one, array in zip(self.binding.inputs, arrays)]
        overlap.check_sharing(given, list(zip(self.binding.signature.outputs, targets)))
