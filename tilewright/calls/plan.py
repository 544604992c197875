"""All that can be worked out once for calls with the same types, shapes and strides, and what is left for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tilewright.backends import sizes
from tilewright.backends.geometry import Array, Runner
from tilewright.calls import matching, overlap, scalars, settings
from tilewright.calls.binding import Binding
from tilewright.calls.outputs import Output
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import LayoutError
from tilewright.dsl.types import DType
from tilewright.tensors import pool
from tilewright.tensors.tensor import Tensor, data_of, fill
from tilewright.tensors.torch_tensors import note_write

# Takes the arguments for the tensor parameters, those for the run-time scalars, and `out`.
Call: TypeAlias = Callable[[tuple[Any, ...], tuple[Any, ...], Any], Any]

_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float}


def _arrays(tensors: Sequence[Any]) -> list[Array]:
    return [value._data if isinstance(value, Tensor) else value for value in tensors if value is not None]


def as_returned(results: Sequence[Any]) -> Any:
    """A call returns its one output, a tuple of several, or None."""
    if len(results) == 1:
        return results[0]
    return tuple(results) or None


def _needs_no_conversion(number: object, dtype: DType | None) -> bool:
    """Whether a runner can take a scalar argument as it is. `dtype` is None for an optional one that is absent."""
    if dtype is None or type(number) is not _PYTHON_TYPES[dtype.kind]:
        return False
    return not dtype.is_float or dtype is dtype.compute  # a narrow float must be rounded first


class Plan:
    """`geometries` describes the tensors of this call, and `fresh_geometries` those of one without `out=`."""

    def __init__(self, binding: Binding, outs: Sequence[Any], backend: str) -> None:
        self.binding = binding
        self.backend = backend
        kernel, declared = binding.kernel, binding.signature.outputs
        self.outputs = [Output(binding, *pair) for pair in zip(declared, kernel.tensors[len(binding.inputs) :])]
        self.scalars = [one for one in binding.signature.parameters if one.kind == "scalar"]
        self.has_mut = any(one.parameter.mutable for one in binding.inputs)

        given = [one.geometry for one in binding.inputs]
        self.fresh_geometries = self.geometries = given + [output.geometry for output in self.outputs]
        views = [statement for statement in ir.statements(kernel.body) if isinstance(statement, ir.View)]
        sizes.check_views(views, dict(zip(kernel.tensors, self.geometries)), binding.sizes)

        self._runners: dict[bool, Runner] = {}
        self.numbers_are_ready = False  # `entry` finds out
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
            self._runners[in_place] = runner
        return runner

    def entry(self, tensors: Sequence[Any], numbers: Sequence[Any], out: Any) -> Call:
        """The cheapest way to run calls like this one."""
        self.numbers_are_ready = all(
            _needs_no_conversion(number, self.binding.scalar_types.get(one.name))
            for one, number in zip(self.scalars, numbers)
        )
        if not self.numbers_are_ready or self.has_mut or len(self.outputs) != 1 or type(out) is tuple:
            return self.call
        plain = all(type(value) is np.ndarray for value in tensors)
        if out is None:
            return self._allocating_call(plain)
        return self._filling_call(plain) if self.writes_in_place else self.call

    # These two do what `call` does, for the commonest calls and a few microseconds sooner.

    def _allocating_call(self, plain: bool) -> Call:
        [output], runner = self.outputs, self._runner(in_place=False)
        shape, element = output.stored, output.dtype
        empty: Callable[..., Array] = np.empty if output.is_small else pool.empty
        present = None if output.is_row_major_array else output.present

        def call(tensors: tuple[Any, ...], numbers: tuple[Any, ...], out: None) -> Any:
            result = empty(shape, element)
            runner((*(tensors if plain else _arrays(tensors)), result), numbers)
            return present(result) if present else result

        return call

    def _filling_call(self, plain: bool) -> Call:
        def call(tensors: tuple[Any, ...], numbers: tuple[Any, ...], out: Tensor | Array) -> Any:
            arrays, target = tensors if plain else _arrays(tensors), data_of(out)
            for array in arrays:
                if np.may_share_memory(array, target):
                    return self.call(tensors, numbers, out)
            if not target.flags.writeable:
                return self.call(tensors, numbers, out)
            note_write(target)
            self._runner(in_place=True)((*arrays, target), numbers)
            return out

        return call

    def call(self, tensors: tuple[Any, ...], numbers: Sequence[Any], out: Any) -> Any:
        arrays = _arrays(tensors)
        if not self.numbers_are_ready:
            types = self.binding.scalar_types
            pairs = [(one, number) for one, number in zip(self.scalars, numbers) if one.name in types]
            numbers = [scalars.as_number(number, types[one.name], one) for one, number in pairs]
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
        storage = [pool.empty(output.stored, output.dtype) for output in self.outputs]
        self._runner(in_place=False)(arrays + storage, numbers)
        return list(map(Output.present, self.outputs, storage))

    def _run_into(self, outs: Sequence[Any], arrays: list[Array], numbers: Sequence[Any]) -> list[Any]:
        targets = [
            pool.empty(output.stored, output.dtype) if out is None else data_of(out)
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
                out[...] = np.asarray(result)
        return [result if out is None else out for result, out in zip(results, outs)]

    def _check_sharing(self, arrays: Sequence[Array], targets: Sequence[Array]) -> None:
        given = [(one.parameter, array) for one, array in zip(self.binding.inputs, arrays)]
        overlap.check_sharing(given, list(zip(self.binding.signature.outputs, targets)))
