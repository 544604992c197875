"""A kernel's outputs as PyTorch's tracers want them: types, sizes and strides, where any size may be a symbol."""

from __future__ import annotations

import itertools
import math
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
from tilewright.dsl.ir.sizes import allowed_in_size
from tilewright.dsl.primitives import APPLY_OPS
from tilewright.dsl.signature import Parameter
from tilewright.dsl.types import DType
from tilewright.tensors import torch_tensors

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_SOME_SIZE = 2  # stands in for one that depends on data; 0 and 1 would hide a layout

# Python's own min, max and abs would compare, and so tie the trace to one outcome.
_ON_SYMBOLS: dict[str, Callable[..., Any]] = {
    "abs": lambda a: torch.sym_max(a, -a),  # type: ignore[no-untyped-call]
    "minimum": torch.sym_min,
    "maximum": torch.sym_max,
}


def empty_outputs(kernel: Kernel, arguments: Sequence[Any]) -> list[torch.Tensor]:
    """Unfilled tensors like those that the call would return. There is an argument for each parameter."""
    signature = kernel._signature
    given = list(zip(signature.parameters, arguments))
    tensors = [(one, value) for one, value in given if one.kind == "tensor" and value is not None]

    # An example of the call chooses types and layouts, and is checked like a real call.
    # Sizes that depend on data have no example, and only the call itself can check them.
    numbers = [*arguments, *(size for _, value in tensors for size in value.shape)]
    has_example = all(has_guarding_hint(number) for number in numbers if isinstance(number, _SYMBOLS))
    bind = binding.bind if has_example else binding.choose
    examples = [_example(value, one.name) for one, value in given]
    machine = settings.machine(settings.choose_backend(None))
    bound = bind(signature, kernel._specialise, examples, [None] * len(signature.outputs), machine)

    extents: dict[ir.Tensor, list[Any]] = {}
    groups: dict[str | None, Sequence[Any]] = {}  # the shape of each `*B`
    for tensor, (parameter, value) in zip(bound.kernel.tensors, tensors):
        parts = [value.shape[part] for part in matching.dim_slices(parameter, value.ndim)]
        extents[tensor] = [math.prod(part) for part in parts]
        groups = {dim.name: part for dim, part in zip(parameter.dims, parts) if dim.is_group} | groups
        if parameter.layout_variable:
            _guard_order(value)
    by_name = {one.name: value for one, value in given}
    scalars = {var: by_name[var.name] for var in bound.kernel.scalars}
    formulas = _Formulas(bound.kernel, extents, scalars, bound.sizes if has_example else None)

    results = []
    device = tensors[0][1].device if tensors else torch.device("cpu")
    for parameter, tensor in zip(signature.outputs, bound.kernel.tensors[len(tensors) :]):
        dims = [
            groups[dim.name] if dim.is_group and dim.name in groups else [formulas.size(tensor, at)]
            for at, dim in enumerate(parameter.dims)
        ]
        like = next((one for one in bound.inputs if one.parameter.name == parameter.gradient_of), None)
        if like is not None and tensor.dtype.is_float:
            results.append(_empty_gradient(by_name[parameter.gradient_of], like))
        else:
            results.append(_empty(parameter, tensor, dims, device))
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


def _empty_gradient(value: torch.Tensor, match: matching.Match) -> torch.Tensor:
    _guard_order(value)
    order = [digit.axis for digit in match.order_of_axes]
    return torch.empty_permuted(value.shape, order, dtype=value.dtype, device=value.device)


def _example(value: Any, name: str = "") -> Any:
    """A number for a symbol, and for a tensor an array of its shape and strides that must never be read."""
    if isinstance(value, torch.Tensor):
        cell = np.empty(1, torch_tensors.torch_element_type(value.dtype, name))
        strides = [_example(stride) * cell.itemsize for stride in value.stride()]
        return np.lib.stride_tricks.as_strided(cell, [_example(size) for size in value.shape], strides)
    if isinstance(value, torch.SymInt):
        return optimization_hint(value, _SOME_SIZE)
    if isinstance(value, torch.SymFloat):
        return float(value)
    return bool(value) if isinstance(value, torch.SymBool) else value


def _guard_order(value: torch.Tensor) -> None:
    """Makes the trace hold only for strides in this order, which an output may follow."""
    strides = sorted(value.stride(), key=_example)
    for smaller, larger in itertools.pairwise(strides):
        guard_or_true(smaller <= larger)


class _NoFormulaError(Exception):
    """PyTorch's symbols cannot express a size."""


class _Formulas:
    """Evaluates the sizes of a kernel's prologue on PyTorch's symbols. `solved` has their values in the example."""

    def __init__(
        self,
        kernel: ir.Kernel,
        extents: dict[ir.Tensor, list[Any]],
        scalars: dict[ir.Var, Any],
        solved: dict[ir.Var, ir.Number] | None,
    ) -> None:
        self.definitions = {one.var: one for one in kernel.prologue if isinstance(one, ir.Size | ir.Assign)}
        self.extents = extents
        self.scalars = scalars
        self.solved = solved

    def size(self, tensor: ir.Tensor, dim: int) -> Any:
        expr: Any = tensor.shape[dim]
        try:
            return self._evaluate(expr)
        except _NoFormulaError:
            if self.solved is None:
                message = "PyTorch has no formula for this size, and the sizes that it is made of depend on data"
                raise ShapeError(message, expr.span) from None
        for symbol in self._symbols_in(expr):
            bool(symbol == _example(symbol))  # a guard: the trace holds only for this value
        return sizes.shape_of(tensor, self.solved)[dim]

    def _evaluate(self, expr: ir.Expr) -> Any:
        if not allowed_in_size(expr):
            raise _NoFormulaError
        match expr:
            case ir.Const():
                return expr.value
            case ir.Extent():
                return self.extents[expr.tensor][expr.dim]
            case ir.Read() if expr.var in self.scalars:
                return self.scalars[expr.var]
            case ir.Read():
                definition = self.definitions[expr.var]
                # A size is exact, as symbols are. Other arithmetic wraps around.
                if isinstance(definition, ir.Size) or not isinstance(definition.value, ir.Apply):
                    return self._evaluate(definition.value)
            case ir.Cast() if expr.value.dtype is DType.bool:
                return int(bool(self._evaluate(expr.value)))
            case ir.Cast() if expr.value.dtype is not DType.u64:
                return self._evaluate(expr.value)
            case ir.Apply() if expr.dtype in (DType.i64, DType.bool):
                return self._apply(expr)
        raise _NoFormulaError

    def _apply(self, expr: ir.Apply) -> Any:
        # The value of a condition becomes a guard.
        args = [bool(self._evaluate(one)) if one.dtype is DType.bool else self._evaluate(one) for one in expr.args]
        if expr.op == "where":
            return args[1] if args[0] else args[2]
        value = _ON_SYMBOLS.get(expr.op, APPLY_OPS[expr.op].fold)(*args)
        if value is None:  # a division by zero
            raise _NoFormulaError
        return value

    def _symbols_in(self, root: ir.Expr) -> Iterator[Any]:
        for expr in ir.expressions(root):
            if isinstance(expr, ir.Extent):
                yield self.extents[expr.tensor][expr.dim]
            elif isinstance(expr, ir.Read) and expr.var in self.scalars:
                yield self.scalars[expr.var]
            elif isinstance(expr, ir.Read):
                yield from self._symbols_in(self.definitions[expr.var].value)
