"""Fixes from the options of `export` what a call from Python would fix from its arguments."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from math import prod

from tilewright.backends.c import export as c_export
from tilewright.backends.c.machine import Target
from tilewright.calls import scalars
from tilewright.calls.matching import dim_slices
from tilewright.cli.inventing import neutral_value
from tilewright.cli.samples import Sample
from tilewright.dsl import ir, types
from tilewright.dsl.diagnostics import LayoutError, ShapeError, TileTypeError
from tilewright.dsl.layouts import format_layout, layout_name, row_major
from tilewright.dsl.signature import Choice, Parameter
from tilewright.dsl.types import DType
from tilewright.tensors import layouts

_ADDRESS_SPACE = 2**47  # bytes that a process can have on x86-64


def request_for(sample: Sample, name: str, target: Target, present: Sequence[str]) -> c_export.Request:
    """`present` names the optional parameters to take."""
    signature = sample.signature
    absent = _absent(sample, present)
    given = [one for one in signature.parameters if one.name not in absent]
    tensors = [one for one in given if one.kind == "tensor"]
    if files := [one.name for one in tensors if one.name in sample.values]:
        raise TileTypeError(f"{files[0]} is a tensor, so the C caller passes it: give constants as NAME=VALUE")
    type_of = _types(sample, tensors)

    def dtype_of(parameter: Parameter) -> DType:
        return parameter.dtype if isinstance(parameter.dtype, DType) else type_of[str(parameter.dtype)]

    constants: dict[str, Hashable] = {}
    numbers: dict[str, ir.Number] = {}
    for one in given:
        if one.kind == "scalar" and one.name in sample.values:
            numbers[one.name] = scalars.as_number(sample.values[one.name], dtype_of(one), one)
        elif one.kind in ("const", "fn"):
            value = sample.values.get(one.name, _usual_value(one))
            if value is None:
                continue  # the default depends on the types or the target, and the checker works it out
            if one.kind == "fn":
                constants[one.name] = scalars.as_function(value, one)
            else:
                constants[one.name] = scalars.as_number(value, dtype_of(one), one)

    variables = {key: _variable_layout(sample, key, axes) for key, axes in signature.layout_variables}
    free = {one.name: _free_layout(sample, one) for one in tensors if not (one.fixed_layout or one.layout_variable)}
    choice = Choice(
        tuple(type_of.items()),
        tuple(variables.items()),
        tuple(free.items()),
        tuple(constants.items()),
        absent,
        target,
    )
    kernel = sample.kernel._specialise(choice)
    stored = [free.get(tensor.name) or tensor.layout or row_major(len(tensor.shape)) for tensor in kernel.tensors]
    for one, layout in zip(tensors, stored):
        if (
            one.name in sample.layouts
            and _listed(sample.layouts[one.name], layout.axes, one.name).order != layout.order
        ):
            raise LayoutError(f"{one.name} must be in {format_layout(layout)}, so --layout cannot change it", one.span)

    sizes = _sizes(sample, kernel)
    fixed = {
        **type_of,
        **{key: layout_name(layout) for key, layout in variables.items()},
        **{key: getattr(value, "name", value) for key, value in (constants | numbers).items()},
        **{var.name: size for var, size in sizes.items() if var.name},
        **{one.name: None for one in signature.parameters if one.name in absent},
    }
    run_time = [c_export.Scalar(dtype_of(one), numbers.get(one.name)) for one in given if one.kind == "scalar"]
    described = [f"{key} = {value}" for key, value in fixed.items()]
    return c_export.Request(name, signature, kernel, stored, run_time, sizes, target, described)


def _usual_value(parameter: Parameter) -> object:
    """Of a `const` or `fn` parameter that no option names."""
    if not parameter.required and not parameter.optional:
        return parameter.default
    return neutral_value(parameter)


def _absent(sample: Sample, present: Collection[str]) -> frozenset[str]:
    """An optional parameter is left out unless an option names it, or it has a default other than None.

    The gradients of the outputs, which a gradient kernel takes, stay unless they are set to None.
    """
    optional = {one.name: one for one in sample.signature.parameters if one.optional}
    for name in present:
        if name not in optional:
            raise TileTypeError(
                f"--with takes an optional parameter ({', '.join(optional) or 'none here'}), and got {name!r}"
            )
    seeds = [name for name, one in optional.items() if one.gradient_of and name not in sample.values]
    named = {*present, *seeds, *sample.shapes, *sample.types, *sample.layouts}
    return frozenset(
        name for name, one in optional.items() if name not in named and sample.values.get(name, one.default) is None
    )


def _types(sample: Sample, tensors: Sequence[Parameter]) -> dict[str, DType]:
    bounds = dict(sample.signature.type_variables)
    found = {name: dtype for name, dtype in sample.types.items() if name in bounds}
    for one in tensors:
        if dtype := sample.types.get(one.name):
            wanted = found.setdefault(one.dtype, dtype) if isinstance(one.dtype, str) else one.dtype
            if wanted is not dtype:
                raise TileTypeError(f"{one.name} must have elements of type {wanted}, and got {dtype}", one.span)
    return {name: found.get(name, scalars.usual_type(bound)) for name, bound in bounds.items()}


def _variable_layout(sample: Sample, variable: str, axes: tuple[str, ...]) -> types.Layout:
    bearers = [variable, *(one.name for one in sample.tensors.values() if one.layout_variable == variable)]
    named = [name for name in bearers if name in sample.layouts]
    return _listed(sample.layouts[named[0]], axes, named[0]) if named else row_major(axes)


def _free_layout(sample: Sample, parameter: Parameter) -> types.Layout:
    chosen = sample.layouts.get(parameter.name)
    if chosen is None:
        return row_major(parameter.layout_axes or len(parameter.dims))
    by_sizes = tuple((dim.name or "").lower() for dim in parameter.dims)
    by_place = chosen.axes if len(chosen.axes) == len(by_sizes) else row_major(len(by_sizes)).axes
    axes = parameter.layout_axes or (by_sizes if sorted(by_sizes) == sorted(chosen.axes) else by_place)
    return _listed(chosen, axes, parameter.name)


def _listed(layout: layouts.Layout, axes: tuple[str, ...], name: str) -> types.Layout:
    """The layout with its axes in this order."""
    if layout.is_positional and len(axes) == 2:
        return types.Layout(axes, layout.order, layout.name)
    if sorted(axes) != sorted(layout.axes):
        raise LayoutError(f"{name} needs a layout of the axes ({', '.join(axes)}), and got {layout!r}")
    return types.Layout(axes, layout.order_for(axes), layout.name)


def _sizes(sample: Sample, kernel: ir.Kernel) -> dict[ir.Var, int]:
    """The sizes that --size and --shape fix."""
    extents: dict[tuple[str, int], int] = {}
    for name, shape in sample.shapes.items():
        one = sample.tensors[name]
        spare = len(shape) - len(one.dims)
        if spare < -1 or (spare and not any(dim.is_group for dim in one.dims)):
            raise ShapeError(f"{name}: {one.text} cannot have the shape {shape}", one.span)
        extents |= {(name, at): prod(shape[part]) for at, part in enumerate(dim_slices(one, len(shape)))}
    sizes: dict[ir.Var, int] = {}
    wanted = dict(sample.sizes)
    for statement in kernel.prologue:
        if isinstance(statement, ir.Size):
            var, value = statement.var, statement.value
            if var.name in wanted:  # a callee's size of the same name comes later
                sizes[var] = prod(wanted.pop(var.name))
            size = extents.get((value.tensor.name, value.dim)) if isinstance(value, ir.Extent) else None
            if size is not None and sizes.setdefault(var, size) != size:
                raise ShapeError(f"{var.name} needs one size, and got {sizes[var]} and {size}", statement.span)
    if sizes and max(sizes.values()) >= _ADDRESS_SPACE:
        raise ShapeError(f"no tensor can have a size of {max(sizes.values())}")
    return sizes
