"""The kernel that Python calls: binds its parameters as a `Choice` says, or in a trial to guesses."""

from __future__ import annotations

import operator
from typing import Any

from tilewright.dsl import ir, layouts
from tilewright.dsl.check import calls, names, numbers, precision, signatures, views
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.shapes import Given, Solver
from tilewright.dsl.check.values import Binding, LayoutValue, Meaning, TensorRef, Unusable, Value, literal, unchanging
from tilewright.dsl.definitions import FunctionDef, KernelDef
from tilewright.dsl.diagnostics import LayoutError, TileTypeError, did_you_mean
from tilewright.dsl.primitives import PRIMITIVES
from tilewright.dsl.signature import Choice, Parameter
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType, Layout


def build(cx: Context, kernel: KernelDef, choice: Choice | None) -> ir.Kernel:
    _bind_generics(cx, kernel, choice)
    present, scalars = _bind_all_but_tensors(cx, kernel, choice)
    solver = Solver(cx, kernel, None)
    inputs = _bind_inputs(cx, kernel, present, solver, choice)
    outputs = _bind_outputs(cx, kernel, solver)
    if cx.is_trial:
        _learn_header(cx, kernel)
    calls.run_body(cx, kernel)
    tensors = tuple(ref.tensor for ref in inputs + outputs)
    return ir.Kernel(kernel.name, kernel.span, tensors, tuple(scalars), tuple(cx.prologue), tuple(cx.block))


def _learn_header(cx: Context, kernel: KernelDef) -> None:
    for declaration in kernel.declarations.values():
        for name in (declaration.identifier, declaration.type.element, *names.used_names(declaration.type.shape)):
            cx.learn_name(name)


def _bind_all_but_tensors(
    cx: Context, kernel: KernelDef, choice: Choice | None
) -> tuple[list[Parameter], list[ir.Var]]:
    """Gives the tensor parameters that are present, and the run-time scalars."""
    present: list[Parameter] = []
    scalars: list[ir.Var] = []
    for parameter in cx.signature_of(kernel).parameters:
        name = parameter.name
        fixed = calls.KINDS.get(parameter.kind, "")
        if parameter.optional and _is_absent(cx, name, choice):
            cx.bind(name, None, fixed)
        elif parameter.kind == "tensor":
            present.append(parameter)
        elif parameter.kind == "scalar":
            scalars.append(ir.Var(name, calls.element_type(cx, parameter).compute))
            value = unchanging(scalars[-1], parameter.span)
            if cause := precision.parameter_type(parameter, None):
                value = value._replace(precision=precision.rounded_by(cause))
            cx.bind(name, value)
        elif choice:
            default = kernel.declarations[name].default
            cx.bind(name, _argument(cx, parameter, default, dict(choice.arguments).get(name)), fixed)
        elif parameter.kind == "const":
            cx.bind(name, cx.unknown(name, calls.element_type(cx, parameter), parameter.span), fixed)
        else:
            cx.frame.scopes[0][name] = Binding(Unusable(), 0, fixed)
    cx.early.update(scalars)
    return present, scalars


def _is_absent(cx: Context, name: str, choice: Choice | None) -> bool:
    return name in choice.absent if choice else cx.guess((name, None), (False, True))


def _bind_inputs(
    cx: Context, kernel: KernelDef, present: list[Parameter], solver: Solver, choice: Choice | None
) -> list[TensorRef]:
    refs: list[TensorRef] = []
    extents: list[Given] = []
    named: set[str] = set()
    for parameter in present:
        declaration = kernel.declarations[parameter.name]
        layout = calls.declared_layout(cx, parameter, declaration) or _found_layout(parameter, choice)
        role: Any = "mut" if parameter.mutable else "input"
        tensor = ir.Tensor(parameter.name, calls.element_type(cx, parameter), (), role, layout and layout.layout)
        refs.append(TensorRef(tensor, [], layout, 0))
        for position, (dimension, node) in enumerate(zip(parameter.dims, declaration.type.shape)):
            # Only the first dimension with a size name gives its variable that name.
            var = ir.Var(dimension.name if dimension.name and dimension.name not in named else "", DType.i64)
            named.add(var.name)
            cx.prologue.append(ir.Size(node.span, var, ir.Extent(DType.i64, (), node.span, tensor, position)))
            cx.early.add(var)
            cx.algebra.sizes.add(var)
            extents.append(Given(parameter.name, position, node, unchanging(var, node.span), node.span))

    shapes = solver.solve(extents)
    for parameter, ref in zip(present, refs):
        ref.sizes = [shapes[ref.name, position] for position in range(len(parameter.dims))]
        # An `Extent` names its tensor, so the tensor has to exist before its shape does.
        object.__setattr__(ref.tensor, "shape", tuple(size.expr for size in ref.sizes))
        cx.bind(ref.name, ref, "a tensor" if parameter.mutable else "")
    return refs


def _bind_outputs(cx: Context, kernel: KernelDef, solver: Solver) -> list[TensorRef]:
    refs = []
    shapes = solver.outputs()
    for output in cx.signature_of(kernel).outputs:
        shape = shapes[output.name]
        layout = calls.declared_layout(cx, output, kernel.declarations[output.name])
        if layout is None and output.layout_axes:
            layout = LayoutValue(layouts.row_major(output.layout_axes), output.layout_axes)
        dimensions = tuple(size.expr for size in shape)
        tensor = ir.Tensor(output.name, calls.element_type(cx, output), dimensions, "output", layout and layout.layout)
        refs.append(TensorRef(tensor, shape, layout or views.plain(len(shape)), 0))
        refs[-1].is_scalar = output.is_scalar
        cx.bind(output.name, refs[-1], "an output")
    return refs


def _bind_generics(cx: Context, kernel: KernelDef, choice: Choice | None) -> None:
    for name, kind in cx.signature_of(kernel).type_variables:
        options = signatures.TYPE_CLASSES[kind]
        dtype = dict(choice.types).get(name) if choice else cx.guess((name, kind), options)
        if dtype not in options:
            problem = f"cannot be {dtype}" if dtype else "is not fixed by any argument"
            raise TileTypeError(f"{kernel.name}'s type {name}: {kind} {problem}", kernel.span)
        cx.bind(name, dtype, "a type variable")
    for name, axes in cx.signature_of(kernel).layout_variables:
        layout = None
        if choice:
            chosen = dict(choice.layouts).get(name) or layouts.row_major(axes)
            if len(chosen.axes) != len(axes):
                message = f"{kernel.name}'s layout {name} has the axes {', '.join(axes)}"
                raise LayoutError(f"{message}, and got {layouts.format_layout(chosen)}", kernel.span)
            layout = Layout(axes, chosen.order, chosen.name)
        cx.bind(name, LayoutValue(layout, axes), "a layout variable")


def _found_layout(parameter: Parameter, choice: Choice | None) -> LayoutValue | None:
    """The layout of the argument for a parameter that takes any."""
    layout = dict(choice.argument_layouts).get(parameter.name) if choice else None
    if layout and len(layout.axes) == len(parameter.dims):
        axes = parameter.layout_axes or layout.axes
        return LayoutValue(Layout(axes, layout.order, layout.name), axes, False)
    return LayoutValue(None, parameter.layout_axes, False) if parameter.layout_axes else None


def _argument(cx: Context, parameter: Parameter, default: Node, given: Any) -> Meaning:
    """The meaning of a `const` or `fn` argument from Python."""
    name, span = parameter.name, parameter.span
    if given is None and default:
        meaning = cx.evaluate(default)
        if isinstance(meaning, Value):
            signatures.check_constant(cx, meaning, parameter, default.text)
            if parameter.dtype is DType.f64:
                return numbers.convert(cx, meaning, DType.f64)._replace(weak=True, exact=True)
        return meaning
    if parameter.kind == "fn":
        if isinstance(given, FunctionDef):
            return given
        if isinstance(given, str) and (given in PRIMITIVES or given in names.TYPES):
            return names.BUILTINS[given]
        notes = did_you_mean(given, PRIMITIVES) if isinstance(given, str) else []
        raise TileTypeError(
            f"{name} needs a `fn` from a .tile file or a builtin's name, and got {given!r}", span, notes=notes
        )
    if parameter.dtype is DType.f64:
        return literal(float(given), span)
    if parameter.dtype is DType.bool and given in (False, True):
        return literal(bool(given), span)
    if parameter.dtype is DType.bool or not hasattr(given, "__index__"):
        raise TileTypeError(f"{name} needs a {parameter.text}, and got {given!r}", span)
    number = int(operator.index(given))
    numbers.check_fit(number, DType.i64, span)
    return literal(number, span)
