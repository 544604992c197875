"""Makes an `atomic` into f16 or bf16 accumulate in f32.

Rounding at every step would stop a bf16 count at 256. So for its whole life such a tensor is held in an f32 stand-in of
the same name. Plain stores and loads round as they would have, and only `atomic` sees the extra precision. Every access
moves to the stand-in, element for element, so a program has the same races and bounds errors as before.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from tilewright.dsl.diagnostics import Span
from tilewright.dsl.ir import nodes as ir
from tilewright.dsl.ir.builder import Builder
from tilewright.dsl.ir.rewriter import rewrite
from tilewright.dsl.ir.walker import statements, view_roots
from tilewright.dsl.types import DType


def widen_atomics(kernel: ir.Kernel) -> ir.Kernel:
    roots = view_roots(kernel.body)
    first_atomics: dict[ir.Tensor, Span] = {}
    for store in statements(kernel.body):
        if isinstance(store, ir.Store) and store.atomic and store.tensor.dtype in (DType.f16, DType.bf16):
            first_atomics.setdefault(roots.get(store.tensor, store.tensor), store.span)
    if not first_atomics:
        return kernel

    wide = {tensor: _stand_in(tensor, tensor in roots.values()) for tensor in first_atomics}
    wide |= {view: replace(view, dtype=DType.f32) for view, root in roots.items() if root in first_atomics}

    # Scratch is simply replaced. An argument is copied, outside every loop.
    before: list[ir.Stmt] = []
    after: list[ir.Stmt] = []
    for tensor in kernel.tensors:
        if tensor in wide:
            span = first_atomics[tensor]
            before.append(ir.Alloc(span, wide[tensor]))
            if tensor.role == "mut":
                before.append(_copy(span, wide[tensor], tensor))
                after.append(_copy_changes(span, tensor, wide[tensor]))
            else:
                after.append(_copy(span, tensor, wide[tensor]))
    body = rewrite(kernel.body, functools.partial(_redirect, wide))
    return replace(kernel, body=rewrite((*before, *body, *after)))


def as_plain_update(store: ir.Store) -> ir.Store:
    """An `atomic` as `y[i] += v` is without it. An element that a condition leaves alone is not read either."""
    assert store.atomic
    build, indices, fallback = Builder(store.span), list(store.indices), None
    if store.condition and indices:
        indices[0] = build.apply("where", store.condition, indices[0], build.limits(store.tensor.shape[0])[1])
        fallback = build.const(0.0 if store.value.dtype.is_float else 0, store.value.dtype)
    value = build.apply(store.atomic, build.load(store.tensor, indices, fallback), store.value)
    return ir.Store(store.span, store.tensor, store.indices, value, store.condition)


def _stand_in(tensor: ir.Tensor, has_views: bool) -> ir.Tensor:
    """An argument's layout is only a guess at its strides, so one with views gets row-major, which allows them all."""
    layout = None if has_views and tensor.role != "scratch" else tensor.layout
    return replace(tensor, dtype=DType.f32, role="scratch", layout=layout)


def _redirect(wide: dict[ir.Tensor, ir.Tensor], node: ir.Expr | ir.Stmt) -> ir.Expr | ir.Stmt:
    build = Builder(node.span)
    match node:
        case ir.Load(tensor=tensor) if tensor in wide:
            return _rounded_load(node, wide[tensor])
        case ir.Store(tensor=tensor) if tensor in wide:
            value = node.value if node.atomic else build.cast(node.value, tensor.dtype)
            return replace(node, tensor=wide[tensor], value=value)
        case ir.Alloc(tensor=tensor) if tensor in wide:
            return replace(node, tensor=wide[tensor])
        case ir.View(tensor=tensor) if tensor in wide:
            return replace(node, tensor=wide[tensor], source=wide[node.source])
        case ir.Copy(tensor=tensor, source=source) if tensor in wide or source in wide:
            return _copy(node.span, wide.get(tensor, tensor), wide.get(source, source), tensor.dtype)
        case ir.Breakpoint(translate=translate) if translate:
            return replace(node, translate=lambda text: rewrite(translate(text), functools.partial(_redirect, wide)))
    return node


def _rounded_load(load: ir.Load, stand_in: ir.Tensor) -> ir.Expr:
    build = Builder(load.span)
    if load.fallback is None:
        return build.cast(build.load(stand_in, load.indices), load.tensor.dtype)
    # The fallback is no element of the tensor, so it is not rounded.
    element = build.load(stand_in, load.indices, build.const(0.0, DType.f32))
    inside: ir.Expr = build.const(True, DType.bool)
    for index, size in zip(load.indices, stand_in.shape):
        start, stop = build.limits(size)
        inside = build.apply("and", inside, build.apply("ge", index, start))
        inside = build.apply("and", inside, build.apply("lt", index, stop))
    return build.apply("where", inside, build.cast(element, load.tensor.dtype), load.fallback)


def _copy(span: Span, target: ir.Tensor, source: ir.Tensor, rounding: DType | None = None) -> ir.Stmt:
    build = Builder(span)

    def store(indices: Sequence[ir.Expr]) -> ir.Store:
        places = [_moved(build, *each) for each in zip(indices, target.shape, source.shape)]
        value = build.load(source, places)
        return ir.Store(span, target, tuple(indices), build.cast(value, rounding) if rounding else value)

    return _for_each_element(span, target, store)


def _copy_changes(span: Span, target: ir.Tensor, source: ir.Tensor) -> ir.Stmt:
    """Leaves the other elements unwritten, so that they keep their bits: converting a NaN may change them."""
    build = Builder(span)

    def store(indices: Sequence[ir.Expr]) -> ir.Store:
        old, new = build.load(target, indices), build.load(source, indices)
        same_bits = build.apply("eq", build.bitcast(old, DType.u32), build.bitcast(new, DType.u32))
        both_nan = build.apply("and", build.apply("isnan", old), build.apply("isnan", new))
        return ir.Store(span, target, tuple(indices), new, build.apply("not", build.apply("or", same_bits, both_nan)))

    return _for_each_element(span, target, store)


def _for_each_element(span: Span, tensor: ir.Tensor, store: Callable[[Sequence[ir.Expr]], ir.Store]) -> ir.Stmt:
    build = Builder(span)
    ranges = tuple(ir.Tiles(ir.Axis(""), *build.limits(size), None) for size in tensor.shape)
    statement = store([build.coord(one.axis) for one in ranges])
    return ir.Loop(span, ranges, (statement,), parallel=True) if ranges else statement


def _moved(build: Builder, index: ir.Expr, own: ir.Expr | ir.Axis, other: ir.Expr | ir.Axis) -> ir.Expr:
    """The index of the same position in another dimension. One that is sized by an axis does not start at 0."""
    if isinstance(own, ir.Axis):
        index = build.apply("sub", index, build.bound(own, "start"))
    if isinstance(other, ir.Axis):
        index = build.apply("add", index, build.bound(other, "start"))
    return index
