"""Sizes, which are integers or, in a graph with dynamic shapes, SymPy's expressions in PyTorch's symbols."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv
from torch.utils._sympy.printers import PythonPrinter

Size: TypeAlias = Any
Shape: TypeAlias = tuple[Size, ...]
Symbols: TypeAlias = Mapping[Any, Any]  # a number for each symbol

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_REMEMBERED = 1 << 14  # results; SymPy takes up to milliseconds for each, and the layers of a model ask the same


def from_torch(number: Any) -> Size:
    return normal(number.node.expr) if isinstance(number, _SYMBOLIC) else number


def is_number(example: Any) -> bool:
    """Whether PyTorch's fake value for a node is a number, known or symbolic."""
    return isinstance(example, (*_SYMBOLIC, int, float))


def normal(size: Size) -> Size:
    """The form in which equal sizes compare equal."""
    return _expanded(size) if is_symbolic(size) else size


@lru_cache(_REMEMBERED, typed=True)
def _expanded(size: Any) -> Size:
    if size in (sympy.true, sympy.false):
        return bool(size)
    size = size.expand() if size.is_integer else size
    if size.is_Integer:
        return int(size)
    return float(size) if size.is_Number else size


def is_symbolic(size: Size) -> bool:
    return isinstance(size, sympy.Basic)


def is_condition(size: Size) -> bool:
    """Whether it is a symbolic bool, such as `x.shape[0] > 4`."""
    return is_symbolic(size) and not isinstance(size, sympy.Expr)


def product(sizes: Iterable[Size]) -> Size:
    return normal(math.prod(sizes))


def floor_divide(size: Size, divisor: Size) -> Size:
    if is_symbolic(size) or is_symbolic(divisor):
        return normal(FloorDiv(size, divisor))
    return size // divisor


@lru_cache(_REMEMBERED)
def divide(size: Size, divisor: Size) -> Size | None:
    """The quotient, if it is known to be exact."""
    if divisor == 0:
        return None
    if not is_symbolic(size) and not is_symbolic(divisor):
        return None if size % divisor else size // divisor
    ratio = sympy.cancel(size / divisor)
    return normal(ratio) if ratio.is_integer else None


def at_most(small: Size, large: Size) -> bool:
    """Whether that is known."""
    gap = normal(large - small)
    return bool(gap.is_nonnegative if is_symbolic(gap) else gap >= 0)


def minimum(one: Size, other: Size) -> Size:
    if at_most(one, other):
        return one
    return other if at_most(other, one) else sympy.Min(one, other)


def maximum(one: Size, other: Size) -> Size:
    if at_most(one, other):
        return other
    return one if at_most(other, one) else sympy.Max(one, other)


def symbols_in(sizes: Iterable[Size]) -> list[Any]:
    return sorted({symbol for size in sizes if is_symbolic(size) for symbol in size.free_symbols}, key=str)


def evaluate(size: Size, symbols: Symbols) -> Any:
    if not is_symbolic(size):
        return size
    parameters, function = as_function(size)
    return function(*[symbols[one] for one in parameters])


@lru_cache(_REMEMBERED)
def as_function(size: Any) -> tuple[list[Any], Callable[..., Any]]:
    """Its symbols, and a Python function of them."""
    parameters = symbols_in([size])
    scope: dict[str, Any] = {"math": math, "torch": torch, "__name__": __name__}
    exec(f"def size({', '.join(map(str, parameters))}): return {PythonPrinter().doprint(size)}", scope)
    return parameters, scope["size"]


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """`order` lists the dimensions from the outermost. By default they are row-major."""
    strides, stride = [0] * len(shape), 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = stride
        stride = normal(stride * shape[dim])
    return tuple(strides)


def same_strides(shape: Shape, strides: Shape, others: Shape) -> bool:
    """Those of dimensions of size 1 do not count."""
    return all(size == 1 or one == other for size, one, other in zip(shape, strides, others))
