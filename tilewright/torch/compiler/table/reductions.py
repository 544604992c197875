"""Reductions, scans and sorts. Each is a step of its own at first, and `fusion` joins it with its neighbours."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright import ops
from tilewright.torch.compiler import sizes
from tilewright.torch.compiler.steps import Call
from tilewright.torch.compiler.table.entries import Operation, aten, dims_of, entry, prims
from tilewright.torch.compiler.values import Value, apply, computed_type, number

_FORMS = {
    aten.sum.dim_IntList: "sum",
    aten.prod.dim_int: "prod",
    aten.amax.default: "max",
    aten.amin.default: "min",
    aten.any.dim: "any",
    prims.sum.default: "sum",
    prims.prod.default: "prod",
}
_ON_BOOLEANS = {"sum": "any", "max": "any", "prod": "all", "min": "all"}
_SHORT_RUN = 32  # contiguous elements; fewer are reduced last, so that vectors first run across several such runs


def reduce(op: Operation, name: str, x: Value, dims: Sequence[int]) -> Value:
    """The result keeps the dimensions, and floats keep all their digits."""
    if all(x.shape[dim] == 1 for dim in dims):
        return x.to(computed_type(x.dtype))
    *outer, inner = [dim for dim in op.builder.order_of(x) if x.shape[dim] != 1]
    is_short = inner in dims and op.builder.hint(x.shape[inner]) < _SHORT_RUN
    if is_short and set(outer) & set(dims) and outer[-1] not in dims:  # as a group of channels is in a group norm
        return reduce(op, name, reduce(op, name, x, [dim for dim in dims if dim != inner]), [inner])
    if x.dtype is torch.bool:
        name = _ON_BOOLEANS.get(name, name)
    return op.builder.reduce(f"{name}({{0}}, {{axes}})", x, dims, computed_type(x.dtype))


def _finished(op: Operation, result: Value) -> Value:
    return result.to(op.dtype).reshape(op.shape)


def _reduction(name: str) -> Callable[..., Value]:
    def lower(op: Operation, x: Value, dims: Any, *_: Any) -> Value:
        x = x.to(torch.bool if name == "any" else op.dtype)
        return _finished(op, reduce(op, name, x, dims_of(dims, x.rank)))

    return lower


for _operator, _name in _FORMS.items():
    entry(_operator)(_reduction(_name))
for _operator, _name in ((aten.prod, "prod"), (aten.max, "max"), (aten.min, "min"), (aten.any, "any")):
    entry(_operator.default)(lambda op, x, *_, name=_name: _reduction(name)(op, x, None))


@entry(aten.any.dims)
def _any(op: Operation, x: Value, dims: Sequence[int] | None, _: bool) -> Value:
    return x.to(torch.bool).to(op.dtype) if dims == [] else _reduction("any")(op, x, dims)


def _divided(total: Value, count: Any) -> Value:
    return total._replace(formula=apply("{0} / {1}", total.formula, number(count, total.dtype)))


def _mean_along(op: Operation, x: Value, dims: Sequence[int]) -> Value:
    return _divided(reduce(op, "sum", x, dims), sizes.product(x.shape[dim] for dim in dims))


@entry(aten.mean.default, aten.mean.dim)
def _mean(op: Operation, x: Value, dims: Any, *_: Any) -> Value:
    dims = dims if op.node.target is aten.mean.dim else None
    return _finished(op, _mean_along(op, x.to(op.dtype), dims_of(dims, x.rank)))


@entry(aten.var_mean.correction)
def _variance_and_mean(op: Operation, x: Value, dims: Any, correction: Any, _: bool) -> list[Value]:
    """In two passes, the second of which mostly finds its row in the cache."""
    dims, x = dims_of(dims, x.rank), op.builder.shared(x)
    mean = op.builder.shared(_mean_along(op, x, dims))
    centred = apply("{0} - {1}", x.formula, mean.expand(x.shape).formula)
    squares = reduce(op, "sum", Value(x.shape, mean.dtype, apply("{0} * {0}", centred)), dims)
    freedom = sizes.product(x.shape[dim] for dim in dims) - (1 if correction is None else correction)
    return [_finished(op, _divided(squares, sizes.maximum(freedom, 0))), _finished(op, mean)]


@entry(aten.var.correction)
def _variance(op: Operation, *given: Any) -> Value:
    return _variance_and_mean(op, *given)[0]


def _position(op: Operation, name: str, x: Value, dim: int | None) -> Value:
    if dim is None or not x.rank:
        x, dim = x.reshape([sizes.product(x.shape)]), 0
    if x.shape[dim] == 1:
        return Value(op.shape, torch.int64, number(0, torch.int64))
    x = x.to(torch.int32) if x.dtype is torch.bool else x
    form = f"arg{name}({{0}}, {{axes}})"
    return op.builder.reduce(form, x, [dim % x.rank], torch.int64, is_ordered=True).reshape(op.shape)


@entry(aten.argmax.default, aten.argmin.default)
def _extreme_position(op: Operation, x: Value, dim: int | None, _: bool) -> Value:
    return _position(op, "max" if op.node.target is aten.argmax.default else "min", x, dim)


@entry(aten.max.dim, aten.min.dim)
def _extreme(op: Operation, x: Value, dim: int, _: bool) -> list[Value]:
    name, x = "max" if op.node.target is aten.max.dim else "min", op.builder.shared(x)
    return [_reduction(name)(op, x, dim), _position(op, name, x, dim)]


@entry(aten.cumsum.default, aten.cumprod.default)
def _scan(op: Operation, x: Value, dim: int, _: Any) -> Value:
    x = x.to(op.dtype)
    if not x.rank or x.shape[dim] == 1:
        return x
    if op.dtype is torch.float32:
        x = x.to(torch.float64)  # as PyTorch accumulates
    form = "cumsum({0}, {axes})" if op.node.target is aten.cumsum.default else "cumprod({0}, {axes})"
    if op.dtype is torch.bool:
        form += " != 0"
    result = op.builder.buffer(x.shape, op.dtype, op.builder.order_of(x))
    return op.builder.along(form, x, [dim % x.rank], result, is_ordered=True)


def _ranked(op: Operation, function: Any, x: Value, dim: int, **options: Any) -> list[Value]:
    """The values and their positions."""
    if not x.rank:
        return [x, Value((), torch.int64, number(0, torch.int64))]
    keys = op.builder.strided(x.to(torch.uint8) if x.dtype is torch.bool else x)
    values, positions = (op.builder.buffer(op.shape, dtype).value for dtype in (keys.dtype, torch.int64))
    op.builder.steps.append(Call(function, {"input": keys}, [values, positions], {"dim": dim, **options}))
    return [values.to(x.dtype), positions]


@entry(aten.sort.default, aten.sort.stable)
def _sort(op: Operation, x: Value, *given: Any) -> list[Value]:
    return _ranked(op, ops.sort, x, given[-2], descending=given[-1])


@entry(aten.topk.default)
def _top(op: Operation, x: Value, count: Any, dim: int, largest: bool, _: bool) -> list[Value]:
    return _ranked(op, ops.topk, x, dim, k=count, largest=largest)
