"""Makes up the arguments that the command line of `emit`, `explain` or `bench` leaves out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilewright.backends.geometry import numpy_dtype
from tilewright.calls import matching, scalars
from tilewright.calls.arguments import MISSING
from tilewright.calls.gradient import grad
from tilewright.calls.kernel import Kernel
from tilewright.cli.samples import Sample
from tilewright.dsl.diagnostics import ShapeError
from tilewright.dsl.signature import Parameter
from tilewright.dsl.types import DType
from tilewright.tensors import operands, orders, pool
from tilewright.tensors.layouts import Layout
from tilewright.tensors.tensor import Tensor, fill

Shape = tuple[int, ...]

# A size for each axis, by the tensor's rank: enough for the code that large calls get, and quick to run.
_LARGE = {0: 1024, 1: 65536, 2: 1024, 3: 128, 4: 64}
_LARGE_AT_HIGHER_RANKS = 16
# Tried in turn until the kernel's conditions hold: a limit on all sizes, and by how much the later tensors of four
# axes or more are smaller than the first, as a convolution's filters are.
_ATTEMPTS = [(65536, 4), (65536, 1), (256, 1), (64, 1), (16, 1), (4, 1), (1, 1)]


def complete_call(sample: Sample, filled: bool) -> list[Any]:
    """A value for each parameter. Unless `filled`, made-up tensors have no memory, and must not be read."""
    failures = []
    for limit, shrink in _ATTEMPTS:
        try:
            arguments = _make_up(sample, limit, shrink, filled=False)
            sample.kernel._planned(arguments, {}, "numpy")
        except ShapeError as error:
            failures.append(error)
        else:
            return _make_up(sample, limit, shrink, filled=True) if filled else arguments
    first = failures[0]
    note = "give sizes with --size N=128 or shapes with --shape x=8,128"
    raise ShapeError(first.message, first.span, first.labels, [*first.notes, note])


def seeds_for(kernel: Kernel, arguments: list[Any], filled: bool) -> list[Any]:
    """The further arguments of the kernel's gradient: one like each result of this call."""
    plan, _, _ = kernel._planned(arguments, {}, "numpy")
    results = dict(zip((one.name for one in kernel._signature.parameters), arguments))
    for output in plan.outputs:
        results[output.parameter.name] = output.present((np.ones if filled else np.zeros)(output.stored, output.dtype))
    return [results[seed.gradient_of] for seed in grad(kernel)._signature.parameters[len(arguments) :]]


def _make_up(sample: Sample, limit: int, shrink: int, filled: bool) -> list[Any]:
    arguments = dict(zip(sample.parameters, sample.given()))
    for name, one in sample.parameters.items():
        if one.kind != "tensor" and arguments[name] is MISSING:
            arguments[name] = neutral_value(one)
    types = _type_variables(sample, arguments)
    sizes = _known_sizes(sample, arguments)
    for at, one in enumerate(sample.tensors.values()):
        size = min(_LARGE.get(len(one.dims), _LARGE_AT_HIGHER_RANKS), limit)
        if at > 0 and len(one.dims) >= 4:
            size //= shrink
        for name in sample.size_names(one):
            sizes.setdefault(name, (size,))
    numbers = arguments | {name: shape[0] for name, shape in sizes.items() if len(shape) == 1}

    for name, one in sample.tensors.items():
        asked_for = name in sample.shapes or name in sample.types or name in sample.layouts
        if arguments[name] is MISSING or (arguments[name] is None and asked_for):
            shape = sample.shapes[name] if name in sample.shapes else _shape(sample, one, sizes, numbers, types)
            declared = one.dtype if isinstance(one.dtype, DType) else types[str(one.dtype)]
            dtype = sample.types.get(name, declared)
            arguments[name] = _invent(shape, dtype, sample.layout(one, numpy_dtype(dtype)), filled)
    return list(arguments.values())


def neutral_value(parameter: Parameter) -> str | bool | int:
    """For a parameter that is no tensor, and that no option names."""
    if parameter.kind == "fn":
        return "identity"
    if parameter.dtype is DType.bool:
        return False
    return 1


def _type_variables(sample: Sample, arguments: Mapping[str, Any]) -> dict[str, DType]:
    types = {name: scalars.usual_type(bound) for name, bound in sample.signature.type_variables}
    for name, one in sample.tensors.items():
        if not isinstance(one.dtype, str):
            continue
        if isinstance(arguments[name], Tensor | np.ndarray):
            types[one.dtype] = operands.element_type(arguments[name].dtype, name)
        elif name in sample.types:
            types[one.dtype] = sample.types[name]
    return types | {name: dtype for name, dtype in sample.types.items() if name in types}


def _known_sizes(sample: Sample, arguments: Mapping[str, Any]) -> dict[str, Shape]:
    """What the options and the files say of each size name. Only a `*B` group has more sizes than one, or fewer."""
    sizes = dict(sample.sizes)
    for name, one in sample.tensors.items():
        given = arguments[name]
        shape = given.shape if isinstance(given, Tensor | np.ndarray) else sample.shapes.get(name)
        if shape is None:
            continue
        for dim, part in zip(one.dims, matching.dim_slices(one, len(shape))):
            if dim.name and (dim.is_group or len(shape[part]) == 1):
                sizes.setdefault(dim.name, shape[part])
    return sizes


def _shape(
    sample: Sample,
    parameter: Parameter,
    sizes: Mapping[str, Shape],
    numbers: Mapping[str, Any],
    types: Mapping[str, DType],
) -> Shape:
    results = iter(sample.evaluate([dim.text for dim in parameter.dims if dim.name not in sizes], numbers, types))
    shape: Shape = ()
    for dim in parameter.dims:
        shape += sizes[dim.name] if dim.name and dim.name in sizes else (next(results),)
    return shape


def _invent(shape: tuple[int, ...], dtype: DType, layout: Layout | None, filled: bool) -> Any:
    if layout and len(layout.axes) != len(shape):
        raise ShapeError(f"{layout} has {len(layout.axes)} axes, and the shape {shape} has {len(shape)}")
    order = layout.order if layout else orders.plain_order(range(len(shape)))
    element, stored = numpy_dtype(dtype), orders.storage_shape(order, shape)
    pool.check_size(stored, element.itemsize)
    if filled:
        storage = pool.empty(stored, element)
    else:
        strands = orders.dense_strands(orders.plain_order(range(len(stored))), stored)
        storage = as_strided(np.zeros(1, element), stored, [one.strides[0] * element.itemsize for one in strands])
    data = storage.transpose(orders.digits_by_axis(order))
    made = Tensor(data, shape, layout.axes if layout else (), order, layout)
    if filled:  # integers are often indices, for which only 0 is sure to be valid
        random = np.random.default_rng(0)
        fill(made, random.standard_normal(shape, np.float32) if dtype.is_float else np.zeros(shape, element))
    return made if layout else data
