"""Symbols and memories for a kernel's arguments, as its variant describes them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.backends.c.graph.addresses import digit_counts
from tilewright.backends.c.graph.memory import Dim, Memory, Strand
from tilewright.backends.c.graph.statements import Graph
from tilewright.backends.c.graph.values import LARGE, ZERO, Poly, Symbol, product
from tilewright.backends.c.variant import MIDDLE, SHORT, SMALL_SPAN, Extent, Variant
from tilewright.dsl import ir

_HINTS: dict[Extent, int] = {"short": 8, "middle": 32, "long": LARGE, "huge": 1 << 16}  # a typical size of each class
_BOUNDS: dict[Extent, int] = {"short": SHORT, "middle": MIDDLE}


def size_symbol(name: str, kind: Extent, fits_i32: bool) -> Symbol:
    symbol = Symbol.size(name, ZERO)
    symbol.never_negative = True
    symbol.hint, symbol.most = _HINTS[kind], _BOUNDS.get(kind)
    if symbol.most or fits_i32:
        symbol.promised = 0, symbol.most or SMALL_SPAN
    return symbol


class Arguments:
    def __init__(self, kernel: ir.Kernel, variant: Variant, graph: Graph) -> None:
        self.graph = graph
        self.fits_i32 = variant.fits_i32
        self.forms = dict(zip(kernel.tensors, variant.tensors))
        self.extents: list[Poly] = []
        names = {
            strand.extent: f"{tensor.name}_size{d}"
            for tensor, dims in reversed(self.forms.items())
            for d, dim in enumerate(dims)
            for strand in dim
        }
        for position, kind in enumerate(variant.extents):
            if isinstance(kind, int):
                self.extents.append(Poly.of(kind))
            else:
                graph.geometry.append(size_symbol(names[position], kind, variant.fits_i32))
                self.extents.append(Poly.of(graph.geometry[-1]))

    def extent(self, tensor: ir.Tensor, dim: int) -> Poly:
        return product(self.extents[strand.extent] for strand in self.forms[tensor][dim])

    def memory(self, tensor: ir.Tensor, shape: Sequence[Poly]) -> Memory:
        """Call this for each tensor in order, once the prologue has found `shape`."""
        dims = self.forms[tensor]
        bare = [
            [Strand(size if len(dim) == 1 else self.extents[form.extent], (), form.blocks) for form in dim]
            for size, dim in zip(shape, dims)
        ]
        word = max((form.word for dim in dims for form in dim), default=1)
        for strand, its_form in ((s, f) for strands, dim in zip(bare, dims) for s, f in zip(strands, dim)):
            if isinstance(extent := strand.extent.atom, Symbol):
                extent.multiple = math.lcm(extent.multiple, its_form.word)
        counts = [count for dim in bare for strand in dim for count in digit_counts(strand)]
        forms = [(d, stride) for d, dim in enumerate(dims) for form in dim for stride in form.strides]
        given = {}
        for i, (d, form) in enumerate(forms):
            if form.kind == "given":
                given[i] = Symbol.size(f"{tensor.name}_stride{d}")
                given[i].hint, given[i].multiple = LARGE ** (form.number + 1), word
                self.graph.geometry.append(given[i])

        def stride(i: int) -> Poly:
            kind, number = forms[i][1]
            if kind == "after":
                return stride(number) * counts[number]
            return Poly.of(number if kind == "constant" else given[i])

        strides = map(stride, range(len(forms)))
        filled = [
            Dim(ZERO, size, tuple(s._replace(strides=tuple(next(strides) for _ in (0, *s.blocks))) for s in dim))
            for size, dim in zip(shape, bare)
        ]
        assert tensor.role in ("input", "mut", "output")
        memory = Memory(tensor.name, tensor.dtype, tensor.role, filled)
        memory.fits_i32 = self.fits_i32
        self.graph.tensors.append(memory)
        return memory
