"""What the differentiable ops share: the library's kernels as operators, broadcasts, and seeds."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

import tilewright as tw
from tilewright.ops._arguments import Library
from tilewright.ops._dropout import seed_of
from tilewright.torch.operators import is_castable
from tilewright.torch.registration import custom_op

F = TypeVar("F", bound=Callable[..., Any])

OWN_KERNELS = tw.load(Path(__file__).with_name("kernels.tile"), lazy=True)


@functools.cache
def kernel_op(file: str, name: str, **types: torch.dtype) -> Callable[..., Any]:
    """A kernel of `ops/`, or with no file of `kernels.tile`, as an op with a derived gradient."""
    return custom_op(getattr(Library(file) if file else OWN_KERNELS, name), **types)  # type: ignore[arg-type]


def kept_whole(function: F) -> F:
    """`torch.compile` then follows the function by running it, and need not understand its Python."""
    return cast(F, torch.compiler.allow_in_graph(function))  # type: ignore[no-untyped-call]


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    return tuple(tensor.shape)


def in_autocast_type(args: Sequence[Any]) -> list[Any]:
    """Under autocast, products run in the narrow type, as PyTorch's do. Its softmax keeps the type on a CPU."""
    dtype = torch.get_autocast_dtype("cpu")
    return [one.to(dtype) if is_castable(one) else one for one in args]


def in_format_of(result: Tensor, image: Tensor) -> Tensor:
    """Channels-last if the image is."""
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    if image.ndim in formats and not image.is_contiguous() and image.is_contiguous(memory_format=formats[image.ndim]):
        return result.contiguous(memory_format=formats[image.ndim])
    return result


def along_last_axis(function: Callable[[Tensor], Any], x: Tensor, axis: int) -> Any:
    """For a function of rows, which gives a tensor or several. A tensor of no axes is one row of one element."""
    results = function(x.movedim(axis, -1) if x.ndim else x[None])

    def restored(result: Tensor) -> Tensor:
        return result.movedim(-1, axis) if x.ndim else result[0]

    return restored(results) if isinstance(results, Tensor) else tuple(map(restored, results))


def drawn_seed(seed: int | None) -> Tensor:
    """By default from PyTorch's generator, so that `torch.manual_seed` and checkpointing repeat it."""
    if seed is None:
        return torch.randint(2**62, ())
    return torch.full((), (seed_of(seed) + 2**63) % 2**64 - 2**63, dtype=torch.int64)


# Broadcasts

_column_sums = custom_op(OWN_KERNELS.column_sums)  # a cached graph may name it, so it exists from the start


def column_sums(x: Tensor) -> Tensor:
    result: Tensor = _column_sums(x)
    return result


def sum_to(gradient: Tensor, shape: Sequence[int]) -> Tensor:
    """Sums over the axes along which a tensor of this shape was broadcast."""
    padded = [1] * (gradient.ndim - len(shape)) + list(shape)
    summed = [axis for axis, size in enumerate(padded) if size != gradient.shape[axis]]
    if summed:
        moved = gradient.permute(*summed, *(axis for axis in range(gradient.ndim) if axis not in summed))
        gradient = column_sums(moved.reshape(*moved.shape[: len(summed)], math.prod(shape)))
    return gradient.reshape(shape)


class _Broadcast(torch.autograd.Function):
    """`expand`, with a gradient that our kernel sums."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, shape: Sequence[int]) -> Tensor:
        return x.expand(shape)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        ctx.shape = inputs[0].shape

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return sum_to(gradients[0], ctx.shape), None


def broadcast(x: Tensor, shape: Sequence[int], name: str) -> Tensor:
    if shape_of(x) == tuple(shape):
        return x
    if x.ndim > len(shape) or any(old not in (1, new) for old, new in zip(x.shape[::-1], shape[::-1])):
        raise tw.ShapeError(f"{name} has the shape {shape_of(x)}, which does not broadcast to {tuple(shape)}")
    result: Tensor = _Broadcast.apply(x, tuple(shape)) if x.requires_grad else x.expand(shape)  # type: ignore[no-untyped-call]
    return result
