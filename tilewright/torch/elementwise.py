"""Differentiable activations, arithmetic, dropout, sorts and running sums. Each is as its namesake in `ops`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import tilewright as tw
from tilewright.ops._arguments import axis_of, choice, flag, integer
from tilewright.ops._dropout import probability
from tilewright.ops._sorting import Sorted
from tilewright.ops._views import common_shape
from tilewright.torch.library import along_last_axis, broadcast, drawn_seed, kept_whole, kernel_op, shape_of


def _map(name: str, tensors: list[Tensor], *options: Any) -> Tensor:
    """In the order of the first tensor's memory, which the result then shares."""
    first = tensors[0]
    op: Callable[..., Tensor] = kernel_op("elementwise", name)
    if first.is_contiguous():
        return op(*tensors, *options)
    order = list(first.dim_order())
    result = op(*(one.permute(order) for one in tensors), *options)
    return result.permute([order.index(axis) for axis in range(first.ndim)])


def _perhaps_in_place(x: Tensor, inplace: bool, function: Callable[[Tensor], Tensor]) -> Tensor:
    """The gradient needs the old values, so the function gets a copy."""
    return x.copy_(function(x.clone())) if flag(inplace, "inplace") else function(x)


def _as_floats(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.float()


@kept_whole
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return _perhaps_in_place(input, inplace, lambda x: _map("relu", [x]))


@kept_whole
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _perhaps_in_place(input, inplace, lambda x: _map("leaky_relu", [x], negative_slope))


@kept_whole
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    return _map("gelu", [input], choice(approximate, "approximate", ("none", "tanh")) == "tanh")


@kept_whole
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return _perhaps_in_place(input, inplace, lambda x: _map("silu", [x]))


@kept_whole
def sigmoid(input: Tensor) -> Tensor:
    return _map("sigmoid", [_as_floats(input)])


@kept_whole
def tanh(input: Tensor) -> Tensor:
    return _map("tanh", [_as_floats(input)])


@kept_whole
def add(input: Tensor | float, other: Tensor | float, *, alpha: float = 1) -> Tensor:
    if isinstance(input, Tensor) and input.is_floating_point() and not isinstance(other, Tensor):
        return _map("_add_number", [input], alpha * other)
    return _map("add", _common(input, other), alpha)


@kept_whole
def mul(input: Tensor | float, other: Tensor | float) -> Tensor:
    for tensor, number in ((input, other), (other, input)):
        if isinstance(tensor, Tensor) and tensor.is_floating_point() and not isinstance(number, Tensor):
            return _map("_mul_number", [tensor], number)
    return _map("mul", _common(input, other))


def _common(a: Tensor | float, b: Tensor | float) -> list[Tensor]:
    """In one type and one shape."""
    dtype = torch.result_type(a, b)
    tensors = [one.to(dtype) if isinstance(one, Tensor) else torch.full((), one, dtype=dtype) for one in (a, b)]
    shapes = [shape_of(one) for one in tensors]
    shape = common_shape(*shapes)
    if shape is None:
        raise tw.ShapeError(f"input and other do not broadcast: their shapes are {shapes[0]} and {shapes[1]}")
    return [broadcast(one, shape, "an operand") for one in tensors]


@kept_whole
def dropout(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, *, seed: int | None = None
) -> Tensor:
    """Without a `seed`, each call draws one from PyTorch's generator."""
    if probability(p, "p") == 0 or not flag(training, "training"):
        return input
    return _perhaps_in_place(input, inplace, lambda x: kernel_op("", "seeded_dropout")(x, p, drawn_seed(seed)))


@kept_whole
def cumsum(input: Tensor, dim: int | None = None, *, axis: int | None = None, dtype: Any = None) -> Tensor:
    dtype = dtype or (input.dtype if input.is_floating_point() else torch.int64)
    op = kernel_op("sorting", "cumsum_rows", T=dtype)
    result: Tensor = along_last_axis(op, _as_numbers(input), axis_of(input, axis, dim))  # type: ignore[arg-type]
    return result


def sort(
    input: Tensor, dim: int | None = None, descending: bool = False, *, stable: bool = True, axis: int | None = None
) -> Sorted:
    return Sorted(*_ranked(input, None, dim, axis, flag(descending, "descending")))


def topk(
    input: Tensor, k: int, dim: int | None = None, largest: bool = True, sorted: bool = True, *, axis: int | None = None
) -> Sorted:
    return Sorted(*_ranked(input, k, dim, axis, flag(largest, "largest")))


@kept_whole
def _ranked(x: Tensor, k: int | None, dim: int | None, axis: int | None, descending: bool) -> tuple[Tensor, Tensor]:
    def rank(rows: Tensor) -> Any:
        if k is None or not x.ndim:
            return kernel_op("sorting", "sort_rows")(rows, descending)
        return kernel_op("sorting", "topk")(rows, integer(k, "k", 0), descending)

    values, indices = along_last_axis(rank, _as_numbers(x), axis_of(x, axis, dim))  # type: ignore[arg-type]
    return values.to(x.dtype), indices


def _as_numbers(x: Tensor) -> Tensor:
    return x.to(torch.uint8) if x.dtype is torch.bool else x
