"""A kernel's outputs as PyTorch's tracers want them: types, sizes and strides, where any size may be a symbol."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_or_true, has_guarding_hint, optimization_hint

from tilewright.backends import sizes
from tilewright.backends.geometry import numpy_dtype
from tilewright.calls import binding, matching, settings
from tilewright.calls.kernel import Kernel
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import LayoutError, ShapeError
from tilewright.dsl.signature import Parameter
from tilewright.dsl.types import DType
from tilewright.tensors import torch_tensors

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_SOME_SIZE = 2  # stands in for one that depends on data; 0 and 1 would hide a layout

_OPS: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "floordiv", "mod")},
    **{op: getattr(operator, op) for op in ("lt", "le", "gt", "ge", "eq", "ne")},
    "abs": lambda a: torch.sym_max(a, -a),  # type: ignore[no-untyped-call]
    "minimum": torch.sym_min,
    "maximum": torch.sym_max,
    "where": lambda condition, a, b: a if condition else b,  # the test becomes a guard
}


def empty_outputs(kernel: Kernel, arguments: Sequence[Any]) -> list[torch.Tensor]:
    """Unfilled tensors like those that the call would return. There is an argument for each parameter."""
    signature = kernel._signature
    named = {one.name: value for one, value in zip(signature.parameters, arguments)}
    tensors = [
        (one, named[one.name]) for one in signature.parameters if one.kind == "tensor" and named[one.name] is not None
    ]
    examples = [_example(value, one.name) for one, value in zip(signature.parameters, arguments)]
    numbers = [*arguments, *(size for _, value in tensors for size in value.shape)]
    # Sizes that depend on data have no example, and the call itself will check them.
    solve = all(has_guarding_hint(number) for number in numbers if isinstance(number, _SYMBOLS))
    bound = (binding.bind if solve else binding.choose)(
        signature,
        kernel._specialise,
        examples,
        [None] * len(signature.outputs),
        settings.machine(settings.choose_backend(None)),
    )

    extents: dict[ir.Tensor, list[Any]] = {}
    groups: dict[str | None, Sequence[Any]] = {}
    for tensor, (parameter, value) in zip(bound.kernel.tensors, tensors):
        parts = [value.shape[part] for part in matching.dim_slices(parameter, value.ndim)]
        extents[tensor] = [math.prod(part) for part in parts]
        groups = {dim.name: part for dim, part in zip(parameter.dims, parts) if dim.is_group} | groups
        if parameter.layout_variable:
            _guard_order(value)
    formulas = _Formulas(bound.kernel, extents, {var: named[var.name] for var in bound.kernel.scalars})

    results = []
    for parameter, tensor in zip(signature.outputs, bound.kernel.tensors[len(tensors) :]):
        dims = [
            groups[dim.name] if dim.is_group and dim.name in groups else [formulas.size(size, bound if solve else None)]
            for dim, size in zip(parameter.dims, tensor.shape)
        ]
        results.append(_empty(parameter, tensor, dims, tensors[0][1].device if tensors else torch.device("cpu")))
    return results


def blocked_output(parameter: Parameter) -> LayoutError:
    return LayoutError(
        f"{parameter.name} is stored in blocks, which a torch tensor cannot be",
        parameter.span,
        notes=["register a kernel that calls this one and converts the result: y = relayout(t, NHWC)"],
    )


def _empty(parameter: Parameter, tensor: ir.Tensor, dims: Sequence[Sequence[Any]], device: Any) -> torch.Tensor:
    if tensor.layout and tensor.layout.is_blocked:
        raise blocked_output(parameter)
    shape = [size for dim in dims for size in dim]
    starts = [0, *itertools.accumulate(map(len, dims))]
    stored = [digit.axis for digit in tensor.layout.order] if tensor.layout else range(len(dims))
    order = [axis for dim in stored for axis in range(starts[dim], starts[dim + 1])]
    return torch.empty_permuted(shape, order, dtype=getattr(torch, numpy_dtype(tensor.dtype).name), device=device)


def _example(value: Any, name: str) -> Any:
    """A number for a symbol, and for a tensor an array of its shape and strides that must never be read."""
    if isinstance(value, torch.Tensor):
        cell = np.empty(1, torch_tensors.torch_element_type(value.dtype, name))
        strides = [_example(stride, name) * cell.itemsize for stride in value.stride()]
        return np.lib.stride_tricks.as_strided(cell, [_example(size, name) for size in value.shape], strides)
    if isinstance(value, torch.SymInt):
        return optimization_hint(value, _SOME_SIZE)
    return float(value) if isinstance(value, torch.SymFloat) else bool(value) if isinstance(value, _SYMBOLS) else value


def _guard_order(value: torch.Tensor) -> None:
    """Makes the trace hold only for strides in this order, which an output may follow."""
    strides = sorted(value.stride(), key=lambda stride: _example(stride, ""))
    for smaller, larger in itertools.pairwise(strides):
        guard_or_true(smaller <= larger)


class _Formulas:
    """Evaluates the sizes of a kernel's prologue on PyTorch's symbols."""

    def __init__(self, kernel: ir.Kernel, extents: dict[ir.Tensor, list[Any]], scalars: dict[ir.Var, Any]) -> None:
        self.definitions = {one.var: one.value for one in kernel.prologue if isinstance(one, ir.Size | ir.Assign)}
        self.extents = extents
        self.scalars = scalars

    def size(self, expr: Any, solved: binding.Binding | None) -> Any:
        try:
            return self._evaluate(expr)
        except (NotImplementedError, ZeroDivisionError):
            if solved is None:
                message = "PyTorch has no formula for this size, and the sizes that it is made of depend on data"
                raise ShapeError(message, expr.span) from None
        # Symbols cannot express it, so the trace is made to hold only for these values.
        for leaf in self._leaves(expr):
            bool(leaf == _example(leaf, ""))
        return sizes.shape_of(ir.Tensor("", DType.i64, (expr,), "output"), solved.sizes)[0]

    def _evaluate(self, expr: ir.Expr) -> Any:
        match expr:
            case ir.Const():
                return expr.value
            case ir.Extent():
                return self.extents[expr.tensor][expr.dim]
            case ir.Read() if expr.var in self.definitions:
                return self._evaluate(self.definitions[expr.var])
            case ir.Read() if expr.dtype is DType.bool or expr.dtype.is_integer:
                return self.scalars[expr.var]
            case ir.Cast(to=DType.i64) if expr.value.dtype.kind == "i":
                return self._evaluate(expr.value)
            case ir.Apply() if expr.op in _OPS and expr.args[-1].dtype is DType.i64:
                return _OPS[expr.op](*map(self._evaluate, expr.args))
        raise NotImplementedError

    def _leaves(self, expr: ir.Expr) -> Iterator[Any]:
        match expr:
            case ir.Extent():
                yield self.extents[expr.tensor][expr.dim]
            case ir.Read() if expr.var in self.definitions:
                yield from self._leaves(self.definitions[expr.var])
            case ir.Read():
                yield self.scalars[expr.var]
            case ir.Cast() | ir.Bitcast():
                yield from self._leaves(expr.value)
            case ir.Apply():
                for operand in expr.args:
                    yield from self._leaves(operand)
