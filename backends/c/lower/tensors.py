"""Statements on whole tensors: scratch, views, copies and the zeros that outputs start as."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.backends.c.graph.addresses import arrange, joined, plain_layout, strands_offset
from tilewright.backends.c.graph.algebra import constant
from tilewright.backends.c.graph.memory import Dim, Memory, Strand
from tilewright.backends.c.graph.statements import Allocate, Loop, Write
from tilewright.backends.c.graph.values import ONE, ZERO, Axis, Poly, product
from tilewright.backends.c.lower.context import Context
from tilewright.backends.c.lower.expressions import load, lower_poly, memory_of
from tilewright.backends.c.lower.parts import Part
from tilewright.backends.c.lower.ranges import add_tile_range, ensure_a_range
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Span


def allocate(cx: Context, s: ir.Alloc) -> None:
    tensor = s.tensor
    dims = []
    for size in tensor.shape:
        if isinstance(size, ir.Axis):
            [axis] = cx.source_axes[size].axes
            dims.append(Dim.along(axis))
        else:
            dims.append(Dim(ZERO, lower_poly(cx, size)))
    memory = Memory(tensor.name, tensor.dtype, "scratch", dims)
    memory.private = cx.in_parallel
    memory.may_be_rearranged = may_pad = tensor.layout is None and tensor not in cx.usage.viewed
    arrange(memory, tensor.layout or plain_layout(range(len(dims))), cx.graph.vector_elements if may_pad else 0)
    cx.adopt(tensor, memory)
    cx.add(Allocate(s.span, memory))
    fill(cx, s.span, memory)


def view(cx: Context, s: ir.View) -> None:
    source = memory_of(cx, s.source)
    shape = tuple(lower_poly(cx, size) for size in s.tensor.shape if isinstance(size, ir.Expr))
    if s.starts or source in cx.parts:
        corner = tuple(lower_poly(cx, start) for start in s.starts) or (ZERO,) * len(source.dims)
        part = Part(source, s.groups, corner, shape)
        cx.adopt(s.tensor, part.bounds(s.tensor.name))
        cx.parts[cx.memories[s.tensor]] = part
        return
    old, sizes = iter(source.dims), iter(shape)
    dims: list[Dim] = []
    for taken, made in s.groups:
        group = [next(old) for _ in range(taken)]
        strands = joined([strand for dim in group for strand in dim.strands])
        extents = [next(sizes) for _ in range(made)]
        if made == 1 and (taken <= 1 or not s.strict):
            dims.append(Dim(ZERO, extents[0], strands))
            continue
        stride = strands_offset(strands, ONE)  # the group is evenly strided, so its second element tells the stride
        for i, extent in enumerate(extents):
            dims.append(Dim(ZERO, extent, (Strand(extent, (product(extents[i + 1 :]) * stride,)),)))
    memory = Memory(s.tensor.name or source.name, source.dtype, source.kind, dims, source)
    cx.adopt(s.tensor, cx.views.setdefault((memory.root, memory.dims), memory))


def fill(cx: Context, span: Span, memory: Memory) -> None:
    with _each_element(cx, span, memory) as (loop, indices, axes):
        loop.zeroes = memory
        cx.write(span, axes, Write(memory, indices, constant(0, memory.dtype.compute)))


def copy(cx: Context, s: ir.Copy) -> None:
    target, source = cx.memories[s.tensor], memory_of(cx, s.source)
    with _each_element(cx, s.span, target) as (loop, indices, axes):
        if target not in cx.parts and source not in cx.parts:
            loop.copies = target, source
        cx.write(s.span, axes, Write(target, indices, load(cx, s.span, source, indices, axes, None)))


@contextmanager
def _each_element(cx: Context, span: Span, memory: Memory) -> Iterator[tuple[Loop, tuple[Poly, ...], tuple[Axis, ...]]]:
    loop = Loop(span, [], [], threaded=not cx.in_parallel)
    loop.parallel = loop.unchecked = True
    cx.add(loop)
    with cx.inside(loop.body):
        sources = [ir.Axis(f"d{i}") for i in range(len(memory.dims))]
        for source, dim in zip(sources, memory.dims):
            add_tile_range(cx, loop, source, dim.origin, dim.origin + dim.extent, None)
        ensure_a_range(cx, loop)
        yield loop, tuple(cx.source_axes[source].coordinate for source in sources), cx.axes(sources)
