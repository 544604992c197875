"""A kernel as a Python function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.backends import sizes
from tilewright.backends.symbols import Untraceable
from tilewright.calls import binding, debugging, overlap, replaying, settings, typed
from tilewright.calls.arguments import as_taken, check_complete, destinations, in_order, python_signature
from tilewright.calls.plan import Plan, as_returned
from tilewright.calls.plan_keys import plan_key, with_floats
from tilewright.calls.template import Template
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import TileError, TileTypeError
from tilewright.dsl.signature import Choice, Parameter
from tilewright.tensors import foreign, operands, torch_tensors
from tilewright.tensors.stand_ins import StandIn
from tilewright.tensors.tensor import Tensor, data_of, with_data

if TYPE_CHECKING:
    from tilewright.calls.tracing import Trace

# Bounds on what one kernel remembers, far above what a model's layers need.
MAX_PLANS = 512
MAX_SPECIALISATIONS = 128


class Kernel:
    """A kernel as a function. Besides its own parameters, a call takes `out=`, `backend=` and type variables."""

    def __init__(
        self,
        template: Template,
        name: str | None = None,
        pickled_as: tuple[Callable[..., Kernel], tuple[Any, ...]] | None = None,
    ) -> None:
        """`pickled_as` is a function and the arguments with which it finds this kernel again, plans and all.

        Without it, a pickle holds the template.
        """
        name = name or template.signature.name
        self._template = template
        self._pickled_as = pickled_as or (Kernel, (template, name))
        self._signature = template.signature
        self._specialise = lru_cache(MAX_SPECIALISATIONS)(lambda choice: ir.widen_atomics(template.specialise(choice)))
        self._tensor_places = {
            one.name: at for at, one in enumerate(self._signature.parameters) if one.kind == "tensor"
        }
        self._plans: dict[Hashable, Plan] = {}
        self._by_types: dict[typed.Types, Kernel] = {}
        self._call = replaying.Recorder(self._call_by_plan, self._bind_and_call).entry()
        self.__name__ = self.__qualname__ = name
        self.__doc__ = "\n\n".join(filter(None, [self._signature.text, self._signature.doc]))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def emit(self, /, *args: Any, stage: str = "c", **kwargs: Any) -> str:
        """The C that these arguments compile to, or the program at an earlier stage: "ir" is the first."""
        plan, _, _ = self._planned(args, kwargs, "numpy" if stage == "ir" else "c")
        if stage == "ir":
            from tilewright.dsl.ir.printer import format_kernel

            return format_kernel(plan.binding.kernel)
        from tilewright.backends.c.backend import stages

        texts = stages(plan.binding.kernel, plan.geometries, plan.binding.sizes, stage)
        if stage not in texts:
            raise TileTypeError(f"there is no stage {stage!r}: the stages are {', '.join({'ir': '', **texts})}")
        return texts[stage]

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """What the C backend does with each line, for these arguments."""
        from tilewright.backends.c.backend import explain

        plan, _, _ = self._planned(args, kwargs, "c")
        return explain(plan.binding.kernel, plan.geometries, plan.binding.sizes)

    @cached_property
    def __signature__(self) -> inspect.Signature:
        return python_signature(self._signature)

    def __get__(self, instance: object, owner: type | None = None) -> Kernel:
        return self  # having this method makes help() show a kernel as a function

    def __reduce__(self) -> tuple[Any, ...]:
        return self._pickled_as

    def __repr__(self) -> str:
        return f"<kernel {self._signature.text}>"

    def _typed(self, kwargs: dict[str, Any]) -> Kernel:
        """The kernel that has the type variables among these keywords fixed. It takes them out of `kwargs`."""
        types = typed.take_types(self._signature, kwargs) if kwargs else ()
        if types and types not in self._by_types:
            found_again = Kernel._typed_as, (self, types)
            self._by_types[types] = Kernel(typed.TypedTemplate(self._template, types), self.__name__, found_again)
        return self._by_types[types] if types else self

    def _typed_as(self, types: typed.Types) -> Kernel:
        return self._typed({name: dtype.name for name, dtype in types})

    def _planned(self, args: Sequence[Any], kwargs: dict[str, Any], backend: str) -> tuple[Plan, list[Any], list[Any]]:
        """A plan for a call that is not made, with its arguments and its destinations."""
        if (kernel := self._typed(kwargs)) is not self:
            return kernel._planned(args, kwargs, backend)
        out = kwargs.pop("out", None)
        arguments = as_taken(self._signature, in_order(self._signature, args, kwargs))
        check_complete(self._signature, arguments)
        views = self._views([*arguments, *destinations(self._signature, out)])
        natives = [_native(view) for view in views]
        arguments, outs = natives[: len(arguments)], natives[len(arguments) :]
        return self._plan(arguments, outs, backend), arguments, outs

    def _plan(self, arguments: Sequence[Any], outs: Sequence[Any], backend: str, trace: Trace | None = None) -> Plan:
        bound = binding.bind(self._signature, self._specialise, arguments, outs, settings.machine(backend))
        return Plan(bound, outs, backend, trace)

    def _for_debugger(self, plan: Plan, arguments: Sequence[Any], outs: Sequence[Any]) -> Plan:
        """A plan that the debugger can step through, if the call has a breakpoint, and else the same one."""
        is_asked = plan.backend == "numpy" and debugging.calls_breakpoint(plan.binding.kernel)
        places = debugging.pdb_breakpoints()
        if not is_asked and not places:
            return plan

        def specialise(choice: Choice) -> ir.Kernel:
            return self._specialise(choice._replace(is_stepping=True))

        bound = binding.bind(self._signature, specialise, arguments, outs, settings.machine(plan.backend))
        if not is_asked and not debugging.has_line(bound.kernel, places):
            return plan
        if plan.backend != "numpy":
            print(f"{self.__name__} has a breakpoint, so this call runs on the interpreter")
        return Plan(bound, outs, "numpy")

    def _forget_plans(self) -> None:
        """Later calls ask the backend again how to run this kernel."""
        for kernel in (self, *self._by_types.values()):
            kernel._plans.clear()
        replaying.forget_all()

    def _views(self, values: Sequence[Any]) -> list[Any]:
        """The arguments and destinations, with other libraries' tensors seen as arrays."""
        views = list(values)
        for at, (one, value) in enumerate(zip((*self._signature.parameters, *self._signature.outputs), values)):
            is_output = at >= len(self._signature.parameters)
            if one.kind == "tensor" and value is not None and not isinstance(value, Tensor):
                try:
                    views[at] = operands.as_array(value, "out" if is_output else one.name)
                except TileError:
                    if is_output:
                        raise
                    # Binding says the same about a parameter, and notices if arguments are swapped.
        return views

    def _call_on_torch(
        self, places: dict[str, int], arguments: Sequence[Any], outs: Sequence[Any], backend: Any
    ) -> Any:
        """`places` has the position of each torch tensor among the arguments, by name."""
        count, values = len(arguments), [*arguments, *outs]
        for at, out in enumerate(outs):
            if out is not None:
                places[overlap.out_name(self._signature.outputs[at], len(outs))] = count + at

        def call(*arrays: Any) -> Any:
            for at, array in zip(places.values(), arrays):
                values[at] = array
            out = values[count] if len(outs) == 1 else tuple(values[count:])
            return self._call(*values[:count], out=out if outs else None, backend=backend)

        return foreign.call_converted(call, {name: values[at] for name, at in places.items()})

    def _call_by_plan(self, /, *args: Any, **kwargs: Any) -> Any:
        """A call that no recording fits. It may be part of an op that is being traced."""
        return self._bind_and_call(None, args, kwargs)

    def _bind_and_call(self, trace: Trace | None, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if (kernel := self._typed(kwargs)) is not self:
            return kernel._bind_and_call(trace, args, kwargs)
        out, backend = kwargs.pop("out", None), kwargs.pop("backend", None)
        arguments = as_taken(self._signature, in_order(self._signature, args, kwargs))
        key = plan_key(self._signature, arguments, out, backend)
        plan = None
        with suppress(TypeError):  # a stand-in, a symbol or a bad argument
            plan = self._plans.get(key) or self._plans.get(with_floats(key, arguments))
        if plan is not None and trace is None:
            return plan.call(arguments, out)

        places = {name: at for name, at in self._tensor_places.items() if torch_tensors.is_torch(arguments[at])}
        outs = destinations(self._signature, out)
        if places or any(map(torch_tensors.is_torch, outs)):
            return self._call_on_torch(places, arguments, () if out is None else outs, backend)
        check_complete(self._signature, arguments)
        given = [*arguments, *outs]
        views = self._views(given)
        for at, name, parameter in self._written(views):
            overlap.check_destination(name, parameter.span, data_of(views[at]))
        natives = [_native(view) for view in views]
        if any(native is not value for native, value in zip(natives, given)):
            return self._call_converted(given, views, natives, backend)

        trace, backend = trace or _trace_of(given), settings.choose_backend(backend)
        is_under_pdb = debugging.is_under_pdb()
        if trace is not None and (backend != "c" or is_under_pdb):
            raise Untraceable
        plan = self._for_debugger(self._plan(arguments, outs, backend, trace), arguments, outs)
        if trace is None and not is_under_pdb:
            reads_floats = sizes.prologue_reads_floats(plan.binding.kernel)
            self._remember(with_floats(key, arguments) if reads_floats else key, plan)
        return plan.call(arguments, out)

    def _written(self, views: Sequence[Any]) -> Iterator[tuple[int, str, Parameter]]:
        """Each `mut` argument and destination that was given: its position, its name in errors, and its parameter."""
        parameters, outputs = self._signature.parameters, self._signature.outputs
        for at, (one, view) in enumerate(zip((*parameters, *outputs), views)):
            if not isinstance(view, Tensor | np.ndarray):
                continue
            if at >= len(parameters):
                yield at, overlap.out_name(one, len(outputs)), one
            elif one.mutable:
                yield at, one.name, one

    def _remember(self, key: Hashable, plan: Plan) -> None:
        # Another thread may be evicting too, and an argument may be unhashable.
        with suppress(KeyError, RuntimeError, TypeError):
            while len(self._plans) >= MAX_PLANS:
                del self._plans[next(iter(self._plans))]
            self._plans[key] = plan

    def _call_converted(self, given: Sequence[Any], views: Sequence[Any], natives: Sequence[Any], backend: Any) -> Any:
        """Calls with arrays that the backends can use, and gives the results back in the caller's terms."""
        parameters, outputs = self._signature.parameters, self._signature.outputs
        count = len(parameters)
        memory = [data_of(view) if isinstance(view, Tensor | np.ndarray) else None for view in views]
        overlap.check_sharing(
            [(one, array) for one, array in zip(parameters, memory) if one.kind == "tensor" and array is not None],
            [(one, array) for one, array in zip(outputs, memory[count:]) if array is not None],
        )
        outs = tuple(natives[count:]) if any(out is not None for out in natives[count:]) else None
        returned = self._call(*natives[:count], out=outs, backend=backend)
        for at, _, _ in self._written(views):
            if natives[at] is not views[at]:
                torch_tensors.note_write(data_of(views[at]))
                data_of(views[at])[...] = data_of(natives[at])

        results = [returned] if len(outputs) == 1 else returned or ()
        return as_returned([result if out is None else out for result, out in zip(results, given[count:])])


def _trace_of(values: Sequence[Any]) -> Trace | None:
    data: list[Any] = [data_of(value) for value in values]
    return next((one.memory.trace for one in data if isinstance(one, StandIn)), None)


def _native(value: Any) -> Any:
    """An aligned copy in this machine's byte order, of an array or Tensor that is not."""
    if not isinstance(value, Tensor | np.ndarray) or operands.is_native(data_of(value)):
        return value
    copy = operands.native_copy(data_of(value))
    return with_data(value, copy) if isinstance(value, Tensor) else copy
