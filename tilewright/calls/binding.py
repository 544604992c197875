"""Checks a call's arguments against a signature, and works out all that they fix: types, layouts and sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from tilewright.backends import sizes
from tilewright.backends.geometry import extent
from tilewright.backends.symbols import pinned
from tilewright.calls import matching, scalars
from tilewright.calls.matching import Match
from tilewright.dsl import ir, types
from tilewright.dsl.check.signatures import TYPE_CLASSES
from tilewright.dsl.diagnostics import Label, LayoutError, ShapeError, TileError, TileTypeError
from tilewright.dsl.signature import Choice, ExactFloat, Machine, Parameter, Signature
from tilewright.dsl.types import DType
from tilewright.tensors import layouts, operands, orders
from tilewright.tensors.packed import Unnamed
from tilewright.tensors.tensor import Tensor

_MOST_SWAPS_TRIED = 28  # every pair of eight arguments; each try may specialise the kernel


class Binding(NamedTuple):
    signature: Signature
    kernel: ir.Kernel
    inputs: list[Match]  # for the tensor parameters that were given
    named_inputs: list[tuple[str, ...]]  # each Tensor's axes, as the caller lists them
    groups: dict[str, tuple[int, ...]]  # the shape of each `*B`
    scalar_types: dict[str, DType]  # of the run-time scalars that were given, as declared
    sizes: dict[ir.Var, ir.Number]


def bind(
    signature: Signature,
    specialise: Callable[[Choice], ir.Kernel],
    arguments: Sequence[Any],
    outs: Sequence[Any],
    machine: Machine,
) -> Binding:
    """`arguments` has a value for each parameter and `outs` one, or None, for each output."""
    try:
        return _bind(signature, specialise, arguments, outs, machine)
    except (ShapeError, TileTypeError) as error:
        pairs = itertools.combinations([at for at, value in enumerate(arguments) if value is not None], 2)
        for first, second in itertools.islice(pairs, _MOST_SWAPS_TRIED):
            one, other = signature.parameters[first], signature.parameters[second]
            if one.kind == other.kind and one.kind != "tensor":  # two numbers are no likelier one way round
                continue
            swapped = list(arguments)
            swapped[first], swapped[second] = swapped[second], swapped[first]
            try:
                _bind(signature, specialise, swapped, outs, machine)
            except TileError:
                continue
            note = f"the call would fit with {one.name} and {other.name} swapped"
            raise type(error)(error.message, error.span, error.labels, [*error.notes, note]) from None
        raise


def _bind(
    signature: Signature,
    specialise: Callable[[Choice], ir.Kernel],
    arguments: Sequence[Any],
    outs: Sequence[Any],
    machine: Machine,
) -> Binding:
    chosen = choose(signature, specialise, arguments, outs, machine)
    kernel = chosen.kernel
    for tensor, one in zip(kernel.tensors, chosen.inputs):
        if one.parameter.fixed_layout and tensor.layout is not None:
            matching.check_layout(one, tensor.layout)
    shapes = {tensor: [extent(dim) for dim in one.geometry] for tensor, one in zip(kernel.tensors, chosen.inputs)}
    solved = sizes.solve(kernel, shapes, chosen.sizes)
    floats = [var for var in kernel.scalars if var.dtype.is_float]
    return chosen._replace(
        sizes={var: value for var, value in solved.items() if var not in floats or sizes.prologue_reads_floats(kernel)}
    )


def choose(
    signature: Signature,
    specialise: Callable[[Choice], ir.Kernel],
    arguments: Sequence[Any],
    outs: Sequence[Any],
    machine: Machine,
) -> Binding:
    """Binds all that is fixed at compile time. The result's `sizes` holds only the scalar arguments."""
    given = [
        (one, value) for one, value in zip(signature.parameters, arguments) if value is not None or not one.optional
    ]
    tensors = [
        (one, value if isinstance(value, Tensor) else operands.as_array(value, one.name))
        for one, value in given
        if one.kind == "tensor"
    ]
    destinations = [(one, value) for one, value in zip(signature.outputs, outs) if value is not None]
    type_of = _bind_types(signature, tensors, given, destinations)
    inputs = [matching.match(one, matching.arrange(one, value)) for one, value in tensors]
    groups = _bind_groups(inputs)

    def dtype_of(parameter: Parameter) -> DType:
        return parameter.dtype if isinstance(parameter.dtype, DType) else type_of[parameter.dtype or ""]

    def constant(parameter: Parameter, value: Any) -> Hashable:
        if parameter.kind == "fn":
            return scalars.as_function(value, parameter)
        number: ir.Number = pinned(scalars.as_number(value, dtype_of(parameter), parameter))
        return ExactFloat(number) if isinstance(number, float) else number

    numbers = {one.name: scalars.as_number(value, dtype_of(one), one) for one, value in given if one.kind == "scalar"}
    constants: list[tuple[str, Hashable]] = [
        (one.name, constant(one, value))
        for one, value in given
        # A default of None depends on the call's types or target, and the checker works it out.
        if one.kind in ("const", "fn") and not (value is None and not one.required and one.default is None)
    ]
    choice = Choice(
        tuple(type_of.items()),
        tuple((name, _bind_layout(name, axes, inputs)) for name, axes in signature.layout_variables),
        tuple((one.parameter.name, one.layout()) for one in inputs if _has_own_layout(one)),
        tuple(constants),
        frozenset(one.name for one in signature.parameters) - {one.name for one, _ in given},
        machine,
    )
    kernel = specialise(choice)
    return Binding(
        signature,
        kernel,
        inputs,
        [value.axes for _, value in tensors if isinstance(value, Tensor) and not isinstance(value, Unnamed)],
        groups,
        {one.name: dtype_of(one) for one, _ in given if one.kind == "scalar"},
        dict(zip(kernel.scalars, numbers.values())),
    )


def _bind_types(
    signature: Signature,
    tensors: Sequence[tuple[Parameter, Any]],
    given: Sequence[tuple[Parameter, Any]],
    destinations: Sequence[tuple[Parameter, Any]],
) -> dict[str, DType]:
    bounds = dict(signature.type_variables)
    found: dict[str, tuple[DType, Parameter]] = {}

    def unify(parameter: Parameter, dtype: DType, what: str) -> None:
        wanted = parameter.dtype
        if isinstance(wanted, DType):
            if dtype is not wanted:
                message = f"{what} must have elements of type {wanted}, and got {dtype}"
                raise TileTypeError(message, parameter.span, notes=[_conversion(what, wanted)])
            return
        assert wanted is not None
        first, source = found.setdefault(wanted, (dtype, parameter))
        if dtype not in TYPE_CLASSES[bounds[wanted]]:
            message = f"{what} has elements of type {dtype}, and {signature.name} needs {wanted}: {bounds[wanted]}"
            raise TileTypeError(message, parameter.span, notes=[_conversion(what, scalars.usual_type(bounds[wanted]))])
        if dtype is not first:
            raise TileTypeError(
                f"{signature.name} needs one type for {wanted}, and got {first} in {source.name} and {dtype} in {what}",
                parameter.span,
                [Label(source.span, f"{wanted} = {first}"), Label(parameter.span, f"{wanted} = {dtype}")],
                [_conversion(what, first)],
            )

    for parameter, value in tensors:
        unify(parameter, operands.element_type(value.dtype, parameter.name), parameter.name)
    for parameter, value in destinations:
        unify(parameter, operands.element_type(value.dtype, "out"), "out")
    # A float decides before an integer does, as it would in arithmetic.
    for parameter, value in sorted(given, key=lambda pair: not scalars.is_float(pair[1])):
        if parameter.kind == "scalar" and isinstance(parameter.dtype, str) and parameter.dtype not in found:
            natural = scalars.natural_type(value, bounds[parameter.dtype])
            fits = natural in TYPE_CLASSES[bounds[parameter.dtype]]
            unify(parameter, natural if fits else scalars.natural_type(0, bounds[parameter.dtype]), parameter.name)
    for output in signature.outputs:
        # A gradient has its argument's type, so only that of an absent one is open.
        if isinstance(output.dtype, str) and output.dtype not in found and not output.gradient_of:
            raise TileTypeError(
                f"no argument of {signature.name} says which type {output.dtype} is",
                output.span,
                notes=[f"name it, as in {output.dtype}=np.float32, or pass out= with the element type that you want"],
            )
    return {name: found[name][0] if name in found else scalars.natural_type(0, bounds[name]) for name in bounds}


def _conversion(what: str, dtype: DType) -> str:
    kind = {"b": "bool_", "i": f"int{dtype.bits}", "u": f"uint{dtype.bits}", "f": f"float{dtype.bits}"}[dtype.kind]
    name = "ml_dtypes.bfloat16" if dtype is DType.bf16 else f"np.{kind}"
    fix = f"make it with dtype={name}" if what == "out" else f"pass {what}.astype({name})"
    return f"nothing is converted silently: {fix}"


def _bind_groups(inputs: Sequence[Match]) -> dict[str, tuple[int, ...]]:
    found: dict[str, tuple[tuple[int, ...], Parameter]] = {}
    for one in inputs:
        for dim, strands in zip(one.parameter.dims, one.geometry):
            if dim.is_group and dim.name:
                shape = tuple(strand.extent for strand in strands)
                first, source = found.setdefault(dim.name, (shape, one.parameter))
                if shape != first:
                    raise ShapeError(
                        f"*{dim.name} needs one shape, and got {first} in {source.name} "
                        f"and {shape} in {one.parameter.name}",
                        one.parameter.span,
                        [
                            Label(source.span, f"*{dim.name} = {first}"),
                            Label(one.parameter.span, f"*{dim.name} = {shape}"),
                        ],
                        ["kernels do not broadcast their arguments: np.broadcast_to does, without a copy"],
                    )
    return {name: shape for name, (shape, _) in found.items()}


def _bind_layout(variable: str, axes: tuple[str, ...], inputs: Sequence[Match]) -> types.Layout:
    bearers = [one for one in inputs if one.parameter.layout_variable == variable]
    if not bearers:
        order = orders.plain_order(range(len(axes)))
        return types.Layout(axes, order, layouts.layout_of(axes, order).name)
    # Size-1 axes can leave one argument's layout open and another's not. A Tensor knows its own, so it goes first.
    for candidate in sorted(bearers, key=lambda one: one.stored is None):
        if all(one.follows(candidate.order) for one in bearers):
            return candidate.layout()
    first = bearers[0]
    other = next(one for one in bearers if not one.follows(first.order))
    raise LayoutError(
        f"{first.parameter.name} and {other.parameter.name} need one layout, {variable}, "
        f"and got {first.describe()} and {other.describe()}",
        other.parameter.span,
        notes=["nothing is converted silently: convert one with tw.tensor(...).to(layout), or relayout in a kernel"],
    )


def _has_own_layout(one: Match) -> bool:
    free = not one.parameter.fixed_layout and one.parameter.layout_variable is None
    return free and all(len(dim) == 1 for dim in one.geometry) and one.is_dense(one.order)
