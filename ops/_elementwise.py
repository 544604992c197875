"""Activations, `add` and `mul`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arguments import F, Library, Operand, Shape, choice, flag, memoised, op, refuse_axes
from tilewright.ops._layouts import keep_layout
from tilewright.ops._types import F32, as_numbers, converted, is_float
from tilewright.ops._views import broadcast, common_shape, ordered_like, with_rank

_KERNELS = Library("elementwise")
_ACTIVATIONS = Library("activations")
# An operand's standing. Only those of the highest decide the width of the result.
_PYTHON_NUMBER, _WITHOUT_AXES, _WITH_AXES = range(3)


class _LazyFn:
    """Stands for a fn of activations.tile, which is not loaded until a kernel asks for it."""

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def __tile_fn__(self) -> Any:
        return getattr(_ACTIVATIONS, self._name).__tile_fn__


def _fuses_as(name: str) -> Callable[[F], F]:
    """Lets an op be passed where a kernel takes a fn."""

    def decorate(function: F) -> F:
        vars(function)["__tile_fn__"] = _LazyFn(name)
        return function

    return decorate


@_fuses_as("relu")
@op("input")
def relu(input: Any, inplace: bool = False, *, out: Any = None, backend: str | None = None) -> Any:
    """`max(input, 0)`, of floats or integers. NaN stays NaN. Also serves as an `activation=`."""
    return _map(_KERNELS.relu, (input,), (), target_of(input, inplace, out), backend)


@_fuses_as("leaky_relu")
@op("input")
def leaky_relu(
    input: Any, negative_slope: float = 0.01, inplace: bool = False, *, out: Any = None, backend: str | None = None
) -> Any:
    """`input` where it is positive, and `negative_slope * input` elsewhere.

    As an `activation=` it has the default slope. For another, write a `fn` that calls `leaky_relu(v, slope)` from
    `ops.activations`.
    """
    return _map(_KERNELS.leaky_relu, (input,), (negative_slope,), target_of(input, inplace, out), backend)


@_fuses_as("gelu")
@op("input")
def gelu(input: Any, approximate: str = "none", *, out: Any = None, backend: str | None = None) -> Any:
    """`input` times the normal distribution function of `input`.

    As an `activation=` it is the exact form. The other is the `fn` `gelu_tanh` in `ops.activations`.

    Args:
        approximate: `"none"`, or `"tanh"` for the approximation that GPT-2 uses.
    """
    by_tanh = choice(approximate, "approximate", ("none", "tanh")) == "tanh"
    return _map(_KERNELS.gelu, (input,), (by_tanh,), out, backend)


@_fuses_as("silu")
@op("input")
def silu(input: Any, inplace: bool = False, *, out: Any = None, backend: str | None = None) -> Any:
    """`input * sigmoid(input)`. Also serves as an `activation=`."""
    return _map(_KERNELS.silu, (input,), (), target_of(input, inplace, out), backend)


@_fuses_as("logistic")
@op("input")
def sigmoid(input: Any, *, out: Any = None, backend: str | None = None) -> Any:
    """`1 / (1 + exp(-input))`, without overflow. Integers give `float32`. Also serves as an `activation=`."""
    return _map(_KERNELS.sigmoid, (_as_floats(input, backend),), (), out, backend)


@_fuses_as("hyperbolic_tangent")
@op("input")
def tanh(input: Any, *, out: Any = None, backend: str | None = None) -> Any:
    """The hyperbolic tangent. Integers give `float32`. Also serves as an `activation=`."""
    return _map(_KERNELS.tanh, (_as_floats(input, backend),), (), out, backend)


@op("input", "other", numbers=True)
def add(input: Any, other: Any, *, alpha: float = 1, out: Any = None, backend: str | None = None) -> Any:
    """`input + alpha * other`, with broadcasting. Either operand may be a Python number.

    Types combine as in PyTorch: floats win over integers, and a number or a 0-d tensor does not widen a tensor of its
    own kind. Two Tensors with the same axis names are matched by name, and others by position. The result has the
    layout of the first operand that has its shape, and is a Tensor if an operand of its rank is one.
    """
    if alpha is None:
        raise tw.TileTypeError("alpha must be a number, and got None")
    refuse_axes(alpha, "alpha")
    return _arithmetic(input, other, alpha, out, backend)


@op("input", "other", numbers=True)
def mul(input: Any, other: Any, *, out: Any = None, backend: str | None = None) -> Any:
    """`input * other`, with the broadcasting, types and layout of `add`."""
    return _arithmetic(input, other, None, out, backend)


def target_of(input: Operand, inplace: bool, out: Operand | None) -> Operand | None:
    if not flag(inplace, "inplace"):
        return out
    if out is not None:
        raise tw.TileTypeError("inplace=True and out= both say where the result goes: pass one")
    return input


def _as_floats(x: Operand, backend: str | None) -> Operand:
    return x if is_float(x.dtype) else converted(as_numbers(x), F32, backend)


def _map(kernel: tw.Kernel, inputs: tuple[Any, ...], options: tuple[Any, ...], out: Any, backend: str | None) -> Any:
    """Runs a kernel over operands of one shape and type. The first sets the result's layout."""
    first = inputs[0]
    # Taken in the order of memory, the axes of a transposed array are one run.
    order = _memory_order(first.strides) if isinstance(first, np.ndarray) and not first.flags.c_contiguous else None
    return keep_layout(kernel, inputs, options, out, backend, order=order)


@memoised
def _memory_order(strides: Shape) -> Shape:
    """The axes from outermost to innermost."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def _arithmetic(a: Any, b: Any, alpha: float | None, out: Any, backend: str | None) -> Any:
    """Adds, or multiplies if there is no `alpha`."""
    if isinstance(a, np.ndarray) and a.dtype.kind == "f":
        if _is_exact_float(b) and (alpha is None or alpha == 1):
            return _map(_KERNELS._mul_number if alpha is None else _KERNELS._add_number, (a,), (b,), out, backend)
        if isinstance(b, np.ndarray) and b.dtype == a.dtype and _common_shape(a.shape, b.shape) == a.shape:
            operands = (a, broadcast(b, a.shape, "other"))
            if alpha is None:
                return _map(_KERNELS.mul, operands, (), out, backend)
            return _map(_KERNELS.add, operands, (1.0 if alpha == 1 else alpha,), out, backend)
    numbers = (isinstance(a, int | float), isinstance(b, int | float))
    a, b = (_number_as_array(one) if is_number else one for one, is_number in zip((a, b), numbers))
    return _combine(a, b, numbers, alpha, out, backend)


def _is_exact_float(value: Any) -> bool:
    """Whether it is a Python number that f64 holds exactly."""
    if isinstance(value, int):
        return not isinstance(value, bool) and -(2**53) <= value <= 2**53
    return isinstance(value, float)


def _number_as_array(number: float) -> Operand:
    array = np.array(number)
    if array.dtype == object:
        raise tw.TileTypeError("an integer operand must fit in 64 bits", notes=["pass it as a float"])
    return array


def _combine(input: Any, other: Any, numbers: tuple[bool, bool], alpha: float | None, out: Any, backend: Any) -> Any:
    operands = (input, ordered_like(other, input))
    shape = _common_shape(*(one.shape for one in operands))
    dtype = _result_type(*((one.dtype, _standing(one, is_number)) for one, is_number in zip(operands, numbers)))
    like = max(operands, key=lambda one: (one.ndim == len(shape), isinstance(one, tw.Tensor), one.shape == shape))
    if isinstance(like, np.ndarray) and like.shape != shape:
        like = with_rank(tw.empty_like(like, dtype, (1,) * like.ndim), len(shape))  # it has no layout to keep
    operands = (as_numbers(operands[0]), as_numbers(operands[1]))
    if is_float(dtype) and not operands[0].dtype == operands[1].dtype == dtype:
        kernel = _KERNELS._mul_mixed if alpha is None else _KERNELS._add_mixed
    else:
        kernel = _KERNELS.mul if alpha is None else _KERNELS.add
        operands = (converted(operands[0], dtype, backend), converted(operands[1], dtype, backend))
    inputs = tuple(broadcast(one, shape, "an operand") for one in operands)
    options = () if alpha is None else (alpha,)
    return keep_layout(kernel, inputs, options, out, backend, like=like, shape=shape, dtype=dtype)


@memoised
def _common_shape(a: Shape, b: Shape) -> Shape:
    shape = common_shape(a, b)
    if shape is None:
        raise tw.ShapeError(f"input and other do not broadcast: their shapes are {a} and {b}")
    return shape


def _standing(operand: Operand, is_number: bool) -> int:
    if is_number:
        return _PYTHON_NUMBER
    return _WITH_AXES if operand.ndim else _WITHOUT_AXES


@memoised
def _result_type(*operands: tuple[np.dtype[Any], int]) -> np.dtype[Any]:
    """Each operand is a type and its standing."""
    deciding = [one for one in operands if is_float(one[0])] or [one for one in operands if one[0] != np.bool_]
    if not deciding:
        raise tw.TileTypeError("input and other are both boolean", notes=["use NumPy's | and &, or convert one"])
    highest = max(standing for _, standing in deciding)
    types = [dtype.newbyteorder("=") for dtype, standing in deciding if standing == highest]
    if not is_float(types[0]):
        return np.result_type(*types)
    is_f16_with_bf16 = types[0] != types[-1] and types[0].itemsize == types[-1].itemsize
    if highest == _PYTHON_NUMBER or is_f16_with_bf16:
        return F32
    return max(types, key=lambda dtype: dtype.itemsize)
